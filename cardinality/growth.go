package cardinality

import (
	"iter"
	"slices"

	"github.com/cardguard/cardguard/series"
)

// Unlisted stands, in place of a metric's name, for the series whose names found
// no room. Their sample has only the labels __name__, job and namespace.
const Unlisted = ""

// Growth says when the series of a metric arrived. Ages are in ticks, and the current tick is age 0.
type Growth struct {
	Metric string
	Series int
	// Age is how long ago the metric was first met, up to [MaxAge].
	Age int
	// Births counts the series within the window by the age of their first sample.
	// Old counts those of [MaxAge]. In a large metric both come from its sample.
	Births []int
	Old    int
	// Renamed is true if series come under other names, which are not hidden.
	Renamed bool
}

// Started returns the tick of the first series that the tracker was given.
func (t *Tracker) Started() (tick uint64, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.started - min(t.started, 1), t.started > 0
}

// Growing yields the metrics that gained a series within the last ticks, in no
// order. Births is valid only until the next one.
func (t *Tracker) Growing(ticks int) iter.Seq[Growth] {
	return func(yield func(Growth) bool) {
		var births [MaxAge + 1]int
		all := t.all()
		t.mu.Lock()
		growing := slices.DeleteFunc(all, func(m *metric) bool { return m.lastBirth+uint64(ticks) < t.tick })
		t.mu.Unlock()
		for _, m := range growing {
			var g Growth
			t.visit(m, func(m *metric) { g = m.growth(births[:]) })
			if g.Series > 0 && !yield(g) {
				return
			}
			clear(g.Births)
		}
	}
}

func (m *metric) age() int { return int(min(m.tick-m.met, MaxAge)) }

func (m *metric) growth(births []int) Growth {
	ages, old := 0, 0
	for _, r := range m.table.rows {
		if age := r.age(m.tick); age < MaxAge {
			births[age] += r.weight()
			ages = max(ages, age+1)
		} else {
			old += r.weight()
		}
	}
	oldName := m.table.findName(series.NameLabel)
	return Growth{
		Metric: m.name, Series: m.series(), Age: m.age(), Births: births[:ages], Old: old,
		Renamed: oldName >= 0 && !m.table.names[oldName].hidden,
	}
}

// Name is a listed metric, and how many ticks ago it was first met, up to [MaxAge].
type Name struct {
	MetricCount
	Age int
	// Renamed is true if series come under other names.
	Renamed bool
}

// Names returns every listed metric, in no order.
func (t *Tracker) Names() []Name {
	var names []Name
	t.visitAll(func(m *metric) {
		if m != t.unlisted {
			names = append(names, Name{MetricCount{m.name, m.series()}, m.age(), m.table.findName(series.NameLabel) >= 0})
		}
	})
	return names
}

// Sample holds series of one metric: all of them if it is small, else a choice
// by hash in which every age is represented.
type Sample struct {
	Series []SampledSeries
	Labels []SampledLabel // in order of name
}

// SampledSeries is one series of a [Sample].
type SampledSeries struct {
	// Key is a sum of one term for each label.
	Key uint32
	// Weight is how many series it stands for.
	Weight int
	// Age is the ticks since its first sample, and Silent the slices since its last.
	Age, Silent int
}

// SampledLabel is one label of a [Sample].
type SampledLabel struct {
	Name string
	// Values and SeriesWithout hold for the whole metric. SeriesWithout is 0 if the
	// sample has every series, or memory is short.
	Values, SeriesWithout int
	// Gains counts the metric's values by their age, for a window and a quarter. It is
	// nil for a label that the top-K of new values rules out as a cause of growth.
	Gains []int
	// Age is how long ago the label was first met, if the sample can't tell, up to [MaxAge].
	Age int
	// Codes has, for each series, the place of its value in Texts and Terms. Code 0
	// is a series without the label. The text is empty for a hidden value, and for
	// most values of a flood that have a single series in the sample.
	Codes []uint16
	Texts []string
	Terms []uint32
}

// Sample returns series of a metric, or of [Unlisted].
func (t *Tracker) Sample(name string) (s Sample) {
	t.visit(t.named(name), func(m *metric) {
		t.drivers.update(m)
		s = m.sample(&t.drivers)
	})
	return s
}

func (m *metric) sample(drivers *driverRanking) Sample {
	s := Sample{Series: make([]SampledSeries, len(m.table.rows))}
	for i, r := range m.table.rows {
		s.Series[i] = SampledSeries{m.table.ids.keys[i], r.weight(), r.age(m.tick), r.silentSlices(m.tick)}
	}
	m.eachLabel(nil, func(c *column, sketch *labelSketch) {
		if len(c.rows) == 0 {
			return
		}
		l := SampledLabel{Name: c.name, Values: len(c.terms) - 1, Codes: c.codes, Texts: c.texts, Terms: c.terms}
		if gains := drivers.mayHaveGained(m, c.name); gains || m.sketches != nil {
			var byAge [liveTicks]int32
			l.Values, byAge = m.valuesOf(c, sketch)
			for age := 0; gains && age < len(byAge); age++ {
				l.Gains = append(l.Gains, int(byAge[age]))
			}
		}
		if sketch != nil {
			l.SeriesWithout, l.Age = sketch.without.Count(), int(min(m.tick-sketch.met, MaxAge))
		} else if m.sketches != nil {
			l.Age = m.age()
		}
		s.Labels = append(s.Labels, l)
	})
	return s
}
