package admission

import (
	"errors"
	"fmt"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/rulestats"
	"github.com/cardguard/cardguard/internal/util/record"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

// ClockOf returns the tenant's clock at the time of a record.
func ClockOf(data []byte) (now float64, err error) {
	const maxClock = 1 << 50 // far beyond any real clock, and small enough to count in a float64
	r := record.NewReader(data)
	if now = r.Float(); r.Err() != nil || !(now >= 0 && now < maxClock) {
		return 0, errors.New("admission record has no valid clock")
	}
	return now, nil
}

// Load applies a record of Save or of the journal. Call it before the controller is
// used, with the records in order, and then call Loaded. What it restores keeps its
// places, and is planned again at its next sample.
func (c *Controller) Load(data []byte) error { return c.load(&c.loader, data) }

// Loaded ends loading, and sends every later change to journal, which may be nil.
// The journal is called in order, and under no lock that known series need. It must not keep the record.
func (c *Controller) Loaded(journal func(record []byte)) {
	c.change(func() {
		c.records.write, c.env.journal.off, c.rules.newUntil = journal, journal == nil, c.histograms.birthsUntil()
		c.groups.readAt = [...]float64{c.env.now, c.env.now, c.env.now, c.env.now}
		c.startCounting(c.loader.counted)
		c.loader = loader{}
	})
}

// loader reads one record after another, under the controller's lock.
type loader struct {
	c *Controller
	*record.Reader
	// now is the record's clock, and slice its slice.
	now   float64
	slice uint64
	// foreign is true for a record that comes from another guard, rather than from disk.
	foreign bool
	// counted has the limits that knew what flows.
	counted     []uint64
	definitions map[uint64]bool
	// classes and groups hold what the numbers of the controller that wrote the records stand for.
	classes map[uint64]*storedClass
	groups  map[uint64]*storedGroup
}

type storedGroup struct {
	groupDraft
	endingID uint64
	budgets  []storedCharge
}

type storedCharge struct {
	flags                  chargeFlags
	definition, key, value uint64
	by                     []string
}

type storedClass struct {
	flags uint64
	edit  *series.Edit
	group *storedGroup
	// class is this controller's, from its first use on. It may have been collected since.
	slot  uint32
	class Class
}

func (c *Controller) load(l *loader, data []byte) error {
	now, err := ClockOf(data)
	if err != nil {
		return err
	}
	c.advance(now)
	if l.classes == nil {
		l.classes, l.groups, l.definitions = map[uint64]*storedClass{}, map[uint64]*storedGroup{}, map[uint64]bool{}
	}
	l.c, l.Reader, l.now, l.slice = c, record.NewReader(data), now, uint64(now)/window.TicksPerSlice
	c.mu.Lock()
	defer c.mu.Unlock()
	// What follows from a record follows from it everywhere, and needs none of its own.
	defer func(journal encoder) { c.env.journal = journal }(c.env.journal)
	c.env.journal = encoder{off: true}
	for l.Float(); l.More(); {
		l.operation(l.Byte())
	}
	if err := l.Err(); err != nil {
		return fmt.Errorf("admission record: %w", err)
	}
	return nil
}

func (l *loader) operation(op byte) {
	switch op {
	case opClassV1:
		l.defineClassV1()
	case opGroup:
		l.defineGroup()
	case opClass:
		l.defineClass()
	case opPut:
		l.put()
	case opRenew:
		l.renew()
	case opDelete:
		l.delete()
	case opReserveV1:
		family := l.Word()
		l.reserve(family, defined(l, l.classes, l.Number()).group)
	case opReserve:
		family := l.Word()
		l.reserve(family, defined(l, l.groups, l.Number()))
	case opTarget:
		l.target()
	case opUp:
		l.up()
	case opInherited:
		l.inherited()
	case opUnsent:
		l.unsent()
	case opSent:
		l.c.index.takeUnsent(series.ID(l.Word()))
	case opEnding:
		l.ending()
	case opLoan:
		l.loan()
	case opCounted:
		l.counted = l.numbers()
	case opSurge:
		if b, surge := l.c.budgets.byKey[l.Word()], int32(l.Word()); b != nil {
			b.addSurge(int(surge) - b.surge)
		}
	case opFormerSeed:
		l.c.index.addFormerHasher(series.NewHasher(l.Word()))
		l.c.rules.epoch++ // it ends the cached refusals
	case opPart, opShapeKnown, opBarrier:
		l.applyHistogramOp(op)
	default:
		l.Fail(fmt.Errorf("unknown operation %d", op))
	}
}

func defined[T any](l *loader, all map[uint64]*T, number uint64) *T {
	if all[number] == nil {
		l.Fail(errors.New("a class or group is used before it is defined"))
		return new(T)
	}
	return all[number]
}

func (l *loader) texts() (texts []string) {
	for range l.Count(1) {
		texts = append(texts, l.Text())
	}
	return texts
}

func (l *loader) numbers() (numbers []uint64) {
	for range l.Count(1) {
		numbers = append(numbers, l.Number())
	}
	return numbers
}

func (l *loader) metric() series.Label {
	name := l.Text()
	return series.Label{Value: name, Term: l.c.env.Hasher.Term(series.NameLabel, name)}
}

func (l *loader) charge(flags chargeFlags) storedCharge {
	return storedCharge{flags &^ chargeUncounted, l.Word(), l.Word(), l.Word(), l.texts()}
}

func (l *loader) defineClassV1() {
	slot, c := l.Number(), &storedClass{flags: l.Number() & (classMerges | classShared), group: &storedGroup{}}
	c.group.metric, c.group.team.Term = l.metric(), unknownTeam.key
	for range l.Count(1) {
		flags, _ := chargeFlags(l.Number()), l.Text() // the rule's name
		c.group.budgets = append(c.group.budgets, l.charge(flags))
		l.countedAsOf1(c.group.budgets[len(c.group.budgets)-1].definition)
	}
	l.classes[slot] = c
}

// countedAsOf1 stands in for opCounted in format 1: a limit that has a budget there is not new.
func (l *loader) countedAsOf1(definition uint64) {
	if l.definitions[definition] {
		return
	}
	l.definitions[definition] = true
	for _, limit := range l.c.rules.limits {
		if rulestats.Definition(l.c.env.Hasher, limit) == definition {
			l.counted = append(l.counted, limit.ScopeDigest())
		}
	}
}

func (l *loader) defineGroup() {
	g := &storedGroup{}
	g.limits, g.team.Term, g.endingID = l.Word(), l.Word(), l.Word()
	l.groups[l.Number()] = g
	g.metric, g.team.Value = l.metric(), l.Text()
	for l.Byte() != 0 {
		g.budgets = append(g.budgets, l.charge(chargeFlags(l.Byte())))
	}
}

func (l *loader) defineClass() {
	slot, c := l.Number(), &storedClass{group: defined(l, l.groups, l.Number()), flags: l.Number()}
	if c.flags&classIsSource != 0 {
		c.edit = l.edit()
	}
	l.classes[slot] = c
}

func (l *loader) edit() *series.Edit {
	edit := &series.Edit{Remove: l.texts()}
	for range l.Count(2) {
		edit.Set = append(edit.Set, series.Label{Name: l.Text(), Value: l.Text(), Term: l.Word()})
	}
	return edit
}

// groupFor returns this controller's group for a stored one. Another guard may have other
// rewrites, so it names only the budgets and teams that are new here.
func (l *loader) groupFor(stored *storedGroup) *group {
	c, draft := l.c, stored.groupDraft
	for _, ch := range stored.budgets {
		isNew := c.budgets.byKey[ch.key] == nil
		b := c.budgets.ensure(ch.key, ch.definition, ch.flags&chargeOfValue != 0)
		if isNew || !l.foreign {
			c.budgets.name(b, ch.by)
		}
		draft.charges = append(draft.charges, charge{b, ch.value, ch.flags})
	}
	if stored.endingID != 0 {
		draft.ending = c.targets.ending(stored.endingID)
	}
	if l.foreign && c.rules.MayChange(c.env.TeamLabel) && c.groups.teams[draft.team.Term] != nil {
		draft.team.Value = ""
	}
	g := c.groups.intern(&draft)
	// Groups from disk wait for Loaded, by when it is known which targets have ended.
	if l.foreign && draft.limits != c.rules.limitsDigest {
		draft.charges = append(draft.charges, c.budgets.missingCharges(&c.rules, g)...)
		g = c.groups.intern(&draft)
	}
	return g
}

func (stored *storedClass) decision(h series.Hasher) Decision {
	d := Decision{
		Shared: stored.flags&classShared != 0, Folded: stored.flags&classFolded != 0, isOutput: stored.edit == nil,
		copies: stored.flags&classCopies != 0, sources: min(sourceCount(stored.flags>>classSourcesShift), severalSources),
	}
	if stored.flags&classMerges != 0 || !d.isOutput {
		d.Action = Merge
	}
	if !d.isOutput {
		d.Edit, d.EditID = stored.edit, h.EditID(stored.edit)
	}
	return d
}

// slotFor returns the slot of this controller's class for a stored one.
func (l *loader) slotFor(stored *storedClass) uint32 {
	c, classes := l.c, &l.c.index.classes
	if stored.slot == 0 || classes.bySlot[stored.slot] != stored.class {
		d, g := stored.decision(c.env.Hasher), l.groupFor(stored.group)
		if !l.foreign || d.Action == Merge {
			c.groups.noteAltered(g) // which series were refused is not stored
		}
		stored.slot = classes.intern(&d, g)
		stored.class = classes.bySlot[stored.slot]
	}
	return stored.slot
}

func (l *loader) table() *table {
	x, h, kind := &l.c.index, &l.c.histograms, tableKind(l.Byte())
	for _, t := range [...]*table{&x.outputs, &x.sources, &x.replicas, &x.inherited, &h.families, &h.births, &h.mixed} {
		if t.kind == kind {
			return t
		}
	}
	l.Fail(fmt.Errorf("unknown table %d", kind))
	return nil
}

func (l *loader) put() {
	t, id, e := l.table(), l.Word(), idtable.Entry(l.Number())&^idtable.Unsettled
	if e.Payload() == 0 {
		l.Fail(errors.New("an entry is empty"))
	}
	if l.Err() != nil {
		return
	}
	x, now := &l.c.index, l.c.env.slice
	old, age := t.Get(id), now-l.slice+e.Age(l.slice)
	if age >= t.Lifetime || old != 0 && old.Age(now) < age {
		return
	}
	if t != &x.outputs && t != &x.sources {
		t.Put(id, e)
		return
	}
	stored := defined(l, l.classes, uint64(e.Payload()))
	if l.Err() == nil && (stored.edit == nil) != (t == &x.outputs) {
		l.Fail(errors.New("a class is used in the wrong table"))
	}
	switch {
	case l.Err() != nil:
	case l.foreign:
		l.applyEntry(t, id, old, stored, now-age)
	default:
		x.place(t, id, idtable.NewEntry(l.slotFor(stored), now-age))
	}
}

func (l *loader) renew() {
	if t, id, now := l.table(), l.Word(), l.c.env.slice; l.Err() == nil {
		if old := t.Get(id); old != 0 && old.Age(now) > now-l.slice {
			t.Put(id, idtable.NewEntry(old.Payload(), l.slice))
		}
	}
}

func (l *loader) delete() {
	x, h := &l.c.index, &l.c.histograms
	switch t, id := l.table(), l.Word(); {
	case l.Err() != nil:
	case t == &h.families:
		h.end(id)
	case t == &x.outputs || t == &x.sources:
		x.remove(t, series.ID(id))
	default:
		t.Delete(id)
	}
}

func (l *loader) reserve(family uint64, stored *storedGroup) {
	h, shape, timestamp := &l.c.histograms, l.Word(), int64(l.Word())
	seen, parts, left := traits(l.Number()), int16(min(l.Number(), maxParts)), int(min(l.Number(), 2*maxParts))
	if l.Err() != nil || h.slice-l.slice >= idtable.ShortLifetime {
		return
	}
	r := h.reservations[family]
	if r == nil {
		r = h.reserve(family, h.shapes[shape], l.groupFor(stored), nil, timestamp, left)
		r.tick = uint32(l.now)
	}
	if parts < r.parts {
		left = min(left, int(r.left)) // the other guard had yet to hear of some parts
	}
	if parts > r.parts {
		r.sum = family // it is not known which they are, so the family is like no other
	}
	r.parts, r.scrapes.seen = max(r.parts, parts), r.scrapes.seen|seen
	h.setRoom(r, left)
	if r.isSpent() {
		h.close(family)
	}
}
