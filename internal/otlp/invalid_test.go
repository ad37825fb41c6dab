package otlp

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/prometheus/prometheus/prompb"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pmetric/pmetricotlp"
	"google.golang.org/protobuf/encoding/protowire"
)

var atNoon = pcommon.NewTimestampFromTime(noon)

// between returns an export with the metric that fill makes, between two sound ones.
func between(fill func(m pmetric.Metric)) pmetric.Metrics {
	export := pmetric.NewMetrics()
	metrics := export.ResourceMetrics().AppendEmpty().ScopeMetrics().AppendEmpty().Metrics()
	for _, name := range []string{"before", "odd", "after"} {
		m := metrics.AppendEmpty()
		m.SetName(name)
		m.SetEmptyGauge().DataPoints().AppendEmpty().SetTimestamp(atNoon)
	}
	fill(metrics.At(1))
	return export
}

func attributesOf(m pmetric.Metric) pcommon.Map { return m.Gauge().DataPoints().At(0).Attributes() }

func histogramIn(m pmetric.Metric, buckets int) pmetric.HistogramDataPoint {
	m.SetEmptyHistogram().SetAggregationTemporality(pmetric.AggregationTemporalityCumulative)
	p := m.Histogram().DataPoints().AppendEmpty()
	p.SetTimestamp(atNoon)
	for i := range buckets {
		p.ExplicitBounds().Append(float64(i))
		p.BucketCounts().Append(0)
	}
	return p
}

func exponentialIn(m pmetric.Metric) pmetric.ExponentialHistogramDataPoint {
	m.SetEmptyExponentialHistogram().SetAggregationTemporality(pmetric.AggregationTemporalityDelta)
	p := m.ExponentialHistogram().DataPoints().AppendEmpty()
	p.SetTimestamp(atNoon)
	return p
}

func TestAnInvalidPointIsRejectedAlone(t *testing.T) {
	for says, fill := range map[string]func(pmetric.Metric){
		"empty name":           func(m pmetric.Metric) { m.SetName("") },
		"more than 4096 bytes": func(m pmetric.Metric) { m.SetName(strings.Repeat("n", 5000)) },
		"temporality":          func(m pmetric.Metric) { m.SetEmptySum().DataPoints().AppendEmpty().SetTimestamp(atNoon) },
		"no time_unix_nano":    func(m pmetric.Metric) { m.Gauge().DataPoints().At(0).SetTimestamp(0) },
		"label name is empty":  func(m pmetric.Metric) { attributesOf(m).PutStr("", "secret") },
		"invalid name":         func(m pmetric.Metric) { attributesOf(m).PutStr("..", "secret") },
		`"user" is not valid`:  func(m pmetric.Metric) { attributesOf(m).PutStr("user", "secret\xff") },
		"would take more":      func(m pmetric.Metric) { attributesOf(m).PutStr("user", strings.Repeat("secret", 100_000)) },
		"not strings":          func(m pmetric.Metric) { attributesOf(m).PutEmptyBytes("user").FromRaw(make([]byte, 300_000)) },
		"16384 buckets":        func(m pmetric.Metric) { histogramIn(m, 20_000) },
		"scale is -5":          func(m pmetric.Metric) { exponentialIn(m).SetScale(-5) },
		"observations":         func(m pmetric.Metric) { exponentialIn(m).SetCount(7) },
		"out of range": func(m pmetric.Metric) {
			side := exponentialIn(m).Positive()
			side.SetOffset(math.MaxInt32)
			side.BucketCounts().Append(0)
		},
		"1024 attributes": func(m pmetric.Metric) {
			for i := range 1100 {
				attributesOf(m).PutInt(fmt.Sprint("key", i), 1)
			}
		},
	} {
		t.Run(says, func(t *testing.T) {
			got, err := translate(t, NewTranslator(DefaultConfig()), protobufOf(between(fill)), 1<<20)
			if err != nil || got.Points != 1 || len(got.lines) != 2 || !strings.Contains(got.Reason, says) || strings.Contains(got.Reason, "secret") {
				t.Errorf("got %v, %+v, and %d samples", err, got.Rejected, len(got.lines))
			}
		})
	}
}

func TestAnInvalidResourceAttributeCostsOnlyTargetInfo(t *testing.T) {
	export := between(func(pmetric.Metric) {})
	resource := export.ResourceMetrics().At(0).Resource().Attributes()
	resource.PutStr(serviceName, "shop")
	resource.PutStr("host.name", "\xff")
	got, err := translate(t, NewTranslator(DefaultConfig()), protobufOf(export), 1<<20)
	if err != nil || got.Points != 0 || len(got.lines) != 3 || !strings.Contains(got.Reason, "target_info") {
		t.Errorf("got %v, %+v, and %q", err, got.Rejected, got.lines)
	}
}

func TestAClockAt1970MakesNoFloodOfTargetInfo(t *testing.T) {
	export := between(func(m pmetric.Metric) { m.Gauge().DataPoints().At(0).SetTimestamp(pcommon.Timestamp(time.Hour)) })
	_ = export.ResourceMetrics().At(0).Resource().Attributes().FromRaw(map[string]any{serviceName: "shop", "host.name": "a"})
	got := must(translate(t, NewTranslator(DefaultConfig()), protobufOf(export), 1<<20))
	if last := got.lines[len(got.lines)-1]; len(got.lines) != 3+maxTargetSamples+1 || !strings.Contains(last, fmt.Sprint("@", noon.UnixMilli())) {
		t.Errorf("got %d samples, and last %s", len(got.lines), last)
	}
}

func TestALargeExportMakesSeveralWritesEachWithItsMetadata(t *testing.T) {
	export := protobufOf(between(func(m pmetric.Metric) {
		m.SetDescription("How long it took.")
		m.SetUnit("ms")
		histogramIn(m, 1000)
	}))
	translator := NewTranslator(DefaultConfig())
	whole, split := must(translate(t, translator, export, 1<<20)), must(translate(t, translator, export, 8<<10))
	if len(whole.writes) != 1 || len(split.writes) < 8 || !slices.Equal(whole.lines, split.lines) {
		t.Fatalf("%d samples in %d writes, and %d in %d", len(whole.lines), len(whole.writes), len(split.lines), len(split.writes))
	}
	want := []prompb.MetricMetadata{{Type: prompb.MetricMetadata_HISTOGRAM, MetricFamilyName: "odd_milliseconds", Help: "How long it took.", Unit: "milliseconds"}}
	if got := split.writes[3].Metadata; !reflect.DeepEqual(got, want) || len(whole.writes[0].Metadata) != 3 {
		t.Errorf("got %v, and in one write %v", got, whole.writes[0].Metadata)
	}
}

// No library writes an export like this, but protobuf allows all of it.
func TestFieldsMayComeInAnyOrderAndUnpacked(t *testing.T) {
	field := func(number protowire.Number, content ...[]byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(content...))
	}
	fixed := func(number protowire.Number, bits uint64) []byte {
		return protowire.AppendFixed64(protowire.AppendTag(nil, number, protowire.Fixed64Type), bits)
	}
	attribute := func(number protowire.Number, key, value string) []byte {
		return field(number, field(attributeValue, field(valueString, []byte(value))), field(attributeKey, []byte(key)))
	}
	point := field(dataPoints, attribute(histogramAttributes, "b", "2"), fixed(histogramCounts, 3), fixed(histogramBounds, math.Float64bits(0.5)),
		fixed(99, 0), fixed(histogramCounts, 4), attribute(histogramAttributes, "a", "1"), fixed(pointCount, 7), fixed(pointTime, uint64(atNoon)))
	metric := field(scopeMetricsMetrics,
		field(metricHistogram, appendNumber(nil, dataTemporality, temporalityCumulative), point), field(metricName, []byte("size")))
	body := field(exportResources, field(resourceMetricsLibraries, metric),
		field(resourceMetricsResource, attribute(resourceAttributes, serviceName, "shop")),
		field(resourceMetricsResource, attribute(resourceAttributes, serviceInstance, "one")))

	request := pmetricotlp.NewExportRequest()
	if err := request.UnmarshalProto(body); err != nil {
		t.Fatal(err)
	}
	got, want := must(translate(t, NewTranslator(DefaultConfig()), body, 1<<20)), prometheusTranslates(t, "", request.Metrics())
	if len(got.lines) != 3 || !slices.Equal(got.lines, want.lines) {
		t.Errorf("got %q, want %q", got.lines, want.lines)
	}
}

func TestBoundsWhatAnExportMakes(t *testing.T) {
	export := protobufOf(between(func(m pmetric.Metric) {
		histogramIn(m, 10_000).Attributes().PutStr("long", strings.Repeat("v", 100_000))
	}))
	written := 0
	_, err := NewTranslator(DefaultConfig()).Translate(export, Sink{Buffer: make([]byte, 1<<20), MaxBytes: 8 << 20, Flush: func(w Write) error {
		written += len(w.Body)
		return nil
	}})
	if _, ok := errors.AsType[*ExpansionError](err); !ok || written > 8<<20 {
		t.Errorf("got %v after %d bytes", err, written)
	}
}

func TestNestingIsBounded(t *testing.T) {
	nested := func(depth int) []byte {
		return []byte(`{"resourceMetrics":[{"resource":{"attributes":[{"key":"deep","value":` +
			strings.Repeat(`{"arrayValue":{"values":[`, depth) + "{}" + strings.Repeat("]}}", depth) + "}]}}]}")
	}
	for depth, says := range map[int]string{30: "<nil>", 40: "more than 32 deep", 3000: "more than 32 deep", 500_000: "exceeded max depth"} {
		export, err := FromJSON(nested(depth))
		if err == nil {
			_, err = translate(t, NewTranslator(DefaultConfig()), export, 1<<20)
		}
		if !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("at depth %d got %v", depth, err)
		}
	}
}

func TestJSONErrorsQuoteNoValue(t *testing.T) {
	attribute := func(value string) string {
		return `{"resourceMetrics":[{"resource":{"attributes":[{"key":"user","value":` + value + `}]}}]}`
	}
	for _, body := range []string{
		"", "[]", "{} secret", attribute(`{"stringValue":"secret"`), attribute(`{"intValue":"secret"}`),
		attribute(`{"stringValue":["secret"]}`), attribute(`{"doubleValue":"a \"secret\""}`), attribute(`{"bytesValue":"secret!"}`),
	} {
		if _, err := FromJSON([]byte(body)); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v", body, err)
		}
	}
}

func TestDecompress(t *testing.T) {
	plain := bytes.Repeat([]byte("0123456789"), 50_000)
	var twoMembers, streamed bytes.Buffer
	for half := range slices.Chunk(plain, len(plain)/2) {
		w := gzip.NewWriter(&twoMembers)
		_, _ = w.Write(half)
		_ = w.Close()
	}
	w := must(zstd.NewWriter(&streamed))
	_, _ = w.Write(plain)
	_ = w.Close()
	for c, body := range map[Compression][]byte{Gzip: twoMembers.Bytes(), Zstd: streamed.Bytes()} {
		if got, err := c.Decompress(make([]byte, len(plain)), body); err != nil || !bytes.Equal(got, plain) {
			t.Errorf("%s: got %d bytes, %v", c, len(got), err)
		}
		for _, room := range []int{0, 1000, len(plain) - 1} {
			if _, err := c.Decompress(make([]byte, room), body); !errors.Is(err, ErrNoRoom) {
				t.Errorf("%s in %d bytes: %v", c, room, err)
			}
		}
		if _, err := c.Decompress(make([]byte, 2*len(plain)), body[:len(body)-2]); err == nil || errors.Is(err, ErrNoRoom) {
			t.Errorf("%s, cut short: %v", c, err)
		}
	}
}

func TestConfigFile(t *testing.T) {
	want := DefaultConfig()
	want.Promote = []string{"k8s.pod.name"}
	for _, content := range []string{
		"promote_resource_attributes: [k8s.pod.name]",
		"\ufeff---\r\notlp:\r\n\r\n  promote_resource_attributes:\r\n    - k8s.pod.name\r\n---\r\n",
	} {
		if got, err := loadConfig(t, content); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v", content, got, err)
		}
	}
	for content, says := range map[string]string{
		"\npromote_resource_attribute: [a]":     "otlp.yaml:2: unknown key promote_resource_attribute",
		"promote_resource_attributes: a":        "otlp.yaml:1: this value is of the wrong kind",
		"translation_strategy: notranslation":   "NoTranslation",
		"ignore_resource_attributes: [a]":       "needs promote_all",
		"promote_resource_attributes: [a, a]":   `"a" twice`,
		"promote_resource_attributes: [' ']":    "empty name",
		"{}\n---\npromote_scope_metadata: true": "more than one YAML document",

		"promote_all_resource_attributes: true\npromote_resource_attributes: [a]": "not both",
	} {
		if _, err := loadConfig(t, content); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q: got %v", content, err)
		}
	}
}

// FuzzTranslate checks that any body makes an error or valid series, and that
// what the collector's reader writes anew makes the same series.
func FuzzTranslate(f *testing.F) {
	for seed := range uint64(60) {
		if body := protobufOf(dice{rand.New(rand.NewPCG(seed, 1))}.export()); len(body) < 4<<10 {
			f.Add(body, byte(seed))
		}
	}
	var translators []*Translator
	for _, file := range []string{"", "{translation_strategy: NoTranslation, promote_all_resource_attributes: true, promote_scope_metadata: true, convert_histograms_to_nhcb: true}"} {
		translators = append(translators, NewTranslator(must(loadConfig(f, file))))
	}
	f.Fuzz(func(t *testing.T, body []byte, choice byte) {
		translator := translators[int(choice)%len(translators)]
		got, err := translate(t, translator, body, 16<<10)
		if err != nil {
			return
		}
		export, err := new(pmetric.ProtoUnmarshaler).UnmarshalMetrics(body)
		if err != nil || export.DataPointCount() == 0 {
			return
		}
		again, err := translate(t, translator, protobufOf(export), 16<<10)
		// Of a packed field that comes twice, that reader keeps only the last. Protobuf says to join them.
		differs := got.Points != again.Points || len(got.lines) != len(again.lines)
		if err != nil || differs && !hasPackedFields(export) {
			t.Fatalf("%+v and %q, but written anew %v, %+v and %q", got.Rejected, got.lines, err, again.Rejected, again.lines)
		}
	})
}

func hasPackedFields(export pmetric.Metrics) bool {
	for _, resource := range export.ResourceMetrics().All() {
		for _, scope := range resource.ScopeMetrics().All() {
			for _, m := range scope.Metrics().All() {
				if m.Type() == pmetric.MetricTypeHistogram || m.Type() == pmetric.MetricTypeExponentialHistogram {
					return true
				}
			}
		}
	}
	return false
}
