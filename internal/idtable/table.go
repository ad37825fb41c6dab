// Package idtable is an exact map from 64-bit ids to 32-bit values, for tens of
// millions of entries: 12 bytes a slot, no pointers for the collector to follow,
// and growth one shard at a time so that no request waits for a large rehash.
package idtable

import (
	"iter"
	"runtime"
)

const (
	// Shards is how many parts a table has. Long jobs take one at a time, and let
	// go of their lock in between.
	Shards = 1 << shardBits
	// BytesPerEntry is what an entry costs at the emptiest that growth leaves a shard.
	BytesPerEntry = 20

	shardBits = 8
	minSlots  = 8
	// A table starts as one shard, so that a thousand small tenants cost little.
	splitAt = 8192
)

// slot splits the id, since a uint64 would pad it to 16 bytes. Value 0 marks it empty.
type slot struct{ hi, lo, value uint32 }

func (s *slot) id() uint64 { return uint64(s.hi)<<32 | uint64(s.lo) }

type shard struct {
	slots []slot
	used  int
}

// Table maps well-mixed ids to values other than 0. The zero Table is empty.
// Reads may run side by side, but not beside a write.
type Table struct {
	shards []shard // none, one, or Shards
	used   int
}

func (t *Table) shardOf(id uint64) *shard {
	return &t.shards[int(id>>(64-shardBits))&(len(t.shards)-1)]
}

func (s *shard) home(lo uint32) int { return int(uint64(lo) * uint64(len(s.slots)) >> 32) }

// find returns the slot that holds id, or the empty one where it belongs.
func (s *shard) find(id uint64) int {
	for i := s.home(uint32(id)); ; {
		if at := &s.slots[i]; at.id() == id || at.value == 0 {
			return i
		}
		if i++; i == len(s.slots) {
			i = 0
		}
	}
}

// Len returns the number of entries.
func (t *Table) Len() int { return t.used }

// Get returns the value of id, or 0.
func (t *Table) Get(id uint64) uint32 {
	if t.used == 0 {
		return 0
	}
	s := t.shardOf(id)
	if s.used == 0 {
		return 0
	}
	return s.slots[s.find(id)].value
}

// GetAll sets values[i] to Get(ids[i]). On a table larger than the CPU's caches
// it is several times faster than a loop of Get.
func (t *Table) GetAll(ids []uint64, values []uint32) {
	if t.used == 0 {
		clear(values[:len(ids)])
		return
	}
	const stride = 64
	for start := 0; start < len(ids); start += stride {
		run := ids[start:min(start+stride, len(ids))]
		// No branch depends on these loads, so the CPU waits for all of them at once.
		var touched uint32
		for _, id := range run {
			if s := t.shardOf(id); s.used != 0 {
				home := s.home(uint32(id))
				touched += s.slots[home].value + s.slots[min(home+3, len(s.slots)-1)].value
			}
		}
		runtime.KeepAlive(touched)
		for i, id := range run {
			values[start+i] = t.Get(id)
		}
	}
}

// Put sets the value of id, which must not be 0, and returns the old one, or 0.
func (t *Table) Put(id uint64, value uint32) (old uint32) {
	if len(t.shards) == 0 {
		t.shards = make([]shard, 1)
	} else if len(t.shards) == 1 && t.used == splitAt {
		t.split()
	}
	s := t.shardOf(id)
	if s.used*5 >= len(s.slots)*4 {
		s.resize()
	}
	at := &s.slots[s.find(id)]
	if old = at.value; old == 0 {
		s.used++
		t.used++
	}
	*at = slot{hi: uint32(id >> 32), lo: uint32(id), value: value}
	return old
}

func (t *Table) split() {
	whole := *t
	*t = Table{shards: make([]shard, Shards)}
	for id, value := range whole.Shard(0) {
		t.Put(id, value)
	}
}

// Delete removes id, and returns its value, or 0.
func (t *Table) Delete(id uint64) (old uint32) {
	if old = t.Get(id); old != 0 {
		s := t.shardOf(id)
		s.remove(s.find(id))
		t.used--
	}
	return old
}

// remove closes the gap by moving back what was pushed past it, so there are no tombstones.
func (s *shard) remove(gap int) {
	distance := func(from, to int) int {
		if to < from {
			to += len(s.slots)
		}
		return to - from
	}
	for i := gap; ; {
		if i++; i == len(s.slots) {
			i = 0
		}
		if s.slots[i].value == 0 {
			break
		}
		if distance(s.home(s.slots[i].lo), i) >= distance(gap, i) {
			s.slots[gap], gap = s.slots[i], i
		}
	}
	s.slots[gap] = slot{}
	s.used--
}

func (s *shard) resize() {
	old := s.slots
	s.slots = make([]slot, max(minSlots, s.used*5/3+2))
	for _, entry := range old {
		if entry.value != 0 {
			s.slots[s.find(entry.id())] = entry
		}
	}
}

// Shard yields the entries of one shard. The table must not change meanwhile.
// Going through the shards in order yields every entry that stays throughout,
// and may yield one twice if the table grows in between.
func (t *Table) Shard(n int) iter.Seq2[uint64, uint32] {
	return func(yield func(uint64, uint32) bool) {
		if n >= len(t.shards) {
			return
		}
		for _, entry := range t.shards[n].slots {
			if entry.value != 0 && !yield(entry.id(), entry.value) {
				return
			}
		}
	}
}

// DeleteFunc removes the entries of one shard for which remove returns true, and
// gives back memory that is no longer needed. It asks once about each entry.
func (t *Table) DeleteFunc(n int, remove func(id uint64, value uint32) bool) {
	var doomed []uint64
	for id, value := range t.Shard(n) {
		if remove(id, value) {
			doomed = append(doomed, id)
		}
	}
	if len(doomed) == 0 {
		return
	}
	for _, id := range doomed {
		t.Delete(id)
	}
	if s := &t.shards[n]; s.used == 0 {
		s.slots = nil
	} else if s.used*2 < len(s.slots) && len(s.slots) > minSlots {
		s.resize()
	}
}
