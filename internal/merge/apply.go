package merge

import (
	"math"

	"github.com/prometheus/prometheus/model/value"

	"github.com/cardguard/cardguard/series"
)

func isFinite(v float64) bool { return v-v == 0 }

// closeSlot adds a slot's points to the totals, and emits them.
func (m *Merger) closeSlot(g *group, s *slot) {
	m.retype(g)
	g.mixed = 0
	for _, c := range g.columns {
		if c.awaited {
			c.stopWaiting()
		}
	}
	var aligned bool
	if !g.started {
		aligned = m.start(g)
	}
	for rest := s.points; len(rest) > 0; {
		var scrape []point
		scrape, rest = nextScrape(rest)
		g.apply(scrape, s.timestamp)
	}
	if aligned {
		m.alignWithReplica(g, s.timestamp)
	} else if g.started && g.replica != 0 {
		m.catchUpWithReplicas(g, s)
	}
	g.started = true
	if s.points[len(s.points)-1].timestamp > g.floor {
		m.emit(g, s.timestamp)
	}
}

// stopWaiting goes on without the sample that the column was to continue from.
func (c *column) stopWaiting() {
	c.awaited = false
	for i := range c.cells {
		if c.cells[i].is(cellContinues) {
			c.cells[i].flags &^= cellContinues | cellCounts
		}
	}
}

// apply enters one scrape of one source into the slot that ends at slotTime.
func (g *group) apply(scrape []point, slotTime int64) {
	n, timestamp := scrape[0].row, scrape[0].timestamp
	r := &g.rows[n]
	counted := timestamp > g.floor && r.is(rowBased|rowCounts)
	reset, hasValue := g.hasReset(scrape), false
	for _, p := range scrape {
		c := g.columns[p.column]
		at := &c.cells[n]
		if value.IsStaleNaN(p.value) {
			at.flags |= cellEnded
			continue
		}
		hasValue = true
		if h := c.natives().take(r.member, timestamp); h != nil {
			g.applyNative(c, at, r.member, h, counted)
		} else {
			c.applyFloat(at, p.value, counted, reset)
		}
	}
	r.slot, r.flags = slotTime, r.flags|rowApplied
	if !hasValue {
		return
	}
	based := true
	for _, c := range g.columns {
		at := &c.cells[n]
		if at.newest < timestamp || at.newest == timestamp && at.is(cellEnded) {
			// The source goes on without this part.
			at.flags = at.flags&^cellPresent | cellEnded
		}
		based = based && (at.is(cellBased) || !at.is(cellPresent))
	}
	// Parts that began to rise at different scrapes would disagree for good.
	if based {
		r.flags |= rowBased
	}
}

// hasReset reports whether a source histogram has started again, which not every part shows.
// A sum says nothing, since an observation can be negative.
func (g *group) hasReset(scrape []point) bool {
	if len(scrape) == 1 {
		return false
	}
	for _, p := range scrape {
		c := g.columns[p.column]
		at := &c.cells[p.row]
		if (c.kind == series.Bucket || c.kind == series.Count) && at.is(cellBased) && p.value < at.value {
			return true
		}
	}
	return false
}

func (c *column) applyFloat(at *cell, v float64, counted, reset bool) {
	if c.isCounter() {
		if !isFinite(v) {
			return // It would stay in the total for ever.
		}
		var rise float64
		switch based := at.is(cellBased) && !at.is(cellNative) && isFinite(at.value); {
		case based && !reset && v >= at.value:
			rise = v - at.value
		case based, at.is(cellCounts):
			rise = max(v, 0)
		}
		if !isFinite(c.total) {
			c.total = 0
		}
		if counted {
			c.total = min(c.total+rise, math.MaxFloat64)
		}
		c.rose = true
	}
	at.value, at.flags = v, at.flags&^(cellEnded|cellCounts|cellNative)|cellBased
}
