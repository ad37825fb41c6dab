package usage

import (
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/prometheus/model/labels"

	"github.com/cardguard/cardguard/series"
)

const (
	word     = `(?:[\pL\w:.]|\\.)+`
	matchers = `\{(?:` + quoted + `|[^}])*\}?`
)

var (
	words   = regexp.MustCompile(word)
	strung  = regexp.MustCompile(quoted)
	escapes = regexp.MustCompile(`\\(.)`)
	// pieces finds what may select series: a word with what follows it, or matchers alone.
	// Its other branches are there to pass over what can't.
	pieces = regexp.MustCompile(quoted + `|\[[^\]]*\]|\b(?i:by|without|on|ignoring|group_left|group_right)\s*\([^()]*\)|\b(?i:offset)\s+-?\w+|` +
		`\b(?i:and|or|unless|bool|atan2|group_left|group_right|if|ifnot|default)\b|(` + word + `)\s*(\(|(?i:by|without)\s*\([^()]*\)\s*\(|` + matchers + `)?|(` + matchers + `)`)
)

// guessReads returns all that a query which doesn't parse might read. It may be in
// another dialect, such as MetricsQL, so any word in it is taken for a metric.
func guessReads(text string) (reads []Read) {
	keep := func(s Selector) { reads = append(reads, Read{Selector: s, Need: whole}) }
	if strings.Contains(strung.ReplaceAllString(text, ""), "{{") {
		keep(nil)
	}
	names := words.FindAllString(text, -1)
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if !hasVariable(name) {
			keep(NameIs(escapes.ReplaceAllString(name, "$1")))
		}
	}
	for _, piece := range pieces.FindAllStringSubmatch(text, -1) {
		name, following, alone := piece[1], piece[2], piece[3]
		if strings.Contains(following, series.NameLabel) {
			alone = following
		}
		switch {
		case alone != "":
			var w walker
			if expr, err := parse(alone); err == nil {
				w.walk(expr, whole)
				reads = append(reads, w.reads...)
			} else {
				keep(nil)
			}
		case hasVariable(name) && !strings.HasSuffix(following, "(") && !number.MatchString(strings.ReplaceAll(name, numberVariable, "1")):
			keep(namesLike(&labels.Matcher{Name: series.NameLabel, Value: name}))
		}
	}
	return reads
}
