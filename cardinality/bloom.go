package cardinality

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/bits-and-blooms/bloom/v3"
)

// Enough for a false-positive rate of one in 2^64.
const maxBloomHashes = 64

// Bloom remembers hashes in fixed memory. It never forgets one, and now and then
// claims one that it was not given. It is not safe for concurrent use.
type Bloom struct{ filter *bloom.BloomFilter }

// NewBloom returns a filter that has the given rate of false positives once it
// holds count hashes. The rate is held between one in 10^12 and a half.
func NewBloom(count int, falsePositiveRate float64) *Bloom {
	return &Bloom{bloom.NewWithEstimates(uint(max(count, 1)), min(max(falsePositiveRate, 1e-12), 0.5))}
}

// Add remembers a hash, and reports whether it seemed to be there already.
func (b *Bloom) Add(hash uint64) (had bool) {
	var key [8]byte
	return b.filter.TestOrAdd(binary.LittleEndian.AppendUint64(key[:0], hash))
}

// Has reports whether a hash may have been added.
func (b *Bloom) Has(hash uint64) bool {
	var key [8]byte
	return b.filter.Test(binary.LittleEndian.AppendUint64(key[:0], hash))
}

// Clear forgets everything.
func (b *Bloom) Clear() { b.filter.ClearAll() }

// Bytes returns the memory that the filter holds.
func (b *Bloom) Bytes() int { return 8 * len(b.filter.BitSet().Words()) }

// Merge adds every hash of other.
func (b *Bloom) Merge(other *Bloom) error {
	if err := b.filter.Merge(other.filter); err != nil {
		return fmt.Errorf("%w: %w", ErrMismatch, err)
	}
	return nil
}

// AppendBinary appends the serialised filter to dst.
func (b *Bloom) AppendBinary(dst []byte) ([]byte, error) { return b.append(dst), nil }

// MarshalBinary serialises the filter.
func (b *Bloom) MarshalBinary() ([]byte, error) { return b.AppendBinary(nil) }

// UnmarshalBinary replaces the filter with a serialised one.
func (b *Bloom) UnmarshalBinary(data []byte) error { return unmarshal(b, data, readBloom) }

// The library's own format is not used: its reader allocates whatever a header claims.
func (b *Bloom) append(dst []byte) []byte {
	words := b.filter.BitSet().Words()
	dst = appendInt(appendInt(appendInt(dst, int(b.filter.Cap())), int(b.filter.K())), len(words))
	for _, word := range words {
		dst = binary.LittleEndian.AppendUint64(dst, word)
	}
	return dst
}

func readBloom(r *reader) Bloom {
	size, hashes, data := r.int(8*len(r.data)), r.int(maxBloomHashes), r.take(8)
	if !r.check(size > 0 && hashes > 0 && len(data)/8 == (size+63)/64) {
		return Bloom{}
	}
	filter := bloom.New(uint(size), uint(hashes))
	words := filter.BitSet().Words()
	for i := range words {
		words[i] = binary.LittleEndian.Uint64(data[8*i:])
	}
	return Bloom{filter}
}

// RotatingBloom remembers recent hashes in two generations of [Bloom]. It rotates
// by itself before it fills, so a flood makes it forget sooner but never raises
// its rate of false positives. It is not safe for concurrent use.
type RotatingBloom struct {
	current, previous Bloom
	held, capacity    int
}

// NewRotatingBloom returns a filter that remembers the last count hashes or more.
func NewRotatingBloom(count int, falsePositiveRate float64) *RotatingBloom {
	return &RotatingBloom{
		current:  *NewBloom(count, falsePositiveRate/2),
		previous: *NewBloom(count, falsePositiveRate/2),
		capacity: max(count, 1),
	}
}

// Add remembers a hash, and reports whether it seemed to be there already.
func (b *RotatingBloom) Add(hash uint64) (had bool) {
	if b.current.Has(hash) {
		return true
	}
	had = b.previous.Has(hash)
	if b.held >= b.capacity {
		b.Rotate()
	}
	b.current.Add(hash)
	b.held++
	return had
}

// Has reports whether a hash may have been added since the rotation before last.
func (b *RotatingBloom) Has(hash uint64) bool { return b.current.Has(hash) || b.previous.Has(hash) }

// Rotate forgets the hashes that were not added since the last rotation.
func (b *RotatingBloom) Rotate() {
	b.current, b.previous, b.held = b.previous, b.current, 0
	b.current.Clear()
}

// Bytes returns the memory that the filter holds.
func (b *RotatingBloom) Bytes() int { return 2 * b.current.Bytes() }

// Merge adds every hash of other, generation by generation. If that overfills a
// generation, there are more false positives until it has rotated out.
func (b *RotatingBloom) Merge(other *RotatingBloom) error {
	if err := b.current.Merge(&other.current); err != nil {
		return err
	}
	b.held = min(int(b.current.filter.ApproximatedSize()), b.held+other.held)
	return b.previous.Merge(&other.previous)
}

// AppendBinary appends the serialised filter to dst.
func (b *RotatingBloom) AppendBinary(dst []byte) ([]byte, error) {
	return b.previous.append(b.current.append(appendInt(appendInt(dst, b.held), b.capacity))), nil
}

// MarshalBinary serialises the filter.
func (b *RotatingBloom) MarshalBinary() ([]byte, error) { return b.AppendBinary(nil) }

// UnmarshalBinary replaces the filter with a serialised one.
func (b *RotatingBloom) UnmarshalBinary(data []byte) error {
	return unmarshal(b, data, func(r *reader) RotatingBloom {
		return RotatingBloom{held: r.int(math.MaxInt), capacity: r.int(math.MaxInt), current: readBloom(r), previous: readBloom(r)}
	})
}
