package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/e2e/harness"
)

// dashboardQueries returns the PromQL of the panels and of the variables, as Grafana would send it.
func dashboardQueries(t *testing.T, text string) (queries []string) {
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	filled := strings.NewReplacer("$job", "cardguard", "$tenant", ".*", "$__rate_interval", "1m").Replace(text)
	harness.Check(t, json.Unmarshal([]byte(filled), &dashboard))
	labelValues := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, labelValues.ReplaceAllString(variable.Query, `count by ($2) (${1}) and on ($2) count by ($2) ({$2!=""})`))
		}
	}
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 {
			t.Errorf("found no query in the panel %q", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	return queries
}

// The demo has tenants, budgets, an upstream and a finding. Only the cluster's metrics need another guard.
func TestDashboardAndAlertsQueryWhatTheGuardExposes(t *testing.T) {
	t.Parallel()
	dashboard := projectFile(t, "deploy/grafana/dashboard.json")
	queries := dashboardQueries(t, dashboard)
	if len(queries) == 0 {
		t.Fatal("found no queries")
	}
	// A query with "or" or "unless" could hide a misspelt name.
	names := regexp.MustCompile(`cardguard_\w+`).FindAllString(dashboard+projectFile(t, alertRulesFile), -1)
	slices.Sort(names)
	queries = append(queries, slices.Compact(names)...)

	_, demo := runDemoOf(t, harness.Binary(t))
	clustered := harness.StartGuard(t, harness.GuardOptions{Flags: []string{"--cluster.url=" + harness.StartValkey(t).URL}})
	prometheus := harness.StartSender(t, harness.SenderOptions{Jobs: []harness.Job{
		{Name: "cardguard", Targets: []string{demo}}, {Name: "clustered", Targets: []string{clustered.WebAddress}},
	}})
	harness.Eventually(t, "every query returns data", func() error {
		queries = slices.DeleteFunc(queries, func(query string) bool {
			return slices.ContainsFunc(prometheus.Query(query), func(s *model.Sample) bool { return !math.IsNaN(float64(s.Value)) })
		})
		if len(queries) > 0 {
			return fmt.Errorf("these return none:\n%s", strings.Join(queries, "\n"))
		}
		return nil
	})
}
