package policy_test

import (
	"fmt"
	"log"

	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

func Example() {
	rules, err := policy.Parse(policy.File{Name: "rules.yaml", Content: []byte(`
rewrites:
  - {name: no-user-id, drop_labels: [user_id]}
limits:
  - {name: per-job, by: [job], max_series: 1000}
`)})
	if err != nil {
		log.Fatal(err)
	}
	var plan policy.Plan
	rules.For("").Plan(series.FromStrings("__name__", "logins_total", "job", "api", "user_id", "8831"), &plan)

	fmt.Println(plan.Labels)
	for _, budget := range plan.Budgets {
		fmt.Println(budget.Rule.Name, budget.By, budget.Max)
	}
	// Output:
	// logins_total{job="api"}
	// per-job [api] 1000
}
