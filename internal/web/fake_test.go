package web

import (
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/series"
)

// fakeSource serves fixed answers, cut to the query as a guard would.
type fakeSource struct {
	tenants []fakeTenant // largest first
	status  report.RulesStatus
	loads   []report.Event
}

type fakeTenant struct {
	report   report.Report
	history  report.History
	metric   report.MetricDetail
	answer   report.Explanation
	teams    []report.Team
	events   []report.Event
	resolved []report.PastFinding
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

func (s *fakeSource) Teams(q report.Query) []report.Team {
	return first(s.tenant(q.Tenant).teams, q.Limit)
}

func (s *fakeSource) Events(q report.Query) []report.Event {
	return first(slices.Concat(s.tenant(q.Tenant).events, s.loads), q.Limit)
}

func (s *fakeSource) PastFindings(q report.Query) []report.PastFinding {
	return slices.Clone(s.tenant(q.Tenant).resolved)
}

func (s *fakeSource) PastFinding(tenant, id string) (report.PastFinding, bool) {
	t := s.tenant(tenant)
	all := slices.Concat(t.resolved, each(t.report.Findings, func(f report.Finding) report.PastFinding { return report.PastFinding{Finding: f, Plot: t.history} }))
	if i := slices.IndexFunc(all, func(f report.PastFinding) bool { return f.ID == id }); i >= 0 {
		return all[i], true
	}
	return report.PastFinding{}, false
}

// Demands names its one rule after the tenant.
func (s *fakeSource) Demands(tenant string, offered iter.Seq[series.Labels]) []report.Demand {
	return []report.Demand{{Rule: tenant, Needed: len(slices.Collect(offered))}}
}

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
