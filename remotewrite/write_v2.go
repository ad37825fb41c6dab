package remotewrite

import "encoding/binary"

// symbolTable is the table of a 2.0 output. It holds only what the output refers
// to, so nothing that was dropped or removed stays behind in it.
type symbolTable struct {
	texts []string
	// ofEdits has the reference of each string that an edit sets, or zero until it is used.
	ofEdits map[string]uint32
	// The packed references of the entry and the exemplar being written.
	seriesRefs, exemplarRefs []byte
	// metadataOut is the field for metadataIn, which neighbouring series mostly share.
	metadataIn     string
	metadataOut    []byte
	metadataShared bool // false if it holds for one entry only
}

func (t *symbolTable) reset() {
	clear(t.texts)
	t.texts, t.metadataShared = t.texts[:0], false
	if len(t.ofEdits) > spareItems {
		t.ofEdits = nil
	}
	clear(t.ofEdits)
}

// add returns the reference for a string that is new to the output, unless an edit sets it too.
func (t *symbolTable) add(text string) uint32 {
	ref, ofEdit := t.ofEdits[text]
	if ref != 0 || text == "" {
		return ref
	}
	t.texts = append(t.texts, text)
	ref = uint32(len(t.texts) - 1)
	if ofEdit {
		t.ofEdits[text] = ref
	}
	return ref
}

// renumber returns the reference that a symbol of the request has in the output.
func (r *Request) renumber(ref uint32) uint32 {
	if known := r.symbols[ref].renumbered; known != 0 {
		return known
	}
	return r.carryOver(ref)
}

func (r *Request) carryOver(ref uint32) uint32 {
	r.symbols[ref].renumbered = r.table.add(r.text(ref))
	return r.symbols[ref].renumbered
}

func (r *Request) startTable() {
	t := &r.table
	t.reset()
	if cap(t.texts) < len(r.symbols) {
		t.texts = make([]string, 0, cap(r.symbols))
	}
	t.texts = append(t.texts, "")
	for i := range r.symbols {
		r.symbols[i].renumbered = 0
	}
	if t.ofEdits == nil {
		t.ofEdits = make(map[string]uint32)
	}
	for i := range r.Entries {
		if e := &r.Entries[i]; e.edit != nil && (i == 0 || e.edit != r.Entries[i-1].edit) {
			for _, l := range e.edit.Set {
				t.ofEdits[l.Name], t.ofEdits[l.Value] = 0, 0
			}
		}
	}
}

func (r *Request) writeV2(w *writer) {
	r.startTable()
	for i := range r.Entries {
		if e := &r.Entries[i]; !e.dropped && !w.overLimit() {
			r.loadV2(e)
			a := r.arrange(e, e.edit)
			r.hide(e, a, e.edit)
			r.packSeriesRefs(e, a)
			var measure sink
			r.writeV2Series(&measure, e)
			w.open(v2RequestSeries, measure.size)
			r.writeV2Series(&sink{w: w}, e)
		}
	}
	if r.hasUnknownFields {
		(&sink{w: w}).copyIf(r.data, func(number uint32) bool { return number != v2RequestSymbols && number != v2RequestSeries })
	}
	// The table is known only now, but a receiver that reads as it goes needs it first.
	mark := w.mark()
	for _, text := range r.table.texts {
		if !w.overLimit() {
			w.text(v2RequestSymbols, text)
		}
	}
	w.moveToFront(mark)
}

func (r *Request) packSeriesRefs(e *Entry, a *arrangement) {
	packed := r.table.seriesRefs[:0]
	for _, p := range a.order {
		if p.from == fromEdit {
			l := &e.edit.Set[p.index]
			packed = appendRefPair(packed, r.table.add(l.Name), r.table.add(l.Value))
		} else {
			packed = appendRefPair(packed, r.renumber(r.refs[2*p.index]), r.renumber(r.refs[2*p.index+1]))
		}
	}
	r.table.seriesRefs = packed
}

func appendRefPair(dst []byte, name, value uint32) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(dst, uint64(name)), uint64(value))
}

func (s *sink) v2Labels(packed []byte) {
	if len(packed) > 0 {
		s.open(seriesLabels, len(packed))
		s.write(asString(packed))
	}
}

func (r *Request) writeV2Series(s *sink, e *Entry) {
	s.v2Labels(r.table.seriesRefs)
	f := fields{rest: r.dataFields(e)}
	for f.next() {
		switch f.number {
		case seriesLabels:
		case v2SeriesExemplars:
			r.writeV2Exemplar(s, f.bytes)
		case v2SeriesMetadata:
			s.write(r.renumberMetadata(e, f.bytes))
		default:
			s.write(f.raw)
		}
	}
}

func (r *Request) writeV2Exemplar(s *sink, message string) {
	ls, ok := r.visibleLabels(message)
	if !ok {
		return
	}
	r.table.exemplarRefs = r.table.exemplarRefs[:0]
	for i := range ls {
		r.table.exemplarRefs = appendRefPair(r.table.exemplarRefs, r.renumber(ls[i].nameRef), r.renumber(ls[i].valueRef))
	}
	var measure sink
	measure.v2Labels(r.table.exemplarRefs)
	measure.copyIf(message, notLabels)
	s.open(v2SeriesExemplars, measure.size)
	s.v2Labels(r.table.exemplarRefs)
	s.copyIf(message, notLabels)
}

// renumberMetadata returns the field to write for a metadata message of an entry.
// A reference that a later one overrides is written as that one, so that its
// symbol, which need not even exist, stays out of the table.
func (r *Request) renumberMetadata(e *Entry, message string) string {
	t := &r.table
	if t.metadataShared && !e.scattered && message == t.metadataIn {
		return asString(t.metadataOut)
	}
	m := r.inlineMetadata(e)
	refs := [...]uint32{v2MetadataHelp: m.helpRef, v2MetadataUnit: m.unitRef}
	content := make([]byte, 0, 32)
	f := fields{rest: message}
	for f.next() {
		if f.number == v2MetadataHelp || f.number == v2MetadataUnit {
			content = binary.AppendUvarint(append(content, byte(f.number<<3|wireVarint)), uint64(r.renumber(refs[f.number])))
		} else {
			content = append(content, f.raw...)
		}
	}
	t.metadataIn, t.metadataShared = message, !e.scattered
	t.metadataOut = append(appendHead(t.metadataOut[:0], v2SeriesMetadata, len(content)), content...)
	return asString(t.metadataOut)
}
