package merge

import (
	"iter"
	"slices"

	"github.com/cardguard/cardguard/series"
)

// groups holds the groups by number and by family.
type groups struct {
	list []*group
	free []uint32
	// families leads to the first of some siblings.
	families map[series.ID]*group
	// waiting lists the groups that may have pending samples. It takes turns with spare, which is empty.
	waiting, spare []*group
	// checked is the beat at which they were last looked at, and hurried says that Due has fired since.
	checked uint32
	hurried bool
	// epochs holds each group's, apart so that Route needn't load the group. No two are the same.
	epochs    []uint32
	lastEpoch uint32
}

func (gs *groups) holds(p place) bool { return gs.epochs[p.group] == p.epoch }

// at returns the group of a place, or nil if the place is void.
func (gs *groups) at(p place) *group {
	if gs.holds(p) {
		return gs.list[p.group]
	}
	return nil
}

// voidPlaces makes every source of a group look for its cell again.
func (gs *groups) voidPlaces(g *group) {
	gs.lastEpoch++
	gs.epochs[g.number] = gs.lastEpoch
}

// siblings yields the groups of a family, oldest first.
func (gs *groups) siblings(family series.ID) iter.Seq[*group] {
	return func(yield func(*group) bool) {
		for g := gs.families[family]; g != nil && yield(g); {
			g = g.next
		}
	}
}

func (gs *groups) find(a *arrival) *group {
	for g := range gs.siblings(a.family) {
		if g.replica == a.replica && g.lane != nil && g.lane.credentials == a.credentials {
			return g
		}
	}
	return nil
}

func (gs *groups) add(g *group) {
	if gs.families == nil {
		gs.families = map[series.ID]*group{}
	}
	if last := len(gs.free) - 1; last >= 0 {
		g.number, gs.free = gs.free[last], gs.free[:last]
		gs.list[g.number] = g
	} else {
		g.number, gs.list, gs.epochs = uint32(len(gs.list)), append(gs.list, g), append(gs.epochs, 0)
	}
	gs.voidPlaces(g)
	last := gs.families[g.family]
	if last == nil {
		gs.families[g.family] = g
		return
	}
	for last.next != nil {
		last = last.next
	}
	last.next = g
}

func (gs *groups) remove(g *group) {
	gs.voidPlaces(g)
	gs.list[g.number], gs.free = nil, append(gs.free, g.number)
	switch before := gs.families[g.family]; {
	case before != g:
		for before.next != g {
			before = before.next
		}
		before.next = g.next
	case g.next != nil:
		gs.families[g.family] = g.next
	default:
		delete(gs.families, g.family)
	}
}

func (gs *groups) enqueue(g *group) {
	if !g.queued {
		g.queued, gs.waiting = true, append(gs.waiting, g)
	}
}

// removeGroup ends a group. Its output doesn't go back to a lone source where that could spike.
func (m *Merger) removeGroup(g *group) {
	m.retype(g)
	if slices.ContainsFunc(g.columns, (*column).isCounter) {
		m.past.remember(formerKey(g.family), m.clock.tick, &m.memory)
	}
	m.discard(g)
}

func (m *Merger) discard(g *group) {
	m.groups.remove(g)
	m.memory.set(&g.bytes, 0)
	g.pending = nil
}
