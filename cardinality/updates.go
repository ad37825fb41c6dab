package cardinality

import "math/bits"

// updates collects writes to registers. Those are seldom in the CPU's cache, and
// in the short loop of flush it waits for many at once.
type updates struct {
	pending [256]update
	count   int
}

// add is [HyperLogLog.add], by the time of the next flush.
func (us *updates) add(h *HyperLogLog, entry uint32) {
	if entry&h.floor == 0 {
		us.queue(h, entry)
	}
}

func (us *updates) queue(h *HyperLogLog, entry uint32) {
	if h.cells == nil {
		h.add(entry)
		return
	}
	us.pending[uint8(us.count)] = h.updateFor(entry)
	if us.count++; us.count == len(us.pending) {
		us.flush()
	}
	if h.untilFloor--; h.untilFloor == 0 {
		h.measureFloor()
	}
}

func (us *updates) flush() {
	for _, u := range us.pending[:us.count] {
		u.apply()
	}
	us.count = 0
}

func (h *HyperLogLog) measureFloor() {
	const ones, highs = 0x11111111, 0x88888888
	h.untilFloor = uint16(4 * len(h.cells))
	for rank := uint32(bits.OnesCount32(h.floor)); rank < maxRank; rank++ {
		for _, cell := range h.cells {
			if others := cell ^ rank*ones; (others-ones)&^others&highs != 0 {
				return
			}
		}
		h.floor |= 1 << 31 >> (uint32(h.precision) + rank)
	}
}
