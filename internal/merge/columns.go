package merge

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// column is one merged series.
type column struct {
	// series and metric are nil for a column that was loaded, until a source brings its labels again.
	series *Series
	metric *metric
	// part is the [identity.part] of the first source.
	part uint64
	// bound is that of a cumulative bucket or a quantile, and else NaN.
	bound float64
	// total is the value that is emitted. owed is what a counter has risen by, and has yet to show.
	total, owed float64
	extra       *columnExtra
	// reloads is [tables.reloads], as of its series' Rewrites.
	reloads uint32
	kind    series.PartKind
	as      policy.MergeAs
	// unmergeable is true for a summary's quantile, and isAlone while only one live source has it.
	unmergeable, isAlone bool
	// observed is true while values can tell something about its type, and guessed while only its name does.
	observed, guessed bool
	// shown says that the storage may have it, with no stale marker after.
	shown bool
	// rose says that a source has been added since it was last emitted.
	rose bool
	// hidden says that it is a bucket which some source lacks.
	hidden bool
	// optional says that some source has lacked it.
	optional bool
	// settled says that the spelling of its bound stays.
	settled bool
}

const columnBytes = 72

func (c *column) isCounter() bool { return c.as == policy.AsCounter }

// isCrowded reports whether it is a quantile that is dropped, since it is not one source's alone.
func (c *column) isCrowded() bool { return c.unmergeable && !c.isAlone }

func (c *column) isCumulative() bool { return c.kind == series.Bucket && !math.IsNaN(c.bound) }

// boundOf reads a bound as a number, since Prometheus 3 writes 5.0 where others write 5.
func boundOf(part series.Part) float64 {
	if bound, err := strconv.ParseFloat(part.Bound, 64); err == nil && part.BoundLabel != series.RangeLabel {
		return bound
	}
	return math.NaN()
}

// columns are a group's merged series, by kind and then by bound.
type columns struct {
	list []column
	// spellings leads from other spellings of a bound to the part of its column.
	spellings map[uint64]uint64
	// next is the column that is likely to be asked for next.
	next       int32
	otherBytes int32
}

// maxColumns is far more than the buckets of a real histogram.
const maxColumns = 2048

func (t *columns) size() int {
	return cap(t.list)*columnBytes + len(t.spellings)*mapEntryBytes + int(t.otherBytes)
}

// find returns the number of a part's column, or -1.
func (t *columns) find(part uint64) int {
	if first, ok := t.spellings[part]; ok {
		part = first
	}
	for n, at := 0, int(t.next); n < len(t.list); n, at = n+1, at+1 {
		if at >= len(t.list) {
			at = 0
		}
		if t.list[at].part == part {
			t.next = int32(at) + 1
			return at
		}
	}
	return -1
}

// place returns where a new column belongs, or with found the column that has its bound in another spelling.
func (t *columns) place(c *column) (at int, found bool) {
	at, found = slices.BinarySearchFunc(t.list, c, func(a column, b *column) int {
		return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.bound, b.bound))
	})
	return at, found && !math.IsNaN(c.bound)
}

func (t *columns) addSpelling(part uint64, at int) {
	if t.spellings == nil {
		t.spellings = map[uint64]uint64{}
	}
	t.spellings[part] = t.list[at].part
}

func (t *columns) insert(at int, c column) {
	if at > 0 && c.isCumulative() && t.list[at-1].isCumulative() {
		// A bucket holds all that the one below does.
		c.total, c.owed = t.list[at-1].total, t.list[at-1].owed
	}
	t.list = slices.Insert(grown(t.list, 1), at, c)
}

func (t *columns) setSeries(c *column, s *Series) {
	t.otherBytes += s.bytes
	if c.series != nil {
		t.otherBytes -= c.series.bytes
	}
	c.series, c.reloads = s, 0
}

// setTypes asks how each column is merged. Where no one has said, the parts of a family follow one of them.
func (t *columns) setTypes(of func(*Series) metrictype.Type) {
	lead := slices.IndexFunc(t.list, func(c column) bool { return c.series != nil && (c.kind == series.Bucket || c.kind == series.Count) })
	var family metrictype.Type
	if lead >= 0 && len(t.list) > 1 {
		family = of(t.list[lead].series).InFamily()
	}
	for i := range t.list {
		c := &t.list[i]
		if c.series == nil {
			continue
		}
		typ := of(c.series)
		isStated := typ.Source == metrictype.FromMerges || typ.Source == metrictype.FromMetadata
		c.observed = !isStated || typ.Source == metrictype.FromMetadata && typ.As != policy.AsCounter
		if !isStated && family.Source != "" && c.kind != series.Quantile {
			typ, c.observed = family, c.kind == t.list[lead].kind
		}
		c.as, c.unmergeable, c.guessed = typ.As, typ.Unmergeable, typ.IsGuess() && typ.Source == metrictype.FromName
		if c.unmergeable {
			c.as = policy.AsMax // of its one source
		}
		if c.extra != nil && c.extra.hasNatives && !isStated {
			// A native histogram says itself what it is.
			c.as, c.guessed = policy.AsCounter, false
			if c.extra.gaugeHint {
				c.as = policy.AsSum
			}
		}
	}
}

// observe adds to the evidence of the columns whose types are open to it.
func (t *columns) observe(add func(*metrictype.Evidence)) {
	for i := range t.list {
		if c := &t.list[i]; c.observed {
			add(&c.metric.evidence)
		}
	}
}

// mayBeEither reports whether only its name says if the column is a counter, while its values have done nothing but rise.
func (c *column) mayBeEither() bool {
	return c.guessed && !c.metric.watched && (c.isCounter() || c.as == policy.AsSum && c.metric.behaviour == metrictype.Changes)
}

// step is a source's move from one scrape to its next.
type step struct {
	// before is nil for its first scrape.
	before, after []float64
	// counts is false if the scrape only gives values to rise from.
	counts, isDelta, isLate bool
}

// add adds a source's rises to the counters.
func (t *columns) add(s *step) {
	if s.before != nil && len(t.list) > 1 && !s.isDelta && t.hasReset(s) {
		clear(s.before)
	}
	var below float64 // the rise of the bucket below
	for i := range t.list {
		c, v := &t.list[i], s.after[i]
		if isStale(v) {
			s.after[i] = absent
		}
		c.optional = c.optional || s.before == nil && isAbsent(v)
		if !c.isCounter() && !s.isDelta {
			continue
		}
		var rise float64
		switch {
		case !isFinite(v) && c.isCumulative() && isAbsent(s.after[i]):
			rise = below
		case !isFinite(v):
			// It would stay in the total for ever.
			if s.before != nil && !isAbsent(s.after[i]) {
				s.after[i] = s.before[i]
			}
			continue
		case s.isDelta:
			rise = v
		case s.before != nil && !isFinite(s.before[i]):
			rise = t.riseOfNewPart(s, i, below)
		case s.before != nil && v >= s.before[i]:
			rise = v - s.before[i]
		default:
			rise = max(v, 0)
		}
		if c.isCumulative() {
			below = rise
		}
		c.rose = c.rose || !isAbsent(s.after[i])
		c.addRise(rise, s)
	}
}

func (c *column) addRise(rise float64, s *step) {
	if !isFinite(c.total) {
		c.total = 0 // it was a gauge's
	}
	switch {
	case !s.counts:
	case s.isLate:
		c.owed = min(c.owed+rise, math.MaxFloat64)
	default:
		c.total = min(c.total+rise, math.MaxFloat64)
	}
}

// hasReset reports whether a source histogram has started again, which not every part shows.
// A sum says nothing, since an observation can be negative.
func (t *columns) hasReset(s *step) bool {
	for i := range t.list {
		if c := &t.list[i]; (c.kind == series.Bucket || c.kind == series.Count) && c.isCounter() && s.after[i] < s.before[i] {
			return true
		}
	}
	return false
}

// riseOfNewPart is for a part that the source's last scrape lacked. A vmrange bucket appears with
// its first observations, but one that was merely missed can't have risen by more than the count.
func (t *columns) riseOfNewPart(s *step, i int, below float64) float64 {
	if t.list[i].isCumulative() {
		return below
	}
	if last := len(t.list) - 1; t.list[i].kind == series.Bucket && t.list[last].kind == series.Count && s.after[i] <= s.after[last]-s.before[last] {
		return s.after[i]
	}
	return 0
}

// pay moves a share of what the counters are owed into their totals.
func (t *columns) pay(share float64) {
	for i := range t.list {
		c := &t.list[i]
		if c.extra != nil {
			c.extra.pay(share)
		}
		paid := shareOf(c.owed, share)
		c.total, c.owed = min(c.total+paid, math.MaxFloat64), c.owed-paid
	}
}

// shareOf keeps few digits. Then the sums stay exact, and a total ends where it should.
func shareOf(owed, share float64) float64 {
	if part := float64(float32(owed * share)); share < 1 && math.Abs(part) < math.Abs(owed) {
		return part
	}
	return owed
}

func (t *columns) isOwed() bool {
	return slices.ContainsFunc(t.list, func(c column) bool { return c.owed != 0 || c.extra != nil && c.extra.owed != nil })
}

// combine adds a live source's value to a gauge. As in PromQL, NaN spreads through a sum, and loses a comparison.
func (c *column) combine(v float64, isFirst bool) {
	switch {
	case isFirst:
		c.total, c.owed = v, 0
	case c.as == policy.AsSum:
		c.total += v
	case math.IsNaN(c.total), c.as == policy.AsMin && v < c.total, c.as == policy.AsMax && v > c.total:
		c.total = v
	}
}

// restart sets the counters to 0.
func (t *columns) restart() {
	for i := range t.list {
		c := &t.list[i]
		c.total, c.owed = 0, 0
		if c.extra != nil {
			c.extra.total, c.extra.owed = nil, nil
		}
	}
}

// isGauge goes by the last column, since a summary's first are quantiles.
func (t *columns) isGauge() bool { return !t.list[len(t.list)-1].isCounter() }

func (t *columns) mayBeEither() bool {
	return slices.ContainsFunc(t.list, func(c column) bool { return c.mayBeEither() })
}

// hasCumulativeBuckets is false for vmrange buckets, which appear with their first observations.
func (t *columns) hasCumulativeBuckets() bool {
	return slices.ContainsFunc(t.list, func(c column) bool { return c.isCumulative() })
}

// outsideRanges returns how many of a scrape's observations are in none of its vmrange buckets. It is NaN if that can't be told.
func (t *columns) outsideRanges(values []float64) float64 {
	last := len(t.list) - 1
	if first := &t.list[0]; first.kind != series.Bucket || first.isCumulative() || t.list[last].kind != series.Count {
		return math.NaN()
	}
	outside := values[last]
	for i := 0; t.list[i].kind == series.Bucket; i++ {
		if isFinite(values[i]) {
			outside -= values[i]
		}
	}
	return outside
}
