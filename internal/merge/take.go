package merge

import (
	"math"
	"time"

	"github.com/prometheus/prometheus/model/value"

	"github.com/cardguard/cardguard/remotewrite"
)

// maxAhead is how far in the future storages accept a sample.
const maxAhead = 10 * time.Minute

var staleMarker = math.Float64frombits(value.StaleNaN)

// take adds what a source's entry holds to the open slots of its group.
func (m *Merger) take(g *group, at place, request *remotewrite.Request, source *Source) {
	c, r := g.columns[at.column], &g.rows[at.row]
	if m.rowExpired(r) {
		g.forget(at.row, m.clock.beat)
	}
	entry, had, room := &request.Entries[source.Entry], len(g.pending), cap(g.pending)
	m.scratch.samples = request.Samples(m.scratch.samples[:0], source.Entry)
	for _, s := range m.scratch.samples {
		m.addPoint(g, at, s.Timestamp, s.Value)
	}
	if entry.Histograms > 0 {
		m.takeNatives(g, at, request, source.Entry)
	}
	if entry.Exemplars > 0 {
		m.scratch.exemplars = request.Exemplars(m.scratch.exemplars[:0], source.Entry, source.Edit)
		c.noteExemplars(m.scratch.exemplars)
	}
	r.heard, g.heard = m.clock.beat, m.clock.beat
	if len(g.pending) == had {
		return
	}
	if cell := &c.cells[at.row]; cell.is(cellContinues) {
		// This may be a retry of what the storage has.
		cell.flags &^= cellContinues
		c.awaited, c.shown, g.cursor = false, true, max(g.cursor, cell.newest)
	}
	m.groups.enqueue(g)
	if cap(g.pending) != room {
		m.memory.set(&g.bytes, g.bytes+(cap(g.pending)-room)*sizeOf[point]())
	}
}

// addPoint reports whether a sample is news.
func (m *Merger) addPoint(g *group, at place, timestamp int64, v float64) bool {
	cell, r := &g.columns[at.column].cells[at.row], &g.rows[at.row]
	if timestamp <= cell.newest || m.clock.isAhead(timestamp) && m.isLeap(g, timestamp) {
		return false
	}
	cell.newest, cell.flags = timestamp, cell.flags|cellPresent
	if timestamp > r.newest {
		r.advance(timestamp, value.IsStaleNaN(v), m.clock.quarterMillis)
	}
	p := point{timestamp: timestamp, value: v, row: at.row, column: at.column, arrived: uint16(m.clock.beat)}
	if n := len(g.pending); n > 0 && comparePoints(g.pending[n-1], p) > 0 {
		g.unsorted = true
	}
	g.pending = appendSnugly(g.pending, p)
	return true
}

// isLeap reports whether a sample from the future is far ahead of its group too. One
// such would move the group's timestamps to where the storage refuses them all.
func (m *Merger) isLeap(g *group, timestamp int64) bool {
	latest := g.cursor
	if n := len(g.pending); n > 0 {
		latest = max(latest, g.pending[n-1].timestamp)
	}
	return timestamp > -never || latest != never && timestamp-latest > max(4*m.clock.quarterMillis, maxAhead.Milliseconds())
}

// advance learns a row's scrape interval. A gap much longer than the one before is an absence.
func (r *row) advance(timestamp int64, stale bool, quarterMillis int64) {
	if r.newest != never && (!stale || r.interval == 0) {
		gap := min(timestamp-r.newest, math.MaxInt32)
		r.flags &^= rowSteady
		if r.interval == 0 && gap <= quarterMillis || 2*gap <= 3*int64(r.interval) {
			r.flags |= rowSteady
		}
		r.interval = int32(gap)
	}
	r.newest, r.flags = timestamp, r.flags&^rowEnded
	if stale {
		r.flags |= rowEnded
	}
}

func (m *Merger) rowExpired(r *row) bool { return m.clock.beat-r.heard > lifeTicks*tickBeats }

// forget makes a row that has expired start again, whether or not it was removed in between.
func (g *group) forget(n, beat uint32) {
	r := &g.rows[n]
	*r = row{member: r.member, rule: r.rule, newest: never, slot: never, born: beat, heard: beat}
	for _, c := range g.columns {
		c.cells[n].flags &= cellTaken
	}
}
