package admission

import (
	"math"
	"slices"
)

// The histograms of one metric may have different buckets. Their shape has the parts of all, so
// reserving by it holds too much. But a family that shows +Inf, _sum and _count may still have parts
// in another shard. It is sized by its own only if others show just the same, too many for chance.

// partSet is the parts that a family has shown.
type partSet struct {
	shape *shape
	// sum is that of their terms.
	sum    uint64
	size   int
	traits traits
}

func (r *reservation) partSet() partSet { return partSet{r.shape, r.sum, int(r.parts), r.scrapes.seen} }

// isWhole reports whether shards could hardly have left this set, which has those three, to so many of a shape's families.
func (p partSet) isWhole(same, families int) bool {
	const logOfOneInAMillion = -13.8
	others := same - 1
	if slices.Contains(p.shape.layouts, p.sum) {
		others += 2 // at least so many have shown it before
	}
	return logChoose(families, same)-float64(others)*logChoose(len(p.shape.parts), p.size) < logOfOneInAMillion
}

// logChoose returns the logarithm of the number of ways to choose k of n.
func logChoose(n, k int) (log float64) {
	for i := range min(k, n-k) {
		log += math.Log(float64(n-i) / float64(i+1))
	}
	return log
}

// putOff notes a part of a new family, whose verdict waits for the rest of the request.
func (h *histograms) putOff(f *family) {
	if h.undecided == nil {
		h.undecided = map[uint64]partSet{}
	}
	p := h.undecided[f.key()]
	h.undecided[f.key()] = partSet{f.shape, p.sum + f.part, p.size + 1, p.traits | f.traits}
}

// compare lists a family that may have shown all its parts: in this request, or by beginning another scrape.
func (h *histograms) compare(r *reservation) {
	if !r.compared && r.shape != nil {
		r.compared, h.compared = true, append(h.compared, r)
	}
}

// findWhole follows a pass over a request. It gives back the room that whole families
// don't need, and keeps among the undecided ones only those that are whole.
func (h *histograms) findWhole() {
	if len(h.undecided)+len(h.compared) == 0 {
		return
	}
	families, same := map[*shape]int{}, map[partSet]int{}
	count := func(p partSet) {
		if families[p.shape]++; p.traits.lacks() == 0 {
			same[p]++
		}
	}
	for _, p := range h.undecided {
		count(p)
	}
	for _, r := range h.compared {
		if r.compared = false; r.left > 0 {
			count(r.partSet())
		}
	}
	isWhole := map[partSet]bool{}
	for p, n := range same {
		const most = 8
		s := p.shape
		if isWhole[p] = p.isWhole(n, families[s]); isWhole[p] && !slices.Contains(s.layouts, p.sum) {
			s.layouts = append(s.layouts[max(0, len(s.layouts)+1-most):], p.sum)
		}
	}
	for key, p := range h.undecided {
		if !isWhole[p] {
			delete(h.undecided, key)
		}
	}
	for _, r := range h.compared {
		if r.left > 0 && isWhole[r.partSet()] {
			h.close(r.family)
			r.shape = nil // so that other guards close it too
		}
	}
	clear(h.compared)
	h.compared = h.compared[:0]
}
