// Package otlp turns OpenTelemetry's metrics into remote write, with the names,
// labels and values that Prometheus's own receiver gives them. It reads protobuf
// in place, and builds no objects.
package otlp

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/prometheus/common/model"
	"github.com/prometheus/otlptranslator"
	"github.com/prometheus/prometheus/model/histogram"
	"google.golang.org/protobuf/encoding/protowire"
)

// Fixed limits, all far above what an SDK sends.
const (
	maxLabels = 1024
	// maxItems bounds the buckets or quantiles of a point.
	maxItems     = 16 << 10
	maxExemplars = 256
	maxNameBytes = 4 << 10
	// maxDepth bounds the nesting of arrays and maps in an attribute.
	maxDepth = 32
	// maxRenderedBytes bounds the attributes of a point or resource that are not strings.
	maxRenderedBytes = 256 << 10
)

// Translator translates exports. It is safe for concurrent use.
type Translator struct {
	config Config
	names  *namer
	idle   sync.Pool
}

// NewTranslator returns a translator.
func NewTranslator(c Config) *Translator { return &Translator{config: c, names: newNamer(c)} }

// Rejected is what was left out of an export.
type Rejected struct {
	Points int
	// Reason is the first. It quotes no attribute's value, and without Points it is a warning.
	Reason string
}

// Sink takes the writes that an export makes.
type Sink struct {
	// Buffer is where they are made. None is larger than its capacity.
	Buffer []byte
	// MaxBytes bounds all of them together. Every bucket repeats all the labels,
	// so a small export can make a great deal.
	MaxBytes int
	// Flush takes a write, which is valid until it returns. Its error ends the translation.
	Flush func(Write) error
}

// ExpansionError says that an export makes more than [Sink.MaxBytes].
type ExpansionError struct{ Limit int }

func (e *ExpansionError) Error() string {
	return fmt.Sprintf("the export takes more than %d bytes as remote write", e.Limit)
}

// Translate reads an ExportMetricsServiceRequest in protobuf. An error is that of
// Flush, or says what is wrong with the export, and may come after some writes.
func (t *Translator) Translate(export []byte, to Sink) (Rejected, error) {
	tr, _ := t.idle.Get().(*translation)
	if tr == nil {
		tr = &translation{Translator: t, out: output{described: map[*family]struct{}{}}, targets: map[targetSample]struct{}{}}
	}
	tr.reader, tr.rejected, tr.spent, tr.maxBytes, tr.out.flush = reader{}, Rejected{}, 0, to.MaxBytes, to.Flush
	tr.out.reset(to.Buffer)
	clear(tr.targets)

	for m := tr.open("ExportMetricsServiceRequest", export); m.next(); {
		if m.number == exportResources {
			tr.resourceMetrics(m.bytes())
		}
	}
	if tr.err == nil {
		tr.err = tr.out.handOn()
	}
	rejected, err := tr.rejected, tr.err
	// Its working space points into the export, and would keep a large one alive.
	if tr.out.Body, tr.out.flush = nil, nil; len(export) <= maxPooledExport {
		t.idle.Put(tr)
	}
	return rejected, err
}

const maxPooledExport = 2 << 20

// translation is the working space for one export.
type translation struct {
	*Translator
	reader
	out      output
	rejected Rejected
	// spent counts the bytes of the series made so far, rejected ones included.
	spent, maxBytes int

	resource            attributes
	ofResource, ofScope shared
	scope               scope
	// earliest and latest span the resource's points, in nanoseconds.
	earliest, latest int64
	targets          map[targetSample]struct{}

	metric metric
	point  point
	labels labelSet
	native histogram.Histogram
}

func (t *translation) spend(bytes int) {
	if t.spent += bytes; t.spent > t.maxBytes {
		t.fail(&ExpansionError{t.maxBytes})
	}
}

// Fields may come in any order, so each level is read twice: for what it says of its children, and for them.
func (t *translation) resourceMetrics(data []byte) {
	t.resource.reset()
	scopes := protowire.Number(resourceMetricsLibraries)
	for m := t.open("ResourceMetrics", data); m.next(); {
		switch m.number {
		case resourceMetricsScopes:
			scopes = m.number
		case resourceMetricsResource:
			for resource := t.open("Resource", m.bytes()); resource.next(); {
				if resource.number == resourceAttributes {
					t.resource.add(&resource)
				}
			}
		}
	}
	t.ofResource.ofResource(&t.resource, &t.config, t.names)
	t.earliest, t.latest = math.MaxInt64, 0
	for m := t.open("ResourceMetrics", data); m.next(); {
		if m.number == scopes {
			t.scopeMetrics(m.bytes())
		}
	}
	if t.latest > 0 {
		if err := t.targetInfo(); err != nil && t.rejected.Reason == "" {
			t.rejected.Reason = "a resource gets no target_info: " + err.Error()
		}
	}
}

func (t *translation) scopeMetrics(data []byte) {
	labels := &t.ofResource
	if t.config.PromoteScope {
		if t.scope.read(&t.reader, data); t.scope.name != "" {
			labels = &t.ofScope
			labels.ofScope(&t.ofResource, &t.scope, t.names)
			t.spend(len(labels.shape))
		}
	}
	m := t.open("ScopeMetrics", data)
	for m.next() {
		if m.number == scopeMetricsMetrics {
			t.points(m.bytes(), labels)
		}
	}
}

func (s *scope) read(r *reader, scopeMetrics []byte) {
	s.name, s.version, s.schemaURL = "", "", ""
	s.reset()
	for parent := r.open("ScopeMetrics", scopeMetrics); parent.next(); {
		if parent.number == scopeMetricsSchemaURL {
			s.schemaURL = parent.text()
		}
		if parent.number != scopeMetricsScope {
			continue
		}
		for m := r.open("InstrumentationScope", parent.bytes()); m.next(); {
			switch m.number {
			case scopeName:
				s.name = m.text()
			case scopeVersion:
				s.version = m.text()
			case scopeAttributes:
				s.add(&m)
			}
		}
	}
}

// points translates the points of a Metric.
func (t *translation) points(data []byte, labels *shared) {
	metric := &t.metric
	metric.read(&t.reader, data, t.names)
	m := t.open("Metric data", metric.data)
	for m.next() {
		if m.number != dataPoints {
			continue
		}
		t.point.read(&t.reader, metric.kind, m.bytes())
		err := metric.invalid
		if err == nil {
			err = t.translatePoint(labels)
		}
		if err == nil {
			t.earliest, t.latest = min(t.earliest, t.point.nanoseconds), max(t.latest, t.point.nanoseconds)
		} else if t.rejected.Points++; t.rejected.Points == 1 {
			t.rejected.Reason = fmt.Sprintf("a point of the metric %.200q is invalid: %.500v", metric.otel.Name, err)
		}
	}
}

// metric is a Metric, but for its points.
type metric struct {
	description
	otel otlptranslator.Metric
	// kind is the field that data came from.
	kind    protowire.Number
	data    []byte
	invalid error
}

var errTemporality = errors.New("its aggregation temporality is neither cumulative nor delta")

func (mt *metric) read(r *reader, data []byte, names *namer) {
	*mt = metric{}
	m := r.open("Metric", data)
	for m.next() {
		switch m.number {
		case metricName:
			mt.otel.Name = m.text()
		case metricDescription:
			mt.help = m.text()
		case metricUnit:
			mt.otel.Unit = m.text()
		case metricGauge, metricSum, metricHistogram, metricExponential, metricSummary:
			mt.kind, mt.data = m.number, m.bytes()
		}
	}
	hasTemporality := mt.kind != metricGauge && mt.kind != metricSummary
	var temporality uint64
	var monotonic bool
	m = r.open("Metric data", mt.data)
	for hasTemporality && m.next() {
		if m.number == dataTemporality {
			temporality = m.varint()
		} else if m.number == dataIsMonotonic && mt.kind == metricSum {
			monotonic = m.varint() != 0
		}
	}
	if hasTemporality && temporality != temporalityCumulative && temporality != temporalityDelta {
		mt.invalid = errTemporality
		return
	}
	mt.delta = temporality == temporalityDelta
	mt.otel.Type, mt.typ = typesOf(mt.kind, monotonic)
	mt.family = names.family(mt.otel)
	mt.invalid = mt.family.invalid
}

// typesOf gives a delta the type of the cumulative series that it becomes.
func typesOf(kind protowire.Number, monotonic bool) (otlptranslator.MetricType, model.MetricType) {
	switch {
	case kind == metricGauge:
		return otlptranslator.MetricTypeGauge, model.MetricTypeGauge
	case kind == metricSum && monotonic:
		return otlptranslator.MetricTypeMonotonicCounter, model.MetricTypeCounter
	case kind == metricSum:
		return otlptranslator.MetricTypeNonMonotonicCounter, model.MetricTypeGauge
	case kind == metricHistogram:
		return otlptranslator.MetricTypeHistogram, model.MetricTypeHistogram
	case kind == metricExponential:
		return otlptranslator.MetricTypeExponentialHistogram, model.MetricTypeHistogram
	default:
		return otlptranslator.MetricTypeSummary, model.MetricTypeSummary
	}
}
