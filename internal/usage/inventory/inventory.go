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
	"strings"
	"sync"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/series"
)

// What things cost, besides their text.
const (
	metricBytes = 192
	// reserveBytes is how much is claimed from the account at a time.
	reserveBytes = 4 << 10
)

// Inventory is the sample of one tenant. It is safe for concurrent use.
type Inventory struct {
	budget  int
	account *memory.Account

	mu      sync.Mutex
	metrics map[uint64]*metric // by the term of the name
	labels  dictionary
	slice   uint32
	// bytes is what all this takes, nameBytes the metrics' part of that, and claimed what the account was told.
	bytes, nameBytes, claimed int
	// last has the labels of the newest row. The next mostly has the same.
	last []numbered
	row  []byte
}

type metric struct {
	name string
	// rows gains a [row] whenever a sampled series is observed, and a rebuild keeps the newest of each.
	rows rowLog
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

func (d *dictionary) size() int { return d.byTerm.Len()*idtable.BytesPerEntry + d.texts.size() }

type numbered struct {
	term   uint64
	number uint32
}

// New returns an empty inventory that takes at most budget bytes of the account's spare room.
func New(budget int, account *memory.Account) *Inventory {
	return &Inventory{budget: budget, account: account, metrics: map[uint64]*metric{}, slice: 1}
}

// Offer is an entry of a write.
type Offer struct {
	// MetricTerm is the term of its name.
	MetricTerm uint64
	ID         series.ID
	Entry      int
}

// Observe notes some series, as must happen at least once a slice for each that flows. It passes over invalid ones.
func (v *Inventory) Observe(source series.LabelReader, offers []Offer) {
	v.mu.Lock()
	defer v.mu.Unlock()
	var m *metric
	for i := range offers {
		o := &offers[i]
		if i == 0 || o.MetricTerm != offers[i-1].MetricTerm || m == nil {
			m = v.metric(source, o)
		}
		if hash := o.ID.Mixed(); m != nil && hash <= m.threshold {
			v.add(m, hash, source, o.Entry)
		}
	}
}

// ObserveLabels is Observe for one valid series.
func (v *Inventory) ObserveLabels(h series.Hasher, ls series.Labels) {
	b := series.BatchOf(h, []series.Labels{ls}, nil, 0)
	v.Observe(b, []Offer{{MetricTerm: h.Term(series.NameLabel, ls.Metric()), ID: b.Entries[0].ID}})
}

// metric returns nil for an invalid series, or a name that there is no room for.
func (v *Inventory) metric(source series.LabelReader, o *Offer) *metric {
	m := v.metrics[o.MetricTerm]
	if m == nil {
		if v.nameBytes >= v.budget/2 || !v.hasRoom() {
			return nil
		}
		ls, err := source.Labels(nil, o.Entry)
		size := metricBytes + len(ls.Metric())
		if err != nil || size > v.budget/8 {
			return nil
		}
		m = &metric{name: strings.Clone(ls.Metric()), threshold: math.MaxUint64, complete: math.MaxUint64}
		v.metrics[o.MetricTerm], v.bytes, v.nameBytes = m, v.bytes+size, v.nameBytes+size
	}
	m.lastSeen = v.slice
	return m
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

func (v *Inventory) add(m *metric, hash uint64, source series.LabelReader, entry int) {
	if source.Check(entry) != nil {
		return
	}
	terms, _ := source.LabelTerms(entry)
	numbers := v.row[:0]
	for n, term := range terms {
		if n == len(v.last) {
			v.last = append(v.last, numbered{})
		}
		l := &v.last[n]
		if l.term != term {
			if *l = (numbered{term, v.labels.byTerm.Get(term)}); l.number == 0 {
				label := source.Label(entry, n)
				label.Term = term
				l.number = v.addLabel(&label)
			}
		}
		numbers = binary.AppendUvarint(numbers, uint64(l.number))
	}
	v.row = numbers
	v.bytes -= m.rows.bytes
	m.rows.add(row{hash, uint8(v.slice), numbers})
	v.bytes += m.rows.bytes
	switch {
	case v.bytes > v.budget:
		v.rebuild(v.budget)
	case !v.hasRoom():
		if v.rebuild(v.bytes - 1); !v.hasRoom() {
			v.rebuild(0)
		}
	}
}

func (v *Inventory) addLabel(l *series.Label) (number uint32) {
	d := &v.labels
	before := d.size()
	number = d.texts.add(l)
	d.byTerm.Put(l.Term, number)
	v.bytes += d.size() - before
	return number
}

// NextSlice forgets the series that have been silent for a window, and shares out the room anew.
func (v *Inventory) NextSlice() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.slice++
	for _, m := range v.metrics {
		if v.slice >= m.raised+2 {
			m.complete = m.threshold
		}
	}
	v.rebuild(v.budget)
}
