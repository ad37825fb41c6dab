package remotewrite

import (
	"encoding/binary"
	"math"

	"github.com/gogo/protobuf/proto"
	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/series"
)

// Builder makes a 1.0 request. The zero value is ready, and is the empty write.
// It keeps nothing that it is given, and is for one goroutine at a time.
type Builder struct {
	w       writer
	entries int
	counts  Counts
	entry   []byte // working space
}

// Add adds an entry. Its labels must be sorted.
func (b *Builder) Add(ls series.Labels, samples []series.Sample, hs []series.Histogram, exemplars []series.Exemplar) {
	entry := appendLabelFields(b.entry[:0], ls)
	for _, s := range samples {
		entry = appendHead(entry, seriesSamples, pointSize(s))
		entry = appendPoint(entry, s, sampleValue, sampleTimestamp)
	}
	for _, e := range exemplars {
		point := series.Sample{Timestamp: e.Timestamp, Value: e.Value}
		size := pointSize(point)
		for _, l := range e.Labels {
			size += fieldSize(v1LabelSize(l.Name, l.Value))
		}
		entry = appendLabelFields(appendHead(entry, v1SeriesExemplars, size), e.Labels)
		entry = appendPoint(entry, point, exemplarValue, exemplarTimestamp)
	}
	for _, h := range hs {
		wire := prompb.FromFloatHistogram(h.Timestamp, h.Value)
		message, _ := proto.Marshal(&wire) // It has no field that can fail.
		entry = append(appendHead(entry, v1SeriesHistograms, len(message)), message...)
	}
	b.w.text(v1RequestSeries, asString(entry))
	b.entry = entry
	b.entries++
	b.counts = b.counts.Plus(Counts{len(samples), len(hs), len(exemplars)})
}

// AddMetadata states the type of a family.
func (b *Builder) AddMetadata(family string, t model.MetricType) {
	b.w.v1Metadata(family, numberOf(t), "", "")
}

// Len returns the number of entries.
func (b *Builder) Len() int { return b.entries }

// Reset empties the builder, and keeps its buffers.
func (b *Builder) Reset() {
	b.w.chunk, b.w.out, b.w.size = b.w.chunk[:0], b.w.out[:0], 0
	b.entries, b.counts = 0, Counts{}
}

// Native returns V1.
func (b *Builder) Native() Version { return V1 }

// Encode returns the request, always in 1.0. The body is valid until the builder changes.
func (b *Builder) Encode(Version) Body {
	return Body{Version: V1, Snappy: b.w.finish(), Counts: b.counts}
}

func appendLabelFields(dst []byte, ls series.Labels) []byte {
	for _, l := range ls {
		dst = appendV1Label(dst, l.Name, l.Value)
	}
	return dst
}

func pointSize(s series.Sample) int { return 1 + 8 + 1 + varintSize(uint64(s.Timestamp)) }

// appendPoint writes a zero value too, where prompb would turn −0 into 0.
func appendPoint(dst []byte, s series.Sample, valueField, timestampField byte) []byte {
	dst = binary.LittleEndian.AppendUint64(append(dst, valueField<<3|wireFixed64), math.Float64bits(s.Value))
	return binary.AppendUvarint(append(dst, timestampField<<3|wireVarint), uint64(s.Timestamp))
}
