package guard

import (
	"log/slog"
	"maps"
	"slices"

	"github.com/cardguard/cardguard/internal/autopilot"
	"github.com/cardguard/cardguard/internal/findings"
	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/state"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// detection finds a tenant's explosions, and steers its autopilot. It is the detector's [findings.Pipeline].
type detection struct {
	t         *tenant
	detector  *findings.Detector
	autopilot *autopilot.Pilot

	// journalled holds the state of each finding when the detector was last journalled.
	journalled map[string]report.FindingState
	// changedQueries holds the answers of this slice, by rule.
	changedQueries map[string][]string
}

func newDetection(t *tenant, log *slog.Logger) *detection {
	// A guard that has never had a named tenant keeps its suggested rules plain.
	tenants := func() []string {
		if t.name == "" && !t.guard.tenants.anyNamed.Load() {
			return nil
		}
		return []string{t.name}
	}
	opts := findings.Options{Window: t.guard.opts.Window, TeamLabel: t.guard.opts.TeamLabel, Tenants: tenants}
	return &detection{t: t, detector: findings.NewDetector(opts), autopilot: autopilot.New(t.name, log), changedQueries: map[string][]string{}}
}

// tick looks for explosions, if this guard is the owner. It journals the findings
// and autopilot's rules when they change, and once a slice.
func (d *detection) tick(tick uint64, newSlice bool) {
	t := d.t
	var rulesChanged, unsaved bool
	if newSlice {
		clear(d.changedQueries)
	}
	if t.Peers.IsOwner() {
		offers := d.detector.Step(t.counts.tracker, d, tick, t.guard.opts.Now())
		rulesChanged, unsaved = d.autopilot.Steer(t.guard.currentRules(), offers, tick)
	}
	states := map[string]report.FindingState{}
	for _, f := range d.detector.Findings() {
		states[f.ID] = f.State
	}
	if newSlice || unsaved || !maps.Equal(states, d.journalled) {
		d.journal(state.Findings, d.detector.MarshalBinary)
		d.journal(state.Autopilot, d.autopilot.MarshalBinary)
	}
	d.journalled = states
	if rulesChanged {
		t.applyRules()
	}
}

func (d *detection) journal(kind state.Kind, marshal func() ([]byte, error)) {
	data, err := marshal()
	(tenantRecords{d.t}).logFailure(kind, err)
	if err == nil {
		d.t.journal(kind, data)
	}
}

func (d *detection) suggestions() []policy.Suggestion { return d.autopilot.Suggestions() }

func (d *detection) rewrites() *policy.Planner { return d.t.guard.currentRules().For(d.t.name) }

func (d *detection) forgetValues() { d.autopilot.Forget(d.detector.ForgetValues(d.rewrites())) }

func (d *detection) loadFindings(data []byte, withValues bool) error {
	if withValues {
		return d.detector.Load(data, nil)
	}
	return d.detector.Load(data, d.rewrites())
}

func (d *detection) loadAutopilot(data []byte) error {
	changed, err := d.autopilot.Load(data)
	if changed {
		d.t.applyRules()
	}
	return err
}

// findings returns those that are open or contained.
func (d *detection) findings() []report.Finding {
	return d.autopilot.Mark(d.t.guard.currentRules(), d.detector.Findings())
}

// count returns how many findings are in a state.
func (d *detection) count(state report.FindingState) int {
	return len(slices.DeleteFunc(d.detector.Findings(), func(f report.Finding) bool { return f.State != state }))
}

func (d *detection) Forwarded(metric string, team *string) int {
	if team == nil {
		return d.t.admission.Forwarded(metric)
	}
	return d.t.admission.ForwardedOfTeam(metric, *team)
}

func (d *detection) ForwardedWhere(test func(metric string) bool) int {
	return d.t.admission.ForwardedWhere(test)
}

func (d *detection) IsExact() bool { return d.t.admission.Health().Exact }

func (d *detection) RuleFor(ls series.Labels) string {
	if e := d.t.admission.Explain(ls, nil); e.Verdict != report.Forwarded || e.As != ls.String() {
		return e.Rule
	}
	return ""
}

func (d *detection) ForwardedAs(ls series.Labels) string { return d.t.admission.Explain(ls, nil).As }

func (d *detection) TypeOf(ls series.Labels) metrictype.Type {
	return d.t.merging.Types().Of(d.t.guard.currentRules(), ls)
}

func (d *detection) ChangedQueries(rule string) []string {
	changed, known := d.changedQueries[rule]
	if ask := d.t.guard.opts.ChangedQueries; !known && ask != nil {
		if rules, err := policy.Parse(policy.File{Name: "suggested", Content: []byte(rule)}); err == nil {
			changed = ask(d.t.guard.Inventory(d.t.name), rules)
		}
		d.changedQueries[rule] = changed
	}
	return changed
}
