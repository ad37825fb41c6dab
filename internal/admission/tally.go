package admission

import (
	"slices"
	"sync/atomic"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/policy"
)

// tally is what one rule has done, or in a dry run would have done.
type tally struct {
	name string
	// definition covers the name, the kind and the labels that the rule counts by.
	definition uint64
	dryRun     bool

	// changed counts the series that the rule rewrites or folds, wouldDrop those that a dry run spares.
	changed, wouldDrop int
	// dropped estimates the series that the rule drops or refuses, which are not remembered.
	// Those that it admitted later are also in readmitted.
	dropped, readmitted           cardinality.Window
	droppedSamples, mergedSamples atomic.Uint64
	// In a dry run: series that would be merged if they coincide, and those that would be dropped.
	merges, quantiles trial

	lastBudget *budget
}

func (t *tally) advance(now float64) {
	t.dropped.Advance(uint64(now))
	t.readmitted.Advance(uint64(now))
}

// effect is what a rule does to the series of a class.
type effect struct {
	tally *tally
	kind  effectKind
}

type effectKind uint8

const (
	changes effectKind = iota
	drops
	wouldChange
	wouldChangeQuantile
	wouldDrop
)

func (e effect) countSeries(c *Class, change int) {
	switch {
	case e.kind == changes:
		e.tally.changed += change
	case !c.isOutput || e.kind == drops:
	case e.kind == wouldDrop:
		e.tally.wouldDrop += change
	default:
		e.tally.trialOf(e.kind).changed += change
	}
}

func (c *Class) countSamples(n uint64) {
	if c.metric == nil {
		return
	}
	c.metric.samples.Add(n)
	for _, e := range c.effects {
		switch e.kind {
		case drops, wouldDrop:
			e.tally.droppedSamples.Add(n)
		case wouldChange, wouldChangeQuantile:
			e.tally.trialOf(e.kind).samples.Add(n)
		}
	}
}

// CountMerged credits the class's rule with samples that the merger took in.
func (c *Class) CountMerged(samples int) {
	if t := c.lastChange(); t != nil {
		t.mergedSamples.Add(uint64(samples))
	}
}

// CountDropped credits the class's rule with samples that the merger had to drop.
func (c *Class) CountDropped(samples int) {
	if t := c.lastChange(); t != nil {
		t.droppedSamples.Add(uint64(samples))
	}
}

func (c *Class) lastChange() *tally {
	for _, e := range slices.Backward(c.effects) {
		if e.kind == changes {
			return e.tally
		}
	}
	return nil
}

func (l *Ledger) definitionOf(rule *policy.Rule) uint64 {
	definition := mix(l.Hasher.Text(rule.Name), uint64(len(rule.By)))
	return l.hashAll(l.hashAll(definition, rule.By), rule.Labels)
}

// tallyLocked returns the tally of one of the present rules. It is made on first
// use, since most rules never match most tenants.
func (l *Ledger) tallyLocked(rule *policy.Rule) *tally {
	for i := range l.recentTallies {
		if recent := &l.recentTallies[i]; recent.rule == rule {
			return recent.tally
		}
	}
	t := l.tallies[rule.Name]
	if t == nil {
		t = l.newTallyLocked(rule.Name, l.definitionOf(rule), rule.DryRun)
	}
	copy(l.recentTallies[1:], l.recentTallies[:])
	l.recentTallies[0] = ruleTally{rule, t}
	return t
}

type ruleTally struct {
	rule  *policy.Rule
	tally *tally
}

const tallyBytes = 512

func (l *Ledger) newTallyLocked(name string, definition uint64, dryRun bool) *tally {
	t := &tally{name: name, definition: definition, dryRun: dryRun}
	t.advance(l.now)
	t.merges.outputs = table{account: l.Cache, lifetime: lifetime}
	t.quantiles.outputs = t.merges.outputs
	l.tallies[name] = t
	l.Cache.Force(tallyBytes)
	if dryRun {
		l.dryRuns = append(l.dryRuns, t)
	}
	return t
}

// dropOutdatedTalliesLocked starts the count anew for a rule that is gone, or is another rule now.
func (l *Ledger) dropOutdatedTalliesLocked() {
	l.recentTallies = [len(l.recentTallies)]ruleTally{}
	if len(l.tallies) == 0 {
		return
	}
	old := l.tallies
	l.tallies = make(map[string]*tally, len(old))
	for _, rule := range l.planner.Rules() {
		if t := old[rule.Name]; t != nil && t.definition == l.definitionOf(rule) && t.dryRun == rule.DryRun {
			l.tallies[rule.Name] = t
			delete(old, rule.Name)
		}
	}
	for _, t := range old {
		t.merges.outputs.clear()
		t.quantiles.outputs.clear()
		l.Cache.Give(tallyBytes)
	}
	l.dryRuns = slices.DeleteFunc(l.dryRuns, func(t *tally) bool { return old[t.name] == t })
}

func (l *Ledger) advanceTalliesLocked() {
	for _, t := range l.tallies {
		t.advance(l.now)
	}
	for _, t := range l.dryRuns {
		t.mergedSamples.Add(t.merges.coinciding(t.merges.samples.Swap(0)))
		t.droppedSamples.Add(t.quantiles.coinciding(t.quantiles.samples.Swap(0)))
	}
}
