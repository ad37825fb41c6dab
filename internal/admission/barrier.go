package admission

import (
	"math"
	"sync/atomic"
)

// barriers are the newest scrapes of which a histogram's part was refused. Room
// that frees up goes only to later scrapes, or it would split a histogram.
type barriers struct {
	// established was raised by series that could not take over the places of
	// ended targets, and doesn't hold up those that can.
	all, established barrier
}

const establishedOffset = 1

type barrier struct {
	key       uint64
	timestamp atomic.Int64
	lastSlice int64
}

func (b *barriers) init(key uint64) {
	b.all.key, b.established.key = key, key+establishedOffset
	b.all.timestamp.Store(math.MinInt64)
	b.established.timestamp.Store(math.MinInt64)
}

func (b *barriers) bar(timestamp int64, borrows bool) bool {
	return timestamp <= b.all.timestamp.Load() || !borrows && timestamp <= b.established.timestamp.Load()
}

// lowerIfIdle runs once a slice, so that a timestamp far in the future bars nothing for long.
func (b *barriers) lowerIfIdle() (idle bool) {
	for _, b := range [...]*barrier{&b.all, &b.established} {
		b.timestamp.CompareAndSwap(b.lastSlice, math.MinInt64)
		b.lastSlice = b.timestamp.Load()
	}
	return max(b.all.lastSlice, b.established.lastSlice) == math.MinInt64
}

// raise needs only the read lock.
func (b *barrier) raise(timestamp int64) (raised bool) {
	for old := b.timestamp.Load(); timestamp > old; old = b.timestamp.Load() {
		if b.timestamp.CompareAndSwap(old, timestamp) {
			return true
		}
	}
	return false
}
