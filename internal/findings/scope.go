package findings

import (
	"maps"
	"slices"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/internal/suggest"
	"github.com/cardguard/cardguard/series"
)

const (
	jobLabel       = "job"
	namespaceLabel = "namespace"

	maxMatcherValues     = 3
	maxEstablishedValues = 256
)

// A matcher of a scope has no values while their text is unknown.
type matcher = suggest.Matcher

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(s string) bool { return slices.Contains(b, s) })
}

// isUsable reports whether a value can stand in a selector: it is neither hidden nor cut short.
func isUsable(text string) bool { return text != "" && len(text) <= cardinality.MaxText }

// sharedValues returns the few values of a label that the explosion's series
// have, or nil. It overlooks as many others as would hardly show after a fix.
// known is false if their text is missing, as it is for the series that a rewrite drops.
func (d *diagnosis) sharedValues(name string) (values []string, known bool) {
	l := d.label(name)
	if l == nil {
		return nil, true
	}
	byCode, rest := make([]int, len(l.Texts)), 0
	for i, s := range d.sample.Series {
		if d.guilty[i] {
			byCode[l.Codes[i]] += s.Weight
			rest += s.Weight
		}
	}
	overlooked := min(rest/50, d.trend.before/10)
	for len(values) < maxMatcherValues && (values == nil || rest > overlooked) {
		code := slices.Index(byCode, slices.Max(byCode))
		if code == 0 {
			return nil, true
		}
		values, rest, byCode[code] = append(values, l.Texts[code]), rest-byCode[code], 0
	}
	switch {
	case rest > overlooked:
		return nil, true
	case slices.ContainsFunc(values, func(text string) bool { return !isUsable(text) }):
		return nil, false
	}
	return union(values, nil), true
}

// selects marks the series of the sample that pass every matcher that has values.
func (d *diagnosis) selects(matchers ...matcher) []bool {
	selected := slices.Repeat([]bool{true}, len(d.sample.Series))
	for _, m := range matchers {
		if len(m.Values) == 0 {
			continue
		}
		l := d.label(m.Label)
		for i := range selected {
			text, ok := valueAt(l, i)
			selected[i] = selected[i] && ok && slices.Contains(m.Values, text)
		}
	}
	return selected
}

// scopeOf returns what the explosion's series have in common, and sets them
// apart from other series of their metrics or says where they come from.
func scopeOf(group []*diagnosis, culprits []string) (scope []matcher) {
	for _, l := range group[0].sample.Labels {
		if l.Name != series.NameLabel && !slices.Contains(culprits, l.Name) && !series.IsBoundLabel(l.Name) {
			scope = append(scope, matcher{Label: l.Name})
		}
	}
	for _, d := range group {
		scope = widen(scope, d)
	}
	return slices.DeleteFunc(scope, func(m matcher) bool {
		return len(m.Values) > 0 && !slices.Contains(group[0].at.sourceLabels(), m.Label) &&
			!slices.ContainsFunc(group, func(d *diagnosis) bool { return slices.Contains(d.selects(m), false) })
	})
}

// widen returns a scope that also holds the explosion in d. A scope never
// narrows, since the series that it was told apart from may be gone by now.
func widen(scope []matcher, d *diagnosis) (wider []matcher) {
	for _, m := range scope {
		if shortLived.MatchString(m.Label) && m.Label != d.at.teamLabel {
			continue
		}
		values, known := d.sharedValues(m.Label)
		m.Values = union(m.Values, values)
		if !known || values != nil && len(m.Values) <= maxMatcherValues {
			wider = append(wider, m)
		}
	}
	return wider
}

// spareEstablished adds to the finding the culprits' values that flowed within the scope before the
// explosion, and still do. The series that lack a culprit count as having the value "". It reports
// whether those are all.
func (f *finding) spareEstablished(d *diagnosis) (isWhole bool) {
	isEstablished := d.selects(f.Scope...)
	inScope := slices.Clone(isEstablished)
	for _, name := range f.Labels {
		if l := d.label(name); l != nil {
			isOld := d.oldValues(l, inScope, ticksSince(f.Began, d.at.tick))
			for i, code := range l.Codes {
				isEstablished[i] = isEstablished[i] && isOld[code] && d.mayFlow(i)
			}
		}
	}
	known := f.Established
	f.Established, isWhole = nil, true
	for _, name := range f.Labels {
		l, weights := d.label(name), map[string][]int{}
		for i, s := range d.sample.Series {
			if text, ok := valueAt(l, i); isEstablished[i] && ok {
				weights[text] = append(weights[text], s.Weight)
			} else if isEstablished[i] {
				isWhole = false
			}
		}
		for text, w := range weights {
			// Where a sample met a value only once, it has missed others.
			isWhole = isWhole && (text == "" || len(w) > 1 || w[0] == 1)
		}
		values := union(valuesOf(known, name), slices.Collect(maps.Keys(weights)))
		if len(values) > maxEstablishedValues {
			values, isWhole = valuesOf(known, name), false
		}
		f.Established = append(f.Established, matcher{Label: name, Values: values})
	}
	return isWhole
}

// mayFlow gives a series that is scraped rarely the benefit of the doubt.
func (d *diagnosis) mayFlow(i int) bool { return d.sample.Series[i].Silent <= 1 }

func valuesOf(matchers []matcher, label string) []string {
	if i := slices.IndexFunc(matchers, func(m matcher) bool { return m.Label == label }); i >= 0 {
		return matchers[i].Values
	}
	return nil
}

// oldValues marks the codes of the values that some series had before an age. It marks none but
// code 0 if most of them are gone, since the others will follow.
func (d *diagnosis) oldValues(l *cardinality.SampledLabel, among []bool, age int) []bool {
	// What came shortly before the explosion may be its slow beginning.
	oldest := 0
	for _, s := range d.sample.Series {
		oldest = max(oldest, s.Age)
	}
	leastAge := max(min(age+slice, oldest-scrapeGap), age+1)
	isOld, isLive := make([]bool, len(l.Terms)), make([]bool, len(l.Terms))
	for i, code := range l.Codes {
		isOld[code] = isOld[code] || among[i] && d.sample.Series[i].Age >= leastAge
		isLive[code] = isLive[code] || among[i] && d.mayFlow(i)
	}
	balance := 0
	for code := 1; code < len(isOld); code++ {
		if isOld[code] && isLive[code] {
			balance++
		} else if isOld[code] {
			balance--
		}
	}
	if balance < 0 {
		clear(isOld)
	}
	isOld[0] = true
	return isOld
}

// oldCombinations estimates how many combinations of values the culprits had within a scope, before the explosion.
func (d *diagnosis) oldCombinations(scope []matcher) (n int) {
	weights := map[uint32]int{}
	for i, inScope := range d.selects(scope...) {
		var key uint32
		for _, s := range d.culprits {
			key += s.Terms[s.Codes[i]]
		}
		if _, isMet := weights[key]; isMet && inScope && !d.isYoung(i) {
			weights[key] = 1
		} else if inScope && !d.isYoung(i) {
			weights[key] = d.sample.Series[i].Weight
		}
	}
	for _, weight := range weights {
		n += weight
	}
	return n
}
