package admission

import (
	"cmp"
	"slices"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// Usage is what is forwarded of one metric, or of all.
type Usage struct {
	Name           string
	Forwarded      int
	SamplesPerTick float64
	// Unaltered is true if every offered series is forwarded as it is, so that
	// Forwarded is also the exact number of offered series.
	Unaltered bool
}

// Health says what a lack of memory costs.
type Health struct {
	// Exact is false while the counts miss series that were forwarded untracked.
	Exact bool
	// MemoryFull is true if a series was lately untracked or refused for lack of memory.
	MemoryFull bool
}

// Health returns the ledger's health.
func (l *Ledger) Health() Health {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return Health{Exact: l.slice >= l.inexactUntil, MemoryFull: l.slice < l.fullUntil}
}

func (l *Ledger) usageLocked(m *metric) Usage {
	return Usage{
		Name: m.name, Forwarded: m.forwarded, SamplesPerTick: m.samplesPerTick(l.now),
		Unaltered: l.slice >= max(m.alteredUntil, l.inexactUntil),
	}
}

// Total returns the usage of the whole tenant.
func (l *Ledger) Total() Usage {
	l.mu.RLock()
	defer l.mu.RUnlock()
	total := l.usageLocked(&l.total)
	total.Forwarded = l.outputs.ids.Len()
	return total
}

// Metrics returns the usage of every metric, in no order.
func (l *Ledger) Metrics() []Usage {
	l.mu.RLock()
	defer l.mu.RUnlock()
	all := make([]Usage, 0, len(l.metrics))
	for _, m := range l.metrics {
		all = append(all, l.usageLocked(m))
	}
	return all
}

// Metric returns the usage of one metric.
func (l *Ledger) Metric(name string) Usage {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if m := l.metrics[l.Hasher.Term(series.NameLabel, name)]; m != nil {
		return l.usageLocked(m)
	}
	return Usage{Name: name}
}

var ruleKinds = map[policy.Kind]report.RuleKind{
	policy.Rewrite: report.Rewrite, policy.SeriesLimit: report.SeriesLimit, policy.ValueLimit: report.ValueLimit,
}

// Rules returns what each rule has done, in the order of the rules, with its
// fullest budgets, and with the totals of other guards added. The series that live
// rules save by merging are not included.
func (l *Ledger) Rules(q report.Query, elsewhere []RuleTotals) []report.Rule {
	othersOf := map[string][]RuleTotals{}
	for _, totals := range elsewhere {
		othersOf[totals.Name] = append(othersOf[totals.Name], totals)
	}
	// The planner and the estimates have caches, so this needs the whole lock.
	l.mu.Lock()
	budgets := map[uint64][]fullness{}
	hasBudgets := map[string]bool{}
	for _, b := range l.budgets {
		if b.used() > 0 {
			hasBudgets[b.rule] = true
			budgets[b.definition] = append(budgets[b.definition], fullness{by: b.by, used: b.used(), series: b.series})
		}
	}
	rules := l.planner.Rules()
	if q.BusyRules {
		var busy []*policy.Rule
		for _, rule := range rules {
			if l.tallies[rule.Name] != nil || hasBudgets[rule.Name] || othersOf[rule.Name] != nil {
				busy = append(busy, rule)
			}
		}
		rules = busy
	}
	all := make([]report.Rule, len(rules))
	ofRule := make([][]fullness, len(rules))
	for i, rule := range rules {
		all[i] = report.Rule{Name: rule.Name, Kind: ruleKinds[rule.Kind], DryRun: rule.DryRun, Budgets: []report.Budget{}}
		if others := othersOf[rule.Name]; len(others) > 0 || l.tallies[rule.Name] != nil {
			l.tallyLocked(rule).describe(&all[i], rule.Kind, others)
		}
		if hasBudgets[rule.Name] {
			ofRule[i] = budgets[l.definitionOf(rule)]
			for j := range ofRule[i] {
				if f := &ofRule[i][j]; len(f.by) == len(rule.By) {
					f.max, _ = l.planner.Max(rule.Name, f.by)
				}
			}
		}
	}
	l.mu.Unlock()

	for i, rule := range rules {
		slices.SortFunc(ofRule[i], fullestFirst)
		for _, f := range ofRule[i] {
			all[i].MatchedSeries += f.series
			if len(all[i].Budgets) < q.Limit && len(f.by) == len(rule.By) {
				all[i].Budgets = append(all[i].Budgets, report.Budget{By: byLabels(rule, f.by), Used: f.used, Max: f.max})
			}
		}
	}
	return all
}

type fullness struct {
	by                []string
	used, max, series int
}

func fullestFirst(a, b fullness) int {
	share := func(f fullness) float64 { return float64(f.used) / float64(max(f.max, 1)) }
	if order := cmp.Or(cmp.Compare(share(b), share(a)), cmp.Compare(b.used, a.used)); order != 0 {
		return order
	}
	return slices.Compare(a.by, b.by)
}

func byLabels(rule *policy.Rule, values []string) map[string]string {
	by := make(map[string]string, len(values))
	for i, name := range rule.By {
		by[name] = values[i]
	}
	return by
}

func (t *tally) describe(r *report.Rule, kind policy.Kind, others []RuleTotals) {
	r.DroppedSamples, r.MergedSamples = t.droppedSamples.Load(), t.mergedSamples.Load()
	for _, totals := range others {
		if t.mergeDropped(totals) {
			r.DroppedSamples += totals.DroppedSamples
			r.MergedSamples += totals.MergedSamples
		}
	}
	dropped := max(0, t.dropped.Count()-t.readmitted.Count()) + t.wouldDrop
	r.SeriesSaved = dropped
	if kind == policy.Rewrite {
		r.MatchedSeries = dropped + t.changed + t.merges.changed + t.quantiles.changed
	}
	if t.dryRun {
		r.SeriesSaved += max(0, t.merges.changed-t.merges.outputs.ids.Len()) + max(0, t.quantiles.changed-t.quantiles.lone)
		r.MergedSamples += t.merges.coinciding(t.merges.samples.Load())
		r.DroppedSamples += t.quantiles.coinciding(t.quantiles.samples.Load())
	}
}

// RuleTotals is what a rule has counted, in the form in which it outlives a clean stop.
type RuleTotals struct {
	Name           string `json:"name"`
	Definition     uint64 `json:"definition"`
	DryRun         bool   `json:"dry_run"`
	DroppedSamples uint64 `json:"dropped_samples"`
	MergedSamples  uint64 `json:"merged_samples"`
	DroppedSeries  []byte `json:"dropped_series"`
}

// RuleTotals returns the totals of the rules that have done something.
func (l *Ledger) RuleTotals() ([]RuleTotals, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := make([]RuleTotals, 0, len(l.tallies))
	for _, t := range l.tallies {
		dropped, err := t.dropped.MarshalBinary()
		if err != nil {
			return nil, err
		}
		all = append(all, RuleTotals{t.name, t.definition, t.dryRun, t.droppedSamples.Load(), t.mergedSamples.Load(), dropped})
	}
	return all, nil
}

// AddRuleTotals adds totals to those of the rules that are still the same.
func (l *Ledger) AddRuleTotals(all []RuleTotals) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, rule := range l.planner.Rules() {
		i := slices.IndexFunc(all, func(totals RuleTotals) bool { return totals.Name == rule.Name })
		if i < 0 {
			continue
		}
		if t := l.tallyLocked(rule); t.mergeDropped(all[i]) {
			t.droppedSamples.Add(all[i].DroppedSamples)
			t.mergedSamples.Add(all[i].MergedSamples)
		}
	}
}

// mergeDropped takes in the dropped series of totals, and reports whether they are this rule's.
func (t *tally) mergeDropped(totals RuleTotals) bool {
	var dropped cardinality.Window
	return totals.Definition == t.definition && totals.DryRun == t.dryRun &&
		dropped.UnmarshalBinary(totals.DroppedSeries) == nil && t.dropped.Merge(&dropped) == nil
}
