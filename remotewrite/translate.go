package remotewrite

import "github.com/cardguard/cardguard/series"

// maxFamilies is how many families a translation remembers having described.
// Past that one may be described again, which does no harm.
const maxFamilies = 512

// writeTranslated writes a 2.0 request as 1.0.
func (r *Request) writeTranslated(w *writer) {
	if r.described == nil {
		r.described = make(map[string]struct{})
	}
	described := r.described
	defer clear(described)
	var previous string
	for i := range r.Entries {
		e := &r.Entries[i]
		if e.dropped || w.overLimit() {
			continue
		}
		r.loadV2(e)
		a := r.arrange(e, e.edit)
		r.hide(e, a, e.edit)
		var measure sink
		r.translateSeries(&measure, e, a)
		w.open(v1RequestSeries, measure.size)
		metric := r.translateSeries(&sink{w: w}, e, a)
		if metric == previous || metric == "" {
			continue
		}
		m := r.inlineMetadata(e)
		if m == (inlineMetadata{}) {
			continue
		}
		previous = metric
		family := familyOf(metric, typeOf(m.typeNumber))
		if _, ok := described[family]; ok {
			continue
		}
		if len(described) == maxFamilies {
			clear(described)
		}
		described[family] = struct{}{}
		w.v1Metadata(family, m.typeNumber, r.text(m.helpRef), r.text(m.unitRef))
	}
}

// translateSeries writes the entry whose references are loaded, and returns its metric name.
func (r *Request) translateSeries(s *sink, e *Entry, a *arrangement) (metric string) {
	for _, p := range a.order {
		var name, value string
		if p.from == fromEdit {
			name, value = e.edit.Set[p.index].Name, e.edit.Set[p.index].Value
		} else {
			name, value = r.text(r.refs[2*p.index]), r.text(r.refs[2*p.index+1])
		}
		if s.v1Label(name, value); name == series.NameLabel {
			metric = value
		}
	}
	r.translateData(s, e)
	return metric
}

// translateData writes the samples, histograms and exemplars of a 2.0 entry.
// Their fields are copied, not re-encoded, which keeps −0 and every NaN.
func (r *Request) translateData(s *sink, e *Entry) {
	f := fields{rest: r.dataFields(e)}
	for f.next() {
		switch f.number {
		case seriesSamples:
			if plainSampleSize(f.raw) > 0 {
				s.write(f.raw)
			} else {
				s.knownFields(seriesSamples, f.bytes, sampleSchemas[V1])
			}
		case v2SeriesHistograms:
			s.knownFields(v1SeriesHistograms, f.bytes, histogramSchemas[V1])
		case v2SeriesExemplars:
			r.writeV1Exemplar(s, f.bytes, func(number uint32) bool {
				return number == exemplarValue || number == exemplarTimestamp
			})
		}
	}
}

// knownFields writes a message without the fields that a schema lacks.
func (s *sink) knownFields(number uint32, message string, known schema) {
	var measure sink
	measure.copyIf(message, known.has)
	s.open(number, measure.size)
	s.copyIf(message, known.has)
}
