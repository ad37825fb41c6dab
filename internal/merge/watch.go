package merge

import (
	"github.com/cardguard/cardguard/internal/util/record"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

// Watch tells the aggregator of entries that are seen for the first time in a slice, so that it can tell which sources
// are new. Those in known are not new should they become sources. It comes before the Commit of the same write.
func (a *Aggregator) Watch(b *series.Batch, entries, known []int) {
	type sighting struct {
		target    uint64
		timestamp int64
	}
	var seen []sighting
	for _, i := range entries {
		if target := targetOf(b, i); len(seen) == 0 || target != seen[len(seen)-1].target {
			seen = append(seen, sighting{target, b.Timestamp(i)})
		}
	}
	a.lock()
	defer a.unlock()
	for _, s := range seen {
		if a.clock.ticks-a.router.startTick < window.TicksPerSlice {
			s.timestamp = never // every target comes for the first time then
		}
		a.newSources.noteTarget(s.target, s.timestamp, a.clock.ticks, a.memory)
	}
	for _, i := range known {
		a.newSources.remember(uint64(b.Entries[i].ID), a.clock.ticks, a.memory)
	}
}

// RecordFirstScrape takes an entry of `up`, and whether that series is new. If it shows the first scrape under a target's
// labels, or a failed one, it writes a record for [Aggregator.ApplyFirstScrapes]: its address and timestamp, and 1 if it failed.
func RecordFirstScrape(w *record.Writer, b *series.Batch, entry int, isNew bool) {
	if up, ok := b.Last(entry); ok && (isNew || up.Value == 0) {
		w.Word(addressOf(b, entry))
		w.Word(uint64(up.Timestamp))
		if up.Value == 0 {
			w.Byte(1)
		} else {
			w.Byte(0)
		}
	}
}

// ApplyFirstScrapes takes such a record, which may be another guard's.
func (a *Aggregator) ApplyFirstScrapes(data []byte) error {
	a.lock()
	defer a.unlock()
	n, r := &a.newSources, record.NewReader(data)
	for r.More() {
		address, timestamp, hasFailed := r.Word(), int64(r.Word()), r.Byte() == 1
		n.noteTarget(address, never, a.clock.ticks, a.memory)
		if w, known := n.targets[address]; known {
			w.firstScrape, w.hasFailed = timestamp, hasFailed
			n.targets[address] = w
		}
	}
	return r.Err()
}
