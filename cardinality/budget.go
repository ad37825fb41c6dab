package cardinality

import "math/bits"

const (
	// workPerSlice is how many refused series a tenant has counted in full detail in a slice.
	workPerSlice   = 1 << 17
	maxBudgetLevel = 10
	// A metric floods from this many refused series in a slice.
	minFlood = 32
	// Up to maxSketchedFloods all keep their label sketches. Among more, updates would
	// mostly miss the CPU's cache, so only those with one part in largeFlood do.
	maxSketchedFloods, largeFlood = 128, 16
	// Adding a row misses it too, so past leanLevel the level of the lean ones rises twice as fast.
	leanLevel = 3
	// Up to maxSampledFloods keep floodRows each: as many as still leave most of a flood unread.
	maxSampledFloods, floodRows = 512, 850
	// minTopSample is the fewest series of a flood from which its top values are told.
	minTopSample = 4096
)

// workBudget bounds the work for a tenant's refused series. Beyond it, only a
// sample of them counts for the top values. If they are also scattered over many
// metrics, those turn lean: their label figures come from their samples.
type workBudget struct {
	// In this slice: the refused series, those outside the largest floods, and the floods.
	refused, scattered, floods int
	// One in 2^level series is in the sample. It rises by one each time that they double.
	level uint8
}

func (b *workBudget) levelNeeded() uint8 {
	return uint8(min(bits.Len(uint(b.refused)/workPerSlice), maxBudgetLevel))
}

// startSlice begins at the level that the last slice needed, since a flood mostly goes on.
func (b *workBudget) startSlice() { *b = workBudget{level: b.levelNeeded()} }

// rowsPerFlood nearly always shows a value with 2%, or among very many floods only that the metric grows.
func (b *workBudget) rowsPerFlood() int {
	if b.floods > maxSampledFloods {
		return minFlood
	}
	return floodRows
}

// spend notes refused series that take work, and returns the level at which to sample them.
func (b *workBudget) spend(m *metric, series int) (level uint8) {
	m.refused += series
	flood := m.refused - m.steadilyRefused
	if flood <= 0 {
		return 0
	}
	series = min(series, flood)
	b.refused += series
	b.level = max(b.level, b.levelNeeded())
	if flood >= minFlood && flood-series < minFlood {
		b.floods++
	}
	if flood*largeFlood < b.refused {
		b.scattered += series
		if b.scattered > workPerSlice && b.floods > maxSketchedFloods && flood >= minFlood && !m.isLean() {
			m.startSampling(true)
		}
	}
	if level = b.level; m.isLean() && level > leanLevel {
		level += level - leanLevel
	}
	if level > m.level && m.sketches != nil {
		m.level = max(m.level, min(level, uint8(bits.Len(uint(flood/b.rowsPerFlood())))))
	}
	if m.isLean() {
		return level
	}
	return min(b.level, uint8(bits.Len(uint(flood/(2*minTopSample)))))
}

// endSlice reports whether a metric flooded in the slice that has just ended. Series
// that keep coming back are no flood, and as many are free of the budget in the next.
func (b *workBudget) endSlice(m *metric) (flooded bool) {
	if m.refused == 0 {
		m.steadilyRefused = 0
		return false
	}
	returned := m.table.weight(func(r row) bool { return r.silentSlices(m.tick) == 1 && r.hasReturned(m.tick) })
	m.steadilyRefused = min(returned, m.refused) * 3 / 2
	flooded, m.refused = b.level > 0 && m.refused > m.steadilyRefused, 0
	return flooded
}
