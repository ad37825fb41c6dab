package merge

import "time"

// Periods, in ticks.
const (
	windowTicks  = 40
	quarterTicks = windowTicks / 4
	// lifeTicks is how long a silent source is remembered.
	lifeTicks = windowTicks + quarterTicks/2
	// maxJump is more than any period here, and keeps the short stamps from wrapping.
	maxJump = 100
)

// A beat is a fraction of a tick, fine enough to time a scrape interval.
const (
	tickBeats    = 256
	quarterBeats = quarterTicks * tickBeats
)

// clock is the tenant's clock. It follows the wall between two ticks, and stops when they do.
type clock struct {
	tick, beat uint32

	wall       func() time.Time
	tickLength time.Duration
	tickedAt   time.Time
	tenantTick uint64
	running    bool
	// wallMillis is the time of day at the last read.
	wallMillis int64
	// quarterMillis is a quarter window in the unit of timestamps.
	quarterMillis int64
}

func newClock(window time.Duration, now func() time.Time) clock {
	if now == nil {
		now = time.Now
	}
	tick := max(window/windowTicks, time.Millisecond)
	return clock{wall: now, tickLength: tick, tickedAt: now(), quarterMillis: (quarterTicks * tick).Milliseconds()}
}

// advance reports whether a tick has passed. The tenant's count may start anywhere.
func (c *clock) advance(tenantTick uint64) bool {
	if tenantTick <= c.tenantTick {
		return false
	}
	passed := uint32(min(tenantTick-c.tenantTick, maxJump))
	if !c.running {
		passed = 1
	}
	c.tenantTick, c.running = tenantTick, true
	c.tick += passed
	c.beat, c.tickedAt = c.tick*tickBeats, c.wall()
	return true
}

// read brings beat up to date.
func (c *clock) read() {
	now := c.wall()
	within := min(max(now.Sub(c.tickedAt), 0), c.tickLength-1) * tickBeats / c.tickLength
	c.beat = c.tick*tickBeats + max(uint32(within), c.beat%tickBeats)
	c.wallMillis = now.UnixMilli()
}

// isAhead reports whether a timestamp is further in the future than storages accept.
func (c *clock) isAhead(timestamp int64) bool {
	return timestamp > c.wallMillis+maxAhead.Milliseconds()
}

// stamp is a tick, cut short.
type stamp uint16

func (c *clock) stamp() stamp { return stamp(c.tick) }

func (c *clock) expired(seen stamp) bool { return c.stamp()-seen > lifeTicks }

// millis converts beats to the unit of timestamps.
func (c *clock) millis(beats int) int64 {
	return int64(beats) * c.tickLength.Microseconds() / (tickBeats * 1000)
}
