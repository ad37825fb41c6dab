package advisor

import (
	"slices"
	"strings"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/usage"
	"github.com/cardguard/cardguard/internal/usage/inventory"
	"github.com/cardguard/cardguard/internal/usage/recommend"
	"github.com/cardguard/cardguard/policy"
)

// Conflicts returns the queries that need what a tenant's live rewrites remove, by the last queries that could be read.
func (a *Advisor) Conflicts(tenant string) []report.QueryConflict {
	queries := a.reading.Load().queries
	if queries == nil {
		return nil
	}
	t := a.guard.Inventory(tenant)
	conflicts, _ := a.conflicts.get(tenant, basis{queries, t.Rules}, func() ([]report.QueryConflict, error) {
		live := slices.DeleteFunc(slices.Clone(t.Rules.For(tenant).Rules()), func(r *policy.Rule) bool { return r.Kind != policy.Rewrite || r.DryRun })
		return confirmed(queries.Conflicts(live, t.TypeOf, t.Rules), t, true), nil
	})
	return conflicts
}

func sampleOf(t recommend.Tenant, metric string) (_ inventory.Metric, ok bool) {
	i, ok := slices.BinarySearchFunc(t.Metrics, metric, func(m inventory.Metric, name string) int { return strings.Compare(m.Name, name) })
	if !ok {
		return inventory.Metric{}, false
	}
	return t.Metrics[i], true
}

// confirmed returns each pair of rule and query once, less those that the tenant's series
// rule out. A rule that is in force can be watched at work on them.
func confirmed(conflicts []usage.Conflict, t recommend.Tenant, inForce bool) (out []report.QueryConflict) {
	type pair struct {
		rule  *policy.Rule
		query *usage.Query
	}
	listed := map[pair]bool{}
	witness := witness{planner: t.Rules.For(t.Name), inForce: inForce, touched: map[string]map[*policy.Rule]bool{}}
	for _, c := range conflicts {
		q := c.Read.Query
		if listed[pair{c.Rule, q}] {
			continue
		}
		var holds bool
		if m, ok := sampleOf(t, c.Metric); ok {
			holds = witness.confirms(c, m)
		} else if c.Metric == "" {
			holds = slices.ContainsFunc(t.Metrics, func(m inventory.Metric) bool { return c.MayConcern(m.Name) && witness.confirms(c, m) })
		} else {
			// The metric may be another tenant's. If there is none, it may yet come.
			holds = !t.Scoped && c.RuleNamesMetric()
		}
		if holds {
			listed[pair{c.Rule, q}] = true
			out = append(out, report.QueryConflict{
				Rule: c.Rule.Name, Metric: c.Metric, QueryNote: report.QueryNote{Name: q.Name, Source: q.Source, Expr: q.Expr, Reason: c.Reason},
			})
		}
	}
	return out
}

// witness tells from a metric's series whether a conflict is real. Only a sample that holds them all can deny one.
type witness struct {
	planner *policy.Planner
	plan    policy.Plan
	inForce bool
	// touched holds for each metric the rules that change one of its series.
	touched map[string]map[*policy.Rule]bool
}

func (w *witness) confirms(c usage.Conflict, m inventory.Metric) bool {
	if m.Share < 1 || !w.inForce {
		return true
	}
	if w.touched[m.Name] == nil {
		w.touched[m.Name] = map[*policy.Rule]bool{}
		for ls := range m.Series() {
			w.planner.Plan(ls, &w.plan)
			for _, rule := range append(w.plan.Rewrites, w.plan.DroppedBy) {
				w.touched[m.Name][rule] = true
			}
		}
	}
	return w.touched[m.Name][c.Rule]
}
