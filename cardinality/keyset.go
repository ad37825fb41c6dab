package cardinality

import (
	"math/bits"
	"slices"
)

// withRoom returns s with room for n more. It grows by less than append does,
// since these slices are many and live long.
func withRoom[T any](s []T, n int) []T {
	if len(s)+n <= cap(s) {
		return s
	}
	return append(slices.Grow([]T(nil), len(s)+n+len(s)/4), s...)
}

// keySet is this package's hash table. It numbers up to 65,535 well-mixed keys in order of arrival.
type keySet struct {
	keys []uint32
	// slots is a hash table of numbers plus one. The bits that those leave free hold some
	// of the key, so that a search seldom looks at another. A few keys do without.
	slots []uint16
}

const keysWithoutSlots = 16

// find returns the number of a key, or -1.
func (s *keySet) find(key uint32) int {
	if s.slots == nil {
		return slices.Index(s.keys, key)
	}
	numbers := s.numberBits()
	for i := s.home(key); s.slots[i] != 0; i = s.next(i) {
		if n := s.slots[i] ^ uint16(key)&^numbers; n <= numbers && s.keys[n-1] == key {
			return int(n) - 1
		}
	}
	return -1
}

func (s *keySet) numberBits() uint16 { return 1<<bits.Len(uint(len(s.slots))*3/4) - 1 }

func (s *keySet) home(key uint32) int { return int(uint64(key) * uint64(len(s.slots)) >> 32) }

func (s *keySet) next(i int) int {
	if i++; i == len(s.slots) {
		return 0
	}
	return i
}

func (s *keySet) place(number int) {
	key := s.keys[number]
	i := s.home(key)
	for s.slots[i] != 0 {
		i = s.next(i)
	}
	s.slots[i] = uint16(key)&^s.numberBits() | uint16(number+1)
}

// add numbers a key that is not in the set.
func (s *keySet) add(key uint32) int {
	s.keys = append(withRoom(s.keys, 1), key)
	if len(s.keys)*4 > len(s.slots)*3 {
		s.index()
	} else {
		s.place(len(s.keys) - 1)
	}
	return len(s.keys) - 1
}

func (s *keySet) index() {
	if len(s.keys) <= keysWithoutSlots {
		return
	}
	s.slots = make([]uint16, len(s.keys)*2)
	for number := range s.keys {
		s.place(number)
	}
}

func (s *keySet) bytes() int { return 4*cap(s.keys) + 2*cap(s.slots) }
