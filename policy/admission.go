package policy

import (
	"iter"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/cardguard/cardguard/series"
)

// What admission asks about rules when it has no series at hand.

// ScopeDigest identifies which series a rule covers, and how it changes or groups
// them. A new maximum or the end of a dry run leaves it as it is.
func (r *Rule) ScopeDigest() uint64 { return r.scopeDigest }

func (r *Rule) takeScopeDigest() uint64 {
	scope, digest := *r, xxh3.New()
	scope.DryRun, scope.max, scope.overrides, scope.Rollouts = false, 0, nil, 0
	scope.describeEffect(digest)
	return digest.Sum64()
}

// Reads names the labels on which it depends whether a limit covers a series, and in which budget.
func (r *Rule) Reads() []string {
	names := slices.Concat(r.By, r.Labels)
	for _, s := range append([]selector{r.scope.match}, r.scope.except...) {
		for _, m := range s.labels {
			names = append(names, m.Name)
		}
	}
	return names
}

// MayChange reports whether a live rewrite could set, replace or remove a label.
func (p *Planner) MayChange(label string) bool {
	return slices.ContainsFunc(p.Rules(), func(r *Rule) bool { return r.Kind == Rewrite && !r.DryRun && r.mayChange(label) })
}

// MayRewrite reports whether a live rewrite could apply to a series with the planned one's metric name.
func (p *Planner) MayRewrite(plan *Plan) bool {
	return slices.ContainsFunc(p.shortlistFor(plan.metric, &plan.Part).rewrites, func(c candidate) bool { return !c.DryRun })
}

// LimitsOf yields the limits that may cover a series of a metric, and whether
// they cover all. The planner must not be used meanwhile.
func (p *Planner) LimitsOf(metric string) iter.Seq2[*Rule, bool] {
	return func(yield func(*Rule, bool) bool) {
		part := series.PartOfName(metric)
		for _, limit := range p.shortlistFor(metric, &part).limits {
			if metric == neverLimited || !yield(limit.Rule, len(limit.match)+len(limit.except) == 0) {
				return
			}
		}
	}
}
