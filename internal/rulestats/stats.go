// Package rulestats counts what one tenant's rules have done, and what its dry
// runs would have done, and puts a verdict on a series into words.
//
// It has no lock. Admission calls it under its own, apart from the counts of
// samples, which are atomic, and from what works on a [Totals].
package rulestats

import (
	"sync/atomic"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// Stats holds the counts of one tenant's rules.
type Stats struct {
	hasher  series.Hasher
	account *memory.Account
	tick    uint64
	lastID  uint64

	// rules has a rule from its first series on, since most rules never match most tenants.
	rules map[string]*Rule
	last  [2]*Rule
	// dryRuns and changing count the dry runs, and the live rules that can change labels.
	dryRuns, changing int
	// liveDigest and dryDigest stand for the rules on which a dry run's result depends.
	liveDigest, dryDigest uint64
}

// allDryRuns is the rule that stands for all dry runs together. No file can give a rule its name.
var allDryRuns = &policy.Rule{Name: Together, DryRun: true}

// New returns counts without rules, whose memory comes from account.
func New(hasher series.Hasher, account *memory.Account) *Stats {
	return &Stats{hasher: hasher, account: account, rules: map[string]*Rule{}}
}

// Rule is what one rule has done, or in a dry run would have done.
type Rule struct {
	rule *policy.Rule
	id   uint64
	// Definition covers the name and the labels that the rule counts by. It is stored.
	Definition uint64

	// changed counts the series that the rule rewrites or folds, wouldDrop those that a dry run spares.
	changed, wouldDrop int
	// Dropped are the series that it drops or refuses.
	Dropped       Dropped
	mergedSamples atomic.Uint64
	// In a dry run: the series that would be merged if they coincide, and those that would then be dropped.
	merges, quantiles trial
	// steps has what this rule and those before it merge, of the series that it is the last to merge.
	steps map[*Rule]*step
}

const ruleBytes = 640

// Definition returns [Rule.Definition].
func Definition(h series.Hasher, rule *policy.Rule) uint64 {
	return h.Chain(h.Chain(series.Mix(h.Text(rule.Name), uint64(len(rule.By))), rule.By), rule.Labels)
}

// Of returns the counts of one of the present rules.
func (s *Stats) Of(rule *policy.Rule) *Rule {
	for _, r := range s.last {
		if r != nil && r.rule == rule {
			return r
		}
	}
	r := s.rules[rule.Name]
	if r == nil {
		s.lastID++
		r = &Rule{rule: rule, id: s.lastID, Definition: Definition(s.hasher, rule)}
		r.Dropped.series, r.Dropped.admitted = s.newSketch(), s.newSketch()
		r.merges.outputs = idtable.Expiring{Account: s.account, Lifetime: idtable.Lifetime}
		r.quantiles.outputs = r.merges.outputs
		s.rules[rule.Name] = r
		s.account.Force(ruleBytes)
	}
	s.last = [...]*Rule{r, s.last[0]}
	return r
}

// SetRules starts the count anew for a rule whose definition has changed, and for a dry run whose result may have.
func (s *Stats) SetRules(rules []*policy.Rule) {
	var liveDigest, dryDigest uint64
	s.dryRuns, s.changing, s.last = 0, 0, [2]*Rule{}
	for _, rule := range rules {
		switch {
		case rule.DryRun:
			s.dryRuns, dryDigest = s.dryRuns+1, series.Mix(dryDigest, rule.ScopeDigest())
		case rule.ChangesLabels():
			s.changing++
			fallthrough
		case rule.Kind == policy.Rewrite:
			liveDigest = series.Mix(liveDigest, rule.ScopeDigest())
		}
	}
	old, sameLive := s.rules, liveDigest == s.liveDigest
	s.rules = make(map[string]*Rule, len(old))
	keep := func(rule *policy.Rule, sameResult bool) {
		switch r := old[rule.Name]; {
		case r == nil, r.Definition != Definition(s.hasher, rule), r.rule.DryRun != rule.DryRun:
		case !rule.DryRun, sameResult && r.rule.ScopeDigest() == rule.ScopeDigest():
			r.rule, s.rules[rule.Name] = rule, r
			delete(old, rule.Name)
		}
	}
	for _, rule := range rules {
		keep(rule, sameLive || rule.Kind != policy.Rewrite && !rule.Fold)
	}
	keep(allDryRuns, sameLive && dryDigest == s.dryDigest)
	s.liveDigest, s.dryDigest = liveDigest, dryDigest
	for _, r := range s.rules {
		if !sameLive {
			r.closeSteps()
		}
	}
	for _, r := range old {
		r.closeSteps()
		r.Dropped.Close()
		r.merges.outputs.Clear()
		r.quantiles.outputs.Clear()
		s.account.Give(ruleBytes)
	}
}

// Advance is called at every tick.
func (s *Stats) Advance(tick uint64) {
	s.tick = tick
	for _, r := range s.rules {
		r.Dropped.Advance()
		r.mergedSamples.Add(r.merges.coinciding(r.merges.samples.Swap(0)))
		r.Dropped.samples.Add(r.quantiles.coinciding(r.quantiles.samples.Swap(0)))
		for _, step := range r.steps {
			step.before.advance()
			step.after.advance()
		}
	}
}

// Expire is called for every shard of a table when a slice begins.
func (s *Stats) Expire(shard int, slice uint64) {
	for _, r := range s.rules {
		if r.rule.DryRun {
			r.merges.outputs.Expire(shard, slice, r.merges.forget)
			r.quantiles.outputs.Expire(shard, slice, r.quantiles.forget)
		}
	}
}

// Effect is what a rule does to a set of series.
type Effect struct {
	Rule *Rule
	Kind Kind
	// Budget, unless nil, is told of dropped samples too.
	Budget *Dropped
}

// Kind is a kind of effect.
type Kind uint8

// The kinds of effect.
const (
	Changes Kind = iota
	Drops
	wouldChange
	wouldChangeQuantile
	wouldDrop
)

// Key is the same for equal effects.
func (e Effect) Key() uint64 {
	key := e.Rule.id<<3 | uint64(e.Kind)
	if e.Budget != nil {
		key += e.Budget.id << 32
	}
	return key
}

// ChangedBy returns the name of the rule, and whether it changes labels or in a dry run would.
func (e Effect) ChangedBy() (rule string, changes bool) {
	return e.Rule.rule.Name, e.Kind != Drops && e.Kind != wouldDrop && e.Rule.rule != allDryRuns
}

// CountSeries follows the number of series with this effect. A live change is
// counted by its sources, and a dry run by the series that are forwarded.
func (e Effect) CountSeries(areForwarded bool, change int) {
	switch {
	case e.Kind == Changes:
		e.Rule.changed += change
	case !areForwarded || e.Kind == Drops:
	case e.Kind == wouldDrop:
		e.Rule.wouldDrop += change
	default:
		e.Rule.trialOf(e.Kind).changed += change
	}
}

// Changed returns how many series the rule changes.
func (r *Rule) Changed() int { return r.changed }

// CountSamples counts samples of series with this effect.
func (e Effect) CountSamples(n uint64) {
	switch e.Kind {
	case Changes:
	case Drops, wouldDrop:
		e.Rule.Dropped.samples.Add(n)
		if e.Budget != nil {
			e.Budget.samples.Add(n)
		}
	default:
		e.Rule.trialOf(e.Kind).samples.Add(n)
	}
}

// CountMerged counts samples that the aggregator took in, and that it had to drop.
func (r *Rule) CountMerged(merged, dropped int) {
	r.mergedSamples.Add(uint64(merged))
	r.Dropped.samples.Add(uint64(dropped))
}
