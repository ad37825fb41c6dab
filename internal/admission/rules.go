package admission

import (
	"cmp"
	"maps"
	"slices"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/rulestats"
	"github.com/cardguard/cardguard/policy"
)

// limitReport gathers the budgets of one limit that matter most.
type limitReport struct {
	rule    *policy.Rule
	series  int
	budgets []budgetReport
}

type budgetReport struct {
	report.Budget
	budget  *budget
	by      []string
	refuses bool
}

// refusingFirst puts the budgets that refuse most first, and then the fullest.
func refusingFirst(a, b budgetReport) int {
	share := func(r *budgetReport) float64 { return float64(r.Used) / max(float64(r.Max), 0.5) }
	refused := func(r *budgetReport) uint64 { return bit(r.refuses, 1+r.RefusedSamples) }
	if order := cmp.Or(cmp.Compare(refused(&b), refused(&a)), cmp.Compare(share(&b), share(&a)), b.Used-a.Used); order != 0 {
		return order
	}
	return slices.Compare(a.by, b.by)
}

func (r *limitReport) keepFirst(n int) {
	slices.SortFunc(r.budgets, refusingFirst)
	r.budgets = r.budgets[:min(n, len(r.budgets))]
}

// limits returns, by definition, the first budgets of each limit that a query asks for.
// refusing has the keys of budgets that refuse at other guards.
func (c *Controller) limits(planner *policy.Planner, q report.Query, refusing map[uint64][]rulestats.BudgetTotals) map[uint64]*limitReport {
	limits, n := map[uint64]*limitReport{}, q.Limit
	for _, rule := range planner.Rules() {
		if rule.Kind != policy.Rewrite {
			limits[rulestats.Definition(c.env.Hasher, rule)] = &limitReport{rule: rule}
		}
	}
	for b := range reading(&c.mu, maps.Values(c.budgets.byKey)) {
		r := limits[b.definition]
		if r == nil {
			continue
		}
		refuses := b.refused.Recent() || r.rule.DryRun && b.over > 0 ||
			slices.ContainsFunc(refusing[b.key], func(t rulestats.BudgetTotals) bool { return t.Series != nil })
		isHidden, isIdle := len(b.by) != len(r.rule.By), b.places() == 0 && !refuses && !r.rule.DryRun
		r.series += b.series
		if isHidden || isIdle {
			continue
		}
		one := budgetReport{budget: b, by: b.by, refuses: refuses}
		if one.Team = r.rule.ValueIn(c.env.TeamLabel, b.by); q.Team != nil && (one.Team == nil || *one.Team != *q.Team) {
			continue
		}
		one.Used, one.Peak, one.Ended, one.RefusedSamples = b.used(), max(b.peak, b.used()), b.ended-b.lent, b.refused.Samples()
		one.Starting = b.starting()
		one.Max, _ = planner.Max(r.rule.Name, b.by)
		if q.FullBudgets && one.Used < one.Max && !refuses {
			continue
		}
		if r.rule.DryRun {
			one.Refused = b.overSeries
		}
		if r.budgets = append(r.budgets, one); len(r.budgets)/2 > n {
			r.keepFirst(n)
		}
	}
	for _, r := range limits {
		r.keepFirst(n)
	}
	return limits
}

func (c *Controller) planner() *policy.Planner {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.rules.Planner
}

// totals returns a copy of what the rules, and those budgets, have counted.
func (c *Controller) totals(limits map[uint64]*limitReport) map[string]*rulestats.Totals {
	c.mu.RLock()
	defer c.mu.RUnlock()
	all := c.stats.Totals()
	if together := all[rulestats.Together]; together != nil {
		together.Saved -= c.budgets.admittedByDryRuns()
	}
	for definition, r := range limits {
		if all[r.rule.Name] == nil && r.series > 0 {
			all[r.rule.Name] = &rulestats.Totals{Name: r.rule.Name, Definition: definition, DryRun: r.rule.DryRun}
		}
		for _, b := range r.budgets {
			if t := all[r.rule.Name]; t != nil && (b.budget.refused != nil || b.Peak > b.Used) {
				t.Budgets = append(t.Budgets, rulestats.BudgetTotals{Key: b.budget.key, Peak: b.Peak, DroppedTotals: b.budget.refused.Totals()})
			}
		}
	}
	return all
}

// RuleTotals returns what the rules have counted here, for other guards or the next run.
func (c *Controller) RuleTotals() []*rulestats.Totals {
	const budgetsOfEach = 200
	return slices.Collect(maps.Values(c.totals(c.limits(c.planner(), report.Query{Limit: budgetsOfEach}, nil))))
}

// AddRuleTotals adds the totals of an earlier run to those of the rules that are still the same.
func (c *Controller) AddRuleTotals(all []*rulestats.Totals) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, rule := range c.rules.Rules() {
		for _, t := range all {
			if t == nil || t.Name != rule.Name || t.Definition != rulestats.Definition(c.env.Hasher, rule) {
				continue
			}
			if t.DryRun == rule.DryRun {
				c.stats.Of(rule).Add(t)
			}
			for _, saved := range t.Budgets {
				b := c.budgets.byKey[saved.Key]
				if b == nil {
					continue
				}
				b.peak = max(b.peak, saved.Peak)
				if t.DryRun == rule.DryRun && saved.Samples > 0 && b.refusals(c.stats) != nil {
					b.refused.Add(saved.DroppedTotals)
				}
			}
		}
	}
}

// Rules returns what each rule has done, in the order of the rules, and the series that all dry runs
// would save together. It adds the totals of other guards, and the series that the aggregator saves by rule.
func (c *Controller) Rules(q report.Query, elsewhere []*rulestats.Totals, merged map[string]int) (rules []report.Rule, savedByDryRuns int) {
	ofBudget, ofRule := map[uint64][]rulestats.BudgetTotals{}, map[string][]*rulestats.Totals{}
	index := func(t *rulestats.Totals) {
		ofRule[t.Name] = append(ofRule[t.Name], t)
		for _, b := range t.Budgets {
			ofBudget[b.Key] = append(ofBudget[b.Key], b)
		}
	}
	for _, t := range elsewhere {
		index(t)
	}
	planner := c.planner()
	limits := c.limits(planner, q, ofBudget)
	for _, t := range c.totals(limits) {
		index(t)
	}
	merged = c.SavedByMerging(merged)
	for _, rule := range planner.Rules() {
		if q.BusyRules && ofRule[rule.Name] == nil {
			continue
		}
		definition := rulestats.Definition(c.env.Hasher, rule)
		r := rulestats.Describe(rule, definition, ofRule[rule.Name])
		r.SeriesSaved += merged[rule.Name]
		if limits[definition] != nil {
			r.MatchedSeries, r.Budgets = limits[definition].series, limits[definition].describe(planner, ofBudget)
		}
		rules = append(rules, r)
	}
	return rules, rulestats.SavedByDryRuns(ofRule, rules, twinsOf(planner.Rules()) != nil)
}

// SavedByMerging returns the series that each rule saves by merging, given those that are saved under each [Decision.Rule].
func (c *Controller) SavedByMerging(merged map[string]int) map[string]int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.stats.Divide(merged)
}

func (r *limitReport) describe(planner *policy.Planner, totals map[uint64][]rulestats.BudgetTotals) []report.Budget {
	all := make([]report.Budget, len(r.budgets))
	for i, b := range r.budgets {
		var dropped []rulestats.DroppedTotals
		for _, t := range totals[b.budget.key] {
			dropped, b.Peak = append(dropped, t.DroppedTotals), max(b.Peak, t.Peak)
		}
		refused, samples := rulestats.SumDropped(dropped)
		b.RefusedSamples = samples
		if !r.rule.DryRun {
			b.Refused = refused
		}
		b.By, b.Notes = make(map[string]string, len(b.by)), report.Notes(planner.Notes(r.rule.Name, b.by))
		for j, name := range r.rule.By {
			b.By[name] = b.by[j]
		}
		all[i] = b.Budget
	}
	slices.SortStableFunc(all, func(a, b report.Budget) int { return b.Refused - a.Refused })
	return all
}

// MergedMetrics names, for each rule that changes labels or in a dry run would, up
// to n of the metrics that it applies to, as they are forwarded.
func (c *Controller) MergedMetrics(n int) map[string][]string {
	metrics, isListed := map[string][]string{}, map[[2]string]bool{}
	const atOnce = 4096
	for from, more := 0, true; more; from += atOnce {
		c.mu.RLock()
		classes := &c.index.classes
		for slot := from; slot < min(from+atOnce, len(classes.bySlot)); slot++ {
			if class := classes.bySlot[slot]; classes.series[slot] > 0 {
				for _, e := range class.effects {
					if rule, ok := e.ChangedBy(); ok && len(metrics[rule]) < n && !isListed[[2]string{rule, class.Metric()}] {
						metrics[rule], isListed[[2]string{rule, class.Metric()}] = append(metrics[rule], class.Metric()), true
					}
				}
			}
		}
		more = from+atOnce < len(classes.bySlot)
		c.mu.RUnlock()
	}
	return metrics
}
