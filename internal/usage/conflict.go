package usage

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/model/relabel"

	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// Type is how a guard merges a metric.
type Type struct {
	Merge Merge
	// Guess is true if neither metadata nor an entry under "merges" says so.
	Guess bool
}

// TypesIn returns a function that gives a metric's type in a table.
func TypesIn(types *metrictype.Table) func(metric string) Type {
	return func(metric string) Type {
		typ := types.Of(nil, series.FromStrings(series.NameLabel, metric))
		return Type{Merge: MergeOf(typ.As), Guess: typ.IsGuess()}
	}
}

// Conflict is a rule that may change what a query returns.
type Conflict struct {
	Rule *policy.Rule
	Read *Read
	// Metric is "" if the query doesn't name it.
	Metric string
	// Reason follows the rule's name in a sentence.
	Reason string
}

// MayConcern reports whether both the rule and the selector may match series of a metric.
func (c Conflict) MayConcern(metric string) bool {
	return c.Read.Selector.Accepts(series.NameLabel, metric) && Selector(c.Rule.Spec().Match).Accepts(series.NameLabel, metric)
}

// RuleNamesMetric reports whether the rule lists the metrics that it is for.
func (c Conflict) RuleNamesMetric() bool {
	_, ok := Selector(c.Rule.Spec().Match).Values(series.NameLabel)
	return ok
}

// Conflicts returns, for each rule, the selectors whose results it may change. It needs
// no series, and so assumes that any may come, and that limits are reached. The entries
// under "merges" are taken from merges, in order, and typeOf is asked about other metrics.
func (s *Set) Conflicts(rules []*policy.Rule, typeOf func(metric string) Type, merges ...*policy.Rules) (conflicts []Conflict) {
	for _, rule := range rules {
		j := judge{rule: rule, Spec: rule.Spec(), merges: merges, typeOf: typeOf}
		ask := func(read *Read, metric string) {
			if reason := j.reason(read, metric); reason != "" {
				conflicts = append(conflicts, Conflict{Rule: rule, Read: read, Metric: metric, Reason: reason})
			}
		}
		if names, ok := Selector(j.Match).Values(series.NameLabel); ok {
			for _, name := range names {
				for _, read := range s.Reads(name) {
					ask(read, name)
				}
			}
			continue
		}
		for _, read := range s.reads {
			names, ok := read.Selector.Values(series.NameLabel)
			if !ok {
				ask(read, "")
			}
			for _, name := range names {
				ask(read, name)
			}
		}
	}
	return conflicts
}

// judge holds one rule against selectors.
type judge struct {
	rule *policy.Rule
	policy.Spec
	merges []*policy.Rules
	typeOf func(metric string) Type
}

func (j *judge) reason(read *Read, metric string) string {
	selector := read.Selector
	switch {
	case read.ListsTargets && metric != "" && metric != "up":
		return ""
	case read.ListsTargets:
		metric = "up"
	}
	if metric != "" {
		selector = selector.And(NameIs(metric))
	}
	of := cmp.Or(metric, "series that the query may read")

	if j.touches(selector) {
		needed := read.Labels
		if !j.onlyRemoves() {
			needed = needed.Union(selector.Labels())
		}
		drops, changed := j.effectOn(selector, needed.Names)
		needed = changed.Intersect(needed)
		switch {
		case drops || changed.Has(series.NameLabel):
			return j.dropReason(drops, metric)
		case changed.IsEmpty():
		case read.IsWhole():
			return fmt.Sprintf("changes the labels of %s, and the query needs the series as they are", of)
		case !needed.IsEmpty():
			return fmt.Sprintf("removes or changes %s of %s, which the query needs", needed, of)
		case strings.HasSuffix(metric, series.BucketSuffix) && Selector(slices.Concat(j.Match, slices.Concat(j.Except...))).Labels().Has(series.BucketLabel):
			return fmt.Sprintf("merges only some buckets of %s, and a merged histogram keeps only those that all its sources have", of)
		case slices.ContainsFunc(read.Overwritten, read.Selector.requires):
			return fmt.Sprintf("merges series of %s, which the query may then be unable to tell apart", of)
		default:
			if reason := j.mergeReason(read, selector, metric); reason != "" {
				return reason
			}
		}
	}
	if label := j.letsIn(selector); label != "" {
		return fmt.Sprintf("removes or changes the label %s of %s, by which the query leaves series out", series.QuoteName(label), of)
	}
	return ""
}

func (j *judge) dropReason(drops bool, metric string) string {
	of := "series that the query reads"
	if metric != "" {
		of = "series of " + metric + " that the query reads"
	}
	switch {
	case j.rule.Kind != policy.Rewrite:
		return "refuses new " + of
	case drops:
		return "drops " + of
	}
	return "renames " + of
}

// touches reports whether the rule may apply to a series that a selector matches.
func (j *judge) touches(s Selector) bool {
	both := slices.Concat(s, j.Match)
	return s.Overlaps(j.Match) && !slices.ContainsFunc(j.Except, func(except []*labels.Matcher) bool { return both.Within(except) })
}

// onlyRemoves reports whether the rule sets no label.
func (j *judge) onlyRemoves() bool {
	return !j.rule.Fold && !slices.ContainsFunc(j.Steps, func(step *relabel.Config) bool { return step.TargetLabel != "" || step.Action == relabel.LabelMap })
}

// letsIn returns a label by whose change a series might come to match a selector.
func (j *judge) letsIn(s Selector) string {
	byName := s.Without(LabelsNamed(series.NameLabel).Complement())
	if len(byName) == len(s) || !j.touches(byName) {
		return ""
	}
	names := s.Labels().Names
	_, changed := j.effectOn(byName, names)
	changed = changed.Intersect(LabelsNamed(series.NameLabel).Complement())
	label := ""
	for _, m := range s {
		if !changed.Has(m.Name) {
			continue
		}
		if j.onlyRemoves() && !m.Matches("") {
			return ""
		}
		if !Selector(j.Match).Within(Selector{m}) {
			label = m.Name
		}
	}
	if rest := s.Without(changed); label == "" || !j.touches(rest) {
		return ""
	} else if _, changed = j.effectOn(rest, names); !changed.Has(label) {
		return ""
	}
	return label
}

// mergeReason says why merging changes an answer that needs none of the labels which go.
func (j *judge) mergeReason(read *Read, s Selector, metric string) string {
	if read.Merge == AnyWay {
		return ""
	}
	wrong := func(way Merge) string {
		return fmt.Sprintf(`merges %s as %s, where the query needs %s (see "merges" in the rules)`, metric, way, read.Merge)
	}
	var entries []policy.Merge
	for _, rules := range j.merges {
		entries = append(entries, rules.MergesOf(metric)...)
	}
	for _, entry := range entries {
		if way := MergeOf(entry.As); s.Overlaps(entry.Match) && way != read.Merge {
			return wrong(way)
		}
		if s.Within(entry.Match) {
			return ""
		}
	}
	// A query that takes a rate is better evidence of a counter than a name is.
	if typ := j.typeOf(metric); typ.Merge != read.Merge && (!typ.Guess || read.Merge != AsCounter) {
		return wrong(typ.Merge)
	}
	return ""
}

func (s LabelSet) String() string {
	names := make([]string, len(s.Names))
	for i, name := range s.Names {
		names[i] = series.QuoteName(name)
	}
	switch {
	case s.AllBut:
		return "labels"
	case len(names) == 1:
		return "the label " + names[0]
	}
	return "the labels " + strings.Join(names, ", ")
}
