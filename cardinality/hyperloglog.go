package cardinality

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"slices"
)

// A sketch of precision p has 2^p registers, and a standard error of 1.04/√2^p.
const (
	MinPrecision     = 8
	MaxPrecision     = 16
	DefaultPrecision = 14 // 0.81%, in 8 KiB

	maxRank          = 15 // what four bits hold
	registersPerCell = 8
)

// HyperLogLog estimates how many distinct hashes it was given, up to about
// 2^(precision+15): 500 million by default. A small set is kept as a list, and
// counted exactly. The zero value is empty and has [DefaultPrecision]. It is not
// safe for concurrent use.
type HyperLogLog struct {
	// cells holds the registers, from when they are about as small as list.
	cells []uint32
	// floor has one bit after those of the index for each rank that every register is known
	// to have reached. An entry with such a bit can raise none, so a flood mostly passes by.
	floor uint32
	// untilFloor counts down the updates before floor is measured again.
	untilFloor uint16
	precision  uint8
	// level is above 0 if the sketch was given only a sample: see isSampled.
	level uint8
	// skipsList is for a set that is expected to outgrow it.
	skipsList bool
	list      keySet
}

// NewHyperLogLog returns an empty sketch of the given precision.
func NewHyperLogLog(precision int) (*HyperLogLog, error) {
	if precision < MinPrecision || precision > MaxPrecision {
		return nil, fmt.Errorf("precision is %d, and must be from %d to %d", precision, MinPrecision, MaxPrecision)
	}
	return &HyperLogLog{precision: uint8(precision)}, nil
}

func (h *HyperLogLog) indexBits() uint8 { return cmp.Or(h.precision, DefaultPrecision) }

func (h *HyperLogLog) cellCount() int { return 1 << h.indexBits() / registersPerCell }

func (h *HyperLogLog) maxListed() int { return h.cellCount() * 3 / 4 }

// entryOf keeps the bits of a hash that a register can depend on: its index, and then its rank.
func entryOf(hash uint64) uint32 { return uint32(hash>>32) | 1 }

// isSampled is true for one entry in 2^level: those whose rank is above level. A
// sketch that misses the others can be counted by ignoring the lower ranks.
func isSampled(entry uint32, precision, level uint8) bool {
	return uint64(entry<<(precision&31))<<(level&31) < 1<<32
}

// Add counts a hash.
func (h *HyperLogLog) Add(hash uint64) { h.add(entryOf(hash)) }

func (h *HyperLogLog) add(entry uint32) {
	if entry&h.floor == 0 {
		h.update(entry)
	}
}

func (h *HyperLogLog) update(entry uint32) {
	if h.cells == nil {
		if h.list.find(entry) < 0 && (h.list.add(entry) >= h.maxListed() || h.skipsList) {
			h.toRegisters()
		}
		return
	}
	index, rank := register(entry, h.precision)
	raise(h.cells, index, rank)
	h.countUpdates(1)
}

func raise(cells []uint32, index, rank uint32) {
	cell, shift := &cells[index/registersPerCell], index%registersPerCell*4
	*cell = max(*cell, *cell&^(maxRank<<shift)|rank<<shift)
}

func (h *HyperLogLog) countUpdates(n int) {
	if h.untilFloor -= uint16(min(n, int(h.untilFloor))); h.untilFloor == 0 {
		h.measureFloor()
	}
}

// register returns the index of an entry's register, and its rank.
func register(entry uint32, precision uint8) (index, rank uint32) {
	shifted := uint64(entry) << (precision & 31)
	return uint32(shifted >> 32), uint32(33 - bits.Len32(uint32(shifted)|1<<(32-maxRank)))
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

func (h *HyperLogLog) toRegisters() {
	entries := h.list.keys
	h.list, h.cells, h.precision = keySet{}, make([]uint32, h.cellCount()), h.indexBits()
	h.measureFloor()
	h.addAll(entries)
}

// addAll is several times faster than a loop of add.
func (h *HyperLogLog) addAll(entries []uint32) {
	// Below this floor, asking it costs more in wrong guesses of the CPU than it saves.
	const usefulFloor = 3
	for ; len(entries) > 0 && h.cells == nil; entries = entries[1:] {
		h.update(entries[0])
	}
	cells, precision, floor, updates := h.cells, h.precision, h.floor, 0
	if bits.OnesCount32(floor) < usefulFloor {
		floor = 0
	}
	for _, entry := range entries {
		if entry&floor == 0 {
			index, rank := register(entry, precision)
			raise(cells, index, rank)
			updates++
		}
	}
	if updates > 0 {
		h.countUpdates(updates)
	}
}

// Merge adds everything that other has counted.
func (h *HyperLogLog) Merge(other *HyperLogLog) error {
	if h.indexBits() != other.indexBits() {
		return fmt.Errorf("%w: precision %d and %d", ErrMismatch, h.indexBits(), other.indexBits())
	}
	h.merge(other)
	return nil
}

func (h *HyperLogLog) merge(other *HyperLogLog) {
	if h.isEmpty() {
		*h = other.clone()
		return
	}
	h.level = max(h.level, other.level)
	h.addAll(other.list.keys)
	if other.cells != nil && h.cells == nil {
		h.toRegisters()
	}
	for i, cell := range other.cells {
		h.cells[i] = maxRegisters(h.cells[i], cell)
	}
}

// maxRegisters takes the greater of each pair of registers in two cells.
func maxRegisters(a, b uint32) uint32 {
	const low, carry = 0x0f0f0f0f, 0x10101010
	half := func(a, b uint32) uint32 {
		aWins := ((a | carry) - b) & carry >> 4 * maxRank
		return a&aWins | b&^aWins
	}
	return half(a&low, b&low) | half(a>>4&low, b>>4&low)<<4
}

// covers reports whether merging other would add nothing.
func (h *HyperLogLog) covers(other *HyperLogLog) bool {
	for i, cell := range other.cells {
		if h.cells == nil || maxRegisters(h.cells[i], cell) != h.cells[i] {
			return false
		}
	}
	return !slices.ContainsFunc(other.list.keys, func(entry uint32) bool { return !h.mayHave(entry) })
}

// mayHave is false only for an entry that was not added.
func (h *HyperLogLog) mayHave(entry uint32) bool {
	if h.cells == nil {
		return h.list.find(entry) >= 0
	}
	index, rank := register(entry, h.precision)
	return rank <= h.cells[index/registersPerCell]>>(index%registersPerCell*4)&maxRank
}

func (h *HyperLogLog) isEmpty() bool { return h.cells == nil && len(h.list.keys) == 0 }

func (h *HyperLogLog) clone() HyperLogLog {
	out := *h
	out.cells, out.list = slices.Clone(h.cells), keySet{slices.Clone(h.list.keys), slices.Clone(h.list.slots)}
	return out
}

// Bytes returns the memory that the sketch holds beyond its struct.
func (h *HyperLogLog) Bytes() int { return h.list.bytes() + 4*cap(h.cells) }

// Count returns the estimate.
func (h *HyperLogLog) Count() int { return h.countSampled(0) }

// countSampled estimates how many of the entries are sampled at a level. It uses
// the improved estimator of Otmar Ertl, "New cardinality estimation algorithms for
// HyperLogLog sketches", which needs no table of corrections.
func (h *HyperLogLog) countSampled(level uint8) (n int) {
	if h.cells == nil {
		for _, entry := range h.list.keys {
			if isSampled(entry, h.precision, level) {
				n++
			}
		}
		return n
	}
	// Most bytes are alike, and in a single table each increment would wait for the one before.
	var pairs [256][4]uint16
	for _, cell := range h.cells {
		pairs[byte(cell)][0]++
		pairs[byte(cell>>8)][1]++
		pairs[byte(cell>>16)][2]++
		pairs[cell>>24][3]++
	}
	var ranks [maxRank + 1]int32
	for pair := range pairs {
		n := int32(pairs[pair][0] + pairs[pair][1] + pairs[pair][2] + pairs[pair][3])
		ranks[pair&maxRank] += n
		ranks[pair>>4] += n
	}
	m := float64(len(h.cells) * registersPerCell)
	sum, empty := m*tau(1-min(float64(ranks[maxRank]), m-1)/m), m-float64(ranks[maxRank])
	for rank := uint8(maxRank - 1); rank > level; rank-- {
		sum, empty = (sum+float64(ranks[rank]))/2, empty-float64(ranks[rank])
	}
	sum += m * sigma(empty/m)
	return int(math.Round(m * m / (2 * math.Ln2 * sum)))
}

// sigma corrects for the share x of registers that are empty.
func sigma(x float64) float64 {
	sum := x
	for weight, before := 1.0, -1.0; sum != before; weight *= 2 {
		x *= x
		before, sum = sum, sum+x*weight
	}
	return sum
}

// tau corrects for the share 1-x of registers that are at their greatest rank.
func tau(x float64) float64 {
	sum := 1 - x
	for weight, before := 0.5, -1.0; sum != before; weight /= 2 {
		x = math.Sqrt(x)
		before, sum = sum, sum-(1-x)*(1-x)*weight
	}
	return sum / 3
}

// MarshalBinary serialises the sketch.
func (h *HyperLogLog) MarshalBinary() ([]byte, error) { return marshal(h.write) }

// UnmarshalBinary replaces the sketch with a serialised one.
func (h *HyperLogLog) UnmarshalBinary(data []byte) error { return unmarshal(h, data, readHyperLogLog) }

// The second number is twice the level, plus one for registers.
func (h *HyperLogLog) write(w *writer) {
	w.ints(int(h.indexBits()), 2*int(h.level)+min(len(h.cells), 1))
	if h.cells != nil {
		w.uint32s(h.cells)
	} else {
		w.uint32s(h.list.keys)
	}
}

func readHyperLogLog(r *reader) HyperLogLog {
	precision, form, words := r.int(MaxPrecision), r.int(2*maxBudgetLevel+1), r.uint32s()
	h := HyperLogLog{precision: uint8(precision), level: uint8(form / 2)}
	switch hasRegisters := form%2 == 1; {
	case !r.check(precision >= MinPrecision && (!hasRegisters || len(words) == h.cellCount())):
	case hasRegisters:
		h.cells = words
	default:
		h.addAll(words)
	}
	return h
}
