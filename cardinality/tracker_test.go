package cardinality

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/cardguard/cardguard/series"
)

type budget struct {
	size int64
	used atomic.Int64
}

func (b *budget) Take(n int) bool {
	if b.used.Add(int64(n)) > b.size {
		b.Give(n)
		return false
	}
	return true
}

func (b *budget) Give(n int) { b.used.Add(-int64(n)) }

// numbered has size series, in whose labels "#" stands for a number from first on.
func numbered(first, size int, namesAndValues ...string) workload {
	return workload{size, func(_ series.Labels, i int) series.Labels {
		filled := slices.Clone(namesAndValues)
		for n := range filled {
			filled[n] = strings.ReplaceAll(filled[n], "#", strconv.Itoa(first+i))
		}
		return series.FromStrings(filled...)
	}}
}

func wantAbout(t *testing.T, what string, got, want int, bound float64) {
	t.Helper()
	if relativeError(got, want) > bound {
		t.Errorf("%s: got %d, want %d", what, got, want)
	}
}

// bothSizes runs a test on a metric that is held whole, and on one that is sketched.
func bothSizes(t *testing.T, test func(t *testing.T, size int)) {
	for _, size := range []int{100, 10_000} {
		t.Run(strconv.Itoa(size), func(t *testing.T) { test(t, size) })
	}
}

func TestSmallMetricsAreCountedExactly(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		guards := []*Tracker{newTracker(nil), newTracker(nil)}
		var all []series.Labels
		lastSlice := map[string]uint64{}
		tick := uint64(65_500) // where the rows' times wrap around
		for range rapid.IntRange(1, 40).Draw(rt, "series") {
			tick += rapid.Uint64Range(0, 12).Draw(rt, "ticks")
			value := rapid.SampledFrom([]string{"", "x", "y", "z"})
			ls := series.FromStrings("__name__", "m", "a", value.Draw(rt, "a"), "b", value.Draw(rt, "b"))
			guard := rapid.SampledFrom(guards).Draw(rt, "guard")
			guard.Advance(tick)
			guard.Observe([]Observation{withAnyHint(rt, observation(ls))})
			if _, known := lastSlice[ls.String()]; !known {
				all = append(all, ls)
			}
			lastSlice[ls.String()] = tick / TicksPerSlice
		}
		merged := newTracker(nil)
		mustCopy(t, guards[0], merged)
		if err := merged.Merge(guards[1]); err != nil {
			rt.Fatal(err)
		}
		live := slices.DeleteFunc(all, func(ls series.Labels) bool { return tick/TicksPerSlice-lastSlice[ls.String()] >= liveSlices })
		for name, e := range (workload{len(live), func(_ series.Labels, i int) series.Labels { return live[i] }}).measure(quiet{t}, merged) {
			if e.worst > 0 {
				rt.Fatalf("%s: off by %v", name, e.worst)
			}
		}
	})
}

type quiet struct{ testing.TB }

func (quiet) Logf(string, ...any) {}

func TestSilentSeriesExpireAndGiveBackTheirMemory(t *testing.T) {
	bothSizes(t, func(t *testing.T, size int) {
		memory := &budget{size: 1 << 30}
		tracker := newTracker(memory)
		tracker.Advance(9)
		numbered(0, size, "__name__", "m", "id", "#").offer(tracker)
		tracker.Advance(49)
		wantAbout(t, "after a window", tracker.Series("m"), size, 0.03)
		tracker.Advance(50)
		if tracker.Total() != 0 || len(tracker.Metrics()) != 0 || memory.used.Load() != 0 {
			t.Errorf("left: %d series, %v, %d bytes", tracker.Total(), tracker.Metrics(), memory.used.Load())
		}
	})
}

func TestAMetricIsExactAgainAfterAnExplosion(t *testing.T) {
	tracker := newTracker(nil)
	steady := numbered(0, 1000, "__name__", "m", "pod", "#")
	for tick := uint64(0); tick < 150; tick += 5 {
		tracker.Advance(tick)
		steady.offer(tracker)
		if tick == 20 {
			numbered(0, 50_000, "__name__", "m", "id", "#").offer(tracker)
		}
		for g := range tracker.Growing(MaxAge) {
			if tick > 30 && slices.Max(append(g.Births[:min(len(g.Births), 10)], 0)) > 0 {
				t.Fatalf("at %d, old series seem new: %v", tick, g.Births)
			}
		}
	}
	if count, labels := tracker.Labels("m", 50); count != 1000 || len(labels) != 1 || len(labels[0].TopValues) != 50 {
		t.Errorf("got %d series and %v", count, labels)
	}
}

func TestTheSampleKeepsWhatCameBeforeAFlood(t *testing.T) {
	tracker := newTracker(nil)
	numbered(0, 200, "__name__", "m", "pod", "#").offer(tracker)
	tracker.Advance(20)
	numbered(0, 200_000, "__name__", "m", "id", "#").offer(tracker)
	byAge := map[int]int{}
	for _, s := range tracker.Sample("m").Series {
		byAge[s.Age] += s.Weight
	}
	wantAbout(t, "old series", byAge[20], 200, 0)
	wantAbout(t, "new series", byAge[0], 200_000, 0.1)
}

func TestAHeavyValueThatComesLateIsListed(t *testing.T) {
	tracker := newTracker(nil)
	numbered(0, 20_000, "__name__", "m", "id", "#", "path", "/#").offer(tracker)
	numbered(0, 5000, "__name__", "m", "id", "#", "path", "/late").offer(tracker)
	_, labels := tracker.Labels("m", 1)
	top := labels[slices.IndexFunc(labels, func(l LabelCount) bool { return l.Name == "path" })].TopValues[0]
	if top.Value != "/late" {
		t.Errorf("the top value is %v", top)
	}
	wantAbout(t, "its series", top.Series, 5000, 0.08)
}

func TestHeavyValuesAreListedAmongMany(t *testing.T) {
	tracker := newTracker(nil)
	numbered(0, 1000, "__name__", "m", "id", "#", "path", "/#").offer(tracker)
	numbered(0, 3, "__name__", "m", "id", "#", "path", "/late").offer(tracker)
	_, labels := tracker.Labels("m", 1)
	if got := labels[0].TopValues; !slices.Equal(got, []ValueCount{{"/late", 3}}) || labels[0].Hidden {
		t.Errorf("got %v", labels[0])
	}
}

func TestDriversLeaveOutWhatAMetricHadAtFirst(t *testing.T) {
	bothSizes(t, func(t *testing.T, size int) {
		tracker := newTracker(nil)
		for tick := range 70 {
			tracker.Advance(uint64(tick))
			if tick%10 < 2 {
				numbered(tick%10*size, size, "__name__", "m", "pod", "#").offer(tracker)
			}
			if tick >= 10 && tick < 14 {
				numbered(tick*size, size/4, "__name__", "m", "pod", "1", "id", "#").offer(tracker)
			}
			drivers, gaining := tracker.Drivers(10), tick >= 10 && tick < 60
			if gaining && (len(drivers) != 1 || drivers[0].Label != "id") || !gaining && len(drivers) > 0 {
				t.Fatalf("at %d: %v", tick, drivers)
			}
			if gaining && tick >= 14 {
				wantAbout(t, "new values", drivers[0].NewValues, size, 0.08)
			}
		}
	})
}

// everythingShown returns all text that can be had from a tracker.
func everythingShown(tracker *Tracker) string {
	saved, _ := tracker.MarshalBinary()
	_, labels := tracker.Labels("m", 50)
	return fmt.Sprint(string(saved), labels, tracker.Sample("m").Labels, tracker.Sample(Unlisted).Labels)
}

func TestHiddenValuesLeaveNoText(t *testing.T) {
	bothSizes(t, func(t *testing.T, size int) {
		w := numbered(0, size, "__name__", "m", "user", "secret-#", "job", "public")
		tracker := newTracker(nil)
		offer := func(hide func(*Observation)) {
			w.batches(nil, func(batch []Observation) {
				for i := range batch {
					hide(&batch[i])
				}
				tracker.Observe(batch)
			})
		}
		check := func(when string, secret, public bool) {
			t.Helper()
			shown := everythingShown(tracker)
			if strings.Contains(shown, "secret") != secret || strings.Contains(shown, "public") != public {
				t.Errorf("%s: want secret shown %v, and public %v", when, secret, public)
			}
			_, labels := tracker.Labels("m", 1)
			wantAbout(t, when, labels[0].Values, size, 0.08)
		}
		offer(func(o *Observation) { o.AllHidden = true })
		check("dropped", false, false)
		tracker.ForgetValues()
		w.offer(tracker)
		check("no rules", true, true)
		tracker.ForgetValues()
		check("forgotten", false, false)
		offer(func(o *Observation) { o.Hidden = []string{"user"} })
		check("label removed", false, true)
		if _, labels := tracker.Labels("m", 1); !labels[0].Hidden || labels[1].Hidden {
			t.Errorf("got %v", labels)
		}
	})
}

func TestFloodsStayWithinTheAllowance(t *testing.T) {
	const size, allowed = 20_000, 1 << 20
	huge := "#" + strings.Repeat("é", 300)
	for name, flood := range map[string]workload{
		"metric names": numbered(0, size, "__name__", "m#", "job", "a"),
		"label names":  numbered(0, size, "__name__", "m", "l#", "x"),
		"huge values":  numbered(0, size, "__name__", "m", "a", huge, "b", huge, "c", huge, "d", huge, "e", huge, "f", huge, "g", huge, "h", huge),
		"huge names":   numbered(0, size, "__name__", "#"+strings.Repeat("x", 1100)),
		"many metrics": {size, func(_ series.Labels, i int) series.Labels {
			return series.FromStrings("__name__", "m"+strconv.Itoa(i%100), "id", strings.Repeat("x", 100)+strconv.Itoa(i))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			empty := heapBytes()
			memory := &budget{size: allowed}
			tracker := newTracker(memory)
			steady := numbered(0, 100, "__name__", "steady", "pod", "#")
			steady.offer(tracker)
			flood.offer(tracker)
			if held := heapBytes() - empty; held > allowed*5/4 {
				t.Errorf("holds %d bytes, of which %d are charged", held, memory.used.Load())
			}
			wantAbout(t, "total", tracker.Total(), size+100, 0.02)
			wantAbout(t, "the steady metric", tracker.Series("steady"), 100, 0)
			if tracker.Complete() {
				t.Error("claims to be complete")
			}
			tracker.Advance(liveTicks)
			steady.offer(tracker)
			if !tracker.Complete() || memory.used.Load() > 10<<10 {
				t.Errorf("after the flood: complete %v, %d bytes", tracker.Complete(), memory.used.Load())
			}
			tracker.Close()
			if steady.offer(tracker); memory.used.Load() != 0 {
				t.Errorf("holds %d bytes when closed", memory.used.Load())
			}
		})
	}
}

func TestLabelFiguresReturnWithMemory(t *testing.T) {
	memory := &budget{size: 40 << 10}
	tracker := newTracker(memory)
	w := numbered(0, 10_000, "__name__", "m", "id", "#")
	w.offer(tracker)
	wantAbout(t, "series", tracker.Series("m"), w.size, 0.03)
	memory.size = 1 << 30
	for tick := uint64(0); !tracker.Complete(); tick += TicksPerSlice {
		if tick > 2*liveTicks {
			t.Fatal("still incomplete")
		}
		tracker.Advance(tick)
		w.offer(tracker)
	}
	w.check(quiet{t}, tracker)
}

func TestReadersAndWritersRunTogether(t *testing.T) {
	memory := &budget{size: 4 << 20}
	tracker := newTracker(memory)
	var group sync.WaitGroup
	for writer := range 2 {
		group.Go(func() {
			numbered(0, 10_000, "__name__", "m", "id", "#").offer(tracker)
			numbered(writer*500, 1000, "__name__", "n#").offer(tracker)
		})
	}
	for tick := range uint64(TicksPerWindow) {
		tracker.Advance(tick)
		tracker.Drivers(1)
		tracker.ForgetValues()
		everythingShown(tracker)
		mustCopy(t, tracker, newTracker(nil))
	}
	group.Wait()
	wantAbout(t, "total", tracker.Total(), 11_500, 0.02)
	if tracker.Close(); memory.used.Load() != 0 {
		t.Errorf("holds %d bytes when closed", memory.used.Load())
	}
}

func TestARestoredTrackerCarriesOn(t *testing.T) {
	original, restored := newTracker(nil), newTracker(nil)
	for tick := range 30 {
		for _, tracker := range []*Tracker{original, restored} {
			tracker.Advance(uint64(tick * 3))
			numbered(tick*500, 1000, "__name__", "m", "id", "#").offer(tracker)
		}
		if tick == 15 {
			mustCopy(t, original, restored)
		}
	}
	_, want := original.Labels("m", 0)
	if _, got := restored.Labels("m", 0); !reflect.DeepEqual(got, want) || !slices.Equal(restored.Drivers(1), original.Drivers(1)) {
		t.Errorf("got %v and %v, want %v and %v", got, restored.Drivers(1), want, original.Drivers(1))
	}
}

func FuzzTracker(f *testing.F) {
	tracker := newTracker(nil)
	w := numbered(0, 20, "__name__", "m", "id", "#", "job", "a")
	w.offer(tracker)
	small, _ := tracker.MarshalBinary()
	tracker.Advance(12)
	m := tracker.named("m")
	m.sketches = sketchTable(&m.table, m.tick, false)
	sketched, _ := tracker.MarshalBinary()
	for size := range len(sketched) {
		if tracker.UnmarshalBinary(sketched[:size]) == nil {
			f.Errorf("accepted the first %d of %d bytes", size, len(sketched))
		}
	}
	f.Add(small)
	f.Add(sketched)
	f.Fuzz(func(t *testing.T, data []byte) {
		loaded := newTracker(nil)
		if loaded.UnmarshalBinary(bytes.Clone(data)) != nil {
			return
		}
		everythingShown(loaded)
		w.offer(loaded)
		if err := loaded.Merge(tracker); err != nil {
			t.Fatal(err)
		}
		loaded.Advance(loaded.tick + TicksPerSlice)
		loaded.Drivers(1)
		for range loaded.Growing(MaxAge) {
			everythingShown(loaded)
		}
	})
}

func TestATermWithAnEmptyHalfIsALabelLikeAnyOther(t *testing.T) {
	tracker := NewTracker(TrackerOptions{})
	for id, l := range []series.Label{{Name: "a", Term: 7}, {Name: "b", Value: "1", Term: 1 << 32}} {
		tracker.Observe([]Observation{{ID: series.ID(id), Metric: "m", Labels: series.Labels{l}}})
	}
	if _, labels := tracker.Labels("m", 1); len(labels) != 2 {
		t.Errorf("the labels are %+v", labels)
	}
}
