package merge

import (
	"cmp"
	"math"
	"slices"

	"github.com/cardguard/cardguard/internal/metrictype"
)

// slot is the oldest stretch of a group's sample time that is open. It takes the whole
// scrapes before end, late ones included, and those after aheadOf, whose clocks are wrong.
type slot struct {
	// start is the timestamp of its first scrape that is on time, or noScrape if it has none.
	start, end, aheadOf int64
	// timestamp is that of the merged sample.
	timestamp int64
	// began is when the scrape at start arrived.
	began instant
	// waited is the time since its first scrape arrived.
	waited int64
	// span is the most sample time that one source has waiting.
	span int64
	// isEmpty says that it has no scrape, and lacksSource that one is still expected.
	// lacksLaggard says the same of a source that sends, but is behind the group's time.
	isEmpty, lacksSource, lacksLaggard bool
	// hasSilentSource says that one is no longer waited for, though it has not ended.
	hasSilentSource bool
	// hasNewSource says that it has first values that may count.
	hasNewSource bool
	// isOvertaken says that the storage has a timestamp far in the future. It would
	// refuse the sources' own samples too, so nothing counts until that time has come.
	isOvertaken        bool
	isMoving, draining bool
	// isGauge is for a value that is wrong without each of its sources, where a rise could wait.
	isGauge bool
}

const noScrape = math.MaxInt64

// isAhead goes by the time at which a scrape arrived.
func (s *slot) isAhead(scrape *scrape, c *clock) bool {
	return scrape.timestamp+c.since(scrape.arrived) > s.aheadOf
}

// takes places a scrape from the future among those that arrived with it, or all that have waited would fall into one slot.
func (s *slot) takes(scrape *scrape, c *clock) bool {
	if scrape.timestamp < s.end {
		return true
	}
	return s.isAhead(scrape, c) && (s.start == noScrape || s.isMoving || s.isGauge || int64(int32(scrape.arrived-s.began)) <= s.end-s.start+c.step())
}

// oldestSlot begins at the first scrape that is on time, and is a little narrower than
// a scrape interval, so that jitter never puts two scrapes of a source into it.
func (g *group) oldestSlot(c *clock, draining bool) slot {
	s := slot{start: noScrape, aheadOf: g.followMostSources(c), timestamp: never, isEmpty: true, draining: draining}
	s.isGauge = g.columns.isGauge() && !g.columns.mayBeEither()
	for i := range g.rows.list {
		r := &g.rows.list[i]
		for id := r.first; id != 0 && g.rows.at(id).timestamp < s.start && !s.isAhead(g.rows.at(id), c); id = g.rows.at(id).next {
			timestamp := g.rows.at(id).timestamp
			if timestamp <= g.cursor && g.correctsLastValue(timestamp, c) {
				timestamp = g.cursor + 1
			}
			if timestamp > g.cursor && g.isWhole(r, id, c, draining) {
				s.start, s.began = timestamp, g.rows.at(id).arrived
			}
		}
	}
	width := g.width(c)
	s.isOvertaken = g.cursor > s.aheadOf
	if s.isMoving = g.isMovingAt(s.start, c); s.isMoving {
		// Each slot costs a pass over the rows.
		width = width / 16 * int64(min(len(g.rows.list)/128, 1))
	}
	s.end = g.cursor + 1
	if s.start != noScrape {
		s.end = s.start + max(width-width/10, 1)
	}
	var newestLate int64 = never
	for i := range g.rows.list {
		newestLate = max(newestLate, g.survey(&g.rows.list[i], &s, c))
	}
	switch {
	case s.start != noScrape:
		s.timestamp = max(s.timestamp, s.start)
	case g.cursor == never:
		s.timestamp = c.wall
	case newestLate <= g.cursor-width && !s.isMoving:
		// All its sources lag, so its time goes on without them.
		s.timestamp = g.cursor + min(max(c.since(g.emitted), width/2, 1), 3*width)
	case g.columns.isGauge():
		s.timestamp = g.cursor + 1
	default:
		s.timestamp = g.cursor + max(width/2, 1)
	}
	return s
}

// isMovingAt reports whether a gauge's sources leave for other labels at a slot's start, or come from them. They do
// so one by one, each with its stale marker, so the slots are narrow and close at once, or a sum over both would be wrong.
func (g *group) isMovingAt(start int64, c *clock) bool {
	if start == noScrape {
		start = g.cursor - g.width(c)
	}
	return g.movedAt != never && start <= g.movedAt+1 && g.columns.isGauge() && !g.is(groupHeld)
}

// correctsLastValue reports whether a late scrape belongs with the last value that the storage has, which must
// then stand for no more than a millisecond: the one source's own, or a sum whose sources are moving.
func (g *group) correctsLastValue(timestamp int64, c *clock) bool {
	return (!g.is(groupStarted) || g.isMovingAt(g.cursor+1, c)) && timestamp > max(g.floor, g.cursor-g.width(c)) && g.columns.isGauge()
}

// followMostSources learns the group's interval, and returns the time after which a scrape
// is taken as of now: it is in the future, and most sources are not. Those that have just ended count too,
// unless the others were with them until then.
func (g *group) followMostSources(c *clock) (aheadOf int64) {
	var shortest, live, ahead, ended int32
	var endedAt, aheadFrom int64 = never, noScrape
	margin := g.width(c)
	if g.isMovingAt(g.cursor+1, c) {
		margin = c.step() // its slots close at once, so they would leave the other sources behind
	}
	future, newest := c.wall+margin, c.wall
	for i := range g.rows.list {
		r := &g.rows.list[i]
		if r.newest() == 0 || r.first == 0 && c.isSilent(r.heard) {
			continue
		}
		live++
		if r.interval != 0 && (shortest == 0 || r.interval < shortest) {
			shortest = r.interval
		}
		if timestamp := g.rows.newest(r); timestamp > future {
			ahead, aheadFrom = ahead+1, min(aheadFrom, g.rows.at(cmp.Or(r.last, r.first)).timestamp)
		} else if newest = max(newest, timestamp); g.rows.hasEnded(r) {
			ended, endedAt = ended+1, max(endedAt, timestamp+int64(r.idle))
		}
	}
	if aheadFrom <= endedAt+2*margin {
		live -= ended
	}
	if shortest != 0 {
		g.interval = shortest
	}
	if 2*ahead > live || live == 0 {
		return math.MaxInt64
	}
	aheadOf = newest + 2*margin
	if g.cursor > c.wall+maxAhead {
		// The storage has refused those timestamps.
		g.cursor, g.floor = never, never
	}
	return aheadOf
}

// survey adds to a slot what one row has for it. It returns the row's newest late timestamp.
func (g *group) survey(r *row, s *slot, c *clock) (newestLate int64) {
	newestLate = never
	reached := int64(never) // the row's newest whole scrape, as far as it matters
	if r.last != 0 {
		reached = g.rows.at(r.last).timestamp
	}
	if r.first != 0 && !s.isAhead(g.rows.at(r.tail), c) {
		s.span = max(s.span, g.rows.newest(r)-g.rows.at(r.first).timestamp)
	}
	for id := r.first; id != 0 && reached < s.end; id = g.rows.at(id).next {
		scrape := g.rows.at(id)
		if !g.isWhole(r, id, c, s.draining) {
			s.lacksSource = s.lacksSource || scrape.timestamp < s.end && scrape.next == 0
			continue
		}
		reached = scrape.timestamp
		if !s.takes(scrape, c) {
			break
		}
		s.isEmpty, s.waited = false, max(s.waited, c.since(scrape.arrived))
		s.hasNewSource = s.hasNewSource || r.is(rowNew|rowMaybeNew) && !r.is(rowDelta)
		if reached <= g.cursor {
			newestLate = reached
		} else if !s.isAhead(scrape, c) {
			s.timestamp = max(s.timestamp, reached)
		}
	}
	hasPassed := reached >= s.start || reached+int64(r.interval) >= s.end
	isGone := c.isSilent(r.heard) && s.start-reached > c.slice
	switch {
	case hasPassed || g.rows.hasEnded(r):
	case isGone:
		s.hasSilentSource = true
	case g.rows.newest(r) < g.cursor-g.width(c) && r.interval != 0 && c.since(r.heard) <= 2*int64(r.interval):
		s.lacksLaggard = true
	default:
		s.lacksSource = true
	}
	return newestLate
}

// skipToCurrentSources is for a group that may go on from a lost one, and has no floor. If some
// of its sources are on time, the lost group was too, so the backlog of the others is late.
func (g *group) skipToCurrentSources(c *clock) {
	first := int64(noScrape)
	for i := range g.rows.list {
		if r := &g.rows.list[i]; r.first != 0 && g.rows.at(r.first).timestamp >= g.bornAt-g.width(c) {
			first = min(first, g.rows.at(r.first).timestamp)
		}
	}
	isLate := func(r row) bool { return r.first != 0 && g.rows.at(r.first).timestamp < first-g.width(c) }
	if first <= g.bornAt+g.width(c) && slices.ContainsFunc(g.rows.list, isLate) {
		g.cursor = first - 1
	}
}

// addSlot adds a slot's scrapes to the columns, and moves the group's time on.
func (g *group) addSlot(s *slot, c *clock) {
	g.flags &^= mixedBuckets | mixedKinds
	advance := min(s.timestamp-g.cursor, math.MaxInt32)
	var owed, slowest int32
	var hasChurn bool
	for i := range g.rows.list {
		r := &g.rows.list[i]
		r.idle = int32(min(int64(r.idle)+advance, math.MaxInt32))
		for id := r.first; id != 0 && s.takes(g.rows.at(id), c); {
			next := g.rows.at(id).next
			if g.isWhole(r, id, c, s.draining) {
				g.add(r, id, s, c)
			}
			id = next
		}
		hasChurn = hasChurn || !r.is(rowEnded) && int64(r.idle) > 3*g.width(c)
		if r.is(rowContinued) {
			// It was waited for in vain, and its whole value would now be a jump.
			r.flags = r.flags&^rowContinued | rowEnded
		}
		if g.isLive(r, c) {
			slowest = max(slowest, r.interval)
		}
		owed, r.owed = max(owed, r.owed), int32(max(int64(r.owed)-advance, 0))
	}
	if !g.is(groupResumes) {
		g.output.slowest = uint8(int64(slowest) * 16 / c.tick)
	}
	if hasChurn {
		g.columns.observe((*metrictype.Evidence).AddChurn)
	}
	// A straggler's rise is shown at once.
	if share := float64(advance) / float64(max(owed, 1)); 2*int64(owed) > 3*g.width(c) {
		g.columns.pay(share)
	} else {
		g.columns.pay(1)
	}
	g.flags |= groupStarted
}
