package cardinality

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/cardguard/cardguard/series"
)

// seriesIn returns the series of a sample, by their labels.
func seriesIn(s Sample) map[string]bool {
	all := map[string]bool{}
	for i := range s.Series {
		ls := series.FromStrings("__name__", "m")
		for _, l := range s.Labels {
			if code := l.Codes[i]; code > 0 {
				ls = append(ls, series.Label{Name: l.Name, Value: l.Texts[code]})
			}
		}
		all[ls.String()] = true
	}
	return all
}

// withAnyHint may call a series new that is not.
func withAnyHint(rt *rapid.T, o Observation) Observation {
	o.New = rapid.Bool().Draw(rt, "new")
	return o
}

func TestSeriesThatAreWronglyCalledNewCountOnce(t *testing.T) {
	for _, size := range []int{10, 300, fewRows - 1} {
		tracker := newTracker(nil)
		for range 3 {
			numbered(0, size, "__name__", "m", "id", "#").batches(nil, func(batch []Observation) {
				for i := range batch {
					batch[i].New = true
				}
				tracker.Observe(batch)
			})
		}
		wantAbout(t, "series", tracker.Series("m"), size, 0)
		again := observation(series.FromStrings("__name__", "m", "id", "0"))
		again.New = true
		if allocs := testing.AllocsPerRun(20, func() { tracker.Observe([]Observation{again}); tracker.Series("m") }); allocs > 5 {
			t.Errorf("each further repeat takes %.0f allocations", allocs)
		}
		wantAbout(t, "values", labelNamed(t, tracker, "m", "id").Values, size, 0)
	}
}

func TestATableGivesBackTheSeriesThatItWasGiven(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		tracker, lastSlice := newTracker(nil), map[string]uint64{}
		values := make([]string, rapid.IntRange(0, 90).Draw(rt, "labels"))
		var tick uint64
		for range rapid.IntRange(1, 20).Draw(rt, "series") {
			pairs := []string{"__name__", "m"}
			for i := range values {
				if rapid.IntRange(0, 3).Draw(rt, "change") == 0 {
					values[i] = rapid.SampledFrom([]string{"x", "y", "z", ""}).Draw(rt, "value")
				}
				pairs = append(pairs, fmt.Sprintf("l%02d", i), values[i])
			}
			tick += rapid.Uint64Range(0, 8).Draw(rt, "ticks")
			tracker.Advance(tick)
			ls := series.FromStrings(pairs...)
			tracker.Observe([]Observation{withAnyHint(rt, observation(ls))})
			lastSlice[ls.String()] = tick / TicksPerSlice
		}
		maps.DeleteFunc(lastSlice, func(_ string, slice uint64) bool { return tick/TicksPerSlice-slice >= liveSlices })
		restored := newTracker(nil)
		mustCopy(t, tracker, restored)
		for _, tracker := range []*Tracker{tracker, restored} {
			if got, want := slices.Sorted(maps.Keys(seriesIn(tracker.Sample("m")))), slices.Sorted(maps.Keys(lastSlice)); !reflect.DeepEqual(got, want) {
				rt.Fatalf("got %v, want %v", got, want)
			}
		}
	})
}

func TestAMetricWithManyLargeLabelsKeepsItsFigures(t *testing.T) {
	// Each guard has too many values for a table, or only both together have.
	for labels, size := range map[int]int{50: 1500, 4: 7000} {
		pairs := []string{"__name__", "m"}
		for i := range labels {
			pairs = append(pairs, "l"+strconv.Itoa(i), "#")
		}
		merged := newTracker(nil)
		for guard := range 2 {
			tracker := newTracker(nil)
			numbered(guard*size, size, pairs...).offer(tracker)
			if err := merged.Merge(tracker); err != nil {
				t.Fatal(err)
			}
		}
		wantAbout(t, "series", merged.Series("m"), 2*size, 0.03)
		wantAbout(t, "values", labelNamed(t, merged, "m", "l3").Values, 2*size, 0.08)
	}
}

func TestOnlyLabelsThatGainAreCandidatesForBlame(t *testing.T) {
	bothSizes(t, func(t *testing.T, size int) {
		tracker := newTracker(nil)
		const gainsAt = 100
		for tick := uint64(0); tick < gainsAt+liveTicks; tick += 5 {
			tracker.Advance(tick)
			numbered(0, size, "__name__", "m", "pod", "#", "code", "200").offer(tracker)
			if tick < gainsAt {
				continue
			}
			numbered(0, size, "__name__", "m", "pod", "#", "code", "500").offer(tracker)
			if labels := tracker.Sample("m").Labels; labels[0].Gains[tick-gainsAt] != 1 || labels[1].Gains != nil {
				t.Fatalf("at %d, code has gained %v, and pod %v", tick, labels[0].Gains, labels[1].Gains)
			}
		}
	})
}

// combined has series whose two labels take few values.
func combined(name string, first, size int) workload {
	return workload{size, func(_ series.Labels, i int) series.Labels {
		return series.FromStrings("__name__", name, "le", strconv.Itoa((first+i)%64), "pod", strconv.Itoa((first+i)/64))
	}}
}

func TestALargeMetricOfFewValuesIsExactUnlessItFloods(t *testing.T) {
	for _, refused := range []bool{false, true} {
		tracker := newTracker(nil)
		combined("m", 0, maxExactRows).batches(nil, func(batch []Observation) {
			for i := range batch {
				batch[i].Refused = refused
			}
			tracker.Observe(batch)
		})
		if rows := len(tracker.Sample("m").Series); refused && rows > maxSampleRows || !refused && rows != maxExactRows {
			t.Errorf("%d series are held; they are refused: %v", rows, refused)
		}
		if !refused {
			wantAbout(t, "series without le", labelNamed(t, tracker, "m", "le").SeriesWithout, maxExactRows/64, 0)
		}
	}
}

func TestTwoLargeTablesMerge(t *testing.T) {
	const size = 30_000
	for shift, bound := range map[int]float64{0: 0, 2000: 0, 10_000: 0.04, size: 0.04} {
		one, other := newTracker(nil), newTracker(nil)
		combined("m", 0, size).offer(one)
		combined("m", shift, size).offer(other)
		if err := one.Merge(other); err != nil {
			t.Fatal(err)
		}
		wantAbout(t, "series", one.Series("m"), size+shift, bound)
		wantAbout(t, "values of le", labelNamed(t, one, "m", "le").Values, 64, bound)
	}
}

func TestLargeTablesCostNoOtherMetricItsLabelFigures(t *testing.T) {
	const metrics, size = 10, 32_000
	tracker := newTracker(&budget{size: 2 << 20})
	for slice := range uint64(3) {
		tracker.Advance(slice * TicksPerSlice)
		for m := range metrics {
			combined(strconv.Itoa(m), 0, size).offer(tracker)
		}
	}
	if !tracker.Complete() {
		t.Error("some label figures are given up")
	}
}

func TestAMetricThatStaysLeanIsNeverComplete(t *testing.T) {
	tracker := newTracker(&budget{size: 100 << 10})
	for slice := range uint64(2 * liveSlices) {
		tracker.Advance(slice * TicksPerSlice)
		combined("m", 0, 20_000).offer(tracker)
		if m := tracker.named("m"); m == nil || !m.isLean() || tracker.Complete() {
			t.Fatalf("in slice %d the metric is listed: %v, and the tracker complete: %v", slice, m != nil, tracker.Complete())
		}
	}
}
