package remotewrite

import (
	"unsafe"

	"github.com/cardguard/cardguard/series"
)

// Entry is one series in a request. A series may have several entries.
type Entry struct {
	// ID leaves out replica labels and labels with empty values. An invalid
	// series never has the id of a valid one.
	ID series.ID
	// Replica is the sum of the terms of its replica labels, or zero.
	Replica                        uint64
	Samples, Histograms, Exemplars uint32

	// Offsets in the request: of the message, and of the end of the plain labels that it starts with.
	start, labelsEnd, end uint32
	layout                uint64 // the hash of its label names in their order
	edit                  *series.Edit
	// Where its labels are in Request.kept, if they are.
	firstKept  uint16
	keptLabels uint8
	headBytes  uint8 // of the tag and length before start
	validity   validity
	dropped    bool
	untidy     bool // its labels are out of order, or one has no value
	scattered  bool // it may have labels after labelsEnd, or 2.0 metadata in several fields
}

type validity uint8

const (
	unchecked validity = iota
	valid
	dangling // it refers to a symbol that is not there
)

func (e *Entry) counts() Counts { return Counts{int(e.Samples), int(e.Histograms), int(e.Exemplars)} }

// Request is a decoded body, and what is to become of each entry. It is for one
// goroutine at a time.
type Request struct {
	Version Version
	Entries []Entry

	decoder *Decoder // nil once released
	bounds  bounds
	contents

	// What follows is kept for the next request.
	buffer  []byte
	batch   []series.Entry
	symbols []symbol
	kept    []plainLabel // of the 1.0 entries that have no other labels, as far as there is room
	// The labels of the 1.0 entry that was loaded last.
	scanned   []plainLabel
	stray     []strayLabel
	refs      []uint32 // of the 2.0 entry that was loaded last
	lists     lists
	described map[string]struct{} // the families of a translation
	table     symbolTable
	outputs   [2][]byte // by version
}

// contents is the part of a request that Release forgets.
type contents struct {
	data             string // the decompressed body
	original         []byte // the body as it came, if that was snappy
	arranged         arranged
	soundMetadata    string // the 2.0 metadata that was checked last
	totals           totals
	offered, removed Counts
	watcher          func(footprint int)
	hasMetadata      bool
	hasUnknownFields bool // at the top of a 2.0 request
	changed          bool
	outsize          bool // it holds the decoder's turn
}

// lists is working space. Each is valid until it is asked for again.
type lists struct {
	sorted                    []placedName
	spans                     []span
	exemplar                  []exemplarLabel
	exemplarRefs              []uint32
	hiddenNames, hiddenValues []string
}

// Release gives the request's memory back. Its strings and encoded bodies are
// void from then on; in builds with the race detector they are overwritten.
func (r *Request) Release() {
	d := r.decoder
	if d == nil {
		return
	}
	if scribbleOnRelease {
		for _, b := range [][]byte{r.buffer[:len(r.data)], r.outputs[V1], r.outputs[V2]} {
			scribble(b)
		}
	}
	if r.outsize {
		r.outputs, r.table = [2][]byte{}, symbolTable{}
		d.outsize.Unlock()
	}
	if r.changed {
		// An idle request must not keep edits alive.
		clear(r.Entries)
		r.table.reset()
	}
	r.decoder, r.contents, r.Entries = nil, contents{}, r.Entries[:0]
	if r.bounds.size <= maxPooledBytes {
		d.pool(r.bounds).Put(r)
	}
}

func scribble(b []byte) {
	if len(b) == 0 {
		return
	}
	b[0] = '#'
	for done := 1; done < len(b); done *= 2 {
		copy(b[done:], b[:done])
	}
}

// Batch returns the request in the form that knows no protocol. It is valid until Release.
func (r *Request) Batch() series.Batch {
	r.batch = r.batch[:0]
	for i := range r.Entries {
		e := &r.Entries[i]
		r.batch = append(r.batch, series.Entry{ID: e.ID, Replica: e.Replica, Samples: e.Samples, Histograms: e.Histograms, Exemplars: e.Exemplars})
	}
	return series.Batch{Entries: r.batch, Reader: r}
}

// Drop leaves entry i out of the output.
func (r *Request) Drop(i int) { r.drop(&r.Entries[i]) }

func (r *Request) drop(e *Entry) {
	if !e.dropped {
		e.dropped, r.changed, r.removed = true, true, r.removed.Plus(e.counts())
	}
}

// Edit changes the labels of entry i in the output, in place of an earlier edit.
// It leaves replica labels as they are. The edit must not change before Release.
func (r *Request) Edit(i int, e *series.Edit) {
	if e == nil || e.IsEmpty() {
		r.Entries[i].edit = nil
		return
	}
	r.Entries[i].edit, r.changed = e, true
}

// Counts is how much a request holds, or a receiver wrote.
type Counts struct{ Samples, Histograms, Exemplars int }

// Plus returns the sum of two counts.
func (c Counts) Plus(d Counts) Counts {
	return Counts{c.Samples + d.Samples, c.Histograms + d.Histograms, c.Exemplars + d.Exemplars}
}

// Offered counts what is in all the entries.
func (r *Request) Offered() Counts { return r.offered }

// Kept counts what is in the entries that are not dropped.
func (r *Request) Kept() Counts {
	all, gone := r.offered, r.removed
	return Counts{all.Samples - gone.Samples, all.Histograms - gone.Histograms, all.Exemplars - gone.Exemplars}
}

// Removed counts what is in the dropped entries. A 2.0 entry with a reference
// out of range is dropped from the start.
func (r *Request) Removed() Counts { return r.removed }

// IsEmpty reports whether no entry and no metadata is left to send.
func (r *Request) IsEmpty() bool {
	for i := range r.Entries {
		if !r.Entries[i].dropped {
			return false
		}
	}
	return !r.hasMetadata
}

// labelFields returns the part of an entry that has its labels.
func (r *Request) labelFields(e *Entry) string {
	if e.scattered {
		return r.data[e.start:e.end]
	}
	return r.data[e.start:e.labelsEnd]
}

// dataFields returns the part of an entry that has all but its labels.
func (r *Request) dataFields(e *Entry) string { return r.data[e.labelsEnd:e.end] }

// span is a range of the request's bytes.
type span struct{ start, end uint32 }

func (r *Request) at(s span) string { return r.data[s.start:s.end] }

// spanOf finds a string that is empty or borrowed from the request.
func (r *Request) spanOf(s string) span {
	if s == "" {
		return span{}
	}
	start := uintptr(unsafe.Pointer(unsafe.StringData(s))) - uintptr(unsafe.Pointer(unsafe.StringData(r.data)))
	return span{uint32(start), uint32(start) + uint32(len(s))}
}
