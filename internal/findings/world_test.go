package findings

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/cardguard/cardguard/bench/fleet"
	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

var (
	seeds     = flag.Int("seeds", 1, "runs of each scenario")
	fleetSize = flag.Int("fleet", 0, "series of the fleet workload to run the scenarios on top of")
	corpus    = flag.String("corpus", "", "folder of scrape bodies for that fleet, in place of generated ones")
)

const (
	windowLength = 20 * time.Minute
	// Incidents begin after two steady windows.
	steadyFor = 2 * window
	forever   = 1e9
)

var epoch = time.Date(2027, 1, 2, 10, 0, 0, 0, time.UTC)

// life is a series that a target exposes for a time. Times are in ticks.
type life struct {
	cardinality.Observation
	// phase is when in each interval its target is scraped, from 0 to 1.
	phase       float64
	from, until float64
}

// world is all that one tenant offers during a run.
type world struct {
	*rand.Rand
	hasher   series.Hasher
	interval float64
	// start and end are when incidents happen, and length is that of the run.
	start, end float64
	length     int
	lives      []*life
	incidents  []*incident
	// lacksSpareRoom makes the tracker sample metrics from 8,192 series.
	lacksSpareRoom bool
}

// incident is an explosion, and the right finding for it.
type incident struct {
	labels []string
	// scope holds text that the finding's scope must have.
	scope []string
	// lives are the series of its metrics, and spared those that its rule must leave alone.
	lives, spared []*life
	lossy         bool
	// due is the tick by which it must be found, if the promised thresholds don't say.
	due float64
}

func newWorld(seed int) *world {
	w := &world{Rand: rand.New(rand.NewPCG(uint64(seed), 5))}
	w.hasher = series.NewHasher(w.Uint64())
	w.interval = window / float64([]int{10, 80, w.between(10, 80), w.between(10, 20), w.between(10, 80)}[seed%5])
	w.start = steadyFor + slice*w.Float64()
	w.lasts(1.5 * window)
	return w
}

// lasts sets how long incidents go on, and leaves time for their findings to close.
func (w *world) lasts(ticks float64) {
	w.end = w.start + ticks
	w.length = int(w.end) + 2*window
}

func (w *world) between(least, most int) int { return least + w.IntN(most-least+1) }

// perScrape turns a rate for each tick into one for each scrape.
func (w *world) perScrape(least, most int) int {
	return int(math.Ceil(float64(w.between(least, most)) * w.interval))
}

func (w *world) word() string {
	letters := make([]byte, w.between(4, 9))
	for i := range letters {
		letters[i] = byte('a' + w.IntN(26))
	}
	return string(letters)
}

func (w *world) name() string { return w.word() + "_" + w.word() }

func (w *world) id() string { return fmt.Sprintf("%012x", w.Uint64()>>16) }

func (w *world) observation(ls series.Labels) cardinality.Observation {
	for i := range ls {
		ls[i].Term = w.hasher.Term(ls[i].Name, ls[i].Value)
	}
	return cardinality.Observation{ID: w.hasher.ID(ls), Labels: ls, Metric: ls.Metric()}
}

// target is one scraped process, whose series belong to an incident if that is set.
type target struct {
	*world
	incident *incident
	phase    float64
	labels   []string
}

func (w *world) target(in *incident, job string, labels ...string) *target {
	return &target{w, in, w.Float64(), append([]string{"job", job}, labels...)}
}

// targets returns a few instances of one job.
func (w *world) targets(in *incident, job string) []*target {
	targets := make([]*target, w.between(1, 5))
	for i := range targets {
		targets[i] = w.target(in, job, "instance", w.word()+":80", "namespace", "shop")
	}
	return targets
}

func (t *target) expose(from, until float64, metric string, labels ...string) *life {
	l := &life{t.observation(series.FromStrings(slices.Concat([]string{"__name__", metric}, t.labels, labels)...)), t.phase, from, until}
	t.lives = append(t.lives, l)
	if t.incident != nil {
		t.incident.lives = append(t.incident.lives, l)
	}
	return l
}

// steady exposes n series for the whole run, which differ in one label.
func (t *target) steady(n int, metric, label string, labels ...string) (lives []*life) {
	for i := range n {
		lives = append(lives, t.expose(0, forever, metric, append([]string{label, "v" + strconv.Itoa(i)}, labels...)...))
	}
	return lives
}

// scrapes calls f at each scrape while incidents last, with a time just before it.
func (t *target) scrapes(f func(n int, at float64)) {
	for n, at := 0, t.nextScrape(t.phase, t.start); at < t.end; n, at = n+1, at+t.interval {
		f(n, at-t.interval/100)
	}
}

func (w *world) nextScrape(phase, after float64) float64 {
	return (math.Ceil(after/w.interval-phase) + phase) * w.interval
}

func (w *world) explosion(labels ...string) *incident {
	in := &incident{labels: union(labels, nil)}
	w.incidents = append(w.incidents, in)
	return in
}

var loadFleet = sync.OnceValues(func() (*fleet.Fleet, error) {
	if *corpus == "" {
		return fleet.New(fleet.Generated(), *fleetSize), nil
	}
	jobs, err := fleet.Load(*corpus)
	if err != nil {
		return nil, err
	}
	return fleet.New(jobs, *fleetSize), nil
})

// addBackground adds innocent series: twins, a histogram, and pods of which a tenth is replaced in each window.
func (w *world) addBackground(t testing.TB) {
	state := w.target(nil, "state")
	for range w.between(100, 600) {
		for from := 0.0; from < float64(w.length); {
			until, pod, uid := from+w.ExpFloat64()*10*window, w.word(), w.id()
			for _, phase := range []string{"Pending", "Running", "Failed"} {
				state.expose(from, until, "pod_status_phase", "pod", pod, "uid", uid, "phase", phase)
			}
			from = until
		}
	}
	for _, node := range w.targets(nil, "node") {
		for le := range 12 {
			node.steady(10, "disk_seconds_bucket", "device", "le", strconv.Itoa(le))
		}
		for i := range 20 {
			node.steady(1+i%4, "node_stat_"+strconv.Itoa(i), "cpu")
		}
	}
	if *fleetSize == 0 {
		return
	}
	f, err := loadFleet()
	if err != nil {
		t.Fatal(err)
	}
	for i := range f.Len() {
		s := f.Series(nil, i)
		_, phase := math.Modf(float64(s.Target) * math.Phi)
		w.lives = append(w.lives, &life{w.observation(s.Labels), phase, 0, forever})
	}
}

// schedule returns, for each tick, the series that have their first scrape of a slice in it.
func (w *world) schedule() [][]*life {
	ticks := make([][]*life, w.length)
	for _, l := range w.lives {
		for at := w.nextScrape(l.phase, l.from); at < min(l.until, float64(w.length)); {
			ticks[int(at)] = append(ticks[int(at)], l)
			at = w.nextScrape(l.phase, float64(int(at)/slice*slice+slice)+1e-9)
		}
	}
	return ticks
}

// guard is the part of a guard that makes findings.
type guard struct {
	tracker  *cardinality.Tracker
	detector *Detector
	// offer, if set, stands in for the tracker's Observe.
	offer func(tick int, batch []cardinality.Observation)
	// beforeStep may replace the tracker or the detector.
	beforeStep func(tick int)
}

func (w *world) newTracker() *cardinality.Tracker {
	return cardinality.NewTracker(cardinality.TrackerOptions{Hasher: w.hasher, HasSpareRoom: func() bool { return !w.lacksSpareRoom }})
}

func (w *world) newGuard() *guard {
	return &guard{tracker: w.newTracker(), detector: newDetector()}
}

func newDetector(tenants ...string) *Detector {
	return NewDetector(Options{Window: windowLength, TeamLabel: namespaceLabel, Tenants: func() []string { return tenants }})
}

// A guard is also a Pipeline with no rules, in which all but quantiles are declared counters.

func (g *guard) Forwarded(metric string, _ *string) int { return g.tracker.Series(metric) }

func (g *guard) ForwardedWhere(test func(string) bool) (series int) {
	for _, name := range allNames(g.tracker) {
		if test(name.Name) {
			series += name.Series
		}
	}
	return series
}

func (*guard) IsExact() bool                  { return true }
func (*guard) RuleFor(series.Labels) string   { return "" }
func (*guard) ChangedQueries(string) []string { return nil }

func (*guard) ForwardedAs(ls series.Labels) string { return ls.String() }

func (*guard) TypeOf(ls series.Labels) metrictype.Type {
	return metrictype.Type{As: policy.AsCounter, Source: metrictype.FromMetadata, Unmergeable: ls.Get(series.QuantileLabel) != ""}
}

// play returns the open findings at the start of each tick.
func (w *world) play(g *guard) (timeline [][]report.Finding) {
	var batch []cardinality.Observation
	for tick, lives := range w.schedule() {
		if g.beforeStep != nil {
			g.beforeStep(tick)
		}
		g.tracker.Advance(uint64(tick))
		g.detector.Step(g.tracker, g, uint64(tick), epoch.Add(time.Duration(tick)*windowLength/window))
		timeline = append(timeline, g.detector.Findings())
		batch = batch[:0]
		for _, l := range lives {
			batch = append(batch, l.Observation)
		}
		if g.offer != nil {
			g.offer(tick, batch)
		} else {
			g.tracker.Observe(batch)
		}
	}
	return timeline
}
