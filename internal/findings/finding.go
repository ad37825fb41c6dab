package findings

import (
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cardguard/cardguard/series"
)

const maxExamples = 3

// finding is one open explosion. Its fields are exported to be saved.
type finding struct {
	ID     string
	Since  time.Time
	Labels []string
	// Members holds the metrics whose labels explode, and Names those whose names do. Only one is set.
	Members map[string]*member `json:",omitempty"`
	Names   *nameFlood         `json:",omitempty"`
	Scope   []matcher
	// Kept holds established values of the culprit, which the rule leaves alone.
	Kept     matcher
	Examples map[string][]string
	// Quantiles is true if summary quantiles are among the series, which can't be merged.
	Quantiles bool
	SeriesNow int
	// Pace is the series gained in longestGap ticks when the finding opened, and
	// LastGrowth the last tick at which it gained a tenth of that.
	Pace       int
	LastGrowth uint64
	// Waiting is for how many more steps forgotten values are looked for.
	Waiting int `json:",omitempty"`

	// rule caches the suggested rule, and is cleared by whatever may change it.
	rule string
}

// member is one metric of a finding.
type member struct {
	Before, After int
	// Checked is the tick of the last diagnosis, and Acquitted is true if that blamed only other labels.
	Checked   uint64
	Acquitted bool `json:",omitempty"`
}

func newFinding(t *trend, at moment, about ...string) *finding {
	id := fnv.New32a()
	fmt.Fprint(id, at.time.UnixNano(), about)
	return &finding{
		ID:         fmt.Sprintf("%08x", id.Sum32()),
		Since:      at.time.Add(-time.Duration(t.onset()+t.leadIn) * at.tickLength).Truncate(min(at.tickLength, time.Second)).UTC(),
		Examples:   map[string][]string{},
		Pace:       t.births.sum(0, longestGap),
		LastGrowth: at.tick,
	}
}

// openLabelFinding opens a finding for metrics that explode for one reason.
func openLabelFinding(group []*diagnosis, t *trend, at moment) *finding {
	f := newFinding(t, at, group[0].metric, strings.Join(group[0].labels(), ","))
	f.Members, f.Labels = map[string]*member{}, group[0].labels()
	f.Scope = scopeOf(group, f.Labels)
	f.keepEstablished(group)
	for _, d := range group {
		f.include(d, at.tick)
	}
	return f
}

// boundLabel returns the culprit that tells the parts of a histogram or summary apart, or "".
// Adding up its series would make nonsense, so the new ones have to be dropped.
func (f *finding) boundLabel(metric string) string {
	if slices.Contains(f.Labels, series.BucketLabel) && strings.HasSuffix(metric, "_bucket") {
		return series.BucketLabel
	}
	if slices.Contains(f.Labels, series.QuantileLabel) {
		return series.QuantileLabel
	}
	return ""
}

// keepEstablished spares the culprit's old values, if the series then still come back to about what they were.
func (f *finding) keepEstablished(group []*diagnosis) {
	if bound := f.boundLabel(group[0].metric); bound != "" {
		f.Kept = matcher{Label: bound, Values: establishedValues(group, bound, f.Scope)}
		return
	}
	if len(f.Labels) != 1 || group[0].trend.isFresh {
		return
	}
	f.Kept = matcher{Label: f.Labels[0], Values: establishedValues(group, f.Labels[0], f.Scope)}
	var before, after int
	for _, d := range group {
		before, after = before+d.trend.baseline(), after+f.seriesAfter(d)
	}
	if len(f.Kept.Values) < 2 || ratio(after, before) > 1.5 {
		f.Kept = matcher{}
	}
}

func (f *finding) seriesAfter(d *diagnosis) int {
	touched := d.selects(f.Scope...)
	for i, kept := range d.selects(f.Kept) {
		touched[i] = touched[i] && (!kept || len(f.Kept.Values) == 0)
	}
	return d.seriesWithout(f.Labels, touched)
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
	return mayShareJob(f.scopeValues(jobLabel), jobs)
}

// mayShareJob takes an empty list for unknown jobs, or many.
func mayShareJob(a, b []string) bool { return len(a) == 0 || len(b) == 0 || overlap(a, b) }

func (f *finding) scopeValues(label string) []string {
	if i := slices.IndexFunc(f.Scope, func(m matcher) bool { return m.Label == label }); i >= 0 {
		return f.Scope[i].Values
	}
	return nil
}

// update takes in a later diagnosis that the finding covers.
func (f *finding) update(d *diagnosis, tick uint64) {
	m := f.Members[d.metric]
	if len(d.culprits) == 0 && len(f.Labels) > 0 {
		m.Checked = tick
		return
	}
	if f.Waiting > 0 {
		return
	}
	// A further label is blamed only if the rule falls short without it.
	fallsShort := m != nil && (len(f.Labels) == 0 || isTooMany(d.seriesWithout(f.Labels, nil), m.Before))
	for _, s := range d.culprits {
		if fallsShort && s.multiplies() && !slices.Contains(f.Labels, s.Name) {
			f.Labels = union(f.Labels, []string{s.Name})
			f.Scope = slices.DeleteFunc(f.Scope, func(m matcher) bool { return m.Label == s.Name })
			if f.Kept.Label != f.boundLabel(d.metric) {
				f.Kept = matcher{Label: f.boundLabel(d.metric)}
			}
		}
	}
	f.Scope = widen(f.Scope, d)
	if f.Kept.Label != "" && len(f.Kept.Values) == 0 && !f.awaitsValues() {
		f.Kept.Values = establishedValues([]*diagnosis{d}, f.Kept.Label, f.Scope)
	}
	f.include(d, tick)
}

func (f *finding) include(d *diagnosis, tick uint64) {
	after := f.seriesAfter(d)
	m := f.Members[d.metric]
	if m == nil {
		m = &member{Before: d.trend.baseline()}
		if m.Before == 0 || d.trend.isFresh {
			// What it has apart from the explosion stands in for its past.
			if m.Before = max(m.Before, after); len(f.Labels) == 0 {
				m.Before = max(d.trend.before, d.trend.births[d.trend.onset()])
			}
		}
		f.Members[d.metric] = m
	}
	if m.After, m.Checked, m.Acquitted = after, tick, false; len(f.Labels) == 0 {
		m.After = m.Before
	}
	f.Quantiles = f.Quantiles || d.label(series.QuantileLabel) != nil
	for _, s := range d.culprits {
		if len(f.Examples[s.Name]) == 0 && slices.Contains(f.Labels, s.Name) {
			if examples := d.examples(s); examples != nil {
				f.Examples[s.Name] = examples
			}
		}
	}
	f.rule = ""
}

func (f *finding) metrics() []string {
	if f.Names != nil {
		return f.Names.Metrics
	}
	return slices.Sorted(maps.Keys(f.Members))
}

// totals returns the series before the explosion, and those that the rule would leave.
func (f *finding) totals() (before, after int) {
	if f.Names != nil {
		return f.Names.Before, f.Names.After
	}
	for _, m := range f.Members {
		before, after = before+m.Before, after+m.After
	}
	return before, after
}

func (f *finding) noteGrowth(recent births, tick uint64) {
	if recent.sum(0, longestGap)*10 >= max(f.Pace, 1) {
		age := uint64(slices.IndexFunc(recent, func(n int) bool { return n > 0 }))
		f.LastGrowth = max(f.LastGrowth, tick-min(age, tick))
	}
}

// isOver is true once the growth has stopped and its series are gone, or have
// stayed so long that they were a step after all.
func (f *finding) isOver(at moment) bool {
	before, _ := f.totals()
	calm := ticksSince(f.LastGrowth, at.tick)
	return calm >= 2*window || calm >= window/2 && f.SeriesNow <= 2*before && !at.learning
}
