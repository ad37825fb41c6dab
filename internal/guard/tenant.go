package guard

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/findings"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/policy"
)

// tenant holds everything that is counted, limited or merged for one tenant.
type tenant struct {
	guard *Guard
	name  string

	ledger   *admission.Ledger
	tracker  *cardinality.Tracker
	detector *findings.Detector
	merger   *merge.Merger
	types    *merge.Types
	history  history
	clock    clock
	accounts []*memory.Account

	// mu orders changes of rules, and guards autopilot.
	mu        sync.Mutex
	autopilot autopilot

	// writers counts the requests in progress. A tenant is removed only while there are none.
	writers atomic.Int64
	// mayMerge is true if a rule can change labels, hasSources once one has.
	mayMerge, hasSources atomic.Bool
	flushing             atomic.Bool
	// savedFindings is what the last journalled detector had open.
	savedFindings string
}

// tenantBytes is what a tenant costs before it has any series.
const tenantBytes = 16 << 10

func (g *Guard) newTenant(name string) *tenant {
	t := &tenant{guard: g, name: strings.Clone(name), autopilot: autopilot{}, detector: findings.NewDetector(g.opts.Window)}
	account := func(pool *memory.Pool) *memory.Account {
		t.accounts = append(t.accounts, pool.NewAccount())
		return t.accounts[len(t.accounts)-1]
	}
	account(g.pools.tenants).Force(tenantBytes)
	cache := account(g.pools.cache)
	t.history.account = cache
	t.types = merge.NewTypes(cache)
	t.tracker = cardinality.NewTracker(cardinality.TrackerOptions{Hasher: g.hasher, Memory: account(g.pools.sketches)})
	t.merger = merge.New(merge.Options{
		Hasher: g.hasher, Window: g.opts.Window, Memory: account(g.pools.merging), Storage: g.opts.Storage,
		Types: t.types, Journal: t.journal(recordMerge), Logger: g.opts.Logger.With("tenant", t.name), Now: g.opts.Now,
	})
	planner := g.rules.For(name)
	t.ledger = admission.New(admission.Options{
		Hasher: g.hasher, Series: account(g.pools.series), Cache: cache, IsMerged: t.merger.IsMerged,
	}, planner)
	t.tellMerger(g.rules, planner)
	return t
}

// acquire returns a tenant for one write, after which the caller must decrement
// its writers. It returns nil for a new tenant that there is no memory for.
func (g *Guard) acquire(name string) *tenant {
	g.mu.RLock()
	t := g.tenants[name]
	if t != nil {
		t.writers.Add(1)
	}
	g.mu.RUnlock()
	if t != nil {
		return t
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	if t = g.tenants[name]; t == nil {
		if g.pools.tenants.Used()+tenantBytes > g.pools.tenants.Size() {
			return nil
		}
		t = g.newTenant(name)
		t.ledger.Loaded(t.journal(recordAdmission))
		g.tenants[t.name] = t
	}
	t.writers.Add(1)
	return t
}

func (g *Guard) tenant(name string) *tenant {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.tenants[name]
}

func (g *Guard) allTenants() []*tenant {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return slices.Collect(maps.Values(g.tenants))
}

// removeIfIdle forgets a tenant of which nothing is left.
func (g *Guard) removeIfIdle(t *tenant) {
	if !t.ledger.IsEmpty() || t.tracker.Total() > 0 || len(t.detector.Findings()) > 0 || t.merger.Status().Pending > 0 {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if t.writers.Load() == 0 && !t.flushing.Load() && t.ledger.IsEmpty() {
		t.append(recordTenantGone, nil)
		g.removeLocked(t)
	}
}

func (g *Guard) removeLocked(t *tenant) {
	delete(g.tenants, t.name)
	t.tracker.Close()
	t.merger.Close()
	for _, account := range t.accounts {
		account.Close()
	}
}

// applyRules gives the tenant the guard's present rules, with its own autopilot's.
func (t *tenant) applyRules() {
	t.mu.Lock()
	defer t.mu.Unlock()
	rules := t.guard.currentRules()
	planner := rules.For(t.name, t.autopilot.suggestions()...)
	t.tellMerger(rules, planner)
	t.ledger.SetPlanner(planner)
}

func (t *tenant) tellMerger(rules *policy.Rules, planner *policy.Planner) {
	var changing []string
	for _, rule := range planner.Rules() {
		if !rule.DryRun && (rule.Kind == policy.Rewrite || rule.Fold) {
			changing = append(changing, rule.Name)
		}
	}
	t.merger.SetRules(rules, changing)
	t.mayMerge.Store(len(changing) > 0)
}

// forgetValues drops the label values that were gathered under other rewrites.
func (t *tenant) forgetValues() {
	t.tracker.ForgetValues()
	t.detector.ForgetValues()
}
