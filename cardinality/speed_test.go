package cardinality

import (
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/cardguard/cardguard/series"
)

// timeObserve returns the nanoseconds that a series takes, without those of making it.
func timeObserve(w workload, tracker *Tracker) float64 {
	var spent time.Duration
	for sender := range 4 {
		w.batches(func(i int) bool { return i%4 == sender }, func(batch []Observation) {
			start := time.Now()
			tracker.Observe(batch)
			spent += time.Since(start)
		})
	}
	return float64(spent) / float64(w.size)
}

func heapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func BenchmarkFleet(b *testing.B) {
	w := fleetOf(b, *fleetSize)
	timed := func(name string, f func()) {
		start := time.Now()
		f()
		b.ReportMetric(float64(time.Since(start).Microseconds())/1000, "ms/"+name)
	}
	for b.Loop() {
		empty := heapBytes()
		memory := &budget{size: 1 << 40}
		tracker := newTracker(memory)
		b.ReportMetric(timeObserve(w, tracker), "ns/first")
		timed("Advance", func() { tracker.Advance(TicksPerSlice) })
		b.ReportMetric(timeObserve(w, tracker), "ns/steady")
		b.ReportMetric(float64(heapBytes()-empty)/(1<<20), "MiB")
		b.ReportMetric(float64(memory.used.Load())/(1<<20), "MiB-charged")
		var largest string
		var saved []byte
		timed("Metrics", func() { largest = tracker.Metrics()[0].Name })
		timed("Labels", func() { tracker.Labels(largest, 50) })
		timed("Drivers", func() { tracker.Drivers(50) })
		timed("Marshal", func() { saved, _ = tracker.MarshalBinary() })
		b.ReportMetric(float64(len(saved))/(1<<20), "MiB-saved")
		other := newTracker(nil)
		timed("Unmarshal", func() { _ = other.UnmarshalBinary(saved) })
		timed("Merge", func() { _ = other.Merge(tracker) })
	}
}

// In an explosion every series is new: in one metric, or in every metric of a fleet.
func BenchmarkExplosion(b *testing.B) {
	base := fleetOf(b, *fleetSize)
	var largest []int
	counted := newTracker(nil)
	base.offer(counted)
	for i, name := 0, counted.Metrics()[0].Name; i < base.size; i++ {
		if base.series(nil, i).Metric() == name {
			largest = append(largest, i)
		}
	}
	for _, scope := range []string{"one", "all"} {
		b.Run(scope, func(b *testing.B) {
			memory := &budget{size: 128 << 20}
			tracker := newTracker(memory)
			id := 0
			w := workload{1_000_000, func(buf series.Labels, i int) series.Labels {
				if id++; scope == "one" {
					i = largest[i%len(largest)]
				}
				ls := append(base.series(buf, i%base.size), series.Label{Name: "request_id", Value: strconv.Itoa(id)})
				ls.Sort()
				return ls
			}}
			for b.Loop() {
				b.ReportMetric(timeObserve(w, tracker), "ns/series")
			}
			b.ReportMetric(float64(memory.used.Load())/(1<<20), "MiB")
		})
	}
}
