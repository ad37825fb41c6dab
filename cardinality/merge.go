package cardinality

import (
	"cmp"
	"math"
)

// Merge adds the series of a tracker with the same seed, and moves to the later
// of the two ticks. A series that both have counts once. In a large metric, the
// series of a value that only one had among its top values are extrapolated.
func (t *Tracker) Merge(other *Tracker) error {
	data, _ := other.MarshalBinary()
	return t.MergeBinary(data, true)
}

// MergeBinary is Merge for a serialised tracker. Unless withValues, it leaves out
// the text of their label values. After an error nothing has changed.
func (t *Tracker) MergeBinary(data []byte, withValues bool) error {
	saved, err := t.read(data)
	if err == nil {
		t.merge(&saved, withValues)
	}
	return err
}

func (t *Tracker) merge(other *savedTracker, withValues bool) {
	t.Advance(other.tick)
	t.mu.Lock()
	if !t.closed {
		t.started = cmp.Or(min(t.started, other.started), t.started, other.started)
		t.incompleteUntil = max(t.incompleteUntil, other.incompleteUntil)
		t.total.merge(&other.total)
		t.totalChanged()
	}
	t.mu.Unlock()
	for _, m := range other.metrics {
		if !withValues {
			m.forgetText()
		}
		t.mergeMetric(m)
	}
}

// mergeMetric adds a metric that nobody else holds, and takes it apart.
func (t *Tracker) mergeMetric(other *metric) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if other.isEmpty() || t.closed {
		return
	}
	if m := t.findOrList(other.name); m.name == other.name {
		if t.catchUp(m); other.tick < m.tick {
			other.advance(m.tick)
		}
		m.merge(other)
		m.eachGain(nil, func(label string, gained int) { t.drivers.add(m, label, gained) })
		m.untilMeasured, m.lowestLevel = 0, 0
		t.settle(m)
	}
}

// merge adds a metric that is at the same tick, and takes it apart.
func (m *metric) merge(other *metric) {
	if m.flush(); m.isEmpty() {
		other.charged, other.nameTerm = m.charged, m.nameTerm
		*m = *other
		return
	}
	if m.table.ids.exceedsWith(&other.table.ids, maxKeys) ||
		m.sketches == nil && other.sketches == nil && m.table.terms.exceedsWith(&other.table.terms, maxExactValues) {
		m.startSampling(false)
		other.startSampling(false)
	}
	if m.sketches != nil || other.sketches != nil {
		m.sketch(other.isLean())
		other.sketch(m.isLean())
		m.noteWhole(m.sketches.merge(other.sketches))
		m.maxRows, m.wholeAt = min(m.maxRows, other.maxRows, maxSampleRows), 0
	}
	m.noteWhole(m.table.merge(&other.table, m.tick))
	m.met, m.lastBirth, m.level = min(m.met, other.met), max(m.lastBirth, other.lastBirth), max(m.level, other.level)
	m.describeUntil = max(m.describeUntil, other.describeUntil)
	m.incompleteUntil = max(m.incompleteUntil, other.incompleteUntil)
	if m.fit(); m.sketches != nil {
		m.sketches.reviewTop(&m.table, m.tick)
	}
}

func (t *table) merge(other *table, tick uint64) (whole bool) {
	isMissing := make([]bool, len(other.rows))
	for i, theirs := range other.rows {
		at := t.ids.find(other.ids.keys[i])
		if isMissing[i] = at < 0; at < 0 {
			continue
		}
		mine := &t.rows[at]
		if theirs.age(tick) > mine.age(tick) {
			mine.born = theirs.born
		}
		if theirs.silentSlices(tick) < mine.silentSlices(tick) {
			mine.seen = theirs.seen
		}
		mine.level = min(mine.level, theirs.level)
	}
	return t.copyRows(other, func(row int) bool { return isMissing[row] })
}

func (s *sketches) merge(other *sketches) (whole bool) {
	s.series.merge(&other.series)
	s.count, s.offered = 0, max(s.offered, other.offered)
	whole = true
	for i := range s.labels {
		if _, found := other.find(s.labels[i].name); !found {
			s.labels[i].without.merge(&other.coarse)
		}
	}
	for i := range other.labels {
		if at := s.label(other.labels[i].name, other.labels[i].met); at >= 0 {
			s.labels[at].merge(&other.labels[i])
		} else {
			whole = false
		}
	}
	s.coarse.merge(&other.coarse)
	return whole
}

func (l *labelSketch) merge(other *labelSketch) {
	l.countGains()
	other.countGains()
	l.mergeTop(other)
	l.without.merge(&other.without)
	l.values.merge(&other.values)
	// New values are taken to overlap as much as all values do.
	apart := max(l.counted+other.counted, 1)
	l.counted = l.values.Count()
	for age, n := range other.gains {
		l.gains[age] = int32(math.Round(float64(l.gains[age]+n) * float64(l.counted) / float64(apart)))
	}
	l.hidden, l.met = l.hidden || other.hidden, min(l.met, other.met)
}

// mergeTop keeps the top values of both sides. Where one side had a value but
// didn't count its series, it is taken to add as much as it does to the values
// that both counted.
func (l *labelSketch) mergeTop(other *labelSketch) {
	const enoughToScale = 50
	var apart [2]int
	together := 0
	for i, term := range l.top.terms.keys {
		if j := other.top.terms.find(term); j >= 0 {
			mine, theirs := &l.top.values[i], &other.top.values[j]
			counted := [2]int{mine.series.Count(), theirs.series.Count()}
			mine.series.merge(&theirs.series)
			merged := mine.series.Count()
			apart[0], apart[1], together = apart[0]+counted[0], apart[1]+counted[1], together+merged
			// The missed series are taken to overlap as much as the counted ones do.
			missed := [2]int{mine.missed * max(merged, 1) / max(counted[0], 1), theirs.missed * max(merged, 1) / max(counted[1], 1)}
			if mine.missed = missed[0]; theirs.since < mine.since || theirs.since == mine.since && counted[1] > counted[0] {
				mine.since, mine.missed = theirs.since, missed[1]
			}
			mine.offered, mine.floor, mine.text = max(mine.offered, theirs.offered), max(mine.floor, theirs.floor), max(mine.text, theirs.text)
		}
	}
	sides := [2]*labelSketch{l, other}
	for n, side := range sides {
		opposite, theirValues := &sides[1-n].top, sides[1-n].values.union()
		for i, term := range side.top.terms.keys {
			v := &side.top.values[i]
			if opposite.terms.find(term) >= 0 {
				continue
			}
			if counted := v.series.Count() + v.missed; counted >= enoughToScale && apart[n] > 0 && theirValues.mayHave(entryOf(spread(term))) {
				v.floor = max(v.floor, counted*together/apart[n])
			}
			if side == other {
				l.top.values[l.top.admit(term, 0, 0)] = *v
			}
		}
	}
}
