package policy

import (
	"iter"
	"regexp"
	"slices"

	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/model/relabel"

	"github.com/cardguard/cardguard/series"
)

// These answer questions about rules when no series is at hand, or only some of its labels.

// Spec is what a rule says. It must not be changed.
type Spec struct {
	Match  []*labels.Matcher
	Except [][]*labels.Matcher

	Drop       bool
	DropLabels []string
	// KeepLabels includes those that always stay. It is nil for other kinds of rule.
	KeepLabels []string
	Steps      []*relabel.Config
}

// Spec returns what the rule says.
func (r *Rule) Spec() Spec {
	e := Spec{Match: r.scope.match.spelledOut(), Drop: r.drop, DropLabels: r.dropLabels, KeepLabels: r.keepLabels}
	for i := range r.scope.except {
		e.Except = append(e.Except, r.scope.except[i].spelledOut())
	}
	for _, s := range r.steps {
		e.Steps = append(e.Steps, &s.Config)
	}
	return e
}

// ValueIn returns the value of a label that all series of one of a limit's budgets share, or nil.
func (r *Rule) ValueIn(label string, by []string) *string {
	if i := slices.Index(r.By, label); i >= 0 {
		return new(by[i])
	}
	for _, m := range r.scope.match.labels {
		if m.Name == label && m.Type == labels.MatchEqual {
			return new(m.Value)
		}
	}
	return nil
}

const anyPart = "(" + series.BucketSuffix + "|" + series.SumSuffix + "|" + series.CountSuffix + ")?"

// spelledOut returns the matchers, with all the parts for a name that stands for its family.
func (s *selector) spelledOut() []*labels.Matcher {
	all := slices.Clone(s.labels)
	for _, m := range s.names {
		if m.family != "" && m.Type == labels.MatchEqual {
			m.Matcher = labels.MustNewMatcher(labels.MatchRegexp, series.NameLabel, regexp.QuoteMeta(m.family)+anyPart)
		}
		all = append(all, m.Matcher)
	}
	return all
}

// Merge is an entry under "merges", less what it says of the metric name.
type Merge struct {
	Match []*labels.Matcher
	As    MergeAs
}

// MergesOf returns the entries under "merges" that may match series of a metric, in order.
func (r *Rules) MergesOf(metric string) (merges []Merge) {
	for i := range r.merges {
		if m := &r.merges[i]; m.match.acceptsName(metric, series.Part{}) {
			merges = append(merges, Merge{Match: m.match.labels, As: m.as})
		}
	}
	return merges
}

// Reads names the labels on which it depends whether a rule covers a series, and in which budget.
func (r *Rule) Reads() []string {
	names := slices.Concat(r.By, r.Labels)
	for _, s := range append([]selector{r.scope.match}, r.scope.except...) {
		for _, m := range s.labels {
			names = append(names, m.Name)
		}
	}
	return names
}

// DependsOn reports whether a label's value can bear on what a rewrite does to a series.
func (r *Rule) DependsOn(label string) bool {
	selects := func(s selector) bool {
		return slices.ContainsFunc(s.matchers(), func(m *labels.Matcher) bool { return m.Name == label })
	}
	reads := func(s *step) bool {
		return s.reads(label) || s.TargetLabel == label || slices.Contains(s.SourceLabels, model.LabelName(label))
	}
	return selects(r.scope.match) || slices.ContainsFunc(r.scope.except, selects) || slices.ContainsFunc(r.steps, reads)
}

// Spells reports whether a label value stands in the rule as it is, and so was copied from no series.
func (r *Rule) Spells(value string) bool {
	return r.Fold && value == Overflow || slices.ContainsFunc(r.steps, func(s *step) bool { return s.Replacement == value })
}

// MayChange reports whether a live rewrite could set, replace or remove a label.
func (p *Planner) MayChange(label string) bool {
	return slices.ContainsFunc(p.Rules(), func(r *Rule) bool { return r.Kind == Rewrite && !r.DryRun && r.mayChange(label) })
}

// MayRewrite reports whether a rewrite, live or not, could apply to a series with the planned one's metric name.
func (p *Planner) MayRewrite(plan *Plan) bool {
	return len(p.shortlistFor(plan.metric, &plan.Part).rewrites) > 0
}

// MayRelabel is MayRewrite for relabel_configs. Other rewrites read no value but those that [Rule.Reads] names.
func (p *Planner) MayRelabel(plan *Plan) bool {
	relabels := func(r *Rule) bool { return r != nil && len(r.steps) > 0 }
	return relabels(plan.DroppedBy) || slices.ContainsFunc(plan.Rewrites, relabels) ||
		slices.ContainsFunc(p.shortlistFor(plan.metric, &plan.Part).rewrites, func(c candidate) bool { return relabels(c.Rule) })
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

// MayRemove is for series of which only some labels are known. It reports whether
// a live rewrite may remove or replace a label of one of them, or drops them all.
func (r *Rules) MayRemove(tenant string, known series.Labels, label string) bool {
	for _, rule := range r.rules {
		if rule.Kind != Rewrite || rule.DryRun || !rule.scope.tenants.include(tenant) {
			continue
		}
		switch covered := rule.scope.covers(known); {
		case covered == no:
		case rule.mayChange(label), rule.drop && covered == yes:
			return true
		default:
			known = slices.DeleteFunc(slices.Clone(known), func(l series.Label) bool { return rule.mayChange(l.Name) })
		}
	}
	return false
}

// certainty orders answers so that "and" is min, and "not" is minus.
type certainty int8

const (
	no certainty = iota - 1
	maybe
	yes
)

func (s *scope) covers(known series.Labels) certainty {
	c := s.match.selects(known)
	for i := range s.except {
		c = min(c, -s.except[i].selects(known))
	}
	return c
}

func (s *selector) selects(known series.Labels) certainty {
	c := yes
	for _, m := range s.matchers() {
		if value := known.Get(m.Name); value == "" {
			c = maybe
		} else if !m.Matches(value) {
			return no
		}
	}
	return c
}
