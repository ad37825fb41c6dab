package admission

import (
	"math"
	"slices"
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
	// by is nil while it may hold a value that a rewrite now removes.
	by    []string
	bytes int

	series   int
	reserved int
	// values is nil unless the limit counts values.
	values  map[uint64]heldValue
	barrier barrier
	// refusedAt is how full the budget was when it last refused, or 0.
	refusedAt int
	classes   int
}

type heldValue struct {
	classes int
	// barredUpTo is where the barrier stood when the value won its place.
	barredUpTo int64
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
		held, was := b.values[ch.value]
		if !was {
			held.barredUpTo = b.barrier.timestamp.Load()
		}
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

// isBarred reports whether the value had no room when other parts of the offer's scrape came.
func (d *demand) isBarred(o *offer) bool {
	if d.budget == nil {
		return false
	}
	timestamp := o.timestamp()
	if !d.budget.barrier.bars(timestamp) {
		return false
	}
	value, held := d.budget.values[d.value]
	return !held || timestamp <= value.barredUpTo
}

// chargeLocked returns the place that a demand asks for, and makes its budget if need be.
func (l *Ledger) chargeLocked(d *demand) charge {
	if d.budget == nil {
		d.budget = l.newBudgetLocked(d.key, d.Rule.Name, d.tally.definition, d.countsValues())
	}
	l.nameBudgetLocked(d.budget, d.By)
	return charge{budget: d.budget, value: d.value, reserves: d.reserves()}
}

// chargeByNameLocked charges a class of earlier rules to the budgets that its metric's
// name decides, so that new series don't find a new limit empty until the next scrape.
func (l *Ledger) chargeByNameLocked(c *Class) {
	r := &l.lookAhead
	l.planner.PlanByName(c.metric.name, &r.plan)
	r.demands = l.demandsLocked(r.demands[:0], &r.plan)
	for i := range r.demands {
		if d := &r.demands[i]; d.reserves() && !c.isChargedTo(d.budget) && l.Series.HasRoom(budgetBytes(d.By)) {
			// The charge doesn't reserve: an open reservation holds no room in this budget.
			ch := charge{budget: l.chargeLocked(d).budget}
			l.Series.Give(c.bytes())
			c.charges = append(slices.Clip(c.charges), ch)
			l.Series.Force(c.bytes())
			ch.budget.classes++
			ch.budget.series += int(c.series)
		}
	}
}

func (l *Ledger) newBudgetLocked(key uint64, rule string, definition uint64, countsValues bool) *budget {
	b := &budget{key: key, rule: rule, definition: definition, bytes: budgetBytes(nil)}
	if countsValues {
		b.values = map[uint64]heldValue{}
	}
	b.barrier.init(key)
	l.budgets[key] = b
	l.Series.Force(b.bytes)
	return b
}

func (l *Ledger) nameBudgetLocked(b *budget, by []string) {
	if b.by != nil || len(by) == 0 {
		return
	}
	b.by = make([]string, len(by))
	for i, value := range by {
		b.by[i] = strings.Clone(value)
	}
	l.Series.Force(budgetBytes(by) - b.bytes)
	b.bytes = budgetBytes(by)
}

// ForgetValues drops the label values that name budgets, after the rewrites have
// changed. A budget is listed again from the next sample that is charged to it.
func (l *Ledger) ForgetValues() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range l.budgets {
		b.by = nil
	}
	// Series that were planned in the meantime must come by again.
	l.generation++
}

// collectBudgetsLocked runs once a slice, and forgets the budgets that hold and bar nothing.
func (l *Ledger) collectBudgetsLocked() {
	for key, b := range l.budgets {
		if idle := b.barrier.lowerIfIdle(); idle && b.classes == 0 {
			delete(l.budgets, key)
			l.Series.Give(b.bytes)
		}
	}
}

// noteRoomLocked ends the cached refusals if a budget behind some has changed: it
// has room, or holds an output or a value that a refused series would join.
func (l *Ledger) noteRoomLocked(b *budget) {
	if b.refusedAt != 0 && b.taken() != b.refusedAt {
		b.refusedAt = 0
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
