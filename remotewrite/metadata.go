package remotewrite

import (
	"iter"
	"slices"
	"strings"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/series"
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

// metadata is what a request says of a family.
type metadata struct {
	typeNumber uint32
	help, unit string
}

// Metadata yields the name and type of each family in the metadata list of a 1.0
// request. In 2.0, use Type.
func (m *message) Metadata() iter.Seq2[string, model.MetricType] {
	return func(yield func(string, model.MetricType) bool) {
		for family, d := range m.metadataList {
			if !yield(family, typeOf(d.typeNumber)) {
				return
			}
		}
	}
}

func (m *message) metadataList(yield func(family string, d metadata) bool) {
	f := fields{rest: m.data}
	for m.hasMetadata && f.next() {
		if f.number == v1RequestMetadata && !yield(parseV1Metadata(f.bytes)) {
			return
		}
	}
}

func parseV1Metadata(message string) (family string, d metadata) {
	f := fields{rest: message}
	for f.next() {
		switch f.number {
		case metadataType:
			d.typeNumber = uint32(f.value)
		case v1MetadataFamily:
			family = f.bytes
		case v1MetadataHelp:
			d.help = f.bytes
		case v1MetadataUnit:
			d.unit = f.bytes
		}
	}
	return family, d
}

// Type returns the type that was declared for entry i or that it states in 2.0, and else unknown.
func (m *message) Type(i int) model.MetricType {
	at := &m.locations[i]
	if m.version == V1 || at.declared != 0 {
		return typeOf(uint32(at.declared))
	}
	return typeOf(m.inlineMetadata(at).typeNumber)
}

// inlineMetadata is what a 2.0 entry says of its metric.
type inlineMetadata struct{ typeNumber, helpRef, unitRef uint32 }

func (d inlineMetadata) lastRef() int { return int(max(d.helpRef, d.unitRef)) }

// read takes in a message, whose fields override earlier ones, and reports whether it is well formed.
func (d *inlineMetadata) read(message string) bool {
	f := fields{rest: message}
	for f.next() {
		switch f.number {
		case metadataType:
			d.typeNumber = uint32(f.value)
		case v2MetadataHelp:
			d.helpRef = uint32(f.value)
		case v2MetadataUnit:
			d.unitRef = uint32(f.value)
		default:
			continue
		}
		if f.wire != wireVarint {
			return false
		}
	}
	return !f.malformed
}

func (m *message) inlineMetadata(at *location) (d inlineMetadata) {
	f := fields{rest: m.dataFields(at)}
	for f.next() {
		if f.number == v2SeriesMetadata {
			d.read(f.bytes)
		}
	}
	return d
}

// familyOf returns the name under which 1.0 lists the metadata of a metric.
func familyOf(metric string, t model.MetricType) string {
	if t == model.MetricTypeHistogram || t == model.MetricTypeGaugeHistogram || t == model.MetricTypeSummary {
		for _, suffix := range []string{series.BucketSuffix, series.SumSuffix, series.CountSuffix, "_gsum", "_gcount"} {
			if family, ok := strings.CutSuffix(metric, suffix); ok {
				return family
			}
		}
	}
	return metric
}
