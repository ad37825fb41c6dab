// Package suggest writes the rules that stop an explosion, and says what each costs.
//
// A suggested rule merges the exploding series where it is known how, and drops them
// otherwise. It spares the series that flowed before by naming their values, or with
// a limit, which never touches a series that is flowing.
package suggest

import (
	"regexp"
	"slices"

	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/policy"
)

// Type is what is known about how a metric's series combine.
type Type uint8

// The types. Their numbers are stored with findings.
const (
	// Gauge is a gauge that no one has said how to merge.
	Gauge Type = iota
	// Unknown has a type only by a guess.
	Unknown
	// Mergeable is a counter or histogram, or has an entry under "merges".
	Mergeable
	// Quantiles is a summary's quantiles, which no rule can merge.
	Quantiles
)

// TypeOf says what can be relied on of the way that a series would be merged.
func TypeOf(t metrictype.Type) Type {
	switch {
	case t.Unmergeable:
		return Quantiles
	case t.Source == metrictype.FromMerges, t.As == policy.AsCounter && !t.IsGuess():
		return Mergeable
	case t.As == policy.AsCounter, t.IsGuess():
		return Unknown
	}
	return Gauge
}

// Sparing says how many of the values that flowed before an explosion a rule can name.
type Sparing uint8

// From best to worst. Their numbers are stored with findings.
const (
	SparesAll Sparing = iota
	// SparesSampled has those of a sample, which may have missed a rare one.
	SparesSampled
	// SparesNone is for too many.
	SparesNone
)

// Explosion is what the rules have to stop.
type Explosion struct {
	// Name begins the name of each rule. Tenants is nil for all.
	Name    string
	Tenants []string
	Scope   []Matcher
	Metrics []Metric
	// Names is set if it is the metric names that multiply. Metrics then has one entry, for all of them.
	Names *Names

	// Labels are those to blame. OfTargets is true if one of them tells targets apart.
	Labels    []string
	OfTargets bool
	// Established holds, for each of Labels, the values of the series in the scope that flowed
	// before. It is empty if there are none, or too many to spell out.
	Established []Matcher
	Spares      Sparing
	// Form, if set, is an expression for the exploding values of the only label. An unattended rule spares all others.
	Form string
	// OldValues is how many values of Labels, or how many names, there were before.
	OldValues int
	// Flowing counts the series of its metrics that are forwarded and still being sent.
	Flowing int
}

// Metric is one exploding metric, and its series.
type Metric struct {
	Name string
	Type Type
	// Bound is the label that tells its buckets or quantiles apart, or "".
	Bound  string
	Before int
	// Spared counts the series that the rule doesn't match, and Merged what the others merge into.
	Spared, Merged int
}

// Names is a flood of metric names.
type Names struct {
	// Pattern matches them. Its one group is what follows NewName in a merged name.
	// Without a NewName, the names share nothing.
	Pattern, NewName string
	// Spared holds the older names that Pattern matches too.
	Spared []string
}

// Suggestion is the rules for one explosion.
type Suggestion struct {
	Rule        string
	SeriesAfter int
	// Lossless is true if Rule keeps every rate and quantile right.
	Lossless     bool
	Effect       string
	Alternatives []report.Alternative
	// Unattended is a rule that leaves alone all that flowed before, and Merging the
	// part of it that loses nothing. Each is "" if there is none.
	Unattended, Merging string
}

// For returns the rules for an explosion.
func For(e Explosion) Suggestion {
	// A target's health is never merged or dropped.
	e.Metrics = slices.DeleteFunc(slices.Clone(e.Metrics), func(m Metric) bool { return m.Name == "up" })
	if e.Names != nil {
		if fitsUp, _ := regexp.MatchString("^(?:"+e.Names.Pattern+")$", "up"); fitsUp {
			e.Names = &Names{e.Names.Pattern, e.Names.NewName, append(slices.Clip(e.Names.Spared), "up")}
		}
	}
	switch {
	case len(e.Metrics) == 0:
		return Suggestion{Rule: "# No rule is suggested for up.\n", Effect: "Only up grows, and no suggested rule touches it."}
	case len(e.Labels) == 0 || e.Names != nil && e.Names.NewName == "":
		return e.cap().suggestion()
	case e.OfTargets:
		s := e.limitValues().suggestion()
		// New targets may be healthy, and folding them silences their own alerts.
		s.Lossless, s.Merging = false, ""
		return s
	}

	// Without the established bounds, a rule that drops the new ones would drop all.
	if slices.ContainsFunc(e.Labels, func(l string) bool { return e.isBound(l) && len(e.established(l)) == 0 }) {
		e.Spares = SparesNone
	}
	rewrite, limit := e.rewrite(), e.limitValues()
	s := rewrite.suggestion()
	switch {
	case e.Spares == SparesNone && rewrite.dropsData():
		s = limit.suggestion()
	case e.Spares != SparesAll:
		s.Effect += map[Sparing]string{
			SparesSampled: " The values that it spares come from a sample, so it may include a rare one from before the explosion.",
			SparesNone:    " That includes the series from before the explosion, which have too many values to spell out.",
		}[e.Spares]
		s.Unattended, s.Merging = limit.String(), limit.merging.String()
		s.Alternatives = append(s.Alternatives, limit.alternative("limit"))
	case e.Form != "":
		narrow := e.rewrite(Term(e.Labels[0], "=~", e.Form))
		s.Unattended, s.Merging = narrow.String(), narrow.merging.String()
	}
	for _, as := range e.waysToMerge() {
		s.Alternatives = append(s.Alternatives, e.mergeAs(as).alternative(as))
	}
	return s
}

// waysToMerge returns what a person could say about the metrics of unknown type.
func (e Explosion) waysToMerge() []string {
	switch {
	case len(e.ofType(Unknown)) > 0:
		return []string{"sum", "max", "counter"}
	case len(e.ofType(Gauge)) > 0:
		return []string{"sum", "max"}
	}
	return nil
}

func (e Explosion) ofType(types ...Type) []Metric {
	return slices.DeleteFunc(slices.Clone(e.Metrics), func(m Metric) bool { return !slices.Contains(types, m.Type) })
}
