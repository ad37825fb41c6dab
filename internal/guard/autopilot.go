package guard

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
)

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

func (a autopilot) suggestions() []policy.Suggestion {
	var all []policy.Suggestion
	for _, id := range slices.Sorted(maps.Keys(a)) {
		all = append(all, policy.Suggestion{Name: ruleName(id), Rules: a[id].rules})
	}
	return all
}

// steer applies the rules of open findings that lose nothing, and withdraws each
// a window after its finding has closed.
func (t *tenant) steer(open []report.Finding, tick uint64) {
	on, _ := t.guard.currentRules().Autopilot(t.name)
	t.mu.Lock()
	applied := on && t.applyLocked(open)
	withdrawn, closed := t.withdrawLocked(open, tick, on)
	t.mu.Unlock()
	if applied || withdrawn || closed {
		t.saveAutopilot(t.keepAsOwner)
	}
	if applied || withdrawn {
		t.applyRules()
	}
}

func (t *tenant) applyLocked(open []report.Finding) (changed bool) {
	for _, f := range open {
		if old := t.autopilot[f.ID]; !f.Lossless || old != nil && old.Text == f.Rule && old.Until == 0 {
			continue
		}
		rule := &appliedRule{Text: f.Rule}
		if err := rule.parse(f.ID); err != nil {
			t.guard.opts.Logger.Error("Autopilot can't apply a suggested rule", "tenant", t.name, "err", err)
			continue
		}
		if t.autopilot[f.ID] == nil {
			t.guard.opts.Logger.Info("Autopilot applies a rule", "tenant", t.name, "rule", ruleName(f.ID))
		}
		t.autopilot[f.ID], changed = rule, true
	}
	return changed
}

func (t *tenant) withdrawLocked(open []report.Finding, tick uint64, on bool) (withdrawn, closed bool) {
	for id, rule := range t.autopilot {
		isOpen := slices.ContainsFunc(open, func(f report.Finding) bool { return f.ID == id })
		switch {
		case !on || rule.Until != 0 && tick >= rule.Until:
			t.guard.opts.Logger.Info("Autopilot withdraws a rule", "tenant", t.name, "rule", ruleName(id))
			delete(t.autopilot, id)
			withdrawn = true
		case !isOpen && rule.Until == 0:
			rule.Until, closed = tick+window.TicksPerWindow, true
		}
	}
	return withdrawn, closed
}

func (t *tenant) saveAutopilot(emit emitter) {
	t.mu.Lock()
	data, err := json.Marshal(t.autopilot)
	t.mu.Unlock()
	t.emitMarshalled(emit, recordAutopilot, data, err)
}

func (t *tenant) loadAutopilot(data []byte) error {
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
	t.mu.Lock()
	same := maps.EqualFunc(t.autopilot, applied, func(a, b *appliedRule) bool { return a.Text == b.Text })
	t.autopilot = applied
	t.mu.Unlock()
	if !same {
		t.applyRules()
	}
	return nil
}

// findings returns the open findings, marking those whose rule autopilot has in force.
func (t *tenant) findings() []report.Finding {
	open := t.detector.Findings()
	on, dryRun := t.guard.currentRules().Autopilot(t.name)
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range open {
		open[i].Autopilot = on && !dryRun && t.autopilot[open[i].ID] != nil
	}
	return open
}
