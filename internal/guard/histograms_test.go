package guard

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

func histograms(first, last, buckets int) (parts []string) {
	for id := first; id <= last; id++ {
		parts = append(parts, histogramOf(id, buckets)...)
	}
	return parts
}

// wholeHistograms returns how many histograms got holds, and fails if one lacks a part.
func (r *rig) wholeHistograms(got []string, buckets int) int {
	r.Helper()
	parts := map[string]int{}
	for _, name := range got {
		if _, rest, ok := strings.Cut(name, `id="`); ok {
			id, _, _ := strings.Cut(rest, `"`)
			parts[id]++
		}
	}
	for id, n := range parts {
		if n != buckets+2 {
			r.Fatalf("at %v histogram %s has %d of its %d parts", r.clock().Sub(epoch), id, n, buckets+2)
		}
	}
	return len(parts)
}

func TestHistogramsFillABudgetWhole(t *testing.T) {
	for _, shards := range []int{1, 4, 5, 12} {
		eachDeployment(t, limitOf(200), func(r *rig) {
			requests := deal(histograms(1, 30, 10), shards)
			for scrape := range 5 {
				whole := r.wholeHistograms(r.scrape(requests...), 10)
				if whole > 16 || scrape >= 2 && whole != 16 {
					r.Fatalf("%d shards, scrape %d: %d histograms of 12 parts in a budget of 200", shards, scrape, whole)
				}
				slices.Reverse(requests)
			}
		})
	}
}

func TestAHistogramLargerThanItsBudgetIsRefused(t *testing.T) {
	eachDeployment(t, limitOf(90), func(r *rig) {
		for range 4 {
			r.wantSeries(r.scrape(deal(histogramOf(1, 100), 2)...))
		}
	})
}

func TestACountThatStandsAloneNeedsOnePlace(t *testing.T) {
	eachDeployment(t, limitOf(5), func(r *rig) {
		counts := numbered(`queue_count{n="%d"}`, 1, 9)
		r.scrape(counts)
		r.scrape(counts)
		r.wantSeries(r.scrape(counts), counts[:5])
	})
}

func TestABucketGainedLaterNeedsRoom(t *testing.T) {
	eachDeployment(t, limitOf(70), func(r *rig) {
		parts := histogramOf(1, 3)
		r.wantSeries(r.scrape(parts), parts)
		r.keep(2*testWindow, parts)
		gained := numbered(`latency_bucket{id="1",le="1%d.5"}`, 1, 100)
		r.wantSeries(r.scrape(parts, gained), parts, gained[:65])
	})
}

func TestNothingInTheMiddleOfAScrapeSplitsAHistogram(t *testing.T) {
	interruptions := map[string]func(r *rig){
		"crash":       (*rig).crash,
		"restart":     (*rig).restart,
		"lower limit": func(r *rig) { r.reload(limitOf(1)) },
		"new limit":   func(r *rig) { r.reload(`limits: [{name: other, max_series: 1}]`) },
	}
	for name, interrupt := range interruptions {
		t.Run(name, func(t *testing.T) {
			eachDeployment(t, limitOf(70), func(r *rig) {
				requests := deal(histogramOf(1, 10), 2)
				r.scrape(requests[0])
				interrupt(r)
				r.offer(numbered(`latency{n="%d"}`, 1, 100)...)
				r.offer(requests[1]...)
				got := r.storage.at(r.timestamp())
				if r.wholeHistograms(got, 10) != 1 || len(got) > 70 {
					r.Errorf("the storage got %d series", len(got))
				}
			})
		})
	}
}

func TestFreedRoomNeverSplitsAScrape(t *testing.T) {
	for name, rules := range map[string]string{
		"series": limitOf(70),
		"values": `limits: [{name: cap, labels: [id], max_values: 1}]`,
	} {
		t.Run(name, func(t *testing.T) {
			eachDeployment(t, rules, func(r *rig) {
				r.scrape(numbered(`latency{id="0",n="%d"}`, 1, 70))
				requests := deal(histogramOf(1, 10), 2)
				r.keep(testWindow*5/4-time.Minute, histogramOf(1, 10))

				// The room comes between two requests of one scrape.
				r.scrape(requests[0])
				scrapedAt := r.clock()
				r.wait(2 * time.Minute)
				late := r.writeAt(scrapedAt, requests[1])
				r.wantSeries(late)
				r.wantSeries(r.scrape(requests...), requests...)
			})
		})
	}
}

// writeAt offers series with an earlier timestamp, and returns what the storage has for it.
func (r *rig) writeAt(at time.Time, names []string) []string {
	r.mu.Lock()
	now := r.now
	r.now = at
	r.mu.Unlock()
	r.offer(names...)
	r.mu.Lock()
	r.now = now
	r.mu.Unlock()
	return r.storage.at(at.UnixMilli())
}

func TestHistogramsStayWholeUnderChurn(t *testing.T) {
	for seed := range uint64(4) {
		eachDeployment(t, limitOf(300), func(r *rig) {
			random := rand.New(rand.NewPCG(seed, 0))
			buckets, lastSeen := 3+random.IntN(20), map[string]time.Time{}
			for first := range 40 {
				parts := histograms(first, first+25, buckets)
				random.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })
				r.wait(time.Duration(30+random.IntN(90)) * time.Second)
				got := r.scrape(deal(parts, 1+random.IntN(6))...)
				r.wholeHistograms(got, buckets)
				for _, name := range got {
					lastSeen[name] = r.clock()
				}
				flowing := 0
				for _, at := range lastSeen {
					if r.clock().Sub(at) < testWindow {
						flowing++
					}
				}
				if flowing > 300 {
					r.Fatalf("seed %d: %d series flow in a budget of 300", seed, flowing)
				}
			}
		})
	}
}
