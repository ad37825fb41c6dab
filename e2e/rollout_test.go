package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/cardguard/cardguard/e2e/harness"
)

// podSeries is what podApp has, with the four scrape_* series of its target.
const podSeries = 20 + 7 + 4

func podApp(metrics promauto.Factory) func() {
	requests := metrics.NewCounterVec(prometheus.CounterOpts{Name: "pod_requests_total"}, []string{"route"})
	latency := metrics.NewHistogram(prometheus.HistogramOpts{Name: "pod_latency_seconds", Buckets: []float64{1, 2, 4, 8}})
	return func() {
		for route := range 20 {
			requests.WithLabelValues(fmt.Sprint(route)).Inc()
			latency.Observe(float64(route % 10))
		}
	}
}

const rolloutSender = `
global: {scrape_interval: %dms}
scrape_configs:
  - {job_name: pods, file_sd_configs: [{files: [%q]}]}
remote_write:
  - url: %s
    queue_config: {min_shards: 3, max_shards: 3, batch_send_deadline: 100ms, max_backoff: 200ms}
`

func TestABudgetATenthAboveTheNeedCarriesADeployAndItsRollback(t *testing.T) {
	t.Parallel()
	const pods, budget = 10, 11 * podSeries
	storage := harness.StartStorage(t)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: storage.WriteURL, Rules: fmt.Sprintf(`
limits:
  - {name: per-namespace, by: [namespace], max_series: %d}
`, budget)})

	// The shop is scraped first. Once its samples arrive, the sender misses none of a pod's.
	shop := &shop{regulars: 10}
	exploding, running := harness.StartTarget(t, nil), []*harness.Target{}
	discovery := filepath.Join(t.TempDir(), "targets.yaml")
	discover := func() {
		groups := fmt.Sprintf("- {targets: [%q], labels: {namespace: shop}}\n", exploding.Address)
		for _, pod := range running {
			groups += fmt.Sprintf("- {targets: [%q], labels: {namespace: web}}\n", pod.Address)
		}
		harness.Check(t, os.WriteFile(discovery+".new", []byte(groups), 0o600))
		harness.Check(t, os.Rename(discovery+".new", discovery))
	}
	discover()
	sender := harness.StartPrometheus(t, fmt.Sprintf(rolloutSender, harness.DefaultScrapeInterval.Milliseconds(), discovery, guard.WriteURL))
	launch(t, shop.app, []*harness.Target{exploding}, storage)
	for range pods {
		running = append(running, harness.StartTarget(t, podApp))
	}
	discover()
	awaitSeries(t, storage, `{namespace="web"}`, pods*(podSeries+1))
	shop.newcomers.Store(20)
	awaitSame(t, storage, sender, `{namespace="web"}`) // the first scrape too

	began, first := time.Now(), slices.Clone(running)
	for step := range 2 * pods {
		old, next := running[0], first[step%pods]
		if step < pods {
			next = harness.StartTarget(t, podApp)
		} else {
			next.Run(podApp) // the rollback brings the old names back
		}
		running = append(running[1:], next)
		discover()
		next.AwaitScrapes(2)
		harness.Eventually(t, "the old pod has ended", func() error {
			for key, series := range storage.Read(fmt.Sprintf(`{instance=%q,__name__=~"up|pod_.*"}`, old.Address)) {
				if !series.Last().IsStale() {
					return fmt.Errorf("%s goes on", key)
				}
			}
			return nil
		})
		awaitNewer(t, storage, `{namespace="web"}`, time.Now())
	}
	shop.newcomers.Store(0)

	ended := time.Now()
	awaitNewer(t, storage, `{namespace="web"}`, ended)
	for _, metric := range []string{"pod_requests_total", "pod_latency_seconds_bucket"} {
		for at := began; at.Before(ended); at = at.Add(time.Second) {
			query := "sum(rate(" + metric + rangeOf(at.Add(-8*harness.DefaultScrapeInterval), at) + "))"
			if direct := sender.QueryAt(query, at); len(direct) > 0 {
				expect(t, near(fmt.Sprint(query, " after ", at.Sub(began)), storage.Value(query, at), float64(direct[0].Value), 0.02))
			}
		}
		query := "sum(rate(" + metric + rangeOf(began, ended) + "))"
		expect(t, near(query, storage.Value(query, ended), sender.Value(query, ended), 0.02))
	}
	expect(t, equal("the exploding namespace's series", len(storage.Read(`{namespace="shop",__name__!="up"}`)), budget))
	for _, b := range ruleNamed(t, guard.Report(), "per-namespace").Budgets {
		expect(t, equal("whether "+b.By["namespace"]+" refuses", b.Refused > 0, b.By["namespace"] == "shop"))
	}
	expectNoneFailed(t, sender)
}
