package inventory

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"

	"github.com/cardguard/cardguard/internal/window"
)

// Shares of the budget for a sample.
const (
	usualFill, mostFill = 0.7, 0.9
	// One that has just filled up is likely to grow on, and gets more room for that.
	growingFill = 0.45
)

// rebuild sets the thresholds, and writes all rows anew without those, and the labels, that are no longer wanted.
func (v *Inventory) rebuild(budget int) {
	var newest newestRows
	c := v.census(&newest, v.bytes > budget)
	v.setThresholds(budget, c)
	// While no series leaves, every label is still wanted.
	renumber := func(r row) row { return r }
	if v.bytes > budget || c.live < c.rows {
		renumber = v.startLabelsAnew()
	}
	v.bytes = v.nameBytes + v.labels.size()
	for term, m := range v.metrics {
		if v.slice-m.lastSeen > window.SlicesPerWindow {
			delete(v.metrics, term)
			v.bytes, v.nameBytes = v.bytes-metricBytes-len(m.name), v.nameBytes-metricBytes-len(m.name)
			continue
		}
		_, size := newest.fill(&m.rows, m.threshold)
		rows := newest.take(m.rows, m.threshold)
		m.rows = rowLog{}
		m.rows.reserve(size)
		for r := range rows {
			if !v.hasExpired(r) {
				m.rows.add(renumber(r))
			}
		}
		v.bytes += m.rows.bytes
	}
	v.account.Force(v.bytes - v.claimed)
	v.claimed = v.bytes
}

// startLabelsAnew empties the dictionary. The function that it returns puts back the labels of a row, which is valid until the next call.
func (v *Inventory) startLabelsAnew() func(row) row {
	old := v.labels.texts
	v.labels, v.last = dictionary{}, v.last[:0]
	renumbered := make([]uint32, len(old.starts)+1)
	return func(r row) row {
		v.row = v.row[:0]
		for n := range r.labels() {
			if renumbered[n] == 0 {
				renumbered[n] = v.addLabel(new(old.get(n)))
			}
			v.row = binary.AppendUvarint(v.row, uint64(renumbered[n]))
		}
		return row{r.hash, r.slice, v.row}
	}
}

func (v *Inventory) hasExpired(r row) bool { return uint8(v.slice)-r.slice > window.SlicesPerWindow }

// census is what the rows hold.
type census struct {
	// sizes has the series of each metric, as its sample tells.
	sizes map[*metric]float64
	// rows counts the sampled series, expired ones too, and bytes is what they take with their labels once each has come again.
	rows, bytes int
	// live counts those that are known not to have expired.
	live int
}

func (v *Inventory) census(newest *newestRows, isFull bool) census {
	c := census{sizes: make(map[*metric]float64, len(v.metrics)), bytes: v.bytes - v.nameBytes}
	for _, m := range v.metrics {
		series, bytes := newest.fill(&m.rows, m.threshold)
		complete := series
		// Series expire between slices, and a sample fills up within one.
		if !isFull || m.complete < m.threshold {
			complete = 0
			for r := range newest.take(m.rows, m.complete) {
				if !v.hasExpired(r) {
					complete++
				}
			}
		}
		if c.rows, c.live, c.bytes = c.rows+series, c.live+complete, c.bytes+2*bytes-m.rows.bytes; complete > 0 {
			c.sizes[m] = float64(complete) / shareOf(m.complete)
		}
	}
	return c
}

// setThresholds shares out the room.
func (v *Inventory) setThresholds(budget int, c census) {
	free := float64(max(budget-v.nameBytes, 0))
	isFull, fill := v.bytes > budget, usualFill
	if isFull {
		if float64(c.bytes) < mostFill*free {
			return
		}
		fill = growingFill
	}
	factor := 0.0
	if free > 0 {
		factor = rootFactor(slices.Collect(maps.Values(c.sizes)), free*fill*float64(max(c.rows, 1))/float64(max(c.bytes, 1)))
	}
	for _, m := range v.metrics {
		threshold := uint64(math.MaxUint64)
		if share := factor / math.Sqrt(max(c.sizes[m], 1)); share < 1 {
			threshold = uint64(math.Ldexp(share, 64))
		}
		switch {
		case isFull:
			m.threshold, m.complete = min(m.threshold, threshold), min(m.complete, threshold)
		case threshold > m.threshold && (threshold/4*3 > m.threshold || threshold == math.MaxUint64):
			m.threshold, m.raised = threshold, v.slice
		}
	}
}

// rootFactor returns the c for which keeping c·√size series of each metric, or all if it has fewer, keeps room series in all.
func rootFactor(sizes []float64, room float64) float64 {
	slices.Sort(sizes)
	var roots float64
	for _, size := range sizes {
		roots += math.Sqrt(size)
	}
	for _, size := range sizes {
		if c := room / roots; c < math.Sqrt(size) {
			return c
		}
		room, roots = room-size, roots-math.Sqrt(size)
	}
	return math.Inf(1)
}

func shareOf(threshold uint64) float64 { return math.Ldexp(float64(threshold), -64) }
