package recommend

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/usage"
	"github.com/cardguard/cardguard/internal/usage/inventory"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// fleet is some series, and the rules that apply to them.
type fleet struct {
	*testing.T
	series []series.Labels
	budget int
	tenant Tenant
	opts   Options
}

func newFleet(t *testing.T) *fleet {
	f := &fleet{T: t, budget: 1 << 30, tenant: Tenant{Hasher: series.NewHasher(1), TeamLabel: "namespace"}}
	f.tenant.Rules = f.parse("# none")
	return f
}

func (f *fleet) parse(texts ...string) *policy.Rules {
	f.Helper()
	rules, err := policy.Parse(policy.File{Content: []byte(strings.Join(texts, "\n---\n"))})
	if err != nil {
		f.Fatalf("%v in\n%s", err, texts)
	}
	return rules
}

// add takes labels as name=value,value,… and adds every combination, with job="api" unless it is given.
func (f *fleet) add(metric string, labels ...string) {
	sets := [][]string{{series.NameLabel, metric}}
	if !slices.ContainsFunc(labels, func(l string) bool { return strings.HasPrefix(l, "job=") }) {
		labels = append(labels, "job=api")
	}
	for _, label := range labels {
		name, values, _ := strings.Cut(label, "=")
		var product [][]string
		for _, set := range sets {
			for value := range strings.SplitSeq(values, ",") {
				product = append(product, append(slices.Clip(set), name, value))
			}
		}
		sets = product
	}
	for _, set := range sets {
		f.series = append(f.series, series.FromStrings(set...))
	}
}

func many(name string, n int) string {
	values := make([]string, n)
	for i := range values {
		values[i] = fmt.Sprint(name, i)
	}
	return name + "=" + strings.Join(values, ",")
}

func (f *fleet) advise(exprs ...string) report.Recommendations {
	f.Helper()
	account := memory.NewBudget(1 << 40).NewAccount(memory.Cache)
	sample, sizes, hasher := inventory.New(f.budget, account), map[string]int{}, f.tenant.Hasher
	for _, ls := range f.series {
		for i := range ls {
			ls[i].Term = hasher.TermOf(&ls[i])
		}
		sizes[ls.Metric()]++
		sample.ObserveLabels(hasher, ls)
	}
	var queries []usage.Query
	for _, expr := range exprs {
		queries = append(queries, usage.Query{Name: expr, Expr: expr})
	}
	f.tenant.Metrics, f.tenant.TypeOf = sample.Snapshot(), usage.TypesIn(metrictype.NewTable(account))
	f.tenant.Offered = func(m inventory.Metric) int { return sizes[m.Name] }
	advice, err := Advise(usage.Analyze(queries, nil), f.tenant, f.opts)
	if err != nil {
		f.Fatal(err)
	}
	return advice
}

// left counts for each metric the series that rules leave.
func (f *fleet) left(texts ...string) (byMetric map[string]int, total int) {
	planner, seen, byMetric := f.parse(texts...).For(f.tenant.Name), map[series.ID]bool{}, map[string]int{}
	var plan policy.Plan
	for _, ls := range f.series {
		if planner.Plan(ls, &plan); plan.DroppedBy == nil && !seen[f.tenant.Hasher.ID(plan.Labels)] {
			seen[f.tenant.Hasher.ID(plan.Labels)] = true
			byMetric[plan.Labels.Metric()]++
		}
	}
	return byMetric, len(seen)
}

func (f *fleet) expect(advice report.Recommendations, want string, others ...string) {
	f.Helper()
	left, total := f.left(append(others, advice.Rules)...)
	if got := strings.Trim(fmt.Sprint(left)[3:], "[]"); got != want || total != advice.Series-advice.SeriesSaved {
		f.Errorf("left %s of a predicted %d, want %s, under\n%s", got, advice.Series-advice.SeriesSaved, want, advice.Rules)
	}
}

func TestTheFileIsFitForReview(t *testing.T) {
	f := newFleet(t)
	f.add("up", many("pod", 4))
	f.add("requests_total", many("pod", 4), "route=/a,/b", "code=200,500")
	f.add("lag_seconds", many("pod", 4))
	f.add("phase", many("pod", 4), "phase=Running,Pending")
	f.add("gc_seconds_sum", many("pod", 4))
	f.add("gc_seconds_count", many("pod", 4))
	queries := []string{`sum by (route) (rate(requests_total[5m]))`, `max(lag_seconds)`, `phase{phase="Pending"}`}
	const want = `# Written by cardguard recommend. These rules save 29 of 40 series,
# and change the answer of no query that it was given (3 in all).
rewrites:
  # Saves 14 of 16 series. 1 query reads this metric, and can do without these labels: code, pod.
  #   sum by (route) (rate(requests_total[5m]))
  - name: recommended/merge/requests_total
    match: requests_total
    keep_labels: [cluster, job, route]

  # Saves 8 of 8 series. No query reads these 2 metrics.
  - name: recommended/unread/gc_seconds
    match: '{__name__=~"gc_seconds_count|gc_seconds_sum"}'
    drop: true

  # Saves 4 of 4 series. 1 query reads this metric, but only other series of it.
  #   phase{phase="Pending"}
  - name: recommended/drop/phase
    match: phase
    except:
      - 'phase{phase="Pending"}'
    drop: true

  # Saves 3 of 4 series. 1 query reads this metric, and can do without these labels: pod.
  #   max(lag_seconds)
  - name: recommended/merge/lag_seconds
    match: lag_seconds
    keep_labels: [cluster, job]

# How the queries combine these metrics.
merges:
  - match: lag_seconds
    as: max
`
	if got := f.advise(queries...).Rules; got != want {
		t.Errorf("got\n%s", got)
	}

	slices.Reverse(f.series)
	slices.Reverse(queries)
	for _, f.tenant.Secret = range []bool{false, true} {
		f.tenant.Rules = f.parse(want)
		if again := f.advise(queries...); again.Rules != want || again.AlreadySaved != 29 {
			t.Errorf("with the rules enforced, %d are saved already, and a second run gives\n%s", again.AlreadySaved, again.Rules)
		}
	}

	f.tenant.Rules, f.opts = f.parse("# none"), Options{MinSaving: 5, Keep: []string{`{pod="pod0"}`}, KeepLabels: []string{"code"}}
	f.expect(f.advise(queries...), "gc_seconds_count:4 gc_seconds_sum:4 lag_seconds:4 phase:8 requests_total:8 up:4")
	f.opts = Options{DryRun: true}
	if _, left := f.left(f.advise(queries...).Rules); left != 40 {
		t.Errorf("dry runs leave %d series", left)
	}
}

func TestWhenInDoubtItKeeps(t *testing.T) {
	for name, c := range map[string]struct {
		add     [][]string
		queries []string
		left    string
	}{
		"one raw use pins only its series": {[][]string{{"x_total", many("pod", 5), "code=200,500"}}, []string{`sum(rate(x_total[5m]))`, `x_total{code="500"}`}, "x_total:6"},
		"two ways of merging":              {[][]string{{"x", many("pod", 5)}}, []string{`sum(x)`, `max(x)`}, "x:5"},
		"a counter's own value":            {[][]string{{"x_total", many("pod", 5)}}, []string{`sum(x_total)`}, "x_total:5"},
		"a rate of what may be a gauge":    {[][]string{{"x", many("pod", 5)}}, []string{`sum(rate(x[5m]))`}, "x:5"},
		"quantiles":                        {[][]string{{"x", many("pod", 5), "quantile=0.5,0.9"}}, []string{`max(x)`}, "x:10"},
		"a label that the query sets":      {[][]string{{"x", many("pod", 5), "node=a,b"}}, []string{`sum by (node) (x * on (job) group_left (node) y)`}, "x:10"},
		"a variable for the metric":        {[][]string{{"x", many("pod", 5)}, {"y", "job=db"}}, []string{`sum($m{job="api"})`}, "x:5"},
		"a histogram that is converted":    {[][]string{{"x", many("pod", 5)}}, []string{`sum by (le) (rate(x_bucket[5m]))`}, "x:5"},
		"a scrape without target labels":   {[][]string{{"x", "job=", "path=a,b"}}, []string{`x{job="api", instance="a"}`}, "x:2"},
		"a label that the storage adds":    {[][]string{{"x", "path=a,b"}}, []string{`x{tenant_id="shop", path="a"}`}, "x:1"},
		"a job that only one metric has":   {[][]string{{"up"}, {"x", many("pod", 5)}, {"y", "job=batch", many("pod", 5)}}, []string{`label_values(job)`}, "up:1 y:1"},
		"histograms with different buckets": {
			[][]string{{"x_bucket", "pod=a", "le=1,+Inf"}, {"x_bucket", "pod=b", "le=2,+Inf"}}, []string{`sum by (le) (rate(x_bucket[5m]))`}, "x_bucket:4",
		},
		"hostile names": {
			[][]string{{"a'b\n#\u2028.*", "no=1,2"}, {"null", "x y\n=1,2", "yes=1,2"}, {"on"}}, []string{"sum by (\"x y\\n\") ({\"null\", yes!=\"'\\n\"})\n"}, "null:2",
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			for _, metric := range c.add {
				f.add(metric[0], metric[1:]...)
			}
			f.expect(f.advise(c.queries...), c.left)
		})
	}
}

func TestWhatComesLaterIsNotLost(t *testing.T) {
	f := newFleet(t)
	f.add("old", many("pod", 3), "region=eu")
	f.add("x_total", many("pod", 3), "region=eu")
	advice := f.advise(`sum(rate(x_total[5m]))`)
	f.add("old_and_new", "region=eu")
	// Another guard, with the same rules, must not write the same merged series.
	f.add("x_total", many("pod", 3), "region=us")
	if left, _ := f.left(advice.Rules); left["old_and_new"] != 1 || left["x_total"] != 2 {
		t.Errorf("left %v under\n%s", left, advice.Rules)
	}
}

func TestAdviceIsAboutWhatOtherRulesLeave(t *testing.T) {
	const others = `{rewrites: [{name: a, drop_labels: [user]}, {name: b, match: debug, drop: true}], limits: [{name: c, by: [namespace], max_series: 100}]}`
	f := newFleet(t)
	f.tenant.Name, f.tenant.Scoped, f.tenant.Rules = "shop", true, f.parse(others)
	f.add("debug", many("pod", 9))
	f.add("x_total", many("user", 10), many("pod", 3), "namespace=a,b")
	advice := f.advise(`sum(rate(x_total[5m]))`)
	f.expect(advice, "x_total:2", others)
	if advice.SeriesSaved != 4 || advice.SavedByTeam["a"] != 2 || !strings.Contains(advice.Rules, "tenants: [shop]") {
		t.Errorf("%+v", advice)
	}
}

func TestAStrangersQueriesCannotSpellOutRemovedValues(t *testing.T) {
	for _, rule := range []string{"name: mine, drop_labels: [user]", "name: recommended/a, drop_labels: [user]", "name: recommended/a, drop: true"} {
		f := newFleet(t)
		f.tenant.Rules, f.tenant.Secret = f.parse("rewrites: [{"+rule+"}]"), true
		f.add("x", "user=alice,anna,bob")
		right, wrong := f.advise(`x{user=~"a.*"}`), f.advise(`x{user=~"z.*"}`)
		if right.SeriesSaved != wrong.SeriesSaved || strings.Contains(fmt.Sprint(right), "alice") {
			t.Errorf("under %s, a right guess saves %d and a wrong one %d", rule, right.SeriesSaved, wrong.SeriesSaved)
		}
	}
}

func TestASampleGivesTheSavingWithinFivePercent(t *testing.T) {
	for name, build := range map[string]func(f *fleet) (queries []string){
		"pods and buckets": func(f *fleet) []string {
			f.add("x_bucket", many("pod", 40), many("route", 60), many("le", 10), "code=2,4,5")
			return []string{`sum by (le, route) (rate(x_bucket{code!="2"}[5m]))`}
		},
		"pairs": func(f *fleet) []string {
			f.add("x_total", many("id", 40_000), "side=a,b")
			return []string{`sum by (id) (rate(x_total[5m]))`}
		},
		"uneven groups": func(f *fleet) []string {
			for i := range 300 {
				f.add("x_total", fmt.Sprint("app=", i), many("pod", 1+2000/(i+1)), many("code", 6))
			}
			return []string{`sum by (app, code) (rate(x_total[5m]))`}
		},
		"many metrics": func(f *fleet) (queries []string) {
			for i := range 120 {
				f.add(fmt.Sprintf("m%d_total", i), many("pod", 2+i%30), many("path", 40))
				queries = append(queries, fmt.Sprintf([]string{`sum by (path) (rate(m%d_total[5m]))`, `m%d_total{pod="pod0"}`, `other%d`}[i%3], i))
			}
			return queries
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.budget = 1 << 20
			advice := f.advise(build(f)...)
			_, left := f.left(advice.Rules)
			if saved := len(f.series) - left; advice.Exact || math.Abs(float64(advice.SeriesSaved-saved)) > 0.05*float64(saved) || saved < len(f.series)/3 {
				t.Errorf("predicted %d (exact: %t), and %d of %d are saved", advice.SeriesSaved, advice.Exact, saved, len(f.series))
			}
		})
	}
}
