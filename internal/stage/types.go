package stage

import (
	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/series"
)

// learnTypes takes the types that a write states. Each metric that it brings for the first time in
// a slice gets, under the name that it is forwarded with, the type of its entry or of its offered name.
func learnTypes(w *Write, types *metrictype.Table, journal func([]byte)) {
	b := w.Request.Batch()
	learn := func(family string, typ model.MetricType) {
		if change := types.Learn(family, typ); change != nil {
			journal(change)
		}
	}
	// An OTLP export states its types both ways, and the entries' are cheaper to read.
	if len(b.Entries) == 0 || b.Type(0) == model.MetricTypeUnknown {
		for family, typ := range w.Request.Metadata() {
			learn(family, typ)
		}
	}
	var last string
	for i := range w.Admitted.Misses {
		entry := w.Admitted.Misses[i].Entry
		class := w.Admitted.Classes[entry]
		if class.Action == admission.Drop || class.Metric() == last {
			continue
		}
		last = class.Metric()
		typ, family := b.Type(entry), last
		isRenamed := class.Edit != nil && class.Edit.Set.Metric() != ""
		if typ == model.MetricTypeUnknown && !isRenamed || family == "" {
			continue
		}
		labels, _ := b.Labels(w.routing.labels[:0], entry)
		w.routing.labels = labels
		if typ == model.MetricTypeUnknown {
			typ = types.Declared(labels.Metric())
		}
		if typ == model.MetricTypeHistogram || typ == model.MetricTypeGaugeHistogram || typ == model.MetricTypeSummary {
			rename := series.Edit{Set: series.FromStrings(series.NameLabel, class.Metric())}
			family = series.PartOf(rename.Apply(nil, labels)).Family
		}
		learn(family, typ)
	}
}
