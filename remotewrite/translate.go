package remotewrite

import "github.com/cardguard/cardguard/series"

// maxFamilies is how many families a translation remembers having described.
// Past that one may be described again, which does no harm.
const maxFamilies = 512

// writeTranslated writes a 2.0 request as 1.0.
func (r *Request) writeTranslated(w *writer) {
	described := make(map[string]struct{})
	var previous string
	for i := range r.Entries {
		e := &r.Entries[i]
		if e.dropped || w.overLimit() {
			continue
		}
		ls := r.editedLabels(e, e.edit)
		r.writeV1Series(w, e, ls)

		metric := metricOf(ls)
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

func metricOf(ls []wireLabel) string {
	for i := range ls {
		if ls[i].name == series.NameLabel {
			return ls[i].value
		}
	}
	return ""
}

// translateData writes the samples, histograms and exemplars of a 2.0 entry.
// Their fields are copied, not re-encoded, which keeps −0 and every NaN.
func (r *Request) translateData(s *sink, e *Entry) {
	for f := r.dataFields(e); f.next(); {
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
