package merge

import (
	"cmp"

	"github.com/cardguard/cardguard/series"
)

// deltas remembers which delta samples have been counted lately, so that a repeated export counts once.
type deltas struct {
	current, previous map[uint64]struct{}
	// since and currentSince are the times of day from which they have been noted.
	since, currentSince int64
}

// isNew notes a sample, and reports whether it was unknown.
func (d *deltas) isNew(id series.ID, timestamp int64) bool {
	key := id.Mixed() + uint64(timestamp)
	_, now := d.current[key]
	if _, before := d.previous[key]; now || before {
		return false
	}
	if d.current == nil {
		d.current = map[uint64]struct{}{}
	}
	d.current[key] = struct{}{}
	return true
}

func (d *deltas) rotate(c *clock) {
	*d = deltas{previous: d.current, since: d.currentSince, currentSince: c.wall}
}

func (d *deltas) size() int { return 20 * (len(d.current) + len(d.previous)) }

func (f *filler) isNewDelta(entry *series.Entry, s series.Sample) bool {
	if len(f.deltas.current) > 1<<16 && !f.memory.HasSpareRoom(0) {
		f.deltas.rotate(&f.clock)
	}
	return f.deltas.isNew(entry.ID+series.ID(entry.Replica), s.Timestamp)
}

// placeDelta moves a delta that was overtaken to just after its row's last scrape.
// It reports false for one so old that it may be a repeat which is no longer remembered.
func (f *filler) placeDelta(g *group, r *row, s *series.Sample) bool {
	if r.last == 0 || s.Timestamp > g.rows.at(r.last).timestamp {
		return true
	}
	last := g.rows.at(r.last).timestamp
	isRemembered := s.Timestamp > max(last-f.clock.slice, f.deltas.since)
	s.Timestamp = last + 1
	return isRemembered
}

const (
	// A shorter span than leastSpan is the time that its sender took to stamp it, and tells nothing.
	leastSpan = 100
	// Prometheus refuses a 0 that is an hour old.
	longestSpan = 30 * 60_000
)

// noteFirstDelta keeps what [closer.emitZero] needs.
func (g *group) noteFirstDelta(b *Batch, s *Source) {
	start := b.StartTimestamp(s.Entry)
	if span := b.firstTimestamp(s) - start; start > 0 && span >= leastSpan {
		g.deltaSpan = max(g.deltaSpan, int32(min(span, longestSpan)))
	}
	if s.removes || s.Shared {
		g.flags |= groupHasOthers
	}
}

// emitZero begins a series of deltas with 0 at the start of the first, or PromQL would miss that one.
func (k *closer) emitZero(g *group, s *slot) {
	// The storage may have a total up to this time, and a 0 before that would be a false reset.
	span, stored := int64(g.deltaSpan), g.cursor
	if g.is(groupResumes) && g.floor == never && (span == 0 || g.is(groupHasOthers)) {
		stored = min(k.startedAt, s.timestamp-2)
	}
	at := max(min(s.timestamp-cmp.Or(span, g.width(&k.clock)), s.timestamp-2), stored) + 1
	if at >= s.timestamp {
		return
	}
	// Where the 0 can't be early enough, the delta comes later, or irate would read it as a spike.
	s.timestamp = max(s.timestamp, at+min(span, aheadTolerance)/2)
	for i := range g.columns.list {
		var extra *Extra
		if h := g.rows.nativeOf(g.rows.list[len(g.rows.list)-1].first); h != nil {
			extra = &Extra{Histogram: emptyLike(h)}
		}
		k.out.add(g.columns.list[i].series, at, 0, extra)
	}
}
