package admission

import (
	"github.com/cardguard/cardguard/internal/rulestats"
	"github.com/cardguard/cardguard/policy"
)

// budget counts the places that one limit has given out for one set of `by` values.
// A place is a series or, in a value limit, a value. The budget belongs to the limit's
// definition, so it stays full when the maximum is edited or a dry run ends.
type budget struct {
	key, definition uint64
	// by is nil while it may hold a value that a rewrite now removes.
	by     []string
	bytes  int
	groups int
	// limit and max are as of the last plan that asked for a place in it.
	limit *policy.Rule
	max   int

	// series counts all that have a place, and overSeries those that a dry run would have refused.
	series, overSeries int
	// values is nil unless the limit counts values.
	values map[uint64]heldValue
	// Of the places, a dry run would have refused over. Ended targets have left ended,
	// and lent of those have passed to new targets, as loans says in detail.
	over, ended, lent int
	loans             []*loan
	// reserved is room for the parts of histograms that have yet to arrive.
	reserved int
	// guessed is true if some of that may be for histograms of unknown size.
	guessed bool
	peak    int
	// firstAt is the scrape that opened it. surge is the places that later targets took at their first
	// scrapes, less those of ended targets. It returns to 0 after a whole slice without a change.
	firstAt        int64
	surge          int
	surging, noted bool

	// version rises at the first change after a refusal, and so ends the cached ones.
	version  uint32
	refusing bool
	// alsoEnds, unless nil, has refusals that end with these.
	alsoEnds *budget
	barriers barriers
	refused  *rulestats.Dropped
	// isTwin is true if refused has the series that live limits refuse, and that would ask here.
	isTwin bool
}

// heldValue counts the series that have one value.
type heldValue struct {
	series, over, stale int32
	// ending is that of the last series to go stale.
	ending *ending
	// barredUpTo is where the barrier stood when the value won its place.
	barredUpTo int64
}

// lender returns the ending to which the value's place belongs, once all its series are stale.
func (v heldValue) lender() *ending {
	if v.stale == v.series {
		return v.ending
	}
	return nil
}

// charge is a group's place in a budget.
type charge struct {
	budget *budget
	// value is the hash of the label values, in a budget of values.
	value uint64
	flags chargeFlags
}

// chargeFlags are stored.
type chargeFlags uint8

const (
	chargeOfValue chargeFlags = 1 << iota
	// chargeReserves is for the budgets that histograms reserve room in: live limits on series.
	chargeReserves
	// chargeLends is for a limit with rollouts.
	chargeLends
	// chargeOver is for a place that a dry run would have refused.
	chargeOver
	// chargeUncounted is for the budgets that count flowing series which a new limit has yet to see.
	chargeUncounted
	// chargeOfTwin is for the budgets that work out the total of all dry runs.
	chargeOfTwin
)

func (ch charge) is(flag chargeFlags) bool { return ch.flags&flag != 0 }

func (b *budget) places() int {
	if b.values != nil {
		return len(b.values)
	}
	return b.series
}

// holdsGuess reports whether the budget, which may be nil, may get room back once the size of a histogram shows.
func (b *budget) holdsGuess() bool { return b != nil && b.guessed }

// used counts the places of series that may still flow.
func (b *budget) used() int { return b.places() - b.ended }

// starting counts the places in use that a rollout may be about to give back.
func (b *budget) starting() int { return max(0, min(b.surge, b.used())) }

func (b *budget) addSurge(places int) { b.surge, b.surging = b.surge+places, true }

// taken counts the places that an established target can't have.
func (b *budget) taken(limit *policy.Rule) int {
	if limit.DryRun {
		return b.places() - b.lent - b.over
	}
	return b.places() - b.lent + b.reserved
}

// count follows a change in the number of series that have a charge, and are stale if e is not nil.
func (b *budget) count(ch charge, e *ending, change int) {
	if !ch.is(chargeLends) {
		e = nil
	}
	if ch.is(chargeOver) {
		b.overSeries += change
	}
	b.series += change
	if b.values == nil {
		b.countPlaces(ch.is(chargeOver), e, change)
	} else {
		b.countValue(ch, e, int32(change))
	}
	if !ch.is(chargeOver) {
		b.changed()
	}
}

func (b *budget) countPlaces(over bool, lender *ending, change int) {
	if over {
		b.over += change
	} else if lender != nil {
		lender.loanIn(b).count(change)
	}
}

func (b *budget) countValue(ch charge, e *ending, change int32) {
	was := b.values[ch.value]
	v := was
	v.series += change
	if was.series == 0 {
		v.barredUpTo = b.barriers.all.timestamp.Load()
	}
	if ch.is(chargeOver) {
		v.over += change
	}
	if e != nil {
		v.stale += change
		if change > 0 {
			v.ending = e
		}
	}
	if v.series == 0 {
		delete(b.values, ch.value)
	} else {
		b.values[ch.value] = v
		b.countPlaces(v.over == v.series, v.lender(), 1)
	}
	if was.series > 0 {
		b.countPlaces(was.over == was.series, was.lender(), -1)
	}
}

// changed ends the cached refusals: there may be room, or an output or value for them to join.
func (b *budget) changed() {
	// What a dry run would refuse has an entry and is costly to judge again, so that waits for room.
	if !b.refusing || b.limit != nil && b.limit.DryRun && b.used()-b.over >= b.max {
		return
	}
	b.refusing = false
	if b.version++; b.alsoEnds != nil {
		b.alsoEnds.changed()
	}
}

// refusingIn returns the budget whose version ends what dry runs would refuse of a group, or nil.
func (s *budgets) refusingIn(g *group) (refusing *budget) {
	for _, ch := range g.charges {
		if !ch.is(chargeOver) {
			continue
		}
		if ch.budget.refusing = true; refusing == nil {
			refusing = ch.budget
		} else {
			refusing.alsoEnds, ch.budget.alsoEnds, refusing = s.several, s.several, s.several
			s.several.refusing = true
		}
	}
	return refusing
}

// demand is the place that a plan asks for in one budget.
type demand struct {
	policy.Budget
	definition, key, value uint64
	// budget is nil until it admits or refuses something.
	budget *budget
	// uncounted is how many flowing series may belong to it, of those that have yet to come by after a new limit or a join.
	uncounted int
	// borrows is how many of the places are to come from ended targets.
	borrows int
}

func (d *demand) countsValues() bool { return d.Rule.Kind == policy.ValueLimit }

func (d *demand) reserves() bool { return !d.countsValues() && !d.Rule.DryRun }

func (d *demand) flags() chargeFlags {
	return chargeFlags(bit(d.countsValues(), uint64(chargeOfValue)) | bit(d.reserves(), uint64(chargeReserves)) | bit(d.Rule.Rollouts > 0, uint64(chargeLends)))
}

// holdsValue reports whether the value has a place that no other has taken over.
func (d *demand) holdsValue() bool {
	if d.budget == nil {
		return false
	}
	v, held := d.budget.values[d.value]
	return held && (v.over < v.series || !d.Rule.DryRun) && !v.lender().hasLent(d.budget, false)
}

// findRoom reports whether n more series fit, or the demand's value does. It sets d.borrows
// to the places among them that t, which may be nil, would take over from ended targets.
func (d *demand) findRoom(n int, t *borrower) bool {
	d.borrows = 0
	if n == 0 || d.countsValues() && d.holdsValue() {
		return true
	}
	if d.countsValues() {
		n = 1
	}
	b, need := d.budget, n+d.uncounted
	if b == nil {
		return need <= d.Max
	}
	// A target that has outgrown the ended ones uses up the free room first.
	if t != nil && !t.returns && b.taken(d.Rule)+need <= d.Max && t.sizeFor(d) >= b.largestEnded() {
		return true
	}
	// A budget above its maximum passes nothing on, so that a rollout brings it down.
	if spare := b.ended - b.lent; spare > 0 && t != nil && b.taken(d.Rule)-spare+need <= d.Max {
		d.borrows = t.canBorrow(d, n)
	}
	return d.borrows == n || b.taken(d.Rule)-d.borrows+need <= d.Max
}

// budgets holds all budgets of a tenant.
type budgets struct {
	*env
	byKey map[uint64]*budget
	// countingUntil has, for the definition of each new limit, the time by which every flowing series has come by.
	countingUntil map[uint64]float64
	// inherited has, by budget, the places of series that have yet to come by after a join. They count until inheritedUntil.
	inherited      map[uint64]int
	inheritedUntil float64
	// several stands for all budgets, to a series for which more than one dry run has no room.
	several *budget
}

// The keys of budgets that belong to no limit.
const severalKey, noLimitKey = 1, 2

func newBudgets(e *env) budgets {
	return budgets{env: e, byKey: map[uint64]*budget{}, countingUntil: map[uint64]float64{}, inherited: map[uint64]int{}, several: &budget{key: severalKey}}
}

func budgetBytes(by []string) int { return 288 + textBytes(by) }

// demands appends a demand for each budget of a plan.
func (s *budgets) demands(dst []demand, plan *policy.Plan, stats *rulestats.Stats) []demand {
	for i := range plan.Budgets {
		b := &plan.Budgets[i]
		d := demand{Budget: *b, definition: stats.Of(b.Rule).Definition, value: s.Hasher.Chain(0, b.Values)}
		d.key = s.Hasher.Chain(d.definition, b.By)
		d.budget = s.byKey[d.key]
		if len(s.countingUntil) > 0 {
			d.uncounted = s.uncounted(&d)
		}
		if s.now < s.inheritedUntil {
			d.uncounted += s.inherited[d.key] + s.inherited[^d.definition]
		}
		dst = append(dst, d)
	}
	return dst
}

// open returns the budget of a demand, and makes it if need be.
func (s *budgets) open(d *demand) *budget {
	if d.budget == nil {
		d.budget = s.ensure(d.key, d.definition, d.countsValues())
	}
	d.budget.limit, d.budget.max = d.Rule, d.Max
	s.name(d.budget, d.By)
	return d.budget
}

func (s *budgets) ensure(key, definition uint64, countsValues bool) *budget {
	b := s.byKey[key]
	if b == nil {
		b = &budget{key: key, definition: definition, bytes: budgetBytes(nil)}
		if countsValues {
			b.values = map[uint64]heldValue{}
		}
		b.barriers.init(key)
		s.byKey[key] = b
		s.Series.Force(b.bytes)
	}
	return b
}

func (s *budgets) name(b *budget, by []string) {
	if b.by == nil && len(by) > 0 {
		s.Series.Force(budgetBytes(by) - b.bytes)
		b.by, b.bytes = cloneTexts(by), budgetBytes(by)
	}
}

// resetRefusedSamples keeps what a dry run would have refused apart from what its limit does refuse.
func (s *budgets) resetRefusedSamples(old, limits []*policy.Rule) {
	wasDryRun, switched := map[uint64]bool{}, map[uint64]bool{}
	for _, limit := range old {
		wasDryRun[rulestats.Definition(s.Hasher, limit)] = limit.DryRun
	}
	for _, limit := range limits {
		if definition := rulestats.Definition(s.Hasher, limit); wasDryRun[definition] != limit.DryRun {
			switched[definition] = true
		}
	}
	if len(switched) == 0 {
		return
	}
	for _, b := range s.byKey {
		if switched[b.definition] {
			b.refused.ResetSamples()
		}
	}
}

// collect runs once a slice, and forgets the budgets that hold, refuse and bar nothing.
func (s *budgets) collect() {
	for key, b := range s.byKey {
		if !b.surging {
			b.surge = 0
		}
		b.surging = false
		if b.refused != nil {
			b.refused.Advance()
		}
		if idle := b.barriers.lowerIfIdle(); idle && b.groups == 0 && !b.refused.Recent() {
			delete(s.byKey, key)
			s.Series.Give(b.bytes)
			b.changed()
			if b.refused != nil {
				b.refused.Close()
			}
		}
	}
	if s.now >= s.inheritedUntil && len(s.inherited) > 0 {
		s.inherited = map[uint64]int{}
	}
	for definition, until := range s.countingUntil {
		if s.now >= until {
			delete(s.countingUntil, definition)
		}
	}
}

// refusals returns the budget's count of them, or nil if there is no memory for one.
func (b *budget) refusals(stats *rulestats.Stats) *rulestats.Dropped {
	if b.refused == nil {
		b.refused = stats.NewDropped()
	}
	return b.refused
}
