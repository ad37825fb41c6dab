package admission

import (
	"github.com/cardguard/cardguard/series"
)

// Decide gives a class to each of b's misses, charges the budgets of those that
// it admits, and journals that before it returns.
func (l *Ledger) Decide(b *Batch) {
	b.mayAdmit = true
	l.decide(b)
}

// decide reports whether it has left no miss undecided.
func (l *Ledger) decide(b *Batch) (done bool) {
	if len(b.Misses)+len(b.raised) == 0 {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.dropScratchLocked()
	done = true
	for kind := known; kind <= fleeting && (done || kind != fleeting); kind++ {
		for i := range b.Misses {
			if m := &b.Misses[i]; m.kind == kind && b.Classes[m.Entry] == nil {
				b.Classes[m.Entry] = l.decideLocked(b, m)
				done = done && b.Classes[m.Entry] != nil
			}
		}
	}
	for _, raised := range b.raised {
		l.journal.barrier(raised)
	}
	b.raised = nil
	b.Urgent = b.Urgent || l.journal.urgent
	l.flushJournalLocked()
	return done
}

func (l *Ledger) decideLocked(b *Batch, m *Miss) *Class {
	b.labels = b.Labels(b.labels[:0], m)
	o := offer{id: m.ID, labels: b.labels, batch: b, entry: m.Entry}
	if m.kind == known {
		if c := l.renewLocked(m, &o); c != nil {
			return c
		}
	}
	o.fleeting = m.kind == fleeting || m.kind == known && !b.hasLiveSample(m.Entry)
	o.notForwarded = m.kind != known && b.outputsAdded == l.outputs.added
	r := l.judgeLocked(&o)
	m.Counted = r.outcome != admitted && o.fleeting
	switch r.outcome {
	case admitted:
		if !b.mayAdmit && r.held == 0 && (r.firstLiveDemand() != nil || l.mayCoincide) {
			return nil
		}
		return l.admitLocked(&o, r)
	case passedUntracked:
		return l.passUntrackedLocked(&o, r)
	default:
		return l.refuseLocked(&o, r, m.wasRefused)
	}
}

// renewLocked stamps a flowing series whose plan still holds, and returns its
// class. It returns nil if the series must be planned again.
func (l *Ledger) renewLocked(m *Miss, o *offer) *Class {
	t, action := &l.sources, Route
	e := t.get(uint64(o.id))
	if e == 0 {
		t, action = &l.outputs, Forward
		e = t.get(uint64(o.id))
	}
	c := l.classes.of(e)
	if c == nil || c.Action != action {
		return nil
	}
	current := e.isCurrent(l.slice)
	if c.validFor != l.generation || c.recheck && !current ||
		action == Forward && c.metric.mixedUntil > l.slice && l.isMixedLocked(o.id, o.labels) {
		return nil
	}

	output, outputClass, labels := o.id, c, o.labels
	if action == Route {
		l.labels = c.Edit.Apply(l.labels[:0], labels)
		labels = l.labels
		output = l.outputID(o, labels)
		if outputClass = l.classes.of(l.outputs.get(uint64(output))); outputClass == nil {
			return nil
		}
		l.assignLocked(&l.sources, uint64(o.id), c)
		l.noteAlteredLocked(c.metric)
	}
	m.Counted = current
	l.assignLocked(&l.outputs, uint64(output), outputClass)
	if salt := outputClass.familySalt(); salt != 0 {
		l.renewFamilyLocked(o, output, labels, salt)
	}
	return c
}

// outputID is the id of an offered series under new labels. It is worked out as a
// difference, since a replica label past the cap is in the id but not in the labels.
func (l *Ledger) outputID(o *offer, labels series.Labels) series.ID {
	return o.id + l.Hasher.ID(labels) - l.Hasher.ID(o.labels)
}

// Withdraw takes back the places that Decide gave to b's new series, when the
// upstream turns out not to know the sender.
func (l *Ledger) Withdraw(b *Batch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range b.added {
		if a.was != nil {
			if l.classes.bySlot[a.was.slot] == a.was {
				l.assignLocked(a.table, a.id, a.was)
			}
			continue
		}
		l.removeLocked(a.table, a.id)
		if a.table.kind != 0 {
			l.journal.delete(a.table.kind, a.id)
		}
	}
	l.flushJournalLocked()
}

func (l *Ledger) removeLocked(t *table, id uint64) {
	old := t.delete(id)
	if t == &l.histograms.families {
		l.closeReservationLocked(id)
	} else {
		l.releaseLocked(old)
	}
}

// CountSamples adds b's samples to their metrics and rules, once the sender won't send them again.
func (l *Ledger) CountSamples(b *Batch) {
	class, samples, total := untracked, uint64(0), uint64(0)
	for i, c := range b.Classes {
		if c != class {
			class.countSamples(samples)
			class, samples, total = c, 0, total+samples
		}
		e := &b.Request.Entries[i]
		samples += uint64(e.Samples + e.Histograms)
	}
	class.countSamples(samples)
	l.total.samples.Add(total + samples)
}
