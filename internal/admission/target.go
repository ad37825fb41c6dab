package admission

import (
	"math"
	"slices"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

// target is a job and instance, and a pod if its `up` has one. Times are the sender's.
type target struct {
	// address stands for the job and instance alone.
	key, job, address uint64
	// born is its first scrape, notRunning or longAgo. second is the next scrape, or 0.
	born, second       int64
	bornIn, seenIn     uint64 // slices
	hasUp, kept, noted bool
	// size counts the series that limits have admitted, of which dry runs would refuse over. reserved is room for its histograms.
	size, over, reserved int
	// passes has the slices in which its places have passed from one target to another.
	passes []uint64
	ending *ending
	// replicas are those of an HA pair that scrape it. droppedAt is when one stopped, until another is heard from.
	replicas  []replica
	droppedAt int64
}

// replica counts as scraping a target until a time of the tenant's clock.
type replica struct {
	id    uint64
	until float64
}

const (
	// notRunning is for a target that has ended or has yet to be scraped, and longAgo for one whose first scrape was missed.
	notRunning, longAgo = 0, math.MinInt64

	// startupScrapes is how long a new pod may take to show its series, and the old one to end.
	startupScrapes = 8
	// replicaLag is the ticks that a replica has to show that it still scrapes a target which another has dropped.
	replicaLag = 4

	targetBytes = 256
)

// isSoonAfter reports whether few of the target's scrapes lie between two times.
func (t *target) isSoonAfter(from, to int64) bool {
	return t.second == 0 || to-from <= startupScrapes*(t.second-t.born)
}

// isStarting reports whether a scrape is among the target's first, which may fail or lack series.
func (t *target) isStarting(timestamp int64) bool {
	return timestamp == t.born || t.hasUp && t.isSoonAfter(t.born, timestamp)
}

// targets holds the targets that were seen within the window. While no limit has
// rollouts, they are known only from `up` and from stale markers.
type targets struct {
	*env
	byKey map[uint64]*target
	// byAddress has the last target to send an `up` from each job and instance.
	byAddress map[uint64]*target
	// dropped has those that a replica has dropped.
	dropped map[*target]struct{}
	endings map[uint64]*ending
	// up is the term of the metric that tells whether a target is there at all.
	up uint64
}

func newTargets(e *env) targets {
	return targets{
		env: e, byKey: map[uint64]*target{}, byAddress: map[uint64]*target{}, dropped: map[*target]struct{}{},
		endings: map[uint64]*ending{}, up: e.Hasher.Term(series.NameLabel, "up"),
	}
}

// find returns the target of an offered series, or nil if it names none. One that is not known is made in unknown.
func (s *targets) find(o *sample, unknown *target) *target {
	job, instance, pod := o.terms[jobLabel], o.terms[instanceLabel], o.terms[podLabel]
	if instance+pod == 0 {
		return nil
	}
	address := job + instance
	t := s.byKey[address+pod]
	// A pod without an `up` is a label like any other to a target that reports on pods, such as
	// kube-state-metrics. Only once that has ended can it be a new pod at the same address.
	if (t == nil || !t.hasUp) && instance != 0 && pod != 0 && !o.isUp {
		if reporter := s.byAddress[address]; reporter != nil && (reporter.key == address || reporter.born != notRunning || o.stale) {
			return reporter
		}
	}
	if t == nil {
		*unknown = target{key: address + pod, job: job}
		t = unknown
	}
	return t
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
	case t.born != notRunning:
	case t.ending == nil && flowing:
		t.born = longAgo
	case t.ending == nil || timestamp > t.ending.at:
		t.born, t.bornIn = timestamp, s.slice
	}
}

// noteUp takes in a sample of the target's `up`, and reports whether the next is wanted too.
func (s *targets) noteUp(t *target, o *sample, replicaID uint64) (wantsNext bool) {
	if !t.hasUp {
		t.hasUp, t.ending = true, nil
	}
	if t.address == 0 {
		s.setAddress(t, o.terms[jobLabel]+o.terms[instanceLabel])
		s.journal.noteTarget(t)
	} else if !o.stale {
		s.byAddress[t.address] = t
	}
	isRepeat := replicaID == 0 || s.noteReplica(t, replicaID, o)
	if o.stale {
		s.endIfUnscraped(t, o.timestamp)
		return true
	}
	if isRepeat && t.second == 0 && t.born > 0 && o.timestamp > t.born {
		t.second = o.timestamp
		s.journal.noteTarget(t)
	}
	return !isRepeat || t.second == 0 && t.born != longAgo
}

func (s *targets) setAddress(t *target, address uint64) {
	if other := s.byAddress[address]; other != nil && other != t {
		// Its series that came before its `up` were taken for the other's, and may have been refused for that.
		for _, e := range s.endings {
			for b := range e.loans {
				b.changed()
			}
		}
	}
	t.address, s.byAddress[address] = address, t
}

// noteReplica takes in who has sent an `up`. It reports whether that replica has come
// before in this slice, in which case every other has had its turn.
func (s *targets) noteReplica(t *target, id uint64, o *sample) (isRepeat bool) {
	seen := replica{id, float64((s.slice + idtable.ShortLifetime) * window.TicksPerSlice)}
	if isRepeat = slices.Contains(t.replicas, seen); isRepeat && !o.stale && t.droppedAt == 0 {
		return true
	}
	t.replicas = slices.DeleteFunc(t.replicas, func(r replica) bool { return r.id == id || r.until <= s.now })
	s.journal.noteTarget(t)
	if !o.stale {
		const most = 4
		t.replicas, t.droppedAt = append(t.replicas[max(0, len(t.replicas)+1-most):], seen), 0
		return isRepeat
	}
	for i := range t.replicas {
		t.replicas[i].until = s.now + replicaLag
	}
	t.droppedAt, s.dropped[t], s.journal.urgent = o.timestamp, struct{}{}, true
	return isRepeat
}

// endIfUnscraped ends a target whose `up` has gone stale, unless another replica still scrapes it.
func (s *targets) endIfUnscraped(t *target, timestamp int64) {
	if slices.ContainsFunc(t.replicas, func(r replica) bool { return r.until > s.now }) {
		return
	}
	t.replicas, t.droppedAt = nil, 0
	if e := s.endingOf(t, timestamp); e != nil && !e.open {
		s.end(t, e, timestamp)
		t.born, t.second, t.size, t.over, t.passes = notRunning, 0, 0, 0, nil
	}
}

// tick ends the targets that one replica has dropped, and on which the others have stayed silent.
func (s *targets) tick() {
	for t := range s.dropped {
		if t.droppedAt != 0 {
			s.endIfUnscraped(t, t.droppedAt)
		}
		if t.droppedAt == 0 {
			delete(s.dropped, t)
		}
	}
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
			delete(s.dropped, t)
			if delete(s.byKey, key); s.byAddress[t.address] == t {
				delete(s.byAddress, t.address)
			}
			s.Series.Give(targetBytes)
		}
	}
}
