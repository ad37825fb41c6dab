package merge

import (
	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/series"
)

const (
	// A target is heard of at least every other slice, and its lone sources are looked at once a slice.
	targetTicks = 3*quarterTicks + quarterTicks/2

	firstVeterans = 1 << 10
	mostVeterans  = 1 << 19
	generations   = 5
	// A false positive costs one source its first value.
	veteranError = 1e-4
)

// novelty decides whether a source is surely new, so that its first value is a rise.
type novelty struct {
	memory *purse
	// ruleSince holds the tick from which each rule has been watched. Untouched series have the name "".
	ruleSince map[string]uint32
	targets   map[uint32]watch
	// veterans remembers the sources that have been here, oldest generation first.
	veterans []generation
	// forgot is a tick at which a source was noted that is no longer remembered, or 0.
	forgot uint32
}

// watch is the ticks between which a target has been heard of.
type watch struct{ since, last uint32 }

type generation struct {
	*cardinality.Bloom
	capacity, held int
	written        uint32
}

// NoteVeteran says that a series was refused, or forwarded as itself, and so is not new should it become a source.
func (m *Merger) NoteVeteran(id series.ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.novelty.noteVeteran(uint64(id), m.clock.tick)
}

// NoteTarget says that a series with these offered labels has arrived. Call it about once
// a slice for series that are no sources, if the tenant has a rewrite or a fold. Otherwise a target
// is watched only from its first source on, and a fold misses the first values of a quarter window.
func (m *Merger) NoteTarget(offered series.Labels, replica uint64) {
	target := m.targetOf(offered, replica)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.novelty.noteTarget(target, m.clock.tick)
}

func (m *Merger) targetOf(offered series.Labels, replica uint64) uint32 {
	var id series.ID
	for i := range offered {
		if name := offered[i].Name; name == "job" || name == "instance" {
			id += series.ID(m.hasher.TermOf(&offered[i]))
		}
	}
	return uint32(key(id, replica, 0))
}

func (n *novelty) setRules(active []string, rewritten bool, tick uint32) {
	since := make(map[string]uint32, len(active)+1)
	for _, name := range append([]string{""}, active...) {
		if before, known := n.ruleSince[name]; known && !rewritten {
			since[name] = before
		} else {
			since[name] = tick
		}
	}
	n.ruleSince = since
}

func (n *novelty) noteTarget(target, tick uint32) {
	w, known := n.targets[target]
	switch {
	case known && tick <= w.last, !known && !n.memory.hasRoom(mapEntryBytes):
		return
	case !known:
		if n.targets == nil {
			n.targets = map[uint32]watch{}
		}
		n.memory.add(mapEntryBytes)
		w.since = tick
	case tick-w.last > targetTicks:
		w.since = tick
	}
	w.last = tick
	n.targets[target] = w
}

func (n *novelty) expireTargets(tick uint32) {
	for target, w := range n.targets {
		if tick-w.last > targetTicks {
			delete(n.targets, target)
			n.memory.add(-mapEntryBytes)
		}
	}
}

// meet notes a source, and reports whether its rule and its target have been watched for a quarter window without it.
func (n *novelty) meet(a *arrival, tick uint32) (isNew bool) {
	ruleSince, ruleKnown := n.ruleSince[a.Rule]
	w, targetKnown := n.targets[a.target]
	isNew = ruleKnown && targetKnown && tick-max(ruleSince, w.since, n.forgot) >= quarterTicks &&
		!n.isVeteran(a.member+a.replica) && (a.member+a.replica == uint64(a.offered) || !n.isVeteran(uint64(a.offered)))
	n.noteVeteran(a.member+a.replica, tick)
	return isNew
}

func (n *novelty) isVeteran(id uint64) bool {
	for _, g := range n.veterans {
		if g.Has(id) {
			return true
		}
	}
	return false
}

func (n *novelty) noteVeteran(id uint64, tick uint32) {
	if last := len(n.veterans) - 1; last < 0 || n.veterans[last].held == n.veterans[last].capacity {
		n.addGeneration()
	}
	g := &n.veterans[len(n.veterans)-1]
	if g.written = tick; !g.Add(id) {
		g.held++
	}
}

// addGeneration makes a larger one while there is memory, and forgets the oldest.
func (n *novelty) addGeneration() {
	capacity := firstVeterans
	if len(n.veterans) > 0 {
		capacity = min(8*n.veterans[len(n.veterans)-1].capacity, mostVeterans)
	}
	for capacity > firstVeterans && !n.memory.hasRoom(16*capacity) {
		capacity /= 2
	}
	if len(n.veterans) == generations {
		n.memory.add(-n.veterans[0].Bytes())
		n.forgot = n.veterans[0].written
		n.veterans = append(n.veterans[:0], n.veterans[1:]...)
	}
	g := generation{Bloom: cardinality.NewBloom(capacity, veteranError), capacity: capacity}
	n.memory.add(g.Bytes())
	n.veterans = append(n.veterans, g)
}
