package merge

import (
	"slices"

	"github.com/cardguard/cardguard/internal/util/record"
	"github.com/cardguard/cardguard/series"
)

// A series whose labels a rule begins or ceases to change ends under its old ones. Left to
// linger there for PromQL's five minutes, it would count twice in a sum.

// end ends a source. g is the group of its old labels, or nil.
func (f *filler) end(b *Batch, s *Source, g *group) {
	if !s.hasSample {
		return
	}
	marker := series.Sample{Timestamp: b.firstTimestamp(s), Value: staleMarker}
	if i, found := slices.BinarySearchFunc(b.Sources, s.Entry, func(s Source, entry int) int { return s.Entry - entry }); found {
		// If another source has passed under the new labels at this very time, they have this one a millisecond later.
		if next := b.Sources[i].group; next != nil && !next.is(groupStarted) && next.cursor == marker.Timestamp {
			marker.Timestamp++
		}
	}
	o := f.index.outputs[s.output.Mixed()]
	if o != nil {
		// Its sender may have had other credentials a moment ago.
		for other := range o.all() {
			if other != g {
				f.endPart(other, b.Entries[s.Entry].Replica, &s.identity, marker.Timestamp)
			}
		}
	}
	if g != nil {
		// A group that was loaded needs the labels for its own stale marker.
		if s.group = g; g.rows.find(s.member) != nil {
			f.addColumn(b, s, false)
			f.endPart(g, g.key.replica, &s.identity, marker.Timestamp)
		}
		return
	}
	if p := f.passthroughs.get(b.keyOf(s).passthroughKey()); p != nil && !p.isFromBeforeACrash() {
		if p.fingerprint() != b.keyOf(s).fingerprint(s.member) {
			return // another series has those labels now
		}
		p.note(marker, false, p.sender, &f.clock)
	} else if o != nil {
		if o.groups != nil {
			return
		}
		marker.Timestamp = max(marker.Timestamp, o.floor+1)
		o.floor = marker.Timestamp
	}
	f.out.add(f.newSeries(b, s), marker.Timestamp, marker.Value, nil)
}

func (b *Batch) firstTimestamp(s *Source) int64 {
	if b.samples = b.Samples(b.samples[:0], s.Entry); len(b.samples) > 0 {
		return b.samples[0].Timestamp
	}
	return s.last.Timestamp
}

// endPart gives a source a stale marker, if the group has it.
func (t *tables) endPart(g *group, replica uint64, id *identity, timestamp int64) {
	r, column := g.rows.find(id.member), g.columns.find(id.part)
	if g.key.replica != replica || r == nil || column < 0 {
		return
	}
	g.movedAt = max(g.movedAt, timestamp)
	t.endRow(g, r, column, timestamp)
}

// endRow is for a source whose rises count elsewhere from now on.
func (t *tables) endRow(g *group, r *row, column int, timestamp int64) {
	r.flags |= rowLeft
	g.take(r, column, series.Sample{Timestamp: timestamp, Value: staleMarker}, nil, &t.clock)
	t.index.wait(g, &t.clock)
	t.index.recharge(g)
}

// RecordEnds is for sources that another guard merges. It returns a record for that guard's
// [Aggregator.ApplyEnds]: for each the words output, replica, member, part and timestamp.
func (a *Aggregator) RecordEnds(b *Batch, ended []Source) []byte {
	var w record.Writer
	for i := range ended {
		s := &ended[i]
		b.identify(a.hasher, s)
		if s.hasSample {
			for _, word := range [...]uint64{uint64(s.output), b.Entries[s.Entry].Replica, s.member, s.part, uint64(b.firstTimestamp(s))} {
				w.Word(word)
			}
		}
	}
	return w.Data()
}

// ApplyEnds ends the sources of such a record.
func (a *Aggregator) ApplyEnds(data []byte) error {
	a.lock()
	defer a.unlock()
	r := record.NewReader(data)
	for r.More() {
		output, replica, member, part, timestamp := series.ID(r.Word()), r.Word(), r.Word(), r.Word(), int64(r.Word())
		if o := a.index.outputs[output.Mixed()]; o != nil && r.Err() == nil {
			for g := range o.all() {
				a.endPart(g, replica, &identity{member: member, part: part}, timestamp)
			}
		}
	}
	return r.Err()
}
