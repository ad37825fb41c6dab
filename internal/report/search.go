package report

import (
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/promql/parser"
)

// maxSearchLength is far above any selector that people paste, and bounds the cost of a pattern.
const maxSearchLength = 2000

// Searcher returns a test of metric names. A search is a selector or query, of which the
// metric names count, or else words and patterns that must all be found. Letter case doesn't matter.
func Searcher(search string) func(name string) bool {
	if len(search) > maxSearchLength {
		return func(name string) bool { return name == search }
	}
	literally := func(name string) bool { return strings.Contains(name, search) }
	if expr, err := parser.NewParser(parser.Options{}).ParseExpr(search); err == nil && strings.ContainsAny(search, "{(") {
		selectors := parser.ExtractSelectors(expr)
		return func(name string) bool {
			return literally(name) || slices.ContainsFunc(selectors, func(matchers []*labels.Matcher) bool { return selects(matchers, name) })
		}
	}
	// A selector that is half typed is searched for by its name.
	if name, _, found := strings.Cut(search, "{"); found && name != "" {
		search = name
	}
	var tests []func(string) bool
	for word := range strings.FieldsSeq(search) {
		tests = append(tests, finder(word))
	}
	return func(name string) bool {
		return !slices.ContainsFunc(tests, func(finds func(string) bool) bool { return !finds(name) })
	}
}

func selects(matchers []*labels.Matcher, name string) bool {
	return !slices.ContainsFunc(matchers, func(m *labels.Matcher) bool {
		if m.Name != "__name__" {
			return false
		}
		return !m.Matches(name) && (m.Type != labels.MatchEqual || !strings.Contains(strings.ToLower(name), strings.ToLower(m.Value)))
	})
}

// A star that follows no dot or bracket is a shell's.
var globStar = regexp.MustCompile(`(^|[^.\])])\*`)

func finder(word string) func(name string) bool {
	lower := strings.ToLower(word)
	contains := func(name string) bool { return strings.Contains(strings.ToLower(name), lower) }
	if regexp.QuoteMeta(word) == word {
		return contains
	}
	pattern, err := regexp.Compile("(?i)" + globStar.ReplaceAllString(word, "$1.*"))
	return func(name string) bool { return contains(name) || err == nil && pattern.MatchString(name) }
}
