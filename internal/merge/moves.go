package merge

import (
	"cmp"
	"iter"
	"slices"
)

// A target may move to another sender, as when a Prometheus gets one more shard. The old
// sender has no stale marker for it if it was restarted, and a sum over both would count it twice.
// But senders may also be tenants of the storage that have the same series, and either may be late.

// overlapScrapes is how long both senders usually scrape a target that moves, at most.
const overlapScrapes = 4

// otherSenders yields the groups that write beside g, and not before or after it.
func (g *group) otherSenders(c *clock) iter.Seq[*group] {
	return func(yield func(*group) bool) {
		for other := range g.output.all() {
			if other != g && other.key.replica == g.key.replica && !other.is(groupLoaded) && g.isBeside(other, c) && !yield(other) {
				return
			}
		}
	}
}

// noteShared tells the groups of other senders that a source has just come to g, and reports whether one has had it.
func (t *tables) noteShared(g *group, member uint64, timestamp int64) (had bool) {
	for other := range g.output.all() {
		if other == g || other.key.replica != g.key.replica {
			continue
		}
		r := other.rows.find(member)
		if r == nil || r.is(rowDelta) {
			continue
		}
		g.flags, other.flags = g.flags|groupSharesSource, other.flags|groupSharesSource
		if !g.is(groupStarted) || other.is(groupLoaded) || r.interval == 0 {
			continue
		}
		// Tenants of the storage that have the same series are no shards.
		isShard := 2*other.rows.commonSources(&g.rows, other.leaving) <= min(len(other.rows.list), fewRows)
		if had = true; isShard && !other.rows.hasEnded(r) {
			g.movedAt = max(g.movedAt, timestamp)
			t.noteLeaving(other, r, timestamp)
		}
	}
	return had
}

func (t *tables) noteLeaving(g *group, r *row, timestamp int64) {
	if g.leaving == nil {
		g.leaving = map[uint64]int64{}
	}
	// The other sender's clock may be ahead.
	now := max(t.clock.wall, g.rows.newest(r)+t.clock.since(r.heard))
	g.leaving[r.member] = min(timestamp, now+g.intervalOf(r))
	t.index.wait(g, &t.clock)
}

// endLeavingSources ends those that have come to another sender and then missed a scrape here, and keeps those that go on.
// A stop can't wait for that, and ends those that the other has scraped last.
func (t *tables) endLeavingSources(g *group, draining bool) {
	for member, cameAt := range g.leaving {
		switch r := g.rows.find(member); {
		case r == nil, g.rows.hasEnded(r), t.clock.isSilent(r.heard), g.rows.newest(r) > cameAt+overlapScrapes*g.intervalOf(r):
		case g.hasGoneOnElsewhere(r, &t.clock), draining && g.rows.newest(r)+g.intervalOf(r)/2 < cameAt:
			t.move(r, g, max(cameAt, nextScrape(cameAt, g.rows.newest(r)+g.intervalOf(r)/2, g.intervalOf(r))))
		default:
			continue
		}
		delete(g.leaving, member)
	}
	if len(g.leaving) == 0 {
		g.leaving = nil
	}
}

// hasGoneOnElsewhere is false while all senders are held up.
func (g *group) hasGoneOnElsewhere(r *row, c *clock) bool {
	for other := range g.output.all() {
		if theirs := other.rows.find(r.member); theirs != nil && other.key.replica == g.key.replica && c.since(r.heard)-c.since(theirs.heard) > g.intervalOf(r) {
			return !g.isHearing(r, c)
		}
	}
	return false
}

// endMovedSources is for the moves that don't show as a source comes: both
// senders scraped it for long, or one of them or its credentials were new.
func (t *tables) endMovedSources(g *group) {
	c := &t.clock
	overdue := g.overdueRows(c)
	if overdue == nil {
		return
	}
	for other := range g.otherSenders(c) {
		hasMoved := func(r *row) bool {
			theirs := other.rows.find(r.member)
			return theirs != nil && !g.rows.hasEnded(r) && !other.rows.hasEnded(theirs) && other.rows.newest(theirs) > g.rows.newest(r)+g.intervalOf(r)
		}
		if !other.is(groupSharesSource) || !other.isBeside(g, c) || !slices.ContainsFunc(overdue, hasMoved) {
			continue
		}
		// A source that two senders have long had may as well be late, if they go on having another.
		hasJustCome := c.since(other.born) < 2*overlapScrapes*g.width(c) && other.isNewShard(c)
		if heard, byBoth := g.countHeard(other, c); 2*byBoth > heard || byBoth > 0 && !hasJustCome {
			continue
		}
		for _, r := range overdue {
			if hasMoved(r) {
				timestamp := other.rows.firstAfter(other.rows.find(r.member), g.rows.newest(r)+g.intervalOf(r)/2, g.intervalOf(r))
				other.movedAt = max(other.movedAt, timestamp)
				t.move(r, g, timestamp)
			}
		}
	}
}

func (g *group) intervalOf(r *row) int64 { return int64(cmp.Or(r.interval, g.interval)) }

func (g *group) isHearing(r *row, c *clock) bool {
	return !g.rows.hasEnded(r) && c.since(r.heard) < g.intervalOf(r)*3/2
}

// overdueRows returns the sources that have missed a scrape, both by the clock and by the others' timestamps.
func (g *group) overdueRows(c *clock) (overdue []*row) {
	var newest int64 = never
	for i := range g.rows.list {
		newest = max(newest, g.rows.newest(&g.rows.list[i]))
	}
	for i := 0; i < len(g.rows.list) && g.interval != 0; i++ {
		r := &g.rows.list[i]
		if r.newest() != 0 && g.rows.newest(r)+g.intervalOf(r)*3/2 <= newest && !g.rows.hasEnded(r) && !g.isHearing(r, c) && !c.isSilent(r.heard) && !r.is(rowDelta) {
			overdue = append(overdue, r)
		}
	}
	return overdue
}

// countHeard counts the sources that g is hearing, and those of them that the other is hearing too.
func (g *group) countHeard(other *group, c *clock) (heard, byBoth int) {
	for i := range g.rows.list {
		if r := &g.rows.list[i]; g.isHearing(r, c) {
			heard++
			if theirs := other.rows.find(r.member); theirs != nil && other.isHearing(theirs, c) {
				byBoth++
			}
		}
	}
	return heard, byBoth
}

// nextScrape is the first time after another at which a target is scraped, given any of its scrapes.
func nextScrape(scraped, after, interval int64) int64 {
	return after + 1 + ((scraped-after-1)%interval+interval)%interval
}

// firstAfter is the time of a row's first scrape after another. For those that are no longer kept it goes by the interval.
func (t *rows) firstAfter(r *row, after, interval int64) int64 {
	first := nextScrape(t.newest(r), after, interval)
	if r.last == 0 {
		return max(first, t.at(r.first).timestamp)
	}
	return first
}

func (t *tables) move(r *row, from *group, timestamp int64) {
	for column := range from.columns.list {
		t.endRow(from, r, column, timestamp-1)
	}
	from.movedAt = max(from.movedAt, timestamp)
}

// isNewShard reports whether a group begins beside one that has long been there, and so goes on from none that is lost.
func (g *group) isNewShard(c *clock) bool {
	for other := range g.otherSenders(c) {
		if g.floor == never && other.is(groupStarted) && c.since(other.born)-c.since(g.born) >= c.slice {
			return true
		}
	}
	return false
}
