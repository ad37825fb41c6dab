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
	hasPassed passthroughFlags = 1 << iota
	hasEnded                   // the last sample was a stale marker
	hasValue                   // value is that of the last other sample
	isAhead                    // its clock is fast
	seenShift = 4
)

func (p *passthrough) id() uint64                     { return binary.LittleEndian.Uint64(p.key[:]) }
func (p *passthrough) is(flags passthroughFlags) bool { return p.flags&flags != 0 }
func (p *passthrough) fingerprint() uint32            { return binary.LittleEndian.Uint32(p.member[:]) }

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
	flags := hasPassed | p.flags&hasValue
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

// passthroughs is a hash table whose entries lie in the order of their keys, each at or
// soon after the place that its key gives. That keeps searches short at nine tenths full.
type passthroughs struct {
	shards []passthroughShard // none, one or passthroughShards
	used   int
	memory *memory.Account
}

type passthroughShard struct {
	// entries has homes places, and some more for those that are pushed past the last.
	entries     []passthrough
	homes, used int
}

const (
	passthroughShards = 256
	// A table starts as one shard, so that a thousand small tenants cost little.
	splitPassthroughsAt = 1 << 15
)

func (t *passthroughs) shardOf(key uint64) *passthroughShard {
	return &t.shards[int(key>>1)&(len(t.shards)-1)]
}

func (s *passthroughShard) home(key uint64) int { return int(key >> 32 * uint64(s.homes) >> 32) }

// search returns the place at which a key is, or belongs.
func (s *passthroughShard) search(key uint64) int {
	at := s.home(key)
	for at < len(s.entries) && s.entries[at].id()-1 < key-1 {
		at++
	}
	return at
}

// get returns an entry, or nil. It is valid until the next add or remove.
func (t *passthroughs) get(key uint64) *passthrough {
	if t.used == 0 {
		return nil
	}
	s := t.shardOf(key)
	if at := s.search(key); at < len(s.entries) && s.entries[at].id() == key {
		return &s.entries[at]
	}
	return nil
}

func (s *passthroughShard) isFull() bool { return s.used >= s.homes*92/100 }

// growth is what adding a key may cost.
func (t *passthroughs) growth(key uint64) int {
	if t.used > 0 && t.shardOf(key).isFull() {
		return passthroughBytes * (1 + t.shardOf(key).used/6)
	}
	return passthroughBytes
}

// add makes the entry of a key that has none.
func (t *passthroughs) add(key uint64, fingerprint uint32, c *clock) *passthrough {
	if len(t.shards) == 0 {
		t.shards = make([]passthroughShard, 1)
	} else if len(t.shards) == 1 && t.used >= splitPassthroughsAt {
		whole := t.shards[0].entries
		t.shards, t.used = make([]passthroughShard, passthroughShards), 0
		t.memory.Give(len(whole) * passthroughBytes)
		for _, p := range whole {
			if p.id() != 0 {
				t.insert(p)
			}
		}
	}
	p := passthrough{flags: seenStamp(c)}
	binary.LittleEndian.PutUint64(p.key[:], key)
	binary.LittleEndian.PutUint32(p.member[:], fingerprint)
	return t.insert(p)
}

func (t *passthroughs) insert(p passthrough) *passthrough {
	s := t.shardOf(p.id())
	for room := s.used + 1; ; room += room/8 + 1 {
		if !s.isFull() {
			at := s.search(p.id())
			if gap := slices.IndexFunc(s.entries[at:], func(e passthrough) bool { return e.key == [8]byte{} }); gap >= 0 {
				copy(s.entries[at+1:], s.entries[at:at+gap])
				s.entries[at] = p
				s.used++
				t.used++
				return &s.entries[at]
			}
		}
		t.resize(s, room)
	}
}

// resize lays a shard out anew, with room for so many entries and an eighth more.
func (t *passthroughs) resize(s *passthroughShard, room int) {
	const overflow = 16
	old := s.entries
	s.entries = slices.Grow([]passthrough(nil), room*122/100+4+overflow)
	s.homes = cap(s.entries) - overflow // the allocator rounds up, and that room is paid for
	for _, p := range old {
		if p.id() != 0 {
			s.entries = append(s.entries[:max(len(s.entries), s.home(p.id()))], p)
		}
	}
	s.entries = s.entries[:cap(s.entries)]
	t.memory.Force((len(s.entries) - len(old)) * passthroughBytes)
}

func (t *passthroughs) remove(key uint64) {
	s := t.shardOf(key)
	at := s.search(key)
	for ; at+1 < len(s.entries) && s.entries[at+1].id() != 0 && s.home(s.entries[at+1].id()) <= at; at++ {
		s.entries[at] = s.entries[at+1]
	}
	s.entries[at] = passthrough{}
	s.used--
	t.used--
}

// expire removes the entries of one shard that were not seen for a window, and passes each to gone.
func (t *passthroughs) expire(shard int, c *clock, gone func(*passthrough)) {
	s, before := &t.shards[shard], t.used
	for i := range s.entries {
		if p := &s.entries[i]; p.id() != 0 && p.age(c) > window.SlicesPerWindow {
			gone(p)
			*p = passthrough{}
			s.used--
			t.used--
		}
	}
	if t.used < before {
		t.resize(s, s.used)
	}
}
