package remotewrite

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cardguard/cardguard/series"
)

// wireLabel is a label, and how the request spells it.
type wireLabel struct {
	name, value       string
	raw               string // its field in 1.0; empty if an edit set it
	nameRef, valueRef uint32 // its symbols in 2.0; zero if an edit set it
}

// labelLists is working space. Each list is valid until it is asked for again.
type labelLists struct {
	read, edited, exemplar []wireLabel
	hiddenNames            []string
	hiddenValues           []string
}

func (r *Request) appendLabels(dst []wireLabel, message string) (_ []wireLabel, ok bool) {
	if r.Version == V2 {
		return r.appendV2Labels(dst, message)
	}
	return appendV1Labels(dst, message), true
}

// tidyLabels returns an entry's labels in order, without those that have no value.
func (r *Request) tidyLabels(e *Entry) []wireLabel {
	ls, _ := r.appendLabels(r.lists.read[:0], r.labelFields(e))
	r.lists.read = ls
	if e.untidy {
		ls = slices.DeleteFunc(ls, func(l wireLabel) bool { return l.value == "" })
		slices.SortStableFunc(ls, func(a, b wireLabel) int { return strings.Compare(a.name, b.name) })
	}
	return ls
}

// exemplarLabels returns an exemplar's labels as they stand, and whether they can be read.
func (r *Request) exemplarLabels(message string) (_ []wireLabel, ok bool) {
	r.lists.exemplar, ok = r.appendLabels(r.lists.exemplar[:0], message)
	return r.lists.exemplar, ok
}

func (r *Request) term(l *wireLabel) uint64 {
	if r.Version == V2 {
		return r.decoder.hasher.Pair(r.symbols[l.nameRef].hash, r.symbols[l.valueRef].hash)
	}
	return r.decoder.hasher.Term(l.name, l.value)
}

var (
	errNoName    = errors.New("a series has no metric name")
	errEmptyName = errors.New("a series has a label without a name")
	errDangling  = errors.New("a series has an odd number of label references, or one outside the symbol table")
)

// Labels appends the labels of entry i as offered: sorted, with their terms,
// without replica labels and empty values. If the series is invalid it returns
// dst as it was, and an error that quotes no label value.
func (r *Request) Labels(dst series.Labels, i int) (series.Labels, error) {
	e := &r.Entries[i]
	if e.dangling {
		return dst, errDangling
	}
	out, named, previous := dst, false, ""
	ls := r.tidyLabels(e)
	for j := range ls {
		l := &ls[j]
		if err := checkLabel(l.name, l.value, previous); err != nil {
			return dst, err
		}
		previous, named = l.name, named || l.name == series.NameLabel
		if e.Replica == 0 || r.decoder.replicaBit(l.name) == 0 {
			out = append(out, series.Label{Name: l.name, Value: l.value, Term: r.term(l)})
		}
	}
	if !named {
		return dst, errNoName
	}
	return out, nil
}

func checkLabel(name, value, previousName string) error {
	switch longest := max(len(name), len(value)); {
	case name == "":
		return errEmptyName
	case name == previousName:
		return fmt.Errorf("a series has the label %.100q twice", name)
	case longest > maxStringBytes:
		return fmt.Errorf("the label %.100q has a string of %d bytes, and Prometheus's fixed limit is %d", name, longest, maxStringBytes)
	case !utf8.ValidString(name) || !utf8.ValidString(value):
		return fmt.Errorf("the label %.100q is not valid UTF-8", name)
	}
	return nil
}

// ReplicaLabels appends the replica labels of entry i, sorted.
func (r *Request) ReplicaLabels(dst series.Labels, i int) series.Labels {
	e := &r.Entries[i]
	if e.Replica == 0 {
		return dst
	}
	for _, l := range r.tidyLabels(e) {
		if r.decoder.replicaBit(l.name) != 0 {
			dst = append(dst, series.Label{Name: l.name, Value: l.value, Term: r.term(&l)})
		}
	}
	return dst
}

// editedLabels returns the labels that an entry has after an edit, which may be
// nil. It notes what the edit hides, for [Request.visibleLabels].
func (r *Request) editedLabels(e *Entry, edit *series.Edit) []wireLabel {
	lists := &r.lists
	lists.hiddenNames, lists.hiddenValues = lists.hiddenNames[:0], lists.hiddenValues[:0]
	ls := r.tidyLabels(e)
	if edit == nil {
		return ls
	}
	out, set := lists.edited[:0], edit.Set
	for i := range ls {
		l := &ls[i]
		for ; len(set) > 0 && set[0].Name < l.name; set = set[1:] {
			out = appendSet(out, &set[0])
		}
		var replacement *series.Label
		if len(set) > 0 && set[0].Name == l.name {
			replacement, set = &set[0], set[1:]
		}
		touched := replacement != nil && replacement.Value != l.value || replacement == nil && removes(edit, l.name)
		if !touched || r.decoder.replicaBit(l.name) != 0 {
			out = append(out, *l)
			continue
		}
		if replacement != nil {
			out = appendSet(out, replacement)
		}
		if e.Exemplars > 0 {
			lists.hiddenNames, lists.hiddenValues = append(lists.hiddenNames, l.name), append(lists.hiddenValues, l.value)
		}
	}
	for i := range set {
		out = appendSet(out, &set[i])
	}
	slices.Sort(lists.hiddenValues)
	lists.edited = out
	return out
}

func appendSet(dst []wireLabel, l *series.Label) []wireLabel {
	if l.Value == "" {
		return dst
	}
	return append(dst, wireLabel{name: l.Name, value: l.Value})
}

func removes(edit *series.Edit, name string) bool {
	// Most names differ in length, so a short list is quicker to scan than to search.
	if len(edit.Remove) <= 16 {
		return slices.Contains(edit.Remove, name)
	}
	return hasSorted(edit.Remove, name)
}

func hasSorted(sorted []string, s string) bool {
	_, found := slices.BinarySearch(sorted, s)
	return found
}

// visibleLabels returns an exemplar's labels, without those that have the name or
// the value of a label that the last [Request.editedLabels] removed or replaced.
func (r *Request) visibleLabels(exemplar string) (_ []wireLabel, ok bool) {
	ls, ok := r.exemplarLabels(exemplar)
	return slices.DeleteFunc(ls, func(l wireLabel) bool {
		return hasSorted(r.lists.hiddenNames, l.name) || hasSorted(r.lists.hiddenValues, l.value)
	}), ok
}
