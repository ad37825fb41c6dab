// Package admission decides, exactly, which series of one tenant are forwarded.
//
// It remembers an id, a stamp and a class for each series, and nothing else. A
// class is what many series have in common: their metric, their budgets and what
// the rules do to them. [Ledger.LookUp] answers for the series that it has seen
// in this slice; [Ledger.Decide] takes the rest, and is the only place where
// rules run and budgets are charged.
package admission

import (
	"slices"
	"sync"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// Options configure a Ledger.
type Options struct {
	Hasher series.Hasher
	// Series pays for what admission must know, Cache for what only saves work or feeds reports.
	Series, Cache *memory.Account
	// Journal receives each change before it takes effect, for [Ledger.Load]. It is
	// nil in a ledger that keeps no state, or is yet to be loaded.
	Journal func(record []byte)
	// Shared is true if other guards apply the journal: see [Ledger.Apply].
	Shared bool
	// IsMerged tells whether a rewritten series is merged with others, rather
	// than forwarded as a series of its own.
	IsMerged func(id series.ID, editID uint64) bool
}

// Ledger holds one tenant's series and budgets. It is safe for concurrent use.
type Ledger struct {
	Options

	advancing   sync.Mutex
	mu          sync.RWMutex
	planner     *policy.Planner
	rulesDigest uint64
	// mayCoincide is true if a rule can give one series the labels of another.
	mayCoincide bool
	// rulesNewUntil is the slice until which a scrape may have begun under other rules.
	rulesNewUntil uint64
	// generation rises with every change of rules, refusalEpoch also whenever a
	// refusal may no longer hold. A class made under another is out of date.
	generation, refusalEpoch uint32
	now                      float64 // in ticks
	slice                    uint64

	outputs  table // forwarded series, by the id under which they leave
	sources  table // series that go through the merger, by the id under which they arrive
	refusals table // a bounded cache of series that were dropped or refused
	heirs    table // merged series of earlier rules, with the one that took their place
	replicas table // values of the replica labels

	classes    classSet
	metrics    map[uint64]*metric
	total      metric
	budgets    map[uint64]*budget
	tallies    map[string]*tally
	dryRuns    []*tally
	histograms histograms

	recentTallies [4]ruleTally

	// inexactUntil and fullUntil are the slices until which a lack of memory shows in reports.
	inexactUntil, fullUntil uint64

	journal encoder
	loader  decoder
	key     classKey
	scratch
}

// scratch borrows from the request that is being decided, and would keep its buffer alive.
type scratch struct {
	ruling, lookAhead ruling
	edit              series.Edit
	labels            series.Labels
}

func (l *Ledger) dropScratchLocked() { l.scratch, l.key.Hidden = scratch{}, nil }

// New returns an empty ledger. Call SetRules before anything else.
func New(opts Options) *Ledger {
	l := &Ledger{
		Options: opts,
		metrics: map[uint64]*metric{},
		budgets: map[uint64]*budget{},
		tallies: map[string]*tally{},
	}
	l.classes.init()
	l.histograms.init()
	l.outputs = table{kind: outputsTable, account: opts.Series, lifetime: lifetime}
	l.sources = table{account: opts.Series, lifetime: lifetime}
	l.refusals = table{account: opts.Cache, lifetime: shortLifetime}
	l.heirs = table{account: opts.Series, lifetime: lifetime}
	l.replicas = table{kind: replicasTable, account: opts.Series, lifetime: lifetime}
	l.histograms.families = table{kind: familiesTable, account: opts.Series, lifetime: lifetime}
	l.histograms.mixed = table{account: opts.Series, lifetime: lifetime}
	l.histograms.births = table{kind: birthsTable, account: opts.Cache, lifetime: shortLifetime}
	return l
}

// SetRules takes a planner, and the digest of its rules files. Each known series is planned again at its next
// sample, and until then keeps the places that it has.
func (l *Ledger) SetRules(planner *policy.Planner, digest uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.planner, l.rulesDigest = planner, mix(digest, uint64(len(planner.Rules())))
	l.rulesNewUntil = l.slice + shortLifetime
	l.mayCoincide = slices.ContainsFunc(planner.Rules(), (*policy.Rule).ChangesLabels)
	l.generation++
	l.refusalEpoch++
	l.dropOutdatedTalliesLocked()
	clear(l.classes.treatments) // they point to tallies
	for _, c := range l.classes.bySlot {
		if c != nil && c.isOutput && c.series > 0 {
			l.chargeByNameLocked(c)
		}
	}
}

// IsEmpty reports whether no series is forwarded or was lately refused.
func (l *Ledger) IsEmpty() bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return len(l.metrics) == 0
}

// mix folds one more word into a key.
func mix(key, word uint64) uint64 { return series.ID(key*0x9e3779b97f4a7c15 + word).Mixed() }
