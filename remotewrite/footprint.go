package remotewrite

import (
	"unsafe"

	"github.com/cardguard/cardguard/series"
)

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
// it: at once, and after each Encode. An encoding in 1.0 counts as the last, since
// a [Client] goes on to 2.0 only until it has learned that the receiver needs it.
func (r *Request) Watch(fell func(footprint int)) {
	r.watcher = fell
	fell(r.footprint(true))
}

// held counts what a footprint is made of.
type held struct {
	// labels is the most of one series or exemplar.
	labels, entries, symbols int
	// encodes says that an encoding is still to come. If not, outputBytes is what the last has left.
	encodes     bool
	outputBytes int
}

func (b bounds) footprint() int {
	return b.bytesOf(held{labels: min(maxLabels, b.size/2), entries: b.entries().max(), symbols: b.symbols().max(), encodes: true})
}

func (r *Request) footprint(encodes bool) int {
	return min(r.bounds.footprint(), r.bounds.bytesOf(held{
		labels:  max(usualLabels, cap(r.labels.stray), cap(r.labels.names), cap(r.exemplars.labels)),
		entries: cap(r.entries), symbols: cap(r.symbols),
		encodes: encodes, outputBytes: cap(r.output.buffer),
	}))
}

func (b bounds) bytesOf(h held) int {
	const (
		// The lists of one entry's labels take about 160 bytes for each, and grow by doubling.
		labelBytes = 2 * 160
		entryBytes = int(unsafe.Sizeof(series.Entry{}) + unsafe.Sizeof(location{}) + unsafe.Sizeof(drop))
		// An encoder has two chunks, its compressor a table, and a translation its families.
		encoderBytes = chunkBytes*9/4 + 64<<10 + int(unsafe.Sizeof(encoder{})) + maxFamilies*128
		// A symbolTable has a string, a new number and up to four slots for each symbol.
		tableBytes = int(unsafe.Sizeof("")) + 5*4
		// A Client sends a copy of a small body.
		fixed = int(unsafe.Sizeof(Request{})) + maxCopiedBytes + slackBytes + 16<<10
	)
	if h.encodes {
		h.outputBytes = encoderBytes + h.symbols*tableBytes + b.outputWithGrowth()
	}
	return fixed + b.buffer() + b.keptLabels()*int(unsafe.Sizeof(plainLabel(0))+8) + b.keptRefs()*4 +
		h.labels*labelBytes + h.entries*entryBytes + h.symbols*int(unsafe.Sizeof(symbol{})) + h.outputBytes
}
