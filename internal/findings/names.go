package findings

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/series"
)

const (
	maxListedNames = 10
	maxSparedNames = 500
	maxStemmed     = 2000
	namesPerTick   = 2000
	// Names that have no number in them, or nothing in common, must be this many to be taken for ids.
	minWordNames, minShapelessNames = 30, 200
)

// nameFlood is an explosion of metric names, each a stem, an id and perhaps a tail.
type nameFlood struct {
	// Rest is an expression for what follows Stem. It is empty if the names share nothing.
	Stem, Rest string
	// Metrics holds a few of the names, and Spared the older ones that look like them.
	Metrics, Spared []string
	Before, After   int
	// OldNames is how many names the tenant had.
	OldNames       int
	Job, Namespace string

	pattern *regexp.Regexp
}

func (n *nameFlood) compile() (err error) {
	n.pattern, err = compileShape(n.Stem, cmp.Or(n.Rest, "(.+)"))
	return err
}

func (n *nameFlood) matches(name string) bool {
	return strings.HasPrefix(name, n.Stem) && n.pattern.MatchString(name)
}

// inScope also holds the names that have the stem and no id.
func (n *nameFlood) inScope(name string) bool {
	return n.Stem != "" && strings.HasPrefix(name, n.Stem) || n.matches(name)
}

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
	g := cardinality.Growth{Births: make([]int, cardinality.MaxAge)}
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
func (d *Detector) watchNames(t *cardinality.Tracker, at moment) {
	names := allNames(t)
	unclaimed := names
	for _, f := range d.Open {
		if n := f.Names; n != nil {
			var members []cardinality.Name
			members, unclaimed, f.SeriesNow = n.divide(unclaimed)
			f.noteGrowth(growthOf(members).Births, at.tick)
			if n.Job == "" && at.startsSlice {
				n.findSource(t, members)
				f.rule = ""
			}
		}
	}
	d.namesDue = at.tick + uint64((len(names)-len(unclaimed))/namesPerTick)
	young := filter(unclaimed, func(n cardinality.Name) bool { return n.Age <= min(recall, at.oldest) })
	if at.learning || len(young) < minNames {
		return
	}
	// Names come in no order, so any of them are a fair sample.
	groups := byStem(young[:min(len(young), maxStemmed)])
	for _, stem := range slices.Backward(slices.Sorted(maps.Keys(groups))) {
		if f := d.openNameFinding(t, groups[stem], unclaimed, at); f != nil {
			d.Open = append(d.Open, f)
			_, unclaimed, f.SeriesNow = f.Names.divide(unclaimed)
		}
	}
}

// divide splits names into the flood's and the others, and counts the series within its scope.
func (n *nameFlood) divide(names []cardinality.Name) (members, others []cardinality.Name, inScope int) {
	for _, name := range names {
		if n.matches(name.Name) {
			members, inScope = append(members, name), inScope+name.Series
		} else if others = append(others, name); n.inScope(name.Name) {
			inScope += name.Series
		}
	}
	return members, others, inScope
}

// openNameFinding returns a finding if the names that look like group are exploding.
func (d *Detector) openNameFinding(t *cardinality.Tracker, group []string, names []cardinality.Name, at moment) *finding {
	if len(group) < minNames {
		return nil
	}
	n := &nameFlood{}
	n.Stem, n.Rest = shapeOf(group)
	numbered := !slices.ContainsFunc(group, func(name string) bool { return !strings.ContainsAny(name[len(n.Stem):], "0123456789") })
	if n.compile() != nil || n.Rest == "" && len(group) < max(minShapelessNames, min(len(names)/2, maxStemmed/2)) || !numbered && len(group) < minWordNames {
		return nil
	}
	members, _, inScope := n.divide(names)
	// Older names that merely fit the shape are not touched by the flood.
	alike := filter(members, func(m cardinality.Name) bool {
		return m.Age <= min(recall, at.oldest) || n.Rest != "" && numbered && strings.ContainsAny(m.Name[len(n.Stem):], "0123456789")
	})
	g := growthOf(alike)
	tr, ok := trendOf(g, d.stemCurve(n.Stem, g.Series, at), at.tick, at.oldest)
	if !ok || !tr.isExplosion() {
		return nil
	}
	f := newFinding(&tr, at, n.Stem, n.Rest)
	f.Names, f.Labels = n, []string{series.NameLabel}
	n.describe(members, &tr, inScope)
	n.findSource(t, alike)
	return f
}

// stemCurve returns the history of a stem. That lasts while it is asked for in every slice.
func (d *Detector) stemCurve(stem string, series int, at moment) curve {
	if at.startsSlice {
		d.stems[stem] = d.lastStems[stem].with(at.tick, series)
	}
	return d.stems[stem]
}

// describe works out the figures of a flood, from the names that fit its shape.
func (n *nameFlood) describe(members []cardinality.Name, tr *trend, inScope int) {
	slices.SortFunc(members, func(a, b cardinality.Name) int { return cmp.Or(a.Age-b.Age, strings.Compare(a.Name, b.Name)) })
	young := filter(members, func(m cardinality.Name) bool { return m.Age <= tr.onset() })
	old := members[len(young):]
	for _, m := range young[:min(len(young), maxListedNames)] {
		n.Metrics = union(n.Metrics, []string{m.Name})
	}
	n.OldNames, n.Before = len(old), inScope-growthOf(young).Series
	merged := members
	if len(old) <= maxSparedNames && !strings.HasPrefix(n.Rest, "[0-9]") && n.Rest != "" {
		for _, m := range old {
			n.Spared = append(n.Spared, m.Name)
		}
		n.Spared, merged = union(n.Spared, nil), young
	}
	// The smallest of a tail, since the sample of unlisted names overstates each.
	byTail := map[string]int{}
	for _, m := range merged {
		tail := n.pattern.ReplaceAllString(m.Name, "$1")
		byTail[tail] = min(cmp.Or(byTail[tail], m.Series), m.Series)
	}
	n.After = inScope - growthOf(merged).Series
	for _, series := range byTail {
		n.After += series
	}
	if n.Rest == "" {
		n.After = n.Before
	} else if tr.sinceStart {
		n.Before = max(n.Before-tr.before+tr.baseline(), n.After)
	} else if n.Before == 0 {
		n.Before = n.After
	}
}

// findSource sets the job and the namespace, if the newest names all have one.
func (n *nameFlood) findSource(t *cardinality.Tracker, members []cardinality.Name) {
	slices.SortFunc(members, func(a, b cardinality.Name) int { return a.Age - b.Age })
	values := map[string][]string{}
	for _, m := range members[:min(len(members), 2*maxListedNames)] {
		sample := t.Sample(m.Name)
		if len(sample.Series) == 0 {
			sample = t.Sample(cardinality.Unlisted)
		}
		for _, l := range sample.Labels {
			values[l.Name] = union(values[l.Name], l.Texts[1:])
		}
	}
	n.Job, n.Namespace = only(values[jobLabel]), only(values[namespaceLabel])
}

func only(values []string) string {
	if len(values) != 1 {
		return ""
	}
	return values[0]
}
