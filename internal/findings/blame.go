package findings

import (
	"cmp"
	"math"
	"slices"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/series"
)

// diagnosis is what a sample says about the growth of one metric.
type diagnosis struct {
	candidate
	at     moment
	sample cardinality.Sample
	// isPart is true if the sample leaves other teams out, which had others series before.
	isPart bool
	others int
	// beside counts the series that it leaves out because they are within another finding's scope.
	beside   int
	suspects []*suspect
	// culprits is empty if no label is to blame.
	culprits []*suspect
	// guilty marks the series of the sample that belong to the explosion.
	guilty []bool
}

// minGained is how many values a label must gain to be blamed.
const minGained = 3

// suspect is a label that gained values.
type suspect struct {
	*cardinality.SampledLabel
	// gained counts the values that came during the run, and lately those of its second half.
	gained, lately int
	// isNew marks the codes of those values.
	isNew []bool
	// share is the part of the run's series that have such a value.
	share float64
}

// keepsGaining is false for a label that has only filled up.
func (s *suspect) keepsGaining() bool { return s.lately*6 >= s.gained }

// isFillingUp is true for a few values that come ever more slowly and look like no ids, as the routes of a new service do.
func (s *suspect) isFillingUp() bool {
	const few, fewNumbers = 500, 16
	if s.gained > few || s.lately*5 >= s.gained*2 {
		return false
	}
	var texts []string
	for code, text := range s.Texts {
		if s.isNew[code] && text != "" {
			texts = append(texts, text)
		}
	}
	return s.gained <= fewNumbers || 2*len(texts) >= s.gained && formsOf(texts) == nil
}

// isFillingUp is true if every culprit is. Their series may be many all the same, one for each target and bucket. Targets are judged apart.
func (d *diagnosis) isFillingUp() bool {
	return len(d.culprits) > 0 && !slices.ContainsFunc(d.culprits, func(s *suspect) bool { return !s.isFillingUp() || d.tellsTargetsApart(s) })
}

// multiplies is true if the label has gained more than a rolling deploy would give it.
func (s *suspect) multiplies() bool { return ratio(s.gained, s.Values-s.gained) >= 1.15 }

func diagnose(c candidate, sample cardinality.Sample, at moment) *diagnosis {
	d := &diagnosis{candidate: c, at: at, sample: sample, guilty: make([]bool, len(sample.Series))}
	d.suspects = d.findSuspects()
	d.blame()
	if d.share(func(i int) bool { return d.guilty[i] }) >= 0.5 {
		return d
	}
	// Most new series have only known values. A label that takes its values from a
	// limited stock is still to blame, if the growth would be gone without it.
	d.culprits = nil
	for _, s := range slices.SortedStableFunc(slices.Values(d.suspects), func(a, b *suspect) int { return b.lately - a.lately }) {
		if s.gained >= minGained && d.seriesWithout([]string{s.Name}, nil) <= d.trend.before+d.trend.added()/5 {
			d.culprits = []*suspect{s}
			break
		}
	}
	for i := range d.guilty {
		d.guilty[i] = d.isYoung(i)
	}
	return d
}

func (d *diagnosis) isYoung(i int) bool { return d.sample.Series[i].Age <= d.trend.onset() }

// share returns the part of the run's series that pass a test.
func (d *diagnosis) share(test func(i int) bool) float64 {
	var passed, all int
	for i, s := range d.sample.Series {
		if d.isYoung(i) {
			if all += s.Weight; test(i) {
				passed += s.Weight
			}
		}
	}
	return ratio(passed, all)
}

// findSuspects returns those of the top-K's candidates that gained values during the run, the likeliest first.
func (d *diagnosis) findSuspects() (suspects []*suspect) {
	for i := range d.sample.Labels {
		l := &d.sample.Labels[i]
		if l.Gains == nil {
			continue
		}
		span := min(d.trend.onset(), len(l.Gains)-1)
		gained, lately := births(l.Gains).sum(0, span), births(l.Gains).sum(0, (span+1)/2)
		s := &suspect{SampledLabel: l, gained: gained, lately: lately}
		if gained == 0 || gained < minGained && !d.tellsTargetsApart(s) {
			continue
		}
		s.isNew = slices.Repeat([]bool{true}, len(l.Terms))
		s.isNew[0] = false
		for i, code := range l.Codes {
			s.isNew[code] = s.isNew[code] && d.isYoung(i)
		}
		// In a sample, an old value of a large label can seem new. No more are than were gained.
		seeming := 0
		for _, isNew := range s.isNew {
			if isNew {
				seeming++
			}
		}
		credible := min(ratio(gained*max(d.trend.onset(), span)/max(span, 1), seeming), 1)
		s.share = credible * d.share(func(i int) bool { return s.isNew[l.Codes[i]] })
		suspects = append(suspects, s)
	}
	// Shares that differ by little say less than the number of values gained.
	rank := func(s *suspect) float64 {
		share := math.Round(s.share * 4)
		if s.multiplies() {
			return 4 + share
		}
		return share
	}
	slices.SortStableFunc(suspects, func(a, b *suspect) int { return cmp.Or(cmp.Compare(rank(b), rank(a)), b.gained-a.gained) })
	return suspects
}

// isTooMany is true if the series that a fix leaves are more than a deploy would explain.
func isTooMany(left, before int) bool {
	return left > minLeakAdded && ratio(left, before) > beyondDeploy
}

// blame picks the likeliest suspect, and then each other one that gains as the
// first does and multiplies, goes with it or accounts for other series. One that
// gains far less is picked only if it multiplies, and a fix needs it.
func (d *diagnosis) blame() {
	for _, s := range d.suspects {
		if s.gained < minGained || s.share < 0.1 || !s.keepsGaining() {
			continue
		}
		hasNew := func(i int) bool { return s.isNew[s.Codes[i]] }
		switch {
		case len(d.culprits) == 0:
		case s.gained*4 < d.culprits[0].gained:
			if !s.multiplies() || !isTooMany(d.seriesWithout(d.labels(), nil), d.trend.before) {
				continue
			}
		case s.multiplies(), s.share >= 0.8*d.culprits[0].share:
		case d.share(func(i int) bool { return hasNew(i) && !d.guilty[i] }) < 0.05:
			continue
		}
		d.culprits = append(d.culprits, s)
		for i := range d.guilty {
			d.guilty[i] = d.guilty[i] || hasNew(i)
		}
	}
	// A deploy brings new targets, and new observations fill new ranges. Neither is blamed if a fix can do without.
	all := d.culprits
	d.culprits = slices.DeleteFunc(slices.Clone(all), func(s *suspect) bool { return s.Name == series.RangeLabel || d.tellsTargetsApart(s) })
	if len(d.culprits) == 0 || len(d.culprits) < len(all) && isTooMany(d.seriesWithout(d.labels(), nil), d.trend.before) {
		d.culprits = all
	}
}

// labels returns the names of the culprits, in order.
func (d *diagnosis) labels() []string {
	names := []string{}
	for _, s := range d.culprits {
		names = append(names, s.Name)
	}
	slices.Sort(names)
	return names
}

// label returns a label of the sample, or nil.
func (d *diagnosis) label(name string) *cardinality.SampledLabel {
	if i := slices.IndexFunc(d.sample.Labels, func(l cardinality.SampledLabel) bool { return l.Name == name }); i >= 0 {
		return &d.sample.Labels[i]
	}
	return nil
}

// seriesWithout estimates the series that are left if labels are dropped from
// those that touched marks, or from all if it is nil.
func (d *diagnosis) seriesWithout(names []string, touched []bool) int {
	var labels []*cardinality.SampledLabel
	for _, name := range names {
		if l := d.label(name); l != nil {
			labels = append(labels, l)
		}
	}
	type group struct{ rows, weight int }
	groups := map[uint32]group{}
	untouched := 0
	for i, s := range d.sample.Series {
		if touched != nil && !touched[i] {
			untouched += s.Weight
			continue
		}
		for _, l := range labels {
			s.Key -= l.Terms[l.Codes[i]]
		}
		groups[s.Key] = group{groups[s.Key].rows + 1, groups[s.Key].weight + s.Weight}
	}
	// Chao's estimate of the groups that a sample missed, from those it met once and twice.
	var once, twice, most int
	for _, g := range groups {
		if most += g.weight; g.rows == 1 && g.weight > 1 {
			once++
		} else if g.rows == 2 {
			twice++
		}
	}
	left := min(len(groups)+once*(once-1)/(2*twice+2), most)
	for _, l := range labels {
		if l.SeriesWithout > 0 && (l.SeriesWithout < left || len(labels) == 1 && untouched == 0) {
			left = l.SeriesWithout
		}
	}
	return untouched + left
}

// examples returns a few of a culprit's new values, the newest last in the sample.
func (d *diagnosis) examples(s *suspect) (values []string) {
	for i, code := range slices.Backward(s.Codes) {
		if text := s.Texts[code]; d.guilty[i] && s.isNew[code] && text != "" && !slices.Contains(values, text) {
			if values = append(values, text); len(values) == maxExamples {
				break
			}
		}
	}
	return values
}
