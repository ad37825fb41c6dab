package main

import (
	"context"

	"github.com/cardguard/cardguard/bench/load"
)

// firstScrape measures a program that has just started, and admits every series.
func firstScrape(ctx context.Context, b *bench) error {
	ours, theirs := b.passing(recipe{name: "first", cost: 4, scrapes: 1})
	ours.cold = true
	return b.compareAboveFloor(ctx, "The first scrape: every series new and admitted", ours, theirs, timesFaster(1, 0))
}

// v2FromTheStart measures a slice that begins with the first scrape, so one sample in twenty is of a new series.
func v2FromTheStart(ctx context.Context, b *bench) error {
	v1, _ := b.passing(recipe{name: "v1-first", cost: 1.5, scrapes: scrapesPerSlice})
	v2, _ := b.passing(recipe{name: "v2-first", cost: 1.5, scrapes: scrapesPerSlice, shape: fixed(load.Shape{V2: true})})
	v1.cold, v2.cold, v1.proxy.title = true, true, "the same in 1.0"
	return b.compare(ctx, "Remote write 2.0, the first scrape included", v2, v1, timesTheCPU(0.8))
}

// churn replaces each target once in the measured scrapes.
func churn(ctx context.Context, b *bench) error {
	ours, theirs := b.passing(recipe{name: "churn", cost: 1.5, shape: fixed(load.Shape{Lifetime: scrapesPerSlice})})
	// vmagent's limiter counts the series of an hour.
	room := (3 + ours.warmSlices) * ours.fleet.Len()
	ours.proxy, theirs.proxy = guardWith(roomyLimits(room)), limiter(room)
	return b.compareAboveFloor(ctx, "A twentieth of the series replaced in each scrape", ours, theirs, timesFaster(4, 0))
}
