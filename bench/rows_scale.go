package main

import (
	"context"
	"fmt"

	"github.com/cardguard/cardguard/bench/fleet"
	"github.com/cardguard/cardguard/bench/load"
)

func tenfold(ctx context.Context, b *bench) error {
	usual := b.usual()
	large, _ := b.passing(recipe{name: "large", size: 10})
	var reads, advice []check
	large.watch = func(ctx context.Context, s *session) (func(*result) error, error) {
		return func(*result) (err error) {
			if reads, err = timeReads(ctx, s, large.slice/40); err == nil {
				advice, err = b.advice(ctx, s, large.fleet)
			}
			return err
		}, nil
	}
	further := float64(large.fleet.Len() - usual.fleet.Len())
	size := fmt.Sprintf("%.1f million series", float64(large.fleet.Len())/1e6)

	err := b.compare(ctx, size, large, usual, func(large, usual result) []check {
		return []check{costlier(large, usual, 1.3), atMost("%.1f bytes for each further series", float64(large.peakBytes-usual.peakBytes)/further, 32)}
	})
	if err != nil {
		return err
	}
	b.add("The slowest of five reads at "+size, result{}, result{}, reads...)
	b.add(fmt.Sprintf("`recommend --url` with %d queries at %s", adviceQueries, size), result{}, result{}, advice...)
	return nil
}

// disturbed sends some series once, and measures the slice in which they expire.
func disturbed(ctx context.Context, b *bench) error {
	warmSlices := max(b.warmSlices, slicesPerWindow)
	visit := (warmSlices-slicesPerWindow)*scrapesPerSlice + firstScrapes - 1
	t, _ := b.passing(recipe{name: "disturbed", warmSlices: warmSlices, shape: func(f *fleet.Fleet) load.Shape {
		return load.Shape{Fresh: func(scrape int) int {
			if scrape != visit {
				return 0
			}
			return f.Len() / 4
		}}
	}})
	t.watch = disturb(t.workload)
	return b.compare(ctx, "Writes during reports, expiry, snapshots and reloads", t, b.usual(), func(ours, usual result) []check {
		return []check{atMost("%.2f× the p99", float64(ours.p99)/float64(usual.p99), 2)}
	})
}
