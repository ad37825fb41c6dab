package remotewrite

import (
	"encoding/binary"
	"math"
)

func (r *Request) readV1() error {
	f := fields{rest: r.data}
	for f.next() {
		switch f.number {
		case v1RequestSeries:
			e, err := r.addEntry(&f)
			if err != nil {
				return err
			}
			if err := r.readV1Series(e); err != nil {
				return err
			}
		case v1RequestMetadata:
			if f.wire != wireBytes || !v1MetadataSchema.fits(f.bytes) {
				return r.malformed("metadata")
			}
			r.hasMetadata = true
		}
	}
	if f.malformed {
		return r.malformed("field")
	}
	return r.checkTotals()
}

func (r *Request) readV1Series(e *Entry) error {
	sum, layout, next := r.scanV1Labels(int(e.start), int(e.end))
	e.labelsEnd = uint32(next)
	for rest := e.skipPlainSamples(r.dataFields(e)); rest != ""; rest = e.skipPlainSamples(rest) {
		f := fields{rest: rest}
		switch {
		case !f.next() || f.number == seriesLabels && !labelField.fits(&f):
			return r.malformed("label or sample")
		case f.number != seriesLabels:
			if err := r.readData(e, &f); err != nil {
				return err
			}
		case len(r.scanned)+len(r.stray) == maxLabels:
			return errTooManyLabels
		default:
			term, nameHash := r.scanV1Field(&f)
			sum, layout, e.scattered = sum+term, extend(layout, nameHash), true
		}
		rest = f.rest
	}
	if kept := len(r.kept) + len(r.scanned); !e.scattered && kept <= cap(r.kept)-usualLabels {
		e.firstKept, e.keptLabels, r.kept = uint16(len(r.kept)), uint8(len(r.scanned)), r.kept[:kept]
	}
	r.offered = r.offered.Plus(e.counts())
	r.identify(e, sum, layout)
	return nil
}

// plainLabel says where a plain 1.0 label is in the request, counting back from its
// end. It has no pointer, so writing one never involves the collector.
type plainLabel struct {
	term                 uint64
	end                  uint32
	valueBytes           uint16
	valueHead, nameBytes uint8
}

func (l *plainLabel) value() span { return span{l.end - uint32(l.valueBytes), l.end} }

func (l *plainLabel) name() span {
	end := l.value().start - uint32(l.valueHead)
	return span{end - uint32(l.nameBytes), end}
}

// strayLabel is a 1.0 label in another spelling or place, or past the usual number.
type strayLabel struct {
	term               uint64
	field, name, value span
}

// scanV1Labels reads and hashes the plain labels between two offsets into
// r.scanned, which it places after r.kept, and returns where it stopped. A plain
// label is a name and then a value, neither of them empty, and nothing else.
//
// This is the loop that most time is spent in. Hashing every label measures faster
// than comparing it with that of the series before, and one pass faster than two.
// Profile-guided builds inline the hashing here only if this is not inlined itself.
//
//go:noinline
func (r *Request) scanV1Labels(at, limit int) (sum, layout uint64, next int) {
	// The first four bytes of a label whose lengths take one byte each, without those lengths.
	const headMask, shortHead = 0x80_ff_80_ff, 0x00_0a_00_0a
	hasher, buffer := &r.decoder.overreader, r.buffer
	r.scanned, r.stray = r.kept[len(r.kept):], r.stray[:0]
	scanned := (*[usualLabels]plainLabel)(r.scanned[:usualLabels])
	count := 0
	for ; count < usualLabels; count++ {
		head := binary.LittleEndian.Uint32(buffer[at : at+4])
		end, name := at+2+int(head>>8&0xff), at+4
		nameEnd := name + int(head>>24)
		value := nameEnd + 2
		if head&headMask != shortHead || int(binary.LittleEndian.Uint16(buffer[nameEnd:value])) != (end-value)<<8|int(bytesTag(labelValue)) {
			if byte(head) != bytesTag(seriesLabels) {
				break
			}
			name, nameEnd, value, end = longLabel(r.data, at)
		}
		if end > limit || value >= end || name >= nameEnd {
			break
		}
		l := &scanned[count]
		l.end, l.valueBytes, l.valueHead, l.nameBytes, at = uint32(end), uint16(end-value), uint8(value-nameEnd), uint8(nameEnd-name), end
		nameHash := hasher.Text(buffer, name, nameEnd)
		l.term = hasher.Pair(nameHash, hasher.Text(buffer, value, end))
		sum, layout = sum+l.term, extend(layout, nameHash)
	}
	r.scanned = r.scanned[:count]
	return sum, layout, at
}

// longLabel finds the name and value of the label at s[at:], whose lengths may
// take two bytes. They are empty if the label has another shape, or a very long name.
func longLabel(s string, at int) (name, nameEnd, value, end int) {
	start, labelEnd := shortField(s, at, seriesLabels)
	name, nameEnd = shortField(s, start, labelName)
	if value, end = shortField(s, nameEnd, labelValue); end != labelEnd || nameEnd-name > math.MaxUint8 {
		return 0, 0, 0, 0
	}
	return name, nameEnd, value, end
}

// scanV1Field adds a label to r.stray. For one without a value it returns zeros.
func (r *Request) scanV1Field(f *fields) (term, nameHash uint64) {
	name, value := parseLabel(f.bytes)
	if hasher := &r.decoder.hasher; value != "" {
		nameHash = hasher.Text(name)
		term = hasher.Pair(nameHash, hasher.Text(value))
	}
	r.stray = append(r.stray, strayLabel{term, r.spanOf(f.raw), r.spanOf(name), r.spanOf(value)})
	return term, nameHash
}

// loadV1 puts an entry's labels in r.scanned and r.stray again.
func (r *Request) loadV1(e *Entry) {
	if e.keptLabels > 0 {
		r.scanned, r.stray = r.kept[e.firstKept:][:e.keptLabels], r.stray[:0]
		return
	}
	_, _, next := r.scanV1Labels(int(e.start), int(e.labelsEnd))
	if !e.scattered {
		return
	}
	f := fields{rest: r.data[next:e.end]}
	for f.next() {
		if f.number == seriesLabels {
			r.scanV1Field(&f)
		}
	}
}

func parseLabel(message string) (name, value string) {
	f := fields{rest: message}
	for f.next() {
		switch f.number {
		case labelName:
			name = f.bytes
		case labelValue:
			value = f.bytes
		}
	}
	return name, value
}
