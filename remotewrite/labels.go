package remotewrite

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/cardguard/cardguard/series"
)

var errDangling = errors.New("a series has an odd number of label references, or one outside the symbol table")

// Labels appends the labels of entry i as offered: sorted, with their terms,
// without replica labels and empty values. If the series is invalid it returns
// dst as it was, and an error that quotes no label value.
func (r *Request) Labels(dst series.Labels, i int) (series.Labels, error) {
	return r.appendOffered(dst, &r.Entries[i], fromSeries)
}

// ReplicaLabels appends the replica labels of entry i, sorted, if the series is valid.
func (r *Request) ReplicaLabels(dst series.Labels, i int) series.Labels {
	if e := &r.Entries[i]; e.Replica != 0 {
		dst, _ = r.appendOffered(dst, e, fromReplica)
	}
	return dst
}

// Terms sums the terms of those of the named labels that entry i has.
func (r *Request) Terms(i int, names []string) (sum uint64) {
	for position := range r.load(&r.Entries[i]) {
		if name, value, term := r.loaded(uint16(position)); value != "" && slices.Contains(names, name) {
			sum += term
		}
	}
	return sum
}

// Check returns the error that [Request.Labels] would, in less time.
func (r *Request) Check(i int) error { return r.check(&r.Entries[i]) }

func (r *Request) check(e *Entry) error {
	switch e.validity {
	case valid:
		return nil
	case dangling:
		return errDangling
	}
	a := r.arrange(e, nil)
	if a.invalid != nil {
		return a.invalid
	}
	r.load(e)
	if !r.areValuesSurelyStorable(e) {
		for _, p := range a.order {
			if name, value, _ := r.loaded(p.index); !isStorable(value) {
				return notStorable(fmt.Sprintf("the value of the label %.100q", name), value)
			}
		}
	}
	e.validity = valid
	return nil
}

func (r *Request) appendOffered(dst series.Labels, e *Entry, from origin) (series.Labels, error) {
	if err := r.check(e); err != nil {
		return dst, err
	}
	a := r.arrange(e, nil)
	r.load(e)
	count := len(dst)
	dst = slices.Grow(dst, len(a.order))[:count+len(a.order)]
	for _, p := range a.order {
		if p.from == from {
			// Field by field is faster than assigning a struct.
			l := &dst[count]
			l.Name, l.Value, l.Term = r.loaded(p.index)
			count++
		}
	}
	return dst[:count], nil
}

// areValuesSurelyStorable is a quick check of the loaded entry. If it fails, each value must be looked at.
func (r *Request) areValuesSurelyStorable(e *Entry) bool {
	if r.Version == V2 {
		return r.areV2ValuesStorable()
	}
	return !e.scattered && r.arePlainValuesStorable(e)
}

// arePlainValuesStorable checks the values of the loaded 1.0 entry in as few
// stretches as it can. Each stands between ASCII bytes, and only the length of a
// long label is neither text nor ASCII.
func (r *Request) arePlainValuesStorable(e *Entry) bool {
	stretch := span{e.start, e.start}
	for i := range r.scanned {
		value := r.scanned[i].value()
		if value.end-stretch.end >= utf8.RuneSelf {
			if !isStorable(r.at(stretch)) {
				return false
			}
			stretch.start = value.start
		}
		stretch.end = value.end
	}
	return isStorable(r.at(stretch))
}

// load reads an entry's labels for [Request.loaded], and returns their number.
func (r *Request) load(e *Entry) int {
	if r.Version == V1 {
		r.loadV1(e)
		return len(r.scanned) + len(r.stray)
	}
	r.loadV2(e)
	return len(r.refs) / 2
}

// loaded returns the label at a position of the entry that was read or loaded last.
func (r *Request) loaded(position uint16) (name, value string, term uint64) {
	if int(position) < len(r.scanned) {
		l := &r.scanned[position]
		return r.at(l.name()), r.at(l.value()), l.term
	}
	return r.loadedElsewhere(position)
}

func (r *Request) loadedElsewhere(position uint16) (name, value string, term uint64) {
	if r.Version == V1 {
		l := &r.stray[int(position)-len(r.scanned)]
		return r.at(l.name), r.at(l.value), l.term
	}
	nameRef, valueRef := r.refs[2*int(position)], r.refs[2*int(position)+1]
	return r.text(nameRef), r.text(valueRef), r.decoder.hasher.Pair(r.symbols[nameRef].hash, r.symbols[valueRef].hash)
}

func isStorable(s string) bool { return len(s) <= maxStringBytes && utf8.ValidString(s) }

func notStorable(what, s string) error {
	if len(s) > maxStringBytes {
		return fmt.Errorf("%s has %d bytes, and Prometheus's fixed limit is %d", what, len(s), maxStringBytes)
	}
	return fmt.Errorf("%s is not valid UTF-8", what)
}
