package admission

import (
	"math"
	"math/bits"
)

// A sender spreads a scrape over its shards by hash, so what has come is a fair sample of the
// parts. Two things tell how many are unseen: how often a part repeats from one family to the
// next, and how many of the _sum, _count and +Inf that every histogram has are still missing.
// Both are read with the worst plausible luck, since a guess that is too low can't be taken back.

const (
	// usualParts is the least that is reserved for a family that plainly lacks parts.
	usualParts = 32
	// manyFamilies with nothing but a _count are gauges.
	manyFamilies = 8
)

func withPartsMissing(seen int) int { return min(max(usualParts, 3*seen), maxParts) }

// sizeByRepeats is for the distinct parts of several families, of which some came only once.
func sizeByRepeats(parts, once int, seen traits) int {
	repeated := float64(parts - once)
	size := parts + once + int(3*float64(once*once)/max(1, repeated-2*math.Sqrt(repeated)))
	if seen.lacks() != 0 {
		return max(size, withPartsMissing(parts))
	}
	return size
}

func (s *shape) isOnlyCounts() bool { return s.scrapes.seen == hasCount }

// hasRepeats reports whether enough families have come for their repeats to tell the size.
func (s *shape) hasRepeats() bool { return len(s.families) > 2 || s.once == 0 }

// survey sums up the shapes that have too few families to show their size by themselves.
type survey struct {
	shapes int
	// found and missing count their _sum, _count and +Inf.
	found, missing int
	// shapesWith has the number of shapes with each part. Metrics often share their bounds.
	shapesWith map[uint64]int
	once       int
	seen       traits
	// scattered is true if the parts of one have come in several requests.
	scattered bool
}

func (v *survey) add(s *shape) {
	seen := s.scrapes.seen
	v.shapes, v.seen, v.scattered = v.shapes+1, v.seen|seen, v.scattered || s.scattered
	v.found += bits.OnesCount8(uint8(seen &^ hasBucket))
	v.missing += bits.OnesCount8(uint8(seen.lacks()))
	for part := range s.parts {
		if v.shapesWith[part]++; v.shapesWith[part] == 1 {
			v.once++
		} else if v.shapesWith[part] == 2 {
			v.once--
		}
	}
}

// sizeOf returns a size for one of the survey's shapes.
func (v *survey) sizeOf(s *shape) int {
	found, missing, parts := float64(v.found), float64(v.missing), len(s.parts)
	if v.scattered {
		missing++ // a shard with none of the three may be yet to come
	}
	// A few shapes prove little either way, and most histograms are small.
	least := 1.5 / float64(v.shapes)
	found = max(found-3*math.Sqrt(found*missing/(found+missing)), least)
	size := parts + int(math.Ceil(float64(parts+1)*missing/found))
	if found == least && s.scrapes.seen.lacks() != 0 {
		size = max(size, usualParts)
	}
	if v.shapes > 2 {
		size = min(size, sizeByRepeats(len(v.shapesWith), v.once, v.seen))
	}
	return size
}

// survey lists a shape for the next estimate.
func (h *histograms) survey(s *shape) {
	if !s.surveyed {
		s.surveyed, h.surveyed = true, append(h.surveyed, s)
	}
}

// endWait takes all that has come during a wait for one request. A _count that is still
// without siblings is a gauge, unless it came nearly alone, from a sender that takes one step at a time.
func (h *histograms) endWait(cameWithOthers bool) {
	for _, s := range h.shapes {
		if len(s.open) > 0 && s.isWorthAWait() {
			h.survey(s)
		}
	}
	for _, s := range h.surveyed {
		if s.scattered, s.hadWait = false, true; cameWithOthers && s.isOnlyCounts() {
			s.guess = 1
		}
	}
}

// estimate sets the sizes of the unsettled shapes that a request has shown parts of.
func (h *histograms) estimate() {
	if len(h.surveyed) == 0 {
		return
	}
	v, counts, sums := survey{shapesWith: map[uint64]int{}}, 0, 0
	for _, s := range h.surveyed {
		if s.isOnlyCounts() {
			counts += len(s.families)
			continue
		}
		if s.scrapes.seen == hasSum {
			sums += len(s.families)
		}
		if !s.hasRepeats() {
			v.add(s)
		}
	}
	// Shards leave as many _sum series without siblings as _count series. Many more of those are gauges.
	areGauges := counts >= manyFamilies*(1+sums/2) || v.shapes > 0 && v.missing == 0 && !v.scattered
	for _, s := range h.surveyed {
		before := s.size()
		switch s.surveyed = false; {
		case s.isOnlyCounts() && (areGauges || len(s.families) == manyFamilies || s.guess == 1):
			s.guess = 1
		case s.isOnlyCounts():
			s.guess = usualParts
		case s.inOrder:
			s.guess = maxParts // what has come is no sample of the rest
		case s.hasRepeats():
			s.guess = min(sizeByRepeats(len(s.parts), s.once, s.scrapes.seen), maxParts)
		default:
			s.guess = min(v.sizeOf(s), maxParts)
		}
		if s.hadWait && s.isSettled() {
			h.shapeIsKnown(s, true)
		} else if s.size() != before || s.isSettled() {
			h.fit(s)
		}
	}
	clear(h.surveyed)
	h.surveyed = h.surveyed[:0]
}
