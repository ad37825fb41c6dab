package admission

import "slices"

import "github.com/cardguard/cardguard/series"

// Guards in a cluster each hold the whole ledger, and apply one another's journals.
// That keeps budgets exact if only one guard at a time, having applied all
// that came before, gives out new places.

// Apply takes in a record that another guard journalled, or saved to stand alone.
func (l *Ledger) Apply(record []byte) error { return l.apply(&decoder{foreign: true}, record) }

// NeedsLatest reports whether b holds a series that another guard may have
// admitted a moment ago. It is false if all are flowing or dropped by a rewrite.
func (b *Batch) NeedsLatest() bool {
	for i := range b.Misses {
		if b.Misses[i].kind != known {
			return true
		}
	}
	return b.hasRefusals
}

// NotFlowing lists, in order and before Decide, the entries for which NeedsLatest is true.
func (b *Batch) NotFlowing() (entries []int) {
	for i, c := range b.Classes {
		if c != nil && c != discarded && c.Action == Drop && !c.AllHidden {
			entries = append(entries, i)
		}
	}
	for i := range b.Misses {
		if b.Misses[i].kind != known {
			entries = append(entries, b.Misses[i].Entry)
		}
	}
	slices.Sort(entries)
	return entries
}

// ReviewRefusals repeats LookUp if it refused a series, after Apply has changed the ledger.
func (l *Ledger) ReviewRefusals(b *Batch) {
	if !b.hasRefusals {
		return
	}
	req, raised := b.Request, b.raised
	b.Clear()
	b.raised = raised
	l.lookUp(b, req)
}

// DecideWithoutAdmitting is Decide for the misses that need no new place in a
// budget, nor new labels that another guard may be giving to another series. It reports whether those were all. If not, call Decide for the rest.
func (l *Ledger) DecideWithoutAdmitting(b *Batch) (done bool) { return l.decide(b) }

// applyOutputLocked takes in that another guard forwarded a series in a slice.
func (l *Ledger) applyOutputLocked(id uint64, old entry, stored *storedClass, slice uint64) {
	c := l.classes.of(old)
	// This guard's own plan holds, unless the other knows that the series coincides with a rewritten one.
	keep := c != nil && (c.Action == stored.action() && c.validFor == l.generation || c.Action == Route && stored.action() == Forward)
	if keep && old.age(slice) == 0 {
		return
	}
	if !keep {
		c = l.classForLocked(stored, true)
	}
	if old == 0 {
		l.forgetVerdictLocked(id, c)
	}
	l.placeLocked(&l.outputs, id, newEntry(c.slot, slice)|seenElsewhere)
}

// forgetVerdictLocked drops what this guard decided about a series that another has admitted into class c.
func (l *Ledger) forgetVerdictLocked(id uint64, c *Class) {
	l.forgetRefusalLocked(id, series.ID(id))
	if source := l.classes.of(l.sources.get(id)); source != nil && source.folded {
		l.releaseLocked(l.sources.delete(id))
	}
	for _, ch := range c.charges {
		if ch.budget.refusedAt > 0 {
			ch.budget.refusedAt = 0
			l.refusalEpoch++
		}
	}
}

// What another guard has learned of a histogram is left out when it comes from
// disk: a snapshot doesn't hold it, so it may be incomplete.

func (l *Ledger) applyPartLocked(d *decoder) {
	key, part, traits, probe, timestamp := d.word(), d.word(), traits(d.number()), d.word(), int64(d.word())
	if d.err != nil || !d.foreign {
		return
	}
	if s := l.ensureShapeLocked(key); s != nil {
		s.watch(probe, timestamp)
		l.stampPartLocked(s, part, traits)
	}
}

func (l *Ledger) applyShapeKnownLocked(d *decoder) {
	if key := d.word(); d.err == nil && d.foreign {
		l.shapeIsKnownLocked(l.histograms.shapes[key])
	}
}

func (l *Ledger) applyBarrierLocked(d *decoder) {
	key, timestamp := d.word(), int64(d.word())
	if d.err != nil || !d.foreign {
		return
	}
	if s := l.histograms.shapes[key]; s != nil {
		s.barrier.raise(timestamp)
	} else if b := l.budgets[key]; b != nil {
		b.barrier.raise(timestamp)
	}
}
