package cardinality

import (
	"encoding/binary"
	"slices"
	"unicode/utf8"
	"unique"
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

// sharedCopy returns a copy of a text that many metrics are likely to have.
func sharedCopy(text string) string { return unique.Make(text).Value() }

// column is one label of a table: its distinct values, and a code for each row.
// Code 0 is a row without the label, and code n has the value numbered n-1.
type column struct {
	// lastTerm is that of the last value with text, or 0. The next row often has it too.
	lastTerm uint32
	lastCode uint16
	// The first coded rows have a code of width bytes; later rows lack the
	// label. The width is 0 while all those rows have the first value.
	width  uint8
	hidden bool
	coded  int32
	// unranked counts the values gained since the tracker last ranked its drivers.
	unranked  int32
	distinct  int32
	firstTerm uint32
	firstText string
	name      string
	// rest is nil in the many columns whose rows all have the first value.
	rest *columnRest
}

// columnRest has the codes of a column's rows, and its values from code 2 on.
type columnRest struct {
	codes []byte
	terms keySet
	// spans places each value in text.
	spans []span
	text  []byte
}

// span is an offset and a length. For a value without text, the offset counts its rows instead.
type span uint32

const spanLengthBits = 10

func (s span) offset() int { return int(s >> spanLengthBits) }
func (s span) length() int { return int(s & (1<<spanLengthBits - 1)) }

func (c *column) values() int { return int(c.distinct) }

func (c *column) ensureRest() *columnRest {
	if c.rest == nil {
		c.rest = new(columnRest)
	}
	return c.rest
}

func (c *column) code(row int) int {
	switch {
	case row >= int(c.coded):
		return 0
	case c.width == 0:
		return 1
	case c.width == 1:
		return int(c.rest.codes[row])
	}
	return int(binary.LittleEndian.Uint16(c.rest.codes[2*row:]))
}

// term returns a code's share of a series' id.
func (c *column) term(code int) uint32 {
	switch code {
	case 0:
		return 0
	case 1:
		return c.firstTerm
	}
	return c.rest.terms.keys[code-2]
}

// appendTerms appends the terms of all values, in order of code.
func (c *column) appendTerms(dst []uint32) []uint32 {
	if c.distinct > 0 {
		dst = append(dst, c.firstTerm)
	}
	if c.rest != nil {
		dst = append(dst, c.rest.terms.keys...)
	}
	return dst
}

// find returns the code of a value, or 0.
func (c *column) find(term uint32) (code int) {
	if c.distinct > 0 && term == c.firstTerm {
		return 1
	}
	if c.rest != nil {
		if i := c.rest.terms.find(term); i >= 0 {
			return i + 2
		}
	}
	return 0
}

// textOf returns a value's text, if that was kept. It is never written over.
func (c *column) textOf(code int) string {
	if code == 1 {
		return c.firstText
	}
	s := c.rest.spans[code-2]
	if s.length() == 0 {
		return ""
	}
	return unsafe.String(&c.rest.text[s.offset()], s.length())
}

func (c *column) lacksText() bool {
	return c.firstText == "" || c.rest != nil && slices.ContainsFunc(c.rest.spans, func(s span) bool { return s.length() == 0 })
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
	if code = c.find(term); code > 0 {
		return code
	}
	if c.distinct == 0 {
		c.firstTerm = term
	} else {
		rest := c.ensureRest()
		rest.terms.add(term)
		rest.spans = append(withRoom(rest.spans, 1), 0)
	}
	c.distinct++
	return c.values()
}

// offerText keeps the text of a value that a row has, if anybody may ask for it:
// that of the first values, of any with more rows than most, and of some for examples.
func (c *column) offerText(code int, text string) {
	const firstValues, examplesOneIn = 256, 16
	c.hidden = c.hidden || text == ""
	if c.textOf(code) != "" {
		c.lastTerm, c.lastCode = c.term(code), uint16(code)
		return
	}
	isHeavy := false
	if code > firstValues {
		s := &c.rest.spans[code-2]
		*s += 1 << spanLengthBits
		isHeavy = (s.offset()-1)*c.values() > int(c.coded)
	}
	if code <= firstValues || isHeavy || c.term(code)%examplesOneIn == 0 || c.name == series.NameLabel {
		c.keepText(code, cutText(text))
	}
}

func (c *column) keepText(code int, text string) {
	switch rest := c.rest; {
	case text == "" || c.textOf(code) != "":
	case code == 1:
		c.firstText = sharedCopy(text)
	default:
		rest.spans[code-2] = span(len(rest.text)<<spanLengthBits | len(text))
		rest.text = append(withRoom(rest.text, len(text)), text...)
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
		rest, end := c.rest, (row+1)*width
		if end > cap(rest.codes) {
			rest.codes = withRoom(rest.codes, max(end-len(rest.codes), 16))
		}
		rest.codes = rest.codes[:end]
		rest.codes[end-1] = byte(code >> 8)
		rest.codes[end-width] = byte(code)
	}
	c.coded = int32(row + 1)
}

func (c *column) widen(width uint8) {
	codes := make([]byte, int(c.coded)*int(width))
	for row := range int(c.coded) {
		codes[row*int(width)] = byte(c.code(row))
	}
	c.ensureRest().codes, c.width = codes, width
}

func (c *column) forgetText() {
	c.firstText, c.hidden, c.lastTerm = "", false, 0
	if c.rest != nil {
		c.rest.text = nil
		clear(c.rest.spans)
	}
}

// bytes counts shared texts in full, since no other column need have them.
func (c *column) bytes() int {
	const smallAllocations = 16
	bytes := len(c.name) + len(c.firstText)
	if r := c.rest; r != nil {
		bytes += int(unsafe.Sizeof(*r)) + r.terms.bytes() + 4*cap(r.spans) + cap(r.text) + cap(r.codes) + smallAllocations
	}
	return bytes
}

func (c *column) write(w *writer) {
	w.Text(c.name)
	w.bool(c.hidden)
	w.uint32s(c.appendTerms(make([]uint32, 0, 64)))
	for i := range c.values() {
		w.Text(c.textOf(i + 1))
	}
	w.ints(int(c.coded), int(c.width))
	var codes []byte
	if c.rest != nil {
		codes = c.rest.codes
	}
	w.Bytes(codes)
}

func readColumn(r *reader, rows int) column {
	c := column{name: sharedCopy(r.Text()), hidden: r.bool()}
	terms := r.uint32s()
	if !r.check(len(terms) > 0 && len(terms) <= maxExactValues) {
		return column{}
	}
	c.distinct, c.firstTerm = int32(len(terms)), terms[0]
	if later := terms[1:]; len(later) > 0 {
		c.rest = &columnRest{terms: keySet{keys: later}, spans: make([]span, len(later))}
		c.rest.terms.index()
	}
	for i := range terms {
		if text := r.Text(); r.check(len(text) <= MaxText+utf8.UTFMax) {
			c.keepText(i+1, text)
		}
	}
	c.coded, c.width = int32(r.int(rows)), uint8(r.int(2))
	codes := r.Bytes()
	r.check(len(codes) == int(c.coded)*int(c.width))
	if c.width > 0 {
		c.ensureRest().codes = slices.Clone(codes)
	}
	for row := 0; row < int(c.coded) && r.Err() == nil; row++ {
		r.check(c.code(row) <= c.values())
	}
	return c
}
