package admission

import (
	"slices"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/series"
)

// The index moves a series to its new labels before the storage answers. If that fails, the old
// labels still need their stale marker when the request comes again: after a restart too, or at another guard.

type unsentChange struct {
	Change
	slice uint64
}

const unsentBytes = 80

// keepUnsent makes the next sample of a series report its change again.
func (x *index) keepUnsent(id series.ID, change Change) {
	if _, has := x.unsent[id]; !has {
		x.Series.Force(unsentBytes)
	}
	x.unsent[id] = unsentChange{change, x.slice}
	x.journal.unsent(id, change)
	for _, t := range [...]*table{&x.sources, &x.outputs, &x.refusals} {
		if e := t.Get(uint64(id)); e != 0 {
			t.Put(uint64(id), e|idtable.Unsettled)
		}
	}
}

func (x *index) takeUnsent(id series.ID) (Change, bool) {
	u, has := x.unsent[id]
	if has {
		delete(x.unsent, id)
		x.Series.Give(unsentBytes)
		x.journal.op(opSent, uint64(id))
	}
	return u.Change, has
}

// isKnown is false for a stored edit that has lost a value, since a rewrite now removes it. edit may be nil.
func isKnown(edit *series.Edit) bool {
	return edit == nil || !slices.ContainsFunc(edit.Set, func(l series.Label) bool { return l.Value == "" })
}

func (e *encoder) unsent(id series.ID, change Change) {
	e.op(opUnsent, uint64(id), uint64(change.FormerID))
	flags := bit(change.WasMerged, classShared)
	if change.source == nil {
		e.Number(flags)
		return
	}
	e.Number(flags | classIsSource | bit(change.source.copies, classCopies))
	e.edit(change.source)
}

func (l *loader) unsent() {
	id, change, flags := series.ID(l.Word()), Change{FormerID: series.ID(l.Word())}, l.Number()
	if change.WasMerged = flags&classShared != 0; flags&classIsSource != 0 {
		change.Former = l.edit()
		change.source = &Decision{Edit: change.Former, copies: flags&classCopies != 0}
	}
	if l.Err() == nil && isKnown(change.Former) {
		l.c.index.keepUnsent(id, change)
	}
}
