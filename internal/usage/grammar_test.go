package usage_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/prometheus/prometheus/promql/parser"
)

// grammar draws queries over the metrics of a world. It leans to sums of rates and
// of gauges, since only those let anything be merged.
type grammar struct {
	*rand.Rand
	metrics []string
	// variables is true if matchers may hold a dashboard's variables.
	variables  bool
	inSubquery bool
}

func (g *grammar) one(of ...string) string { return of[g.IntN(len(of))] }

func (g *grammar) label() string { return g.one(labelNames...) }

func (g *grammar) labels() string {
	var names []string
	for range g.IntN(3) {
		names = append(names, g.label())
	}
	if g.IntN(12) == 0 {
		names = append(names, g.one("le", "quantile", "extra", "__name__"))
	}
	return strings.Join(names, ", ")
}

func (g *grammar) matcher() string {
	switch {
	case g.variables && g.IntN(5) == 0:
		return g.label() + g.one(`="$one"`, `=~"${some:regex}"`, `!="[[one]]"`, `!~"$some"`)
	case g.IntN(15) == 0:
		return g.one(`le="1"`, `le=~"1|\\+Inf"`, `le!="4"`, `quantile="0.5"`)
	}
	return g.label() + g.one(`="a"`, `="b"`, `!="a"`, `=""`, `!=""`, `=~"a|b"`, `=~"a|"`, `!~"b|c"`, `=~".*"`, `=~".+"`, `=~"[ac]"`)
}

func (g *grammar) selectorOf(metric string) string {
	var matchers []string
	for range max(g.IntN(4)-1, 0) {
		matchers = append(matchers, g.matcher())
	}
	switch g.IntN(60) {
	case 0:
		metric, matchers = "", append(matchers, fmt.Sprintf(`__name__=~"%s|%s"`, metric, g.one(g.metrics...)))
	case 1:
		metric, matchers = "", append(matchers, fmt.Sprintf(`__name__=~"%s.*"`, metric[:3]))
	case 2:
		metric, matchers = "", append(matchers, fmt.Sprintf("%q", metric))
	case 3:
		if g.variables && metric == "requests_total" {
			metric = "${kind}_total"
		}
	}
	return metric + "{" + strings.Join(matchers, ", ") + "}"
}

func (g *grammar) selector() string { return g.selectorOf(g.one(g.metrics...)) }

func (g *grammar) shift() string {
	return g.one("", "", "", "", "", "", " offset 16s", " @ end()", " @ start()")
}

func (g *grammar) matrix(depth int) string {
	if depth > 0 && !g.inSubquery && g.IntN(3) == 0 {
		g.inSubquery = true
		defer func() { g.inSubquery = false }()
		return "(" + g.vector(depth-1) + ")[48s:16s]"
	}
	if g.variables && g.IntN(2) == 0 {
		return g.selector() + "[$__rate_interval]"
	}
	return g.selector() + "[80s]" + g.shift()
}

func (g *grammar) scalar(depth int) string {
	if depth > 0 && g.IntN(8) == 0 {
		return "scalar(" + g.vector(depth-1) + ")"
	}
	return g.one("2", "8", "0.5", "-4", "0", "1", "64", "(2 * 2)", "Inf")
}

func (g *grammar) grouping() string {
	return g.one("", "by ("+g.labels()+")", "by ("+g.labels()+")", "by ("+g.labels()+")", "without ("+g.labels()+")")
}

func (g *grammar) query() string {
	if g.IntN(4) == 0 {
		return g.vector(3)
	}
	return fmt.Sprintf("%s %s (%s)", g.one("sum", "sum", "sum", "sum", "max", "min", "count", "group"), g.grouping(), g.vector(g.IntN(4)))
}

func (g *grammar) leaf() string {
	metric := g.one(g.metrics...)
	if isCounter := !slices.Contains(gauges, metric); isCounter != (g.IntN(10) == 0) {
		return fmt.Sprintf("%s(%s[80s]%s)", g.one("rate", "rate", "increase", "irate"), g.selectorOf(metric), g.shift())
	}
	return g.selectorOf(metric) + g.shift()
}

func (g *grammar) vector(depth int) string {
	if depth == 0 {
		return g.leaf()
	}
	inner := func() string { return g.vector(g.IntN(depth)) }
	switch g.IntN(16) {
	case 0, 1, 2:
		return fmt.Sprintf("%s %s (%s)", g.one("sum", "sum", "sum", "max", "min", "count", "group", "avg", "stddev", "stdvar"), g.grouping(), inner())
	case 3:
		// Which of equal series is taken is not defined, so only a selector is cut short.
		return g.one(
			fmt.Sprintf("%s %s (2, %s)", g.one("topk", "bottomk"), g.grouping(), g.selector()),
			fmt.Sprintf("%s %s (1000, %s)", g.one("topk", "limitk"), g.grouping(), inner()),
			fmt.Sprintf("%s %s (0.5, %s)", g.one("quantile", "limit_ratio"), g.grouping(), inner()),
			fmt.Sprintf(`count_values %s ("extra", %s)`, g.grouping(), g.selector()))
	case 4:
		return fmt.Sprintf("(%s %s %s)", inner(), g.one("*", "*", "/", "+", "-", "%", "^", ">", "<= bool", "!="), g.scalar(depth))
	case 5:
		return g.one("-", "+", g.scalar(depth)+" * ", g.scalar(depth)+" / ") + "(" + inner() + ")"
	case 6, 7:
		on, extra := g.label(), g.one("", "", "extra", g.label())
		one := fmt.Sprintf("%s by (%s) (%s)", g.one("max", "group", "sum"), on, inner())
		op := g.one("*", "*", "*", "/", "+", ">")
		return g.one(fmt.Sprintf("(%s %s on (%s) group_left (%s) %s)", inner(), op, on, extra, one), fmt.Sprintf("(%s %s on (%s) group_right (%s) %s)", one, op, on, extra, inner()))
	case 8:
		matching := g.one("", "on ("+g.labels()+")", "ignoring ("+g.labels()+")", "ignoring ("+g.labels()+") group_left ()", "on ("+g.label()+") group_left () fill (1)")
		return fmt.Sprintf("(%s %s %s %s)", inner(), g.one("*", "/", "+", "atan2", "== bool", "<"), matching, inner())
	case 9, 10:
		return fmt.Sprintf("(%s %s %s %s)", inner(), g.one("and", "or", "unless"), g.one("", "on ("+g.labels()+")", "on ("+g.labels()+")", "ignoring ("+g.labels()+")"), inner())
	case 11:
		return g.one(
			fmt.Sprintf(`label_replace(%s, %q, "x$1", %q, "(a|b)")`, inner(), g.one("extra", "extra", g.label()), g.label()),
			fmt.Sprintf(`label_join(%s, %q, "-", %q, %q)`, inner(), g.one("extra", g.label()), g.label(), g.label()))
	case 12:
		return g.one(
			fmt.Sprintf("histogram_quantile(0.5, sum by (le, %s) (rate(%s[80s])))", g.label(), g.selectorOf("latency_bucket")),
			fmt.Sprintf("histogram_quantile(0.5, sum %s (rate(%s[80s])))", g.grouping(), g.selectorOf("native")),
			fmt.Sprintf("%s(rate(%s[80s]))", g.one("histogram_count", "histogram_sum", "histogram_avg"), g.selectorOf("native")),
			fmt.Sprintf("%s(%s)", g.one("absent", "sort"), inner()))
	case 13, 14:
		return g.call(depth)
	}
	return g.leaf()
}

// functions are all that PromQL has which return series.
var functions = slices.DeleteFunc(slices.Sorted(maps.Keys(parser.Functions)), func(name string) bool {
	return parser.Functions[name].ReturnType != parser.ValueTypeVector
})

func (g *grammar) call(depth int) string {
	f := parser.Functions[g.one(functions...)]
	var args []string
	for _, typ := range f.ArgTypes {
		switch {
		case f.Name == "info" && len(args) == 1:
		case typ == parser.ValueTypeVector:
			args = append(args, g.vector(depth-1))
		case typ == parser.ValueTypeMatrix:
			args = append(args, g.matrix(depth))
		case typ == parser.ValueTypeString:
			args = append(args, fmt.Sprintf("%q", g.label()))
		default:
			args = append(args, g.one("0.5", "0.25", "2"))
		}
	}
	return f.Name + "(" + strings.Join(args, ", ") + ")"
}

// filledIn is a query as Grafana would send it.
var filledIn = strings.NewReplacer("$one", "a", "[[one]]", "b", "${some:regex}", "(a|c)", "$some", "b|", "$__rate_interval", "80s", "${kind}", "requests")

// rule draws a rewrite as a person might write it, with no regard for any query.
func (g *grammar) rule(name string) string {
	plain := grammar{Rand: g.Rand, metrics: g.metrics}
	match := g.one(plain.selectorOf(g.one(g.metrics...)), plain.selectorOf(g.one(g.metrics...)), "{"+plain.matcher()+`, __name__!="up"}`)
	effect := g.one(
		"drop: true",
		"drop_labels: ["+g.label()+"]",
		"drop_labels: [instance, "+g.one("pod", "code", "zone")+"]",
		"keep_labels: [job, "+g.one("instance", "pod", "container")+", "+g.one("code", "zone")+"]",
		"relabel_configs: [{action: labeldrop, regex: '"+g.label()[:2]+".*'}]",
		"relabel_configs: [{source_labels: ["+g.label()+"], regex: a, target_label: "+g.label()+", replacement: b}]",
		"relabel_configs: [{source_labels: [__name__, "+g.label()+"], regex: '"+g.one(g.metrics...)+";(a|b)', action: "+g.one("drop", "keep")+"}]")
	return fmt.Sprintf("  - {name: %s, match: '%s', except: [%s], %s}\n", name, match, g.one("", "", "'"+plain.selector()+"'"), effect)
}
