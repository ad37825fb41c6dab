package cardinality

import (
	"math/bits"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/cardguard/cardguard/series"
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
	// lowest is at or below the level of every row, which spares most series the search for theirs.
	lowest uint8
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

// warm reads what the searches for some series will, so that the CPU waits for it all at once.
func (m *metric) warm(run []Observation) {
	var read uint16
	columns := m.table.columns
	if m.lastBirth.Load() != m.tick {
		columns = nil
	}
	for i := range run {
		if o := &run[i]; m.lowest == 0 || levelOf(uint32(o.ID)) >= m.lowest {
			read += m.table.ids.peek(uint32(o.ID))
			// The name mostly comes first, and has no column.
			for j := range min(len(columns), len(o.Labels)-1) {
				read += columns[j].terms.peek(termOf(&o.Labels[j+1]))
			}
		}
	}
	runtime.KeepAlive(read)
}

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

func (m *metric) observe(us *updates, id uint32, labels series.Labels) {
	if m.sketches != nil {
		m.noteWhole(m.sketches.add(us, id, labels))
		m.unmeasured++
	}
	level := levelOf(id)
	if level >= m.lowest && m.renew(id) {
		if m.tick < m.describeUntil {
			m.table.describe(labels)
			m.unmeasured += measureEvery
		}
	} else if level >= m.level {
		m.addRow(id, level, labels)
	}
}

func (m *metric) addRow(id uint32, level uint8, labels series.Labels) {
	const rankEvery = 128
	r := row{born: uint16(m.tick), seen: uint8(m.tick / TicksPerSlice), level: m.level}
	if level < m.formerLevel {
		r.born -= MaxAge
	} else {
		m.lastBirth.Store(m.tick)
	}
	m.noteWhole(m.table.add(id, r, labels))
	if m.sketches == nil {
		m.unmeasured += measureEvery
	} else {
		// Beside sketches a row is small, and they take long to measure.
		m.unmeasured += measureEvery / 16
	}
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
