package merge

import (
	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/model/value"

	"github.com/cardguard/cardguard/remotewrite"
)

// natives holds the native histograms of a column. It is nil for one that has none.
type natives struct {
	pending map[nativeKey]*histogram.FloatHistogram
	// last holds the value of each cell, by member.
	last map[uint64]*histogram.FloatHistogram
	// total is nil while no source has a value. It is never changed in place once emitted.
	total *histogram.FloatHistogram
	// emitted says that total is in the outbox, and gauge that the sources say they are no counters.
	emitted, gauge bool
	bytes          int
}

type nativeKey struct {
	member    uint64
	timestamp int64
}

func nativeBytes(h *histogram.FloatHistogram) int {
	if h == nil {
		return 0
	}
	return h.Size() + mapEntryBytes
}

func (c *column) natives() *natives {
	if c.extra == nil {
		return nil
	}
	return c.extra.natives
}

func (c *column) openNatives() *natives {
	if extra := c.openExtra(); extra.natives == nil {
		extra.natives = &natives{pending: map[nativeKey]*histogram.FloatHistogram{}, last: map[uint64]*histogram.FloatHistogram{}}
	}
	return c.extra.natives
}

func (ns *natives) put(key nativeKey, h *histogram.FloatHistogram) {
	ns.bytes += nativeBytes(h) - nativeBytes(ns.pending[key])
	ns.pending[key] = h
}

// take removes the histogram of a point, and returns nil if the point is a float.
func (ns *natives) take(member uint64, timestamp int64) *histogram.FloatHistogram {
	if ns == nil {
		return nil
	}
	key := nativeKey{member, timestamp}
	h := ns.pending[key]
	delete(ns.pending, key)
	ns.bytes -= nativeBytes(h)
	return h
}

// setLast takes nil to forget a source.
func (ns *natives) setLast(member uint64, h *histogram.FloatHistogram) {
	if ns == nil {
		return
	}
	ns.bytes += nativeBytes(h) - nativeBytes(ns.last[member])
	if ns.last[member] = h; h == nil {
		delete(ns.last, member)
	}
}

func (m *Merger) takeNatives(g *group, at place, request *remotewrite.Request, entry int) {
	histograms, err := request.Histograms(nil, entry)
	if err != nil {
		return // The storage would refuse it too.
	}
	for _, h := range histograms {
		if value.IsStaleNaN(h.Value.Sum) {
			m.addPoint(g, at, h.Timestamp, staleMarker)
		} else if m.addPoint(g, at, h.Timestamp, h.Value.Count) {
			ns := g.columns[at.column].openNatives()
			ns.gauge = h.Value.CounterResetHint == histogram.GaugeType
			ns.put(nativeKey{g.rows[at.row].member, h.Timestamp}, h.Value)
			m.memory.set(&g.bytes, g.bytes+nativeBytes(h.Value))
		}
	}
}

// applyNative is applyFloat for a histogram. Prometheus's arithmetic brings two
// of them to the coarser schema, the wider zero bucket, or the bounds that they share.
func (g *group) applyNative(c *column, at *cell, member uint64, h *histogram.FloatHistogram, counted bool) {
	ns := c.natives()
	if c.isCounter() {
		var rise *histogram.FloatHistogram
		switch last := ns.last[member]; {
		case counted && last != nil && at.is(cellBased):
			rise = riseOf(h, last)
		case counted && at.is(cellCounts):
			rise = h.Copy()
		default:
			rise = emptyLike(h)
		}
		if !isFinite(rise.Sum) {
			rise.Sum = 0
		}
		g.addNative(ns, rise)
		c.rose = true
	}
	ns.setLast(member, h)
	at.value, at.flags = h.Count, at.flags&^(cellEnded|cellCounts)|cellBased|cellNative
}

func emptyLike(h *histogram.FloatHistogram) *histogram.FloatHistogram {
	return &histogram.FloatHistogram{Schema: h.Schema, ZeroThreshold: h.ZeroThreshold, CustomValues: h.CustomValues}
}

func riseOf(h, last *histogram.FloatHistogram) *histogram.FloatHistogram {
	if !h.DetectReset(last) {
		if rise, _, _, err := h.Copy().Sub(last); err == nil {
			return rise
		}
	}
	return h.Copy()
}

// addNative leaves out a histogram with custom buckets where the total has exponential ones, and the reverse.
func (g *group) addNative(ns *natives, h *histogram.FloatHistogram) {
	if ns.total == nil {
		ns.total, ns.emitted = h.Copy(), false
		return
	}
	if ns.emitted {
		ns.total, ns.emitted = ns.total.Copy(), false
	}
	if _, _, reconciled, err := ns.total.Add(h); err != nil {
		g.mixed |= mixedKinds
	} else if reconciled {
		g.mixed |= mixedBuckets
	}
}

// evaluateNatives reports whether a column has a live native source. For a gauge it also sums them.
func (g *group) evaluateNatives(c *column, since int64) (live bool) {
	ns, counter := c.natives(), c.isCounter()
	if !counter {
		ns.total = nil
	}
	fits, floats := false, false
	var sample *histogram.FloatHistogram
	for n := range c.cells {
		if !g.isLive(c, n, since) {
			continue
		}
		h := ns.last[g.rows[n].member]
		if h == nil || !c.cells[n].is(cellNative) {
			floats = true
			continue
		}
		if !counter {
			g.addNative(ns, h)
		}
		sample, fits = h, fits || ns.total != nil && ns.total.UsesCustomBuckets() == h.UsesCustomBuckets()
	}
	switch {
	case sample == nil && floats:
		ns.total = nil
	case sample != nil && !fits:
		// The sources have all changed their kind of buckets.
		ns.total, ns.emitted = emptyLike(sample), false
	}
	if sample != nil && floats {
		g.mixed |= mixedKinds
	}
	return sample != nil
}

// emit returns the total for the outbox, or nil if the column's sources are floats.
func (ns *natives) emit(counter bool) *histogram.FloatHistogram {
	if ns == nil || ns.total == nil {
		return nil
	}
	if !ns.emitted {
		ns.emitted = true
		ns.total.CounterResetHint = histogram.UnknownCounterReset
		if !counter {
			ns.total.CounterResetHint = histogram.GaugeType
		}
		ns.total.Compact(2)
	}
	return ns.total
}
