package merge

import (
	"math/bits"

	"github.com/cardguard/cardguard/series"
)

// rowIndex is an open-addressed table from members to their rows. Where a map costs a new source
// several cache misses, it costs one. Its length is a power of two. A place holds 0, or 1 plus
// the number of a row in its low bits, and part of the member's hash in the rest.
type rowIndex []uint32

// indexBytesPerRow is what a row costs in an index that has just grown.
const indexBytesPerRow = 11

func newRowIndex(list []row) rowIndex {
	x := make(rowIndex, 1<<bits.Len(uint(len(list)*4/3)))
	for n := range list {
		x.add(list[n].member, n)
	}
	return x
}

// holds reports whether there is room for so many rows.
func (x rowIndex) holds(rows int) bool { return rows <= len(x)/4*3 }

// start returns the place where the search for a member begins, and the part of its hash that is kept.
func (x rowIndex) start(member uint64) (at, tag, mask uint32) {
	hash, mask := series.ID(member).Mixed(), uint32(len(x)-1)
	return uint32(hash) & mask, uint32(hash>>32) &^ mask, mask
}

func (x rowIndex) find(member uint64, list []row) (n int32, found bool) {
	for at, tag, mask := x.start(member); x[at] != 0; at = (at + 1) & mask {
		if n := x[at]&mask - 1; x[at]&^mask == tag && list[n].member == member {
			return int32(n), true
		}
	}
	return 0, false
}

func (x rowIndex) add(member uint64, n int) {
	at, tag, mask := x.start(member)
	for x[at] != 0 {
		at = (at + 1) & mask
	}
	x[at] = tag | uint32(n+1)
}
