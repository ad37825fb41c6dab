package ownmetrics

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/zeebo/xxh3"
)

const (
	maxValueBytes = 200
	// cutMark stands between what is kept of a value and its hash.
	cutMark = "…"
)

// boundedValue makes a stranger's text a short, valid label value. What it has
// to change ends in a hash of the whole, so that two values stay two series. A
// value that holds the mark is changed too, lest it pass for another's result.
func boundedValue(value string) string {
	if len(value) <= maxValueBytes && utf8.ValidString(value) && !strings.Contains(value, cutMark) {
		return value
	}
	suffix := fmt.Sprintf("%s%016x", cutMark, xxh3.HashString(value))
	head := value[:min(len(value), maxValueBytes-len(suffix))]
	return strings.ToValidUTF8(head, "?") + suffix
}

// budgetName spells a budget's `by` labels like the inside of a selector.
func budgetName(by map[string]string) string {
	pairs := make([]string, 0, len(by))
	for _, name := range slices.Sorted(maps.Keys(by)) {
		pairs = append(pairs, name+"="+strconv.Quote(by[name]))
	}
	return strings.Join(pairs, ",")
}
