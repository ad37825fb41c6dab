package remotewrite

import (
	"slices"
	"unsafe"

	"github.com/cardguard/cardguard/series"
)

// reader is the [series.Reader] of a message.
type reader struct {
	message
	labels    labelReader
	exemplars exemplarReader
	// selections remembers where the labels are that Terms was asked for.
	selections [128]selection
}

// Check returns the error that Labels would, in less time.
func (r *reader) Check(i int) error { return r.labels.check(&r.locations[i]) }

// Labels appends the labels of entry i as offered: sorted, with their terms,
// without replica labels and empty values. If the series is invalid it returns
// dst as it was, and an error that quotes no label value.
func (r *reader) Labels(dst series.Labels, i int) (series.Labels, error) {
	at := &r.locations[i]
	if err := r.labels.check(at); err != nil {
		return dst, err
	}
	return r.appendLabels(dst, at, r.labels.arrange(at, nil).listed), nil
}

// LabelTerms returns the terms of the labels that Labels lists, or none if their names are invalid. It checks
// no value. The terms are void at its next call. Entries with the same layout have the same label names.
func (r *reader) LabelTerms(i int) (terms []uint64, layout uint64) {
	at, l := &r.locations[i], &r.labels
	if at.validity >= badNames {
		return nil, 0
	}
	if r.isAsListed(i) {
		return l.allTerms(at), at.layout
	}
	listed := l.arrange(at, nil).listed
	all := l.allTerms(at)
	l.listed = slices.Grow(l.listed[:0], len(listed))
	terms = l.listed[:len(listed)]
	for n, position := range listed {
		terms[n] = all[position]
	}
	return terms, at.layout
}

// isAsListed reports whether a valid entry has just the labels that Labels lists, in that order.
func (r *reader) isAsListed(i int) bool { return !r.locations[i].unsorted && r.entries[i].Replica == 0 }

// Label returns the nth of the labels that Labels lists.
func (r *reader) Label(i, n int) (l series.Label) {
	at, position := &r.locations[i], uint16(n)
	if !r.isAsListed(i) {
		position = r.labels.arrange(at, nil).listed[n]
	}
	r.labels.load(at)
	l.Name, l.Value, l.Term = r.labels.get(position)
	return l
}

// ReplicaLabels appends the replica labels of entry i, sorted, if the series is valid.
func (r *reader) ReplicaLabels(dst series.Labels, i int) series.Labels {
	if at := &r.locations[i]; r.entries[i].Replica != 0 && r.labels.check(at) == nil {
		return r.appendLabels(dst, at, r.labels.arrange(at, nil).replicas)
	}
	return dst
}

func (r *reader) appendLabels(dst series.Labels, at *location, positions []uint16) series.Labels {
	r.labels.load(at)
	count := len(dst)
	dst = slices.Grow(dst, len(positions))[:count+len(positions)]
	for n, position := range positions {
		l := &dst[count+n]
		l.Name, l.Value, l.Term = r.labels.get(position)
	}
	return dst
}

// Metric returns the metric name of entry i. It checks nothing.
func (r *reader) Metric(i int) (name string) {
	if at := &r.locations[i]; at.validity != dangling {
		if position := r.labels.arrange(at, nil).name; position >= 0 {
			r.labels.load(at)
			_, name, _ = r.labels.get(uint16(position))
		}
	}
	return name
}

// selection holds the positions of some named labels in a layout.
type selection struct {
	layout    uint64
	names     []string
	positions []uint16
}

// Terms sums the terms of those of the named labels that entry i has. The names must not change before Release.
func (r *reader) Terms(i int, names []string) (sum uint64) {
	at := &r.locations[i]
	if len(names) == 0 || at.validity == dangling {
		return 0
	}
	slot := extend(at.layout^uint64(uintptr(unsafe.Pointer(&names[0]))), 0) >> 32
	s := &r.selections[slot%uint64(len(r.selections))]
	if s.layout != at.layout || len(s.names) != len(names) || &s.names[0] != &names[0] {
		r.locate(s, at, names)
	}
	if at.keptLabels > 0 && r.version == V1 {
		terms := r.labels.terms[at.firstKept:]
		for _, position := range s.positions {
			sum += terms[position]
		}
		return sum
	}
	r.labels.load(at)
	for _, position := range s.positions {
		sum += r.labels.term(int(position))
	}
	return sum
}

func (r *reader) locate(s *selection, at *location, names []string) {
	s.layout, s.names, s.positions = at.layout, names, s.positions[:0]
	for position := range uint16(r.labels.load(at)) {
		if name, value, _ := r.labels.get(position); value != "" && slices.Contains(names, name) {
			s.positions = append(s.positions, position)
		}
	}
}

// forget lets go of what the reader has borrowed from its callers.
func (r *reader) forget() {
	r.labels.forget()
	for i := range r.selections {
		r.selections[i].names = nil
	}
}

// Exemplars appends the exemplars of entry i, each with sorted labels. They lack
// the labels that have the name or the value of one that edit, which may be nil,
// removes or replaces. An exemplar with a reference out of range is left out.
func (r *reader) Exemplars(dst []series.Exemplar, i int, edit *series.Edit) []series.Exemplar {
	at := &r.locations[i]
	if r.entries[i].Exemplars == 0 || at.validity == dangling {
		return dst
	}
	r.exemplars.hide(&r.labels, at, edit)
	// The caller may fill the same Edit anew, so its address must not be remembered.
	r.labels.arrange(at, nil)
	f := fields{rest: r.dataFields(at)}
	for f.next() {
		if f.number != r.version.exemplarsField() {
			continue
		}
		visible, ok := r.exemplars.visible(&r.message, f.bytes)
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
