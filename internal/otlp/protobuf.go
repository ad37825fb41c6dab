package otlp

import (
	"fmt"
	"math"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
)

// reader opens the messages of one export. After the first failure, all of them seem to end.
type reader struct{ err error }

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

// open starts on a message of the named type. In a busy loop, call it before the
// for statement, since Go copies a variable declared there at every turn.
func (r *reader) open(name string, data []byte) message {
	return message{reader: r, name: name, data: data}
}

// message steps through the fields of a protobuf message. Asking for a field as
// a type that it doesn't have fails the export.
type message struct {
	*reader
	name string
	data []byte

	number protowire.Number
	wire   protowire.Type
	// The field's value is data[start:end], and the next field follows it.
	start, end int
}

func (m *message) next() bool {
	data, at := m.data, m.end
	if at >= len(data) || m.err != nil {
		return false
	}
	// Nearly every field has a tag of one byte, and is a fixed64, a small number, or a short string or message.
	if tag := data[at]; tag >= 1<<3 && tag < 0x80 && at+1 < len(data) {
		m.number, m.wire = protowire.Number(tag>>3), protowire.Type(tag&7)
		start, end := at+1, math.MaxInt
		switch {
		case m.wire == protowire.BytesType:
			start, end = shortContent(borrow(data), at)
		case m.wire == protowire.Fixed64Type:
			end = start + 8
		case m.wire == protowire.VarintType && data[start] < 0x80:
			end = start + 1
		}
		if end <= len(data) {
			m.start, m.end = start, end
			return true
		}
	}
	return m.nextOfAnyShape(at)
}

// shortContent finds the content of the field at s[at], whose tag takes one byte, if its
// length takes one or two. Otherwise, or if the field is cut short, end is past the end of s.
func shortContent(s string, at int) (start, end int) {
	if at+2 < len(s) {
		if length := int(s[at+1]); length < 0x80 {
			return at + 2, at + 2 + length
		} else if high := int(s[at+2]); high < 0x80 {
			return at + 3, at + 3 + length - 0x80 + high<<7
		}
	}
	return len(s) + 1, len(s) + 1
}

func (m *message) nextOfAnyShape(at int) bool {
	var head, size int
	m.number, m.wire, head = protowire.ConsumeTag(m.data[at:])
	switch rest := m.data[at+max(head, 0):]; {
	case head < 0 || m.wire == protowire.StartGroupType:
		// No version of OTLP has groups, and skipping them takes a stack.
		size = -1
	case m.wire == protowire.BytesType:
		var content []byte
		content, size = protowire.ConsumeBytes(rest)
		m.start = at + head + size - len(content)
	default:
		m.start, size = at+head, protowire.ConsumeFieldValue(m.number, m.wire, rest)
	}
	if size < 0 {
		m.fail(fmt.Errorf("the body is not an OTLP export in protobuf: a message of type %s is cut short or malformed", m.name))
		return false
	}
	m.end = at + head + size
	return true
}

func (m *message) as(wire protowire.Type) []byte {
	if m.wire != wire {
		m.mismatch()
		return nil
	}
	return m.data[m.start:m.end]
}

//go:noinline
func (m *message) mismatch() {
	m.fail(fmt.Errorf("the body is not an OTLP export in protobuf: field %d of %s has the wrong type", m.number, m.name))
}

func (m *message) bytes() []byte { return m.as(protowire.BytesType) }

// text borrows from the export.
func (m *message) text() string { return borrow(m.bytes()) }

func (m *message) varint() uint64 {
	value, _ := protowire.ConsumeVarint(m.as(protowire.VarintType))
	return value
}

func (m *message) sint32() int32 { return int32(protowire.DecodeZigZag(m.varint() & math.MaxUint32)) }

func (m *message) fixed64() uint64 {
	value, _ := protowire.ConsumeFixed64(m.as(protowire.Fixed64Type))
	return value
}

func (m *message) double() float64 { return math.Float64frombits(m.fixed64()) }

// repeated appends the numbers of a field, packed or not. It stops once they are more than maxItems.
func (m *message) repeated(dst []uint64, wire protowire.Type) []uint64 {
	consume, packed := protowire.ConsumeFixed64, m.data[m.start:m.end]
	if wire == protowire.VarintType {
		consume = protowire.ConsumeVarint
	}
	if m.wire != wire {
		packed = m.bytes()
	}
	for len(packed) > 0 && len(dst) <= maxItems {
		value, size := consume(packed)
		if size < 0 {
			m.mismatch()
			break
		}
		dst, packed = append(dst, value), packed[size:]
	}
	return dst
}

// borrow returns b as a string. It must not change while that is in use.
func borrow(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// tag is right for the fields up to 15, which take one byte.
func tag(number protowire.Number, wire protowire.Type) byte { return byte(number)<<3 | byte(wire) }

func appendText(dst []byte, number protowire.Number, text string) []byte {
	return protowire.AppendString(append(dst, tag(number, protowire.BytesType)), text)
}

func appendNumber(dst []byte, number protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(append(dst, tag(number, protowire.VarintType)), value)
}
