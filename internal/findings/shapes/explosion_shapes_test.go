package shapes

import (
	"fmt"
	"strconv"
)

// cause is the finding that an explosion should get.
type cause struct {
	// prefix begins the names of its metrics, and metrics is how many they are, or 0 for a flood of names.
	prefix  string
	metrics int
	labels  []string
	// scope holds text that the scope must have.
	scope []string
	// lossy is true if its rule must drop or refuse series: they are gauges, quantiles or new targets.
	lossy bool
}

// shape is traffic with its causes. Without any, it must stay quiet.
type shape struct {
	name    string
	traffic func(s *scene)
	causes  []cause
	// perWindow fixes the scrapes in a window, if it is not 0.
	perWindow int
}

var num = strconv.Itoa

func hex(n int) string { return strconv.FormatUint(1<<48|uint64(n+1)*0x9e3779b97f4a7c15>>16, 16)[1:] }

// requests is a steady counter of 6 series a pod.
func requests(emit emitSeries, name, job string, pods int) {
	for pod := range pods {
		for i := range 6 {
			emit(name, "job", job, "pod", job+num(pod), "method", []string{"GET", "POST"}[i%2], "code", num(200+i/2*100))
		}
	}
}

var explodingShapes = []shape{
	{name: "spreads from job to job", traffic: func(s *scene) {
		requests(s.outside, "client_total", "calm", 20)
		for i := range s.fresh(2400) {
			s.inside("client_total", "job", "svc"+num(i%min(s.steps(0.2), 3)), "url", "/"+hex(i))
		}
	}, causes: []cause{{prefix: "client_", metrics: 1, labels: []string{"url"}}}},

	{name: "brought by a rolling deploy", traffic: func(s *scene) {
		const pods = 12
		replaced := min(pods, s.steps(0.05))
		for pod := range pods {
			name := "old" + num(pod)
			if pod < replaced {
				name = "new" + num(pod)
			}
			for code := range 10 {
				s.inside("orders_total", "job", "orders", "pod", name, "code", num(code))
			}
		}
		for i := range s.fresh(2500) {
			s.inside("orders_total", "job", "orders", "pod", "new"+num(i%max(replaced, 1)), "code", "1", "order", hex(i))
		}
	}, causes: []cause{{prefix: "orders_", metrics: 1, labels: []string{"order"}}}},

	{name: "raw routes beside templates in a histogram", traffic: func(s *scene) {
		route := func(route string) {
			for _, le := range []string{"0.1", "1", "10", "+Inf"} {
				s.inside("web_seconds_bucket", "job", "web", "route", route, "le", le)
			}
			s.inside("web_seconds_sum", "job", "web", "route", route)
			s.inside("web_seconds_count", "job", "web", "route", route)
		}
		for i := range 30 {
			route("/page" + num(i))
		}
		for i := range s.kept(200) {
			route("/item/" + num(i))
		}
	}, causes: []cause{{prefix: "web_", metrics: 3, labels: []string{"route"}}}},

	{name: "ever faster", traffic: func(s *scene) {
		for i := range 100 {
			s.inside("queue_depth", "job", "broker", "queue", "q"+num(i/4), "shard", num(i%4))
		}
		for i := range s.between(func(age float64) float64 { return 900 * age * age }) {
			s.inside("queue_depth", "job", "broker", "queue", "reply-"+hex(i), "shard", num(i%4))
		}
	}, causes: []cause{{prefix: "queue_", metrics: 1, labels: []string{"queue"}, lossy: true}}},

	{name: "five jobs with one library", traffic: func(s *scene) {
		for job := range 5 {
			name := "lib_" + string(rune('a'+job)) + "_total"
			requests(s.inside, name, "svc"+num(job), 3)
			for i := range s.fresh(500) {
				s.inside(name, "job", "svc"+num(job), "span", hex(i*5+job))
			}
		}
	}, causes: []cause{{prefix: "lib_", metrics: 5, labels: []string{"span"}}}},

	{name: "a hash within the name", traffic: func(s *scene) {
		for i := range 40 {
			s.outside("spark_driver_heap_bytes", "job", "spark", "pod", num(i))
		}
		for i := range s.fresh(700) {
			for _, tail := range []string{"_tasks_total", "_shuffle_bytes", "_stages"} {
				s.inside("spark_app_"+hex(i)+tail, "job", "spark")
			}
		}
	}, causes: []cause{{prefix: "spark_app_", labels: []string{"__name__"}, scope: []string{"spark_app_"}, lossy: true}}},

	{name: "an id on one method", traffic: func(s *scene) {
		requests(s.outside, "rpc_total", "shop", 20)
		for i := range s.fresh(2500) {
			s.inside("rpc_total", "job", "shop", "pod", "shop"+num(i%20), "method", "PUT", "code", "200", "cart", hex(i))
		}
	}, causes: []cause{{prefix: "rpc_", metrics: 1, labels: []string{"cart"}, scope: []string{`method="PUT"`}}}},

	{name: "a job for each run", traffic: func(s *scene) {
		for _, name := range []string{"batch_rows_total", "batch_duration_seconds"} {
			for i := range 25 {
				s.inside(name, "job", "nightly"+num(i), "instance", "gateway")
			}
			for i := range s.kept(600) {
				s.inside(name, "job", "run-"+hex(i), "instance", "gateway")
			}
		}
	}, causes: []cause{{prefix: "batch_", metrics: 2, labels: []string{"job"}, lossy: true}}},

	{name: "pods that crash in one namespace", traffic: func(s *scene) {
		pod := func(emit emitSeries, namespace string, i int) {
			emit("kube_pod_info", "job", "ksm", "namespace", namespace, "pod", "p"+num(i), "uid", hex(i), "node", "n"+num(i%9))
			for _, phase := range []string{"Pending", "Running", "Failed"} {
				emit("kube_pod_phase", "job", "ksm", "namespace", namespace, "pod", "p"+num(i), "uid", hex(i), "phase", phase)
			}
		}
		for i := range 80 {
			pod(s.outside, "team"+num(i%5), i)
		}
		for i := range s.fresh(600) {
			pod(s.inside, "ci", 100+i)
		}
	}, causes: []cause{{prefix: "kube_", metrics: 2, labels: []string{"pod", "uid"}, scope: []string{`namespace="ci"`}, lossy: true}}},

	{name: "label names multiply", traffic: func(s *scene) {
		requests(s.inside, "flags_total", "shop", 10)
		for i := range s.fresh(2000) {
			s.inside("flags_total", "job", "shop", "pod", "shop1", "flag_"+hex(i), "on")
		}
	}, causes: []cause{{prefix: "flags_", metrics: 1, lossy: true}}},

	{name: "bursts", traffic: func(s *scene) {
		requests(s.outside, "mail_total", "web", 15)
		for i := range 450 * s.steps(0.17) {
			if i >= 450*(s.steps(0.17)-1) {
				s.inside("mail_total", "job", "mailer", "recipient", hex(i)+"@example.org")
			}
		}
	}, causes: []cause{{prefix: "mail_", metrics: 1, labels: []string{"recipient"}, scope: []string{`job="mailer"`}}}},

	{name: "one label name in two jobs", traffic: func(s *scene) {
		requests(s.outside, "pay_total", "pay", 10)
		requests(s.outside, "ship_total", "ship", 10)
		for i := range s.fresh(1800) {
			s.inside("pay_total", "job", "pay", "method", "PUT", "id", hex(i))
			s.inside("ship_total", "job", "ship", "method", "PUT", "id", num(i))
		}
	}, causes: []cause{{prefix: "pay_", metrics: 1, labels: []string{"id"}}, {prefix: "ship_", metrics: 1, labels: []string{"id"}}}},

	{name: "two causes in one metric", traffic: func(s *scene) {
		requests(s.outside, "calls_total", "calm", 20)
		for i := range s.fresh(1800) {
			s.inside("calls_total", "job", "login", "token", hex(i))
			s.inside("calls_total", "job", "search", "query", num(i))
		}
	}, causes: []cause{{prefix: "calls_", metrics: 1, labels: []string{"query", "token"}, scope: []string{"login", "search"}}}},

	{name: "a new metric that explodes from birth", traffic: func(s *scene) {
		for i := range s.fresh(2200) {
			s.inside("cache_miss_total", "job", "cache", "pod", "c"+num(i%8), "key", hex(i))
		}
	}, causes: []cause{{prefix: "cache_", metrics: 1, labels: []string{"key"}}}},

	{name: "a summary", traffic: func(s *scene) {
		statement := func(text string) {
			for _, quantile := range []string{"0.5", "0.99"} {
				s.inside("sql_seconds", "job", "db", "statement", text, "quantile", quantile)
			}
			s.inside("sql_seconds_sum", "job", "db", "statement", text)
			s.inside("sql_seconds_count", "job", "db", "statement", text)
		}
		for i := range 20 {
			statement("prepared" + num(i))
		}
		for i := range s.fresh(600) {
			statement("SELECT " + num(i))
		}
	}, causes: []cause{{prefix: "sql_", metrics: 3, labels: []string{"statement"}, lossy: true}}},

	{name: "a port in instance", traffic: func(s *scene) {
		for _, name := range []string{"edge_up_seconds", "edge_sent_total", "edge_open_files"} {
			for i := range 30 {
				s.outside(name, "job", "core", "instance", "core"+num(i))
			}
			for i := range s.fresh(700) {
				s.inside(name, "job", "agent", "instance", "10.0.0.1:"+num(30000+i))
			}
		}
	}, causes: []cause{{prefix: "edge_", metrics: 3, labels: []string{"instance"}, scope: []string{`job="agent"`}, lossy: true}}},

	{name: "an address in the name, and an id elsewhere", traffic: func(s *scene) {
		requests(s.outside, "auth_total", "auth", 10)
		for i := range s.fresh(1800) {
			s.inside(fmt.Sprintf("statsd_peer_10_%d_%d_%d_sent_total", i%3, i*7%251, i/251), "job", "statsd")
			s.inside("auth_total", "job", "sso", "nonce", hex(i))
		}
	}, causes: []cause{{prefix: "statsd_", labels: []string{"__name__"}}, {prefix: "auth_", metrics: 1, labels: []string{"nonce"}}}},

	{name: "a product of three", traffic: func(s *scene) {
		side := 4 + int(min(6*s.growth(), 10+s.growth()))
		for i := range side * side * side {
			s.inside("flow_bytes_total", "job", "cni", "from", num(i%side), "to", num(i/side%side), "port", num(i/side/side))
		}
	}, causes: []cause{{prefix: "flow_", metrics: 1, labels: []string{"from", "port", "to"}}}},

	{name: "a canary with awkward values", traffic: func(s *scene) {
		requests(s.outside, "hits_total", "it's \"a\\b\"\n{.*}", 20)
		for i := range s.fresh(2200) {
			s.inside("hits_total", "job", "it's \"a\\b\"\n{.*}", "pod", "new", "track", "canary: #1 $x", "method", "GET", "user.agent", "<b>"+num(i))
		}
	}, causes: []cause{{prefix: "hits_", metrics: 1, labels: []string{"user.agent"}, scope: []string{"canary"}}}},

	{name: "many metrics of one series", traffic: func(s *scene) {
		for i := range 150 {
			s.inside("ups_"+string(rune('a'+i%26))+string(rune('a'+i/26))+"_volts", "job", "ups", "uptime", num(s.steps(0.1)))
		}
	}, causes: []cause{{prefix: "ups_", metrics: 150, labels: []string{"uptime"}, lossy: true}}},

	{name: "values from a stock, with a companion", traffic: func(s *scene) {
		requests(s.outside, "visits_total", "cdn", 10)
		for range s.fresh(2500) {
			client := s.random.IntN(12000)
			s.inside("visits_total", "job", "edge", "client", num(client), "country", "c"+num(client%15))
		}
	}, causes: []cause{{prefix: "visits_", metrics: 1, labels: []string{"client"}, scope: []string{`job="edge"`}}}},

	{name: "no job at all", traffic: func(s *scene) {
		for i := range 200 {
			s.inside("sensor_reading", "device", "d"+num(i))
		}
		for i := range s.fresh(2200) {
			s.inside("sensor_reading", "device", "d"+num(i%200), "boot", num(i))
		}
	}, causes: []cause{{prefix: "sensor_", metrics: 1, labels: []string{"boot"}, lossy: true}}},

	{name: "a process that leaks and restarts", traffic: func(s *scene) {
		requests(s.outside, "conns_total", "proxy", 10)
		for i := range s.kept(2000) {
			if i >= (s.steps(0.4)-1)*800 {
				s.inside("conns_total", "job", "tunnel", "peer", hex(i))
			}
		}
	}, causes: []cause{{prefix: "conns_", metrics: 1, labels: []string{"peer"}}}},

	{name: "the worse of two in one job", traffic: func(s *scene) {
		requests(s.inside, "grpc_total", "api", 10)
		requests(s.inside, "errors_total", "api", 10)
		for i := range s.fresh(6000) {
			if s.inside("grpc_total", "job", "api", "deadline", num(i)); i%4 == 0 {
				s.inside("errors_total", "job", "api", "message", hex(i))
			}
		}
	}, causes: []cause{{prefix: "grpc_", metrics: 1, labels: []string{"deadline"}}, {prefix: "errors_", metrics: 1, labels: []string{"message"}}}},

	{name: "a corner of a large metric", traffic: func(s *scene) {
		for i := range 1200 {
			s.outside("disk_ops_total", "job", "node", "instance", "n"+num(i/4), "device", "sd"+num(i%4), "kind", "disk")
		}
		for i := range s.fresh(2600) {
			s.inside("disk_ops_total", "job", "node", "instance", "n"+num(i%300), "device", "loop"+num(i/3), "kind", "loop")
		}
	}, causes: []cause{{prefix: "disk_", metrics: 1, labels: []string{"device"}, scope: []string{`kind="loop"`}}}},

	{name: "users times a growing set of paths", traffic: func(s *scene) {
		requests(s.outside, "api_total", "calm", 10)
		for i := range s.fresh(2400) {
			s.inside("api_total", "job", "api", "user", hex(i), "path", "/"+num(i/8))
		}
	}, causes: []cause{{prefix: "api_", metrics: 1, labels: []string{"path", "user"}}}},

	{name: "pods replaced over and over in turn", traffic: func(s *scene) {
		first := s.kept(140)
		for pod := first; pod < first+60; pod++ {
			for i := range 20 {
				s.inside("worker_total", "job", "worker", "pod", "w"+num(pod), "task", num(i))
			}
		}
	}, causes: []cause{{prefix: "worker_", metrics: 1, labels: []string{"pod"}, lossy: true}}},

	{name: "a deploy in the middle of an explosion", traffic: func(s *scene) {
		for pod := range 20 {
			generation := "a"
			if s.age > 0.8+float64(pod)/60 {
				generation = "b"
			}
			for code := range 8 {
				s.inside("cart_total", "job", "cart", "pod", generation+num(pod), "code", num(code))
			}
			for i := range s.fresh(120) {
				s.inside("cart_total", "job", "cart", "pod", generation+num(pod), "code", "1", "basket", hex(i*20+pod))
			}
		}
	}, causes: []cause{{prefix: "cart_", metrics: 1, labels: []string{"basket"}}}},

	{name: "triplets", traffic: func(s *scene) {
		requests(s.inside, "pool_a_total", "pool", 10)
		for i := range s.fresh(2400) {
			s.inside("pool_a_total", "job", "pool", "thread", hex(i), "port", num(i*7919%60000), "started", num(i/3))
		}
	}, causes: []cause{{prefix: "pool_", metrics: 1, labels: []string{"port", "started", "thread"}}}},

	{name: "a timestamp in histogram names", traffic: func(s *scene) {
		s.outside("dag_errors_total", "job", "airflow")
		for i := range s.fresh(400) {
			name := fmt.Sprintf("dag_load_2027_01_%02d_%06d_seconds", 1+i/500, i*17)
			for _, le := range []string{"1", "5", "+Inf"} {
				s.inside(name+"_bucket", "job", "airflow", "le", le)
			}
			s.inside(name+"_sum", "job", "airflow")
			s.inside(name+"_count", "job", "airflow")
		}
	}, causes: []cause{{prefix: "dag_load", labels: []string{"__name__"}}}},

	{name: "a namespace for each test run", traffic: func(s *scene) {
		for i := range 200 {
			s.inside("ns_quota", "job", "ksm", "namespace", "team"+num(i/10), "resource", num(i%10))
		}
		for i := range 10 * s.kept(150) {
			s.inside("ns_quota", "job", "ksm", "namespace", "e2e-"+hex(i/10), "resource", num(i%10))
		}
	}, causes: []cause{{prefix: "ns_", metrics: 1, labels: []string{"namespace"}, lossy: true}}},

	{name: "a flood", traffic: func(s *scene) {
		requests(s.outside, "dns_total", "calm", 30)
		for i := range s.fresh(25000) {
			s.inside("dns_total", "job", "dns", "pod", "d"+num(i%6), "rcode", "NXDOMAIN", "qname", hex(i))
		}
		for i := range 12 {
			s.outside("dns_total", "job", "dns", "pod", "d"+num(i%6), "rcode", "NOERROR", "qname", "ok"+num(i))
		}
	}, causes: []cause{{prefix: "dns_", metrics: 1, labels: []string{"qname"}, scope: []string{"NXDOMAIN"}}}},

	{name: "every value changes now and then", traffic: func(s *scene) {
		for i := range 700 {
			s.inside("lease_info", "job", "dhcp", "mac", num(i), "renewed", num(int(s.growth()*3+float64(i)/700)*1000+i))
		}
	}, causes: []cause{{prefix: "lease_", metrics: 1, labels: []string{"renewed"}, lossy: true}}},
}
