package main

import (
	"context"
	"fmt"
	"time"

	"github.com/cardguard/cardguard/bench/fleet"
	"github.com/cardguard/cardguard/bench/load"
	"github.com/cardguard/cardguard/series"
)

var freshMark = []byte(load.FreshLabel)

// tightLimits are roomyLimits with the second made one budget of maxSeries.
func tightLimits(w *workload, maxSeries int) proxy {
	return guardWith(fmt.Sprintf(`limits:
  - {name: per-metric, by: [__name__], max_series: %d}
  - {name: total, max_series: %d}
`, 2*w.fleet.Len(), maxSeries))
}

// tenthRefused lets a tenth of the series, spread over all requests, come after
// the others have filled the limit.
func tenthRefused(ctx context.Context, b *bench) error {
	isLate := func(s fleet.Series) bool { return series.ID(s.Group).Mixed()%10 == 0 }
	w := b.workload(recipe{name: "refused", cost: 1.4, shape: fixed(load.Shape{
		Absent: func(s fleet.Series, scrape int) bool { return scrape < firstScrapes-1 && isLate(s) },
	})})
	early := w.fleet.Len() - w.count(isLate)
	// vmagent's limiter is a Bloom filter, and lets a few more through.
	about := exactly(early)
	about.most.Plain += w.fleet.Len() / 100
	return b.compare(ctx, "A tenth of the series refused",
		trial{name: "refused", workload: w, proxy: tightLimits(w, early), want: exactly(early)},
		trial{name: "refused-vmagent", workload: w, proxy: limiter(early), want: about}, timesFaster(3, 0))
}

// exploding returns the trials in which every series is new, and the limit has been full since the first scrape.
func (b *bench) exploding() (ours, theirs trial) {
	w := b.workload(recipe{name: "explosion", cost: 2, scrapes: 6, shape: func(f *fleet.Fleet) load.Shape {
		return load.Shape{OnlyFresh: true, Fresh: func(int) int { return f.Len() }}
	}})
	limit := w.fleet.Len() / 10
	// Room that was reserved for a histogram's parts can still come free.
	ours = trial{name: "explosion", workload: w, proxy: tightLimits(w, limit), want: delivery{most: load.Delivered{Plain: limit / 100}}}
	theirs = trial{name: "explosion-vmagent", workload: w, proxy: limiter(limit), want: delivery{most: load.Delivered{Plain: w.fleet.Len() / 100}}}
	return ours, theirs
}

func explosion(ctx context.Context, b *bench) error {
	ours, theirs := b.exploding()
	return b.compare(ctx, "An explosion: every series new and refused", ours, theirs, timesFaster(2, 0))
}

func clusteredExplosion(ctx context.Context, b *bench) error {
	alone, _ := b.exploding()
	return b.compare(ctx, "Clustered, in an explosion", withValkey(alone), alone, timesTheCPU(0))
}

// flood sends 50 times -series new series beside an established fleet, and none
// expires. A limit refuses those of one job, and no rule matches the rest.
func flood(ctx context.Context, b *bench) error {
	const mebibytes = 256
	perScrape := 50 * b.series / scrapesPerSlice
	w := b.workload(recipe{name: "flood", size: 0.25, cost: 8, scrapes: scrapesPerSlice, shape: fixed(load.Shape{
		Fresh: func(scrape int) int {
			if scrape < firstScrapes {
				return 0
			}
			return perScrape
		},
	})})
	t := trial{name: "flood", workload: w, want: exactly(w.fleet.Len())}
	t.want.mark, t.want.most.Marked = freshMark, perScrape
	t.proxy = guardWith(fmt.Sprintf(`limits: [{name: containers, match: '{job="cadvisor"}', max_series: %d}]`, w.fleet.Len()))
	t.proxy.window, t.proxy.args = 20*time.Minute, []string{fmt.Sprintf("--memory.limit=%dMiB", mebibytes)}

	r, err := b.measure(ctx, t)
	if err == nil {
		b.add(fmt.Sprintf("%g million new series at `--memory.limit=%dMiB`", float64(perScrape*scrapesPerSlice)/1e6, mebibytes),
			r[0], result{}, fits(r[0], mebibytes), check{figure: fmt.Sprintf("every sample of the %d established series arrived", w.fleet.Len())})
	}
	return err
}
