package usage

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/policy"
)

// describe gives each selector with how it may be merged, and the labels that must stay.
func describe(q Query) string {
	set := Analyze([]Query{q}, []string{"__replica__"})
	var parts []string
	for _, read := range set.reads {
		need := fmt.Sprint(read.Merge, read.Labels.Names)
		if read.IsWhole() {
			need = "whole"
		} else if read.Labels.AllBut {
			need = fmt.Sprint(read.Merge, " but ", read.Labels.Names)
		}
		parts = append(parts, read.Selector.String()+" "+need)
	}
	if len(set.Doubts) > 0 {
		parts = append(parts, "doubt")
	}
	return strings.Join(parts, "; ")
}

func TestWhatAQueryNeeds(t *testing.T) {
	for expr, want := range map[string]string{
		`x`:                `x whole`,
		`sum(x)`:           `x sum []`,
		`max by (a) (x)`:   `x max [a]`,
		`max(-x)`:          `x whole`,
		`avg by (a) (x)`:   `x whole`,
		`count(x)`:         `x whole`,
		`sum(x > 1)`:       `x whole`,
		`sum(x / 0)`:       `x whole`,
		`max(rate(x[5m]))`: `x whole`,

		`sum by (a) (8 * rate(x{b="1"}[5m] offset 1h))`:   `x{b="1"} counter [a b]`,
		`sum without (a) (increase(x[5m]))`:               `x counter but [a]`,
		`sum by (a) (sum by (a, b) (x))`:                  `x sum [a]`,
		`sum by (a) (max by (a, b) (x))`:                  `x max [a b]`,
		`count(count by (cpu) (x))`:                       `x any [cpu]`,
		`sum(max_over_time(x[5m]))`:                       `x whole`,
		`max_over_time(sum(rate(x[5m]))[1h:])`:            `x counter []`,
		`sum(rate({__name__=~"x|y"}[5m]))`:                `{__name__=~"x|y"} whole`,
		`sum(x{quantile="0.5"})`:                          `x{quantile="0.5"} whole`,
		`sum(x{__replica__="a", b=~".*"})`:                `x sum [__replica__]`,
		`sum(irate(x[5m]))`:                               `x counter [container namespace pod]; x{pod=""} whole; x{container=""} whole`,
		`sum by (n) (x * on (p) group_left (n) y)`:        `x sum [n p]; y whole`,
		`sum(x / on (p) group_left y)`:                    `x whole; y whole`,
		`sum(rate(x[5m]) + rate(y[5m]))`:                  `x whole; y whole`,
		`sum(x and on (p) y)`:                             `x sum [p]; y any [p]`,
		`x{p!=""} / on (p) sum by (p) (y)`:                `x{p!=""} whole; y{p!=""} sum [p]`,
		`x unless on (p) y{p="1"}`:                        `x whole; y{p="1"} any [p]`,
		`sum by (b) (label_replace(x, "b", "", "a", ""))`: `x sum [a b]`,
		`absent(x{job="a"})`:                              `x{job="a"} any [job]`,
		`info(x, {__name__="y_info"})`:                    `x whole; target_info whole; y_info whole`,

		`sum(rate(x{a="$a", b=~"${b:regex}", c="[[c]]"}[$__rate_interval] offset $d))`: `x counter [a b c]`,
		`topk($n, sum by (a) (x)) > $threshold`:                                        `x sum [a]`,
		`histogram_quantile(0.$q, sum by (le) (rate(x[${__range_s}s:$step])))`:         `x whole`,
		`sum by ($group) (x)`:                  `x whole`,
		`sum(x{$label="a"})`:                   `x whole`,
		`sum(x{job="{{ .Values.job }}"})`:      `x sum [job]`,
		`sum(rate(node_${what}_total[5m]))`:    `{__name__=~"node_.*_total"} whole; doubt`,
		`sum($metric{job="a"})`:                `{job="a"} whole; doubt`,
		`sum(x) / $other`:                      `x whole; {} whole; doubt`,
		`{__name__=~"go_$x"}`:                  `{__name__=~"go_.*"} whole; doubt`,
		`label_values(x{a="1", b="$b"}, c)`:    `x{a="1"} any [a b c]`,
		`label_values(namespace)`:              `{namespace!=""} any [namespace]`,
		`query_result(topk(5, sum by (a)(x)))`: `x sum [a]`,
		`label_names(x)`:                       `x whole`,
		`metrics(cpu)`:                         `{__name__=~".*(?:cpu).*"} any []`,
	} {
		if got := describe(Query{Expr: expr, Numbers: []string{"threshold"}}); got != want {
			t.Errorf("%s\nneeds %s\n  not %s", expr, got, want)
		}
	}
}

func TestAQueryThatDoesNotParseKeepsAllThatItMightRead(t *testing.T) {
	for expr, readsAnyName := range map[string]bool{
		`sum(rate(a.b[5m]) + c{job="x"`:                     false,
		`rollup_rate(c{$filter}[$i]) by ($g) default a.b`:   false,
		`$aggregate(c) offset $d + a\.b "`:                  false,
		`$aggregate by ($g) (c + a.b)`:                      false,
		`{__name__=~"a.b|c"} keep_metric_names`:             false,
		`sum({job="x", $filter})`:                           true,
		`a.b * on (p) group_left {job="x"} limit 5`:         true,
		`sum {__name__=~".+"}`:                              true,
		`sum($metric) limit 5`:                              true,
		`sum({{ .Metric }})`:                                true,
		strings.Repeat("(", 100_000) + `c + {"a.b"} + a.b `: false,
	} {
		set := Analyze([]Query{{Expr: expr}}, nil)
		if len(set.Doubts) != 1 || len(set.Reads("c")) == 0 || len(set.Reads("a.b")) == 0 || len(set.Reads("other")) > 0 != readsAnyName {
			t.Errorf("%.80s needs %.300s", expr, describe(Query{Expr: expr}))
		}
	}
}

func TestConflicts(t *testing.T) {
	const perRoute = `sum by (route) (rate(requests_total{job="api", code!="200"}[5m]))`
	for _, c := range []struct{ query, rule, want string }{
		{perRoute, `match: requests_total, drop: true`, "drops series of requests_total"},
		{perRoute, `match: 'requests_total{job="db"}', drop: true`, ""},
		{perRoute, `except: ['{job=~"api|web"}'], drop: true`, ""},
		{perRoute, `match: '{__name__=~"go_.*"}', drop: true`, ""},
		{perRoute, `drop_labels: [pod]`, ""},
		{perRoute, `drop_labels: [route]`, "the label route"},
		{perRoute, `keep_labels: [job, route]`, "the label code of requests_total, by which the query leaves series out"},
		{perRoute, `match: '{code!="200"}', keep_labels: [job, route]`, ""},
		{perRoute, `relabel_configs: [{action: labeldrop, regex: "pod_.*"}]`, ""},
		{perRoute, `relabel_configs: [{action: drop, source_labels: [__name__, le], regex: "(a|b)_bucket;1"}]`, ""},
		{perRoute, `relabel_configs: [{action: drop, source_labels: [__name__, pod], regex: "(req.*|b);1"}]`, "drops"},
		{perRoute, `relabel_configs: [{source_labels: [route], regex: "/a/.*", target_label: route, replacement: /a}]`, "the label route"},
		{perRoute, `match: requests_total, relabel_configs: [{target_label: __name__, replacement: calls_total}]`, "renames"},
		{`{__name__=~"node_.*"}`, `match: '{__name__=~"go_.*"}', drop: true`, ""},
		{`avg(memory_bytes)`, `drop_labels: [pod]`, "as they are"},
		{`max(memory_bytes)`, `drop_labels: [pod]`, "merges memory_bytes as sum, where the query needs max"},
		{`max(lag_seconds)`, `drop_labels: [pod]`, ""},
		{`sum(requests_total)`, `drop_labels: [pod]`, "as counter, where the query needs sum"},
		{`sum by (le) (rate(x_bucket[5m]))`, `match: '{le!="1"}', drop_labels: [pod]`, "only some buckets"},
		{`label_values(job)`, `match: x, drop: true`, ""},
	} {
		rules, err := policy.Parse(policy.File{Content: fmt.Appendf(nil, "rewrites: [{name: a, %s}]\nmerges: [{match: lag_seconds, as: max}]", c.rule)})
		if err != nil {
			t.Fatal(err)
		}
		var got string
		types := metrictype.NewTable(memory.NewBudget(1 << 30).NewAccount(memory.Cache))
		for _, conflict := range Analyze([]Query{{Expr: c.query}}, nil).Conflicts(rules.All(), TypesIn(types), rules) {
			got += conflict.Reason
		}
		if !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s under %s: %q, want %q", c.query, c.rule, got, c.want)
		}
	}
}

func FuzzAnalyze(f *testing.F) {
	for _, expr := range []string{
		`sum by ($a) (rate(x{b=~"$c"}[$d] offset $e)) * on (f) group_left (g) y`, `label_values(x{a="b"}, c)`, `label_join(x, "a", ",", ("b"))`,
		`metrics($x)`, `topk($n, {"a.b"})`, `info(x, {a="b"})`, `sum(x{`,
	} {
		f.Add(expr)
	}
	f.Fuzz(func(t *testing.T, expr string) {
		for _, read := range Analyze([]Query{{Expr: expr}}, nil).reads {
			if text := read.Selector.String(); len(read.Selector) > 0 {
				if _, err := promql.ParseMetricSelector(text); err != nil {
					t.Errorf("%q has the selector %s: %v", expr, text, err)
				}
			}
		}
	})
}
