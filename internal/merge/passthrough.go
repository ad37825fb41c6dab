package merge

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

// passthrough is what is kept of the one source of an output: enough to notice a second,
// and for the merged series to go on from its last sample. The parts of a histogram share
// one. There is one for every rewritten series, so it is packed into 26 bytes.
type passthrough struct {
	key, value   [8]byte
	member, time [4]byte
	// sender is a [sender.number].
	sender uint8
	// flags has the slice in which it was last seen in its high bits.
	flags passthroughFlags
}

const passthroughBytes = 26

type passthroughFlags uint8

// Their values are stored.
const (
	hasPassed  passthroughFlags = 1 << iota
	hasEnded                    // the last sample was a stale marker
	hasValue                    // value is that of the last other sample
	isAhead                     // its clock is fast
	lostLabels                  // another source could have its output
	seenShift  = 5
)

func (p *passthrough) id() uint64                     { return binary.LittleEndian.Uint64(p.key[:]) }
func (p *passthrough) is(flags passthroughFlags) bool { return p.flags&flags != 0 }
func (p *passthrough) fingerprint() uint32            { return binary.LittleEndian.Uint32(p.member[:]) }

// isFromBeforeACrash reports whether nothing is known of it but its source. No other has ended without having passed.
func (p *passthrough) isFromBeforeACrash() bool { return p.flags&(hasPassed|hasEnded) == hasEnded }

func (p *passthrough) lastValue() float64 {
	return math.Float64frombits(binary.LittleEndian.Uint64(p.value[:]))
}

// lastTimestamp restores the high bits from a timestamp within 24 days of it.
func (p *passthrough) lastTimestamp(near int64) int64 {
	return near + int64(int32(binary.LittleEndian.Uint32(p.time[:])-uint32(near)))
}

// note takes a sample that is about to pass. It needn't wait for the storage's answer:
// the storage may have the sample after a failure too, and a group goes on from it either way.
func (p *passthrough) note(s series.Sample, keepValue bool, sender uint8, c *clock) {
	if p.is(hasPassed) && p.sender == sender && s.Timestamp < p.lastTimestamp(s.Timestamp) && !p.is(isAhead) {
		return
	}
	flags := hasPassed | p.flags&(hasValue|lostLabels)
	switch {
	case isStale(s.Value):
		flags |= hasEnded
	case keepValue:
		binary.LittleEndian.PutUint64(p.value[:], math.Float64bits(s.Value))
		flags |= hasValue
	default:
		flags &^= hasValue
	}
	if s.Timestamp > c.wall+aheadTolerance/2 {
		flags |= isAhead
	}
	binary.LittleEndian.PutUint32(p.time[:], uint32(s.Timestamp))
	p.sender, p.flags = sender, flags|seenStamp(c)
}

func seenStamp(c *clock) passthroughFlags {
	return passthroughFlags(c.ticks/window.TicksPerSlice) << seenShift
}

// age is how many slices ago it was last seen.
func (p *passthrough) age(c *clock) int {
	return int((seenStamp(c) - p.flags&^(1<<seenShift-1)) >> seenShift)
}

// fingerprint is what a passthrough keeps of its source.
func (k groupKey) fingerprint(member uint64) uint32 { return uint32(member + k.replica) }

// passthroughKey is never 0, which marks an empty place.
func (k groupKey) passthroughKey() uint64 { return (k.output + series.ID(k.replica)).Mixed() | 1 }

// passthroughs holds the entries in the order in which they came. Senders repeat that order
// at every scrape, so the entry that is asked for is nearly always the one after the last.
type passthroughs struct {
	pages [][]passthrough
	// index is in pieces, so that it grows without a second copy. places is their total length.
	index  []hashIndex
	places int
	// length also counts the entries that were removed, whose key is 0.
	length, used int
	next         int
	memory       *memory.Account
	bytes        int
}

// Both fill 32 KiB. Chance never takes a piece of that size from seven eighths full to full.
const pageEntries, piecePlaces = 32 << 10 / passthroughBytes, 32 << 10 / 4

func (t *passthroughs) indexOf(key uint64) hashIndex {
	return t.index[key>>32*uint64(len(t.index))>>32]
}

func (t *passthroughs) isFull() bool { return placesFor(t.length+1) > t.places }

func (t *passthroughs) at(n int) *passthrough {
	return &t.pages[uint(n)/pageEntries][uint(n)%pageEntries]
}

// get returns an entry, or nil. It is valid until the next add.
func (t *passthroughs) get(key uint64) *passthrough {
	n, found := t.next, t.used > 0
	if found && (n >= t.length || t.at(n).id() != key) {
		n, found = t.indexOf(key).find(key, t.places, func(n int) uint64 { return t.at(n).id() })
	}
	if !found {
		return nil
	}
	t.next = n + 1
	return t.at(n)
}

// growth is what adding a key may cost.
func (t *passthroughs) growth() int {
	if t.isFull() {
		return passthroughBytes + t.places
	}
	return passthroughBytes
}

// add makes the entry of a key that has none.
func (t *passthroughs) add(key uint64, fingerprint uint32, c *clock) *passthrough {
	if t.isFull() {
		t.compact()
	}
	switch page := t.length / pageEntries; {
	case page == 0 && (len(t.pages) == 0 || t.length == len(t.pages[0])):
		// The first page grows, so that a thousand small tenants cost little.
		first := make([]passthrough, min(2*t.length+8, pageEntries))
		if len(t.pages) > 0 {
			copy(first, t.pages[0])
		}
		t.pages = append(t.pages[:0], first)
		t.recharge()
	case page == len(t.pages):
		t.pages = append(t.pages, make([]passthrough, pageEntries))
		t.recharge()
	}
	p := t.at(t.length)
	*p = passthrough{flags: seenStamp(c)}
	binary.LittleEndian.PutUint64(p.key[:], key)
	binary.LittleEndian.PutUint32(p.member[:], fingerprint)
	t.indexOf(key).add(key, t.places, t.length)
	t.length, t.used = t.length+1, t.used+1
	return p
}

func (t *passthroughs) remove(p *passthrough) {
	*p = passthrough{}
	t.used--
}

// compact closes the gaps of removed entries, and makes an index with room for a sixth more.
func (t *passthroughs) compact() {
	kept := 0
	t.clearIndex(placesFor(t.used*7/6 + 8))
	for n := range t.length {
		if p := t.at(n); p.id() != 0 {
			*t.at(kept) = *p
			t.indexOf(p.id()).add(p.id(), t.places, kept)
			kept++
		}
	}
	t.length, t.pages = kept, slices.Delete(t.pages, (kept+pageEntries-1)/pageEntries, len(t.pages))
	t.recharge()
}

func (t *passthroughs) clearIndex(places int) {
	old, size := t.index, min(places, piecePlaces)
	t.index = make([]hashIndex, (places+size-1)/size)
	for i := range t.index {
		if i < len(old) && len(old[i]) == size {
			t.index[i] = old[i]
			clear(old[i])
		} else {
			t.index[i] = make(hashIndex, size)
		}
	}
	t.places = len(t.index) * size
}

func (t *passthroughs) recharge() {
	bytes := 4 * t.places
	if len(t.pages) > 0 {
		bytes += len(t.pages) * len(t.pages[0]) * passthroughBytes
	}
	t.memory.Force(bytes - t.bytes)
	t.bytes = bytes
}

// expire removes the entries from first on, up to a page of them, that were not seen for a window,
// and passes each to gone. It returns where to go on, or 0 at the end.
func (t *passthroughs) expire(first int, c *clock, gone func(*passthrough)) (next int) {
	for next = first; next < min(first+pageEntries, t.length); next++ {
		if p := t.at(next); p.id() != 0 && p.age(c) > window.SlicesPerWindow {
			gone(p)
			t.remove(p)
		}
	}
	if next < t.length {
		return next
	}
	if t.used < t.length*7/8 {
		t.compact()
	}
	return 0
}
