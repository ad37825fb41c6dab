package policy

import (
	"slices"

	"github.com/cardguard/cardguard/series"
)

// neverLimited is the metric that tells whether a target is there at all.
const neverLimited = "up"

// maxScannedOverrides is how many overrides are quicker to try than to look up.
const maxScannedOverrides = 8

func (p *Planner) addBudgets(plan *Plan, limits []candidate) {
	if plan.metric == neverLimited {
		return
	}
	for i := range limits {
		limit := &limits[i]
		if !limit.covers(plan.Labels) {
			continue
		}
		var by, values []string
		if limit.Kind == ValueLimit {
			if values = plan.valuesOf(limit.Labels); !slices.ContainsFunc(values, takesRoom) {
				continue
			}
		}
		if len(limit.By) > 0 {
			by = plan.valuesOf(limit.By)
		}
		maximum := limit.max
		if len(limit.overrides) > 0 {
			maximum = p.rememberedMax(limit, by)
		}
		plan.Budgets = append(plan.Budgets, Budget{})
		b := &plan.Budgets[len(plan.Budgets)-1]
		b.Rule, b.By, b.Values, b.Max = limit.Rule, by, values, maximum
	}
}

func takesRoom(value string) bool { return value != "" && value != Overflow }

func (plan *Plan) valuesOf(names []string) []string {
	start := len(plan.values)
	for _, name := range names {
		value := plan.Part.Family
		if name != series.NameLabel {
			value = plan.Labels.Get(name)
		}
		plan.values = append(plan.values, value)
	}
	return slices.Clip(plan.values[start:])
}

// Fold is for when plan.Budgets[i], of a value limit, has no room. It sets that
// limit's labels to [Overflow] where the series has them, removes the budget,
// and works out those after it anew. Budgets[:i] stay.
func (p *Planner) Fold(plan *Plan, i int) {
	rule := plan.Budgets[i].Rule
	folded := plan.keep(plan.Labels)
	for j, l := range folded {
		if !slices.Contains(rule.Labels, l.Name) || l.Name == plan.clusterLabel {
			continue
		}
		folded[j] = series.Label{Name: l.Name, Value: Overflow}
		if l.Name == series.NameLabel {
			folded[j].Value = plan.Part.Kind.Name(Overflow)
		}
	}
	plan.setLabels(folded)
	plan.Budgets = plan.Budgets[:i]
	p.addBudgets(plan, after(p.shortlistFor(plan.metric, &plan.Part).limits, rule))
}

// after returns the candidates that are applied later than rule.
func after(candidates []candidate, rule *Rule) []candidate {
	for len(candidates) > 0 && candidates[0].rank() <= rule.rank() {
		candidates = candidates[1:]
	}
	return candidates
}

// Max returns the maximum of a budget that is known only by its rule's name and
// its values of By. ok is false if the tenant has no such limit.
func (p *Planner) Max(rule string, by []string) (max int, ok bool) {
	limit := p.named(rule)
	if limit == nil || limit.Kind == Rewrite || len(by) != len(limit.By) || !limit.scope.tenants.include(p.tenant) {
		return 0, false
	}
	return limit.maxOf(p.index.overrides[limit], by), true
}

// named returns a rule of the files or a suggested one, or nil.
func (p *Planner) named(name string) *Rule {
	if i := slices.IndexFunc(p.index.suggested(), func(r *Rule) bool { return r.Name == name }); i >= 0 {
		return p.index.suggested()[i]
	}
	return p.rules.byName[name]
}

func (p *Planner) rememberedMax(limit *candidate, by []string) int {
	if len(limit.overrides) <= maxScannedOverrides {
		return limit.maxOf(limit.overrides, by)
	}
	p.text = reuse(p.text)
	for _, value := range by {
		p.text = append(append(p.text, value...), 0xff) // which UTF-8 never holds
	}
	key := keyOf(p.index.id+uint64(limit.order), p.text)
	if known := p.rules.memos.maxima.get(key); known != nil {
		return *known
	}
	maximum := limit.maxOf(limit.overrides, by)
	p.rules.memos.maxima.offer(key, &p.misses, func() int { return maximum })
	return maximum
}

func (r *Rule) maxOf(overrides []override, by []string) int {
	if o := firstFitting(overrides, r.By, by); o != nil {
		return o.max
	}
	return r.max
}

func firstFitting(overrides []override, names, values []string) *override {
	for i := range overrides {
		if overrides[i].fits(names, values) {
			return &overrides[i]
		}
	}
	return nil
}

func (o *override) fits(names, values []string) bool {
	for _, m := range o.match.labels {
		if !m.Matches(values[slices.Index(names, m.Name)]) {
			return false
		}
	}
	if len(o.match.names) == 0 {
		return true
	}
	// A budget stands for a whole family, so the name of any part selects it.
	family := values[slices.Index(names, series.NameLabel)]
	return o.match.acceptsName(family, series.Part{Kind: series.Count, Family: family})
}
