package merge

import (
	"github.com/cardguard/cardguard/internal/upstream"
)

const (
	// requestItems and requestBytes bound a request of merged samples.
	requestItems = 2000
	requestBytes = 2 << 20
	// outboxItems is the length at which an outbox is full, if memory lasts that long.
	outboxItems = 1 << 20
	// clusterLabel is the label by which Mimir and Cortex tell pairs of replicas apart.
	clusterLabel = "cluster"
)

// sender is a set of passed-on credentials. It is never saved.
type sender struct {
	from upstream.Sender
	// born and heard are beats.
	born, heard uint32
	requests    uint64
	bytes       int
}

// noteSender fails for new credentials that there is no memory for.
func (m *Merger) noteSender(from upstream.Sender) bool {
	bytes := sizeOf[sender]() + mapEntryBytes
	for name, values := range from.Header {
		for _, value := range values {
			bytes += 3*mapEntryBytes + len(name) + len(value)
		}
	}
	s := m.senders[from.Credentials]
	if s == nil {
		if !m.memory.hasRoom(bytes) {
			return false
		}
		s = &sender{born: m.clock.beat}
		m.senders[from.Credentials] = s
	}
	m.memory.set(&s.bytes, bytes)
	s.from, s.heard = from, m.clock.beat
	s.requests++
	return true
}

// replica is one value of the replica labels, or their absence.
type replica struct {
	seen uint32
	// written is the newest timestamp that the storage may have of a merged series.
	written int64
}

func (m *Merger) noteReplica(id uint64) *replica {
	r := m.replicas[id]
	if r == nil {
		r = &replica{written: never}
		m.replicas[id] = r
	}
	r.seen = m.clock.tick
	return r
}

func (r *replica) wrote(timestamp int64) { r.written = max(r.written, timestamp) }

// laneKey holds what must not be mixed in a request.
type laneKey struct{ credentials, replica, cluster uint64 }

// lane is an outbox: merged samples that go upstream together, in order.
type lane struct {
	laneKey
	replicaLabels packedLabels
	sender        *sender
	// items are the newest. They follow the parcels, which are guarded by Merger.flushing.
	items   []item
	parcels []parcel
	// queued counts the items, those in parcels included, and bytes is what they hold.
	queued, bytes int
	// newest is the greatest timestamp that it has held.
	newest int64
	// blocked is why its sources get a 503.
	blocked error
	failing bool
	// refusedAt is the sender's count of requests when its credentials were last refused.
	refusedAt uint64
	// deserted says that some items belong to groups which have moved to renewed credentials.
	deserted bool
	used     uint32
}

// item is a merged sample.
type item struct {
	// column is nil once the item has been dealt with.
	column    *column
	timestamp int64
	value     float64
	extra     *itemExtra
}

func (it *item) size() int { return sizeOf[item]() + it.extra.size() }

// parcel is items that are being sent, and that newer ones must not join.
type parcel struct {
	items []item
	// unsure says that the storage may have some of them already.
	unsure bool
}

func (m *Merger) laneOf(a *arrival) *lane {
	id := laneKey{credentials: a.credentials, replica: a.replica}
	if a.replica != 0 {
		id.cluster = m.hasher.Text(a.labels.Get(clusterLabel))
	}
	l := m.lanes[id]
	if l == nil {
		l = &lane{laneKey: id, newest: never, replicaLabels: pack(a.batch.Request.ReplicaLabels(nil, a.Entry))}
		m.lanes[id] = l
		m.memory.add(l.overhead())
	}
	l.sender, l.used = m.senders[a.credentials], m.clock.tick
	return l
}

func (l *lane) overhead() int { return sizeOf[lane]() + mapEntryBytes + len(l.replicaLabels) }

func (m *Merger) post(it item) {
	l := it.column.group.lane
	l.items, l.newest = append(l.items, it), max(l.newest, it.timestamp)
	m.count(l, 1, it.size())
	if l.queued%requestItems == 0 {
		m.updateBlocked(l)
		m.groups.hurried = true
		select {
		case m.due <- struct{}{}:
		default:
		}
	}
}

// count changes what an outbox holds.
func (m *Merger) count(l *lane, items, bytes int) {
	l.queued += items
	m.memory.set(&l.bytes, l.bytes+bytes)
}

func (m *Merger) updateBlocked(l *lane) {
	switch {
	case l.failing && l.queued > 0:
		m.setBlocked(l, ErrFailing)
	case l.queued >= outboxItems, l.queued >= 8*requestItems && !m.memory.hasRoom(0):
		m.setBlocked(l, ErrFull)
	default:
		m.setBlocked(l, nil)
	}
}

func (m *Merger) setBlocked(l *lane, why error) {
	if l.blocked != nil {
		m.blockedLanes--
	}
	if l.blocked = why; why != nil {
		m.blockedLanes++
	}
}

// Due receives when there is enough to send that Flush should not wait for its turn.
func (m *Merger) Due() <-chan struct{} { return m.due }
