package cardinality

import "runtime"

// updates collects writes to registers, and makes them together. In an explosion
// they are spread over more memory than the CPU's caches hold, and this way it
// waits for many at once.
type updates struct {
	pending [256]update
	n       int
}

type update struct {
	cell       *uint32
	mask, rank uint32
}

func (u update) apply() { *u.cell = *u.cell&^u.mask | max(*u.cell&u.mask, u.rank) }

// add is [HyperLogLog.add], by the time of the next flush.
func (us *updates) add(h *HyperLogLog, entry uint32) {
	if h.mayRise(entry) {
		us.queue(h, entry)
	}
}

func (us *updates) queue(h *HyperLogLog, entry uint32) {
	if !h.dense {
		h.list(entry)
		return
	}
	if us.n == len(us.pending) {
		us.flush()
	}
	us.pending[uint8(us.n)] = h.updateFor(entry)
	us.n++
	if h.unmeasured++; int(h.unmeasured) > 2*len(h.cells) {
		h.measureFloor()
	}
}

func (us *updates) flush() {
	pending := us.pending[:us.n]
	var touched uint32
	for i := range pending {
		touched += *pending[i].cell
	}
	runtime.KeepAlive(touched)
	for _, u := range pending {
		u.apply()
	}
	us.n = 0
}
