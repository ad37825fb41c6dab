package merge

import (
	"math"

	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

const (
	// A first value up to smallFirstValue is taken for one scrape's rise.
	smallFirstValue = 16
	// Larger ones may add up to oneOffRise in a slice, until they have proved usual for their metric.
	oneOffRise = 1000
	// usualSizes is how far above a usual first value another may be, in powers of two.
	usualSizes = 4
)

// firstValues tells a new source of one metric from an old one that only looks new: its target's labels
// have changed, its target could not be scraped, or the sender had left the metric out. Those bring large
// values all at once. Where new sources are as large, as in a count of bytes, one target brings them again and again.
type firstValues struct {
	// target brought a large one at this timestamp, and at the tick notedAt.
	target    uint64
	timestamp int64
	notedAt   uint32
	// usual is the [sizeOf] of large ones that keep coming, or 0.
	usual uint8
	// oneOffs is the sum of the other large ones that were counted in the slice from the tick oneOffsSince.
	oneOffsSince uint32
	oneOffs      float32
}

// sizeOf returns 1 plus the binary logarithm of a value.
func sizeOf(value float64) uint8 {
	_, exponent := math.Frexp(value)
	return uint8(min(max(exponent, 0), 200) + 1)
}

// note takes the first value of a source that seems new, in a group that has a scrape every width.
func (f *firstValues) note(value float64, target uint64, timestamp, width int64, tick uint32) {
	switch {
	case value <= smallFirstValue || !isFinite(value) || f.isUsual(value):
	case f.target == 0 || tick-f.notedAt > window.TicksPerSlice:
		f.target, f.timestamp, f.notedAt = target|1, timestamp, tick
	case f.target == target|1 && timestamp-f.timestamp > width*3/2:
		f.usual, f.target = sizeOf(value), 0
	}
}

func (f *firstValues) isUsual(value float64) bool {
	return value <= smallFirstValue || f.usual > 0 && sizeOf(value) <= f.usual+usualSizes
}

// takeOneOff reports whether a large value that is not usual counts all the same.
func (f *firstValues) takeOneOff(value float64, tick uint32) bool {
	if tick-f.oneOffsSince > window.TicksPerSlice {
		f.oneOffsSince, f.oneOffs = tick, 0
	}
	if float64(f.oneOffs)+value > oneOffRise {
		return false
	}
	f.oneOffs += float32(value)
	return true
}

// countsFirstValues reports whether a source is new, so that its first values are a rise.
func (g *group) countsFirstValues(r *row, values []float64, timestamp int64, c *clock) bool {
	var largest float64
	for i, v := range values {
		if isFinite(v) && (g.columns.list[i].kind != series.Sum || len(values) == 1) {
			largest = max(largest, v)
		}
	}
	// One that comes in a backlog may have been in the storage, through a group that is lost.
	isBacklog := timestamp < g.cursor-max(4*g.width(c), sendDeadline) || g.floor != never && !g.is(groupStarted) && timestamp < g.bornAt-sendDeadline
	size, judge := sizeOf(largest), &g.family.firstValues
	switch {
	case r.is(rowDelta):
		return true
	case isBacklog:
		return false
	case !r.is(rowNew):
		// After a restart, a source that the first scrapes lacked is new if it looks as new ones did.
		return r.is(rowMaybeNew) && size <= g.output.firstValues && timestamp > max(g.bornAt, g.cursor)
	case size <= g.output.firstValues || judge.isUsual(largest):
		g.output.firstValues = max(g.output.firstValues, size)
		return true
	}
	return judge.takeOneOff(largest, c.ticks)
}
