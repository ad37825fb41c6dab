package cardinality

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"unicode/utf8"

	"github.com/cardguard/cardguard/series"
)

// lazySource gives a tracker its labels on demand, and counts how often it asks.
type lazySource struct {
	entries          []series.Labels
	listed, lastRead int
}

func (s *lazySource) Labels(dst series.Labels, i int) (series.Labels, error) {
	if s.listed++; s.Check(i) != nil {
		return dst, s.Check(i)
	}
	return append(dst, s.entries[i]...), nil
}

func (s *lazySource) Check(i int) error {
	if s.entries[i] == nil || slices.ContainsFunc(s.entries[i], func(l series.Label) bool { return !utf8.ValidString(l.Value) }) {
		return errors.New("invalid")
	}
	return nil
}

func (s *lazySource) LabelTerms(i int) (terms []uint64, layout uint64) {
	for _, l := range s.entries[i] {
		terms, layout = append(terms, l.Term), layout*31+hasher.Text(l.Name)
	}
	return terms, layout
}

func (s *lazySource) Label(i, n int) series.Label {
	if i != s.lastRead {
		s.listed, s.lastRead = s.listed+1, i
	}
	return s.entries[i][n]
}

// refuse offers the series as refused by a limit, and returns how many had their labels listed.
func (w workload) refuse(t *Tracker) (listed int) {
	var source lazySource
	w.batches(nil, func(batch []Observation) {
		source.entries = source.entries[:0]
		lazy := make([]Observation, len(batch))
		for i, o := range batch {
			source.entries, lazy[i] = append(source.entries, o.Labels), Observation{ID: o.ID, Metric: o.Metric, Entry: i, Refused: true}
		}
		t.ObserveFrom(&source, lazy)
	})
	return source.listed
}

// spentTracker has a budget of work that a flood of the last slice used up level times over.
func spentTracker(level uint8) *Tracker {
	t := newTracker(nil)
	t.budget = workBudget{refused: workPerSlice << level >> 1, level: level}
	return t
}

func labelNamed(t *testing.T, tracker *Tracker, metric, name string) LabelCount {
	t.Helper()
	_, labels := tracker.Labels(metric, 50)
	at := slices.IndexFunc(labels, func(l LabelCount) bool { return l.Name == name })
	if at < 0 {
		t.Fatalf("%s has no label %s: %v", metric, name, labels)
	}
	return labels[at]
}

func (l LabelCount) seriesOf(value string) int {
	if at := slices.IndexFunc(l.TopValues, func(v ValueCount) bool { return v.Value == value }); at >= 0 {
		return l.TopValues[at].Series
	}
	return 0
}

// routes has series of the metric m, whose path is a function of their number.
func routes(first, size int, path func(i int) string) workload {
	return workload{size, func(buf series.Labels, i int) series.Labels {
		return append(buf[:0], series.Label{Name: "__name__", Value: "m"},
			series.Label{Name: "id", Value: strconv.Itoa(first + i)}, series.Label{Name: "path", Value: path(first + i)})
	}}
}

func always(path string) func(int) string { return func(int) string { return path } }

func oneOf(paths int) func(int) string {
	return func(i int) string { return "/" + strconv.Itoa(i%paths) }
}

func TestTheLargestRouteTopsTheListThoughItCameLast(t *testing.T) {
	tracker := newTracker(nil)
	routes(0, 9000, func(i int) string { return "/" + strconv.Itoa(i/90) }).offer(tracker)
	routes(9000, 400, always("/large")).offer(tracker)
	routes(9400, 800, always("/largest")).offer(tracker)
	top := labelNamed(t, tracker, "m", "path").TopValues
	if top[0].Value != "/largest" || top[1].Value != "/large" {
		t.Fatalf("got %v", top)
	}
	wantAbout(t, "the largest", top[0].Series, 800, 0.08)
	wantAbout(t, "the second", top[1].Series, 400, 0.08)
}

func TestAValueWithTwoPercentIsListedWheneverItCame(t *testing.T) {
	const size, heavy = 19_600, 400
	type offer func(workload, *Tracker)
	admit := func(w workload, t *Tracker) { w.offer(t) }
	refuseThrice := func(w workload, t *Tracker) { _ = w.refuse(t) + w.refuse(t) + w.refuse(t) }
	for name, play := range map[string]func(others, hot workload, tracker *Tracker){
		"first": func(others, hot workload, tracker *Tracker) { hot.offer(tracker); others.offer(tracker) },
		"last":  func(others, hot workload, tracker *Tracker) { others.offer(tracker); hot.offer(tracker) },
		"last, and sent again and again": func(others, hot workload, tracker *Tracker) {
			for _, send := range []offer{admit, refuseThrice} {
				send(others, tracker)
				send(hot, tracker)
			}
		},
		"once, while the others are sent again and again": func(others, hot workload, tracker *Tracker) {
			refuseThrice(others, tracker)
			hot.offer(tracker)
			refuseThrice(others, tracker)
		},
		"once, three slices ago": func(others, hot workload, tracker *Tracker) {
			others.offer(tracker)
			hot.offer(tracker)
			for slice := range uint64(3) {
				tracker.Advance((slice + 1) * TicksPerSlice)
				others.offer(tracker)
			}
		},
		"a little in each slice": func(others, _ workload, tracker *Tracker) {
			for slice := range 5 {
				tracker.Advance(uint64(slice) * TicksPerSlice)
				others.offer(tracker)
				tracker.Advance(uint64(slice)*TicksPerSlice + MeetingTicks + 1)
				routes(size+slice*heavy/5, heavy/5, always("/hot")).offer(tracker)
			}
		},
	} {
		for _, paths := range []int{70, 3000} {
			t.Run(fmt.Sprint(name, "/among ", paths), func(t *testing.T) {
				tracker := newTracker(nil)
				play(routes(0, size, oneOf(paths)), routes(size, heavy, always("/hot")), tracker)
				wantAbout(t, "its series", labelNamed(t, tracker, "m", "path").seriesOf("/hot"), heavy, 0.08)
			})
		}
	}
}

// Guards send each other what they have merged, again and again.
func TestALateValueIsListedByGuardsThatExchangeCounts(t *testing.T) {
	guards := []*Tracker{newTracker(nil), newTracker(nil), newTracker(nil)}
	exchange := func() {
		for i := range 3 * len(guards) {
			if err := guards[i%3].Merge(guards[(i+1)%3]); err != nil {
				t.Fatal(err)
			}
		}
	}
	for _, w := range []workload{routes(0, 29_400, oneOf(40)), routes(29_400, 600, always("/hot"))} {
		for n, guard := range guards {
			w.batches(func(i int) bool { return i%3 == n }, guard.Observe)
		}
		exchange()
	}
	wantAbout(t, "its series", labelNamed(t, guards[0], "m", "path").seriesOf("/hot"), 600, 0.08)
}

func TestAValueThatOthersLeftHeavyGetsItsText(t *testing.T) {
	tracker := newTracker(nil)
	routes(0, 2000, oneOf(2000)).offer(tracker)
	for tick := uint64(0); tick <= liveTicks; tick += TicksPerSlice {
		tracker.Advance(tick)
		routes(1980, 20, oneOf(2000)).offer(tracker)
	}
	if top := labelNamed(t, tracker, "m", "path").TopValues; len(top) != 20 {
		t.Errorf("of 20 values, it lists %v", top)
	}
}

// requests is a flood of one metric. Each user has three series, some lack a zone, and one path has 2%.
func requests(metric string, first, size int) workload {
	return workload{size, func(buf series.Labels, i int) series.Labels {
		user := (first + i) / 3
		path := "/" + strconv.Itoa(user%200)
		if user%50 == 7 {
			path = "/hot"
		}
		buf = append(buf[:0], series.Label{Name: "__name__", Value: metric}, series.Label{Name: "code", Value: strconv.Itoa((first + i) % 3)},
			series.Label{Name: "path", Value: path}, series.Label{Name: "user", Value: strconv.Itoa(user)})
		if user%4 > 0 {
			buf = append(buf, series.Label{Name: "zone", Value: strconv.Itoa(user % 4)})
		}
		return buf
	}}
}

func TestAFloodBeyondTheBudgetKeepsItsFigures(t *testing.T) {
	const size = 240_000
	tracker := spentTracker(3)
	numbered(0, 500, "__name__", "small", "pod", "#").refuse(tracker)
	if listed := requests("m", 0, size).refuse(tracker); listed > size/5 {
		t.Errorf("listed the labels of %d series", listed)
	}
	wantAbout(t, "series", tracker.Series("m"), size, 0.03)
	user, code, zone := labelNamed(t, tracker, "m", "user"), labelNamed(t, tracker, "m", "code"), labelNamed(t, tracker, "m", "zone")
	wantAbout(t, "users", user.Values, size/3, 0.08)
	wantAbout(t, "without user", user.SeriesWithout, 3*(196+2), 0.08)
	wantAbout(t, "without code", code.SeriesWithout, size/3, 0.08)
	wantAbout(t, "without zone", zone.SeriesWithout, size, 0.08)
	wantAbout(t, "zones", zone.Values, 3, 0)
	wantAbout(t, "one code", code.seriesOf("1"), size/3, 0.08)
	wantAbout(t, "the hot path", labelNamed(t, tracker, "m", "path").seriesOf("/hot"), size/50, 0.12)
	wantAbout(t, "the largest user", user.TopValues[0].Series, 3, 0)
	wantAbout(t, "a small metric beside it", labelNamed(t, tracker, "small", "pod").Values, 500, 0)
	if !tracker.Complete() {
		t.Error("claims to be incomplete")
	}
}

func TestDozensOfSmallFloodsBesideAHugeOneKeepTheirFigures(t *testing.T) {
	const metrics, perTick, ticks = 20, 2400, 4
	tracker := spentTracker(8)
	tracker.budget.scattered = workPerSlice
	for tick := range ticks {
		tracker.Advance(uint64(tick))
		for m := range metrics {
			requests(fmt.Sprint("m", m), tick*perTick, perTick).refuse(tracker)
		}
	}
	for m := range metrics {
		name := fmt.Sprint("m", m)
		user := labelNamed(t, tracker, name, "user")
		wantAbout(t, name+": users", user.Values, perTick*ticks/3, 0.08)
		wantAbout(t, name+": without user", user.SeriesWithout, 3*(196+2), 0.08)
		wantAbout(t, name+": the hot path", labelNamed(t, tracker, name, "path").seriesOf("/hot"), perTick*ticks/50, 0.25)
	}
	if !tracker.Complete() {
		t.Error("claims to be incomplete")
	}
}

func TestALateValueWithTwoPercentIsListedAmongHundredsOfFloods(t *testing.T) {
	const metrics, perTick, ticks = 20, 1400, 9
	tracker := spentTracker(5)
	tracker.budget.scattered, tracker.budget.floods = workPerSlice, maxSampledFloods-metrics
	listed := 0
	flood := func(first, size int, path func(int) string) {
		for m := range metrics {
			listed += named(fmt.Sprint("m", m), routes(first, size, path)).refuse(tracker)
		}
	}
	for tick := range ticks {
		tracker.Advance(uint64(tick))
		flood(tick*perTick, perTick, oneOf(200))
	}
	flood(ticks*perTick, ticks*perTick/49+1, always("/hot"))
	if listed > metrics*2*maxSampleRows {
		t.Errorf("listed the labels of %d series for each metric", listed/metrics)
	}
	for m := range metrics {
		if path := labelNamed(t, tracker, fmt.Sprint("m", m), "path"); path.seriesOf("/hot") == 0 {
			t.Errorf("m%d lists %v", m, path.TopValues)
		}
	}
}

func TestManyFloodsAreCountedFromSamples(t *testing.T) {
	const metrics, perTick, ticks = 40, 600, 12
	tracker := spentTracker(3)
	tracker.budget.scattered, tracker.budget.floods = workPerSlice, maxSketchedFloods
	steady := numbered(0, 20, "__name__", "steady", "pod", "#")
	listed := 0
	for tick := range ticks {
		tracker.Advance(uint64(tick))
		steady.refuse(tracker)
		for m := range metrics {
			listed += requests(fmt.Sprint("m", m), tick*perTick, perTick).refuse(tracker)
		}
	}
	if all := metrics * perTick * ticks; listed > all/4 || tracker.Complete() {
		t.Errorf("listed the labels of %d of %d series; complete: %v", listed, all, tracker.Complete())
	}
	wantAbout(t, "the steady metric", labelNamed(t, tracker, "steady", "pod").Values, 20, 0)
	drivers := tracker.Drivers(metrics)
	for m := range metrics {
		name := fmt.Sprint("m", m)
		wantAbout(t, name, tracker.Series(name), perTick*ticks, 0.03)
		wantAbout(t, name+": users", labelNamed(t, tracker, name, "user").Values, perTick*ticks/3, 0.4)
		if labelNamed(t, tracker, name, "path").seriesOf("/hot") == 0 || drivers[m].Label != "user" {
			t.Errorf("%s: the hot path is not listed, or the driver is %v", name, drivers[m])
		}
	}
	// The floods end, but for the series of their first tick.
	for tick := uint64(20); tick <= 150; tick += TicksPerSlice {
		tracker.Advance(tick)
		requests("m0", 0, perTick).refuse(tracker)
	}
	if users := labelNamed(t, tracker, "m0", "user").Values; users != perTick/3 || !tracker.Complete() {
		t.Errorf("after the floods: %d users; complete: %v", users, tracker.Complete())
	}
}

func TestSeriesThatAreRefusedForGoodAreCountedExactlyAgain(t *testing.T) {
	const metrics = 40
	tracker := spentTracker(1)
	tracker.budget.scattered, tracker.budget.floods = workPerSlice, maxSketchedFloods
	for tick := uint64(0); tick <= 8*TicksPerSlice; tick += TicksPerSlice {
		tracker.Advance(tick)
		for m := range metrics {
			requests(fmt.Sprint("m", m), 0, 300).refuse(tracker)
		}
		if tick == 0 && tracker.Complete() {
			t.Fatal("the budget was not spent")
		}
		// As if a flood elsewhere went on.
		tracker.budget.refused, tracker.budget.scattered, tracker.budget.floods = workPerSlice, workPerSlice, 2*maxSketchedFloods
	}
	if m := tracker.named("m39"); m.sketches != nil || m.series() != 300 {
		t.Errorf("%d series, sketched: %v", m.series(), m.sketches != nil)
	}
}

func TestNamesThatMultiplyAreADriver(t *testing.T) {
	tracker := newTracker(nil)
	numbered(0, 100, "__name__", "node_cpu#_seconds").offer(tracker)
	for tick := range 15 {
		tracker.Advance(uint64(10 + tick))
		numbered(tick*201, 201, "__name__", "task_run_#_seconds", "job", "batch").offer(tracker)
	}
	if got, want := tracker.Drivers(10), []Driver{{"task_run_*_seconds", "__name__", 3015}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for name, want := range map[string]string{"job_a1b2_c3": "job_*", "9f_up": "*_up", "user_ann_logins": "user_*", "ann": "*"} {
		if got := patternOf(name); got != want {
			t.Errorf("%s has the pattern %s, want %s", name, got, want)
		}
	}
}

func TestTheLargestDriversAreFoundAmongThousands(t *testing.T) {
	const metrics = 3000
	tracker := newTracker(nil)
	numbered(0, metrics, "__name__", "m#", "pod", "first").offer(tracker)
	tracker.Advance(8)
	gains := map[string]int{}
	for _, m := range rand.New(rand.NewPCG(1, 1)).Perm(metrics) {
		name := fmt.Sprint("m", m)
		gains[name] = 1 + 1000/(m+1)
		numbered(0, gains[name], "__name__", name, "pod", "#").offer(tracker)
	}
	restored := newTracker(nil)
	mustCopy(t, tracker, restored)
	for _, tracker := range []*Tracker{tracker, restored} {
		tracker.Advance(30)
		drivers := tracker.Drivers(20)
		for m := range 20 {
			if name := fmt.Sprint("m", m); drivers[m] != (Driver{name, "pod", gains[name]}) {
				t.Fatalf("driver %d is %v", m, drivers[m])
			}
		}
	}
}

func TestAnInvalidSeriesLeavesNoText(t *testing.T) {
	tracker := newTracker(nil)
	tracker.ObserveFrom(&lazySource{entries: []series.Labels{nil}}, []Observation{{ID: 1, Metric: "bad\xff", Refused: true}, {ID: 2, Refused: true}})
	if len(tracker.Metrics()) > 0 || len(tracker.Sample(Unlisted).Labels) > 0 || !tracker.Complete() {
		t.Errorf("lists %v and %v", tracker.Metrics(), tracker.Sample(Unlisted).Labels)
	}
}

func TestAnInvalidValueIsNeverListed(t *testing.T) {
	for _, size := range []int{100, 2 * maxExactRows} {
		tracker := newTracker(nil)
		numbered(0, size, "__name__", "m", "id", "#", "path", "/good").refuse(tracker)
		numbered(0, size, "__name__", "m", "id", "#", "path", "/bad\xff").refuse(tracker)
		wantAbout(t, "series", tracker.Series("m"), 2*size, 0.03)
		numbered(0, 1, "__name__", "m", "extra", "x", "path", "/bad\xff").refuse(tracker)
		_, labels := tracker.Labels("m", 0)
		if path := labelNamed(t, tracker, "m", "path"); len(labels) != 2 || path.Hidden || len(path.TopValues) != 1 || path.TopValues[0].Value != "/good" {
			t.Errorf("of %d series, lists %+v among %+v", 2*size, path, labels)
		}
	}
}

// The first release wrote the file, and reported these figures of it.
func TestFormat1StillLoads(t *testing.T) {
	data, err := os.ReadFile("testdata/format-1.tracker")
	tracker := newTracker(nil)
	if err = errors.Join(err, tracker.UnmarshalBinary(data)); err != nil {
		t.Fatal(err)
	}
	_, small := tracker.Labels("small", 1)
	_, large := tracker.Labels("large", 1)
	got := []any{tracker.Total(), tracker.Metrics(), small, large[0].Values, large[0].SeriesWithout, large[1], tracker.Drivers(5)}
	want := []any{
		4236, []MetricCount{{"large", 4169}, {"small", 30}},
		[]LabelCount{{"pod", 30, 1, false, []ValueCount{{"0", 1}}}, {"job", 1, 30, false, []ValueCount{{"a", 30}}}},
		4149, 1, LabelCount{"job", 1, 4164, false, []ValueCount{{"a", 4061}}}, []Driver{{"large", "id", 2056}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	// The same series are recognised.
	numbered(12_000, 2100, "__name__", "large", "id", "#", "job", "a").offer(tracker)
	wantAbout(t, "after they came again", tracker.Series("large"), 4169, 0)
}
