package remotewrite

import (
	"fmt"
	"math"

	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/model/value"
	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/series"
)

// readPoint reads the value and timestamp of a sample, exemplar or histogram.
func readPoint(message string, valueField, timestampField uint32) (s series.Sample) {
	f := fields{rest: message}
	for f.next() {
		switch f.number {
		case valueField:
			s.Value = math.Float64frombits(f.value)
		case timestampField:
			s.Timestamp = int64(f.value)
		}
	}
	return s
}

// readPlainSample reads a field whose size is from [plainSampleSize].
func readPlainSample(field string) (s series.Sample) {
	const valueAt = 3
	// The timestamp is the last six bytes, with seven bits in each. Join them in pairs, and then the pairs.
	t := load64(field[len(field)-8:]) >> 16
	t = (t & 0x007f_007f_007f) | (t&0x7f00_7f00_7f00)>>1
	s.Timestamp = int64((t & 0x3fff) | (t>>16&0x3fff)<<14 | (t>>32)<<28)
	if field[valueAt-1] == sampleValue<<3|wireFixed64 {
		s.Value = math.Float64frombits(load64(field[valueAt:]))
	}
	return s
}

// Samples appends the float samples of entry i.
func (m *message) Samples(dst []series.Sample, i int) []series.Sample {
	if s, ok := m.soleSample(i); ok {
		return append(dst, s)
	}
	m.eachPoint(i, false, func(s series.Sample) { dst = append(dst, s) })
	return dst
}

// Last returns the last float sample of entry i, if it has one.
func (m *message) Last(i int) (last series.Sample, ok bool) {
	if last, ok = m.soleSample(i); !ok {
		m.eachPoint(i, false, func(s series.Sample) { last, ok = s, true })
	}
	return last, ok
}

// StartTimestamp returns that of the first sample or histogram of a delta, or zero.
// A delta has it in the field of 2.0, in either version.
func (m *message) StartTimestamp(i int) int64 {
	f := fields{rest: m.dataFields(&m.locations[i])}
	for m.entries[i].Delta && f.next() {
		switch f.number {
		case seriesSamples:
			return readPoint(f.bytes, sampleValue, sampleStart).Timestamp
		case m.version.histogramsField():
			return readPoint(f.bytes, histogramSum, histogramStart).Timestamp
		}
	}
	return 0
}

// soleSample is the short way to what nearly every entry holds: one plain sample.
func (m *message) soleSample(i int) (series.Sample, bool) {
	if e := &m.entries[i]; e.Samples == 1 && e.Histograms == 0 {
		data := m.dataFields(&m.locations[i])
		if size := plainSampleSize(data); size > 0 {
			return readPlainSample(data[:size]), true
		}
	}
	return series.Sample{}, false
}

// eachPoint visits the samples of entry i, and if asked the sums of its histograms.
func (m *message) eachPoint(i int, histograms bool, visit func(series.Sample)) {
	for rest := m.dataFields(&m.locations[i]); rest != ""; {
		if size := plainSampleSize(rest); size > 0 {
			visit(readPlainSample(rest[:size]))
			rest = rest[size:]
			continue
		}
		f := fields{rest: rest}
		switch {
		case !f.next():
			return
		case f.number == seriesSamples:
			visit(readPoint(f.bytes, sampleValue, sampleTimestamp))
		case histograms && f.number == m.version.histogramsField():
			visit(readPoint(f.bytes, histogramSum, histogramTimestamp))
		}
		rest = f.rest
	}
}

// Timestamp returns the time of the newest sample or histogram of entry i, or
// zero if it has none.
func (m *message) Timestamp(i int) int64 {
	if s, ok := m.soleSample(i); ok {
		return s.Timestamp
	}
	if e := &m.entries[i]; e.Samples+e.Histograms == 0 {
		return 0
	}
	newest := int64(math.MinInt64)
	m.eachPoint(i, true, func(s series.Sample) { newest = max(newest, s.Timestamp) })
	return newest
}

// OnlyStale reports whether entry i has samples or histograms, and all are stale markers.
func (m *message) OnlyStale(i int) bool {
	if s, ok := m.soleSample(i); ok {
		return value.IsStaleNaN(s.Value)
	}
	e := &m.entries[i]
	stale := e.Samples+e.Histograms > 0
	m.eachPoint(i, true, func(s series.Sample) { stale = stale && value.IsStaleNaN(s.Value) })
	return stale
}

const (
	// maxHistogramBytes bounds what one call of Histograms reads, since a byte on
	// the wire can become twenty in memory.
	maxHistogramBytes = 4 << 20
	// emptyHistogramBytes is what each histogram counts for, on top of its size.
	emptyHistogramBytes = 32
)

// Histograms appends the native histograms of entry i, which borrow nothing. If
// one is invalid it returns dst as it was, and an error.
func (m *message) Histograms(dst []series.Histogram, i int) ([]series.Histogram, error) {
	e, at := &m.entries[i], &m.locations[i]
	if e.Histograms == 0 {
		return dst, nil
	}
	if size := len(m.dataFields(at)) + int(e.Histograms)*emptyHistogramBytes; size > maxHistogramBytes {
		return dst, fmt.Errorf("the histograms of one series take %d bytes, and the fixed limit is %d", size, maxHistogramBytes)
	}
	out := dst
	f := fields{rest: m.dataFields(at)}
	for f.next() {
		if f.number == m.version.histogramsField() {
			h, err := parseHistogram(f.bytes)
			if err != nil {
				return dst, fmt.Errorf("invalid native histogram: %w", err)
			}
			out = append(out, h)
		}
	}
	return out, nil
}

func schemaOf(histogram string) (schema int32) {
	f := fields{rest: histogram}
	for f.next() {
		if f.number == histogramSchema {
			schema = int32(uint32(f.value)>>1) ^ -int32(f.value&1)
		}
	}
	return schema
}

// parseHistogram serves both versions, which number a histogram's fields alike.
func parseHistogram(message string) (series.Histogram, error) {
	var wire prompb.Histogram
	if err := wire.Unmarshal([]byte(message)); err != nil {
		return series.Histogram{}, err
	}
	h := wire.ToFloatHistogram()
	if value.IsStaleNaN(h.Sum) {
		return series.Histogram{Timestamp: wire.Timestamp, Value: &histogram.FloatHistogram{Sum: h.Sum}}, nil
	}
	// Prometheus takes finer buckets than it can store, and joins them.
	if h.Schema > histogram.ExponentialSchemaMax && histogram.IsExponentialSchemaReserved(h.Schema) {
		if err := h.ReduceResolution(histogram.ExponentialSchemaMax); err != nil {
			return series.Histogram{}, err
		}
	}
	return series.Histogram{Timestamp: wire.Timestamp, Value: h}, h.Validate()
}
