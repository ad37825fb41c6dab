package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/cardguard/cardguard/bench/fleet"
	"github.com/cardguard/cardguard/bench/load"
	"github.com/cardguard/cardguard/series"
)

func merged(ctx context.Context, b *bench) error {
	w := b.workload(usualRequests)
	sources := w.count(func(s fleet.Series) bool { return s.Labels.Get("job") == fleet.CAdvisor })
	if sources == 0 {
		return fmt.Errorf("the corpus has no %s.prom", fleet.CAdvisor)
	}
	// A merged series gets about one sample a scrape.
	outputs := sources / fleet.Nodes
	want := exactly(w.fleet.Len() - sources)
	want.mark = load.AppendLabel(nil, "job", fleet.CAdvisor)
	want.least.Marked, want.most.Marked = outputs*7/10, outputs*13/10
	ours := trial{name: "merge", workload: w, want: want,
		proxy: guardWith(`rewrites: [{name: no-instance, match: '{job="cadvisor"}', drop_labels: [instance]}]`)}

	// vmagent flushes by the wall clock. It needs about this interval for a scrape.
	seconds := max(1, 2*w.fleet.Len()/990_000)
	want.least.Marked, want.most.Marked = outputs/unpacedScrapes/2, sources/2
	theirs := trial{name: "merge-vmagent", workload: w, want: want, proxy: proxy{
		program: vmagent, title: "vmagent's stream aggregation", args: []string{"-remoteWrite.streamAggr.config=" + rulesFile},
		rules: fmt.Sprintf(`[{match: '{job="cadvisor"}', interval: %ds, without: [instance], outputs: [total]}]`, seconds),
	}}
	return b.compareAboveFloor(ctx, "Dropping `instance` from cAdvisor, merged", ours, theirs, func(ours, theirs result) []check {
		return timesFaster(3, float64(theirs.peakBytes>>20))(ours, theirs)
	}, floorRules, floorMerging(w))
}

// mergedExplosion gives one metric a new source for each of its series at every scrape.
func mergedExplosion(ctx context.Context, b *bench) error {
	perScrape := b.series / 10
	w := b.workload(recipe{
		name: "merge-explosion", jobs: []fleet.Job{largestPlainMetric(b.jobs)}, size: 0.01, cost: 100, scrapes: scrapesPerSlice,
		shape: fixed(load.Shape{OnlyFresh: true, Fresh: func(int) int { return perScrape }}),
	})
	want := delivery{least: load.Delivered{Plain: w.fleet.Len() / 20}, most: load.Delivered{Plain: perScrape / 2}}
	ours := trial{name: "merge-explosion", workload: w, want: want, proxy: guardWith("rewrites: [{name: no-id, drop_labels: [" + load.FreshLabel + "]}]")}
	// The mark keeps the player from waiting for the end of vmagent's aggregates.
	want = delivery{mark: []byte(series.NameLabel), least: load.Delivered{Marked: want.least.Plain}, most: load.Delivered{Marked: want.most.Plain}}
	theirs := trial{name: "merge-explosion-vmagent", workload: w, want: want, proxy: proxy{
		program: vmagent, title: "vmagent's stream aggregation", args: []string{"-remoteWrite.streamAggr.config=" + rulesFile},
		rules: "[{interval: 1s, without: [" + load.FreshLabel + "], outputs: [total]}]",
	}}
	return b.compareAboveFloor(ctx, "An explosion under `drop_labels`: every series a new source", ours, theirs, timesFaster(2, 0),
		"-drop-label="+load.FreshLabel, floorMerging(w))
}

// slowStorage runs at the real pace. The guard keeps up if no sender is turned away, and every merged sample arrives in time.
func slowStorage(ctx context.Context, b *bench) error {
	const delay, interval, scrapes = 200 * time.Millisecond, 15 * time.Second, 4
	job := fleet.Job{Name: "api"}
	for n := range 20_000 {
		ls := series.FromStrings(series.NameLabel, fmt.Sprintf("requests_%d_total", n/200), "route", fmt.Sprint("/", n/2%100), "user", strconv.Itoa(n%2))
		job.Exposed = append(job.Exposed, fleet.Exposed{Labels: ls, Value: float64(n)})
	}
	w := b.workload(recipe{name: "merge-slow", jobs: []fleet.Job{job}, size: 2, scrapes: scrapes})
	w.slice = interval * scrapesPerSlice
	outputs := w.fleet.Len() / 2
	t := trial{name: "merge-slow", workload: w, delay: delay, want: exactly(outputs), proxy: guardWith("rewrites: [{name: no-user, drop_labels: [user]}]")}
	r, err := b.measure(ctx, t)
	if err == nil {
		b.add(fmt.Sprintf("%d merged series every %s, to a storage that takes %s", outputs, interval, delay), r[0], result{},
			atMost("%.0f s for its scrapes", r[0].elapsed.Seconds(), (scrapes*interval+time.Second).Seconds()), check{figure: "every merged sample arrived"})
	}
	return err
}

func manyRewritten(ctx context.Context, b *bench) error {
	plain, _ := b.passing(recipe{name: "five-million", size: 5, cost: 2, scrapes: 3})
	plain.proxy = guardWith("# no rules")
	rewritten := plain
	rewritten.name, rewritten.proxy = "rewritten", guardWith("rewrites: [{name: no-server, drop_labels: [prometheus]}]")
	count := float64(plain.fleet.Len())
	return b.compare(ctx, fmt.Sprintf("%.1f million rewritten series, under the default memory limit", count/1e6), rewritten, plain, func(rewritten, plain result) []check {
		return []check{atMost("%.1f bytes more for each", float64(rewritten.peakBytes-plain.peakBytes)/count, 48), {figure: "every sample arrived"}}
	})
}
