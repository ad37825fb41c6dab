package admission

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// senders are the ways in which a scrape is spread over requests.
var senders = map[string]func(names []string) [][]string{
	"one request":     func(names []string) [][]string { return [][]string{names} },
	"in order by 500": func(names []string) [][]string { return slices.Collect(slices.Chunk(names, 500)) },
	"in order by 100": func(names []string) [][]string { return slices.Collect(slices.Chunk(names, 100)) },
	"2 in turn":       func(names []string) [][]string { return spread(names, 2, func(i int) int { return i }) },
	"4 in turn":       func(names []string) [][]string { return spread(names, 4, func(i int) int { return i }) },
	"3 by hash":       func(names []string) [][]string { return spread(names, 3, byHash()) },
	"8 by hash":       func(names []string) [][]string { return spread(names, 8, byHash()) },
	"30 by hash":      func(names []string) [][]string { return spread(names, 30, byHash()) },
}

func byHash() func(int) int {
	random := rand.New(rand.NewPCG(1, 2))
	return func(int) int { return random.IntN(1 << 20) }
}

func spread(names []string, shards int, shardOf func(i int) int) [][]string {
	requests := make([][]string, shards)
	for i, name := range names {
		shard := shardOf(i) % shards
		requests[shard] = append(requests[shard], name)
	}
	return requests
}

func eachSender(t *testing.T, rules string, test func(r *rig, send func([]string) [][]string)) {
	for name, send := range senders {
		t.Run(name, func(t *testing.T) { eachRig(t, rules, func(r *rig) { test(r, send) }) })
	}
}

func TestAFirstScrapeThatFitsIsStoredWhole(t *testing.T) {
	for _, counts := range []string{`threads_count{n="%d"}`, `threads_%d_count`} {
		all := slices.Concat(partsOf("latency", 1, 200, 12), numbered(counts, 1, 1000), numbered(`depth{n="%d"}`, 1, 1000))
		eachSender(t, limitOf(10_000), func(r *rig, send func([]string) [][]string) { r.wantCount(r.scrape(send(all)...), 4400) })
	}
}

func TestLargeHistogramsStayWithinTheirBudget(t *testing.T) {
	eachSender(t, limitOf(1000), func(r *rig, send func([]string) [][]string) {
		for scrape := range 4 {
			got := len(r.scrape(send(partsOf("latency", 1, 10, 202))...))
			if got > 1000 || got%202 != 0 || scrape == 3 && got != 808 {
				r.Fatalf("scrape %d stores %d series", scrape, got)
			}
		}
	})
}

func TestAHistogramThatShowsItsSizeNeedsNoMoreRoom(t *testing.T) {
	r := newRig(t, 1, limitOf(12+2))
	all := slices.Concat(partsOf("latency", 1, 1, 12), []string{"timer_sum", "timer_count"})
	r.want(r.scrape(all), all)
}

func TestAnExplosionOfHistogramsSplitsNone(t *testing.T) {
	eachSender(t, "limits: [{name: cap, by: [__name__], max_series: 100}]", func(r *rig, send func([]string) [][]string) {
		for scrape := range 6 {
			all := slices.Concat(partsOf("a", 1, 30*(scrape+1), 7), partsOf("b", 1, 30*(scrape+1), 9))
			parts := map[string]int{}
			got := r.scrape(send(all)...)
			for _, name := range got {
				parts[fmt.Sprint(name[:1], labelsOf(name).Get("id"))]++
			}
			for family, n := range parts {
				if n != map[byte]int{'a': 7, 'b': 9}[family[0]] {
					r.Fatalf("scrape %d stores %d parts of %s", scrape, n, family)
				}
			}
			if scrape == 5 {
				r.wantCount(got, 98+99)
			}
		}
	})
}

// sendShards deals a scrape to shards by hash. They send at about the same time, and have other series too.
func (r *rig) sendShards(random *rand.Rand, names []string, shards int) (stored map[string]bool) {
	r.timestamp += 15_000
	var mu sync.Mutex
	var sending sync.WaitGroup
	stored = map[string]bool{}
	for _, share := range spread(names, shards, func(int) int { return random.IntN(shards) }) {
		delay := time.Duration(random.Int64N(int64(r.patience * 5 / 6)))
		sending.Go(func() {
			time.Sleep(delay)
			outputs := r.send(append(share, numbered(`up{instance="%d"}`, 1, 10)...))[:len(share)]
			mu.Lock()
			defer mu.Unlock()
			for _, output := range outputs {
				stored[output] = true
			}
		})
	}
	sending.Wait()
	delete(stored, "")
	return stored
}

func newPatientRig(t testing.TB, guards int, rules string) *rig {
	r := newRig(t, guards, rules)
	r.patience = 6 * time.Second
	return r
}

// someUnits returns the series of a target, as the sets that must be stored whole or not at all.
func someUnits(random *rand.Rand) (units [][]string) {
	for metric := range 1 + random.IntN(6) {
		name, parts := fmt.Sprint("m", metric), []int{4, 7, 12, 30, 202}[random.IntN(5)]
		for id := range []int{1, 2, 3, 10}[random.IntN(4)] {
			switch kind := (metric + parts) % 6; kind {
			case 0:
				units = append(units, numbered(name+`_count{id="%d"}`, id, id))
			case 1:
				units = append(units, numbered(name+`{id="%d"}`, id, id))
			default:
				units = append(units, partsOf(name, id, id, parts))
			}
		}
	}
	return units
}

// The model: what fits is stored from the first scrape on. Otherwise the maximum holds, no unit is
// split or loses its place, and in the end none that is refused would fit.
func TestShardedScrapesAgreeWithAnExactModel(t *testing.T) {
	for seed := range 10 * *seeds {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 2))
			units, shards := someUnits(random), []int{1, 2, 3, 10, 30, 100}[random.IntN(6)]
			all := slices.Concat(units...)
			maximum := []int{len(all), len(all) + len(all)/10, len(all) - 1, random.IntN(len(all))}[random.IntN(4)]
			r, before := newPatientRig(t, 1+2*int(seed%2), limitOf(maximum)), map[string]bool{}
			for scrape := range 3 {
				stored := r.sendShards(random, all, shards)
				fail := func(what string, unit []string) {
					t.Fatalf("seed %d, scrape %d, %d shards, %d of %d series under %d: %s %s", seed, scrape, shards, len(stored), len(all), maximum, unit[0], what)
				}
				for _, unit := range units {
					missing := slices.DeleteFunc(slices.Clone(unit), func(name string) bool { return stored[labelsOf(name).String()] })
					switch {
					case len(stored) > maximum:
						fail("and the others are too many", unit)
					case len(missing) == 0:
					case len(missing) < len(unit):
						fail("is split", unit)
					case before[labelsOf(unit[0]).String()]:
						fail("has lost its place", unit)
					case len(all) <= maximum, scrape == 2 && len(stored)+len(unit) <= maximum:
						fail("fits", unit)
					}
				}
				before = stored
				time.Sleep(15 * time.Second)
			}
		})
	}
}

func TestAFloodOfNewHistogramsHoldsASenderUpLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := newPatientRig(t, 1, "limits: [{name: cap, by: [__name__], max_series: 100}]"), time.Now()
		const requests = 600
		for n := range requests {
			r.wantCount(r.scrape(partsOf(fmt.Sprint("m", n), 1, 1, 5)), 5)
			time.Sleep(time.Second)
		}
		if waited := time.Since(began) - requests*time.Second; waited == 0 || waited > requests*time.Second/7 {
			t.Errorf("the requests have waited for %v", waited)
		}
	})
}

func TestNoRequestWaitsFarFromTheMaximumOrForAKnownSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := newPatientRig(t, 1, limitOf(2000)), time.Now()
		for _, last := range []int{1, 1, 300} {
			r.wantCount(r.scrape(partsOf("latency", 1, last, 10)), min(10*last, 2000))
		}
		if waited := time.Since(began); waited > 0 {
			t.Errorf("the requests have waited for %v", waited)
		}
	})
}

func TestHistogramsOfManyMetricsFitAtTheirFirstScrape(t *testing.T) {
	all := slices.Concat(numbered(`threads_%d_count`, 1, 1000), numbered(`depth{n="%d"}`, 1, 1000))
	for metric := range 200 {
		for _, part := range partsOf(fmt.Sprint("m", metric), 1, 1, 12) {
			all = append(all, strings.Replace(part, `le="1"`, fmt.Sprintf(`le="0.%d"`, metric), 1))
		}
	}
	synctest.Test(t, func(t *testing.T) {
		if got := len(newPatientRig(t, 1, limitOf(4840)).sendShards(rand.New(rand.NewPCG(1, 2)), all, 10)); got != 4400 {
			t.Errorf("%d series are stored", got)
		}
	})
}

func TestAShardThatIsScrapesAheadGivesNoRoomAway(t *testing.T) {
	eachRig(t, limitOf(200), func(r *rig) {
		r.scrape(partsOf("latency", 1, 5, 7))
		r.scrape(partsOf("latency", 1, 5, 7))
		start, stored := r.timestamp, map[string]bool{}
		for shard := range 3 {
			r.timestamp = start
			for scrape := range 12 {
				for _, name := range r.scrape(spread(partsOf("latency", 1, 5*scrape+10, 7), 3, byHash())[shard]) {
					stored[name] = true
				}
			}
		}
		if len(stored) != 196 {
			r.Errorf("%d series are stored", len(stored))
		}
	})
}

func TestAHistogramWithFewerBucketsThanOthersGivesRoomBack(t *testing.T) {
	eachRig(t, limitOf(20), func(r *rig) {
		both := slices.Concat(partsOf("latency", 1, 1, 10), partsOf("latency", 2, 2, 4))
		r.scrape(both[:10])
		r.scrape(both[:10])
		r.want(r.scrape(both), both)
		r.wait(2)
		for range r.guards {
			r.scrape(both)
		}
		r.wantCount(r.scrape(both, users(1, 9)), 20)
	})
}

func TestTheBucketsOfAnotherJobCostNoRoom(t *testing.T) {
	of := func(job string, first, last, parts int) []string {
		names := partsOf("latency", first, last, parts)
		for i := range names {
			names[i] = strings.Replace(names[i], "{", `{job="`+job+`",`, 1)
		}
		return names
	}
	eachRig(t, limitOf(3*30+10*5), func(r *rig) {
		r.scrape(of("a", 1, 3, 30), of("b", 1, 3, 5))
		r.wantCount(r.scrape(spread(of("b", 1, 10, 5), 3, byHash())...), 10*5)
	})
}

func TestHistogramsOfOneMetricWithOtherBucketsTakeTheirOwnSize(t *testing.T) {
	all := slices.Concat(partsOf("latency", 1, 10, 30), partsOf("latency", 11, 60, 10))
	for name, scrapes := range map[string]int{"one request": 1, "in order by 100": 2, "3 by hash": 12, "8 by hash": 12} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, limitOf(880))
			for range scrapes - 1 {
				r.scrape(senders[name](all)...)
			}
			r.wantCount(r.scrape(senders[name](all)...), 800)
		})
	}
}

func TestADeployThatChangesBucketsLosesNothing(t *testing.T) {
	scrape := func(id int) []string {
		names := append(withLabels(fmt.Sprintf(`instance="%d"`, id), partsOf("latency", 1, 8, 10)), pod(id, 0)...)
		for i := range names {
			names[i] = strings.Replace(names[i], `le="1"`, fmt.Sprintf(`le="0.%d"`, id), 1)
			names[i] = strings.Replace(names[i], `le="2"`, fmt.Sprintf(`le="2.%d"`, id), 1)
		}
		return names
	}
	eachRig(t, limitOf(80), func(r *rig) {
		for id := 1; id <= 3; id++ {
			for range 2 {
				r.want(r.scrape(scrape(id)), scrape(id))
			}
			r.scrape(stale(scrape(id)))
		}
	})
}

func TestHistogramsThatComeBucketByBucketStayWithinTheirBudget(t *testing.T) {
	for name, test := range map[string]struct{ flowing, families, parts, perRequest, want int }{
		"wider, in one request": {5, 60, 50, 3000, 1000},
		"wider, in several":     {5, 60, 50, 600, 1000},
		"large":                 {0, 20, 202, 500, 808},
	} {
		t.Run(name, func(t *testing.T) {
			eachRig(t, limitOf(1000), func(r *rig) {
				flowing := partsOf("latency", 101, 100+test.flowing, 10)
				r.scrape(flowing)
				r.scrape(flowing)
				byBucket := slices.Concat(spread(partsOf("latency", 1, test.families, test.parts), test.parts, func(i int) int { return i })...)
				for scrape := range 4 {
					got := len(r.scrape(append(slices.Collect(slices.Chunk(byBucket, test.perRequest)), flowing)...))
					if got > 1000 || (got-len(flowing))%test.parts != 0 || scrape == 3 && got != test.want {
						r.Fatalf("scrape %d stores %d series", scrape, got)
					}
				}
			})
		})
	}
}

func TestAHistogramThatTurnsOutLargerHoldsNoRoomForPartsThatItHas(t *testing.T) {
	var all []string
	for metric := range 30 {
		all = append(all, partsOf(fmt.Sprint("m", metric), 1, 1, 8+4*metric)...)
	}
	synctest.Test(t, func(t *testing.T) {
		// Each shard comes only after the one before has had its wait.
		r, got := newPatientRig(t, 1, limitOf(1000)), 0
		for range 3 {
			got = len(r.scrape(spread(all, 4, byHash())...))
		}
		if largest := 8 + 4*29; got > 1000 || got <= 1000-largest {
			t.Errorf("%d series are stored", got)
		}
	})
}
