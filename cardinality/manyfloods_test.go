package cardinality

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/cardguard/cardguard/series"
)

var floodSeeds = flag.Int("flood-seeds", 1, "runs of the test of a value among thousands of floods")

// A few metrics stand for thousands, whose series are all new at each scrape.
func TestAValueWithTwoPercentIsListedAmongThousandsOfFloods(t *testing.T) {
	const floods, metrics, scrapesPerTick, paths = 2000, 6, 2, 200
	for _, c := range []struct{ perScrape, scrapes, hotAt int }{
		{40, 12, 11}, {400, 12, 11}, {400, 12, 1}, {400, 12, 4}, {3000, 12, 11}, {3000, 12, 2}, {400, 44, 43}, {400, 44, 1}, {400, 130, 129},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			for seed := range *floodSeeds {
				now := time.Unix(0, 0)
				tracker := NewTracker(TrackerOptions{Hasher: hasher, Now: func() time.Time { return now }})
				inWindow := min(c.scrapes, liveTicks*scrapesPerTick)
				hot, next := c.perScrape*inWindow/49+1, seed<<24
				flood := func(size int, path func(int) string) {
					// Targets are scraped one after the other.
					for part := range 4 {
						size := (size + part) / 4
						for m := range metrics {
							named(fmt.Sprint("m", m), routes(next, size, path)).refuse(tracker)
						}
						next += size
					}
				}
				for scrape := range c.scrapes {
					tracker.Advance(uint64(scrape / scrapesPerTick))
					if b := &tracker.budget; b.floods == 0 {
						b.refused, b.level, b.scattered, b.floods = workPerSlice<<5, 6, workPerSlice, floods
					}
					if flood(c.perScrape, oneOf(paths)); scrape == c.hotAt {
						flood(hot, always("/hot"))
					}
					now = now.Add(15 * time.Second)
				}
				for m := range metrics {
					path := labelNamed(t, tracker, fmt.Sprint("m", m), "path")
					if got := path.seriesOf("/hot"); got < hot/4 || got > 3*hot {
						t.Errorf("with seed %d, m%d has %d series of the value, want about %d", seed, m, got, hot)
					}
					if top := path.TopValues; len(top) > 0 && top[0].Series > 3*hot {
						t.Errorf("with seed %d, m%d lists %v, though no value has over %d", seed, m, top[0], hot)
					}
				}
			}
		})
	}
}

func TestAValueKeepsItsCountWhenItsFloodSubsides(t *testing.T) {
	now := time.Unix(0, 0)
	tracker, flooded := NewTracker(TrackerOptions{Hasher: hasher, Now: func() time.Time { return now }}), 0
	for scrape := range 61 {
		tracker.Advance(uint64(scrape / 2))
		routes(0, 5000, always("/healthy")).offer(tracker)
		if b := &tracker.budget; b.floods == 0 {
			b.refused, b.level, b.scattered, b.floods = workPerSlice<<5, 6, workPerSlice, 2000
		}
		if now = now.Add(15 * time.Second); scrape < 4 {
			routes(1<<20+flooded, 8000, always("/flood")).refuse(tracker)
			flooded += 8000
		}
	}
	wantAbout(t, "its series", labelNamed(t, tracker, "m", "path").seriesOf("/flood"), flooded, 0.2)
}

func named(metric string, w workload) workload {
	return workload{w.size, func(buf series.Labels, i int) series.Labels {
		labels := w.series(buf, i)
		labels[0].Value = metric
		return labels
	}}
}
