package remotewrite

import (
	"fmt"
	"math/bits"
	"slices"
	"sync"

	"github.com/cardguard/cardguard/series"
)

// Options configures a [Decoder].
type Options struct {
	Hasher series.Hasher
	// ReplicaLabels tell the replicas of one series apart. They are no part of an id.
	ReplicaLabels []string
	// MaxDecodedBytes limits a request when decompressed, when its symbols are
	// written out, and when edited. Zero means [DefaultMaxDecodedBytes], and more
	// than 1 GiB counts as that. The limits on series, symbols and samples follow from it.
	MaxDecodedBytes int
}

// Decoder reads request bodies. It is safe for concurrent use.
type Decoder struct {
	hasher        series.Hasher
	overreader    series.Overreader
	replicaLabels []string
	maxBytes      int
	// pools holds requests by version and size, so that a small one never pins a large buffer.
	pools        [2][32]sync.Pool
	arrangements arrangements
	// outsize is held by the one request whose output has outgrown its footprint.
	outsize sync.Mutex
}

// NewDecoder returns a decoder.
func NewDecoder(o Options) *Decoder {
	if o.MaxDecodedBytes <= 0 {
		o.MaxDecodedBytes = DefaultMaxDecodedBytes
	}
	return &Decoder{
		hasher:        o.Hasher,
		overreader:    o.Hasher.Overreading(),
		replicaLabels: slices.Clone(o.ReplicaLabels),
		maxBytes:      min(o.MaxDecodedBytes, maxDecodedBytes),
	}
}

func (d *Decoder) boundsOf(body []byte, f Format) (bounds, error) {
	size, err := decodedSize(body, f.Encoding, d.maxBytes)
	return bounds{version: f.Version, size: size, maxBytes: d.maxBytes}, err
}

// Decode reads a body, which must stay unchanged until the request is released.
// An error says why the body is malformed or too large, and calls for status 400.
func (d *Decoder) Decode(body []byte, f Format) (*Request, error) {
	b, err := d.boundsOf(body, f)
	if err != nil {
		return nil, err
	}
	r := d.newRequest(b)
	if err := r.read(body, f.Encoding); err != nil {
		r.Release()
		return nil, err
	}
	return r, nil
}

func (r *Request) read(body []byte, encoding Encoding) error {
	data, err := decompress(slices.Clip(r.buffer[:r.bounds.buffer()]), body, encoding, r.bounds.maxBytes)
	if err != nil {
		return err
	}
	r.data = asString(data)
	if encoding == Snappy {
		r.original = body
	}
	if r.Version == V2 {
		return r.readV2()
	}
	return r.readV1()
}

func (d *Decoder) pool(b bounds) *sync.Pool {
	return &d.pools[b.version][bits.Len(uint(b.buffer()))]
}

func (d *Decoder) newRequest(b bounds) *Request {
	var r *Request
	if b.size <= maxPooledBytes {
		r, _ = d.pool(b).Get().(*Request)
	}
	if r == nil {
		r = &Request{Version: b.version, buffer: make([]byte, b.buffer()+slackBytes), kept: make([]plainLabel, 0, b.plainLabels())}
	}
	r.decoder, r.bounds, r.kept = d, b, r.kept[:0]
	r.Entries = emptied(r.Entries, b.entries().max())
	r.symbols = emptied(r.symbols, b.symbols().max())
	r.table.texts = emptied(r.table.texts, b.symbols().max())
	for v := range r.outputs {
		r.outputs[v] = emptied(r.outputs[v], b.outputWithGrowth())
	}
	return r
}

// emptied returns a used slice for reuse, unless it is larger than this request may hold.
func emptied[T any](used []T, limit int) []T {
	if cap(used) > limit {
		return nil
	}
	return used[:0]
}

// reserve returns items with room for all the fields of this number in the request.
func reserve[T any](items []T, r *Request, number uint32, q quota) ([]T, error) {
	count := 0
	f := fields{rest: r.data}
	for f.next() {
		if f.number == number {
			count++
		}
	}
	if err := q.check(count); err != nil {
		return nil, err
	}
	return append(make([]T, 0, min(count+count/4, q.max())), items...), nil
}

// addEntry adds the entry for the series field that f is at.
func (r *Request) addEntry(f *fields) (*Entry, error) {
	if f.wire != wireBytes {
		return nil, r.malformed("series")
	}
	if len(r.Entries) == cap(r.Entries) {
		entries, err := reserve(r.Entries, r, f.number, r.bounds.entries())
		if err != nil {
			return nil, err
		}
		r.Entries = entries
	}
	r.Entries = r.Entries[:len(r.Entries)+1]
	e := &r.Entries[len(r.Entries)-1]
	*e = Entry{}
	e.end = uint32(len(r.data) - len(f.rest))
	e.start = e.end - uint32(len(f.bytes))
	e.headBytes = uint8(len(f.raw) - len(f.bytes))
	return e, nil
}

// skipPlainSamples counts the plain samples at the start of s, and returns what follows them.
func (e *Entry) skipPlainSamples(s string) string {
	for s != "" {
		size := plainSampleSize(s)
		if size == 0 {
			break
		}
		e.Samples++
		s = s[size:]
	}
	return s
}

// readData checks and counts a field of a series that is not its labels.
func (r *Request) readData(e *Entry, f *fields) error {
	switch v := r.Version; f.number {
	case seriesSamples:
		if f.wire != wireBytes || !sampleSchemas[v].fits(f.bytes) {
			return r.malformed("sample")
		}
		e.Samples++
	case v.histogramsField():
		if f.wire != wireBytes || !histogramSchemas[v].fits(f.bytes) {
			return r.malformed("histogram")
		}
		e.Histograms++
		r.totals.objects++
	case v.exemplarsField():
		if f.wire != wireBytes || !exemplarSchemas[v].fits(f.bytes) {
			return r.malformed("exemplar")
		}
		labels, ok := r.exemplarLabels(f.bytes)
		if len(labels) > maxLabels {
			return errTooManyLabels
		}
		if ok {
			e.Exemplars++
		}
		r.totals.objects += 1 + len(labels)
		if v == V2 {
			for i := range labels {
				r.totals.labelBytes += len(labels[i].name) + len(labels[i].value)
			}
		}
	}
	return nil
}

func (r *Request) malformed(what string) error {
	return fmt.Errorf("the body is not remote write %s: malformed %s at or after series %d", r.Version, what, len(r.Entries))
}

// identify completes the entry whose labels are loaded, given the sum of their terms.
func (r *Request) identify(e *Entry, sum, layout uint64) {
	e.layout = layout
	a := r.arrange(e, nil)
	if !a.tidy {
		e.untidy, r.changed = true, true
	}
	for _, position := range a.replicas {
		// An invalid one stays in the id, or the entry would pass for a valid series.
		if _, value, term := r.loaded(position); a.invalid == nil && isStorable(value) {
			e.Replica += term
		}
	}
	e.ID = series.ID(sum - e.Replica)
}
