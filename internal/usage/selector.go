package usage

import (
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/prometheus/model/labels"

	"github.com/cardguard/cardguard/series"
)

// Selector is matchers that must all hold. With none it matches every series.
type Selector []*labels.Matcher

// NameIs returns the selector of one metric.
func NameIs(metric string) Selector {
	return Selector{labels.MustNewMatcher(labels.MatchEqual, series.NameLabel, metric)}
}

// Matches reports whether the selector matches a series.
func (s Selector) Matches(ls series.Labels) bool {
	return !slices.ContainsFunc(s, func(m *labels.Matcher) bool { return !m.Matches(ls.Get(m.Name)) })
}

// Accepts reports whether the matchers of one label accept a value.
func (s Selector) Accepts(label, value string) bool {
	return !slices.ContainsFunc(s, func(m *labels.Matcher) bool { return m.Name == label && !m.Matches(value) })
}

// Values returns all the values of a label that the selector accepts. ok is false if they can't be listed.
func (s Selector) Values(label string) (values []string, ok bool) {
	for _, m := range s {
		switch {
		case m.Name != label:
			continue
		case m.Type == labels.MatchEqual:
			values = []string{m.Value}
		case m.Type == labels.MatchRegexp && len(m.SetMatches()) > 0:
			values = slices.Clone(m.SetMatches())
		default:
			continue
		}
		return slices.DeleteFunc(values, func(v string) bool { return !s.Accepts(label, v) }), true
	}
	return nil, false
}

// Labels returns the names of the labels that the selector asks about.
func (s Selector) Labels() LabelSet {
	names := make([]string, len(s))
	for i, m := range s {
		names[i] = m.Name
	}
	return LabelsNamed(names...)
}

func (s Selector) requires(label string) bool { return !s.Accepts(label, "") }

// Without returns the selector less its matchers of some labels, which matches no fewer series.
func (s Selector) Without(names LabelSet) Selector {
	return slices.DeleteFunc(slices.Clone(s), func(m *labels.Matcher) bool { return names.Has(m.Name) })
}

// And returns the selector of the series that both match.
func (s Selector) And(t Selector) Selector {
	both := slices.Concat(s, t)
	slices.SortFunc(both, compareMatchers)
	return slices.CompactFunc(both, sameMatcher)
}

func compareMatchers(a, b *labels.Matcher) int {
	switch {
	case a.Name != b.Name:
		return strings.Compare(a.Name, b.Name)
	case a.Type != b.Type:
		return int(a.Type - b.Type)
	}
	return strings.Compare(a.Value, b.Value)
}

func sameMatcher(a, b *labels.Matcher) bool { return compareMatchers(a, b) == 0 }

// Overlaps reports whether some series may match both. When in doubt it says yes.
func (s Selector) Overlaps(t Selector) bool {
	both := slices.Concat(s, t)
	for _, m := range s {
		if values, ok := both.Values(m.Name); ok && len(values) == 0 {
			return false
		}
		if slices.ContainsFunc(t, func(other *labels.Matcher) bool { return exclude(m, other) }) {
			return false
		}
	}
	return true
}

// exclude reports whether two matchers are opposites, or ask for different beginnings.
func exclude(a, b *labels.Matcher) bool {
	if a.Name != b.Name {
		return false
	}
	if a.Type == labels.MatchRegexp && b.Type == labels.MatchRegexp {
		p, q := a.Prefix(), b.Prefix()
		n := min(len(p), len(q))
		return !strings.EqualFold(p[:n], q[:n])
	}
	return a.Value == b.Value && min(a.Type, b.Type) == labels.MatchRegexp && max(a.Type, b.Type) == labels.MatchNotRegexp
}

// Within reports whether t matches every series that s does. When in doubt it says no.
func (s Selector) Within(t Selector) bool {
	for _, m := range t {
		if slices.ContainsFunc(s, func(own *labels.Matcher) bool { return sameMatcher(own, m) }) {
			continue
		}
		values, ok := s.Values(m.Name)
		if !ok || slices.ContainsFunc(values, func(v string) bool { return !m.Matches(v) }) {
			return false
		}
	}
	return true
}

// String returns the selector as PromQL.
func (s Selector) String() string {
	var metric string
	var pairs []string
	for _, m := range s {
		if m.Name == series.NameLabel && m.Type == labels.MatchEqual && metric == "" {
			if metric = series.FromStrings(series.NameLabel, m.Value).String(); metric == m.Value {
				continue
			}
			metric = ""
		}
		// PromQL takes U+FFFD for invalid UTF-8.
		pairs = append(pairs, series.QuoteName(m.Name)+m.Type.String()+strings.ReplaceAll(strconv.Quote(m.Value), "\ufffd", `\ufffd`))
	}
	if metric != "" && len(pairs) == 0 {
		return metric
	}
	return metric + "{" + strings.Join(pairs, ",") + "}"
}
