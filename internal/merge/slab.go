package merge

import (
	"iter"
	"math/bits"
	"unsafe"
)

const chunkLen = 256

// slab holds small records at fixed numbers. It grows and shrinks a chunk at a time, so
// nothing is copied, and records without pointers cost the collector nothing.
type slab[T any] struct {
	chunks []*[chunkLen]T
	used   [][chunkLen / 64]uint64
	// firstFree is a chunk below which all are full.
	firstFree int
	held      int
}

func (s *slab[T]) at(n uint32) *T { return &s.chunks[n/chunkLen][n%chunkLen] }

// peek takes any number, and returns nil or a zero record for one that is free.
func (s *slab[T]) peek(n uint32) *T {
	if c := int(n / chunkLen); c < len(s.chunks) && s.chunks[c] != nil {
		return &s.chunks[c][n%chunkLen]
	}
	return nil
}

// add stores a record at the lowest free number.
func (s *slab[T]) add(record T) uint32 {
	for ; ; s.firstFree++ {
		c := s.firstFree
		if c == len(s.chunks) {
			s.chunks, s.used = append(s.chunks, nil), append(s.used, [chunkLen / 64]uint64{})
		}
		if s.chunks[c] == nil {
			s.chunks[c] = new([chunkLen]T)
			s.held++
		}
		for w, word := range s.used[c] {
			if bit := bits.TrailingZeros64(^word); bit < 64 {
				s.used[c][w] |= 1 << bit
				n := uint32(c*chunkLen + w*64 + bit)
				*s.at(n) = record
				return n
			}
		}
	}
}

func (s *slab[T]) remove(n uint32) {
	var free T
	*s.at(n) = free
	c := int(n / chunkLen)
	s.used[c][n%chunkLen/64] &^= 1 << (n % 64)
	s.firstFree = min(s.firstFree, c)
	if s.used[c] == [chunkLen / 64]uint64{} {
		s.chunks[c] = nil
		s.held--
	}
}

// chunk yields the records of one chunk, which may be removed meanwhile.
func (s *slab[T]) chunk(c int) iter.Seq2[uint32, *T] {
	return func(yield func(uint32, *T) bool) {
		for w, word := range s.used[c] {
			for ; word != 0; word &= word - 1 {
				if n := uint32(c*chunkLen + w*64 + bits.TrailingZeros64(word)); !yield(n, s.at(n)) {
					return
				}
			}
		}
	}
}

func (s *slab[T]) bytes() int { return s.held * chunkLen * sizeOf[T]() }

func sizeOf[T any]() int {
	var record T
	return int(unsafe.Sizeof(record))
}
