package findings

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/internal/suggest"
	"github.com/cardguard/cardguard/series"
)

const (
	maxListedNames = 10
	maxSparedNames = 500
)

// nameFlood is an explosion of metric names, each a stem, an id and perhaps a tail.
type nameFlood struct {
	// Rest is an expression for what follows Stem. It is empty if the names share nothing.
	Stem, Rest string
	// Metrics holds a few of the names, and Spared the older ones that look like them.
	Metrics, Spared []string
	// Untouched counts the series that the rule doesn't match, and After those that it leaves by merging.
	Before, After, Untouched int
	Type                     suggest.Type
	HasBuckets               bool `json:",omitempty"`
	// Hidden is true once a rules file renames them, and Metrics holds their new names.
	Hidden bool `json:",omitempty"`
	// Where the names share nothing, the flood is all that are newer than the tick
	// Began, and OldNames is how many their job had before.
	Began    uint64
	OldNames int
	Job      string

	pattern *regexp.Regexp
	// shares has, for the names that look like its own, how many of their series are within its scope.
	shares map[string]share
}

type share struct{ own, all int }

func (n *nameFlood) compile() (err error) {
	n.pattern, err = compileShape(n.Stem, cmp.Or(n.Rest, "(.+)"))
	return err
}

func (n *nameFlood) isShapeless() bool { return n.Rest == "" }

func (n *nameFlood) matches(name string) bool {
	return strings.HasPrefix(name, n.Stem) && n.pattern.MatchString(name)
}

// newName is what the suggested rule puts in place of the stem and the id.
func (n *nameFlood) newName() string { return cmp.Or(strings.TrimRight(n.Stem, separators), "merged") }

// inScope also holds the names that have the stem and no id.
func (n *nameFlood) inScope(name string) bool {
	return n.Stem != "" && strings.HasPrefix(name, n.Stem) || name == n.newName() || n.matches(name) ||
		n.Hidden && slices.Contains(n.Metrics, name)
}

// divide splits names into the flood's and the others, and counts the series within its scope.
func (n *nameFlood) divide(names []cardinality.Name, scope []matcher, at moment) (members, others []cardinality.Name, inScope int) {
	if n.isShapeless() {
		oldest := min(ticksSince(n.Began, at.tick), at.oldest, cardinality.MaxAge-1)
		members = filter(names, func(name cardinality.Name) bool { return name.Age <= oldest })
		// It claims none, since a flood with a shape may yet be found among them.
		return members, names, n.Before + growthOf(members).Series
	}
	known, countedAgain := n.shares, 0
	n.shares = map[string]share{}
	for _, name := range names {
		if !n.inScope(name.Name) {
			others = append(others, name)
			continue
		}
		s := known[name.Name]
		if s.all != name.Series {
			s = share{name.Series - seriesOutside(scope, name.Name, at), name.Series}
		}
		n.shares[name.Name] = s
		isMember := n.matches(name.Name)
		if !isMember || s.own < s.all {
			others = append(others, name)
		}
		if s.own <= 0 {
			continue
		}
		if isMember || name.Renamed {
			name.Series = s.own
		}
		if inScope += name.Series; isMember {
			members = append(members, name)
		} else if name.Renamed {
			countedAgain += firstRenamed(at.sample(name.Name)) * s.own / s.all
		}
	}
	return members, others, inScope - min(countedAgain, growthOf(members).Series)
}

// seriesOutside counts the series of a metric that are known to be another job's or team's.
func seriesOutside(scope []matcher, metric string, at moment) (n int) {
	if len(scope) == 0 {
		return 0
	}
	d := diagnosis{sample: at.sample(metric)}
	for i, s := range d.sample.Series {
		if slices.ContainsFunc(scope, func(m matcher) bool {
			text, ok := valueAt(d.label(m.Label), i)
			return ok && !slices.Contains(m.Values, text)
		}) {
			n += s.Weight
		}
	}
	return n
}

// firstRenamed counts the series that a rule gave a metric at its first scrape. For a window, their old names count them too.
func firstRenamed(sample cardinality.Sample) (n int) {
	oldNames, byAge := (&diagnosis{sample: sample}).label(series.NameLabel), make(births, cardinality.MaxAge+1)
	oldest := 0
	for i, s := range sample.Series {
		if oldNames != nil && oldNames.Codes[i] != 0 {
			byAge[s.Age], oldest = byAge[s.Age]+s.Weight, max(oldest, s.Age)
		}
	}
	if oldest > window+slice {
		return 0
	}
	return byAge.sum(max(oldest-scrapeGap+1, 0), oldest)
}

// forwarded counts the forwarded series that divide counts as offered.
func (n *nameFlood) forwarded(p Pipeline, names, members []cardinality.Name) int {
	if !n.isShapeless() {
		return p.ForwardedWhere(func(name string) bool {
			s, isListed := n.shares[name]
			return s.own > 0 || !isListed && n.inScope(name)
		})
	}
	isOld := map[string]bool{}
	for _, name := range names {
		isOld[name.Name] = true
	}
	for _, name := range members {
		delete(isOld, name.Name)
	}
	return n.Before + p.ForwardedWhere(func(name string) bool { return !isOld[name] })
}

// firstAge returns the age of the flood's first name, which is above that of its growth if it began with a few.
func (n *nameFlood) firstAge(members []cardinality.Name, onset int) int {
	var newest []string
	values := make([]value, len(members))
	for i, m := range members {
		if values[i].age = m.Age; m.Age <= onset {
			newest = append(newest, m.Name)
		}
	}
	form := formsOf(newest)
	if form == nil || n.isShapeless() {
		return onset
	}
	return firstAge(values, min(onset, cardinality.MaxAge-1), true, func(i int) bool { return form.fits(members[i].Name) })
}

// list notes a few of the newest names, and splits all at the flood's onset.
func (n *nameFlood) list(members []cardinality.Name, onset int) (young, old []cardinality.Name) {
	slices.SortFunc(members, func(a, b cardinality.Name) int { return cmp.Or(a.Age-b.Age, strings.Compare(a.Name, b.Name)) })
	young = filter(members, func(m cardinality.Name) bool { return m.Age <= onset })
	for _, m := range young[:min(len(young), maxListedNames)] {
		n.Metrics = union(n.Metrics, []string{m.Name})
	}
	n.HasBuckets = slices.ContainsFunc(young, func(m cardinality.Name) bool { return isBucket(m.Name) })
	return young, members[len(young):]
}

func (n *nameFlood) measureShapeless(t *cardinality.Tracker, old []cardinality.Name) {
	for _, m := range old {
		isOfJob := func(l cardinality.SampledLabel) bool { return l.Name == jobLabel && slices.Contains(l.Texts, n.Job) }
		if n.Job == "" || slices.ContainsFunc(t.Sample(m.Name).Labels, isOfJob) {
			n.OldNames, n.Before = n.OldNames+1, n.Before+m.Series
		}
	}
	n.Before = max(n.Before, 1)
	n.After, n.Untouched = n.Before, n.Before
}

// measure works out the series before the flood and after its rule, and which names to spare:
// the older ones, and those that came with its first but have another form.
func (n *nameFlood) measure(young, old []cardinality.Name, tr *trend, inScope int) (spares suggest.Sparing) {
	n.Before = inScope - growthOf(young).Series
	var newest []string
	for _, m := range young {
		newest = append(newest, m.Name)
	}
	form := formsOf(newest)
	if len(old) > maxSparedNames && !tr.sinceStart {
		spares = suggest.SparesNone
	}
	var merged []cardinality.Name
	first := 0
	for _, m := range slices.Backward(young) {
		if first = m.Age; form.fits(m.Name) {
			break
		}
	}
	for i, m := range slices.Concat(old, young) {
		isOld := i < len(old) && !tr.sinceStart && spares == suggest.SparesAll
		switch {
		case !isOld && (m.Age < first-scrapeGap || form.fits(m.Name)):
			merged = append(merged, m)
		case len(n.Spared) < maxSparedNames:
			n.Spared = append(n.Spared, m.Name)
		default:
			merged, spares = append(merged, m), suggest.SparesNone
		}
	}
	n.Spared = union(n.Spared, nil)
	// The smallest of a tail, since the sample of unlisted names overstates each.
	byTail := map[string]int{}
	for _, m := range merged {
		tail := n.pattern.ReplaceAllString(m.Name, "$1")
		byTail[tail] = min(cmp.Or(byTail[tail], m.Series), m.Series)
	}
	n.Untouched = inScope - growthOf(merged).Series
	n.After = n.Untouched
	for _, series := range byTail {
		n.After += series
	}
	if tr.sinceStart {
		n.Before = max(n.Before-tr.before+tr.baseline(), n.After)
	} else if n.Before == 0 {
		n.Before = n.After
	}
	return spares
}

// sourceOf returns the values of the labels that the newest names all share.
func sourceOf(t *cardinality.Tracker, members []cardinality.Name) map[string]string {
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
	shared := map[string]string{}
	for label, texts := range values {
		shared[label] = only(texts)
	}
	return shared
}

func only(values []string) string {
	if len(values) != 1 {
		return ""
	}
	return values[0]
}
