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
func tightLimits(fleetSize, maxSeries int) proxy {
	return guardWith(fmt.Sprintf(`limits:
  - {name: per-metric, by: [__name__], max_series: %d}
  - {name: total, max_series: %d}
`, 2*fleetSize, maxSeries))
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
	ours := trial{name: "refused", workload: w, proxy: tightLimits(w.fleet.Len(), early), want: exactly(early)}
	theirs := trial{name: "refused-vmagent", workload: w, proxy: limiter(early), want: about}
	return b.compareAboveFloor(ctx, "A tenth of the series refused", ours, theirs, timesFaster(2.5, 0), floorLimit(early))
}

// exploding returns the trials in which every series is new, and the limit has been full since the first scrape.
func (b *bench) exploding(r recipe) (ours, theirs trial) {
	perScrape := b.workload(usualRequests).fleet.Len()
	r.cost, r.scrapes = 2, 6
	r.shape = fixed(load.Shape{OnlyFresh: true, Fresh: func(int) int { return perScrape }})
	w, limit := b.workload(r), b.explosionLimit()
	// Room that was reserved for a histogram's parts can still come free.
	ours = trial{name: r.name, workload: w, proxy: tightLimits(perScrape, limit), want: delivery{most: load.Delivered{Plain: limit / 100}}}
	theirs = trial{name: r.name + "-vmagent", workload: w, proxy: limiter(limit), want: delivery{most: load.Delivered{Plain: perScrape / 100}}}
	return ours, theirs
}

func (b *bench) explosionLimit() int { return b.workload(usualRequests).fleet.Len() / 10 }

var wholeFleet = recipe{name: "explosion"}

func explosion(ctx context.Context, b *bench) error {
	ours, theirs := b.exploding(wholeFleet)
	return b.compareAboveFloor(ctx, "An explosion: every series new and refused", ours, theirs, timesFaster(2, 0), floorLimit(b.explosionLimit()))
}

func clusteredExplosion(ctx context.Context, b *bench) error {
	alone, _ := b.exploding(wholeFleet)
	return b.compare(ctx, "Clustered, in an explosion", withValkey(alone), alone, timesTheCPU(0))
}

// oneExplosion is the commoner kind, in which all the new series are of one metric.
func oneExplosion(ctx context.Context, b *bench) error {
	ours, theirs := b.exploding(recipe{name: "one-explosion", jobs: []fleet.Job{largestPlainMetric(b.jobs)}})
	return b.compareAboveFloor(ctx, "An explosion of one metric", ours, theirs, timesFaster(2, 0), floorLimit(b.explosionLimit()))
}

// largestPlainMetric returns a job with just the largest metric that is no histogram or summary.
func largestPlainMetric(jobs []fleet.Job) (largest fleet.Job) {
	for _, job := range jobs {
		metrics := map[string][]fleet.Exposed{}
		for _, e := range job.Exposed {
			if name := e.Labels.Metric(); series.PartOf(e.Labels).Kind == series.NotAPart {
				if metrics[name] = append(metrics[name], e); len(metrics[name]) > len(largest.Exposed) {
					largest = fleet.Job{Name: job.Name, Exposed: metrics[name]}
				}
			}
		}
	}
	return largest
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
