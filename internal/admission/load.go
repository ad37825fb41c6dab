package admission

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/cardguard/cardguard/series"
)

var errCutShort = errors.New("admission record is cut short")

// maxClock is far beyond any real clock, and small enough to count in a float64.
const maxClock = 1 << 50

// decoder reads one record after another.
type decoder struct {
	data []byte
	err  error
	// classes maps the slots of the ledger that wrote the records to this one's classes.
	classes map[uint64]*Class
}

func (d *decoder) bytes(n uint64) []byte {
	if n > uint64(len(d.data)) {
		d.data, d.err = nil, errCutShort
		return make([]byte, 8)
	}
	taken := d.data[:n]
	d.data = d.data[n:]
	return taken
}

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.data)
	if size <= 0 {
		d.data, d.err = nil, errCutShort
		return 0
	}
	d.data = d.data[size:]
	return n
}

func (d *decoder) word() uint64 { return binary.LittleEndian.Uint64(d.bytes(8)) }

func (d *decoder) text() string { return string(d.bytes(d.number())) }

// Load applies a record of Save or of the journal. Call it before the ledger is
// used, with the records in order, and then call Loaded. What it restores keeps its
// places, and is planned again at its next sample.
func (l *Ledger) Load(record []byte) error {
	d := &l.loader
	if d.classes == nil {
		d.classes = map[uint64]*Class{}
	}
	d.data, d.err = record, nil
	now := math.Float64frombits(d.word())
	if d.err != nil || !(now >= 0 && now < maxClock) {
		return errors.New("admission record has no valid clock")
	}
	l.Advance(now)

	l.mu.Lock()
	defer l.mu.Unlock()
	for len(d.data) > 0 && d.err == nil {
		switch op := d.bytes(1)[0]; op {
		case opClass:
			l.loadClassLocked(d)
		case opPut:
			l.loadPutLocked(d)
		case opDelete:
			if t, id := l.storedTable(d), d.word(); d.err == nil {
				l.removeLocked(t, id)
			}
		case opReserve:
			l.loadReservationLocked(d)
		default:
			d.err = fmt.Errorf("admission record has the unknown operation %d", op)
		}
	}
	l.flushJournalLocked()
	return d.err
}

// Loaded ends loading, and sends every later change to journal, which may be nil.
func (l *Ledger) Loaded(journal func(record []byte)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.loader, l.Journal = decoder{}, journal
	l.total.marks = newMarks(l.now)
	for _, m := range l.metrics {
		m.marks = l.total.marks
	}
}

func (l *Ledger) storedTable(d *decoder) *table {
	switch kind := tableKind(d.bytes(1)[0]); kind {
	case outputsTable:
		return &l.outputs
	case familiesTable:
		return &l.histograms.families
	case replicasTable:
		return &l.replicas
	default:
		d.err = fmt.Errorf("admission record names the unknown table %d", kind)
		return nil
	}
}

func (l *Ledger) loadClassLocked(d *decoder) {
	type storedCharge struct {
		flags, definition, value uint64
		rule                     string
		by                       []string
	}
	slot, flags, name := d.number(), d.number(), d.text()
	var charges []storedCharge
	for n := d.number(); n > 0 && d.err == nil; n-- {
		ch := storedCharge{flags: d.number(), rule: d.text(), definition: d.word(), value: d.word()}
		for n := d.number(); n > 0 && d.err == nil; n-- {
			ch.by = append(ch.by, d.text())
		}
		charges = append(charges, ch)
	}
	if d.err != nil {
		return
	}

	action := Forward
	if flags&flagRoute != 0 {
		action = Route
	}
	k := &l.key
	k.reset(action, 0, l.ensureMetricLocked(series.Labels{{Name: series.NameLabel, Value: name}}, l.Series))
	k.isOutput, k.Shared = true, flags&flagShared != 0
	for _, ch := range charges {
		b := l.ensureBudgetLocked(ch.rule, ch.definition, ch.by, ch.flags&flagValues != 0)
		k.charges = append(k.charges, charge{budget: b, value: ch.value, reserves: ch.flags&flagReserves != 0})
	}
	// Which of its series were refused is not stored.
	l.noteAlteredLocked(k.metric)
	d.classes[slot] = l.internLocked(l.Series)
}

// loadedClassLocked returns the class that the records put in a slot.
func (l *Ledger) loadedClassLocked(d *decoder, slot uint64) *Class {
	c := d.classes[slot]
	if c == nil || l.classes.bySlot[c.slot] != c {
		d.err = fmt.Errorf("admission record uses class %d before defining it", slot)
		return nil
	}
	return c
}

func (l *Ledger) loadPutLocked(d *decoder) {
	t, id, e := l.storedTable(d), d.word(), entry(d.number())
	switch {
	case d.err != nil:
	case e.payload() == 0:
		d.err = errors.New("admission record has an empty entry")
	case t != &l.outputs:
		t.put(id, e)
	default:
		if c := l.loadedClassLocked(d, uint64(e.payload())); c != nil {
			l.placeLocked(t, id, newEntry(c.slot, uint64(e)))
		}
	}
}

func (l *Ledger) loadReservationLocked(d *decoder) {
	family, slot, timestamp, left := d.word(), d.number(), int64(d.word()), d.number()
	switch {
	case d.err != nil:
	case left == 0:
		l.closeReservationLocked(family)
	default:
		if c := l.loadedClassLocked(d, slot); c != nil {
			l.reserveLocked(family, nil, c, timestamp, int(min(left, 2*maxParts)))
		}
	}
}
