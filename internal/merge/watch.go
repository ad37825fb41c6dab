package merge

import (
	"github.com/cardguard/cardguard/internal/util/record"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

// Sighting is an entry that is seen for the first time in a slice.
type Sighting struct {
	Entry int
	// Metric is the term of its forwarded name, or 0 if it is no source.
	Metric uint64
	// IsOld says that it is not new, should it become a source.
	IsOld bool
	// IsDropped says that it tells nothing about its target.
	IsDropped bool

	target uint64
}

// Watch lets the aggregator tell which sources are new. It comes before the Commit of the same write.
func (a *Aggregator) Watch(b *series.Batch, seen []Sighting) {
	for i := range seen {
		seen[i].target = targetOf(b, seen[i].Entry)
	}
	a.lock()
	defer a.unlock()
	last := Sighting{IsDropped: true}
	for _, s := range seen {
		if s.IsOld {
			a.newSources.remember(uint64(b.Entries[s.Entry].ID), a.clock.ticks, a.memory)
		}
		if s.IsDropped {
			continue
		}
		isOtherTarget := last.IsDropped || s.target != last.target
		if isOtherTarget {
			a.newSources.note(s.target, never, a.clock.ticks, a.memory)
		}
		if s.Metric != 0 && (isOtherTarget || s.Metric != last.Metric) {
			a.newSources.note(s.target+s.Metric, a.ifWatched(b.Timestamp(s.Entry)), a.clock.ticks, a.memory)
		}
		last = s
	}
}

// ifWatched returns never in the first slice, in which everything comes for the first time.
func (a *Aggregator) ifWatched(timestamp int64) int64 {
	if a.clock.ticks-a.router.startTick < window.TicksPerSlice {
		return never
	}
	return timestamp
}

// RecordNewTargets is for entries that are the first of an `up`. It returns a record for [Aggregator.ApplyNewTargets],
// which may be another guard's: for each the words address and timestamp.
func RecordNewTargets(b *series.Batch, entries []int) []byte {
	var w record.Writer
	for _, i := range entries {
		w.Word(addressOf(b, i))
		w.Word(uint64(b.Timestamp(i)))
	}
	return w.Data()
}

// ApplyNewTargets notes the first scrapes of such a record. A target whose labels have changed is among them.
func (a *Aggregator) ApplyNewTargets(data []byte) error {
	a.lock()
	defer a.unlock()
	n, r := &a.newSources, record.NewReader(data)
	for r.More() {
		address, timestamp := r.Word(), int64(r.Word())
		n.note(address, never, a.clock.ticks, a.memory)
		if w, known := n.watches[address]; known && timestamp < a.clock.wall+maxAhead {
			w.firstScrape = max(w.firstScrape, timestamp)
			n.watches[address] = w
		}
	}
	return r.Err()
}
