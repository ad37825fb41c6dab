package remotewrite

import "unsafe"

// Footprint returns the most memory that decoding, encoding and sending body can
// hold, without decompressing it. An error calls for status 400.
//
// Only edits or a translation can make the output much larger than the input.
// Such requests take turns, from Encode to Release, so all of them together hold
// at most one output of MaxDecodedBytes beyond their footprints.
func (d *Decoder) Footprint(body []byte, f Format) (int, error) {
	b, err := d.boundsOf(body, f)
	if err != nil {
		return 0, err
	}
	return b.footprint(), nil
}

// Watch tells a function how the request's footprint falls as more is known of
// it: at once, and after each Encode. The figures hold if it is then encoded as
// [Client.Send] does it: at most once in each version, and in 1.0 last.
func (r *Request) Watch(fell func(footprint int)) {
	r.watcher = fell
	fell(r.footprint(int(r.Version) + 1))
}

// holdings counts what a footprint is made of.
type holdings struct {
	// labels is the most of one series or exemplar.
	labels, entries, symbols int
	// encodings is how many are still to come, and outputBytes what those before have left.
	encodings, outputBytes int
}

func (b bounds) footprint() int {
	return b.bytesOf(holdings{
		labels:  min(maxLabels, b.size/2),
		entries: b.entries().max(),
		symbols: b.symbols().max(),
		// A 2.0 request may be encoded in both versions.
		encodings: int(b.version) + 1,
	})
}

// footprint counts the outputs of the first so many versions as still to come.
func (r *Request) footprint(encodings int) int {
	h := holdings{
		labels:    max(usualLabels, cap(r.stray), cap(r.refs)/2, cap(r.lists.exemplar)),
		entries:   cap(r.Entries),
		symbols:   max(cap(r.symbols), cap(r.table.texts)),
		encodings: encodings,
	}
	for _, output := range r.outputs[encodings:] {
		h.outputBytes += cap(output)
	}
	return min(r.bounds.bytesOf(h), r.bounds.footprint())
}

func (b bounds) bytesOf(h holdings) int {
	const (
		// The lists of one entry's labels take about 160 bytes for each, and grow by doubling.
		labelBytes  = 2 * 160
		entryBytes  = int(unsafe.Sizeof(Entry{}))
		symbolBytes = int(unsafe.Sizeof(symbol{}) + unsafe.Sizeof(""))
		// A writer has two chunks, and its compressor a table.
		writerBytes = chunkBytes*9/4 + 64<<10
		// The families of a translation, and the copy that a Client sends.
		fixed = maxFamilies*64 + maxCopiedBytes + slackBytes
	)
	return fixed + b.buffer() + b.plainLabels()*int(unsafe.Sizeof(plainLabel{})) + h.labels*labelBytes + h.entries*entryBytes + h.symbols*symbolBytes +
		h.outputBytes + h.encodings*(writerBytes+b.outputWithGrowth())
}
