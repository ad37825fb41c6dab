package memory

const (
	// usualPointerBytes is how much of the heap may hold pointers before collecting it is costly.
	usualPointerBytes = 32 << 20
	minGrowth         = 6 << 20
	// smallHeap is about that of a million series.
	smallHeap = 66 << 20
	// Garbage gets up to maxGarbage more room, while the collector takes over costlyShare of the CPU.
	maxGarbage, garbageStep = 18 << 20, 1 << 20
	costlyShare             = 0.08
)

// heap is what the last collection found.
type heap struct {
	measurement
	// gained is how much more it left than the one before.
	gained int64
	// forGarbage is the room that frequent collections have earned, as with many small requests.
	forGarbage int64
}

func (h *heap) note(m measurement) {
	if m.collections == h.collections {
		return
	}
	collecting := m.collecting - h.collecting
	share := collecting / (collecting + m.working - h.working)
	h.measurement, h.gained = m, m.live-h.live
	switch {
	case share < costlyShare/2:
		h.forGarbage = max(h.forGarbage-garbageStep, 0)
	case share > costlyShare && h.forGains() < minGrowth:
		h.forGarbage = min(h.forGarbage+garbageStep, maxGarbage)
	}
}

// forGains is for a small heap that is gaining fast, as in a first scrape. It will soon need the room anyway.
func (h *heap) forGains() int64 { return min(8*h.gained, smallHeap-max(h.live, minGrowth)) }

// gcPercent says how much the heap may grow between collections. It is mostly tables
// that stay, so a fiftieth will do. But a small heap would then be collected all the
// time, and one with many pointers, as that of a thousand tenants, takes long to collect.
func (h *heap) gcPercent() int {
	live := max(h.live, minGrowth)
	forPointers := (min(h.pointers, live) - usualPointerBytes) / 2
	return int(max(2, 100*max(minGrowth+h.forGarbage, forPointers, h.forGains())/live))
}
