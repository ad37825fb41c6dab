package web

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/web/plot"
)

type metricView struct {
	report.MetricDetail
	Usage *usageView
	Cards []findingCard
	Plot  *plot.Plot
	Rows  []labelRow
	More  string
}

type labelRow struct {
	report.Label
	// Saved is 0 where dropping the label saves no more than the estimates may err.
	Saved int
	// Blamed is true if an open finding names the label.
	Blamed  bool
	IsBound bool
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
		Usage:        q.usageOf(name, f),
		Cards:        findingCards(f, findings, history),
		Plot:         plot.New(history, curveNamed(history.Metrics, name)),
	}
	for _, label := range m.Labels {
		row := labelRow{Label: label, IsBound: m.IsBound(label.Name)}
		row.TopValues = first(label.TopValues, max(1, limit/3))
		if len(row.TopValues) < len(label.TopValues) {
			v.More = f.Link("metric", "name", name, "limit", strconv.Itoa(4*limit))
		}
		if saved := m.OfferedSeries - label.SeriesWithout; saved > m.OfferedSeries/20 && !row.IsBound {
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
	// Sections names what is loaded beside rewrites and limits.
	Sections []string
	More     string
	// IsIdle is set before the tenant's first series, when no rule can be listed yet.
	IsIdle         bool
	HasDryRuns     bool
	SavedByDryRuns int
}

func viewRules(q question, f *frame) rulesView {
	f.Title = "Rules"
	limit := q.query.Limit
	r := f.readReport(q, max(limit, lookupLimit))
	v := rulesView{RulesStatus: q.rulesStatus(), Sections: r.Sections, IsIdle: r.OfferedSeries == 0}
	v.HasDryRuns, v.SavedByDryRuns = slices.ContainsFunc(r.Rules, func(rule report.Rule) bool { return rule.DryRun }), r.SavedByDryRuns
	v.Rules = each(r.Rules, func(rule report.Rule) report.Rule {
		// A budget that refuses is worth a longer list.
		refusing := len(slices.DeleteFunc(slices.Clone(rule.Budgets), func(b report.Budget) bool { return b.Refused == 0 }))
		shown := first(rule.Budgets, max(1, limit/3, min(limit, refusing)))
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
	if strings.TrimSpace(v.Series) == "" {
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
