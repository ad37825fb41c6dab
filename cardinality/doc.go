// Package cardinality counts series, and the values of their labels, over a
// sliding window and in bounded memory.
//
// [Tracker] holds the counts of one tenant. It is built from [HyperLogLog] and
// [Window], which are also useful alone, as are [Bloom] and [RotatingBloom].
// Sketches take hashes, which must be well mixed and, to be merged, made with
// one seed.
//
// The Bloom filters wrap bits-and-blooms/bloom. The HyperLogLog is our own, since
// a tracker holds tens of thousands: it needs half the memory of
// axiomhq/hyperloglog and adds faster (BenchmarkHyperLogLog), and is tested
// against it.
package cardinality

import "errors"

// Time is a count of ticks. A count covers the current slice and the four before
// it, so a silent series leaves after one to one and a quarter windows.
const (
	TicksPerSlice  = 10
	TicksPerWindow = 40

	liveSlices = TicksPerWindow/TicksPerSlice + 1
	liveTicks  = liveSlices * TicksPerSlice
)

var (
	// ErrMismatch is the cause when two sketches differ in size or seed.
	ErrMismatch = errors.New("sketches have different parameters")
	// ErrCorrupt is the cause when bytes are not a serialised sketch.
	ErrCorrupt = errors.New("malformed sketch")
)
