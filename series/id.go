package series

import "math/bits"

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
//
// It multiplies keyed words and folds the product, as wyhash does, since for
// strings as short as labels a general hash spends its time on the way in and
// out. It is not cryptographic.
type Hasher struct{ seed, left, right uint64 }

// NewHasher returns the hasher of a seed. A random seed keeps senders from
// choosing series that collide.
func NewHasher(seed uint64) Hasher {
	return Hasher{seed: seed, left: ID(seed).Mixed(), right: ID(seed * golden).Mixed()}
}

// Seed returns the seed that the hasher was made from.
func (h Hasher) Seed() uint64 { return h.seed }

// Odd constants with about as many ones as zeros. They keep a key of zero, as in
// the zero Hasher, from being weak.
const (
	golden = 0x9e3779b97f4a7c15
	silver = 0xc2b2ae3d27d4eb4f
)

// Text hashes one label name or value.
func (h Hasher) Text(s string) uint64 {
	left, state := h.left^golden, h.right^silver
	var a, b uint64
	switch n := len(s); {
	case n > 16:
		for i := 0; i < n-16; i += 16 {
			block := s[i : i+16]
			state = fold(load64(block, 0)^left, load64(block, 8)^state)
		}
		a, b = load64(s, n-16), load64(s, n-8)
	case n >= 8:
		a, b = load64(s, 0), load64(s, n-8)
	case n >= 4:
		a, b = load32(s, 0), load32(s, n-4)
	case n > 0:
		a, b = uint64(s[0])|uint64(s[n/2])<<8, uint64(s[n-1])
	}
	// The length comes in after the product, where no choice of bytes can cancel it.
	return fold(a^left, b^state) + uint64(len(s))*golden
}

// Pair makes a term from the [Hasher.Text] of a name and of a value.
func (h Hasher) Pair(name, value uint64) uint64 { return fold(name^golden, value^silver) }

func fold(a, b uint64) uint64 {
	hi, lo := bits.Mul64(a, b)
	return hi ^ lo
}

// load32 and load64 each compile to one load, without the checks that []byte(s) would add.
func load32(s string, i int) uint64 {
	s = s[i : i+4]
	return uint64(uint32(s[0]) | uint32(s[1])<<8 | uint32(s[2])<<16 | uint32(s[3])<<24)
}

func load64(s string, i int) uint64 {
	s = s[i : i+8]
	return uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 |
		uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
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
