package policy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cardguard/cardguard/series"
)

func mustParse(t testing.TB, text string) *Rules {
	t.Helper()
	rules, err := Parse(File{Name: "rules.yaml", Content: []byte(text)})
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func mustSeries(t testing.TB, text string) series.Labels {
	t.Helper()
	ls, err := ParseSeries(text)
	if err != nil {
		t.Fatal(err)
	}
	return ls
}

// show writes a plan on one line.
func show(plan *Plan) string {
	if plan.DroppedBy != nil {
		return "dropped by " + plan.DroppedBy.Name
	}
	words := []string{plan.Labels.String()}
	for _, rule := range plan.Rewrites {
		words = append(words, "via:"+rule.Name)
	}
	for _, name := range plan.Hidden {
		words = append(words, "hidden:"+name)
	}
	for _, dry := range plan.DryRuns {
		result := "dropped"
		if !dry.Dropped {
			result = dry.Labels.String()
		}
		words = append(words, "dry:"+dry.Rule.Name+"->"+result)
	}
	for _, b := range plan.Budgets {
		words = append(words, fmt.Sprintf("%s%v%v<=%d", b.Rule.Name, b.By, b.Values, b.Max))
	}
	return strings.Join(words, " ")
}

// expect takes series and their plans in turn. It plans them twice, so that
// remembered results are checked as well as fresh ones.
func expect(t *testing.T, p *Planner, seriesAndPlans ...string) {
	t.Helper()
	var plan Plan
	for range 2 {
		for i := 0; i < len(seriesAndPlans); i += 2 {
			ls := mustSeries(t, seriesAndPlans[i])
			before := ls.String()
			p.Plan(ls, &plan)
			if got, want := show(&plan), seriesAndPlans[i+1]; got != want {
				t.Errorf("%s\n got %s\nwant %s", before, got, want)
			}
			if ls.String() != before {
				t.Errorf("planning changed %s to %s", before, ls)
			}
		}
	}
}

func TestRewritesSeeTheResultOfThoseBefore(t *testing.T) {
	expect(t, mustParse(t, `
rewrites:
  - {name: too-early, match: new, drop: true, except: ['{keep="yes"}']}
  - {name: rename, match: old, relabel_configs: [{target_label: __name__, replacement: new}]}
  - {name: too-late, match: old, drop: true}
  - {name: no-id, match: '{__name__=~"ne."}', drop_labels: [id]}
limits:
  - {name: cap, match: new, max_series: 5}`).For(""),
		`old{id="1"}`, `new via:rename via:no-id hidden:__name__ hidden:id cap[][]<=5`,
		`new{id="1"}`, `dropped by too-early`,
		`new{keep="yes"}`, `new{keep="yes"} cap[][]<=5`,
		`other{id="1"}`, `other{id="1"}`)
}

func TestKeepLabels(t *testing.T) {
	rules, err := mustParse(t, `
rewrites:
  - {name: keep, except: [total], keep_labels: [job, route, __replica__]}
  - {name: none, match: total, keep_labels: []}`).WithReplicaLabels("__replica__")
	if err != nil {
		t.Fatal(err)
	}
	expect(t, rules.For(""),
		`m{a="1",job="j",route="/",z="2"}`, `m{job="j",route="/"} via:keep hidden:a hidden:z`,
		`m{job="j"}`, `m{job="j"}`,
		`h_bucket{a="1",le="1"}`, `h_bucket{le="1"} via:keep hidden:a`,
		`h_bucket{a="1",vmrange="1...2"}`, `h_bucket{vmrange="1...2"} via:keep hidden:a`,
		`s{a="1",quantile="0.5"}`, `s{quantile="0.5"} via:keep hidden:a`,
		`total{job="j"}`, `total via:none hidden:job`)
}

func TestDryRunsChangeNothingAndIncludeLaterRewrites(t *testing.T) {
	expect(t, mustParse(t, `
rewrites:
  - {name: try, drop_labels: [a], dry_run: true}
  - {name: try-drop, match: doomed, drop: true, dry_run: true}
  - {name: live, drop_labels: [b]}
  - {name: needs-a, match: 'strict{a=""}', drop: true}`).For(""),
		`m{a="1",b="2",c="3"}`, `m{a="1",c="3"} via:live hidden:b dry:try->m{c="3"}`,
		`m{c="3"}`, `m{c="3"}`,
		`doomed`, `doomed dry:try-drop->dropped`,
		`strict{a="1"}`, `strict{a="1"} dry:try->dropped`)
}

func TestLimitsCoverWholeHistogramsAndSummaries(t *testing.T) {
	for _, name := range []string{"rpc", "rpc_bucket", "rpc_sum", "rpc_count"} {
		p := mustParse(t, strings.ReplaceAll(`
limits:
  - {name: in, match: NAME, by: [__name__], max_series: 1, overrides: [{match: NAME, max_series: 7}]}
  - {name: out, except: [NAME], max_series: 2}
  - {name: not, match: '{__name__!="NAME"}', max_series: 3}`, "NAME", name)).For("")
		for _, part := range []string{`rpc_bucket{le="1"}`, `rpc_sum`, `rpc_count`, `rpc{quantile="0.5"}`} {
			expect(t, p, part, part+" in[rpc][]<=7")
		}
		expect(t, p, `rpc_total`, `rpc_total out[][]<=2 not[][]<=3`)
	}
	expect(t, mustParse(t, `
rewrites: [{name: literal, match: rpc, drop_labels: [a]}]
limits:
  - {name: part, match: rpc_count, max_series: 1}
  - {name: regex, match: '{__name__=~"rpc_sum"}', max_series: 2}`).For(""),
		`rpc`, `rpc`,
		`rpc{quantile="1"}`, `rpc{quantile="1"} part[][]<=1`,
		`rpc_count{a="1"}`, `rpc_count{a="1"} part[][]<=1`,
		`rpc_sum`, `rpc_sum part[][]<=1 regex[][]<=2`)
}

func TestValueLimitsComeFirstAndSpareUp(t *testing.T) {
	expect(t, mustParse(t, `
limits:
  - {name: series, by: [team], max_series: 9}
  - {name: values, labels: [a, b], max_values: 3}`).For(""),
		`m{a="1",b="2",team="x"}`, `m{a="1",b="2",team="x"} values[][1 2]<=3 series[x][]<=9`,
		`m{b="2"}`, `m{b="2"} values[][ 2]<=3 series[][]<=9`,
		`m`, `m series[][]<=9`,
		`m{a="__overflow__"}`, `m{a="__overflow__"} series[][]<=9`,
		`up{a="1"}`, `up{a="1"}`)
}

func TestFold(t *testing.T) {
	p := mustParse(t, `
limits:
  - {name: first, labels: [c], max_values: 1}
  - {name: paths, labels: [path, absent], max_values: 2, overflow: fold}
  - {name: again, labels: [path], max_values: 3}
  - {name: names, labels: [__name__], max_values: 4, overflow: fold}
  - {name: per-path, by: [path, __name__], max_series: 5}
  - {name: folded, match: __overflow__, max_series: 6}`).For("")
	offered := mustSeries(t, `m_bucket{c="x",le="1",path="/a"}`)
	var plan Plan
	p.Plan(offered, &plan)
	for _, want := range []string{
		`m_bucket{c="x",le="1",path="__overflow__"} first[][x]<=1 names[][m]<=4 per-path[__overflow__ m][]<=5`,
		`__overflow___bucket{c="x",le="1",path="__overflow__"} first[][x]<=1 per-path[__overflow__ __overflow__][]<=5 folded[][]<=6`,
	} {
		if p.Fold(&plan, 1); show(&plan) != want {
			t.Errorf("\n got %s\nwant %s", show(&plan), want)
		}
	}
	if offered.Get("path") != "/a" {
		t.Errorf("folding changed the offered labels to %s", offered)
	}
}

func TestTenantsAndOverrides(t *testing.T) {
	// The padding takes the list past what is scanned for each series.
	for _, padding := range []int{0, maxScannedOverrides} {
		rules := mustParse(t, `
rewrites: [{name: only-b, match: gone, drop: true, tenants: [b, ""]}]
limits:
  - {name: only-a, match: own, max_series: 4, tenants: [a]}
  - name: team
    by: [ns]
    max_series: 1
    overrides:
      - {match: '{ns="pay"}', tenants: [a], max_series: 20}
      - {match: '{ns=~"pay.*"}', max_series: 30}
      - {tenants: [b], max_series: 40}`+strings.Repeat("\n      - {match: '{ns=\"none\"}', max_series: 0}", padding))
		for tenant, want := range map[string][2]int{"a": {20, 1}, "b": {30, 40}, "c": {30, 1}} {
			p := rules.For(tenant)
			for i, ns := range []string{"pay", "web"} {
				ls := fmt.Sprintf(`m{ns=%q}`, ns)
				expect(t, p, ls, fmt.Sprintf("%s team[%s][]<=%d", ls, ns, want[i]))
				if got, ok := p.Max("team", []string{ns}); !ok || got != want[i] {
					t.Errorf("Max for %s of tenant %s = %d, %t", ns, tenant, got, ok)
				}
			}
		}
		expect(t, rules.For(""), `gone`, `dropped by only-b`, `own`, `own team[][]<=1`)
		expect(t, rules.For("a"), `gone`, `gone team[][]<=1`, `own`, `own only-a[][]<=4 team[][]<=1`)
		for _, name := range []string{"only-a", "only-b", "team", "unknown"} {
			if _, ok := rules.For("b").Max(name, nil); ok {
				t.Errorf("tenant b has a budget of %s without labels", name)
			}
		}
	}
}

func TestNoRewriteYieldsWhatCannotBeStoredOrSummed(t *testing.T) {
	expect(t, mustParse(t, `
rewrites:
  - {name: no-name, match: a, relabel_configs: [{source_labels: [new], target_label: __name__}]}
  - {name: empty-label, match: b, relabel_configs: [{action: labelmap, regex: 'x(.*)'}]}
  - {name: copy, match: kept, relabel_configs: [{source_labels: [quantile], target_label: p}]}
  - {name: no-bounds, drop_labels: [le, quantile, vmrange]}`).For(""),
		`a`, `dropped by no-name`,
		`a{new="c"}`, `c{new="c"} via:no-name hidden:__name__`,
		`b{x="1"}`, `dropped by empty-label`,
		`h_bucket{le="1"}`, `dropped by no-bounds`,
		`h_bucket{vmrange="1...2"}`, `dropped by no-bounds`,
		`h{quantile="0.5"}`, `dropped by no-bounds`,
		`h_count`, `h_count`,
		`gauge{le="1"}`, `gauge via:no-bounds hidden:le`,
		`kept{quantile="0.5"}`, `kept{p="0.5"} via:copy via:no-bounds hidden:quantile`)

	var plan Plan
	mustParse(t, `rewrites: [{name: twice, relabel_configs: [{action: lowercase, source_labels: [a, a], target_label: a}]}]`).For("").
		Plan(series.FromStrings("__name__", "m", "a", strings.Repeat("x", 9<<20)), &plan)
	if plan.DroppedBy == nil {
		t.Error("a value of 18 MiB was let through")
	}
}

func TestAutopilot(t *testing.T) {
	suggestion := Suggestion{Name: "autopilot:f1", Rules: mustParse(t, `
rewrites: [{name: own, match: '{__name__=~"m|h_sum|h_bucket|g_bucket"}', drop_labels: [id, le]}]
limits: [{name: own-2, match: paths, labels: [path], max_values: 5, overflow: fold}]`)}
	const files = "rewrites: [{name: file, drop_labels: [x]}]\nlimits: [{name: all, match: paths, max_series: 1}]\n"

	expect(t, mustParse(t, files).For("a", suggestion), `m{id="1"}`, `m{id="1"}`)
	expect(t, mustParse(t, files+"autopilot: {dry_run: true}").For("a", suggestion), `m{id="1"}`, `m{id="1"} dry:autopilot:f1->m`)

	rules := mustParse(t, files+`autopilot: {match: '{env!="test"}', except: ['{job="billing"}', h], tenants: [a]}`)
	expect(t, rules.For("b", suggestion), `m{id="1"}`, `m{id="1"}`)
	p := rules.For("a", suggestion)
	expect(t, p,
		`m{id="1",x="1"}`, `m via:file via:autopilot:f1 hidden:x`,
		`m{env="test",id="1"}`, `m{env="test",id="1"}`,
		`m{id="1",job="billing"}`, `m{id="1",job="billing"}`,
		`h_sum{id="1"}`, `h_sum{id="1"}`,
		`g_bucket{le="1"}`, `g_bucket{le="1"}`,
		`paths{path="/"}`, `paths{path="/"} autopilot:f1:2[][/]<=5 all[][]<=1`)
	if got, ok := p.Max("autopilot:f1:2", nil); got != 5 || !ok || len(p.Rules()) != 4 {
		t.Errorf("Max = %d, %t among %d rules", got, ok, len(p.Rules()))
	}
	expect(t, rules.For("a"), `m{id="1"}`, `m{id="1"}`)
}

func TestAutopilotDropsOnlyIfAllowed(t *testing.T) {
	suggestion := Suggestion{Name: "autopilot:f", Rules: mustParse(t, `
rewrites:
  - {name: a, match: gone, drop: true}
  - {name: b, drop_labels: [id, quantile]}
limits: [{name: c, match: m, max_series: 5}]`)}
	expect(t, mustParse(t, "autopilot: {}").For("", suggestion),
		`gone`, `gone`, `s{quantile="1"}`, `s{quantile="1"}`, `m{id="1"}`, `m via:autopilot:f:2`)
	expect(t, mustParse(t, "autopilot: {allow_drops: true}").For("", suggestion),
		`gone`, `dropped by autopilot:f`, `s{quantile="1"}`, `dropped by autopilot:f:2`,
		`m{id="1"}`, `m via:autopilot:f:2 autopilot:f:3[][]<=5`)
}

func TestReplicaLabelsAreOutOfReach(t *testing.T) {
	for _, rule := range []string{
		`rewrites: [{name: a, drop_labels: [replica]}]`,
		`rewrites: [{name: a, match: '{replica="1"}', drop: true}]`,
		`rewrites: [{name: a, relabel_configs: [{target_label: replica, replacement: x}]}]`,
		`rewrites: [{name: a, relabel_configs: [{source_labels: [replica], target_label: x}]}]`,
		`limits: [{name: a, by: [replica], max_series: 1}]`,
	} {
		_, err := mustParse(t, "\n"+rule).WithReplicaLabels("replica")
		if err == nil || !strings.HasPrefix(err.Error(), `rules.yaml:2: "replica" is a replica label`) {
			t.Errorf("%s: %v", rule, err)
		}
	}
	rules, err := mustParse(t, `rewrites: [{name: a, relabel_configs: [{action: labelmap, regex: 'x_(.*)'}]}]`).WithReplicaLabels("replica")
	if err != nil {
		t.Fatal(err)
	}
	expect(t, rules.For(""), `m{x_a="1",x_replica="2"}`, `m{a="1",x_a="1",x_replica="2"} via:a`)
}

func TestMergeAs(t *testing.T) {
	rules := mustParse(t, `merges: [{match: 'age{q="a"}', as: min}, {match: age, as: MAX}]`)
	for text, want := range map[string]string{`age{q="a"}`: "min true", `age`: "max true", `age_sum`: "counter false"} {
		if got := fmt.Sprint(rules.MergeAs(mustSeries(t, text))); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestUnchangedLabelsKeepTheirTerms(t *testing.T) {
	hasher := series.NewHasher(1)
	ls := mustSeries(t, `m{host="old",instance="a:9100"}`)
	for i := range ls {
		ls[i].Term = hasher.TermOf(&ls[i])
	}
	var plan Plan
	mustParse(t, mixedRules).For("").Plan(ls, &plan)
	if hasher.ID(plan.Labels) != hasher.ID(mustSeries(t, plan.Labels.String())) || plan.Labels[0].Term == 0 {
		t.Errorf("wrong terms in %#v", plan.Labels)
	}
}

func TestParseSeries(t *testing.T) {
	for text, want := range map[string]string{
		` up { b="2", a='1', c="" } `: `up{a="1",b="2"}`,
		`{"a.b","c d"="\x1b"}`:        `{"a.b","c d"="\x1b"}`,
		`up{a=~"1"}`:                  "selects many series",
		`up{a="1",a="2"}`:             "given twice",
		`up{a="\xff"}`:                "not a valid label",
		`{a="1"}`:                     "no metric name",
		`rate(up[1m])`:                "not a series",
		``:                            "not a series",
	} {
		ls, err := ParseSeries(text)
		if err == nil && ls.String() != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %s, %v; want %s", text, ls, err, want)
		}
	}
}
