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
	return r.appendLabels(dst, &r.locations[i], fromSeries)
}

// ReplicaLabels appends the replica labels of entry i, sorted, if the series is valid.
func (r *reader) ReplicaLabels(dst series.Labels, i int) series.Labels {
	if r.entries[i].Replica != 0 {
		dst, _ = r.appendLabels(dst, &r.locations[i], fromReplica)
	}
	return dst
}

func (r *reader) appendLabels(dst series.Labels, at *location, from origin) (series.Labels, error) {
	if err := r.labels.check(at); err != nil {
		return dst, err
	}
	a := r.labels.arrange(at, nil)
	r.labels.load(at)
	count := len(dst)
	dst = slices.Grow(dst, len(a.order))[:count+len(a.order)]
	data, plain, refs, symbols := r.data, r.labels.plain, r.labels.refs, r.symbols
	for _, p := range a.order {
		if p.from != from {
			continue
		}
		// This is labelReader.get, written out since every new series comes here.
		switch l, i := &dst[count], int(p.index); {
		case i < len(plain):
			name, value := plain[i].name(), plain[i].value()
			l.Name, l.Value, l.Term = data[name.start:name.end], data[value.start:value.end], plain[i].term
		case 2*i+1 < len(refs):
			name, value := &symbols[refs[2*i]], &symbols[refs[2*i+1]]
			l.Name, l.Value = data[name.start:name.start+name.length], data[value.start:value.start+value.length]
			l.Term = series.Hasher{}.Pair(name.hash, value.hash)
		default:
			l.Name, l.Value, l.Term = r.labels.get(p.index)
		}
		count++
	}
	return dst[:count], nil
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

// AllTerms appends the term of every label of entry i, replica labels too, in the
// order in which they came. A label without a value has the term 0. Entries with
// the same layout have the same label names in the same order, so a caller can
// learn from one call of Labels which term is whose. It checks nothing.
func (r *reader) AllTerms(dst []uint64, i int) (terms []uint64, layout uint64) {
	at := &r.locations[i]
	if at.validity != dangling {
		count := r.labels.load(at)
		plain := r.labels.plain
		for position := range plain {
			dst = append(dst, plain[position].term)
		}
		for position := len(plain); position < count; position++ {
			dst = append(dst, r.labels.term(position))
		}
	}
	return dst, at.layout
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
		kept := r.labels.kept[at.firstKept:]
		for _, position := range s.positions {
			sum += kept[position].term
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
