package guard

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/cluster"
	"github.com/cardguard/cardguard/internal/findings"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/internal/pace"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// tenant holds everything that is counted, limited or merged for one tenant.
type tenant struct {
	guard *Guard
	name  string

	ledger   *admission.Ledger
	tracker  *cardinality.Tracker
	detector *findings.Detector
	types    *merge.Types
	history  history
	clock    clock
	owned    ownership
	merging  *memory.Account
	accounts []*memory.Account
	// link is nil for a guard that works alone.
	link  *cluster.Tenant
	peers peers

	// mu orders changes of rules.
	mu        sync.Mutex
	autopilot autopilot
	rules     *policy.Rules
	// changingRules names the live rules that can change labels.
	changingRules []string

	// hidings counts the times that label values were forgotten. A write that was
	// decided before one must not bring its values back.
	hiding  sync.RWMutex
	hidings atomic.Uint64

	// writers counts the requests in progress. A tenant is removed only while there are none.
	writers atomic.Int64
	// mayMerge is true if a rule can change labels, hasSources once one has.
	mayMerge, hasSources atomic.Bool
	flushing             atomic.Bool
	// countsAreNew is true until countsWholeAt, a tick, after a crash took the counts of offered series.
	countsAreNew  atomic.Bool
	countsWholeAt uint64
	// savedFindings is what the last journalled detector had open.
	savedFindings []string
}

// tenantBytes is what a tenant costs before it has any series.
const tenantBytes = 16 << 10

func (g *Guard) newTenant(name string) *tenant {
	t := &tenant{guard: g, name: strings.Clone(name), autopilot: autopilot{}, detector: findings.NewDetector(g.opts.Window)}
	account := func(part memory.Part) *memory.Account {
		t.accounts = append(t.accounts, g.memory.NewAccount(part))
		return t.accounts[len(t.accounts)-1]
	}
	account(memory.Tenants).Force(tenantBytes)
	cache := account(memory.Cache)
	t.history.account = cache
	t.types = merge.NewTypes(cache)
	t.tracker = cardinality.NewTracker(cardinality.TrackerOptions{Hasher: g.hasher, Memory: account(memory.Sketches), Yield: pace.Yield})
	// A guard that has never had a named tenant keeps its suggested rules plain.
	if name != "" || len(g.tenants) > 0 {
		t.detector.SetTenant(t.name)
	}
	if unnamed := g.tenants[""]; unnamed != nil {
		unnamed.detector.SetTenant("")
	}
	t.merging = account(memory.Merging)
	planner := g.rules.For(name)
	t.ledger = admission.New(admission.Options{
		Hasher: g.hasher, Series: account(memory.Series), Cache: cache, Shared: g.opts.Cluster != nil,
		IsMerged: func(id series.ID, editID uint64) bool { return !t.mergesHere() || t.merger().IsMerged(id, editID) },
	})
	t.ledger.SetRules(planner, g.rules.Digest())
	if g.opts.Cluster != nil {
		t.link = g.opts.Cluster.Tenant(t.name, replica{t})
	}
	t.peers.rewrites.Store(g.rules.RewritesDigest())
	t.noteRulesLocked(g.rules, planner)
	t.startMerger(nil)
	return t
}

// open ends the loading of a tenant.
func (t *tenant) open() {
	t.ledger.Loaded(func(data []byte) { t.share(recordAdmission, data) })
	t.clock.base = t.ledger.Now()
	t.clock.lastTick = uint64(t.clock.base)
	t.tracker.Advance(t.clock.lastTick)
	t.startMerger(t.owned.fromDisk)
	t.owned.fromDisk = nil
}

// mergesHere is isOwner for callers that must not wait.
func (t *tenant) mergesHere() bool { return t.link == nil || t.owned.tenure.Load() != 0 }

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
		if g.memory.UsedBy(memory.Tenants)+tenantBytes > g.memory.Limit()/25 {
			return nil
		}
		t = g.newTenant(name)
		t.open()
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

// removeIfIdle forgets a tenant of which nothing is left. The merger remembers its
// counters for long, since a source that returned alone would look like a jump.
func (g *Guard) removeIfIdle(t *tenant) {
	if !t.ledger.IsEmpty() || t.tracker.Total() > 0 || len(t.detector.Findings()) > 0 || t.mergesHere() && !t.merger().IsEmpty() {
		return
	}
	g.mu.Lock()
	idle := t.writers.Load() == 0 && !t.flushing.Load() && t.ledger.IsEmpty()
	if idle {
		t.append(recordTenantGone, nil)
		g.removeLocked(t)
	}
	g.mu.Unlock()
	if idle && t.link != nil {
		t.link.Forget()
	}
}

func (g *Guard) removeLocked(t *tenant) {
	delete(g.tenants, t.name)
	t.tracker.Close()
	t.merger().Close()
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
	t.noteRulesLocked(rules, planner)
	t.merger().SetRules(rules, t.changingRules)
	t.ledger.SetRules(planner, rules.Digest())
}

func (t *tenant) noteRulesLocked(rules *policy.Rules, planner *policy.Planner) {
	var changing []string
	for _, rule := range planner.Rules() {
		if rule.ChangesLabels() {
			changing = append(changing, rule.Name)
		}
	}
	t.rules, t.changingRules = rules, changing
	t.mayMerge.Store(len(changing) > 0)
}

// forgetValues drops the label values that were gathered under other rewrites.
func (t *tenant) forgetValues() {
	rewrites := t.guard.currentRules().RewritesDigest()
	t.hiding.Lock()
	defer t.hiding.Unlock()
	t.hidings.Add(1)
	t.ledger.ForgetValues()
	t.tracker.ForgetValues()
	t.detector.ForgetValues()
	t.peers.rewrites.Store(rewrites)
	t.owned.incomplete.Store(true) // Valkey has the findings with their values
}
