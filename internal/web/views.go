package web

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cardguard/cardguard/internal/report"
)

const overviewTitle = "Overview"

type overviewView struct {
	report.Report
	Window           time.Duration
	SamplesPerSecond float64
	// Saved is what live rules keep from the storage.
	Saved int
	Cards []findingCard
	// Elsewhere holds other tenants that have findings.
	Elsewhere []report.Tenant
	// Full holds the fullest budget of the first few live limits that are nearly full.
	Full    []fullBudget
	Plot    *plot
	Search  string
	Largest []withTrend[report.Metric]
	Growing []withTrend[report.Driver]
	// More links to longer lists, if one may have been cut.
	More string
}

type fullBudget struct {
	Rule string
	report.Budget
}

type withTrend[T any] struct {
	Row   T
	Trend *curves
}

type findingCard struct {
	report.Finding
	Link  string
	Trend *curves
}

func viewOverview(q question, f *frame) overviewView {
	f.Title = overviewTitle
	limit := q.query.Limit
	r := f.readReport(q, limit)
	history := q.source.History(q.query)
	trend := trends(history.Times, history.Metrics)
	v := overviewView{
		Report: r,
		Window: seconds(r.WindowSeconds),
		Cards:  findingCards(f, r.Findings, history),
		Plot:   newPlot(history.Times, history.Total),
		Search: q.query.Search,
		Largest: each(r.Metrics, func(m report.Metric) withTrend[report.Metric] {
			return withTrend[report.Metric]{m, trend(m.Name)}
		}),
		Growing: each(r.Drivers, func(d report.Driver) withTrend[report.Driver] {
			return withTrend[report.Driver]{d, trend(d.Metric)}
		}),
	}
	for _, t := range q.tenants() {
		if t.Tenant == f.Tenant {
			v.SamplesPerSecond = t.SamplesPerSecond
		} else if t.Findings > 0 && len(v.Elsewhere) < limit {
			v.Elsewhere = append(v.Elsewhere, t)
		}
	}
	for _, rule := range r.Rules {
		if !rule.DryRun && len(rule.Budgets) > 0 && fullness(rule.Budgets[0]) != roomy && len(v.Full) < 3 {
			v.Full = append(v.Full, fullBudget{rule.Name, rule.Budgets[0]})
		}
	}
	// Without a rule at work, the difference is only the estimate's error.
	if slices.ContainsFunc(r.Rules, func(rule report.Rule) bool { return !rule.DryRun && rule.SeriesSaved > 0 }) {
		v.Saved = max(0, r.OfferedSeries-r.ForwardedSeries)
	}
	if max(len(r.Metrics), len(r.Drivers), len(r.Findings)) == limit {
		v.More = f.Link("./", "search", v.Search, "limit", strconv.Itoa(4*limit))
	}
	return v
}

func findingCards(f *frame, findings []report.Finding, history report.History) []findingCard {
	trend := trends(history.Times, history.Findings)
	return each(findings, func(found report.Finding) findingCard {
		return findingCard{Finding: found, Link: f.Link("finding", "id", found.ID), Trend: trend(found.ID)}
	})
}

// trends returns a look-up of sparklines by name, which gives nil where there is none.
func trends(times []time.Time, all []report.Curve) func(name string) *curves {
	return func(name string) *curves { return newSparkline(times, curveNamed(all, name)) }
}

func curveNamed(all []report.Curve, name string) report.Curve {
	if i := slices.IndexFunc(all, func(c report.Curve) bool { return c.Name == name }); i >= 0 {
		return all[i]
	}
	return report.Curve{}
}

type findingView struct {
	report.Finding
	Plot *plot
	// Saved is what the rule is expected to keep from the storage.
	Saved int
	// Loaded is the rule at work, once somebody has put it among the rules files.
	Loaded *report.Rule
}

// viewFinding returns nil for a finding that is not open.
func viewFinding(q question, f *frame) *findingView {
	r := f.readReport(q, lookupLimit)
	findings := r.Findings
	i := slices.IndexFunc(findings, func(found report.Finding) bool { return found.ID == q.params.Get("id") })
	if i < 0 {
		f.Title, f.Status = "Finding not open", http.StatusNotFound
		return nil
	}
	found := findings[i]
	f.Title = "Explosion in " + subject(found.Metrics)
	history := q.source.History(report.Query{Tenant: f.Tenant, Limit: i + 1})
	v := &findingView{
		Finding: found,
		Plot:    newPlot(history.Times, curveNamed(history.Findings, found.ID)),
		Saved:   max(0, found.SeriesNow-found.SeriesAfter),
	}
	if v.Plot != nil {
		v.Plot.mark(found.Since)
	}
	for _, rule := range r.Rules {
		if strings.Contains(found.Rule+"\n", "- name: "+rule.Name+"\n") {
			v.Loaded = &rule
		}
	}
	return v
}

type metricView struct {
	report.MetricDetail
	Cards []findingCard
	Plot  *plot
	Rows  []labelRow
	More  string
}

type labelRow struct {
	report.Label
	// Saved is 0 where dropping the label saves no more than the estimates may err.
	Saved int
	// Blamed is true if an open finding names the label.
	Blamed bool
}

func viewMetric(q question, f *frame) metricView {
	name, limit := q.params.Get("name"), q.query.Limit
	f.Title = "Metric " + name
	findings := slices.DeleteFunc(slices.Clone(f.readReport(q, report.DefaultLimit).Findings),
		func(found report.Finding) bool { return !slices.Contains(found.Metrics, name) })
	history := q.source.History(report.Query{Tenant: f.Tenant, Limit: lookupLimit, Search: name})
	// One limit serves labels and their values; a page wants all labels and few values.
	m := q.source.Metric(report.Query{Tenant: f.Tenant, Limit: max(limit, report.DefaultLimit)}, name)
	m.Name = name

	v := metricView{
		MetricDetail: m,
		Cards:        findingCards(f, findings, history),
		Plot:         newPlot(history.Times, curveNamed(history.Metrics, name)),
	}
	for _, label := range m.Labels {
		row := labelRow{Label: label}
		row.TopValues = first(label.TopValues, max(1, limit/3))
		if len(row.TopValues) < len(label.TopValues) {
			v.More = f.Link("metric", "name", name, "limit", strconv.Itoa(4*limit))
		}
		if saved := m.OfferedSeries - label.SeriesWithout; saved > m.OfferedSeries/20 {
			row.Saved = saved
		}
		row.Blamed = slices.ContainsFunc(findings, func(found report.Finding) bool { return slices.Contains(found.Labels, label.Name) })
		v.Rows = append(v.Rows, row)
	}
	if m.OfferedSeries == 0 && len(m.Labels) == 0 {
		f.Status = http.StatusNotFound
	}
	return v
}

type rulesView struct {
	report.RulesStatus
	Rules []report.Rule
	More  string
	// IsIdle is set before the tenant's first series, when no rule can be listed yet.
	IsIdle bool
}

func viewRules(q question, f *frame) rulesView {
	f.Title = "Rules"
	limit := q.query.Limit
	r := f.readReport(q, max(limit, lookupLimit))
	v := rulesView{RulesStatus: q.rulesStatus(), IsIdle: r.OfferedSeries == 0}
	v.Rules = each(r.Rules, func(rule report.Rule) report.Rule {
		shown := first(rule.Budgets, max(1, limit/3))
		if len(shown) < len(rule.Budgets) {
			v.More = f.Link("rules", "limit", strconv.Itoa(4*limit))
		}
		rule.Budgets = shown
		return rule
	})
	return v
}

type explainView struct {
	Series string
	// Mistake says why Series is not a series; else Answer is set, if Series is.
	Mistake string
	Answer  *report.Explanation
}

func viewExplain(q question, f *frame) explainView {
	f.Title = "Where is my series?"
	v := explainView{Series: q.params.Get("series")}
	if v.Series == "" {
		return v
	}
	answer, err := q.source.Explain(f.Tenant, v.Series)
	if err != nil {
		v.Mistake, f.Status = err.Error(), http.StatusBadRequest
		return v
	}
	v.Answer = &answer
	return v
}
