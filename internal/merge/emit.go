package merge

import (
	"slices"

	"github.com/prometheus/prometheus/model/histogram"

	"github.com/cardguard/cardguard/series"
)

// emit puts a sample of each column into the outbox, or a stale marker where its sources have ended.
func (g *group) emit(timestamp int64, c *clock, out *outbox) {
	g.hideUncommonBuckets(c)
	g.cursor, g.emitted = timestamp, c.now
	isOwed := g.columns.isOwed()
	for i := range g.columns.list {
		col := &g.columns.list[i]
		h, live := g.evaluate(i, c)
		col.isAlone = col.unmergeable && g.hasOneSource(i, c)
		if rose := col.rose; col.isCrowded() || col.hidden || !live && !rose && !isOwed || col.series == nil {
			col.end(timestamp, out)
		} else {
			col.show(timestamp, h, out)
			if !live && !isOwed {
				// Its last rise and its end fell into one slot.
				col.end(timestamp+1, out)
				g.cursor = timestamp + 1
			}
		}
		col.rose = false
	}
	out.Interval = max(out.Interval, g.width(c))
	g.journal(out)
}

// journal notes that the output is merged, and how far the storage may have it.
func (g *group) journal(out *outbox) {
	g.output.merged = true
	out.journal.add(g.key.output.Mixed(), g.output, g.cursor)
}

func (c *column) show(timestamp int64, h *histogram.FloatHistogram, out *outbox) {
	v := c.total
	if v < 0 && c.isCounter() {
		v = 0 // it is behind a replica that has just started from 0
	}
	c.shown = true
	out.add(c.series, timestamp, v, c.extra.forSample(h))
}

func (c *column) end(timestamp int64, out *outbox) {
	if c.shown && c.series != nil {
		c.shown = false
		out.add(c.series, timestamp, staleMarker, nil)
	}
}

// end gives every column a stale marker.
func (g *group) end(timestamp int64, out *outbox) {
	if slices.ContainsFunc(g.columns.list, func(c column) bool { return c.shown && c.series != nil }) {
		for i := range g.columns.list {
			g.columns.list[i].end(timestamp, out)
		}
		g.cursor = timestamp
		g.journal(out)
	}
}

// evaluate reports whether a column has a live source, and works out a gauge's value.
// It returns the column's native histogram, if its sources are such.
func (g *group) evaluate(column int, c *clock) (h *histogram.FloatHistogram, live bool) {
	col := &g.columns.list[column]
	isCounter, hasNatives := col.isCounter(), col.extra != nil && col.extra.hasNatives
	var natives []*histogram.FloatHistogram
	for i := range g.rows.list {
		r := &g.rows.list[i]
		if !g.isLive(r, c) {
			continue
		}
		isCounter = isCounter || r.is(rowDelta)
		switch v := g.rows.valuesOf(r.last)[column]; {
		case isAbsent(v):
		case g.rows.nativeOf(r.last) != nil:
			natives = append(natives, g.rows.nativeOf(r.last))
		case isCounter && !hasNatives:
			return nil, true
		case isCounter:
			live = true
		default:
			col.combine(v, !live)
			live = true
		}
	}
	if !hasNatives || live && len(natives) == 0 {
		return nil, live
	}
	h, mixed := col.extra.evaluate(natives, isCounter)
	g.flags |= mixed
	if live {
		g.flags |= mixedKinds
	}
	return h, len(natives) > 0
}

// hasOneSource reports whether exactly one live source has a column.
func (g *group) hasOneSource(column int, c *clock) bool {
	sources := 0
	for i := 0; i < len(g.rows.list) && sources < 2; i++ {
		if r := &g.rows.list[i]; g.isLive(r, c) && !isAbsent(g.rows.valuesOf(r.last)[column]) {
			sources++
		}
	}
	return sources == 1
}

// hideUncommonBuckets marks the buckets that a live source lacks. Those that all
// have are still right, and give a coarser quantile instead of a wrong one.
func (g *group) hideUncommonBuckets(c *clock) {
	list := g.columns.list
	end := 0
	for ; end < len(list) && list[end].kind <= series.Bucket; end++ {
		list[end].hidden = false
	}
	if end == 0 || !list[end-1].isCumulative() {
		return
	}
	for i := range g.rows.list {
		r := &g.rows.list[i]
		// A source that ends in this slot may have risen in it.
		if r.last == 0 || !g.isLive(r, c) && r.idle > 0 {
			continue
		}
		buckets := g.rows.valuesOf(r.last)[:end]
		if !slices.ContainsFunc(buckets, func(v float64) bool { return !isAbsent(v) }) {
			continue
		}
		for n, v := range buckets {
			list[n].hidden = list[n].hidden || isAbsent(v) && list[n].isCumulative()
		}
	}
	for n := range end {
		if list[n].hidden && g.flags&mixedBuckets == 0 {
			if _, live := g.evaluate(n, c); live {
				g.flags |= mixedBuckets
			}
		}
	}
}

// release emits the samples of a held group's one source as they came, and returns the last.
func (g *group) release(out *outbox) (last series.Sample, isFloat bool) {
	r := &g.rows.list[0]
	for id := r.first; id != 0; id = g.rows.at(id).next {
		for i, v := range g.rows.valuesOf(id) {
			if col := &g.columns.list[i]; !isAbsent(v) {
				last = series.Sample{Timestamp: g.rows.at(id).timestamp, Value: v}
				out.add(col.series, last.Timestamp, v, col.extra.forSample(g.rows.nativeOf(id)))
			}
		}
	}
	out.Released++
	return last, g.rows.nativeOf(r.tail) == nil
}
