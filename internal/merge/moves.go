package merge

import (
	"cmp"
	"iter"
	"slices"
)

// A target may move to another sender, as when a Prometheus gets one more shard. The old
// sender has no stale marker for it if it was restarted, and a sum over both would count it twice.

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

// leaveSiblings ends a source that has just come to g in the groups of other senders, and
// reports whether one has had it. If the other sender goes on, so does its row.
func (t *tables) leaveSiblings(g *group, member uint64, timestamp int64) (had bool) {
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
		isShard := 2*other.rows.commonSources(&g.rows) <= min(len(other.rows.list), fewRows)
		if had = true; isShard && other.rows.newest(r)+int64(r.interval)/2 < timestamp && !other.rows.hasEnded(r) {
			t.move(r, other, g, timestamp)
		}
	}
	return had
}

// endMovedSources is for the moves that don't show as a source comes: both
// senders scraped it for a while, or one of them or its credentials were new.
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
		if !other.is(groupSharesSource) || !other.isBeside(g, c) || !slices.ContainsFunc(overdue, hasMoved) || g.scrapesSameSource(other, c) {
			continue
		}
		for _, r := range overdue {
			if hasMoved(r) {
				t.move(r, g, other, other.rows.firstAfter(other.rows.find(r.member), g.rows.newest(r)+g.intervalOf(r)/2, g.intervalOf(r)))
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

// scrapesSameSource tells tenants of the storage from shards.
func (g *group) scrapesSameSource(other *group, c *clock) bool {
	return slices.ContainsFunc(g.rows.list, func(r row) bool {
		theirs := other.rows.find(r.member)
		return theirs != nil && g.isHearing(&r, c) && other.isHearing(theirs, c)
	})
}

// firstAfter is the time of a row's first scrape after another. For those that are no longer kept it goes by the interval.
func (t *rows) firstAfter(r *row, after, interval int64) int64 {
	first := after + 1 + (t.newest(r)-after-1)%interval
	if r.last == 0 {
		return max(first, t.at(r.first).timestamp)
	}
	return first
}

func (t *tables) move(r *row, from, to *group, timestamp int64) {
	for column := range from.columns.list {
		t.endRow(from, r, column, timestamp-1)
	}
	from.movedAt, to.movedAt = max(from.movedAt, timestamp), max(to.movedAt, timestamp)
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
