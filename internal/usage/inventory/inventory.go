// Package inventory keeps a sample of each metric's series, with their labels, within
// a number of bytes. While all series fit, it holds them all.
//
// A series is in the sample if its hash is below its metric's threshold, so most
// series cost one comparison. When room runs out, each metric keeps a number of series
// that goes with the square root of its size. Every metric then shows about as many
// pairs of series, and pairs are what tell how much a merge would save.
//
// The labels are those that were offered. They stay in memory, and whoever reads them
// must not show what a rewrite removes.
package inventory

import (
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

// What things cost, besides their text.
const (
	metricBytes = 160
	// reserveBytes is how much is claimed from the account at a time.
	reserveBytes = 4 << 10
)

// Inventory is the sample of one tenant. It is safe for concurrent use.
type Inventory struct {
	budget  int
	account *memory.Account

	mu      sync.Mutex
	metrics map[string]*metric
	last    *metric
	// seen gives each sampled series' hash the slice in which it last came.
	seen   idtable.Table
	labels dictionary
	slice  uint32
	// bytes is what all this takes, nameBytes the metrics' part of that, and claimed what the account was told.
	bytes, nameBytes, claimed int
	row                       []byte
}

type metric struct {
	name string
	// rows holds for each series its hash, a length, and the numbers of its labels.
	// It is only appended to or replaced, so that a snapshot can share it.
	rows []byte
	// Series up to threshold are taken in. The sample is known to hold all those up to complete,
	// which lags for a slice or two after the threshold was raised.
	threshold, complete uint64
	raised, lastSeen    uint32
}

// dictionary numbers labels from 1.
type dictionary struct {
	byTerm idtable.Table
	texts  labelTexts
}

// New returns an empty inventory that takes at most budget bytes of the account's spare room.
func New(budget int, account *memory.Account) *Inventory {
	return &Inventory{budget: budget, account: account, metrics: map[string]*metric{}, slice: 1}
}

// Observe notes some series, as must happen at least once a slice for each that flows.
// labels is called only for a series that enters the sample, and must fill in the terms.
// A series without a name or labels is passed over.
func (v *Inventory) Observe(n int, identify func(i int) (metric string, id series.ID), labels func(i int) series.Labels) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for i := range n {
		name, id := identify(i)
		if m, hash := v.metric(name), id.Mixed(); m != nil {
			if m.lastSeen = v.slice; hash <= m.threshold && v.seen.Put(key(hash), v.slice) == 0 {
				v.add(m, hash, labels(i))
			}
		}
	}
}

// key spreads the small hashes of a sample over a table.
func key(hash uint64) uint64 { return series.ID(hash).Mixed() }

// metric returns nil for no name, or one that there is no room for.
func (v *Inventory) metric(name string) *metric {
	if name == "" {
		return nil
	}
	if v.last != nil && v.last.name == name {
		return v.last
	}
	if v.last = v.metrics[name]; v.last != nil {
		return v.last
	}
	if size := metricBytes + len(name); v.nameBytes+size <= v.budget/2 && v.hasRoom() {
		v.last = &metric{name: strings.Clone(name), threshold: math.MaxUint64, complete: math.MaxUint64}
		v.metrics[v.last.name] = v.last
		v.bytes, v.nameBytes = v.bytes+size, v.nameBytes+size
	}
	return v.last
}

func (v *Inventory) hasRoom() bool {
	if more := v.bytes + reserveBytes - v.claimed; v.bytes >= v.claimed {
		if !v.account.HasSpareRoom(more) {
			return false
		}
		v.account.Force(more)
		v.claimed += more
	}
	return true
}

func (v *Inventory) add(m *metric, hash uint64, ls series.Labels) {
	if len(ls) == 0 {
		v.seen.Delete(key(hash))
		return
	}
	v.row = v.row[:0]
	for i := range ls {
		v.row = binary.AppendUvarint(v.row, uint64(v.number(&ls[i])))
	}
	v.setRows(m, v.appendRow(m.rows, hash))
	switch {
	case v.bytes > v.budget:
		v.rebuild(v.budget)
	case !v.hasRoom():
		if v.rebuild(v.bytes - 1); !v.hasRoom() {
			v.rebuild(0)
		}
	}
}

func (v *Inventory) number(l *series.Label) uint32 {
	d := &v.labels
	n := d.byTerm.Get(l.Term)
	if n == 0 {
		before := d.texts.size()
		n = d.texts.add(l)
		d.byTerm.Put(l.Term, n)
		v.bytes += idtable.BytesPerEntry + d.texts.size() - before
	}
	return n
}

func (v *Inventory) appendRow(rows []byte, hash uint64) []byte {
	v.bytes += idtable.BytesPerEntry
	return append(binary.AppendUvarint(binary.LittleEndian.AppendUint64(rows, hash), uint64(len(v.row))), v.row...)
}

func (v *Inventory) setRows(m *metric, rows []byte) {
	v.bytes, m.rows = v.bytes+cap(rows)-cap(m.rows), rows
}

// NextSlice forgets the series that have been silent for a window, and shares out the room anew.
func (v *Inventory) NextSlice() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.slice++
	v.last = nil
	for name, m := range v.metrics {
		if v.slice >= m.raised+2 {
			m.complete = m.threshold
		}
		if v.expired(m.lastSeen) {
			delete(v.metrics, name)
			v.nameBytes -= metricBytes + len(name)
		}
	}
	v.rebuild(v.budget)
}

func (v *Inventory) expired(slice uint32) bool { return v.slice-slice > window.SlicesPerWindow }

// rebuild sets the thresholds, and writes all rows anew without the series and labels that are no longer wanted.
func (v *Inventory) rebuild(budget int) {
	if !v.setThresholds(budget) {
		return
	}
	seen, old := v.seen, v.labels.texts
	v.seen, v.labels, v.bytes = idtable.Table{}, dictionary{}, v.nameBytes
	renumbered := make([]uint32, len(old.starts)+1)
	var kept []byte
	for _, m := range v.metrics {
		rows := m.rows
		m.rows, kept = nil, kept[:0]
		for hash, row := range rowsIn(rows, m.threshold) {
			slice := seen.Get(key(hash))
			if v.expired(slice) {
				continue
			}
			v.seen.Put(key(hash), slice)
			v.row = v.row[:0]
			for n := range numbersIn(row) {
				if renumbered[n] == 0 {
					renumbered[n] = v.number(new(old.get(n)))
				}
				v.row = binary.AppendUvarint(v.row, uint64(renumbered[n]))
			}
			kept = v.appendRow(kept, hash)
		}
		v.setRows(m, append([]byte(nil), kept...))
	}
	v.account.Force(v.bytes - v.claimed)
	v.claimed = v.bytes
}

// setThresholds shares out the room, and reports whether the rows need writing anew.
func (v *Inventory) setThresholds(budget int) (stale bool) {
	// A sample that has just filled up is likely to grow on, and gets more room for that.
	isFull, fill := v.bytes > budget, 0.7
	if isFull {
		fill = 0.4
	}
	sizes, live := make(map[*metric]float64, len(v.metrics)), 0
	for _, m := range v.metrics {
		complete := 0
		for hash := range rowsIn(m.rows, m.threshold) {
			// Series expire only between slices.
			if isFull || !v.expired(v.seen.Get(key(hash))) {
				if live++; hash <= m.complete {
					complete++
				}
			}
		}
		if complete > 0 {
			sizes[m] = float64(complete) / shareOf(m.complete)
		}
	}
	room := float64(max(budget-v.nameBytes, 0)) * fill * float64(max(v.seen.Len(), 1)) / float64(max(v.bytes-v.nameBytes, 1))
	all := make([]float64, 0, len(sizes))
	for _, size := range sizes {
		all = append(all, size)
	}
	factor := rootFactor(all, room)
	if room == 0 {
		factor = 0
	}
	for _, m := range v.metrics {
		threshold := uint64(math.MaxUint64)
		if share := factor / math.Sqrt(max(sizes[m], 1)); share < 1 {
			threshold = uint64(math.Ldexp(share, 64))
		}
		switch {
		case isFull:
			m.threshold, m.complete = min(m.threshold, threshold), min(m.complete, threshold)
		case threshold > m.threshold && (threshold/4*3 > m.threshold || threshold == math.MaxUint64):
			m.threshold, m.raised = threshold, v.slice
		}
	}
	return isFull || live < v.seen.Len()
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
