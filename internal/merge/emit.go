package merge

import (
	"math"
	"strconv"

	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// mixture says what a group's sources have disagreed in.
type mixture uint8

const (
	mixedBuckets mixture = 1 << iota
	mixedKinds
)

// emit puts a sample of each column into the outbox, or a stale marker where its sources have ended.
func (m *Merger) emit(g *group, timestamp int64) {
	// A source lives through a quarter window of silence, and always from one scrape to the next.
	since := timestamp - max(m.clock.quarterMillis, 2*int64(g.interval))
	var hidden []bool
	if g.buckets {
		hidden = m.hideUncommonBuckets(g, since, timestamp)
	}
	g.cursor = timestamp
	for i, c := range g.columns {
		live, rose := g.evaluate(c, since), c.rose
		c.rose = false
		switch {
		case c.unmergeable || hidden != nil && hidden[i] || !live && !rose:
			m.end(c, timestamp)
		case live:
			m.show(c, timestamp)
		default:
			// The last rise and the end fell into one slot.
			m.show(c, timestamp)
			m.end(c, timestamp+1)
			g.cursor = timestamp + 1
		}
	}
}

func (m *Merger) show(c *column, timestamp int64) {
	c.shown = true
	v := c.total
	if v < 0 && c.isCounter() {
		v = 0 // It is behind a replica that has just started from zero.
	}
	m.post(item{column: c, timestamp: timestamp, value: v, extra: c.takeExtra(timestamp)})
}

func (m *Merger) end(c *column, timestamp int64) {
	if c.shown {
		c.shown = false
		m.post(item{column: c, timestamp: timestamp, value: staleMarker})
	}
}

// isLive reports whether a cell has a value that has neither ended nor fallen silent.
func (g *group) isLive(c *column, n int, since int64) bool {
	return c.cells[n].flags&(cellBased|cellEnded) == cellBased && g.rows[n].slot >= since
}

// evaluate reports whether a column has a live source. For a gauge it also works out the value.
func (g *group) evaluate(c *column, since int64) (live bool) {
	if c.natives() != nil && g.evaluateNatives(c, since) {
		return true
	}
	counter := c.isCounter()
	for n := range c.cells {
		if !g.isLive(c, n, since) {
			continue
		}
		// As in PromQL, NaN spreads through a sum, and loses a comparison.
		switch v := c.cells[n].value; {
		case counter:
			return true
		case !live:
			c.total = v
		case c.as == policy.AsSum:
			c.total += v
		case math.IsNaN(c.total), c.as == policy.AsMin && v < c.total, c.as == policy.AsMax && v > c.total:
			c.total = v
		}
		live = true
	}
	return live
}

// hideUncommonBuckets marks the buckets that a live source lacks. Those that all
// have are still right, and give a coarser quantile instead of a wrong one.
func (m *Merger) hideUncommonBuckets(g *group, since, timestamp int64) []bool {
	m.scratch.hidden = append(m.scratch.hidden[:0], make([]bool, len(g.columns))...)
	hidden := m.scratch.hidden
	for n := range g.rows {
		r := &g.rows[n]
		if r.slot < since {
			continue
		}
		// A source that ends in this slot may have risen in it.
		has := func(c *column) bool {
			return g.isLive(c, n, since) || r.slot == timestamp && c.rose && c.cells[n].is(cellPresent)
		}
		with, without := 0, 0
		for _, c := range g.columns {
			if c.kind == series.Bucket && has(c) {
				with++
			} else if c.kind == series.Bucket {
				without++
			}
		}
		if with == 0 || without == 0 {
			continue
		}
		for i, c := range g.columns {
			if c.kind == series.Bucket && !has(c) {
				hidden[i] = true
				c.interrupted = c.interrupted || m.clock.beat-r.born >= quarterBeats
			}
		}
	}
	for i, c := range g.columns {
		if hidden[i] && g.evaluate(c, since) {
			g.mixed |= mixedBuckets
		} else if !hidden[i] && c.interrupted && c.isCounter() {
			g.resume(c, hidden)
		}
	}
	return hidden
}

// resume raises a bucket that missed some rises to the buckets below it.
func (g *group) resume(c *column, hidden []bool) {
	c.interrupted = false
	bound := c.bound()
	for i, other := range g.columns {
		if other.kind == series.Bucket && !hidden[i] && other.total > c.total && other.bound() < bound {
			c.total = other.total
		}
	}
}

// bound is NaN for a bucket whose label is no number.
func (c *column) bound() float64 {
	bound, err := strconv.ParseFloat(c.labels.unpack(nil).Get(series.BucketLabel), 64)
	if err != nil {
		return math.NaN()
	}
	return bound
}
