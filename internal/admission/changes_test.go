package admission

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/window"
)

const dropUser = "rewrites: [{name: no-user, drop_labels: [user]}]\n"

func setEnv(value string) string {
	return fmt.Sprintf("rewrites: [{name: env, relabel_configs: [{target_label: env, replacement: %s}]}]\n", value)
}

// eachChange runs a test for each way in which new rules can come.
func eachChange(t *testing.T, rules string, test func(r *rig, change func(rules string))) {
	for name, change := range map[string]func(*rig, string){
		"reload": (*rig).reload, "restart": func(r *rig, s string) { r.restart(s) }, "crash": func(r *rig, s string) { r.crash(s) },
	} {
		t.Run(name, func(t *testing.T) {
			eachRig(t, rules, func(r *rig) { test(r, func(rules string) { change(r, rules) }) })
		})
	}
}

func TestARewriteMovesPlacesAndCountsNoneTwice(t *testing.T) {
	eachChange(t, limitOf(1000), func(r *rig, change func(string)) {
		r.scrape(users(1, 600))
		for i, rewrite := range []string{setEnv("a"), setEnv("b"), ""} {
			change(limitOf(1000) + rewrite)
			flowing := 600 + 100*i
			r.wantCount(r.scrape(users(flowing+1, flowing+100), users(1, flowing)), flowing+100)
			if used := r.limit().Budgets[0].Used; used != flowing+100 || len(r.changes) != flowing {
				r.Fatalf("the budget holds %d, and %d series have changed", used, len(r.changes))
			}
		}
		r.wantCount(r.scrape(users(1, 2000)), 1000)
	})
}

func TestAMergedSeriesThatFallsApartHandsOnOnePlace(t *testing.T) {
	eachChange(t, limitOf(1)+dropUser, func(r *rig, change func(string)) {
		r.scrape(users(1, 50))
		change(limitOf(1))
		r.want(r.scrape(users(1, 25), users(26, 50)), users(1, 1))
	})
}

func TestADropFreesPlacesAtOnce(t *testing.T) {
	eachChange(t, limitOf(5), func(r *rig, change func(string)) {
		r.scrape(users(1, 5))
		change(limitOf(5) + `rewrites: [{name: w, match: requests, drop: true}]`)
		r.wantCount(r.scrape(users(1, 5), numbered(`other{n="%d"}`, 1, 9)), 5)
	})
}

func TestAChangeIsListedWithItsFormerEditUntilItIsSent(t *testing.T) {
	r := newRig(t, 1, setEnv("a"))
	r.scrape(users(1, 1))
	r.reload(setEnv("b"))
	r.guards[0].ForgetValues()
	r.restart()
	g := r.guards[0]
	for attempt, finish := range []func(*Batch){g.Withdraw, g.Retry, g.Retry, g.Commit} {
		b := r.lookUp(g, users(1, 1))
		if g.Decide(b); len(b.Changes) != 1 || b.Changes[0].Former.Set.Get("env") != "a" || b.Changes[0].WasMerged {
			t.Fatalf("attempt %d lists %+v", attempt, b.Changes)
		}
		finish(b)
	}
	if r.scrape(users(1, 1)); len(r.changes) != 0 {
		t.Errorf("it is listed again: %+v", r.changes)
	}
}

func TestOnlyASourceThatJoinsAnotherIsShared(t *testing.T) {
	r := newRig(t, 1, dropUser)
	for range 2 {
		b := r.lookUp(r.guards[0], users(1, 2))
		if r.guards[0].Decide(b); b.Classes[0].Shared || !b.Classes[1].Shared {
			t.Errorf("Shared is %v and %v", b.Classes[0].Shared, b.Classes[1].Shared)
		}
		r.crash()
	}
}

func TestANewLimitAdmitsNothingUntilItKnowsWhatFlows(t *testing.T) {
	of := func(first, last int) []string {
		return numbered(`requests{job="a",namespace="b",user="%d"}`, first, last)
	}
	for limit, n := range map[string]int{
		"by: [job], max_series": 5000, "by: [namespace], max_series": 50, `match: '{job="a"}', max_series`: 50, "labels: [user], max_values": 50,
	} {
		t.Run(limit, func(t *testing.T) {
			flowing, exploding := of(1, n), slices.Collect(slices.Chunk(of(n+1, n+300), 100))
			eachChange(t, "", func(r *rig, change func(string)) {
				r.scrape(flowing)
				change(fmt.Sprintf("limits: [{name: cap, %s: %d}]", limit, n))
				r.want(r.scrape(exploding[0], flowing[:n/2], exploding[1], flowing[n/2:], exploding[2]), flowing)
			})
		})
	}
}

func TestANewLimitWaitsNoLongerThanItMust(t *testing.T) {
	of := func(job string, last int) []string { return numbered(`requests{job="`+job+`",user="%d"}`, 1, last) }
	r := newRig(t, 1, "")
	r.scrape(of("gone", 10), of("a", 10))
	r.reload(`limits: [{name: cap, by: [job], max_series: 25}]`)
	r.want(r.scrape(of("b", 25)), of("b", 5))
	if reason := r.guards[0].Explain(labelsOf(of("b", 25)[24]), nil).Reason; !strings.Contains(reason, "yet to be counted") {
		t.Errorf("the reason is: %s", reason)
	}
	r.want(r.scrape(of("a", 10), of("b", 25)), of("a", 10), of("b", 15))
	r.wait(window.TicksPerSlice)
	r.want(r.scrape(of("b", 30)), of("b", 25))
}

func TestARestartUnderTheSameLimitsHoldsNothingUp(t *testing.T) {
	r := newRig(t, 1, `limits: [{name: cap, match: '{job="a"}', max_series: 5}]`)
	r.scrape(users(1, 100))
	r.restart()
	r.wantCount(r.scrape(numbered(`requests{job="a",n="%d"}`, 1, 9)), 5)
}

func TestAJoinKeepsFlowingSeriesWhateverTheClusterHasAdmitted(t *testing.T) {
	eachRig(t, limitOf(101)+`rewrites: [{name: w, match: queue, drop_labels: [n]}]`, func(r *rig) {
		flowing := slices.Concat(users(1, 100), numbered(`queue{n="%d"}`, 1, 3))
		r.scrape(flowing)
		r.join()
		r.scrape(users(201, 400))
		r.restart()
		r.want(r.scrape(users(101, 200), flowing), users(1, 100), []string{"queue"})
	})
}

func TestAValueThatAnEarlierRuleCopiedLeavesTheDiskAndKeepsItsPlace(t *testing.T) {
	secret := []string{`requests{user="secret"}`}
	r := newRig(t, 1, limitOf(1)+`rewrites: [{name: w, relabel_configs: [{source_labels: [user], target_label: customer}]}]`)
	r.scrape(secret)
	r.reload(limitOf(1) + dropUser)
	r.guards[0].ForgetValues()
	if r.restart(); strings.Contains(string(slices.Concat(r.guards[0].disk...)), "secret") {
		t.Error("the value is saved")
	}
	if r.want(r.scrape(secret), []string{"requests"}); len(r.changes) > 0 {
		t.Errorf("a change is listed though its labels are not known: %+v", r.changes)
	}
}

func TestALimitAddedDuringAScrapeSplitsNoHistogram(t *testing.T) {
	r, parts := newRig(t, 1, ""), partsOf("latency", 1, 1, 6)
	r.scrape(parts[:2])
	r.reload(limitOf(1))
	r.want(r.offer(partsOf("latency", 2, 9, 6), parts[2:]), parts[2:])
}

func TestDroppedSeriesThatComeAgainAreCachedAndAnExplosionIsNot(t *testing.T) {
	const many = 2 * minRefusalsCached
	r, steady := newRig(t, 1, "rewrites: [{name: w, drop: true}]"), users(1, many)
	r.scrape(steady)
	r.scrape(steady)
	r.scrape(steady)
	if misses := len(r.lookUp(r.guards[0], steady).Misses); misses > 0 {
		t.Errorf("%d series are planned at every sample", misses)
	}
	r.scrape(users(many+1, 3*many))
	if cached := r.guards[0].index.refusals.Len(); cached > many+minRefusalsCached {
		t.Errorf("%d series are cached", cached)
	}
}

// One guard remembers which series are alike, and the other is made to forget that.
func TestASeriesGetsWhatItsOwnPlanWouldGive(t *testing.T) {
	const rules = `
rewrites:
  - {name: merge, match: 'a{env="1"}', except: ['{user="1"}'], drop_labels: [user]}
  - {name: keep, match: b, keep_labels: [env, path]}
  - {name: drop, match: '{__name__=~"b|c",path="2"}', drop: true}
  - {name: relabel, match: d, relabel_configs: [{source_labels: [user], regex: "[12]", target_label: user, replacement: few}]}
limits:
  - {name: paths, match: '{__name__=~"c|e"}', labels: [path], max_values: 3, overflow: fold}
  - {name: cap, by: [__name__, env], except: ['{path="0"}'], max_series: 25}`
	for seed := range *seeds {
		random, quick, plain := rand.New(rand.NewPCG(seed, 3)), newRig(t, 1, rules), newRig(t, 1, rules)
		for step := range 1500 {
			name := fmt.Sprintf(`%c{`, 'a'+random.IntN(5))
			for label, values := range []int{2, 5, 30} {
				if random.IntN(5) > 0 {
					name += fmt.Sprintf(`%s="%d",`, []string{"env", "path", "user"}[label], random.IntN(values))
				}
			}
			plain.guards[0].index.alike = idtable.Table{}
			if got, want := quick.scrape([]string{name}), plain.scrape([]string{name}); !slices.Equal(got, want) {
				t.Fatalf("seed %d: %s leaves as %v, want %v", seed, name, got, want)
			}
			if step%400 == 0 {
				edited := strings.Replace(rules, `env="1"`, fmt.Sprintf(`env="%d"`, step/400%2), 1)
				quick.reload(edited)
				plain.reload(edited)
			}
			if step%50 == 0 {
				quick.wait(2)
				plain.wait(2)
			}
		}
		got, _ := quick.report(nil)
		if want, _ := plain.report(nil); !reflect.DeepEqual(got, want) {
			t.Errorf("seed %d: the rules are\n%+v, want\n%+v", seed, got, want)
		}
	}
}

func TestEverySeriesThatADropEndsIsListedAgainAfterAFailure(t *testing.T) {
	r := newRig(t, 1, limitOf(100))
	r.scrape(users(1, 10))
	r.reload("rewrites: [{name: w, drop: true}]")
	for try := range 2 {
		b := r.lookUp(r.guards[0], users(1, 10))
		if r.guards[0].Decide(b); len(b.Changes) != 10 {
			t.Errorf("try %d lists %d changes, want 10", try, len(b.Changes))
		}
		r.guards[0].Retry(b)
	}
}

func TestAStaleMarkerThatNeedsAPlaceWaitsForTheCluster(t *testing.T) {
	r := newRig(t, 3, limitOf(100))
	r.scrape(users(1, 10))
	r.join()
	b := r.lookUp(r.guards[0], stale(users(1, 1)))
	if done := r.guards[0].DecideWithoutAdmitting(b); done != b.Classes[0].exists() {
		t.Errorf("done is %v, though the class is %+v", done, b.Classes[0])
	}
}

func TestAnExplosionThatComesFirstAfterAJoinGetsOnlyTheFreeRoom(t *testing.T) {
	for limit, folded := range map[string]int{
		"by: [namespace], max_series": 0, "labels: [user], max_values": 0, "labels: [user], overflow: fold, max_values": 1,
	} {
		t.Run(limit, func(t *testing.T) {
			rules := fmt.Sprintf("limits: [{name: cap, %s: 110}]", limit)
			eachChange(t, rules, func(r *rig, change func(string)) {
				r.scrape(users(1, 100))
				r.join()
				change(rules)
				for range 2 {
					r.wantCount(r.scrape(users(201, 300), users(1, 50), users(301, 400), users(51, 100)), 110+folded)
				}
			})
		})
	}
}

func TestAJoinKeepsRoomOnlyForAsLongAsASeriesMayTakeToCome(t *testing.T) {
	eachRig(t, limitOf(10), func(r *rig) {
		r.scrape(users(1, 10))
		r.join()
		r.want(r.scrape(users(11, 20), users(1, 5)), users(1, 5))
		r.wait(window.TicksPerSlice)
		r.want(r.scrape(users(11, 20), users(1, 5)), users(1, 5), users(11, 15))
	})
}

func TestAChangeThatFailedIsListedAfterARestartAndAtAnotherGuard(t *testing.T) {
	for before, env := range map[string]string{"": "", setEnv("a"): "a"} {
		eachChange(t, before, func(r *rig, change func(string)) {
			r.scrape(users(1, 3))
			r.reload(setEnv("b"))
			b := r.lookUp(r.guards[0], users(1, 3))
			r.guards[0].Decide(b)
			r.guards[0].Retry(b)
			change(setEnv("b"))
			if r.offer(users(1, 3)); len(r.changes) != 3 || (env == "") != (r.changes[0].Former == nil) || env != "" && r.changes[0].Former.Set.Get("env") != env {
				r.Fatalf("the changes are %+v", r.changes)
			}
			change(setEnv("b"))
			if r.scrape(users(1, 3)); len(r.changes) != 0 {
				r.Errorf("they are listed again: %+v", r.changes)
			}
		})
	}
}

func TestAChangeThatFailedSavesNoValueThatARewriteRemoves(t *testing.T) {
	r := newRig(t, 1, `rewrites: [{name: w, relabel_configs: [{source_labels: [user], target_label: customer}]}]`)
	secret := []string{`requests{user="secret"}`}
	r.scrape(secret)
	r.reload(dropUser)
	g := r.guards[0]
	g.ForgetValues()
	g.disk = nil
	b := r.lookUp(g, secret)
	g.Decide(b)
	g.Retry(b)
	journal := slices.Concat(g.disk...)
	if r.restart(); len(b.Changes) != 1 || strings.Contains(string(slices.Concat(journal, slices.Concat(r.guards[0].disk...))), "secret") {
		t.Errorf("the value is saved, after the changes %+v", b.Changes)
	}
}
