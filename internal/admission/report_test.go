package admission

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/window"
)

const dryLimit = `limits: [{name: cap, max_series: 100, dry_run: true}]`

func TestADryRunOverFlowingSeriesShowsWhatEnforcingGives(t *testing.T) {
	eachChange(t, "", func(r *rig, change func(string)) {
		r.scrape(users(1, 1000))
		for _, rules := range []string{dryLimit, limitOf(100)} {
			change(rules)
			r.wantCount(r.scrape(users(1, 1000)), 1000)
			if got := r.limit(); got.SeriesSaved != 0 || got.Budgets[0].Used != 1000 || got.Budgets[0].Max != 100 {
				r.Errorf("under %s the rule is %+v", rules, got)
			}
		}
	})
}

func TestAnEnforcedBudgetCountsNoRefusalOfItsDryRun(t *testing.T) {
	eachChange(t, dryLimit, func(r *rig, change func(string)) {
		r.scrape(users(1, 1000))
		change(limitOf(100))
		r.scrape(users(1, 1005))
		if b := r.limit().Budgets[0]; b.Refused != 5 || b.RefusedSamples != 5 {
			r.Errorf("the budget is %+v", b)
		}
	})
}

func TestADryRunShowsItsRealUseAndPeak(t *testing.T) {
	r := newRig(t, 1, dryLimit)
	r.scrape(users(1, 1000))
	r.crash()
	r.scrape(users(1, 1000))
	want := report.Budget{By: map[string]string{}, Used: 1000, Peak: 1000, Max: 100, Refused: 900, RefusedSamples: 900}
	if got := r.limit(); got.SeriesSaved != 900 || fmt.Sprint(got.Budgets[0]) != fmt.Sprint(want) {
		t.Errorf("the rule is %+v", got)
	}
	for range 6 {
		r.wait(window.TicksPerSlice)
		r.scrape(users(701, 1000))
	}
	if got := r.limit(); got.SeriesSaved != 200 || got.Budgets[0].Used != 300 || got.Budgets[0].Peak != 1000 {
		t.Errorf("after 700 have ended, the rule is %+v", got)
	}
	r.reload(limitOf(100))
	r.want(r.scrape(users(1, 10), users(701, 1000)), users(701, 1000))
}

func grid(paths, users int) (names []string) {
	for path := range paths {
		names = append(names, numbered(fmt.Sprintf(`requests{env="prod",path="%d",user="%%d"}`, path), 1, users)...)
	}
	return names
}

func TestAllDryRunsTogetherCountASeriesOnce(t *testing.T) {
	r := newRig(t, 1, `rewrites:
  - {name: users, drop_labels: [user], dry_run: true}
  - {name: paths, drop_labels: [path], dry_run: true}
  - {name: debug, match: debug, drop: true, dry_run: true}`)
	r.scrape(grid(3, 100), numbered(`debug{user="%d"}`, 1, 10))
	if rules, together := r.report(nil); rules["users"].SeriesSaved != 297+9 || rules["paths"].SeriesSaved != 200 || together != 299+10 {
		t.Errorf("together they save %d: %+v", together, rules)
	}
}

func TestEachRewriteGetsTheCreditForItsOwnSaving(t *testing.T) {
	for second, want := range map[string][2]int{
		`relabel_configs: [{target_label: team, replacement: a}]`: {297, 0},
		`drop_labels: [env]`:  {297, 0},
		`drop_labels: [path]`: {297, 2},
	} {
		r := newRig(t, 1, `rewrites: [{name: first, drop_labels: [user]}, {name: second, `+second+`}]`)
		b := r.lookUp(r.guards[0], grid(3, 100))
		r.guards[0].Decide(b)
		rules, _ := r.report(map[string]int{b.Classes[0].Rule: want[0] + want[1]})
		explained := r.guards[0].Explain(labelsOf(grid(1, 1)[0]), nil)
		if got := [2]int{rules["first"].SeriesSaved, rules["second"].SeriesSaved}; got != want || explained.Rule != "first" {
			t.Errorf("with %s they save %v, want %v, and the explanation names %q", second, got, want, explained.Rule)
		}
		if got := r.guards[0].MergedMetrics(5)["first"]; !slices.Equal(got, []string{"requests"}) {
			t.Errorf("the rule's metrics are %v", got)
		}
	}
}

func ofTeam(team string, last int) []string {
	return numbered(`requests{namespace="`+team+`",user="%d"}`, 1, last)
}

func TestBudgetsThatRefuseComeFirstWithTheirCounts(t *testing.T) {
	rules := `limits: [{name: cap, by: [namespace], max_series: 10, overrides: [{match: '{namespace="banned"}', max_series: 0}]}]`
	eachRig(t, rules, func(r *rig) {
		for range 3 {
			r.scrape(ofTeam("full", 10), ofTeam("exploding", 900), ofTeam("banned", 5), ofTeam("small", 1))
		}
		var got []string
		for _, b := range r.limit().Budgets {
			got = append(got, fmt.Sprint(b.By["namespace"], " ", b.Used, b.Refused, b.RefusedSamples))
		}
		if want := []string{"exploding 10 890 2670", "banned 0 5 15", "full 10 0 0", "small 1 0 0"}; !slices.Equal(got, want) {
			r.Errorf("the budgets are %q, want %q", got, want)
		}
	})
}

func TestTeamsAreCountedExactly(t *testing.T) {
	r := newRig(t, 1, `limits: [{name: cap, by: [namespace], max_series: 10}]
rewrites: [{name: w, match: '{namespace="merged"}', drop_labels: [user]}]`)
	for range 2 {
		r.scrape(ofTeam("a", 30), ofTeam("merged", 4), users(1, 2))
	}
	r.wait(1)
	got := r.guards[0].Teams()
	slices.SortFunc(got, func(a, b Usage) int { return strings.Compare(a.Name, b.Name) })
	if want := []Usage{{"", 2, 2, 4, 4, false}, {"a", 10, 10, 60, 20, false}, {"merged", 1, 4, 8, 8, false}}; !slices.Equal(got, want) {
		t.Errorf("the teams are %+v, want %+v", got, want)
	}
	r.reload(`rewrites: [{name: w, drop_labels: [namespace]}]`)
	r.guards[0].ForgetValues()
	r.guards[0].Save(false, func(record []byte) {
		if strings.Contains(string(record), "merged") {
			t.Error("a team's name is saved though a rewrite removes it")
		}
	})
}

func heapBytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// measure returns the heap and the account that a rig holds after fill.
func measure(t *testing.T, rules string, fill func(*rig)) (heap, accounted float64) {
	r := newRig(t, 1, rules)
	r.guards[0].Loaded(nil)
	before := heapBytes()
	fill(r)
	r.changes = nil
	heap = heapBytes() - before
	runtime.KeepAlive(r)
	return heap, float64(r.account.Used())
}

func TestTheSketchesOfRulesAreCharged(t *testing.T) {
	rules := "rewrites:\n" + strings.Join(numbered("  - {name: r%[1]d, match: m%[1]d, drop: true}\n", 1, 40), "")
	heap, accounted := measure(t, rules, func(r *rig) {
		for n := 1; n <= 40; n++ {
			r.scrape(numbered(fmt.Sprintf(`m%d{n="%%d"}`, n), 1, 2500))
		}
		r.wait(2 * window.TicksPerSlice) // which ends the cached refusals
	})
	if accounted < 40*8<<10 || heap > 2*accounted {
		t.Errorf("the heap holds %.0f bytes, and the account %.0f", heap, accounted)
	}
}

func TestARewrittenSeriesCostsLittleMoreThanAPlainOne(t *testing.T) {
	const hosts, metrics, perMetric = 50, 100, 20
	fill := func(r *rig) {
		for host := range hosts {
			for metric := range metrics {
				r.offer(numbered(fmt.Sprintf(`m%d{instance="%d",n="%%d"}`, metric, host), 1, perMetric))
			}
		}
	}
	plain, _ := measure(t, "", fill)
	rewritten, _ := measure(t, `rewrites: [{name: w, relabel_configs: [{source_labels: [instance], target_label: host}]}]`, fill)
	if more := (rewritten - plain) / (hosts * metrics * perMetric); math.Round(more) > 16 {
		t.Errorf("a rewritten series costs %.1f bytes more", more)
	}
}

func TestAFloodOfTeamsStaysWithinMemory(t *testing.T) {
	r, budget := newRig(t, 1, ""), memory.NewBudget(1<<20)
	r.account = budget.NewAccount(memory.Series)
	r.start(0, nil)
	flood := numbered(`requests{namespace="%d"}`, 1, 5000)
	r.wantCount(r.scrape(flood), len(flood))
	if g := r.guards[0]; budget.Used() > budget.Limit() || !g.Health().Exact || g.Total().Forwarded != len(flood) {
		t.Errorf("%d bytes are used, and %d series counted", budget.Used(), g.Total().Forwarded)
	}
}
