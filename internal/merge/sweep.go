package merge

import (
	"maps"
	"slices"

	"github.com/cardguard/cardguard/internal/idtable"
)

// stepChunks is how many chunks of a slab a long job handles before it lets go of the lock.
const stepChunks = 16

// Advance moves the tenant's clock, ends the merged series whose sources have fallen silent, and forgets old sources.
func (m *Merger) Advance(tick uint64) {
	m.sweeping.Lock()
	defer m.sweeping.Unlock()
	m.mu.Lock()
	slice := m.clock.tick / quarterTicks
	ticked := m.clock.advance(tick)
	newSlice := m.clock.tick/quarterTicks != slice
	m.mu.Unlock()
	if !ticked {
		return
	}
	m.closeWaiting(false)
	var count census
	m.eachGroup(func(g *group) {
		if m.sweepGroup(g, newSlice) {
			count.add(m, g)
		}
	}, nil)
	m.mu.Lock()
	m.tally.publish(&count)
	m.mu.Unlock()
	if newSlice {
		m.sweepIndex()
		m.sweepLanes()
	}
}

// inSteps calls step under the lock with 0, 1, 2 and so on while it returns true, and then between, if there is one.
func (m *Merger) inSteps(step func(n int) (more bool), between func()) {
	for n, more := 0, true; more; n++ {
		m.mu.Lock()
		more = step(n)
		m.mu.Unlock()
		if between != nil {
			between()
		}
	}
}

func (m *Merger) eachGroup(visit func(*group), between func()) {
	m.inSteps(func(n int) bool {
		end := min((n+1)*stepGroups, len(m.groups.list))
		for i := n * stepGroups; i < end; i++ {
			if g := m.groups.list[i]; g != nil {
				visit(g)
			}
		}
		return end < len(m.groups.list)
	}, between)
}

func eachRecord[T any](m *Merger, s *slab[T], visit func(n uint32, record *T)) {
	m.inSteps(func(n int) bool {
		end := min((n+1)*stepChunks, len(s.chunks))
		for c := n * stepChunks; c < end; c++ {
			for number, record := range s.chunk(c) {
				visit(number, record)
			}
		}
		return end < len(s.chunks)
	}, nil)
}

// sweepGroup reports whether the group stays.
func (m *Merger) sweepGroup(g *group, thorough bool) bool {
	silence := m.clock.beat - g.heard
	if g.lane != nil {
		g.lane.used = m.clock.tick
	}
	if len(g.pending) == 0 && silence > quarterBeats && g.lane != nil && !m.hasHeir(g) {
		m.endGroup(g)
	}
	if silence > lifeTicks*tickBeats {
		for i := range g.rows {
			m.novelty.noteVeteran(g.rows[i].member+g.replica, m.clock.tick)
		}
		m.removeGroup(g)
		return false
	}
	if m.retype(g); thorough {
		m.compact(g)
		m.recharge(g)
	}
	return true
}

func (m *Merger) hasHeir(g *group) bool {
	for sibling := g.next; sibling != nil; sibling = sibling.next {
		if sibling.heir && sibling.replica == g.replica {
			return true
		}
	}
	return false
}

// endGroup marks a group stale before its sources' next scrape, in case that is only late.
func (m *Merger) endGroup(g *group) {
	if slices.ContainsFunc(g.columns, func(c *column) bool { return c.shown }) {
		g.cursor += max(m.widthOf(g)*9/10, 1)
		for _, c := range g.columns {
			m.end(c, g.cursor)
		}
	}
}

// compact removes expired rows once they are many, since every other source must then find its cell again.
func (m *Merger) compact(g *group) {
	if cap(g.pending) > 4*max(len(g.pending), len(g.rows)*len(g.columns)) {
		g.pending = slices.Clone(g.pending)
	}
	if !slices.ContainsFunc(g.rows, func(r row) bool { return m.rowExpired(&r) }) {
		return
	}
	stays := make([]bool, len(g.rows))
	for _, p := range g.pending {
		stays[p.row] = true
	}
	staying := 0
	for n := range g.rows {
		if stays[n] = stays[n] || !m.rowExpired(&g.rows[n]); stays[n] {
			staying++
		}
	}
	if 8*staying > 7*len(g.rows) || staying == 0 {
		return
	}
	numbers, next := make([]uint32, len(g.rows)), uint32(0)
	for n := range g.rows {
		if numbers[n] = next; stays[n] {
			next++
			continue
		}
		m.novelty.noteVeteran(g.rows[n].member+g.replica, m.clock.tick)
		for _, c := range g.columns {
			c.natives().setLast(g.rows[n].member, nil)
		}
	}
	g.rows = filter(g.rows, stays, staying)
	for _, c := range g.columns {
		c.cells = filter(c.cells, stays, staying)
	}
	g.indexRows()
	columns := m.compactColumns(g)
	for i := range g.pending {
		p := &g.pending[i]
		p.row, p.column = numbers[p.row], columns[p.column]
	}
	m.groups.voidPlaces(g)
}

// compactColumns removes the buckets that no row has any more, and returns the new numbers of the others.
func (m *Merger) compactColumns(g *group) []uint16 {
	old, numbers := g.columns, make([]uint16, len(g.columns))
	g.columns = nil
	for i, c := range old {
		numbers[i] = uint16(len(g.columns))
		if !g.buckets || c.shown || slices.ContainsFunc(c.cells, func(at cell) bool { return at.is(cellTaken) }) {
			g.columns = append(g.columns, c)
		}
	}
	return numbers
}

func filter[T any](all []T, keep []bool, kept int) []T {
	out := make([]T, 0, kept)
	for i := range all {
		if keep[i] {
			out = append(out, all[i])
		}
	}
	return out
}

// sweepIndex frees the expired records. The clock stands still meanwhile, so no more of them expire.
func (m *Merger) sweepIndex() {
	var anyExpired bool
	var lastTarget uint32
	var lastSeen stamp
	look := func(target uint32, seen stamp) {
		if m.clock.expired(seen) {
			anyExpired = true
		} else if age := uint32(m.clock.stamp() - seen); (target != lastTarget || seen != lastSeen) && age <= targetTicks {
			m.novelty.noteTarget(target, m.clock.tick-min(age, m.clock.tick))
			lastTarget, lastSeen = target, seen
		}
	}
	eachRecord(m, &m.index.lones, func(_ uint32, l *lone) { look(l.target, l.seen) })
	eachRecord(m, &m.index.links, func(_ uint32, l *link) { look(l.target, l.seen) })
	if anyExpired {
		m.freeExpired()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.novelty.expireTargets(m.clock.tick)
	m.past.expire(m.clock.tick, &m.memory)
	m.memory.set(&m.index.bytes, m.index.size())
}

func (m *Merger) freeExpired() {
	expired := func(_ uint64, r uint32) bool { return m.clock.expired(m.index.seen(ref(r))) }
	for _, table := range []*idtable.Table{&m.index.sources, &m.index.outputs} {
		m.inSteps(func(shard int) bool {
			table.DeleteFunc(shard, expired)
			return shard+1 < idtable.Shards
		}, nil)
	}
	eachRecord(m, &m.index.lones, func(n uint32, l *lone) {
		if !m.clock.expired(l.seen) {
			return
		}
		if !l.is(loneIsPart) {
			m.novelty.noteVeteran(l.member, m.clock.tick)
		}
		m.index.lones.remove(n)
	})
	eachRecord(m, &m.index.links, func(n uint32, l *link) {
		if m.clock.expired(l.seen) {
			m.index.links.remove(n)
		}
	})
}

// sweepLanes forgets the credentials and replicas that nothing uses any more.
func (m *Merger) sweepLanes() {
	if !m.flushing.TryLock() {
		return // A slow upstream must not hold up the clock.
	}
	defer m.flushing.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	inUse := map[*sender]bool{}
	maps.DeleteFunc(m.lanes, func(_ laneKey, l *lane) bool {
		// Samples outlast an outage, but not their credentials.
		if m.clock.tick-l.used <= quarterTicks || l.queued > 0 && l.refusedAt != l.sender.requests {
			inUse[l.sender] = true
			return false
		}
		m.setBlocked(l, nil)
		m.tally.refused += uint64(l.queued)
		m.memory.add(-l.bytes - l.overhead())
		return true
	})
	maps.DeleteFunc(m.senders, func(_ uint64, s *sender) bool {
		gone := !inUse[s] && m.clock.beat-s.heard > (lifeTicks+1)*tickBeats
		if gone {
			m.memory.set(&s.bytes, 0)
		}
		return gone
	})
	maps.DeleteFunc(m.replicas, func(id uint64, r *replica) bool {
		if m.clock.tick-r.seen <= lifeTicks {
			return false
		}
		for key, timestamp := range r.written.floors(id) {
			m.past.raiseFloor(key, timestamp, m.clock.tick)
		}
		return true
	})
}
