// Package guard is the pipeline. It takes each write through admission, the merger
// and the upstream, keeps every tenant's clock, and answers for the reports.
// [Guard.Write] is the place to start reading.
package guard

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cardguard/cardguard/internal/cluster"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/state"
	"github.com/cardguard/cardguard/internal/throttle"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// Options configure a Guard.
type Options struct {
	Window      time.Duration
	MemoryLimit int64
	// StoragePath is the state folder. Without one, nothing outlives the guard.
	StoragePath string
	Storage     upstream.Storage
	// Rules may be nil, for none.
	Rules *policy.Rules
	// ReplicaLabels are left out of a series that Explain is asked about.
	ReplicaLabels []string
	// TeamLabel is the label whose value is a series' team.
	TeamLabel string
	// Cluster is nil for a guard that works alone. The guard joins it, and leaves it in Close.
	Cluster *cluster.Cluster
	// Logger and Now may be nil.
	Logger *slog.Logger
	Now    func() time.Time
}

// Guard is safe for concurrent use.
type Guard struct {
	opts   Options
	hasher series.Hasher
	store  *state.Store // nil without a state folder
	memory *memory.Budget
	log    *throttle.Log

	mu      sync.RWMutex
	tenants map[string]*tenant
	rules   *policy.Rules
	status  report.RulesStatus

	flushDue chan *tenant

	samples       sampleCounts
	invalidSeries atomic.Uint64
	// tenantsFullAt is when a tenant last found no room, in Unix nanoseconds.
	tenantsFullAt atomic.Int64
	// purge asks for a snapshot, so that values that rewrites now hide leave the folder.
	purge      atomic.Bool
	snapshotMu sync.Mutex
	// sketchesAt is when sketches were last exchanged with other guards.
	sketchesAt   time.Time
	sketchesTook time.Duration
}

type sampleCounts struct{ forwarded, dropped, merged, failed atomic.Uint64 }

// Open returns a guard with the state in opts.StoragePath, which it keeps locked until Close.
func Open(opts Options) (*Guard, error) {
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	if opts.Now == nil {
		opts.Now = time.Now
	}
	if opts.Rules == nil {
		var err error
		if opts.Rules, err = policy.Parse(); err != nil {
			return nil, err
		}
	}
	g := &Guard{
		opts:     opts,
		hasher:   series.NewHasher(rand.Uint64()),
		memory:   memory.NewBudget(opts.MemoryLimit / 3),
		log:      throttle.NewLog(opts.Logger),
		tenants:  map[string]*tenant{},
		flushDue: make(chan *tenant, 64),
		rules:    opts.Rules,
		status:   report.RulesStatus{Files: opts.Rules.Files(), LoadedAt: opts.Now()},
	}
	if err := g.start(); err != nil {
		return nil, errors.Join(err, g.release())
	}
	return g, nil
}

func (g *Guard) start() (err error) {
	if g.opts.StoragePath != "" {
		if g.store, err = state.Open(g.opts.StoragePath, g.opts.Logger); err != nil {
			return err
		}
		g.hasher = series.NewHasher(g.store.Seed())
	}
	if g.opts.Cluster != nil {
		if err := g.join(); err != nil {
			return err
		}
	}
	if g.store != nil {
		if err := g.replay(); err != nil {
			return err
		}
	}
	if g.opts.Cluster != nil && g.opts.Cluster.Up() {
		// It knows every flowing series before it is ready.
		g.heartbeat()
		g.step(0)
	}
	return nil
}

// Hasher returns the hasher that requests must be decoded with.
func (g *Guard) Hasher() series.Hasher { return g.hasher }

func (g *Guard) tickLength() time.Duration { return g.opts.Window / window.TicksPerWindow }

// SetRules puts new rules in place.
func (g *Guard) SetRules(rules *policy.Rules) {
	g.mu.Lock()
	old := g.rules
	g.rules, g.status = rules, report.RulesStatus{Files: rules.Files(), LoadedAt: g.opts.Now()}
	g.mu.Unlock()
	if rules.Digest() == old.Digest() {
		return
	}
	rewritesChanged := rules.RewritesDigest() != old.RewritesDigest()
	for _, t := range g.allTenants() {
		t.applyRules()
		if rewritesChanged {
			t.forgetValues()
		}
	}
	if rewritesChanged {
		g.purge.Store(true)
	}
}

// RejectRules notes why a reload left the old rules in place.
func (g *Guard) RejectRules(err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.status.Error = err.Error()
}

func (g *Guard) currentRules() *policy.Rules {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.rules
}

// Close sends what is merged and saves the state. Writes and Run must have ended.
func (g *Guard) Close(ctx context.Context) error {
	var stopping sync.WaitGroup
	for _, t := range g.allTenants() {
		stopping.Go(func() { t.stop(ctx) })
	}
	stopping.Wait()
	var err error
	if g.store != nil {
		err = g.snapshot(true)
	}
	return errors.Join(err, g.release())
}

func (g *Guard) release() error {
	if g.opts.Cluster != nil {
		g.opts.Cluster.Close()
	}
	if g.store == nil {
		return nil
	}
	return g.store.Close()
}
