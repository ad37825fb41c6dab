package admission

import (
	"slices"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/memory"
)

// Class is what a set of series have in common. Its exported fields never change.
// There is one for about every fifty series, so it is kept to a cache line.
type Class struct {
	*Treatment
	metric  *metric
	charges []charge

	key  uint64
	slot uint32
	// A class is kept while series or reservations have it.
	series, reservations int32
}

// Classes of series that leave no trace.
var (
	untracked = &Class{Treatment: &Treatment{Action: Forward}}
	discarded = &Class{Treatment: &Treatment{Action: Drop}}
	// Relayed is for entries that were handed to another guard, which counts them.
	Relayed = &Class{Treatment: &Treatment{Action: Drop}}
)

// Metric returns the name that the series are forwarded under, or "" if that is not kept.
func (c *Class) Metric() string {
	if c.metric == nil {
		return ""
	}
	return c.metric.name
}

func (c *Class) bytes() int { return classBytes(c.Treatment, c.charges) }

// classBytes counts the treatment too, since it may be the only class that has it.
func classBytes(t *Treatment, charges []charge) int { return 144 + 64*len(charges) + t.bytes() }

// accountOf returns who pays for a class. That of a refusal only saves work.
func (l *Ledger) accountOf(t *Treatment) *memory.Account {
	if t.Action == Drop {
		return l.Cache
	}
	return l.Series
}

// classKey is a class in the making, whose slices and strings are borrowed.
type classKey struct {
	Treatment
	metric  *metric
	charges []charge
	// The hashes of the treatment and of all.
	treatmentKey, key uint64
}

func (k *classKey) reset(action Action, validFor uint32, m *metric) {
	k.Treatment = Treatment{Action: action, validFor: validFor, effects: k.effects[:0]}
	k.metric, k.charges = m, k.charges[:0]
}

func (k *classKey) bytes() int { return classBytes(&k.Treatment, k.charges) }

// classSet interns classes, and gives each a slot that fits a table's entry.
type classSet struct {
	bySlot []*Class
	// slots leads from a class's key to its slot.
	slots idtable.Table
	// treatments has recent ones, which a new class can share.
	treatments map[uint64]*Treatment
	free       []uint32
	last       *Class
}

const maxTreatments = 4096

func (s *classSet) init() {
	s.bySlot, s.treatments, s.last = []*Class{nil}, map[uint64]*Treatment{}, untracked
}

// of returns the class of an entry, or nil for no entry.
func (s *classSet) of(e entry) *Class { return s.bySlot[e.payload()] }

// findClassLocked returns the class that l.key describes, if there is one.
func (l *Ledger) findClassLocked() *Class {
	k := &l.key
	k.treatmentKey = k.hash(l.Hasher)
	k.key = mix(k.treatmentKey, k.metric.key)
	for _, c := range k.charges {
		k.key = mix(k.key, c.budget.key+c.value)
	}
	if l.classes.last.key != k.key {
		c := l.classes.bySlot[l.classes.slots.Get(k.key)]
		if c == nil {
			return nil
		}
		l.classes.last = c
	}
	return l.classes.last
}

// copyOfKeyLocked returns a class like l.key that borrows nothing.
func (l *Ledger) copyOfKeyLocked() *Class {
	k := &l.key
	t := l.classes.treatments[k.treatmentKey]
	if t == nil {
		t = k.clone()
	}
	return &Class{Treatment: t, metric: k.metric, charges: slices.Clone(k.charges), key: k.key}
}

// internLocked returns the class that l.key describes, and makes it if need be.
func (l *Ledger) internLocked() *Class {
	if c := l.findClassLocked(); c != nil {
		return c
	}
	c, s := l.copyOfKeyLocked(), &l.classes
	if n := len(s.free); n > 0 {
		c.slot, s.free = s.free[n-1], s.free[:n-1]
		s.bySlot[c.slot] = c
	} else {
		c.slot, s.bySlot = uint32(len(s.bySlot)), append(s.bySlot, c)
	}
	s.slots.Put(c.key, c.slot)
	if len(s.treatments) == maxTreatments {
		clear(s.treatments)
	}
	s.treatments[l.key.treatmentKey] = c.Treatment
	l.accountOf(c.Treatment).Force(c.bytes())
	c.metric.classes++
	for _, ch := range c.charges {
		ch.budget.classes++
	}
	return c
}

// internIfRoomLocked is internLocked for a class that is only remembered to save
// work. Without room it returns one that has no slot.
func (l *Ledger) internIfRoomLocked() *Class {
	if c := l.findClassLocked(); c != nil {
		return c
	}
	if l.key.metric == unlisted || !l.accountOf(&l.key.Treatment).HasSpareRoom(l.key.bytes()) {
		return l.copyOfKeyLocked()
	}
	return l.internLocked()
}

// holdLocked gives one more series the places of a class.
func (l *Ledger) holdLocked(c *Class) {
	c.series++
	l.countLocked(c, 1)
}

// releaseLocked takes the places of an entry's class from one series.
func (l *Ledger) releaseLocked(e entry) {
	if c := l.classes.of(e); c != nil {
		c.series--
		l.countLocked(c, -1)
	}
}

func (l *Ledger) countLocked(c *Class, change int) {
	if c.isOutput {
		c.metric.forwarded += change
	}
	for _, e := range c.effects {
		e.countSeries(c, change)
	}
	for _, ch := range c.charges {
		ch.count(c, change)
		l.noteRoomLocked(ch.budget)
	}
}

// collectClassesLocked forgets the classes that no series has.
func (l *Ledger) collectClassesLocked() {
	s := &l.classes
	s.last = untracked
	clear(s.treatments)
	for slot, c := range s.bySlot {
		if c == nil || c.series > 0 || c.reservations > 0 {
			continue
		}
		s.bySlot[slot], s.free = nil, append(s.free, uint32(slot))
		s.slots.Delete(c.key)
		l.accountOf(c.Treatment).Give(c.bytes())
		c.metric.classes--
		for _, ch := range c.charges {
			ch.budget.classes--
		}
	}
}
