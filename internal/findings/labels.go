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
	// checked is the tick of its last diagnosis, or 0.
	checked uint64
	// isMember is true if it belongs to an open finding.
	isMember bool
}

func (c *candidate) isRipe() bool { return c.trend.hasDoubled() || c.trend.leaks() }

// survey goes through the metrics that gained series lately. It notes the growth
// of the open findings, and reports whether there are new names.
func (d *Detector) survey(t *cardinality.Tracker, at moment) (candidates []candidate, newNames bool) {
	recent, renamed := map[*finding]births{}, map[*finding][]string{}
	for _, f := range d.Open {
		if f.Names != nil && f.hasFix() {
			renamed[f] = f.Names.renamed()
		}
	}
	// Growth that begins now can't matter before it has gone on for this long.
	d.surveyDue = at.tick + patience
	for g := range t.Growing(longestGap) {
		d.surveyDue = 0
		newNames = newNames || g.Metric == cardinality.Unlisted || g.Age <= min(longestGap, at.oldest)
		if g.Metric == cardinality.Unlisted {
			continue
		}
		c := candidate{metric: g.Metric, checked: d.passedOver[g.Metric]}
		for _, f := range d.Open {
			m := f.Members[g.Metric]
			if m != nil {
				c.isMember, c.checked = true, max(c.checked, m.Checked)
			}
			// The rule gathers a flood of names under one, which must not pass for its end.
			gathers := f.Names != nil && g.Renamed && strings.HasPrefix(g.Metric, f.Names.newName())
			if !gathers && slices.Contains(renamed[f], g.Metric) && births(g.Births).sum(0, longestGap)*10 >= f.Pace {
				gathers, f.Names.Hidden, f.Names.Metrics = true, true, renamed[f]
			}
			if m != nil && !m.Acquitted || gathers {
				recent[f] = recent[f].plus(g.Births[:min(len(g.Births), longestGap+1)])
			}
		}
		var grows bool
		c.trend, grows = trendOf(g, d.History[g.Metric], at.tick, at.oldest)
		if !at.learning && (grows || c.isMember && c.trend.births != nil) {
			candidates = append(candidates, c)
		}
	}
	for f, b := range recent {
		f.noteGrowth(b, at.tick)
	}
	return candidates, newNames
}

// watchLabels brings the open findings up to date, and opens new ones.
func (d *Detector) watchLabels(t *cardinality.Tracker, candidates []candidate, at moment) {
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
		found := diagnose(t, c.metric, c.trend)
		budget -= len(found.sample.Series)
		// A name is to blame within one metric only if a rewrite already takes care of it.
		if len(found.sample.Series) > 0 && !slices.Contains(found.labels(), series.NameLabel) && !d.assign(found, at) {
			loose = append(loose, found)
		}
	}
	small := slices.DeleteFunc(byCause(loose), func(group []*diagnosis) bool { return d.open(group, at) })
	for _, group := range acrossJobs(small) {
		d.open(group, at)
	}
	for _, found := range slices.Concat(small...) {
		d.passedOver[found.metric] = at.tick
	}
}

// assign gives a diagnosis to the open finding that covers it, if there is one.
func (d *Detector) assign(found *diagnosis, at moment) bool {
	var covering *finding
	for _, f := range d.Open {
		m := f.Members[found.metric]
		if f.covers(found) && (covering == nil || m != nil) {
			covering = f
		} else if m != nil {
			m.Acquitted, m.Checked = true, at.tick
		}
	}
	if covering != nil {
		covering.update(found, at.tick)
	}
	return covering != nil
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

// acrossJobs joins the groups that have the same culprits, where they are too many to be chance.
func acrossJobs(groups [][]*diagnosis) (joined [][]*diagnosis) {
	const minJobs = 3
	byLabels := map[string][][]*diagnosis{}
	for _, group := range groups {
		if key := strings.Join(group[0].labels(), ","); key != "" {
			byLabels[key] = append(byLabels[key], group)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byLabels)) {
		if len(byLabels[key]) >= minJobs {
			joined = append(joined, slices.Concat(byLabels[key]...))
		}
	}
	return joined
}

// open opens a finding if the metrics of a group that have grown enough are, together, an explosion.
func (d *Detector) open(group []*diagnosis, at moment) bool {
	var together trend
	for _, found := range withoutDeploys(group, at.tick) {
		if found.trend.hasDoubled() || found.trend.leaks() {
			together.add(&found.trend)
		}
	}
	if len(d.Open) >= maxFindings || !together.isExplosion() {
		return false
	}
	d.Open = append(d.Open, openLabelFinding(group, &together, at))
	return true
}
