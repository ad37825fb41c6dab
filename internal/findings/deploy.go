package findings

import "slices"

func (d *diagnosis) hasEnded(i int, tick uint64) bool {
	silent := d.sample.Series[i].Silent
	return silent > 1 || silent == 1 && tick%slice > scrapeGap
}

// isReplacement is true for what a rolling deploy looks like, even one that adds
// some replicas: the old series end, and not many more new ones come, which last.
func (d *diagnosis) isReplacement(tick uint64) bool {
	var young, oldLasting int
	for i, s := range d.sample.Series {
		if d.isYoung(i) {
			young += s.Weight
		} else if !d.hasEnded(i, tick) {
			oldLasting += s.Weight
		}
	}
	return ratio(young, d.trend.before) < 1.5 && ratio(oldLasting, d.trend.before) < 0.9 &&
		d.share(func(i int) bool { return d.hasEnded(i, tick) }) < 0.02
}

// withoutDeploys leaves out the metrics of one cause whose series are being
// replaced, and the new metrics that come with the replacements.
func withoutDeploys(group []*diagnosis, tick uint64) []*diagnosis {
	replaced := 0
	others := slices.DeleteFunc(slices.Clone(group), func(d *diagnosis) bool {
		if d.trend.leaks() || len(d.culprits) == 0 || !d.isReplacement(tick) {
			return false
		}
		replaced = max(replaced, d.culprits[0].gained)
		return true
	})
	return slices.DeleteFunc(others, func(d *diagnosis) bool {
		return replaced > 0 && d.trend.isFresh && ratio(d.culprits[0].gained, replaced) < 1.2
	})
}
