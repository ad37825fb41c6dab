package otlp

import (
	"encoding/hex"
	"slices"
	"unicode/utf8"

	"github.com/prometheus/prometheus/model/exemplar"
	"github.com/prometheus/prometheus/model/labels"
)

// exemplars are those of one point, in the order in which they came.
type exemplars struct {
	list       []exemplar.Exemplar
	attributes attributes
	builder    labels.ScratchBuilder
}

// add reads the Exemplar that parent is at. One without a value is left out, and its point kept.
func (es *exemplars) add(parent *message) {
	var (
		e               exemplar.Exemplar
		hasValue        bool
		traceID, spanID []byte
	)
	es.attributes.reset()
	for m := parent.open("Exemplar", parent.bytes()); m.next(); {
		switch m.number {
		case exemplarTime:
			e.Ts = milliseconds(int64(m.fixed64()))
		case exemplarDouble:
			e.Value, hasValue = m.double(), true
		case exemplarInt:
			e.Value, hasValue = float64(int64(m.fixed64())), true
		case exemplarTraceID:
			traceID = m.bytes()
		case exemplarSpanID:
			spanID = m.bytes()
		case exemplarAttributes:
			es.attributes.add(&m)
		}
	}
	if hasValue && len(es.list) < maxExemplars {
		e.Labels = es.labels(spellID(traceID, 16), spellID(spanID, 8))
		es.list = append(es.list, e)
	}
}

// spellID returns "" for an id of zeros, or of the wrong size.
func spellID(id []byte, size int) string {
	if len(id) != size || slices.Max(id) == 0 {
		return ""
	}
	return hex.EncodeToString(id)
}

// labels leaves out all the attributes if they would make the labels too long for a storage.
func (es *exemplars) labels(traceID, spanID string) labels.Labels {
	own := es.attributes.list
	var ids []pair
	for _, id := range [...]pair{{"trace_id", traceID}, {"span_id", spanID}} {
		if id.value != "" {
			ids = append(ids, id)
			own = slices.DeleteFunc(own, func(p pair) bool { return p.name == id.name })
		}
	}
	all, runes := slices.Concat(ids, own), 0
	for _, p := range all {
		runes += utf8.RuneCountInString(p.name) + utf8.RuneCountInString(p.value)
	}
	if runes > exemplar.ExemplarMaxLabelSetLength || es.attributes.invalid != nil {
		all = ids
	}
	es.builder.Reset()
	for _, p := range all {
		if p.value != "" {
			es.builder.Add(p.name, p.value)
		}
	}
	es.builder.Sort()
	return es.builder.Labels()
}

// takeUpTo removes and returns the first exemplars, as far as they belong in a bucket.
func takeUpTo(es *[]exemplar.Exemplar, bound float64) []exemplar.Exemplar {
	end := slices.IndexFunc(*es, func(e exemplar.Exemplar) bool { return e.Value > bound })
	if end < 0 {
		end = len(*es)
	}
	taken := (*es)[:end]
	*es = (*es)[end:]
	return taken
}
