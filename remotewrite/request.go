package remotewrite

import (
	"slices"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/series"
)

// Request is a decoded body, and what is to become of each entry. It reads its
// entries as a [series.Reader]. It is for one goroutine at a time.
type Request struct {
	Version Version
	Entries []series.Entry

	reader
	changes changes
	output  output

	decoder  *Decoder // nil once released
	bounds   bounds
	summary  summary
	original []byte // the body as it came, if that was snappy
	watcher  func(footprint int)
}

// summary is what is true of a request as a whole.
type summary struct {
	offered Counts
	// These hold if they do for some entry.
	unsorted, customBuckets, declared, deltas bool
	// built says that the body was made in this process, and no sender chose its version.
	built bool
}

// changes holds the edit of each entry, or nothing until there is one.
type changes struct {
	edits   []*series.Edit
	dropped int
	removed Counts
}

// drop stands for the edit of an entry that is left out.
var drop = new(series.Edit)

func (c *changes) of(i int) *series.Edit {
	if i < len(c.edits) {
		return c.edits[i]
	}
	return nil
}

func (c *changes) set(entries []series.Entry, i int, edit *series.Edit) {
	if was := c.of(i); was == drop || was == edit {
		return
	}
	if len(c.edits) == 0 {
		c.edits = slices.Grow(c.edits, len(entries))[:len(entries)]
	}
	c.edits[i] = edit
	if edit == drop {
		c.dropped, c.removed = c.dropped+1, c.removed.Plus(countsOf(&entries[i]))
	}
}

// Batch returns the request in the form that knows no protocol. It shares Entries.
func (r *Request) Batch() series.Batch { return series.Batch{Entries: r.Entries, Reader: &r.reader} }

// Drop leaves entry i out of the output.
func (r *Request) Drop(i int) { r.changes.set(r.Entries, i, drop) }

// Edit changes the labels of entry i in the output, in place of an earlier edit.
// It leaves replica labels as they are. The edit must not change before Release.
func (r *Request) Edit(i int, edit *series.Edit) {
	if edit != nil && edit.IsEmpty() {
		edit = nil
	}
	r.changes.set(r.Entries, i, edit)
}

// Declare states what the body has no place for: the type of entry i, and whether
// its samples are deltas. A storage would take deltas for totals, so only
// [Request.Only] writes such an entry.
func (r *Request) Declare(i int, t model.MetricType, delta bool) {
	r.locations[i].declared, r.Entries[i].Delta = uint8(numberOf(t)), delta
	r.summary.declared, r.summary.deltas = true, r.summary.deltas || delta
}

// Counts is how much a request holds, or a receiver wrote.
type Counts struct{ Samples, Histograms, Exemplars int }

func countsOf(e *series.Entry) Counts {
	return Counts{int(e.Samples), int(e.Histograms), int(e.Exemplars)}
}

// Plus returns the sum of two counts.
func (c Counts) Plus(d Counts) Counts {
	return Counts{c.Samples + d.Samples, c.Histograms + d.Histograms, c.Exemplars + d.Exemplars}
}

// Offered counts what is in all the entries.
func (r *Request) Offered() Counts { return r.summary.offered }

// Kept counts what is in the entries that are not dropped.
func (r *Request) Kept() Counts {
	all, gone := r.summary.offered, r.changes.removed
	return Counts{all.Samples - gone.Samples, all.Histograms - gone.Histograms, all.Exemplars - gone.Exemplars}
}

// Removed counts what is in the dropped entries. A 2.0 entry with a reference
// out of range is dropped from the start.
func (r *Request) Removed() Counts { return r.changes.removed }

// IsEmpty reports whether no entry and no metadata is left to send.
func (r *Request) IsEmpty() bool { return r.changes.dropped == len(r.Entries) && !r.hasMetadata }

// Release gives the request's memory back. Its strings and encoded bodies are
// void from then on; in builds with the race detector they are overwritten.
func (r *Request) Release() {
	d := r.decoder
	if d == nil {
		return
	}
	if scribbleOnRelease {
		scribble(r.buffer[:len(r.data)])
		scribble(r.output.buffer)
	}
	r.output.release()
	// An idle request must not keep edits alive.
	clear(r.changes.edits)
	r.changes = changes{edits: r.changes.edits[:0]}
	r.forget()
	r.decoder, r.Entries, r.summary, r.original, r.watcher = nil, nil, summary{}, nil, nil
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
