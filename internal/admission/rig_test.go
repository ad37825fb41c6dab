package admission

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/rulestats"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// rig is one controller, or several that take requests in turn and apply each other's journals at once.
type rig struct {
	testing.TB
	guards  []*guard
	rules   *policy.Rules
	seed    uint64
	account *memory.Account
	turn    int
	// lock is the cluster's.
	patience time.Duration
	lock     sync.Mutex
	// now is the tenant's clock, in ticks, and timestamp that of the present scrape.
	now       float64
	timestamp int64
	// replica is the one of an HA pair that sends, if any.
	replica string
	// changes are those of the last request.
	changes []Change
}

type guard struct {
	*Controller
	disk [][]byte
}

func newRig(t testing.TB, guards int, rules string) *rig {
	r := &rig{TB: t, seed: 1, timestamp: 1e12, account: memory.NewBudget(1 << 30).NewAccount(memory.Series), guards: make([]*guard, guards)}
	r.parse(rules)
	for i := range r.guards {
		r.start(i, nil)
	}
	return r
}

// eachRig runs a test on a guard alone, and on a cluster.
func eachRig(t *testing.T, rules string, test func(r *rig)) {
	t.Run("alone", func(t *testing.T) { test(newRig(t, 1, rules)) })
	t.Run("clustered", func(t *testing.T) { test(newRig(t, 3, rules)) })
}

func (r *rig) check(err error) {
	if r.Helper(); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) parse(rules string) {
	var err error
	r.rules, err = policy.Parse(policy.File{Name: "rules.yaml", Content: []byte("# rules\n" + rules)})
	r.check(err)
}

func (r *rig) start(i int, disk [][]byte) {
	g := &guard{disk: disk, Controller: New(Options{
		Hasher: series.NewHasher(r.seed), Series: r.account, Cache: r.account, TeamLabel: "namespace",
	})}
	if len(r.guards) > 1 {
		g.ShareJournal()
	}
	g.SetRules(r.rules.For(""), r.rules.Digest())
	for _, record := range disk {
		r.check(g.Load(record))
	}
	r.guards[i] = g
	g.Loaded(func(record []byte) {
		for _, other := range r.guards {
			if other == nil || other.env.Hasher != g.env.Hasher {
				continue // it has yet to start
			}
			if other.disk = append(other.disk, slices.Clone(record)); other != g {
				r.check(other.Apply(record))
			}
		}
	})
	g.Advance(r.now)
}

// crash starts each guard again from its journal, under rules if there are any.
func (r *rig) crash(rules ...string) {
	for _, text := range rules {
		r.parse(text)
	}
	for i, g := range r.guards {
		r.start(i, g.disk)
	}
}

// restart is crash after a snapshot.
func (r *rig) restart(rules ...string) {
	for _, g := range r.guards {
		g.disk = nil
		g.Save(false, func(record []byte) { g.disk = append(g.disk, slices.Clone(record)) })
	}
	r.crash(rules...)
}

// join replaces the guards with empty ones under another seed, of which one inherits.
func (r *rig) join() {
	old := r.guards[0].Controller
	r.seed++
	for i := range r.guards {
		r.start(i, nil)
	}
	r.guards[0].Inherit(old)
}

func (r *rig) reload(rules string) {
	r.parse(rules)
	for _, g := range r.guards {
		g.SetRules(r.rules.For(""), r.rules.Digest())
	}
}

func (r *rig) wait(ticks int) {
	r.now += float64(ticks)
	for _, g := range r.guards {
		g.Advance(r.now)
	}
}

func (r *rig) slice() int { return int(r.now) / window.TicksPerSlice }

// staleSuffix after a series makes its sample a stale marker.
const staleSuffix = " stale"

func stale(names []string) (marked []string) {
	for _, name := range names {
		marked = append(marked, name+staleSuffix)
	}
	return marked
}

func labelsOf(name string) series.Labels {
	metric, pairs, _ := strings.Cut(strings.TrimSuffix(name, staleSuffix), "{")
	return series.FromStrings(append(strings.FieldsFunc(pairs, func(c rune) bool { return strings.ContainsRune(`=",}`, c) }), series.NameLabel, metric)...)
}

func (r *rig) lookUp(g *guard, names []string) *Batch {
	all, replicas := make([]series.Labels, len(names)), make([]series.Labels, len(names))
	for i, name := range names {
		if all[i] = labelsOf(name); r.replica != "" {
			replicas[i] = series.FromStrings("__replica__", r.replica)
		}
	}
	offered := series.BatchOf(g.env.Hasher, all, replicas, r.timestamp)
	for i, name := range names {
		offered.Entries[i].Stale = strings.HasSuffix(name, staleSuffix)
	}
	b := &Batch{Patience: r.patience}
	g.LookUp(b, offered)
	return b
}

// send makes one request, and returns the labels under which each series leaves, or "".
func (r *rig) send(names []string) []string {
	r.lock.Lock()
	defer r.lock.Unlock()
	r.turn++
	g := r.guards[r.turn%len(r.guards)]
	b := r.lookUp(g, names)
	for again := true; again; r.lock.Lock() {
		if !g.DecideWithoutAdmitting(b) {
			g.Decide(b)
		}
		r.lock.Unlock()
		again = b.Await()
	}
	g.Commit(b)
	r.changes = b.Changes
	outputs := make([]string, len(names))
	for i, c := range b.Classes {
		if ls, _ := b.Labels(nil, i); c.Action == Forward {
			outputs[i] = ls.String()
		} else if c.Action == Merge {
			outputs[i] = c.Edit.Apply(nil, ls).String()
		}
	}
	return outputs
}

// offer sends more requests of the present scrape, and returns the distinct series that leave.
func (r *rig) offer(requests ...[]string) []string {
	left := map[string]bool{}
	for _, names := range requests {
		for _, output := range r.send(names) {
			left[output] = true
		}
	}
	delete(left, "")
	return slices.Sorted(maps.Keys(left))
}

// scrape is offer with a new timestamp.
func (r *rig) scrape(requests ...[]string) []string {
	r.timestamp += 15_000
	return r.offer(requests...)
}

func (r *rig) want(got []string, want ...[]string) {
	r.Helper()
	if all := slices.Sorted(slices.Values(slices.Concat(want...))); !slices.Equal(got, all) {
		without := func(a, b []string) []string {
			rest := slices.DeleteFunc(slices.Clone(a), func(name string) bool { return slices.Contains(b, name) })
			return rest[:min(len(rest), 20)]
		}
		r.Fatalf("%d series leave, want %d\nmissing: %v\nunwanted: %v", len(got), len(all), without(all, got), without(got, all))
	}
}

func (r *rig) wantCount(got []string, want int) {
	if r.Helper(); len(got) != want {
		r.Fatalf("%d series leave, want %d", len(got), want)
	}
}

// report returns the rules as the first guard reports them, given what the merger saves.
func (r *rig) report(merged map[string]int) (rules map[string]report.Rule, savedByDryRuns int) {
	var elsewhere []*rulestats.Totals
	for _, g := range r.guards[1:] {
		elsewhere = append(elsewhere, g.RuleTotals()...)
	}
	list, savedByDryRuns := r.guards[0].Rules(report.Query{Limit: 10}, elsewhere, merged)
	rules = map[string]report.Rule{}
	for _, rule := range list {
		rules[rule.Name] = rule
	}
	return rules, savedByDryRuns
}

// limit reports on the rule that most tests have.
func (r *rig) limit() report.Rule {
	rules, _ := r.report(nil)
	return rules["cap"]
}

// numbered returns format with each number from first to last.
func numbered(format string, first, last int) (names []string) {
	for n := first; n <= last; n++ {
		names = append(names, fmt.Sprintf(format, n))
	}
	return names
}

func users(first, last int) []string { return numbered(`requests{user="%d"}`, first, last) }

func limitOf(n int) string { return fmt.Sprintf("limits: [{name: cap, max_series: %d}]\n", n) }

// partsOf returns the parts of histograms of a metric, one after the other.
func partsOf(metric string, first, last, parts int) (names []string) {
	for _, id := range numbered(`id="%d"`, first, last) {
		names = append(names, numbered(metric+"_bucket{"+id+`,le="%d"}`, 1, parts-3)...)
		names = append(names, metric+"_bucket{"+id+`,le="+Inf"}`, metric+"_sum{"+id+"}", metric+"_count{"+id+"}")
	}
	return names
}
