package web

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cardguard/cardguard/internal/report"
)

func decode[T any](t *testing.T, r response) envelope[T] {
	t.Helper()
	var body envelope[T]
	if err := json.Unmarshal([]byte(r.body), &body); err != nil || r.header.Get("Content-Type") != "application/json" {
		t.Fatalf("not JSON (%v): %s", err, r.body)
	}
	return body
}

func TestWhichTenantIsReported(t *testing.T) {
	h := handlerOf(tenantOf("large", "l", 9000), tenantOf("small", "s", 5000), tenantOf("", "n", 2000))
	for _, c := range []struct {
		query   string
		headers []string
		tenant  string
		offered int
	}{
		{"", nil, "large", 9000},
		{"?tenant=small", nil, "small", 5000},
		{"?tenant=", nil, "", 2000},
		{"?tenant=unknown", nil, "unknown", 0},
		{"?tenant=large", []string{"x-scope-orgid", "small"}, "small", 5000},
		{"", []string{"Thanos-Tenant", "small", "X-Scope-OrgID", "small"}, "small", 5000},
		{"?tenant=large", []string{"X-Scope-OrgID", ""}, "", 2000},
	} {
		body := decode[report.Report](t, get(h, "/api/v1/report"+c.query, c.headers...))
		if body.Status != "success" || body.Data.Tenant != c.tenant || body.Data.OfferedSeries != c.offered {
			t.Errorf("%q %q: got %+v, want tenant %q", c.query, c.headers, body.Data, c.tenant)
		}
	}
}

func TestLimitCutsLists(t *testing.T) {
	var tenants []fakeTenant
	for i := range 60 {
		tenants = append(tenants, tenantOf(strings.Repeat("t", i+1), "m", 5000))
	}
	h := handlerOf(tenants...)
	for query, want := range map[string]int{"": 50, "?limit=2": 2, "?limit=1000000": 60} {
		if got := len(*decode[[]report.Tenant](t, get(h, "/api/v1/tenants"+query)).Data); got != want {
			t.Errorf("%q: %d tenants, want %d", query, got, want)
		}
	}
	if got := decode[report.Report](t, get(h, "/api/v1/report?limit=1")).Data.Metrics; len(got) != 1 {
		t.Errorf("limit=1 gave %v", got)
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	h := handlerOf(tenantOf("a", "m", 5000))
	for _, c := range []struct {
		method, target string
		status         int
		cause          string
	}{
		{"GET", "/api/v1/report?limit=ten", 400, `limit is "ten"`},
		{"GET", "/api/v1/report?limit=0", 400, "from 1"},
		{"GET", "/api/v1/tenants?limit=99999999999", 400, "to 2147483647"},
		{"GET", "/api/v1/report?tenant=100%", 400, "not URL-encoded"},
		{"GET", "/api/v1/report/metric", 400, `"name" is missing`},
		{"GET", "/api/v1/explain", 400, `"series" is missing`},
		{"GET", "/api/v1/explain?series=a=~b", 400, "not one series"},
		{"GET", "/api/v1/report?namespace=checkout", 400, "use team="},
		{"GET", "/api/v1/report?Team=checkout", 400, "takes team, tenant"},
		{"GET", "/api/v1/report?start=0", 400, `no parameter "start"`},
		{"GET", "/api/v1/teams.csv?job=a", 400, `no parameter "job"`},
		{"GET", "/api/v1/history?team=a&team=b", 400, "more than once"},
		{"GET", "/api/v1/history?start=tuesday", 400, "RFC 3339"},
		{"GET", "/api/v1/events?start=NaN", 400, "RFC 3339"},
		{"GET", "/api/v1/events?start=2027-01-05T09:00:00+02:00&end=1700000000.5", 400, "end is before start"},
		{"GET", "/api/v1/teams?sort=size", 400, "one of series, growth, cost"},
		{"GET", "/api/v1/reports", 404, "no endpoint"},
		{"POST", "/api/v1/report", 405, "takes GET"},
		{"POST", "/api/v1/write", 404, "--write.listen-address"},
	} {
		r := ask(h, c.method, c.target)
		body := decode[struct{}](t, r)
		if r.status != c.status || body.Status != "error" || body.ErrorType == "" || !strings.Contains(body.Error, c.cause) {
			t.Errorf("%s %s: %d %s, want %d and %q", c.method, c.target, r.status, r.body, c.status, c.cause)
		}
	}
}

func TestListsAreNeverNull(t *testing.T) {
	hollow := fakeTenant{
		report: report.Report{
			Rules:    []report.Rule{{}, {Budgets: []report.Budget{{}}}},
			Findings: []report.Finding{{}, {Examples: map[string][]string{"path": nil}}},
		},
		history: report.History{Metrics: []report.Curve{{}}, Findings: []report.Curve{{}}},
		metric:  report.MetricDetail{Metric: report.Metric{Name: "m"}, Labels: []report.Label{{}}},
	}
	for _, h := range []http.Handler{handlerOf(), handlerOf(hollow)} {
		for _, path := range []string{"tenants", "report", "report/metric?name=m", "history", "explain?series=m", "rules/status", "teams", "events", "findings"} {
			if r := get(h, "/api/v1/"+path); r.status != http.StatusOK || strings.Contains(r.body, "null") {
				t.Errorf("%s: %d %s", path, r.status, r.body)
			}
		}
	}
	if hollow.report.Rules[0].Budgets != nil || hollow.report.Findings[1].Examples["path"] != nil {
		t.Error("the source's own answer was changed")
	}
}

func TestTenantHeaderConfinesEveryAnswer(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.NewCounter(prometheus.CounterOpts{Name: "secret_requests_total"}))
	h := New(Options{
		Source: &fakeSource{
			tenants: []fakeTenant{tenantOf("secret", "secret", 9000), tenantOf("mine", "own", 5000)},
			status:  report.RulesStatus{Files: []string{"secret.yaml"}, Error: "secret.yaml:3: bad"},
			loads: []report.Event{
				{Kind: report.RulesLoaded, Summary: "Added limit secret.", Changes: []string{"Added limit secret."}},
				{Kind: report.RulesFailed, Summary: "secret.yaml:3: bad"},
			},
		},
		TenantHeaders: tenantHeaders,
		Gatherer:      registry,
		Reload:        func() error { return errors.New("secret.yaml:3: bad") },
	})
	for _, request := range []string{
		"GET /api/v1/tenants?", "GET /api/v1/report?", "GET /api/v1/history?", "GET /api/v1/explain?series=up&",
		"GET /api/v1/rules/status?", "GET /?", "GET /rules?", "GET /explain?series=up&", "GET /metrics?", "POST /-/reload?",
		"GET /api/v1/report/metric?name=secret&", "GET /metric?name=secret&", "GET /finding?id=secret&", "GET /finding?id=old&",
		"GET /api/v1/teams?", "GET /api/v1/teams.csv?", "GET /api/v1/events?", "GET /api/v1/findings?", "GET /api/v1/report/finding?id=old&",
		"GET /api/v1/report?team=secret&", "GET /teams?", "GET /team?team=secret&", "GET /history?",
	} {
		method, target, _ := strings.Cut(request+"tenant=secret", " ")
		if open := ask(h, method, target); !strings.Contains(open.body, "secret") {
			t.Errorf("%s shows nothing to confine: %s", request, open.body)
		}
		for _, tenant := range []string{"mine", "unknown", ""} {
			got := ask(h, method, target, "THANOS-TENANT", tenant).body
			// A name that the reader asked for comes back, but no more than one that nobody has.
			control := ask(h, method, strings.ReplaceAll(target, "secret", "nobody"), "THANOS-TENANT", tenant).body
			if strings.ReplaceAll(got, "secret", "nobody") != control || strings.Contains(control, "secret") {
				t.Errorf("%s as %q shows another tenant: %s", request, tenant, got)
			}
		}
		for _, second := range tenantHeaders {
			if r := ask(h, method, target, "X-Scope-OrgID", "secret", second, "mine"); r.status != http.StatusBadRequest || strings.Contains(r.body, "secret") {
				t.Errorf("%s with two tenants: %d %s", request, r.status, r.body)
			}
		}
	}
	own := get(h, "/metrics", "X-Scope-OrgID", "mine").body
	if !strings.Contains(own, `cardguard_offered_series{tenant="mine"} 5000`) || strings.Contains(own, "cardguard_samples_total") {
		t.Errorf("a confined reader's metrics:\n%s", own)
	}
}

func TestReload(t *testing.T) {
	var outcome error
	reloads := 0
	h := New(Options{Source: &fakeSource{}, Reload: func() error { reloads++; return outcome }})

	if r := get(h, "/-/reload"); r.status != http.StatusMethodNotAllowed || reloads != 0 {
		t.Errorf("GET: %d, %d reloads", r.status, reloads)
	}
	if r := ask(h, "POST", "/-/reload", "Sec-Fetch-Site", "cross-site"); r.status != http.StatusForbidden || reloads != 0 {
		t.Errorf("from another site's page: %d, %d reloads", r.status, reloads)
	}
	if r := ask(h, "POST", "/-/reload"); r.status != http.StatusOK || reloads != 1 {
		t.Errorf("POST: %d, %d reloads", r.status, reloads)
	}
	outcome = errors.New("rules.yaml:3: unknown key")
	if r := ask(h, "POST", "/-/reload"); r.status != http.StatusInternalServerError || !strings.Contains(r.body, outcome.Error()) {
		t.Errorf("a mistake: %d %s", r.status, r.body)
	}
}

func TestDemand(t *testing.T) {
	for body, want := range map[string]string{
		`["a", "b{c=\"d\"}"]`:  `"rule":"mine","kind":"","dry_run":false,"by":{},"used":0,"max":0,"needed":2`,
		`["a", "b{c=~\"d\"}"]`: "selects many series",
		`["a"`:                 "reading the series",
		`a 1`:                  "must be a JSON list",
	} {
		r, w := httptest.NewRequest(http.MethodPost, "/api/v1/demand?tenant=secret", strings.NewReader(body)), httptest.NewRecorder()
		r.Header.Set("X-Scope-OrgID", "mine")
		if handlerOf().ServeHTTP(w, r); !strings.Contains(w.Body.String(), want) {
			t.Errorf("%s: %s", body, w.Body)
		}
	}
}
