package merge

import (
	"math"
	"slices"

	"github.com/prometheus/prometheus/model/histogram"

	"github.com/cardguard/cardguard/series"
)

// group is one merged series, or all the parts of one merged histogram or summary,
// for one replica and one sender.
type group struct {
	key     groupKey
	output  *output
	sibling *group
	// family pays for its memory.
	family  *metric
	rows    rows
	columns columns

	// cursor is the newest timestamp that the storage has or may have.
	cursor int64
	// floor is the newest timestamp that a lost group with its labels may have emitted.
	floor int64
	// bornAt is the time of day at which it began to watch its sources.
	bornAt int64
	// oldUntil is the timestamp up to which a source may first show up, and yet be in what the storage has from before.
	oldUntil int64
	// movedAt is the newest timestamp at which a source came from other labels, or left for them.
	movedAt int64
	// leaving has the sources that have lately come to another sender, with the timestamp of their first scrape there.
	leaving map[uint64]int64
	// after is the last batch that may hold a passthrough sample with its labels.
	after                uint64
	born, heard, emitted instant
	// interval is the shortest scrape interval among its sources, or 0 while that is unknown.
	interval int32
	// deltaSpan is the time over which its first delta built up, or 0 if that is unknown.
	deltaSpan int32
	// taken counts the values since the last slot closed, and checkAt is how many are likely to close the next.
	taken, checkAt int32
	// inFlight counts the sources that have been routed here, and not yet committed.
	inFlight int32
	bytes    int32
	// job is the [Batch.jobOf] of its first source.
	job uint32
	// typed is the version of the rules and types that the columns follow.
	typed uint32
	// number is its value of [SenderLabel], or 0 for none.
	number uint16
	// heldBy is the rule under which it is held.
	heldBy ruleNumber
	flags  groupFlags
}

type groupKey struct {
	output               series.ID
	replica, credentials uint64
}

type groupFlags uint16

const (
	groupStarted      groupFlags = 1 << iota // a slot has closed
	groupWaiting                             // it is among the groups that are checked as time passes
	groupHeld                                // its one source may yet turn out to be a passthrough series
	groupLoaded                              // it was loaded, and no sender has taken it up
	groupResumes                             // it may go on from a group that is lost
	groupReplays                             // it gets scrapes again that came under its sender's older credentials
	groupSharesSource                        // another sender's group has had one of its sources
	groupUnsettled                           // it has a column whose spelling is not settled
	groupHasOthers                           // other series than its sources so far may lead to its labels
	groupGone
	mixedRules   // its sources come under different rules, which may leave them different parts
	mixedBuckets // its sources have different buckets
	mixedKinds   // or floats and different kinds of native histogram
)

func (g *group) hasWork() bool { return g.rows.pending > 0 || g.leaving != nil }

func (g *group) is(flags groupFlags) bool { return g.flags&flags != 0 }

// groupBytes is what a group costs without rows and columns, with its output and their places in the index.
const groupBytes = 352 + 32 + 3*mapEntryBytes

// newGroupBytes also has room for the first row and column, which can't be refused.
const newGroupBytes = groupBytes + 512

func (g *group) size() int {
	if len(g.columns.list) == 0 {
		return newGroupBytes
	}
	return groupBytes + g.rows.size() + g.columns.size() + len(g.leaving)*mapEntryBytes
}

// width is the scrape interval, or a tick while that is unknown.
func (g *group) width(c *clock) int64 {
	if g.interval == 0 {
		return c.tick
	}
	return int64(g.interval)
}

// grace is how long a slot waits for a source that is merely missing.
func (g *group) grace(c *clock) int64 {
	if g.interval == 0 {
		return c.slice / 2
	}
	return min(max(2*int64(g.interval), min(c.tick, sendDeadline)), c.slice)
}

// take puts one sample into a row, unless the row has had it. h is nil for a float.
func (g *group) take(r *row, column int, s series.Sample, h *histogram.FloatHistogram, c *clock) {
	if s.Timestamp <= never || s.Timestamp >= -never || !g.accepts(r, column, s, c) {
		return
	}
	if isAbsent(s.Value) {
		s.Value = math.NaN()
	}
	pending, hadEnded := g.rows.pending, g.rows.hasEnded(r)
	id, before := g.rows.scrapeAt(r, s.Timestamp, c.now)
	if id == 0 {
		return
	}
	if g.rows.pending > pending && id == r.tail {
		if before == 0 {
			r.leap = math.MaxUint8
		} else if from := g.rows.at(before).timestamp; !hadEnded || s.Timestamp-from >= int64(r.interval) {
			r.learnInterval(from, s, c) // a stale marker may come at any time between two scrapes
		}
	}
	v := &g.rows.valuesOf(id)[column]
	switch {
	case isAbsent(*v):
		g.taken++
		g.noteEvidence(column, before, s, h)
	case r.is(rowDelta) && !isStale(*v) && !isStale(s.Value):
		s.Value, h = *v+s.Value, sumOfDeltas(g.rows.nativeOf(id), h)
	case !(s.Value > *v || isStale(*v) && !isStale(s.Value)) || g.columns.list[column].kind != series.Bucket:
		// A retry. If instead a rule has given two buckets one bound, the larger holds the other.
		// And a bucket that is spelled anew goes on, though its old spelling has ended.
		return
	}
	*v = s.Value
	if h != nil {
		g.rows.setNative(id, h)
	}
}

// accepts prepares a row for a sample, unless that is one which the storage has already.
func (g *group) accepts(r *row, column int, s series.Sample, c *clock) bool {
	newest := r.newest()
	if r.is(rowContinued) {
		if s.Timestamp <= g.cursor && g.cursor <= c.wall+aheadTolerance {
			return false
		}
		if newest == 0 && s.Timestamp <= c.wall+aheadTolerance {
			// Its own samples may have passed until just now.
			g.cursor = max(g.cursor, s.Timestamp-1)
		}
	}
	if newest == 0 || r.is(rowDelta) {
		return true
	}
	if s.Timestamp >= g.rows.at(newest).timestamp {
		r.flags &^= rowBehind
	} else if g.hasJumpedBack(r, column, s, c) || g.staysBehind(r, column, s, c) {
		g.rows.turnBack(r, s.Timestamp, c)
	}
	return true
}

// skipSplitScrape is for a group that began in the middle of an untouched histogram's scrape. The
// storage has the parts that came before, so the group goes on from the next, which has them all.
func (g *group) skipSplitScrape() {
	r := &g.rows.list[0]
	if !r.is(rowContinued) || r.first == r.tail {
		return
	}
	first := *g.rows.at(r.first)
	if g.rows.lacksPartOf(r.first, first.next) {
		g.rows.freeScrape(r.first)
		g.rows.pending--
		r.first, g.cursor = first.next, max(g.cursor, first.timestamp)
	}
}

// hasJumpedBack tells a clock that was ahead, and is right again, from a retry or a part that lags.
func (g *group) hasJumpedBack(r *row, column int, s series.Sample, c *clock) bool {
	newest, width := r.newest(), g.width(c)
	back := g.rows.at(newest).timestamp - s.Timestamp
	isAhead := g.rows.at(newest).timestamp > c.wall+width
	isAfterLast := r.last == 0 || s.Timestamp > g.rows.at(r.last).timestamp
	switch {
	case isAfterLast && s.Value > g.rows.valuesOf(newest)[column] && !g.rows.isWaiting(r, s.Timestamp):
		return true // in the order of their timestamps, the two would look like a reset
	case back <= width:
		return false
	case r.leap > 2 && r.leap < math.MaxUint8:
		// No retry falls into the gap before the newest scrape.
		return back < int64(r.leap)*int64(r.interval) || g.rows.columns > 1 && isAhead
	case !g.columns.list[column].isCounter() || r.leap == math.MaxUint8:
		return isAhead && (s.Timestamp <= c.wall+width || r.leap == math.MaxUint8)
	}
	return isAhead && s.Value > g.rows.valuesOf(newest)[column]
}

// staysBehind tells a clock that was set back from a retry or a replay: old timestamps
// keep coming at the pace of scrapes, and a counter goes on rising.
func (g *group) staysBehind(r *row, column int, s series.Sample, c *clock) bool {
	isCounter := g.columns.list[column].isCounter()
	switch {
	case isCounter && !(s.Value > g.rows.valuesOf(r.newest())[column]):
	case 2*int64(int32(c.now-r.heard)) >= g.width(c):
		if r.is(rowBehind) {
			return true
		}
		r.flags |= rowBehind
	case !isCounter && g.rows.columns == 1:
		r.flags &^= rowBehind
	}
	return false
}

// learnInterval follows a longer gap only slowly, since that may be an absence, and a leap not at all.
func (r *row) learnInterval(from int64, to series.Sample, c *clock) {
	gap, wasLeap := to.Timestamp-from, r.leap > 2
	r.leap = math.MaxUint8
	if r.interval != 0 {
		r.leap = uint8(min(gap/int64(r.interval), math.MaxUint8))
	}
	switch {
	case isStale(to.Value), from <= c.wall && to.Timestamp > c.wall+aheadTolerance:
	case r.interval == 0:
		r.interval, r.leap = int32(min(gap, c.slice, math.MaxInt32/4)), 1
	case r.leap <= 2 || wasLeap:
		r.interval = int32(min(gap, 2*int64(r.interval), c.slice, math.MaxInt32/4))
	}
}

func (g *group) noteEvidence(column int, before scrapeID, s series.Sample, h *histogram.FloatHistogram) {
	col := &g.columns.list[column]
	switch {
	case h != nil:
		if x, isGauge := col.openExtra(), h.CounterResetHint == histogram.GaugeType; !x.hasNatives || x.gaugeHint != isGauge {
			x.hasNatives, x.gaugeHint, g.typed = true, isGauge, 0
		}
	case !col.observed:
	case isStale(s.Value):
		col.metric.evidence.AddChurn()
	case before == 0:
		col.metric.evidence.AddSource(s.Timestamp, s.Value)
		if g.is(groupStarted) {
			col.metric.evidence.AddChurn()
		}
	default:
		col.metric.evidence.AddStep(s.Timestamp, g.rows.valuesOf(before)[column], s.Value)
	}
}

// isWhole reports whether a waiting scrape has all the parts that it is going to have.
// Only whole scrapes are added, or the parts of a histogram would disagree.
func (g *group) isWhole(r *row, id scrapeID, c *clock, draining bool) bool {
	if g.rows.columns == 1 {
		return true
	}
	values, waited := g.rows.valuesOf(id), c.since(g.rows.at(id).arrived)
	if outside := g.columns.outsideRanges(values); outside > 0 && !draining && waited < min(g.grace(c), sendDeadline) {
		return false // a new range may be in another shard
	} else if outside == 0 && !isAbsent(values[len(values)-2]) {
		return true // the empty ranges of a process that has restarted never come
	}
	if !slices.ContainsFunc(values, isAbsent) || waited >= c.slice || r.is(rowDelta) {
		return true
	}
	if g.rows.hasValues(r) {
		return !g.rows.lacksPartOf(id, r.last)
	}
	if !r.is(rowContinued) && g.columns.hasCumulativeBuckets() && g.rows.lacksPartOf(id, r.tail) {
		return false // the rest of it went elsewhere, as when a rule changes between two shards
	}
	// A new source may have other buckets than the rest. One that lacks +Inf, _sum or _count,
	// which all others have, more likely has a shard that lags.
	isBacklog := g.rows.newest(r)-g.rows.at(id).timestamp > waited+g.grace(c)
	expectsAll := (g.is(groupStarted) || isBacklog) && !draining && !g.is(mixedRules)
	for i := range values {
		col := &g.columns.list[i]
		if expectsAll && isAbsent(values[i]) && !col.optional && (col.kind == series.Sum || col.kind == series.Count || math.IsInf(col.bound, 1)) {
			return false
		}
	}
	return draining || waited >= g.grace(c)
}

// isLive reports whether a row's last values still stand: until its stale marker, or a slice of silence.
func (g *group) isLive(r *row, c *clock) bool {
	return r.last != 0 && !r.is(rowEnded) && int64(r.idle) <= max(c.slice, 2*int64(g.interval))
}

// add adds one scrape of one source to the columns.
func (g *group) add(r *row, id scrapeID, s *slot, c *clock) {
	values, timestamp := g.rows.valuesOf(id), g.rows.at(id).timestamp
	var before []float64
	if r.last != 0 {
		before = g.rows.valuesOf(r.last)
	}
	if !slices.ContainsFunc(values, func(v float64) bool { return !isAbsent(v) && !isStale(v) }) {
		// It keeps its values, to rise from if it returns.
		for i := range values {
			values[i] = absent
		}
		if !r.is(rowLeft) {
			copy(values, before)
			g.rows.setNative(id, g.rows.nativeOf(r.last))
		}
		g.rows.advance(r, id)
		r.flags = r.flags&^rowLeft | rowEnded
		return
	}

	step := step{before: before, after: values, isDelta: r.is(rowDelta), counts: !s.isOvertaken && !g.mayHaveCounted(id)}
	if !g.rows.hasValues(r) {
		step.before, step.counts = nil, r.is(rowContinued) && g.key.replica == 0 || step.counts && g.countsFirstValues(r, values, timestamp, c)
	} else if span := timestamp - g.rows.at(r.last).timestamp; !s.isAhead(g.rows.at(id), c) {
		// A rise that is late, or that built up during an absence, would be a spike in one slot.
		usual := 5 * max(s.timestamp-g.cursor, g.width(c)) / 2
		if step.isLate = timestamp <= g.cursor || span > usual && !step.isDelta; step.isLate && step.counts {
			r.owed = int32(min(int64(r.owed)+span, math.MaxInt32))
		}
	}
	if h := g.rows.nativeOf(id); h != nil {
		g.flags |= g.columns.list[0].addNative(g.rows.nativeOf(r.last), h, &step)
	} else if g.rows.nativeOf(r.last) == nil {
		g.columns.add(&step)
	}
	g.rows.advance(r, id)
	r.idle, r.flags = 0, r.flags&^(rowEnded|rowNew|rowMaybeNew|rowContinued)
}

// mayHaveCounted reports whether a scrape may be the retry of a request that a lost group took in. Retries come first.
func (g *group) mayHaveCounted(id scrapeID) bool {
	scrape := g.rows.at(id)
	return scrape.timestamp <= g.floor && (int32(scrape.arrived-g.born) <= sendDeadline || g.rows.isDelta() || g.is(groupReplays))
}
