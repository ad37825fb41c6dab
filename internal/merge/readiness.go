package merge

import (
	"slices"

	"github.com/cardguard/cardguard/policy"
)

// guessScrapes is how many scrape intervals are watched before a metric whose values only rise is judged. Metadata comes within them too.
const guessScrapes = 7

// isReady decides whether a slot closes now. Nothing holds one for more than a slice.
func (s *slot) isReady(g *group, c *clock) bool {
	switch grace := g.grace(c); {
	case s.isEmpty:
		return false
	case s.draining || s.waited >= c.slice || s.isMoving && s.waited > 0 && (g.is(groupStarted) || s.canStartAtOnce(g, c)):
		return true
	case !g.is(groupStarted) && !s.hasSeenEnough(g, c):
		return false
	case s.jumpsAhead(g, c):
		return false
	case s.hasSilentSource && s.span > 2*g.width(c) && s.waited < min(sendDeadline, grace):
		return false // a sender is back with its backlog, and its other shards are about to be
	case s.hasNewSource && s.waited < min(sendDeadline, g.width(c)/2) && !g.columns.isGauge():
		return false // the target's `up` may be in another shard
	case s.start != noScrape && !s.lacksSource && !s.lacksLaggard:
		return true
	default:
		// In a backlog sample time runs ahead of the clock, and another shard's or sender's is yet to come.
		isBacklog := s.start != noScrape && s.lacksSource && s.span > s.waited+grace
		return s.waited >= grace && !isBacklog
	}
}

// jumpsAhead reports whether all sources have jumped into the future. That is believed when their next scrapes are there too.
func (s *slot) jumpsAhead(g *group, c *clock) bool {
	return s.start != noScrape && s.span == 0 && g.cursor != never && g.cursor <= c.wall+g.width(c) &&
		s.start > c.wall+3*g.width(c)+c.step() && s.waited < 2*g.grace(c)
}

// canStartAtOnce is false while the type is a guess, and for a source whose fast clock the others would have to follow.
func (s *slot) canStartAtOnce(g *group, c *clock) bool {
	return !g.columns.list[0].guessed && s.timestamp <= c.wall+g.width(c)/2
}

// hasSeenEnough reports whether a new group knows its sources and its type.
func (s *slot) hasSeenEnough(g *group, c *clock) bool {
	if g.rows.isDelta() {
		return true // deltas add up in any order
	}
	intervals, waited := int64(2), s.waited
	// A counter that the storage has already was watched before.
	if !g.is(groupHeld) && g.columns.mayBeEither() && (g.floor == never || g.columns.isGauge()) {
		intervals, waited = guessScrapes, c.since(g.heard)
	}
	if waited >= g.grace(c) {
		return true
	}
	// In a backlog, the sender's other shards may still be pausing between retries.
	var forShards int64
	if behind := c.wall - s.waited - s.start; s.start != noScrape && behind > sendDeadline/2 {
		forShards = min(behind/2, sendDeadline, c.slice/2)
	}
	return g.interval != 0 && 10*s.span >= (10*intervals-1)*int64(g.interval) && s.waited >= forShards
}

// resumesSum reports whether a group adds up gauges, and may go on from a lost one.
func (g *group) resumesSum() bool {
	col := &g.columns.list[0]
	return g.is(groupResumes) && col.as == policy.AsSum && !col.unmergeable && !g.rows.isDelta()
}

// wouldResumeBlindly reports whether such a sum may be a counter's, and so a spike, or at a stop
// a counter may be a gauge. No sample is better than that one.
func (s *slot) wouldResumeBlindly(g *group, c *clock) bool {
	col := &g.columns.list[0]
	return (g.resumesSum() || g.is(groupResumes) && s.draining) && s.waited < c.slice && col.guessed && col.metric.evidence.IsThin()
}

// isCutShort reports whether a stop has come before all the sources of such a sum.
// It had others before, or their times differ, since they are being scraped one by one.
func (s *slot) isCutShort(g *group, c *clock) bool {
	return s.draining && g.resumesSum() && s.waited < c.slice && g.interval == 0 && (g.oldUntil != never || s.timestamp-s.start > c.step())
}

// lacksOldSource reports whether a gauge's value would leave out a source whose sample of that time went to the lost group.
func (s *slot) lacksOldSource(g *group, isFirst bool, c *clock) bool {
	slowest := max(int64(g.output.slowest)*c.tick/16, g.width(c))
	if isFirst {
		g.oldUntil = max(g.oldUntil, s.timestamp) + slowest*6/5
	}
	lacks := g.columns.isGauge() && (slowest > g.width(c)*3/2 && s.timestamp < g.oldUntil || slices.ContainsFunc(g.rows.list, func(r row) bool {
		return r.last == 0 && r.first != 0 && g.rows.at(r.first).timestamp <= g.oldUntil
	}))
	if !lacks {
		g.flags &^= groupResumes
	}
	return lacks
}
