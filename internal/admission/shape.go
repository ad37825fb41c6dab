package admission

import (
	"slices"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/series"
)

const (
	// maxParts bounds what one scrape of one family may bring in without asking.
	maxParts = 1024

	shapeBytes = 448
	partBytes  = 40
)

// shape is what is known of the parts of one metric's families, within one job and set of budgets.
type shape struct {
	key uint64
	// name and budgetsKey are those of its families.
	name, budgetsKey uint64
	parts            map[uint64]sighting
	// once counts the parts that only one family has had.
	once int
	// families has the first few that were seen.
	families []uint32
	// layouts has the [partSet.sum] of the last few kinds of whole family that lack some of parts.
	layouts []uint64

	// A shape's size is a guess until it is known, when a whole scrape has been seen. guess is 0 before the first estimate.
	guess int
	known bool
	// formerSize is the size that it last seemed to have, before another part came.
	formerSize int
	// scattered is true if its parts have come in several requests, and surveyed while it awaits a guess.
	scattered, surveyed bool
	// hadWait is true once a request has waited for its parts, so that no other need.
	hadWait bool
	// inOrder is true while runs show a sender that goes bucket by bucket, and has yet to come to the end.
	run     run
	inOrder bool
	// probe is a family whose next scrape will show that the first is complete.
	probe      uint64
	scrapes    scrapes
	unknownFor int // slices

	barriers barriers
	// open has the reservations that hold room.
	open map[*reservation]struct{}
}

// sighting is the slice in which a part was last seen, and the only family that has had it, or 0.
type sighting struct{ slice, family uint32 }

// size returns how many parts to reserve room for. A nil shape is an unknown one.
func (s *shape) size() int {
	switch {
	case s == nil:
		return usualParts
	case s.known:
		return len(s.parts)
	case s.guess > 0:
		return max(s.guess, len(s.parts))
	default:
		return withPartsMissing(len(s.parts))
	}
}

// isSettled reports whether no part is thought to be unseen. s may be nil.
func (s *shape) isSettled() bool { return s != nil && s.size() == len(s.parts) }

// isWorthAWait reports whether other shards may be about to show more of it.
func (s *shape) isWorthAWait() bool {
	return !s.known && !s.hadWait && (!s.isOnlyCounts() || len(s.families) < manyFamilies)
}

// relearn is for when the families no longer have the parts that they had.
func (s *shape) relearn() {
	s.known, s.hadWait, s.guess, s.unknownFor, s.probe, s.scrapes = false, false, 0, 0, 0, scrapes{seen: s.scrapes.seen}
}

// traits are the kinds of part that every complete histogram has. They are stored.
type traits uint8

const (
	hasBucket traits = 1 << iota
	hasLastBucket
	hasSum
	hasCount
)

var traitsOf = [...]traits{series.Bucket: hasBucket, series.Sum: hasSum, series.Count: hasCount}

// lacks returns the parts that are plainly missing from a histogram or summary.
func (t traits) lacks() traits {
	if t&hasBucket == 0 {
		t |= hasLastBucket
	}
	return (hasLastBucket | hasSum | hasCount) &^ t
}

// scrapes watches the parts of a family for the end of its first scrape.
type scrapes struct {
	newest int64
	// request is the one that brought newest.
	request uint32
	later   uint8
	seen    traits
}

// hasEnded takes the timestamp of a sample of the family. One later scrape ends
// the first, unless parts are plainly missing: a shard of the sender may lag.
// Scrapes in one request are a backlog, and count as one.
func (s *scrapes) hasEnded(timestamp int64, request uint32) bool {
	const lastToWaitFor = 3
	if timestamp > s.newest {
		s.later = min(s.later+uint8(bit(request != s.request, 1)), lastToWaitFor)
		s.newest, s.request = timestamp, request
	}
	return s.later >= lastToWaitFor || s.later > 0 && (s.seen&hasBucket == 0 || s.seen.lacks() == 0)
}

func (f *family) shapeKey() uint64 { return series.Mix(f.budgetsKey+f.job, f.name) }

// ensureShape returns nil if there is no memory for a new shape.
func (h *histograms) ensureShape(key uint64) *shape {
	s := h.shapes[key]
	if s == nil && h.Series.Take(shapeBytes) {
		s = &shape{key: key, parts: map[uint64]sighting{}, open: map[*reservation]struct{}{}}
		s.barriers.init(key)
		h.shapes[key] = s
	}
	return s
}

// findShape leaves f.shape nil if there is no memory for a new one.
func (h *histograms) findShape(f *family) *shape {
	if f.shape = h.ensureShape(f.shapeKey()); f.shape != nil {
		f.shape.name, f.shape.budgetsKey = f.name, f.budgetsKey
	}
	return f.shape
}

// learn notes a part of a family in its shape.
func (h *histograms) learn(f *family) {
	s := h.findShape(f)
	if s == nil {
		return
	}
	if h.see(s, f.part, f.traits, f.key(), f.timestamp) && h.clustered {
		h.journal.part(s, f)
	}
	if !f.flowing {
		s.noteOrder(f, h.request)
	}
	switch {
	case s.known:
	case f.key() == s.probe && s.scrapes.hasEnded(f.timestamp, h.request):
		h.shapeIsKnown(s, !f.flowing)
	case !s.isSettled() || s.isWorthAWait() || s.inOrder:
		h.survey(s)
	}
}

// run is new families that bring the same part in a row, in one pass over a request.
type run struct {
	part, first, last uint64
	request, families uint32
}

func (s *shape) noteOrder(f *family, request uint32) {
	r, key := &s.run, f.key()
	if f.part != r.part || request != r.request || key == r.first {
		*r = run{part: f.part, first: key, last: key, request: request, families: 1}
	} else if key != r.last {
		r.last, r.families = key, r.families+1
	}
	s.inOrder = f.traits == hasBucket && (s.inOrder || r.families >= manyFamilies)
}

// pauseLearning keeps a family's shape from passing for known now that parts go unseen.
func (h *histograms) pauseLearning(f *family) {
	if s := h.findShape(f); s != nil && !s.isSettled() {
		s.unknownFor, s.probe = 0, 0
	}
}

// see takes in that a family has a part, and reports whether that is news.
func (h *histograms) see(s *shape, part uint64, traits traits, family uint64, timestamp int64) (news bool) {
	before, has := s.parts[part]
	now := sighting{uint32(h.slice), uint32(family) | 1}
	if len(s.families) < manyFamilies && !slices.Contains(s.families, now.family) {
		s.families = append(s.families, now.family)
	}
	switch {
	case !has && (len(s.parts) >= maxParts || len(s.parts) >= usualParts && !h.Series.HasRoom(partBytes)):
		return false
	case !has:
		h.Series.Force(partBytes)
		if s.scattered = s.scattered || s.guess > 0; s.isSettled() {
			s.formerSize = len(s.parts)
			s.relearn()
		}
		s.once++
	case before.family != now.family:
		s.once -= int(min(before.family, 1))
		now.family = 0
	}
	if s.probe == 0 {
		s.probe, s.scrapes.newest, s.scrapes.request = family, timestamp, h.request
	}
	if now != before {
		s.parts[part], s.scrapes.seen = now, s.scrapes.seen|traits
	}
	return now != before
}

func (h *histograms) shapeIsKnown(s *shape, urgent bool) {
	if s != nil && !s.known && len(s.parts) > 0 {
		s.known = true
		if h.clustered {
			h.journal.shapeKnown(s, urgent)
		}
		h.fit(s)
	}
}

// ageShapes runs once a slice. It forgets the parts that no family has had for a window.
func (h *histograms) ageShapes() {
	for key, s := range h.shapes {
		idle := s.barriers.lowerIfIdle()
		// Where every family lasts one scrape, none ever shows a second.
		if s.unknownFor++; s.unknownFor >= idtable.ShortLifetime {
			h.shapeIsKnown(s, false)
		}
		for part, seen := range s.parts {
			if uint32(h.slice)-seen.slice >= idtable.Lifetime {
				delete(s.parts, part)
				h.Series.Give(partBytes)
				s.once -= int(min(seen.family, 1))
				s.relearn()
			}
		}
		if len(s.parts) == 0 && idle {
			delete(h.shapes, key)
			h.Series.Give(shapeBytes)
		}
	}
}
