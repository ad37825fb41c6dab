package findings

import (
	"cmp"
	"maps"
	"regexp"
	"slices"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/suggest"
	"github.com/cardguard/cardguard/series"
)

// learnTypes asks how each metric would be merged.
func (f *finding) learnTypes(p Pipeline) {
	typeOf := func(metric string, isWhole func(metric string) bool) suggest.Type {
		t := p.TypeOf(f.probe(metric))
		isSibling := func(other string) bool { return other != metric && isWhole(other) }
		if part := series.PartOfName(metric); part.Kind != series.Bucket && slices.ContainsFunc(series.NamesOfParts(part.Family), isSibling) {
			t = t.InFamily()
		}
		return suggest.TypeOf(t)
	}
	for metric, m := range f.Members {
		m.Type = typeOf(metric, func(other string) bool { return f.Members[other] != nil && f.Members[other].Bound != "" })
	}
	// Once the names are merged, the types of the listed ones are forgotten.
	if n := f.Names; n != nil && n.Type != suggest.Mergeable {
		n.Type = suggest.Mergeable
		for _, name := range n.Metrics {
			n.Type = min(n.Type, typeOf(name, func(other string) bool { return n.HasBuckets && isBucket(other) }))
		}
	}
}

// scope returns the matchers that narrow the finding within its metrics.
func (f *finding) scope(teamLabel string) []matcher {
	scope := slices.Clip(f.Scope)
	isShared := slices.ContainsFunc(slices.Collect(maps.Values(f.Members)), func(m *member) bool { return m.Shared })
	if n := f.Names; n != nil && n.Job != "" {
		scope = append(scope, matcher{Label: jobLabel, Values: []string{n.Job}})
	}
	if f.Team != nil && (isShared || f.Names != nil && *f.Team != "") && valuesOf(scope, teamLabel) == nil {
		scope = append(scope, matcher{Label: teamLabel, Values: []string{*f.Team}})
	}
	return scope
}

// suggest returns the rules that stop the explosion.
func (f *finding) suggest(o Options) suggest.Suggestion {
	if slices.ContainsFunc(f.Scope, func(m matcher) bool { return len(m.Values) == 0 }) {
		return suggest.Suggestion{Rule: "# A rewrite drops these series, so the values of their scope can't be shown.\n"}
	}
	e := suggest.Explosion{
		Name: "finding-" + f.ID, Tenants: o.Tenants(), Scope: f.scope(o.TeamLabel),
		Labels: f.Labels, OfTargets: f.OfTargets, Established: f.Established, Spares: f.Spares, Form: f.Form,
	}
	ending, untouched := 0.0, 0
	for _, name := range slices.Sorted(maps.Keys(f.Members)) {
		m := f.Members[name]
		e.Metrics = append(e.Metrics, suggest.Metric{Name: name, Type: m.Type, Bound: m.Bound, Before: m.Before, Spared: m.Untouched, Merged: m.After - m.Untouched})
		e.OldValues, ending, untouched = max(e.OldValues, m.OldValues), max(ending, m.Ending), untouched+m.Untouched
	}
	if n := f.Names; n != nil {
		e.Metrics = []suggest.Metric{{Type: n.Type, Before: n.Before, Spared: n.Untouched, Merged: n.After - n.Untouched}}
		e.Names = &suggest.Names{Pattern: regexp.QuoteMeta(n.Stem) + cmp.Or(n.Rest, ".+"), Spared: n.Spared}
		if e.OldValues, untouched = n.OldNames, n.Untouched; !n.isShapeless() {
			e.Names.NewName = n.newName()
		}
	}
	e.Flowing = min(untouched+int(float64(f.SeriesNow-untouched)*(1-min(ending, 1))), f.Forwarded)
	return suggest.For(e)
}

// report returns the finding as its readers see it.
func (f *finding) report(o Options) report.Finding {
	if f.suggestion == nil {
		f.suggestion = new(f.suggest(o))
	}
	s, terms := f.suggestion, suggest.Terms(f.scope(o.TeamLabel)...)
	r := report.Finding{
		ID: f.ID, State: f.State, Team: f.Team, Metrics: f.metrics(), Labels: append([]string{}, f.Labels...), Since: f.Since,
		SeriesBefore: f.before(), SeriesNow: f.SeriesNow, ForwardedNow: f.Forwarded, AsOf: f.AsOf,
		HeldBy: f.HeldBy, Reason: f.Reason, Examples: maps.Clone(f.Examples),
		Rule: s.Rule, SeriesAfter: s.SeriesAfter, Effect: s.Effect, Alternatives: s.Alternatives,
		Lossless: s.Lossless && len(f.ChangedQueries) == 0, ChangedQueries: f.ChangedQueries,
		SourceJob: f.SourceJob, SourceNamespace: f.SourceNamespace, FirstMetric: f.FirstMetric, FirstLabels: f.FirstLabels,
	}
	if f.State == report.Resolved {
		r.ResolvedAt = f.AsOf
	}
	subject, cause := suggest.InWords(r.Metrics), "because of "+suggest.InWords(f.Labels)
	if r.Scope = suggest.Selector(terms...); len(terms) == 0 {
		r.Scope = suggest.Selector(matcher{Label: series.NameLabel, Values: r.Metrics}.String())
	}
	if n := f.Names; n != nil {
		subject, cause = "Metrics named like "+suggest.InWords(r.Metrics[:1]), "because new names keep appearing"
		pattern := cmp.Or(n.Rest, ".+")
		if n.Stem != "" {
			subject = "Metrics named " + suggest.InWords([]string{n.Stem}) + "*"
			pattern = regexp.QuoteMeta(n.Stem) + ".*"
		}
		if !n.isShapeless() || len(terms) == 0 {
			r.Scope = suggest.Selector(append([]string{suggest.Term(series.NameLabel, "=~", pattern)}, terms...)...)
		}
		if !n.Hidden {
			r.Examples[series.NameLabel] = n.Metrics[:min(len(n.Metrics), maxExamples)]
		}
	} else if len(f.Labels) == 0 {
		cause = "though no label keeps gaining values"
	}
	if len(terms) > 0 {
		cause += ", only where " + suggest.And(terms)
	}
	grewTo := f.SeriesNow
	if f.State == report.Resolved || 2*grewTo < f.Peak {
		grewTo = f.Peak
	}
	r.Summary = message.NewPrinter(language.English).Sprintf("%s grew from %d to %d series since %s, %s.",
		subject, r.SeriesBefore, grewTo, r.Since.Format("15:04 MST"), cause)
	return r
}
