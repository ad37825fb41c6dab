package otlp

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
)

var noon = time.Date(2026, 6, 1, 12, 0, 0, 0, time.UTC)

// dice makes random exports that Prometheus takes whole. Its words are chosen to
// collide with each other, and with the labels that a translation adds.
type dice struct{ *rand.Rand }

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d dice) chance(in int) bool { return d.IntN(in) == 0 }

var keys = []string{
	"http.route", "http_route", "http/route", "user.id", "job", "instance", "le", "quantile", "__name__", "..name..", "Zone", "_private",
	"__reserved__", "a..b", "a__b", "9lives", "größe", "otel_scope_name", "otel.scope.version", "version", "name", "trace_id", "span_id",
	"service.name", "service.namespace", "service.instance.id", "k8s.pod.name", strings.Repeat("long.", 30),
}

func (d dice) attributes(m pcommon.Map, most int) {
	for range d.IntN(most + 1) {
		d.value(m.PutEmpty(oneOf(d, keys...)), 0)
	}
}

func (d dice) value(v pcommon.Value, depth int) {
	switch d.IntN(16) {
	case 0:
		v.SetInt(oneOf[int64](d, 0, -1, 200, math.MaxInt64))
	case 1:
		v.SetBool(d.chance(2))
	case 2:
		v.SetDouble(d.float())
	case 3:
		v.SetEmptyBytes().FromRaw(oneOf(d, nil, []byte{0, 255, 7}))
	case 4:
		for array, n := v.SetEmptySlice(), d.IntN(4-depth); n > 0; n-- {
			d.value(array.AppendEmpty(), depth+1)
		}
	case 5:
		for object, n := v.SetEmptyMap(), d.IntN(4-depth); n > 0; n-- {
			d.value(object.PutEmpty(oneOf(d, keys...)), depth+1)
		}
	case 6:
	default:
		v.SetStr(oneOf(d, "", "a", "b", "/cart/<id>?x&y", "日本", "\"\n\x00", strings.Repeat("v", 90+d.IntN(50)), strings.Repeat("é", 9000)))
	}
}

func (d dice) float() float64 {
	return oneOf(d, 0, 1, -2.5, 1e-7, 1e21, 123456789.125, math.NaN(), math.Inf(1), math.Inf(-1), d.NormFloat64(), d.ExpFloat64())
}

func (d dice) time() pcommon.Timestamp {
	return pcommon.NewTimestampFromTime(noon.Add(oneOf(d, 0, 0, 150*time.Second, time.Duration(d.Int64N(int64(12*time.Minute))))))
}

func (d dice) export() pmetric.Metrics {
	export := pmetric.NewMetrics()
	for range d.IntN(4) {
		resource := export.ResourceMetrics().AppendEmpty()
		if d.chance(4) {
			export.ResourceMetrics().At(0).Resource().CopyTo(resource.Resource())
		} else {
			for _, key := range []string{serviceName, serviceNamespace, serviceInstance} {
				if !d.chance(3) {
					d.value(resource.Resource().Attributes().PutEmpty(key), 0)
				}
			}
			d.attributes(resource.Resource().Attributes(), 4)
		}
		for range d.IntN(3) {
			scope := resource.ScopeMetrics().AppendEmpty()
			scope.SetSchemaUrl(oneOf(d, "", "https://example.com/1.0"))
			scope.Scope().SetName(oneOf(d, "", "net/http"))
			scope.Scope().SetVersion(oneOf(d, "", "1.2"))
			d.attributes(scope.Scope().Attributes(), 3)
			for range d.IntN(5) {
				d.metric(scope.Metrics().AppendEmpty())
			}
		}
	}
	return export
}

type anyPoint interface {
	Attributes() pcommon.Map
	SetTimestamp(pcommon.Timestamp)
	SetStartTimestamp(pcommon.Timestamp)
	SetFlags(pmetric.DataPointFlags)
}

// points sometimes repeats the keys of a point in the next, as most senders always do.
func points[P anyPoint](d dice, add func() P, fill func(P)) {
	before := pcommon.NewMap()
	for range d.IntN(5) {
		p := add()
		if d.chance(2) {
			d.attributes(p.Attributes(), 6)
		} else {
			for key := range before.All() {
				d.value(p.Attributes().PutEmpty(key), 0)
			}
		}
		before = p.Attributes()
		p.SetTimestamp(d.time())
		p.SetStartTimestamp(oneOf(d, 0, d.time()))
		p.SetFlags(pmetric.DefaultDataPointFlags.WithNoRecordedValue(d.chance(8)))
		fill(p)
	}
}

func (d dice) metric(m pmetric.Metric) {
	m.SetName(oneOf(d, "http.server.duration", "requests_total", "total.bytes", "2xx", "a..b__c", "größe", "cpu:ratio", "up"))
	m.SetUnit(oneOf(d, "", "s", "ms", "By", "1", "{request}", "By/s", "%", "µs"))
	m.SetDescription(oneOf(d, "", "What it measures."))
	temporality := oneOf(d, pmetric.AggregationTemporalityCumulative, pmetric.AggregationTemporalityDelta)
	switch d.IntN(5) {
	case 0:
		points(d, m.SetEmptyGauge().DataPoints().AppendEmpty, d.number)
	case 1:
		m.SetEmptySum().SetAggregationTemporality(temporality)
		m.Sum().SetIsMonotonic(d.chance(2))
		points(d, m.Sum().DataPoints().AppendEmpty, d.number)
	case 2:
		m.SetEmptyHistogram().SetAggregationTemporality(temporality)
		points(d, m.Histogram().DataPoints().AppendEmpty, d.histogram)
	case 3:
		m.SetEmptyExponentialHistogram().SetAggregationTemporality(temporality)
		points(d, m.ExponentialHistogram().DataPoints().AppendEmpty, d.exponential)
	default:
		points(d, m.SetEmptySummary().DataPoints().AppendEmpty, d.summary)
	}
}

func (d dice) number(p pmetric.NumberDataPoint) {
	if d.chance(2) {
		p.SetDoubleValue(d.float())
	} else if !d.chance(8) {
		p.SetIntValue(d.Int64N(2000) - 1000)
	}
	d.exemplars(p.Exemplars())
}

func (d dice) counts(n int) (counts []uint64, total uint64) {
	for range n {
		counts = append(counts, oneOf(d, 0, 0, d.Uint64N(1000)))
		total += counts[len(counts)-1]
	}
	return counts, total
}

func (d dice) histogram(p pmetric.HistogramDataPoint) {
	bounds := slices.DeleteFunc([]float64{-1, 0, 1e-9, 0.25, 1, 2.5, 1e22, math.Inf(1)}, func(b float64) bool {
		return d.chance(2) || b > 1e22 && !d.chance(4)
	})
	counts, total := d.counts(oneOf(d, len(bounds)+1, len(bounds)+1, len(bounds)+1, d.IntN(len(bounds)+1)))
	p.ExplicitBounds().FromRaw(bounds)
	p.BucketCounts().FromRaw(counts)
	p.SetCount(total)
	if !d.chance(4) {
		p.SetSum(d.float())
	}
	d.exemplars(p.Exemplars())
}

func (d dice) exponential(p pmetric.ExponentialHistogramDataPoint) {
	p.SetScale(oneOf[int32](d, -4, 0, 3, 8, 9, 11, 20))
	p.SetZeroCount(d.Uint64N(3))
	p.SetZeroThreshold(oneOf(d, 0, 0.001))
	p.SetCount(p.ZeroCount())
	for _, side := range []pmetric.ExponentialHistogramDataPointBuckets{p.Positive(), p.Negative()} {
		counts, total := d.counts(oneOf(d, 0, d.IntN(40)))
		side.SetOffset(d.Int32N(60) - 30)
		side.BucketCounts().FromRaw(counts)
		p.SetCount(p.Count() + total)
	}
	if !d.chance(4) {
		p.SetSum(d.float())
	}
	d.exemplars(p.Exemplars())
}

func (d dice) summary(p pmetric.SummaryDataPoint) {
	p.SetCount(d.Uint64N(100))
	p.SetSum(d.float())
	for _, rank := range []float64{0, 0.5, 0.999, 1}[d.IntN(5):] {
		q := p.QuantileValues().AppendEmpty()
		q.SetQuantile(rank)
		q.SetValue(d.float())
	}
}

func (d dice) exemplars(es pmetric.ExemplarSlice) {
	for range oneOf(d, 0, 0, d.IntN(5)) {
		e := es.AppendEmpty()
		if e.SetDoubleValue(3 * d.NormFloat64()); d.chance(3) {
			e.SetIntValue(d.Int64N(4) - 1)
		}
		e.SetTimestamp(oneOf(d, 0, d.time(), d.time()))
		e.SetTraceID(pcommon.TraceID{3: byte(d.IntN(3))})
		e.SetSpanID(pcommon.SpanID{7: byte(d.IntN(3))})
		d.attributes(e.FilteredAttributes(), 3)
	}
}

func (d dice) configFile() string {
	lines := []string{"otlp:", "translation_strategy: " + string(oneOf(d, strategies...))}
	for _, line := range []string{
		oneOf(d, "promote_resource_attributes: [k8s.pod.name, ' job ', http.route, http_route, service.name, le, __name__]",
			"promote_all_resource_attributes: true", "promote_all_resource_attributes: true\n  ignore_resource_attributes: [user.id, job]"),
		"keep_identifying_resource_attributes: true",
		"convert_histograms_to_nhcb: true",
		"promote_scope_metadata: true",
		"label_name_underscore_sanitization: false",
		"label_name_preserve_multiple_underscores: false",
	} {
		if d.chance(2) {
			lines = append(lines, line)
		}
	}
	return oneOf(d, "", strings.Join(lines, "\n  "), strings.Join(lines, "\n  "))
}
