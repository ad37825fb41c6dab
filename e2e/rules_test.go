package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/cardguard/cardguard/e2e/harness"
)

func TestRulesLeaveAPairItsClusterLabel(t *testing.T) {
	t.Parallel()
	storage := harness.StartStorage(t)
	const rules = "rewrites: [{name: a, relabel_configs: [{action: labelkeep, regex: '__name__|job'}]}]"
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: storage.WriteURL, Rules: rules, Flags: []string{"--ha.cluster-label=pair"}})
	harness.Eventually(t, "the pair's series has its labels, and the other doesn't", func() error {
		now := time.Now()
		harness.Write(t, guard.WriteURL, nil,
			harness.Point(now, 1, "paired", "pair", "eu", "prometheus_replica", "0", "pod", "p"), harness.Point(now, 1, "single", "pair", "eu"))
		return equal("series", len(storage.Read(`paired{pair="eu",prometheus_replica="0",pod=""}`))+len(storage.Read(`single{pair=""}`)), 2)
	})
	expect(t, equal("explain", guard.Explain(`paired{pair="eu",prometheus_replica="0",pod="p"}`).As, `paired{pair="eu"}`))

	scrape := harness.WriteFile(t, "scrape.prom", "paired{pair=\"eu\",prometheus_replica=\"0\"} 1\npaired{pair=\"us\",prometheus_replica=\"0\"} 1\n")
	analysis := outputOf(t, exec.Command(harness.Binary(t), "analyze", "--ha.cluster-label=pair", "--rules.file="+guard.RulesFile, scrape))
	if !strings.Contains(analysis, "2 series offered, 2 forwarded") {
		t.Errorf("analyze merges two pairs:\n%s", analysis)
	}
}

func TestAnOverrideShowsItsOwnerUntilItExpires(t *testing.T) {
	t.Parallel()
	const rules = `
limits:
  - name: teams
    by: [namespace]
    max_series: 5
    owner: platform
    overrides: [{match: '{namespace="shop"}', max_series: 50, owner: shop-oncall, description: Load tests, expires: %s}]`
	guard := harness.StartGuard(t, harness.GuardOptions{Rules: fmt.Sprintf(rules, "2999-01-01")})
	budget := func() string {
		harness.Write(t, guard.WriteURL, nil, harness.Point(time.Now(), 1, "orders", "namespace", "shop"))
		b := ruleNamed(t, guard.Report(), "teams").Budgets[0]
		return fmt.Sprint(b.Max, " ", b.Owner)
	}
	expect(t, equal("the budget", budget(), "50 shop-oncall"))
	if page := string(harness.Get(t, guard.URL+"/rules", nil)); !strings.Contains(page, "shop-oncall") || !strings.Contains(page, "Load tests") {
		t.Errorf("the Rules page lacks the notes:\n%s", page)
	}

	guard.SetRules(fmt.Sprintf(rules, time.Now().Add(4*time.Second).Format(time.RFC3339)))
	harness.Eventually(t, "the override has expired", func() error { return equal("the budget", budget(), "5 platform") })
	if checked := outputOf(t, exec.Command(harness.Binary(t), "check", guard.RulesFile)); !strings.Contains(checked, `override of "teams" expired`) {
		t.Errorf("check says:\n%s", checked)
	}
}
