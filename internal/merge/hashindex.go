package merge

import (
	"math/bits"

	"github.com/cardguard/cardguard/series"
)

// hashIndex is an open-addressed table from keys to their numbers in a list. Where a map costs
// a new key several cache misses and 30 bytes, it costs one and 5. A place holds 0, or 1 plus
// a number in its low bits and part of the key's hash in the rest. Nothing is ever taken out.
type hashIndex []uint32

// placesFor is how many places so many keys need.
func placesFor(keys int) int { return keys*8/7 + 2 }

// start returns the place where the search for a key begins, and the part of its hash that is kept.
// All numbers are below limit.
func (x hashIndex) start(key uint64, limit int) (at int, tag, mask uint32) {
	hash, mask := series.ID(key).Mixed(), uint32(1<<bits.Len(uint(limit))-1)
	return int(hash >> 32 * uint64(len(x)) >> 32), uint32(hash) &^ mask, mask
}

func (x hashIndex) next(at int) int {
	if at++; at < len(x) {
		return at
	}
	return 0
}

func (x hashIndex) find(key uint64, limit int, keyOf func(n int) uint64) (n int, found bool) {
	for at, tag, mask := x.start(key, limit); x[at] != 0; at = x.next(at) {
		if n := int(x[at]&mask - 1); x[at]&^mask == tag && keyOf(n) == key {
			return n, true
		}
	}
	return 0, false
}

func (x hashIndex) add(key uint64, limit, n int) {
	at, tag, _ := x.start(key, limit)
	for x[at] != 0 {
		at = x.next(at)
	}
	x[at] = tag | uint32(n+1)
}
