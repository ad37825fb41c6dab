package cardinality

import (
	"flag"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/cardguard/cardguard/bench/fleet"
	"github.com/cardguard/cardguard/series"
)

var (
	corpus    = flag.String("corpus", "", "folder of scrape bodies for the benchmarks, in place of generated ones")
	fleetSize = flag.Int("series", 1_000_000, "series in the benchmarks' fleet")
	hasher    = series.NewHasher(7)
)

func newTracker(memory Allowance) *Tracker {
	o := TrackerOptions{Hasher: hasher, Memory: memory, Now: func() time.Time { return time.Unix(0, 0) }}
	if b, ok := memory.(*budget); ok {
		o.HasSpareRoom = func() bool { return b.used.Load() < b.size/4 }
	}
	return NewTracker(o)
}

// workload makes series i over buf.
type workload struct {
	size   int
	series func(buf series.Labels, i int) series.Labels
}

func jobsOf(t testing.TB) []fleet.Job {
	if *corpus == "" {
		return fleet.Generated()
	}
	jobs, err := fleet.Load(*corpus)
	if err != nil {
		t.Fatal(err)
	}
	return jobs
}

func fleetOf(t testing.TB, size int) workload {
	f := fleet.New(jobsOf(t), size)
	return workload{f.Len(), func(buf series.Labels, i int) series.Labels { return f.Series(buf, i).Labels }}
}

// skewed has a few large metrics with heavy and light values, and a label that most series lack.
func skewed(size int) workload {
	return workload{size, func(_ series.Labels, i int) series.Labels {
		random := rand.New(rand.NewPCG(uint64(i), 3))
		zipf := func(values uint64) string {
			return strconv.FormatUint(rand.NewZipf(random, 1.1, 1, values).Uint64(), 10)
		}
		late := ""
		if i > size/2 && i%3 == 0 {
			late = zipf(30)
		}
		return series.FromStrings("__name__", "m"+zipf(5), "user", strconv.Itoa(i/3), "part", strconv.Itoa(i%3),
			"path", zipf(5000), "zone", zipf(10), "late", late)
	}}
}

func observation(ls series.Labels) Observation {
	for i := range ls {
		ls[i].Term = hasher.Term(ls[i].Name, ls[i].Value)
	}
	return Observation{ID: hasher.ID(ls), Labels: ls, Metric: ls.Metric()}
}

// batches deals the series that pick accepts into batches, whose buffers it reuses.
func (w workload) batches(pick func(i int) bool, use func([]Observation)) {
	batch := make([]Observation, 2000)
	n := 0
	for i := range w.size {
		if pick == nil || pick(i) {
			batch[n] = observation(w.series(batch[n].Labels, i))
			if n++; n == len(batch) {
				use(batch)
				n = 0
			}
		}
	}
	use(batch[:n])
}

func (w workload) offer(t *Tracker) { w.batches(nil, t.Observe) }

type errorTally struct {
	figures, beyond int
	worst           float64
}

func (e *errorTally) add(got, want int, bound float64) {
	e.figures++
	if e.worst = max(e.worst, relativeError(got, want)); relativeError(got, want) > bound {
		e.beyond++
	}
}

func distinct(keys []uint64) int {
	slices.Sort(keys)
	return len(slices.Compact(keys))
}

// measure compares every figure of a tracker with exact counts.
func (w workload) measure(t testing.TB, tracker *Tracker) map[string]*errorTally {
	tallies := map[string]*errorTally{"total": {}, "metrics": {}, "values": {}, "without": {}, "top": {}}
	members := map[string][]int32{}
	var buf series.Labels
	for i := range w.size {
		buf = w.series(buf, i)
		members[buf.Metric()] = append(members[buf.Metric()], int32(i))
	}
	tallies["total"].add(tracker.Total(), w.size, 0.02)
	metrics := tracker.Metrics()
	if len(metrics) != len(members) {
		t.Fatalf("%d metrics are listed, want %d", len(metrics), len(members))
	}
	for _, m := range metrics {
		tallies["metrics"].add(m.Series, len(members[m.Name]), 0.03)
		ids := make([]uint64, len(members[m.Name]))
		terms := map[string][]uint64{}
		for n, i := range members[m.Name] {
			o := observation(w.series(buf, int(i)))
			buf, ids[n] = o.Labels, uint64(o.ID)
			for _, l := range o.Labels {
				if terms[l.Name] == nil {
					terms[l.Name] = make([]uint64, len(ids))
				}
				terms[l.Name][n] = l.Term
			}
		}
		_, labels := tracker.Labels(m.Name, 50)
		if len(labels) != len(terms)-1 {
			t.Fatalf("%s: %d labels are listed, want %d", m.Name, len(labels), len(terms)-1)
		}
		for _, l := range labels {
			counts, without := map[uint64]int{}, slices.Clone(ids)
			for n, term := range terms[l.Name] {
				counts[term]++
				without[n] -= term
			}
			delete(counts, 0)
			tallies["values"].add(l.Values, len(counts), 0.08)
			tallies["without"].add(l.SeriesWithout, distinct(without), 0.08)
			if len(l.TopValues) < min(len(counts), MaxTopValues) {
				t.Errorf("%s: %s lists %d of %d values", m.Name, l.Name, len(l.TopValues), len(counts))
			}
			for _, v := range l.TopValues {
				tallies["top"].add(v.Series, counts[hasher.Term(l.Name, v.Value)], 0.08)
			}
		}
	}
	for name, e := range tallies {
		t.Logf("%-7s %6d figures, %d beyond the bound, worst %.1f%%", name, e.figures, e.beyond, 100*e.worst)
	}
	return tallies
}

func (w workload) check(t testing.TB, tracker *Tracker) {
	t.Helper()
	for name, e := range w.measure(t, tracker) {
		if e.beyond*100 > e.figures {
			t.Errorf("%s: %d of %d figures are beyond the bound", name, e.beyond, e.figures)
		}
	}
}

func TestAccuracy(t *testing.T) {
	for name, w := range map[string]workload{"fleet": fleetOf(t, 100_000), "skewed": skewed(60_000)} {
		t.Run(name, func(t *testing.T) {
			tracker := newTracker(nil)
			w.offer(tracker)
			w.check(t, tracker)
		})
	}
}

// mergeShares merges three guards, each of which saw the series that sees says.
func mergeShares(t *testing.T, w workload, sees func(guard, i int) bool) *Tracker {
	merged := newTracker(nil)
	for guard := range 3 {
		tracker, sent := newTracker(nil), newTracker(nil)
		w.batches(func(i int) bool { return sees(guard, i) }, tracker.Observe)
		mustCopy(t, tracker, sent)
		if err := merged.Merge(sent); err != nil {
			t.Fatal(err)
		}
	}
	return merged
}

func TestAccuracyBehindALoadBalancer(t *testing.T) {
	const scrapes = 10
	w := skewed(40_000)
	w.check(t, mergeShares(t, w, func(guard, i int) bool {
		balancer := rand.New(rand.NewPCG(uint64(i/100), 1))
		for range scrapes {
			if balancer.IntN(3) == guard {
				return true
			}
		}
		return false
	}))
}

func TestAccuracyOfGuardsThatSawUnequalShares(t *testing.T) {
	w := skewed(40_000)
	merged := mergeShares(t, w, func(guard, i int) bool { return i%[]int{2, 3, 50}[guard] == 0 || i%4/2 == guard })
	for name, e := range w.measure(t, merged) {
		// A value that only one guard had among its top is extrapolated; see Merge.
		if e.beyond > 0 && (name != "top" || e.beyond*20 > e.figures) {
			t.Errorf("%s: %d of %d figures are beyond the bound", name, e.beyond, e.figures)
		}
	}
}

// BenchmarkAccuracy reports the errors on a large fleet: -bench Accuracy -series 10000000.
func BenchmarkAccuracy(b *testing.B) {
	for name, w := range map[string]workload{"fleet": fleetOf(b, *fleetSize), "skewed": skewed(*fleetSize)} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				memory := &budget{size: 1 << 40}
				tracker := newTracker(memory)
				for tick := range uint64(2) {
					tracker.Advance(tick * TicksPerSlice)
					w.offer(tracker)
				}
				w.check(b, tracker)
				b.ReportMetric(float64(memory.used.Load())/(1<<20), "MiB")
			}
		})
	}
}
