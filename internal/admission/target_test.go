package admission

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// withLabels adds labels, written as a="b", to each series.
func withLabels(labels string, names []string) (all []string) {
	for _, name := range names {
		all = append(all, labelsOf(strings.Replace(name, "{", "{"+labels+",", 1)).String())
	}
	return all
}

func TestALimitAddedAfterADeployCountsNoEndedPod(t *testing.T) {
	for _, by := range []string{"namespace", "job"} {
		for name, back := range map[string]int{"new names": 5, "the old names": 1} {
			t.Run(by+", "+name, func(t *testing.T) {
				eachChange(t, "", func(r *rig, change func(string)) {
					r.scrape(pods(1, 2, 10))
					r.scrape(pods(1, 4, 10))
					r.scrape(stale(pods(1, 2, 10)), pods(3, 4, 10))
					change(fmt.Sprintf("limits: [{name: cap, by: [%s], max_series: 22}]", by))
					r.want(r.scrape(pods(3, 4, 10), users(1, 9)), pods(3, 4, 10), users(1, 2))
					if b := r.limit().Budgets[0]; b.Used != 22 {
						r.Errorf("the budget is %+v", b)
					}
					r.want(r.scrape(pods(back, back+1, 10)), pods(back, back+1, 0))
					r.scrape(stale(pods(3, 4, 10)))
					r.want(r.scrape(pods(back, back+1, 10)), pods(back, back+1, 10))
				})
			})
		}
	}
}

func TestAPodThatEndsRightAfterAChangePassesItsPlacesOn(t *testing.T) {
	merging := "rewrites: [{name: w, drop_labels: [n]}, {name: env, relabel_configs: [{target_label: env, replacement: a}]}]"
	for name, test := range map[string]struct {
		before, after string
		series        int
	}{"a rewrite": {"", setEnv("a"), 10}, "an edited merge": {withoutN, merging, 1}} {
		t.Run(name, func(t *testing.T) {
			eachChange(t, limitOf(test.series)+test.before, func(r *rig, change func(string)) {
				r.scrape(pod(1, 10))
				change(limitOf(test.series) + test.after)
				r.scrape(stale(pod(1, 10)))
				r.wantCount(r.scrape(pod(2, 10)), test.series+1)
			})
		})
	}
	t.Run("a join", func(t *testing.T) {
		eachRig(t, limitOf(20), func(r *rig) {
			r.scrape(pods(1, 2, 10))
			r.join()
			r.scrape(stale(pod(1, 10)), pod(2, 10))
			r.want(r.scrape(pods(2, 3, 10)), pods(2, 3, 10))
		})
	})
}

func TestATargetThatHasRunForAWhileGainsNothingByExploding(t *testing.T) {
	for _, job := range []string{"web", "worker"} {
		t.Run(job, func(t *testing.T) {
			eachRig(t, limitOf(20), func(r *rig) {
				r.scrape(ofJob("web", 1, 1, 10))
				for range 12 {
					r.scrape(slices.Concat(ofJob("web", 1, 1, 10), ofJob(job, 2, 2, 10)))
				}
				r.scrape(stale(ofJob("web", 1, 1, 10)))
				r.want(r.scrape(ofJob(job, 2, 2, 100), ofJob("web", 3, 3, 10)), ofJob(job, 2, 2, 10), ofJob("web", 3, 3, 10))
			})
		})
	}
}

func TestANewPodThatExplodesAtOnceTakesOnlyTheFreeRoom(t *testing.T) {
	eachRig(t, limitOf(110), func(r *rig) {
		r.scrape(pods(1, 10, 10))
		r.scrape(stale(pods(1, 10, 10)))
		for range 3 {
			r.scrape(pod(11, 10))
		}
		r.want(r.scrape(pod(11, 300), pods(12, 20, 10)), pod(11, 20), pods(12, 20, 10))
	})
}

func TestAPodReplacesTwoSmallerOnesOrOneOfAnotherJob(t *testing.T) {
	eachRig(t, limitOf(20), func(r *rig) {
		r.scrape(ofJob("blue", 1, 2, 10))
		for range 3 {
			r.scrape(slices.Concat(ofJob("blue", 1, 2, 10), ofJob("green", 3, 3, 20)))
		}
		r.scrape(stale(ofJob("blue", 1, 2, 10)))
		r.want(r.scrape(ofJob("green", 3, 3, 20)), ofJob("green", 3, 3, 20))
	})
}

func TestAPodWhoseFirstScrapesFallShortIsStillStarting(t *testing.T) {
	eachRig(t, limitOf(100), func(r *rig) {
		r.scrape(pod(1, 10))
		for _, size := range []int{0, 0, 5, 10, 10, 10, 10, 10, 10, 10, 50} {
			r.scrape(slices.Concat(pod(1, 10), pod(2, size)))
			if b := r.limit().Budgets[0]; b.Used != 10+size || b.Starting != min(size, 10) {
				r.Fatalf("with %d series the budget is %+v", size, b)
			}
		}
	})
}

func TestAMergedSeriesThatKeepsItsPodOrInstanceRolls(t *testing.T) {
	for _, labels := range []string{"n, instance", "n, pod", "n, instance, job"} {
		t.Run(labels, func(t *testing.T) {
			eachRig(t, limitOf(1)+"rewrites: [{name: w, match: work, drop_labels: ["+labels+"]}]", func(r *rig) {
				for id := 1; id <= 3; id++ {
					scrape := withLabels(fmt.Sprintf(`job="a",pod="%d"`, id), pod(id, 5))
					r.wantCount(r.scrape(scrape), 1+1)
					r.scrape(stale(scrape))
				}
			})
		})
	}
}

func TestAMergedSeriesKeepsItsPlaceForTheNextPodAtItsAddress(t *testing.T) {
	at := func(id int) []string { return withLabels(fmt.Sprintf(`pod="%d"`, id), pod(0, 5)) }
	eachRig(t, limitOf(5)+"rewrites: [{name: w, match: work, drop_labels: [pod]}]", func(r *rig) {
		r.scrape(at(1))
		r.scrape(at(2))
		r.scrape(stale(at(1)))
		r.want(r.scrape(pod(3, 5)), pod(3, 0))
	})
}

func TestATargetEndsWhenEveryReplicaHasDroppedIt(t *testing.T) {
	from := func(r *rig, replica string, names ...[]string) []string {
		r.replica = replica
		return r.scrape(names...)
	}
	for name, end := range map[string]func(*rig){
		"the other drops it too": func(r *rig) {
			r.wait(2 * replicaLag)
			r.want(from(r, "b", pod(1, 10)), pod(1, 10))
			r.wait(2 * replicaLag)
			r.want(from(r, "a", pod(2, 10)), pod(2, 0))
			from(r, "b", stale(pod(1, 10)))
		},
		"the other is dead": func(r *rig) { r.wait(replicaLag) },
	} {
		t.Run(name, func(t *testing.T) {
			eachChange(t, limitOf(10), func(r *rig, change func(string)) {
				for _, replica := range []string{"a", "b", "a", "b"} {
					from(r, replica, pod(1, 10))
				}
				from(r, "a", stale(pod(1, 10)))
				change(limitOf(10))
				r.want(from(r, "a", pod(2, 10)), pod(2, 0))
				if name != "the other is dead" {
					r.want(from(r, "b", pod(1, 10)), pod(1, 10))
				}
				end(r)
				r.want(from(r, "a", pod(2, 10)), pod(2, 10))
			})
		})
	}
}

func TestChurnInThePodsThatATargetReportsOnGainsNothing(t *testing.T) {
	of := func(instance string, first int) []string {
		return numbered(`kube_pod_info{instance="`+instance+`",pod="%d"}`, first, first+9)
	}
	up := []string{`up{instance="a",pod="ksm"}`}
	eachChange(t, limitOf(10), func(r *rig, change func(string)) {
		r.scrape(up, of("a", 1))
		change(limitOf(10))
		r.scrape(stale(of("a", 1)))
		r.want(r.scrape(of("a", 11), up), up)
		r.scrape(stale(up))
		r.wantCount(r.scrape([]string{`up{instance="b",pod="ksm-2"}`}, of("b", 11)), 10+1)
	})
}

func TestANewPodAtTheAddressOfARunningOneHasItsPlacesAfterItsUp(t *testing.T) {
	at := func(id int) []string { return withLabels(fmt.Sprintf(`pod="%d"`, id), pod(0, 10)) }
	eachRig(t, limitOf(20), func(r *rig) {
		r.scrape(at(1), withLabels(`pod="2"`, pod(2, 10)))
		r.scrape(stale(withLabels(`pod="2"`, pod(2, 10))))
		r.scrape(at(3))
		r.want(r.scrape(at(3)), at(3))
	})
}

func TestDroppingAMergedSeriesFreesItsPlaceOnceNoSourceIsLeft(t *testing.T) {
	for match, free := range map[string]int{"requests": 1, `'{user="1"}'`: 0} {
		eachChange(t, limitOf(1)+dropUser, func(r *rig, change func(string)) {
			r.scrape(users(1, 5))
			change(limitOf(1) + "rewrites: [{name: w, match: " + match + ", drop: true}, {name: no-user, drop_labels: [user]}]")
			r.wantCount(r.scrape(users(1, 1), []string{"other"}), free)
			r.wantCount(r.scrape(users(1, 5), []string{"other"}), 1)
		})
	}
}
