package inventory

import (
	"encoding/binary"
	"iter"
	"math/bits"
	"slices"
)

// row says that a series came in a slice.
type row struct {
	hash  uint64
	slice uint8
	// numbers has those of its labels, as varints.
	numbers []byte
}

func (r row) labels() iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for rest := r.numbers; len(rest) > 0; {
			number, n := binary.Uvarint(rest)
			if rest = rest[n:]; !yield(number) {
				return
			}
		}
	}
}

// rowLog holds rows in chunks that never move. It is only appended to, so a copy stays as it is.
type rowLog struct {
	full [][]byte
	last []byte
	// rows counts them, and bytes is the size of all chunks.
	rows, bytes int
}

// headBytes is the size of a row's hash and slice. The length of its numbers follows.
const headBytes = 9

func (r row) size() int { return headBytes + (bits.Len(uint(len(r.numbers)))+6)/7 + len(r.numbers) }

func (l *rowLog) add(r row) {
	const sliceHeader = 24
	if size := r.size(); len(l.last)+size > cap(l.last) {
		if l.last != nil {
			l.full, l.bytes = append(l.full, l.last), l.bytes+2*sliceHeader
		}
		l.reserve(max(size, min(l.bytes, 256), min(l.bytes/4, 32<<10)))
	}
	head := append(binary.LittleEndian.AppendUint64(l.last, r.hash), r.slice)
	l.last, l.rows = append(binary.AppendUvarint(head, uint64(len(r.numbers))), r.numbers...), l.rows+1
}

func (l *rowLog) reserve(bytes int) {
	l.last = slices.Grow([]byte(nil), bytes)
	l.bytes += cap(l.last)
}

// upTo yields the rows whose hash is at most a threshold.
func (l *rowLog) upTo(threshold uint64) iter.Seq[row] {
	return func(yield func(row) bool) {
		for n := range len(l.full) + 1 {
			rest := l.last
			if n < len(l.full) {
				rest = l.full[n]
			}
			for len(rest) > 0 {
				length, n := binary.Uvarint(rest[headBytes:])
				r := row{binary.LittleEndian.Uint64(rest), rest[headBytes-1], rest[headBytes+n:][:length]}
				if rest = rest[headBytes+n+len(r.numbers):]; r.hash <= threshold && !yield(r) {
					return
				}
			}
		}
	}
}

// newestRows is working space for finding the newest row of each series.
type newestRows struct {
	rows []row
	// places is a hash table of indexes into rows, plus one.
	places []uint32
}

// of returns the rows up to a threshold, in the order in which their series first came. They are void at the next call.
func (s *newestRows) of(log *rowLog, threshold uint64) []row {
	s.rows = slices.Grow(s.rows[:0], log.rows)
	s.places = append(s.places[:0], make([]uint32, 1<<bits.Len(uint(log.rows*3/2)))...)
	mask := uint64(len(s.places) - 1)
	for r := range log.upTo(threshold) {
		at := r.hash & mask
		for s.places[at] != 0 && s.rows[s.places[at]-1].hash != r.hash {
			at = (at + 1) & mask
		}
		if s.places[at] == 0 {
			s.rows = append(s.rows, r)
			s.places[at] = uint32(len(s.rows))
		} else {
			s.rows[s.places[at]-1].slice = r.slice
		}
	}
	return s.rows
}
