package policy

import (
	"slices"
	"strings"

	"github.com/prometheus/prometheus/model/labels"

	"github.com/cardguard/cardguard/series"
)

// includes reports whether s surely selects every series that other does.
func (s *selector) includes(other *selector) bool {
	for _, m := range s.labels {
		if !acceptsAll(m) && !slices.ContainsFunc(other.labels, func(o *labels.Matcher) bool { return implies(o, m) }) {
			return false
		}
	}
	for _, m := range s.names {
		if !acceptsAll(m.Matcher) && !slices.ContainsFunc(other.names, m.impliedBy) {
			return false
		}
	}
	return true
}

// impliedBy reports whether m accepts every name that o does, where a name may stand for its whole family.
func (m nameMatcher) impliedBy(o nameMatcher) bool {
	switch {
	case m.family != "":
		return m.Type == o.Type && m.Value == o.Value
	case o.family == "":
		return implies(o.Matcher, m.Matcher)
	}
	names := append(series.NamesOfParts(o.family), series.NamesOfParts(o.Value)...)
	return o.Type == labels.MatchEqual && !slices.ContainsFunc(names, func(name string) bool { return !m.Matches(name) })
}

// excludes reports whether surely no series is selected by both.
func (s *selector) excludes(other *selector) bool {
	theirs := other.literalMatchers()
	for _, a := range s.literalMatchers() {
		for _, b := range theirs {
			if a.Name == b.Name && (refutes(a, b) || refutes(b, a)) {
				return true
			}
		}
	}
	return false
}

// literalMatchers leaves out the names that stand for a family.
func (s *selector) literalMatchers() []*labels.Matcher {
	if slices.ContainsFunc(s.names, func(m nameMatcher) bool { return m.family != "" }) {
		return s.labels
	}
	return s.matchers()
}

func (s selector) without(label func(string) bool) selector {
	s.labels = slices.DeleteFunc(slices.Clone(s.labels), func(m *labels.Matcher) bool { return label(m.Name) })
	if label(series.NameLabel) {
		s.names = nil
	}
	return s
}

func (s *selector) requiredLabels() (names []string) {
	for _, m := range s.labels {
		if !m.Matches("") {
			names = append(names, m.Name)
		}
	}
	return names
}

// valuesOf returns all the values that a matcher accepts, or nil if they can't be listed.
func valuesOf(m *labels.Matcher) []string {
	switch m.Type {
	case labels.MatchEqual:
		return []string{m.Value}
	case labels.MatchRegexp:
		return m.SetMatches()
	default:
		return nil
	}
}

func acceptsAll(m *labels.Matcher) bool { return m.Type == labels.MatchRegexp && m.Value == ".*" }

func implies(a, b *labels.Matcher) bool {
	if a.Name != b.Name {
		return false
	}
	if values := valuesOf(a); len(values) > 0 {
		return !slices.ContainsFunc(values, func(value string) bool { return !b.Matches(value) })
	}
	switch {
	case a.Type == b.Type && a.Value == b.Value:
		return true
	case b.Type == labels.MatchNotEqual:
		return !a.Matches(b.Value)
	case b.Type == labels.MatchRegexp && b.Value == ".+":
		return !a.Matches("")
	}
	// Whatever starts with "team-a" also starts with "team".
	prefix, open := strings.CutSuffix(b.Value, ".*")
	return open && b.Type == labels.MatchRegexp && a.Type == labels.MatchRegexp && b.Prefix() == prefix && strings.HasPrefix(a.Prefix(), prefix)
}

func refutes(a, b *labels.Matcher) bool {
	values := valuesOf(a)
	return len(values) > 0 && !slices.ContainsFunc(values, b.Matches)
}
