package remotewrite

import (
	"fmt"

	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/model/value"

	"github.com/cardguard/cardguard/series"
)

// parser walks a message once. It checks every field, so that later readers
// needn't, and finds the entries and their ids.
type parser struct {
	*message
	labels    *labelReader
	exemplars *exemplarReader
	bounds    bounds

	summary   summary
	objects   int // histograms, exemplars and exemplar labels
	textBytes int // of the labels of 2.0, where it can exceed the size of the body
	dangling  bool
	// soundMetadata is the field of 2.0 metadata that was checked last.
	soundMetadata string
	// trailer is the field of [declarationsField], if the message ends with one.
	trailer fields
}

func (p *parser) parseV1() error {
	var f fields
	for at := 0; at < len(p.data); {
		start, end := shortField(p.data, at, v1RequestSeries)
		if end > len(p.data) {
			if f.rest = p.data[at:]; !f.next() {
				break
			}
			start, end = p.boundsOf(&f)
			switch {
			case f.number == v1RequestSeries && f.wire != wireBytes:
				return p.malformed("series")
			case f.number == v1RequestMetadata && (f.wire != wireBytes || !v1MetadataSchema.fits(f.bytes)):
				return p.malformed("metadata")
			case f.number != v1RequestSeries:
				p.hasMetadata, at = p.hasMetadata || f.number == v1RequestMetadata, end
				continue
			}
		}
		if err := p.parseV1Series(at, start, end); err != nil {
			return err
		}
		at = end
	}
	return p.finish(&f)
}

// boundsOf returns where the content of a length-delimited field at the top starts, and where any field ends.
func (p *parser) boundsOf(f *fields) (start, end int) {
	end = len(p.data) - len(f.rest)
	return end - len(f.bytes), end
}

func (p *parser) parseV1Series(head, start, end int) error {
	if err := p.makeRoomForEntry(); err != nil {
		return err
	}
	e, at := p.addEntry(head, start, end)
	sum, layout, next := p.labels.scanPlain(start, end)
	at.labelsEnd = uint32(next)
	for rest := skipPlainSamples(e, p.data[next:end]); rest != ""; rest = skipPlainSamples(e, rest) {
		f, labels := fields{rest: rest}, p.labels
		switch {
		case !f.next() || f.number == seriesLabels && !labelField.fits(&f):
			return p.malformed("label or sample")
		case f.number != seriesLabels:
			if err := p.checkData(e, at, &f); err != nil {
				return err
			}
		case len(labels.plain)+len(labels.stray) == maxLabels:
			return errTooManyLabels
		default:
			term, nameHash := labels.scanStray(&f)
			sum, layout, at.scattered = sum+term, extend(layout, nameHash), true
		}
		rest = f.rest
	}
	p.labels.keepV1(at)
	p.identify(e, at, sum, layout)
	return nil
}

// finish checks the last field, and bounds what readers can be made to build.
func (p *parser) finish(last *fields) error {
	if last.malformed {
		return p.malformed("field")
	}
	if last.number == declarationsField && last.wire == wireBytes && last.rest == "" {
		p.trailer = *last
	}
	b, samples := p.bounds, p.summary.offered.Samples
	if limit := spareItems + b.maxBytes/16; samples > limit {
		return &LimitError{"samples", samples, limit}
	}
	if limit := spareItems + b.maxBytes/64; p.objects > limit {
		return &LimitError{"histograms, exemplars and exemplar labels", p.objects, limit}
	}
	return nil
}

// roomFor returns the capacity for all the fields of this number in the message.
func (p *parser) roomFor(number uint32, q quota) (int, error) {
	count := 0
	f := fields{rest: p.data}
	for f.next() {
		if f.number == number {
			count++
		}
	}
	return min(count+count/4, q.max()), q.check(count)
}

func (p *parser) makeRoomForEntry() error {
	if len(p.entries) < cap(p.entries) {
		return nil
	}
	return p.growEntries()
}

func (p *parser) growEntries() error {
	room, err := p.roomFor(p.version.seriesField(), p.bounds.entries())
	if err == nil {
		p.entries = append(make([]series.Entry, 0, room), p.entries...)
		p.locations = append(make([]location, 0, room), p.locations...)
	}
	return err
}

// addEntry adds an entry, for which there is room, given where its field and its content start.
func (p *parser) addEntry(head, start, end int) (*series.Entry, *location) {
	n := len(p.entries)
	p.entries, p.locations = p.entries[:n+1], p.locations[:n+1]
	e, at := &p.entries[n], &p.locations[n]
	*e = series.Entry{}
	*at = location{}
	at.start, at.end, at.headBytes = uint32(start), uint32(end), uint8(start-head)
	return e, at
}

// skipPlainSamples counts the plain samples at the start of s, and returns what follows them.
func skipPlainSamples(e *series.Entry, s string) string {
	for s != "" {
		size := plainSampleSize(s)
		if size == 0 {
			break
		}
		e.Samples++
		e.Stale, s = size == fullSampleBytes && load64(s[3:]) == value.StaleNaN, s[size:]
	}
	return s
}

// checkData checks and counts a field of a series that is not its labels.
func (p *parser) checkData(e *series.Entry, at *location, f *fields) error {
	switch v := p.version; f.number {
	case seriesSamples:
		if f.wire != wireBytes || !sampleSchemas[v].fits(f.bytes) {
			return p.malformed("sample")
		}
		e.Samples++
		e.Stale = value.IsStaleNaN(readPoint(f.bytes, sampleValue, sampleTimestamp).Value)
	case v.histogramsField():
		if f.wire != wireBytes || !histogramSchemas[v].fits(f.bytes) {
			return p.malformed("histogram")
		}
		e.Histograms++
		e.Stale = value.IsStaleNaN(readPoint(f.bytes, histogramSum, histogramTimestamp).Value)
		p.objects++
		if histogram.IsCustomBucketsSchema(schemaOf(f.bytes)) {
			at.customBuckets, p.summary.customBuckets = true, true
		}
	case v.exemplarsField():
		if f.wire != wireBytes || !exemplarSchemas[v].fits(f.bytes) {
			return p.malformed("exemplar")
		}
		labels, ok := p.exemplars.read(p.message, f.bytes)
		if len(labels) > maxLabels {
			return errTooManyLabels
		}
		if ok {
			e.Exemplars++
		}
		p.objects += 1 + len(labels)
		for i := 0; v == V2 && i < len(labels); i++ {
			p.textBytes += len(labels[i].name) + len(labels[i].value)
		}
	}
	return nil
}

func (p *parser) malformed(what string) error {
	return fmt.Errorf("the body is not remote write %s: malformed %s at or after series %d", p.version, what, len(p.entries))
}

// identify completes the entry whose labels are loaded, given the sum of their terms.
func (p *parser) identify(e *series.Entry, at *location, sum, layout uint64) {
	p.summary.offered = p.summary.offered.Plus(countsOf(e))
	at.layout, e.ID = layout, series.ID(sum)
	usual := &p.labels.usualLayouts[layout>>32%uint64(len(p.labels.usualLayouts))]
	if *usual == layout|1 {
		return
	}
	a := p.labels.arrange(at, nil)
	if a.invalid != nil {
		at.validity = badNames
	} else if a.sorted && len(a.replicas) == 0 {
		*usual = layout | 1
	}
	if !a.sorted {
		at.unsorted, p.summary.unsorted = true, true
	}
	for _, position := range a.replicas {
		// An invalid one stays in the id, or the entry would pass for a valid series.
		if _, text, term := p.labels.get(position); a.invalid == nil && isStorable(text) {
			e.Replica += term
		}
	}
	e.ID -= series.ID(e.Replica)
}
