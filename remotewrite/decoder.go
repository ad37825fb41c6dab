package remotewrite

import (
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
	hasher   series.Hasher
	maxBytes int
	// pools holds requests by version and size, so that a small one never pins a large buffer.
	pools        [2][32]sync.Pool
	arrangements arrangementCache
	// outsize is held by the one request whose output has outgrown its footprint.
	outsize sync.Mutex
}

// NewDecoder returns a decoder.
func NewDecoder(o Options) *Decoder {
	if o.MaxDecodedBytes <= 0 {
		o.MaxDecodedBytes = DefaultMaxDecodedBytes
	}
	return &Decoder{
		hasher:       o.Hasher,
		arrangements: arrangementCache{replicaLabels: slices.Clone(o.ReplicaLabels)},
		maxBytes:     min(o.MaxDecodedBytes, maxDecodedBytes),
	}
}

func (d *Decoder) boundsOf(body []byte, f Format) (bounds, error) {
	size, err := decodedSize(body, f.Encoding, d.maxBytes)
	return bounds{version: f.Version, size: size, maxBytes: d.maxBytes}, err
}

// Decode reads a body, which must stay unchanged until the request is released,
// unless it is [Uncompressed]. An error says why the body is malformed or too
// large, and calls for status 400.
func (d *Decoder) Decode(body []byte, f Format) (*Request, error) {
	b, err := d.boundsOf(body, f)
	if err != nil {
		return nil, err
	}
	r := d.newRequest(b)
	if err := d.read(r, body, f); err != nil {
		r.Release()
		return nil, err
	}
	return r, nil
}

func (d *Decoder) read(r *Request, body []byte, f Format) error {
	data, err := decompress(slices.Clip(r.buffer[:r.bounds.buffer()]), body, f.Encoding, d.maxBytes)
	if err != nil {
		return err
	}
	r.data = asString(data)
	p := parser{message: &r.message, labels: &r.labels, exemplars: &r.exemplars, bounds: r.bounds}
	if f.Version == V2 {
		err = p.parseV2()
	} else {
		err = p.parseV1()
	}
	if err != nil {
		return err
	}
	r.Entries, r.summary = r.entries, p.summary
	r.summary.built = f.Encoding == Uncompressed
	for i := 0; p.dangling && i < len(r.locations); i++ {
		if r.locations[i].validity == dangling {
			r.Drop(i)
		}
	}
	if f.Relayed && p.trailer.raw != "" {
		return r.takeDeclarations(&p.trailer)
	}
	if f.Encoding == Snappy {
		r.original = body
	}
	return nil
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
		r = &Request{Version: b.version, output: output{outsize: &d.outsize}}
		r.buffer = make([]byte, b.buffer()+slackBytes)
		r.labels = labelReader{
			m: &r.message, hasher: d.hasher, scanner: scanner{hasher: d.hasher.Overreading(), buffer: r.buffer}, arrangements: &d.arrangements,
			kept: make([]plainLabel, 0, b.keptLabels()), terms: make([]uint64, b.keptLabels()), keptRefs: make([]uint32, 0, b.keptRefs()),
		}
	}
	r.decoder, r.bounds = d, b
	r.message = message{
		version: b.version, buffer: r.buffer, symbols: emptied(r.symbols, b.symbols().max()),
		entries: emptied(r.entries, b.entries().max()), locations: emptied(r.locations, b.entries().max()),
	}
	r.output.buffer = emptied(r.output.buffer, b.outputWithGrowth())
	return r
}

// emptied returns a used slice for reuse, unless it is larger than this request may hold.
func emptied[T any](used []T, limit int) []T {
	if cap(used) > limit {
		return nil
	}
	return used[:0]
}
