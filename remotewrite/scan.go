package remotewrite

import (
	"encoding/binary"
	"math"

	"github.com/cardguard/cardguard/series"
)

// plainLabel says where a plain 1.0 label is in the request, counting back from its
// end. It is one word, so that it is written at once.
type plainLabel uint64

func newPlainLabel(end, valueBytes, valueHead, nameBytes int) plainLabel {
	return plainLabel(end) | plainLabel(valueBytes)<<32 | plainLabel(valueHead)<<48 | plainLabel(nameBytes)<<56
}

func (l plainLabel) end() uint32 { return uint32(l) }

func (l plainLabel) value() span { return span{l.end() - uint32(uint16(l>>32)), l.end()} }

func (l plainLabel) name() span {
	end := l.value().start - uint32(uint8(l>>48))
	return span{end - uint32(l>>56), end}
}

// strayLabel is a 1.0 label in another spelling or place, or past the usual number.
type strayLabel struct {
	term               uint64
	field, name, value span
}

// scanPlain reads and hashes the plain labels between two offsets into
// r.plain, which it places after r.kept, and returns where it stopped. A plain
// label is a name and then a value, neither of them empty, and nothing else.
func (r *labelReader) scanPlain(at, limit int) (sum, layout uint64, next int) {
	s, buffer, first := &r.scanner, r.scanner.buffer, len(r.kept)
	scanned := r.kept[first:][:usualLabels]
	s.scanned, s.terms = scanned, r.terms[first:][:usualLabels]
	s.at, s.limit, s.count, s.sum, s.layout = at, limit, 0, 0, 0
	for s.scanShort(); buffer[s.at] == bytesTag(seriesLabels) && s.at < limit && s.count < usualLabels; s.scanShort() {
		name, nameEnd, value, end := longLabel(r.m.data, s.at)
		if end > limit || value >= end || name >= nameEnd {
			break
		}
		nameHash := s.hasher.Text(buffer, name, nameEnd)
		term := s.hasher.Pair(nameHash, s.hasher.Text(buffer, value, end))
		s.terms[s.count], scanned[s.count] = term, newPlainLabel(end, end-value, value-nameEnd, nameEnd-name)
		s.at, s.count, s.sum, s.layout = end, s.count+1, s.sum+term, extend(s.layout, nameHash)
	}
	r.plain, r.first = scanned[:s.count], first
	r.stray = r.stray[:0]
	return s.sum, s.layout, s.at
}

// scanner is the state of scanPlain, which takes more registers than a processor has.
type scanner struct {
	hasher           series.Overreader
	buffer           []byte
	scanned          []plainLabel
	terms            []uint64
	at, limit, count int
	sum, layout      uint64
}

// scanShort goes on with the labels whose lengths take one byte each.
//
// This is the loop that most time is spent in. Hashing every label measures faster
// than comparing it with that of the series before, and one pass faster than two.
// A label is read through a window that any offset of one byte is within, which spares the checks of bounds.
//
//go:noinline
func (s *scanner) scanShort() {
	// The first four bytes of such a label, without its two lengths.
	const headMask, shortHead = 0x80_ff_80_ff, 0x00_0a_00_0a
	for ; uint(s.count) < uint(len(s.scanned)); s.count++ {
		window := (*[slackBytes]byte)(s.buffer[s.at : s.at+slackBytes : s.at+slackBytes])
		if binary.LittleEndian.Uint32(window[:])&headMask != shortHead {
			return
		}
		block := func(at uint8) *series.Block { return (*series.Block)(window[at:][:series.BlockBytes]) }
		size, nameBytes := int(window[1]), window[3]
		valueBytes, end := window[int(nameBytes)+5], s.at+2+size
		if window[int(nameBytes)+4] != bytesTag(labelValue) || int(valueBytes)+int(nameBytes)+4 != size || valueBytes == 0 || nameBytes == 0 || end > s.limit {
			return
		}
		s.scanned[s.count], s.at = newPlainLabel(end, int(valueBytes), 2, int(nameBytes)), end

		state, at := s.hasher.Start(), uint8(4)
		for left := nameBytes; left > series.BlockBytes; left -= series.BlockBytes {
			state, at = s.hasher.Add(state, block(at)), at+series.BlockBytes
		}
		nameHash := s.hasher.Finish(state, block(at), nameBytes)
		s.layout = extend(s.layout, nameHash)

		state, at = s.hasher.Start(), nameBytes+6
		for left := valueBytes; left > series.BlockBytes; left -= series.BlockBytes {
			state, at = s.hasher.Add(state, block(at)), at+series.BlockBytes
		}
		term := s.hasher.Pair(nameHash, s.hasher.Finish(state, block(at), valueBytes))
		s.terms[s.count] = term
		s.sum += term
	}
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
