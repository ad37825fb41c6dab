package main

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/web"
	"github.com/cardguard/cardguard/policy"
)

const escapes = "\x1b[2J\a\u009b\r"

// cannedGuard has escapes wherever a sender could put them.
type cannedGuard struct{ report.Source }

func (cannedGuard) Tenants() []report.Tenant {
	return []report.Tenant{{Tenant: "big", OfferedSeries: 52000}, {Tenant: escapes, Findings: 1}}
}

func (cannedGuard) Report(q report.Query) report.Report {
	if q.Tenant != "big" {
		return report.Report{Tenant: q.Tenant, WindowSeconds: 1200}
	}
	return report.Report{
		Tenant: q.Tenant, WindowSeconds: 1200, OfferedSeries: 52000, ForwardedSeries: 900, Warnings: []string{escapes},
		Metrics: []report.Metric{{Name: "requests_total", OfferedSeries: 52000, SamplesPerSecond: 1730}, {Name: escapes}}[:min(2, q.Limit)],
		Drivers: []report.Driver{{Metric: escapes, Label: escapes, NewValues: 51000}},
		Rules: []report.Rule{{Name: "cap", Kind: report.SeriesLimit, Budgets: []report.Budget{
			{By: map[string]string{"team": escapes}, Used: 900, Max: 900},
		}}},
		Findings: []report.Finding{{
			ID: "f1", Summary: "It grew." + escapes, Rule: "rewrites:\n  - name: " + escapes, Examples: map[string][]string{escapes: {escapes}},
		}},
	}
}

func (cannedGuard) Teams(report.Query) []report.Team {
	return []report.Team{{Team: "checkout", OfferedSeries: 41000, RefusedSeries: 40100}, {Team: escapes, Growth: 7000}}
}

func (cannedGuard) Metric(_ report.Query, name string) report.MetricDetail {
	return report.MetricDetail{Metric: report.Metric{Name: name, OfferedSeries: 52000}, Labels: []report.Label{
		{Name: "user_id", Values: 51100, Hidden: true},
		{Name: "path", Values: 2, TopValues: []report.Value{{Value: escapes, Series: 4}}},
	}}
}

func (cannedGuard) Explain(_, selector string) (report.Explanation, error) {
	ls, err := policy.ParseSeries(selector)
	return report.Explanation{Verdict: report.Merged, Rule: "no-id", Reason: escapes, As: ls.String(), UsualLabels: []string{"job", "path"}}, err
}

// serveCannedGuard serves the real API behind a path prefix and a password.
func serveCannedGuard(t *testing.T) *httptest.Server {
	api := http.StripPrefix("/guard", web.New(web.Options{
		Source: cannedGuard{}, Gatherer: prometheus.NewRegistry(), Logger: slog.New(slog.DiscardHandler),
	}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "secret" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		api.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server
}

func urlFlagWithPassword(server *httptest.Server) string {
	return "--url=" + strings.Replace(server.URL, "//", "//me:secret@", 1) + "/guard/"
}

func TestTop(t *testing.T) {
	url := urlFlagWithPassword(serveCannedGuard(t))
	runInProcess(t, "", "top", url).expect(t, 0,
		`Tenant "big": 52,000 series offered, 900 forwarded in the last 20m`, "Finding f1: It grew.", "\n    rewrites:\n      - name: ",
		"1,730", "51,000", `900 of 900 team="\x1b[2J`, "TENANT")
	runInProcess(t, "", "top", url, "--tenant=").expect(t, 0, "Nothing has arrived")
	runInProcess(t, "", "top", url, "a&b").expect(t, 0, "a&b: 52,000 series", "hidden", `"\x1b[2J\a\u009b\r" (4)`)

	o := runInProcess(t, "", "top", url, "--output=json", "--limit=1")
	if o.expect(t, 0, `"status": "success"`); strings.Count(o.stdout, "samples_per_second") != 1 {
		t.Errorf("not one metric in %s", o.stdout)
	}
}

func TestTopTeams(t *testing.T) {
	url := urlFlagWithPassword(serveCannedGuard(t))
	runInProcess(t, "", "top", url, "--teams").expect(t, 0, "Warning: ", "SAMPLES/S\ncheckout ", "40,100", `\x1b[2J`, "+7,000")
	runInProcess(t, "", "top", url, "--teams", "--sort=growth").expect(t, 0, "SAMPLES/S\n"+`\x1b[2J`)
	runInProcess(t, "", "top", url, "--teams", "-o", "json").expect(t, 0, `"refused_series": 40100`)
	runInProcess(t, "", "top", url, "--teams", "up").expect(t, 1, "leave out --teams")
}

func TestExplain(t *testing.T) {
	url := urlFlagWithPassword(serveCannedGuard(t))
	runInProcess(t, "", "explain", url, `m{a="1+1&"}`).expect(t, 0, "merged", "no-id", `m{a="1+1&"}`, "job, path")
	runInProcess(t, "", "explain", url, "m", "-o", "json").expect(t, 0, `"verdict": "merged"`)
	runInProcess(t, "", "explain", url, `m{a=~"1"}`).expect(t, 1, "selects many series")
}

func TestTopSaysWhyItGotNoReport(t *testing.T) {
	server := serveCannedGuard(t)
	inFolderWith(t, map[string]string{"http.yaml": "basic_auth: {username: me, password: secret}"})
	runInProcess(t, "", "top", "--url="+server.URL+"/guard").expect(t, 1, "401", "--http.config.file")
	runInProcess(t, "", "top", "--url="+server.URL+"/guard", "--http.config.file=http.yaml").expect(t, 0, "52,000")
	runInProcess(t, "", "top", "--url="+server.URL, "--http.config.file=http.yaml").expect(t, 1, "404", "web listener?")

	hangsUp := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer hangsUp.Close()
	o := runInProcess(t, "", "top", urlFlagWithPassword(hangsUp))
	if o.expect(t, 1, "no answer from a guard at "+hangsUp.URL); strings.Contains(o.stderr, "secret") {
		t.Errorf("the password is in %q", o.stderr)
	}
}
