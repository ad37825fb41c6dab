package recommend

import (
	"slices"

	"github.com/prometheus/prometheus/model/labels"

	"github.com/cardguard/cardguard/internal/usage"
	"github.com/cardguard/cardguard/series"
)

// bounds tell the parts of a histogram or summary apart.
var bounds = usage.LabelsNamed(series.BucketLabel, series.QuantileLabel, series.RangeLabel)

// A metric gets one merging rule where it would otherwise get more than maxRules,
// or one that spells out more than maxSelectors. Nobody could review those.
const (
	maxRules     = 12
	maxSelectors = 64
)

// merges returns the rules that merge some rows best. A metric merges in one way only.
func (a *adviser) merges(t *table, uses []*use, rows []int) (best []*proposal) {
	if t.has(series.QuantileLabel) {
		return nil
	}
	own, fixed := a.typeOf(t)
	for _, way := range []usage.Merge{usage.AsCounter, usage.AsSum, usage.AsMax, usage.AsMin} {
		isAsked := slices.ContainsFunc(uses, func(u *use) bool { return u.merge == way })
		isCounter := own.Merge == usage.AsCounter
		switch {
		case fixed && way != own.Merge:
		case isCounter != (way == usage.AsCounter):
		case isAsked || way == unaskedWay(own, fixed):
			proposals := a.mergesAs(t, way, uses, rows)
			if totalSaving(proposals) > totalSaving(best) {
				best = proposals
				for _, p := range best {
					// The guard may know less of the type than we do.
					p.statesWay = (isAsked || fixed || way != own.Merge) && (way != usage.AsCounter || !t.isNamedLikeCounter())
				}
			}
		}
	}
	return best
}

// unaskedWay is for series whose values no query reads. No one has said that a gauge can be added up.
func unaskedWay(own usage.Type, fixed bool) usage.Merge {
	if own.Merge == usage.AsSum && !own.Guess && !fixed {
		return usage.AsMax
	}
	return own.Merge
}

// typeOf returns how a metric merges now. It is fixed if the rules in force say so, or rely on it.
func (a *adviser) typeOf(t *table) (typ usage.Type, fixed bool) {
	entries := a.tenant.Rules.MergesOf(t.name)
	switch {
	case len(entries) == 0:
		return a.tenant.TypeOf(t.name), t.rewritten
	case len(entries[0].Match) > 0:
		return usage.Type{Merge: usage.Never}, true
	}
	return usage.Type{Merge: usage.MergeOf(entries[0].As)}, true
}

func totalSaving(proposals []*proposal) (total int) {
	for _, p := range proposals {
		total += p.saving()
	}
	return total
}

// mergesAs returns a rule for each set of selectors that match the same rows, or one for all where that does nearly as well.
func (a *adviser) mergesAs(t *table, way usage.Merge, all []*use, rows []int) []*proposal {
	always := usage.LabelsNamed(series.NameLabel).Union(a.survey.shared).Union(usage.LabelsNamed(a.KeepLabels...)).Union(a.loader.limited)
	var uses []*use
	for _, u := range all {
		// All the buckets of a histogram go the same way.
		u = &use{selector: u.selector.Without(bounds), merge: u.merge, labels: u.labels.Union(always)}
		if !u.merge.Allows(way) {
			u.merge = usage.Never
		}
		uses = append(uses, u)
	}
	// A series that fails one of these would match it if it lost the label.
	lenient := slices.DeleteFunc(slices.Concat(selectorsOf(uses)...), func(m *labels.Matcher) bool { return !m.Matches("") }).And(nil)
	uses = withoutCovered(combined(uses), func(wide, narrow *use) bool {
		return wide.isPinned() || !narrow.isPinned() && wide.labels.Covers(narrow.labels)
	})
	merging := slices.DeleteFunc(slices.Clone(uses), func(u *use) bool { return u.isPinned() })
	pinned := slices.DeleteFunc(slices.Clone(uses), func(u *use) bool { return !u.isPinned() })
	classes := slices.DeleteFunc(t.classes(rows, selectorsOf(uses)), func(c class) bool {
		return len(c.matched) == 0 || slices.ContainsFunc(c.matched, func(i int) bool { return uses[i].isPinned() })
	})
	if len(classes) == 0 {
		return nil
	}

	// Merging into one part of an untouched histogram or summary would draw its other parts in, and drop its quantiles.
	hasReadSiblings := t.family != t.name && slices.ContainsFunc(series.NamesOfParts(t.family), func(sibling string) bool {
		return sibling != t.name && a.survey.names[sibling] && len(a.queries.Reads(sibling)) > 0
	})
	propose := func(match usage.Selector, served, others []*use, rows []int) []*proposal {
		p := &proposal{metrics: []string{t.name}, match: match, way: way, keep: always}
		mayFail := slices.DeleteFunc(slices.Clone(lenient), func(m *labels.Matcher) bool { return match.Within(usage.Selector{m}) })
		p.keep = p.keep.Union(mayFail.Labels())
		for _, u := range served {
			p.keep = p.keep.Union(u.labels)
		}
		p.keep = p.keep.Union(bounds).Union(usage.LabelsNamed(a.tenant.ReplicaLabels...))
		p.except = slices.DeleteFunc(selectorsOf(others), func(s usage.Selector) bool { return !match.Overlaps(s) })
		if !a.isWorthIt(p.measured(t, rows)) || t.mixesBuckets(rows, p.keep) || hasReadSiblings && t.keepsOneAsItIs(rows, p.keep) {
			return nil
		}
		return []*proposal{p}
	}
	isIntricate := len(classes) > maxRules || len(uses) > maxSelectors
	var apart []*proposal
	var mergeable []int
	for _, c := range classes {
		if mergeable = append(mergeable, c.rows...); isIntricate {
			continue
		}
		var match usage.Selector
		var served, others []*use
		for i, u := range uses {
			if slices.Contains(c.matched, i) {
				match, served = match.And(u.selector), append(served, u)
			} else {
				others = append(others, u)
			}
		}
		for _, p := range propose(match, served, others, c.rows) {
			p.oneOfSeveral, apart = true, append(apart, p)
		}
	}
	common := commonMatchers(merging)
	together := propose(common, merging, pinned, mergeable)
	left := func(proposals []*proposal) float64 {
		return t.count(mergeable, usage.AllLabels) - float64(totalSaving(proposals))
	}
	// A rule that also matches the series which another drops would be credited with them in a dry run.
	overlapsDrop := len(rows) < len(t.rows) && !slices.ContainsFunc(selectorsOf(uses), common.Within)
	if isIntricate || left(together) <= 1.02*left(apart) && !overlapsDrop {
		return together
	}
	return apart
}

func commonMatchers(uses []*use) (common usage.Selector) {
	for _, m := range uses[0].selector {
		if !slices.ContainsFunc(uses, func(u *use) bool { return !u.selector.Within(usage.Selector{m}) }) {
			common = append(common, m)
		}
	}
	return common
}
