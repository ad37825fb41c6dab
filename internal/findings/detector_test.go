package findings

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/policy"
)

func worldOf(seed int, builders ...func(*world)) *world {
	w := newWorld(seed)
	for _, build := range builders {
		build(w)
	}
	return w
}

func mustBeRight(t *testing.T, w *world, g *guard) [][]report.Finding {
	t.Helper()
	timeline := w.play(g)
	if v := w.judge(timeline); v.blame != nil || v.other != nil {
		t.Fatal(errors.Join(v.blame, v.other))
	}
	return timeline
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func planner(rules string) *policy.Planner {
	return must(policy.Parse(policy.File{Content: []byte(rules)})).For("")
}

// restart replaces the guard with one that has its findings and, after a clean stop, its counts.
func (g *guard) restart(t *testing.T, w *world, clean bool) {
	fresh := w.newGuard()
	err := fresh.detector.Load(must(g.detector.MarshalBinary()), nil)
	if clean {
		err = errors.Join(err, fresh.tracker.UnmarshalBinary(must(g.tracker.MarshalBinary())))
	}
	if err != nil {
		t.Fatal(err)
	}
	g.tracker, g.detector = fresh.tracker, fresh.detector
}

func TestFindingsSurviveARestart(t *testing.T) {
	for _, clean := range []bool{true, false} {
		t.Run(fmt.Sprint("clean ", clean), func(t *testing.T) {
			w := worldOf(2, partOfMetric, churn, idInName)
			w.addBackground(t)
			g := w.newGuard()
			g.beforeStep = func(tick int) {
				if tick == window || tick == 13*slice {
					g.restart(t, w, clean)
				}
			}
			mustBeRight(t, w, g)
		})
	}
}

func TestALeakIsFoundAcrossCleanRestarts(t *testing.T) {
	w := worldOf(3, slowLeak)
	g := w.newGuard()
	g.beforeStep = func(tick int) {
		if tick%70 == 0 {
			g.restart(t, w, true)
		}
	}
	mustBeRight(t, w, g)
}

func TestMergedTrackersGiveOneFinding(t *testing.T) {
	w := worldOf(2, partOfMetric, churn, func(w *world) { service(w, "steady", 5, func(float64) (float64, float64) { return 0, forever }) })
	shares := []*cardinality.Tracker{w.newTracker(), w.newTracker(), w.newTracker()}
	g := w.newGuard()
	g.offer = func(_ int, batch []cardinality.Observation) {
		for request := range slices.Chunk(batch, 50) {
			for range 2 {
				shares[w.IntN(len(shares))].Observe(request)
			}
		}
	}
	g.beforeStep = func(tick int) {
		g.tracker = w.newTracker()
		for _, share := range shares {
			share.Advance(uint64(tick))
			if err := g.tracker.Merge(share); err != nil {
				t.Fatal(err)
			}
		}
	}
	mustBeRight(t, w, g)
}

func TestExplosionsAreFoundWhenMemoryIsShort(t *testing.T) {
	for name, build := range map[string]func(*world){"names": idInName, "values": partOfMetric} {
		t.Run(name, func(t *testing.T) {
			w := worldOf(0, build)
			g := w.newGuard()
			g.tracker = cardinality.NewTracker(cardinality.TrackerOptions{Hasher: w.hasher, Memory: memory.NewBudget(150 << 10).NewAccount(memory.Series)})
			wasShort := false
			g.beforeStep = func(int) { wasShort = wasShort || !g.tracker.Complete() }
			if v := w.judge(w.play(g)); v.blame != nil || !wasShort {
				t.Errorf("memory was short: %v; %v", wasShort, v.blame)
			}
		})
	}
}

// logins gains 100 users in every tick of the incident.
func logins(labels ...string) func(*world) {
	return func(w *world) {
		w.interval, w.start = 1, steadyFor
		w.lasts(window / 2)
		t := w.target(w.explosion("user"), "api")
		t.steady(100, "logins_total", "route", "status", "200")
		t.scrapes(func(n int, at float64) {
			for i := range 100 {
				t.expose(at, w.end, "logins_total", append([]string{"user", fmt.Sprint("secret-", n, "-", i)}, labels...)...)
			}
		})
	}
}

func TestWhatAFindingSays(t *testing.T) {
	w := worldOf(0, logins("status", "404"))
	f := mustBeRight(t, w, w.newGuard())[int(w.end)][0]
	if want := `logins_total grew from 100 to 2,100 series since 10:40 UTC, because of user, only where job="api" and status="404".`; f.Summary != want {
		t.Errorf("got  %s\nwant %s", f.Summary, want)
	}
	want := "rewrites:\n  - name: finding-" + f.ID + "\n" +
		"    match: '{__name__=\"logins_total\",job=\"api\",status=\"404\"}'\n    drop_labels: [user]\n"
	if f.Rule != want || f.SeriesAfter != 101 || f.SourceJob != "api" || len(f.Examples["user"]) != maxExamples {
		t.Errorf("got %+v", f)
	}
}

func TestASlowBeginningIsNotSpared(t *testing.T) {
	w := worldOf(0, logins("status", "404"))
	for i := range 5 {
		w.target(w.incidents[0], "api").expose(w.start-float64(1+i), w.end, "logins_total", "status", "404", "user", fmt.Sprint("secret-0-", 900+i))
	}
	if rule := w.play(w.newGuard())[int(w.end)][0].Rule; strings.Contains(rule, "except") {
		t.Errorf("got %s", rule)
	}
}

func TestIdsOfOneKindHaveOneForm(t *testing.T) {
	form := formsOf(slices.Repeat([]string{"/u/3f2b8c1e-9d47-4a60-b1c5-0e7a6d2f9b34"}, 10))
	if !form.fits("/u/abcdefab-baaf-4a60-bead-ffffffffffff") || form.fits("/u/me") {
		t.Errorf("got %v", form)
	}
}

func TestRulesAreValidWhateverTheNamesAndValues(t *testing.T) {
	var files []policy.File
	for _, text := range []string{`"'\`, "a\nb: c\r", ".*|(", "$1 ${x}", "\x1b[31m\x00", "\ufffd\u2028é", "<b># {a}", " null", "1.5"} {
		w := worldOf(0, logins("status", text, text, text), func(w *world) {
			byName := w.target(w.explosion("__name__"), text)
			gainIDs([]*target{byName}, 150, 150, func(t *target, at float64) { t.expose(at, w.end, text+"x_"+w.id()) })
			byLabel := w.target(w.explosion(text), text)
			byLabel.incident.spared = slices.Concat(byLabel.steady(9, text, "a", text, text+"1"), byLabel.steady(9, text, "a", text, text+"2"))
			gainIDs([]*target{byLabel}, 150, 150, func(t *target, at float64) { t.expose(at, w.end, text, text, w.id()) })
		})
		w.length = int(w.end) + window + window/2
		for _, f := range mustBeRight(t, w, w.newGuard())[int(w.end)] {
			if strings.ContainsFunc(f.Summary, func(r rune) bool { return !strconv.IsPrint(r) }) {
				t.Errorf("not plain text: %q", f.Summary)
			}
			if !slices.Contains(f.Metrics, "logins_total") {
				files = append(files, policy.File{Name: f.ID, Content: []byte(f.Rule)})
			}
		}
	}
	if _, err := policy.Parse(files...); err != nil {
		t.Errorf("side by side: %v", err)
	}
}

func TestRulesStayWithinTheTenant(t *testing.T) {
	w := worldOf(0, logins())
	g := w.newGuard()
	g.detector = newDetector("team: a")
	rules := must(policy.Parse(policy.File{Content: []byte(w.play(g)[int(w.end)][0].Rule)}))
	if len(rules.For("team: a").Rules()) != 1 || len(rules.For("other").Rules()) != 0 {
		t.Error("the rule is not for its tenant alone")
	}
}

func TestHiddenValuesLeaveAFinding(t *testing.T) {
	w := worldOf(0, logins("status", "404", "team", "secret-team"))
	const reload = steadyFor + window/2 - 1
	g := w.newGuard()
	var before report.Finding
	g.offer = func(tick int, batch []cardinality.Observation) {
		if tick == reload {
			before = g.detector.Findings()[0]
			g.tracker.ForgetValues()
			g.detector.ForgetValues(planner("rewrites: [{name: a, drop_labels: [user, team]}]"))
		}
		if tick >= reload {
			for i := range batch {
				batch[i].Hidden = []string{"user", "team"}
			}
			if shown := fmt.Sprint(g.detector.Findings(), string(must(g.detector.MarshalBinary()))); strings.Contains(shown, "secret") {
				t.Fatalf("at %d: %s", tick, shown)
			}
		}
		g.tracker.Observe(batch)
	}
	after := w.play(g)[reload+2][0]
	if !strings.Contains(before.Scope, "secret") || after.ID != before.ID || after.Scope != `{job="api",status="404"}` || !after.Lossless {
		t.Errorf("before %+v\nafter %+v", before, after)
	}
}

func TestTheScopeWidensAsAnExplosionSpreads(t *testing.T) {
	w := worldOf(0, logins("status", "404"))
	w.start += window / 2
	w.lasts(window / 2)
	gainIDs([]*target{w.target(nil, "api")}, 100, 100, func(t *target, at float64) {
		t.expose(at, w.end, "logins_total", "status", "500", "user", w.id())
	})
	timeline := w.play(w.newGuard())
	first, last := timeline[int(w.start)], timeline[int(w.end)]
	if len(last) != 1 || last[0].ID != first[0].ID || last[0].Scope != `{job="api",status=~"404|500"}` {
		t.Errorf("first %+v\nlast %+v", first, last)
	}
}

func TestAFloodOfNamesStaysOpenWhileAutopilotRenamesIt(t *testing.T) {
	w := worldOf(0, func(w *world) { w.lasts(4 * window); idInName(w) })
	g := w.newGuard()
	rules := planner("#")
	g.offer = func(_ int, batch []cardinality.Observation) {
		if open := g.detector.Findings(); len(open) > 0 {
			rules = planner(open[0].Rule)
		}
		var plan policy.Plan
		for i := range batch {
			rules.Plan(batch[i].Labels, &plan)
			batch[i].Metric = plan.Labels.Metric()
		}
		g.tracker.Observe(batch)
	}
	if f := mustBeRight(t, w, g)[int(w.end)][0]; f.SeriesNow < minAdded {
		t.Errorf("got %s", f.Summary)
	}
}

func TestAnExplosionNeverBecomesTheBaseline(t *testing.T) {
	w := worldOf(0, func(w *world) { w.lasts(12 * window); churn(w) })
	timeline := mustBeRight(t, w, w.newGuard())
	if first, last := timeline[int(w.start)+window][0], timeline[int(w.end)][0]; first.SeriesBefore != last.SeriesBefore || first.Since != last.Since {
		t.Errorf("first %+v\nlast %+v", first, last)
	}
}

func TestSeriesThatStayBecomeAStep(t *testing.T) {
	w := worldOf(0, logins())
	for _, l := range w.lives {
		l.until = forever
	}
	w.length += window
	timeline := w.play(w.newGuard())
	if end := int(w.end); len(timeline[end+2*window-2]) != 1 || len(timeline[end+2*window]) != 0 {
		t.Error("the finding didn't close two windows after the last growth")
	}
}

func TestLearningBeginsWithTheFirstSeries(t *testing.T) {
	w := newWorld(0)
	w.target(nil, "api").expose(3*slice, forever, "up").phase = 0.5
	g := w.newGuard()
	g.beforeStep = func(tick int) {
		until := g.detector.LearningUntil()
		if learned := tick > 3*slice+learningTicks; until.IsZero() != learned {
			t.Fatalf("at %d, learning until %v", tick, until)
		}
	}
	w.play(g)
}

func TestFindingsOfTheFirstFormatStillLoad(t *testing.T) {
	const saved = `{"Format":1,"Tick":99,"Open":[
	{"ID":"a","Labels":["path"],"Members":{"hits_total":{"Before":50,"After":51}},"Scope":[{"Label":"job","Values":["api"]}],
	 "Kept":{"Label":"path","Values":["/","/cart"]},"Examples":{},"SeriesNow":1950,"LastGrowth":98},
	{"ID":"b","Labels":["__name__"],"Names":{"Stem":"run_","Rest":"[0-9]+([_:.].*)?","Metrics":["run_7"],"Before":1,"After":1,"Job":"etl"},
	 "Kept":{},"Examples":{},"SeriesNow":1200,"LastGrowth":98},
	{"ID":"c","Labels":["instance"],"Members":{"up":{"Before":5,"After":1}},"Kept":{},"Examples":{},"SeriesNow":900,"LastGrowth":98}]}`
	g := newWorld(0).newGuard()
	if err := g.detector.Load([]byte(saved), nil); err != nil {
		t.Fatal(err)
	}
	g.tracker.Advance(100)
	offers := g.detector.Step(g.tracker, g, 100, epoch)
	open, resolved := g.detector.Findings(), g.detector.Resolved()
	if len(open) != 2 || open[0].SeriesNow != 1950 || open[0].SourceJob != "api" || open[1].SourceJob != "etl" || len(resolved) != 1 || len(offers) != 2 {
		t.Fatalf("got %+v, and resolved %+v", open, resolved)
	}
	if rule := offers["a"].Lossless; !strings.Contains(rule, `{path=~"/|/cart"}`) || !strings.Contains(offers["b"].Lossless, "run${1}") {
		t.Errorf("got %+v", offers)
	}
}

func FuzzUnmarshal(f *testing.F) {
	w := worldOf(0, logins("status", "404"), idInName)
	w.length = int(w.end)
	g := w.newGuard()
	w.play(g)
	f.Add(must(g.detector.MarshalBinary()))
	f.Add([]byte(`{"Format":1,"Open":[null]}`))
	f.Fuzz(func(_ *testing.T, data []byte) {
		if d := newDetector(); d.Load(data, nil) == nil {
			d.Step(g.tracker, g, uint64(w.length-1), epoch)
			d.ForgetValues(planner("rewrites: [{name: a, drop_labels: [user, job]}]"))
		}
	})
}

// BenchmarkStep times a step at which little has changed.
func BenchmarkStep(b *testing.B) {
	w := newWorld(0)
	w.addBackground(b)
	g := w.newGuard()
	w.play(g)
	for b.Loop() {
		g.detector.Step(g.tracker, g, uint64(w.length-1), epoch)
	}
}

// BenchmarkSteadyWindow is the first window of a tenant with 300 small metrics.
func BenchmarkSteadyWindow(b *testing.B) {
	w := newWorld(0)
	var batch []cardinality.Observation
	for i := range 300 {
		for _, l := range w.target(nil, "api").steady(3, "stat_"+strconv.Itoa(i), "cpu") {
			batch = append(batch, l.Observation)
		}
	}
	for b.Loop() {
		b.StopTimer()
		g := w.newGuard()
		g.tracker.Observe(batch)
		for tick := range uint64(window) {
			g.tracker.Advance(tick)
			b.StartTimer()
			g.detector.Step(g.tracker, g, tick, epoch)
			b.StopTimer()
		}
		b.StartTimer()
	}
}
