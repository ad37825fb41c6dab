package cardinality

import "slices"

const blockSize = 128

// block is some series of a large metric, label by label. Sketches take them so, one
// short loop for each, in which the CPU waits for many registers at once.
type block struct {
	ids []uint32
	// terms has a column for each of the sketches' labels, with 0 for a series that lacks it.
	terms [][blockSize]uint32
	// entries has those of ids.
	entries [blockSize]uint32
	// origins has the place that each series had before the block was sampled.
	origins [blockSize]uint8
}

// reset empties the block, for up to size series.
func (b *block) reset(labels, size int) {
	b.ids, b.terms = b.ids[:0], slices.Grow(b.terms[:0], labels)[:labels]
	for i := range b.terms {
		clear(b.terms[i][:size])
	}
}

// add appends a series without labels, and returns its place.
func (b *block) add(id uint32) uint {
	at := uint(len(b.ids))
	b.ids, b.entries[at], b.origins[at] = append(b.ids, id), entryOf(spread(id)), uint8(at)
	return at
}

// sample leaves one series in 2^level.
func (b *block) sample(level uint8) {
	if level == 0 {
		return
	}
	kept := 0
	for at, id := range b.ids {
		if isSampled(b.entries[at], labelPrecision, level) {
			b.ids[kept], b.entries[kept], b.origins[kept] = id, b.entries[at], b.origins[at]
			for i := range b.terms {
				b.terms[i][kept] = b.terms[i][at]
			}
			kept++
		}
	}
	b.ids = b.ids[:kept]
}
