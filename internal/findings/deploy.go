package findings

import "slices"

// isReplacement is true for what a rolling deploy looks like, even one that adds
// some replicas: old series end as new ones come, which last and are not many more.
func (d *diagnosis) isReplacement(tick uint64) bool {
	// Silence is known by the slice, and only once every target has had its turn.
	silent, lag := 1, int(tick%slice)
	if lag <= scrapeGap {
		silent, lag = 2, lag+slice
	}
	hasEnded := func(i int) bool { return d.sample.Series[i].Silent >= silent }
	young, oldEnded := 0, d.trend.before
	for i, s := range d.sample.Series {
		if d.isYoung(i) {
			young += s.Weight
		} else if !hasEnded(i) {
			oldEnded -= s.Weight
		}
	}
	if d.share(hasEnded) >= 0.02 {
		return false
	}
	return d.trend.isLevel || ratio(young-d.trend.births.step(), d.trend.before) < 1.5 &&
		3*oldEnded > d.trend.births.sum(lag+scrapeGap, d.trend.onset())-d.trend.births.step()
}

// step returns the series by which the busiest scrape interval stands out.
func (b births) step() (most int) {
	for age := range b {
		most = max(most, b.sum(age, age+scrapeGap-1))
	}
	return max(most-2*scrapeGap*b.sum(0, len(b))/len(b), 0)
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
