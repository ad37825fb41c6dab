package remotewrite

import (
	"fmt"
	"math/bits"

	"github.com/cardguard/cardguard/series"
)

// DefaultMaxDecodedBytes is the default of [Options.MaxDecodedBytes].
const DefaultMaxDecodedBytes = 32 << 20

const (
	sizeFlag = "--write.max-request-size"

	// maxDecodedBytes keeps offsets within 32 bits.
	maxDecodedBytes = 1 << 30
	// maxLabels bounds the labels of one series or exemplar.
	maxLabels = 1024
	// usualLabels is more than nearly every series has.
	usualLabels = 64
	// refsRoom holds the references of one series, or enough of them to tell that it has too many.
	refsRoom = 2*maxLabels + 2
	// maxStringBytes is the longest string that Prometheus's labels package takes without a panic.
	maxStringBytes = 1<<24 - 1
	// maxMetadataBytes bounds the metadata of a 2.0 series, which is three numbers today.
	maxMetadataBytes = 4096
	// spareItems lets a request have this many series or symbols, however small they are.
	spareItems = 1024

	// slackBytes follow the body in its buffer, so that a reader may load the
	// head of a label, or a block of text, before it checks where the body ends.
	slackBytes = 256 + series.BlockBytes

	// Buffers come in powers of four up to usualBytes, since each size keeps idle
	// ones of its own, and then in powers of two. The largest are not pooled.
	minPooledBytes = 4 << 10
	usualBytes     = 1 << 20
	maxPooledBytes = 8 << 20
)

var errTooManyLabels = fmt.Errorf("a series or exemplar has more than %d labels, which is a fixed limit", maxLabels)

// LimitError says that a request is past a limit that follows from [Options.MaxDecodedBytes].
type LimitError struct {
	// What names the unit of Value and Limit.
	What string
	// Value is how far reading got: the request has at least so many.
	Value, Limit int
}

func (e *LimitError) Error() string {
	return fmt.Sprintf("the request has at least %d %s, and the limit is %d: send smaller requests, or raise %s", e.Value, e.What, e.Limit, sizeFlag)
}

// bounds says what one request may hold and use. It is known before the body is decompressed.
type bounds struct {
	version  Version
	size     int // of the decompressed body
	maxBytes int
}

// quota bounds a count both by the size limit, and by what a body of this size
// can hold unless it is padded with empty items.
type quota struct {
	what            string
	bySize, byLimit int
}

func (b bounds) entries() quota {
	// The smallest series that has a name and a sample of this century takes 26 and 15 bytes.
	return b.quota("series", [...]int{V1: 26, V2: 12}[b.version], 128)
}

func (b bounds) symbols() quota {
	if b.version == V1 {
		return quota{}
	}
	return b.quota("symbols", 6, 64)
}

func (b bounds) quota(what string, smallest, usual int) quota {
	return quota{what, min(b.size/2, spareItems+b.size/smallest), spareItems + b.maxBytes/usual}
}

func (q quota) max() int { return min(q.bySize, q.byLimit) }

func (q quota) check(count int) error {
	if count > q.byLimit {
		return &LimitError{q.what, count, q.byLimit}
	}
	if count > q.bySize {
		return fmt.Errorf("the request has %d %s, and the limit for its size is %d: most of them must be empty", count, q.what, q.bySize)
	}
	return nil
}

// buffer is the size of the buffer to decompress into.
func (b bounds) buffer() int {
	if b.size > maxPooledBytes {
		return b.size
	}
	log := bits.Len(uint(max(b.size, minPooledBytes) - 1))
	if b.size <= usualBytes {
		log += log % 2
	}
	return 1 << log
}

// keptLabels is the room for the labels of a 1.0 request, of which a usual one takes
// 30 bytes, and for those of one more series. Labels past it are scanned again when needed.
func (b bounds) keptLabels() int {
	if b.version != V1 {
		return 0
	}
	return min(b.buffer(), maxPooledBytes)/32 + usualLabels
}

// keptRefs is the same for the label references of 2.0, of which a usual request has one for four bytes.
func (b bounds) keptRefs() int {
	if b.version != V2 {
		return 0
	}
	return min(b.buffer(), usualBytes)/4 + refsRoom
}

// output is the room for one compressed body. It suffices for data that doesn't
// compress at all, which 2.0 needs twice over to put its symbols first.
func (b bounds) output() int {
	return chunkBytes/2 + (b.size+b.size/16)*[...]int{V1: 1, V2: 2}[b.version]
}

// outputWithGrowth adds the first, smaller buffer that an output starts in.
func (b bounds) outputWithGrowth() int { return b.output() + b.output()/4 }
