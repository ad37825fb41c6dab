package remotewrite

import (
	"strings"

	"github.com/cardguard/cardguard/series"
)

// recentLabel is the label last met at one position of a series. Neighbouring
// series share most labels, and comparing bytes is cheaper than reading and hashing them.
type recentLabel struct {
	raw, name, value string
	nameHash, term   uint64
	replicaBit       uint32
	// plain says that it has a value, is no replica label, and sorts after the
	// recent label before it. False may also mean that nobody has checked.
	plain bool
}

func (r *Request) readV1() error {
	f := fields{rest: r.data}
	for f.next() {
		switch f.number {
		case v1RequestSeries:
			e, err := r.addEntry(&f)
			if err != nil {
				return err
			}
			if err := r.readV1Series(e, f.bytes); err != nil {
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
	return r.bounds.checkTotals(r.totals)
}

func (r *Request) readV1Series(e *Entry, rest string) error {
	var (
		sum      uint64
		position int
		replicas uint32
	)
	e.labelsEnd = e.start
	for rest != "" {
		if position >= len(r.recent) || !strings.HasPrefix(rest, r.recent[position].raw) {
			if size := plainSampleSize(rest); size > 0 {
				e.Samples++
				rest = rest[size:]
				continue
			}
			raw, name, value := cutPlainLabel(rest)
			if raw == "" {
				f := fields{rest: rest}
				if !f.next() || f.number == seriesLabels && !labelField.fits(&f) {
					return r.malformed("label or sample")
				}
				if f.number != seriesLabels {
					if err := r.readData(e, &f); err != nil {
						return err
					}
					rest = f.rest
					continue
				}
				raw = f.raw
				name, value = parseLabel(f.bytes)
			}
			if position == maxLabels {
				return errTooManyLabels
			}
			r.remember(position, raw, name, value)
		}
		l := &r.recent[position]
		if l.plain {
			sum += l.term
		} else {
			tidy := l.value != "" && (position == 0 || r.recent[position-1].name < l.name)
			l.plain = tidy && l.replicaBit == 0
			if !tidy {
				e.untidy, r.changed = true, true
			}
			if l.replicaBit == 0 {
				sum += l.term
			} else if l.value != "" {
				e.addReplica(l.term, l.value, l.replicaBit, replicas)
				replicas |= l.replicaBit
			}
		}
		if e.labelsEnd != e.end-uint32(len(rest)) {
			e.scattered = true
		} else {
			e.labelsEnd += uint32(len(l.raw))
		}
		rest = rest[len(l.raw):]
		position++
	}
	e.ID += series.ID(sum)
	r.totals.samples += int(e.Samples)
	return nil
}

// remember makes a label the recent one at its position.
func (r *Request) remember(position int, raw, name, value string) {
	hasher := r.decoder.hasher
	isNew := position == len(r.recent)
	if isNew {
		r.recent = append(r.recent, recentLabel{})
	}
	l := &r.recent[position]
	if isNew || l.name != name {
		l.name, l.nameHash, l.replicaBit, l.plain = name, hasher.Text(name), r.decoder.replicaBit(name), false
		if position+1 < len(r.recent) {
			r.recent[position+1].plain = false
		}
	}
	l.raw, l.value = raw, value
	if value == "" {
		l.term, l.plain = 0, false
	} else {
		l.term = hasher.Pair(l.nameHash, hasher.Text(value))
	}
}

// cutPlainLabel reads the label field at the start of s, if it is a name and then
// a value, in under 128 bytes. Otherwise raw is empty.
func cutPlainLabel(s string) (raw, name, value string) {
	if len(s) < 6 || s[0] != seriesLabels<<3|wireBytes || s[1] >= 0x80 || s[2] != labelName<<3|wireBytes {
		return "", "", ""
	}
	end, nameEnd := 2+int(s[1]), 4+int(s[3])
	if end > len(s) || nameEnd+2 > end || s[nameEnd] != labelValue<<3|wireBytes || nameEnd+2+int(s[nameEnd+1]) != end {
		return "", "", ""
	}
	return s[:end], s[4:nameEnd], s[nameEnd+2 : end]
}

func parseLabel(message string) (name, value string) {
	for f := (fields{rest: message}); f.next(); {
		switch f.number {
		case labelName:
			name = f.bytes
		case labelValue:
			value = f.bytes
		}
	}
	return name, value
}

// appendV1Labels appends the labels of a series or exemplar as they stand. It
// stops at one more than [maxLabels].
func appendV1Labels(dst []wireLabel, message string) []wireLabel {
	for message != "" && len(dst) <= maxLabels {
		raw, name, value := cutPlainLabel(message)
		if raw == "" {
			f := fields{rest: message}
			if f.next(); f.number != seriesLabels {
				message = f.rest
				continue
			}
			raw = f.raw
			name, value = parseLabel(f.bytes)
		}
		dst = append(dst, wireLabel{name: name, value: value, raw: raw})
		message = message[len(raw):]
	}
	return dst
}
