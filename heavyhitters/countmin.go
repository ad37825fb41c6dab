// Package heavyhitters finds the most frequent keys of a stream in fixed memory.
package heavyhitters

import (
	"errors"
	"math"
	"math/bits"
	"slices"

	"github.com/zeebo/xxh3"
)

const maxRows = 8

// Accuracy sizes a sketch: with a probability of at least 1-Delta, a count is too
// high by at most Epsilon times the sum of all counts.
type Accuracy struct {
	// Epsilon is held between one in ten million and 1, and Delta between one in 2,000 and a half.
	Epsilon, Delta float64
}

// ErrMismatch is the cause when two sketches differ in size or seed.
var ErrMismatch = errors.New("sketches have different parameters")

// CountMin estimates how often each key was added, up to 2^32-1, and never too
// low. It is not safe for concurrent use.
type CountMin struct {
	counters []uint32 // row after row
	width    uint64
	seed     uint64
}

// NewCountMin returns an empty sketch. Only sketches with the same arguments merge.
func NewCountMin(a Accuracy, seed uint64) *CountMin {
	width := uint64(math.Ceil(math.E / min(max(a.Epsilon, 1e-7), 1)))
	rows := uint64(min(math.Ceil(-math.Log(min(max(a.Delta, 1e-12), 0.5))), maxRows))
	return &CountMin{counters: make([]uint32, width*rows), width: width, seed: seed}
}

// Add counts a key n times, and returns its new estimate.
func (c *CountMin) Add(key string, n uint64) uint64 {
	return c.AddHash(xxh3.HashStringSeed(key, c.seed), n)
}

// AddHash is Add for a key that the caller has hashed well. It raises only the
// counters that are below the new estimate, so keys that collide seldom add up.
func (c *CountMin) AddHash(hash, n uint64) uint64 {
	var buffer [maxRows]uint64
	places, least := buffer[:0], uint32(math.MaxUint32)
	for row := uint64(0); row < uint64(len(c.counters)); row += c.width {
		var column uint64
		column, hash = bits.Mul64(hash, c.width)
		places, least = append(places, row+column), min(least, c.counters[row+column])
		hash *= 0x9e3779b97f4a7c15
	}
	estimate := saturatingSum(least, n)
	for _, at := range places {
		c.counters[at] = max(c.counters[at], estimate)
	}
	return uint64(estimate)
}

func saturatingSum(a uint32, b uint64) uint32 { return a + uint32(min(b, uint64(math.MaxUint32-a))) }

// Count returns the estimate for a key.
func (c *CountMin) Count(key string) uint64 { return c.Add(key, 0) }

// Noise returns the usual estimate of a key that was never added. Other estimates are too high by up to about as much.
func (c *CountMin) Noise() uint64 {
	var probes [7]uint64
	for i := range probes {
		probes[i] = c.Count(string(rune(i)))
	}
	slices.Sort(probes[:])
	return probes[len(probes)/2]
}

// Fade halves every count, so that recent keys outweigh old ones.
func (c *CountMin) Fade() {
	for i := range c.counters {
		c.counters[i] /= 2
	}
}

// Merge adds the counts of other.
func (c *CountMin) Merge(other *CountMin) error {
	if c.width != other.width || len(c.counters) != len(other.counters) || c.seed != other.seed {
		return ErrMismatch
	}
	for i, n := range other.counters {
		c.counters[i] = saturatingSum(c.counters[i], uint64(n))
	}
	return nil
}

// Bytes returns the memory that the sketch holds beyond its struct.
func (c *CountMin) Bytes() int { return 4 * cap(c.counters) }
