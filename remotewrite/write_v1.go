package remotewrite

// writeV1 copies a 1.0 request, but for the entries that change.
func (r *Request) writeV1(w *writer) {
	var copied uint32
	for i := range r.Entries {
		e := &r.Entries[i]
		if !e.dropped && !e.untidy && e.edit == nil {
			continue
		}
		if start := e.start - uint32(e.headBytes); start > copied {
			w.write(r.data[copied:start])
		}
		if copied = e.end; !e.dropped && !w.overLimit() {
			r.writeV1Series(w, e)
		}
	}
	w.write(r.data[copied:])
}

func (r *Request) writeV1Series(w *writer, e *Entry) {
	a := r.arrange(e, e.edit)
	r.hide(e, a, e.edit)
	runs := a.runs
	if e.scattered {
		runs = a.order
	}
	spans := r.spansOf(e, runs)

	var measure sink
	r.writeV1Data(&measure, e)
	for i, p := range runs {
		if p.from == fromEdit {
			l := &e.edit.Set[p.index]
			measure.size += fieldSize(v1LabelSize(l.Name, l.Value))
		} else {
			measure.size += int(spans[i].end - spans[i].start)
		}
	}
	w.open(v1RequestSeries, measure.size)
	for i, p := range runs {
		if p.from == fromEdit {
			l := &e.edit.Set[p.index]
			w.v1Label(l.Name, l.Value)
		} else {
			w.write(r.at(spans[i]))
		}
	}
	r.writeV1Data(&sink{w: w}, e)
}

// spansOf returns where the fields of each run of an entry's labels are.
func (r *Request) spansOf(e *Entry, runs []pick) []span {
	r.loadV1(e)
	spans, plain := r.lists.spans[:0], uint16(len(r.scanned))
	for _, p := range runs {
		switch {
		case p.from == fromEdit:
			spans = append(spans, span{})
		case p.index >= plain:
			spans = append(spans, r.stray[p.index-plain].field)
		case p.index == 0:
			spans = append(spans, span{e.start, r.scanned[p.last()].end})
		default:
			spans = append(spans, span{r.scanned[p.index-1].end, r.scanned[p.last()].end})
		}
	}
	r.lists.spans = spans
	return spans
}

func (r *Request) writeV1Data(s *sink, e *Entry) {
	hides := len(r.lists.hiddenNames) > 0
	if !hides && !e.scattered {
		s.write(r.dataFields(e))
		return
	}
	f := fields{rest: r.dataFields(e)}
	for f.next() {
		if f.number == v1SeriesExemplars && hides {
			r.writeV1Exemplar(s, f.bytes, notLabels)
		} else if f.number != seriesLabels {
			s.write(f.raw)
		}
	}
}

// writeV1Exemplar writes the visible labels of an exemplar of either version, and
// those of its other fields that pass a test.
func (r *Request) writeV1Exemplar(s *sink, message string, keep func(number uint32) bool) {
	ls, ok := r.visibleLabels(message)
	if !ok {
		return
	}
	content := func(s *sink) {
		for i := range ls {
			if l := &ls[i]; l.raw != "" {
				s.write(l.raw)
			} else {
				s.v1Label(l.name, l.value)
			}
		}
		s.copyIf(message, keep)
	}
	var measure sink
	content(&measure)
	s.open(v1SeriesExemplars, measure.size)
	content(s)
}
