package series

import (
	"math/bits"

	"github.com/zeebo/xxh3"
)

// ID identifies a series: the sum of one term for each label. Order doesn't
// matter, and a label is taken out by subtracting its term.
type ID uint64

// Mixed returns the id mixed once more, for sketches, which must not see that
// ids are sums.
func (id ID) Mixed() uint64 {
	x := uint64(id)
	x = (x ^ x>>32) * 0xd6e8feb86659fd93
	x = (x ^ x>>32) * 0xd6e8feb86659fd93
	return x ^ x>>32
}

// Hasher makes ids. Ids are stored, so what it returns for a seed must never change.
type Hasher struct{ seed uint64 }

// NewHasher returns the hasher of a seed. A random seed keeps senders from
// choosing series that collide.
func NewHasher(seed uint64) Hasher { return Hasher{seed: seed} }

// Seed returns the seed that the hasher was made from.
func (h Hasher) Seed() uint64 { return h.seed }

// Text hashes one label name or value.
func (h Hasher) Text(s string) uint64 { return xxh3.HashStringSeed(s, h.seed) }

// Pair makes a term from the [Hasher.Text] of a name and of a value.
func (h Hasher) Pair(name, value uint64) uint64 {
	hi, lo := bits.Mul64(name^0x9e3779b97f4a7c15, value^0xc2b2ae3d27d4eb4f)
	return hi ^ lo
}

// Term is one label's share of an id.
func (h Hasher) Term(name, value string) uint64 { return h.Pair(h.Text(name), h.Text(value)) }

// TermOf returns a label's term, from its cache where that is filled.
func (h Hasher) TermOf(l *Label) uint64 {
	if l.Term != 0 {
		return l.Term
	}
	return h.Term(l.Name, l.Value)
}

// ID sums the terms of a label set.
func (h Hasher) ID(ls Labels) ID {
	var sum uint64
	for i := range ls {
		sum += h.TermOf(&ls[i])
	}
	return ID(sum)
}
