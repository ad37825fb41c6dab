package cardinality

import (
	"encoding/binary"
	"slices"
	"unicode/utf8"
	"unsafe"

	"github.com/cardguard/cardguard/series"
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

// column is one label of a table: its distinct values, and a code for each row.
// Code 0 is a row without the label, and code n has the value numbered n-1.
type column struct {
	// lastTerm is that of the last value with text, or 0. The next row often has it too.
	lastTerm uint32
	lastCode uint16
	// codes has width bytes for each of the first coded rows; later rows lack the
	// label. The width is 0 while all those rows have the first value.
	width  uint8
	hidden bool
	coded  int32
	// unranked counts the values gained since the tracker last ranked its drivers.
	unranked int32
	codes    []byte
	name     string
	terms    keySet
	// spans places each value in text.
	spans []span
	text  []byte
}

// span is an offset and a length. For a value without text, the offset counts its rows instead.
type span uint32

const spanLengthBits = 10

func (s span) offset() int { return int(s >> spanLengthBits) }
func (s span) length() int { return int(s & (1<<spanLengthBits - 1)) }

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

// textOf returns a value's text, if that was kept. It is never written over.
func (c *column) textOf(code int) string {
	s := c.spans[code-1]
	if s.length() == 0 {
		return ""
	}
	return unsafe.String(&c.text[s.offset()], s.length())
}

// isLast reports whether a value is the last one with text, so that there is nothing to note of it.
func (c *column) isLast(term uint32, text string) bool { return term == c.lastTerm && text != "" }

// codeOf returns the code of a new row's value, and offers its text.
func (c *column) codeOf(term uint32, text string) int {
	if c.isLast(term, text) {
		return int(c.lastCode)
	}
	known, code := c.values(), c.intern(term)
	c.unranked += int32(c.values() - known)
	c.offerText(code, text)
	return code
}

// intern returns the code of a value.
func (c *column) intern(term uint32) (code int) {
	i := c.terms.find(term)
	if i < 0 {
		i = c.terms.add(term)
		c.spans = append(withRoom(c.spans, 1), 0)
	}
	return i + 1
}

// offerText keeps the text of a value that a row has, if anybody may ask for it:
// that of the first values, of any with more rows than most, and of some for examples.
func (c *column) offerText(code int, text string) {
	const firstValues, examplesOneIn = 256, 16
	c.hidden = c.hidden || text == ""
	s := &c.spans[code-1]
	if s.length() > 0 {
		c.lastTerm, c.lastCode = c.term(code), uint16(code)
		return
	}
	*s += 1 << spanLengthBits
	isHeavy := (s.offset()-1)*c.values() > int(c.coded)
	if code <= firstValues || isHeavy || c.term(code)%examplesOneIn == 0 || c.name == series.NameLabel {
		c.keepText(code, cutText(text))
	}
}

func (c *column) keepText(code int, text string) {
	if s := &c.spans[code-1]; s.length() == 0 && text != "" {
		*s = span(len(c.text)<<spanLengthBits | len(text))
		c.text = append(withRoom(c.text, len(text)), text...)
	}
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
		if end > cap(c.codes) {
			c.codes = withRoom(c.codes, max(end-len(c.codes), 16))
		}
		c.codes = c.codes[:end]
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
	c.text, c.hidden, c.lastTerm = nil, false, 0
	clear(c.spans)
}

func (c *column) bytes() int {
	const smallAllocations = 16
	return len(c.name) + c.terms.bytes() + 4*cap(c.spans) + cap(c.text) + cap(c.codes) + smallAllocations
}

func (c *column) write(w *writer) {
	w.Text(c.name)
	w.bool(c.hidden)
	w.uint32s(c.terms.keys)
	for i := range c.spans {
		w.Text(c.textOf(i + 1))
	}
	w.ints(int(c.coded), int(c.width))
	w.Bytes(c.codes)
}

func readColumn(r *reader, rows int) column {
	c := column{name: r.Text(), hidden: r.bool(), terms: keySet{keys: r.uint32s()}}
	if !r.check(c.values() > 0 && c.values() <= maxExactValues) {
		return column{}
	}
	c.terms.index()
	c.spans = make([]span, c.values())
	for i := range c.spans {
		if text := r.Text(); r.check(len(text) <= MaxText+utf8.UTFMax) {
			c.keepText(i+1, text)
		}
	}
	c.coded, c.width, c.codes = int32(r.int(rows)), uint8(r.int(2)), slices.Clone(r.Bytes())
	r.check(len(c.codes) == int(c.coded)*int(c.width))
	for row := 0; row < int(c.coded) && r.Err() == nil; row++ {
		r.check(c.code(row) <= c.values())
	}
	return c
}
