package remotewrite

import (
	"encoding/binary"

	"github.com/cardguard/cardguard/series"
)

// encoder writes the entries of a message, with their changes, in either version.
// Samples and histograms are copied, not encoded again, which keeps −0 and every NaN.
type encoder struct {
	in      *reader
	changes *changes
	output  *output
	target
	converts bool // custom buckets become classic

	w        writer
	table    symbolTable         // for 2.0
	families map[string]metadata // for a translation
	listed   string              // the metric whose family was listed last
}

// end lets go of the request, and reports whether the encoder is small enough to keep.
func (e *encoder) end() (small bool) {
	small = !e.output.exceeds && len(e.table.texts) <= spareSymbols && len(e.families) <= maxFamilies
	e.table.reset()
	clear(e.families)
	e.in, e.changes, e.output, e.target, e.listed = nil, nil, nil, target{}, ""
	e.w = writer{}
	return small
}

// maxPartBytes is where a body that may end early does so. Receivers take that much.
const maxPartBytes = 8 << 20

// mayEndEarly reports whether the body is full, and a [Client] will ask for the rest in another.
func (e *encoder) mayEndEarly() bool {
	full := e.w.size+len(e.w.chunk) > min(maxPartBytes, e.w.limit/2) || len(e.w.out) > e.output.bounds.output()/2
	return full && e.converter != nil
}

func (e *encoder) writeAll() Body {
	in, body := e.in, Body{Version: e.version}
	// From 1.0 to 1.0, what lies between the entries that change is copied in one piece.
	splices, copied := in.version == V1 && e.version == V1, uint32(0)
	if e.first > 0 {
		copied = in.locations[e.first-1].end
	}
	if e.version == V2 {
		e.table.start(&in.message, in.labels.hasher)
		e.readMetadataList()
	}
	for i := e.first; i < len(in.entries) && !e.w.overLimit(); i++ {
		at, edit := &in.locations[i], e.changes.of(i)
		converted := e.converts && edit != drop && e.mayBeConverted(i)
		if edit != drop {
			body.Counts = body.Counts.Plus(countsOf(&in.entries[i]))
		}
		if splices {
			if edit == nil && !at.unsorted && !converted {
				continue
			}
			e.w.write(in.data[copied : at.start-uint32(at.headBytes)])
			copied = at.end
		}
		switch {
		case edit == drop:
		case converted && e.convert(i, edit, &body.Counts):
			if e.mayEndEarly() && i+1 < len(in.entries) {
				body.next = i + 1
				return body
			}
		case splices && !at.scattered && (edit == nil || in.entries[i].Exemplars == 0):
			e.splice(at, edit)
		default:
			e.writeSeries(i, edit)
		}
	}
	if splices {
		e.w.write(in.data[copied:])
	} else if e.version == V2 {
		e.finishV2()
	}
	return body
}

// makeRoom readies the chunk for so many bytes. More than a chunk is beyond the footprint.
func (e *encoder) makeRoom(size int) {
	if len(e.w.chunk)+size > chunkBytes {
		e.w.flush()
		if size > chunkBytes {
			e.output.exceedFootprint()
		}
	}
}

// splice writes a 1.0 entry of which only plain labels change, from whole runs of them.
func (e *encoder) splice(at *location, edit *series.Edit) {
	labels := &e.in.labels
	runs, size := labels.arrange(at, edit).runs, 0
	labels.load(at)
	for _, run := range runs {
		if run.from == fromEdit {
			l := &edit.Set[run.index]
			size += fieldSize(v1LabelSize(l.Name, l.Value))
		} else {
			size += len(labels.fieldsOf(at, run))
		}
	}
	data := e.in.dataFields(at)
	e.makeRoom(size + maxHeadBytes)
	dst := appendHead(e.w.chunk, v1RequestSeries, size+len(data))
	for _, run := range runs {
		if run.from == fromEdit {
			l := &edit.Set[run.index]
			dst = appendV1Label(dst, l.Name, l.Value)
		} else {
			dst = append(dst, labels.fieldsOf(at, run)...)
		}
	}
	e.w.chunk = dst
	e.w.write(data)
}

// writeSeries writes any entry, field by field.
func (e *encoder) writeSeries(i int, edit *series.Edit) {
	in, at := e.in, &e.in.locations[i]
	size := int(at.end - at.start)
	if e.version == V1 {
		size += int(at.textKiB) << 10
		for j := 0; edit != nil && j < len(edit.Set); j++ {
			size += len(edit.Set[j].Name) + len(edit.Set[j].Value)
		}
	}
	e.makeRoom(size + chunkBytes/64)
	if in.entries[i].Exemplars > 0 {
		in.exemplars.hide(&in.labels, at, edit)
	}
	dst, start := openField(e.w.chunk, e.version.seriesField())
	dst = e.appendData(e.appendLabels(dst, at, edit), i)
	if e.version == V2 && in.version == V1 {
		dst = e.attachMetadata(dst, i, edit)
	}
	e.w.chunk = closeField(dst, start)
	if e.version == V1 && in.version == V2 {
		e.listMetadata(i, edit)
	}
	if len(e.table.texts) > len(in.symbols)+spareSymbols {
		e.output.exceedFootprint()
	}
}

func (e *encoder) appendLabels(dst []byte, at *location, edit *series.Edit) []byte {
	labels := &e.in.labels
	order := labels.arrange(at, edit).order
	labels.load(at)
	dst, start := e.openLabels(dst)
	for _, p := range order {
		switch {
		case p.from == fromEdit:
			dst = e.appendLabel(dst, &wireLabel{name: edit.Set[p.index].Name, value: edit.Set[p.index].Value})
		case e.version == V2 && e.in.version == V2:
			dst = appendVarints(dst, e.table.renumber(labels.refs[2*p.index]), e.table.renumber(labels.refs[2*p.index+1]))
		case e.version == V2:
			dst = e.table.appendLabel(dst, labels, p.index)
		case e.in.version == V1:
			dst = append(dst, labels.fieldsOf(at, p)...)
		default:
			name, value, _ := labels.get(p.index)
			dst = appendV1Label(dst, name, value)
		}
	}
	return e.closeLabels(dst, start)
}

// openLabels and closeLabels enclose those of a series or exemplar, which 2.0 packs into one field.
func (e *encoder) openLabels(dst []byte) (_ []byte, start int) {
	if e.version == V1 {
		return dst, 0
	}
	return openField(dst, seriesLabels)
}

func (e *encoder) closeLabels(dst []byte, start int) []byte {
	if e.version == V1 {
		return dst
	}
	return closeField(dst, start)
}

func (e *encoder) appendLabel(dst []byte, l *wireLabel) []byte {
	switch {
	case e.version == V2 && l.valueRef != 0:
		return appendVarints(dst, e.table.renumber(l.nameRef), e.table.renumber(l.valueRef))
	case e.version == V2:
		return appendVarints(dst, e.table.add(l.name), e.table.add(l.value))
	case l.raw != "":
		return append(dst, l.raw...)
	}
	return appendV1Label(dst, l.name, l.value)
}

// appendData appends all of an entry but its labels. A translation keeps only what both versions have.
func (e *encoder) appendData(dst []byte, i int) []byte {
	at, from, to, common := &e.in.locations[i], e.in.version, e.version, V1
	if e.in.entries[i].Delta {
		common = V2 // It keeps its start timestamp.
	}
	var inline inlineMetadata
	f := fields{rest: e.in.dataFields(at)}
	for f.next() {
		switch {
		case f.number == seriesLabels:
		case f.number == from.exemplarsField():
			dst = e.appendExemplar(dst, f.bytes)
		case f.number == v2SeriesMetadata && from == V2 && to == V2:
			inline.read(f.bytes)
			dst = appendUnknownMetadata(dst, f.bytes)
		case from == to, plainSampleSize(f.raw) > 0:
			dst = append(dst, f.raw...)
		case f.number == seriesSamples:
			dst = appendKnownFields(dst, seriesSamples, f.bytes, sampleSchemas[common])
		case f.number == from.histogramsField():
			dst = appendKnownFields(dst, to.histogramsField(), f.bytes, histogramSchemas[common])
		}
	}
	// Only the last value of each field counts, and an earlier reference may be out of range.
	if inline != (inlineMetadata{}) {
		dst = appendInlineMetadata(dst, inline.typeNumber, e.table.renumber(inline.helpRef), e.table.renumber(inline.unitRef))
	}
	return dst
}

// appendUnknownMetadata gives each field that we don't know a message of its own, which a receiver merges.
func appendUnknownMetadata(dst []byte, message string) []byte {
	f := fields{rest: message}
	for f.next() {
		if f.number != metadataType && f.number != v2MetadataHelp && f.number != v2MetadataUnit {
			dst = append(appendHead(dst, v2SeriesMetadata, len(f.raw)), f.raw...)
		}
	}
	return dst
}

func (e *encoder) appendExemplar(dst []byte, exemplar string) []byte {
	ls, ok := e.in.exemplars.visible(&e.in.message, exemplar)
	if !ok {
		return dst
	}
	dst, start := openField(dst, e.version.exemplarsField())
	dst, labelsStart := e.openLabels(dst)
	for i := range ls {
		dst = e.appendLabel(dst, &ls[i])
	}
	dst = e.closeLabels(dst, labelsStart)
	f := fields{rest: exemplar}
	for f.next() {
		if f.number != exemplarLabels && (e.version == e.in.version || exemplarSchemas[V1].has(f.number)) {
			dst = append(dst, f.raw...)
		}
	}
	return closeField(dst, start)
}

// appendKnownFields appends a message without the fields that a schema lacks.
func appendKnownFields(dst []byte, number uint32, message string, known schema) []byte {
	dst, start := openField(dst, number)
	f := fields{rest: message}
	for f.next() {
		if known.has(f.number) {
			dst = append(dst, f.raw...)
		}
	}
	return closeField(dst, start)
}

func (e *encoder) finishV2() {
	f := fields{rest: e.in.data}
	for e.in.hasUnknownFields && f.next() {
		if f.number != v2RequestSymbols && f.number != v2RequestSeries {
			e.w.write(f.raw)
		}
	}
	// The table is known only now, but a receiver that reads as it goes needs it first.
	mark := e.w.mark()
	for i := 0; i < len(e.table.texts) && !e.w.overLimit(); i++ {
		e.w.text(v2RequestSymbols, e.table.texts[i])
	}
	e.w.moveToFront(mark)
}

// appendVarints appends a tag and its number, or the references of a label.
func appendVarints(dst []byte, a, b uint64) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(dst, a), b)
}
