package admission

import (
	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/pace"
	"github.com/cardguard/cardguard/internal/window"
)

// Advance moves the tenant's clock, in ticks. When a new slice begins, series that
// have been silent for too long give up their places.
func (l *Ledger) Advance(now float64) {
	l.advancing.Lock()
	defer l.advancing.Unlock()
	l.mu.Lock()
	if now <= l.now {
		l.mu.Unlock()
		return
	}
	newTick := uint64(now) > uint64(l.now)
	l.now = now
	if newTick {
		l.advanceTalliesLocked()
		if l.Journal != nil && l.outputs.ids.Len() > 0 {
			l.Journal(clockRecord(now))
		}
	}
	from, to := l.slice, uint64(now)/window.TicksPerSlice
	l.mu.Unlock()

	// Stamps wrap around, so a jump is taken in steps until nothing old is left.
	for slice := from + 1; slice <= to; slice++ {
		if slice > from+lifetime {
			slice = to
		}
		l.beginSlice(slice)
	}
}

// Now returns the tenant's clock.
func (l *Ledger) Now() float64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.now
}

func (l *Ledger) beginSlice(slice uint64) {
	l.mu.Lock()
	l.slice = slice
	l.expireReservationsLocked()
	l.ageShapesLocked()
	l.flushJournalLocked()
	l.mu.Unlock()

	// One shard at a time, so that writes never wait long.
	for shard := range idtable.Shards {
		pace.Yield()
		l.mu.Lock()
		for _, t := range [...]*table{&l.outputs, &l.sources, &l.refusals} {
			t.expire(shard, slice, l.releaseLocked)
		}
		for _, t := range [...]*table{&l.replicas, &l.heirs, &l.histograms.families, &l.histograms.births, &l.histograms.mixed} {
			t.expire(shard, slice, func(entry) {})
		}
		for _, t := range l.dryRuns {
			t.merges.outputs.expire(shard, slice, t.merges.forget)
			t.quantiles.outputs.expire(shard, slice, t.quantiles.forget)
		}
		l.mu.Unlock()
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.refusalEpoch++
	l.collectClassesLocked()
	l.collectBudgetsLocked()
	l.collectMetricsLocked()
}
