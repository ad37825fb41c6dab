package shapes

// reportedShapes are modelled on public bug reports, with names and numbers of our own.
var reportedShapes = []shape{
	{name: "an id in a label", traffic: func(s *scene) {
		requests(s.inside, "http_total", "shop", 20)
		for i := range s.kept(1500) {
			s.inside("http_total", "job", "shop", "pod", "shop"+num(i%20), "method", "GET", "code", "200", "user_id", hex(i))
		}
	}, causes: []cause{{prefix: "http_", metrics: 1, labels: []string{"user_id"}}}},

	{name: "only part of a metric", traffic: func(s *scene) {
		for i := range 40 {
			s.outside("http_total", "job", "api", "status", "200", "path", "/page"+num(i))
		}
		for i := range s.fresh(2000) {
			s.inside("http_total", "job", "api", "status", "404", "path", "/"+hex(i))
		}
	}, causes: []cause{{prefix: "http_", metrics: 1, labels: []string{"path"}, scope: []string{`status="404"`}}}},

	{name: "twins in a histogram", traffic: func(s *scene) {
		histogram := func(labels ...string) {
			for _, le := range []string{"1", "10", "+Inf"} {
				s.inside("run_seconds_bucket", append([]string{"job", "ci", "le", le}, labels...)...)
			}
			s.inside("run_seconds_sum", append([]string{"job", "ci"}, labels...)...)
			s.inside("run_seconds_count", append([]string{"job", "ci"}, labels...)...)
		}
		for repo := range 10 {
			histogram("repo", num(repo))
		}
		for i := range s.fresh(400) {
			histogram("repo", num(i%10), "runner_id", num(i), "runner_name", hex(i))
		}
	}, causes: []cause{{prefix: "run_", metrics: 3, labels: []string{"runner_id", "runner_name"}}}},

	{name: "churn", traffic: func(s *scene) {
		for lease := range 200 {
			s.inside("dhcp_lease", "job", "router", "mac", num(lease), "expires_in", num(s.steps(0.1)*200+lease))
		}
	}, causes: []cause{{prefix: "dhcp_", metrics: 1, labels: []string{"expires_in"}, lossy: true}}},

	{name: "one cause in many metrics", traffic: func(s *scene) {
		for i := range 180 {
			s.inside("gpu_"+string(rune('a'+i%20))+string(rune('a'+i/20%3))+"_total", "job", "dcgm", "gpu", num(i/60), "driver_timestamp", num(s.steps(0.1)))
		}
	}, causes: []cause{{prefix: "gpu_", metrics: 60, labels: []string{"driver_timestamp"}}}},

	{name: "an id in the name", traffic: func(s *scene) {
		s.outside("task_failures_total", "job", "airflow")
		for i := range s.fresh(1800) {
			s.inside("task_duration_run_"+num(8831+i), "job", "airflow")
		}
	}, causes: []cause{{prefix: "task_duration", labels: []string{"__name__"}, scope: []string{"task_duration_run_"}, lossy: true}}},

	{name: "a product", traffic: func(s *scene) {
		side := 10 + int(min(40*s.growth(), 25+5*s.growth()))
		for i := range side * side {
			s.inside("flows_total", "job", "cni", "source", num(i%side), "destination", num(i/side))
		}
	}, causes: []cause{{prefix: "flows_", metrics: 1, labels: []string{"destination", "source"}}}},

	{name: "a large innocent label", traffic: func(s *scene) {
		for pod := range 500 {
			s.inside("cni_errors_total", "job", "cni", "pod", num(pod), "error", "timeout")
		}
		for i := range s.fresh(2000) {
			s.inside("cni_errors_total", "job", "cni", "pod", num(i*7%500), "error", "cannot reach "+hex(i/20))
		}
	}, causes: []cause{{prefix: "cni_", metrics: 1, labels: []string{"error"}}}},

	{name: "a slow leak", traffic: func(s *scene) {
		for i := range 300 + s.kept(100) {
			s.inside("session_bytes_total", "job", "gateway", "session", hex(i))
		}
	}, causes: []cause{{prefix: "session_", metrics: 1, labels: []string{"session"}}}},
}
