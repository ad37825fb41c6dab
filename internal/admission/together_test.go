package admission

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// wantTotalOfEnforcing sends the same scrapes to dry runs and to the same rules enforced, and compares what those save.
func wantTotalOfEnforcing(t *testing.T, rules string, scrapes ...[]string) {
	t.Helper()
	dry, live := newRig(t, 1, strings.ReplaceAll(rules, "DRY", "dry_run: true")), newRig(t, 1, strings.ReplaceAll(rules, "DRY", "dry_run: false"))
	for _, names := range scrapes {
		dry.scrape(names)
		live.scrape(names)
	}
	want := max(0, dry.guards[0].Total().Forwarded-live.guards[0].Total().Forwarded)
	if _, got := dry.report(nil); got != want {
		t.Errorf("the total is %d, and enforcing saves %d, under\n%s", got, want, rules)
	}
}

func twoMetrics() []string {
	return slices.Concat(grid(5, 100), strings.Fields(strings.ReplaceAll(strings.Join(grid(5, 100), " "), "requests", "errors")))
}

func TestTheTotalOfDryRunsIsWhatEnforcingThemSaves(t *testing.T) {
	const drop, merge = "rewrites: [{name: w, match: requests, drop: true, DRY}]\n", "rewrites: [{name: w, match: requests, drop_labels: [user], DRY}]\n"
	for _, rules := range []string{
		drop + "limits: [{name: cap, max_series: 600, DRY}]",
		drop + "limits: [{name: cap, max_series: 600}]",
		merge + "limits: [{name: cap, max_series: 600, DRY}]",
		merge + "limits: [{name: cap, max_series: 400}]",
		"limits: [{name: one, match: requests, max_series: 100, DRY}, {name: all, max_series: 700, DRY}]",
		"limits: [{name: one, match: requests, max_series: 100, DRY}, {name: all, max_series: 700}]",
		"limits: [{name: fold, labels: [user], max_values: 10, overflow: fold, DRY}, {name: all, max_series: 100, DRY}]",
		`rewrites:
  - {name: tier, match: requests, relabel_configs: [{target_label: tier, replacement: x}], DRY}
  - {name: users, match: '{tier="x"}', drop_labels: [user], DRY}`,
	} {
		wantTotalOfEnforcing(t, rules, twoMetrics(), twoMetrics())
	}
}

func TestTheTotalOfAnyDryRunsIsWhatEnforcingThemSaves(t *testing.T) {
	for seed := range *seeds {
		random := rand.New(rand.NewPCG(seed, 4))
		pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
		rules := "rewrites:\n"
		for i := range 2 {
			rules += fmt.Sprintf("- {name: w%d, match: %s, %s, DRY}\n", i, pick("requests", "errors", `'{path="1"}'`, `'{tier="x"}'`),
				pick("drop: true", "drop_labels: [user]", "drop_labels: [env]", "relabel_configs: [{target_label: tier, replacement: x}]"))
		}
		rules += "limits:\n"
		for i := range 2 {
			rules += fmt.Sprintf("- {name: l%d, by: [%s], %s, DRY}\n", i, pick("", "path", "__name__"),
				pick(fmt.Sprint("max_series: ", random.IntN(600)), "labels: [user], max_values: 30", "labels: [user], max_values: 30, overflow: fold"))
		}
		wantTotalOfEnforcing(t, rules, twoMetrics())
	}
}

func TestTheTotalOfDryRunsFollowsADeploy(t *testing.T) {
	const rules = "limits: [{name: a, max_series: 22, DRY}, {name: b, by: [n], max_series: 3, DRY}]"
	wantTotalOfEnforcing(t, rules, pods(1, 2, 10), pods(1, 4, 10))
	wantTotalOfEnforcing(t, rules, pods(1, 2, 10), pods(1, 4, 10), stale(pods(1, 2, 10)), pods(3, 4, 10))
}

func TestADryRunTakesTheHistogramsOfARequestWhole(t *testing.T) {
	all := partsOf("latency", 1, 10, 202)
	wantTotalOfEnforcing(t, "limits: [{name: cap, max_series: 1000, DRY}]", all, all, all)
}
