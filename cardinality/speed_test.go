package cardinality

import (
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/cardguard/cardguard/bench/fleet"
	"github.com/cardguard/cardguard/bench/load"
	"github.com/cardguard/cardguard/remotewrite"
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

// A play sends scrapes of a fleet through the decoder, as the guard does.
type play struct {
	tracker *Tracker
	source  load.Source
	spent   time.Duration
	series  int
}

func (p *play) scrape(b *testing.B, number int, refused bool) {
	decoder := remotewrite.NewDecoder(remotewrite.Options{Hasher: hasher})
	var batch []Observation
	for sender := range load.Senders {
		for sent := range p.source(number, sender) {
			request, err := decoder.Decode(sent.Body, remotewrite.Format{})
			if err != nil {
				b.Fatal(err)
			}
			batch = batch[:0]
			for i := range request.Entries {
				if refused || request.Check(i) == nil {
					batch = append(batch, Observation{ID: request.Entries[i].ID, Metric: request.Metric(i), Entry: i, Refused: refused})
				}
			}
			start := time.Now()
			p.tracker.ObserveFrom(request, batch)
			p.spent, p.series = p.spent+time.Since(start), p.series+len(batch)
			request.Release()
		}
	}
}

// The first scrape of a fleet, and the first of its next slice.
func BenchmarkFirstScrape(b *testing.B) {
	source := load.Record(load.Live(fleet.New(jobsOf(b), *fleetSize), load.Shape{}, time.Now(), time.Second), []int{0}, 1)
	for b.Loop() {
		memory := &budget{size: 1 << 40}
		p := play{tracker: newTracker(memory), source: source}
		p.scrape(b, 0, false)
		b.ReportMetric(p.lap(), "ns/first")
		p.tracker.Advance(TicksPerSlice)
		p.scrape(b, 0, false)
		b.ReportMetric(p.lap(), "ns/again")
		b.ReportMetric(float64(memory.used.Load())/(1<<20), "MiB")
	}
}

// In an explosion every series is new and refused: in one metric, or in every metric of a fleet.
func BenchmarkExplosion(b *testing.B) {
	all := jobsOf(b)
	one := all[0]
	largest := largestMetric(one)
	one.Exposed = slices.DeleteFunc(slices.Clone(one.Exposed), func(e fleet.Exposed) bool { return e.Labels.Metric() != largest })
	for name, jobs := range map[string][]fleet.Job{"all": all, "one": {one}} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				memory := &budget{size: 1 << 40}
				shape := load.Shape{OnlyFresh: true, Fresh: func(int) int { return *fleetSize }}
				p := play{tracker: newTracker(memory), source: load.Live(fleet.New(jobs, *fleetSize), shape, time.Now(), time.Second)}
				for scrape := range 9 {
					p.tracker.Advance(uint64(scrape / 2))
					if p.scrape(b, scrape, true); scrape == 2 {
						b.ReportMetric(p.lap(), "ns/at-first")
					}
				}
				b.ReportMetric(p.lap(), "ns/refused")
				b.ReportMetric(float64(memory.used.Load())/(1<<20), "MiB")
			}
		})
	}
}

// lap returns the nanoseconds that a series took since the last lap.
func (p *play) lap() float64 {
	defer func() { p.spent, p.series = 0, 0 }()
	return float64(p.spent) / float64(p.series)
}

func largestMetric(job fleet.Job) (largest string) {
	sizes := map[string]int{}
	for _, e := range job.Exposed {
		if sizes[e.Labels.Metric()]++; sizes[e.Labels.Metric()] > sizes[largest] {
			largest = e.Labels.Metric()
		}
	}
	return largest
}
