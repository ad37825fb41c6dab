package policy

import (
	"regexp"
	"slices"

	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/model/relabel"

	"github.com/cardguard/cardguard/series"
)

// Spec is what a rule says, for reasoning about series that are not at hand. It must not be changed.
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

// spelledOut returns the matchers, with all the parts for a name that stands for its family.
func (s *selector) spelledOut() []*labels.Matcher {
	all := slices.Clone(s.labels)
	for _, m := range s.names {
		if m.family != "" && m.Type == labels.MatchEqual {
			m.Matcher = labels.MustNewMatcher(labels.MatchRegexp, series.NameLabel, regexp.QuoteMeta(m.family)+"(_bucket|_sum|_count)?")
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

// Without returns the rules less some of the rewrites and limits.
func (r *Rules) Without(leaveOut func(*Rule) bool) *Rules {
	out := *r
	out.rules = nil
	for _, rule := range r.rules {
		if !leaveOut(rule) {
			out.rules = append(out.rules, new(*rule))
		}
	}
	out.finish()
	return &out
}
