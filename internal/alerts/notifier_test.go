package alerts

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/internal/report"
)

var start = time.Date(2027, 1, 2, 10, 0, 0, 0, time.UTC)

type reports struct {
	cluster *report.Cluster
	report.Source
	byTenant map[string]report.Report
}

func (s reports) Report(q report.Query) report.Report { return s.byTenant[q.Tenant] }

func (s reports) Tenants() (tenants []report.Tenant) {
	for name := range s.byTenant {
		tenants = append(tenants, report.Tenant{Tenant: name})
	}
	return tenants
}

// inbox stands in for an Alertmanager, and keeps what it accepted.
type inbox struct {
	*httptest.Server
	mu     sync.Mutex
	status int
	alerts []model.Alert
	last   *http.Request
}

func newInbox(t *testing.T) *inbox {
	in := &inbox{status: http.StatusOK}
	in.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.last = r
		var alerts []model.Alert
		if err := json.NewDecoder(r.Body).Decode(&alerts); err != nil {
			t.Errorf("%s: %v", r.Method, err)
		}
		for _, a := range alerts {
			if err := a.Validate(); err != nil {
				t.Errorf("%v: %v", a, err)
			}
		}
		if in.status == http.StatusOK {
			in.alerts = append(in.alerts, alerts...)
		}
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(in.status)
		fmt.Fprint(w, r.URL)
	}))
	t.Cleanup(in.Close)
	return in
}

func (in *inbox) answer(status int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.status = status
}

func (in *inbox) take() (alerts []model.Alert) {
	in.mu.Lock()
	defer in.mu.Unlock()
	alerts, in.alerts = in.alerts, nil
	return alerts
}

func newNotifier(t *testing.T, byTenant map[string]report.Report, log io.Writer, urls ...string) *Notifier {
	n, err := New(Options{
		URLs: urls, Source: reports{byTenant: byTenant}, Window: 20 * time.Minute,
		ExternalURL: "https://user:hunter2@ops.example/guard/", Logger: slog.New(slog.NewTextHandler(log, nil)),
	})
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func exploding(metrics ...string) report.Report {
	return report.Report{Findings: []report.Finding{{
		ID: "f1", Metrics: metrics, Labels: []string{"user_id"}, Since: start.Add(-time.Minute),
		Summary: "It grew.", Rule: "rewrites: []\n", SourceJob: "api", Team: new("shop"), State: report.Open,
	}}}
}

func (s reports) Stats() report.Stats { return report.Stats{Cluster: s.cluster} }

func TestInAClusterAnAlertEndsOnceEveryGuardKnows(t *testing.T) {
	in := newInbox(t)
	guard := map[string]report.Report{"": exploding("requests_total")}
	n := newNotifier(t, guard, io.Discard, in.URL)
	n.source = reports{byTenant: guard, cluster: &report.Cluster{Up: true}}
	n.round(t.Context(), start)
	in.take()
	clear(guard)
	if n.round(t.Context(), start.Add(2*time.Minute)); len(in.take()) > 0 {
		t.Error("at 2 m it ends, though other guards may still send it")
	}
	n.round(t.Context(), start.Add(3*time.Minute))
	if got := in.take(); len(got) != 1 || !got[0].EndsAt.Equal(start.Add(3*time.Minute)) {
		t.Errorf("at 3 m got %+v", got)
	}
}

func TestFindingFiresRefreshesAndResolves(t *testing.T) {
	in := newInbox(t)
	guard := map[string]report.Report{"a&b": exploding("requests_total")}
	n := newNotifier(t, guard, io.Discard, in.URL)
	only := func(minute time.Duration) model.Alert {
		t.Helper()
		n.round(t.Context(), start.Add(minute*time.Minute))
		got := in.take()
		want := model.LabelSet{"alertname": findingAlert, "severity": "warning", "tenant": "a&b", "id": "f1", "source_job": "api", "team": "shop"}
		if len(got) != 1 || !got[0].Labels.Equal(want) || !got[0].StartsAt.Equal(start.Add(-time.Minute)) {
			t.Fatalf("at %d m got %+v, want one alert %v", minute, got, want)
		}
		return got[0]
	}

	const link = "https://ops.example/guard/finding?id=f1&tenant=a%26b"
	want := model.LabelSet{"summary": "It grew.", "rule": "rewrites: []\n", "metrics": "requests_total", "labels": "user_id", "link": link}
	if a := only(0); !a.Annotations.Equal(want) || a.GeneratorURL != link {
		t.Errorf("got %v from %s, want %v", a.Annotations, a.GeneratorURL, want)
	}
	guard["a&b"] = exploding("errors_total", "requests_total")
	if a := only(1); !a.EndsAt.Equal(start.Add(6 * time.Minute)) {
		t.Errorf("refreshed at 1 m, it ends at %v", a.EndsAt)
	}
	guard["a&b"].Findings[0].State = report.Contained
	if a := only(2); !a.EndsAt.Equal(start.Add(2 * time.Minute)) {
		t.Errorf("contained at 2 m, it ends at %v", a.EndsAt)
	}
	n.round(t.Context(), start.Add(3*time.Minute))
	if got := in.take(); len(got) != 0 {
		t.Errorf("resolved twice: %v", got)
	}
}

func TestABudgetsAlertIsRoutedByItsLabelsAndQuietInARollout(t *testing.T) {
	by := map[string]string{"namespace": "shop", "__name__": "m", "rule": "x", "k8s.pod": "p"}
	guard := map[string]report.Report{"": {Rules: []report.Rule{
		{Name: "full", Budgets: []report.Budget{{By: by, Used: 9, Max: 10, Notes: report.Notes{Owner: "payments"}}}},
		{Name: "deploying", Budgets: []report.Budget{{Used: 140, Starting: 34, Max: 140}}},
	}}}
	firing := newNotifier(t, guard, io.Discard).gather(start)
	if len(firing) != 1 {
		t.Fatalf("the alerts are %v", firing)
	}
	l := firing[0].Labels
	if l["namespace"] != "shop" || l["metric"] != "m" || l["rule"] != "full" || l["exported_rule"] != "x" || l["k8s_pod"] != "p" || firing[0].Annotations["owner"] != "payments" {
		t.Errorf("the alert is %v with %v", l, firing[0].Annotations)
	}
}

func TestBudgets(t *testing.T) {
	budget := func(team string, used, most int) report.Budget {
		return report.Budget{By: map[string]string{"team": team}, Used: used, Max: most}
	}
	guard := map[string]report.Report{"": {Rules: []report.Rule{
		{Name: "teams", Budgets: []report.Budget{budget("a\n", 120, 100), budget("b", 80, 100), budget("c", 79, 100), budget("d", 0, 0)}},
		{Name: "paths", Kind: report.ValueLimit, Budgets: []report.Budget{{Used: 9, Max: 10}}},
		{Name: "trial", DryRun: true, Budgets: []report.Budget{budget("e", 100, 100)}},
	}}}
	var got []string
	for _, a := range newNotifier(t, guard, io.Discard).gather(start) {
		got = append(got, fmt.Sprintf("%s|%s|%s", a.Labels["rule"], a.Labels["budget"], a.Annotations["summary"]))
	}
	want := []string{
		`teams|team="a\n"|Limit "teams" holds 120 of 100 series for {team="a\n"}: it is full, and admits no new series.`,
		`paths||Limit "paths" holds 9 of 10 values.`,
		`teams|team="b"|Limit "teams" holds 80 of 100 series for {team="b"}.`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFloodIsBoundedFairAndTheSameAtEveryGuard(t *testing.T) {
	long := strings.Repeat("é", 50_000)
	quiet := exploding(long)
	quiet.Findings[0].Rule = long
	quiet.Rules = []report.Rule{{Name: "all", Budgets: []report.Budget{{Used: 8, Max: 10}}}}
	guard := map[string]report.Report{"quiet\xff": quiet}
	for tenant := range 30 {
		rule := report.Rule{Name: "per-metric"}
		for i := range 50 {
			rule.Budgets = append(rule.Budgets, report.Budget{By: map[string]string{"x": fmt.Sprint(long[:400], i)}, Used: 10, Max: 10})
		}
		guard[fmt.Sprint(tenant)] = report.Report{Rules: []report.Rule{rule}}
	}
	in := newInbox(t)
	distinct := map[model.Fingerprint]model.Alert{}
	for range 3 {
		newNotifier(t, guard, io.Discard, in.URL).round(t.Context(), start)
		for _, a := range in.take() {
			distinct[a.Fingerprint()] = a
		}
	}
	if len(distinct) != maxInAll+1 {
		t.Errorf("three guards sent %d distinct alerts, want %d", len(distinct), maxInAll+1)
	}
	fromQuiet := 0
	for a := range maps.Values(distinct) {
		if size := len(a.Labels.String() + a.Annotations.String()); size > 2*maxTextBytes {
			t.Errorf("an alert has %d bytes", size)
		}
		if strings.HasPrefix(string(a.Labels["tenant"]), "quiet") {
			fromQuiet++
		}
	}
	if fromQuiet != 2 {
		t.Errorf("the quiet tenant got %d of its 2 alerts through", fromQuiet)
	}
}

func TestEachReceiverIsRetriedAlone(t *testing.T) {
	up, down := newInbox(t), newInbox(t)
	guard := map[string]report.Report{"": exploding("m")}
	n := newNotifier(t, guard, io.Discard, up.URL, down.URL)
	step := func(minute time.Duration, status, wantUp, wantDown int) {
		t.Helper()
		down.answer(status)
		n.round(t.Context(), start.Add(minute*time.Minute))
		if gotUp, gotDown := len(up.take()), len(down.take()); gotUp != wantUp || gotDown != wantDown {
			t.Fatalf("at %d m they got %d and %d alerts, want %d and %d", minute, gotUp, gotDown, wantUp, wantDown)
		}
	}
	step(0, http.StatusBadGateway, 1, 0)
	step(1, http.StatusOK, 1, 1)
	clear(guard)
	step(2, http.StatusFound, 1, 0)
	step(3, http.StatusOK, 0, 1)
	step(4, http.StatusOK, 0, 0)

	guard[""] = exploding("m")
	step(5, http.StatusOK, 1, 1)
	clear(guard)
	step(-60, http.StatusBadGateway, 1, 0) // the clock jumps back
	step(11, http.StatusOK, 0, 0)          // by now it has ended by itself
}

func TestSecretsInTheURLAreSentAndNeverShown(t *testing.T) {
	in, gone := newInbox(t), newInbox(t)
	in.answer(http.StatusForbidden)
	gone.Close()
	secret := func(base string) string {
		return strings.Replace(base, "//", "//hunter1:hunter2@", 1) + "/hunter3/?key=hunter4"
	}
	var log bytes.Buffer
	n := newNotifier(t, map[string]report.Report{"": exploding("m")}, &log, secret(in.URL), secret(gone.URL))
	for range 3 {
		n.round(t.Context(), start)
	}
	if _, password, _ := in.last.BasicAuth(); password != "hunter2" || in.last.RequestURI != "/hunter3/api/v2/alerts?key=hunter4" {
		t.Errorf("asked for %s with password %q", in.last.RequestURI, password)
	}
	if text := log.String(); strings.Contains(text, "hunter") || strings.Count(text, "level=WARN") != 2 || !strings.Contains(text, "403") {
		t.Errorf("want one warning for each receiver and no secret, got:\n%s", text)
	}
	for _, address := range []string{"http://u:hunter2@host:port", "u:hunter2@host:9093", "http://u:hunter2%@host", ""} {
		if _, err := New(Options{URLs: []string{address}}); err == nil || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%q: got %v", address, err)
		}
	}
}

func TestRunSendsUntilStopped(t *testing.T) {
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	paths := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		paths <- r.URL.Path
		stop()
	}))
	defer server.Close()
	source := reports{byTenant: map[string]report.Report{"": exploding("m")}}
	n, err := New(Options{URLs: []string{server.URL + alertsPath}, Source: source, Window: 2 * time.Second})
	if err != nil {
		t.Fatal(err)
	}
	n.Run(ctx)
	if len(paths) != 1 || <-paths != alertsPath {
		t.Error("nothing was posted to " + alertsPath)
	}
}
