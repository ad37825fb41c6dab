package web

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/web/plot"
)

const (
	overviewTitle = "Overview"
	// shortList is the length of the lists that are not what a page is about.
	shortList = 5
)

type overviewView struct {
	report.Report
	Window time.Duration
	// Saved is what live rules keep from the storage.
	Saved int
	Cards []findingCard
	// Elsewhere holds other tenants that have findings.
	Elsewhere []report.Tenant
	// Tight holds the first few budgets of live limits that are nearly full.
	Tight    []ruleBudget
	Plot     *plot.Plot
	Search   string
	Renamed  *report.MetricDetail
	Largest  []withTrend[report.Metric]
	Growing  []withTrend[report.Driver]
	Resolved []findingCard
	// More links to longer lists, if one may have been cut.
	More string
}

type withTrend[T any] struct {
	Row   T
	Trend plot.Lines
}

func viewOverview(q question, f *frame) overviewView {
	f.Title = overviewTitle
	limit := q.query.Limit
	r := f.readReport(q, limit)
	history := q.source.History(q.query)
	v := overviewView{
		Report:  r,
		Window:  seconds(r.WindowSeconds),
		Cards:   findingCards(f, r.Findings, history),
		Plot:    plot.New(history, history.Total),
		Search:  q.query.Search,
		Largest: metricTrends(r.Metrics, history),
		Growing: each(r.Drivers, func(d report.Driver) withTrend[report.Driver] {
			return withTrend[report.Driver]{d, trend(history, history.Metrics, d.Metric)}
		}),
	}
	if name, _, _ := strings.Cut(v.Search, "{"); len(r.Metrics) == 0 && name != "" {
		if m := q.source.Metric(q.query, strings.TrimSpace(name)); m.RenamedTo != "" {
			v.Renamed = &m
		}
	}
	for _, t := range q.tenants() {
		if t.Tenant != f.Tenant && t.Findings > 0 && len(v.Elsewhere) < limit {
			v.Elsewhere = append(v.Elsewhere, t)
		}
	}
	v.Tight = first(slices.DeleteFunc(budgetsOf(r.Rules), func(b ruleBudget) bool { return b.DryRun || b.Tone() == roomy }), shortList)
	// Without a rule at work, the difference is only the estimate's error.
	if slices.ContainsFunc(r.Rules, func(rule report.Rule) bool { return !rule.DryRun && rule.SeriesSaved > 0 }) {
		v.Saved = max(0, r.OfferedSeries-r.ForwardedSeries)
	}
	past := q.source.PastFindings(report.Query{Tenant: f.Tenant, Limit: shortList + len(r.Findings)})
	v.Resolved = first(pastCards(f, slices.DeleteFunc(past, func(p report.PastFinding) bool { return p.State != report.Resolved })), shortList)
	if max(len(r.Metrics), len(r.Drivers), len(r.Findings)) == limit {
		v.More = f.Link("./", "search", v.Search, "limit", strconv.Itoa(4*limit))
	}
	return v
}

// IsQuiet is true only while the guard can vouch for it.
func (v overviewView) IsQuiet() bool { return len(v.Cards) == 0 && v.Delivery == "" }

// IsPattern is true for a driver that stands for many metric names.
func (overviewView) IsPattern(d report.Driver) bool { return d.Label == "__name__" }

type ruleBudget struct {
	Rule   string
	Kind   report.RuleKind
	DryRun bool
	report.Budget
}

const roomy = "fine"

// Tone is a budget's style, at the levels of the shipped alerts. A dry run harms nothing, so it is never red.
func (b ruleBudget) Tone() string {
	switch {
	case !b.DryRun && (b.Used >= b.Max || b.Refused > 0):
		return "bad"
	case 10*b.Used >= 8*b.Max || b.Refused > 0:
		return "warn"
	}
	return roomy
}

// budgetsOf returns the budgets of all rules: those that refuse most first, then the fullest.
func budgetsOf(rules []report.Rule) (all []ruleBudget) {
	for _, rule := range rules {
		for _, b := range rule.Budgets {
			all = append(all, ruleBudget{rule.Name, rule.Kind, rule.DryRun, b})
		}
	}
	slices.SortStableFunc(all, func(a, b ruleBudget) int {
		return cmp.Or(b.Refused-a.Refused, b.Used*max(1, a.Max)-a.Used*max(1, b.Max))
	})
	return all
}

func metricTrends(metrics []report.Metric, h report.History) []withTrend[report.Metric] {
	return each(metrics, func(m report.Metric) withTrend[report.Metric] {
		return withTrend[report.Metric]{m, trend(h, h.Metrics, m.Name)}
	})
}

func trend(h report.History, all []report.Curve, name string) plot.Lines {
	return plot.Sparkline(h, curveNamed(all, name))
}

func curveNamed(all []report.Curve, name string) report.Curve {
	if i := slices.IndexFunc(all, func(c report.Curve) bool { return c.Name == name }); i >= 0 {
		return all[i]
	}
	return report.Curve{}
}
