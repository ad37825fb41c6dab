package admission

import (
	"slices"
	"strings"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/rulestats"
	"github.com/cardguard/cardguard/series"
)

// Action is what the guard does with a series.
type Action uint8

// The actions.
const (
	Forward Action = iota
	// Merge hands the series to the aggregator, since it may coincide with another.
	Merge
	Drop
)

// Decision is what the rules do to a series, whatever its metric. One often
// serves thousands of classes. Its exported fields never change.
type Decision struct {
	Action Action
	// Shared is true if another series was flowing under the labels that the edit leads
	// to before this one came, or if this one was flowing under them untouched.
	Shared bool
	// Refused is true if a limit or a lack of memory is behind a Drop, and not a rewrite.
	Refused bool
	// Folded is true if a limit folds the series, and Foldable if one would, should it lose its place.
	Folded, Foldable bool
	// AllHidden is true if no report may show any value, and Hidden names labels for which that holds.
	AllHidden bool
	Hidden    []string
	// Edit and EditID are set for Merge. The edit is empty for an untouched
	// series that a rewritten one coincides with.
	Edit   *series.Edit
	EditID uint64
	// Rule names the rule that drops or refuses the series, or that may make it coincide with others.
	Rule string

	epoch uint32
	// takesOut names the labels that Edit removes or sets, and putsIn sums the terms of those that it sets.
	takesOut []string
	putsIn   series.ID
	// copies is true if Edit sets a value that comes from the series, rather than from a rule.
	copies bool
	// isOutput marks a forwarded series, which holds its group's places. If its
	// Action is Merge, sources says how many offered series have led to it.
	isOutput bool
	sources  sourceCount
	part     series.PartKind
	effects  []rulestats.Effect
	// counts is that of Rule.
	counts *rulestats.Rule

	// A refusal, also that of a dry run, holds while its budget has this version. Each sample of a part raises barrier.
	budget  *budget
	version uint32
	shape   *shape
	barrier *barrier

	key     uint64
	classes int
}

type sourceCount uint8

const (
	unknownSources sourceCount = iota // in a record of format 1
	oneSource
	severalSources
)

func bit(set bool, value uint64) uint64 {
	if set {
		return value
	}
	return 0
}

// hash covers every field, or one that implies it.
func (d *Decision) hash(h series.Hasher) uint64 {
	flags := uint64(d.epoch)<<16 | uint64(d.part)<<12 | uint64(d.Action)<<10 | uint64(d.sources)<<8 | bit(d.Shared, 1) | bit(d.Refused, 2) |
		bit(d.Folded, 4) | bit(d.Foldable, 8) | bit(d.AllHidden, 16) | bit(d.isOutput, 32) | bit(d.copies, 64)
	key := h.Chain(series.Mix(flags, d.EditID), d.Hidden)
	for _, e := range d.effects {
		key = series.Mix(key, e.Key())
	}
	if d.Action == Merge {
		key = series.Mix(key, h.Text(d.Rule))
	}
	if d.budget != nil {
		key = series.Mix(key, d.budget.key+uint64(d.version))
	}
	if d.barrier != nil {
		key = series.Mix(key, d.barrier.key)
	}
	return key
}

func (d *Decision) countSamples(n uint64) {
	for _, e := range d.effects {
		e.CountSamples(n)
	}
}

// clone returns a copy that borrows nothing.
func (d *Decision) clone(h series.Hasher) *Decision {
	out := *d
	out.effects, out.Hidden = slices.Clone(d.effects), cloneTexts(d.Hidden)
	if d.Edit != nil {
		out.Edit, out.putsIn = d.Edit.Clone(), h.ID(d.Edit.Set)
		out.takesOut = slices.Clip(out.Edit.Remove)
		for _, l := range out.Edit.Set {
			out.takesOut = append(out.takesOut, l.Name)
		}
	}
	return &out
}

func cloneTexts(texts []string) []string {
	out := slices.Clone(texts)
	for i := range out {
		out[i] = strings.Clone(out[i])
	}
	return out
}

func textBytes(texts []string) (n int) {
	for _, text := range texts {
		n += 24 + len(text)
	}
	return n
}

func (d *Decision) bytes() int {
	n := 240 + 24*len(d.effects) + textBytes(d.Hidden)
	if d.Edit != nil {
		n += 48 + textBytes(d.Edit.Remove)
		for _, l := range d.Edit.Set {
			n += 64 + len(l.Name) + len(l.Value)
		}
	}
	return n
}

// Class is what a set of series have in common. The zero Class is none.
type Class struct {
	*Decision
	group *group
}

// Classes of series that leave no trace.
var (
	untracked = Class{&Decision{Action: Forward}, unlisted}
	invalid   = Class{&Decision{Action: Drop, AllHidden: true}, unlisted}
	// Relayed is for entries that were handed to another guard, which counts them.
	Relayed = Class{&Decision{Action: Drop, AllHidden: true}, unlisted}
)

// Metric returns the name that the series are forwarded under, or "" if that is not kept.
func (c Class) Metric() string { return c.group.metric.name }

// MetricTerm returns the term of that name, or 0.
func (c Class) MetricTerm() uint64 { return c.group.metric.term }

// Team returns the team of the series.
func (c Class) Team() string { return *c.group.team.name.Load() }

// TeamKey is the same for classes of one team.
func (c Class) TeamKey() uint64 { return c.group.team.key }

// CountMerged credits the class's rule with samples that the aggregator took in, and that it had to drop.
func (c Class) CountMerged(merged, dropped int) {
	if c.counts != nil {
		c.counts.CountMerged(merged, dropped)
	}
}

func (c Class) exists() bool { return c.Decision != nil }

func (c Class) key() uint64 { return series.Mix(c.Decision.key, uint64(c.group.id)) }

// count follows a change in the number of series that have the class.
func (c Class) count(change int) {
	for _, e := range c.effects {
		e.CountSeries(c.isOutput, change)
	}
	if c.Action == Forward || c.Action == Merge && !c.isOutput {
		c.group.held += int32(change)
	}
	if c.isOutput {
		c.group.countForwarded(change)
	}
}

// classes gives each class a slot that fits a table's entry. A rewrite that sets a
// label for each target makes a class for every few series, so they are kept small.
type classes struct {
	*env
	bySlot []Class
	series []int32 // by slot
	free   []uint32
	// slots leads from a class's key to its slot.
	slots     idtable.Table
	decisions map[uint64]*Decision
	// collections counts the times that slots have been freed.
	collections uint64
}

const classBytes = 40

func newClasses(e *env) classes {
	return classes{env: e, bySlot: []Class{{}}, series: []int32{0}, slots: idtable.Table{Dense: true}, decisions: map[uint64]*Decision{}}
}

func (s *classes) of(e idtable.Entry) Class { return s.bySlot[e.Payload()] }

// accountOf returns who pays for a class. That of a refusal only saves work.
func (s *classes) accountOf(d *Decision) *memory.Account {
	if d.Action == Drop {
		return s.Cache
	}
	return s.Series
}

// find returns the slot of the class with a decision like draft, or 0.
func (s *classes) find(draft *Decision, g *group) uint32 {
	draft.key = draft.hash(s.Hasher)
	return s.slots.Get(Class{draft, g}.key())
}

// intern returns the slot of the class with a decision like draft, and makes it if need be.
func (s *classes) intern(draft *Decision, g *group) uint32 {
	slot := s.find(draft, g)
	if slot != 0 {
		return slot
	}
	d := s.decisions[draft.key]
	if d == nil {
		d = draft.clone(s.Hasher)
		s.decisions[d.key] = d
		s.accountOf(d).Force(d.bytes())
	}
	c := Class{d, g}
	if slot = putInFreeSlot(&s.bySlot, &s.free, c); int(slot) == len(s.series) {
		s.series = append(s.series, 0)
	}
	s.slots.Put(c.key(), slot)
	s.accountOf(d).Force(classBytes)
	d.classes++
	g.users++
	return slot
}

func putInFreeSlot[T any](slots *[]T, free *[]uint32, item T) (slot uint32) {
	if n := len(*free); n > 0 {
		slot, *free = (*free)[n-1], (*free)[:n-1]
		(*slots)[slot] = item
		return slot
	}
	*slots = append(*slots, item)
	return uint32(len(*slots) - 1)
}

// internIfRoom is intern for a class that is only remembered to save work. Without room the slot is 0.
func (s *classes) internIfRoom(draft *Decision, g *group) (Class, uint32) {
	slot := s.find(draft, g)
	if slot == 0 && g != unlisted && s.accountOf(draft).HasSpareRoom(classBytes+draft.bytes()) {
		slot = s.intern(draft, g)
	}
	if slot != 0 {
		return s.bySlot[slot], slot
	}
	if d := s.decisions[draft.key]; d != nil {
		return Class{d, g}, 0
	}
	return Class{draft.clone(s.Hasher), g}, 0
}

// count adds to the series of an entry's class, if it has one.
func (s *classes) count(e idtable.Entry, change int) {
	if slot := e.Payload(); slot != 0 {
		s.series[slot] += int32(change)
		s.bySlot[slot].count(change)
	}
}

// collect forgets the classes that no series has.
func (s *classes) collect() {
	s.collections++
	for slot, c := range s.bySlot {
		if !c.exists() || s.series[slot] > 0 {
			continue
		}
		s.bySlot[slot], s.free = Class{}, append(s.free, uint32(slot))
		s.slots.Delete(c.key())
		s.accountOf(c.Decision).Give(classBytes)
		c.group.users--
		if c.classes--; c.classes == 0 {
			delete(s.decisions, c.Decision.key)
			s.accountOf(c.Decision).Give(c.bytes())
		}
	}
}
