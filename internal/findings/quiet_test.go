package findings

import "strconv"

var quietCases = []scenario{
	{"A steady fleet", func(w *world) {
		service(w, "api", w.between(20, 200), func(float64) (float64, float64) { return 0, forever })
	}},
	{"Senders that connect one by one", func(w *world) {
		spread := slice * w.Float64()
		service(w, "api", w.between(20, 100), func(turn float64) (float64, float64) { return turn * spread, forever })
	}},
	{"Senders that take long to show their series", func(w *world) {
		spread := window * (0.5 + 2*w.Float64())
		service(w, "api", w.between(20, 100), func(turn float64) (float64, float64) { return turn * spread, forever })
	}},
	{"A fleet that grows one host at a time", func(w *world) {
		ticks := float64(w.between(window/2, 4*window))
		w.lasts(ticks)
		service(w, "api", w.between(1, 10), func(float64) (float64, float64) { return 0, forever })
		service(w, "api", w.between(20, 150), func(turn float64) (float64, float64) { return w.start + turn*ticks, forever })
	}},
	{"A ramp of three scrapes, at ten a window", func(w *world) {
		w.interval = window / 10
		service(w, "api", w.between(2, 20), func(float64) (float64, float64) { return 0, forever })
		service(w, "api", w.between(20, 150), func(turn float64) (float64, float64) { return w.start + turn*3*w.interval, forever })
	}},
	{"A deploy at once", func(w *world) { deploy(w, 0) }},
	{"A rolling deploy", func(w *world) { deploy(w, float64(w.between(2, 2*window))) }},
	{"A deploy that adds pods and metrics", growingDeploy},
	{"More replicas", func(w *world) {
		service(w, "api", w.between(2, 10), func(float64) (float64, float64) { return 0, forever })
		addStep(w, w.start)
	}},
	{"A new service", func(w *world) { addStep(w, w.start) }},
	{"Two steps", func(w *world) { addStep(w, w.start); addStep(w, w.start+float64(w.between(14, 30))) }},
	{"A backlog", backlog},
}

// service exposes pods, which live as long as lifetime says for their turn from 0 to 1.
func service(w *world, job string, pods int, lifetime func(turn float64) (from, until float64)) {
	for pod := range pods {
		exposePod(w, job, w.word()+w.word(), func() (float64, float64) { return lifetime(float64(pod) / float64(pods)) })
	}
}

func exposePod(w *world, job, pod string, lifetime func() (from, until float64)) {
	t := w.target(nil, job, "pod", pod, "instance", pod+":80")
	from, until := lifetime()
	for i := range 12 {
		histogram(t, from, until, job+"_seconds", "route", strconv.Itoa(i))
		t.expose(from, until, job+"_stat_"+strconv.Itoa(i))
	}
}

func addStep(w *world, at float64) {
	service(w, "api", w.between(20, 150), func(float64) (float64, float64) { return at, forever })
}

func deploy(w *world, ticks float64) {
	w.lasts(ticks)
	pods, overlap := w.between(10, 150), 2*w.Float64()
	service(w, "api", pods, func(turn float64) (float64, float64) { return 0, w.start + turn*ticks + overlap })
	service(w, "api", pods, func(turn float64) (float64, float64) { return w.start + turn*ticks, forever })
}

func growingDeploy(w *world) {
	ticks, pods := float64(w.between(2*slice, window)), w.between(40, 100)
	service(w, "api", pods, func(turn float64) (float64, float64) { return 0, w.start + turn*ticks })
	for pod, more := 0, pods*6/5; pod < more; pod++ {
		name, from := w.id(), w.start+ticks*float64(pod)/float64(more)
		exposePod(w, "api", name, func() (float64, float64) { return from, forever })
		for class := range 25 {
			w.target(nil, "api", "pod", name, "instance", name+":80").expose(from, forever, "runtime_total", "class", strconv.Itoa(class))
		}
	}
}

// backlog has a sender stop until its series have expired, and then send all of them at once.
func backlog(w *world) {
	resumed, pods := w.start+float64(w.between(window, 2*window)), w.between(20, 150)
	for pod := range pods {
		exposePod(w, "api", strconv.Itoa(pod), func() (float64, float64) { return 0, w.start })
		exposePod(w, "api", strconv.Itoa(pod), func() (float64, float64) { return resumed, forever })
	}
}
