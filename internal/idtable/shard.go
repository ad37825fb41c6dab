package idtable

import (
	"math/bits"
	"sync"
)

const bucketSlots = 5

// bucket fills one cache line. A slot with the value 0 is empty, and has the id 0.
type bucket struct {
	ids    [bucketSlots]uint64
	values [bucketSlots]uint32
	// passed counts the entries that found this bucket full and went on, and marks has the mark
	// of each. A search ends at a bucket without its mark, so removing leaves no tombstones.
	passed, marks uint16
}

func markBit(id uint64) uint64 { return id >> 32 & 15 }

func markOf(id uint64) uint16 { return 1 << markBit(id) }

func (b *bucket) pass(id uint64) { b.passed, b.marks = b.passed+1, b.marks|markOf(id) }

// get has no branch, so that the CPU can wait for many buckets at once.
func (b *bucket) get(id uint64) uint32 {
	return only(b.ids[0] == id, b.values[0]) | only(b.ids[1] == id, b.values[1]) | only(b.ids[2] == id, b.values[2]) |
		only(b.ids[3] == id, b.values[3]) | only(b.ids[4] == id, b.values[4])
}

// freeSlots has a bit for each. A branch here would mostly be guessed wrong.
func (b *bucket) freeSlots() uint32 {
	v := &b.values
	return only(v[0] == 0, 1) | only(v[1] == 0, 2) | only(v[2] == 0, 4) | only(v[3] == 0, 8) | only(v[4] == 0, 16)
}

// slotOf returns bucketSlots or more if the bucket doesn't hold id.
func (b *bucket) slotOf(id uint64) int {
	ids := &b.ids
	slots := only(ids[0] == id, 1) | only(ids[1] == id, 2) | only(ids[2] == id, 4) | only(ids[3] == id, 8) | only(ids[4] == id, 16)
	if id == 0 {
		slots &^= b.freeSlots()
	}
	return bits.TrailingZeros32(slots)
}

func only(keep bool, value uint32) uint32 {
	if !keep {
		value = 0
	}
	return value
}

const pageBuckets = 64

// shard is an open-addressed table of buckets. They lie in pages, of which only the last may be
// short. It keeps those as it grows, so a first scrape leaves the collector little to do.
type shard struct {
	pages         [][]bucket
	buckets, used int
}

func (s *shard) bucket(at int) *bucket { return &s.pages[uint(at)/pageBuckets][uint(at)%pageBuckets] }

// fill returns how full a shard is once it has grown, and when it must grow, in percent.
// From four million entries in all, three bytes less for each is worth a few nanoseconds more.
func (s *shard) fill(dense bool) (least, most int) {
	switch {
	case dense:
		return 86, 92
	case s.used < 4<<20/Shards:
		return 64, 85
	}
	return 80, 87
}

func (s *shard) home(id uint64) int { return int(uint64(uint32(id)) * uint64(s.buckets) >> 32) }

func (s *shard) next(at int) int {
	if at++; at == s.buckets {
		return 0
	}
	return at
}

// bucketAfter returns the one that a search for id reaches after some steps.
func (s *shard) bucketAfter(id uint64, steps int) *bucket {
	at := s.home(id) + steps
	if at >= s.buckets {
		at %= s.buckets
	}
	return s.bucket(at)
}

// find returns the bucket that holds id and its slot there, or -1.
func (s *shard) find(id uint64) (at, slot int) {
	at = s.home(id)
	for range s.buckets {
		b := s.bucket(at)
		if slot := b.slotOf(id); slot < bucketSlots {
			return at, slot
		}
		if b.marks&markOf(id) == 0 {
			break
		}
		at = s.next(at)
	}
	return -1, 0
}

// add takes an id that the shard doesn't have.
func (s *shard) add(id uint64, value uint32, dense bool) {
	if _, most := s.fill(dense); s.used*100 >= s.buckets*bucketSlots*most {
		s.resize(dense)
	}
	s.used++
	for at := s.home(id); ; at = s.next(at) {
		b := s.bucket(at)
		if slot := bits.TrailingZeros32(b.freeSlots()); slot < bucketSlots {
			b.ids[slot], b.values[slot] = id, value
			return
		}
		b.pass(id)
	}
}

func (s *shard) remove(at, slot int) {
	b := s.bucket(at)
	for before := s.home(b.ids[slot]); before != at; before = s.next(before) {
		full := s.bucket(before)
		if full.passed--; full.passed == 0 {
			full.marks = 0
		}
	}
	b.ids[slot], b.values[slot] = 0, 0
	s.used--
}

// rehash is the working space of resize.
type rehash struct {
	old []bucket
	// filled counts the slots in use, which is several times faster than reading back what was just written.
	filled []uint8
}

var rehashes = sync.Pool{New: func() any { return new(rehash) }}

func (s *shard) resize(dense bool) {
	r := rehashes.Get().(*rehash)
	defer rehashes.Put(r)
	r.old = r.old[:0]
	for _, page := range s.pages {
		r.old = append(r.old, page...)
	}
	least, _ := s.fill(dense)
	s.reset(s.used*100/least/bucketSlots + 1)
	r.filled = append(r.filled[:0], make([]uint8, s.buckets)...)
	for i := range r.old {
		for slot, value := range &r.old[i].values {
			if value == 0 {
				continue
			}
			id := r.old[i].ids[slot]
			at := s.home(id)
			for ; r.filled[at] == bucketSlots; at = s.next(at) {
				s.bucket(at).pass(id)
			}
			b := s.bucket(at)
			b.ids[r.filled[at]], b.values[r.filled[at]] = id, value
			r.filled[at]++
		}
	}
}

// reset gives the shard so many empty buckets.
func (s *shard) reset(buckets int) {
	old := s.pages
	s.pages, s.buckets = make([][]bucket, (buckets+pageBuckets-1)/pageBuckets), buckets
	for n := range s.pages {
		if size := min(buckets-n*pageBuckets, pageBuckets); n < len(old) && len(old[n]) == size {
			s.pages[n] = old[n]
			clear(old[n])
		} else {
			s.pages[n] = make([]bucket, size)
		}
	}
}
