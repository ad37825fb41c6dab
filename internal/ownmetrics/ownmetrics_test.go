package ownmetrics

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"pgregory.net/rapid"

	"github.com/cardguard/cardguard/internal/report"
)

type fakeSource struct {
	report.Source
	tenants []report.Tenant
	reports map[string]report.Report
	stats   report.Stats
	status  report.RulesStatus
}

func (s *fakeSource) add(r report.Report) {
	if s.reports == nil {
		s.reports = map[string]report.Report{}
	}
	s.reports[r.Tenant] = r
	s.tenants = append(s.tenants, report.Tenant{Tenant: r.Tenant, OfferedSeries: r.OfferedSeries, ForwardedSeries: r.ForwardedSeries, Findings: len(r.Findings)})
}

func (s *fakeSource) Tenants() []report.Tenant        { return s.tenants }
func (s *fakeSource) RulesStatus() report.RulesStatus { return s.status }
func (s *fakeSource) Stats() report.Stats             { return s.stats }

// Teams gives a tenant a team for each of its metrics.
func (s *fakeSource) Teams(q report.Query) (teams []report.Team) {
	for _, m := range s.reports[q.Tenant].Metrics {
		teams = append(teams, report.Team{Team: m.Name, OfferedSeries: m.OfferedSeries, ForwardedSeries: 11, RefusedSeries: 12})
	}
	return teams
}

func (s *fakeSource) Report(q report.Query) report.Report {
	r := s.reports[q.Tenant]
	if !q.BusyRules {
		r.Rules = r.Rules[:min(len(r.Rules), q.Limit)]
	}
	return r
}

func lines(t *testing.T, source report.Source) map[string]float64 {
	t.Helper()
	families, err := ForGuard(source).Gather()
	if err != nil {
		t.Fatal(err)
	}
	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			line := family.GetName()
			for _, label := range m.GetLabel() {
				if len(label.GetValue()) > maxValueBytes {
					t.Errorf("%s has a value of %d bytes", line, len(label.GetValue()))
				}
				line += " " + label.GetName() + ":" + label.GetValue()
			}
			values[line] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
		}
	}
	return values
}

func TestFigures(t *testing.T) {
	source := &fakeSource{
		status: report.RulesStatus{Error: "bad"},
		stats: report.Stats{
			Samples: report.Samples{Forwarded: 1, Dropped: 2, Merged: 3, Failed: 4}, InvalidSeries: 5, MergedPending: 6,
			MemoryFull: true, Memory: []report.MemoryShare{{Name: "tables", Used: 7, Size: 8}},
			Cluster: &report.Cluster{Up: true, Members: 3},
		},
	}
	source.add(report.Report{
		Tenant: "a", OfferedSeries: 52000, ForwardedSeries: 900,
		Metrics: []report.Metric{{Name: "m", OfferedSeries: 51000}},
		Rules: []report.Rule{
			{Name: "live", SeriesSaved: 10, Budgets: []report.Budget{{By: map[string]string{"job": "api", "__name__": "m"}, Used: 80, Peak: 100, Max: 100, Refused: 7, RefusedSamples: 21}}},
			{Name: "dry", DryRun: true, SeriesSaved: 11, Budgets: []report.Budget{{Used: 9, Max: 9}}},
		},
		Findings: []report.Finding{{ID: "f", State: report.Contained, FirstMetric: "m", FirstLabels: []string{"x", "y"}, SourceJob: "api", Team: new("shop")}},
	})

	got := lines(t, source)
	for line, want := range map[string]float64{
		"samples_total outcome:forwarded":                                        1,
		"samples_total outcome:dropped":                                          2,
		"samples_total outcome:merged":                                           3,
		"samples_total outcome:failed":                                           4,
		"invalid_series_total":                                                   5,
		"merged_samples_pending":                                                 6,
		"memory_used_bytes share:tables":                                         7,
		"memory_share_bytes share:tables":                                        8,
		"memory_full":                                                            1,
		"state_failing":                                                          0,
		"config_last_reload_successful":                                          0,
		"cluster_up":                                                             1,
		"cluster_members":                                                        3,
		"offered_series tenant:a":                                                52000,
		"forwarded_series tenant:a":                                              900,
		"metric_offered_series metric:m tenant:a":                                51000,
		"team_offered_series team:m tenant:a":                                    51000,
		"team_forwarded_series team:m tenant:a":                                  11,
		"team_refused_series team:m tenant:a":                                    12,
		"history_failing":                                                        0,
		"rule_series_saved dry_run:false rule:live tenant:a":                     10,
		"rule_series_saved dry_run:true rule:dry tenant:a":                       11,
		`budget_used budget:__name__="m",job="api" rule:live tenant:a`:           80,
		`budget_peak budget:__name__="m",job="api" rule:live tenant:a`:           100,
		`budget_refused_series budget:__name__="m",job="api" rule:live tenant:a`: 7,
		`budget_refused_samples_total budget:__name__="m",job="api" rule:live tenant:a`:       21,
		`dry_run_budget_used budget: rule:dry tenant:a`:                                       9,
		`budget_max budget:__name__="m",job="api" rule:live tenant:a`:                         100,
		"finding id:f label:x,y metric:m source_job:api source_namespace: team:shop tenant:a": 1,
		"finding_contained id:f tenant:a":                                                     1,
	} {
		if value, ok := got["cardguard_"+line]; !ok || value != want {
			t.Errorf("%s is %v (present: %v), want %v", line, value, ok, want)
		}
	}
	if _, ok := got["cardguard_budget_used budget: rule:dry tenant:a"]; ok {
		t.Error("a dry run's budget would raise an alert")
	}
	if problems, err := testutil.GatherAndLint(ForGuard(source)); err != nil || len(problems) > 0 {
		t.Errorf("lint: %v, %v", problems, err)
	}
}

// flood has tenants whose names differ only past the cut, and only in invalid bytes.
func flood(tenants int) *fakeSource {
	source := &fakeSource{}
	name := func(i int) string { return strings.Repeat("é", 300) + string([]byte{0xff, byte(i), byte(i >> 8)}) }
	for i := range tenants {
		r := report.Report{Tenant: name(i)}
		for j := range 10 {
			r.Metrics = append(r.Metrics, report.Metric{Name: name(j), OfferedSeries: i})
			r.Findings = append(r.Findings, report.Finding{ID: fmt.Sprint(j), FirstMetric: name(j), SourceJob: name(j)})
			r.Rules = append(r.Rules, report.Rule{Name: name(j), Budgets: []report.Budget{{By: map[string]string{"pod": name(j)}, Used: j, Max: 100}}})
		}
		source.add(r)
	}
	return source
}

func TestSeriesAreBoundedAndTheWorstAreKept(t *testing.T) {
	source := flood(1500)
	source.add(report.Report{
		Tenant:   "smallest",
		Rules:    append(make([]report.Rule, 300), report.Rule{Name: "cap", Budgets: []report.Budget{{Used: 5, Max: 5}}}),
		Findings: []report.Finding{{ID: "worst", SeriesNow: 5000}},
	})
	got := lines(t, source)

	counts := map[string]int{}
	for line := range got {
		family, _, _ := strings.Cut(line, " ")
		counts[family]++
	}
	for family, want := range map[string]int{
		"offered_series": maxTenants, "metric_offered_series": maxMetrics, "budget_used": maxBudgets,
		"budget_max": maxBudgets, "rule_series_saved": maxRules, "finding": maxFindings, "finding_contained": maxFindings,
	} {
		if counts["cardguard_"+family] != want {
			t.Errorf("%s has %d series, want %d", family, counts["cardguard_"+family], want)
		}
	}
	if got["cardguard_budget_used budget: rule:cap tenant:smallest"] != 5 {
		t.Error("the fullest budget is missing")
	}
	if got["cardguard_finding id:worst label: metric: source_job: source_namespace: team: tenant:smallest"] != 1 {
		t.Error("the worst finding is missing")
	}
}

func TestBoundedValuesStayApart(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		prefix := strings.Repeat("é", rapid.IntRange(0, 110).Draw(t, "prefix"))
		a := prefix + string(rapid.SliceOf(rapid.Byte()).Draw(t, "a"))
		bounded := boundedValue(a)
		if len(bounded) > maxValueBytes || !utf8.ValidString(bounded) {
			t.Fatalf("%q became %q", a, bounded)
		}
		for _, b := range []string{prefix + string(rapid.SliceOf(rapid.Byte()).Draw(t, "b")), bounded} {
			if b != a && boundedValue(b) == bounded {
				t.Fatalf("%q and %q both became %q", a, b, bounded)
			}
		}
	})
}
