package e2e

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/cardguard/cardguard/e2e/harness"
)

const everyKind = `{__name__=~"kinds_.*"}`

// everyKindApp has every kind of series and sample. Its values are sums of
// powers of two, which VictoriaMetrics stores without rounding.
func everyKindApp(metrics promauto.Factory) func() {
	counter := metrics.NewCounterVec(prometheus.CounterOpts{Name: "kinds_requests_total"}, []string{"zone", "Path"})
	gauge := metrics.NewGaugeVec(prometheus.GaugeOpts{Name: "kinds_short_lived"}, []string{"scrape"})
	summary := metrics.NewSummary(prometheus.SummaryOpts{Name: "kinds_size_bytes", Objectives: map[float64]float64{0.5: 0.05}})
	histogram := metrics.NewHistogram(prometheus.HistogramOpts{
		Name: "kinds_latency_seconds", Buckets: prometheus.DefBuckets, NativeHistogramBucketFactor: 1.1,
	})
	scrape := 0
	return func() {
		scrape++
		trace := prometheus.Labels{"trace_id": strconv.Itoa(scrape)}
		counter.WithLabelValues("Zürich 東京", "/a \"b\"\n\\c").(prometheus.ExemplarAdder).AddWithExemplar(2, trace)
		histogram.(prometheus.ExemplarObserver).ObserveWithExemplar(float64(scrape)/8, trace)
		summary.Observe(float64(scrape))
		gauge.Reset()
		gauge.WithLabelValues(strconv.Itoa(scrape / 2)).Set(-float64(scrape) / 4)
	}
}

// playEveryKind runs the app for a few scrapes, ends it, and compares the storages.
func playEveryKind(t *testing.T, target *harness.Target, guarded, direct harness.Storage) {
	t.Helper()
	launch(t, everyKindApp, []*harness.Target{target}, guarded, direct)
	target.AwaitScrapes(6)
	target.Run(nil)
	harness.Eventually(t, "the app's end is stored directly", func() error {
		ended := direct.Read("kinds_requests_total")
		for _, series := range ended {
			return equal("the last sample is a stale marker", series.Last().IsStale(), true)
		}
		return fmt.Errorf("it has no series")
	})
	target.AwaitScrapes(2)
	awaitSame(t, guarded, direct, everyKind)
}

func TestPrometheusToPrometheus(t *testing.T) {
	t.Parallel()
	for version, v2 := range map[string]bool{"1.0": false, "2.0": true} {
		t.Run(version, func(t *testing.T) {
			direct, guarded := harness.StartStorage(t), harness.StartStorage(t)
			guard := harness.StartGuard(t, harness.GuardOptions{Upstream: guarded.WriteURL})
			target := harness.StartTarget(t, nil)
			sender := harness.StartSender(t, harness.SenderOptions{
				Jobs: []harness.Job{harness.JobOf("kinds", target)},
				Writes: []harness.RemoteWrite{
					{URL: direct.WriteURL, V2: v2, Exemplars: true},
					{URL: guard.WriteURL, V2: v2, Exemplars: true},
				},
			})
			playEveryKind(t, target, guarded, direct)

			awaitSame(t, guarded, sender, everyKind)
			if guarded.Read(everyKind).Count(func(s harness.Sample) bool { return s.Histogram != nil }) == 0 {
				t.Error("no native histogram was stored")
			}
			harness.Eventually(t, "the exemplars are the same", func() error {
				got, want := guarded.Exemplars(everyKind), direct.Exemplars(everyKind)
				// Over 2.0, Prometheus refuses the entries in which it sends exemplars.
				if !reflect.DeepEqual(got, want) || len(want) == 0 && !v2 {
					return fmt.Errorf("got %v, want %v", got, want)
				}
				return nil
			})
			expectNoneFailed(t, sender)
		})
	}
}

func TestPrometheusToVictoriaMetrics(t *testing.T) {
	t.Parallel()
	for version, v2 := range map[string]bool{"1.0": false, "2.0": true} {
		t.Run(version, func(t *testing.T) {
			direct, guarded := harness.StartVictoriaMetrics(t), harness.StartVictoriaMetrics(t)
			guard := harness.StartGuard(t, harness.GuardOptions{Upstream: guarded.WriteURL})
			target := harness.StartTarget(t, nil)
			sender := harness.StartSender(t, harness.SenderOptions{
				Jobs: []harness.Job{harness.JobOf("kinds", target)},
				Writes: []harness.RemoteWrite{
					// Sent directly, 2.0 would be acknowledged and thrown away.
					{URL: direct.WriteURL, Exemplars: true},
					{URL: guard.WriteURL, V2: v2, Exemplars: true},
				},
			})
			playEveryKind(t, target, guarded, direct)

			if len(guarded.Read(`kinds_latency_seconds_bucket{vmrange!=""}`)) == 0 {
				t.Error("no native histogram was stored")
			}
			expectNoneFailed(t, sender)
		})
	}
}

func TestVMAgentToEachStorage(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (harness.Storage, string){
		"Prometheus": func(t *testing.T) (harness.Storage, string) {
			storage := harness.StartStorage(t)
			return storage, storage.WriteURL
		},
		"VictoriaMetrics": func(t *testing.T) (harness.Storage, string) {
			storage := harness.StartVictoriaMetrics(t)
			return storage, storage.WriteURL
		},
	} {
		t.Run(name, func(t *testing.T) {
			direct, directURL := start(t)
			guarded, guardedURL := start(t)
			guard := harness.StartGuard(t, harness.GuardOptions{Upstream: guardedURL})
			witness := harness.StartProxy(t, guard.WriteURL)
			target := harness.StartTarget(t, nil)
			harness.StartVMAgent(t, harness.JobOf("kinds", target), directURL, witness.WriteURL)
			playEveryKind(t, target, guarded, direct)

			if slices.ContainsFunc(witness.Exchanges(), func(e harness.Exchange) bool { return e.Header.Get("Content-Encoding") != "zstd" }) {
				t.Error("vmagent fell back from zstd")
			}
			expectNoneRefused(t, witness)
		})
	}
}
