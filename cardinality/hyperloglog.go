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
	minCells         = 4
)

// HyperLogLog estimates how many distinct hashes it was given, up to about
// 2^(precision+15): 500 million by default. A small set is kept as a list, and
// counted exactly. The zero value is empty and has [DefaultPrecision]. It is not
// safe for concurrent use.
type HyperLogLog struct {
	// cells is a hash table of the hashes' upper halves, until that would be larger
	// than the registers. From then on it is the registers.
	cells  []uint32
	listed uint16
	// unmeasured counts the updates since floor was measured.
	unmeasured uint16
	precision  uint8
	dense      bool
	// floor has one bit after those of the index for each rank that every register has reached.
	floor uint32
}

// NewHyperLogLog returns an empty sketch of the given precision.
func NewHyperLogLog(precision int) (*HyperLogLog, error) {
	if precision < MinPrecision || precision > MaxPrecision {
		return nil, fmt.Errorf("precision is %d, and must be from %d to %d", precision, MinPrecision, MaxPrecision)
	}
	return &HyperLogLog{precision: uint8(precision)}, nil
}

func (h *HyperLogLog) indexBits() uint8 { return cmp.Or(h.precision, DefaultPrecision) }

func (h *HyperLogLog) denseCells() int { return 1 << h.indexBits() / registersPerCell }

// Add counts a hash.
func (h *HyperLogLog) Add(hash uint64) { h.add(entryOf(hash)) }

// entryOf keeps the bits that a register can depend on. It is never 0, which marks a free cell.
func entryOf(hash uint64) uint32 { return uint32(hash>>32) | 1 }

// register returns the cell of an entry's register, and its place there.
func (h *HyperLogLog) register(entry uint32) (cell *uint32, shift uint32) {
	index := uint32(uint64(entry) << (h.precision & 31) >> 32)
	return &h.cells[index/registersPerCell], index % registersPerCell * 4
}

// outranks reports whether an entry's rank, which is one more than the zeros after
// its index, is above that of its register. It is cheaper than counting them.
func (h *HyperLogLog) outranks(entry uint32) bool {
	cell, shift := h.register(entry)
	return h.rankBits(entry)<<(*cell>>shift&maxRank) < 1<<32
}

func (h *HyperLogLog) rankBits(entry uint32) uint64 {
	return uint64(entry<<(h.precision&31) | 1<<(32-maxRank))
}

func (h *HyperLogLog) add(entry uint32) {
	if h.dense {
		h.updateFor(entry).apply()
	} else {
		h.list(entry)
	}
}

func (h *HyperLogLog) updateFor(entry uint32) update {
	cell, shift := h.register(entry)
	return update{cell: cell, mask: maxRank << (shift & 31), rank: uint32(33-bits.Len64(h.rankBits(entry))) << (shift & 31)}
}

// mayRise is false for most entries once a sketch has seen many, and reads no register.
func (h *HyperLogLog) mayRise(entry uint32) bool { return entry&h.floor == 0 }

func (h *HyperLogLog) measureFloor() {
	h.unmeasured = 0
	for rank := bits.OnesCount32(h.floor); rank < maxRank && !h.hasRank(rank); rank++ {
		h.floor |= 1 << 31 >> (int(h.precision) + rank)
	}
}

// hasRank reports whether a register has the rank.
func (h *HyperLogLog) hasRank(rank int) bool {
	const ones, highs = 0x11111111, 0x88888888
	return slices.ContainsFunc(h.cells, func(cell uint32) bool {
		others := cell ^ uint32(rank)*ones
		return (others-ones)&^others&highs != 0
	})
}

// find returns the cell that lists entry, or the free one where it belongs.
func (h *HyperLogLog) find(entry uint32) *uint32 {
	mask := uint32(len(h.cells) - 1)
	for i := entry >> 1; ; i++ {
		if cell := &h.cells[i&mask]; *cell == entry || *cell == 0 {
			return cell
		}
	}
}

func (h *HyperLogLog) list(entry uint32) {
	if h.cells == nil {
		h.cells = make([]uint32, minCells)
	}
	cell := h.find(entry)
	if *cell == entry {
		return
	}
	*cell = entry
	if h.listed++; int(h.listed)*4 > len(h.cells)*3 {
		h.resize(2 * len(h.cells))
	}
}

// resize moves the list into a larger table, or into registers if those are smaller.
func (h *HyperLogLog) resize(cells int) {
	entries := h.cells
	*h = HyperLogLog{
		cells:     make([]uint32, min(cells, h.denseCells())),
		precision: h.indexBits(),
		dense:     cells > h.denseCells(),
	}
	h.addAll(entries)
}

func (h *HyperLogLog) addAll(entries []uint32) {
	for _, entry := range entries {
		if entry != 0 {
			h.add(entry)
		}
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
	switch {
	case h.isEmpty():
		*h = other.clone()
	case !other.dense:
		h.addAll(other.cells)
	default:
		if !h.dense {
			h.resize(math.MaxInt)
		}
		for i, cell := range other.cells {
			h.cells[i] = maxRegisters(h.cells[i], cell)
		}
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

// covers reports whether merging other would change nothing.
func (h *HyperLogLog) covers(other *HyperLogLog) bool {
	if h.isEmpty() || other.dense && !h.dense {
		return other.isEmpty()
	}
	for i, cell := range other.cells {
		if other.dense && maxRegisters(h.cells[i], cell) != h.cells[i] || !other.dense && cell != 0 && !h.has(cell) {
			return false
		}
	}
	return true
}

func (h *HyperLogLog) has(entry uint32) bool {
	if !h.dense {
		return !h.isEmpty() && *h.find(entry) == entry
	}
	return !h.outranks(entry)
}

func (h *HyperLogLog) isEmpty() bool { return h.cells == nil }

func (h *HyperLogLog) clone() HyperLogLog {
	out := *h
	out.cells = slices.Clone(h.cells)
	return out
}

// Bytes returns the memory that the sketch holds beyond its struct.
func (h *HyperLogLog) Bytes() int { return 4 * cap(h.cells) }

// Count returns the estimate. It uses the improved estimator of Otmar Ertl, "New
// cardinality estimation algorithms for HyperLogLog sketches", which needs no
// table of corrections.
func (h *HyperLogLog) Count() int {
	if !h.dense {
		return int(h.listed)
	}
	var pairs [256]int32
	for _, cell := range h.cells {
		pairs[byte(cell)]++
		pairs[byte(cell>>8)]++
		pairs[byte(cell>>16)]++
		pairs[cell>>24]++
	}
	var ranks [maxRank + 1]float64
	for pair, n := range pairs {
		ranks[pair&maxRank] += float64(n)
		ranks[pair>>4] += float64(n)
	}
	m := float64(len(h.cells) * registersPerCell)
	sum := m * tau(1-min(ranks[maxRank], m-1)/m)
	for rank := maxRank - 1; rank > 0; rank-- {
		sum = (sum + ranks[rank]) / 2
	}
	sum += m * sigma(ranks[0]/m)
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

// AppendBinary appends the serialised sketch to b.
func (h *HyperLogLog) AppendBinary(b []byte) ([]byte, error) { return h.append(b), nil }

// MarshalBinary serialises the sketch.
func (h *HyperLogLog) MarshalBinary() ([]byte, error) { return h.AppendBinary(nil) }

// UnmarshalBinary replaces the sketch with a serialised one.
func (h *HyperLogLog) UnmarshalBinary(data []byte) error { return unmarshal(h, data, readHyperLogLog) }

func (h *HyperLogLog) append(b []byte) []byte {
	b = appendBool(appendInt(b, h.indexBits()), h.dense)
	if h.dense {
		return appendWords(b, h.cells)
	}
	return appendWords(b, slices.DeleteFunc(slices.Clone(h.cells), func(cell uint32) bool { return cell == 0 }))
}

func readHyperLogLog(r *reader) HyperLogLog {
	h := HyperLogLog{precision: uint8(r.int(MaxPrecision))}
	dense, cells := r.bool(), r.words()
	if !r.check(h.precision >= MinPrecision && (!dense || len(cells) == h.denseCells())) {
		return HyperLogLog{}
	}
	if dense {
		h.cells, h.dense = cells, true
	} else {
		h.addAll(cells)
	}
	return h
}
