// Package idtable is an exact map from 64-bit ids to 32-bit values, for tens of
// millions of entries: five to a cache line, no pointers for the collector to follow,
// and growth one shard at a time so that no request waits for a large rehash.
package idtable

import "iter"

const (
	// Shards is how many parts a table has. Long jobs take one at a time, and let
	// go of their lock in between.
	Shards = 1 << shardBits
	// BytesPerEntry is what an entry costs at the emptiest that growth leaves a shard.
	BytesPerEntry = 20

	shardBits = 8
	// A table starts as one shard, so that a thousand small tenants cost little.
	splitAt = 8192
)

// Table maps well-mixed ids to values other than 0. The zero Table is empty.
// Reads may run side by side, but not beside a write.
type Table struct {
	// Dense makes a table grow more sparingly, and a little slower to read.
	Dense  bool
	shards []shard // none, one, or Shards; each has a bucket or more
	used   int
}

func (t *Table) shardOf(id uint64) *shard {
	return &t.shards[int(id>>(64-shardBits))&(len(t.shards)-1)]
}

// Len returns the number of entries.
func (t *Table) Len() int { return t.used }

// Get returns the value of id, or 0.
func (t *Table) Get(id uint64) uint32 {
	if t.used == 0 {
		return 0
	}
	s := t.shardOf(id)
	at := s.home(id)
	for range s.buckets {
		b := s.bucket(at)
		if value := b.get(id); value != 0 || b.marks&markOf(id) == 0 {
			return value
		}
		at = s.next(at)
	}
	return 0
}

// GetAll sets values[i] to Get(ids[i]). On a table larger than the CPU's caches
// it is several times faster than a loop of Get.
func (t *Table) GetAll(ids []uint64, values []uint32) {
	if t.used == 0 {
		clear(values[:len(ids)])
		return
	}
	for start := 0; start < len(ids); start += stride {
		end := min(start+stride, len(ids))
		t.getStride(ids[start:end], values[start:end])
	}
}

const stride = 256

// getStride goes in rounds: every id's first bucket, then the second of those
// that need one, and so on. Within a round no load waits for another.
func (t *Table) getStride(ids []uint64, values []uint32) {
	const rounds = 4
	var buckets [stride]*bucket
	open := inOrder
	for i, id := range ids {
		s := t.shardOf(id)
		buckets[uint8(i)] = s.bucket(s.home(id))
	}
	left := getFrom(buckets[:len(ids)], &open, ids, values)
	for round := 1; round < rounds && left > 0; round++ {
		for n, i := range open[:left] {
			buckets[n] = t.shardOf(ids[i]).bucketAfter(ids[i], round)
		}
		left = getFrom(buckets[:left], &open, ids, values)
	}
	for _, i := range open[:left] {
		values[i] = t.Get(ids[i])
	}
}

var inOrder = func() (indexes [stride]uint8) {
	for i := range indexes {
		indexes[i] = uint8(i)
	}
	return indexes
}()

// getFrom looks in one bucket for each of the open ids, and leaves open those that may be in the next.
func getFrom(buckets []*bucket, open *[stride]uint8, ids []uint64, values []uint32) (left int) {
	var marks [stride]uint16
	for n, b := range buckets {
		marks[uint8(n)] = b.marks
	}
	for n, b := range buckets {
		i := open[uint8(n)]
		id := ids[i]
		value := b.get(id)
		values[i], open[uint8(left)] = value, i
		left += int(only(value == 0, uint32(marks[uint8(n)])>>markBit(id)&1))
	}
	return left
}

// Prefetch reads where up to 64 ids are or would go, so that the CPU waits for all of them at once.
func (t *Table) Prefetch(ids []uint64) {
	const rounds = 6
	if t.used <= splitAt {
		return
	}
	var open [64]uint64
	var buckets [len(open)]*bucket
	for round, left := 0, copy(open[:], ids); round < rounds && left > 0; round++ {
		for n, id := range open[:left] {
			buckets[n] = t.shardOf(id).bucketAfter(id, round)
		}
		still := uint32(0)
		for n, b := range buckets[:left] {
			open[still%uint32(len(open))] = open[n]
			still += only(b.values[bucketSlots-1] != 0, 1) // the last slot is the last to be filled
		}
		left = int(still)
	}
}

// Put sets the value of id, which must not be 0, and returns the old one, or 0.
func (t *Table) Put(id uint64, value uint32) (old uint32) {
	if len(t.shards) == 0 {
		t.reshard(1)
	} else if len(t.shards) == 1 && t.used == splitAt {
		t.reshard(Shards)
	}
	s := t.shardOf(id)
	if at, slot := s.find(id); at >= 0 {
		b := s.bucket(at)
		old, b.values[slot] = b.values[slot], value
		return old
	}
	s.add(id, value, t.Dense)
	t.used++
	return 0
}

func (t *Table) reshard(shards int) {
	whole := *t
	t.shards = make([]shard, shards)
	for n := range t.shards {
		t.shards[n].resize(t.Dense)
	}
	for id, value := range whole.Shard(0) {
		t.shardOf(id).add(id, value, t.Dense)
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

// Shard yields the entries of one shard. The table must not change meanwhile.
// Going through the shards in order yields every entry that stays throughout,
// and may yield one twice if the table grows in between.
func (t *Table) Shard(n int) iter.Seq2[uint64, uint32] {
	return func(yield func(uint64, uint32) bool) {
		if n >= len(t.shards) {
			return
		}
		for i := range t.shards[n].buckets {
			b := t.shards[n].bucket(i)
			for slot, value := range b.values {
				if value != 0 && !yield(b.ids[slot], value) {
					return
				}
			}
		}
	}
}

// DeleteFunc removes the entries of one shard for which remove returns true, and
// gives back memory that is no longer needed. It asks once about each entry.
func (t *Table) DeleteFunc(n int, remove func(id uint64, value uint32) bool) {
	if n >= len(t.shards) {
		return
	}
	s := &t.shards[n]
	before := s.used
	for at := range s.buckets {
		b := s.bucket(at)
		for slot := range bucketSlots {
			if b.values[slot] != 0 && remove(b.ids[slot], b.values[slot]) {
				s.remove(at, slot)
			}
		}
	}
	t.used -= before - s.used
	// After much churn a rehash also brings entries back to their first bucket.
	if s.used < before && (s.used*2 < (s.buckets-1)*bucketSlots || s.used < before*7/8) {
		s.resize(t.Dense)
	}
}
