package findings

import (
	"math"
	"strconv"
)

type scenario struct {
	name  string
	build func(w *world)
}

var explosions = []scenario{
	{"An id in a label", idInLabel},
	{"Only part of a metric", partOfMetric},
	{"Twins", twins},
	{"Churn", churn},
	{"One cause, many metrics", manyMetrics},
	{"An id in the name", idInName},
	{"A product", product},
	{"A large innocent label", largeInnocentLabel},
	{"A slow leak", slowLeak},
	{"Churning from the start", func(w *world) { w.start = 0; churn(w) }},
	{"Names multiplying from the start", func(w *world) { w.start = 0; idInName(w) }},
	{"Churn within a stock of values", countdown},
	{"A new metric", newMetric},
	{"A large metric that doubles slowly", slowDoubling},
	{"Ids beside good values of the same label", idsAmongRoutes},
	{"An id that comes with a deploy", idWithDeploy},
	{"Pods in a crash loop", crashLoop},
	{"A job for each run", jobPerRun},
	{"Drifting buckets", driftingBuckets},
	{"A summary with an id", summaryWithID},
	{"An id within the name", idWithinName},
	{"An id that begins the name", func(w *world) { wholeNames(w, w.explosion("__name__"), "_run_seconds") }},
	{"Names with nothing in common", func(w *world) { in := w.explosion("__name__"); in.lossy = true; wholeNames(w, in, "") }},
	{"Label names that multiply", labelNames},
	{"An id that spreads from job to job", spreadingID},
	{"One cause in several jobs", sharedLibrary},
	{"Five at once", func(w *world) { idInLabel(w); twins(w); churn(w); idInName(w); partOfMetric(w) }},
}

// gainIDs has every target add series with a new value at each scrape, and keep them while the incident lasts.
func gainIDs(targets []*target, least, most int, expose func(t *target, at float64)) {
	each := 1 + targets[0].perScrape(least, most)/len(targets)
	for _, t := range targets {
		t.scrapes(func(_ int, at float64) {
			for range each {
				expose(t, at)
			}
		})
	}
}

func idInLabel(w *world) {
	metric, label, routes := w.name(), w.word(), w.between(10, 100)
	targets := w.targets(w.explosion(label), w.word())
	for _, t := range targets {
		t.steady(routes, metric, "route")
	}
	gainIDs(targets, 50, 500, func(t *target, at float64) {
		t.expose(at, w.end, metric, "route", "v"+strconv.Itoa(w.IntN(routes)), label, w.id())
	})
}

func partOfMetric(w *world) {
	metric, in := w.name(), w.explosion("path")
	in.scope = []string{`status="404"`, `job="api"`}
	targets := w.targets(in, "api")
	in.spared = w.target(in, "web").steady(30, metric, "path", "status", "404")
	for _, t := range targets {
		in.spared = append(in.spared, t.steady(40, metric, "path", "status", "200")...)
	}
	gainIDs(targets, 50, 400, func(t *target, at float64) { t.expose(at, w.end, metric, "status", "404", "path", "/"+w.id()) })
}

func histogram(t *target, from, until float64, family string, labels ...string) {
	for _, le := range []string{"0.1", "0.5", "1", "5", "10", "+Inf"} {
		t.expose(from, until, family+"_bucket", append([]string{"le", le}, labels...)...)
	}
	t.expose(from, until, family+"_sum", labels...)
	t.expose(from, until, family+"_count", labels...)
}

func twins(w *world) {
	family, repos := w.name(), w.between(3, 30)
	targets := w.targets(w.explosion("runner_id", "runner_name"), w.word())
	for _, t := range targets {
		for repo := range repos {
			histogram(t, 0, forever, family, "repo", strconv.Itoa(repo))
		}
	}
	gainIDs(targets, 8, 50, func(t *target, at float64) {
		histogram(t, at, w.end, family, "repo", strconv.Itoa(w.IntN(repos)), "runner_id", w.id(), "runner_name", w.word()+w.word())
	})
}

// flicker exposes a label that is steady until the incident, and then has the value that next says at each scrape.
func flicker(t *target, metric, label string, next func(scrape int) string, labels ...string) {
	t.expose(0, t.start, metric, append([]string{label, "steady"}, labels...)...)
	t.scrapes(func(n int, at float64) {
		t.expose(at, at+t.interval/2, metric, append([]string{label, next(n)}, labels...)...)
	})
}

func churn(w *world) {
	metric, t := w.name(), w.target(w.explosion("expires_in"), w.word())
	for lease := range w.between(150, 400) {
		flicker(t, metric, "expires_in", func(int) string { return w.id() }, "lease", strconv.Itoa(lease))
	}
}

func countdown(w *world) {
	metric, t := w.name(), w.target(w.explosion("expires_in"), w.word())
	for lease := range w.between(150, 400) {
		flicker(t, metric, "expires_in", func(n int) string { return strconv.Itoa(1000 + lease - n) }, "lease", strconv.Itoa(lease))
	}
}

func manyMetrics(w *world) {
	prefix, gpus := w.word(), w.between(2, 4)
	targets := w.targets(w.explosion("driver_timestamp"), w.word())
	for range 60 {
		metric := prefix + "_" + w.name()
		for _, t := range targets[:min(len(targets), 2)] {
			for gpu := range gpus {
				flicker(t, metric, "driver_timestamp", strconv.Itoa, "gpu", strconv.Itoa(gpu))
			}
		}
	}
}

func idInName(w *world) {
	stem, in := w.name()+"_run_", w.explosion("__name__")
	in.scope = []string{stem}
	t, run := w.target(in, w.word()), w.between(1, 9000)
	in.spared = t.steady(5, stem+"failures_total", "queue")
	gainIDs([]*target{t}, 30, 100, func(t *target, at float64) {
		run++
		t.expose(at, w.end, stem+strconv.Itoa(run))
	})
}

func idWithinName(w *world) {
	stem, in := w.word()+"_", w.explosion("__name__")
	in.scope = []string{stem}
	t := w.target(in, w.word())
	in.spared = t.steady(20, stem+"queue_length", "queue")
	gainIDs([]*target{t}, 8, 25, func(t *target, at float64) {
		user := w.word() + w.word()
		for _, tail := range []string{"_logins_total", "_session_seconds"} {
			t.expose(at, w.end, stem+user+tail, "zone", "a")
			t.expose(at, w.end, stem+user+tail, "zone", "b")
		}
	})
}

func wholeNames(w *world, in *incident, tail string) {
	gainIDs([]*target{w.target(in, w.word())}, 30, 60, func(t *target, at float64) { t.expose(at, w.end, w.word()+w.word()+tail) })
}

func product(w *world) {
	metric, t := w.name(), w.target(w.explosion("source", "destination"), w.word())
	first, last := w.between(15, 30), w.between(100, 150)
	for source := range last {
		for destination := range last {
			from, until := 0.0, forever
			if n := max(source, destination); n >= first {
				from, until = w.start+(w.end-w.start)*float64(n-first)/float64(last-first), w.end
			}
			t.expose(from, until, metric, "source", strconv.Itoa(source), "destination", strconv.Itoa(destination))
		}
	}
}

func largeInnocentLabel(w *world) {
	metric, t := w.name(), w.target(w.explosion("error"), w.word())
	pods, errors := w.between(4000, 6000), w.perScrape(5, 20)
	t.steady(pods, metric, "pod", "error", "timeout")
	t.scrapes(func(_ int, at float64) {
		for range errors {
			text, first := "cannot reach "+w.id(), w.IntN(pods)
			for i := range 30 {
				t.expose(at, w.end, metric, "pod", "v"+strconv.Itoa((first+i*97)%pods), "error", text)
			}
		}
	})
}

// grow exposes size series, and then more at an even pace.
func grow(w *world, in *incident, size int, perWindow float64) {
	metric, t, kinds := w.name(), w.target(in, w.word()), w.between(1, 4)
	pace := perWindow * float64(size/kinds) / window
	for i := 0; float64(i-size/kinds) < pace*(w.end-w.start); i++ {
		from, until := 0.0, forever
		if i >= size/kinds {
			from, until = w.start+float64(i-size/kinds)/pace, w.end
		}
		for kind := range kinds {
			t.expose(from, until, metric, in.labels[0], strconv.Itoa(i), "kind", strconv.Itoa(kind))
		}
	}
}

func slowLeak(w *world) {
	w.lasts(4.5 * window)
	in := w.explosion("session")
	in.due = w.start + 4*window
	grow(w, in, int(300*math.Pow(30, w.Float64())), 1.0/3)
}

func slowDoubling(w *world) {
	w.lasts(3 * window)
	grow(w, w.explosion(w.word()), w.between(3000, 10_000), 0.5+w.Float64())
}

func newMetric(w *world) {
	metric, label := w.name(), w.word()
	gainIDs(w.targets(w.explosion(label), w.word()), 50, 400, func(t *target, at float64) {
		t.expose(at, w.end, metric, "route", strconv.Itoa(w.IntN(20)), label, w.id())
	})
}

func idsAmongRoutes(w *world) {
	metric, in := w.name(), w.explosion("path")
	targets := w.targets(in, w.word())
	for _, t := range targets {
		in.spared = append(in.spared, t.steady(40, metric, "path")...)
	}
	gainIDs(targets, 50, 400, func(t *target, at float64) { t.expose(at, w.end, metric, "path", "/"+w.id()) })
}

func idWithDeploy(w *world) {
	metric, label, pods := w.name(), w.word(), w.between(4, 12)
	in, rollout := w.explosion(label), float64(w.between(0, 15))
	for pod := range pods {
		replaced := w.start + rollout*float64(pod)/float64(pods)
		old, next := w.target(in, "api", "pod", w.word()), w.target(in, "api", "pod", w.word())
		for route := range 20 {
			old.expose(0, replaced, metric, "route", strconv.Itoa(route))
		}
		gainIDs([]*target{next}, 20, 40, func(t *target, at float64) {
			if at >= replaced {
				t.expose(at, w.end, metric, "route", strconv.Itoa(w.IntN(20)), label, w.id())
			}
		})
	}
}

func crashLoop(w *world) {
	in, prefix, lifetime := w.explosion("instance", "pod"), w.word(), float64(w.between(4, 6))
	in.lossy = true
	for range w.between(4, 8) {
		for from, until := 0.0, w.start+lifetime*w.Float64(); from < w.end; from, until = until, until+lifetime {
			t := w.target(in, "api", "instance", w.id(), "pod", w.id())
			for i := range 100 {
				t.expose(from, until, prefix+"_"+string(rune('a'+i%5)), "route", strconv.Itoa(i/5))
			}
		}
	}
}

func jobPerRun(w *world) {
	in, metric := w.explosion("job"), w.name()
	gateway := w.target(in, "nightly")
	gateway.steady(30, metric, "stage")
	gainIDs([]*target{gateway}, 2, 10, func(_ *target, at float64) {
		run := &target{w, in, gateway.phase, []string{"job", w.id()}}
		for stage := range 30 {
			run.expose(at, w.end, metric, "stage", "v"+strconv.Itoa(stage))
		}
	})
}

func driftingBuckets(w *world) {
	family, in := w.name(), w.explosion("le")
	in.lossy = true
	t := w.target(in, w.word())
	for route := range 20 {
		for _, le := range []string{"0.1", "1", "+Inf"} {
			in.spared = append(in.spared, t.expose(0, forever, family+"_bucket", "route", strconv.Itoa(route), "le", le))
		}
	}
	gainIDs([]*target{t}, 3, 20, func(t *target, at float64) {
		le := strconv.FormatFloat(w.Float64(), 'f', -1, 64)
		for route := range 20 {
			t.expose(at, w.end, family+"_bucket", "route", strconv.Itoa(route), "le", le)
		}
	})
}

func summaryWithID(w *world) {
	family, in := w.name(), w.explosion("user")
	in.lossy = true
	summary := func(t *target, from, until float64, user string) {
		for _, quantile := range []string{"0.5", "0.9", "0.99"} {
			t.expose(from, until, family, "quantile", quantile, "user", user)
		}
		t.expose(from, until, family+"_sum", "user", user)
		t.expose(from, until, family+"_count", "user", user)
	}
	targets := w.targets(in, w.word())
	for _, t := range targets {
		summary(t, 0, forever, "")
	}
	gainIDs(targets, 10, 80, func(t *target, at float64) { summary(t, at, w.end, w.id()) })
}

func labelNames(w *world) {
	metric, in := w.name(), w.explosion()
	in.lossy = true
	t := w.target(in, w.word())
	t.steady(100, metric, "pod")
	gainIDs([]*target{t}, 50, 200, func(t *target, at float64) { t.expose(at, w.end, metric, "flag_"+w.id(), "true") })
}

func spreadingID(w *world) {
	metric, in := w.name(), w.explosion("url")
	in.spared = w.target(in, "calm").steady(100, metric, "code")
	for job := range 3 {
		gainIDs([]*target{w.target(in, w.word())}, 50, 100, func(t *target, at float64) {
			if at >= w.start+float64(job*slice/2) {
				t.expose(at, w.end, metric, "url", w.id())
			}
		})
	}
}

func sharedLibrary(w *world) {
	in := w.explosion("span")
	for range w.between(4, 8) {
		metric, t := w.name(), w.target(in, w.word())
		t.steady(20, metric, "code")
		gainIDs([]*target{t}, 10, 15, func(t *target, at float64) { t.expose(at, w.end, metric, "span", w.id()) })
	}
}
