package merge

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/prometheus/prometheus/model/histogram"

	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/series"
)

// readFormat1 migrates a record of state format 1. Each has a word after its kind, which is no longer needed.
func (l *loader) readFormat1(kind byte) {
	switch l.Word(); kind {
	case 1:
		l.readOutputs1()
	case 2:
		l.readGroup1()
	case 3:
		l.readPassthroughs1()
	default:
		l.Fail(errors.New("there is no such kind"))
	}
}

// readOutputs1 reads a count of floors, each a replica and a timestamp, which all the outputs shared. Then a key for each output.
func (l *loader) readOutputs1() {
	floor := int64(never)
	for range l.Count(16) {
		l.Word()
		floor = max(floor, min(l.checkTime(int64(l.Word())), l.clock.wall))
	}
	for l.More() {
		if key := l.Word(); l.Err() == nil {
			l.noteMerged(key, floor)
		}
	}
}

// Flags of format 1.
const (
	row1Ended = 1 << 3

	cell1HasValue = 1 << 2
	cell1Ended    = 1 << 3

	passthrough1IsPart   = 1 << 0
	passthrough1HasValue = 1 << 3
	passthrough1Ended    = 1 << 4
	passthrough1Native   = 1 << 5
)

// column1 is a column with a value and a native histogram for each row.
type column1 struct {
	column
	spelling spelling
	values   []float64
	natives  []*histogram.FloatHistogram
}

// readGroup1 reads the words output, replica, cursor, interval and origin, and then
//
//	a count of rows:    the words member, newest, slot and interval, and a byte of flags
//	a count of columns: a count of labels, each two texts; the total; a byte, 1 if shown; a histogram;
//	                    and for each row the words newest, value and fingerprint, a byte of flags, and a histogram
func (l *loader) readGroup1() {
	period := func(word uint64) int32 { return int32(min(word, math.MaxInt32/4)) }
	key := groupKey{output: series.ID(l.Word()), replica: l.Word()}
	cursor, interval, _ := l.checkTime(int64(l.Word())), period(l.Word()), l.Word()
	rows := make([]row, l.Count(4*8+1))
	newest := make([]int64, len(rows))
	for n := range rows {
		rows[n] = row{member: l.Word(), heard: l.clock.now}
		newest[n] = l.checkTime(int64(l.Word()))
		rows[n].idle, rows[n].interval = period(uint64(max(cursor-l.checkTime(int64(l.Word())), 0))), period(l.Word())
		if l.Byte()&row1Ended != 0 {
			rows[n].flags = rowEnded
		}
	}
	var (
		sorted columns
		all    []column1
	)
	for n := l.Count(max(len(rows)*(3*8+2), 1)); n > 0 && l.Err() == nil; n-- {
		c := l.readColumn1(rows)
		if at, isSpelling := sorted.place(&c.column); !isSpelling {
			sorted.list, all = slices.Insert(sorted.list, at, c.column), slices.Insert(all, at, c)
		}
	}
	g := l.addGroup(key, cursor, interval, sorted.list)
	if g == nil {
		return
	}
	spelled := anyNotation
	for i := range all {
		spelled &= all[i].spelling
	}
	g.output.spelling = cmp.Or(spelled, irregular)
	for n, r := range rows {
		r.last = g.rows.newScrape(scrape{timestamp: newest[n]})
		for i := range all {
			g.rows.valuesOf(r.last)[i] = all[i].values[n]
		}
		g.rows.setNative(r.last, all[0].natives[n])
		g.rows.add(r)
	}
	l.index.recharge(g)
}

func (l *loader) readColumn1(rows []row) (c column1) {
	var ls series.Labels
	for range l.Count(2) {
		ls = append(ls, series.Label{Name: l.Text(), Value: l.Text()})
	}
	part := series.PartOf(ls)
	c.column = column{part: partKey(l.hasher, part), kind: part.Kind, bound: boundOf(part), total: l.Float(), shown: l.Byte() == 1}
	c.spelling = spellingOf(c.bound, part.Bound)
	if c.total > 0 && (part.Kind == series.Count || part.Kind == series.Sum) {
		// It was merged as a counter, and has risen. A quiet scrape would now make it a gauge, whose sum is a spike.
		l.types.LearnValues(ls.Metric(), metrictype.Changes)
	}
	c.setNatives(ReadHistogram(l.Reader), nil)
	for n := range rows {
		_, v, _, flags := l.Word(), l.Float(), l.Word(), l.Byte()
		if flags&cell1HasValue == 0 || flags&cell1Ended != 0 && !rows[n].is(rowEnded) {
			v = absent
		}
		c.values, c.natives = append(c.values, v), append(c.natives, ReadHistogram(l.Reader))
	}
	return c
}

// readPassthroughs1 reads for each the words key, timestamp, value and member, and a byte of flags.
func (l *loader) readPassthroughs1() {
	for l.More() {
		key, timestamp, v, member, old := l.Word(), l.Word(), l.Word(), l.Word(), l.Byte()
		flags := hasPassed
		if old&passthrough1Ended != 0 {
			flags |= hasEnded
		}
		if old&(passthrough1HasValue|passthrough1Native) == passthrough1HasValue {
			flags |= hasValue
		}
		if old&passthrough1IsPart == 0 {
			l.addPassthrough(key, uint32(member), uint32(timestamp), v, flags)
		}
	}
}
