package policy

import (
	"testing"

	"github.com/cardguard/cardguard/series"
)

func TestTheClusterLabelStaysOnTheSeriesOfAPair(t *testing.T) {
	for _, rule := range []string{
		`rewrites: [{name: a, drop_labels: [cluster, pair]}]`,
		`rewrites: [{name: a, keep_labels: [job]}]`,
		`rewrites: [{name: a, relabel_configs: [{action: labelkeep, regex: '__name__|job|instance'}]}]`,
		`rewrites: [{name: a, relabel_configs: [{action: labeldrop, regex: 'c.*|p.*'}]}]`,
		`rewrites: [{name: a, relabel_configs: [{target_label: cluster, replacement: x}, {target_label: pair, replacement: x}]}]`,
		`limits: [{name: a, labels: [cluster, pair], max_values: 1, overflow: fold}]`,
	} {
		for _, c := range []struct{ flag, replica, stays string }{
			{"", "__replica__", "cluster"},
			{"", "prometheus_replica", ""},
			{"", "", ""},
			{"pair", "prometheus_replica", "pair"},
			{"pair", "__replica__", "pair"},
			{"pair", "", ""},
		} {
			var replica series.Labels
			if c.replica != "" {
				replica = series.FromStrings(c.replica, "0")
			}
			p := mustParse(t, rule).WithClusterLabel(c.flag).For("")
			var plan Plan
			if p.PlanWithReplica(mustSeries(t, `m{cluster="eu",job="a",pair="eu"}`), replica, &plan); len(plan.Budgets) > 0 {
				p.Fold(&plan, 0)
			}
			for _, name := range []string{"cluster", "pair"} {
				if (plan.Labels.Get(name) == "eu") != (name == c.stays) {
					t.Errorf("%s with %+v gives %s", rule, c, plan.Labels)
				}
			}
		}
	}
}

func TestRulesMayReadTheClusterLabelOrAddIt(t *testing.T) {
	p := mustParse(t, `
rewrites:
  - {name: copy, match: '{cluster="eu"}', relabel_configs: [{source_labels: [cluster], target_label: region}]}
  - {name: add, match: '{cluster=""}', relabel_configs: [{target_label: cluster, replacement: lab}]}`).For("")
	for offered, want := range map[string]string{`m{cluster="eu"}`: `m{cluster="eu",region="eu"}`, `m`: `m{cluster="lab"}`} {
		var plan Plan
		if p.PlanWithReplica(mustSeries(t, offered), series.FromStrings("__replica__", "0"), &plan); plan.Labels.String() != want {
			t.Errorf("%s becomes %s", offered, plan.Labels)
		}
	}
}

func TestTheClusterLabelEntersTheDigestOnlyWhereItMatters(t *testing.T) {
	for labels, matters := range map[string]bool{"pair": true, "user": false} {
		rules := mustParse(t, "rewrites: [{name: a, drop_labels: ["+labels+"]}]")
		if differs := rules.WithClusterLabel("pair").RewritesDigest() != rules.RewritesDigest(); differs != matters {
			t.Errorf("dropping %s: the digest differs: %t", labels, differs)
		}
	}
}
