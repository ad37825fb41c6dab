package remotewrite

import (
	"encoding/binary"
	"math"
	"unsafe"

	"github.com/cardguard/cardguard/series"
)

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

// scanPlain reads and hashes the plain labels between two offsets into
// r.plain, which it places after r.kept, and returns where it stopped. A plain
// label is a name and then a value, neither of them empty, and nothing else.
//
// This is the loop that most time is spent in. Hashing every label measures faster
// than comparing it with that of the series before, and one pass faster than two.
// No load is checked: each is within the slack after a place that is at most limit.
func (r *labelReader) scanPlain(at, limit int) (sum, layout uint64, next int) {
	// The first four bytes of a label whose lengths take one byte each, without those lengths.
	const headMask, shortHead = 0x80_ff_80_ff, 0x00_0a_00_0a
	buffer := unsafe.Pointer(&r.m.buffer[:limit+slackBytes][0])
	block := func(at int) *series.Block { return (*series.Block)(unsafe.Add(buffer, at)) }
	r.plain, r.stray = r.kept[len(r.kept):], r.stray[:0]
	scanned, hasher := (*[usualLabels]plainLabel)(r.plain[:usualLabels]), &r.overreader
	count := 0
	for ; count < usualLabels; count++ {
		head := binary.LittleEndian.Uint32(block(at)[:])
		end, name := at+2+int(head>>8&0xff), at+4
		nameEnd := name + int(head>>24)
		value := nameEnd + 2
		if head&headMask != shortHead || int(binary.LittleEndian.Uint16(block(nameEnd)[:])) != (end-value)<<8|int(bytesTag(labelValue)) {
			if byte(head) != bytesTag(seriesLabels) {
				break
			}
			name, nameEnd, value, end = longLabel(r.m.data, at)
		}
		if end > limit || value >= end || name >= nameEnd {
			break
		}
		l := &scanned[count]
		l.end, l.valueBytes, l.valueHead, l.nameBytes, at = uint32(end), uint16(end-value), uint8(value-nameEnd), uint8(nameEnd-name), end
		nameHash, length := hasher.Start(), nameEnd-name
		for ; name+series.BlockBytes < nameEnd; name += series.BlockBytes {
			nameHash = hasher.Add(nameHash, block(name))
		}
		nameHash = hasher.Finish(nameHash, block(name), length)
		valueHash, length := hasher.Start(), end-value
		for ; value+series.BlockBytes < end; value += series.BlockBytes {
			valueHash = hasher.Add(valueHash, block(value))
		}
		l.term = hasher.Pair(nameHash, hasher.Finish(valueHash, block(value), length))
		sum, layout = sum+l.term, extend(layout, nameHash)
	}
	r.plain = r.plain[:count]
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

// scanStray adds a label to r.stray. For one without a value it returns zeros.
func (r *labelReader) scanStray(f *fields) (term, nameHash uint64) {
	name, value := parseLabel(f.bytes)
	if hasher := &r.hasher; value != "" {
		nameHash = hasher.Text(name)
		term = hasher.Pair(nameHash, hasher.Text(value))
	}
	r.stray = append(r.stray, strayLabel{term, r.m.spanOf(f.raw), r.m.spanOf(name), r.m.spanOf(value)})
	return term, nameHash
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
