package load

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"math"
	"net/http"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/cardguard/cardguard/series"
)

// An otlpEncoder builds exports of cumulative sums. A target is a resource, and its other labels are attributes.
type otlpEncoder struct {
	job, instance, metric string
	// What is written so far of the export, and of the resource and the metric that are open.
	export, metrics, points []byte
	point                   []byte

	compressed bytes.Buffer
	gzip       *gzip.Writer
}

func (e *otlpEncoder) add(ls series.Labels, samples []sample) {
	const dataPoints, start, at, double, attributes = 1, 2, 3, 4, 7
	if job, instance := ls.Get("job"), ls.Get("instance"); job != e.job || instance != e.instance {
		e.endResource()
		e.job, e.instance = job, instance
	}
	if ls.Metric() != e.metric {
		e.endMetric()
		e.metric = ls.Metric()
	}
	fixed := func(b []byte, number protowire.Number, bits uint64) []byte {
		return binary.LittleEndian.AppendUint64(append(b, tag(number, protowire.Fixed64Type)), bits)
	}
	for _, s := range samples {
		const dayMs = 86_400_000
		b := fixed(e.point[:0], start, uint64(s.timestamp-s.timestamp%dayMs)*1e6)
		b = fixed(fixed(b, at, uint64(s.timestamp)*1e6), double, math.Float64bits(s.value))
		for _, l := range ls {
			if l.Name != series.NameLabel && l.Name != "job" && l.Name != "instance" {
				b = appendAttribute(b, attributes, l.Name, l.Value)
			}
		}
		e.points, e.point = appendField(e.points, dataPoints, b), b
	}
}

func (e *otlpEncoder) endMetric() {
	const metrics, name, sum, temporality, cumulative, monotonic = 2, 1, 7, 2, 2, 3
	if len(e.points) == 0 {
		return
	}
	e.points = append(e.points, tag(temporality, protowire.VarintType), cumulative)
	if isCounter(e.metric) {
		e.points = append(e.points, tag(monotonic, protowire.VarintType), 1)
	}
	e.point = appendField(appendField(e.point[:0], name, e.metric), sum, e.points)
	e.metrics, e.points = appendField(e.metrics, metrics, e.point), e.points[:0]
}

func (e *otlpEncoder) endResource() {
	const resourceMetrics, resource, scopeMetrics, attributes = 1, 1, 2, 1
	if e.endMetric(); len(e.metrics) == 0 {
		return
	}
	identity := appendAttribute(appendAttribute(nil, attributes, "service.name", e.job), attributes, "service.instance.id", e.instance)
	e.point = appendField(appendField(e.point[:0], resource, identity), scopeMetrics, e.metrics)
	e.export, e.metrics = appendField(e.export, resourceMetrics, e.point), e.metrics[:0]
}

// finish compresses as the Go SDK and the collector do.
func (e *otlpEncoder) finish() Request {
	e.endResource()
	if e.gzip == nil {
		e.gzip = gzip.NewWriter(nil)
	}
	e.compressed.Reset()
	e.gzip.Reset(&e.compressed)
	// Writing to a bytes.Buffer can't fail.
	_, _ = e.gzip.Write(e.export)
	_ = e.gzip.Close()
	return Request{Body: e.compressed.Bytes(), Header: http.Header{"Content-Type": {contentTypeV1}, "Content-Encoding": {"gzip"}}}
}

func (e *otlpEncoder) reset() {
	e.export, e.metrics, e.points = e.export[:0], e.metrics[:0], e.points[:0]
}

func appendAttribute(b []byte, number protowire.Number, key, value string) []byte {
	var keyValue, anyValue [256]byte
	return appendField(b, number, appendField(appendField(keyValue[:0], 1, key), 2, appendField(anyValue[:0], 1, value)))
}
