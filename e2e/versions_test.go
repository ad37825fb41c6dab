package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/cardguard/cardguard/e2e/harness"
)

func startStorageOf(t *testing.T, message string) *harness.Prometheus {
	return harness.StartPrometheus(t, "{}", "--web.enable-remote-write-receiver", "--web.remote-write-receiver.accepted-protobuf-messages="+message)
}

var storagesOfTheOldVersion = map[string]func(*testing.T) (harness.Storage, string){
	"Prometheus": func(t *testing.T) (harness.Storage, string) {
		storage := startStorageOf(t, "prometheus.WriteRequest")
		return storage, storage.WriteURL
	},
	"VictoriaMetrics": func(t *testing.T) (harness.Storage, string) {
		storage := harness.StartVictoriaMetrics(t)
		return storage, storage.WriteURL
	},
}

// startCustomBucketsSender starts a Prometheus that sends its targets' histograms with custom buckets in 2.0.
func startCustomBucketsSender(t *testing.T, job harness.Job, guard *harness.Guard, moreWrites string) *harness.Prometheus {
	return harness.StartPrometheus(t, fmt.Sprintf(`
global: {scrape_interval: %v, convert_classic_histograms_to_nhcb: true}
scrape_configs: [{job_name: %s, static_configs: [{targets: ['%s']}]}]
remote_write:
  - {url: %q, protobuf_message: io.prometheus.write.v2.Request, send_native_histograms: true, queue_config: &queue {batch_send_deadline: 100ms}}
%s`, harness.DefaultScrapeInterval, job.Name, strings.Join(job.Targets, "', '"), guard.WriteURL, moreWrites))
}

func withBuckets(bounds ...float64) harness.App {
	return func(metrics promauto.Factory) func() {
		waits := metrics.NewHistogram(prometheus.HistogramOpts{Name: "wait_seconds", Buckets: bounds})
		return func() { waits.Observe(0.25); waits.Observe(4) }
	}
}

// Prometheus's own conversion, sent directly, is the judge.
func TestCustomBucketsReachAStorageOfTheOldVersionAsClassicOnes(t *testing.T) {
	t.Parallel()
	for name, start := range storagesOfTheOldVersion {
		t.Run(name, func(t *testing.T) {
			direct, directURL := start(t)
			guarded, guardedURL := start(t)
			guard := harness.StartGuard(t, harness.GuardOptions{Upstream: guardedURL})
			target := harness.StartTarget(t, nil)
			sender := startCustomBucketsSender(t, harness.JobOf("waits", target), guard,
				fmt.Sprintf("  - {url: %q, convert_nhcb_to_classic: true, queue_config: *queue}", directURL))

			launch(t, withBuckets(0.5, 1, 5), []*harness.Target{target}, guarded, direct)
			target.AwaitScrapes(3)
			target.Run(withBuckets(1, 2.5e6))
			target.AwaitScrapes(3)
			target.Run(nil)
			harness.Eventually(t, "every bucket has ended", func() error {
				return equal("stale markers", direct.Read("wait_seconds_bucket").Count(harness.Sample.IsStale), 5)
			})
			awaitSame(t, guarded, direct, `{__name__=~"wait_.*"}`)
			expectNoneFailed(t, sender)
		})
	}
}

func TestMergedCustomBucketsBecomeClassicOnesToo(t *testing.T) {
	t.Parallel()
	for name, start := range storagesOfTheOldVersion {
		t.Run(name, func(t *testing.T) {
			storage, url := start(t)
			guard := harness.StartGuard(t, harness.GuardOptions{Upstream: url, Rules: "rewrites: [{name: a, match: wait_seconds, drop_labels: [instance]}]"})
			targets := []*harness.Target{harness.StartTarget(t, nil), harness.StartTarget(t, nil)}
			startCustomBucketsSender(t, harness.JobOf("waits", targets...), guard, "")
			launch(t, withBuckets(1), targets, storage)
			awaitSeries(t, storage, `{__name__=~"wait_.*",instance=""}`, 4)
			targets[0].AwaitScrapes(4)
			for _, target := range targets {
				target.Run(nil)
			}
			harness.Eventually(t, "all four series have ended", func() error {
				return equal("stale markers", storage.Read(`{__name__=~"wait_.*"}`).Count(harness.Sample.IsStale), 4)
			})
			low, all := totalRise(storage.Read(`wait_seconds_bucket{le="1.0"}`)), totalRise(storage.Read("wait_seconds_count"))
			if low == 0 || all != 2*low {
				t.Errorf("%v of %v observations are in the first bucket, and half should be", low, all)
			}
		})
	}
}

func TestAStorageOfOnlyTheNewVersionGetsPlainAndMergedSeries(t *testing.T) {
	t.Parallel()
	storage := startStorageOf(t, "io.prometheus.write.v2.Request")
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: storage.WriteURL, Rules: "rewrites: [{name: a, drop_labels: [user]}]"})
	harness.Eventually(t, "both are stored", func() error {
		now := time.Now()
		harness.Write(t, guard.WriteURL, nil,
			harness.Point(now, 7, "plain"), harness.Point(now, 2, "sessions", "user", "ann"), harness.Point(now, 3, "sessions", "user", "bob"))
		return equal("plain and merged", [2]float64{storage.Value("plain", now), storage.Value("sessions", now)}, [2]float64{7, 5})
	})
}
