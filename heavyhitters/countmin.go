// Package heavyhitters finds the most frequent keys of a stream in fixed memory.
package heavyhitters

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"

	"github.com/zeebo/xxh3"
)

var (
	// ErrMismatch is the cause when two sketches differ in size or seed.
	ErrMismatch = errors.New("sketches have different parameters")
	// ErrCorrupt is the cause when bytes are not a serialised sketch.
	ErrCorrupt = errors.New("malformed sketch")
)

// Accuracy sizes a sketch: with a probability of at least 1-Delta, a count is too
// high by at most Epsilon times the sum of all counts.
type Accuracy struct {
	// Epsilon is held between one in ten million and 1, and Delta between one in 10^12 and a half.
	Epsilon, Delta float64
}

// CountMin estimates how often each key was added, and never too low. It is not
// safe for concurrent use.
type CountMin struct {
	counters []uint64 // row after row
	width    uint64
	seed     uint64
}

// NewCountMin returns an empty sketch. Only sketches with the same arguments merge.
func NewCountMin(a Accuracy, seed uint64) *CountMin {
	width := uint64(math.Ceil(math.E / min(max(a.Epsilon, 1e-7), 1)))
	rows := uint64(math.Ceil(-math.Log(min(max(a.Delta, 1e-12), 0.5))))
	return &CountMin{counters: make([]uint64, width*rows), width: width, seed: seed}
}

// Add counts a key n times, and returns its new estimate.
func (c *CountMin) Add(key string, n uint64) uint64 {
	hash := xxh3.HashString128Seed(key, c.seed)
	least := uint64(math.MaxUint64)
	for row := uint64(0); row < uint64(len(c.counters)); row += c.width {
		column, _ := bits.Mul64(hash.Lo, c.width)
		c.counters[row+column] += n
		least = min(least, c.counters[row+column])
		hash.Lo += hash.Hi
	}
	return least
}

// Count returns the estimate for a key.
func (c *CountMin) Count(key string) uint64 { return c.Add(key, 0) }

// Fade halves every count, so that recent keys outweigh old ones.
func (c *CountMin) Fade() {
	for i := range c.counters {
		c.counters[i] /= 2
	}
}

// Merge adds the counts of other.
func (c *CountMin) Merge(other *CountMin) error {
	if c.width != other.width || len(c.counters) != len(other.counters) || c.seed != other.seed {
		return fmt.Errorf("%w: accuracy or seed", ErrMismatch)
	}
	for i, n := range other.counters {
		c.counters[i] += n
	}
	return nil
}

// AppendBinary appends the serialised sketch to b.
func (c *CountMin) AppendBinary(b []byte) ([]byte, error) {
	for _, numbers := range [][]uint64{{c.seed, c.width, uint64(len(c.counters))}, c.counters} {
		for _, n := range numbers {
			b = binary.AppendUvarint(b, n)
		}
	}
	return b, nil
}

// MarshalBinary serialises the sketch.
func (c *CountMin) MarshalBinary() ([]byte, error) { return c.AppendBinary(nil) }

// UnmarshalBinary replaces the sketch with a serialised one.
func (c *CountMin) UnmarshalBinary(data []byte) error {
	var numbers []uint64
	for len(data) > 0 {
		n, size := binary.Uvarint(data)
		if size <= 0 {
			return ErrCorrupt
		}
		numbers, data = append(numbers, n), data[size:]
	}
	if len(numbers) < 4 {
		return ErrCorrupt
	}
	seed, width, size, counters := numbers[0], numbers[1], numbers[2], numbers[3:]
	if size != uint64(len(counters)) || width == 0 || size%width != 0 {
		return ErrCorrupt
	}
	*c = CountMin{counters: counters, width: width, seed: seed}
	return nil
}
