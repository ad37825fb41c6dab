package merge

import (
	"math/bits"

	"github.com/cardguard/cardguard/series"
)

// hashIndex is an open-addressed table from keys to their numbers in a list. Where a map costs
// a new key several cache misses and 30 bytes, it costs one and 5. A place holds 0, or 1 plus
// a number in its low bits and part of the key's hash in the rest. Nothing is ever taken out.
type hashIndex []uint32

func newHashIndex(room int) hashIndex { return make(hashIndex, room*8/7+2) }

// holds reports whether there is room for so many keys.
func (x hashIndex) holds(keys int) bool { return keys*8 <= len(x)*7 }

// start returns the place where the search for a key begins, and the part of its hash that is kept.
func (x hashIndex) start(key uint64) (at int, tag, mask uint32) {
	hash, mask := series.ID(key).Mixed(), uint32(1<<bits.Len(uint(len(x)))-1)
	return int(hash >> 32 * uint64(len(x)) >> 32), uint32(hash) &^ mask, mask
}

func (x hashIndex) next(at int) int {
	if at++; at < len(x) {
		return at
	}
	return 0
}

func (x hashIndex) find(key uint64, keyOf func(n int) uint64) (n int, found bool) {
	for at, tag, mask := x.start(key); x[at] != 0; at = x.next(at) {
		if n := int(x[at]&mask - 1); x[at]&^mask == tag && keyOf(n) == key {
			return n, true
		}
	}
	return 0, false
}

func (x hashIndex) add(key uint64, n int) {
	at, tag, _ := x.start(key)
	for x[at] != 0 {
		at = x.next(at)
	}
	x[at] = tag | uint32(n+1)
}
