package policy

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/cardguard/cardguard/series"
)

func TestEntriesThatCanNeverApplyAreNamed(t *testing.T) {
	limit := func(keys string, overrides ...string) string {
		return "limits:\n- {name: a, by: [ns, __name__], max_series: 1, " + keys + " overrides: [\n  {max_series: 2, " +
			strings.Join(overrides, "},\n  {max_series: 3, ") + "}]}"
	}
	const team, team07 = `match: '{ns=~"team.*"}'`, `match: '{ns="team07"}'`
	for text, want := range map[string]string{
		limit("", team, team07):                                    `4: warning: this override of "a" can never apply: the one at rules.yaml:3 comes first`,
		limit("", team, `match: '{ns=~"team07|team08"}'`):          "4: ",
		limit("", team, `match: '{ns=~"team-a.+"}'`):               "4: ",
		limit("", team07, team07):                                  "4: ",
		limit("", `match: '{ns!=""}'`, team):                       "4: ",
		limit("", "tenants: [a, b]", team+", tenants: [b]"):        "4: ",
		limit("", "match: rpc", `match: 'rpc{ns="x"}'`):            "4: ",
		limit("", `match: '{__name__=~"rpc.*"}'`, "match: rpc_ms"): "4: ",
		limit("tenants: [a],", "tenants: [b]"):                     "3: warning: this override of \"a\" can never apply: the limit is not for",
		limit(team+",", `match: '{ns="web"}'`):                     "3: warning: this override of \"a\" can never apply: the limit's own match",
		limit(`except: ['{ns=~"team.*"}'],`, team07):               "3: warning: this override of \"a\" can never apply: the limit's except",
		limit("", team07, team):                                    "",
		limit("", team+", tenants: [a]", team07):                   "",
		limit("", team+", expires: 2031-01-01", team07):            "",
		limit("", team+", expires: 2020-01-01", team07):            "3: warning: this override of \"a\" expired",
		limit("match: rpc_count,", "match: rpc"):                   "",

		limit("", team07) + "\nrewrites: [{name: w, drop_labels: [ns]}]":           `3: warning: this override of "a" can never apply: "w" at rules.yaml:4 removes the label "ns"`,
		limit("", team07) + "\nrewrites: [{name: w, match: m, drop_labels: [ns]}]": "",

		`rewrites: [{name: a, relabel_configs: [{source_labels: [__name__], regex: go_.*, action: drop}]}, {name: b, match: go_x, drop_labels: [x]}]`: "drops all its series",
		`rewrites: [{name: a, relabel_configs: [{source_labels: [x], regex: "1", action: keep}]}, {name: b, match: '{x="2"}', drop: true}]`:           "drops all its series",
		`rewrites: [{name: a, relabel_configs: [{source_labels: [x], regex: "1", action: drop}]}, {name: b, match: '{x="2"}', drop: true}]`:           "",

		`rewrites: [{name: a, match: '{x="1",x="2"}', drop: true}]`:              "no series fits",
		`rewrites: [{name: a, match: 'm{x="1"}', except: [m], drop: true}]`:      "its except covers",
		`limits: [{name: a, match: 'up{job="x"}', max_series: 1}]`:               "don't apply to up",
		`merges: [{match: '{__name__=~"q.*"}', as: max}, {match: q_a, as: min}]`: "this merge can never apply",

		"limits: [{name: b, match: go_x, max_series: 1}]\nrewrites: [{name: a, match: '{__name__=~\"go_.*\"}', drop: true}]": `1: warning: the rule "b" can never apply: "a" at rules.yaml:2 drops`,
		"limits: [{name: b, match: go_x, max_series: 1}]\nrewrites: [{name: a, match: go_x, drop: true}]":                    "",
		"limits: [{name: b, labels: [id], max_values: 1}]\nrewrites: [{name: a, keep_labels: [job]}]":                        "removes the labels that it counts",
		"limits: [{name: b, labels: [cluster], max_values: 1}]\nrewrites: [{name: a, keep_labels: [job]}]":                   "",
		`rewrites: [{name: a, drop_labels: [x]}, {name: b, match: '{x="1"}', drop: true}]`:                                   `removes the label "x"`,
		`rewrites: [{name: a, drop_labels: [x], dry_run: true}, {name: b, match: '{x="1"}', drop: true}]`:                    "",
	} {
		got := mustParse(t, text).Warnings(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
		if want == "" && len(got) > 0 || want != "" && (len(got) != 1 || !strings.Contains(got[0].String(), want)) {
			t.Errorf("%s\n got %v\nwant %s", text, got, want)
		}
	}
}

// Every series of a small world is planned, to see whether a rule or override that was warned of ever applies.
func TestNoWarningIsFalse(t *testing.T) {
	var world []series.Labels
	values := []string{"", "a", "ab", "b"}
	for _, name := range []string{"m", "m_count", "n"} {
		for i := range 16 {
			world = append(world, series.FromStrings("__name__", name, "x", values[i/4], "y", values[i%4]))
		}
	}
	warned := 0
	for seed := range uint64(1500) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
		matcher := func() string {
			if random.IntN(4) == 0 {
				return "__name__" + pick("=", "!=", "=~") + pick(`"m"`, `"m_count"`, `"m.*"`, `"n"`)
			}
			return pick("x", "y") + pick("=", "!=", "=~", "!~") + pick(`"a"`, `"a.*"`, `"ab.*"`, `"a|b"`, `".+"`, `""`)
		}
		selector := func() string { return "'{" + matcher() + pick("", "", ","+matcher()) + "}'" }
		scope := func() string { return pick("", "match: "+selector()+",") + pick("", "", "except: ["+selector()+"],") }
		text := "rewrites:\n"
		for i := range 3 {
			text += fmt.Sprintf("- {name: r%d, %s %s}\n", i, scope(), pick("drop: true", "drop_labels: [x]", "keep_labels: [x]",
				"relabel_configs: [{source_labels: [y], target_label: x}]", "relabel_configs: [{target_label: __name__, replacement: n}]",
				"relabel_configs: [{source_labels: ["+pick("x", "__name__")+"], regex: "+pick("a.*", "m", "b|n")+", action: "+pick("drop", "keep")+"}]"))
		}
		text += fmt.Sprintf("limits:\n- {name: v, %s labels: [x], max_values: 5}\n- {name: s, %s by: [x, y, __name__], max_series: 6, overrides: [\n"+
			"  {match: %s, max_series: 8},\n  {match: %s, max_series: 9}]}", scope(), scope(), selector(), selector())

		rules, applied := mustParse(t, text), map[int]bool{}
		p := rules.For("")
		for _, ls := range world {
			var plan Plan
			p.Plan(ls, &plan)
			for _, rule := range plan.Rewrites {
				applied[rule.at.line] = true
			}
			if plan.DroppedBy != nil {
				applied[plan.DroppedBy.at.line] = true
			}
			for _, b := range plan.Budgets {
				// An override's maximum is its line.
				applied[b.Rule.at.line], applied[max(b.Max, b.Rule.at.line)] = true, true
			}
		}
		for _, w := range rules.Warnings(time.Time{}) {
			if warned++; applied[w.Line] {
				t.Fatalf("%s\n%s", w, text)
			}
		}
	}
	if warned < 1000 {
		t.Errorf("only %d warnings were checked", warned)
	}
}

func TestMayRemove(t *testing.T) {
	rules := mustParse(t, `
rewrites:
  - {name: a, match: 'm{ns="shop"}', drop_labels: [user]}
  - {name: b, match: '{ns="gone"}', drop: true}
  - {name: c, match: go_gc, drop: true}
  - {name: d, keep_labels: [job], tenants: [t]}
  - {name: e, drop_labels: [ns], dry_run: true}`)
	for _, c := range []struct {
		tenant, ns, label string
		want              bool
	}{{"", "shop", "user", true}, {"", "web", "user", false}, {"", "", "user", true}, {"", "gone", "ns", true}, {"", "web", "ns", false}, {"t", "web", "ns", true}} {
		if got := rules.MayRemove(c.tenant, series.FromStrings("ns", c.ns), c.label); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}

func TestOutlineShowsWhatChanged(t *testing.T) {
	const rest = "merges: [{match: m, as: max}]\nautopilot: {}"
	before := mustParse(t, plainFile+rest).Outline()
	after := mustParse(t, strings.Replace(plainFile, "1000000", "5", 1)+rest).Outline()
	var got []string
	for i, h := range after {
		got = append(got, fmt.Sprint(h.Kind, ":", h.Name, ":", h.Max, h.DryRun, h.Digest != before[i].Digest))
	}
	if want := "[rewrite:r:0 false false limit:a:5 true true limit:b:1000000 false false merges::0 false false autopilot::0 false false]"; fmt.Sprint(got) != want {
		t.Errorf("got %s", got)
	}
}
