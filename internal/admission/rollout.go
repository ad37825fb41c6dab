package admission

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/cardguard/cardguard/internal/idtable"
)

// In a rollout, the places of an ended target's series pass to new targets.
//
// A series whose last sample is a stale marker joins its target's ending, and keeps
// its entry. Once the target's `up` goes stale too, the ending lends those places.
// A lent place counts as the borrower's, and the old series needs room to come back.

// ending is the stale series of one life of a target.
type ending struct {
	id, job uint64
	// open is true once the target has ended, at the time at. One that sends no `up` ends series by series.
	open bool
	at   int64
	// newAfter is the time after which a target must be born to count as new.
	newAfter       int64
	passes         []uint64
	series, groups int
	loans          map[*budget]*loan
	seenIn         uint64
}

// loan is the places that an ending has in one budget.
type loan struct {
	from         *ending
	budget       *budget
	places, lent int
	noted        bool
}

const endingBytes = 384

// idOrZero is for an ending that may be nil.
func (e *ending) idOrZero() uint64 {
	if e == nil {
		return 0
	}
	return e.id
}

func (e *ending) loanIn(b *budget) *loan {
	if e.loans[b] == nil {
		e.loans[b] = &loan{from: e, budget: b}
	}
	return e.loans[b]
}

// hasLent reports whether a stale series has lost its place in a budget. A histogram
// has as soon as any place is lent, or some of its parts would find none. e may be nil.
func (e *ending) hasLent(b *budget, isPart bool) bool {
	if e == nil || e.loans[b] == nil {
		return false
	}
	l := e.loans[b]
	return l.lent >= l.places || isPart && l.lent > 0
}

func (l *loan) count(change int) {
	b := l.budget
	if l.from.open {
		if change > 0 {
			b.addSurge(-change)
		}
		b.ended += change
		if l.places == 0 {
			l.open()
		}
	}
	l.places += change
	l.setLent(l.lent)
	if l.places == 0 {
		delete(l.from.loans, b)
		if i := slices.Index(b.loans, l); i >= 0 {
			b.loans = slices.Delete(b.loans, i, i+1)
		}
	}
}

// open lists the loan in its budget. The oldest places pass first, as they are the first to expire.
func (l *loan) open() {
	i, _ := slices.BinarySearchFunc(l.budget.loans, l.from.at, func(other *loan, at int64) int { return cmp.Compare(other.from.at, at) })
	l.budget.loans = slices.Insert(l.budget.loans, i, l)
}

func (l *loan) setLent(lent int) {
	lent = max(0, min(lent, l.places))
	l.budget.lent += lent - l.lent
	l.lent = lent
	l.budget.changed()
}

func (e *ending) begin() {
	if e.open {
		return
	}
	e.open = true
	for b, l := range e.loans {
		b.ended += l.places
		b.addSurge(-l.places)
		l.open()
		b.changed()
	}
}

// repay takes back places that were borrowed and then not needed.
func (e *env) repay(b *budget, places int) {
	for _, l := range slices.Backward(b.loans) {
		if n := min(places, l.lent); n > 0 {
			l.setLent(l.lent - n)
			e.journal.noteLoan(l)
			places -= n
		}
	}
}

// borrower is the target of a series that asks for a place.
type borrower struct {
	*target
	// holds is its series and reserved room when it asks, with a sample of the time asksAt. wouldHold is that in a dry run.
	holds, wouldHold int
	asksAt           int64
	slice            uint64
	// returns is true for a series that has lost its place to a new target, and is back.
	returns bool
}

func (t *borrower) recent(passes []uint64) []uint64 {
	for len(passes) > 0 && passes[0]+idtable.Lifetime <= t.slice {
		passes = passes[1:]
	}
	return passes
}

func (t *borrower) sizeFor(d *demand) int {
	if d.Rule.DryRun {
		return t.wouldHold
	}
	return t.holds
}

// isNewTo reports whether it began after the ended target did, and within the last window.
func (t *borrower) isNewTo(e *ending) bool {
	isEnding := !t.hasUp && t.ending != nil
	return t.born > e.newAfter && t.slice < t.bornIn+idtable.Lifetime && !isEnding
}

// mayGrowTo returns the size up to which it may take an ending's places, given that of the
// largest ended target. The rest are for its siblings, since it may be exploding.
func (t *borrower) mayGrowTo(e *ending, largest int) int {
	switch {
	case t.returns:
		return math.MaxInt
	case !t.isNewTo(e):
		return 0
	case t.born > e.at, !t.hasUp:
		return largest * 3 / 2
	case t.isSoonAfter(t.born, e.at):
		return largest * 2 // it has been waiting, and may replace two smaller ones
	case t.job != e.job:
		return 0
	case t.isSoonAfter(e.at, t.asksAt):
		return largest // the replacement may be yet to come
	default:
		return largest * 3 / 2
	}
}

// largestEnded returns the series of the budget's largest ended target.
func (b *budget) largestEnded() (largest int) {
	for _, l := range b.loans {
		largest = max(largest, l.from.series)
	}
	return largest
}

// loans yields those from which it may borrow, first those of its own job.
func (t *borrower) loans(d *demand) iter.Seq[*loan] {
	return func(yield func(*loan) bool) {
		if !t.returns && t.born == longAgo {
			return
		}
		largest := d.budget.largestEnded()
		for _, ownJob := range [...]bool{true, false} {
			for _, l := range d.budget.loans {
				e := l.from
				mayPass := l.lent < l.places && len(t.recent(e.passes)) < d.Rule.Rollouts
				if mayPass && ownJob == (e.job == t.job) && t.sizeFor(d) < t.mayGrowTo(e, largest) && !yield(l) {
					return
				}
			}
		}
	}
}

// canBorrow returns how many of n places it can take over.
func (t *borrower) canBorrow(d *demand, n int) (found int) {
	for l := range t.loans(d) {
		if found += l.places - l.lent; found >= n {
			return n
		}
	}
	return found
}

// borrow passes the places that findRoom found to a new target.
func (s *targets) borrow(t *borrower, d *demand) {
	left := d.borrows
	for l := range t.loans(d) {
		n := min(left, l.places-l.lent)
		l.setLent(l.lent + n)
		s.journal.noteLoan(l)
		if before := t.recent(l.from.passes); len(before) >= len(t.recent(t.passes)) {
			if t.passes = append(slices.Clone(before), s.slice); t.kept {
				s.journal.noteTarget(t.target)
			}
		}
		if left -= n; left == 0 {
			return
		}
	}
}
