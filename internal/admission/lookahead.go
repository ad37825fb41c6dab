package admission

const missesAhead = 64

// lookahead is the next misses to be decided. Each step is taken for all of them in a row,
// so that the CPU waits for many cache lines at once.
type lookahead struct {
	misses  []*Miss
	digests [missesAhead]digest
	layouts layouts
	// unused keeps the compiler from leaving out the reads that only warm the CPU's cache.
	unused uint32
}

// take picks undecided misses of a kind from the start of rest, and returns what is left of that.
func (a *lookahead) take(b *Batch, rest []Miss, kind missKind) []Miss {
	a.misses = a.misses[:0]
	for ; len(rest) > 0 && len(a.misses) < missesAhead; rest = rest[1:] {
		if m := &rest[0]; m.kind == kind && !b.Classes[m.Entry].exists() {
			a.misses = append(a.misses, m)
		}
	}
	return rest
}

func (a *lookahead) read(j *judge, kind missKind) {
	var ids [missesAhead]uint64
	x, count := &j.index, len(a.misses)
	for i, m := range a.misses {
		a.layouts.read(&a.digests[i], j, m.Entry)
		ids[i] = uint64(m.ID)
	}
	for i := range a.digests[:count] {
		a.digests[i].alikeSlot = x.alike.Get(a.digests[i].alike)
	}
	for i := range a.digests[:count] {
		if c := x.classes.bySlot[a.digests[i].alikeSlot]; c.exists() {
			a.unused += c.epoch + c.group.id
		}
	}
	// While all are refused, the index is not asked.
	if kind != newSeries || x.added != j.batch.addedAtLookUp {
		x.outputs.IDs.Prefetch(ids[:count])
		x.sources.IDs.Prefetch(ids[:count])
	}
}
