package admission

import (
	"encoding/binary"
	"math"
	"sync"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/util/record"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// A stored record is the tenant's clock followed by operations. Their numbers and
// fields are part of state.FormatVersion: to change one, add another.
const (
	// opClassV1 is opClass in format 1, without teams, sources and rollouts.
	opClassV1 = iota + 1
	// opPut has a table, an id and an entry, and opDelete a table and an id.
	opPut
	opDelete
	// opReserveV1 and opReserve hold a reservation as it now stands, in a group named by a class or directly.
	opReserveV1
	// opPart, opShapeKnown and opBarrier are only for other guards.
	opPart
	opShapeKnown
	opBarrier
	// opGroup and opClass define a group and a slot for the operations after them.
	opGroup
	opClass
	opReserve
	// opTarget, opEnding and opLoan hold those as they now stand.
	opTarget
	opEnding
	opLoan
	// opFormerSeed has the seed of ids in the inherited table.
	opFormerSeed
	// opSurge has a budget, and its surge.
	opSurge
	// opCounted has the digests of the limits that know what flows.
	opCounted
	// opRenew has a table and an id, whose entry gets a new stamp. It is only for the disk.
	opRenew
	// opUp follows opTarget, and has the address and the replicas from which its `up` comes, and what dry runs would refuse of it.
	opUp
	// opInherited has a budget, the places that it keeps for inherited series, and until when.
	opInherited
	// opUnsent has a series and its [Change], which the storage has yet to hear of. opSent has only the series.
	opUnsent
	opSent
)

// Flags of a stored class. Its count of sources comes after them.
const (
	classMerges = 1 << iota
	classShared
	classFolded
	classIsSource
	classCopies
	classSourcesShift = iota
)

// page is the working space for a record. Every request of a first scrape fills one, so pages are used again.
type page struct {
	record.Writer
	// The reader knows the classes whose slots have a bit in classes, and these groups.
	classes []uint64
	groups  map[*group]struct{}
}

var pages = sync.Pool{New: func() any { return &page{groups: map[*group]struct{}{}} }}

func (p *page) forgetDefinitions() {
	p.classes = p.classes[:0]
	clear(p.groups)
}

func (p *page) release() {
	p.Reset()
	p.forgetDefinitions()
	pages.Put(p)
}

// encoder builds records.
type encoder struct {
	// page is nil until it is needed.
	*page
	// These are written when the record is finished, as they then stand.
	reservations []*reservation
	targets      []*target
	loans        []*loan
	surges       []*budget
	// clockMoved asks for a record even if it holds nothing else.
	clockMoved bool
	// urgent is true if the record bears on the rest of the present scrape.
	urgent bool
	// An edit of before the epoch valuesSince may copy values that rewrites now remove, so only their terms are stored.
	valuesSince uint32
	hasher      series.Hasher
	// off is true while nothing is to be recorded.
	off bool
}

func (e *encoder) start() {
	if e.page == nil || e.Len() == 0 {
		e.startRecord()
	}
}

func (e *encoder) startRecord() {
	if e.page == nil {
		e.page = pages.Get().(*page)
	}
	e.Float(0) // complete puts the clock here
}

func (e *encoder) op(code byte, words ...uint64) {
	e.start()
	e.Byte(code)
	for _, word := range words {
		e.Word(word)
	}
}

func (e *encoder) numbers(numbers ...uint64) {
	for _, n := range numbers {
		e.Number(n)
	}
}

func (e *encoder) texts(texts []string) {
	e.Number(uint64(len(texts)))
	for _, text := range texts {
		e.Text(text)
	}
}

func (e *encoder) defineGroup(g *group) {
	e.start()
	if _, defined := e.groups[g]; !defined {
		e.groups[g] = struct{}{}
		e.group(g)
	}
}

func (e *encoder) group(g *group) {
	e.op(opGroup, g.limits, g.team.key, g.ending.idOrZero())
	e.Number(uint64(g.id))
	e.Text(g.metric.name)
	e.Text(*g.team.name.Load())
	for _, ch := range g.charges {
		if !ch.is(chargeUncounted) {
			e.Byte(1)
			e.Byte(byte(ch.flags))
			e.Word(ch.budget.definition)
			e.Word(ch.budget.key)
			e.Word(ch.value)
			e.texts(ch.budget.by)
		}
	}
	e.Byte(0)
}

func (e *encoder) defineClass(slot uint32, c Class) {
	if c.Action == Forward {
		e.group(c.group) // which hardly ever has another class
	} else {
		e.defineGroup(c.group)
	}
	e.op(opClass)
	e.numbers(uint64(slot), uint64(c.group.id), uint64(c.sources)<<classSourcesShift|
		bit(c.Action == Merge, classMerges)|bit(c.Shared, classShared)|bit(c.Folded, classFolded)|bit(!c.isOutput, classIsSource)|bit(c.copies, classCopies))
	if !c.isOutput {
		e.edit(c.Decision)
	}
}

func (e *encoder) edit(d *Decision) {
	e.texts(d.Edit.Remove)
	e.Number(uint64(len(d.Edit.Set)))
	for _, l := range d.Edit.Set {
		e.Text(l.Name)
		if !d.copies || d.epoch >= e.valuesSince || l.Name == series.NameLabel || l.Value == policy.Overflow {
			e.Text(l.Value)
		} else {
			e.Text("")
		}
		e.Word(e.hasher.TermOf(&l))
	}
}

func (e *encoder) put(kind tableKind, id uint64, entry idtable.Entry) {
	if kind != 0 && !e.off {
		e.start()
		e.Byte(opPut)
		e.Byte(byte(kind))
		e.Word(id)
		e.Number(uint64(entry &^ idtable.Unsettled))
	}
}

func (e *encoder) putClass(kind tableKind, id uint64, entry idtable.Entry, all *classes) {
	if e.off {
		return
	}
	e.start()
	slot := entry.Payload()
	word, bit := int(slot/64), uint64(1)<<(slot%64)
	if word >= len(e.classes) {
		e.classes = append(e.classes, make([]uint64, word+1-len(e.classes))...)
	}
	if e.classes[word]&bit == 0 {
		e.classes[word] |= bit
		e.defineClass(slot, all.bySlot[slot])
	}
	e.put(kind, id, entry)
}

func (e *encoder) renew(kind tableKind, id uint64) {
	if !e.off {
		e.op(opRenew)
		e.Byte(byte(kind))
		e.Word(id)
	}
}

func (e *encoder) delete(kind tableKind, id uint64) {
	if kind != 0 {
		e.op(opDelete)
		e.Byte(byte(kind))
		e.Word(id)
	}
}

// note lists an item for the end of the record, once.
func note[T any](e *encoder, list *[]T, item T, noted *bool) {
	if !*noted && !e.off {
		*list, *noted = append(*list, item), true
	}
}

func (e *encoder) noteReservation(r *reservation) {
	note(e, &e.reservations, r, &r.noted)
	e.urgent = true
}

func (e *encoder) noteLoan(l *loan) {
	note(e, &e.loans, l, &l.noted)
	e.urgent = true
}

func (e *encoder) noteTarget(t *target) { note(e, &e.targets, t, &t.noted) }

func (e *encoder) noteSurge(b *budget) { note(e, &e.surges, b, &b.noted) }

func (e *encoder) reservation(r *reservation) {
	var shape uint64
	if r.shape != nil {
		shape = r.shape.key
	}
	e.defineGroup(r.group)
	e.op(opReserve, r.family)
	e.Number(uint64(r.group.id))
	e.Word(shape)
	e.Word(uint64(r.scrapes.newest))
	e.numbers(uint64(r.scrapes.seen), uint64(r.parts), uint64(r.left))
}

func (e *encoder) counted(limits []uint64) {
	e.op(opCounted)
	e.Number(uint64(len(limits)))
	e.numbers(limits...)
}

func (e *encoder) part(s *shape, f *family) {
	e.op(opPart, s.key, f.part)
	e.Number(uint64(f.traits))
	e.Word(f.key())
	e.Word(uint64(f.timestamp))
	e.urgent = e.urgent || !f.flowing
}

func (e *encoder) shapeKnown(s *shape, urgent bool) {
	e.op(opShapeKnown, s.key)
	e.urgent = e.urgent || urgent
}

func (e *encoder) barrier(b *barrier) {
	e.op(opBarrier, b.key, uint64(b.timestamp.Load()))
	e.urgent = true
}

// complete ends the record on the page, and reports whether there is one.
func (e *encoder) complete(now float64) bool {
	for _, r := range e.reservations {
		e.reservation(r)
		r.noted = false
	}
	for _, t := range e.targets {
		e.target(t)
		t.noted = false
	}
	for _, l := range e.loans {
		e.loan(l)
		l.noted = false
	}
	for _, b := range e.surges {
		e.op(opSurge, b.key, uint64(b.surge))
		b.noted = false
	}
	if e.clockMoved {
		e.start()
	}
	e.reservations, e.targets, e.loans, e.surges = emptied(e.reservations), emptied(e.targets), emptied(e.loans), emptied(e.surges)
	e.clockMoved, e.urgent = false, false
	if e.page == nil || e.Len() == 0 {
		return false
	}
	binary.LittleEndian.PutUint64(e.Data(), math.Float64bits(now))
	return true
}

// emptied returns a list for reuse, unless it is unusually long.
func emptied[T any](list []T) []T {
	if clear(list); cap(list) > 2048 {
		return nil
	}
	return list[:0]
}

// finish passes on the record, if it holds anything, and makes the next stand alone.
func (e *encoder) finish(now float64, emit func(*page)) {
	if e.complete(now) && !e.off {
		emit(e.page)
		e.page = nil
	}
	e.releasePage()
}

func (e *encoder) releasePage() {
	if e.page != nil {
		e.release()
		e.page = nil
	}
}
