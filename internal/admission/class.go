package admission

import (
	"slices"
	"strings"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/series"
)

// Action is what the guard does with a series.
type Action uint8

// The actions.
const (
	Forward Action = iota
	// Route hands the series to the merger, since it may coincide with another.
	Route
	Drop
)

// Class is what a set of series have in common. Its exported fields never change.
type Class struct {
	Action Action
	// Edit and EditID are set for Route. The edit is empty for an untouched
	// series that a rewritten one coincides with.
	Edit   *series.Edit
	EditID uint64
	// Rule names the rule that last changed the series, or dropped or refused it.
	Rule string
	// Shared is true if an untouched series was flowing under the labels that the edit leads to.
	Shared bool
	// Foldable is true if a limit would fold the series, should it lose its place.
	Foldable bool
	// Hidden names the labels whose values no report may show; AllHidden covers them all.
	Hidden    []string
	AllHidden bool

	validFor uint32 // the generation, or for Drop the refusal epoch
	metric   *metric
	charges  []charge
	effects  []effect
	// familySalt tells apart the reservations of one histogram in different budgets.
	familySalt uint64
	// barrier is raised by each part of a histogram that this class refuses.
	barrier *barrier
	// recheck marks a class that room in a budget would change, so that its
	// series are planned again in every slice.
	recheck bool
	folded  bool
	// isOutput marks the class of an entry in the outputs table. Its Action is
	// Route if rewritten series lead there.
	isOutput bool

	key  uint64
	slot uint32
	// A class is kept while series or reservations have it.
	series, reservations int
	account              *memory.Account
}

// Classes of series that leave no trace.
var (
	untracked = &Class{Action: Forward}
	discarded = &Class{Action: Drop}
	// Relayed is for entries that were handed to another guard, which counts them.
	Relayed = &Class{Action: Drop}
)

// Metric returns the name that the series are forwarded under, or "" if that is not kept.
func (c *Class) Metric() string {
	if c.metric == nil {
		return ""
	}
	return c.metric.name
}

// bytes is a generous estimate of the memory that the class takes.
func (c *Class) bytes() int {
	n := 320 + 64*len(c.charges) + 16*len(c.effects)
	for _, name := range c.Hidden {
		n += 24 + len(name)
	}
	if c.Edit != nil {
		for _, name := range c.Edit.Remove {
			n += 24 + len(name)
		}
		n += 48 + labelBytes(c.Edit.Set)
	}
	return n
}

func labelBytes(ls series.Labels) int {
	n := 0
	for i := range ls {
		n += 48 + len(ls[i].Name) + len(ls[i].Value)
	}
	return n
}

// classKey is a class in the making, whose slices and strings are borrowed.
type classKey struct {
	Class
	// treatment is the hash of all but the metric.
	treatment uint64
}

func (k *classKey) reset(action Action, validFor uint32, m *metric) {
	k.Class = Class{Action: action, validFor: validFor, metric: m, charges: k.charges[:0], effects: k.effects[:0]}
}

// hash covers every field but the metric, and those that the others imply.
func (k *classKey) hash(h series.Hasher) uint64 {
	flags := uint64(k.validFor)<<8 | uint64(k.Action)<<4
	for bit, set := range [...]bool{k.Shared, k.recheck, k.folded, k.isOutput} {
		if set {
			flags |= 1 << bit
		}
	}
	key := mix(flags, k.EditID)
	for _, c := range k.charges {
		key = mix(key, c.budget.key+c.value)
	}
	for _, e := range k.effects {
		key = mix(key, e.tally.definition+uint64(e.kind))
	}
	for _, name := range k.Hidden {
		key = mix(key, h.Text(name))
	}
	if k.barrier != nil {
		key = mix(key, k.barrier.key)
	}
	return key
}

// classSet interns classes, and gives each a slot that fits a table's entry.
type classSet struct {
	bySlot []*Class
	byKey  map[uint64]*Class
	// byTreatment has a few recent classes, whose slices a new one can share.
	byTreatment map[uint64]*Class
	free        []uint32
	last        *Class
}

const maxTreatments = 4096

func (s *classSet) init() {
	s.bySlot = []*Class{nil}
	s.byKey, s.byTreatment = map[uint64]*Class{}, map[uint64]*Class{}
	s.last = untracked
}

// of returns the class of an entry, or nil for no entry.
func (s *classSet) of(e entry) *Class { return s.bySlot[e.payload()] }

// findClassLocked returns the class that l.key describes, if there is one.
func (l *Ledger) findClassLocked() *Class {
	l.key.treatment = l.key.hash(l.Hasher)
	l.key.key = mix(l.key.treatment, l.key.metric.key)
	if l.classes.last.key != l.key.key {
		c := l.classes.byKey[l.key.key]
		if c == nil {
			return nil
		}
		l.classes.last = c
	}
	return l.classes.last
}

// copyOfKeyLocked returns a class like l.key that borrows nothing.
func (l *Ledger) copyOfKeyLocked() *Class {
	c := l.key.Class
	// One rule often does the same to thousands of metrics.
	if like := l.classes.byTreatment[l.key.treatment]; like != nil {
		c.charges, c.effects, c.Hidden, c.Edit = like.charges, like.effects, like.Hidden, like.Edit
		return &c
	}
	c.charges, c.effects, c.Hidden = slices.Clone(c.charges), slices.Clone(c.effects), slices.Clone(c.Hidden)
	for i, name := range c.Hidden {
		c.Hidden[i] = strings.Clone(name)
	}
	if c.Edit != nil {
		c.Edit = c.Edit.Clone()
	}
	return &c
}

// internLocked returns the class that l.key describes, and makes it if need be.
func (l *Ledger) internLocked(account *memory.Account) *Class {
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
	s.byKey[c.key] = c
	if c.Edit != nil && len(s.byTreatment) < maxTreatments {
		s.byTreatment[l.key.treatment] = c
	}
	c.account = account
	account.Force(c.bytes())
	c.metric.classes++
	for _, ch := range c.charges {
		ch.budget.classes++
	}
	return c
}

// internIfRoomLocked is internLocked for a class that is only remembered to save
// work. Without room it returns one that has no slot.
func (l *Ledger) internIfRoomLocked(account *memory.Account) *Class {
	if c := l.findClassLocked(); c != nil {
		return c
	}
	if l.key.metric == unlisted || !account.HasRoomAt(memory.Low, l.key.bytes()) {
		return l.copyOfKeyLocked()
	}
	return l.internLocked(account)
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
	clear(s.byTreatment)
	for slot, c := range s.bySlot {
		if c == nil || c.series > 0 || c.reservations > 0 {
			continue
		}
		s.bySlot[slot], s.free = nil, append(s.free, uint32(slot))
		delete(s.byKey, c.key)
		c.account.Give(c.bytes())
		c.metric.classes--
		for _, ch := range c.charges {
			ch.budget.classes--
		}
	}
}
