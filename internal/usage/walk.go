package usage

import (
	"math"
	"slices"
	"strings"

	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/promql/parser"

	"github.com/cardguard/cardguard/series"
)

// walker goes down an expression. At each node it knows what the nodes above need
// of that node's result, and works out what the node therefore needs of its operands.
type walker struct {
	reads []Read
	// grouping holds the labels that the nearest aggregation above groups by.
	grouping LabelSet
	// variableMetric and variableLabel are true once a variable has stood for such a name.
	variableMetric, variableLabel bool
}

func (w *walker) walk(expr parser.Expr, need Need) {
	switch e := expr.(type) {
	case *parser.VectorSelector:
		w.selector(e, need)
	case *parser.ParenExpr:
		w.walk(e.Expr, need)
	case *parser.UnaryExpr:
		w.walk(e.Expr, linear(need))
	case *parser.AggregateExpr:
		w.aggregation(e, need)
	case *parser.BinaryExpr:
		w.binary(e, need)
	case *parser.Call:
		w.call(e, need)
	default:
		for _, child := range parser.Children(expr) {
			w.walk(child.(parser.Expr), whole)
		}
	}
}

// linear is the need below a step that commutes with adding up, and with nothing else.
func linear(need Need) Need {
	if need.Merge == AsSum || need.Merge == AnyWay {
		return need
	}
	return whole
}

func (w *walker) named(names ...string) LabelSet {
	w.variableLabel = w.variableLabel || slices.ContainsFunc(names, hasVariable)
	return LabelsNamed(names...)
}

func (w *walker) selector(e *parser.VectorSelector, need Need) {
	var constant Selector
	named := w.grouping
	for _, m := range e.LabelMatchers {
		switch {
		case m.Name == series.NameLabel && hasVariable(m.Value):
			w.variableMetric = true
			constant = append(constant, namesLike(m)...)
		case m.Type == labels.MatchRegexp && m.Value == ".*":
		case m.Name == series.NameLabel:
			constant = append(constant, m)
		default:
			named = named.Union(w.named(m.Name))
			isConstant := !hasVariable(m.Name) && !hasVariable(m.Value)
			if isConstant {
				constant = append(constant, m)
			}
			// A series that matches code!="500" still does without its code.
			if !isConstant || !m.Matches("") {
				need = need.with(LabelsNamed(m.Name))
			}
		}
	}
	// Merged series of two metrics may differ only in their names, and a function
	// that takes the names away would then fail. And quantiles can't be merged.
	names, _ := constant.Values(series.NameLabel)
	readsQuantile := named.Has(series.QuantileLabel)
	if len(names) != 1 || readsQuantile || e.Anchored || e.Smoothed {
		need = whole
	}
	w.reads = append(w.reads, Read{Selector: constant.And(nil), Need: need, Named: named})
}

func (w *walker) aggregation(e *parser.AggregateExpr, need Need) {
	if e.Param != nil {
		w.walk(e.Param, whole)
	}
	inner := Need{Labels: w.named(e.Grouping...)}
	defer func(outer LabelSet) { w.grouping = outer }(w.grouping)
	if w.grouping = inner.Labels; e.Without {
		inner.Labels, w.grouping = inner.Labels.Complement(), LabelSet{}
	}
	switch e.Op {
	case parser.SUM:
		inner.Merge = AsSum
	case parser.MIN:
		inner.Merge = AsMin
	case parser.MAX:
		inner.Merge = AsMax
	case parser.GROUP:
		inner.Merge = AnyWay
	case parser.COUNT, parser.AVG:
		if need.Merge != AnyWay {
			inner = Need{Labels: AllLabels}
			if e.Op == parser.COUNT {
				inner.Merge = AnyWay
			}
		}
	default:
		w.walk(e.Expr, whole)
		return
	}
	if need.Merge == AnyWay {
		inner.Merge = AnyWay
	}
	// A sum of sums needs only the labels that both keep.
	if need.Merge == inner.Merge && need.Merge != Never && len(need.Overwritten) == 0 {
		inner.Labels = inner.Labels.Intersect(need.Labels)
	}
	w.walk(e.Expr, inner)
}

func (w *walker) binary(e *parser.BinaryExpr, need Need) {
	left, right := whole, whole
	matching := e.VectorMatching
	if e.LHS.Type() == parser.ValueTypeScalar || e.RHS.Type() == parser.ValueTypeScalar {
		if (e.Op == parser.MUL || e.Op == parser.DIV) && isFactor(e.RHS) {
			left = linear(need)
		} else if e.Op == parser.MUL && isFactor(e.LHS) {
			right = linear(need)
		}
	} else {
		narrowJoin(e)
		matched := w.named(matching.MatchingLabels...)
		if !matching.On {
			matched = matched.Complement()
		}
		w.named(matching.Include...)
		need = need.with(matched)
		multiplies := e.Op == parser.MUL && matching.FillValues == parser.VectorMatchFillValues{}
		switch {
		case e.Op == parser.LOR && len(need.Overwritten) == 0:
			left, right = need, need
		case e.Op == parser.LAND || e.Op == parser.LUNLESS:
			left, right = need, Need{Merge: AnyWay, Labels: matched}
		case multiplies && matching.Card == parser.CardManyToOne:
			left = linear(need.overwriting(matching.Include...))
		case multiplies && matching.Card == parser.CardOneToMany:
			right = linear(need.overwriting(matching.Include...))
		}
	}
	w.walk(e.LHS, left)
	w.walk(e.RHS, right)
}

// isFactor reports whether an expression is a constant by which a sum's terms can be multiplied or divided one by one.
func isFactor(expr parser.Expr) bool {
	switch e := expr.(type) {
	case *parser.NumberLiteral:
		return e.Val != 0 && math.Abs(e.Val) <= math.MaxFloat32
	case *parser.ParenExpr:
		return isFactor(e.Expr)
	case *parser.UnaryExpr:
		return isFactor(e.Expr)
	case *parser.BinaryExpr:
		return (e.Op == parser.MUL || e.Op == parser.DIV) && isFactor(e.LHS) && isFactor(e.RHS)
	}
	return false
}

func (w *walker) call(e *parser.Call, need Need) {
	first := whole
	switch e.Func.Name {
	case "rate", "increase", "irate":
		if matrix, ok := unwrap(e.Args[0]).(*parser.MatrixSelector); ok && linear(need).Merge != Never {
			need.Merge = AsCounter
			if w.walk(matrix.VectorSelector, need); e.Func.Name == "irate" {
				w.mergeWithinContainers()
			}
			return
		}
	case "histogram_count", "histogram_sum":
		first = linear(need)
	case "sort", "sort_desc":
		first = need
	case "absent":
		first = Need{Merge: AnyWay}
	case "label_replace":
		first = w.relabelled(need, e.Args[1], e.Args[3:4])
	case "label_join":
		first = w.relabelled(need, e.Args[1], e.Args[3:])
	case "info":
		w.walk(e.Args[0], whole)
		w.info(e.Args[1:])
		return
	}
	for _, arg := range e.Args {
		w.walk(arg, first)
		first = whole
	}
}

// mergeWithinContainers narrows the last read for irate. That looks at two samples only, so it would
// jump whenever a merged series' timing changed. The series of one container are sampled together.
func (w *walker) mergeWithinContainers() {
	last := &w.reads[len(w.reads)-1]
	outside := *last
	outside.Need, last.Need = whole, last.with(LabelsNamed("namespace", "pod", "container"))
	for _, label := range []string{"pod", "container"} {
		lacking := outside
		lacking.Selector = outside.Selector.And(Selector{labels.MustNewMatcher(labels.MatchEqual, label, "")})
		w.reads = append(w.reads, lacking)
	}
}

func (w *walker) relabelled(need Need, target parser.Expr, sources []parser.Expr) Need {
	text := func(e parser.Expr) string { return unwrap(e).(*parser.StringLiteral).Val }
	for _, source := range sources {
		need = need.with(w.named(text(source)))
	}
	if w.named(text(target)).Has(series.NameLabel) {
		return whole
	}
	return need.overwriting(text(target))
}

// info notes the info metrics that the function of that name reads besides its first argument.
func (w *walker) info(args []parser.Expr) {
	w.reads = append(w.reads, Read{Selector: NameIs("target_info"), Need: whole})
	for _, arg := range args {
		for _, matchers := range parser.ExtractSelectors(arg) {
			if names := Selector(matchers).Without(LabelsNamed(series.NameLabel).Complement()); len(names) > 0 {
				w.selector(&parser.VectorSelector{LabelMatchers: names}, whole)
			}
		}
	}
}

func unwrap(expr parser.Expr) parser.Expr {
	for {
		inner, ok := expr.(*parser.ParenExpr)
		if !ok {
			return expr
		}
		expr = inner.Expr
	}
}

// hasVariable also finds the templates of Helm and the like, where a file was not rendered.
func hasVariable(text string) bool {
	return strings.Contains(text, variable) || strings.Contains(text, "{{")
}
