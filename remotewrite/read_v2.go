package remotewrite

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cardguard/cardguard/series"
)

// symbol is one string of a 2.0 request, hashed once however often it is used.
type symbol struct {
	hash          uint64
	start, length uint32
	// renumbered is its reference in the output, or zero while that lacks it.
	renumbered uint32
	// storable is set once it has been checked as a value.
	storable bool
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
	return r.checkTotals()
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
			e.scattered, described = e.scattered || described, true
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
	if e.validity == dangling {
		// A later field may have overridden the reference that is out of range.
		if m := r.inlineMetadata(e); int(max(m.helpRef, m.unitRef)) < len(r.symbols) {
			e.validity = unchecked
		}
	}
	r.offered = r.offered.Plus(e.counts())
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
			e.validity = dangling
		}
	}
	if m.malformed {
		return r.malformed("metadata")
	}
	if e.validity != dangling {
		r.soundMetadata = f.bytes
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

func (r *Request) identifyV2(e *Entry, refs []uint32) error {
	sum, layout, bytes, whole := sumRefs(refs, r.symbols)
	// Checked before any work that grows with the length of the strings.
	if r.totals.labelBytes += bytes; r.totals.labelBytes > r.bounds.maxBytes {
		return r.checkTotals()
	}
	if e.validity == dangling || !whole || len(r.symbols) == 0 {
		// No valid series has this id, and no symbol table can be written for the entry.
		e.ID = series.ID(r.decoder.hasher.Term("", ""))
		e.validity = dangling
		r.drop(e)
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
	// A reference takes a byte or more.
	count, room := len(refs), min(len(refs)+len(f.bytes), max(enough, len(refs)))
	refs = slices.Grow(refs, room-count)[:room]
	for s, i := f.bytes, 0; uint(i) < uint(len(s)) && uint(count) < uint(len(refs)); count++ {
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

// loadV2 puts the label references of an entry in r.refs again.
func (r *Request) loadV2(e *Entry) { r.refs = refsOf(r.refs[:0], r.labelFields(e)) }

// areV2ValuesStorable checks the values of the loaded 2.0 entry, each symbol once a request.
func (r *Request) areV2ValuesStorable() bool {
	for i := 1; i < len(r.refs); i += 2 {
		s := &r.symbols[r.refs[i]]
		if s.storable = s.storable || isStorable(r.text(r.refs[i])); !s.storable {
			return false
		}
	}
	return true
}
