package web

import "github.com/cardguard/cardguard/internal/report"

// The functions here replace nil lists and maps, which JSON shows as null and
// scripts trip over. They copy, since a source may share what it returns.

func filledReport(r report.Report) report.Report {
	r.Metrics = list(r.Metrics)
	r.Drivers = list(r.Drivers)
	r.Rules = each(r.Rules, filledRule)
	r.Findings = each(r.Findings, filledFinding)
	return r
}

func filledRule(r report.Rule) report.Rule {
	r.Budgets = each(r.Budgets, func(b report.Budget) report.Budget {
		if b.By == nil {
			b.By = map[string]string{}
		}
		return b
	})
	return r
}

func filledFinding(f report.Finding) report.Finding {
	f.Metrics = list(f.Metrics)
	f.Labels = list(f.Labels)
	examples := make(map[string][]string, len(f.Examples))
	for label, values := range f.Examples {
		examples[label] = list(values)
	}
	f.Examples = examples
	return f
}

func filledMetric(m report.MetricDetail) report.MetricDetail {
	m.Labels = each(m.Labels, func(l report.Label) report.Label {
		l.TopValues = list(l.TopValues)
		return l
	})
	return m
}

func filledHistory(h report.History) report.History {
	h.Times = list(h.Times)
	h.Total = filledCurve(h.Total)
	h.Metrics = each(h.Metrics, filledCurve)
	h.Findings = each(h.Findings, filledCurve)
	return h
}

func filledCurve(c report.Curve) report.Curve {
	c.Offered = list(c.Offered)
	c.Forwarded = list(c.Forwarded)
	return c
}

func list[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}

func each[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
