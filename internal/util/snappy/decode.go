// Package snappy decodes the block format for bodies such as those of remote
// write, which are ten short elements to a series. A general library spends most of
// its time on guessing the kind and length of the next.
package snappy

import (
	"encoding/binary"
	"math"
	"unsafe"

	"github.com/klauspost/compress/s2"
)

// The kinds of element, in the two low bits of its tag. A copy is named for the bytes that follow the tag.
const (
	literal = iota
	copy1
	copy2
	copy4
)

const (
	// maxCopy is the longest copy. The longest literal whose tag holds its length is a little shorter.
	maxCopy         = 64
	maxShortLiteral = 60
)

// Decode decompresses a block into dst, which must have its decoded length, and reports whether it is valid.
func Decode(dst, src []byte) bool {
	size, s := binary.Uvarint(src)
	if s <= 0 || s > binary.MaxVarintLen32 || size != uint64(len(dst)) {
		return false
	}
	for d, ok := 0, true; ok; d, s, ok = decodeAny(dst, src, d, s) {
		if d, s = decodeUsual(dst, src, d, s); s == len(src) {
			return d == len(dst)
		}
	}
	// Prometheus decodes with this library, which also takes some extensions of the format.
	_, err := s2.Decode(dst, src)
	return err == nil
}

// element is what a tag says. The offset is high, and what mask keeps of the next two bytes.
type element struct {
	length, high, mask uint32
	// leastOffset keeps a copy from reading what it writes. No offset reaches that of an unusual element.
	leastOffset uint32
}

var elements = func() (all [256]element) {
	for tag := range uint32(len(all)) {
		switch kind, n := tag&3, tag>>2; {
		case kind == literal && n < maxShortLiteral:
			all[tag] = element{length: n + 1}
		case kind == copy1:
			all[tag] = element{length: 4 + n&7, high: n >> 3 << 8, mask: 0xff, leastOffset: 4 + n&7}
		case kind == copy2:
			all[tag] = element{length: n + 1, mask: 0xffff, leastOffset: n + 1}
		default:
			all[tag] = element{length: n + 1, leastOffset: math.MaxInt32}
		}
	}
	return all
}()

// decodeUsual decodes from src[s] to dst[d] until it meets an unusual element, or nears
// the end of either. It has no branch on kind or length: every element moves maxCopy
// bytes, and the next overwrites the surplus.
//
// All reads and writes are within bounds because both positions are that far from their
// ends, and an offset is at most d. Checks by the compiler would take a third longer.
func decodeUsual(dst, src []byte, d, s int) (_, _ int) {
	out, in := unsafe.Pointer(unsafe.SliceData(dst)), unsafe.Pointer(unsafe.SliceData(src))
	sources := [2]unsafe.Pointer{out, in}
	for lastD, lastS := len(dst)-maxCopy, len(src)-maxCopy-1; d <= lastD && s <= lastS; {
		head := (*[3]byte)(unsafe.Add(in, s))
		tag := int(head[0])
		e, ifLiteral := &elements[tag], (tag&3-1)>>63 // all ones, or zero
		offset := int(uint32(binary.LittleEndian.Uint16(head[1:]))&e.mask | e.high)
		if offset > d || offset < int(e.leastOffset) {
			break
		}
		to, from := (*block)(unsafe.Add(out, d)), (*block)(unsafe.Add(sources[ifLiteral&1], (s+1)&ifLiteral|(d-offset)&^ifLiteral))
		to[0] = from[0]
		to[1] = from[1]
		to[2] = from[2]
		to[3] = from[3]
		// The next tag is found without the table, since each element waits for that.
		d, s = d+int(e.length), s+1+tag&3+(tag>>2+1)&ifLiteral
	}
	return d, s
}

// block is maxCopy bytes, in the pieces that Go moves without a call.
type block [maxCopy / 16][16]byte

// decodeAny decodes one element.
func decodeAny(dst, src []byte, d, s int) (_, _ int, ok bool) {
	tag := src[s]
	e, kind := &elements[tag], tag&3
	length, follow := int64(e.length), [...]int{literal: max(0, int(e.length)-maxShortLiteral), copy1: 1, copy2: 2, copy4: 4}[kind]
	if s += 1 + follow; s > len(src) {
		return 0, 0, false
	}
	var bytes [4]byte
	copy(bytes[:], src[s-follow:s])
	number := int64(binary.LittleEndian.Uint32(bytes[:]) | e.high)
	if kind == literal && follow > 0 {
		length = number + 1
	}
	switch {
	case length > int64(len(dst)-d):
	case kind == literal && length <= int64(len(src)-s):
		n := copy(dst[d:], src[s:s+int(length)])
		return d + n, s + n, true
	case kind != literal && number > 0 && number <= int64(d):
		for from, end := d-int(number), d+int(length); d < end; {
			d += copy(dst[d:end], dst[from:d])
		}
		return d, s, true
	}
	return 0, 0, false
}
