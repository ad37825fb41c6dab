package cardinality

import (
	"encoding"
	"errors"
	"math"
	"math/rand/v2"
	"testing"

	axiom "github.com/axiomhq/hyperloglog"
	"pgregory.net/rapid"
)

func relativeError(got, want int) float64 { return math.Abs(float64(got-want)) / float64(max(want, 1)) }

func mustCopy(t testing.TB, from encoding.BinaryMarshaler, to encoding.BinaryUnmarshaler) {
	t.Helper()
	data, err := from.MarshalBinary()
	if err = errors.Join(err, to.UnmarshalBinary(data)); err != nil {
		t.Fatal(err)
	}
}

func TestHyperLogLogKeepsItsBound(t *testing.T) {
	const runs = 40
	sizes := []int{1, 100, 1500, 2000, 10_000, 40_000, 150_000}
	squares := map[int]float64{}
	for seed := range uint64(runs) {
		random := rand.New(rand.NewPCG(seed, 1))
		var h HyperLogLog
		added := 0
		for _, size := range sizes {
			for ; added < size; added++ {
				h.Add(random.Uint64())
			}
			squares[size] += math.Pow(relativeError(h.Count(), size), 2)
		}
	}
	for _, size := range sizes {
		// So few runs know the standard error of 0.81% only to within a quarter.
		if got := math.Sqrt(squares[size] / runs); got > 0.0081*1.25 || size <= 1500 && got > 0.0002 {
			t.Errorf("%d hashes: standard error %.4f", size, got)
		}
	}
}

func TestHyperLogLogCountsPastItsGreatestRank(t *testing.T) {
	const size = 4 << 20
	random := rand.New(rand.NewPCG(1, 1))
	h, _ := NewHyperLogLog(MinPrecision)
	for range size {
		h.Add(random.Uint64())
	}
	if relativeError(h.Count(), size) > 3*1.04/16 {
		t.Errorf("counted %d of %d", h.Count(), size)
	}
}

func TestHyperLogLogAgreesWithAxiom(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var ours HyperLogLog
	theirs := axiom.New14()
	for i := 1; i <= 1<<18; i++ {
		hash := random.Uint64()
		ours.Add(hash)
		theirs.InsertHash(hash)
		if i&(i-1) == 0 && relativeError(ours.Count(), int(theirs.Estimate())) > 0.015 {
			t.Errorf("%d hashes: ours says %d, theirs %d", i, ours.Count(), theirs.Estimate())
		}
	}
}

func BenchmarkHyperLogLog(b *testing.B) {
	for name, size := range map[string]uint32{"100": 100, "100000": 100_000} {
		run := func(library string, fresh func() func(uint64)) {
			b.Run(name+"/"+library, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					add := fresh()
					for i := range size {
						add(spread(i))
					}
				}
			})
		}
		run("ours", func() func(uint64) { return new(HyperLogLog).Add })
		run("axiom", func() func(uint64) { return axiom.New14().InsertHash })
	}
}

func TestOtherParametersAreRefused(t *testing.T) {
	coarse, _ := NewHyperLogLog(10)
	coarseWindow := NewWindow(10, 0)
	otherSeed := NewTracker(TrackerOptions{})
	saved, _ := otherSeed.MarshalBinary()
	for name, err := range map[string]error{
		"HyperLogLog":   new(HyperLogLog).Merge(coarse),
		"Window":        new(Window).Merge(&coarseWindow),
		"Bloom":         NewBloom(100, 0.01).Merge(NewBloom(200, 0.01)),
		"Tracker":       newTracker(nil).Merge(otherSeed),
		"saved Tracker": newTracker(nil).UnmarshalBinary(saved),
	} {
		if !errors.Is(err, ErrMismatch) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if _, err := NewHyperLogLog(MaxPrecision + 1); err == nil {
		t.Error("accepted too high a precision")
	}
}

// Two windows share out the hashes. Merged, they must equal one sketch of just those that are live.
func TestWindowEqualsASketchOfItsLiveHashes(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		windows := [2]Window{NewWindow(MinPrecision, 0), NewWindow(MinPrecision, 0)}
		lastSlice := map[uint32]uint64{}
		tick := uint64(0)
		for range rapid.IntRange(1, 12).Draw(rt, "steps") {
			tick += rapid.Uint64Range(0, 25).Draw(rt, "ticks")
			w := &windows[rapid.IntRange(0, 1).Draw(rt, "window")]
			w.Advance(tick)
			first := rapid.Uint32Range(0, 100).Draw(rt, "first")
			for i := range rapid.Uint32Range(0, 200).Draw(rt, "hashes") {
				w.Add(spread(first + i))
				lastSlice[first+i] = tick / TicksPerSlice
			}
			want, _ := NewHyperLogLog(MinPrecision)
			for key, slice := range lastSlice {
				if tick/TicksPerSlice-slice < liveSlices {
					want.Add(spread(key))
				}
			}
			var merged Window
			mustCopy(t, &windows[0], &merged)
			if err := merged.Merge(&windows[1]); err != nil || merged.Count() != want.Count() {
				rt.Fatalf("counted %d, want %d (error %v)", merged.Count(), want.Count(), err)
			}
		}
	})
}

func TestHyperLogLogsMerge(t *testing.T) {
	for _, sizes := range [][2]uint32{{0, 10}, {10, 20}, {10, 5000}, {5000, 10}, {5000, 9000}} {
		var halves [2]HyperLogLog
		var whole, merged HyperLogLog
		for half, size := range sizes {
			for i := range size {
				halves[half].Add(spread(i + 5*uint32(half)))
				whole.Add(spread(i + 5*uint32(half)))
			}
		}
		mustCopy(t, &halves[0], &merged)
		if err := merged.Merge(&halves[1]); err != nil || merged.Count() != whole.Count() {
			t.Errorf("%v: counted %d, want %d (error %v)", sizes, merged.Count(), whole.Count(), err)
		}
	}
}

// checkFilter expects the hashes of keys from first to last, and few others.
func checkFilter(t *testing.T, has func(uint64) bool, first, last uint32, rate float64) {
	t.Helper()
	for key := first; key < last; key++ {
		if !has(spread(key)) {
			t.Fatalf("forgot %d", key)
		}
	}
	const tries = 50_000
	wrong := 0
	for key := range uint32(tries) {
		if has(spread(1<<30 + key)) {
			wrong++
		}
	}
	if got := float64(wrong) / tries; got > 1.2*rate {
		t.Errorf("false positives: %.4f, want %.4f", got, rate)
	}
}

func TestBloomKeepsItsBoundWhenMerged(t *testing.T) {
	halves := [2]*Bloom{NewBloom(10_000, 0.01), NewBloom(10_000, 0.01)}
	for key := range uint32(10_000) {
		halves[key%2].Add(spread(key))
	}
	var merged Bloom
	mustCopy(t, halves[0], &merged)
	if err := merged.Merge(halves[1]); err != nil {
		t.Fatal(err)
	}
	checkFilter(t, merged.Has, 0, 10_000, 0.01)
}

func FuzzSketches(f *testing.F) {
	window := NewWindow(MinPrecision, 0)
	for key := range uint32(100) {
		window.Advance(uint64(key / 4))
		window.Add(spread(key))
	}
	for _, sketch := range []encoding.BinaryMarshaler{&window, &window.now, NewBloom(10, 0.1)} {
		data, _ := sketch.MarshalBinary()
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if w := new(Window); w.UnmarshalBinary(data) == nil {
			w.Add(1)
			w.Advance(w.slice*TicksPerSlice + TicksPerSlice)
			w.Count()
			mustCopy(t, w, new(Window))
		}
		if b := new(Bloom); b.UnmarshalBinary(data) == nil {
			if b.Add(1); !b.Has(1) {
				t.Error("forgot a hash")
			}
		}
	})
}
