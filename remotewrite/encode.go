package remotewrite

import (
	"errors"
	"slices"
	"sync"

	"github.com/cardguard/cardguard/internal/nhcb"
	"github.com/cardguard/cardguard/series"
)

// Body is a compressed request.
type Body struct {
	Version Version
	Snappy  []byte
	// Counts is what it holds, counted as it was before any conversion.
	Counts Counts
	// Err is a [*LimitError] if edits or a translation made the request too large.
	// Snappy is then nil.
	Err error

	// next is the first entry that is left for another body, or zero.
	next int
}

// Payload is something to send: a [*Request] or a [*Builder].
type Payload interface {
	// Native is the version in which nothing is lost.
	Native() Version
	// Encode returns the body in a version. It is valid until the next call.
	Encode(Version) Body
}

// target is what a [Client] asks of the payloads of this package.
type target struct {
	version Version
	// converter, if not nil, remembers the custom buckets that a tenant has sent to the receiver.
	// The body may then end early, since a histogram turns into many series.
	converter *nhcb.Converter
	tenant    string
	first     int // entry
}

// Native returns the version in which the request came. For a body that was made
// in this process it is 2.0 if there are histograms with custom buckets.
func (r *Request) Native() Version {
	if r.summary.built && r.summary.customBuckets {
		return V2
	}
	return r.Version
}

// Encode returns the request without its dropped entries, and with its edits:
// the very bytes that came in, if nothing changed. A translation loses unknown
// fields. One to 1.0 also loses start timestamps, and turns native histograms with
// custom buckets into classic ones. One to 2.0 loses metadata that no series has.
//
// The body is valid until Release, or the next Encode. Encode may wait for
// another request's Release: see [Decoder.Footprint].
func (r *Request) Encode(v Version) Body { return r.encodeFor(target{version: v}) }

func (r *Request) encodeFor(t target) Body {
	for i := 0; r.summary.deltas && i < len(r.Entries); i++ {
		if r.Entries[i].Delta {
			r.Drop(i)
		}
	}
	body := Body{Version: t.version, Snappy: r.original, Counts: r.Kept()}
	if t.version != r.Version || r.original == nil || r.summary.unsorted || len(r.changes.edits) > 0 || r.converts(t) {
		body = r.encode(t, &r.changes, nil)
	}
	if r.watcher != nil {
		r.watcher(r.footprint(t.version == V2 || body.next > 0))
	}
	return body
}

// converts reports whether custom buckets become classic. A sender's 1.0 stays as it came.
func (r *Request) converts(t target) bool {
	return t.version == V1 && (r.Version == V2 || r.summary.built) && (r.summary.customBuckets || t.converter.InUse())
}

var encoders = sync.Pool{New: func() any { return &encoder{families: map[string]metadata{}} }}

func (r *Request) encode(t target, c *changes, trailer []byte) Body {
	e := encoders.Get().(*encoder)
	r.output.bounds = r.bounds
	e.in, e.changes, e.output, e.target, e.converts = &r.reader, c, &r.output, t, r.converts(t)
	e.w.out, e.w.limit, e.w.grow = r.output.buffer[:0], r.bounds.maxBytes, r.output.grow
	e.w.open()
	body := e.writeAll()
	e.w.write(asString(trailer))
	body.Snappy = e.w.finish()
	if e.w.overLimit() {
		body.Snappy, body.Err = nil, &LimitError{"bytes once edited and written as " + t.version.String(), e.w.size, e.w.limit}
	}
	r.output.buffer = e.w.out
	if e.end() {
		encoders.Put(e)
	}
	return body
}

// output is the buffer of a request's compressed body.
type output struct {
	buffer []byte
	bounds bounds
	// outsize is the decoder's. A request holds it from the time that it exceeds its footprint until its release.
	outsize *sync.Mutex
	exceeds bool
}

// exceedFootprint waits until no other request does.
func (o *output) exceedFootprint() {
	if !o.exceeds {
		o.outsize.Lock()
		o.exceeds = true
	}
}

// grow grows a buffer in the two steps that the footprint allows for, and then beyond it.
func (o *output) grow(out []byte, size int) []byte {
	for _, step := range [...]int{o.bounds.output() / 4, o.bounds.output()} {
		if size <= step {
			return append(make([]byte, 0, step), out...)
		}
	}
	o.exceedFootprint()
	return slices.Grow(out, max(size, min(2*size, o.bounds.maxBytes))-len(out))
}

func (o *output) release() {
	if o.exceeds {
		o.buffer, o.exceeds = nil, false
		o.outsize.Unlock()
	}
}

// Only returns the request with just the listed entries, in ascending order, and
// its metadata, for a peer that decodes it as [Format.Relayed]. It has no edits.
func (r *Request) Only(entries []int) Payload { return subset{r, entries} }

type subset struct {
	request *Request
	entries []int
}

func (s subset) Native() Version { return s.request.Native() }

// deltaFlag joins the number of a type, in the byte that declares an entry.
const deltaFlag = 0x80

func (s subset) Encode(v Version) Body {
	r := s.request
	c := changes{edits: slices.Repeat([]*series.Edit{drop}, len(r.Entries))}
	var declarations, trailer []byte
	for _, i := range s.entries {
		if r.changes.of(i) == drop {
			continue
		}
		declaration := r.locations[i].declared
		if r.Entries[i].Delta {
			declaration |= deltaFlag
		}
		c.edits[i], declarations = nil, append(declarations, declaration)
	}
	if r.summary.declared {
		trailer = append(appendVarints(nil, declarationsField<<3|wireBytes, uint64(len(declarations))), declarations...)
	}
	return r.encode(target{version: v}, &c, trailer)
}

// takeDeclarations reads the trailer of a relayed body, and cuts it off.
func (r *Request) takeDeclarations(trailer *fields) error {
	if len(trailer.bytes) != len(r.Entries) {
		return errors.New("the relayed body declares another number of series than it has")
	}
	for i, declaration := range []byte(trailer.bytes) {
		r.Declare(i, typeOf(uint32(declaration&^deltaFlag)), declaration&deltaFlag != 0)
	}
	r.data = r.data[:len(r.data)-len(trailer.raw)]
	return nil
}
