package cardinality

import (
	"encoding/binary"
	"fmt"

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

// Bytes returns the memory that the filter holds.
func (b *Bloom) Bytes() int { return 8 * len(b.filter.BitSet().Words()) }

// Merge adds every hash of other.
func (b *Bloom) Merge(other *Bloom) error {
	if err := b.filter.Merge(other.filter); err != nil {
		return fmt.Errorf("%w: %w", ErrMismatch, err)
	}
	return nil
}

// MarshalBinary serialises the filter. The library's own format is not used: its
// reader allocates whatever a header claims.
func (b *Bloom) MarshalBinary() ([]byte, error) {
	return marshal(func(w *writer) {
		words := b.filter.BitSet().Words()
		w.ints(int(b.filter.Cap()), int(b.filter.K()), len(words))
		for _, word := range words {
			w.Word(word)
		}
	})
}

// UnmarshalBinary replaces the filter with a serialised one.
func (b *Bloom) UnmarshalBinary(data []byte) error {
	return unmarshal(b, data, func(r *reader) Bloom {
		size, hashes, count := r.int(8*len(data)), r.int(maxBloomHashes), r.Count(8)
		if !r.check(size > 0 && hashes > 0 && count == (size+63)/64) {
			return Bloom{}
		}
		filter := bloom.New(uint(size), uint(hashes))
		for i := range count {
			filter.BitSet().Words()[i] = r.Word()
		}
		return Bloom{filter}
	})
}
