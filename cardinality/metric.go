package cardinality

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"unsafe"
)

const (
	// A metric is held whole, and counted exactly, up to these sizes.
	maxExactRows   = 8192
	maxExactValues = 2048
	// The sample of a larger one has at most maxSampleRows, or fewer for lack of memory.
	maxSampleRows = 2048
	minSampleRows = 64
	// dropped is the level of a row that is leaving the sample.
	dropped = 0xff
)

// metric counts the series of one name. While they are few, table has them all.
// Past that, sketches have the figures, and table is a sample chosen by hash.
type metric struct {
	mu       sync.Mutex
	tick     uint64
	sketches *sketches
	table    table
	// describeUntil is the tick up to which known rows may lack their text.
	describeUntil uint64
	name          string
	// met is the tick of the first series, and lastBirth that of the newest row.
	met       uint64
	lastBirth atomic.Uint64
	// One in 2^level unknown series gets a row. Rows made at a lower level stay, so a
	// flood doesn't wash out the series that came before it.
	level uint8
	// formerLevel is above level in the slice in which level fell. A series that it
	// would have turned away is not known to be new.
	formerLevel uint8
	// removed tells a caller that waited for mu to look the name up again.
	removed bool
	maxRows int
	// wholeAt, unless 0, is the tick from which table will again have every series.
	wholeAt uint64
	// incompleteUntil is the tick up to which some label figures leave something out.
	incompleteUntil uint64
	// charged is what the allowance has granted, and unmeasured how much was added since.
	charged, unmeasured int
	// unranked counts the rows added since the top values were last checked.
	unranked int
}

func newMetric(name string, tick uint64) *metric {
	m := &metric{name: name, tick: tick, met: tick, maxRows: maxExactRows}
	m.lastBirth.Store(tick)
	return m
}

// expiry returns the tick at which what arrives at a tick has left the window.
func expiry(tick uint64) uint64 { return tick - tick%TicksPerSlice + liveTicks }

// levelOf returns the highest level whose sample includes a series.
func levelOf(id uint32) uint8 { return uint8(bits.TrailingZeros64(spread(id) | 1<<maxLevel)) }

// touch renews a series, and reports whether there is no more to do for it.
func (m *metric) touch(id uint32) (done bool) {
	return m.sketches == nil && m.tick >= m.describeUntil && m.renew(id)
}

func (m *metric) renew(id uint32) (known bool) {
	i := m.table.ids.find(id)
	if i >= 0 {
		m.table.rows[i].seen = uint8(m.tick / TicksPerSlice)
	}
	return i >= 0
}

func (m *metric) observe(id uint32, labels []label) {
	if m.sketches != nil {
		m.noteWhole(m.sketches.add(id, labels))
		m.unmeasured++
	}
	if m.renew(id) {
		if m.tick < m.describeUntil {
			m.table.describe(labels)
			m.unmeasured += measureEvery
		}
	} else if level := levelOf(id); level >= m.level {
		m.addRow(id, level, labels)
	}
}

func (m *metric) addRow(id uint32, level uint8, labels []label) {
	const rankEvery = 128
	r := row{born: uint16(m.tick), seen: uint8(m.tick / TicksPerSlice), level: m.level}
	if level < m.formerLevel {
		r.born -= MaxAge
	} else {
		m.lastBirth.Store(m.tick)
	}
	m.noteWhole(m.table.add(id, r, labels))
	m.unmeasured += measureEvery
	m.fit()
	if m.unranked++; m.unranked >= rankEvery && m.sketches != nil {
		m.sketches.promote(&m.table)
		m.unranked = 0
	}
}

func (m *metric) noteWhole(whole bool) {
	if !whole {
		m.incompleteUntil = expiry(m.tick)
	}
}

// fit turns to sketches and thins the sample, if the table has grown too large.
func (m *metric) fit() {
	if rows := len(m.table.rows); rows <= m.maxRows && (rows <= maxExactValues || m.table.mostValues() <= maxExactValues) {
		return
	}
	if m.sketches == nil {
		m.sketches = sketchTable(&m.table, m.tick, m.maxRows < maxSampleRows)
	}
	m.maxRows, m.wholeAt = min(m.maxRows, maxSampleRows), 0
	for rows := len(m.table.rows); rows > m.maxRows*3/4; {
		rows -= m.halveLargestCohort()
	}
	m.table.keep(func(r row) bool { return r.level != dropped })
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

// advance moves to a tick, and reports whether that began a slice.
func (m *metric) advance(tick uint64) (newSlice bool) {
	from := m.tick
	if tick <= from {
		return false
	}
	m.tick = tick
	if m.sketches != nil {
		m.sketches.advance(from, tick)
	}
	if from/TicksPerSlice == tick/TicksPerSlice {
		return false
	}
	m.formerLevel = 0
	m.unmeasured += measureEvery
	m.table.keep(func(r row) bool { return tick < expiry(from) && r.silentSlices(tick) < liveSlices })
	for i := range m.table.rows {
		r := &m.table.rows[i]
		r.born = uint16(tick) - uint16(r.age(tick))
	}
	if m.sketches != nil {
		m.relax()
	}
	return true
}

// relax samples more densely once a metric has shrunk, and in the end holds it whole again.
func (m *metric) relax() {
	if m.wholeAt != 0 && m.tick >= m.wholeAt {
		m.sketches, m.wholeAt = nil, 0
		return
	}
	series, values := m.sketches.seriesCount(), 0
	for i := range m.sketches.labels {
		values = max(values, m.sketches.labels[i].counted)
	}
	level := uint8(bits.Len(uint(2 * series / m.maxRows)))
	if !m.sketches.lean && series < maxExactRows*3/4 && values < maxExactValues*3/4 {
		if level, m.maxRows = 0, maxExactRows; m.wholeAt == 0 {
			m.wholeAt = expiry(m.tick) - TicksPerSlice
		}
	} else if level+1 >= m.level {
		return
	}
	m.formerLevel, m.level = m.level, level
	for i := range m.table.rows {
		m.table.rows[i].level = min(m.table.rows[i].level, level)
	}
}

// shed gives up the label sketches and half the sample. It reports false if there was nothing to give up.
func (m *metric) shed() bool {
	if len(m.table.rows) <= minSampleRows && (m.sketches == nil || m.sketches.lean) {
		return false
	}
	if m.sketches != nil {
		m.sketches.makeLean()
	}
	m.maxRows = max(min(len(m.table.rows), maxSampleRows)/2, minSampleRows)
	m.noteWhole(false)
	m.fit()
	return true
}

// restore undoes shed. The label figures are whole again a window later.
func (m *metric) restore() {
	m.sketches.lean, m.maxRows = false, maxSampleRows
	m.noteWhole(false)
}

func (m *metric) isLean() bool { return m.sketches != nil && m.sketches.lean }

func (m *metric) series() int {
	if m.sketches != nil {
		return m.sketches.seriesCount()
	}
	return len(m.table.rows)
}

func (m *metric) isEmpty() bool {
	return len(m.table.rows) == 0 && (m.sketches == nil || m.sketches.series.isEmpty())
}

func (m *metric) forgetText() {
	m.describeUntil = m.tick - m.tick%TicksPerSlice + 2*TicksPerSlice
	m.unmeasured += measureEvery
	for i := range m.table.columns {
		m.table.columns[i].forgetText()
	}
	if m.sketches != nil {
		for i := range m.sketches.labels {
			m.sketches.labels[i].forgetText()
		}
	}
}

func (m *metric) bytes() int {
	const mapEntry = 64
	bytes := int(unsafe.Sizeof(*m)) + mapEntry + len(m.name) + m.table.bytes()
	if m.sketches != nil {
		bytes += m.sketches.bytes()
	}
	return bytes
}
