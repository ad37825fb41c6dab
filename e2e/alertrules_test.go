package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cardguard/cardguard/e2e/harness"
)

const alertRulesFile = "deploy/prometheus/alerts.yaml"

func projectFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(harness.Root(), path))
	harness.Check(t, err)
	return string(content)
}

func TestAlertRulesFireWhenTheyShould(t *testing.T) {
	t.Parallel()
	promtool, rules := harness.Tool(t, "promtool"), filepath.Join(harness.Root(), alertRulesFile)
	outputOf(t, exec.Command(promtool, "check", "rules", "--lint-fatal", rules))
	outputOf(t, exec.Command(promtool, "test", "rules", filepath.Join(filepath.Dir(rules), "alerts_test.yaml")))

	runbooks, tests := projectFile(t, "docs/alerts.md"), projectFile(t, "deploy/prometheus/alerts_test.yaml")
	alerts := regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(projectFile(t, alertRulesFile), -1)
	if len(alerts) == 0 {
		t.Fatal("found no alerts")
	}
	for _, match := range alerts {
		name := match[1]
		if !strings.Contains(runbooks, "\n### "+name+"\n") {
			t.Errorf("%s has no runbook", name)
		}
		if !strings.Contains(tests, "alerts.md#"+strings.ToLower(name)+"\n") {
			t.Errorf("no test sees %s fire with the link to its runbook", name)
		}
	}
}
