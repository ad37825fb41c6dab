package otlp

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/model/exemplar"
	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/prompb"
	"google.golang.org/protobuf/encoding/protowire"
)

// Write is a remote write 1.0 request, uncompressed. Every storage takes that version.
type Write struct {
	Body []byte
	// Runs has what 1.0 can't say of a series, for all of them in turn.
	Runs []Run
}

// Run is neighbouring series of one kind.
type Run struct {
	Series int
	Type   model.MetricType
	// Delta is true if each sample is the rise since the one before.
	Delta bool
}

// description is what the series of one metric have in common.
type description struct {
	*family
	help  string
	typ   model.MetricType
	delta bool
}

// output collects series, and hands them on whenever its buffer is full.
type output struct {
	Write
	flush func(Write) error
	// described holds the families that the write has metadata for.
	described     map[*family]struct{}
	lastDescribed *family
	// series is the one being made.
	series, metadata []byte
}

// maxHelpBytes is what Mimir keeps of a help text.
const maxHelpBytes = 1024

// room is how large a series may be, so that its metadata fits beside it.
func (o *output) room() int { return cap(o.Body) / 2 }

// start begins a series. Most time is spent here, so a usual label takes one store and one copy.
func (o *output) start(ls *labelSet) error {
	b, room := o.series[:0], o.room()
	// Each text stands between ASCII bytes, so a stretch of labels is checked at once. Only a long length is no text.
	stretch, valid := 0, true
	for i := range ls.slots {
		slot := &ls.slots[i]
		value, at := ls.value(slot), len(b)
		valueAt := at + labelOverhead + len(slot.name)
		switch end := valueAt + len(value); {
		case value == "":
		case end > room:
			o.series = b
			return o.tooLarge()
		case slot.head[0] != 0 && end-at-2 < utf8.RuneSelf && end+headBytes <= cap(b):
			*(*[headBytes]byte)(b[at : at+headBytes]) = slot.head
			b = b[:end]
			b[at+1], b[valueAt-1] = byte(end-at-2), byte(len(value))
			copy(b[valueAt:], value)
		default:
			valid = valid && utf8.Valid(b[stretch:]) && utf8.ValidString(slot.name) && utf8.ValidString(value)
			size := 2 + protowire.SizeBytes(len(slot.name)) + protowire.SizeBytes(len(value))
			b = protowire.AppendVarint(append(b, tag(seriesLabels, protowire.BytesType)), uint64(size))
			b = appendText(appendText(b, labelName, slot.name), labelValue, value)
			stretch = len(b)
		}
	}
	if o.series = b; valid && utf8.Valid(b[stretch:]) {
		return nil
	}
	at := slices.IndexFunc(ls.slots, func(s slot) bool { return ls.value(&s) != "" && !utf8.ValidString(s.name+"="+ls.value(&s)) })
	return fmt.Errorf("the label %.100q is not valid UTF-8", ls.slots[at].name)
}

func (o *output) tooLarge() error {
	return fmt.Errorf("one of its series would take more than %d bytes", o.room())
}

// sample and histogram leave out a start that is zero.
func (o *output) sample(start, timestamp int64, value float64) {
	b := o.series
	b = append(b, tag(seriesSamples, protowire.BytesType), 0, tag(sampleValue, protowire.Fixed64Type))
	b = appendNumber(binary.LittleEndian.AppendUint64(b, math.Float64bits(value)), sampleTimestamp, uint64(timestamp))
	if start != 0 {
		b = appendNumber(b, sampleStart, uint64(start))
	}
	b[len(o.series)+1] = byte(len(b) - len(o.series) - 2)
	o.series = b
}

func (o *output) histogram(start, timestamp int64, h *histogram.Histogram) {
	wire := prompb.FromIntHistogram(timestamp, h)
	message, _ := wire.Marshal() // It has no field that can fail.
	if start != 0 {
		message = protowire.AppendVarint(protowire.AppendTag(message, histogramStart, protowire.VarintType), uint64(start))
	}
	o.series = appendText(o.series, seriesHistograms, borrow(message))
}

// exemplars adds as many as there is room for.
func (o *output) exemplars(es []exemplar.Exemplar) {
	for _, e := range es {
		wire := prompb.Exemplar{Value: e.Value, Timestamp: e.Ts}
		e.Labels.Range(func(l labels.Label) { wire.Labels = append(wire.Labels, prompb.Label{Name: l.Name, Value: l.Value}) })
		message, _ := wire.Marshal() // It has no field that can fail.
		if len(o.series)+len(message) < o.room() {
			o.series = appendText(o.series, seriesExemplars, borrow(message))
		}
	}
}

// isFull reports whether the write must be handed on before the series is added.
func (o *output) isFull(d *description) bool {
	const heads = 32
	size := heads + len(o.series)
	if d.family != o.lastDescribed || len(o.Body) == 0 {
		size += len(d.name) + len(d.unit) + min(len(d.help), maxHelpBytes)
	}
	return len(o.Body)+size > cap(o.Body)
}

// finish adds the series to the write.
func (o *output) finish(d *description) {
	if d.family != o.lastDescribed {
		o.describe(d)
	}
	o.Body = appendText(o.Body, writeSeries, borrow(o.series))
	if last := len(o.Runs) - 1; last >= 0 && o.Runs[last].Type == d.typ && o.Runs[last].Delta == d.delta {
		o.Runs[last].Series++
	} else {
		o.Runs = append(o.Runs, Run{1, d.typ, d.delta})
	}
}

var typeNumbers = map[model.MetricType]prompb.MetricMetadata_MetricType{
	model.MetricTypeCounter: prompb.MetricMetadata_COUNTER, model.MetricTypeGauge: prompb.MetricMetadata_GAUGE,
	model.MetricTypeHistogram: prompb.MetricMetadata_HISTOGRAM, model.MetricTypeSummary: prompb.MetricMetadata_SUMMARY,
}

func (o *output) describe(d *description) {
	o.lastDescribed = d.family
	if _, ok := o.described[d.family]; ok {
		return
	}
	o.described[d.family] = struct{}{}
	b := appendText(appendNumber(o.metadata[:0], metadataType, uint64(typeNumbers[d.typ])), metadataFamily, d.name)
	if d.help != "" {
		b = appendText(b, metadataHelp, strings.ToValidUTF8(d.help[:min(len(d.help), maxHelpBytes)], ""))
	}
	if d.unit != "" {
		b = appendText(b, metadataUnit, d.unit)
	}
	if o.metadata = b; len(o.Body)+len(b)+len(o.series)+2*(1+binary.MaxVarintLen32) <= cap(o.Body) {
		o.Body = appendText(o.Body, writeMetadata, borrow(b))
	}
}

// handOn flushes the write, unless it is empty, and starts the next.
func (o *output) handOn() (err error) {
	if len(o.Body) > 0 {
		err = o.flush(o.Write)
	}
	o.reset(o.Body)
	return err
}

func (o *output) reset(buffer []byte) {
	o.Body, o.Runs, o.lastDescribed = buffer[:0], o.Runs[:0], nil
	clear(o.described)
}
