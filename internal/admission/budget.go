package admission

import (
	"math"
	"strings"
	"sync/atomic"

	"github.com/cardguard/cardguard/policy"
)

// budget counts the series, or values, that one limit has admitted for one set of
// `by` values. It belongs to the limit's definition rather than to a generation of
// rules, so it stays full when the maximum is edited or a dry run ends.
type budget struct {
	key        uint64
	rule       string
	definition uint64
	by         []string

	series   int
	reserved int
	// values is nil unless the limit counts values.
	values  map[uint64]heldValue
	barrier barrier
	// refusedAbove is how full the budget was when it last refused, or 0.
	refusedAbove int
	classes      int
}

type heldValue struct {
	classes int
	// since is the timestamp of the sample that won the place.
	since int64
}

func (b *budget) used() int {
	if b.values != nil {
		return len(b.values)
	}
	return b.series
}

func (b *budget) taken() int { return b.used() + b.reserved }

func budgetBytes(by []string) int {
	n := 256
	for _, value := range by {
		n += 24 + len(value)
	}
	return n
}

// charge is a class's place in a budget.
type charge struct {
	budget *budget
	// value is the hash of the label values, in a budget of values.
	value uint64
	// reserves is true in the budgets that histograms reserve room in: live limits on series.
	reserves bool
}

// count follows a change in the series of class c.
func (ch charge) count(c *Class, change int) {
	b := ch.budget
	b.series += change
	if first, last := change > 0 && c.series == 1, c.series == 0; b.values != nil && (first || last) {
		held := b.values[ch.value]
		if held.classes += change; held.classes == 0 {
			delete(b.values, ch.value)
		} else {
			b.values[ch.value] = held
		}
	}
}

// demand is the place that a plan asks for in one budget.
type demand struct {
	*policy.Budget
	tally      *tally
	key, value uint64
	// budget is nil until it admits something.
	budget *budget
}

func (d *demand) countsValues() bool { return d.Rule.Kind == policy.ValueLimit }

func (d *demand) reserves() bool { return !d.countsValues() && !d.Rule.DryRun }

// demandsLocked appends a demand for each budget of a plan.
func (l *Ledger) demandsLocked(dst []demand, plan *policy.Plan) []demand {
	for i := range plan.Budgets {
		b := &plan.Budgets[i]
		d := demand{Budget: b, tally: l.tallyLocked(b.Rule)}
		d.key, d.value = l.hashAll(d.tally.definition, b.By), l.hashAll(0, b.Values)
		if last := d.tally.lastBudget; last != nil && last.key == d.key && last.classes > 0 {
			d.budget = last
		} else {
			d.budget = l.budgets[d.key]
			d.tally.lastBudget = d.budget
		}
		dst = append(dst, d)
	}
	return dst
}

func (l *Ledger) hashAll(key uint64, texts []string) uint64 {
	for _, text := range texts {
		key = mix(key, l.Hasher.Text(text))
	}
	return key
}

// hasRoom reports whether n more series fit, or the demand's value does.
func (d *demand) hasRoom(n int) bool {
	if d.countsValues() {
		n = 1
	}
	if d.budget == nil {
		return n <= d.Max
	}
	if _, held := d.budget.values[d.value]; held {
		return true
	}
	return n == 0 || d.budget.taken()+n <= d.Max
}

// isBarred reports whether the value had no room when other parts of the scrape at timestamp came.
func (d *demand) isBarred(timestamp int64) bool {
	if d.budget == nil || !d.budget.barrier.bars(timestamp) {
		return false
	}
	value, held := d.budget.values[d.value]
	return !held || value.since > timestamp
}

// chargeLocked returns the place that a demand asks for, and makes its budget if need be.
func (l *Ledger) chargeLocked(d *demand) charge {
	if d.budget == nil {
		d.budget = l.ensureBudgetLocked(d.Rule.Name, d.tally.definition, d.By, d.countsValues())
	}
	return charge{budget: d.budget, value: d.value, reserves: d.reserves()}
}

func (l *Ledger) ensureBudgetLocked(rule string, definition uint64, by []string, countsValues bool) *budget {
	key := l.hashAll(definition, by)
	if b := l.budgets[key]; b != nil {
		return b
	}
	b := &budget{key: key, rule: rule, definition: definition, by: make([]string, len(by))}
	for i, value := range by {
		b.by[i] = strings.Clone(value)
	}
	if countsValues {
		b.values = map[uint64]heldValue{}
	}
	b.barrier.init(key)
	l.budgets[key] = b
	l.Series.Force(budgetBytes(by))
	return b
}

// collectBudgetsLocked runs once a slice, and forgets the budgets that hold and bar nothing.
func (l *Ledger) collectBudgetsLocked() {
	for key, b := range l.budgets {
		if idle := b.barrier.lowerIfIdle(); idle && b.classes == 0 {
			delete(l.budgets, key)
			l.Series.Give(budgetBytes(b.by))
		}
	}
}

// noteRoomLocked ends the cached refusals if a budget behind some has gained room.
func (l *Ledger) noteRoomLocked(b *budget) {
	if b.taken() < b.refusedAbove {
		b.refusedAbove = 0
		l.refusalEpoch++
	}
}

// barrier is the newest scrape of which a histogram's part was refused. Room that
// frees up goes only to later scrapes, or it would split a histogram.
type barrier struct {
	key       uint64
	timestamp atomic.Int64
	lastSlice int64
}

func (b *barrier) init(key uint64) {
	b.key = key
	b.timestamp.Store(math.MinInt64)
}

func (b *barrier) bars(timestamp int64) bool { return timestamp <= b.timestamp.Load() }

func (b *barrier) raise(timestamp int64) (raised bool) {
	for old := b.timestamp.Load(); timestamp > old; old = b.timestamp.Load() {
		if b.timestamp.CompareAndSwap(old, timestamp) {
			return true
		}
	}
	return false
}

// raise needs only the read lock. Decide tells the other guards.
func (l *Ledger) raise(batch *Batch, b *barrier, timestamp int64) {
	if b.raise(timestamp) && l.Shared {
		batch.raised = append(batch.raised, b)
	}
}

// lowerIfIdle runs once a slice, so that a timestamp far in the future bars nothing for long.
func (b *barrier) lowerIfIdle() (idle bool) {
	b.timestamp.CompareAndSwap(b.lastSlice, math.MinInt64)
	b.lastSlice = b.timestamp.Load()
	return b.lastSlice == math.MinInt64
}
