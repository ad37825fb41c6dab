package admission

import (
	"encoding/binary"
	"math"
	"slices"
	"sync"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/pace"
)

// A stored record is the tenant's clock followed by operations. Changing any of
// this needs a new state.FormatVersion and a migration.
const (
	// opClass defines a slot for the operations after it: flags, metric name and charges.
	opClass = iota + 1
	// opPut has a table, an id and an entry.
	opPut
	// opDelete has a table and an id.
	opDelete
	// opReserve has a family, a slot, a shape, a timestamp, the traits and number
	// of the parts so far, and the room that is left.
	opReserve

	// What follows is only for other guards. opPart has a shape, a part and its
	// traits, and the shape's probe with the timestamp of its first scrape.
	opPart
	// opShapeKnown has a shape.
	opShapeKnown
	// opBarrier has a shape or a budget, and a timestamp.
	opBarrier
)

// Flags of a stored class, and of its charges.
const (
	flagRoute = 1 << iota
	flagShared
)

const (
	flagValues = 1 << iota
	flagReserves
)

// encoder builds records.
type encoder struct {
	record []byte
	buffer *[]byte
	// defined has, by slot, the classes that the reader knows, and slots lists those slots.
	defined      []*Class
	slots        []uint32
	reservations []*reservation
	// urgent is true if the record bears on the rest of the present scrape.
	urgent bool
}

const headerBytes = 8

func (e *encoder) op(code byte) {
	if e.buffer == nil {
		e.buffer = recordBuffers.Get().(*[]byte)
		e.record = slices.Grow((*e.buffer)[:0], headerBytes)[:headerBytes]
	}
	e.record = append(e.record, code)
}

func (e *encoder) number(n uint64) { e.record = binary.AppendUvarint(e.record, n) }

func (e *encoder) word(w uint64) { e.record = binary.LittleEndian.AppendUint64(e.record, w) }

func (e *encoder) text(s string) {
	e.number(uint64(len(s)))
	e.record = append(e.record, s...)
}

func flag(set bool, bit uint64) uint64 {
	if set {
		return bit
	}
	return 0
}

func (e *encoder) define(c *Class) {
	if missing := int(c.slot) + 1 - len(e.defined); missing > 0 {
		e.defined = append(e.defined, make([]*Class, missing)...)
	}
	if e.defined[c.slot] == c {
		return
	}
	e.defined[c.slot], e.slots = c, append(e.slots, c.slot)
	e.op(opClass)
	e.number(uint64(c.slot))
	e.number(flag(c.Action == Route, flagRoute) | flag(c.Shared, flagShared))
	e.text(c.metric.name)
	e.number(uint64(len(c.charges)))
	for _, ch := range c.charges {
		b := ch.budget
		e.number(flag(b.values != nil, flagValues) | flag(ch.reserves, flagReserves))
		e.text(b.rule)
		e.word(b.definition)
		e.word(b.key)
		e.word(ch.value)
		e.number(uint64(len(b.by)))
		for _, value := range b.by {
			e.text(value)
		}
	}
}

// forgetClasses makes the next record stand alone.
func (e *encoder) forgetClasses() {
	for _, slot := range e.slots {
		e.defined[slot] = nil
	}
	e.slots = e.slots[:0]
}

func (e *encoder) put(kind tableKind, id uint64, value entry) {
	e.op(opPut)
	e.record = append(e.record, byte(kind))
	e.word(id)
	e.number(uint64(value &^ seenElsewhere))
}

func (e *encoder) putOutput(id uint64, value entry, c *Class) {
	e.define(c)
	e.put(outputsTable, id, value)
}

func (e *encoder) delete(kind tableKind, id uint64) {
	e.op(opDelete)
	e.record = append(e.record, byte(kind))
	e.word(id)
}

// noteReservation has the reservation written, as it then stands, with the next record.
func (e *encoder) noteReservation(r *reservation) {
	if n := len(e.reservations); n == 0 || e.reservations[n-1] != r {
		e.reservations, e.urgent = append(e.reservations, r), true
	}
}

func (e *encoder) reservation(r *reservation) {
	var shapeKey uint64
	if r.shape != nil {
		shapeKey = r.shape.barrier.key
	}
	e.define(r.class)
	e.op(opReserve)
	e.word(r.family)
	e.number(uint64(r.class.slot))
	e.word(shapeKey)
	e.word(uint64(r.scrapes.newest))
	e.number(uint64(r.scrapes.seen))
	e.number(uint64(r.parts))
	e.number(uint64(r.left))
}

func (e *encoder) part(s *shape, part uint64, traits traits) {
	e.op(opPart)
	e.word(s.barrier.key)
	e.word(part)
	e.number(uint64(traits))
	e.word(s.probe)
	e.word(uint64(s.scrapes.newest))
	e.urgent = true
}

func (e *encoder) shapeKnown(s *shape) {
	e.op(opShapeKnown)
	e.word(s.barrier.key)
	e.urgent = true
}

func (e *encoder) barrier(b *barrier) {
	e.op(opBarrier)
	e.word(b.key)
	e.word(uint64(b.timestamp.Load()))
	e.urgent = true
}

// flush passes on the record, if it holds anything.
func (e *encoder) flush(now float64, emit func([]byte)) {
	for _, r := range e.reservations {
		e.reservation(r)
	}
	e.urgent = false
	clear(e.reservations)
	e.reservations = e.reservations[:0]
	if e.buffer == nil {
		return
	}
	binary.LittleEndian.PutUint64(e.record, math.Float64bits(now))
	if emit != nil {
		emit(e.record)
	}
	*e.buffer = e.record
	recordBuffers.Put(e.buffer)
	e.record, e.buffer = nil, nil
}

// recordBuffers are shared, since a thousand tenants would each keep a large one.
var recordBuffers = sync.Pool{New: func() any { return new([]byte) }}

func (l *Ledger) flushJournalLocked() {
	l.journal.flush(l.now, l.Journal)
	l.journal.forgetClasses()
}

func clockRecord(now float64) []byte {
	return binary.LittleEndian.AppendUint64(nil, math.Float64bits(now))
}

// Save emits records from which Load rebuilds the ledger, if the journal's records
// since the start of Save follow them. Writes go on meanwhile. Records that
// standAlone are larger, but may be mixed with those of other guards.
func (l *Ledger) Save(standAlone bool, emit func(record []byte)) {
	var e encoder
	emit(clockRecord(l.Now()))
	if !standAlone {
		l.saveClasses(&e, emit)
	}
	for shard := range idtable.Shards {
		pace.Yield()
		l.mu.RLock()
		for id, value := range l.outputs.ids.Shard(shard) {
			e.putOutput(id, entry(value), l.classes.of(entry(value)))
		}
		for _, t := range [...]*table{&l.histograms.families, &l.replicas} {
			for id, value := range t.ids.Shard(shard) {
				e.put(t.kind, id, entry(value))
			}
		}
		now := l.now
		l.mu.RUnlock()
		e.flush(now, emit)
		if standAlone {
			e.forgetClasses()
		}
	}

	var last []byte
	l.mu.RLock()
	for _, r := range l.histograms.reservations {
		if r.left > 0 {
			e.noteReservation(r)
		}
	}
	e.flush(l.now, func(record []byte) { last = slices.Clone(record) })
	l.mu.RUnlock()
	if last != nil {
		emit(last)
	}
}

// saveClasses defines the classes a few at a time. Left to the first shards, whose
// series have most of them, they would make records of many megabytes.
func (l *Ledger) saveClasses(e *encoder, emit func(record []byte)) {
	const atOnce = 1024
	for from, more := 0, true; more; from += atOnce {
		pace.Yield()
		l.mu.RLock()
		rest := l.classes.bySlot[from:]
		for _, c := range rest[:min(atOnce, len(rest))] {
			if c != nil && c.isOutput && c.series > 0 {
				e.define(c)
			}
		}
		now := l.now
		more = len(rest) > atOnce
		l.mu.RUnlock()
		e.flush(now, emit)
	}
}
