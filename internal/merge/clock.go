package merge

import (
	"time"

	"github.com/cardguard/cardguard/internal/window"
)

// All periods in this package are in milliseconds, as timestamps are.
const (
	// never is before any timestamp that is merged, and far from overflow.
	never = -1 << 54
	// sendDeadline is how long Prometheus may sit on a batch, and a little more.
	sendDeadline = 6_000
	// aheadTolerance is how fast a clock may be before its first sample is doubted.
	aheadTolerance = 60_000
	// maxAhead is how far in the future storages accept a sample.
	maxAhead = 600_000
	// sourceTicks is how long a silent source is remembered.
	sourceTicks = window.TicksPerWindow + window.TicksPerSlice/2
)

// instant is a time on the tenant's clock, which stands still while the upstream fails. It wraps around.
type instant uint32

// clock is a reading of the tenant's clock and of the time of day.
type clock struct {
	now   instant
	ticks uint32
	wall  int64
	// The lengths of a tick and of a slice.
	tick, slice int64
}

func newClock(length time.Duration) clock {
	tick := max(window.Tick(length).Milliseconds(), 1)
	return clock{tick: tick, slice: tick * window.TicksPerSlice}
}

func (c *clock) set(ticks float64, wall time.Time) {
	c.now, c.ticks, c.wall = instant(int64(ticks*float64(c.tick))), uint32(ticks), wall.UnixMilli()
}

// step is how often the tenant's clock moves.
func (c *clock) step() int64 { return min(c.tick, 1000) }

// since returns the time that has surely passed: up to a step of it may have been before t was read.
func (c *clock) since(t instant) int64 { return max(int64(int32(c.now-t))-c.step(), 0) }

func (c *clock) after(d int64) instant { return c.now + instant(d) }

func (c *clock) hasReached(t instant) bool { return int32(c.now-t) >= 0 }

// isSilent reports whether something that was last heard at t no longer counts as live.
func (c *clock) isSilent(t instant) bool { return c.since(t) >= c.slice }

// capped returns a time that is long ago as one that is just as good, so that it never wraps around.
func (c *clock) capped(t instant) instant { return c.after(-min(int64(int32(c.now-t)), 2*c.slice)) }

func (c *clock) isForgotten(t instant) bool { return c.since(t) > sourceTicks*c.tick }
