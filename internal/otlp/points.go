package otlp

import (
	"errors"
	"fmt"
	"math"

	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/model/value"
	"google.golang.org/protobuf/encoding/protowire"
)

// point is a data point of any kind. Its slices are used again for the next.
type point struct {
	scalars
	attributes attributes
	exemplars  exemplars
	// bounds has the bits of a histogram's bounds, or of a summary's quantiles.
	// counts has that histogram's counts, or the bits of that summary's values.
	bounds, counts     []uint64
	positive, negative buckets
}

type scalars struct {
	start, nanoseconds int64
	stale, hasSum      bool
	value, sum         float64
	count, zeroCount   uint64
	scale              int32
}

// buckets is one side of an exponential histogram.
type buckets struct {
	offset int32
	counts []uint64
}

func milliseconds(nanoseconds int64) int64 { return nanoseconds / 1e6 }

// read reads a point from the given field of a Metric.
func (p *point) read(r *reader, kind protowire.Number, data []byte) {
	p.scalars, p.exemplars.list = scalars{}, p.exemplars.list[:0]
	p.attributes.reset()
	if kind == metricGauge || kind == metricSum {
		p.readNumber(r, data, kind == metricSum)
		return
	}
	p.bounds, p.counts = p.bounds[:0], p.counts[:0]
	p.positive, p.negative = buckets{counts: p.positive.counts[:0]}, buckets{counts: p.negative.counts[:0]}
	m := r.open("DataPoint", data)
	for m.next() {
		switch {
		case m.number == pointStart:
			p.start = int64(m.fixed64())
		case m.number == pointTime:
			p.nanoseconds = int64(m.fixed64())
		case m.number == pointCount:
			p.count = m.fixed64()
		case m.number == pointSum:
			p.sum, p.hasSum = m.double(), true
		case kind == metricHistogram:
			p.readHistogramField(&m)
		case kind == metricExponential:
			p.readExponentialField(&m)
		default:
			p.readSummaryField(&m)
		}
	}
}

func (p *point) readFlags(m *message) { p.stale = m.varint()&flagNoRecordedValue != 0 }

func (p *point) readNumber(r *reader, data []byte, keepsExemplars bool) {
	var m message // Made in place, it is not copied for every point.
	m.reader, m.name, m.data = r, "NumberDataPoint", data
	for m.next() {
		switch m.number {
		case numberAttributes:
			p.attributes.add(&m)
		case pointStart:
			p.start = int64(m.fixed64())
		case pointTime:
			p.nanoseconds = int64(m.fixed64())
		case numberDouble:
			p.value = m.double()
		case numberInt:
			p.value = float64(int64(m.fixed64()))
		case numberFlags:
			p.readFlags(&m)
		case numberExemplars:
			if keepsExemplars {
				p.exemplars.add(&m)
			}
		}
	}
}

func (p *point) readHistogramField(m *message) {
	switch m.number {
	case histogramAttributes:
		p.attributes.add(m)
	case histogramCounts:
		p.counts = m.repeated(p.counts, protowire.Fixed64Type)
	case histogramBounds:
		p.bounds = m.repeated(p.bounds, protowire.Fixed64Type)
	case histogramFlags:
		p.readFlags(m)
	case histogramExemplars:
		p.exemplars.add(m)
	}
}

func (p *point) readExponentialField(m *message) {
	switch m.number {
	case exponentialAttributes:
		p.attributes.add(m)
	case exponentialScale:
		p.scale = m.sint32()
	case exponentialZeroCount:
		p.zeroCount = m.fixed64()
	case exponentialPositive:
		p.positive.read(m)
	case exponentialNegative:
		p.negative.read(m)
	case exponentialFlags:
		p.readFlags(m)
	case exponentialExemplars:
		p.exemplars.add(m)
	}
}

func (b *buckets) read(parent *message) {
	for m := parent.open("Buckets", parent.bytes()); m.next(); {
		switch m.number {
		case bucketsOffset:
			b.offset = m.sint32()
		case bucketsCounts:
			b.counts = m.repeated(b.counts, protowire.VarintType)
		}
	}
}

func (p *point) readSummaryField(parent *message) {
	switch parent.number {
	case summaryAttributes:
		p.attributes.add(parent)
	case summaryFlags:
		p.readFlags(parent)
	case summaryQuantiles:
		var rank, bits uint64
		for m := parent.open("ValueAtQuantile", parent.bytes()); m.next(); {
			switch m.number {
			case quantileRank:
				rank = m.fixed64()
			case quantileValue:
				bits = m.fixed64()
			}
		}
		if len(p.bounds) <= maxItems {
			p.bounds, p.counts = append(p.bounds, rank), append(p.counts, bits)
		}
	}
}

var (
	errNoTime         = errors.New("it has no time_unix_nano, or one past the year 2262")
	errTooManyBuckets = fmt.Errorf("it has more than %d buckets or quantiles, which is a fixed limit", maxItems)
)

func (p *point) check(kind protowire.Number) error {
	switch {
	case p.nanoseconds <= 0:
		return errNoTime
	case kind == metricGauge || kind == metricSum:
	case max(len(p.bounds), len(p.counts), len(p.positive.counts), len(p.negative.counts)) > maxItems:
		return errTooManyBuckets
	}
	return nil
}

// orStale returns v, unless the point is flagged as having no value.
func (p *point) orStale(v float64) float64 {
	if p.stale {
		return math.Float64frombits(value.StaleNaN)
	}
	return v
}

// zeroThreshold is what Prometheus gives every exponential histogram, whatever the point says.
const zeroThreshold = 1e-128

// native makes h of an exponential histogram, or else of one with explicit bounds.
func (p *point) native(h *histogram.Histogram, exponential bool) error {
	*h = histogram.Histogram{
		Count: p.count, Sum: p.orStale(p.sum),
		PositiveSpans: h.PositiveSpans[:0], PositiveBuckets: h.PositiveBuckets[:0],
		NegativeSpans: h.NegativeSpans[:0], NegativeBuckets: h.NegativeBuckets[:0],
	}
	if p.stale {
		h.Count = value.StaleNaN
	}
	if !exponential {
		h.Schema, h.CustomValues = histogram.CustomBucketsSchema, make([]float64, len(p.bounds))
		for i, bits := range p.bounds {
			h.CustomValues[i] = math.Float64frombits(bits)
		}
		h.PositiveSpans, h.PositiveBuckets = appendSparse(h.PositiveSpans, h.PositiveBuckets, p.counts, func(i int) int32 { return int32(i) })
		return h.Validate()
	}

	if p.scale < histogram.ExponentialSchemaMin {
		return fmt.Errorf("its scale is %d, and a native histogram's is at least %d", p.scale, histogram.ExponentialSchemaMin)
	}
	if max(int(p.positive.offset)+len(p.positive.counts), int(p.negative.offset)+len(p.negative.counts)) > math.MaxInt32 {
		return errors.New("the index of a bucket is out of range")
	}
	h.Schema, h.ZeroThreshold, h.ZeroCount = min(p.scale, histogram.ExponentialSchemaMax), zeroThreshold, p.zeroCount
	// Each step down in scale joins pairs of buckets. Prometheus's numbers are one above OpenTelemetry's.
	indexIn := func(b *buckets) func(int) int32 {
		return func(i int) int32 { return (b.offset+int32(i))>>(p.scale-h.Schema) + 1 }
	}
	h.PositiveSpans, h.PositiveBuckets = appendSparse(h.PositiveSpans, h.PositiveBuckets, p.positive.counts, indexIn(&p.positive))
	h.NegativeSpans, h.NegativeBuckets = appendSparse(h.NegativeSpans, h.NegativeBuckets, p.negative.counts, indexIn(&p.negative))
	return h.Validate()
}

// appendSparse lays out counts as spans, and as differences from one bucket to the next.
// Counts with the same index are added up, and empty buckets left out.
func appendSparse(spans []histogram.Span, deltas []int64, counts []uint64, indexOf func(int) int32) ([]histogram.Span, []int64) {
	var next int32
	var last int64
	for i, count := range counts {
		index := indexOf(i)
		switch {
		case count == 0:
			continue
		case len(spans) > 0 && index < next:
			deltas[len(deltas)-1] += int64(count)
			last += int64(count)
			continue
		case len(spans) == 0 || index > next:
			spans = append(spans, histogram.Span{Offset: index - next})
		}
		spans[len(spans)-1].Length++
		deltas, last, next = append(deltas, int64(count)-last), int64(count), index+1
	}
	return spans, deltas
}
