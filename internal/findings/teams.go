package findings

import (
	"maps"
	"slices"

	"github.com/cardguard/cardguard/cardinality"
)

// valueAt returns the value that a series of the sample has, or "" if it lacks the
// label. It is not ok if the text is hidden or was not kept.
func valueAt(l *cardinality.SampledLabel, i int) (text string, ok bool) {
	if l == nil || l.Codes[i] == 0 {
		return "", true
	}
	return l.Texts[l.Codes[i]], isUsable(l.Texts[l.Codes[i]])
}

// withTeamsLocked gives a sample the names of the findings' teams. It lacks one after a
// reload, and if a rewrite drops all of that team's series.
func (d *Detector) withTeamsLocked(s cardinality.Sample) cardinality.Sample {
	if l := (&diagnosis{sample: s}).label(d.opts.TeamLabel); l != nil {
		for _, f := range d.Open {
			if code := slices.Index(l.Terms, f.TeamTerm); code > 0 && f.Team != nil {
				l.Texts[code] = *f.Team
			}
		}
	}
	return s
}

// ofTeams returns a test for the series that belong to one of some teams.
func (d *diagnosis) ofTeams(teams ...string) func(i int) bool {
	l := d.label(d.at.teamLabel)
	return func(i int) bool {
		team, ok := valueAt(l, i)
		return ok && slices.Contains(teams, team)
	}
}

// guiltyTeams returns the teams that each have a tenth of an explosion's series. It
// returns nil if those have less than half, or if it is the teams that multiply.
func guiltyTeams(group ...*diagnosis) []string {
	byTeam, all, theirs := map[string]int{}, 0, 0
	for _, d := range group {
		if slices.Contains(d.labels(), d.at.teamLabel) {
			return nil
		}
		l := d.label(d.at.teamLabel)
		for i, s := range d.sample.Series {
			if team, ok := valueAt(l, i); d.guilty[i] {
				if all += s.Weight; ok {
					byTeam[team] += s.Weight
				}
			}
		}
	}
	maps.DeleteFunc(byTeam, func(_ string, n int) bool { return n*10 < all })
	for _, n := range byTeam {
		theirs += n
	}
	if theirs*2 < all {
		return nil
	}
	return slices.Sorted(maps.Keys(byTeam))
}

// part diagnoses the series that pass a test as if they were a metric. It returns nil if they are not being born.
func (d *diagnosis) part(test func(i int) bool) *diagnosis {
	var rows []int
	var othersOld, othersYoung int
	g := cardinality.Growth{Metric: d.metric, Births: make([]int, cardinality.MaxAge+1)}
	for i, s := range d.sample.Series {
		switch {
		case test(i):
			rows, g.Series, g.Age = append(rows, i), g.Series+s.Weight, max(g.Age, s.Age)
			g.Births[s.Age] += s.Weight
		case d.isYoung(i):
			othersYoung += s.Weight
		default:
			othersOld += s.Weight
		}
	}
	if len(rows) == len(d.sample.Series) {
		return d
	}
	// The metric's history tells of the part only while the rest stands still.
	var past curve
	if othersYoung*10 < d.trend.added() {
		past = d.past.without(othersOld + othersYoung)
	}
	tr, grows := trendOf(g, past, d.at.tick, d.at.oldest)
	if tr.births == nil {
		return nil
	}
	part := diagnose(candidate{metric: d.metric, trend: tr, past: past, grows: grows}, subset(d.sample, rows), d.at)
	part.isPart, part.others, part.beside = true, d.others+othersOld, d.beside
	return part
}

// subset returns some series of a sample, with the figures of their labels.
func subset(s cardinality.Sample, rows []int) (part cardinality.Sample) {
	for _, i := range rows {
		part.Series = append(part.Series, s.Series[i])
	}
	for _, whole := range s.Labels {
		l := whole
		l.Codes, l.Gains, l.Values, l.SeriesWithout = make([]uint16, len(rows)), make([]int, window+slice), 0, 0
		type value struct{ rows, age, weight int }
		values := make([]value, len(l.Terms))
		for n, i := range rows {
			l.Codes[n] = whole.Codes[i]
			v := &values[l.Codes[n]]
			*v = value{v.rows + 1, max(v.age, s.Series[i].Age), s.Series[i].Weight}
		}
		for _, v := range values[1:] {
			// A value that was met once stands for as many as its series does.
			if v.rows > 1 {
				v.weight = 1
			}
			if l.Values += v.weight; v.age < len(l.Gains) {
				l.Gains[v.age] += v.weight
			}
		}
		if l.Values > 0 {
			part.Labels = append(part.Labels, l)
		}
	}
	return part
}
