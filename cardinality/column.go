package cardinality

import (
	"encoding/binary"
	"slices"
	"strings"
	"unicode/utf8"
	"unsafe"
)

// MaxText is the length up to which a label value is kept whole. A longer one is
// counted like any other, and shown cut short: longer than this, and ending in "…".
const MaxText = 512

func cutText(text string) string {
	if len(text) <= MaxText {
		return text
	}
	end := MaxText + 1
	for end > MaxText-2 && end < len(text) && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + "…"
}

// withRoom returns s with room for n more. It grows by less than append does,
// since these slices are many and live long.
func withRoom[T any](s []T, n int) []T {
	if len(s)+n <= cap(s) {
		return s
	}
	return append(slices.Grow([]T(nil), len(s)+n+len(s)/6), s...)
}

// keySet numbers up to 65,535 well-mixed keys in order of arrival.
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

func (s *keySet) clone() keySet { return keySet{slices.Clone(s.keys), slices.Clone(s.slots)} }

func (s *keySet) bytes() int { return 4*cap(s.keys) + 2*cap(s.slots) }

// column is one label of a table: its distinct values, and a code for each row.
// Code 0 is a row without the label, and code n has the value numbered n-1.
type column struct {
	name  string
	terms keySet
	// spans places each value in text. That of a hidden value is empty.
	spans []span
	text  []byte
	// codes has width bytes for each of the first coded rows; later rows lack the
	// label. The width is 0 while all those rows have the first value.
	codes  []byte
	coded  int32
	width  uint8
	hidden bool
}

// span is an offset and, in the low bits, a length.
type span uint32

const spanLengthBits = 10

func (c *column) values() int { return len(c.terms.keys) }

func (c *column) code(row int) int {
	switch {
	case row >= int(c.coded):
		return 0
	case c.width == 0:
		return 1
	case c.width == 1:
		return int(c.codes[row])
	}
	return int(binary.LittleEndian.Uint16(c.codes[2*row:]))
}

// term returns a code's share of a series' id.
func (c *column) term(code int) uint32 {
	if code == 0 {
		return 0
	}
	return c.terms.keys[code-1]
}

// textOf returns a value's text, which is never written over.
func (c *column) textOf(code int) string {
	s := c.spans[code-1]
	text := c.text[s>>spanLengthBits:][:s&(1<<spanLengthBits-1)]
	return unsafe.String(unsafe.SliceData(text), len(text))
}

// intern returns the code of a value, and keeps its text if it had none.
func (c *column) intern(term uint32, text string) (code int) {
	i := c.terms.find(term)
	if i < 0 {
		i = c.terms.add(term)
		c.spans = append(withRoom(c.spans, 1), 0)
	}
	if c.spans[i] == 0 && text != "" {
		c.spans[i] = span(len(c.text)<<spanLengthBits | len(text))
		c.text = append(withRoom(c.text, len(text)), text...)
	}
	return i + 1
}

// put gives a code to a row that comes after every row coded so far.
func (c *column) put(row, code int) {
	switch {
	case code > 0xff && c.width < 2:
		c.widen(2)
	case c.width == 0 && (code != 1 || row != int(c.coded)):
		c.widen(1)
	}
	if width := int(c.width); width > 0 {
		end := (row + 1) * width
		c.codes = withRoom(c.codes, end-len(c.codes))[:end]
		c.codes[end-1] = byte(code >> 8)
		c.codes[end-width] = byte(code)
	}
	c.coded = int32(row + 1)
}

func (c *column) widen(width uint8) {
	codes := make([]byte, int(c.coded)*int(width))
	for row := range int(c.coded) {
		codes[row*int(width)] = byte(c.code(row))
	}
	c.codes, c.width = codes, width
}

func (c *column) forgetText() {
	c.text, c.hidden = nil, false
	clear(c.spans)
}

func (c *column) bytes() int {
	const smallAllocations = 16
	return len(c.name) + c.terms.bytes() + 4*cap(c.spans) + cap(c.text) + cap(c.codes) + smallAllocations
}

func (c *column) append(b []byte) []byte {
	b = appendWords(appendBool(appendBytes(b, c.name), c.hidden), c.terms.keys)
	for i := range c.spans {
		b = appendBytes(b, c.textOf(i+1))
	}
	return appendBytes(appendInt(appendInt(b, c.coded), c.width), c.codes)
}

func readColumn(r *reader, rows int) column {
	c := column{name: string(r.bytes()), hidden: r.bool(), terms: keySet{keys: r.words()}}
	if !r.check(c.values() > 0 && c.values() <= maxExactValues) {
		return column{}
	}
	c.terms.index()
	c.spans = make([]span, c.values())
	texts := make([][]byte, c.values())
	offset := 0
	for i := range texts {
		if texts[i] = r.bytes(); len(texts[i]) > 0 && r.check(len(texts[i]) <= MaxText+utf8.UTFMax) {
			c.spans[i] = span(offset<<spanLengthBits | len(texts[i]))
			offset += len(texts[i])
		}
	}
	c.text = slices.Concat(texts...)
	c.coded, c.width, c.codes = int32(r.int(rows)), uint8(r.int(2)), slices.Clone(r.bytes())
	if r.check(len(c.codes) == int(c.coded)*int(c.width)) && c.width > 0 {
		highest := 0
		for row := range int(c.coded) {
			highest = max(highest, c.code(row))
		}
		r.check(highest <= c.values())
	}
	return c
}

func compareColumn(c column, name string) int { return strings.Compare(c.name, name) }
