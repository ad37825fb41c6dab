package main

import (
	"log"
	"runtime/debug"
	"slices"
	"time"

	"github.com/cardguard/cardguard/bench/fleet"
	"github.com/cardguard/cardguard/bench/load"
)

const (
	// A slice of the default window holds this many scrapes of 15 seconds.
	scrapesPerSlice = 20
	slicesPerWindow = 4
	// firstScrapes admit the series, and let budgets give back what they reserved.
	firstScrapes = 3
	maxTapeBytes = 2 << 30
)

// A workload is the requests of a row, and when they are sent.
type workload struct {
	fleet *fleet.Fleet
	shape load.Shape
	// scrapes is how many are measured.
	scrapes    int
	warmSlices int
	// cold measures from the very first scrape.
	cold  bool
	slice time.Duration
	tape  load.Source
}

// A recipe makes a workload.
type recipe struct {
	name string
	// jobs replace the corpus, if set.
	jobs []fleet.Job
	// size is the fleet's size as a multiple of -series, 1 if zero.
	size float64
	// cost is roughly a series' cost as a multiple of the usual, 1 if zero. It only sets the pace.
	cost  float64
	shape func(f *fleet.Fleet) load.Shape
	// scrapes is less than a slice's where no series returns.
	scrapes    int
	warmSlices int
}

func orOne(x float64) float64 {
	if x == 0 {
		return 1
	}
	return x
}

func (b *bench) workload(r recipe) *workload {
	if w := b.workloads[r.name]; w != nil {
		return w
	}
	if r.jobs == nil {
		r.jobs = b.jobs
	}
	w := &workload{
		fleet:      fleet.New(r.jobs, int(float64(b.series)*orOne(r.size))),
		scrapes:    scrapesPerSlice,
		warmSlices: max(b.warmSlices, r.warmSlices),
	}
	if r.scrapes > 0 {
		w.scrapes, w.warmSlices = r.scrapes, 0
	}
	if r.shape != nil {
		w.shape = r.shape(w.fleet)
	}
	slice := time.Duration(float64(b.slice) * orOne(r.cost) * float64(w.fleet.Len()) / 1e6)
	w.slice = max(slice.Round(250*time.Millisecond), time.Second)
	b.workloads[r.name] = w
	return w
}

func (w *workload) interval() time.Duration { return w.slice / scrapesPerSlice }
func (w *workload) window() time.Duration   { return w.slice * slicesPerWindow }

// warmUp numbers the scrapes before the measured ones: the first few, then one in each slice.
func (w *workload) warmUp() []int {
	if w.cold {
		return nil
	}
	numbers := sequence(0, firstScrapes)
	for slice := range w.warmSlices {
		numbers = append(numbers, (slice+1)*scrapesPerSlice+firstScrapes-1)
	}
	return numbers
}

func (w *workload) measured() []int {
	if w.cold {
		return sequence(0, w.scrapes)
	}
	return sequence(w.warmSlices*scrapesPerSlice+firstScrapes, w.scrapes)
}

func sequence(from, count int) []int {
	numbers := make([]int, count)
	for i := range numbers {
		numbers[i] = from + i
	}
	return numbers
}

// record encodes a workload, unless that has been done. Tapes are large, so one is kept at a time.
func (b *bench) record(w *workload) {
	if w.tape != nil {
		return
	}
	if b.recorded != nil {
		b.recorded.tape = nil
	}
	debug.FreeOSMemory()
	log.Printf("encoding the requests for %d series", w.fleet.Len())
	live := load.Live(w.fleet, w.shape, time.Now(), w.interval())
	w.tape, b.recorded = load.Record(live, slices.Concat(w.warmUp(), w.measured()), maxTapeBytes), w
}

// count returns how many of the fleet's series pass a test.
func (w *workload) count(test func(fleet.Series) bool) (n int) {
	var s fleet.Series
	for i := range w.fleet.Len() {
		if s = w.fleet.Series(s.Labels, i); test(s) {
			n++
		}
	}
	return n
}
