package admission

import (
	"errors"
	"fmt"

	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

// Load applies a record of Save or of the journal. Call it before the ledger is
// used, with the records in order, and then call Loaded. What it restores keeps its
// places, and is planned again at its next sample.
func (l *Ledger) Load(record []byte) error { return l.apply(&l.loader, record) }

// Loaded ends loading, and sends every later change to journal, which may be nil.
func (l *Ledger) Loaded(journal func(record []byte)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.loader, l.Journal, l.rulesNewUntil = decoder{}, journal, l.slice+shortLifetime
	l.total.marks = newMarks(l.now)
	for _, m := range l.metrics {
		m.marks = l.total.marks
	}
}

func (l *Ledger) apply(d *decoder, record []byte) error {
	now, err := ClockOf(record)
	if err != nil {
		return err
	}
	l.Advance(now)
	d.data, d.err, d.slice = record[headerBytes:], nil, uint64(now)/window.TicksPerSlice

	l.mu.Lock()
	defer l.mu.Unlock()
	for len(d.data) > 0 {
		switch op := d.bytes(1)[0]; op {
		case opClass:
			d.defineClass()
		case opPut:
			l.loadPutLocked(d)
		case opDelete:
			if t, id := l.storedTable(d), d.word(); d.err == nil {
				l.removeLocked(t, id)
			}
		case opReserve:
			l.loadReservationLocked(d)
		case opPart:
			l.applyPartLocked(d)
		case opShapeKnown:
			l.applyShapeKnownLocked(d)
		case opBarrier:
			l.applyBarrierLocked(d)
		default:
			d.fail(fmt.Errorf("admission record has the unknown operation %d", op))
		}
	}
	// What follows from a record follows from it everywhere, and needs none of its own.
	l.journal.flush(now, nil)
	l.journal.forgetClasses()
	return d.err
}

func (l *Ledger) storedTable(d *decoder) *table {
	switch kind := tableKind(d.bytes(1)[0]); kind {
	case outputsTable:
		return &l.outputs
	case familiesTable:
		return &l.histograms.families
	case replicasTable:
		return &l.replicas
	case birthsTable:
		return &l.histograms.births
	default:
		d.fail(fmt.Errorf("admission record names the unknown table %d", kind))
		return nil
	}
}

// classForLocked returns this ledger's class for a stored one.
func (l *Ledger) classForLocked(stored *storedClass, foreign bool) *Class {
	if c := stored.class; c != nil && l.classes.bySlot[c.slot] == c {
		return c
	}
	k := &l.key
	k.reset(stored.action(), 0, l.ensureMetricLocked(series.Labels{{Name: series.NameLabel, Value: stored.metric}}, l.Series))
	k.isOutput, k.Shared = true, stored.flags&flagShared != 0
	for _, ch := range stored.charges {
		b, isNew := l.budgets[ch.key], l.budgets[ch.key] == nil
		if isNew {
			b = l.newBudgetLocked(ch.key, ch.rule, ch.definition, ch.flags&flagValues != 0)
		}
		if isNew || !foreign {
			l.nameBudgetLocked(b, ch.by)
		}
		k.charges = append(k.charges, charge{budget: b, value: ch.value, reserves: ch.flags&flagReserves != 0})
	}
	if !foreign || k.Action == Route {
		// Which of its series were refused is not stored.
		l.noteAlteredLocked(k.metric)
	}
	stored.class = l.internLocked()
	if stored.class.series == 0 {
		l.chargeByNameLocked(stored.class)
	}
	return stored.class
}

func (l *Ledger) loadPutLocked(d *decoder) {
	t, id, e := l.storedTable(d), d.word(), entry(d.number())&^seenElsewhere
	if e.payload() == 0 {
		d.fail(errors.New("admission record has an empty entry"))
	}
	if d.err != nil {
		return
	}
	old, age := t.get(id), l.slice-d.slice+e.age(d.slice)
	if age >= t.lifetime || old != 0 && old.age(l.slice) < age {
		return
	}
	if t != &l.outputs {
		t.put(id, e)
		return
	}
	switch stored := d.class(uint64(e.payload())); {
	case stored == nil:
	case d.foreign:
		l.applyOutputLocked(id, old, stored, l.slice-age)
	default:
		l.placeLocked(t, id, newEntry(l.classForLocked(stored, false).slot, l.slice-age))
	}
}

func (l *Ledger) loadReservationLocked(d *decoder) {
	family, stored, shapeKey, timestamp := d.word(), d.class(d.number()), d.word(), int64(d.word())
	seen, parts, left := traits(d.number()), int(min(d.number(), maxParts)), int(min(d.number(), 2*maxParts))
	if d.err != nil || l.slice-d.slice >= shortLifetime {
		return
	}
	r := l.histograms.reservations[family]
	if r == nil {
		l.reserveLocked(family, l.histograms.shapes[shapeKey], l.classForLocked(stored, d.foreign), timestamp, left)
		r = l.histograms.reservations[family]
		r.slice = uint32(d.slice)
	}
	r.parts, r.scrapes.seen = max(r.parts, int16(parts)), r.scrapes.seen|seen
	l.returnRoomLocked(r, left)
}
