package remotewrite

// writeV1 copies a 1.0 request, but for the entries that change.
func (r *Request) writeV1(w *writer) {
	var copied uint32
	for i := range r.Entries {
		e := &r.Entries[i]
		if !e.dropped && !e.untidy && e.edit == nil {
			continue
		}
		w.write(r.data[copied : e.start-uint32(e.headBytes)])
		copied = e.end
		if !e.dropped && !w.overLimit() {
			r.writeV1Series(w, e, r.editedLabels(e, e.edit))
		}
	}
	w.write(r.data[copied:])
}

// writeV1Series writes an entry of either version as 1.0, under the given labels.
func (r *Request) writeV1Series(w *writer, e *Entry, ls []wireLabel) {
	var measure sink
	measure.v1Labels(ls)
	r.writeV1Data(&measure, e)
	w.open(v1RequestSeries, measure.size)
	out := sink{w: w}
	out.v1Labels(ls)
	r.writeV1Data(&out, e)
}

func (s *sink) v1Labels(ls []wireLabel) {
	for i := range ls {
		if l := &ls[i]; l.raw != "" {
			s.write(l.raw)
		} else if s.size += fieldSize(v1LabelSize(l.name, l.value)); s.w != nil {
			s.w.v1Label(l.name, l.value)
		}
	}
}

func (r *Request) writeV1Data(s *sink, e *Entry) {
	if r.Version == V2 {
		r.translateData(s, e)
		return
	}
	f := r.dataFields(e)
	hides := len(r.lists.hiddenNames) > 0
	if !hides && !e.scattered {
		s.write(f.rest)
		return
	}
	for f.next() {
		if f.number == v1SeriesExemplars && hides {
			r.writeV1Exemplar(s, f.bytes, notLabels)
		} else if f.number != seriesLabels {
			s.write(f.raw)
		}
	}
}

// writeV1Exemplar writes the visible labels of an exemplar, and those of its
// other fields that pass a test.
func (r *Request) writeV1Exemplar(s *sink, message string, keep func(number uint32) bool) {
	ls, ok := r.visibleLabels(message)
	if !ok {
		return
	}
	var measure sink
	measure.v1Labels(ls)
	measure.copyIf(message, keep)
	s.open(v1SeriesExemplars, measure.size)
	s.v1Labels(ls)
	s.copyIf(message, keep)
}
