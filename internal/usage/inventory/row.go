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

// newestRows is working space for finding the newest row of each series: a hash table in which
// an entry is most of a series' hash, a mark that it is yet to be yielded, and its newest slice.
type newestRows []uint64

const (
	sliceBits = 0xff
	toYield   = 1 << 8
	hashShift = 9
)

func (n *newestRows) find(hash uint64) *uint64 {
	s := *n
	at := uint64(uint32(hash)) * uint64(len(s)) >> 32
	for s[at] != 0 && s[at]>>hashShift != keyOf(hash) {
		if at++; at == uint64(len(s)) {
			at = 0
		}
	}
	return &s[at]
}

func keyOf(hash uint64) uint64 { return hash<<hashShift>>hashShift | 1 }

// fill enters the rows up to a threshold. It returns how many series they are, and the size of one row of each.
func (n *newestRows) fill(log *rowLog, threshold uint64) (series, bytes int) {
	*n = append((*n)[:0], make([]uint64, log.rows*4/3+1)...)
	for r := range log.upTo(threshold) {
		entry := n.find(r.hash)
		if *entry == 0 {
			series, bytes = series+1, bytes+r.size()
		}
		*entry = keyOf(r.hash)<<hashShift | toYield | uint64(r.slice)
	}
	return series, bytes
}

// take yields one row for each series that was filled in, with its newest slice.
func (n *newestRows) take(log rowLog, threshold uint64) iter.Seq[row] {
	return func(yield func(row) bool) {
		for r := range log.upTo(threshold) {
			entry := n.find(r.hash)
			isFirst := *entry&toYield != 0
			if *entry, r.slice = *entry&^toYield, uint8(*entry&sliceBits); isFirst && !yield(r) {
				return
			}
		}
	}
}
