package admission

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/series"
)

// In a rollout, the places of an ended target's series pass to new targets.
//
// A series whose last sample is a stale marker joins its target's ending, and keeps
// its entry. Once the target's `up` goes stale too, the ending lends those places.
// A lent place counts as the borrower's, and the old series needs room to come back.

// target is a job and instance, and a pod if its `up` has one. Times are the sender's.
type target struct {
	key, job uint64
	// born is its first scrape, longAgo if that was missed, and 0 after its end. second is the next.
	born, second       int64
	bornIn, seenIn     uint64 // slices
	hasUp, kept, noted bool
	size, sizeAtTop    int // its admitted series, now and when the scrape at topAt began
	topAt              int64
	// passes has the slices in which its places have passed from one target to another.
	passes []uint64
	ending *ending
}

const longAgo = math.MinInt64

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

const targetBytes, endingBytes = 160, 384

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
	slice uint64
	// returns is true for a series that has lost its place to a new target, and is back.
	returns bool
}

func (t *borrower) recent(passes []uint64) []uint64 {
	for len(passes) > 0 && passes[0]+idtable.Lifetime <= t.slice {
		passes = passes[1:]
	}
	return passes
}

// isNewTo keeps an ended target's places from an explosion or churn in one that runs on.
func (t *borrower) isNewTo(e *ending) bool {
	isEnding := !t.hasUp && t.ending != nil
	return t.returns || t.born > e.newAfter && t.slice < t.bornIn+idtable.Lifetime && !isEnding
}

// loans yields those from which it may borrow, first those of its own job.
func (t *borrower) loans(d *demand) iter.Seq[*loan] {
	return func(yield func(*loan) bool) {
		if !t.returns && t.born == longAgo {
			return
		}
		// One that has outgrown all the old ones may be exploding, and must leave their places to its siblings.
		if !t.returns && !slices.ContainsFunc(d.budget.loans, func(l *loan) bool { return 2*t.sizeAtTop < 3*l.from.series }) {
			return
		}
		for _, ownJob := range [...]bool{true, false} {
			for _, l := range d.budget.loans {
				e := l.from
				if l.lent < l.places && ownJob == (e.job == t.job) && t.isNewTo(e) && len(t.recent(e.passes)) < d.Rule.Rollouts && !yield(l) {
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

// targets holds the targets that were seen within the window, while a limit has rollouts.
type targets struct {
	*env
	byKey   map[uint64]*target
	endings map[uint64]*ending
	// up is the term of the metric that tells whether a target is there at all.
	up uint64
}

func newTargets(e *env) targets {
	return targets{env: e, byKey: map[uint64]*target{}, endings: map[uint64]*ending{}, up: e.Hasher.Term(series.NameLabel, "up")}
}

// find returns the target of an offered series, or nil if it names none. One that is not known is made in unknown.
func (s *targets) find(of *terms, isUp bool, unknown *target) *target {
	job, instance, pod := of[jobLabel], of[instanceLabel], of[podLabel]
	if instance+pod == 0 {
		return nil
	}
	// To a target whose `up` has no pod, such as a kubelet, that is a label like any other.
	if pod != 0 && !isUp {
		if t := s.byKey[job+instance]; t != nil && t.hasUp {
			return t
		}
	}
	if t := s.byKey[job+instance+pod]; t != nil {
		return t
	}
	*unknown = target{key: job + instance + pod, job: job}
	return unknown
}

// keep remembers a target for a window more. It returns nil if there is no memory for a new one.
func (s *targets) keep(t *target) *target {
	if !t.kept {
		if !s.Series.HasSpareRoom(targetBytes) {
			return nil
		}
		s.Series.Force(targetBytes)
		t = new(*t)
		t.kept, s.byKey[t.key] = true, t
	} else if t.seenIn == s.slice {
		return t
	}
	t.seenIn = s.slice
	s.journal.noteTarget(t)
	return t
}

// noteSample takes in a live sample of a series that is new, or flowing.
func (s *targets) noteSample(t *target, timestamp int64, flowing bool) {
	switch {
	case t.born == 0 && t.ending == nil && flowing:
		t.born = longAgo
	case t.born == 0 && (t.ending == nil || timestamp > t.ending.at):
		t.born, t.bornIn, t.topAt = timestamp, s.slice, timestamp
	case t.born != 0 && t.born != longAgo && timestamp > t.topAt:
		t.topAt, t.sizeAtTop = timestamp, t.size
	}
}

// noteUp takes in a sample of the target's `up`, and reports whether the next is wanted too.
func (s *targets) noteUp(t *target, timestamp int64, stale bool) (wantsNext bool) {
	if !t.hasUp {
		t.hasUp, t.ending = true, nil
		s.journal.noteTarget(t)
	}
	if stale {
		if e := s.endingOf(t, timestamp); e != nil && !e.open {
			s.end(t, e, timestamp)
			t.born, t.second, t.size, t.sizeAtTop, t.passes = 0, 0, 0, 0, nil
		}
		return true
	}
	if t.second == 0 && t.born > 0 && timestamp > t.born {
		t.second = timestamp
		s.journal.noteTarget(t)
	}
	return t.second == 0 && t.born != longAgo
}

// endingOf returns the ending that a stale marker belongs to, or nil if there is no memory for one.
func (s *targets) endingOf(t *target, timestamp int64) *ending {
	if e := t.ending; e != nil && (!e.open || timestamp <= e.at) {
		return s.ending(e.id)
	}
	if !s.Series.HasRoom(endingBytes) {
		return nil
	}
	// Every guard of a cluster arrives at the same id.
	id, former := series.Mix(t.key, bit(t.hasUp, 1)), t.ending
	if former != nil {
		id = series.Mix(former.id, 1)
	}
	t.ending = s.ending(id)
	if !t.hasUp {
		s.end(t, t.ending, math.MaxInt64)
	} else if former != nil && t.second == 0 && t.size == 0 {
		// It was not back: one replica of an HA pair has scraped it once more than the other.
		t.born, t.passes = former.newAfter, former.passes
	}
	s.journal.noteTarget(t)
	return t.ending
}

func (s *targets) ending(id uint64) *ending {
	e := s.endings[id]
	if e == nil {
		e = &ending{id: id, loans: map[*budget]*loan{}}
		s.endings[id] = e
		s.Series.Force(endingBytes)
	}
	e.seenIn = s.slice
	return e
}

// end opens an ending. Targets that began in the same round of scrapes as t are not new to it.
func (s *targets) end(t *target, e *ending, timestamp int64) {
	e.job, e.at, e.newAfter, e.passes = t.job, timestamp, t.born, t.passes
	if t.second != 0 {
		e.newAfter += (t.second - t.born) / 2
	}
	e.begin()
	s.journal.ending(e)
	s.journal.noteTarget(t)
}

// borrow passes the places that hasRoom found to a new target.
func (s *targets) borrow(t *borrower, d *demand) {
	left := d.borrows
	for l := range t.loans(d) {
		n := min(left, l.places-l.lent)
		l.setLent(l.lent + n)
		s.journal.noteLoan(l)
		if before := t.recent(l.from.passes); len(before) >= len(t.recent(t.passes)) {
			t.passes = append(slices.Clone(before), s.slice)
		}
		if left -= n; left == 0 {
			return
		}
	}
}

// collect runs once a slice.
func (s *targets) collect() {
	for id, e := range s.endings {
		if e.groups == 0 && s.slice >= e.seenIn+idtable.Lifetime {
			delete(s.endings, id)
			s.Series.Give(endingBytes)
		}
	}
	for key, t := range s.byKey {
		if t.ending != nil && s.endings[t.ending.id] != t.ending {
			t.ending = nil
		}
		if s.slice >= t.seenIn+idtable.Lifetime {
			delete(s.byKey, key)
			s.Series.Give(targetBytes)
		}
	}
}
