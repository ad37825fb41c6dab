package remotewrite

import "github.com/cardguard/cardguard/series"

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

func (r *Request) readV1Series(e *Entry, message string) error {
	sum, layout, rest := r.scanV1Labels(message)
	e.labelsEnd = e.end - uint32(len(rest))
	for rest = e.skipPlainSamples(rest); rest != ""; rest = e.skipPlainSamples(rest) {
		f := fields{rest: rest}
		switch {
		case !f.next() || f.number == seriesLabels && !labelField.fits(&f):
			return r.malformed("label or sample")
		case f.number != seriesLabels:
			if err := r.readData(e, &f); err != nil {
				return err
			}
		case len(r.scanned) == maxLabels:
			return errTooManyLabels
		default:
			term, nameHash := r.scanV1Field(&f)
			sum, layout, e.scattered = sum+term, extend(layout, nameHash), true
		}
		rest = f.rest
	}
	r.totals.samples += int(e.Samples)
	r.identify(e, sum, layout)
	return nil
}

// scanV1Labels reads and hashes the plain labels at the start of a series into
// r.scanned, and returns what follows them. A plain label is a name and then a
// value, and nothing else. This is the loop that most time is spent in. Hashing
// every label measures faster than comparing it with that of the series before.
func (r *Request) scanV1Labels(s string) (sum, layout uint64, rest string) {
	hasher := &r.decoder.hasher
	scanned := r.scanned[:usualLabels]
	count, at := 0, 0
	for ; count < usualLabels; count++ {
		start, end := shortField(s, at, seriesLabels)
		nameStart, nameEnd := shortField(s, start, labelName)
		valueStart, valueEnd := shortField(s, nameEnd, labelValue)
		if end > len(s) || valueEnd != end || valueStart >= end || nameStart >= nameEnd {
			break
		}
		l := &scanned[count]
		l.Name, l.Value, at = s[nameStart:nameEnd], s[valueStart:end], end
		nameHash := hasher.Text(l.Name)
		l.Term = hasher.Pair(nameHash, hasher.Text(l.Value))
		sum, layout = sum+l.Term, extend(layout, nameHash)
	}
	r.scanned = r.scanned[:count]
	return sum, layout, s[at:]
}

// scanV1Field goes on where scanV1Labels stopped: at a label in another spelling
// or place, or past the usual number. For a label without a value it returns zeros.
func (r *Request) scanV1Field(f *fields) (term, nameHash uint64) {
	name, value := parseLabel(f.bytes)
	if hasher := &r.decoder.hasher; value != "" {
		nameHash = hasher.Text(name)
		term = hasher.Pair(nameHash, hasher.Text(value))
	}
	r.scanned = append(r.scanned, series.Label{Name: name, Value: value, Term: term})
	return term, nameHash
}

// loadV1 puts an entry's labels in r.scanned again.
func (r *Request) loadV1(e *Entry) {
	_, _, rest := r.scanV1Labels(r.labelFields(e))
	f := fields{rest: rest}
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
