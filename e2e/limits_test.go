package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/prometheus/prompb"
	"golang.org/x/sync/errgroup"

	"github.com/cardguard/cardguard/e2e/harness"
	"github.com/cardguard/cardguard/internal/report"
)

func TestExplosionIsNamedAndHeldAtItsLimit(t *testing.T) {
	t.Parallel()
	storage := harness.StartStorage(t)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: storage.WriteURL, Window: 8 * time.Second, Rules: `
limits:
  - {name: per-metric, by: [__name__], max_series: 500}
`})
	target := harness.StartTarget(t, nil)
	sender := harness.StartSender(t, harness.SenderOptions{
		Jobs:   []harness.Job{harness.JobOf("shop", target)},
		Writes: []harness.RemoteWrite{{URL: guard.WriteURL}},
	})
	shop := &shop{regulars: 100}
	launch(t, shop.app, []*harness.Target{target}, storage)
	awaitLearned(t, guard)

	shop.newcomers.Store(150)
	finding := awaitFinding(t, guard)
	expect(t, equal("the finding", fmt.Sprint(finding.Metrics, finding.Labels), "[http_requests_total] [user_id]"))
	drivers := guard.Report().Drivers
	if len(drivers) == 0 || drivers[0].Metric != "http_requests_total" || drivers[0].Label != "user_id" {
		t.Errorf("the drivers are %+v, want user_id of http_requests_total first", drivers)
	}
	shop.newcomers.Store(0)
	target.AwaitScrapes(2)

	awaitAdmitted(t, storage, sender, "http_requests_total", 500)
	awaitSame(t, storage, sender, `{__name__=~"shop_.*"}`)
	expect(t, equal("series by PromQL", storage.Value("count(last_over_time(http_requests_total[1h]))", time.Now()), 500))
	expect(t, equal("regular users by PromQL",
		storage.Value(`count(last_over_time(http_requests_total{user_id=~"customer-000.."}[1h]))`, time.Now()), 100))
	expectNoneFailed(t, sender)

	scraped, stored := sender.Read("http_requests_total"), storage.Read("http_requests_total")
	harness.Eventually(t, "the report agrees with the storage", func() error {
		r := guard.Report()
		rule := ruleNamed(t, r, "per-metric")
		return errors.Join(
			equal("the largest metric", r.Metrics[0].Name, "http_requests_total"),
			near("offered series", r.Metrics[0].OfferedSeries, len(scraped), 0.05),
			equal("forwarded series", r.Metrics[0].ForwardedSeries, 500),
			equal("all forwarded series", r.ForwardedSeries, len(storage.Read(`{job="shop"}`))),
			equal("the budget", fullest(rule), "500/500"),
			near("series saved", rule.SeriesSaved, len(scraped)-500, 0.05),
			equal("exact", r.Exact, true),
		)
	})
	for key := range scraped {
		if _, admitted := stored[key]; !admitted {
			explanation := guard.Explain(key)
			expect(t, equal("a refused series' verdict", explanation.Verdict, report.Dropped))
			expect(t, equal("a refused series' rule", explanation.Rule, "per-metric"))
			break
		}
	}
}

func TestHistogramsAreAdmittedWhole(t *testing.T) {
	t.Parallel()
	const limit, parts = 200, 7 // four buckets, +Inf, _sum and _count
	storage := harness.StartStorage(t)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: storage.WriteURL, Rules: fmt.Sprintf(`
limits:
  - {name: per-metric, by: [__name__], max_series: %d}
`, limit)})
	target := harness.StartTarget(t, nil)
	sender := harness.StartSender(t, harness.SenderOptions{
		Jobs:   []harness.Job{harness.JobOf("shop", target)},
		Writes: []harness.RemoteWrite{{URL: guard.WriteURL}},
	})
	launch(t, func(metrics promauto.Factory) func() {
		latency := metrics.NewHistogramVec(prometheus.HistogramOpts{Name: "latency_seconds", Buckets: []float64{1, 2, 4, 8}}, []string{"user_id"})
		users := 0
		return func() {
			users += 5
			for user := range users {
				latency.WithLabelValues(userID(user)).Observe(float64(user % 10))
			}
		}
	}, []*harness.Target{target}, storage)
	target.AwaitScrapes(12)

	const selector = `{__name__=~"latency_seconds_.*"}`
	now := time.Now()
	awaitSeries(t, storage, selector, limit/parts*parts)
	awaitNewer(t, storage, selector, now)
	stored := storage.Read(selector)
	expect(t, equal("stored series", len(stored), limit/parts*parts))
	partsAt := map[string]int{}
	for _, series := range stored.Between(time.Time{}, now) {
		for _, sample := range series.Samples {
			partsAt[fmt.Sprint(series.Labels.Get("user_id"), " at ", sample.Timestamp)]++
		}
	}
	for scrape, n := range partsAt {
		harness.Check(t, equal("parts of "+scrape, n, parts))
	}
	expectNoneFailed(t, sender)
}

func TestSilentSeriesGiveUpTheirPlaces(t *testing.T) {
	t.Parallel()
	const window = 4 * time.Second
	storage := harness.StartStorage(t)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: storage.WriteURL, Window: window, Rules: `
limits:
  - {name: sessions, match: sessions, max_series: 10}
`})
	var clock scrapeClock
	silentSince := clock.next()
	harness.Write(t, guard.WriteURL, nil, perUser(silentSince, 1, "sessions", 0, 10)...)

	harness.Eventually(t, "ten other series are admitted", func() error {
		harness.Write(t, guard.WriteURL, nil, perUser(clock.next(), 1, "sessions", 10, 30)...)
		stored := len(storage.Read("sessions"))
		if stored > 10 && time.Since(silentSince) < window {
			t.Fatalf("a place was given up after %v of silence", time.Since(silentSince))
		}
		return equal("stored series", stored, 20)
	})
}

func TestRemovedValuesStayOutOfSight(t *testing.T) {
	t.Parallel()
	storage := harness.StartStorage(t)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: storage.WriteURL, Window: 8 * time.Second, Rules: `
rewrites:
  - {name: no-user-id, drop_labels: [user_id]}
`})
	header := harness.TenantHeader("shop")
	header.Set("Authorization", "Bearer customer-token")
	var clock scrapeClock
	harness.Eventually(t, "the users are merged and counted", func() error {
		harness.Write(t, guard.WriteURL, header, perUser(clock.next(), 1, "sessions", 0, 50)...)
		labels := guard.MetricDetail("sessions").Labels
		if len(labels) != 1 {
			return fmt.Errorf("the labels are %+v", labels)
		}
		return errors.Join(near("values of user_id", labels[0].Values, 50, 0.08),
			equal("the merged gauge", storage.Value("sessions", time.Now()), 50))
	})

	places := map[string]string{"the storage": fmt.Sprint(storage.Query(`{__name__!=""}`))}
	for _, path := range []string{"/", "/api/v1/report", "/api/v1/report/metric?name=sessions", "/metrics"} {
		places[path] = string(harness.Get(t, guard.URL+path, nil))
	}
	places["the running guard's state"] = stateOf(t, guard)
	guard.Stop()
	places["the saved state"] = stateOf(t, guard)
	places["the log"] = guard.Log()
	for place, text := range places {
		if strings.Contains(text, "customer-") {
			t.Errorf("%s shows a removed value or the sender's token", place)
		}
	}
}

const manyShards = `
global: {scrape_interval: 1s}
scrape_configs:
  - {job_name: shop, static_configs: [{targets: [%q]}]}
remote_write:
  - url: %s
    queue_config: {min_shards: 50, max_shards: 50, batch_send_deadline: 500ms}
`

func TestAFirstScrapeOverManyShardsTakesExactlyItsSize(t *testing.T) {
	t.Parallel()
	const fitting, largeParts = 200*12 + 1000 + 1000, 202
	storage := harness.StartStorage(t)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: storage.WriteURL, Rules: fmt.Sprintf(`
limits:
  - {name: fits, match: '{__name__=~"fits_.*"}', max_series: %d}
  - {name: large, match: large, max_series: 1000}
`, fitting+fitting/10)})
	target := harness.StartTarget(t, nil)
	sender := harness.StartPrometheus(t, fmt.Sprintf(manyShards, target.Address, guard.WriteURL))
	launch(t, func(metrics promauto.Factory) func() {
		for n := range 1000 {
			metrics.NewGauge(prometheus.GaugeOpts{Name: fmt.Sprintf("fits_%d_count", n)})
			metrics.NewGauge(prometheus.GaugeOpts{Name: fmt.Sprintf("fits_%d_depth", n)})
		}
		for n := range 200 {
			metrics.NewHistogram(prometheus.HistogramOpts{Name: fmt.Sprintf("fits_%d_seconds", n), Buckets: prometheus.LinearBuckets(float64(n), 1, 9)})
		}
		large := metrics.NewHistogramVec(prometheus.HistogramOpts{Name: "large", Buckets: prometheus.LinearBuckets(1, 1, largeParts-3)}, []string{"n"})
		for n := range 10 {
			large.WithLabelValues(fmt.Sprint(n))
		}
		return func() {}
	}, []*harness.Target{target}, storage)

	awaitAdmitted(t, storage, sender, `{__name__=~"fits_.*"}`, fitting)
	awaitAdmitted(t, storage, sender, `{__name__=~"large_.*"}`, 4*largeParts)
	expect(t, equal("large histograms", len(storage.Read("large_count")), 4))
	expectNoneFailed(t, sender)
}

// The first request looks like a whole histogram of four parts. The other shard has sat on its batch for the default deadline.
func TestAHistogramWaitsForTheSlowestShardOfPrometheus(t *testing.T) {
	t.Parallel()
	storage := harness.StartStorage(t)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: storage.WriteURL, Window: 20 * time.Minute, Rules: `
limits:
  - {name: tight, match: tight, max_series: 13}
  - {name: fits, match: fits, max_series: 14}
`})
	now, header := time.Now(), http.Header{"User-Agent": {"Prometheus/3.16.0"}}
	var early, late []prompb.TimeSeries
	for _, name := range []string{"tight", "fits"} {
		early = append(early, harness.Point(now, 1, name+"_sum"), harness.Point(now, 1, name+"_count"),
			harness.Point(now, 1, name+"_bucket", "le", "+Inf"), harness.Point(now, 1, name+"_bucket", "le", "0"))
		for bound := range 10 {
			late = append(late, harness.Point(now, 1, name+"_bucket", "le", fmt.Sprint(bound+1)))
		}
	}
	var shards errgroup.Group
	shards.Go(func() error {
		_, err := harness.TryWrite(guard.WriteURL, header, early...)
		return err
	})
	time.Sleep(4500 * time.Millisecond)
	harness.Write(t, guard.WriteURL, header, late...)
	harness.Check(t, shards.Wait())
	expect(t, equal("parts that fit", len(storage.Read(`{__name__=~"fits_.*"}`)), 14))
	expect(t, equal("parts that don't", len(storage.Read(`{__name__=~"tight_.*"}`)), 0))
}
