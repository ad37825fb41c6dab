package analyze

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/cardguard/cardguard/internal/cli/fetch"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

func optionsFor(t rapid.TB, rules string) Options {
	t.Helper()
	parsed, err := policy.Parse(policy.File{Name: "rules", Content: []byte(rules + "\n")})
	if err != nil {
		t.Fatal(err)
	}
	return Options{Rules: parsed, ReplicaLabels: []string{"replica"}, Progress: func(string, int) {}}
}

// bodyOf makes a body of series that are separated by spaces.
func bodyOf(all string) fetch.Body {
	return fetch.Body{Name: "body", Text: strings.Join(strings.Fields(all), " 1\n") + " 1\n"}
}

func run(t rapid.TB, opts Options, all string) *Analysis {
	t.Helper()
	a, err := Run(opts, bodyOf(all))
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func summary(a *Analysis) string {
	r := a.Report(10)
	text := fmt.Sprintf("%d->%d exceeded=%v", r.OfferedSeries, r.ForwardedSeries, a.Exceeded())
	for _, rule := range r.Rules {
		text += fmt.Sprintf("; %s saved=%d dropped=%d merged=%d", rule.Name, rule.SeriesSaved, rule.DroppedSamples, rule.MergedSamples)
		for _, b := range rule.Budgets {
			text += fmt.Sprintf(" %d/%d", b.Used, b.Max)
		}
	}
	return text
}

func TestRulesNameSummedGaugesAndGuessedTypes(t *testing.T) {
	body := "# TYPE sessions gauge\nsessions{a=\"1\"} 1\n# TYPE sent counter\nsent{a=\"1\"} 1\njobs_count{a=\"1\"} 1\n"
	a, err := Run(optionsFor(t, `rewrites: [{name: r, drop_labels: [a]}]`), fetch.Body{Name: "body", Text: body})
	if err != nil {
		t.Fatal(err)
	}
	if r := a.Report(10).Rules[0]; !slices.Equal(r.SummedGauges, []string{"sessions"}) || !slices.Equal(r.GuessedTypes, []string{"jobs_count"}) {
		t.Errorf("it adds up %v, and guesses %v", r.SummedGauges, r.GuessedTypes)
	}
}

func TestWhatRulesDo(t *testing.T) {
	const histograms = `h_bucket{a="1",le="1"} h_bucket{a="1",le="+Inf"} h_bucket{a="2",le="1"} h_bucket{a="2",le="+Inf"}
		other h_sum{a="1"} h_sum{a="2"} h_count{a="1"} h_count{a="2"}`
	const paths = `m{p="1",x="1"} m{p="2",x="1"} m{p="3",x="1"} m{p="1",x="2"} m{p="4",x="1"} m`
	for _, c := range []struct{ name, rules, series, want string }{
		{"replicas and repeats count once", ``, `m{replica="a"} m{replica="b"} m m{a=""} n`, `2->2 exceeded=[]`},
		{"a merge with an untouched series", `rewrites: [{name: r, drop_labels: [a]}]`,
			`m m{a="1"} m{a="2"} n{a="1"} n o{a="1"}`, `6->3 exceeded=[]; r saved=3 dropped=0 merged=5`},
		{"quantiles are not merged", `rewrites: [{name: r, drop_labels: [a]}]`,
			`s{a="1",quantile="1"} s{a="2",quantile="1"} s{a="3",quantile="1"} s_sum{a="1"} s_sum{a="2"}`,
			`5->1 exceeded=[]; r saved=4 dropped=3 merged=2`},
		{"a limit that is just met", `limits: [{name: l, match: h, max_series: 8}]`, histograms,
			`9->9 exceeded=[]; l saved=0 dropped=0 merged=0 8/8`},
		{"a scattered histogram is refused whole", `limits: [{name: l, max_series: 7}]`, histograms,
			`9->5 exceeded=[l]; l saved=4 dropped=4 merged=0 5/7`},
		{"a limit counts merged series", "rewrites: [{name: r, drop_labels: [a]}]\nlimits: [{name: l, max_series: 5}]", histograms,
			`9->5 exceeded=[]; r saved=4 dropped=0 merged=8; l saved=0 dropped=0 merged=0 5/5`},
		{"up is never refused", `limits: [{name: l, max_series: 0}]`, `up m`, `2->1 exceeded=[l]; l saved=1 dropped=1 merged=0 0/0`},
		{"a refused series takes no room", `limits: [{name: all, max_series: 2}, {name: l, by: [__name__], max_series: 1}]`,
			`m{a="1"} m{a="2"} n`, `3->2 exceeded=[l]; l saved=1 dropped=1 merged=0 1/1 1/1; all saved=0 dropped=0 merged=0 2/2`},
		{"values", `limits: [{name: l, labels: [p], max_values: 1}]`, paths, `6->3 exceeded=[l]; l saved=3 dropped=3 merged=0 1/1`},
		{"a fold", `limits: [{name: l, labels: [p], max_values: 1, overflow: fold}]`, paths,
			`6->4 exceeded=[l]; l saved=2 dropped=0 merged=3 1/1`},
		{"a fold as a dry run", `limits: [{name: l, labels: [p], max_values: 1, overflow: fold, dry_run: true}]`, paths,
			`6->6 exceeded=[]; l saved=2 dropped=0 merged=3 4/1`},
	} {
		if got := summary(run(t, optionsFor(t, c.rules), c.series)); got != c.want {
			t.Errorf("%s\n got %s\nwant %s", c.name, got, c.want)
		}
	}
}

var (
	someSeries = rapid.Custom(func(t *rapid.T) string {
		value := rapid.SampledFrom([]string{"", "1", "2", "3"})
		own := fmt.Sprintf(`a=%q,b=%q}`, value.Draw(t, "a"), value.Draw(t, "b"))
		shape := rapid.SampledFrom([]string{`m{%`, `n{%`, `h_bucket{le="1",% h_bucket{le="2",% h_count{%`, `s{quantile="1",% s_sum{%`})
		return strings.ReplaceAll(shape.Draw(t, "shape"), "%", own)
	})
	someRule = rapid.SampledFrom([]string{
		`rewrites: [{name: NAME, drop_labels: [a]}]`,
		`rewrites: [{name: NAME, match: '{b="1"}', drop: true}]`,
		`rewrites: [{name: NAME, relabel_configs: [{source_labels: [a], regex: '[12]', target_label: a, replacement: '3'}]}]`,
		`limits: [{name: NAME, max_series: 9}]`,
		`limits: [{name: NAME, by: [__name__], max_series: 4}]`,
		`limits: [{name: NAME, labels: [a, b], max_values: 3}]`,
		`limits: [{name: NAME, labels: [b], max_values: 1, overflow: fold}]`,
	})
)

func TestEverySeriesIsForwardedOrSavedByOneRule(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var rules []string
		for i, rule := range rapid.SliceOfN(someRule, 1, 4).Draw(t, "rules") {
			rules = append(rules, strings.Replace(rule, "NAME", fmt.Sprint("r", i), 1))
		}
		all := strings.Join(rapid.SliceOfN(someSeries, 1, 60).Draw(t, "series"), " ")
		r := run(t, optionsFor(t, strings.Join(rules, "\n---\n")), all).Report(math.MaxInt)
		left := r.OfferedSeries
		for _, rule := range r.Rules {
			left -= rule.SeriesSaved
			if i := slices.IndexFunc(rule.Budgets, func(b report.Budget) bool { return b.Used > b.Max }); i >= 0 {
				t.Fatalf("%s is over: %v", rule.Name, rule.Budgets[i])
			}
		}
		if distinct := slices.Compact(slices.Sorted(strings.FieldsSeq(all))); r.OfferedSeries != len(distinct) || left != r.ForwardedSeries {
			t.Fatalf("of %d series: %+v", len(distinct), r)
		}
	})
}

func TestADryRunSavesWhatTheRuleThenDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rule := someRule.Draw(t, "rule")
		all := strings.Join(rapid.SliceOfN(someSeries, 1, 60).Draw(t, "series"), " ")
		live := run(t, optionsFor(t, rule), all).Report(1).Rules[0]
		r := run(t, optionsFor(t, strings.Replace(rule, "NAME", "NAME, dry_run: true", 1)), all).Report(1)
		dry := r.Rules[0]
		if r.ForwardedSeries != r.OfferedSeries || dry.SeriesSaved != live.SeriesSaved ||
			dry.DroppedSamples != live.DroppedSamples || dry.MergedSamples != live.MergedSamples {
			t.Fatalf("\n dry %+v\nlive %+v", dry, live)
		}
	})
}

func TestWarnings(t *testing.T) {
	got := run(t, optionsFor(t, `
rewrites:
  - {name: works, drop_labels: [a]}
  - {name: idle, match: nothing, drop: true}
  - {name: then-drops, match: m, drop: true}
limits:
  - {name: try, max_series: 0, dry_run: true}
  - {name: theirs, max_series: 0, tenants: [other]}`), `m{a="1"} n n`).Report(10).Warnings
	for i, want := range []string{"counts once: 1", `"idle" matched nothing`, `"try" would be exceeded`, "other tenants (see --tenant): 1"} {
		if len(got) != 4 || !strings.Contains(got[i], want) {
			t.Errorf("no %s in %q", want, got)
		}
	}
}

func TestLabelsOfAMetric(t *testing.T) {
	opts := optionsFor(t, `rewrites: [{name: r, drop_labels: [user]}]`)
	opts.Metric, opts.Labels = "m", series.FromStrings("job", "api")
	a := run(t, opts, `m{code="200",user="a"} n{code="1"} m{code="200",user="b"} m{code="500",user="c"} m{code="200"} m{job="own"}`)
	want := report.MetricDetail{
		Metric: report.Metric{Name: "m", OfferedSeries: 5, ForwardedSeries: 3},
		Labels: []report.Label{
			{Name: "user", Values: 3, SeriesWithout: 3, Hidden: true, TopValues: []report.Value{}},
			{Name: "code", Values: 2, SeriesWithout: 5, TopValues: []report.Value{{Value: "200", Series: 3}, {Value: "500", Series: 1}}},
			{Name: "exported_job", Values: 1, SeriesWithout: 5, TopValues: []report.Value{{Value: "own", Series: 1}}},
			{Name: "job", Values: 1, SeriesWithout: 5, TopValues: []report.Value{{Value: "api", Series: 5}}},
		},
	}
	if got := a.Metric(10); !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
	widest := a.WidestLabels([]report.Metric{{Name: "m"}}, 3)
	if want := map[string][]report.Label{"m": {{Name: "user", Values: 3}, {Name: "code", Values: 2}}}; !reflect.DeepEqual(widest, want) {
		t.Errorf("got %+v", widest)
	}
}

func TestBaselines(t *testing.T) {
	opts := optionsFor(t, "")
	now := run(t, opts, `m{a="1"} m{a="3"} m{a="4"} n fresh{a="1"}`)
	for text, want := range map[string]string{
		bodyOf(`m{a="1"} m{a="2"} n`).Text: "{{ 3 5} [{fresh 0 1} {m 2 3}] [{m a 2}]}",
		// These reports leave a metric out, so that "fresh" may not be new.
		`{"offered_series": 3, "metrics": [{"name": "m", "offered_series": 2}]}`:           "{{ 3 5} [{m 2 3}] []}",
		`{"data": {"offered_series": 3, "metrics": [{"name": "m", "offered_series": 2}]}}`: "{{ 3 5} [{m 2 3}] []}",
	} {
		baseline, err := ReadBaseline(opts, fetch.Body{Text: text})
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(now.Compare(baseline, 10)); got != want {
			t.Errorf("%s\n got %s\nwant %s", text, got, want)
		}
	}
	for _, text := range []string{`{}`, `[1]`, `null`, `{"data": {"name": "m", "offered_series": 3, "labels": []}}`, `{"offered_series": 3,`, ``} {
		if _, err := ReadBaseline(opts, fetch.Body{Text: text}); err == nil {
			t.Errorf("%q passed for a baseline", text)
		}
	}
}

func TestGrowthOfExactlyTheMaximumIsAllowed(t *testing.T) {
	for text, most := range map[string]int{"10%": 1100, "0.7%": 1007, "0": 1000, "010 %": 1100} {
		allowed, err := ParseGrowth(text)
		if err != nil || (Change{Before: 1000, Now: most}).Exceeds(allowed) || !(Change{Before: 1000, Now: most + 1}).Exceeds(allowed) {
			t.Errorf("%s doesn't end at %d: %v", text, most, err)
		}
	}
	for _, text := range []string{"10", "0.1", "-1%", "1,5%", ""} {
		if _, err := ParseGrowth(text); err == nil {
			t.Errorf("%q passed for a percentage", text)
		}
	}
}
