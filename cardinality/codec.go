package cardinality

import (
	"encoding/binary"
	"slices"
)

func appendInt[T int | int32 | uint8 | uint16 | uint32 | uint64](b []byte, n T) []byte {
	return binary.AppendUvarint(b, uint64(n))
}

func appendBool(b []byte, v bool) []byte {
	if v {
		return append(b, 1)
	}
	return append(b, 0)
}

func appendBytes[T string | []byte](b []byte, v T) []byte { return append(appendInt(b, len(v)), v...) }

func appendWords(b []byte, words []uint32) []byte {
	b = slices.Grow(appendInt(b, len(words)), 4*len(words))
	for _, word := range words {
		b = binary.LittleEndian.AppendUint32(b, word)
	}
	return b
}

// reader undoes the append functions. After a failure it returns only zeros, so
// that callers need check just once, at the end.
type reader struct {
	data   []byte
	failed bool
}

// unmarshal sets *dst to what read makes of data, unless data is malformed.
func unmarshal[T any](dst *T, data []byte, read func(*reader) T) error {
	r := reader{data: data}
	value := read(&r)
	if !r.check(len(r.data) == 0) {
		return ErrCorrupt
	}
	*dst = value
	return nil
}

// check fails the reader unless ok, and reports whether all is well so far.
func (r *reader) check(ok bool) bool {
	if !ok {
		r.data, r.failed = nil, true
	}
	return !r.failed
}

func (r *reader) uint64() uint64 {
	n, size := binary.Uvarint(r.data)
	if !r.check(size > 0) {
		return 0
	}
	r.data = r.data[size:]
	return n
}

func (r *reader) int(most int) int {
	if n := r.uint64(); r.check(n <= uint64(most)) {
		return int(n)
	}
	return 0
}

func (r *reader) bool() bool { return r.int(1) == 1 }

// take returns a counted run of items of the given size. It borrows from the input.
func (r *reader) take(size int) []byte {
	n := size * r.int(len(r.data))
	if !r.check(n <= len(r.data)) {
		return nil
	}
	taken := r.data[:n]
	r.data = r.data[n:]
	return taken
}

func (r *reader) bytes() []byte { return r.take(1) }

func (r *reader) words() []uint32 {
	data := r.take(4)
	words := make([]uint32, len(data)/4)
	for i := range words {
		words[i] = binary.LittleEndian.Uint32(data[4*i:])
	}
	return words
}
