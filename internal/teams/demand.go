package teams

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// maxDemands is far more budgets than one service has.
const maxDemands = 10_000

// Trial works out what some series would need of a tenant's budgets, and changes nothing.
type Trial struct {
	Planner *policy.Planner
	Hasher  series.Hasher
	// Flows reports whether an offered series has its places already.
	Flows func(series.ID) bool
	// Rules has the budgets as they are now.
	Rules []report.Rule
}

// Demands returns the budgets that the series belong to, the fullest first.
func (t Trial) Demands(offered iter.Seq[series.Labels]) []report.Demand {
	type demand struct {
		report.Demand
		needs map[uint64]bool
	}
	byBudget := map[string]*demand{}
	var plan policy.Plan
	for ls := range offered {
		flows := t.Flows(t.Hasher.ID(ls))
		if t.Planner.Plan(ls, &plan); plan.DroppedBy != nil {
			continue
		}
		for _, b := range plan.Budgets {
			key := fmt.Sprintf("%q %q", b.Rule.Name, b.By)
			d := byBudget[key]
			if d == nil && len(byBudget) == maxDemands {
				continue
			} else if d == nil {
				d = &demand{demandOn(b), map[uint64]bool{}}
				byBudget[key] = d
			}
			if b.Rule.Kind == policy.ValueLimit {
				d.needs[hash(fmt.Sprintf("%q", b.Values))] = true
			} else if !flows {
				d.needs[uint64(t.Hasher.ID(plan.Labels))] = true
			}
		}
	}

	used := map[string]int{}
	for _, rule := range t.Rules {
		for _, b := range rule.Budgets {
			used[report.Demand{Rule: rule.Name, By: b.By}.Budget()] = b.Used
		}
	}
	var all []report.Demand
	for _, key := range slices.Sorted(maps.Keys(byBudget)) {
		d := byBudget[key]
		d.Used, d.Needed = used[d.Budget()], len(d.needs)
		all = append(all, d.Demand)
	}
	fullness := func(d report.Demand) float64 { return float64(d.Used+d.Needed) / float64(max(1, d.Max)) }
	slices.SortStableFunc(all, func(a, b report.Demand) int { return cmp.Compare(fullness(b), fullness(a)) })
	return all
}

func demandOn(b policy.Budget) report.Demand {
	d := report.Demand{Rule: b.Rule.Name, Kind: report.SeriesLimit, DryRun: b.Rule.DryRun, By: map[string]string{}, Max: b.Max}
	if b.Rule.Kind == policy.ValueLimit {
		d.Kind = report.ValueLimit
	}
	for i, label := range b.Rule.By {
		d.By[label] = b.By[i]
	}
	return d
}
