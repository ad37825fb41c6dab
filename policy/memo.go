package policy

import (
	"hash/maphash"
	"sync/atomic"
)

const (
	memoSlots = 1 << 14
	memoWays  = 4
	// maxMemoText is the longest text that is worth its room in a memo.
	maxMemoText = 256
	// evictEvery is how many misses on full slots go by for each that takes one over.
	evictEvery = 64
)

var memoSeed = maphash.MakeSeed()

// memos are shared by all planners of a set of rules, so that their size doesn't
// grow with the number of tenants.
type memos struct {
	shortlists memo[shortlist]
	outcomes   memo[outcome]
	maxima     memo[int]
}

// memo remembers the results of pure functions of a text, in a fixed number of
// slots and without locks. When it is full, few misses evict: a flood of texts
// that never return then allocates little, and those that do return get back in.
type memo[V any] struct {
	slots atomic.Pointer[[memoSlots]atomic.Pointer[memoEntry[V]]]
}

type memoEntry[V any] struct {
	hash  uint64
	text  string
	value V
}

// memoKey is a text, for one function. Each function has a random id, which
// sets apart the hashes of equal texts.
type memoKey struct {
	hash uint64
	text []byte
}

func keyOf(function uint64, text []byte) memoKey {
	return memoKey{hash: maphash.Bytes(memoSeed, text) ^ function, text: text}
}

// get returns the remembered value, which must not be changed, or nil.
func (m *memo[V]) get(key memoKey) *V {
	slots := m.slots.Load()
	if slots == nil {
		return nil
	}
	for way := range uint64(memoWays) {
		e := slots[(key.hash+way)%memoSlots].Load()
		if e == nil {
			break
		}
		if e.hash == key.hash && e.text == string(key.text) {
			return &e.value
		}
	}
	return nil
}

// offer may remember the value, and only then asks for it. misses is the caller's own count.
func (m *memo[V]) offer(key memoKey, misses *uint64, value func() V) {
	if len(key.text) > maxMemoText {
		return
	}
	if m.slots.Load() == nil {
		m.slots.CompareAndSwap(nil, new([memoSlots]atomic.Pointer[memoEntry[V]]))
	}
	slots := m.slots.Load()
	way := uint64(0)
	for way < memoWays && slots[(key.hash+way)%memoSlots].Load() != nil {
		way++
	}
	if way == memoWays {
		if *misses++; *misses%evictEvery != 0 {
			return
		}
		way = *misses / evictEvery % memoWays
	}
	slots[(key.hash+way)%memoSlots].Store(&memoEntry[V]{hash: key.hash, text: string(key.text), value: value()})
}
