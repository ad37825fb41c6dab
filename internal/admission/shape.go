package admission

import (
	"github.com/cardguard/cardguard/series"
)

const (
	// guessedParts is reserved for a family until a whole scrape of its metric has been seen.
	guessedParts = 64
	// maxParts bounds what one scrape of one family may bring in without asking.
	maxParts = 1024

	shapeBytes = 256
	partBytes  = 40
)

// shape is what is known of the parts of one metric's families, within one set of budgets.
type shape struct {
	// parts holds the slice in which each part was last seen in a new family.
	parts map[uint64]uint64
	known bool
	// probe is a family whose next scrape will show that the first is complete.
	probe      uint64
	scrapes    scrapes
	unknownFor int // slices
	barrier    barrier
	// guessed are the reservations that were made while the shape was not known.
	guessed []*reservation
}

// size returns how many parts to reserve room for. A nil shape is an unknown one.
func (s *shape) size() int {
	switch {
	case s == nil:
		return guessedParts
	case s.known:
		return len(s.parts)
	default:
		return max(guessedParts, 2*len(s.parts))
	}
}

// relearn is for when the families no longer have the parts that they had.
func (s *shape) relearn() {
	s.known, s.unknownFor, s.probe, s.scrapes = false, 0, 0, scrapes{seen: s.scrapes.seen}
}

// watch makes a family the probe, unless there is one.
func (s *shape) watch(family uint64, timestamp int64) {
	if s.probe == 0 {
		s.probe, s.scrapes.newest = family, timestamp
	}
}

// scrapes watches the parts of a family for the end of its first scrape.
type scrapes struct {
	newest int64
	later  uint8
	seen   traits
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

// hasEnded takes the timestamp of a sample of the family. One later scrape ends
// the first, unless parts are plainly missing: a shard of the sender may lag.
func (s *scrapes) hasEnded(timestamp int64) bool {
	const lastToWaitFor = 3
	if timestamp > s.newest {
		s.newest = timestamp
		s.later = min(s.later+1, lastToWaitFor)
	}
	if s.seen&hasBucket != 0 && s.seen != hasBucket|hasLastBucket|hasSum|hasCount {
		return s.later >= lastToWaitFor
	}
	return s.later >= 1
}

func (l *Ledger) shapeKey(part series.Part, salt uint64) uint64 {
	return mix(salt, l.Hasher.Text(part.Family))
}

// learnLocked notes a part of a family that is not flowing, and returns its
// shape, or nil if there is no memory for one.
func (l *Ledger) learnLocked(part series.Part, salt, family uint64, timestamp int64) *shape {
	s := l.ensureShapeLocked(l.shapeKey(part, salt))
	if s == nil {
		return nil
	}
	s.watch(family, timestamp)
	l.addPartLocked(s, part)
	s.watch(family, timestamp) // a new part may have ended the last watch
	if !s.known && family == s.probe && s.scrapes.hasEnded(timestamp) {
		l.shapeIsKnownLocked(s)
	}
	return s
}

func (l *Ledger) ensureShapeLocked(key uint64) *shape {
	s := l.histograms.shapes[key]
	if s == nil && l.Series.HasRoom(shapeBytes+partBytes) {
		l.Series.Force(shapeBytes)
		s = &shape{parts: map[uint64]uint64{}}
		s.barrier.init(key)
		l.histograms.shapes[key] = s
	}
	return s
}

func (l *Ledger) addPartLocked(s *shape, part series.Part) {
	key, traits := mix(uint64(part.Kind), l.Hasher.Text(part.Bound)), traitsOf(part)
	if l.stampPartLocked(s, key, traits) && l.Shared {
		l.journal.part(s, key, traits)
	}
}

// stampPartLocked reports whether the part is news in this slice.
func (l *Ledger) stampPartLocked(s *shape, part uint64, traits traits) bool {
	seen, has := s.parts[part]
	if has && seen == l.slice {
		return false
	}
	if !has {
		if len(s.parts) >= maxParts || len(s.parts) >= guessedParts && !l.Series.HasRoom(partBytes) {
			return false
		}
		l.Series.Force(partBytes)
		if s.known {
			s.relearn()
		}
	}
	s.parts[part] = l.slice
	s.scrapes.seen |= traits
	return true
}

// shapeIsKnownLocked returns the room that was reserved on a guess.
func (l *Ledger) shapeIsKnownLocked(s *shape) {
	if s == nil || s.known {
		return
	}
	s.known = true
	if l.Shared {
		l.journal.shapeKnown(s)
	}
	for _, r := range s.guessed {
		l.returnRoomLocked(r, max(0, len(s.parts)-int(r.parts)))
	}
	s.guessed = nil
}

// ageShapesLocked runs once a slice. It forgets parts that no new family has had for a window.
func (l *Ledger) ageShapesLocked() {
	for key, s := range l.histograms.shapes {
		s.barrier.lowerIfIdle()
		// Where every family lasts one scrape, none ever shows a second.
		if s.unknownFor++; s.unknownFor >= shortLifetime {
			l.shapeIsKnownLocked(s)
		}
		for part, seen := range s.parts {
			if l.slice-seen >= lifetime {
				delete(s.parts, part)
				l.Series.Give(partBytes)
				s.relearn()
			}
		}
		if len(s.parts) == 0 {
			delete(l.histograms.shapes, key)
			l.Series.Give(shapeBytes)
		}
	}
}
