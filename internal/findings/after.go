package findings

import (
	"math"
	"slices"

	"github.com/cardguard/cardguard/cardinality"
)

// seriesAfter estimates the live series that the rule doesn't match, and those that it merges the others into.
func (f *finding) seriesAfter(d *diagnosis, before int) (untouched, merged int) {
	touched := d.mayMatch(f.Scope)
	var ended, usual, usualRows, spared int
	for i, isEstablished := range f.established(d) {
		weight, isOld, inScope := d.sample.Series[i].Weight, !d.isYoung(i), touched[i]
		touched[i] = inScope && !isEstablished && (!isOld || !d.hasEnded(i))
		if !touched[i] && d.hasEnded(i) {
			ended += weight
			continue
		}
		if !touched[i] {
			untouched += weight
		}
		if !touched[i] || isOld {
			usual, usualRows = usual+weight, usualRows+1
		}
		if inScope && isEstablished && isOld {
			spared += weight
		}
	}
	if len(f.Labels) > 0 {
		merged = d.seriesWithout(f.Labels, touched) - untouched - ended
	}
	// The history knows the number of the usual series better than a sample of them does.
	if scale := ratio(before, usual); usualRows < usual && math.Abs(scale-1) < 3/math.Sqrt(float64(usualRows)) {
		untouched = int(math.Round(float64(untouched) * scale))
	}
	return max(untouched-min(spared, d.beingReplaced()), 0), merged
}

func (m *member) setAfter(untouched, merged int, tick uint64) {
	m.Untouched, m.After, m.predicted = m.Others+untouched, m.Others+untouched+merged, tick
}

// predictAgain follows the fleet for the members that no diagnosis has looked at for a slice, as when the explosion has levelled off.
func (f *finding) predictAgain(at moment) {
	for metric, m := range f.Members {
		if at.learning || !at.hasTexts || ticksSince(m.predicted, at.tick) < slice {
			continue
		}
		d := at.look(metric)
		f.checkForm(d)
		if m.Shared && f.Team != nil {
			isOwn := d.ofTeams(*f.Team)
			d.sample = subset(d.sample, slices.DeleteFunc(rowsOf(d.selects()), func(i int) bool { return !isOwn(i) }))
		}
		d.trend.births = make(births, min(ticksSince(f.Began, at.tick), cardinality.MaxAge)+1)
		if untouched, merged := f.seriesAfter(d, m.Before-m.Others); len(d.sample.Series) > 0 {
			m.setAfter(untouched, merged, at.tick)
		}
	}
}
