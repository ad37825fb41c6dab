package cardinality

import (
	"fmt"
	"math"
	"slices"
)

// Merge adds the series of a tracker with the same seed, and moves to the later
// of the two ticks. A series that both have counts once. In a large metric, the
// series of a value that only one had among its top values are extrapolated.
func (t *Tracker) Merge(other *Tracker) error {
	if t.hasher != other.hasher {
		return fmt.Errorf("%w: another seed", ErrMismatch)
	}
	other.totalMu.Lock()
	totals := savedTracker{started: other.started.Load(), incompleteUntil: other.incompleteUntil.Load(), total: other.total.clone()}
	other.totalMu.Unlock()
	t.Advance(other.tick.Load())
	t.mergeTotals(&totals)
	for _, m := range other.all() {
		if m = other.snapshot(m); m != nil {
			t.Advance(m.tick)
			t.mergeMetric(m)
		}
	}
	return nil
}

func (t *Tracker) mergeTotals(other *savedTracker) {
	t.totalMu.Lock()
	defer t.totalMu.Unlock()
	if started := t.started.Load(); other.started != 0 && (started == 0 || other.started < started) {
		t.started.Store(other.started)
	}
	raise(&t.incompleteUntil, other.incompleteUntil)
	t.total.merge(&other.total)
	t.totalChangedLocked()
}

// mergeMetric adds a metric that nobody else holds, and takes it apart.
func (t *Tracker) mergeMetric(other *metric) {
	if other.isEmpty() {
		return
	}
	m := t.unlisted
	if other.name == Unlisted {
		t.lock(m)
	} else {
		m = t.lockNamed(other.name, nil)
	}
	if m.name == other.name {
		other.advance(m.tick)
		m.merge(other)
	}
	t.unlock(m)
}

// snapshot returns a copy of a metric, to be read without its lock, or nil.
func (t *Tracker) snapshot(m *metric) (snapshot *metric) {
	t.visit(m, func(m *metric) {
		snapshot = &metric{name: m.name}
		snapshot.adopt(m)
		snapshot.table = m.table.clone()
		if m.sketches != nil {
			snapshot.sketches = m.sketches.clone()
		}
	})
	return snapshot
}

// adopt makes m share all that other has counted.
func (m *metric) adopt(other *metric) {
	m.table, m.sketches = other.table, other.sketches
	m.tick, m.met, m.describeUntil = other.tick, other.met, other.describeUntil
	m.level, m.formerLevel, m.maxRows = other.level, other.formerLevel, other.maxRows
	m.wholeAt, m.incompleteUntil = other.wholeAt, other.incompleteUntil
	m.lastBirth.Store(other.lastBirth.Load())
}

// merge adds a metric that is at the same tick, and takes it apart.
func (m *metric) merge(other *metric) {
	m.unmeasured += measureEvery
	m.lowest = 0
	if m.isEmpty() {
		m.adopt(other)
		return
	}
	if m.sketches != nil || other.sketches != nil {
		for _, side := range []*metric{m, other} {
			if side.sketches == nil {
				side.sketches = sketchTable(&side.table, m.tick, m.name == Unlisted)
			}
		}
		m.noteWhole(m.sketches.merge(other.sketches))
		m.maxRows, m.wholeAt = min(m.maxRows, other.maxRows, maxSampleRows), 0
	}
	m.noteWhole(m.table.merge(&other.table, m.tick))
	m.met, m.level = min(m.met, other.met), max(m.level, other.level)
	m.describeUntil = max(m.describeUntil, other.describeUntil)
	m.incompleteUntil = max(m.incompleteUntil, other.incompleteUntil)
	raise(&m.lastBirth, other.lastBirth.Load())
	m.fit()
}

func (t *table) merge(other *table, tick uint64) (whole bool) {
	var missing []int
	for i, theirs := range other.rows {
		at := t.ids.find(other.ids.keys[i])
		if at < 0 {
			missing = append(missing, i)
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
	return t.copyRows(other, missing)
}

func (s *sketches) merge(other *sketches) (whole bool) {
	s.series.merge(&other.series)
	s.count = 0
	if s.lean || other.lean {
		s.makeLean()
		return false
	}
	whole = true
	for i := range s.labels {
		if _, found := other.find(s.labels[i].name); !found {
			s.labels[i].without.merge(&other.coarse)
		}
	}
	for i := range other.labels {
		if at := s.label(other.labels[i].name, i); at >= 0 {
			s.labels[at].merge(&other.labels[i])
		} else {
			whole = false
		}
	}
	s.coarse.merge(&other.coarse)
	return whole
}

func (s *labelSketch) merge(other *labelSketch) {
	s.countGains()
	other.countGains()
	s.mergeTop(other)
	s.without.merge(&other.without)
	s.values.merge(&other.values)
	// New values are taken to overlap as much as all values do.
	apart := max(s.counted+other.counted, 1)
	s.counted = s.values.Count()
	for age, n := range other.gains {
		s.gains[age] = int32(math.Round(float64(s.gains[age]+n) * float64(s.counted) / float64(apart)))
	}
	s.hidden, s.lastTerm = s.hidden || other.hidden, 0
}

// mergeTop keeps the heaviest values of both sides. Where one side had a value
// but didn't count its series, it is taken to add as much as it does to the
// values that both counted.
func (s *labelSketch) mergeTop(other *labelSketch) {
	type candidate struct {
		*topValue
		term   uint32
		series int
	}
	sides := [2]*labelSketch{s, other}
	var candidates []candidate
	var apart [2]int
	together := 0
	for i := range s.top {
		if j := other.place(s.topTerms[i]); j >= 0 {
			mine, theirs := &s.top[i], &other.top[j]
			apart[0], apart[1] = apart[0]+mine.count(), apart[1]+theirs.count()
			mine.series.merge(&theirs.series)
			mine.missed, mine.floor = max(mine.missed, theirs.missed), max(mine.floor, theirs.floor)
			mine.text = max(mine.text, theirs.text)
			candidates = append(candidates, candidate{mine, s.topTerms[i], mine.count()})
			together += mine.count()
		}
	}
	for n, side := range sides {
		for i := range side.top {
			v, term, opposite := &side.top[i], side.topTerms[i], sides[1-n]
			if opposite.place(term) >= 0 {
				continue
			}
			const enoughToScale = 50
			counted := v.count()
			if counted >= enoughToScale && apart[n] > 0 && len(opposite.top) == MaxTopValues && opposite.values.mayHave(spread(term)) {
				v.floor = counted * together / apart[n]
			}
			candidates = append(candidates, candidate{v, term, counted})
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return b.series - a.series })
	s.top = make([]topValue, min(len(candidates), MaxTopValues))
	for i := range s.top {
		s.top[i], s.topTerms[i] = *candidates[i].topValue, candidates[i].term
	}
}
