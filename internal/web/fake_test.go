package web

import (
	"errors"
	"strings"

	"github.com/cardguard/cardguard/internal/report"
)

// fakeSource serves fixed answers, cut to the query as a guard would.
type fakeSource struct {
	report.Past
	tenants []fakeTenant // largest first
	status  report.RulesStatus
}

type fakeTenant struct {
	report  report.Report
	history report.History
	metric  report.MetricDetail
	answer  report.Explanation
}

func (s *fakeSource) tenant(name string) fakeTenant {
	for _, t := range s.tenants {
		if t.report.Tenant == name {
			return t
		}
	}
	return fakeTenant{report: report.Report{Tenant: name, WindowSeconds: 1200, Exact: true}}
}

func (s *fakeSource) Tenants() []report.Tenant {
	var tenants []report.Tenant
	for _, t := range s.tenants {
		r := t.report
		tenants = append(tenants, report.Tenant{Tenant: r.Tenant, OfferedSeries: r.OfferedSeries, ForwardedSeries: r.ForwardedSeries, SamplesPerSecond: 1730, Findings: len(r.Findings)})
	}
	return tenants
}

func (s *fakeSource) Report(q report.Query) report.Report {
	r := s.tenant(q.Tenant).report
	var found []report.Metric
	for _, m := range r.Metrics {
		if strings.Contains(m.Name, q.Search) {
			found = append(found, m)
		}
	}
	r.Metrics = first(found, q.Limit)
	return r
}

func (s *fakeSource) Metric(q report.Query, name string) report.MetricDetail {
	if m := s.tenant(q.Tenant).metric; m.Name == name {
		return m
	}
	return report.MetricDetail{Metric: report.Metric{Name: name}}
}

func (s *fakeSource) History(q report.Query) report.History { return s.tenant(q.Tenant).history }

func (s *fakeSource) Explain(tenant, selector string) (report.Explanation, error) {
	if strings.Contains(selector, "=~") {
		return report.Explanation{}, errors.New("not one series: " + selector)
	}
	return s.tenant(tenant).answer, nil
}

func (s *fakeSource) RulesStatus() report.RulesStatus { return s.status }

func (s *fakeSource) Stats() report.Stats {
	return report.Stats{Samples: report.Samples{Forwarded: 987654321}}
}
