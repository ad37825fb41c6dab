package cardinality

import "math/bits"

const (
	// The sample of a large metric has at most maxSampleRows, or fewer for lack of memory.
	maxSampleRows = 2048
	minSampleRows = 64
	// dropped is the level of a row that is leaving the sample.
	dropped = 0xff
)

// levelOf returns the highest level whose sample includes a series.
func levelOf(id uint32) uint8 { return uint8(bits.TrailingZeros64(spread(id) | 1<<maxLevel)) }

// fit starts sampling, or thins the sample, if the table has grown too large.
func (m *metric) fit() {
	if m.hasTooManyRows() {
		m.table.indexNewRows()
	}
	if len(m.table.values) > maxExactValues {
		m.maxRows = max(min(m.maxRows, len(m.table.rows)), minSampleRows)
	} else if !m.hasTooManyRows() {
		return
	}
	m.startSampling(false)
}

func (m *metric) hasTooManyRows() bool {
	rows := len(m.table.rows)
	return rows > m.maxRows || rows > fewRows && (len(m.table.values) > fewValues || m.refused-m.steadilyRefused >= minFlood)
}

// sketch gives the metric sketches, if it has none, and makes them lean if asked to.
func (m *metric) sketch(lean bool) {
	m.table.indexNewRows()
	if m.sketches == nil {
		m.sketches, m.untilMeasured = sketchTable(&m.table, m.tick, lean || m.name == Unlisted), 0
	} else if lean {
		m.sketches.makeLean()
	}
	m.noteWhole(!m.sketches.lean || m.name == Unlisted)
}

func (m *metric) startSampling(lean bool) {
	m.sketch(lean)
	m.maxRows, m.wholeAt = min(m.maxRows, maxSampleRows), 0
	for rows := len(m.table.rows); rows > m.maxRows*3/4; {
		rows -= m.halveLargestCohort()
	}
	m.table.keep(func(r row) bool { return r.level != dropped })
	m.lowestLevel = m.level
	for _, r := range m.table.rows {
		m.lowestLevel = min(m.lowestLevel, r.level)
	}
}

// halveLargestCohort thins the rows of one age, so that every age stays in the
// sample. It returns how many rows it dropped.
func (m *metric) halveLargestCohort() (gone int) {
	const oldest = liveSlices
	var cohorts [oldest + 1]struct {
		rows   int
		lowest uint8
	}
	cohortOf := func(r row) int { return min(r.age(m.tick)/TicksPerSlice, oldest) }
	largest := 0
	for _, r := range m.table.rows {
		if r.level == dropped {
			continue
		}
		c := &cohorts[cohortOf(r)]
		if c.rows++; c.rows == 1 || r.level < c.lowest {
			c.lowest = r.level
		}
		if c.rows > cohorts[largest].rows {
			largest = cohortOf(r)
		}
	}
	for i := range m.table.rows {
		r := &m.table.rows[i]
		// Among the oldest, the lowest level is what was there before a flood: don't single it out.
		if r.level == dropped || cohortOf(*r) != largest || largest != oldest && r.level != cohorts[largest].lowest {
			continue
		}
		if r.level++; r.level > levelOf(m.table.ids.keys[i]) {
			m.level = max(m.level, min(r.level, maxLevel))
			r.level = dropped
			gone++
		} else {
			m.level = max(m.level, r.level)
		}
	}
	return gone
}

// relax samples more densely once a metric has shrunk, and in the end holds it whole again.
func (m *metric) relax() {
	if m.wholeAt != 0 && m.tick >= m.wholeAt {
		m.sketches, m.wholeAt = nil, 0
		return
	}
	series, values := m.sketches.seriesCount(), 0
	for i := range m.sketches.labels {
		values += m.sketches.labels[i].counted
	}
	level := uint8(bits.Len(uint(2 * series / m.maxRows)))
	if !m.sketches.lean && series < fewRows*3/4 && values < maxExactValues*3/4 {
		if level, m.maxRows = 0, maxExactRows; m.wholeAt == 0 {
			m.wholeAt = expiry(m.tick) - TicksPerSlice
		}
	} else if level+1 >= m.level {
		return
	}
	m.formerLevel, m.level, m.lowestLevel = m.level, level, min(m.lowestLevel, level)
}

func (m *metric) isLargeAndWhole() bool { return m.sketches == nil && len(m.table.rows) > fewRows }

// shed gives up a large table, or else the label sketches and half the sample. It reports false if there was nothing to give up.
func (m *metric) shed() bool {
	if m.isLargeAndWhole() {
		m.startSampling(false)
		return true
	}
	if len(m.table.rows) <= minSampleRows && (m.sketches == nil || m.sketches.lean) {
		return false
	}
	m.maxRows = max(min(len(m.table.rows), maxSampleRows)/2, minSampleRows)
	m.startSampling(true)
	return true
}

// restore undoes shed. The label figures are whole again a window later.
func (m *metric) restore() {
	m.sketches.lean, m.maxRows = false, maxSampleRows
	m.noteWhole(false)
}
