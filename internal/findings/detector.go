// Package findings notices explosions in a tenant's counts, names their cause,
// and follows them until they are resolved.
//
// There is one method for every shape. The ages of a metric's series tell whether
// it keeps growing beyond its own past (trend.go). A sample tells which labels
// bring the new series (blame.go) and what those have in common (scope.go).
// New targets are not an explosion (targets.go, senders.go). A team's metrics with one cause
// make one finding (labels.go, teams.go). Names that share a stem are judged as if
// they were the series of one metric (names.go). The forwarded series (state.go) and
// what the rules do to a few of them (effect.go) tell whether a finding is contained.
// Package suggest writes its rule.
package findings

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/internal/autopilot"
	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/suggest"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

const (
	// What arrives in a tracker's first startTicks was there all along, and no
	// finding opens in its first learningTicks.
	startTicks    = scrapeGap + 1
	learningTicks = window / 2

	maxFindings = 100
	stateFormat = 2
)

// Options configure a Detector.
type Options struct {
	Window    time.Duration
	TeamLabel string
	// Tenants returns those to which suggested rules are confined, or nil for none. It must not wait.
	Tenants func() []string
}

// Pipeline is what a detector asks about the way of a tenant's series.
type Pipeline interface {
	// Forwarded counts the forwarded series of a metric: one team's, or all if that is nil.
	Forwarded(metric string, team *string) int
	// ForwardedWhere counts those of the metrics that pass a test.
	ForwardedWhere(test func(metric string) bool) int
	// IsExact is false while some series pass uncounted.
	IsExact() bool
	// RuleFor names the rule that would drop, refuse or merge a series, or returns "".
	RuleFor(series.Labels) string
	// ForwardedAs returns the series that the storage would get for one, or "" for none.
	ForwardedAs(series.Labels) string
	TypeOf(series.Labels) metrictype.Type
	// ChangedQueries names the known queries whose answers a rules file would change.
	ChangedQueries(rule string) []string
}

// Detector watches one tenant. It is safe for concurrent use, and its readers never wait for a step.
type Detector struct {
	opts       Options
	tickLength time.Duration
	published  atomic.Pointer[view]

	mu sync.Mutex
	state
	// passedOver holds the tick at which a growing metric was last found to belong to no finding.
	passedOver map[string]uint64
	// stems is the history of name stems as of this slice, and lastStems as of the one before.
	stems, lastStems history
	// namesDue puts off the next look at the names, while a flood makes that costly.
	namesDue uint64
	// surveyDue puts off the next look at a tenant in which nothing grows.
	surveyDue uint64
	// textsDue puts off all blame until the tracker has the text of its values back.
	textsDue uint64
}

// state is what outlives a restart.
type state struct {
	Format int
	// Open holds the contained findings too, and Ended those resolved within the last window.
	Open, Ended []*finding
	History     history
	// Started is the first tick of the tracker that History is about, and Tick that of the last step.
	Started, Tick uint64
	Learning      time.Time `json:",omitzero"`
}

type view struct {
	findings, resolved []report.Finding
	learningUntil      time.Time
}

// moment is the time of one step.
type moment struct {
	tick        uint64
	time        time.Time
	tickLength  time.Duration
	startsSlice bool
	learning    bool
	// hasTexts is false until the tracker has the text of its values back, after a reload.
	hasTexts bool
	// oldest is the greatest age that doesn't belong to the tracker's start.
	oldest    int
	teamLabel string
	// up returns a sample of the metric that every target has.
	up     func() cardinality.Sample
	sample func(metric string) cardinality.Sample
}

// sourceLabels say where series come from.
func (at moment) sourceLabels() []string { return []string{jobLabel, namespaceLabel, at.teamLabel} }

// look returns a metric's sample, with nothing blamed.
func (at moment) look(metric string) *diagnosis {
	return &diagnosis{candidate: candidate{metric: metric}, at: at, sample: at.sample(metric)}
}

// NewDetector returns a detector that has seen nothing.
func NewDetector(o Options) *Detector {
	return &Detector{opts: o, tickLength: o.Window / window, passedOver: map[string]uint64{}, stems: history{}}
}

// Step looks at the tenant's counts, and returns what autopilot may apply for each finding that
// is not resolved. Call it at every tick, after Advance. The tracker need not be the same each time.
func (d *Detector) Step(t *cardinality.Tracker, p Pipeline, tick uint64, now time.Time) map[string]autopilot.Offer {
	d.mu.Lock()
	defer d.mu.Unlock()
	at := d.beginLocked(t, tick, now)
	if at.startsSlice && at.oldest >= 0 {
		d.History = d.History.with(tick, t.Names())
		d.stems, d.lastStems = history{}, d.stems
		maps.DeleteFunc(d.passedOver, func(_ string, then uint64) bool { return ticksSince(then, tick) > window })
	}
	d.resumeLocked(t, p, at)
	if len(d.Open) > 0 || !at.learning && tick >= d.surveyDue {
		d.watchLocked(t, p, at)
	}
	d.Ended = slices.DeleteFunc(d.Ended, func(f *finding) bool { return ticksSince(f.Counted, tick) > window })
	offers := map[string]autopilot.Offer{}
	harmless := func(rule string) string {
		if len(p.ChangedQueries(rule)) > 0 {
			return ""
		}
		return rule
	}
	for _, f := range d.Open {
		f.learnTypes(p)
		s := f.suggest(d.opts)
		f.suggestion = &s
		f.ChangedQueries = p.ChangedQueries(s.Rule)
		offers[f.ID] = autopilot.Offer{}
		if !f.mayBeRollouts() {
			offers[f.ID] = autopilot.Offer{
				Lossless: harmless(s.Merging), WithDrops: cmp.Or(harmless(s.Unattended), harmless(s.Merging)),
				Unmergeable: s.Merging == "" && s.Unattended != "",
			}
		}
	}
	d.publishLocked()
	return offers
}

// resumeLocked judges the resolved findings now and then, and last in the step in which autopilot would withdraw their rules.
func (d *Detector) resumeLocked(t *cardinality.Tracker, p Pipeline, at moment) {
	names := sync.OnceValue(func() []cardinality.Name { return allNames(t) })
	d.Ended = slices.DeleteFunc(d.Ended, func(f *finding) bool {
		isSuccessor := func(other *finding) bool {
			return other.Began > f.Began && other.FirstMetric == f.FirstMetric && other.SourceJob == f.SourceJob && overlap(other.Labels, f.Labels)
		}
		switch {
		case ticksSince(f.Counted, at.tick)%recheckEvery != 0, len(d.Open) >= maxFindings, slices.ContainsFunc(d.Open, isSuccessor):
		case f.Names != nil:
			f.followNames(names(), p, at)
		default:
			f.judge(f.count(t, p, at), p, at)
		}
		if f.State != report.Resolved {
			d.Open = append(d.Open, f)
		}
		return f.State != report.Resolved
	})
}

func (d *Detector) watchLocked(t *cardinality.Tracker, p Pipeline, at moment) {
	candidates, newNames := d.survey(t, at)
	if at.hasTexts {
		d.watchLabels(candidates, at)
	}
	namesMatter := newNames || slices.ContainsFunc(d.Open, func(f *finding) bool { return f.Names != nil })
	if namesMatter && (at.startsSlice || at.tick >= d.namesDue) {
		d.watchNames(t, p, at)
	}
	for _, f := range d.Open {
		if f.Names == nil {
			f.predictAgain(at)
			f.judge(f.count(t, p, at), p, at)
		}
		if f.State == report.Resolved {
			d.Ended = append(d.Ended[max(len(d.Ended)-maxFindings, 0):], f)
		}
	}
	d.Open = slices.DeleteFunc(d.Open, func(f *finding) bool { return f.State == report.Resolved })
}

func (d *Detector) beginLocked(t *cardinality.Tracker, tick uint64, now time.Time) moment {
	started, ok := t.Started()
	if !ok {
		started = tick
	}
	if started != d.Started || tick < d.Tick {
		d.History, d.Started, d.surveyDue, d.namesDue, d.textsDue = nil, started, 0, 0, 0
	}
	watched := ticksSince(started, tick)
	at := moment{
		tick:        tick,
		time:        now,
		tickLength:  d.tickLength,
		startsSlice: tick/slice != d.Tick/slice,
		learning:    watched < learningTicks,
		hasTexts:    tick >= d.textsDue,
		oldest:      min(watched-startTicks, 2*cardinality.MaxAge),
		teamLabel:   d.opts.TeamLabel,
		sample:      func(metric string) cardinality.Sample { return d.withTeamsLocked(t.Sample(metric)) },
		up:          sync.OnceValue(func() cardinality.Sample { return t.Sample("up") }),
	}
	for _, f := range d.Open {
		f.LastGrowth = min(f.LastGrowth, tick)
	}
	if d.Tick, d.Learning = tick, (time.Time{}); at.learning {
		d.Learning = now.Add(time.Duration(learningTicks-watched) * d.tickLength)
	}
	return at
}

func (d *Detector) publishLocked() {
	v := &view{learningUntil: d.Learning}
	for _, f := range d.Open {
		v.findings = append(v.findings, f.report(d.opts))
	}
	for _, f := range d.Ended {
		v.resolved = append(v.resolved, f.report(d.opts))
	}
	slices.SortFunc(v.findings, func(a, b report.Finding) int {
		return cmp.Or(cmp.Compare(b.State, a.State), (b.SeriesNow-b.SeriesBefore)-(a.SeriesNow-a.SeriesBefore), strings.Compare(a.ID, b.ID))
	})
	d.published.Store(v)
}

// Findings returns the open findings and then the contained, largest first. The list is
// the caller's, but the lists and maps within a finding must not be changed.
func (d *Detector) Findings() []report.Finding {
	if v := d.published.Load(); v != nil {
		return slices.Clone(v.findings)
	}
	return nil
}

// Resolved returns the findings that were resolved within the last window, oldest first.
func (d *Detector) Resolved() []report.Finding {
	if v := d.published.Load(); v != nil {
		return slices.Clone(v.resolved)
	}
	return nil
}

// LearningUntil returns when findings can first open, or zero once they can.
func (d *Detector) LearningUntil() time.Time {
	if v := d.published.Load(); v != nil {
		return v.learningUntil
	}
	// No step has told the time yet.
	return time.Now().Add(learningTicks * d.tickLength)
}

// ForgetValues is for when the rewrites have changed, and the tracker has forgotten its texts. It takes
// the values that the rewrites remove out of the findings, and returns the ids of those whose rule had some.
func (d *Detector) ForgetValues(rewrites *policy.Planner) (ids []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.textsDue = d.Tick + scrapeGap + 1
	for _, f := range slices.Concat(d.Open, d.Ended) {
		if f.hide(rewrites, d.opts.TeamLabel) {
			ids = append(ids, f.ID)
		}
	}
	if len(d.Open)+len(d.Ended) > 0 {
		d.publishLocked()
	}
	return ids
}

// MarshalBinary serialises the findings, and the history of the metrics that are rising.
func (d *Detector) MarshalBinary() ([]byte, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	saved := d.state
	saved.Format, saved.History = stateFormat, d.History.worthSaving()
	return json.Marshal(saved)
}

// Load replaces the detector's state with a serialised one, less the values that rewrites
// remove, if that is not nil. After an error nothing has changed.
func (d *Detector) Load(data []byte, rewrites *policy.Planner) error {
	var saved state
	if err := json.Unmarshal(data, &saved); err != nil {
		return fmt.Errorf("reading findings: %w", err)
	}
	if saved.Format < 1 || saved.Format > stateFormat {
		return fmt.Errorf("reading findings: format is %d, and must be %d or older", saved.Format, stateFormat)
	}
	for _, f := range slices.Concat(saved.Open, saved.Ended) {
		if !f.restore() {
			return errors.New("reading findings: one is malformed")
		}
		if saved.Format == 1 {
			f.migrate(saved.Tick)
		}
		if rewrites != nil {
			f.hide(rewrites, d.opts.TeamLabel)
		}
	}
	maps.DeleteFunc(saved.History, func(_ string, c curve) bool { return len(c) == 0 })
	d.mu.Lock()
	defer d.mu.Unlock()
	d.state = saved
	d.publishLocked()
	return nil
}

// restore makes a decoded finding ready for use, and reports whether it is sound.
func (f *finding) restore() bool {
	if f == nil || f.Examples == nil || len(f.metrics()) == 0 || len(f.Established) > len(f.Labels) || f.Form != "" && len(f.Labels) != 1 {
		return false
	}
	if f.Names != nil {
		return f.Members == nil && f.Names.compile() == nil
	}
	return !slices.Contains(slices.Collect(maps.Values(f.Members)), nil)
}

// migrate fills in what format 1 lacked. Its rules took every metric for mergeable, until the next step.
func (f *finding) migrate(tick uint64) {
	f.noteOpening()
	f.State, f.Counted, f.Forwarded, f.Peak = report.Open, tick, f.SeriesNow, f.SeriesNow
	if f.Kept != nil && slices.Equal(f.Labels, []string{f.Kept.Label}) {
		f.Established = []matcher{*f.Kept}
	}
	if f.Kept = nil; f.Names != nil {
		f.SourceJob, f.FirstMetric = f.Names.Job, f.Names.Stem+"*"
	}
	for _, m := range f.Members {
		m.Type = suggest.Mergeable
	}
	if f.OfTargets = slices.ContainsFunc(f.Labels, targetLabel.MatchString); f.OfTargets {
		f.State, f.Reason = report.Resolved, "An older version raised it, which took new targets for an explosion."
	}
}
