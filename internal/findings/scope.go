package findings

import (
	"slices"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/heavyhitters"
	"github.com/cardguard/cardguard/internal/suggest"
	"github.com/cardguard/cardguard/series"
)

const (
	jobLabel       = "job"
	namespaceLabel = "namespace"

	maxMatcherValues = 3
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
	top, rest := heavyhitters.NewTopK(maxMatcherValues, heavyhitters.Accuracy{Epsilon: 0.005, Delta: 0.02}, 0), 0
	for i, s := range d.sample.Series {
		if code := l.Codes[i]; d.guilty[i] {
			top.Add(string([]byte{byte(code), byte(code >> 8)}), uint64(s.Weight))
			rest += s.Weight
		}
	}
	overlooked := min(rest/50, d.trend.before/10)
	for _, item := range top.Top() {
		code := int(item.Key[0]) | int(item.Key[1])<<8
		if values != nil && rest <= overlooked {
			break
		} else if code == 0 {
			return nil, true
		}
		values, rest = append(values, l.Texts[code]), rest-int(item.Count)
	}
	switch {
	case rest > overlooked || values == nil:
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

func valuesOf(matchers []matcher, label string) []string {
	if i := slices.IndexFunc(matchers, func(m matcher) bool { return m.Label == label }); i >= 0 {
		return matchers[i].Values
	}
	return nil
}
