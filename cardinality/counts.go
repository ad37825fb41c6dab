package cardinality

import (
	"cmp"
	"slices"
	"strings"
)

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

// Total returns the number of series.
func (t *Tracker) Total() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.totalCount == 0 {
		t.totalCount = t.total.Count()
	}
	return t.totalCount
}

// Complete reports whether every metric and label within the window found room.
func (t *Tracker) Complete() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.tick >= t.incompleteUntil
}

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

// Series returns the series of one metric.
func (t *Tracker) Series(name string) (series int) {
	t.visit(t.named(name), func(m *metric) { series = m.series() })
	return series
}

// Labels returns the series of a metric, and its labels with the most values first.
// Each lists up to topValues values. In a large metric, those are among the
// [MaxTopValues] heaviest and any others that have 2% of the series.
func (t *Tracker) Labels(name string, topValues int) (series int, labels []LabelCount) {
	m := t.snapshot(t.named(name))
	if m == nil {
		return 0, nil
	}
	series = m.series()
	m.eachLabel(nil, func(c *column, sketch *labelSketch) {
		l := LabelCount{Name: c.name, Hidden: c.hidden}
		var top []ValueCount
		if sketch != nil {
			top = m.sketches.topValues(sketch, c, m.tick < m.incompleteUntil)
			l.Values, l.SeriesWithout, l.Hidden = sketch.values.Count(), sketch.without.Count(), c.hidden || sketch.hidden
		} else {
			l.Values, _ = c.values(0)
			l.SeriesWithout, top = c.without(m.table.ids.keys), c.topValues(series)
		}
		l.Values, l.SeriesWithout = min(l.Values, series), min(l.SeriesWithout, series)
		l.TopValues = append(l.TopValues, top[:min(max(topValues, 0), len(top))]...)
		labels = append(labels, l)
	})
	slices.SortStableFunc(labels, func(a, b LabelCount) int { return b.Values - a.Values })
	return series, labels
}

func (c *column) topValues(series int) (top []ValueCount) {
	heaviest, all := c.heaviest()
	for _, v := range heaviest {
		if text := c.texts[v.code]; text != "" {
			top = append(top, ValueCount{text, v.series * series / all})
		}
	}
	return top
}

// topValues takes from the sample the heavy values that sketches which began late have never met.
func (s *sketches) topValues(l *labelSketch, sample *column, beganLate bool) (top []ValueCount) {
	if beganLate {
		heaviest, _ := sample.heaviest()
		for _, v := range heaviest {
			if text := sample.texts[v.code]; text != "" && isHeavy(v.series, s.seriesCount()) && l.top.terms.find(sample.terms[v.code]) < 0 {
				top = append(top, ValueCount{text, min(v.series, s.seriesCount())})
			}
		}
	}
	for i, count := range s.topCounts(l, sample) {
		if text := l.top.values[i].text; text != "" {
			top = append(top, ValueCount{text, count})
		}
	}
	slices.SortFunc(top, func(a, b ValueCount) int { return cmp.Or(b.Series-a.Series, strings.Compare(a.Value, b.Value)) })
	// A light value may have a place only because it is on the rise.
	for len(top) > MaxTopValues && !isHeavy(top[len(top)-1].Series, s.seriesCount()) {
		top = top[:len(top)-1]
	}
	return top
}

// eachLabel calls f for the named labels, or for all if nil, in order of name. A
// label has no sketch if the table tells its figures, and no rows if the sample missed it.
func (m *metric) eachLabel(names []string, f func(*column, *labelSketch)) {
	columns := m.table.columns(names...)
	if !m.hasLabelSketches() {
		for i := range columns {
			f(&columns[i], nil)
		}
		return
	}
	for i := range m.sketches.labels {
		if l := &m.sketches.labels[i]; names == nil || slices.Contains(names, l.name) {
			f(findColumn(columns, l.name), l)
		}
	}
}
