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

func (o *Observation) hides(label string) bool {
	return o.AllHidden || slices.Contains(o.Hidden, label)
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
	allTerms         []uint64
	terms            []uint32
	texts            textPool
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
	prefetch(batch, &metrics)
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
}

// prefetch reads what each series will need first, so that the CPU waits for all of them at once.
//
//go:noinline
func prefetch(batch []Observation, metrics *[seriesPerLock]*metric) (unused uint32) {
	for i := range batch {
		switch m, id := metrics[i], uint32(batch[i].ID); {
		case m == nil:
		case m.sketches != nil && m.sketches.series.now.cells != nil:
			index, _ := register(entryOf(spread(id)), DefaultPrecision)
			unused += m.sketches.series.now.cells[index/registersPerCell]
		case m.table.ids.slots != nil:
			unused += uint32(m.table.ids.slots[m.table.ids.home(id)])
		}
	}
	return unused
}

func (o *observer) countExactly(m *metric, s *Observation) {
	id := uint32(s.ID)
	if !m.renew(id) {
		m.addRow(id, o.labelsOf(m, s), &o.texts, s.Refused)
		if s.Refused {
			o.budget.spend(m)
		}
	} else if m.tick < m.describeUntil {
		m.describe(o.labelsOf(m, s), &o.texts)
	}
}

// countInSketches reads only the terms of a series, unless it needs a row or some text.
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
		sketches.add(id, nil)
		return
	}
	terms := o.termsOf(m, s)
	sketches.add(id, terms)
	if !sketches.lean && isSampled(entryOf(spread(id)), labelPrecision, level) {
		sketches.isMet = m.tick-m.met > MeetingTicks
		if lacksText := sketches.addToTop(id, terms, level, &m.table, s); lacksText {
			sketches.describeTop(o.labelsOf(m, s))
		}
	}
	switch {
	case levelOf(id) < m.lowestLevel:
	case m.renew(id):
		if m.tick < m.describeUntil {
			m.describe(o.labelsOf(m, s), &o.texts)
		}
	case levelOf(id) >= m.level:
		m.addRow(id, o.labelsOf(m, s), &o.texts, true)
	}
}

// termsOf returns a series' terms, as the metric's sketches take them.
func (o *observer) termsOf(m *metric, s *Observation) []uint32 {
	sketches, layout, ok := m.sketches, uint64(0), false
	if sketches.lean {
		return nil
	}
	isLazy := s.Labels == nil && o.source != nil
	if isLazy {
		o.allTerms, layout = o.source.AllTerms(o.allTerms[:0], s.Entry)
		if o.terms, ok = sketches.termsOfLayout(o.terms, o.allTerms, layout); ok {
			return o.terms
		}
	}
	o.terms, ok = sketches.termsOfLabels(o.terms, o.labelsOf(m, s), m.tick)
	if m.noteWhole(ok); isLazy && len(o.offered) > 0 {
		sketches.learnLayout(layout, o.allTerms, o.terms, o.hasher.Term(series.NameLabel, m.name))
	}
	return o.terms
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
		if s.hides(l.Name) {
			o.counted[len(o.counted)-1].Value = ""
		}
	}
	return o.counted
}
