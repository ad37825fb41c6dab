package cardinality

import (
	"math/bits"
	"time"
)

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
	// Up to maxSampledFloods keep floodRows each from the start: as many as still leave most of a flood unread.
	maxSampledFloods, floodRows = 512, 850
	// Floods that go on share rowsPerSecond, about a hundredth of a core, until each has the sureRows that show any value with 2%.
	rowsPerSecond, sureRows = 16_000, 1536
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
	// lastFloods is floods in the last slice. From manySince on they have been too many to be sketched, which is now manyFor.
	lastFloods int
	manySince  time.Time
	manyFor    time.Duration
}

func (b *workBudget) levelNeeded() uint8 {
	return uint8(min(bits.Len(uint(b.refused)/workPerSlice), maxBudgetLevel))
}

// startSlice begins at the level that the last slice needed, since a flood mostly goes on.
func (b *workBudget) startSlice() {
	*b = workBudget{level: b.levelNeeded(), lastFloods: b.floods, manySince: b.manySince}
}

func (b *workBudget) manyFloods() int { return max(b.floods, b.lastFloods) }

func (b *workBudget) noteTime(now func() time.Time) {
	switch {
	case b.manyFloods() <= maxSketchedFloods:
		b.manySince, b.manyFor = time.Time{}, 0
	case b.manySince.IsZero():
		b.manySince = now()
	default:
		b.manyFor = now().Sub(b.manySince)
	}
}

// rowsPerFlood shows among very many floods at first only that the metric grows.
func (b *workBudget) rowsPerFlood() int {
	atFirst := floodRows
	if b.manyFloods() > maxSampledFloods {
		atFirst = minFlood
	}
	return max(atFirst, min(int(b.manyFor.Seconds()*rowsPerSecond)/max(b.manyFloods(), 1), sureRows))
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
	if m.sketches != nil {
		b.fitLevel(m, flood, level)
	}
	if m.isLean() {
		return level
	}
	return min(b.level, uint8(bits.Len(uint(flood/(2*minTopSample)))))
}

// fitLevel thins the sample of a flood as that grows, and makes it denser as the budget does.
func (b *workBudget) fitLevel(m *metric, flood int, highest uint8) {
	rows := b.rowsPerFlood()
	levelFor := func(series int) uint8 { return min(highest, uint8(bits.Len(uint(series/rows)))) }
	if b.manyFor > 0 && m.isLean() && len(m.table.rows) < m.maxRows/2 {
		m.level = min(m.level, levelFor(max(flood, m.sketches.expected)))
		m.lowestLevel = min(m.lowestLevel, m.level)
	}
	m.level = max(m.level, levelFor(flood))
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
