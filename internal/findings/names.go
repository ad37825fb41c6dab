package findings

import (
	"maps"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/series"
)

const (
	maxStemmed   = 2000
	namesPerTick = 2000
	// Names that have no number in them, or nothing in common, must be this many to be taken for ids.
	minWordNames, minShapelessNames = 30, 200
)

// allNames returns the listed metrics, and a sample of those that found no room.
func allNames(t *cardinality.Tracker) []cardinality.Name {
	names := t.Names()
	unlisted := t.Sample(cardinality.Unlisted)
	for _, l := range unlisted.Labels {
		for i, code := range l.Codes {
			if s := unlisted.Series[i]; l.Name == series.NameLabel && l.Texts[code] != "" {
				names = append(names, cardinality.Name{MetricCount: cardinality.MetricCount{Name: l.Texts[code], Series: s.Weight}, Age: s.Age})
			}
		}
	}
	return names
}

// growthOf treats names as the series of one metric.
func growthOf(names []cardinality.Name) cardinality.Growth {
	g := cardinality.Growth{Age: cardinality.MaxAge, Births: make([]int, cardinality.MaxAge)}
	for _, n := range names {
		if g.Series += n.Series; n.Age < len(g.Births) {
			g.Births[n.Age] += n.Series
		} else {
			g.Old += n.Series
		}
	}
	return g
}

func filter(names []cardinality.Name, test func(cardinality.Name) bool) (passed []cardinality.Name) {
	for _, n := range names {
		if test(n) {
			passed = append(passed, n)
		}
	}
	return passed
}

// watchNames follows the open floods of names, and opens new ones.
func (d *Detector) watchNames(t *cardinality.Tracker, p Pipeline, at moment) {
	names := allNames(t)
	unclaimed := names
	for _, f := range d.Open {
		if f.Names != nil {
			unclaimed = f.followNames(unclaimed, p, at)
		}
	}
	d.namesDue = at.tick + uint64((len(names)-len(unclaimed))/namesPerTick)
	young := filter(unclaimed, func(n cardinality.Name) bool { return n.Age <= min(recall, at.oldest) })
	if at.learning || at.tick < d.textsDue || len(young) < minNames {
		return
	}
	// Names come in no order, so any of them are a fair sample.
	groups := byStem(young[:min(len(young), maxStemmed)])
	for _, stem := range slices.Backward(slices.Sorted(maps.Keys(groups))) {
		if f := d.openNameFinding(t, groups[stem], unclaimed, at); f != nil {
			d.Open = append(d.Open, f)
			unclaimed = f.followNames(unclaimed, p, at)
		}
	}
}

// followNames counts the series of a flood, and returns the names that are not its own.
func (f *finding) followNames(names []cardinality.Name, p Pipeline, at moment) []cardinality.Name {
	members, others, offered := f.Names.divide(names, f.scope(at.teamLabel), at)
	f.noteGrowth(growthOf(members).Births, at.tick)
	f.judge(counts{offered, f.Names.forwarded(p, names, members)}, p, at)
	return others
}

// openNameFinding returns a finding if the names that look like group are exploding.
func (d *Detector) openNameFinding(t *cardinality.Tracker, group []string, names []cardinality.Name, at moment) *finding {
	if len(group) < minNames {
		return nil
	}
	n := &nameFlood{}
	n.Stem, n.Rest = shapeOf(group)
	numbered := !slices.ContainsFunc(group, func(name string) bool { return !strings.ContainsAny(name[len(n.Stem):], "0123456789") })
	if n.compile() != nil || !numbered && len(group) < minWordNames || n.isShapeless() && !d.mayOpenShapeless(len(group), len(names)) {
		return nil
	}
	members, _, _ := n.divide(names, nil, at)
	// Older names that merely fit the shape are not touched by the flood.
	alike := filter(members, func(m cardinality.Name) bool {
		return m.Age <= min(recall, at.oldest) || !n.isShapeless() && numbered && strings.ContainsAny(m.Name[len(n.Stem):], "0123456789")
	})
	g := growthOf(alike)
	tr, ok := trendOf(g, d.stemCurve(n.Stem, g.Series, at), at.tick, at.oldest)
	if !ok || !tr.isExplosion() {
		return nil
	}
	f := newFinding(&tr, at, n.Stem, n.Rest)
	f.Names, f.Labels = n, []string{series.NameLabel}
	f.Probe = sourceOf(t, alike)
	f.SourceJob, f.SourceNamespace, n.Job = f.Probe[jobLabel], f.Probe[namespaceLabel], f.Probe[jobLabel]
	if team, isLabelled := f.Probe[at.teamLabel]; team != "" || !isLabelled {
		f.Team = &team
	}
	f.FirstMetric, f.FirstLabels = n.Stem+"*", f.Labels
	n.shares = nil
	members, _, inScope := n.divide(names, f.scope(at.teamLabel), at)
	young, old := n.list(members, max(tr.onset(), n.firstAge(members, tr.onset())))
	if n.isShapeless() {
		n.Began = at.tick - uint64(tr.onset())
		n.measureShapeless(t, filter(names, func(name cardinality.Name) bool { return name.Age > tr.onset() }))
	} else {
		f.Spares = n.measure(young, old, &tr, inScope)
	}
	return f
}

// mayOpenShapeless asks for more evidence, since new services also bring names that share nothing.
func (d *Detector) mayOpenShapeless(newNames, allNames int) bool {
	return newNames >= max(minShapelessNames, min(allNames, maxStemmed)/2) &&
		!slices.ContainsFunc(d.Open, func(f *finding) bool { return f.Names != nil && f.Names.isShapeless() })
}

// stemCurve returns the history of a stem. That lasts while it is asked for in every slice.
func (d *Detector) stemCurve(stem string, series int, at moment) curve {
	if at.startsSlice {
		d.stems[stem] = d.lastStems[stem].with(at.tick, series)
	}
	return d.stems[stem]
}
