package merge

import "github.com/cardguard/cardguard/series"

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
