package remotewrite

import (
	"encoding/binary"
	"math"
	"math/rand/v2"

	"github.com/gogo/protobuf/proto"
	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/model/value"
	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/series"
)

// Builder makes a request. The zero value is ready, and is the empty write.
// It keeps nothing that it is given, and is for one goroutine at a time.
type Builder struct {
	w             writer // in 1.0, from which other forms are translated
	entries       int
	counts        Counts
	customBuckets bool
	// unusual says that some entry is more than float samples, or ends in a stale marker.
	unusual    bool
	translated []byte
}

// Add adds an entry. Its labels must be sorted.
func (b *Builder) Add(ls series.Labels, samples []series.Sample, hs []series.Histogram, exemplars []series.Exemplar) {
	if b.w.open(); len(b.w.chunk) > chunkBytes*15/16 {
		b.w.flush()
	}
	b.w.chunk = appendV1Series(b.w.chunk, ls, samples, hs, exemplars)
	for _, h := range hs {
		b.customBuckets = b.customBuckets || h.Value.UsesCustomBuckets()
	}
	b.unusual = b.unusual || len(hs) > 0 || len(samples) == 0 || value.IsStaleNaN(samples[len(samples)-1].Value)
	b.entries++
	b.counts = b.counts.Plus(Counts{len(samples), len(hs), len(exemplars)})
}

// AddMetadata states the type of a family.
func (b *Builder) AddMetadata(family string, t model.MetricType) {
	b.w.open()
	b.w.chunk = appendV1Metadata(b.w.chunk, family, metadata{typeNumber: numberOf(t)})
}

// Len returns the number of entries.
func (b *Builder) Len() int { return b.entries }

// Reset empties the builder, and keeps its buffers.
func (b *Builder) Reset() {
	b.w = writer{out: b.w.out[:0]}
	b.entries, b.counts, b.customBuckets, b.unusual = 0, Counts{}, false, false
}

// Native returns 2.0 if there are histograms with custom buckets, and else 1.0.
func (b *Builder) Native() Version {
	if b.customBuckets {
		return V2
	}
	return V1
}

// Encode returns the request, in which 1.0 has classic histograms for those with
// custom buckets. The body is valid until the builder changes or is encoded again.
func (b *Builder) Encode(v Version) Body { return b.encodeFor(target{version: v}) }

var builderDecoder = NewDecoder(Options{Hasher: series.NewHasher(rand.Uint64()), MaxDecodedBytes: maxDecodedBytes})

func (b *Builder) encodeFor(t target) Body {
	body := Body{Version: V1, Snappy: b.w.finish(), Counts: b.counts}
	if t.version == V1 && !b.customBuckets && (!b.unusual || !t.converter.InUse()) {
		return body
	}
	r, err := builderDecoder.Decode(body.Snappy, Format{})
	if err != nil {
		return Body{Version: t.version, Err: err}
	}
	defer r.Release()
	r.summary.built = true
	if body = r.encodeFor(t); body.Err == nil {
		b.translated = append(b.translated[:0], body.Snappy...)
		body.Snappy = b.translated
	}
	return body
}

func appendV1Series(dst []byte, ls series.Labels, samples []series.Sample, hs []series.Histogram, exemplars []series.Exemplar) []byte {
	dst, start := openField(dst, v1RequestSeries)
	dst = appendV1Labels(dst, ls)
	var field int
	for _, s := range samples {
		dst, field = openField(dst, seriesSamples)
		dst = closeField(appendPoint(dst, s, sampleValue, sampleTimestamp), field)
	}
	for _, e := range exemplars {
		dst, field = openField(dst, v1SeriesExemplars)
		point := series.Sample{Timestamp: e.Timestamp, Value: e.Value}
		dst = closeField(appendPoint(appendV1Labels(dst, e.Labels), point, exemplarValue, exemplarTimestamp), field)
	}
	for _, h := range hs {
		wire := prompb.FromFloatHistogram(h.Timestamp, h.Value)
		message, _ := proto.Marshal(&wire) // It has no field that can fail.
		dst = append(appendHead(dst, v1SeriesHistograms, len(message)), message...)
	}
	return closeField(dst, start)
}

func appendV1Labels(dst []byte, ls series.Labels) []byte {
	for i := range ls {
		dst = appendV1Label(dst, ls[i].Name, ls[i].Value)
	}
	return dst
}

// appendPoint writes a zero value too, where prompb would turn −0 into 0.
func appendPoint(dst []byte, s series.Sample, valueField, timestampField byte) []byte {
	dst = binary.LittleEndian.AppendUint64(append(dst, valueField<<3|wireFixed64), math.Float64bits(s.Value))
	return binary.AppendUvarint(append(dst, timestampField<<3|wireVarint), uint64(s.Timestamp))
}
