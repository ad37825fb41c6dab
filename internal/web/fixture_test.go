package web

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/cardguard/cardguard/internal/report"
)

var tenantHeaders = []string{"X-Scope-OrgID", "THANOS-TENANT"}

// tenantOf fills every text of a tenant's answers with word, so that a test can
// tell whose they are, or what becomes of hostile text.
func tenantOf(name, word string, size int) fakeTenant {
	start := time.Date(2027, 1, 2, 10, 0, 0, 0, time.UTC)
	curve := report.Curve{Name: word, Offered: []int{900, 900, size}, Forwarded: []int{900, 900, 1000}}
	metric := report.Metric{Name: word, OfferedSeries: size, ForwardedSeries: 1000}
	return fakeTenant{
		report: report.Report{
			Tenant: name, WindowSeconds: 1200, OfferedSeries: size, ForwardedSeries: 1000, Exact: true,
			Warnings: []string{word}, Refusals: []report.Refusal{{Series: word, Rule: word}},
			Metrics: []report.Metric{metric, {Name: "up", OfferedSeries: 3, ForwardedSeries: 3}},
			Drivers: []report.Driver{{Metric: word, Label: word, NewValues: size}},
			Rules: []report.Rule{{Name: word, Kind: report.SeriesLimit, SeriesSaved: size - 1000,
				Budgets: []report.Budget{{By: map[string]string{word: word}, Used: 1000, Max: 1000}}}},
			Findings: []report.Finding{{
				ID: word, State: report.Open, Team: &word, Effect: word, Alternatives: []report.Alternative{{Name: word, Effect: word}},
				Metrics: []string{word}, Labels: []string{word}, Scope: word, Since: start.Add(time.Minute),
				SeriesBefore: 900, SeriesNow: size, SeriesAfter: 950, Examples: map[string][]string{word: {word}},
				Summary: word, Rule: "rewrites:\n  - name: " + strings.Map(printable, word), SourceJob: word, SourceNamespace: word,
			}},
		},
		history: report.History{
			Times: []time.Time{start, start.Add(time.Minute), start.Add(2 * time.Minute)},
			Total: curve, Metrics: []report.Curve{curve}, Findings: []report.Curve{curve}, Teams: []report.Curve{curve},
			GrownMetrics: []report.Change{{Name: word, Before: 900, After: size}}, GrownTeams: []report.Change{{Name: word, Before: 900, After: size}},
		},
		teams:  []report.Team{{Team: word, OfferedSeries: size, ForwardedSeries: 1000, RefusedSeries: size - 1000}},
		events: []report.Event{{Time: start.Add(time.Minute), Kind: report.BudgetFull, Summary: word, Team: &word}},
		resolved: []report.PastFinding{{PeakSeries: 77000, PeakAt: start, Finding: report.Finding{
			ID: "old", State: report.Resolved, Team: &word, Metrics: []string{word}, Labels: []string{word}, Since: start,
			ResolvedAt: start.Add(time.Hour), Reason: word, HeldBy: []string{word}, Summary: word,
		}}},
		metric: report.MetricDetail{Metric: metric, Type: "counter", TypeSource: "name", Warnings: []string{word},
			Labels: []report.Label{{Name: word, Values: size, SeriesWithout: 12, TopValues: []report.Value{{Value: word, Series: 4}}}}},
		answer: report.Explanation{Verdict: report.Dropped, Rule: word, Reason: word, As: word, UsualLabels: []string{word}},
	}
}

// printable keeps what a YAML file would hold unescaped.
func printable(r rune) rune {
	if r < ' ' || r > '~' {
		return -1
	}
	return r
}

type response struct {
	status int
	header http.Header
	body   string
}

// ask takes headers as name, value, name, value.
func ask(h http.Handler, method, target string, headers ...string) response {
	r := httptest.NewRequest(method, target, nil)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Add(headers[i], headers[i+1])
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return response{w.Code, w.Header(), w.Body.String()}
}

func get(h http.Handler, target string, headers ...string) response {
	return ask(h, http.MethodGet, target, headers...)
}

func handlerOf(tenants ...fakeTenant) http.Handler {
	return New(Options{Source: &fakeSource{tenants: tenants}, TenantHeaders: tenantHeaders, TeamLabel: "namespace"})
}

// watching is a guard with --rules.file.
func watching(tenants ...fakeTenant) http.Handler {
	return New(Options{Source: &fakeSource{tenants: tenants}, Reload: func() error { return nil }})
}
