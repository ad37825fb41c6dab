package cardinality

import (
	"cmp"
	"slices"
	"sync"

	"github.com/cardguard/cardguard/series"
)

// Observation is one offered series. Nothing that it points to is kept.
type Observation struct {
	ID series.ID
	// Metric is the name to list it under: the new one, if a rewrite renames it.
	Metric string
	// Labels are those that were offered. If nil, they are those of Entry in the [Source].
	Labels series.Labels
	Entry  int
	// Hidden names the labels whose values are counted but not kept.
	Hidden []string
	// AllHidden hides every value.
	AllHidden bool
	// Refused says that a limit turned it away. Nothing bounds how many such series
	// come, so they get a fixed budget of work.
	Refused bool
}

// Source reads the labels of a write's entries, for the series that need them.
type Source interface {
	// Labels appends the labels of entry i, sorted. If it fails, the series is counted without them.
	Labels(dst series.Labels, i int) (series.Labels, error)
	// AllTerms is the quick way: it appends the terms of those labels, and may add others.
	// Entries with the same layout have the terms of the same names in the same order.
	AllTerms(dst []uint64, i int) (terms []uint64, layout uint64)
}

// Observe counts series that have their Labels. Each must be observed at least once
// in every slice in which it is offered.
func (t *Tracker) Observe(batch []Observation) { t.ObserveFrom(nil, batch) }

// ObserveFrom is [Tracker.Observe] for series whose labels are still to be read.
func (t *Tracker) ObserveFrom(source Source, batch []Observation) {
	o := observers.Get().(*observer)
	o.Tracker, o.source = t, source
	for chunk := range slices.Chunk(batch, seriesPerLock) {
		o.countAll(chunk)
	}
	clear(o.updates.pending[:])
	clear(o.offered[:cap(o.offered)])
	clear(o.counted[:cap(o.counted)])
	o.Tracker, o.source = nil, nil
	observers.Put(o)
}

const seriesPerLock = 128

// observer is one call of ObserveFrom, with its working space.
type observer struct {
	*Tracker
	source           Source
	offered, counted series.Labels
	terms            []uint64
	// updates are flushed before the lock is released.
	updates updates
}

var observers = sync.Pool{New: func() any { return new(observer) }}

func (o *observer) countAll(batch []Observation) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return
	}
	o.started = cmp.Or(o.started, o.tick+1)
	for i := range batch {
		o.total.Add(batch[i].ID.Mixed())
	}
	o.totalChanged()
	// Looking all names up first lets the CPU wait for several at once.
	var metrics [seriesPerLock]*metric
	for i := range batch {
		if i > 0 && batch[i].Metric == batch[i-1].Metric {
			metrics[i] = metrics[i-1]
		} else {
			metrics[i] = o.metrics[batch[i].Metric]
		}
	}
	prefetchRows(batch, &metrics)
	for i := 0; i < len(batch); {
		m := metrics[i]
		if m == nil || m.removed {
			m = o.findOrList(batch[i].Metric)
		}
		o.catchUp(m)
		for first := i; i == first || i < len(batch) && metrics[i] == m; i++ {
			if m.sketches == nil {
				o.countExactly(m, &batch[i])
			} else {
				o.countInSketches(m, &batch[i])
			}
		}
		o.settle(m)
	}
	o.updates.flush()
}

// prefetchRows reads where the search for each row begins, so that the CPU waits for all of them at once.
//
//go:noinline
func prefetchRows(batch []Observation, metrics *[seriesPerLock]*metric) (unused uint16) {
	for i := range batch {
		if m := metrics[i]; m != nil && !batch[i].Refused && m.table.ids.slots != nil {
			unused += m.table.ids.slots[m.table.ids.home(uint32(batch[i].ID))]
		}
	}
	return unused
}

func (o *observer) countExactly(m *metric, s *Observation) {
	id := uint32(s.ID)
	if !m.renew(id) {
		m.addRow(id, o.labelsOf(m, s))
		if s.Refused {
			o.budget.spend(m)
		}
	} else if m.tick < m.describeUntil {
		m.describe(o.labelsOf(m, s))
	}
}

// countInSketches reads only the terms of a series, unless one of the two samples takes it.
func (o *observer) countInSketches(m *metric, s *Observation) {
	id, sketches := uint32(s.ID), m.sketches
	var level uint8
	if s.Refused {
		level = o.budget.spend(m)
	}
	m.untilMeasured--
	if sketches.lean && level > 0 && levelOf(id) < m.level {
		if sketches.series.now.cells == nil {
			sketches.series.now.toRegisters() // A list takes longer to update.
		}
		sketches.addID(&o.updates, id)
		return
	}
	known := levelOf(id) >= m.lowestLevel && m.renew(id)
	needsRow, needsText := !known && levelOf(id) >= m.level, known && m.tick < m.describeUntil
	countsForTop := !sketches.lean && isSampled(entryOf(spread(id)), labelPrecision, level)

	var layout uint64
	if o.terms = o.terms[:0]; !needsRow && !needsText && !countsForTop && s.Labels == nil {
		o.terms, layout = o.source.AllTerms(o.terms, s.Entry)
		if sketches.addTerms(&o.updates, id, o.terms, layout) {
			return
		}
	}
	labels := o.labelsOf(m, s)
	m.noteWhole(sketches.add(&o.updates, id, labels))
	if len(o.terms) > 0 && len(o.offered) > 0 {
		sketches.learnLayout(layout, o.terms, labels, o.hasher.Term(series.NameLabel, m.name))
	}
	if countsForTop {
		sketches.isMet = m.tick-m.met > MeetingTicks
		sketches.addToTop(&o.updates, id, labels, level, &m.table)
	}
	if needsRow {
		m.addRow(id, labels)
	} else if needsText {
		m.describe(labels)
	}
}

// labelsOf returns the labels to count, each with its term, and a hidden one without
// its value. The name is one of them only if a rewrite changes it.
func (o *observer) labelsOf(m *metric, s *Observation) series.Labels {
	offered := s.Labels
	if offered == nil && o.source != nil {
		o.offered, _ = o.source.Labels(o.offered[:0], s.Entry)
		offered = o.offered
	}
	isOwnName := func(l *series.Label) bool { return l.Name == series.NameLabel && l.Value == s.Metric }
	isPlain := m != o.unlisted && !s.AllHidden && len(s.Hidden) == 0 && len(offered) > 0 && isOwnName(&offered[0])
	if isPlain && !slices.ContainsFunc(s.Labels, func(l series.Label) bool { return l.Term == 0 }) {
		return offered[1:]
	}
	if o.counted = o.counted[:0]; m == o.unlisted && len(offered) > 0 {
		o.counted = append(o.counted, series.Label{Name: series.NameLabel, Value: s.Metric, Term: o.hasher.Text(s.Metric)})
	}
	for i := range offered {
		l := &offered[i]
		// Of an unlisted series, just enough to tell which names multiply, and where.
		if isOwnName(l) || m == o.unlisted && l.Name != "job" && l.Name != "namespace" {
			continue
		}
		o.counted = append(o.counted, series.Label{Name: l.Name, Value: l.Value, Term: o.hasher.TermOf(l)})
		if s.AllHidden || slices.Contains(s.Hidden, l.Name) {
			o.counted[len(o.counted)-1].Value = ""
		}
	}
	return o.counted
}
