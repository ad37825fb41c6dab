package merge

import (
	"errors"
	"math"
	"slices"

	"github.com/prometheus/prometheus/model/value"

	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// Route is what becomes of a source's entry.
type Route uint8

// The routes.
const (
	// Pass is for a source that coincides with no other, and is forwarded at once.
	Pass Route = iota
	// Merge is for one that leaves the request, and goes into a merged series.
	Merge
	// Drop is for one that there is no memory for, and for quantiles that coincide.
	Drop
)

// Source is an entry that a rule changed, or that coincides with such an entry.
type Source struct {
	Entry int
	// Edit is empty or nil for an untouched series.
	Edit   *series.Edit
	EditID uint64
	// Rule is the last rewrite or fold that changed it.
	Rule string
	// Shared says that an untouched series has been flowing under the output's labels,
	// unseen by the merger. That series comes as a Source from now on.
	Shared bool
	// Route is set by [Merger.Route].
	Route Route
}

// Batch is the sources of one request. It can be used again after Commit or Abort,
// and its Request must not be released before then.
type Batch struct {
	Request *remotewrite.Request
	From    upstream.Sender
	Sources []Source

	number uint64
	keys   []uint64
	refs   []uint32
	merged []mergedSource
}

type mergedSource struct {
	source int32
	place  place
}

// Errors of [Merger.Route].
var (
	ErrFailing = errors.New("the upstream is not taking merged samples")
	ErrFull    = errors.New("too many merged samples are waiting for the upstream")
)

// Route sets each source's Route. An error calls for a 503, and for neither Commit nor Abort.
func (m *Merger) Route(b *Batch) error {
	b.number, b.merged = 0, b.merged[:0]
	if len(b.Sources) == 0 {
		return nil
	}
	b.keys = slices.Grow(b.keys[:0], len(b.Sources))[:len(b.Sources)]
	b.refs = slices.Grow(b.refs[:0], len(b.Sources))[:len(b.Sources)]
	for i := range b.Sources {
		entry := &b.Request.Entries[b.Sources[i].Entry]
		b.keys[i] = key(entry.ID+series.ID(b.Sources[i].EditID), entry.Replica, b.From.Credentials)
	}
	m.mu.Lock()
	err := m.route(b)
	m.past.sending, m.past.restored = m.past.sending || m.past.restored, false
	unwritten := len(m.past.unwritten) > 0 || m.past.sending
	m.mu.Unlock()
	if unwritten {
		m.writeJournal()
	}
	return err
}

func (m *Merger) route(b *Batch) error {
	m.clock.read()
	if !m.noteSender(b.From) {
		for i := range b.Sources {
			b.Sources[i].Route = Drop
			m.tally.noteDrop(m.clock.tick)
		}
		return nil
	}
	m.openIndex()
	// Unknown sources come first, so that of two that coincide in one request neither passes.
	resolved := m.lookUp(b)

	var blocked error
	passes, replica := false, uint64(0)
	for i := range b.Sources {
		source, r := &b.Sources[i], ref(b.refs[i])
		if resolved && r != 0 && !m.isCurrent(r) {
			r = m.resolve(b, i)
		}
		if id := b.Request.Entries[source.Entry].Replica; i == 0 || id != replica {
			replica = id
			m.noteReplica(id)
		}
		switch {
		case r == 0:
			source.Route = Drop
			m.tally.noteDrop(m.clock.tick)
		case r.isLink():
			l := m.index.links.at(r.number())
			l.seen, source.Route = m.clock.stamp(), Merge
			if l.unmergeable {
				source.Route = Drop
			}
			b.merged = append(b.merged, mergedSource{int32(i), l.place})
			if m.blockedLanes > 0 && blocked == nil {
				blocked = m.groups.list[l.group].lane.blocked
			}
		default:
			m.pass(m.index.lones.at(r.number()), b.Request, source.Entry)
			source.Route, passes = Pass, true
		}
	}
	m.batches++
	if blocked == nil && passes {
		b.number = m.batches
		m.passing = append(m.passing, b.number)
	}
	return blocked
}

// pass notes a lone source's newest sample. That needn't wait for the upstream's answer: the
// storage may have the sample after a failure too, and a merged series goes on from it either way.
func (m *Merger) pass(l *lone, request *remotewrite.Request, entry int) {
	l.seen = m.clock.stamp()
	m.scratch.samples = request.Samples(m.scratch.samples[:0], entry)
	for _, s := range m.scratch.samples {
		if l.advance(s.Timestamp, value.IsStaleNaN(s.Value)) {
			l.value, l.flags = s.Value, l.flags&^loneNative
		}
	}
	if request.Entries[entry].Histograms > 0 && l.advance(request.Timestamp(entry), request.OnlyStale(entry)) {
		l.flags |= loneNative
	}
	if l.is(loneIsPart) {
		family := m.index.lones.at(l.family())
		family.seen = l.seen
		if l.is(lonePassed) {
			family.advance(l.timestamp, l.is(loneEnded))
		}
	}
}

// advance reports whether a sample is the newest so far, and has a value.
func (l *lone) advance(timestamp int64, stale bool) bool {
	if l.is(lonePassed) && timestamp <= l.timestamp || timestamp <= never || timestamp > -never {
		return false
	}
	l.timestamp = timestamp
	if stale {
		l.flags |= lonePassed | loneEnded
	} else {
		l.flags = l.flags&^loneEnded | lonePassed | loneHasValue
	}
	return !stale
}

// Commit takes in the merged samples of a batch that the sender will not send again.
func (m *Merger) Commit(b *Batch) {
	if b.number == 0 && len(b.merged) == 0 {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.clock.read()
	m.land(b)
	ripe := m.scratch.groups[:0]
	for _, s := range b.merged {
		g := m.groups.at(s.place)
		if g == nil {
			if g, s.place = m.rejoin(b, int(s.source)); g == nil {
				continue
			}
		}
		m.take(g, s.place, b.Request, &b.Sources[s.source])
		if len(g.pending) >= int(g.checkAt) {
			g.checkAt, ripe = math.MaxInt32, append(ripe, g)
		}
	}
	for _, g := range ripe {
		m.closeSlots(g, false)
	}
	clear(ripe)
	m.scratch.groups, b.merged = ripe, b.merged[:0]
}

// Abort ends a batch that the sender may send again.
func (m *Merger) Abort(b *Batch) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.land(b)
	b.merged = b.merged[:0]
}

func (m *Merger) land(b *Batch) {
	if i, found := slices.BinarySearch(m.passing, b.number); found {
		m.passing = slices.Delete(m.passing, i, i+1)
	}
	b.number = 0
}

// IsMerged reports whether a source is merged with others, in any replica.
func (m *Merger) IsMerged(id series.ID, editID uint64) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for credentials := range m.senders {
		for replica := range m.replicas {
			r := ref(m.index.sources.Get(key(id+series.ID(editID), replica, credentials)))
			if r.isLink() && !m.clock.expired(m.index.seen(r)) {
				return true
			}
		}
	}
	return false
}
