// Package findings notices explosions in a tenant's counts, names their cause,
// and writes the rule that stops them.
//
// There is one method for every shape. The ages of a metric's series tell whether
// it keeps growing beyond its own past (trend.go). A sample tells which labels
// bring the new series (blame.go) and what those have in common (scope.go).
// Metrics with one cause make one finding (labels.go). Names that share a stem
// are judged as if they were the series of one metric (names.go).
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
	"github.com/cardguard/cardguard/internal/report"
)

const (
	// What arrives in a tracker's first startTicks was there all along, and no
	// finding opens in its first learningTicks.
	startTicks    = scrapeGap + 1
	learningTicks = window / 2

	maxFindings = 100
	stateFormat = 1
)

// Detector watches one tenant. It is safe for concurrent use, and its readers never wait for a step.
type Detector struct {
	tickLength time.Duration
	published  atomic.Pointer[view]

	mu      sync.Mutex
	tenants []quoted
	state
	// passedOver holds the tick at which a growing metric was last found to belong to no finding.
	passedOver map[string]uint64
	// stems is the history of name stems as of this slice, and lastStems as of the one before.
	stems, lastStems history
	// namesDue puts off the next look at the names, while a flood makes that costly.
	namesDue uint64
	// surveyDue puts off the next look at a tenant in which nothing grows.
	surveyDue uint64
}

// state is what outlives a restart.
type state struct {
	Format  int
	Open    []*finding
	History history
	// Started is the first tick of the tracker that History is about, and Tick that of the last step.
	Started, Tick uint64
	Learning      time.Time `json:",omitzero"`
}

type view struct {
	findings      []report.Finding
	learningUntil time.Time
}

// moment is the time of one step.
type moment struct {
	tick        uint64
	time        time.Time
	tickLength  time.Duration
	startsSlice bool
	learning    bool
	// oldest is the greatest age that doesn't belong to the tracker's start.
	oldest int
}

// NewDetector returns a detector that has seen nothing.
func NewDetector(windowLength time.Duration) *Detector {
	return &Detector{tickLength: windowLength / window, passedOver: map[string]uint64{}, stems: history{}}
}

// SetTenant confines the suggested rules to a tenant. Until then they apply to all.
func (d *Detector) SetTenant(tenant string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tenants = []quoted{quoted(tenant)}
	for _, f := range d.Open {
		f.rule = ""
	}
	d.publishLocked()
}

// Step looks at the tenant's counts. Call it at every tick, after Advance. The
// tracker need not be the same one each time.
func (d *Detector) Step(t *cardinality.Tracker, tick uint64, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	at := d.beginLocked(t, tick, now)
	if at.startsSlice && at.oldest >= 0 {
		d.History = d.History.with(tick, t.Names())
		d.stems, d.lastStems = history{}, d.stems
		maps.DeleteFunc(d.passedOver, func(_ string, then uint64) bool { return ticksSince(then, tick) > window })
	}
	if len(d.Open) > 0 || !at.learning && tick >= d.surveyDue {
		d.watchLocked(t, at)
	}
	d.publishLocked()
}

func (d *Detector) watchLocked(t *cardinality.Tracker, at moment) {
	for _, f := range d.Open {
		if f.Waiting > 0 {
			f.recallValues(t)
		}
	}
	candidates, newNames := d.survey(t, at)
	d.watchLabels(t, candidates, at)
	namesMatter := newNames || slices.ContainsFunc(d.Open, func(f *finding) bool { return f.Names != nil })
	if namesMatter && (at.startsSlice || at.tick >= d.namesDue) {
		d.watchNames(t, at)
	}
	for _, f := range d.Open {
		if f.Names == nil {
			f.SeriesNow = 0
			for metric := range f.Members {
				f.SeriesNow += t.Series(metric)
			}
		}
	}
	d.Open = slices.DeleteFunc(d.Open, func(f *finding) bool { return f.isOver(at) })
}

func (d *Detector) beginLocked(t *cardinality.Tracker, tick uint64, now time.Time) moment {
	started, ok := t.Started()
	if !ok {
		started = tick
	}
	if started != d.Started || tick < d.Tick {
		d.History, d.Started, d.surveyDue, d.namesDue = nil, started, 0, 0
	}
	watched := ticksSince(started, tick)
	at := moment{
		tick:        tick,
		time:        now,
		tickLength:  d.tickLength,
		startsSlice: tick/slice != d.Tick/slice,
		learning:    watched < learningTicks,
		oldest:      min(watched-startTicks, 2*cardinality.MaxAge),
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
		v.findings = append(v.findings, f.report(d.tenants))
	}
	slices.SortFunc(v.findings, func(a, b report.Finding) int {
		return cmp.Or((b.SeriesNow-b.SeriesBefore)-(a.SeriesNow-a.SeriesBefore), strings.Compare(a.ID, b.ID))
	})
	d.published.Store(v)
}

// Findings returns the open findings, largest first. The list is the caller's,
// but the lists and maps within a finding must not be changed.
func (d *Detector) Findings() []report.Finding {
	if v := d.published.Load(); v != nil {
		return slices.Clone(v.findings)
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

// ForgetValues drops every label value from the findings. Those that are not
// hidden return with their next samples. Until then a finding whose rule needs
// them is not Lossless, and its rule is only a comment.
func (d *Detector) ForgetValues() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.Open) == 0 {
		return
	}
	for _, f := range d.Open {
		f.forgetValues()
	}
	d.publishLocked()
}

// MarshalBinary serialises the open findings, and the history of the metrics that are rising.
func (d *Detector) MarshalBinary() ([]byte, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	saved := d.state
	saved.Format, saved.History = stateFormat, d.History.worthSaving()
	return json.Marshal(saved)
}

// UnmarshalBinary replaces the detector's state with a serialised one. After an error nothing has changed.
func (d *Detector) UnmarshalBinary(data []byte) error {
	var saved state
	if err := json.Unmarshal(data, &saved); err != nil {
		return fmt.Errorf("reading findings: %w", err)
	}
	if saved.Format != stateFormat {
		return fmt.Errorf("reading findings: format is %d, and must be %d", saved.Format, stateFormat)
	}
	if slices.ContainsFunc(saved.Open, func(f *finding) bool { return !f.restore() }) {
		return errors.New("reading findings: one is malformed")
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
	if f == nil || f.Examples == nil || len(f.metrics()) == 0 {
		return false
	}
	if f.Names != nil {
		return f.Members == nil && f.Names.compile() == nil
	}
	return !slices.Contains(slices.Collect(maps.Values(f.Members)), nil)
}
