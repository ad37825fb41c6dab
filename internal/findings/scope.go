package findings

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/series"
)

const (
	jobLabel       = "job"
	namespaceLabel = "namespace"

	maxMatcherValues = 3
	maxKeptValues    = 64
)

// matcher selects the series that have one of a few values.
type matcher struct {
	Label string
	// Values is empty after ForgetValues, until they are seen again.
	Values []string
	// Awaited holds the checksums of forgotten values.
	Awaited []uint32 `json:",omitempty"`
}

func (m matcher) String() string {
	if len(m.Values) == 1 {
		return term(m.Label, "=", m.Values[0])
	}
	return term(m.Label, "=~", anyOf(m.Values))
}

func term(label, operator, value string) string {
	// PromQL takes a bare U+FFFD for invalid UTF-8.
	return strings.ReplaceAll(series.QuoteName(label)+operator+strconv.Quote(value), "\ufffd", `\ufffd`)
}

func selector(terms ...string) string { return "{" + strings.Join(terms, ",") + "}" }

func anyOf(values []string) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = regexp.QuoteMeta(value)
	}
	return strings.Join(quoted, "|")
}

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
// known is false if their text was forgotten and is yet to come back.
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
		return nil, !l.Forgotten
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
			selected[i] = selected[i] && l != nil && slices.Contains(m.Values, l.Texts[l.Codes[i]])
		}
	}
	return selected
}

// scopeOf returns what the explosion's series have in common, and sets them
// apart from other series of their metrics or says where they come from.
func scopeOf(group []*diagnosis, culprits []string) (scope []matcher) {
	for _, l := range group[0].sample.Labels {
		if l.Name != series.NameLabel && !slices.Contains(culprits, l.Name) {
			scope = append(scope, matcher{Label: l.Name})
		}
	}
	for _, d := range group {
		scope = widen(scope, d)
	}
	return slices.DeleteFunc(scope, func(m matcher) bool {
		return len(m.Values) > 0 && m.Label != jobLabel && m.Label != namespaceLabel &&
			!slices.ContainsFunc(group, func(d *diagnosis) bool { return slices.Contains(d.selects(m), false) })
	})
}

// widen returns a scope that also holds the explosion in d. A scope never
// narrows, since the series that it was told apart from may be gone by now.
func widen(scope []matcher, d *diagnosis) (wider []matcher) {
	for _, m := range scope {
		values, known := d.sharedValues(m.Label)
		m.Values = union(m.Values, values)
		if !known || values != nil && len(m.Values) <= maxMatcherValues {
			wider = append(wider, m)
		}
	}
	return wider
}

// establishedValues returns the values that a label had within a scope before
// the explosion, and still has. It returns nil if they can't all be spelled out,
// or if most are gone, since the others will follow.
func establishedValues(group []*diagnosis, label string, scope []matcher) []string {
	var values []string
	gone := map[string]bool{}
	for _, d := range group {
		l := d.label(label)
		if l == nil {
			continue
		}
		// What came shortly before the run may be its slow beginning.
		oldest := slices.MaxFunc(d.sample.Series, func(a, b cardinality.SampledSeries) int { return a.Age - b.Age }).Age
		leastAge := max(min(d.trend.onset()+window, oldest-scrapeGap), d.trend.onset()+1)
		for i, inScope := range d.selects(scope...) {
			s, text := d.sample.Series[i], l.Texts[l.Codes[i]]
			if !inScope || s.Age < leastAge || l.Codes[i] == 0 || slices.Contains(values, text) {
				continue
			}
			if s.Silent > 1 {
				gone[text] = true
				continue
			}
			delete(gone, text)
			if values = append(values, text); len(values) > maxKeptValues || !isUsable(text) {
				return nil
			}
		}
	}
	if len(gone) > len(values) {
		return nil
	}
	slices.Sort(values)
	return values
}
