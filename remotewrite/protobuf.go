package remotewrite

import (
	"encoding/binary"
	"math/bits"
	"unsafe"
)

// Protobuf's wire types. Groups, which proto3 lacks, count as malformed.
const (
	wireVarint  = 0
	wireFixed64 = 1
	wireBytes   = 2
	wireFixed32 = 5
)

const maxFieldNumber = 1<<29 - 1

// fields steps through the fields of a protobuf message. Messages are strings
// here, so that a label is a substring and costs nothing.
type fields struct {
	rest      string // what follows the current field
	malformed bool

	number uint32
	wire   uint8
	value  uint64 // of a varint or fixed field
	bytes  string // of a length-delimited field
	raw    string // the whole field, with its tag
}

// next moves to the next field. It returns false at the end, and at a malformed field.
func (f *fields) next() bool {
	s := f.rest
	if s == "" {
		return false
	}
	if tag := s[0]; tag&0x87 == wireBytes && tag >= 8 {
		if start, end := shortField(s, 0, uint32(tag>>3)); end <= len(s) {
			f.number, f.wire = uint32(tag>>3), wireBytes
			f.bytes, f.raw, f.rest = s[start:end], s[:end], s[end:]
			return true
		}
	}
	tag, head := uvarint(s)
	if head == 0 || tag>>3 == 0 || tag>>3 > maxFieldNumber {
		f.malformed = true
		return false
	}
	f.number, f.wire = uint32(tag>>3), uint8(tag&7)
	size := 0
	switch body := s[head:]; {
	case f.wire == wireBytes:
		if length, n := uvarint(body); n > 0 && length <= uint64(len(body)-n) {
			size = n + int(length)
			f.bytes = body[n:size]
		}
	case f.wire == wireVarint:
		f.value, size = uvarint(body)
	case f.wire == wireFixed64 && len(body) >= 8:
		f.value, size = load64(body), 8
	case f.wire == wireFixed32 && len(body) >= 4:
		size = 4
	}
	if size == 0 {
		f.malformed = true
		return false
	}
	f.raw, f.rest = s[:head+size], s[head+size:]
	return true
}

// shortField finds the content of the length-delimited field at s[at:], if it has
// this number, a tag of one byte and a length of one or two. Else both results
// are past the end of s. For a field that is cut short, the second is.
func shortField(s string, at int, number uint32) (start, end int) {
	if at+2 < len(s) && s[at] == byte(number<<3|wireBytes) {
		length := int(s[at+1])
		if length < 0x80 {
			return at + 2, at + 2 + length
		}
		if high := int(s[at+2]); high < 0x80 {
			return at + 3, at + 3 + length - 0x80 + high<<7
		}
	}
	return maxDecodedBytes + 1, maxDecodedBytes + 1
}

// uvarint reads a varint and returns its size, or 0 if it is malformed.
func uvarint(s string) (value uint64, size int) {
	for i := 0; i < len(s) && i < 10; i++ {
		value |= uint64(s[i]&0x7f) << (7 * uint(i) & 63)
		if s[i] < 0x80 {
			return value, i + 1
		}
	}
	return 0, 0
}

func load64(s string) uint64 { return binary.LittleEndian.Uint64([]byte(s[:8])) }

func varintSize(value uint64) int { return (bits.Len64(value|1) + 6) / 7 }

// fieldSize is the size of a length-delimited field with a one-byte tag.
func fieldSize(length int) int { return 1 + varintSize(uint64(length)) + length }

// bytesTag is the first byte of a length-delimited field with a number below 16.
func bytesTag(number uint32) byte { return byte(number<<3 | wireBytes) }

// asString borrows b, which must not change while the string is in use.
func asString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
