package merge

import (
	"math/bits"
	"sync"
)

// buffers spare the collector, for which a heap of merged series is costly to scan. Those
// in pool n have room for 2ⁿ samples, so that a small tenant never holds a large one.
var buffers [bits.UintSize]sync.Pool

// Grow makes room for n more samples. It may recycle the slice that it is given.
func Grow(samples []Sample, n int) []Sample {
	if len(samples)+n <= cap(samples) {
		return samples
	}
	return moveToLarger(samples, bits.Len(uint(len(samples)+n-1)))
}

func moveToLarger(samples []Sample, pool int) []Sample {
	defer Recycle(samples)
	if buffer, ok := buffers[pool].Get().(*[]Sample); ok {
		return append(*buffer, samples...)
	}
	return append(make([]Sample, 0, 1<<pool), samples...)
}

// Recycle takes back a slice that nothing refers to any more.
func Recycle(samples []Sample) {
	if clear(samples); cap(samples) > 0 {
		buffers[bits.Len(uint(cap(samples)))-1].Put(new(samples[:0]))
	}
}
