package merge

import (
	"cmp"
	"slices"
)

// sendDeadline is the time, in milliseconds, for which Prometheus may sit on a batch, and a little more.
const sendDeadline = 6000

// comparePoints puts the parts of one source's scrape side by side.
func comparePoints(a, b point) int {
	if a.timestamp != b.timestamp {
		return cmp.Compare(a.timestamp, b.timestamp)
	}
	return cmp.Compare(a.row, b.row)
}

// nextScrape cuts off the points of one row at one time.
func nextScrape(points []point) (scrape, rest []point) {
	n := 1
	for n < len(points) && comparePoints(points[0], points[n]) == 0 {
		n++
	}
	return points[:n], points[n:]
}

// slot is the oldest stretch of sample time that is open.
type slot struct {
	// points are the group's pending ones before end. Those that are late come first.
	points     []point
	start, end int64
	// timestamp is that of the merged sample.
	timestamp int64
	// late says that all points are.
	late bool
	// waited is the time since the first point arrived, and grace how long that may be, in milliseconds.
	waited, grace int64
}

// closeSlots closes every slot that is ready. When draining, one is ready if it is whole.
func (m *Merger) closeSlots(g *group, draining bool) {
	if len(g.pending) > 0 && (len(m.passing) == 0 || m.passing[0] > g.after) {
		g.sort()
		if g.heir && (draining || m.mayDecide(g)) {
			g = m.inherit(g)
		}
		if !g.heir {
			m.closeReady(g, draining)
		}
	}
	// Looking costs a pass over the rows, so it is done about once a slot.
	if pending := len(g.pending); pending < int(g.lastSlot) {
		g.checkAt = max(g.lastSlot, int32(len(g.rows)*len(g.columns)/8))
	} else {
		g.checkAt = int32(max(len(g.rows)*len(g.columns)/8, pending+pending/4+1))
	}
}

func (g *group) sort() {
	if g.unsorted {
		slices.SortFunc(g.pending, comparePoints)
		g.unsorted = false
	}
}

func (m *Merger) closeReady(g *group, draining bool) {
	rest := g.pending
	for len(rest) > 0 {
		s := m.oldestSlot(g, rest)
		if !m.isReady(g, &s, rest, draining) {
			break
		}
		m.closeSlot(g, &s)
		g.lastSlot, rest = int32(len(s.points)), rest[len(s.points):]
	}
	room, needed := cap(g.pending), len(g.pending)
	if len(rest) == needed {
		return
	}
	// Only a first slot or a backlog needs room for more than one scrape.
	if cells := len(g.rows) * len(g.columns); len(rest) == 0 {
		needed = cells
	}
	if room > needed*3/2+1 {
		g.pending = withRoom(rest, needed)
		m.memory.set(&g.bytes, g.bytes-(room-cap(g.pending))*sizeOf[point]())
	} else {
		g.pending = g.pending[:copy(g.pending, rest)]
	}
}

// oldestSlot begins at the first point that isn't late, and is a little narrower than a
// scrape interval, so that jitter never puts two scrapes of a source into it.
func (m *Merger) oldestSlot(g *group, points []point) slot {
	m.learnInterval(g)
	width, s := m.widthOf(g), slot{grace: m.graceOf(g)}
	first := 0
	for first < len(points) && points[first].timestamp <= g.cursor {
		first++
	}
	end := first
	if s.late = first == len(points); s.late {
		s.start, s.end, s.timestamp = g.cursor, g.cursor+width, g.cursor+max(width/2, 1)
	} else {
		s.start = points[first].timestamp
		s.end = s.start + width - width/10
		for end < len(points) && points[end].timestamp < s.end {
			end++
		}
		s.timestamp = points[end-1].timestamp
	}
	s.points = points[:end]
	var waited uint16
	for i := range s.points {
		waited = max(waited, uint16(m.clock.beat)-s.points[i].arrived)
	}
	s.waited = m.clock.millis(int(waited))
	return s
}

// learnInterval follows the source that is scraped most often.
func (m *Merger) learnInterval(g *group) {
	var shortest int32
	for i := range g.rows {
		r := &g.rows[i]
		if r.is(rowSteady) && m.clock.beat-r.heard <= quarterBeats && (shortest == 0 || r.interval < shortest) {
			shortest = r.interval
		}
	}
	g.interval = cmp.Or(shortest, g.interval)
}

// widthOf is the scrape interval in milliseconds, or a tick while that is unknown.
func (m *Merger) widthOf(g *group) int64 {
	return cmp.Or(int64(g.interval), m.clock.millis(tickBeats))
}

// graceOf is how long a slot waits for a source that is merely missing, in milliseconds.
func (m *Merger) graceOf(g *group) int64 {
	if g.interval == 0 {
		return m.clock.quarterMillis / 2
	}
	grace := max(2*int64(g.interval), min(m.clock.millis(tickBeats), sendDeadline))
	return min(grace, m.clock.quarterMillis)
}

// isReady decides whether a slot closes now. Nothing holds one for more than a quarter window.
func (m *Merger) isReady(g *group, s *slot, pending []point, draining bool) bool {
	if s.waited >= m.clock.quarterMillis {
		return true
	}
	if len(pending) > 4*len(g.rows)*len(g.columns) && !m.memory.hasRoom(len(pending)*sizeOf[point]()) {
		return true
	}
	if slices.ContainsFunc(g.columns, func(c *column) bool { return c.awaited }) {
		return false
	}
	if !draining && g.returning && !g.started && s.waited < m.waitForShards(s) {
		return false
	}
	// What is missing may be with an heir.
	overdue := draining || s.waited >= s.grace && !m.hasHeir(g)
	if g.isFamily() && !m.isWhole(g, s, overdue) {
		return false
	}
	// In a backlog sample time runs ahead of the clock, and another shard's or sender's is yet to come.
	backlog := pending[len(pending)-1].timestamp-s.start > s.waited+s.grace
	if draining || overdue && !backlog {
		return true
	}
	return !s.late && m.allPassed(g, s)
}

// waitForShards is how long the first slot of a backlog waits, in milliseconds. After a crash a group
// doesn't know its sources, and the sender's other shards may still be pausing between
// retries. Their backlog would otherwise enter one sample, as a spike.
func (m *Merger) waitForShards(s *slot) int64 {
	behind := m.clock.wallMillis - s.waited - s.start
	if behind < sendDeadline/2 {
		return 0
	}
	return min(behind/2, sendDeadline, m.clock.quarterMillis/2)
}

// isFamily reports whether the columns are the parts of a histogram or summary.
func (g *group) isFamily() bool { return g.columns[0].output != g.family }

// allPassed reports whether no live source is expected to have another sample for the slot.
func (m *Merger) allPassed(g *group, s *slot) bool {
	for i := range g.rows {
		r := &g.rows[i]
		if r.newest >= s.end || r.is(rowEnded) || r.is(rowSteady) && r.newest+int64(r.interval) >= s.end {
			continue
		}
		if m.clock.beat-r.heard <= quarterBeats || s.start-r.newest <= m.clock.quarterMillis {
			return false
		}
	}
	return true
}

// isWhole reports whether every scrape in the slot has all the parts that it is going to have.
func (m *Merger) isWhole(g *group, s *slot, overdue bool) bool {
	// Parts that nobody has sent yet can only be waited for.
	if !g.started && (len(g.columns) < g.expected || g.expected == 0 && !overdue) {
		return false
	}
	for rest := s.points; len(rest) > 0; {
		var scrape []point
		if scrape, rest = nextScrape(rest); len(scrape) == len(g.columns) {
			continue
		}
		n := scrape[0].row
		for _, c := range g.columns {
			expected := c.cells[n].is(cellPresent) || !g.rows[n].is(rowApplied) && (g.buckets || !overdue)
			if expected && c.cells[n].newest < scrape[0].timestamp {
				return false
			}
		}
	}
	return true
}
