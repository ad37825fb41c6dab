package admission

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cardguard/cardguard/internal/window"
)

// pod returns a scrape of one target: so many series, and then its `up`.
func pod(id, size int) []string {
	return append(numbered(fmt.Sprintf(`work{instance="%d",n="%%d"}`, id), 1, size), fmt.Sprintf(`up{instance="%d"}`, id))
}

func pods(first, last, size int) (names []string) {
	for id := first; id <= last; id++ {
		names = append(names, pod(id, size)...)
	}
	return names
}

func TestAllPodsAreReplacedAndRolledBack(t *testing.T) {
	for name, between := range map[string]func(*rig, ...string){"running": func(*rig, ...string) {}, "crash": (*rig).crash, "restart": (*rig).restart} {
		t.Run(name, func(t *testing.T) {
			eachRig(t, limitOf(140), func(r *rig) {
				r.scrape(pods(1, 2, 53))
				r.scrape(pods(1, 2, 53))
				for first := 3; first <= 5; first += 2 {
					r.scrape(stale(pods(first-2, first-1, 53)))
					between(r)
					r.want(r.scrape(pod(first, 53), pod(first+1, 53)), pods(first, first+1, 53))
					between(r)
					if b := r.limit().Budgets[0]; b.Used != 106 || b.Refused != 0 || b.Starting != 0 {
						r.Errorf("the budget is %+v", b)
					}
				}
				// A third time within the window, only the places that have never passed are left.
				r.scrape(stale(pods(5, 6, 53)))
				between(r)
				r.wantCount(r.scrape(pods(7, 8, 53)), 34+2)
				r.wait(window.TicksPerWindow + window.TicksPerSlice)
				r.want(r.scrape(pods(7, 8, 53)), pods(7, 8, 53))
			})
		})
	}
}

func TestARollingDeployNeedsRoomForOnePod(t *testing.T) {
	withHistogram := func(first, last int) (names []string) {
		for id := first; id <= last; id++ {
			names = append(names, pod(id, 4)...)
			for _, part := range []string{`_bucket{instance="%d",le="1"}`, `_bucket{instance="%d",le="+Inf"}`, `_sum{instance="%d"}`, `_count{instance="%d"}`} {
				names = append(names, "latency"+fmt.Sprintf(part, id))
			}
		}
		return names
	}
	eachRig(t, limitOf(88), func(r *rig) {
		r.scrape(withHistogram(1, 10))
		for oldest := 1; oldest <= 20; oldest++ {
			running := withHistogram(oldest, oldest+10)
			r.want(r.scrape(slices.Collect(slices.Chunk(running, 2))...), running)
			if b := r.limit().Budgets[0]; b.Used != 88 || b.Starting != 8 {
				r.Fatalf("beside pod %d the budget is %+v", oldest, b)
			}
			r.scrape(stale(withHistogram(oldest, oldest)), withHistogram(oldest+1, oldest+10))
			r.wait(3)
		}
	})
}

func TestANewPodWaitsOnlyWhileTheOldOneRuns(t *testing.T) {
	eachRig(t, limitOf(10), func(r *rig) {
		r.scrape(pod(1, 10))
		for range 5 {
			r.wantCount(r.scrape(pod(1, 10), pod(2, 10)), 10+2)
		}
		old := stale(pod(1, 10))
		slices.Reverse(old) // `up` may come first
		r.scrape(old[:1], old[1:])
		r.want(r.scrape(pod(2, 10)), pod(2, 10))
	})
}

func TestPlacesPassOnlyFromAnEndedTargetToANewOne(t *testing.T) {
	for name, test := range map[string]struct {
		rules     string
		meanwhile []string
		asks      []string
	}{
		"a running target explodes": {limitOf(20), stale(pod(1, 10)), pod(2, 50)},
		"a running target churns":   {limitOf(20), stale(pod(2, 10)[:10]), pod(2, 20)[10:]},
		"a target is only down":     {limitOf(20), stale(pod(1, 10)[:10]), pod(3, 10)},
		"a series has no target":    {limitOf(20), stale(pod(1, 10)), users(1, 10)},
		"rollouts are off":          {`limits: [{name: cap, max_series: 20, rollouts: 0}]`, stale(pod(1, 10)), pod(3, 10)},
	} {
		t.Run(name, func(t *testing.T) {
			eachRig(t, test.rules, func(r *rig) {
				r.scrape(pods(1, 2, 10))
				r.scrape(pods(1, 2, 10))
				r.scrape(test.meanwhile)
				for range 3 {
					for _, got := range r.scrape(test.asks) {
						if got[:2] != "up" && !slices.Contains(pod(2, 10), got) {
							r.Fatalf("%s was admitted", got)
						}
					}
				}
			})
		})
	}
}

func TestAnExplosionInTheSameBudgetDoesNotHoldUpANewPod(t *testing.T) {
	eachRig(t, limitOf(30), func(r *rig) {
		r.scrape(pods(1, 2, 10))
		r.wantCount(r.scrape(pod(1, 10), pod(2, 100)), 30+2)
		r.scrape(stale(pod(1, 10)), pod(2, 200))
		r.want(r.scrape(pod(2, 300), pod(3, 10)), pod(2, 20), pod(3, 10))
	})
}

func TestANewPodThatExplodesLeavesRoomForItsSiblings(t *testing.T) {
	eachRig(t, limitOf(40), func(r *rig) {
		r.scrape(pods(1, 4, 10))
		r.scrape(stale(pods(1, 4, 10)))
		for size := 10; size <= 100; size += 5 {
			r.scrape(pod(5, size))
		}
		r.want(r.scrape(pod(5, 100), pods(6, 7, 10)), pod(5, 15), pods(6, 7, 10))
	})
}

func TestAnEndedTargetThatComesBack(t *testing.T) {
	eachRig(t, limitOf(10), func(r *rig) {
		r.scrape(pod(1, 10))
		r.scrape(stale(pod(1, 10)))
		r.want(r.scrape(pod(1, 10), pod(2, 10)), pod(1, 10), pod(2, 0))

		r.scrape(stale(pod(1, 10)))
		r.want(r.scrape(pod(3, 10)), pod(3, 10))
		r.want(r.scrape(pod(1, 10), pod(3, 10)), pod(1, 0), pod(3, 10))
		r.scrape(stale(pod(3, 10)))
		r.want(r.scrape(pod(1, 10)), pod(1, 10))
	})
}

func TestRolloutsWithOtherRulesAndSenders(t *testing.T) {
	withoutUp := func(id int) []string { return pod(id, 5)[:5] }
	for name, test := range map[string]struct {
		rules string
		pod   func(id int) []string
	}{
		"no up":       {limitOf(5), withoutUp},
		"value limit": {`limits: [{name: cap, labels: [instance], max_values: 1}]`, func(id int) []string { return pod(id, 5) }},
		"two limits":  {`limits: [{name: a, max_series: 5}, {name: b, by: [n], max_series: 1}]`, func(id int) []string { return pod(id, 5) }},
		"a rewrite":   {limitOf(5) + `rewrites: [{name: w, relabel_configs: [{target_label: env, replacement: prod}]}]`, func(id int) []string { return pod(id, 5) }},
		"one address": {limitOf(5), func(id int) []string {
			return append(numbered(fmt.Sprintf(`work{instance="a",n="%%d",pod="%d"}`, id), 1, 5), fmt.Sprintf(`up{instance="a",pod="%d"}`, id))
		}},
		"one name": {limitOf(5), func(id int) []string {
			return append(numbered(fmt.Sprintf(`work{instance="a",n="%%d",version="%d"}`, id), 1, 5), fmt.Sprintf(`up{instance="a",version="%d"}`, id))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			eachRig(t, test.rules, func(r *rig) {
				for id := 1; id <= 3; id++ {
					for range 2 {
						r.wantCount(r.scrape(test.pod(id)), len(test.pod(id)))
					}
					r.scrape(stale(test.pod(id)))
				}
				r.wantCount(r.scrape(test.pod(4)), len(test.pod(4))-5)
			})
		})
	}
}

func TestADryRunSeesARolloutAsEnforcingWould(t *testing.T) {
	r := newRig(t, 1, `limits: [{name: cap, max_series: 11, dry_run: true}]`)
	r.scrape(pod(1, 10))
	r.scrape(stale(pod(1, 10)))
	r.scrape(pod(2, 13))
	if got := r.limit(); got.SeriesSaved != 2 || got.Budgets[0].Used != 13 {
		t.Errorf("the rule is %+v", got)
	}
}

// ofJob returns the scrapes of some pods of a job.
func ofJob(job string, first, last, size int) (names []string) {
	for _, name := range pods(first, last, size) {
		names = append(names, labelsOf(strings.Replace(name, "{", `{job="`+job+`",`, 1)).String())
	}
	return names
}

func TestPodsOfManySizesAreReplacedAtOnce(t *testing.T) {
	eachRig(t, limitOf(176), func(r *rig) {
		old, next := slices.Concat(ofJob("db", 1, 1, 100), ofJob("web", 2, 11, 6)), slices.Concat(ofJob("db", 21, 21, 100), ofJob("web", 22, 31, 6))
		r.scrape(old)
		r.scrape(old, next)
		r.scrape(stale(old))
		slices.Reverse(next)
		r.want(r.scrape(next), next)
	})
}

func TestShortLivedJobsDoNotUseUpTheRollbackOfAnother(t *testing.T) {
	eachRig(t, limitOf(15), func(r *rig) {
		r.scrape(ofJob("web", 1, 1, 10))
		for id := 11; id <= 12; id++ {
			r.scrape(ofJob("cron", id, id, 5))
			r.scrape(stale(ofJob("cron", id, id, 5)))
		}
		for id := 2; id <= 3; id++ {
			r.scrape(stale(ofJob("web", id-1, id-1, 10)))
			r.want(r.scrape(ofJob("web", id, id, 10)), ofJob("web", id, id, 10))
		}
	})
}

func TestAReplicaThatScrapesOnceMoreHoldsUpNoRollout(t *testing.T) {
	eachRig(t, limitOf(10), func(r *rig) {
		r.scrape(pod(1, 10))
		r.scrape(pod(1, 10), pod(2, 10))
		r.scrape(stale(pod(1, 10)))
		r.scrape(pod(1, 10))
		r.scrape(stale(pod(1, 10)))
		r.want(r.scrape(pod(2, 10)), pod(2, 10))
	})
}

const withoutN = "rewrites: [{name: w, drop_labels: [n]}]\n"

func TestSeriesMergedWithinAPodPassTheirPlacesOn(t *testing.T) {
	for name, between := range map[string]func(*rig, ...string){"running": func(*rig, ...string) {}, "crash": (*rig).crash} {
		t.Run(name, func(t *testing.T) {
			eachRig(t, withoutN+limitOf(1), func(r *rig) {
				for id := 1; id <= 3; id++ {
					for range 2 {
						r.wantCount(r.scrape(pod(id, 5)), 1+1)
					}
					r.scrape(stale(pod(id, 5)))
					between(r)
				}
				r.wantCount(r.scrape(pod(4, 5)), 1)
			})
		})
	}
}

func TestAMergedSeriesKeepsItsPlaceWhileASourceFlows(t *testing.T) {
	t.Run("one source ends", func(t *testing.T) {
		eachRig(t, withoutN+limitOf(1), func(r *rig) {
			r.scrape(pod(1, 5))
			r.scrape(pod(1, 5)[1:], stale(pod(1, 5)[:1]))
			r.wantCount(r.scrape(pod(2, 5)), 1)
			r.reload(limitOf(1))
			r.wantCount(r.scrape(pod(1, 5)[1:]), 1+1)
		})
	})
	t.Run("one pod ends", func(t *testing.T) {
		eachRig(t, "rewrites: [{name: w, match: work, drop_labels: [instance]}]\n"+limitOf(5), func(r *rig) {
			r.scrape(pods(1, 2, 5))
			r.scrape(pod(2, 5), stale(pod(1, 5)))
			r.wantCount(r.scrape(pod(3, 10)), 5+1)
		})
	})
	t.Run("a namesake of the target ends", func(t *testing.T) {
		eachRig(t, withoutN+limitOf(1), func(r *rig) {
			r.scrape(pod(1, 2))
			r.scrape(stale(pod(1, 1)))
			r.scrape(pod(2, 1))
			r.wait(window.TicksPerSlice)
			r.wantCount(r.scrape(pod(1, 2)[1:2]), 1)
		})
	})
}

func TestADryRunLiftsARefusalWhenEnforcingWould(t *testing.T) {
	for name, rules := range map[string]string{
		"one limit":  `limits: [{name: cap, max_series: 22, dry_run: true}]`,
		"two limits": `limits: [{name: never, by: [__name__], max_series: 1, dry_run: true}, {name: cap, max_series: 22, dry_run: true}]`,
		"rewritten":  setEnv("a") + `limits: [{name: cap, max_series: 22, dry_run: true}]`,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, rules)
			r.scrape(pods(1, 2, 10))
			for range 12 {
				r.scrape(pods(1, 4, 10))
			}
			if saved := r.limit().SeriesSaved; saved != 18 {
				t.Errorf("during the overlap it saves %d", saved)
			}
			r.scrape(stale(pods(1, 2, 10)))
			r.scrape(pods(3, 4, 10), users(1, 5))
			if saved := r.limit().SeriesSaved; saved != 5 {
				t.Errorf("after it, it saves %d", saved)
			}
			r.scrape(pods(3, 4, 10), users(1, 5))
			if misses := r.lookUp(r.guards[0], users(1, 5)).Misses; len(misses) > 0 {
				t.Errorf("%d series are judged at every sample", len(misses))
			}
		})
	}
}

func TestANewDryRunSavesNothingOnceItKnowsThatThereIsRoom(t *testing.T) {
	r := newRig(t, 1, "")
	r.scrape(ofJob("a", 1, 1, 100), ofJob("b", 2, 2, 5))
	r.reload(`limits: [{name: cap, by: [job], max_series: 10, dry_run: true}]`)
	for range 2 {
		r.scrape(ofJob("b", 2, 2, 9), ofJob("a", 1, 1, 100))
	}
	if got := r.limit(); got.SeriesSaved != 0 {
		t.Errorf("the rule is %+v", got)
	}
}
