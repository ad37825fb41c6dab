package remotewrite

import (
	"slices"
	"sync"
)

// Body is a compressed request.
type Body struct {
	Version Version
	Snappy  []byte
	// Counts is what it holds.
	Counts Counts
	// Err is a [*LimitError] if edits or a translation made the request too large.
	// Snappy is then nil.
	Err error
}

// Payload is something to send: a [*Request] or a [*Builder].
type Payload interface {
	// Native is the version in which nothing is lost.
	Native() Version
	// Encode returns the body in that version, or in 1.0 if asked to.
	Encode(Version) Body
}

// Native returns the version in which the request came.
func (r *Request) Native() Version { return r.Version }

var writers = sync.Pool{New: func() any { return &writer{chunk: make([]byte, 0, chunkBytes)} }}

// Encode returns the request without its dropped entries, and with its edits:
// the very bytes that came in, if nothing changed. Asking for V1 translates a 2.0
// request, which loses its start timestamps and unknown fields. A 1.0 request
// stays 1.0.
//
// The body is valid until Release, or the next Encode in its version. Encode may
// wait for another request's Release: see [Decoder.Footprint].
func (r *Request) Encode(v Version) Body {
	body := r.encode(v)
	if r.watcher != nil {
		r.watcher(r.footprint(int(body.Version)))
	}
	return body
}

func (r *Request) encode(v Version) Body {
	v = min(v, r.Version)
	body := Body{Version: v, Counts: r.Kept()}
	if v == r.Version && !r.changed && r.original != nil {
		body.Snappy = r.original
		return body
	}
	w := writers.Get().(*writer)
	w.out, w.limit, w.grow = r.outputs[v][:0], r.bounds.maxBytes, r.growOutput
	switch {
	case v != r.Version:
		r.writeTranslated(w)
	case !r.changed:
		w.write(r.data)
	case v == V1:
		r.writeV1(w)
	default:
		r.writeV2(w)
	}
	if snappy := w.finish(); w.overLimit() {
		body.Err = &LimitError{"bytes once edited and written as " + v.String(), w.size, w.limit}
	} else {
		body.Snappy = snappy
	}
	r.outputs[v] = w.out
	*w = writer{chunk: w.chunk, compressed: w.compressed}
	writers.Put(w)
	return body
}

// growOutput grows a buffer in the two steps that the footprint allows for, and
// beyond them once it is this request's turn.
func (r *Request) growOutput(out []byte, size int) []byte {
	for _, step := range [...]int{r.bounds.output() / 4, r.bounds.output()} {
		if size <= step {
			return append(make([]byte, 0, step), out...)
		}
	}
	if !r.outsize {
		r.decoder.outsize.Lock()
		r.outsize = true
	}
	return slices.Grow(out, max(size, min(2*size, r.bounds.maxBytes))-len(out))
}
