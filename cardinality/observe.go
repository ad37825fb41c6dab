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
// An invalid series is counted without its labels.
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
		case batch[i].New:
			unused += m.table.prefetchForAdd()
		case m.table.ids.slots != nil:
			unused += uint32(m.table.ids.slots[m.table.ids.home(id)])
		}
	}
	return unused
}

func (o *observer) countExactly(m *metric, s *Observation) {
	id := uint32(s.ID)
	if s.New || !m.renew(id) {
		m.addRow(id, o.labelsOf(m, s), &o.texts, s.Refused)
		if s.Refused {
			o.budget.spend(m)
		}
	} else if m.tick < m.describeUntil {
		m.describe(o.labelsOf(m, s), &o.texts)
	}
}

// countInSketches takes series that are all refused, or none.
func (o *observer) countInSketches(m *metric, run []Observation) {
	var level uint8
	for i := 0; i < len(run) && run[i].Refused; i++ {
		level = o.budget.spend(m)
	}
	m.untilMeasured -= len(run)
	sketches, b := m.sketches, &o.block
	if now := &sketches.series.now; sketches.lean && level > 0 && now.cells == nil {
		now.toRegisters() // A list takes longer to update.
	}
	o.fillBlock(m, run)
	if sketches.add(b); !sketches.lean {
		sketches.isMet = m.tick-m.met > MeetingTicks
		b.sample(level)
		sketches.addToTop(b, level, &m.table, func(origin int, label string) string {
			if s := &run[origin]; !s.hides(label) {
				return o.labelsOf(m, s).valueOf(label)
			}
			return ""
		})
	}
	for i := range run {
		o.sample(m, &run[i], sketches.lean && level > 0)
	}
}

func (o *observer) fillBlock(m *metric, run []Observation) {
	sketches, b := m.sketches, &o.block
	b.reset(len(sketches.labels))
	for len(b.ids) < len(run) {
		s := &run[len(b.ids)]
		at := b.add(uint32(s.ID))
		if sketches.lean {
			continue
		}
		labels := o.labelsOf(m, s)
		places := sketches.placesOf(labels, m.tick)
		if len(sketches.labels) > len(b.terms) {
			b.reset(len(sketches.labels))
			continue
		}
		for n, place := range places {
			if m.noteWhole(place != noPlace); place != noPlace {
				b.terms[place][at] = termOf(labels.terms[n])
			}
		}
	}
}

// sample gives a series of a large metric a row, or renews its own. In a hurry it doesn't look for one of a lower level.
func (o *observer) sample(m *metric, s *Observation, inAHurry bool) {
	switch id := uint32(s.ID); {
	case levelOf(id) < m.lowestLevel, inAHurry && levelOf(id) < m.level:
	case m.renew(id):
		if m.tick < m.describeUntil {
			m.describe(o.labelsOf(m, s), &o.texts)
		}
	case levelOf(id) >= m.level:
		m.addRow(id, o.labelsOf(m, s), &o.texts, true)
	}
}

func (o *observer) labelsOf(m *metric, s *Observation) *labelList {
	o.labels.read(o.hasher, m, s)
	return &o.labels
}
