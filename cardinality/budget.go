package cardinality

import "math/bits"

const (
	// workPerSlice is how many refused series a tenant's small metrics take into their
	// tables in a slice, and how many of those of its large ones have their labels read.
	workPerSlice = 1 << 17
	// A small metric with fewer refused series in a slice than this is not what floods.
	minFlood       = 64
	maxBudgetLevel = 10
)

// workBudget bounds the costly work for refused series: table rows, and top values.
// Totals, label values and series without a label see every series regardless.
type workBudget struct {
	// rows and sketched count this slice's refused series of small and of large metrics.
	rows, sketched int
	// formerLevel is the level at which the last slice ended, since a flood mostly goes on.
	formerLevel uint8
}

func (b *workBudget) renew(slicesPassed int) {
	if b.formerLevel = 0; slicesPassed == 1 {
		b.formerLevel = b.level()
	}
	b.rows, b.sketched = 0, 0
}

// level rises by one, and so halves the sample, each time that the series double.
func (b *workBudget) level() uint8 {
	return max(b.formerLevel, uint8(min(bits.Len(uint(b.sketched)/workPerSlice), maxBudgetLevel)))
}

func (b *workBudget) isSpent() bool { return b.level() > 0 }

// spendOnRow notes a new series of a small metric, and reports whether the metric may stay exact.
func (b *workBudget) spendOnRow(m *metric) bool {
	b.rows++
	m.refused++
	return b.rows <= workPerSlice || m.refused < minFlood
}

// spendOnSketches notes a series of a large metric, and returns the level at which to sample it.
func (b *workBudget) spendOnSketches(m *metric) (level uint8) {
	if m.refused++; m.refused <= m.steadilyRefused {
		return 0
	}
	b.sketched++
	if level = b.level(); level > m.level {
		// Every metric keeps enough rows to show that it grows.
		m.level = max(m.level, min(level, uint8(bits.Len(uint(m.refused/minFlood)))))
	}
	return level
}
