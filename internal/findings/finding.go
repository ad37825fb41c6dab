package findings

import (
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/suggest"
	"github.com/cardguard/cardguard/series"
)

const maxExamples = 3

// finding is one explosion. Its fields are exported to be saved.
type finding struct {
	ID    string
	Since time.Time
	// Team is nil if the explosion is not one team's.
	Team *string `json:",omitempty"`
	// TeamTerm finds the team's series in a sample that lacks its name.
	TeamTerm uint32 `json:",omitempty"`
	// These four stay as they were at the opening.
	SourceJob, SourceNamespace, FirstMetric string
	FirstLabels                             []string

	Labels    []string
	OfTargets bool `json:",omitempty"`
	// Members holds the metrics whose labels explode, and Names those whose names do. Only one is set.
	Members map[string]*member `json:",omitempty"`
	Names   *nameFlood         `json:",omitempty"`
	Scope   []matcher
	// Established has, for each of Labels, the values that flowed before the tick Began, as far as Spares says.
	Established []matcher
	Spares      suggest.Sparing `json:",omitempty"`
	Began       uint64
	// Form, if set, is an expression for the exploding values of the one label. Autopilot spares all others.
	Form     string `json:",omitempty"`
	Examples map[string][]string
	// Probe holds the labels of one exploding series, with which to try rules.
	Probe          map[string]string
	ChangedQueries []string `json:",omitempty"`

	State  report.FindingState
	Reason string   `json:",omitempty"`
	HeldBy []string `json:",omitempty"`
	// HiddenBy is the rewrite that took values out of Probe, so that it may no longer match.
	HiddenBy string `json:",omitempty"`
	// These were counted at the tick Counted, or AsOf.
	SeriesNow, Forwarded, Peak int
	Counted                    uint64
	AsOf                       time.Time `json:",omitzero"`
	// Ceiling is the forwarded series at which it is contained.
	Ceiling int
	// Pace is the series gained in longestGap ticks when the finding opened, and
	// LastGrowth the last tick at which it gained a tenth of that.
	Pace       int
	LastGrowth uint64
	// LastValue is the last tick at which a blamed label is known to have gained a value.
	LastValue uint64 `json:",omitempty"`

	// Kept is read from format 1, which spared the values of one label.
	Kept *matcher `json:",omitempty"`

	trail trail
	// excused is a higher ceiling, at which the rules were found to stop the explosion all the same.
	excused int
	// stoppedFor counts the ticks for which they have stopped an open one that has levelled off.
	stoppedFor int
	// widened is the last tick at which the rule grew, and saving the last at which it was found to save series.
	widened, saving uint64
	// suggestion is worked out at each step, and again if values are hidden. It is nil until then.
	suggestion *suggest.Suggestion
}

// member is one metric of a finding.
type member struct {
	Type  suggest.Type
	Bound string `json:",omitempty"`
	// Untouched counts the series that the rule doesn't match, and After those that it leaves by merging.
	Before, After, Untouched int
	// Ending is the share of the exploding series that end by themselves.
	Ending float64
	// Shared is true if other teams have the metric too. They count as Others, their series before the explosion.
	Shared bool `json:",omitempty"`
	Others int  `json:",omitempty"`
	// OldValues is how many combinations of values the culprits had before, within the scope.
	OldValues int
	// Values is the most that they have had since.
	Values int `json:",omitempty"`
	// Checked is the tick of the last diagnosis, and Acquitted is true if that blamed only other labels.
	Checked   uint64
	Acquitted bool `json:",omitempty"`
	// predicted is the tick at which After was worked out.
	predicted uint64
}

func newFinding(t *trend, at moment, about ...string) *finding {
	id := fnv.New32a()
	fmt.Fprint(id, at.time.UnixNano(), about)
	return &finding{
		ID:         fmt.Sprintf("%08x", id.Sum32()),
		State:      report.Open,
		Since:      at.time.Add(-time.Duration(t.onset()+t.leadIn) * at.tickLength).Truncate(min(at.tickLength, time.Second)).UTC(),
		Examples:   map[string][]string{},
		Pace:       t.births.sum(0, longestGap),
		LastGrowth: at.tick,
	}
}

// openLabelFinding opens a finding for metrics that explode for one reason.
func openLabelFinding(group []*diagnosis, t *trend, team *string, at moment) *finding {
	first := group[0]
	f := newFinding(t, at, slices.Concat([]string{first.metric}, first.labels(), guiltyTeams(group...))...)
	f.Team, f.Members, f.Labels = team, map[string]*member{}, first.labels()
	if l := first.label(at.teamLabel); l != nil && team != nil && *team != "" {
		f.TeamTerm = l.Terms[max(slices.Index(l.Texts, *team), 0)]
	}
	f.Scope = scopeOf(group, f.Labels)
	if !first.trend.sinceStart {
		f.Began = at.tick - min(uint64(t.onset()+t.leadIn), at.tick)
	}
	for _, d := range group {
		f.Spares = max(f.Spares, f.spareEstablished(d, ticksSince(f.Began, at.tick), nil))
	}
	if f.Spares == suggest.SparesNone {
		f.Established = nil
	}
	f.OfTargets = slices.ContainsFunc(first.culprits, func(s *suspect) bool {
		if s.Name == jobLabel || s.Name == namespaceLabel {
			return f.Spares == suggest.SparesNone || first.trend.isFresh // otherwise the established targets can be spared by name
		}
		return first.tellsTargetsApart(s)
	})
	for _, d := range group {
		f.include(d)
		f.describe(d)
	}
	f.learnForm(group)
	f.noteOpening()
	return f
}

func (f *finding) noteOpening() {
	f.SourceJob, f.SourceNamespace = only(valuesOf(f.Scope, jobLabel)), only(valuesOf(f.Scope, namespaceLabel))
	f.FirstMetric, f.FirstLabels = f.metrics()[0], f.Labels
}

// covers reports whether a diagnosis shows the finding's cause.
func (f *finding) covers(d *diagnosis) bool {
	if f.Members[d.metric] != nil {
		return len(d.culprits) == 0 || len(f.Labels) == 0 || overlap(f.Labels, d.labels())
	}
	if f.Members == nil || !slices.Equal(f.Labels, d.labels()) {
		return false
	}
	jobs, _ := d.sharedValues(jobLabel)
	return mayShareJob(valuesOf(f.Scope, jobLabel), jobs)
}

// mayShareJob takes an empty list for unknown jobs. A cause that is in many may be in any other.
func mayShareJob(a, b []string) bool {
	return min(len(a), len(b)) == 0 || max(len(a), len(b)) > maxMatcherValues || overlap(a, b)
}

// update takes in a later diagnosis of a metric, and of the part of it that the finding covers. It reports
// false, and changes nothing, if the rule can't reach that far and still spare what flowed before. The
// kind of rule stays as it is, since another would let the series through that this one has merged.
func (f *finding) update(whole, d *diagnosis) bool {
	m := f.Members[d.metric]
	// New targets, or a deploy, say nothing of an explosion in another label.
	isTelling := (len(d.culprits) > 0 || len(f.Labels) == 0) && !d.isFleetGrowth()
	if isTelling && !f.extend(d) {
		return false
	}
	if m != nil && m.Shared {
		f.noteGrowth(d.trend.births, d.at.tick)
	}
	if isTelling {
		f.checkForm(whole)
		f.include(whole)
		f.describe(d)
	}
	return true
}

// spreadsTo is true if series outside the scope keep gaining values as the explosion does.
// Targets that come and go in another job are that job's own matter.
func (f *finding) spreadsTo(d *diagnosis) bool {
	form := f.form()
	isAlike := 2*d.share(func(i int) bool { return f.fits(form, d, i) }) >= d.share(func(i int) bool { return f.isShown(d, i) }) && form != nil
	return !f.OfTargets && d.trend.keepsGrowing() && !d.isFleetGrowth() && slices.ContainsFunc(d.culprits, func(s *suspect) bool {
		return slices.Contains(f.Labels, s.Name) && s.gained >= minSpread && (isAlike || s.multiplies())
	})
}

// extend gives the finding the further labels, wider scope and established values that a diagnosis calls for.
func (f *finding) extend(d *diagnosis) bool {
	m, wider := f.Members[d.metric], *f
	for _, s := range d.culprits {
		if s.multiplies() && (f.OfTargets || !d.tellsTargetsApart(s)) {
			wider.Labels = union(wider.Labels, []string{s.Name})
		}
	}
	// A further label is blamed only if the rule falls short without it.
	if m == nil || len(wider.Labels) == len(f.Labels) ||
		len(f.Labels) > 0 && !isTooMany(d.seriesWithout(f.Labels, nil), max(m.Before, d.seriesWithout(wider.Labels, nil))) {
		wider.Labels = f.Labels
	}
	wider.Scope = slices.DeleteFunc(slices.Clone(f.Scope), func(m matcher) bool { return slices.Contains(wider.Labels, m.Label) })
	wider.Scope = widen(wider.Scope, d)
	isWider := fmt.Sprint(f.Labels, f.Scope) != fmt.Sprint(wider.Labels, wider.Scope)
	if isWider {
		wider.widened, wider.excused = d.at.tick, 0
	}
	// What flowed before the explosion reached these series is spared, also if it is younger than the finding.
	age := ticksSince(f.Began, d.at.tick)
	if !d.trend.sinceStart {
		age = min(age, d.trend.onset()+d.trend.leadIn)
	}
	if f.Spares != suggest.SparesNone && !f.OfTargets {
		if m == nil && wider.spareEstablished(d, age, nil) > f.Spares {
			return false
		}
		if isWider {
			for metric := range f.Members {
				member := d.at.look(metric)
				if wider.spareEstablished(member, age, member.selects(f.Scope...)) > f.Spares {
					return false
				}
			}
		}
	}
	*f = wider
	return true
}

// include makes a metric a member, or works out its figures again.
func (f *finding) include(d *diagnosis) {
	m, before := f.Members[d.metric], d.trend.baseline()
	if m != nil {
		before = m.Before - m.Others
	}
	untouched, merged := f.seriesAfter(d, before)
	if m == nil {
		old := slices.DeleteFunc(rowsOf(d.selects(f.Scope...)), d.isYoung)
		m = &member{Before: before, Others: d.others, OldValues: d.combinations(d.labels(), old)}
		if m.Before == 0 || d.trend.isFresh {
			// What it has apart from the explosion stands in for its past.
			if m.Before = max(m.Before, untouched+merged); len(f.Labels) == 0 {
				m.Before = max(d.trend.before, d.trend.births[d.trend.onset()])
			}
		}
		m.Before += m.Others + d.beside
		f.Members[d.metric] = m
	}
	m.setAfter(d.beside+untouched, merged, d.at.tick)
	for _, s := range d.culprits {
		if ages := births(s.Gains).ages(); len(ages) > 0 && slices.Contains(f.Labels, s.Name) {
			f.LastValue = max(f.LastValue, d.at.tick-min(uint64(ages[0]), d.at.tick))
		}
	}
	m.Checked, m.Acquitted, m.Shared = d.at.tick, false, m.Shared || d.isPart
	inScope := d.selects(f.Scope...)
	m.Ending, m.Values = ratio(d.endings(inScope)), max(m.Values, d.combinations(f.Labels, rowsOf(inScope)))
	for _, l := range d.sample.Labels {
		if series.IsBoundLabel(l.Name) && (l.Name == series.QuantileLabel || isBucket(d.metric)) {
			m.Bound = l.Name
		}
	}
}

// describe takes examples and a probe from the exploding series within the scope.
func (f *finding) describe(whole *diagnosis) {
	d := *whole
	d.guilty = d.mayMatch(f.Scope)
	for i := range d.guilty {
		d.guilty[i] = d.guilty[i] && whole.guilty[i]
	}
	for _, s := range d.culprits {
		if examples := d.examples(s); slices.Contains(f.Labels, s.Name) && len(f.Examples[s.Name]) == 0 && examples != nil {
			f.Examples[s.Name] = examples
		}
	}
	if f.Probe == nil || d.metric == f.FirstMetric {
		f.Probe = d.probe()
	}
}

func isBucket(metric string) bool { return series.PartOfName(metric).Kind == series.Bucket }

// count returns the series of the finding's metrics. Those of other teams count as what they were before.
func (f *finding) count(t *cardinality.Tracker, p Pipeline, at moment) (now counts) {
	for metric, m := range f.Members {
		if !m.Shared || f.Team == nil {
			now = counts{now.offered + t.Series(metric), now.forwarded + p.Forwarded(metric, nil)}
			continue
		}
		now = counts{now.offered + m.Others, now.forwarded + m.Others + p.Forwarded(metric, f.Team)}
		d := at.look(metric)
		for i, isOwn := 0, d.ofTeams(*f.Team); i < len(d.sample.Series); i++ {
			if isOwn(i) {
				now.offered += d.sample.Series[i].Weight
			}
		}
	}
	return now
}

func (f *finding) metrics() []string {
	if f.Names != nil {
		return f.Names.Metrics
	}
	return slices.Sorted(maps.Keys(f.Members))
}

// before returns the series before the explosion.
func (f *finding) before() (series int) {
	if f.Names != nil {
		return f.Names.Before
	}
	for _, m := range f.Members {
		series += m.Before
	}
	return series
}

// mayBeRollouts is true while the new targets are no more than a few rollouts would bring.
// Until then they look like a crash loop, and a limit would fold healthy pods.
func (f *finding) mayBeRollouts() bool {
	if !f.OfTargets {
		return false
	}
	inWindow, lasted := ratio(f.Peak, f.before())-1, ticksSince(f.Began, min(f.LastGrowth, f.LastValue))
	// Without instance or up, nothing but its name says that the label tells of targets. It gets a deploy and its rollback.
	if !slices.Contains(f.Labels, "instance") && f.Members["up"] == nil {
		return inWindow <= beyondDeploy && lasted < window
	}
	// A new release may have more series on each target.
	var targets float64
	for _, m := range f.Members {
		targets = max(targets, ratio(m.Values, m.OldValues))
	}
	// The first rollouts may have expired. They came at the pace of the others.
	return min(inWindow, targets-1)*max(ratio(lasted, window+slice), 1) < beyondRollouts
}

func (f *finding) noteGrowth(recent births, tick uint64) {
	if recent.sum(0, longestGap)*10 >= max(f.Pace, 1) {
		age := uint64(slices.IndexFunc(recent, func(n int) bool { return n > 0 }))
		f.LastGrowth = max(f.LastGrowth, tick-min(age, tick))
	}
}
