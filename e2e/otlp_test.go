package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/cardguard/cardguard/e2e/harness"
)

// otelShop is a shop on the OpenTelemetry SDK, with one instrument of each kind.
type otelShop struct {
	*harness.Service
	t                   *testing.T
	requests, all       metric.Int64Counter
	carts               metric.Int64UpDownCounter
	load                metric.Float64Gauge
	latency, nativeSize metric.Float64Histogram

	rounds, served, users int
}

func startOTelShop(t *testing.T, name string, temporality sdk.TemporalitySelector, urls ...string) *otelShop {
	t.Helper()
	s := &otelShop{Service: harness.StartService(t, name, temporality, urls...), t: t}
	var errs [6]error
	s.requests, errs[0] = s.Int64Counter("http.requests", metric.WithUnit("{request}"))
	s.all, errs[1] = s.Int64Counter("shop.requests")
	s.carts, errs[2] = s.Int64UpDownCounter("shop.carts")
	s.load, errs[3] = s.Float64Gauge("shop.load", metric.WithUnit("1"))
	s.latency, errs[4] = s.Float64Histogram("shop.latency", metric.WithUnit("ms"))
	s.nativeSize, errs[5] = s.Float64Histogram("shop.size.exponential", metric.WithUnit("By"))
	harness.Check(t, errors.Join(errs[:]...))
	return s
}

const otelRegulars = 100

// round serves each regular and some users who never return, exports, and lets a scrape interval pass.
func (s *otelShop) round(newcomers int) {
	s.t.Helper()
	s.rounds++
	for i := range otelRegulars + newcomers {
		user := "regular-" + strconv.Itoa(i)
		if i >= otelRegulars {
			s.users++
			user = "guest-" + strconv.Itoa(s.users)
		}
		s.served++
		s.requests.Add(s.t.Context(), 1, metric.WithAttributes(attribute.String("user.id", user), attribute.Int("http.response.status_code", 200)))
		s.all.Add(s.t.Context(), 1)
	}
	// A measurement within a sampled trace becomes an exemplar.
	traced := trace.ContextWithSpanContext(s.t.Context(), trace.NewSpanContext(trace.SpanContextConfig{
		TraceID: trace.TraceID{1, byte(s.rounds)}, SpanID: trace.SpanID{2}, TraceFlags: trace.FlagsSampled,
	}))
	s.carts.Add(traced, int64(2-s.rounds%4))
	s.load.Record(traced, 1/float64(s.rounds))
	s.latency.Record(traced, float64(30*s.rounds))
	s.nativeSize.Record(traced, float64(100*s.rounds*s.rounds))
	s.Export()
	time.Sleep(harness.DefaultScrapeInterval)
}

func TestOTLPIsStoredAsOverADirectConnection(t *testing.T) {
	t.Parallel()
	const config = "otlp: {promote_resource_attributes: [k8s.namespace.name], promote_scope_metadata: true}"
	direct := harness.StartPrometheus(t, config, "--web.enable-otlp-receiver", "--web.enable-remote-write-receiver")
	storage := harness.StartStorage(t)
	guard := harness.StartGuard(t, harness.GuardOptions{
		Upstream: storage.WriteURL, Flags: []string{"--otlp.config.file=" + harness.WriteFile(t, "otlp.yaml", config)},
	})
	// One consumer keeps the exports in order.
	viaCollector := func(settings string) string {
		return harness.StartCollector(t, "otlp_http", "{metrics_endpoint: %q, sending_queue: {num_consumers: 1}, "+settings+"}", guard.OTLPURL(), direct.OTLPURL())
	}
	shops := map[string]*otelShop{}
	for job, urls := range map[string][]string{
		"sdk":          {guard.OTLPURL(), direct.OTLPURL()},
		"protobuf":     {viaCollector("compression: gzip")},
		"json":         {viaCollector("encoding: json, compression: none")},
		"remote-write": {harness.StartCollector(t, "prometheus_remote_write", "{endpoint: %q}", guard.WriteURL, direct.WriteURL)},
	} {
		shops[job] = startOTelShop(t, job, sdk.CumulativeTemporalitySelector, urls...)
	}
	// Prometheus takes no zstd, so the collector's goes to it through a guard of its own.
	second := harness.StartGuard(t, harness.GuardOptions{})
	shops["zstd"] = startOTelShop(t, "zstd", sdk.CumulativeTemporalitySelector, direct.OTLPURL(),
		harness.StartCollector(t, "otlp_http", "{metrics_endpoint: %q, sending_queue: {num_consumers: 1}, compression: zstd}", guard.OTLPURL(), second.OTLPURL()))

	for range 3 {
		for _, shop := range shops {
			shop.round(5)
		}
	}
	for job := range shops {
		selector := fmt.Sprintf("{job=%q}", job)
		harness.Eventually(t, job+" has arrived", func() error {
			return equal("requests", direct.Value("shop_requests_total"+selector, time.Now()), float64(shops[job].served))
		})
		awaitSame(t, storage, direct, selector)
		for _, name := range []string{"target_info", "shop_load_ratio", "shop_latency_milliseconds_bucket", "shop_size_exponential_bytes"} {
			awaitSeries(t, storage, name+selector, 1)
		}
		if got, want := storage.Exemplars(selector), direct.Exemplars(selector); len(want) < 3 || !reflect.DeepEqual(got, want) {
			t.Errorf("%s has the exemplars %v, want %v", job, got, want)
		}
	}
	expect(t, equal("failed samples", guard.OwnMetric("cardguard_samples_total", "outcome", "failed"), 0))
}

func TestOTLPKeepsItsDotsAndCustomBuckets(t *testing.T) {
	t.Parallel()
	const config = "otlp: {translation_strategy: NoTranslation, promote_all_resource_attributes: true, convert_histograms_to_nhcb: true}"
	direct, storage := harness.StartPrometheus(t, config, "--web.enable-otlp-receiver"), harness.StartStorage(t)
	guard := harness.StartGuard(t, harness.GuardOptions{
		Upstream: storage.WriteURL, Flags: []string{"--otlp.config.file=" + harness.WriteFile(t, "otlp.yaml", config)},
	})
	shop := startOTelShop(t, "shop", sdk.CumulativeTemporalitySelector, guard.OTLPURL(), direct.OTLPURL())
	for range 3 {
		shop.round(5)
	}
	awaitSame(t, storage, direct, `{job="shop"}`)
	expect(t, equal("observations", storage.Value(`histogram_count({"shop.latency","k8s.namespace.name"="store"})`, time.Now()), 3))
}

func TestAnExplodingAttributeIsBlamedAndItsRuleKeepsTheRate(t *testing.T) {
	t.Parallel()
	for name, temporality := range map[string]sdk.TemporalitySelector{"cumulative": sdk.CumulativeTemporalitySelector, "delta": sdk.DeltaTemporalitySelector} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storage := harness.StartStorage(t)
			guard := harness.StartGuard(t, harness.GuardOptions{Upstream: storage.WriteURL, Window: 8 * time.Second, Rules: "{}"})
			shop := startOTelShop(t, "shop", temporality, guard.OTLPURL())
			during := func(newcomers int, what string, condition func() bool) {
				t.Helper()
				for shop.round(newcomers); !condition(); shop.round(newcomers) {
					if shop.rounds > 120 {
						t.Fatalf("waited in vain until %s", what)
					}
				}
			}

			during(0, "the guard has learned", func() bool { return guard.Report().LearningUntil.IsZero() })
			// A delta is sent only while its user is active, so the series of one window must be enough.
			during(250, "there is a finding", func() bool { return len(guard.Report().Findings) > 0 })
			finding := guard.Report().Findings[0]
			expect(t, equal("the blame", fmt.Sprint(finding.Metrics, finding.Labels), "[http_requests_total] [user_id]"))
			expect(t, equal("lossless", finding.Lossless, true))

			guard.SetRules(finding.Rule)
			for range 8 { // over a quarter window, after which a new source is surely new
				shop.round(100)
			}
			from, before := time.Now(), len(storage.Read("http_requests_total"))
			for range 16 {
				shop.round(100)
			}
			to := time.Now()
			for range 4 {
				shop.round(100)
			}
			awaitNewer(t, storage, `{__name__=~"(http|shop)_requests_total",user_id=""}`, to)
			expect(t, equal("stored series", len(storage.Read("http_requests_total")), before))
			expect(t, near("the request rate",
				storage.Value("sum(rate(http_requests_total"+rangeOf(from, to)+"))", to),
				storage.Value("rate(shop_requests_total"+rangeOf(from, to)+")", to), 0.01))
		})
	}
}

// Points a second apart give target_info two samples, and Prometheus refuses the first when it comes again.
func TestARepeatedExportOfDeltasIsAnsweredAsOverADirectConnection(t *testing.T) {
	t.Parallel()
	storage := harness.StartStorage(t)
	direct := harness.StartPrometheus(t, "", "--web.enable-otlp-receiver", "--enable-feature=otlp-deltatocumulative")
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: storage.WriteURL})
	now := time.Now().Truncate(time.Second)
	export := fmt.Sprintf(`{"resourceMetrics": [{
		"resource": {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}, {"key": "zone", "value": {"stringValue": "a"}}]},
		"scopeMetrics": [{"metrics": [
			{"name": "orders", "sum": {"aggregationTemporality": 1, "isMonotonic": true, "dataPoints": [{"timeUnixNano": "%d", "asInt": "3"}]}},
			{"name": "carts", "gauge": {"dataPoints": [{"timeUnixNano": "%d", "asInt": "5"}]}}
		]}]}]}`, now.Add(-time.Second).UnixNano(), now.UnixNano())
	for _, url := range []string{direct.OTLPURL(), direct.OTLPURL(), guard.OTLPURL(), guard.OTLPURL()} {
		answer, err := http.Post(url, "application/json", strings.NewReader(export))
		harness.Check(t, err)
		if answer.Body.Close(); answer.StatusCode != http.StatusOK {
			t.Errorf("%s answered %d", url, answer.StatusCode)
		}
	}
	for query, want := range map[string]float64{"orders_total": 3, "carts": 5, "count_over_time(target_info[5m])": 2} {
		harness.Eventually(t, "it is stored once", func() error { return equal(query, storage.Value(query, time.Now()), want) })
	}
}

// One of the two guards relays to the other. The shop that exports to both sends everything twice.
func TestDeltasBecomeTotalsAndARepeatCountsOnce(t *testing.T) {
	t.Parallel()
	storage := harness.StartStorage(t)
	guards := startFleet(t, 2, harness.StartValkey(t).URL, harness.GuardOptions{
		Upstream: storage.WriteURL, Window: 20 * time.Second,
	})
	guards.awaitWhole(t)
	first, second := guards[0].OTLPURL(), guards[1].OTLPURL()
	shops := map[string]*otelShop{}
	for job, urls := range map[string][]string{"first": {first}, "second": {second}, "both": {first, second}} {
		shops[job] = startOTelShop(t, job, sdk.DeltaTemporalitySelector, urls...)
	}
	const rounds = 4
	for range rounds {
		for _, shop := range shops {
			shop.round(0)
		}
	}
	for job := range shops {
		for query, want := range map[string]float64{
			`shop_requests_total{job=%q}`:                          rounds * otelRegulars,
			`sum(http_requests_total{job=%q})`:                     rounds * otelRegulars,
			`shop_latency_milliseconds_sum{job=%q}`:                30 + 60 + 90 + 120,
			`shop_latency_milliseconds_bucket{job=%q,le="75"}`:     2,
			`shop_latency_milliseconds_bucket{job=%q,le="+Inf"}`:   rounds,
			`histogram_sum(shop_size_exponential_bytes{job=%q})`:   100 + 400 + 900 + 1600,
			`histogram_count(shop_size_exponential_bytes{job=%q})`: rounds,
			`count(resets(http_requests_total{job=%q}[5m]) == 0)`:  otelRegulars,
		} {
			query = fmt.Sprintf(query, job)
			harness.Eventually(t, "the total is stored", func() error { return equal(query, storage.Value(query, time.Now()), want) })
		}
	}
}
