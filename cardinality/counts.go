package cardinality

import (
	"cmp"
	"slices"
	"strings"
)

// MeetingTicks is how long after its first series a metric is still being met:
// its targets are scraped in turn, so what they had all along looks new.
const MeetingTicks = 4

// MetricCount is a metric and its series.
type MetricCount struct {
	Name   string
	Series int
}

// LabelCount holds the figures of one label of a metric.
type LabelCount struct {
	Name   string
	Values int
	// SeriesWithout is how many series would be left if the label were dropped.
	SeriesWithout int
	// Hidden is true if some values are counted but not kept.
	Hidden    bool
	TopValues []ValueCount
}

// ValueCount is a label value and the series that have it.
type ValueCount struct {
	Value  string
	Series int
}

// Driver is a label that gained values within the window.
type Driver struct {
	Metric, Label string
	NewValues     int
}

// Total returns the number of series.
func (t *Tracker) Total() int {
	t.totalMu.Lock()
	defer t.totalMu.Unlock()
	if t.totalCount == 0 {
		t.totalCount = t.total.Count()
	}
	return t.totalCount
}

// Complete reports whether every metric and label within the window found room.
func (t *Tracker) Complete() bool { return t.tick.Load() >= t.incompleteUntil.Load() }

// Metrics returns every listed metric, largest first.
func (t *Tracker) Metrics() []MetricCount {
	all := t.all()
	counts := make([]MetricCount, 0, len(all))
	for _, m := range all[:len(all)-1] {
		t.visit(m, func(m *metric) { counts = append(counts, MetricCount{m.name, m.series()}) })
	}
	slices.SortFunc(counts, func(a, b MetricCount) int {
		if a.Series != b.Series {
			return b.Series - a.Series
		}
		return strings.Compare(a.Name, b.Name)
	})
	return counts
}

func (t *Tracker) named(name string) *metric {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.metrics[name]
}

// Series returns the series of one metric.
func (t *Tracker) Series(name string) (series int) {
	t.visit(t.named(name), func(m *metric) { series = m.series() })
	return series
}

// Labels returns the series of a metric, and its labels with the most values
// first. Each lists up to topValues values, and in a large metric up to [MaxTopValues].
func (t *Tracker) Labels(name string, topValues int) (series int, labels []LabelCount) {
	m := t.snapshot(t.named(name))
	if m == nil {
		return 0, nil
	}
	series, topValues = m.series(), max(topValues, 0)
	if m.hasLabelSketches() {
		for i := range m.sketches.labels {
			labels = append(labels, m.sketches.labels[i].figures(series, topValues))
		}
	} else {
		for i := range m.table.columns {
			labels = append(labels, m.table.figures(&m.table.columns[i], topValues))
		}
	}
	slices.SortStableFunc(labels, func(a, b LabelCount) int { return b.Values - a.Values })
	return series, labels
}

func (m *metric) hasLabelSketches() bool { return m.sketches != nil && !m.sketches.lean }

func (t *table) figures(c *column, topValues int) LabelCount {
	l := LabelCount{Name: c.name, Values: c.values(), SeriesWithout: t.without(c), Hidden: c.hidden}
	for _, v := range t.heaviest(c, topValues, false) {
		l.TopValues = append(l.TopValues, ValueCount{c.textOf(v.code), v.series})
	}
	return l
}

func (s *labelSketch) figures(series, topValues int) LabelCount {
	l := LabelCount{
		Name:          s.name,
		Values:        min(s.values.Count(), series),
		SeriesWithout: min(s.without.Count(), series),
		Hidden:        s.hidden,
	}
	for i := range s.top {
		if v := &s.top[i]; v.text != "" {
			l.TopValues = append(l.TopValues, ValueCount{v.text, min(v.count(), series)})
		}
	}
	slices.SortFunc(l.TopValues, func(a, b ValueCount) int {
		return cmp.Or(b.Series-a.Series, strings.Compare(a.Value, b.Value))
	})
	l.TopValues = l.TopValues[:min(topValues, len(l.TopValues))]
	return l
}

// Drivers returns up to limit labels that gained the most values within the
// window. The values that a metric had when it was first met are not gains.
func (t *Tracker) Drivers(limit int) []Driver {
	var drivers []Driver
	t.visitAll(func(m *metric) {
		// A sample may miss a birth that the sketches saw.
		lastBirth := m.lastBirth.Load()
		if m == t.unlisted || m.tick-m.met <= MeetingTicks ||
			m.sketches == nil && (lastBirth-m.met <= MeetingTicks || m.tick >= expiry(lastBirth)) {
			return
		}
		ages := min(m.tick-m.met-MeetingTicks, TicksPerWindow+m.tick%TicksPerSlice+1)
		m.eachLabel(func(name string, values int, byAge *gains) {
			gained := 0
			for _, n := range byAge[:ages] {
				gained += int(n)
			}
			if gained > 0 {
				drivers = append(drivers, Driver{m.name, name, min(gained, values)})
			}
		})
	})
	slices.SortFunc(drivers, func(a, b Driver) int {
		return cmp.Or(b.NewValues-a.NewValues, strings.Compare(a.Metric, b.Metric), strings.Compare(a.Label, b.Label))
	})
	return drivers[:min(max(limit, 0), len(drivers))]
}

// eachLabel calls f with every label's number of values, and when they came.
func (m *metric) eachLabel(f func(name string, values int, byAge *gains)) {
	if m.hasLabelSketches() {
		for i := range m.sketches.labels {
			l := &m.sketches.labels[i]
			l.countGains()
			f(l.name, l.counted, &l.gains)
		}
		return
	}
	for i := range m.table.columns {
		c := &m.table.columns[i]
		byAge := m.table.gains(c, m.tick)
		f(c.name, c.values(), &byAge)
	}
}
