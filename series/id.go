package series

import (
	"encoding/binary"
	"math/bits"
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

// BlockBytes is how much text is hashed at once. The last block is filled up with zeros.
const BlockBytes = 16

// Text hashes one label name or value.
func (h Hasher) Text(s string) uint64 {
	keys, length := h.Overreading(), len(s)
	state := keys.start
	for ; len(s) > BlockBytes; s = s[BlockBytes:] {
		state = keys.add(state, load64(s, 0), load64(s, 8))
	}
	var a, b uint64
	switch n := len(s); {
	case n >= 8:
		a, b = load64(s, 0), load64(s, n-8)>>(8*uint(BlockBytes-n))
	case n >= 4:
		a = load32(s, 0) | load32(s, n-4)<<(8*uint(n-4))
	case n > 0:
		a = uint64(s[0]) | uint64(s[n/2])<<(8*uint(n/2)) | uint64(s[n-1])<<(8*uint(n-1))
	}
	return finish(keys.add(state, a, b), length)
}

// Overreader hashes text where it stands in a larger buffer. It loads whole
// blocks and masks what follows the text, which spares it the branches on length
// that a processor can't predict.
type Overreader struct{ key, start uint64 }

// Overreading returns the [Overreader] that agrees with h.
func (h Hasher) Overreading() Overreader { return Overreader{h.left ^ golden, h.right ^ silver} }

// Text returns [Hasher.Text] of buffer[start:end]. The buffer must go on for
// [BlockBytes] after end.
func (o *Overreader) Text(buffer []byte, start, end int) uint64 {
	state, first := o.start, start
	for ; end-start > BlockBytes; start += BlockBytes {
		state = o.Add(state, (*Block)(buffer[start:]))
	}
	return finish(o.Finish(state, (*Block)(buffer[start:]), uint8(end-start)), start-first)
}

// Pair is [Hasher.Pair].
func (*Overreader) Pair(name, value uint64) uint64 { return Hasher{}.Pair(name, value) }

// Block is the text that is hashed at once.
type Block [BlockBytes]byte

// Start, Add and Finish are the steps of Text for up to 255 bytes, each small enough to be inlined.
func (o *Overreader) Start() uint64 { return o.start }

// Add takes in a block that is not the last.
func (o *Overreader) Add(state uint64, b *Block) uint64 {
	return o.add(state, binary.LittleEndian.Uint64(b[:8]), binary.LittleEndian.Uint64(b[8:]))
}

// Finish takes in the last block of a text of some length.
func (o *Overreader) Finish(state uint64, b *Block, length uint8) uint64 {
	hi, lo := bits.Mul64(binary.LittleEndian.Uint64(b[:8])&byLength.low[length]^o.key, binary.LittleEndian.Uint64(b[8:])&byLength.high[length]^state)
	return (hi ^ lo) + byLength.finish[length]
}

// byLength has for each short text the masks of its last block's halves, and what [finish] adds.
var byLength = func() (t struct{ low, high, finish [256]uint64 }) {
	for length := 1; length < len(t.low); length++ {
		n := (length-1)%BlockBytes + 1
		t.low[length], t.high[length], t.finish[length] = 1<<(8*n)-1, 1<<(8*max(n-8, 0))-1, finish(0, length)
	}
	return t
}()

func (o *Overreader) add(state, a, b uint64) uint64 { return fold(a^o.key, b^state) }

// finish brings in the length after the product, where no choice of bytes can cancel it.
func finish(state uint64, length int) uint64 { return state + uint64(length)*golden }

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

// Mix folds one more word into a key. Keys are stored.
func Mix(key, word uint64) uint64 { return ID(key*golden + word).Mixed() }

// Chain folds texts into a key, in order.
func (h Hasher) Chain(key uint64, texts []string) uint64 {
	for _, text := range texts {
		key = Mix(key, h.Text(text))
	}
	return key
}
