package demo

import (
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/series"
)

// A tenant is a steady fleet, and one explosion on top of it.
type tenant struct {
	name      string
	fleet     *fleet
	explosion explosion
	// autopilot is true if the rules have it on for this tenant.
	autopilot bool
}

// An explosion makes new series for ever. Each lives for a while only, so the
// demo's size stays the same however long it runs.
type explosion struct {
	story     string
	begins    time.Duration
	perSecond float64
	labels    func(random *rand.Rand) series.Labels
}

const explodedLife = 2 * window

// born counts the series made so far. They come in slow waves.
func (e explosion) born(elapsed time.Duration) int {
	const waveSeconds = 7
	t := max(0, elapsed-e.begins).Seconds()
	return int(e.perSecond * (t + 0.4*waveSeconds*(1-math.Cos(t/waveSeconds))))
}

func (e explosion) alive(elapsed time.Duration) iter.Seq[series.Labels] {
	return func(yield func(series.Labels) bool) {
		var source rand.PCG
		random := rand.New(&source)
		for n, end := e.born(elapsed-explodedLife), e.born(elapsed); n < end; n++ {
			source.Seed(uint64(n), 1)
			if !yield(e.labels(random)) {
				return
			}
		}
	}
}

// What strangers type ends up in label values, and must stay text wherever it is shown.
var (
	searches = []string{
		"wool socks",
		"crème brûlée torch",
		`<img src=x onerror="document.title='owned'">`,
		"\x1b[31mred\x1b[0m shoes\x1b]0;owned\a",
	}
	probes = []string{
		"/wp-content/%x.php",
		"/backup-%x.sql",
		"/.git/objects/%x",
		"/?q=<script>alert(0x%x)</script>",
		"/\x1b[2J%x",
	}
)

func shop() tenant {
	f := newFleet()
	paths := []string{"/", "/cart", "/checkout", "/login", "/orders", "/orders/:id", "/products", "/products/:id", "/search", "/healthz"}
	api, storefront := f.job("shop", "api", 6), f.job("shop", "storefront", 4)
	routes := slices.Concat(api, storefront).times("path", paths...).times("method", "GET", "POST")
	f.counter("http_requests_total", routes.times("status", "200", "302", "500"))
	f.histogram("http_request_duration_seconds", routes)
	f.counter("search_queries_total", storefront.times("query", searches...))
	f.gauge("debug_cache_shard_entries", 100, api.times("shard", numbered("%d", 64)...))

	checkout := f.job("payments", "checkout", 2)
	f.counter("checkout_steps_total", checkout.times("step", "address", "pay", "confirm").times("customer_id", numbered("c%05d", 80)...))
	f.histogram("db_query_duration_seconds", checkout.times("table", "carts", "orders", "refunds", "ledger").times("operation", "select", "insert", "update"))

	nodes := f.job("kube-system", "node", 12)
	f.counter("node_cpu_seconds_total", nodes.times("cpu", numbered("%d", 16)...).times("mode", "idle", "iowait", "irq", "nice", "steal", "system", "user"))
	f.counter("node_network_receive_bytes_total", nodes.times("device", numbered("veth%d", 14)...))
	pods := f.job("kube-system", "kube-state-metrics", 1).times("pod", numbered("worker-%d", 180)...)
	f.gauge("kube_pod_status_phase", 1, pods.times("phase", "Pending", "Running", "Succeeded", "Failed", "Unknown"))
	f.gauge("container_memory_working_set_bytes", 3e8, pods.times("container", "app", "sidecar"))

	return tenant{name: "shop", fleet: f, explosion: explosion{
		story:     "A scanner starts to probe the shop's API. Every path that it tries becomes a series.",
		begins:    window + 2*time.Second,
		perSecond: 400,
		labels: func(random *rand.Rand) series.Labels {
			return series.FromStrings(append([]string{
				model.MetricNameLabel, "http_requests_total", "method", "GET", "status", "404",
				"path", fmt.Sprintf(probes[random.IntN(len(probes))], random.Uint32()),
			}, api[random.IntN(len(api))]...)...)
		},
	}}
}

func ci() tenant {
	f := newFleet()
	workflows := f.job("ci", "runners", 4).times("workflow", "build", "lint", "test", "release", "deploy")
	results := workflows.times("result", "passed", "failed")
	f.counter("ci_jobs_total", results)
	f.histogram("ci_queue_wait_seconds", workflows)

	return tenant{name: "ci", fleet: f, autopilot: true, explosion: explosion{
		story:     "A release puts the id of every run in a label. This tenant has autopilot on.",
		begins:    3 * window,
		perSecond: 200,
		labels: func(random *rand.Rand) series.Labels {
			return series.FromStrings(append([]string{
				model.MetricNameLabel, "ci_jobs_total", "run_id", fmt.Sprintf("%08x", random.Uint32()),
			}, results[random.IntN(len(results))]...)...)
		},
	}}
}
