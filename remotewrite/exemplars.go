package remotewrite

import (
	"slices"
	"strings"

	"github.com/cardguard/cardguard/series"
)

// wireLabel is a label, and how its request spells it, if it is from one.
type wireLabel struct {
	name, value       string
	raw               string // its field in 1.0
	nameRef, valueRef uint32 // its symbols in 2.0
}

// exemplarReader reads the labels of exemplars. Each result is valid until the next.
type exemplarReader struct {
	labels []wireLabel
	refs   []uint32
	// What an edit takes from the series, in order.
	hiddenNames, hiddenValues []string
}

// read returns an exemplar's labels as they stand, and whether they can all be
// read. It stops at one more than [maxLabels].
func (r *exemplarReader) read(m *message, exemplar string) (_ []wireLabel, ok bool) {
	r.labels = r.labels[:0]
	if m.version == V1 {
		f := fields{rest: exemplar}
		for len(r.labels) <= maxLabels && f.next() {
			if f.number == exemplarLabels {
				name, value := parseLabel(f.bytes)
				r.labels = append(r.labels, wireLabel{name: name, value: value, raw: f.raw})
			}
		}
		return r.labels, true
	}
	r.refs = refsOf(r.refs[:0], exemplar)
	refs := r.refs
	for ; len(refs) >= 2 && int(max(refs[0], refs[1])) < len(m.symbols); refs = refs[2:] {
		r.labels = append(r.labels, wireLabel{name: m.text(refs[0]), value: m.text(refs[1]), nameRef: refs[0], valueRef: refs[1]})
	}
	return r.labels, len(refs) == 0
}

// hide notes which labels an edit takes from an entry.
func (r *exemplarReader) hide(labels *labelReader, at *location, edit *series.Edit) {
	r.hiddenNames, r.hiddenValues = r.hiddenNames[:0], r.hiddenValues[:0]
	labels.load(at)
	for _, position := range labels.arrange(at, edit).hidden {
		if name, value, _ := labels.get(position); !sets(edit, name, value) {
			r.hiddenNames, r.hiddenValues = append(r.hiddenNames, name), append(r.hiddenValues, value)
		}
	}
	slices.Sort(r.hiddenValues)
}

func sets(edit *series.Edit, name, value string) bool {
	i, found := slices.BinarySearchFunc(edit.Set, name, func(l series.Label, name string) int { return strings.Compare(l.Name, name) })
	return found && edit.Set[i].Value == value
}

// visible is like read, without the labels that have the name or the value of a hidden one.
func (r *exemplarReader) visible(m *message, exemplar string) (_ []wireLabel, ok bool) {
	ls, ok := r.read(m, exemplar)
	return slices.DeleteFunc(ls, func(l wireLabel) bool {
		return hasSorted(r.hiddenNames, l.name) || hasSorted(r.hiddenValues, l.value)
	}), ok
}
