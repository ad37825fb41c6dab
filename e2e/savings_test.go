package e2e

import (
	"flag"
	"fmt"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/prompb"
	"github.com/prometheus/prometheus/promql/parser"

	"github.com/cardguard/cardguard/e2e/harness"
	"github.com/cardguard/cardguard/internal/cli/scrape"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/usage"
	"github.com/cardguard/cardguard/internal/usage/sources"
	"github.com/cardguard/cardguard/series"
)

var (
	savingsScrape  = flag.String("savings-scrape", "", "a scrape body, with target labels, to try recommended rules on instead of a made-up shop")
	savingsQueries = flag.String("savings-queries", "", "the queries that go with -savings-scrape")
)

const shopDashboard = `{"title": "Shop", "templating": {"list": [{"name": "route", "query": "label_values(requests_total, route)"}]}, "panels": [
	{"title": "Errors", "targets": [{"expr": "sum by (route) (rate(requests_total{code=~\"5..\", route=~\"$route\"}[$__rate_interval]))"}]},
	{"title": "Latency", "targets": [{"expr": "histogram_quantile(0.9, sum by (le, route) (rate(latency_seconds_bucket[5m])))"}]},
	{"title": "Mean", "targets": [{"expr": "sum(rate(latency_seconds_sum[5m])) / sum(rate(latency_seconds_count[5m]))"}]},
	{"title": "Lag", "targets": [{"expr": "max(lag_seconds)"}]},
	{"title": "Down", "targets": [{"expr": "avg(up)"}]}]}`

func shopScrape() string {
	var b strings.Builder
	for pod := range 20 {
		target := fmt.Sprintf(`job="shop",instance="10.0.0.%d:80",pod="shop-%[1]d"`, pod)
		fmt.Fprintf(&b, "up{%s} 1\nlag_seconds{%[1]s} %d\nunread_bytes{%[1]s} 1\n", target, pod*7%20)
		for route := range 4 {
			// Without a route, a histogram's parts merge into one though their rules differ.
			of := strings.TrimSuffix(fmt.Sprintf(`%s,route="/%d"`, target, route), `,route="/0"`)
			fmt.Fprintf(&b, "requests_total{%s,code=\"200\"} 9000\nrequests_total{%[1]s,code=\"500\"} %d\n", of, 100+pod)
			for i, le := range []string{"0.1", "1.0", "10.0", "+Inf"} {
				fmt.Fprintf(&b, "latency_seconds_bucket{%s,le=%q} %d\n", of, le, 1000*min(i+1, 3)+pod*route)
			}
			fmt.Fprintf(&b, "latency_seconds_count{%s} %d\nlatency_seconds_sum{%[1]s} %[3]d\n", of, 3000+pod*route, 500+pod)
		}
	}
	return b.String()
}

// sendScrape writes a body's series as of some scrapes later, in which each counter has risen at a pace of its own.
func sendScrape(t *testing.T, body string, later int, at time.Time, urls ...string) (count int) {
	var all []prompb.TimeSeries
	for line := range scrape.Lines(body) {
		ls, err := line.Labels(nil)
		harness.Check(t, err)
		text := strings.TrimSpace(body[:line.End])
		var value float64
		_, _ = fmt.Sscan(text[strings.LastIndexByte(text, '}')+1:], &value)
		if part := series.PartOf(ls); strings.HasSuffix(ls.Metric(), "_total") || part.Kind != series.NotAPart && part.Kind != series.Quantile {
			value = (value + 1) * float64(100+later)
		}
		ts := prompb.TimeSeries{Samples: []prompb.Sample{{Timestamp: at.UnixMilli(), Value: value}}}
		for _, l := range ls {
			ts.Labels = append(ts.Labels, prompb.Label{Name: l.Name, Value: l.Value})
		}
		all = append(all, ts)
	}
	for batch := range slices.Chunk(all, 2000) {
		for _, url := range urls {
			harness.Write(t, url, nil, batch...)
		}
	}
	return len(all)
}

// asSent fills in a dashboard's variables so that they select everything, and makes every range 5 minutes.
func asSent(expr string) string {
	for _, step := range [][2]string{
		{`(?s)^label_values\((.+),\s*(\w+)\)$`, `group by ($2) (${1})`}, {`=~?\s*"\$[^"]*"`, `=~".*"`}, {`\[(\$\w+|\d+[smhd])(:[^\]]*)?\]`, `[5m${2}]`},
	} {
		expr = regexp.MustCompile(step[0]).ReplaceAllString(expr, step[1])
	}
	if parsed, err := parser.NewParser(parser.Options{}).ParseExpr(expr); err == nil && parsed.Type() == parser.ValueTypeScalar {
		return "vector(" + expr + ")"
	}
	return expr
}

func TestRecommendedRulesChangeNoAnswerOfARealPrometheus(t *testing.T) {
	t.Parallel()
	body, from := shopScrape(), harness.WriteFile(t, "shop.json", shopDashboard)
	if *savingsScrape != "" {
		content, err := os.ReadFile(*savingsScrape)
		harness.Check(t, err)
		body, from = string(content), *savingsQueries
	}
	direct, behind := harness.StartStorage(t), harness.StartStorage(t)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: behind.WriteURL, Rules: "# none yet"})
	const scrapes, interval = 18, 30 * time.Second
	start := time.Now().Add(-scrapes * interval)

	watching := harness.StartGuard(t, harness.GuardOptions{})
	offered := sendScrape(t, body, 0, start, watching.WriteURL)
	recommend := func(g *harness.Guard) string {
		rules, err := exec.Command(harness.Binary(t), "recommend", "--url="+g.URL, "--queries="+from).Output()
		harness.Check(t, err)
		return string(rules)
	}
	rules := recommend(watching)
	guard.SetRules(rules)
	outputOf(t, exec.Command(harness.Binary(t), "check", "--queries="+from, guard.RulesFile))
	for later := range scrapes {
		sendScrape(t, body, later, start.Add(time.Duration(later)*interval), direct.WriteURL, guard.WriteURL)
	}
	if again := recommend(guard); again != rules {
		t.Errorf("with the rules enforced, a second run adds %q and lacks %q", linesOnlyIn(again, rules), linesOnlyIn(rules, again))
	}
	guard.Stop()

	at := start.Add((scrapes - 3) * interval)
	stored := int(behind.Value(`count({__name__!=""})`, at))
	if !strings.Contains(rules, fmt.Sprintf("save %d of %d series", offered-stored, offered)) || stored > offered/8 {
		t.Errorf("%d of %d series are stored, under\n%.200s", stored, offered, rules)
	}
	queries, err := sources.Config{Sources: []string{from}}.Read(t.Context())
	harness.Check(t, err)
	answered := 0
	for _, q := range inOrderOfEvaluation(queries) {
		want, got := direct.QueryAt(asSent(q.Expr), at), behind.QueryAt(asSent(q.Expr), at)
		if answered += min(len(want), 1); !sameVectors(got, want) {
			t.Errorf("%s gives\n%.500s\ninstead of\n%.500s", q.Name, got, want)
		}
		if name, isRecorded := strings.CutPrefix(q.Name, "recording rule "); isRecorded {
			record(want, strings.Trim(name, `"`), at, direct, behind)
		}
	}
	if t.Logf("%d of %d series are stored; %d of %d queries have an answer", stored, offered, answered, len(queries)); answered < len(queries)/4 {
		t.Error("too few queries have an answer")
	}
}

func inOrderOfEvaluation(queries []usage.Query) []usage.Query {
	isRecorded := func(q usage.Query) bool { return strings.HasPrefix(q.Name, "recording rule") }
	return append(slices.DeleteFunc(slices.Clone(queries), func(q usage.Query) bool { return !isRecorded(q) }), slices.DeleteFunc(queries, isRecorded)...)
}

// record stores a rule's result, for the queries that join with it. Rules that differ only in their added labels clash here, alike in both storages.
func record(result model.Vector, name string, at time.Time, storages ...*harness.Prometheus) {
	var points []prompb.TimeSeries
	for _, s := range result {
		var pairs []string
		for label, value := range s.Metric {
			if label != model.MetricNameLabel {
				pairs = append(pairs, string(label), string(value))
			}
		}
		points = append(points, harness.Point(at, float64(s.Value), name, pairs...))
	}
	for _, storage := range storages {
		_, _ = harness.TryWrite(storage.WriteURL, nil, points...)
	}
}

func sameVectors(got, want model.Vector) bool {
	byLabels := func(a, b *model.Sample) int { return strings.Compare(a.Metric.String(), b.Metric.String()) }
	slices.SortFunc(got, byLabels)
	slices.SortFunc(want, byLabels)
	return slices.EqualFunc(got, want, func(a, b *model.Sample) bool {
		return a.Metric.Equal(b.Metric) && (a.Value.Equal(b.Value) || math.Abs(float64(a.Value-b.Value)) <= 1e-6*max(math.Abs(float64(b.Value)), 1e-3))
	})
}

func TestQueriesComeFromARealPrometheusAndItsQueryLog(t *testing.T) {
	t.Parallel()
	rules := harness.WriteFile(t, "alerts.yaml", `groups: [{name: a, rules: [{alert: Slow, expr: "max by (pod) (lag_seconds) > 5"}]}]`)
	log := filepath.Join(t.TempDir(), "query.log")
	prometheus := harness.StartPrometheus(t, fmt.Sprintf("global: {query_log_file: %q}\nrule_files: [%q]", log, rules))
	prometheus.Query(`avg(unread_bytes)`)

	file := harness.WriteFile(t, "rules.yaml", `rewrites: [{name: no-pod, drop_labels: [pod]}]`)
	output, err := exec.Command(harness.Binary(t), "check", "--queries="+prometheus.URL, "--queries="+log, file).CombinedOutput()
	for _, want := range []string{prometheus.URL + `/: alert "Slow": the rule "no-pod" removes or changes the label pod`, "avg(unread_bytes)"} {
		if err == nil || !strings.Contains(string(output), want) {
			t.Errorf("%v, and no %q in:\n%s", err, want, output)
		}
	}
}

func TestAGuardAlertsWhenANewQueryNeedsWhatARuleRemoves(t *testing.T) {
	t.Parallel()
	dashboard, alertmanager := harness.WriteFile(t, "shop.json", shopDashboard), harness.StartAlertmanager(t)
	guard := harness.StartGuard(t, harness.GuardOptions{
		Window: 8 * time.Second, Rules: `rewrites: [{name: no-user, drop_labels: [user]}]`,
		Flags: []string{"--queries=" + filepath.Dir(dashboard), "--alertmanager.url=" + alertmanager.URL},
	})
	get := func(path, tenant string) string {
		for _, user := range []string{"alice", "bob"} {
			harness.Write(t, guard.WriteURL, harness.TenantHeader("shop"), harness.Point(time.Now(), 1, "requests_total", "job", "shop", "user", user, "code", "200"))
		}
		harness.Write(t, guard.WriteURL, harness.TenantHeader("other"), harness.Point(time.Now(), 1, "unread", "job", "other"))
		answer, err := harness.Do(http.MethodGet, guard.URL+path, harness.TenantHeader(tenant), nil)
		harness.Check(t, err)
		return fmt.Sprint(answer.Status, " ", answer.Body)
	}
	await := func(path, tenant, want string) {
		t.Helper()
		harness.Eventually(t, path+" has "+want, func() error {
			if got := get(path, tenant); !strings.Contains(got, want) || strings.Contains(got, "alice") {
				return fmt.Errorf("it is %s", got)
			}
			return nil
		})
	}
	await("/api/v1/usage?metric=requests_total", "shop", `"labels":["code","route"]`)
	await("/metric?name=requests_total", "shop", "Errors")
	await("/savings", "other", "recommended/unread/unread@other")
	await("/metrics", "shop", `cardguard_broken_queries{tenant="shop"} 0`)

	byUser := filepath.Join(filepath.Dir(dashboard), "users.json")
	harness.Check(t, os.WriteFile(byUser, []byte(`{"title": "Users", "panels": [{"title": "Top", "targets": [{"expr": "sum by (user) (rate(requests_total[5m]))"}]}]}`), 0o644))
	await("/savings", "shop", "These queries need what a rule removes")
	harness.Eventually(t, "the alert names the panel", func() error {
		get("/metrics", "shop")
		for _, a := range alertmanager.Notified() {
			if a.Labels["rule"] == "no-user" && a.Labels["tenant"] == "shop" && strings.Contains(a.Annotations["summary"], `panel "Top" of dashboard "Users"`) {
				return nil
			}
		}
		return fmt.Errorf("got %v", alertmanager.Notified())
	})
	for _, path := range []string{"/api/v1/recommendations?tenant=shop", "/api/v1/usage?metric=requests_total&tenant=shop", "/savings?tenant=shop"} {
		if got := get(path, "other"); !strings.HasPrefix(got, "200") || strings.Contains(got, "Users") || strings.Contains(got, "Errors") {
			t.Errorf("another tenant's %s is %s", path, got)
		}
	}

	harness.Check(t, os.WriteFile(byUser, []byte(`{"title": `), 0o644))
	await("/api/v1/recommendations", "shop", "503 ")
	await("/metrics", "shop", "cardguard_queries_last_read_successful 0")
	if got := get("/savings", "shop"); strings.Contains(got, "users.json") || !strings.Contains(got, "No advice") {
		t.Errorf("while a source fails, a tenant's page is %s", got)
	}
	harness.Check(t, os.Remove(byUser))
	await("/metrics", "shop", `cardguard_broken_queries{tenant="shop"} 0`)
	if advice := harness.GetData[report.Recommendations](t, guard.URL+"/api/v1/recommendations?tenant=shop", nil); len(advice.Conflicts) > 0 {
		t.Errorf("%+v", advice.Conflicts)
	}
}

func linesOnlyIn(text, other string) []string {
	return slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return strings.Contains(other, line+"\n") })
}
