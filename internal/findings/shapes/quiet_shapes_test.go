package shapes

import "slices"

// pods emits 20 series for each of some pods of a job.
func (s *scene) pods(job, generation string, first, end int, more ...string) {
	for pod := first; pod < end; pod++ {
		name, instance := job+generation+num(pod), job+generation+":"+num(pod)
		for i := range 10 {
			labels := append([]string{"job", job, "pod", name, "instance", instance, "area", num(i)}, more...)
			s.outside("app_calls_total", labels...)
			s.outside("app_heap_bytes", labels...)
		}
	}
}

// rollout replaces a job's pods over some windows, keeping surge more of them meanwhile.
func (s *scene) rollout(job string, pods, surge int, from, lasting float64) {
	done := int(float64(pods) * min(max(s.age-from, 0)/lasting, 1))
	s.pods(job, "a", done, pods)
	if s.age > from {
		s.pods(job, "b", 0, min(done+surge, pods))
	}
}

func (s *scene) ramp(n int, lasting float64) int {
	return int(float64(n) * min(max(s.age, 0)/lasting, 1))
}

// hosts emits the series of some hosts, each of which tells itself apart by one label.
func (s *scene) hosts(label string, n int) {
	for host := range n {
		target := []string{"job", "node", "instance", "localhost:9100"}
		if target = append(target, label, "host"+num(host)); label == "instance" {
			target = slices.Delete(target, 2, 4)
		}
		s.outside("up", target...)
		for i := range 24 {
			s.outside("node_cpu_seconds_total", append([]string{"cpu", num(i / 4), "mode", num(i % 4)}, target...)...)
		}
		for i := range 8 {
			s.outside("node_network_bytes_total", append([]string{"device", "veth" + hex(host*8+i)}, target...)...)
		}
	}
}

var quietShapes = []shape{
	{name: "a host joins every tenth of a window", traffic: func(s *scene) { s.hosts("instance", 2+s.kept(10)+s.ramp(25, 3)) }},
	{name: "senders that differ by an external label join", traffic: func(s *scene) { s.hosts("site", 3+s.ramp(50, 2)) }},
	{name: "two large hosts join, whose scrapes take a while", traffic: func(s *scene) {
		for host, series := range []int{900, s.ramp(900, 0.2), int(900 * min(max(s.age-0.3, 0)/0.3, 1))} {
			for i := range series {
				s.outside("disk_ops_total", "job", "node", "instance", "big"+num(host), "device", num(i))
			}
		}
	}},
	{name: "senders take two windows to show their series", traffic: func(s *scene) { s.hosts("instance", 1+int(25*min(s.age+2.25, 2))) }},
	{name: "a ramp of three scrapes at ten a window", perWindow: 10, traffic: func(s *scene) { s.pods("web", "a", 0, 10+s.ramp(90, 0.3)) }},
	{name: "a deploy that adds a fifth more pods", traffic: func(s *scene) {
		s.pods("web", "a", s.ramp(60, 0.6), 60)
		s.pods("web", "b", 0, s.ramp(72, 0.6))
	}},
	{name: "a new service, deployed again", traffic: func(s *scene) {
		if s.age >= 0 {
			s.rollout("web", 70, 0, 0.2, 0.5)
		}
	}},
	{name: "a deploy that brings new metrics", traffic: func(s *scene) {
		n := s.ramp(60, 0.6)
		s.pods("web", "a", n, 60)
		s.pods("web", "b", 0, n)
		for i := range n * 30 {
			s.outside("runtime_"+[]string{"gc_total", "sched_total"}[i%2], "job", "web", "pod", "webb"+num(i/30), "instance", "webb:"+num(i/30), "class", num(i%30))
		}
	}},
	{name: "a deploy just after a scale-up", traffic: func(s *scene) {
		if s.age < 0 {
			s.pods("web", "a", 0, 25)
		} else {
			s.rollout("web", 70, 0, 0.3, 0.6)
		}
	}},
	{name: "a backlog", traffic: func(s *scene) {
		s.held = s.age >= 0 && s.age < 1.3
		s.rollout("web", 70, 0, 0.3, 0.5)
	}},
	{name: "a fast deploy", traffic: func(s *scene) { s.rollout("web", 70, 0, 0, 0.15) }},
	{name: "a deploy with surge", traffic: func(s *scene) { s.rollout("web", 70, 18, 0, 0.7) }},
	{name: "a slow deploy", traffic: func(s *scene) { s.rollout("web", 70, 2, 0, 2.6) }},
	{name: "one deploy after another", traffic: func(s *scene) {
		for job := range 4 {
			s.rollout("svc"+num(job), 20, 2, 0.3*float64(job), 0.3)
		}
	}},
	{name: "a deploy just after the start", traffic: func(s *scene) { s.rollout("web", 70, 3, -1.9, 0.8) }},
	{name: "five times the replicas", traffic: func(s *scene) { s.pods("web", "a", 0, 20+s.ramp(80, 0.15)) }},
	{name: "two new clusters", traffic: func(s *scene) {
		for cluster := range 1 + min(s.steps(0.3), 2) {
			s.pods("web", "a", 0, 55, "cluster", num(cluster))
		}
	}},
	{name: "a new exporter with many names", traffic: func(s *scene) {
		for i := range 6 * s.ramp(300, 0.15) {
			s.outside("mysql_status_"+hex(i%300), "job", "mysql", "instance", num(i/300))
		}
	}},
	{name: "a label is added to everything", traffic: func(s *scene) { s.pods("web", "a", 0, 70, "region", []string{"", "eu"}[min(s.steps(1), 1)]) }},
	{name: "targets that are scraped rarely", traffic: func(s *scene) {
		for pod := range 120 {
			if (s.scrape+pod)%(s.perWindow/3) == 0 {
				s.pods("cron", "a", pod, pod+1)
			}
		}
	}},
	{name: "counters that fill up after a deploy", traffic: func(s *scene) {
		s.pods("web", "a", s.ramp(60, 0.1), 60)
		for i := range s.ramp(1200, 1) {
			s.outside("app_"+[]string{"calls_total", "heap_bytes"}[i/60%2], "job", "web", "pod", "webb"+num(i%60), "instance", "webb:"+num(i%60), "area", num(i/120))
		}
	}},
	{name: "targets that return after an outage", traffic: func(s *scene) {
		if s.pods("web", "a", 0, 10); s.age < -0.5 || s.age > 0.9 {
			s.pods("web", "a", 10, 80)
		}
	}},
	{name: "blue and green", traffic: func(s *scene) {
		if s.age < 1 {
			s.pods("web", "a", 0, 70)
		}
		s.pods("web", "b", 0, s.ramp(70, 0.5))
	}},
	{name: "a canary and then the rest", traffic: func(s *scene) {
		n := s.ramp(7, 0.05) + int(63*min(max(s.age-0.4, 0)/0.4, 1))
		s.pods("web", "a", n, 70)
		s.pods("web", "b", 0, n)
	}},
	{name: "a deploy in four waves", traffic: func(s *scene) {
		n := 20 * min(s.steps(0.25), 4)
		s.pods("web", "a", n, 80)
		s.pods("web", "b", 0, n)
	}},
	{name: "a deploy in each window and a half", traffic: func(s *scene) {
		g := int(s.growth() / 1.5)
		n := int(70 * min((s.growth()-1.5*float64(g))/0.3, 1))
		s.pods("web", "g"+num(g)+"-", n, 70)
		s.pods("web", "g"+num(g+1)+"-", 0, n)
	}},
	{name: "a deploy whose version has more series", traffic: func(s *scene) {
		n := s.ramp(60, 0.5)
		s.pods("web", "a", n, 60)
		s.pods("web", "b", 0, n)
		for i := range n * 8 {
			s.outside("app_calls_total", "job", "web", "pod", "webb"+num(i/8), "instance", "webb:"+num(i/8), "area", num(20+i%8))
		}
	}},
	{name: "a new service during a deploy", traffic: func(s *scene) {
		s.rollout("web", 60, 2, 0, 1)
		if s.age > 0.5 {
			s.pods("new", "a", 0, 50)
		}
	}},
	{name: "a rollback without a pause", traffic: inTurn(2, 7, ofReleases(0, 1, 0))},
	{name: "three rollouts without a pause", traffic: inTurn(3, 5, ofReleases(0, 1, 2, 3))},
}
