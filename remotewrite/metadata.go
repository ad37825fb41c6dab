package remotewrite

import (
	"iter"
	"slices"
	"strings"

	"github.com/prometheus/common/model"
)

// metricTypes lists the types by their number, which is the same in both versions.
var metricTypes = []model.MetricType{
	model.MetricTypeUnknown, model.MetricTypeCounter, model.MetricTypeGauge, model.MetricTypeHistogram,
	model.MetricTypeGaugeHistogram, model.MetricTypeSummary, model.MetricTypeInfo, model.MetricTypeStateset,
}

func typeOf(number uint32) model.MetricType {
	if int(number) >= len(metricTypes) {
		return model.MetricTypeUnknown
	}
	return metricTypes[number]
}

func numberOf(t model.MetricType) uint32 { return uint32(max(0, slices.Index(metricTypes, t))) }

// Metadata yields the name and type of each family in the metadata list of a 1.0
// request. In 2.0, use [Request.Type].
func (r *Request) Metadata() iter.Seq2[string, model.MetricType] {
	return func(yield func(string, model.MetricType) bool) {
		f := fields{rest: r.data}
		for r.hasMetadata && f.next() {
			if f.number == v1RequestMetadata && !yield(parseV1Metadata(f.bytes)) {
				return
			}
		}
	}
}

func parseV1Metadata(message string) (family string, _ model.MetricType) {
	var number uint32
	f := fields{rest: message}
	for f.next() {
		switch f.number {
		case metadataType:
			number = uint32(f.value)
		case v1MetadataFamily:
			family = f.bytes
		}
	}
	return family, typeOf(number)
}

// Type returns the type that entry i of a 2.0 request states, and else unknown.
func (r *Request) Type(i int) model.MetricType {
	if r.Version == V1 {
		return model.MetricTypeUnknown
	}
	return typeOf(r.inlineMetadata(&r.Entries[i]).typeNumber)
}

// inlineMetadata is what a 2.0 entry says of its metric.
type inlineMetadata struct{ typeNumber, helpRef, unitRef uint32 }

func (r *Request) inlineMetadata(e *Entry) (m inlineMetadata) {
	f := fields{rest: r.dataFields(e)}
	for f.next() {
		if f.number != v2SeriesMetadata {
			continue
		}
		inner := fields{rest: f.bytes}
		for inner.next() {
			switch inner.number {
			case metadataType:
				m.typeNumber = uint32(inner.value)
			case v2MetadataHelp:
				m.helpRef = uint32(inner.value)
			case v2MetadataUnit:
				m.unitRef = uint32(inner.value)
			}
		}
	}
	return m
}

// familyOf returns the name under which 1.0 lists the metadata of a metric.
func familyOf(metric string, t model.MetricType) string {
	if t == model.MetricTypeHistogram || t == model.MetricTypeGaugeHistogram || t == model.MetricTypeSummary {
		for _, suffix := range []string{"_bucket", "_sum", "_count", "_gsum", "_gcount"} {
			if family, ok := strings.CutSuffix(metric, suffix); ok {
				return family
			}
		}
	}
	return metric
}
