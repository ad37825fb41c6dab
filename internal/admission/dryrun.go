package admission

import "github.com/cardguard/cardguard/series"

// wouldRefuse reports whether a dry run, had it been enforced all along, would now have no room for the series.
func (j *judge) wouldRefuse(o *offer, limit *demand) bool {
	if before := o.placedIn(); before != nil && !before.isOverIn(limit.budget) {
		return false
	}
	// A dry run reserves nothing. Near its maximum, it takes the parts that a request has of a family together.
	if j.batch.partsLeft == nil && o.isPart() && !limit.countsValues() && !limit.findRoom(len(j.batch.Misses), o.borrower) && limit.findRoom(1, o.borrower) {
		j.countParts()
	}
	if limit.findRoom(j.partsLeft(o, limit), o.borrower) {
		return false
	}
	limit.borrows = 0
	return true
}

// partsKey stands for a family in a limit. A Whole batch has only one, though a fold may change its labels.
func (j *judge) partsKey(o *offer, definition uint64) uint64 {
	return definition + bit(!j.batch.Whole, uint64(o.family.id))
}

// countParts counts the places that each family of the batch lacks in each limit.
func (j *judge) countParts() {
	b, o, outputs := j.batch, new(offer), map[series.ID]bool{}
	b.partsLeft = map[uint64]int{}
	for i := range b.Misses {
		if j.begin(o, &b.Misses[i], new(labelTerms)); j.readLabels(o) != nil || !j.plan(o) {
			continue
		}
		if j.findBudgets(o); outputs[o.output] || !o.isPart() && !b.Whole {
			continue
		}
		outputs[o.output] = true
		for _, limit := range o.demands {
			if !j.index.classOf(&j.index.outputs, o.output).group.hasPlaceIn(limit.budget) {
				b.partsLeft[j.partsKey(o, limit.definition)]++
			}
		}
	}
}

// notePlaced follows a series from one group, if any, to another.
func (j *judge) notePlaced(o *offer, from, to *group) {
	for _, ch := range to.charges {
		if !ch.is(chargeOver) && !from.hasPlaceIn(ch.budget) {
			j.batch.partsLeft[j.partsKey(o, ch.budget.definition)]--
		}
	}
}

// partsLeft returns how many places the offer needs in a limit that holds no reservation for it.
func (j *judge) partsLeft(o *offer, limit *demand) int {
	if !j.batch.Whole && !limit.Rule.DryRun {
		return 1
	}
	return max(1, j.batch.partsLeft[j.partsKey(o, limit.definition)])
}
