// Package autopilot keeps the suggested rules that one tenant has in force.
//
// A rule stays for as long as its finding does, and a finding stays for as long
// as a rule saves its series.
package autopilot

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
)

// Offer is what may be applied for one finding. A rule is "" if there is none.
type Offer struct {
	// Lossless only merges. WithDrops also drops or refuses what can't be merged.
	Lossless, WithDrops string
	// Unmergeable is true if merging is not right for any of the series, so a rule in force must not outlast its offer.
	Unmergeable bool
}

// Pilot is safe for concurrent use. It holds its lock for no call but to the log.
type Pilot struct {
	tenant string
	log    *slog.Logger

	mu sync.Mutex
	// applied holds the rules by the id of their finding.
	applied map[string]*appliedRule
	forgot  bool
}

type appliedRule struct {
	Text string `json:"text"`
	// Until is the tick at which the rule is withdrawn, or 0 until its finding is resolved.
	Until uint64 `json:"until"`
	rules *policy.Rules
}

// New returns a pilot with no rule in force.
func New(tenant string, log *slog.Logger) *Pilot {
	return &Pilot{tenant: tenant, log: log, applied: map[string]*appliedRule{}}
}

func ruleName(findingID string) string { return "autopilot:" + findingID }

func parse(findingID, text string) (*policy.Rules, error) {
	return policy.Parse(policy.File{Name: ruleName(findingID), Content: []byte(text)})
}

// Steer applies the offers, one for each finding that is not resolved, and withdraws a rule
// a window after its finding has gone. It reports whether the rules changed, and whether
// there is anything new to save.
func (p *Pilot) Steer(rules *policy.Rules, offers map[string]Offer, tick uint64) (changed, unsaved bool) {
	on, _ := rules.Autopilot(p.tenant)
	p.mu.Lock()
	defer p.mu.Unlock()
	changed, p.forgot = p.forgot, false
	for id, offer := range offers {
		text := offer.Lossless
		if rules.AutopilotMayDrop() {
			text = offer.WithDrops
		}
		switch old := p.applied[id]; {
		case on && text != "" && (old == nil || old.Text != text):
			changed = p.applyLocked(id, text) || changed
		case old == nil:
		case text == "" && offer.Unmergeable:
			p.withdrawLocked(id)
			changed = true
		case old.Until != 0:
			old.Until, unsaved = 0, true // the finding is back
		}
	}
	for id, rule := range p.applied {
		_, isOffered := offers[id]
		allowed := on && (rules.AutopilotMayDrop() || slices.ContainsFunc(rule.rules.All(), func(r *policy.Rule) bool { return !r.Drops() }))
		switch {
		case !allowed, rule.Until != 0 && tick >= rule.Until:
			p.withdrawLocked(id)
			changed = true
		case !isOffered && rule.Until == 0:
			rule.Until, unsaved = tick+window.TicksPerWindow, true
		}
	}
	return changed, changed || unsaved
}

func (p *Pilot) withdrawLocked(id string) {
	p.log.Info("Autopilot withdraws a rule", "rule", ruleName(id))
	delete(p.applied, id)
}

func (p *Pilot) applyLocked(id, text string) bool {
	rules, err := parse(id, text)
	if err != nil {
		p.log.Error("Autopilot can't apply a suggested rule", "err", err)
		return false
	}
	if p.applied[id] == nil {
		p.log.Info("Autopilot applies a rule", "rule", ruleName(id))
	}
	p.applied[id] = &appliedRule{Text: text, rules: rules}
	return true
}

// Suggestions returns the rules in force, for [policy.Rules.For].
func (p *Pilot) Suggestions() (all []policy.Suggestion) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(p.applied)) {
		all = append(all, policy.Suggestion{Name: ruleName(id), Rules: p.applied[id].rules})
	}
	return all
}

// Mark notes in each finding the rule that is in force for it, and returns the findings.
func (p *Pilot) Mark(rules *policy.Rules, findings []report.Finding) []report.Finding {
	on, dryRun := rules.Autopilot(p.tenant)
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, f := range findings {
		if rule := p.applied[f.ID]; rule != nil && on && !dryRun {
			findings[i].Autopilot, findings[i].AutopilotRule = true, rule.Text
		}
	}
	return findings
}

// Forget drops the rules of some findings, which hold values that must not be kept. They stay
// in force until the next Steer, which puts the findings' present rules in their place.
func (p *Pilot) Forget(findingIDs []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, id := range findingIDs {
		p.forgot = p.forgot || p.applied[id] != nil
		delete(p.applied, id)
	}
}

// MarshalBinary serialises the rules in force.
func (p *Pilot) MarshalBinary() ([]byte, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return json.Marshal(p.applied)
}

// Load replaces the rules in force with serialised ones, and reports whether they differ.
func (p *Pilot) Load(data []byte) (changed bool, err error) {
	var stored map[string]appliedRule
	if err := json.Unmarshal(data, &stored); err != nil {
		return false, fmt.Errorf("reading autopilot's rules: %w", err)
	}
	applied := make(map[string]*appliedRule, len(stored))
	for id, rule := range stored {
		if rule.rules, err = parse(id, rule.Text); err != nil {
			return false, err
		}
		applied[id] = &rule
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	changed = !maps.EqualFunc(p.applied, applied, func(a, b *appliedRule) bool { return a.Text == b.Text })
	p.applied = applied
	return changed, nil
}
