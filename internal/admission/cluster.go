package admission

import (
	"slices"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/series"
)

// Guards in a cluster each hold the whole index, and apply one another's journals.
// That keeps budgets exact if only one guard at a time, having applied all
// that came before, gives out new places.

// Apply takes in a record that another guard journalled, or saved to stand alone.
func (c *Controller) Apply(data []byte) error { return c.load(&loader{foreign: true}, data) }

// NeedsLatest reports whether b holds a series that another guard may have
// admitted a moment ago. It is false if all are flowing or dropped by a rewrite.
func (b *Batch) NeedsLatest() bool {
	return b.hasRefusals || slices.ContainsFunc(b.Misses, func(m Miss) bool { return m.kind != knownSeries })
}

// NotFlowing lists, in order and before Decide, the entries for which NeedsLatest is true.
func (b *Batch) NotFlowing() (entries []int) {
	for i, c := range b.Classes {
		if c.exists() && c.Refused {
			entries = append(entries, i)
		}
	}
	for _, m := range b.Misses {
		if m.kind != knownSeries {
			entries = append(entries, m.Entry)
		}
	}
	slices.Sort(entries)
	return entries
}

// ReviewRefusals repeats LookUp if it refused a series, after Apply has changed the index.
func (c *Controller) ReviewRefusals(b *Batch) {
	if offered, raised, patience := b.Batch, b.raised, b.Patience; b.hasRefusals {
		b.Clear()
		b.raised, b.Patience = raised, patience
		c.lookUp(b, offered)
	}
}

// DecideWithoutAdmitting is Decide for the misses that need no new place in a budget, nor
// new labels that another guard may be giving to another series. It reports whether
// those were all. If not, call Decide for the rest.
func (c *Controller) DecideWithoutAdmitting(b *Batch) (done bool) { return c.decide(b, false) }

// applyEntry takes in that another guard forwarded a series in a slice.
func (l *loader) applyEntry(t *table, id uint64, old idtable.Entry, stored *storedClass, slice uint64) {
	c, x := l.c, &l.c.index
	own, theirs, slot := x.classes.of(old), stored.decision(c.env.Hasher), old.Payload()
	keep := own.exists() && own.knowsAsMuchAs(&theirs, stored.group.endingID, c.rules.since)
	if keep && old.Age(slice) == 0 {
		return
	}
	if !keep {
		slot = l.slotFor(stored)
	}
	if old == 0 {
		x.forgetRefusal(series.ID(id), series.ID(id))
	}
	if own.exists() && own.Action == Forward && theirs.Action == Merge {
		c.groups.recheckFamily(series.PartOfName(own.Metric()).Family)
	}
	// The series has its place, but this guard has yet to count it in that slice.
	x.place(t, id, idtable.NewEntry(slot, slice)|idtable.Unsettled)
	x.classes.bySlot[slot].group.notePeaks()
}

// knowsAsMuchAs reports whether this guard's class for a series can stay, given another guard's.
// Decisions from the epoch since on were made under this guard's present rules.
func (c Class) knowsAsMuchAs(theirs *Decision, theirEnding uint64, since uint32) bool {
	switch {
	case c.group.ending.idOrZero() != theirEnding:
		return false // the series has gone stale, or come back
	case c.Action == Merge && theirs.Action == Forward:
		return true // the other has yet to learn that it coincides
	case c.epoch < since, c.Action != theirs.Action, c.EditID != theirs.EditID:
		return false
	default:
		return c.sources >= theirs.sources && (c.Shared || !theirs.Shared)
	}
}

// applyHistogramOp takes in what another guard has learned of a histogram. That is left
// out when it comes from disk: a snapshot doesn't hold it, so it may be incomplete.
func (l *loader) applyHistogramOp(op byte) {
	h, key := &l.c.histograms, l.Word()
	switch op {
	case opPart:
		part, traits, family, timestamp := l.Word(), traits(l.Number()), l.Word(), int64(l.Word())
		if l.Err() != nil || !l.foreign {
			return
		}
		if s := h.ensureShape(key); s != nil {
			s.scattered = true
			h.see(s, part, traits, family, timestamp)
		}
	case opShapeKnown:
		if l.Err() == nil && l.foreign {
			h.shapeIsKnown(h.shapes[key], false)
		}
	case opBarrier:
		if timestamp := int64(l.Word()); l.Err() == nil && l.foreign {
			l.raise(key, timestamp)
		}
	}
}

// raise finds a barrier by its key, which is that of its shape or budget, or the next.
func (l *loader) raise(key uint64, timestamp int64) {
	for _, owner := range [...]uint64{key, key - establishedOffset} {
		var b *barriers
		if s := l.c.histograms.shapes[owner]; s != nil {
			b = &s.barriers
		} else if budget := l.c.budgets.byKey[owner]; budget != nil {
			b = &budget.barriers
		}
		if b != nil && owner == key {
			b.all.raise(timestamp)
		} else if b != nil {
			b.established.raise(timestamp)
		}
	}
}
