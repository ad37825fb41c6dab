package guard

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"
)

// deployments share every test of admission.
var deployments = []deployment{alone, clustered}

func eachDeployment(t *testing.T, rules string, test func(r *rig)) {
	for _, d := range deployments {
		t.Run(d.name, func(t *testing.T) { test(newRig(t, d, rules)) })
	}
}

func limitOf(n int) string {
	return fmt.Sprintf("limits: [{name: cap, by: [__name__], max_series: %d}]", n)
}

func users(first, last int) []string { return numbered(`requests{user="%d"}`, first, last) }

// keep offers the same series every two minutes, for so long.
func (r *rig) keep(d time.Duration, names []string) {
	for ; d > 0; d -= 2 * time.Minute {
		r.wait(min(d, 2*time.Minute) - time.Second)
		r.scrape(names)
	}
}

func TestALimitHoldsAtExactlyItsMaximum(t *testing.T) {
	eachDeployment(t, limitOf(5), func(r *rig) {
		others := []string{`other{a="1"}`, `other{a="2"}`}
		r.wantSeries(r.scrape(users(1, 3), users(4, 9), others), users(1, 5), others)
		for range 3 {
			r.wantSeries(r.scrape(users(6, 20), users(1, 5), others), users(1, 5), others)
		}
		rule := r.rule("cap")
		if b := rule.Budgets[0]; b.By["__name__"] != "requests" || b.Used != 5 || b.Max != 5 {
			r.Errorf("the fullest budget is %+v", b)
		}
		if rule.SeriesSaved != 15 || rule.DroppedSamples != 4+3*15 {
			r.Errorf("the rule saved %d series and dropped %d samples, want 15 and 49", rule.SeriesSaved, rule.DroppedSamples)
		}
		if got := r.report(); got.OfferedSeries != 22 || got.ForwardedSeries != 7 || !got.Exact {
			r.Errorf("offered %d, forwarded %d, exact %v; want 22, 7, true", got.OfferedSeries, got.ForwardedSeries, got.Exact)
		}
	})
}

func TestAPlaceIsFreeAfterOneToOneAndAQuarterWindows(t *testing.T) {
	for _, start := range []time.Duration{0, 4*time.Minute + 50*time.Second} {
		eachDeployment(t, limitOf(2), func(r *rig) {
			r.offer(users(1, 1)...)
			r.wait(start)
			r.scrape(users(1, 2))
			r.wait(time.Second)
			r.write(point{users(2, 2)[0], stale})

			waiting := slices.Concat(users(3, 3), users(1, 1))
			r.keep(testWindow-2*time.Second, waiting)
			r.wantSeries(r.scrape(waiting), users(1, 1))
			r.keep(testWindow/4, waiting)
			r.wantSeries(r.scrape(waiting, users(2, 2)), waiting)
			if saved := r.rule("cap").SeriesSaved; saved != 1 {
				r.Errorf("the limit saved %d series, want only the one that it still refuses", saved)
			}
		})
	}
}

func TestAFailingUpstreamIsNotSilence(t *testing.T) {
	eachDeployment(t, limitOf(2), func(r *rig) {
		r.scrape(users(1, 2))
		r.storage.answer(http.StatusServiceUnavailable)
		for range 60 {
			if answer := r.write(point{users(1, 1)[0], 1}); answer.Status != http.StatusServiceUnavailable {
				r.Fatalf("the sender got %d", answer.Status)
			}
			r.wait(time.Minute)
		}
		r.storage.answer(0)
		r.wantSeries(r.scrape(users(3, 4), users(1, 2)), users(1, 2))
	})
}

func TestFlowingSeriesOutlastEveryChange(t *testing.T) {
	changes := map[string]func(r *rig){
		"lowered": func(r *rig) { r.reload(limitOf(2)) },
		"added":   func(r *rig) { r.reload(`limits: [{name: other, max_series: 2}]`) },
		"values":  func(r *rig) { r.reload(`limits: [{name: other, labels: [user], max_values: 2, overflow: drop}]`) },
		"restart": (*rig).restart,
		"crash":   (*rig).crash,
	}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			eachDeployment(t, limitOf(5), func(r *rig) {
				r.scrape(users(1, 9))
				r.keep(2*testWindow, users(1, 9))
				change(r)
				backwards := users(1, 9)
				slices.Reverse(backwards)
				for range 3 {
					r.wantSeries(r.scrape(backwards), users(1, 5))
				}
			})
		})
	}
}

func TestExpiryOutlastsACrash(t *testing.T) {
	eachDeployment(t, limitOf(2), func(r *rig) {
		r.scrape(users(1, 2))
		r.keep(testWindow*5/4+time.Minute, users(2, 3))
		r.crash()
		r.wantSeries(r.scrape(users(1, 4)), users(2, 3))
	})
}

func TestARefusedSeriesTakesNoPlaceElsewhere(t *testing.T) {
	rules := `
limits:
  - {name: all, max_series: 4}
  - {name: users, labels: [user], max_values: 3}
  - {name: requests, match: requests, max_series: 2}`
	eachDeployment(t, rules, func(r *rig) {
		other := []string{`other{user="7"}`, `other{user="8"}`, `plain`, `late`, `up{user="9"}`}
		r.wantSeries(r.scrape(users(1, 6), other), users(1, 2), []string{other[0], other[2], other[4]})
	})
}

func TestAStaleMarkerTakesNoPlace(t *testing.T) {
	eachDeployment(t, `limits: [{name: cap, match: requests, max_series: 1}]`, func(r *rig) {
		r.write(point{users(1, 1)[0], stale}, point{"unlimited", stale})
		r.wantSeries(r.storage.at(r.timestamp()), []string{"unlimited"})
		r.wantSeries(r.scrape(users(2, 2), users(1, 1)), users(2, 2))
	})
}

func TestReplicasGetOneVerdict(t *testing.T) {
	of := func(replica string, first, last int) []string {
		return numbered(`requests{__replica__="`+replica+`",user="%d"}`, first, last)
	}
	eachDeployment(t, limitOf(2), func(r *rig) {
		r.wantSeries(r.scrape(of("a", 1, 3), of("b", 3, 3), of("b", 1, 2)), of("a", 1, 2), of("b", 1, 2))
	})
}

func TestAReplicaLabelIsNoWayAroundALimit(t *testing.T) {
	r := newRig(t, alone, limitOf(10))
	if got := len(r.scrape(numbered(`requests{__replica__="%d"}`, 1, 1000))); got != 128+9 {
		t.Errorf("the storage got %d series, want one of 128 replicas and 9 more", got)
	}
}

func TestTenantsHaveTheirOwnBudgets(t *testing.T) {
	eachDeployment(t, limitOf(1), func(r *rig) {
		r.tenant = "a:"
		r.scrape(users(1, 50))
		r.tenant = "b:"
		r.wantSeries(r.scrape(users(7, 8)), []string{`b:requests{user="7"}`})
	})
}

func TestAnUnauthorisedWriteChangesNothing(t *testing.T) {
	eachDeployment(t, limitOf(2), func(r *rig) {
		r.storage.answer(http.StatusUnauthorized)
		r.write(point{users(1, 1)[0], 1}, point{users(2, 2)[0], 1})
		r.storage.answer(0)
		if got := r.report(); got.OfferedSeries != 0 || got.ForwardedSeries != 0 {
			r.Errorf("offered %d, forwarded %d", got.OfferedSeries, got.ForwardedSeries)
		}
		r.crash()
		r.wantSeries(r.scrape(users(3, 4), users(1, 2)), users(3, 4))
	})
}

func TestADryRunChangesNothingAndReportsItsSaving(t *testing.T) {
	rules := `
rewrites:
  - {name: merge, match: requests, drop_labels: [user], dry_run: true}
  - {name: drop, match: debug, drop: true, dry_run: true}
  - {name: rename, match: lone, drop_labels: [x], dry_run: true}
limits:
  - {name: cap, match: requests, max_series: 4, dry_run: true}
  - {name: fold, match: requests, labels: [user], max_values: 3, overflow: fold, dry_run: true}`
	r := newRig(t, alone, rules)
	all := slices.Concat(users(1, 10), numbered(`debug{n="%d"}`, 1, 3), numbered(`lone{n="%d",x="1"}`, 1, 5))
	r.wantSeries(r.scrape(all), all)
	r.keep(2*testWindow, all)
	const scrapes = 21
	for name, want := range map[string][3]int{
		"merge": {9, 0, 10 * scrapes}, "drop": {3, 3 * scrapes, 0}, "rename": {0, 0, 0},
		"cap": {6, 6 * scrapes, 0}, "fold": {6, 0, 7 * scrapes},
	} {
		rule := r.rule(name)
		if got := [3]int{rule.SeriesSaved, int(rule.DroppedSamples), int(rule.MergedSamples)}; got != want {
			t.Errorf("%s: series saved, samples dropped and merged are %v, want %v", name, got, want)
		}
	}
}

func TestEverySampleHasOneOutcome(t *testing.T) {
	r := newRig(t, alone, limitOf(2)+"\nrewrites: [{name: merge, match: queue, drop_labels: [id]}]")
	r.scrape(users(1, 5), numbered(`queue{id="%d"}`, 1, 4))
	r.storage.answer(http.StatusInternalServerError)
	r.write(point{"lost", 1})
	r.storage.answer(0)
	if got := r.guards[0].Stats().Samples; got.Forwarded != 2 || got.Dropped != 3 || got.Merged != 4 || got.Failed != 1 {
		t.Errorf("outcomes are %+v, want 2 forwarded, 3 dropped, 4 merged and 1 failed", got)
	}
}
