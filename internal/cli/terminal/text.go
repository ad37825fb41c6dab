// Package terminal prints for people: aligned tables, colour where it is wanted,
// and progress. Whatever goes through it stays text, whoever wrote it.
package terminal

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/zeebo/xxh3"
	"golang.org/x/text/width"
)

// Escape spells out the characters that a terminal or browser would act on or hide.
func Escape(text string) string {
	var out strings.Builder
	for before := rune(0); text != ""; {
		r, size := utf8.DecodeRuneInString(text)
		after, _ := utf8.DecodeRuneInString(text[size:])
		if shows(before, r, after) && (r != utf8.RuneError || size > 1) {
			out.WriteString(text[:size])
		} else {
			out.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		}
		before, text = r, text[size:]
	}
	return out.String()
}

// joining holds the scripts whose spelling needs joiners, and the parts of emoji.
var joining = []*unicode.RangeTable{
	unicode.Arabic, unicode.Syriac, unicode.Devanagari, unicode.Bengali, unicode.Gurmukhi, unicode.Gujarati, unicode.Oriya,
	unicode.Tamil, unicode.Telugu, unicode.Kannada, unicode.Malayalam, unicode.Sinhala, unicode.So, unicode.Sk, unicode.Mn,
}

// shows reports whether a character can be seen, if only by what it does to its neighbours.
func shows(before, r, after rune) bool {
	isTag := func(r rune) bool { return r >= 0xe0020 && r <= 0xe007f }
	switch {
	case r == '\u200c' || r == '\u200d':
		return min(before, after) > unicode.MaxLatin1 && after != utf8.RuneError && unicode.In(before, joining...) && unicode.In(after, joining...)
	case isTag(r): // the flags of regions
		return before == '🏴' || isTag(before) && (isTag(after) || r == 0xe007f)
	case unicode.Is(unicode.Variation_Selector, r):
		return before > unicode.MaxASCII || after == '\u20e3'
	}
	return unicode.IsPrint(r) && !unicode.Is(unicode.Other_Default_Ignorable_Code_Point, r)
}

// Shorten cuts text to at most limit characters.
func Shorten(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return text
}

// Abridge cuts a value to about limit characters so that it is still told from others: it
// keeps both ends, and adds a hash of the whole.
func Abridge(value string, limit int) string {
	if runes := []rune(value); len(runes) > limit {
		return fmt.Sprintf("%s…%s #%06x", string(runes[:limit*2/3]), string(runes[len(runes)-limit/4:]), xxh3.HashString(value)>>40)
	}
	return value
}

// Count writes a number with commas between the thousands.
func Count[N int | uint64](n N) string {
	digits := strconv.FormatInt(int64(n), 10)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// Signed writes a change, with its sign.
func Signed(n int) string {
	if n > 0 {
		return "+" + Count(n)
	}
	return Count(n)
}

// columns returns how wide escaped text is on a terminal.
func columns(text string) (n int) {
	for _, r := range text {
		switch kind := width.LookupRune(r).Kind(); {
		case unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf):
		case kind == width.EastAsianWide || kind == width.EastAsianFullwidth:
			n += 2
		default:
			n++
		}
	}
	return n
}
