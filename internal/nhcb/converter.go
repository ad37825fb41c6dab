package nhcb

import (
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cardguard/cardguard/series"
)

const (
	generationAge   = 10 * time.Minute
	generationBytes = 8 << 20
	// entryBytes is what a series or a list of bounds takes in a map.
	entryBytes = 96
)

// Converter remembers the bounds of the series that it has converted, since their
// stale markers and exemplars come without. It is safe for concurrent use.
//
// It holds two generations of about 80,000 series. The classic series of one that it
// has forgotten get no stale markers, and end with the storage's lookback period.
type Converter struct {
	now   func() time.Time
	inUse atomic.Bool

	mu                sync.Mutex
	current, previous generation
}

// NewConverter returns a converter on a clock.
func NewConverter(now func() time.Time) *Converter { return &Converter{now: now} }

// layout is the bounds of a series since a time, and before it. Each list ends
// with +Inf, and is nil for a series without custom buckets.
type layout struct {
	bounds, before []float64
	since          int64
}

type generation struct {
	started time.Time
	bytes   int
	layouts map[uint64]layout
	// shared holds one copy of each list of bounds, by its hash.
	shared map[uint64][]float64
}

var seed = maphash.MakeSeed()

func keyOf(tenant string, ls series.Labels) uint64 {
	key := maphash.String(seed, tenant)
	for _, l := range ls {
		key += maphash.Comparable(seed, [2]string{l.Name, l.Value})
	}
	return key
}

// InUse reports whether any series has been converted lately.
func (c *Converter) InUse() bool { return c != nil && c.inUse.Load() }

func (c *Converter) get(key uint64) layout {
	if !c.InUse() {
		return layout{}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.rotateLocked()
	if l, ok := c.current.layouts[key]; ok {
		return l
	}
	return c.previous.layouts[key]
}

func (c *Converter) set(key uint64, l layout) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.rotateLocked()
	g := &c.current
	if _, known := g.layouts[key]; !known {
		g.bytes += entryBytes
	}
	g.layouts[key] = layout{g.share(l.bounds), g.share(l.before), l.since}
	c.inUse.Store(true)
}

func (c *Converter) rotateLocked() {
	now := c.now()
	if now.Sub(c.current.started) < generationAge && c.current.bytes < generationBytes {
		return
	}
	c.previous = c.current
	c.current = generation{started: now, layouts: map[uint64]layout{}, shared: map[uint64][]float64{}}
	c.inUse.Store(len(c.previous.layouts) > 0)
}

func (g *generation) share(bounds []float64) []float64 {
	if bounds == nil {
		return nil
	}
	var key uint64
	for _, bound := range bounds {
		key += maphash.Comparable(seed, bound)
	}
	if !slices.Equal(g.shared[key], bounds) {
		g.shared[key] = slices.Clone(bounds)
		g.bytes += entryBytes + 8*len(bounds)
	}
	return g.shared[key]
}
