package merge

// mustMerge reports whether a source that coincides with no other must still not pass,
// because its own value would follow a merged one in the storage.
func (m *Merger) mustMerge(a *arrival) bool {
	if m.past.wasMerged(a.family) {
		return true
	}
	from := m.senders[a.credentials]
	for g := range m.groups.siblings(a.family) {
		if g.lane == nil || g.lane.credentials == a.credentials {
			return true
		}
		// The credentials may be renewed ones, until the others are heard of again.
		other := m.senders[g.lane.credentials]
		silent := other == nil || int32(other.heard-from.born) <= tickBeats
		if _, known := g.rowOf(a.member); known && g.replica == a.replica || silent && m.clock.beat-from.born < quarterBeats {
			return true
		}
	}
	return false
}

// start prepares a group's first slot. It reports whether the totals are then to be taken from a replica.
func (m *Merger) start(g *group) (align bool) {
	twin := m.replicaOf(g)
	if g.lineage = m.groups.epochs[g.number]; twin != nil {
		g.lineage = twin.lineage
	}
	switch {
	case twin != nil && g.origin == 0:
		return true
	case twin != nil && g.origin != twin.origin:
		// Each continues another source, so one would have to jump to meet the other. A reset is no jump.
		for sibling := range m.groups.siblings(g.family) {
			if sibling.lane == g.lane || sibling.isReplicaOf(g) {
				sibling.restart()
			}
		}
		return true
	case twin == nil && len(g.rows) == 1 && !g.returning && !g.shared:
		// It was only held in case it continued another.
		g.rows[0].flags |= rowCounts
		for _, c := range g.columns {
			c.cells[0].flags |= cellCounts
		}
	}
	return false
}

func (g *group) isReplicaOf(other *group) bool {
	return g.started && g.replica != other.replica && g.lane != nil && g.lane.credentials == other.lane.credentials
}

func (m *Merger) replicaOf(g *group) *group {
	for sibling := range m.groups.siblings(g.family) {
		if sibling.isReplicaOf(g) {
			return sibling
		}
	}
	return nil
}

// restart sets a group's totals to zero.
func (g *group) restart() {
	g.origin = 0
	for _, c := range g.columns {
		if c.total = 0; c.natives() != nil {
			c.natives().total = nil
		}
	}
}

// alignWithReplica gives a group the totals that its replica would have with the same samples,
// so that a storage which keeps only one of them can change from one to the other.
func (m *Merger) alignWithReplica(g *group, timestamp int64) {
	twin := m.replicaOf(g)
	for _, c := range g.columns {
		i := twin.columnOf(c.output)
		if i < 0 || !c.isCounter() {
			continue
		}
		other := twin.columns[i]
		if ns := other.natives(); ns != nil && ns.total != nil {
			own := c.openNatives()
			own.total, own.emitted = ns.total.Copy(), false
			continue
		}
		if total := g.totalBy(twin, c, other, timestamp); isFinite(total) {
			c.total = total
		}
	}
}

// catchUpWithReplicas adds what a group has missed and a replica hasn't: sources that came and
// went, or rose before a reset. After a failover to a lower total, PromQL would count all of it.
// It is done when the group is back from an absence, and when the replica has just fallen silent.
func (m *Merger) catchUpWithReplicas(g *group, s *slot) {
	interval := m.widthOf(g)
	for twin := range m.groups.siblings(g.family) {
		if !twin.isReplicaOf(g) || twin.lineage != g.lineage {
			continue
		}
		behind, silence := s.timestamp-twin.cursor, m.clock.millis(int(m.clock.beat-twin.heard))
		isBack := s.start-g.cursor > interval*3/2 && twin.cursor > g.cursor && behind > -2*interval
		isLeft := behind >= interval && behind <= 4*interval && silence > interval*3/2
		if isBack || isLeft {
			g.catchUp(twin, s.timestamp)
		}
	}
}

func (g *group) catchUp(twin *group, timestamp int64) {
	for _, c := range g.columns {
		i := twin.columnOf(c.output)
		if i < 0 || !c.isCounter() {
			continue
		}
		other := twin.columns[i]
		if own, ns := c.natives(), other.natives(); own == nil || own.total == nil {
			if total := g.totalBy(twin, c, other, timestamp); isFinite(total) {
				c.total = max(c.total, total)
			}
		} else if ns != nil && ns.total != nil && !ns.total.DetectReset(own.total) {
			own.total, own.emitted = ns.total.Copy(), false
		}
	}
}

// totalBy returns the total that a replica's column would have with the samples that c has had.
func (g *group) totalBy(twin *group, c, other *column, timestamp int64) float64 {
	total := other.total
	for n := range c.cells {
		k, found := twin.rowOf(g.rows[n].member)
		if !found || !c.cells[n].is(cellBased) || !other.cells[k].is(cellBased) {
			continue
		}
		// The last rises of a source that has gone will never come to this group.
		hasGone := other.cells[k].is(cellEnded) || twin.rows[k].slot < twin.cursor-2*int64(twin.interval)
		if !hasGone || g.rows[n].slot == timestamp {
			total += lead(c.cells[n].value, other.cells[k].value, timestamp >= twin.cursor)
		}
	}
	return total
}

// lead is how far one replica's view of a source is ahead of another's. It is zero across a reset.
func lead(own, other float64, ownIsLater bool) float64 {
	if ownIsLater && own < other/2 || !ownIsLater && other < own/2 {
		return 0
	}
	return own - other
}
