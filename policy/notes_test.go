package policy

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

const expiringRules = `
rewrites:
  - {name: hotfix, drop_labels: [id], expires: 2030-01-10}
limits:
  - name: team
    by: [ns]
    max_series: 10
    owner: platform
    description: |
      Agreed in March.
    overrides:
      - {match: '{ns="shop"}', max_series: 99, owner: shop, expires: 2030-01-05T14:00:00+02:00}
merges:
  - {match: m, as: max, expires: 2030-01-20 00:00:00z}
autopilot: {expires: 2030-01-19}`

func TestEntriesStopApplyingWhenTheyExpire(t *testing.T) {
	rules := mustParse(t, expiringRules)
	for _, step := range []struct{ now, plan, rest, next string }{
		{"2030-01-05T11:59:59Z", `m{ns="shop"} via:hotfix hidden:id team[shop][]<=99`, "true true", "2030-01-05T12:00:00Z"},
		{"2030-01-05T12:00:00Z", `m{ns="shop"} via:hotfix hidden:id team[shop][]<=10`, "true true", "2030-01-11T00:00:00Z"},
		{"2030-01-10T23:59:59Z", `m{ns="shop"} via:hotfix hidden:id team[shop][]<=10`, "true true", "2030-01-11T00:00:00Z"},
		{"2030-01-11T00:00:00Z", `m{id="1",ns="shop"} team[shop][]<=10`, "true true", "2030-01-20T00:00:00Z"},
		{"2030-01-20T00:00:00Z", `m{id="1",ns="shop"} team[shop][]<=10`, "false false", "0001-01-01T00:00:00Z"},
	} {
		now, _ := time.Parse(time.RFC3339, step.now)
		live := rules.At(now)
		expect(t, live.For(""), `m{id="1",ns="shop"}`, step.plan)
		_, merges := live.MergeAs(mustSeries(t, "m"))
		on, _ := live.Autopilot("")
		if got := fmt.Sprint(merges, on); got != step.rest || live.NextExpiry().Format(time.RFC3339) != step.next {
			t.Errorf("at %s: merge and autopilot are %s, until %s", step.now, got, live.NextExpiry())
		}
		if same := live.RewritesDigest() == rules.RewritesDigest(); same != strings.Contains(step.plan, "hotfix") {
			t.Errorf("at %s: the digest of the rewrites is the same: %t", step.now, same)
		}
	}
	expect(t, rules.For(""), `m{id="1",ns="shop"}`, `m{ns="shop"} via:hotfix hidden:id team[shop][]<=99`)

	got := fmt.Sprint(rules.Warnings(time.Date(2030, 1, 11, 0, 0, 0, 0, time.UTC)))
	if want := `[rules.yaml:3: warning: the rule "hotfix" expired at 2030-01-11T00:00:00Z, and is ignored ` +
		`rules.yaml:12: warning: this override of "team" expired at 2030-01-05T12:00:00Z, and is ignored]`; got != want {
		t.Errorf("got %s", got)
	}
}

func TestABudgetHasTheNotesOfItsOverride(t *testing.T) {
	p := mustParse(t, expiringRules).For("")
	for ns, want := range map[string]Notes{
		"shop": {"shop", "Agreed in March.", time.Date(2030, 1, 5, 12, 0, 0, 0, time.UTC)},
		"web":  {"platform", "Agreed in March.", time.Time{}},
	} {
		if got := p.Notes("team", []string{ns}); got != want {
			t.Errorf("%s: got %v, want %v", ns, got, want)
		}
	}
}
