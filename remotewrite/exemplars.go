package remotewrite

import (
	"slices"
	"strings"

	"github.com/cardguard/cardguard/series"
)

// Exemplars appends the exemplars of entry i, each with sorted labels. They lack
// the labels that have the name or the value of one that edit, which may be nil,
// removes or replaces. An exemplar with a reference out of range is left out.
func (r *Request) Exemplars(dst []series.Exemplar, i int, edit *series.Edit) []series.Exemplar {
	e := &r.Entries[i]
	if e.Exemplars == 0 || e.validity == dangling {
		return dst
	}
	r.hide(e, r.arrange(e, edit), edit)
	// The caller may fill the same Edit anew, so its address must not be remembered.
	r.arranged.edit, r.arranged.editKey = nil, 0
	f := fields{rest: r.dataFields(e)}
	for f.next() {
		if f.number != r.Version.exemplarsField() {
			continue
		}
		visible, ok := r.visibleLabels(f.bytes)
		if !ok {
			continue
		}
		ls := make(series.Labels, 0, len(visible))
		for _, l := range visible {
			if l.value != "" {
				ls = append(ls, series.Label{Name: l.name, Value: l.value})
			}
		}
		ls.Sort()
		point := readPoint(f.bytes, exemplarValue, exemplarTimestamp)
		dst = append(dst, series.Exemplar{Labels: ls, Timestamp: point.Timestamp, Value: point.Value})
	}
	return dst
}

// exemplarLabel is a label of an exemplar, and how the request spells it.
type exemplarLabel struct {
	name, value       string
	raw               string // its field in 1.0
	nameRef, valueRef uint32 // its symbols in 2.0
}

// exemplarLabels returns an exemplar's labels as they stand, and whether they can
// all be read. It stops at one more than [maxLabels].
func (r *Request) exemplarLabels(message string) (_ []exemplarLabel, ok bool) {
	ls, refs := r.lists.exemplar[:0], r.lists.exemplarRefs[:0]
	if r.Version == V1 {
		f := fields{rest: message}
		for len(ls) <= maxLabels && f.next() {
			if f.number == exemplarLabels {
				name, value := parseLabel(f.bytes)
				ls = append(ls, exemplarLabel{name: name, value: value, raw: f.raw})
			}
		}
	} else {
		refs = refsOf(refs, message)
		r.lists.exemplarRefs = refs
		for ; len(refs) >= 2 && int(max(refs[0], refs[1])) < len(r.symbols); refs = refs[2:] {
			ls = append(ls, exemplarLabel{name: r.text(refs[0]), value: r.text(refs[1]), nameRef: refs[0], valueRef: refs[1]})
		}
	}
	r.lists.exemplar = ls
	return ls, len(refs) == 0
}

// hide notes which labels an edit takes from an entry, for [Request.visibleLabels].
func (r *Request) hide(e *Entry, a *arrangement, edit *series.Edit) {
	names, values := r.lists.hiddenNames[:0], r.lists.hiddenValues[:0]
	if e.Exemplars > 0 && len(a.hidden) > 0 {
		r.load(e)
		for _, position := range a.hidden {
			if name, value, _ := r.loaded(position); !sets(edit, name, value) {
				names, values = append(names, name), append(values, value)
			}
		}
		slices.Sort(values)
	}
	r.lists.hiddenNames, r.lists.hiddenValues = names, values
}

func sets(edit *series.Edit, name, value string) bool {
	i, found := slices.BinarySearchFunc(edit.Set, name, func(l series.Label, name string) int { return strings.Compare(l.Name, name) })
	return found && edit.Set[i].Value == value
}

// visibleLabels returns an exemplar's labels, without those that have the name or
// the value of a hidden label.
func (r *Request) visibleLabels(exemplar string) (_ []exemplarLabel, ok bool) {
	ls, ok := r.exemplarLabels(exemplar)
	return slices.DeleteFunc(ls, func(l exemplarLabel) bool {
		return hasSorted(r.lists.hiddenNames, l.name) || hasSorted(r.lists.hiddenValues, l.value)
	}), ok
}
