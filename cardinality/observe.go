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
	// MetricTerm, unless 0, is the term of that name. It only saves time.
	MetricTerm uint64
	// Labels are those that were offered. If nil, they are those of Entry in the source of [Tracker.ObserveFrom].
	Labels series.Labels
	Entry  int
	// Hidden names the labels whose values are counted but not kept.
	Hidden []string
	// AllHidden hides every value.
	AllHidden bool
	// Refused says that a limit turned it away. Nothing bounds how many such series
	// come, so they get a fixed budget of work.
	Refused bool
	// New says that it has most likely not been observed before. That only saves time.
	New bool
}

func (o *Observation) hides(label string) bool {
	return o.AllHidden || slices.Contains(o.Hidden, label)
}

// Observe counts series that have their Labels. Each must be observed at least once
// in every slice in which it is offered.
func (t *Tracker) Observe(batch []Observation) { t.ObserveFrom(nil, batch) }

// ObserveFrom is [Tracker.Observe] for series whose labels are still to be read. It reads the text of few.
// Nothing of an invalid series is listed.
func (t *Tracker) ObserveFrom(source series.LabelReader, batch []Observation) {
	o := observers.Get().(*observer)
	o.Tracker, o.labels.source = t, source
	for chunk := range slices.Chunk(batch, seriesPerLock) {
		o.countAll(chunk)
	}
	o.labels.clear()
	o.Tracker = nil
	observers.Put(o)
}

const seriesPerLock = blockSize

// observer is one call of ObserveFrom, with its working space.
type observer struct {
	*Tracker
	labels labelList
	block  block
	texts  textPool
	// described has the terms of the last series in this run of one metric whose text was restored.
	described []uint64
}

var observers = sync.Pool{New: func() any { return new(observer) }}

func (o *observer) countAll(batch []Observation) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return
	}
	o.started = cmp.Or(o.started, o.tick+1)
	o.budget.noteTime(o.now)
	var entries [seriesPerLock]uint32
	for i := range batch {
		entries[i] = entryOf(batch[i].ID.Mixed())
	}
	o.total.now.addAll(entries[:len(batch)])
	o.totalChanged()
	// Looking all names up first lets the CPU wait for several at once.
	var metrics [seriesPerLock]*metric
	for i := range batch {
		switch term := batch[i].MetricTerm; {
		case term == 0:
			metrics[i] = o.metrics[o.termOf(batch[i].Metric)]
		case i > 0 && term == batch[i-1].MetricTerm:
			metrics[i] = metrics[i-1]
		default:
			metrics[i] = o.metrics[term]
		}
	}
	prefetch(batch, &metrics)
	for i := 0; i < len(batch); {
		m := metrics[i]
		if m != nil && batch[i].Refused && o.countInFlood(m, uint32(batch[i].ID)) {
			i++
			continue
		}
		if m == nil || m.removed {
			m = o.findOrList(batch[i].Metric)
		}
		o.catchUp(m)
		o.described = o.described[:0]
		end := i + 1
		for end < len(batch) && metrics[end] == m && batch[end].Refused == batch[i].Refused {
			end++
		}
		for ; i < end && m.sketches == nil; i++ {
			o.countExactly(m, &batch[i])
		}
		if i < end {
			o.countInSketches(m, batch[i:end])
			i = end
		}
		o.settle(m)
	}
}

// prefetch reads what each new series of a small metric will need, so that the CPU waits for all of them at once.
//
//go:noinline
func prefetch(batch []Observation, metrics *[seriesPerLock]*metric) (unused uint32) {
	for i := range batch {
		if m := metrics[i]; batch[i].New && m != nil && m.sketches == nil && (i == 0 || m != metrics[i-1]) {
			unused += m.table.prefetchForAdd()
		}
	}
	return unused
}

// countInFlood takes a refused series of a lean metric, unless that needs more than a place among the pending.
func (o *observer) countInFlood(m *metric, id uint32) (counted bool) {
	s := m.sketches
	if s == nil || len(s.pending) == cap(s.pending) || !s.isFlooded || m.removed || m.tick != o.tick || levelOf(id) >= m.level {
		return false
	}
	s.pending = append(s.pending, entryOf(spread(id)))
	m.refused++
	o.budget.refused++
	return true
}

func (o *observer) countExactly(m *metric, s *Observation) {
	id := uint32(s.ID)
	if s.New && !m.table.hadRepeats || !m.renew(id) {
		m.addRow(id, o.labelsOf(m, s).checked(), &o.texts, s.Refused)
		if s.Refused {
			o.budget.spend(m, 1)
		}
	} else if m.tick < m.describeUntil {
		o.describe(m, s)
	}
}

// countInSketches takes series that are all refused, or none.
func (o *observer) countInSketches(m *metric, run []Observation) {
	var level uint8
	if run[0].Refused {
		level = o.budget.spend(m, len(run))
	}
	m.untilMeasured -= len(run)
	sketches := m.sketches
	if sketches.isFlooded = sketches.lean && level > 0; sketches.lean {
		sketches.series.now.skipsList = sketches.isFlooded // a list takes longer to update
		sketches.addLean(run)
	} else {
		o.countLabels(m, run, level)
	}
	// In a flood over many metrics there is no time to renew the rows of lower levels.
	lowest := m.lowestLevel
	if sketches.isFlooded {
		lowest = max(lowest, m.level)
	}
	for i := range run {
		if levelOf(uint32(run[i].ID)) >= lowest {
			o.sample(m, &run[i])
		}
	}
}

func (o *observer) countLabels(m *metric, run []Observation, level uint8) {
	sketches, b := m.sketches, &o.block
	o.fillBlock(m, run)
	sketches.add(b)
	sketches.isMet = m.tick-m.met > MeetingTicks
	b.sample(level)
	sketches.addToTop(b, level, &m.table, func(origin int, label string) (text string, isHidden bool) {
		if s := &run[origin]; !s.hides(label) {
			return o.labelsOf(m, s).checked().valueOf(label), false
		}
		return "", true
	})
}

func (o *observer) fillBlock(m *metric, run []Observation) {
	sketches, b := m.sketches, &o.block
	b.reset(len(sketches.labels), len(run))
	for len(b.ids) < len(run) {
		s := &run[len(b.ids)]
		at := b.add(uint32(s.ID))
		labels := o.labelsOf(m, s)
		places := sketches.placesOf(labels, m.tick)
		if len(sketches.labels) > len(b.terms) {
			b.reset(len(sketches.labels), len(run))
			continue
		}
		columns, terms := b.terms, labels.terms[:len(places)]
		for n, place := range places {
			if place != noPlace {
				columns[place][at%blockSize] = termOf(terms[n])
			} else {
				m.noteWhole(false)
			}
		}
	}
}

// sample gives a series of a large metric a row, or renews its own. In a flood it is taken to be new.
func (o *observer) sample(m *metric, s *Observation) {
	switch id := uint32(s.ID); {
	case (!m.sketches.isFlooded || m.table.hadRepeats) && m.renew(id):
		if m.tick < m.describeUntil {
			o.describe(m, s)
		}
	case levelOf(id) >= m.level:
		m.addRow(id, o.labelsOf(m, s).checked(), &o.texts, true)
	}
}

func (o *observer) describe(m *metric, s *Observation) {
	labels := o.labelsOf(m, s).checked()
	if labels.isListed {
		o.described = o.described[:0] // some of its values may be hidden
	}
	m.table.describe(labels, o.described, &o.texts)
	if m.untilMeasured--; !labels.isListed {
		o.described = append(o.described[:0], labels.terms...)
	}
}

func (o *observer) labelsOf(m *metric, s *Observation) *labelList {
	o.labels.read(o.hasher, m, s)
	return &o.labels
}
