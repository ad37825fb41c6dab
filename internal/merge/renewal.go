package merge

// Renewed credentials look at first like another sender. So their sources get a group of their own,
// an heir, which emits nothing until it is clear which they are. A loaded group is taken up the same way.

// mayDecide reports whether an heir has waited long enough to tell whether older credentials are still in use.
func (m *Merger) mayDecide(g *group) bool {
	m.learnInterval(g)
	return m.clock.millis(int(m.clock.beat-g.born)) >= m.graceOf(g) ||
		g.interval > 0 && g.pending[len(g.pending)-1].timestamp-g.pending[0].timestamp > 3*int64(g.interval)
}

// inherit returns the older group that an heir turns out to continue, or else the heir.
// Where two qualify it continues neither, since they belong to different senders.
func (m *Merger) inherit(heir *group) *group {
	heir.heir = false
	var elders []*group
	for g := range m.groups.siblings(heir.family) {
		if g != heir && g.replica == heir.replica && !g.heir && m.isCredible(g) && heir.continues(g) {
			elders = append(elders, g)
		}
	}
	if len(elders) != 1 {
		return heir
	}
	m.absorb(elders[0], heir)
	return elders[0]
}

// continues reports whether a group has sources of an elder, and their samples begin where the elder's ended.
func (g *group) continues(elder *group) bool {
	columns := make([]int, len(g.columns))
	for i, c := range g.columns {
		columns[i] = elder.columnOf(c.output)
	}
	continued := false
	for _, p := range g.pending {
		n, found := elder.rowOf(g.rows[p.row].member)
		if !found || columns[p.column] < 0 {
			continue
		}
		// An equal timestamp may be a retry.
		ended := elder.columns[columns[p.column]].cells[n].newest
		if p.timestamp < ended && elder.lane != nil {
			return false
		}
		continued = continued || p.timestamp > ended
	}
	return continued
}

// absorb hands an elder the heir's lane and samples.
func (m *Merger) absorb(elder, heir *group) {
	if elder.lane != nil {
		elder.lane.deserted = true
	}
	elder.lane, elder.heard = heir.lane, heir.heard
	rows := make([]uint32, len(heir.rows))
	for i, r := range heir.rows {
		n, found := elder.rowOf(r.member)
		if !found {
			n = elder.addRow(r.member, r.born)
			elder.rows[n].flags = r.flags & rowCounts
		} else if m.rowExpired(&elder.rows[n]) {
			elder.forget(n, r.born)
		}
		rows[i], elder.rows[n].heard, elder.rows[n].rule = n, r.heard, r.rule
	}
	columns := make([]uint16, len(heir.columns))
	for i, c := range heir.columns {
		k := elder.columnOf(c.output)
		if k < 0 {
			k = len(elder.columns)
			m.setType(m.addColumn(elder, c.output, c.labels.unpack(nil), c.kind))
		}
		columns[i] = uint16(k)
		for n, from := range c.cells {
			if to := &elder.columns[k].cells[rows[n]]; !to.is(cellTaken) {
				to.fingerprint, to.flags = from.fingerprint, from.flags&(cellTaken|cellCounts)
			}
		}
	}
	for _, p := range heir.pending {
		at, member := place{row: rows[p.row], column: columns[p.column]}, heir.rows[p.row].member
		if m.addPoint(elder, at, p.timestamp, p.value) {
			elder.pending[len(elder.pending)-1].arrived = p.arrived
			if ns := heir.columns[p.column].natives(); ns != nil && ns.pending[nativeKey{member, p.timestamp}] != nil {
				to := elder.columns[at.column].openNatives()
				to.gauge = ns.gauge
				to.put(nativeKey{member, p.timestamp}, ns.take(member, p.timestamp))
			}
		}
	}
	m.discard(heir)
	elder.sort()
	m.groups.voidPlaces(elder)
	m.groups.enqueue(elder)
	m.recharge(elder)
}
