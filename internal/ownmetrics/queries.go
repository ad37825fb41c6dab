package ownmetrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/usage/advisor"
)

var (
	queriesRead   = describe("queries_last_read_successful", "Whether the last reading of --queries succeeded.")
	brokenQueries = describe("broken_queries", "Queries that need what a rewrite removes, counted once for each such rewrite.", "tenant")
)

// ForQueries gathers what a guard with --queries knows of them, for some tenants.
func ForQueries(a *advisor.Advisor, tenants func() []report.Tenant) prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(func(out sink) {
		if !a.HasQueries() {
			return
		}
		out.flag(queriesRead, a.IsCurrent())
		all := tenants()
		for _, t := range all[:min(len(all), maxTenants)] {
			out.gauge(brokenQueries, float64(len(a.Conflicts(t.Tenant))), t.Tenant)
		}
	}))
	return registry
}
