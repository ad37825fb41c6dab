package usage

import (
	"slices"

	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/promql/parser"

	"github.com/cardguard/cardguard/series"
)

// narrowJoin gives each side of a join the other's matchers of the labels that it joins on.
// In a{container!=""} / on (container) b, no series of b without a container finds a partner.
func narrowJoin(e *parser.BinaryExpr) {
	matching := e.VectorMatching
	if !matching.On || e.Op == parser.LOR || matching.FillValues != (parser.VectorMatchFillValues{}) {
		return
	}
	left, leftLabels := sourceOf(e.LHS)
	right, rightLabels := sourceOf(e.RHS)
	if left == nil || right == nil {
		return
	}
	joined := LabelsNamed(matching.MatchingLabels...).Intersect(leftLabels).Intersect(rightLabels)
	shared := func(s *parser.VectorSelector) []*labels.Matcher {
		return slices.DeleteFunc(slices.Clone(s.LabelMatchers), func(m *labels.Matcher) bool {
			return !joined.Has(m.Name) || m.Name == series.NameLabel || hasVariable(m.Value)
		})
	}
	right.LabelMatchers = append(right.LabelMatchers, shared(left)...)
	if e.Op != parser.LUNLESS {
		left.LabelMatchers = append(left.LabelMatchers, shared(right)...)
	}
}

// sourceOf returns the one selector that a simple expression reads, if it is that simple, and the labels that its result has from there.
func sourceOf(expr parser.Expr) (*parser.VectorSelector, LabelSet) {
	switch e := unwrap(expr).(type) {
	case *parser.VectorSelector:
		return e, AllLabels
	case *parser.MatrixSelector:
		return sourceOf(e.VectorSelector)
	case *parser.Call:
		if e.Func.Name == "rate" || e.Func.Name == "increase" {
			return sourceOf(e.Args[0])
		}
	case *parser.AggregateExpr:
		if e.Op != parser.COUNT_VALUES && e.Op != parser.LIMITK && !slices.ContainsFunc(e.Grouping, hasVariable) {
			selector, inner := sourceOf(e.Expr)
			return selector, inner.Intersect(LabelSet{AllBut: e.Without, Names: LabelsNamed(e.Grouping...).Names})
		}
	}
	return nil, LabelSet{}
}
