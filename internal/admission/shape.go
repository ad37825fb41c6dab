package admission

import (
	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/series"
)

const (
	// guessedParts is the least that is reserved for a family whose size doesn't show yet.
	guessedParts = 32
	// maxParts bounds what one scrape of one family may bring in without asking.
	maxParts = 1024

	shapeBytes = 320
	partBytes  = 40
)

// shape is what is known of the parts of one metric's families, within one set of budgets.
type shape struct {
	key uint64
	// parts holds the slice in which each part was last seen.
	parts map[uint64]uint64
	// estimate is the size that a request has shown, or 0. known is true once a whole scrape has been seen.
	estimate int
	known    bool
	// lastWhole is the size of the last family that seemed complete.
	lastWhole int
	// probe is a family whose next scrape will show that the first is complete.
	probe      uint64
	scrapes    scrapes
	unknownFor int // slices

	barriers barriers
	// open has the reservations that hold room, and admittedAt is the newest scrape that made one.
	open       map[*reservation]struct{}
	admittedAt int64
}

// size returns how many parts to reserve room for. A nil shape is an unknown one.
func (s *shape) size() int {
	switch {
	case s == nil:
		return guessedParts
	case s.known:
		return len(s.parts)
	case s.estimate > 0:
		return max(s.estimate, len(s.parts))
	default:
		return min(max(guessedParts, 3*len(s.parts)), maxParts)
	}
}

// isSettled reports whether the size is more than a guess.
func (s *shape) isSettled() bool { return s.size() == len(s.parts) }

// relearn is for when the families no longer have the parts that they had.
func (s *shape) relearn() {
	s.known, s.estimate, s.unknownFor, s.probe, s.scrapes = false, 0, 0, 0, scrapes{seen: s.scrapes.seen}
}

// watch makes a family the probe, unless there is one.
func (s *shape) watch(family uint64, timestamp int64) {
	if s.probe == 0 {
		s.probe, s.scrapes.newest = family, timestamp
	}
}

// traits are the kinds of part that every complete histogram has. They are stored.
type traits uint8

const (
	hasBucket traits = 1 << iota
	hasLastBucket
	hasSum
	hasCount
)

func traitsOf(part series.Part) traits {
	switch {
	case part.Kind == series.Sum:
		return hasSum
	case part.Kind == series.Count:
		return hasCount
	case part.Kind != series.Bucket:
		return 0
	case part.Bound == "+Inf":
		return hasBucket | hasLastBucket
	default:
		return hasBucket
	}
}

// complete reports whether no part is plainly missing from a histogram or summary.
func (t traits) complete() bool {
	return t == hasSum|hasCount || t == hasBucket|hasLastBucket|hasSum|hasCount
}

// scrapes watches the parts of a family for the end of its first scrape.
type scrapes struct {
	newest int64
	later  uint8
	seen   traits
}

// hasEnded takes the timestamp of a sample of the family. One later scrape ends
// the first, unless parts are plainly missing: a shard of the sender may lag.
func (s *scrapes) hasEnded(timestamp int64) bool {
	const lastToWaitFor = 3
	if timestamp > s.newest {
		s.newest = timestamp
		s.later = min(s.later+1, lastToWaitFor)
	}
	return s.later >= lastToWaitFor || s.later > 0 && (s.seen&hasBucket == 0 || s.seen.complete())
}

func (h *histograms) shapeKey(part series.Part, budgetsKey uint64) uint64 {
	return series.Mix(budgetsKey, h.Hasher.Text(part.Family))
}

func (h *histograms) partKey(part series.Part) uint64 {
	return series.Mix(uint64(part.Kind), h.Hasher.Text(part.Bound))
}

// ensureShape returns nil if there is no memory for a new shape.
func (h *histograms) ensureShape(key uint64) *shape {
	s := h.shapes[key]
	if s == nil && h.Series.Take(shapeBytes) {
		s = &shape{key: key, parts: map[uint64]uint64{}, open: map[*reservation]struct{}{}}
		s.barriers.init(key)
		h.shapes[key] = s
	}
	return s
}

// learn notes a part of a family, and returns its shape or nil.
func (h *histograms) learn(f *family) *shape {
	s := h.ensureShape(h.shapeKey(f.part, f.budgetsKey))
	if s == nil {
		return nil
	}
	part, traits := h.partKey(f.part), traitsOf(f.part)
	isNew := h.stampPart(s, part, traits)
	s.watch(f.key(), f.timestamp)
	if isNew && h.clustered {
		h.journal.part(s, part, traits, !f.flowing)
	}
	switch {
	case s.known:
	case f.key() == s.probe && s.scrapes.hasEnded(f.timestamp), f.flowing && s.scrapes.seen.complete():
		h.shapeIsKnown(s, !f.flowing)
	}
	return s
}

// pauseLearning returns a family's shape, which must not pass for known now that parts go unseen.
func (h *histograms) pauseLearning(f *family) *shape {
	s := h.ensureShape(h.shapeKey(f.part, f.budgetsKey))
	if s != nil && !s.isSettled() {
		s.unknownFor, s.probe = 0, 0
	}
	return s
}

// stampPart reports whether the part is new in this slice.
func (h *histograms) stampPart(s *shape, part uint64, traits traits) bool {
	seen, has := s.parts[part]
	if has && seen == h.slice {
		return false
	}
	if !has {
		if len(s.parts) >= maxParts || len(s.parts) >= guessedParts && !h.Series.HasRoom(partBytes) {
			return false
		}
		h.Series.Force(partBytes)
		if s.isSettled() {
			s.relearn()
		}
	}
	s.parts[part] = h.slice
	s.scrapes.seen |= traits
	return true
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
			if h.slice-seen >= idtable.Lifetime {
				delete(s.parts, part)
				h.Series.Give(partBytes)
				s.relearn()
			}
		}
		if len(s.parts) == 0 && idle {
			delete(h.shapes, key)
			h.Series.Give(shapeBytes)
		}
	}
}

// partSeen is a part of a new family in a request.
type partSeen struct {
	shape        *shape
	family, part uint64
	traits       traits
}

// surveyed is what a request has of one shape. A sender spreads a scrape over
// its shards by hash, so a request is a fair sample of the parts.
type surveyed struct {
	// families has what came of each family, and parts in how many families each part came.
	families map[uint64]surveyedFamily
	parts    map[uint64]int
	traits   traits
}

type surveyedFamily struct {
	parts  int
	traits traits
}

// survey sums up what was seen of the shapes that are not settled.
func survey(parts []partSeen) map[*shape]*surveyed {
	all := map[*shape]*surveyed{}
	for _, s := range parts {
		if s.shape.isSettled() {
			continue
		}
		if all[s.shape] == nil {
			all[s.shape] = &surveyed{families: map[uint64]surveyedFamily{}, parts: map[uint64]int{}}
		}
		seen, f := all[s.shape], all[s.shape].families[s.family]
		seen.families[s.family] = surveyedFamily{f.parts + 1, f.traits | s.traits}
		seen.parts[s.part]++
		seen.traits |= s.traits
	}
	return all
}

// estimate sets the sizes that a request shows.
func (h *histograms) estimate(v map[*shape]*surveyed) {
	// Shards leave as many _sum series without siblings as _count series. Many more of those are gauges.
	const many = 8
	alone := map[traits]int{}
	for s, seen := range v {
		if len(s.parts) == 1 {
			alone[seen.traits] += len(seen.families)
		}
	}
	for s, seen := range v {
		switch guess := len(seen.parts) + seen.missedParts(); {
		case len(s.parts) == 1 && seen.traits == hasCount && alone[hasCount] >= many*(1+alone[hasSum]/2):
			s.estimate = 1
		case seen.traits.complete():
			s.estimate = min(max(len(s.parts), guess), maxParts)
		case guess > s.size() && s.estimate == 0 && len(seen.families) > 2:
			s.estimate = min(guess, maxParts)
		}
		h.fit(s)
	}
}

// missedParts is a generous guess at the parts that came in no family: they are few if few came in only one.
func (s *surveyed) missedParts() (missed int) {
	for _, f := range s.families {
		if f.traits.complete() && f.parts >= len(s.parts) {
			return 0
		}
	}
	inFamilies := map[int]int{}
	for _, families := range s.parts {
		inFamilies[families]++
	}
	once, twice := inFamilies[1], inFamilies[2]
	if len(s.families) > 2 {
		missed = once * once / (twice + 1) // twice Chao's estimate of unseen species
	}
	return max(missed, 3*once)
}
