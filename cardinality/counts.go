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
	if m.hasLabelSketches() {
		for i := range m.sketches.labels {
			labels = append(labels, m.sketches.figures(&m.sketches.labels[i], &m.table))
		}
	} else {
		for i := range m.table.columns {
			labels = append(labels, m.table.figures(&m.table.columns[i], m.series()))
		}
	}
	for i := range labels {
		top := labels[i].TopValues
		labels[i].TopValues = append([]ValueCount(nil), top[:min(max(topValues, 0), len(top))]...)
	}
	slices.SortStableFunc(labels, func(a, b LabelCount) int { return b.Values - a.Values })
	return m.series(), labels
}

func (t *table) figures(c *column, series int) LabelCount {
	values, _ := t.values(c, 0)
	l := LabelCount{Name: c.name, Values: min(values, series), SeriesWithout: min(t.without(c), series), Hidden: c.hidden}
	sampled := t.weight(func(row) bool { return true })
	for _, v := range t.heaviest(c, false) {
		l.TopValues = append(l.TopValues, ValueCount{c.textOf(v.code), v.series * series / sampled})
	}
	return l
}

type codeCount struct{ code, series int }

// heaviest returns the values of a column, those with the most series first. It
// leaves out the ones without text, unless hiddenToo, and those that a sample says little of.
func (t *table) heaviest(c *column, hiddenToo bool) (counts []codeCount) {
	const manyRows = 16
	for code, g := range t.tally(c, 0) {
		isKnown := g.rows >= min(manyRows, g.weight) || g.rows >= minToScale && isHeavy(g.rows, len(t.rows))
		if code > 0 && isKnown && (hiddenToo || c.textOf(code) != "") {
			counts = append(counts, codeCount{code, g.weight})
		}
	}
	slices.SortFunc(counts, func(a, b codeCount) int {
		if a.series != b.series {
			return b.series - a.series
		}
		// Values without text go last.
		return strings.Compare(cmp.Or(c.textOf(a.code), "\xff"), cmp.Or(c.textOf(b.code), "\xff"))
	})
	return counts
}

func (s *sketches) figures(l *labelSketch, sample *table) LabelCount {
	series := s.seriesCount()
	out := LabelCount{Name: l.name, Values: min(l.values.Count(), series), SeriesWithout: min(l.without.Count(), series), Hidden: l.hidden}
	for i, count := range s.topCounts(l, sample) {
		if text := l.top.values[i].text; text != "" {
			out.TopValues = append(out.TopValues, ValueCount{text, count})
		}
	}
	slices.SortFunc(out.TopValues, func(a, b ValueCount) int {
		return cmp.Or(b.Series-a.Series, strings.Compare(a.Value, b.Value))
	})
	// A light value may have a place only because it is on the rise.
	for len(out.TopValues) > MaxTopValues && !isHeavy(out.TopValues[len(out.TopValues)-1].Series, series) {
		out.TopValues = out.TopValues[:len(out.TopValues)-1]
	}
	return out
}
