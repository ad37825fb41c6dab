// Package series holds what every other package agrees on: a label, the identity
// of a series, the parts of a histogram, the difference that a rule makes, and
// the batch of one write.
package series

import (
	"slices"
	"strconv"
	"strings"
)

// NameLabel holds the metric name.
const NameLabel = "__name__"

// Label is one name and value.
//
// Labels read from a request borrow its buffer. Whatever outlives the request
// must be copied with [Labels.Clone] or [strings.Clone].
type Label struct {
	Name, Value string
	// Term caches [Hasher.Term] of this label. Zero means not worked out yet,
	// so code that changes Name or Value must reset it.
	Term uint64
}

// Labels is a label set, sorted by name, without empty values.
type Labels []Label

// Get returns the value of a label, or "" if the set lacks it.
func (ls Labels) Get(name string) string {
	for i := range ls {
		if ls[i].Name == name {
			return ls[i].Value
		}
	}
	return ""
}

// Metric returns the metric name.
func (ls Labels) Metric() string { return ls.Get(NameLabel) }

// Sort puts the labels in order of name.
func (ls Labels) Sort() {
	slices.SortFunc(ls, func(a, b Label) int { return strings.Compare(a.Name, b.Name) })
}

// Clone returns a copy that borrows nothing.
func (ls Labels) Clone() Labels {
	out := make(Labels, len(ls))
	for i, l := range ls {
		out[i] = Label{Name: strings.Clone(l.Name), Value: strings.Clone(l.Value), Term: l.Term}
	}
	return out
}

// String returns a PromQL selector for the set, with control characters escaped.
func (ls Labels) String() string {
	metric := ls.Metric()
	var pairs []string
	if metric != "" && (!isBareName(metric, ":") || slices.Contains(keywords, strings.ToLower(metric))) {
		pairs, metric = append(pairs, quote(metric)), ""
	}
	for _, l := range ls {
		if l.Name != NameLabel {
			pairs = append(pairs, QuoteName(l.Name)+"="+quote(l.Value))
		}
	}
	if metric != "" && len(pairs) == 0 {
		return metric
	}
	return metric + "{" + strings.Join(pairs, ",") + "}"
}

// keywords are the words that PromQL doesn't take for a metric name.
var keywords = []string{"atan2", "bool", "group_left", "group_right", "ignoring", "inf", "nan", "on"}

// quote also escapes U+FFFD, which PromQL takes for invalid UTF-8.
func quote(s string) string { return strings.ReplaceAll(strconv.Quote(s), "\ufffd", `\ufffd`) }

// QuoteName returns a label name as a selector needs it: bare where it can be.
func QuoteName(name string) string {
	if isBareName(name, "") {
		return name
	}
	return quote(name)
}

func isBareName(name, alsoAllowed string) bool {
	for i, r := range name {
		letter := r == '_' || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z'
		digit := i > 0 && r >= '0' && r <= '9'
		if !letter && !digit && !strings.ContainsRune(alsoAllowed, r) {
			return false
		}
	}
	return name != ""
}

// FromStrings builds a label set from names and values in turn.
func FromStrings(namesAndValues ...string) Labels {
	ls := make(Labels, 0, len(namesAndValues)/2)
	for pair := range slices.Chunk(namesAndValues, 2) {
		if pair[1] != "" {
			ls = append(ls, Label{Name: pair[0], Value: pair[1]})
		}
	}
	ls.Sort()
	return ls
}
