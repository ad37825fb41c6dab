package guard

import (
	"encoding/json"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/cardguard/cardguard/internal/findings"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/state"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
)

// detection finds a tenant's explosions, and steers its autopilot.
type detection struct {
	t        *tenant
	log      *slog.Logger
	detector *findings.Detector
	// named is true once the suggested rules name the tenant.
	named bool
	// journalled is what the last journalled detector had open.
	journalled []string

	mu        sync.Mutex
	autopilot autopilot
}

func newDetection(t *tenant, log *slog.Logger) *detection {
	d := &detection{t: t, log: log, detector: findings.NewDetector(t.guard.opts.Window), autopilot: autopilot{}}
	d.nameTenant()
	return d
}

// nameTenant confines the suggested rules to the tenant. A guard that has never had a named one keeps them plain.
func (d *detection) nameTenant() {
	if !d.named && (d.t.name != "" || d.t.guard.tenants.anyNamed.Load()) {
		d.named = true
		d.detector.SetTenant(d.t.name)
	}
}

// tick looks for explosions, if this guard is the owner. It logs new findings, and
// journals the detector when they change and once a slice.
func (d *detection) tick(tick uint64, newSlice bool) {
	d.nameTenant()
	if d.t.Peers.IsOwner() {
		d.detector.Step(d.t.counts.tracker, tick, d.t.guard.opts.Now())
		d.steer(d.detector.Findings(), tick)
	}
	var ids []string
	for _, f := range d.detector.Findings() {
		if ids = append(ids, f.ID); !slices.Contains(d.journalled, f.ID) {
			d.log.Warn("Found an explosion", "id", f.ID, "summary", f.Summary)
		}
	}
	if slices.Sort(ids); newSlice || !slices.Equal(ids, d.journalled) {
		d.journal(state.Findings, d.detector.MarshalBinary)
		d.journal(state.Autopilot, d.marshalAutopilot)
	}
	d.journalled = ids
}

func (d *detection) journal(kind state.Kind, marshal func() ([]byte, error)) {
	data, err := marshal()
	if (replica{d.t}).logFailure(kind, err); err == nil {
		d.t.journal(kind, data)
	}
}

func (d *detection) forgetValues() { d.detector.ForgetValues() }

func (d *detection) loadFindings(data []byte, withValues bool) (err error) {
	if !withValues {
		theirs := findings.NewDetector(d.t.guard.opts.Window)
		if err := theirs.UnmarshalBinary(data); err != nil {
			return err
		}
		theirs.ForgetValues()
		if data, err = theirs.MarshalBinary(); err != nil {
			return err
		}
	}
	return d.detector.UnmarshalBinary(data)
}

// autopilot holds the suggested rules that a tenant has in force, by the id of their finding.
type autopilot map[string]*appliedRule

type appliedRule struct {
	Text string `json:"text"`
	// Until is the tick at which the rule is withdrawn, or 0 while its finding is open.
	Until uint64 `json:"until"`
	rules *policy.Rules
}

func ruleName(findingID string) string { return "autopilot:" + findingID }

func (r *appliedRule) parse(findingID string) (err error) {
	r.rules, err = policy.Parse(policy.File{Name: ruleName(findingID), Content: []byte(r.Text)})
	return err
}

func (d *detection) suggestions() []policy.Suggestion {
	d.mu.Lock()
	defer d.mu.Unlock()
	a := d.autopilot
	var all []policy.Suggestion
	for _, id := range slices.Sorted(maps.Keys(a)) {
		all = append(all, policy.Suggestion{Name: ruleName(id), Rules: a[id].rules})
	}
	return all
}

// steer applies the rules of open findings that lose nothing, and withdraws each
// a window after its finding has closed.
func (d *detection) steer(open []report.Finding, tick uint64) {
	on, _ := d.t.guard.currentRules().Autopilot(d.t.name)
	d.mu.Lock()
	applied := on && d.applyLocked(open)
	withdrawn, closed := d.withdrawLocked(open, tick, on)
	d.mu.Unlock()
	if applied || withdrawn || closed {
		d.journal(state.Autopilot, d.marshalAutopilot)
	}
	if applied || withdrawn {
		d.t.applyRules()
	}
}

func (d *detection) applyLocked(open []report.Finding) (changed bool) {
	for _, f := range open {
		if old := d.autopilot[f.ID]; !f.Lossless || old != nil && old.Text == f.Rule && old.Until == 0 {
			continue
		}
		rule := &appliedRule{Text: f.Rule}
		if err := rule.parse(f.ID); err != nil {
			d.log.Error("Autopilot can't apply a suggested rule", "err", err)
			continue
		}
		if d.autopilot[f.ID] == nil {
			d.log.Info("Autopilot applies a rule", "rule", ruleName(f.ID))
		}
		d.autopilot[f.ID], changed = rule, true
	}
	return changed
}

func (d *detection) withdrawLocked(open []report.Finding, tick uint64, on bool) (withdrawn, closed bool) {
	for id, rule := range d.autopilot {
		isOpen := slices.ContainsFunc(open, func(f report.Finding) bool { return f.ID == id })
		switch {
		case !on || rule.Until != 0 && tick >= rule.Until:
			d.log.Info("Autopilot withdraws a rule", "rule", ruleName(id))
			delete(d.autopilot, id)
			withdrawn = true
		case !isOpen && rule.Until == 0:
			rule.Until, closed = tick+window.TicksPerWindow, true
		}
	}
	return withdrawn, closed
}

func (d *detection) marshalAutopilot() ([]byte, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return json.Marshal(d.autopilot)
}

func (d *detection) loadAutopilot(data []byte) error {
	var stored map[string]appliedRule
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	applied := autopilot{}
	for id, rule := range stored {
		if err := rule.parse(id); err != nil {
			return err
		}
		applied[id] = &rule
	}
	d.mu.Lock()
	same := maps.EqualFunc(d.autopilot, applied, func(a, b *appliedRule) bool { return a.Text == b.Text })
	d.autopilot = applied
	d.mu.Unlock()
	if !same {
		d.t.applyRules()
	}
	return nil
}

// findings returns the open findings, marking those whose rule autopilot has in force.
func (d *detection) findings() []report.Finding {
	open := d.detector.Findings()
	on, dryRun := d.t.guard.currentRules().Autopilot(d.t.name)
	d.mu.Lock()
	defer d.mu.Unlock()
	for i := range open {
		open[i].Autopilot = on && !dryRun && d.autopilot[open[i].ID] != nil
	}
	return open
}
