package demo

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/series"
)

// A tenant is a steady fleet with some harmless churn, and one explosion on top.
type tenant struct {
	name      string
	fleet     *fleet
	churn     []stream
	explosion stream
	// story says what happens when the explosion begins.
	story string
	// autopilot is true if the rules have it on for this tenant.
	autopilot bool
}

// What strangers type ends up in label values, and must stay text wherever it is shown.
var (
	searches = []string{
		"wool socks",
		"crème brûlée torch",
		"<img src=x onerror=alert(1)>",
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

const (
	customers = 80
	// overBudget is the team that offers more than its budget in rules.yaml.
	overBudget, overBudgetMax = "analytics", 800
)

func shop() tenant {
	f := newFleet()
	paths := []string{"/", "/cart", "/checkout", "/login", "/orders", "/orders/:id", "/products", "/products/:id", "/search", "/healthz"}
	methods := []string{"GET", "POST"}
	api, storefront := f.job("shop", "api", 6), f.job("shop", "storefront", 4)
	routes := slices.Concat(api, storefront).times("path", paths...).times("method", methods...)
	f.counter("http_requests_total", routes.times("status", "200", "302", "500"))
	f.histogram("http_request_duration_seconds", routes)
	f.counter("search_queries_total", storefront.times("query", searches...))
	f.gauge("debug_cache_shard_entries", 100, api.times("shard", numbered("%d", 64)...))

	checkout := f.job("payments", "checkout", 2)
	f.counter("checkout_steps_total", checkout.times("step", "address", "pay", "confirm").times("customer_id", numbered("c%05d", customers)...))
	f.histogram("db_query_duration_seconds", checkout.times("table", "carts", "orders", "refunds", "ledger").times("operation", "select", "insert", "update"))

	reports := f.job(overBudget, "reports", 2)
	f.counter("report_rows_total", reports.times("report", numbered("report-%d", 150)...).times("source", "orders", "carts", "visits", "refunds"))
	indexers := f.job("search", "indexer", 3)
	f.histogram("index_update_duration_seconds", indexers.times("index", "products", "reviews", "brands", "help").times("shard", "0", "1", "2", "3"))
	mailers := f.job("notifications", "mailer", 2)
	f.counter("mails_sent_total", mailers.times("template", numbered("template-%d", 30)...).times("result", "sent", "bounced", "deferred"))

	nodes := f.job("kube-system", "node", 12)
	f.counter("node_cpu_seconds_total", nodes.times("cpu", numbered("%d", 16)...).times("mode", "idle", "iowait", "irq", "nice", "steal", "system", "user"))
	f.counter("node_network_receive_bytes_total", nodes.times("device", numbered("veth%d", 14)...))
	cluster := f.job("kube-system", "kube-state-metrics", 1)
	pods := cluster.times("pod", numbered("worker-%d", 180)...)
	f.gauge("kube_pod_status_phase", 1, pods.times("phase", "Pending", "Running", "Succeeded", "Failed", "Unknown"))
	f.gauge("container_memory_working_set_bytes", 3e8, pods.times("container", "app", "sidecar"))

	churn := []stream{
		churnOf("kube_job_status_active", "job_name", "report-%x", 4, cluster),
		churnOf("container_start_time_seconds", "id", "/kubepods/%x", 2, nodes),
	}

	const story = "A scanner starts to probe the API. Every path that it tries becomes a series."
	return tenant{name: "shop", fleet: f, churn: churn, story: story, explosion: stream{
		begins:    window / 2,
		perSecond: 400,
		labels: func(random *rand.Rand) series.Labels {
			return series.FromStrings(append([]string{
				model.MetricNameLabel, "http_requests_total", "method", methods[random.IntN(len(methods))], "status", "404",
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

	const story = "A release puts the id of every run in a label. This tenant has autopilot on."
	explosion := churnOf("ci_jobs_total", "run_id", "%08x", 200, results)
	explosion.begins = 2 * window
	return tenant{name: "ci", fleet: f, explosion: explosion, story: story, autopilot: true}
}
