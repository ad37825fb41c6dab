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

// What an `up` shows of its scrape.
const (
	scrapeIsFirst = 1 << iota
	scrapeFailed
)

// RecordFirstScrape takes an entry of `up`, and whether that series is new. If it shows the first scrape under a target's
// labels, or a failed one, it writes a record for [Aggregator.ApplyFirstScrapes]: its address and timestamp, and which it shows.
func RecordFirstScrape(w *record.Writer, b *series.Batch, entry int, isNew bool) {
	up, ok := b.Last(entry)
	var shows byte
	if isNew {
		shows |= scrapeIsFirst
	}
	if up.Value == 0 {
		shows |= scrapeFailed
	}
	if ok && shows != 0 {
		w.Word(addressOf(b, entry))
		w.Word(uint64(up.Timestamp))
		w.Byte(shows)
	}
}

// ApplyFirstScrapes takes such a record, which may be another guard's.
func (a *Aggregator) ApplyFirstScrapes(data []byte) error {
	a.lock()
	defer a.unlock()
	n, r := &a.newSources, record.NewReader(data)
	for r.More() {
		address, timestamp, shows := r.Word(), int64(r.Word()), r.Byte()
		n.noteTarget(address, never, a.clock.ticks, a.memory)
		w, known := n.targets[address]
		if !known {
			continue
		}
		hasFailed := shows&scrapeFailed != 0
		if shows&scrapeIsFirst != 0 || w.hasFailed || !n.wasSteady(w, a.clock.ticks) {
			w.firstScrape, w.hasFailed = timestamp, hasFailed
		}
		if hasFailed {
			w.lastFailure = a.clock.ticks
		}
		n.targets[address] = w
	}
	return r.Err()
}
