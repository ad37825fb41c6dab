package remotewrite

import (
	"math/bits"
	"slices"

	"github.com/cardguard/cardguard/series"
)

// spareSymbols is how many symbols a 2.0 output may add to those of its request, within its footprint.
const spareSymbols = 16 << 10

// symbolTable is the table of a 2.0 output. It holds each string once, and only
// what the output refers to, so nothing that was dropped or removed stays behind.
type symbolTable struct {
	in     *message
	hasher series.Hasher

	texts []string
	// slots is a hash table of references, at most half full. Zero is a free slot.
	slots []uint32
	// renumbered has the reference in the output of each symbol of a 2.0 input, or zero.
	renumbered []uint32
	// recent has the references of some labels of a 1.0 input, by their terms.
	recent [1024]struct {
		term        uint64
		name, value uint32
	}
}

func (t *symbolTable) start(in *message, hasher series.Hasher) {
	t.in, t.hasher = in, hasher
	t.texts = append(slices.Grow(t.texts, len(in.symbols)+1), "")
	t.renumbered = zeroed(t.renumbered, len(in.symbols))
	t.slots = zeroed(t.slots, 2<<bits.Len(uint(len(in.symbols)+255)))
	clear(t.recent[:])
}

func zeroed(s []uint32, length int) []uint32 {
	s = slices.Grow(s[:0], length)[:length]
	clear(s)
	return s
}

func (t *symbolTable) reset() {
	clear(t.texts)
	t.in, t.texts = nil, t.texts[:0]
}

// add returns the reference of a string.
func (t *symbolTable) add(text string) uint64 { return t.addHashed(text, t.hasher.Text(text)) }

func (t *symbolTable) addHashed(text string, hash uint64) uint64 {
	if text == "" {
		return 0
	}
	if 2*len(t.texts) > len(t.slots) {
		t.slots = zeroed(t.slots, 2*len(t.slots))
		for ref, known := range t.texts {
			*t.slotOf(known, t.hasher.Text(known)) = uint32(ref)
		}
	}
	slot := t.slotOf(text, hash)
	if *slot == 0 {
		*slot, t.texts = uint32(len(t.texts)), append(t.texts, text)
	}
	return uint64(*slot)
}

func (t *symbolTable) slotOf(text string, hash uint64) *uint32 {
	for mask := uint64(len(t.slots) - 1); ; hash++ {
		if slot := &t.slots[hash&mask]; *slot == 0 || t.texts[*slot] == text {
			return slot
		}
	}
}

// renumber returns the reference that a symbol of the input has in the output.
func (t *symbolTable) renumber(ref uint32) uint64 {
	if t.renumbered[ref] == 0 {
		t.carryOver(ref)
	}
	return uint64(t.renumbered[ref])
}

func (t *symbolTable) carryOver(ref uint32) {
	t.renumbered[ref] = uint32(t.addHashed(t.in.text(ref), t.in.symbols[ref].hash))
}

// appendLabel appends the references for a label of the loaded 1.0 entry.
func (t *symbolTable) appendLabel(dst []byte, labels *labelReader, position uint16) []byte {
	term := labels.term(int(position))
	known := &t.recent[term%uint64(len(t.recent))]
	if known.term != term {
		name, value, _ := labels.get(position)
		known.term, known.name, known.value = term, uint32(t.add(name)), uint32(t.add(value))
	}
	return appendVarints(dst, uint64(known.name), uint64(known.value))
}

func appendInlineMetadata(dst []byte, typeNumber uint32, helpRef, unitRef uint64) []byte {
	dst, start := openField(dst, v2SeriesMetadata)
	for number, value := range [...]uint64{metadataType: uint64(typeNumber), v2MetadataHelp: helpRef, v2MetadataUnit: unitRef} {
		if value != 0 {
			dst = appendVarints(dst, uint64(number<<3|wireVarint), value)
		}
	}
	return closeField(dst, start)
}
