package remotewrite

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/cardguard/cardguard/series"
)

// labelReader reads the labels of a message, one entry at a time.
type labelReader struct {
	m            *message
	hasher       series.Hasher
	scanner      scanner
	arrangements *arrangementCache

	// The labels of the entries, as far as there is room, so that they are read once.
	kept     []plainLabel
	keptRefs []uint32
	// terms has one for each label that kept has room for.
	terms []uint64

	// The labels of the entry that was parsed or loaded last: the first two in 1.0, refs in 2.0.
	plain []plainLabel
	stray []strayLabel
	refs  []uint32
	first int // the place of plain in kept and terms

	// What was asked for last.
	arranged *arrangement
	edit     *series.Edit
	editKey  uint64

	// usualLayouts has recent ones whose names are valid, sorted and no replica labels, with the lowest bit set.
	usualLayouts [512]uint64
	// storable has the terms of labels whose values were found valid lately. Most come again and again.
	storable [1024]uint64

	// Working space.
	names       []placedName
	all, listed []uint64
}

// forget readies the reader for another message.
func (r *labelReader) forget() {
	r.kept, r.keptRefs, r.edit, r.editKey = r.kept[:0], r.keptRefs[:0], nil, 0
}

// keepV1 keeps the labels that were just scanned, if that leaves room to scan others.
func (r *labelReader) keepV1(at *location) {
	if kept := len(r.kept) + len(r.plain); !at.scattered && kept <= cap(r.kept)-usualLabels {
		at.firstKept, at.keptLabels, r.kept = uint32(len(r.kept)), uint8(len(r.plain)), r.kept[:kept]
	}
}

// spareRefs returns the room after the references that are kept.
func (r *labelReader) spareRefs() []uint32 { return r.keptRefs[len(r.keptRefs):] }

// keepV2 is like keepV1, for references that were read into spareRefs.
func (r *labelReader) keepV2(at *location, refs []uint32) {
	r.refs = refs
	if kept := len(r.keptRefs) + len(refs); len(refs) <= 2*usualLabels && kept <= cap(r.keptRefs)-refsRoom {
		at.firstKept, at.keptLabels, r.keptRefs = uint32(len(r.keptRefs)), uint8(len(refs)/2), r.keptRefs[:kept]
	}
}

// load makes an entry's labels those of [labelReader.get], and returns their number.
func (r *labelReader) load(at *location) int {
	switch count := int(at.keptLabels); {
	case count == 0:
		return r.reread(at)
	case r.m.version == V1:
		r.plain, r.stray, r.first = r.kept[at.firstKept:][:count], r.stray[:0], int(at.firstKept)
	default:
		r.refs = r.keptRefs[at.firstKept:][:2*count]
	}
	return int(at.keptLabels)
}

func (r *labelReader) reread(at *location) int {
	if r.m.version == V2 {
		r.refs = refsOf(r.spareRefs(), r.m.data[at.start:at.end])
		return len(r.refs) / 2
	}
	r.scanPlain(int(at.start), int(at.labelsEnd))
	f := fields{rest: r.m.dataFields(at)}
	for at.scattered && f.next() {
		if f.number == seriesLabels {
			r.scanStray(&f)
		}
	}
	return len(r.plain) + len(r.stray)
}

// get returns the label at a position of the loaded entry. One without a value has the term 0.
func (r *labelReader) get(position uint16) (name, value string, term uint64) {
	m := r.m
	switch i := int(position); {
	case i < len(r.plain):
		l := r.plain[i]
		return m.slice(l.name()), m.slice(l.value()), r.terms[r.first+i]
	case m.version == V1:
		l := &r.stray[i-len(r.plain)]
		return m.slice(l.name), m.slice(l.value), l.term
	default:
		return m.text(r.refs[2*i]), m.text(r.refs[2*i+1]), r.termV2(i)
	}
}

// term is the last result of get, for less.
func (r *labelReader) term(i int) uint64 {
	switch {
	case i < len(r.plain):
		return r.terms[r.first+i]
	case r.m.version == V1:
		return r.stray[i-len(r.plain)].term
	}
	return r.termV2(i)
}

func (r *labelReader) termV2(i int) uint64 {
	if value := &r.m.symbols[r.refs[2*i+1]]; value.length > 0 {
		return r.hasher.Pair(r.m.symbols[r.refs[2*i]].hash, value.hash)
	}
	return 0
}

// allTerms returns those of an entry, by position. They are void at its next call.
func (r *labelReader) allTerms(at *location) []uint64 {
	if at.keptLabels > 0 && r.m.version == V1 {
		return r.terms[at.firstKept:][:at.keptLabels]
	}
	return r.gatherTerms(at)
}

func (r *labelReader) gatherTerms(at *location) []uint64 {
	count := r.load(at)
	r.all = slices.Grow(r.all[:0], count)[:count]
	for position := range r.all {
		r.all[position] = r.term(position)
	}
	return r.all
}

// fieldsOf returns the fields of a run of labels of the loaded 1.0 entry.
func (r *labelReader) fieldsOf(at *location, run pick) string {
	switch first := int(run.index); {
	case first >= len(r.plain):
		return r.m.slice(r.stray[first-len(r.plain)].field)
	case first == 0:
		return r.m.data[at.start:r.plain[run.last()].end()]
	default:
		return r.m.data[r.plain[first-1].end():r.plain[run.last()].end()]
	}
}

// arrange returns the arrangement of an entry under an edit, which may be nil.
// It may load the entry.
func (r *labelReader) arrange(at *location, edit *series.Edit) *arrangement {
	if edit != r.edit {
		r.edit, r.editKey = edit, editKey(r.hasher, edit)
	}
	if key := at.layout + r.editKey; r.arranged == nil || r.arranged.key != key {
		r.arranged = r.arrangements.get(key, r, at, edit)
	}
	return r.arranged
}

var errDangling = errors.New("a series has an odd number of label references, or one outside the symbol table")

func (r *labelReader) check(at *location) error {
	switch at.validity {
	case valid:
		return nil
	case badNames:
		return r.arrange(at, nil).invalid
	case dangling:
		return errDangling
	}
	r.load(at)
	for position, term := range r.allTerms(at) {
		known := &r.storable[term%uint64(len(r.storable))]
		if *known == term {
			continue
		}
		if name, value, _ := r.get(uint16(position)); !isStorable(value) {
			return notStorable(fmt.Sprintf("the value of the label %.100q", name), value)
		}
		*known = term
	}
	at.validity = valid
	return nil
}

func isStorable(s string) bool { return len(s) <= maxStringBytes && utf8.ValidString(s) }

func notStorable(what, s string) error {
	if len(s) > maxStringBytes {
		return fmt.Errorf("%s has %d bytes, and Prometheus's fixed limit is %d", what, len(s), maxStringBytes)
	}
	return fmt.Errorf("%s is not valid UTF-8", what)
}
