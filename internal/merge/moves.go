package merge

import (
	"cmp"
	"iter"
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
	for other := range g.otherSenders(&t.clock) {
		r := other.rows.find(member)
		if r == nil || r.interval == 0 || r.is(rowDelta) {
			continue
		}
		if had = true; other.rows.newest(r)+int64(r.interval)/2 < timestamp && !other.rows.hasEnded(r) {
			t.move(r, other, g, timestamp)
		}
	}
	return had
}

// endMovedSources is for the moves that don't show as a source comes: both
// senders scraped it for a while, or the credentials of either were new.
func (t *tables) endMovedSources(g *group) {
	for other := range g.otherSenders(&t.clock) {
		if g.interval == 0 || !other.isBeside(g, &t.clock) || g.scrapesSameSources(other) {
			continue
		}
		var newest int64 = never
		for i := range g.rows.list {
			newest = max(newest, g.rows.newest(&g.rows.list[i]))
		}
		for i := range g.rows.list {
			r := &g.rows.list[i]
			interval := int64(cmp.Or(r.interval, g.interval))
			last := g.rows.newest(r)
			if last == never || last+interval*3/2 > newest || g.rows.hasEnded(r) || r.is(rowDelta) {
				continue
			}
			if theirs := other.rows.find(r.member); theirs != nil && other.rows.newest(theirs) > last+interval && !other.rows.hasEnded(theirs) {
				t.move(r, g, other, other.rows.firstAfter(theirs, last+1, interval))
			}
		}
	}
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
	if !from.scrapesSameSources(to) {
		from.movedAt, to.movedAt = max(from.movedAt, timestamp), max(to.movedAt, timestamp)
	}
}

// scrapesSameSources tells, by a few sources, tenants of the storage that have the same series from shards.
func (g *group) scrapesSameSources(other *group) bool {
	for i := range g.rows.list[:min(len(g.rows.list), fewRows)] {
		r := &g.rows.list[i]
		theirs := other.rows.find(r.member)
		if theirs == nil || g.rows.hasEnded(r) || other.rows.hasEnded(theirs) {
			continue
		}
		if lead := g.rows.newest(r) - other.rows.newest(theirs); max(lead, -lead) <= int64(max(r.interval, theirs.interval)) {
			return true
		}
	}
	return false
}
