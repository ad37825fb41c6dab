package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/e2e/harness"
	"github.com/cardguard/cardguard/internal/report"
)

func (b tab) open(address string) {
	b.t.Helper()
	b.do(chromedp.Navigate(address))
}

// reads waits until the page shows every phrase, but none that begins with a "!".
func (b tab) reads(phrases ...string) {
	b.t.Helper()
	conditions := make([]string, len(phrases))
	for i, phrase := range phrases {
		text, absent := strings.CutPrefix(phrase, "!")
		conditions[i] = fmt.Sprintf("document.body.innerText.includes(%q) == %t", text, !absent)
	}
	b.until(strings.Join(conditions, " && "))
}

// teamsApp has two teams, a histogram, and a metric whose label explodes once told to.
func teamsApp(exploding *atomic.Bool) harness.App {
	return func(metrics promauto.Factory) func() {
		rows := metrics.NewGaugeVec(prometheus.GaugeOpts{Name: "rows"}, []string{"namespace", "table"})
		for i := range 300 {
			rows.WithLabelValues("checkout", strconv.Itoa(i)).Set(1)
			rows.WithLabelValues("search", strconv.Itoa(i%50)).Set(1)
		}
		metrics.NewHistogram(prometheus.HistogramOpts{Name: "wait_seconds", Buckets: prometheus.LinearBuckets(1, 1, 20)}).Observe(3)
		visits, users := metrics.NewCounterVec(prometheus.CounterOpts{Name: "visits_total"}, []string{"namespace", "user"}), 20
		return func() {
			if exploding.Load() && users < 5000 {
				users += 100
			}
			for user := range users {
				visits.WithLabelValues("search", userID(user)).Inc()
			}
		}
	}
}

func TestEveryPageSaysWhenSamplesDoNotArrive(t *testing.T) {
	storage, err := url.Parse(harness.StartStorage(t).URL)
	harness.Check(t, err)
	var status atomic.Int64 // with which the tenant "shop" is turned away
	gate := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s := int(status.Load()); s != 0 && r.Header.Get("X-Scope-OrgID") == "shop" {
			http.Error(w, "no", s)
			return
		}
		httputil.NewSingleHostReverseProxy(storage).ServeHTTP(w, r)
	}))
	t.Cleanup(gate.Close)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: gate.URL + "/api/v1/write", Window: 20 * time.Second})
	send := func(tenant string) *harness.Prometheus {
		return harness.StartSender(t, harness.SenderOptions{
			Jobs:   []harness.Job{harness.JobOf(tenant, harness.StartTarget(t, teamsApp(new(atomic.Bool))))},
			Writes: []harness.RemoteWrite{{URL: guard.WriteURL, Tenant: tenant}},
		})
	}
	sender, page := send("shop"), tab{t, startChromium(t)}
	send("other")
	everyPageReads := func(phrases ...string) {
		t.Helper()
		for _, path := range []string{"metric?name=rows&", "teams?", "team?team=checkout&", "history?", "rules?", "explain?", "finding?id=gone&", "?"} {
			page.open(guard.URL + "/" + path + "tenant=shop")
			page.reads(phrases...)
		}
	}
	page.open(guard.URL + "/?tenant=shop")
	page.reads("Live", "sent on to the storage")

	for _, refusal := range []int64{400, 401} {
		status.Store(refusal)
		everyPageReads(fmt.Sprint("refuses writes with ", refusal), "Not stored", "!Live", "!sent on to the storage", "!No explosion found", "!Waiting for the first")
		page.open(guard.URL + "/?tenant=other")
		page.reads("Live", "sent on to the storage", "!refuses")
	}
	status.Store(http.StatusServiceUnavailable)
	everyPageReads("have reached the storage", "No samples since", "!Live")
	status.Store(0)
	page.reads("Live", "sent on to the storage", "!No samples since")

	sender.Kill()
	everyPageReads("No samples since", "!Live")
	sender.Start()
	page.reads("Live", "!No samples since")

	sender.Kill()
	guard.Kill()
	page.reads("Offline")
	guard.Start()
	page.reads("No samples since the guard started", "!Live", "!Offline")

	t.Run("the picker and the page agree", func(t *testing.T) {
		page := tab{t, page.ctx}
		agree := func(tenant string) {
			page.until(fmt.Sprintf(`[tenant.value, document.body.dataset.tenant, new URLSearchParams(location.search).get("tenant")].every(name => name == %q)`, tenant))
		}
		page.open(guard.URL + "/explain?tenant=shop")
		page.do(chromedp.SendKeys("#series", "half a thought"), chromedp.SendKeys("#tenant", "o"))
		agree("other")
		page.until(`series.value == "half a thought" && document.activeElement == tenant`)
		page.reads("!No samples since")
		page.text(`history.back(), ""`)
		agree("shop")
		page.reads("No samples since")

		// Back from another page may bring a form as the browser has saved it.
		page.text(`history.forward(), ""`)
		agree("other")
		page.follow(`nav a[href^=teams]`, "#teams")
		page.text(`history.go(-2), ""`)
		page.until(`location.pathname == "/explain"`)
		agree("shop")
	})
}

func TestFromADryRunToAHeldExplosion(t *testing.T) {
	const budgets = `
rewrites:
  - {name: rename, match: '{job="app"}', relabel_configs: [{source_labels: [__name__], regex: rows, target_label: __name__, replacement: table_rows}]}
  - {name: no-slow-eu, match: '{__name__=~"wait_seconds.*",region="eu"}', drop: true}
limits: [{name: teams, match: table_rows, by: [namespace], max_series: 100, dry_run: %t}]
`
	storage := harness.StartStorage(t)
	guard := harness.StartGuard(t, harness.GuardOptions{
		Upstream: storage.WriteURL, Rules: fmt.Sprintf(budgets, true), Window: 10 * time.Second, Flags: []string{"--price=$10"},
	})
	var exploding atomic.Bool
	target := harness.StartTarget(t, teamsApp(&exploding))
	harness.StartSender(t, harness.SenderOptions{
		Jobs: []harness.Job{harness.JobOf("app", target)}, ExternalLabels: map[string]string{"region": "eu"},
		Writes: []harness.RemoteWrite{{URL: guard.WriteURL}},
	})
	page := tab{t, startChromium(t)}

	page.open(guard.URL + "/team?team=checkout")
	page.reads("Dry run", "nothing is over budget", "$3.00")
	// Series that flow keep flowing, so the budget refuses only those of a new run of the app.
	guard.SetRules(fmt.Sprintf(budgets, false))
	page.reads("300 of 100", "!Dry run", "nothing is over budget")
	harness.StartSender(t, harness.SenderOptions{
		Jobs: []harness.Job{harness.JobOf("app", target)}, ExternalLabels: map[string]string{"region": "us"},
		Writes: []harness.RemoteWrite{{URL: guard.WriteURL}},
	})
	page.reads("300 refused", "Some of what was refused", `region="us"`, "The limit teams is full")
	page.open(guard.URL)
	page.reads("Budgets that are full", "300 refused")
	page.follow(`nav a[href^=teams]`, "#teams")
	page.until(`/checkout\s+Over budget\s+600\s+300\s+300/.test(teams.innerText)`)
	page.follow(`nav a[href^=history]`, "#events")
	page.reads("Changed limit teams: now enforced.")

	page.open(guard.URL)
	page.do(chromedp.SendKeys("#search", `rows{job="app"}`))
	page.until(`largest.tBodies[0].rows.length == 1`)
	page.open(guard.URL + "/metric?name=rows")
	page.reads("is renamed", "table_rows")
	page.open(guard.URL + "/metric?name=wait_seconds_bucket")
	page.until(`/^le\s+21\s+nothing/.test(document.querySelector('[data-key="le"]').innerText)`)

	// This is the target's own line, without the labels that Prometheus adds, and with le as the app spells it.
	page.open(guard.URL + "/explain")
	page.do(chromedp.SendKeys("#series", `wait_seconds_bucket{le="5"} 1`+kb.Enter))
	page.until(`[...document.querySelectorAll(".fit")].map(fit => fit.innerText.match(/It is (\w+)[^]*le="5.0",region="(..)"/).slice(1)).sort() == "dropped,eu,forwarded,us"`)

	awaitLearned(t, guard)
	exploding.Store(true)
	page.open(guard.URL)
	page.follow(".finding .button", "#rule")
	shared, rule := page.text(`location.href`), page.text(`rule.textContent`)
	withRule := func(rule string) string {
		return strings.Replace(fmt.Sprintf(budgets, false), "rewrites:\n", strings.TrimRight(rule, "\n")+"\n", 1)
	}
	guard.SetRules(withRule(strings.ReplaceAll(rule, "visits_total", "vists_total")))
	page.reads("It is not held")
	guard.WriteRules("rewrites: [{title: a}]")
	page.reads("The last reload failed")
	guard.SetRules(withRule(rule))
	page.reads("Contained", "Its rule is loaded", "!It is not held", "!reload failed")
	page.open(guard.URL)
	page.until(`document.querySelector(".finding.good") && !document.querySelector(".finding.bad, nav .dot")`)

	// The link outlives the finding, a larger tenant and a crash.
	exploding.Store(false)
	target.Run(teamsApp(&exploding))
	harness.Eventually(t, "the finding is resolved", func() error {
		return equal("the newest event", harness.GetData[[]report.Event](t, guard.URL+"/api/v1/events?team=search", nil)[0].Kind, report.FindingResolved)
	})
	guard.Kill()
	guard.Start()
	harness.Write(t, guard.WriteURL, harness.TenantHeader("larger"), perUser(time.Now(), 1, "large", 0, 9000)...)
	for _, link := range []string{shared, strings.TrimSuffix(shared, "&tenant=")} {
		page.open(link)
		page.reads("Resolved", "user exploded in visits_total", "Peak", "It was held by", "!customer-")
	}
}

func TestWhatMattersComesFirstAndReadsWell(t *testing.T) {
	guard := harness.StartGuard(t, harness.GuardOptions{Rules: `
limits: [{name: teams, match: rows, by: [namespace], max_series: 10, overrides: [{match: '{namespace="barred"}', max_series: 0}]}]`})
	var points []prompb.TimeSeries
	for team, series := range map[string]int{"a": 10, "b": 10, "c": 10, "d": 10, "e": 10, "f": 10, "over": 900, "barred": 7} {
		for i := range series {
			points = append(points, harness.Point(time.Now(), 1, "rows", "n", strconv.Itoa(i), "namespace", team))
		}
	}
	long := strings.Repeat("x", 210)
	for _, value := range []string{"a b", "a  b", "a b ", long + "1", long + "2", "مرحبا", "می\u200cخواهم", "👩\u200d👩\u200d👧"} {
		points = append(points, harness.Point(time.Now(), 1, "words", "word", value))
	}
	harness.Write(t, guard.WriteURL, nil, points...)

	page := tab{t, startChromium(t)}
	for _, path := range []string{"/", "/rules"} {
		page.open(guard.URL + path)
		page.until(`/over\s+10 of 10 · 890 refused\s.*barred\s+0 of 0 · 7 refused/.test([...document.querySelectorAll(".budget")].slice(0, 2).map(b => b.innerText).join(" "))`)
	}
	page.open(guard.URL + "/metric?name=words&limit=60")
	page.reads("می\u200cخواهم", "👩\u200d👩\u200d👧")
	page.until(`new Set([...document.querySelectorAll(".values bdi")].map(value => value.innerText.trim())).size == 8`)
	page.until(`[...document.querySelectorAll(".values bdi")].filter(value => value.innerText.length < 20)
		.every(value => value.nextElementSibling.getBoundingClientRect().left >= value.getBoundingClientRect().right)`)

	page.do(chromedp.EmulateViewport(360, 640))
	for _, path := range []string{"/", "/teams", "/team?team=over", "/history", "/rules", "/metric?name=words", "/explain?series=rows"} {
		page.open(guard.URL + path)
		page.until(`document.documentElement.scrollWidth <= 360`)
	}
}

func TestEveryGuardWarnsOfARefusalThatOneOfThemGets(t *testing.T) {
	t.Parallel()
	storage := harness.StartProxy(t, harness.StartStorage(t).WriteURL)
	options := harness.GuardOptions{Upstream: storage.WriteURL, Window: 8 * time.Second, Flags: []string{"--cluster.url=" + harness.StartValkey(t).URL}}
	written, read := harness.StartGuard(t, options), harness.StartGuard(t, options)
	var clock scrapeClock
	for _, step := range []struct {
		fault harness.Fault
		want  report.Delivery
	}{{harness.Healthy, ""}, {harness.Fail, report.Refused}, {harness.Healthy, ""}} {
		storage.Set(step.fault)
		harness.Eventually(t, "the other guard knows", func() error {
			_, err := harness.TryWrite(written.WriteURL, nil, perUser(clock.next(), 1, "visits", 0, 5)...)
			r := read.Report()
			return errors.Join(err, equal("the series", r.ForwardedSeries, 5), equal("the delivery", r.Delivery, step.want))
		})
	}
}
