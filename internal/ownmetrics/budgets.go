package ownmetrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/cardguard/cardguard/internal/report"
)

type budgetMetrics struct{ used, peak, max, starting, refusedSeries, refusedSamples *prometheus.Desc }

func describeBudgets(prefix, of, refuses string) budgetMetrics {
	one := func(name, help string) *prometheus.Desc {
		return describe(prefix+name, help, "tenant", "rule", "budget")
	}
	return budgetMetrics{
		used:           one("used", "Series or values in the fullest budgets of "+of+"."),
		peak:           one("peak", "The most series or values that a budget of "+of+" has held."),
		max:            one("max", "The maximum of the fullest budgets of "+of+"."),
		starting:       one("starting", "Used places that new targets have just taken, and that a rollout would give back."),
		refusedSeries:  one("refused_series", "Series that a budget "+refuses+" within the window."),
		refusedSamples: one("refused_samples_total", "Samples that a budget "+refuses+"."),
	}
}

// Dry runs have names of their own, so that no alert on a full budget fires for them.
var (
	liveBudgets   = describeBudgets("budget_", "live limits", "has refused")
	dryRunBudgets = describeBudgets("dry_run_budget_", "dry runs", "would have refused")
)

type ruleBudget struct {
	rule string
	report.Budget
}

// budgets keeps those that refuse, and then the fullest.
type budgets struct{ live, dryRuns ranking[ruleBudget] }

func newBudgets() *budgets {
	return &budgets{ranking[ruleBudget]{size: maxBudgets}, ranking[ruleBudget]{size: maxBudgets}}
}

func (all *budgets) add(tenant string, rule report.Rule) {
	ranked := &all.live
	if rule.DryRun {
		ranked = &all.dryRuns
	}
	for _, b := range rule.Budgets {
		ranked.add(tenant, ruleBudget{rule.Name, b}, float64(b.Used)/float64(max(b.Max, 1))+float64(b.Refused))
	}
}

func (all *budgets) collect(out sink) {
	liveBudgets.collect(out, &all.live)
	dryRunBudgets.collect(out, &all.dryRuns)
}

func (m budgetMetrics) collect(out sink, budgets *ranking[ruleBudget]) {
	for _, ranked := range budgets.top() {
		b, name := ranked.item, budgetName(ranked.item.By)
		out.gauge(m.used, float64(b.Used), ranked.tenant, b.rule, name)
		out.gauge(m.peak, float64(b.Peak), ranked.tenant, b.rule, name)
		out.gauge(m.max, float64(b.Max), ranked.tenant, b.rule, name)
		out.gauge(m.refusedSeries, float64(b.Refused), ranked.tenant, b.rule, name)
		out.counter(m.refusedSamples, b.RefusedSamples, ranked.tenant, b.rule, name)
		out.gauge(m.starting, float64(b.Starting), ranked.tenant, b.rule, name)
	}
}
