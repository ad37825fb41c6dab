package cardinality

import "slices"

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
	// slots is a hash table of numbers plus one. A few keys do without.
	slots []uint16
}

const keysWithoutSlots = 16

// find returns the number of a key, or -1.
func (s *keySet) find(key uint32) int {
	if s.slots == nil {
		return slices.Index(s.keys, key)
	}
	return int(*s.slot(key)) - 1
}

func (s *keySet) slot(key uint32) *uint16 {
	for i := int(uint64(key) * uint64(len(s.slots)) >> 32); ; {
		if slot := &s.slots[i]; *slot == 0 || s.keys[*slot-1] == key {
			return slot
		}
		if i++; i == len(s.slots) {
			i = 0
		}
	}
}

// add numbers a key that is not in the set.
func (s *keySet) add(key uint32) int {
	s.keys = append(withRoom(s.keys, 1), key)
	if len(s.keys)*5 > len(s.slots)*3 {
		s.index()
	} else {
		*s.slot(key) = uint16(len(s.keys))
	}
	return len(s.keys) - 1
}

func (s *keySet) index() {
	if len(s.keys) <= keysWithoutSlots {
		return
	}
	s.slots = make([]uint16, len(s.keys)*5/2)
	for i, key := range s.keys {
		*s.slot(key) = uint16(i + 1)
	}
}

func (s *keySet) bytes() int { return 4*cap(s.keys) + 2*cap(s.slots) }
