package admission

import (
	"slices"

	"github.com/cardguard/cardguard/series"
)

const missesAhead = 64

// lookahead is the next misses to be decided. Each step is taken for all of them in a row,
// so that the CPU waits for many cache lines at once.
type lookahead struct {
	// misses has their places in the batch's.
	misses  []int32
	terms   [missesAhead]labelTerms
	layouts layouts
	// added has a bit for each id that this call of Decide has put in the index, and for a few others.
	added [512]uint64
}

func (a *lookahead) bitOf(id series.ID) (word *uint64, bit uint64) {
	return &a.added[uint64(id)/64%uint64(len(a.added))], 1 << (id % 64)
}

// take picks undecided misses of a kind from a place on, and returns where it stopped.
func (a *lookahead) take(b *Batch, from int, kind missKind) int {
	misses := slices.Grow(a.misses[:0], missesAhead)
	for ; from < len(b.Misses) && len(misses) < missesAhead; from++ {
		if m := &b.Misses[from]; m.kind == kind && !b.Classes[m.Entry].exists() {
			misses = append(misses, int32(from))
		}
	}
	a.misses = misses
	return from
}

// findAlikeSlots asks once for each run of series that are alike. It reads what their classes lead to only to warm the CPU's cache.
//
//go:noinline
func (a *lookahead) findAlikeSlots(x *index) (unused uint64) {
	var keys [missesAhead]uint64
	var slots [missesAhead]uint32
	var runOf [missesAhead]uint8
	terms, runs := a.terms[:len(a.misses)], 0
	for i := range terms {
		runs += int(bit(i == 0 || terms[i].alike != terms[i-1].alike, 1))
		keys[runs-1], runOf[i] = terms[i].alike, uint8(runs-1)
	}
	x.alike.GetAll(keys[:runs], slots[:])
	for i := range terms {
		terms[i].alikeSlot = slots[runOf[i]]
	}
	for _, slot := range slots[:runs] {
		if slot != 0 {
			unused += x.classes.bySlot[slot].group.metric.term
		}
	}
	return unused
}

func (a *lookahead) read(j *judge, kind missKind) {
	x, count := &j.index, len(a.misses)
	for i, at := range a.misses {
		a.layouts.read(&a.terms[i], j, j.batch.Misses[at].Entry)
	}
	a.findAlikeSlots(x)
	// While all are refused, the index is not asked.
	if kind != newSeries || x.added != j.batch.addedAtLookUp {
		var ids [missesAhead]uint64
		for i, at := range a.misses {
			ids[i] = uint64(j.batch.Misses[at].ID)
		}
		x.outputs.IDs.Prefetch(ids[:count])
		x.sources.IDs.Prefetch(ids[:count])
	}
}
