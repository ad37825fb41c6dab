// Package cardinality counts series, and the values of their labels, over a
// sliding window, in bounded memory and with bounded work.
//
// [Tracker] holds the counts of one tenant. A small metric is a table of its
// series. A large one is a set of sketches, and a table that samples its series.
//
// [HyperLogLog], [Window] and [Bloom] are also useful alone. They take hashes,
// which must be well mixed and, to be merged, made with one seed. The HyperLogLog
// is our own, since a tracker holds tens of thousands: it needs half the memory of
// axiomhq/hyperloglog and adds faster (BenchmarkHyperLogLog), and is tested against it.
package cardinality

import (
	"errors"

	"github.com/cardguard/cardguard/internal/window"
)

// Time is a count of ticks. A count covers the current slice and the four before
// it, so a silent series leaves after one to one and a quarter windows.
const (
	TicksPerSlice  = window.TicksPerSlice
	TicksPerWindow = window.TicksPerWindow

	liveSlices = window.SlicesPerWindow + 1
	liveTicks  = liveSlices * TicksPerSlice
)

// expiry returns the tick at which what arrives at a tick has left the window.
func expiry(tick uint64) uint64 { return tick - tick%TicksPerSlice + liveTicks }

var (
	// ErrMismatch is the cause when two sketches differ in size or seed.
	ErrMismatch = errors.New("sketches have different parameters")
	// ErrCorrupt is the cause when bytes are not a serialised sketch.
	ErrCorrupt = errors.New("malformed sketch")
)
