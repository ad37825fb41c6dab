package merge

import (
	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// found makes the group of an arrival, in place of the lone that held its family, if one did.
func (m *Merger) found(a *arrival, owner *lone) *group {
	beat := m.clock.beat
	g := &group{
		lane: m.laneOf(a), family: a.family, replica: a.replica,
		cursor: never, floor: never, born: beat, heard: beat,
	}
	if g.returning = m.past.wasMerged(a.family); g.returning {
		g.floor = m.past.floorOf(a.replica)
		ahead, now := m.past.floorOf(a.replica+aheadSalt), m.clock.wallMillis
		if ahead <= now || a.batch.Request.Timestamp(a.Entry) > now {
			g.floor = max(g.floor, ahead)
		}
		g.cursor = g.floor
	}
	for sibling := range m.groups.siblings(a.family) {
		g.heir = g.heir || sibling.replica == a.replica
		// Only the first replica is told that the output is shared.
		g.shared = g.shared || sibling.shared && beat-sibling.born < quarterBeats
	}
	m.groups.add(g)
	if owner != nil {
		owner.flags |= loneSuperseded
		r := &g.rows[g.addRow(owner.member-a.replica, beat)]
		if owner.is(lonePassed | loneIsNew) {
			r.flags = rowCounts
		}
		if owner.is(lonePassed) {
			g.origin, g.after, g.cursor = r.member, m.batches, max(g.cursor, owner.timestamp)
			r.newest, r.slot = owner.timestamp, owner.timestamp
		}
		if owner.is(loneEnded) {
			r.flags |= rowEnded
		}
		if a.isPart() {
			g.expected = int(min(owner.value, maxColumns))
		} else {
			m.openColumn(g, a, owner)
		}
	}
	m.recharge(g)
	m.noteWritten(a.replica, g.cursor)
	m.past.unwritten = append(m.past.unwritten, formerKey(a.family))
	return g
}

// openColumn adds the arrival's output to a group. If a lone source has been passing
// under these labels, the column goes on from its last sample.
func (m *Merger) openColumn(g *group, a *arrival, before *lone) {
	c := m.addColumn(g, a.output, a.labels, a.part.Kind)
	m.setType(c)
	if before == nil || !before.is(lonePassed) {
		c.awaited = g.shared && m.clock.beat-g.born < quarterBeats
		return
	}
	before.flags |= loneSuperseded
	n, found := g.rowOf(g.origin)
	if !found {
		return
	}
	at := &c.cells[n]
	*at = cell{newest: before.timestamp, fingerprint: uint32(g.origin), flags: cellTaken | cellPresent}
	if a.isPart() {
		at.fingerprint = before.fingerprint()
	}
	c.shown = !before.is(loneEnded)
	switch {
	case before.is(loneNative) && c.shown:
		c.awaited, at.flags = true, at.flags|cellContinues|cellCounts
	case before.is(loneHasValue) && !before.is(loneNative):
		at.value, at.flags = before.value, at.flags|cellBased
		if isFinite(before.value) {
			c.total = before.value
		}
	}
	if !c.shown {
		at.flags |= cellEnded
	}
}

// join finds or makes the cell of an arrival. It fails if there is no room for a new one.
func (m *Merger) join(g *group, a *arrival, flowing bool) (place, bool) {
	grown := 0
	hasRoom := func(bytes int) bool {
		grown += bytes
		return flowing || m.memory.hasRoom(grown+linkBytes)
	}
	col := g.columnOf(a.output)
	if col < 0 {
		if len(g.columns) >= maxColumns || !hasRoom(columnBytes+packedSize(a.labels)+len(a.labels)*ownLabelBytes+len(g.rows)*sizeOf[cell]()) {
			return place{}, false
		}
		g.shared = g.shared || a.Shared
		before, _ := m.claimant(a.key(a.output))
		m.openColumn(g, a, before)
		col = len(g.columns) - 1
	}
	c, member := g.columns[col], a.member
	n, found := g.rowOf(member)
	if found && c.cells[n].is(cellTaken) && c.cells[n].fingerprint != a.fingerprint() {
		member = uint64(a.offered)
		n, found = g.rowOf(member)
	}
	if !found {
		// A full slice grows by a quarter or more.
		rowBytes := sizeOf[row]() + len(g.columns)*sizeOf[cell]()
		if len(g.rows) == cap(g.rows) {
			rowBytes *= 1 + len(g.rows)/4
		}
		if !hasRoom(rowBytes + mapEntryBytes + 2*sizeOf[point]()) {
			m.recharge(g)
			return place{}, false
		}
		n = g.addRow(member, m.clock.beat)
		if m.novelty.meet(a, m.clock.tick) && (!g.shared || !a.untouched()) {
			g.rows[n].flags = rowCounts
		}
	}
	r, at := &g.rows[n], &c.cells[n]
	r.rule = m.tally.rules.number(a.Rule)
	if !at.is(cellTaken) {
		at.fingerprint, at.flags = a.fingerprint(), at.flags|cellTaken
		if c.awaited && g.shared && a.untouched() {
			at.flags |= cellContinues
			// After an earlier merged series, the untouched one's own value would be a jump.
			if !g.returning && !g.heir {
				g.origin, r.flags = member, r.flags|rowCounts
			}
		}
		if r.is(rowCounts) && m.clock.beat-r.born <= quarterBeats {
			at.flags |= cellCounts
		}
	}
	if grown > 0 {
		m.recharge(g)
	}
	return place{group: g.number, epoch: m.groups.epochs[g.number], row: n, column: uint16(col), unmergeable: c.unmergeable}, true
}

// retype asks again how a group's columns merge, if the rules or the metadata have changed.
func (m *Merger) retype(g *group) {
	version := 1 + m.reloads + m.types.version.Load()
	if g.typed == version {
		return
	}
	g.typed = version
	for _, c := range g.columns {
		was := c.unmergeable
		if m.setType(c); c.unmergeable != was {
			m.groups.voidPlaces(g)
		}
	}
}

func (m *Merger) setType(c *column) {
	m.scratch.typed = c.labels.unpack(m.scratch.typed[:0])
	as, source := m.types.Of(m.rules, m.scratch.typed)
	c.as, c.guessed = as, source == FromName
	// A label called quantile is a summary's, unless something says that the metric is a gauge.
	c.unmergeable = c.kind == series.Quantile && source != FromMerges &&
		m.types.get(m.scratch.typed.Metric()) != model.MetricTypeGauge
}

func (c *column) isCounter() bool {
	if natives := c.natives(); natives != nil && c.guessed {
		return !natives.gauge
	}
	return c.as == policy.AsCounter
}
