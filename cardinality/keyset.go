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
	return grown(s, n)
}

func grown[T any](s []T, n int) []T {
	return append(slices.Grow([]T(nil), len(s)+n+max(len(s)/2, min(len(s), 32))), s...)
}

// trimmed returns s without much room to spare. The allocator adds up to an eighth.
func trimmed[T any](s []T) []T {
	if cap(s)-len(s) <= 16+len(s)/7 {
		return s
	}
	return slices.Clone(s)
}

// keySet is this package's hash table. It numbers up to maxKeys well-mixed keys in order of arrival.
type keySet struct {
	keys []uint32
	// slots is a hash table of numbers plus one. The bits that those leave free hold some
	// of the key, so that a search seldom looks at another. A few keys do without.
	slots []uint16
}

const keysWithoutSlots, maxKeys = 16, 43_000

// reserve makes room for some more keys.
func (s *keySet) reserve(more int) {
	if s.keys = slices.Grow(s.keys, more); (len(s.keys)+more)*4 > len(s.slots)*3 {
		s.index(len(s.keys) + more)
	}
}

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

// findAfter is find for a key that is likely to follow the one with this number, which spares the CPU a wait for the slots.
func (s *keySet) findAfter(key uint32, number int) int {
	if next := number + 1; next < len(s.keys) && s.keys[next] == key {
		return next
	}
	return s.find(key)
}

// exceedsWith reports whether two sets together have more than so many keys.
func (s *keySet) exceedsWith(other *keySet, most int) bool {
	size := len(s.keys)
	if size+len(other.keys) <= most {
		return false
	}
	for _, key := range other.keys {
		if s.find(key) < 0 {
			size++
		}
	}
	return size > most
}

func (s *keySet) numberBits() uint16 { return 1<<bits.Len(uint(len(s.slots))*3/4) - 1 }

func (s *keySet) home(key uint32) int { return int(uint64(key) * uint64(len(s.slots)) >> 32) }

func (s *keySet) next(i int) int {
	if i++; i == len(s.slots) {
		return 0
	}
	return i
}

// place enters the keys from a number on into the slots.
func (s *keySet) place(from int) {
	numbers := s.numberBits()
	for number, key := range s.keys[from:] {
		i := s.home(key)
		for s.slots[i] != 0 {
			i = s.next(i)
		}
		s.slots[i] = uint16(key)&^numbers | uint16(from+number+1)
	}
}

// add numbers a key that is not in the set.
func (s *keySet) add(key uint32) int {
	s.keys = append(withRoom(s.keys, 1), key)
	if len(s.keys)*4 > len(s.slots)*3 {
		s.index(len(s.keys))
	} else {
		s.place(len(s.keys) - 1)
	}
	return len(s.keys) - 1
}

// placeDistinct is place for keys that were appended unseen. It calls repeat for each that the set had, and leaves that out of the slots.
func (s *keySet) placeDistinct(from int, repeat func(number, first int)) {
	all := s.keys
	if len(all) > keysWithoutSlots && len(all)*4 > len(s.slots)*3 {
		s.keys = all[:from]
		s.index(len(all))
	}
	for number := from; number < len(all); number++ {
		s.keys = all[:number]
		if first := s.find(all[number]); first >= 0 {
			repeat(number, first)
		} else if s.keys = all[:number+1]; s.slots != nil {
			s.place(number)
		}
	}
	s.keys = all
}

func (s *keySet) index(room int) {
	if room <= keysWithoutSlots {
		return
	}
	s.slots = make([]uint16, room*2)
	s.place(0)
}

func (s *keySet) bytes() int { return 4*cap(s.keys) + 2*cap(s.slots) }
