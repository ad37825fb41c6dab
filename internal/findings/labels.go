package findings

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/series"
)

const (
	// A metric is diagnosed again after this many ticks.
	recheckEvery = 5
	// One step looks at samples of about this many series, so that it stays short
	// when every metric explodes. The other metrics have their turn at the next.
	seriesPerStep = 200_000
)

// candidate is a metric that may be exploding.
type candidate struct {
	metric string
	trend  trend
	past   curve
	// grows is false for a member of a finding that is only kept up to date.
	grows bool
	// checked is the tick of its last diagnosis, or 0.
	checked uint64
	// isMember is true if it belongs to an open finding.
	isMember bool
}

func (c *candidate) isRipe() bool { return c.trend.hasDoubled() || c.trend.leaks() }

// survey goes through the metrics that gained series lately. It notes the growth
// of the open findings, and reports whether there are new names.
func (d *Detector) survey(t *cardinality.Tracker, at moment) (candidates []candidate, newNames bool) {
	recent := map[*finding]births{}
	// Growth that begins now can't matter before it has gone on for this long.
	d.surveyDue = at.tick + patience
	for g := range t.Growing(longestGap) {
		d.surveyDue = 0
		newNames = newNames || g.Metric == cardinality.Unlisted || g.Age <= min(longestGap, at.oldest)
		if g.Metric == cardinality.Unlisted {
			continue
		}
		c := candidate{metric: g.Metric, past: d.History[g.Metric], checked: d.passedOver[g.Metric]}
		for _, f := range d.Open {
			m := f.Members[g.Metric]
			if m != nil {
				c.isMember, c.checked = true, max(c.checked, m.Checked)
			}
			// The rule gathers a flood of names under one, which must not pass for its end.
			gathers := f.Names != nil && (g.Renamed && strings.HasPrefix(g.Metric, f.Names.newName()) ||
				f.Names.Hidden && slices.Contains(f.Names.Metrics, g.Metric))
			if m != nil && !m.Acquitted && !m.Shared || gathers {
				recent[f] = recent[f].plus(g.Births[:min(len(g.Births), longestGap+1)])
			}
		}
		c.trend, c.grows = trendOf(g, c.past, at.tick, at.oldest)
		if !at.learning && (c.grows || c.isMember && c.trend.births != nil) {
			candidates = append(candidates, c)
		}
	}
	for f, b := range recent {
		f.noteGrowth(b, at.tick)
	}
	return candidates, newNames
}

// watchLabels brings the open findings up to date, and opens new ones.
func (d *Detector) watchLabels(candidates []candidate, at moment) {
	var ripe trend
	for i := range candidates {
		if c := &candidates[i]; !c.isMember && c.isRipe() {
			ripe.add(&c.trend)
		}
	}
	mayOpen := ripe.added() >= minAdded || ripe.onset() >= leakSpan && ripe.added() >= minLeakAdded
	if !mayOpen && len(d.Open) == 0 {
		return
	}
	isUrgent := func(c *candidate) bool { return mayOpen && !c.isMember && c.isRipe() }
	// Only the other metrics can tell whether a new one comes with a deploy.
	needsAll := slices.ContainsFunc(candidates, func(c candidate) bool { return isUrgent(&c) && c.trend.isFresh })
	candidates = slices.DeleteFunc(candidates, func(c candidate) bool {
		return (c.isMember || !needsAll) && !isUrgent(&c) && c.checked != 0 && ticksSince(c.checked, at.tick) < recheckEvery
	})
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.checked, b.checked), b.trend.added()-a.trend.added(), strings.Compare(a.metric, b.metric))
	})
	var loose []*diagnosis
	budget := seriesPerStep
	for _, c := range candidates {
		if budget <= 0 {
			break
		}
		found := diagnose(c, at.sample(c.metric), at)
		budget -= len(found.sample.Series)
		// A name is to blame within one metric only if a rewrite already takes care of it.
		if len(found.sample.Series) > 0 && !slices.Contains(found.labels(), series.NameLabel) {
			loose = append(loose, d.assign(found)...)
		}
	}
	for _, found := range loose {
		d.passedOver[found.metric] = at.tick
	}
	loose = slices.DeleteFunc(withoutNewSenders(loose), func(found *diagnosis) bool { return found.isFleetGrowth() || found.isFillingUp() })
	small := slices.DeleteFunc(byCause(loose), func(group []*diagnosis) bool { return d.open(group, at) })
	// The same culprits in this many jobs are no chance.
	const minJobs = 3
	for _, group := range byLabels(slices.Concat(small...)) {
		if len(group[0].culprits) > 0 && len(byCause(group)) >= minJobs {
			d.open(group, at)
		}
	}
}

// assign gives each team's part of a diagnosis to the finding that covers it, and returns what is left.
func (d *Detector) assign(whole *diagnosis) (loose []*diagnosis) {
	var claimed []string
	guilty := guiltyTeams(whole)
	for _, f := range d.Open {
		if f.Team != nil && (f.Members[whole.metric] != nil || slices.Contains(guilty, *f.Team) && f.covers(whole)) {
			claimed = union(claimed, []string{*f.Team})
		}
	}
	for _, team := range claimed {
		if part := whole.part(whole.ofTeams(team)); part != nil {
			loose = append(loose, d.cover(part, &team))
		}
	}
	isClaimed := whole.ofTeams(claimed...)
	rest := whole.part(func(i int) bool { return !isClaimed(i) })
	if rest != nil {
		rest.others = 0 // theirs may be an explosion
	}
	for _, f := range d.Open {
		if m := f.Members[whole.metric]; m != nil && f.Team != nil && rest != nil {
			m.Shared, m.Checked = true, whole.at.tick
		}
	}
	if rest != nil {
		loose = append(loose, d.cover(rest, nil))
	}
	return slices.DeleteFunc(loose, func(part *diagnosis) bool { return part == nil || !part.grows })
}

// cover updates the findings, of a team or of none, that cover a diagnosis, and returns what is left of it, or nil.
// Each judges the series within its scope. The others are judged apart, so that an explosion neither hides nor blames them.
func (d *Detector) cover(whole *diagnosis, team *string) *diagnosis {
	var members, others []*finding
	for _, f := range d.Open {
		switch {
		case f.Team != nil && (team == nil || *team != *f.Team):
		case f.Members[whole.metric] != nil:
			members = slices.Insert(members, 0, f)
		default:
			others = append(others, f)
		}
	}
	isCovered := make([]bool, len(whole.sample.Series))
	for _, f := range members {
		m, inScope := f.Members[whole.metric], whole.mayMatch(f.Scope)
		own := whole.part(func(i int) bool { return inScope[i] && !isCovered[i] })
		m.Checked, m.Acquitted = whole.at.tick, own == nil || !f.covers(own)
		var rows []int
		if own == nil || !m.Acquitted && f.update(whole, own) {
			rows = rowsOf(inScope)
		} else if !slices.ContainsFunc(own.suspects, own.tellsTargetsApart) {
			// A further cause within the scope doesn't have to double the first.
			rows, _ = f.exploding(whole)
			rows = slices.DeleteFunc(rows, whole.isYoung)
		}
		for _, i := range rows {
			isCovered[i] = true
		}
	}
	rest := whole.part(func(i int) bool { return !isCovered[i] })
	if rest == nil {
		return nil
	}
	rest.isPart, rest.others = whole.isPart, whole.others
	for _, i := range rowsOf(isCovered) {
		rest.beside += whole.sample.Series[i].Weight
	}
	if slices.ContainsFunc(members, func(f *finding) bool { return f.spreadsTo(rest) && f.update(whole, rest) }) ||
		slices.ContainsFunc(others, func(f *finding) bool { return rest.grows && f.covers(rest) && f.update(rest, rest) }) {
		return nil
	}
	return rest
}

// byCause groups the metrics that have the same culprits and may come from the same job.
func byCause(all []*diagnosis) (groups [][]*diagnosis) {
	var jobsOf [][]string
	for _, found := range all {
		labels := found.labels()
		jobs, _ := found.sharedValues(jobLabel)
		at := 0
		for at < len(groups) && (!slices.Equal(groups[at][0].labels(), labels) || !mayShareJob(jobsOf[at], jobs)) {
			at++
		}
		if at == len(groups) {
			groups, jobsOf = append(groups, nil), append(jobsOf, jobs)
		}
		groups[at] = append(groups[at], found)
	}
	return groups
}

// byLabels groups the metrics that have the same culprits.
func byLabels(all []*diagnosis) (groups [][]*diagnosis) {
	byKey := map[string][]*diagnosis{}
	for _, found := range all {
		key := strings.Join(found.labels(), ",")
		byKey[key] = append(byKey[key], found)
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		groups = append(groups, byKey[key])
	}
	return groups
}

// open opens a finding for each team, if the metrics of a group that have grown enough are, together, an explosion.
func (d *Detector) open(group []*diagnosis, at moment) bool {
	var together trend
	for _, found := range withoutDeploys(group) {
		if found.trend.hasDoubled() || found.trend.leaks() {
			together.add(&found.trend)
		}
	}
	if len(d.Open) >= maxFindings || !together.isExplosion() {
		return false
	}
	teams := guiltyTeams(group...)
	if teams == nil {
		d.Open = append(d.Open, openLabelFinding(group, &together, nil, at))
	}
	for _, team := range teams {
		var parts []*diagnosis
		for _, found := range group {
			if part := found.part(found.ofTeams(team)); part != nil && part.grows && !part.isFleetGrowth() {
				parts = append(parts, part)
			}
		}
		for _, own := range byLabels(parts) {
			var theirs trend
			for _, part := range own {
				theirs.add(&part.trend)
			}
			if len(teams) == 1 && len(own) == len(group) {
				theirs = together
			}
			if len(d.Open) < maxFindings && theirs.added()*20 >= together.added() {
				d.Open = append(d.Open, openLabelFinding(own, &theirs, &team, at))
			}
		}
	}
	return true
}
