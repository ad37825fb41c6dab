package display

import (
	"html/template"
	"regexp"
	"strings"

	"github.com/cardguard/cardguard/internal/cli/terminal"
)

const (
	maxValueRunes = 200
	maxProseRunes = 4000
)

var (
	// oddSpaces are those that a reader can't count.
	oddSpaces = regexp.MustCompile(`^ +| +$|  +`)
	// likeAnEscape is a backslash that could be taken for one of ours.
	likeAnEscape = regexp.MustCompile(`\\[abfnrtv\\]|\\x[0-9a-f]{2}|\\[uU][0-9a-f]{4}`)
	// rightToLeft is a run of words that would pull the numbers beside it out of place.
	rightToLeft = regexp.MustCompile(`[\p{Arabic}\p{Hebrew}\p{Syriac}\p{Thaana}\p{Nko}](?:[\p{M}\x{200c}\x{200d} ]*[\p{Arabic}\p{Hebrew}\p{Syriac}\p{Thaana}\p{Nko}])*\p{M}*`)
)

// Value writes a name or label value so that no other looks the same. It spells out what would
// not show, such as terminal escapes and odd spaces. Markup is the templates' concern.
func Value(s string) string {
	s = terminal.Abridge(s, maxValueRunes)
	if likeAnEscape.MatchString(s) {
		s = strings.ReplaceAll(s, `\`, `\\`)
	}
	s = strings.ReplaceAll(terminal.Escape(s), "␣", `\u2423`)
	return oddSpaces.ReplaceAllStringFunc(s, func(spaces string) string { return strings.Repeat("␣", len(spaces)) })
}

// Prose writes a sentence or selector that may quote values.
func Prose(s string) template.HTML {
	escaped := template.HTMLEscapeString(terminal.Escape(terminal.Shorten(s, maxProseRunes)))
	return template.HTML(rightToLeft.ReplaceAllString(escaped, "<bdi>$0</bdi>"))
}
