package cardinality

import "unsafe"

const (
	// A metric is held whole, and counted exactly, up to these sizes.
	maxExactRows, maxExactValues = 32_768, 32_768
	// Beyond fewRows a table costs less than sketches only if its series combine fewValues, and are no flood.
	fewRows, fewValues = 8192, 4096
)

// metric counts the series of one name. While they are few, table has them all.
// Past that, sketches have the figures, and table is a sample chosen by hash.
type metric struct {
	tick     uint64
	sketches *sketches
	// nameTerm is the term of its name.
	nameTerm uint64
	// untilMeasured counts down the series to be added before memory is measured again.
	untilMeasured int
	// refused counts this slice's refused series. Up to steadilyRefused, which
	// follows the series that keep coming back, they are no flood.
	refused, steadilyRefused int
	// One in 2^level unknown series gets a row. Rows made at a lower level stay, so a
	// flood doesn't wash out the series that came before it.
	level uint8
	// lowestLevel is at or below that of every row, which spares most series the search for theirs.
	lowestLevel uint8
	// formerLevel is above level in the slice in which level fell. A series that it
	// would have turned away is not known to be new.
	formerLevel uint8
	removed     bool
	// renewed is the last row whose series came again. They mostly come in the same order.
	renewed uint16
	// describeUntil is the tick up to which known rows may lack their text.
	describeUntil uint64
	// incompleteUntil is the tick up to which some label figures leave something out.
	incompleteUntil uint64
	table           table
	maxRows         int
	name            string
	// met is the tick of the first series, and lastBirth that of the newest row.
	met, lastBirth uint64
	// wholeAt, unless 0, is the tick from which table will again have every series.
	wholeAt uint64
	// charged is what the allowance has granted.
	charged int
}

// flush must come between the adding of series and any reading.
func (m *metric) flush() {
	if m.table.indexNewRows(); m.sketches != nil {
		m.sketches.flush()
	}
}

func (m *metric) renew(id uint32) (known bool) {
	m.table.indexNewRows()
	i := m.table.ids.findAfter(id, int(m.renewed))
	if i >= 0 {
		m.renewed = uint16(i)
		// If the level has fallen, the series that its row stood for are sampled by themselves now.
		r := &m.table.rows[i]
		r.seen, r.level = uint8(m.tick/TicksPerSlice), min(r.level, m.level)
	}
	return i >= 0
}

func (m *metric) addRow(id uint32, labels *labelList, pool *textPool, inFlood bool) {
	r := row{born: uint16(m.tick), seen: uint8(m.tick / TicksPerSlice), level: m.level}
	if levelOf(id) < m.formerLevel {
		r.born -= MaxAge
	} else {
		m.lastBirth = m.tick
	}
	// In a flood most values never come again.
	withText := maxKeys
	if m.isLean() && m.sketches.isFlooded {
		withText = 16
	} else if inFlood {
		withText = 256
	}
	m.noteWhole(m.table.add(id, r, labels, pool, withText))
	m.untilMeasured--
	m.fit()
}

// measureEvery is how many series add about an eighth to the metric's memory, or less.
func (m *metric) measureEvery() int {
	if m.sketches != nil {
		return max(len(m.table.rows), m.refused, m.sketches.offered) / 16
	}
	return len(m.table.rows) / 8
}

func (m *metric) noteWhole(whole bool) {
	if !whole {
		m.incompleteUntil = expiry(m.tick)
	}
}

// advance moves to a later tick, and reports whether that began a slice.
func (m *metric) advance(tick uint64) (newSlice bool) {
	m.flush()
	from := m.tick
	newSlice = from/TicksPerSlice != tick/TicksPerSlice
	if s := m.sketches; s != nil {
		if newSlice {
			s.reviewTop(&m.table, tick)
		}
		s.advance(from, tick)
	}
	if m.lastBirth < from {
		m.table.trim()
	}
	if from-m.met <= MeetingTicks {
		m.eachUnranked(func(string, int) {})
	}
	if m.tick = tick; !newSlice {
		return false
	}
	m.table.keep(func(r row) bool { return tick < expiry(from) && r.silentSlices(tick) < liveSlices })
	for i := range m.table.rows {
		r := &m.table.rows[i]
		r.born = uint16(tick) - uint16(r.age(tick))
	}
	m.formerLevel, m.untilMeasured, m.table.hadRepeats = 0, 0, false
	return true
}

func (m *metric) series() int {
	if m.sketches != nil {
		return m.sketches.seriesCount()
	}
	return len(m.table.rows)
}

func (m *metric) isEmpty() bool {
	return len(m.table.rows) == 0 && (m.sketches == nil || len(m.sketches.pending) == 0 && m.sketches.series.isEmpty())
}

func (m *metric) isLean() bool { return m.sketches != nil && m.sketches.lean }

func (m *metric) hasLabelSketches() bool { return m.sketches != nil && !m.sketches.lean }

func (m *metric) forgetText() {
	m.describeUntil, m.untilMeasured = m.tick-m.tick%TicksPerSlice+2*TicksPerSlice, 0
	m.table.forgetText()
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
