package remotewrite

import (
	"errors"

	"github.com/cardguard/cardguard/series"
)

// symbol is one string of a 2.0 request, hashed once however often it is used.
type symbol struct {
	hash          uint64
	start, length uint32
	// follows is one more than the reference of a name that this one is known to
	// sort after. It stays zero for replica labels, which need a closer look.
	follows uint32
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
	refs := r.refs[:0]
	e.labelsEnd = e.start
	f := fields{rest: r.data[e.start:e.end]}
	for {
		if size := plainSampleSize(f.rest); size > 0 {
			e.Samples++
			f.rest = f.rest[size:]
			continue
		}
		if !f.next() {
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
	r.totals.samples += int(e.Samples)
	r.identify(e, refs)
	if r.totals.labelBytes > r.bounds.maxBytes {
		return r.bounds.checkTotals(r.totals)
	}
	if e.dangling {
		// No valid series has this id, and no symbol table can be written for the entry.
		e.ID = series.ID(r.decoder.hasher.Term("", ""))
		e.dropped, r.changed = true, true
	}
	return nil
}

func (r *Request) checkV2Metadata(e *Entry, f *fields) error {
	if f.wire != wireBytes {
		return r.malformed("metadata")
	}
	// Neighbouring series are mostly of one metric.
	if f.bytes == r.soundMetadata {
		return nil
	}
	if !v2MetadataSchema.fits(f.bytes) {
		return r.malformed("metadata")
	}
	for m := (fields{rest: f.bytes}); m.next(); {
		if (m.number == v2MetadataHelp || m.number == v2MetadataUnit) && int(uint32(m.value)) >= len(r.symbols) {
			e.dangling = true
			return nil
		}
	}
	r.soundMetadata = f.bytes
	return nil
}

// identify works out an entry's id, and whether its labels are tidy.
func (r *Request) identify(e *Entry, refs []uint32) {
	const first = ^uint32(0)
	var (
		hasher, symbols = r.decoder.hasher, r.symbols
		sum             uint64
		bytes           = r.totals.labelBytes
		previous        = first
		replicas        uint32
	)
	for ; len(refs) >= 2 && int(max(refs[0], refs[1])) < len(symbols); refs = refs[2:] {
		name, value := &symbols[refs[0]], &symbols[refs[1]]
		term := hasher.Pair(name.hash, value.hash)
		bytes += int(name.length) + int(value.length)
		if name.follows == previous && value.length > 0 {
			sum += term
			previous = refs[0] + 1
			continue
		}
		if bytes > r.bounds.maxBytes {
			break
		}
		text := r.text(refs[0])
		tidy := value.length > 0 && (previous == first || r.text(previous-1) < text)
		if !tidy {
			e.untidy, r.changed = true, true
		}
		switch bit := r.decoder.replicaBit(text); {
		case value.length == 0:
		case bit != 0:
			e.addReplica(term, r.text(refs[1]), bit, replicas)
			replicas |= bit
		default:
			sum += term
			if tidy {
				name.follows = previous
			}
		}
		previous = refs[0] + 1
	}
	e.ID += series.ID(sum)
	e.dangling = e.dangling || len(refs) > 0
	r.totals.labelBytes = bytes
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
	for s := f.bytes; s != "" && len(refs) < enough; {
		ref, n := uvarint(s)
		if n == 0 {
			return refs, false
		}
		refs, s = append(refs, uint32(ref)), s[n:]
	}
	return refs, true
}

// appendV2Labels appends the labels of a series or exemplar as they stand. It
// reports whether their references pair up and are all in range.
func (r *Request) appendV2Labels(dst []wireLabel, message string) (_ []wireLabel, ok bool) {
	refs := r.moreRefs[:0]
	for f := (fields{rest: message}); f.next(); {
		if f.number == seriesLabels {
			refs, _ = appendRefs(refs, &f)
		}
	}
	r.moreRefs = refs
	for ; len(refs) >= 2 && int(max(refs[0], refs[1])) < len(r.symbols); refs = refs[2:] {
		dst = append(dst, wireLabel{name: r.text(refs[0]), value: r.text(refs[1]), nameRef: refs[0], valueRef: refs[1]})
	}
	return dst, len(refs) == 0
}
