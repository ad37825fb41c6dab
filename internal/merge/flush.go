package merge

import (
	"context"
	"maps"
	"slices"
)

// stepGroups is how many groups a long job handles before it lets go of the lock.
const stepGroups = 256

// Flush closes the slots that have waited long enough, and sends what is in the outboxes, once.
func (m *Merger) Flush(ctx context.Context) { m.flush(ctx, false) }

// Drain closes every open slot and flushes, for a clean stop. It leaves
// out a scrape of a histogram that has only partly arrived.
func (m *Merger) Drain(ctx context.Context) { m.flush(ctx, true) }

func (m *Merger) flush(ctx context.Context, draining bool) {
	m.flushing.Lock()
	defer m.flushing.Unlock()
	m.closeWaiting(draining)
	lanes := m.packParcels()
	if len(lanes) == 0 {
		return
	}
	// After a crash, timestamps must go on from what is about to be sent.
	m.writeJournal()
	courier := couriers.Get().(*courier)
	defer couriers.Put(courier)
	for _, l := range lanes {
		m.deliver(ctx, courier, l)
	}
}

func (m *Merger) closeWaiting(draining bool) {
	m.mu.Lock()
	m.clock.read()
	var waiting []*group
	// Flushes that a full outbox prompts can be many a second, and needn't all look at every group.
	if gs := &m.groups; draining || !gs.hurried || m.clock.millis(int(m.clock.beat-gs.checked)) >= min(m.clock.millis(tickBeats), 1000)/2 {
		waiting, gs.waiting, gs.spare, gs.checked = gs.waiting, gs.spare, nil, m.clock.beat
	}
	m.groups.hurried = false
	m.mu.Unlock()
	for step := range slices.Chunk(waiting, stepGroups) {
		m.mu.Lock()
		m.clock.read()
		for _, g := range step {
			if g.queued = false; len(g.pending) > 0 {
				m.closeSlots(g, draining)
			}
			if len(g.pending) > 0 {
				m.groups.enqueue(g)
			}
		}
		m.mu.Unlock()
	}
	if waiting != nil {
		clear(waiting)
		m.mu.Lock()
		m.groups.spare = waiting[:0]
		m.mu.Unlock()
	}
}

// packParcels closes the outboxes to newer samples, and returns those that have something to send.
func (m *Merger) packParcels() []*lane {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, l := range m.lanes {
		if l.deserted {
			m.readdress(l)
		}
	}
	lanes := slices.Collect(maps.Values(m.lanes))
	return slices.DeleteFunc(lanes, func(l *lane) bool {
		if l.queued == 0 {
			l.parcels, l.failing = nil, false
			m.updateBlocked(l)
		}
		// Credentials that were refused are tried again once their sender has come back with them.
		if l.queued == 0 || l.refusedAt == l.sender.requests {
			return true
		}
		l.seal()
		m.noteReplica(l.replica).written.add(l.newest)
		m.past.sending = true
		return false
	})
}

func (l *lane) seal() {
	for _, items := range append(l.full, l.items) {
		if len(items) > 0 {
			l.parcels = append(l.parcels, parcel{items: items, buffer: items})
		}
	}
	l.full, l.items = nil, nil
}

// readdress moves the items of groups that have renewed their credentials to the front of their new outbox.
func (m *Merger) readdress(l *lane) {
	l.seal()
	l.deserted = false
	moved := map[*lane][]item{}
	for _, p := range l.parcels {
		for i, it := range p.items {
			if it.column == nil || it.column.group.lane == l {
				continue
			}
			to := it.column.group.lane
			moved[to] = append(moved[to], it)
			to.newest.note(it.timestamp, &m.clock)
			m.count(l, -1, -it.size())
			m.count(to, 1, it.size())
			p.items[i] = item{}
		}
	}
	for to, items := range moved {
		to.parcels = slices.Insert(to.parcels, 0, parcel{items: items, unsure: true})
	}
}

// deliver sends an outbox until it is empty, or the upstream takes no more.
func (m *Merger) deliver(ctx context.Context, c *courier, l *lane) {
	for len(l.parcels) > 0 {
		p := &l.parcels[0]
		m.mu.Lock()
		requests := l.sender.requests
		load := p.items[:requestLength(p.items)]
		c.begin(m.storage, l, load, p.unsure)
		m.mu.Unlock()

		answer := c.send(ctx)

		m.mu.Lock()
		m.count(l, -c.done, -c.doneBytes)
		m.tally.refused += uint64(c.refused)
		l.failing = answer.Retryable()
		if answer.Unauthorized() {
			l.refusedAt = requests
		}
		m.updateBlocked(l)
		complain := c.refused > 0 && m.tally.mayComplain(m.clock.tick)
		switch rest := p.items[len(load):]; {
		case !answer.OK():
			// Only these are in doubt, and they must go again without others.
			l.parcels = slices.Replace(l.parcels, 0, 1, parcel{items: load, unsure: p.unsure || l.failing}, parcel{items: rest, unsure: p.unsure})
		case len(rest) > 0:
			p.items = rest
		default:
			m.spare.give(p.buffer)
			l.parcels = slices.Delete(l.parcels, 0, 1)
		}
		m.mu.Unlock()
		if complain {
			m.log.Warn("The upstream refused merged samples", "samples", c.refused, "status", c.refusal)
		}
		if !answer.OK() {
			l.parcels = slices.DeleteFunc(l.parcels, func(p parcel) bool { return len(p.items) == 0 })
			return
		}
	}
}

// requestLength returns how many items go into one request.
func requestLength(items []item) int {
	bytes := 0
	for n := range items {
		if n == requestItems || bytes > requestBytes {
			return n
		}
		if it := &items[n]; it.column != nil {
			bytes += int(it.column.labelBytes) + it.size()
		}
	}
	return len(items)
}
