package merge

import (
	"iter"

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
	// written holds the newest timestamps that the storage may have of a merged series.
	written newest
}

func (m *Merger) noteReplica(id uint64) *replica {
	r := m.replicas[id]
	if r == nil {
		r = &replica{written: nothingYet}
		m.replicas[id] = r
	}
	r.seen = m.clock.tick
	return r
}

func (m *Merger) noteWritten(replica uint64, timestamp int64) {
	m.noteReplica(replica).written.note(timestamp, &m.clock)
}

// newest holds the greatest of some timestamps, and apart from it that of those far in the future.
type newest struct{ present, ahead int64 }

var nothingYet = newest{never, never}

func (n *newest) note(timestamp int64, c *clock) {
	if c.isAhead(timestamp) {
		n.ahead = max(n.ahead, timestamp)
	} else {
		n.present = max(n.present, timestamp)
	}
}

func (n *newest) add(other newest) {
	n.present, n.ahead = max(n.present, other.present), max(n.ahead, other.ahead)
}

// floors yields them under their keys in [past.floors].
func (n newest) floors(replica uint64) iter.Seq2[uint64, int64] {
	return func(yield func(uint64, int64) bool) {
		_ = yield(replica, n.present) && yield(replica+aheadSalt, n.ahead)
	}
}

// laneKey holds what must not be mixed in a request.
type laneKey struct{ credentials, replica, cluster uint64 }

// lane is an outbox: merged samples that go upstream together, in order.
type lane struct {
	laneKey
	replicaLabels packedLabels
	sender        *sender
	// Oldest first: the parcels, which are guarded by Merger.flushing, the full requests, and the items.
	parcels []parcel
	full    [][]item
	items   []item
	// queued counts the items, those in parcels included, and bytes is what they hold.
	queued, bytes int
	// newest is of the timestamps that it has held.
	newest newest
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
	// buffer is what items lies in, if no other parcel does.
	buffer []item
}

// spareItems holds the buffers of delivered parcels, for the next ones.
type spareItems [][]item

const maxSpareItems = 4

// take returns nil if there is none, so that a small outbox stays small.
func (s *spareItems) take() (buffer []item) {
	if last := len(*s) - 1; last >= 0 {
		buffer, (*s)[last], *s = (*s)[last], nil, (*s)[:last]
	}
	return buffer
}

// give takes a buffer whose items are all zero.
func (s *spareItems) give(buffer []item) {
	if len(*s) < maxSpareItems && cap(buffer) > 0 {
		*s = append(*s, buffer[:0])
	}
}

func (m *Merger) laneOf(a *arrival) *lane {
	id := laneKey{credentials: a.credentials, replica: a.replica}
	if a.replica != 0 {
		id.cluster = m.hasher.Text(a.labels.Get(clusterLabel))
	}
	l := m.lanes[id]
	if l == nil {
		l = &lane{laneKey: id, newest: nothingYet, replicaLabels: pack(a.batch.Request.ReplicaLabels(nil, a.Entry))}
		m.lanes[id] = l
		m.memory.add(l.overhead())
	}
	l.sender, l.used = m.senders[a.credentials], m.clock.tick
	return l
}

func (l *lane) overhead() int { return sizeOf[lane]() + mapEntryBytes + len(l.replicaLabels) }

func (m *Merger) post(it item) {
	l := it.column.group.lane
	if len(l.items) == requestItems {
		l.full, l.items = append(l.full, l.items), nil
	}
	if l.items == nil {
		l.items = m.spare.take()
	}
	l.items = append(l.items, it)
	l.newest.note(it.timestamp, &m.clock)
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
