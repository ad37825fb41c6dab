package remotewrite

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cardguard/cardguard/series"
)

func (p *parser) parseV2() error {
	// Symbols may follow the series that use them, so they get a pass of their own.
	var f fields
	for at := 0; at < len(p.data); {
		number := uint32(p.data[at] >> 3 & 15)
		start, end := shortField(p.data, at, number)
		if end > len(p.data) || number != v2RequestSymbols && number != v2RequestSeries {
			if f.rest = p.data[at:]; !f.next() {
				break
			}
			number = f.number
			if start, end = p.boundsOf(&f); f.wire != wireBytes && (number == v2RequestSymbols || number == v2RequestSeries) {
				return p.malformed("symbol or series")
			}
		}
		var err error
		switch number {
		case v2RequestSymbols:
			err = p.addSymbol(start, end)
		case v2RequestSeries:
			if err = p.makeRoomForEntry(); err == nil {
				p.addEntry(at, start, end)
			}
		case v1RequestSeries:
			err = errors.New("the body looks like remote write 1.0, but its Content-Type says 2.0")
		default:
			p.hasUnknownFields = true
		}
		if at = end; err != nil {
			return err
		}
	}
	if len(p.symbols) > 0 && p.symbols[0].length > 0 {
		return errors.New("the body is not remote write 2.0: its first symbol must be empty")
	}
	for i := range p.entries {
		p.entries = p.entries[:i+1] // so that an error names the series
		if err := p.parseV2Series(&p.entries[i], &p.locations[i]); err != nil {
			return err
		}
	}
	return p.finish(&f)
}

func (p *parser) addSymbol(start, end int) error {
	if len(p.symbols) == cap(p.symbols) {
		room, err := p.roomFor(v2RequestSymbols, p.bounds.symbols())
		if err != nil {
			return err
		}
		p.symbols = append(make([]symbol, 0, room), p.symbols...)
	}
	p.symbols = append(p.symbols, symbol{p.labels.scanner.hasher.Text(p.buffer, start, end), uint32(start), uint32(end - start)})
	return nil
}

func (p *parser) parseV2Series(e *series.Entry, at *location) error {
	refs, textBefore := p.labels.spareRefs(), p.textBytes
	at.labelsEnd = at.start
	f := fields{rest: p.data[at.start:at.end]}
	// Nearly every series is its references, its samples, and the metadata of the one before.
	if start, end := shortField(f.rest, 0, seriesLabels); end <= len(f.rest) {
		var ok bool
		if refs, ok = appendPackedRefs(refs, f.rest[start:end]); !ok {
			return p.malformed("label reference")
		}
		at.labelsEnd, f.rest = at.start+uint32(end), f.rest[end:]
	}
	for {
		if f.rest = skipPlainSamples(e, f.rest); f.rest == p.soundMetadata || !f.next() {
			break
		}
		switch f.number {
		case seriesLabels:
			var ok bool
			if refs, ok = appendRefs(refs, &f); !ok {
				return p.malformed("label reference")
			}
			if end := at.end - uint32(len(f.rest)); at.labelsEnd+uint32(len(f.raw)) == end {
				at.labelsEnd = end
			} else {
				at.scattered = true
			}
		case v2SeriesMetadata:
			if err := p.checkV2Metadata(at, &f); err != nil {
				return err
			}
		default:
			if err := p.checkData(e, at, &f); err != nil {
				return err
			}
		}
	}
	if f.malformed {
		return p.malformed("label or sample")
	}
	if len(refs) > 2*maxLabels {
		return errTooManyLabels
	}
	p.labels.keepV2(at, refs)
	sum, layout, bytes, whole := sumRefs(refs, p.symbols)
	// Checked before any work that grows with the length of the strings.
	if p.textBytes += bytes; p.textBytes > p.bounds.maxBytes {
		return &LimitError{"bytes of labels once its symbols are written out", p.textBytes, p.bounds.maxBytes}
	}
	at.textKiB = uint8(min(255, (p.textBytes-textBefore)>>10))
	// A later field may have overridden a reference of the metadata that is out of range.
	if whole && len(p.symbols) > 0 && (at.validity != dangling || p.inlineMetadata(at).lastRef() < len(p.symbols)) {
		at.validity = unchecked
		p.identify(e, at, sum, layout)
		return nil
	}
	// No valid series has this id, and no symbol table can be written for the entry.
	e.ID, at.validity, p.dangling = series.ID(p.labels.hasher.Term("", "")), dangling, true
	p.summary.offered = p.summary.offered.Plus(countsOf(e))
	return nil
}

func (p *parser) checkV2Metadata(at *location, f *fields) error {
	if len(f.bytes) > maxMetadataBytes {
		return fmt.Errorf("the metadata of a series has %d bytes, and the fixed limit is %d", len(f.bytes), maxMetadataBytes)
	}
	var m inlineMetadata
	if f.wire != wireBytes || !m.read(f.bytes) {
		return p.malformed("metadata")
	}
	if m.lastRef() < len(p.symbols) {
		p.soundMetadata = f.raw
	} else {
		at.validity = dangling
	}
	return nil
}

// sumRefs adds up the labels, as far as their references are in pairs and in range.
// On its own it keeps all that it needs in registers.
//
//go:noinline
func sumRefs(refs []uint32, symbols []symbol) (sum, layout uint64, bytes int, whole bool) {
	for i := 1; i < len(refs); i += 2 {
		nameRef, valueRef := int(refs[i-1]), int(refs[i])
		if nameRef >= len(symbols) || valueRef >= len(symbols) {
			return sum, layout, bytes, false
		}
		name, value := &symbols[nameRef], &symbols[valueRef]
		bytes += int(name.length) + int(value.length)
		if value.length == 0 {
			layout = extend(layout, 0)
			continue
		}
		sum, layout = sum+series.Hasher{}.Pair(name.hash, value.hash), extend(layout, name.hash)
	}
	return sum, layout, bytes, len(refs)%2 == 0
}

// appendRefs appends the references in a field, packed or not. It stops once
// they are too many for [maxLabels].
func appendRefs(refs []uint32, f *fields) (_ []uint32, ok bool) {
	if f.wire == wireVarint && len(refs) < refsRoom {
		refs = append(refs, uint32(f.value))
	}
	if f.wire != wireBytes {
		return refs, f.wire == wireVarint
	}
	return appendPackedRefs(refs, f.bytes)
}

func appendPackedRefs(refs []uint32, s string) (_ []uint32, ok bool) {
	// A reference takes a byte or more.
	count, room := len(refs), min(len(refs)+len(s), max(refsRoom, len(refs)))
	refs = slices.Grow(refs, room-count)[:room]
	for i := 0; uint(i) < uint(len(s)) && uint(count) < uint(len(refs)); count++ {
		switch b := s[i]; {
		case b < 0x80:
			refs[count], i = uint32(b), i+1
		case uint(i+1) < uint(len(s)) && s[i+1] < 0x80:
			refs[count], i = uint32(b)-0x80+uint32(s[i+1])<<7, i+2
		default:
			ref, n := uvarint(s[i:])
			if n == 0 {
				return refs[:count], false
			}
			refs[count], i = uint32(ref), i+n
		}
	}
	return refs[:count], true
}

func refsOf(dst []uint32, message string) []uint32 {
	f := fields{rest: message}
	for f.next() {
		if f.number == seriesLabels {
			dst, _ = appendRefs(dst, &f)
		}
	}
	return dst
}
