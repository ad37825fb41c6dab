package remotewrite

import (
	"errors"
	"fmt"

	"github.com/cardguard/cardguard/series"
)

// symbol is one string of a 2.0 request, hashed once however often it is used.
type symbol struct {
	hash          uint64
	start, length uint32
	// renumbered is its reference in the output, or zero while that lacks it.
	renumbered uint32
}

func (r *Request) text(ref uint32) string {
	s := &r.symbols[ref]
	return r.data[s.start : s.start+s.length]
}

func (r *Request) readV2() error {
	// Symbols may follow the series that use them, so they get a pass of their own.
	f := fields{rest: r.data}
	for f.next() {
		var err error
		switch f.number {
		case v2RequestSymbols:
			err = r.addSymbol(&f)
		case v2RequestSeries:
			_, err = r.addEntry(&f)
		case v1RequestSeries:
			err = errors.New("the body looks like remote write 1.0, but its Content-Type says 2.0")
		default:
			r.hasUnknownFields = true
		}
		if err != nil {
			return err
		}
	}
	if f.malformed {
		return r.malformed("field")
	}
	if len(r.symbols) > 0 && r.symbols[0].length > 0 {
		return errors.New("the body is not remote write 2.0: its first symbol must be empty")
	}
	all := r.Entries
	for i := range all {
		r.Entries = all[:i+1]
		if err := r.readV2Series(&all[i]); err != nil {
			return err
		}
	}
	return r.bounds.checkTotals(r.totals)
}

func (r *Request) addSymbol(f *fields) error {
	if f.wire != wireBytes {
		return r.malformed("symbol")
	}
	if len(r.symbols) == cap(r.symbols) {
		symbols, err := reserve(r.symbols, r, f.number, r.bounds.symbols())
		if err != nil {
			return err
		}
		r.symbols = symbols
	}
	r.symbols = append(r.symbols, symbol{
		hash:   r.decoder.hasher.Text(f.bytes),
		start:  uint32(len(r.data) - len(f.rest) - len(f.bytes)),
		length: uint32(len(f.bytes)),
	})
	return nil
}

func (r *Request) readV2Series(e *Entry) error {
	refs, described := r.refs[:0], false
	e.labelsEnd = e.start
	f := fields{rest: r.data[e.start:e.end]}
	for {
		if f.rest = e.skipPlainSamples(f.rest); !f.next() {
			break
		}
		switch f.number {
		case seriesLabels:
			var ok bool
			if refs, ok = appendRefs(refs, &f); !ok {
				return r.malformed("label reference")
			}
			if end := e.end - uint32(len(f.rest)); e.labelsEnd+uint32(len(f.raw)) == end {
				e.labelsEnd = end
			} else {
				e.scattered = true
			}
		case v2SeriesMetadata:
			e.splitMetadata, described = described, true
			if err := r.checkV2Metadata(e, &f); err != nil {
				return err
			}
		default:
			if err := r.readData(e, &f); err != nil {
				return err
			}
		}
	}
	if f.malformed {
		return r.malformed("label or sample")
	}
	if r.refs = refs; len(refs) > 2*maxLabels {
		return errTooManyLabels
	}
	if e.dangling {
		// A later field may have overridden the reference that is out of range.
		m := r.inlineMetadata(e)
		e.dangling = int(max(m.helpRef, m.unitRef)) >= len(r.symbols)
	}
	r.totals.samples += int(e.Samples)
	return r.identifyV2(e, refs)
}

func (r *Request) checkV2Metadata(e *Entry, f *fields) error {
	if f.wire != wireBytes {
		return r.malformed("metadata")
	}
	// Neighbouring series are mostly of one metric.
	if f.bytes == r.soundMetadata {
		return nil
	}
	if len(f.bytes) > maxMetadataBytes {
		return fmt.Errorf("the metadata of a series has %d bytes, and the fixed limit is %d", len(f.bytes), maxMetadataBytes)
	}
	m := fields{rest: f.bytes}
	for m.next() {
		if v2MetadataSchema.has(m.number) && !v2MetadataSchema[m.number].fits(&m) {
			return r.malformed("metadata")
		}
		if (m.number == v2MetadataHelp || m.number == v2MetadataUnit) && int(uint32(m.value)) >= len(r.symbols) {
			e.dangling = true
		}
	}
	if m.malformed {
		return r.malformed("metadata")
	}
	if !e.dangling {
		r.soundMetadata = f.bytes
	}
	return nil
}

func (r *Request) identifyV2(e *Entry, refs []uint32) error {
	var (
		hasher, symbols = &r.decoder.hasher, r.symbols
		sum, layout     uint64
		bytes           = r.totals.labelBytes
	)
	for len(refs) >= 2 && int(refs[0]) < len(symbols) && int(refs[1]) < len(symbols) {
		name, value := &symbols[refs[0]], &symbols[refs[1]]
		nameHash := uint64(0)
		if value.length > 0 {
			nameHash = name.hash
			sum += hasher.Pair(nameHash, value.hash)
		}
		layout = extend(layout, nameHash)
		bytes += int(name.length) + int(value.length)
		refs = refs[2:]
	}
	// Checked before any work that grows with the length of the strings.
	if r.totals.labelBytes = bytes; bytes > r.bounds.maxBytes {
		return r.bounds.checkTotals(r.totals)
	}
	if e.dangling || len(refs) > 0 || len(symbols) == 0 {
		// No valid series has this id, and no symbol table can be written for the entry.
		e.ID = series.ID(hasher.Term("", ""))
		e.dangling, e.dropped, r.changed = true, true, true
		return nil
	}
	r.identify(e, sum, layout)
	return nil
}

// appendRefs appends the references in a field, packed or not. It stops once
// they are too many for [maxLabels].
func appendRefs(refs []uint32, f *fields) (_ []uint32, ok bool) {
	const enough = 2*maxLabels + 2
	if f.wire == wireVarint && len(refs) < enough {
		refs = append(refs, uint32(f.value))
	}
	if f.wire != wireBytes {
		return refs, f.wire == wireVarint
	}
	for s, i := f.bytes, 0; i < len(s); {
		switch b := s[i]; {
		case len(refs) >= enough:
			return refs, true
		case b < 0x80:
			refs, i = append(refs, uint32(b)), i+1
		case i+1 < len(s) && s[i+1] < 0x80:
			refs, i = append(refs, uint32(b)-0x80+uint32(s[i+1])<<7), i+2
		default:
			ref, n := uvarint(s[i:])
			if n == 0 {
				return refs, false
			}
			refs, i = append(refs, uint32(ref)), i+n
		}
	}
	return refs, true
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

// loadV2 puts the label references of an entry in r.refs again.
func (r *Request) loadV2(e *Entry) { r.refs = refsOf(r.refs[:0], r.labelFields(e)) }
