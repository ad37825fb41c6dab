// Package guard is the pipeline. It takes each write through admission, the aggregator
// and the upstream, moves every tenant's clock, and answers for the reports.
// [Guard.Write] is the place to start reading.
package guard

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cardguard/cardguard/internal/history"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/stage"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/internal/usage/recommend"
	"github.com/cardguard/cardguard/internal/util/throttle"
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
	// Answers may be nil. It says what Storage has answered to a tenant, for the other guards' reports.
	Answers func(tenant string) report.Answers
	// Rules may be nil, for none.
	Rules *policy.Rules
	// ReplicaLabels are left out of a series that Explain is asked about.
	ReplicaLabels []string
	// TeamLabel is the label whose value is a series' team.
	TeamLabel string
	// HasQueries is true for a guard that has queries of its own to advise on.
	HasQueries bool
	// AwaitsShards lets a write wait for its sender's others, to see the size of a new histogram. That takes real time.
	AwaitsShards bool
	// HistoryRetention may be 0, for the default.
	HistoryRetention time.Duration
	// MissedHistory may be nil. It fetches what another guard's [Guard.ExportHistory] writes.
	MissedHistory func(since time.Time) io.ReadCloser
	// Deployment is nil for a guard that works alone. The guard joins it, and leaves it in Close.
	Deployment stage.Deployment
	// ChangedQueries names the known queries whose answers a suggested rule would change. It may be nil.
	ChangedQueries func(recommend.Tenant, *policy.Rules) []string
	// Logger and Now may be nil.
	Logger *slog.Logger
	Now    func() time.Time
}

// Guard is safe for concurrent use.
type Guard struct {
	report.Past
	history *history.Store

	opts   Options
	hasher series.Hasher
	memory *memory.Budget
	log    *throttle.Log

	tenants tenants
	folder  folder
	rules   atomic.Pointer[loadedRules]
	// flushDue takes the tenants whose aggregator can't wait for the next step.
	flushDue chan *tenant

	samples       sampleCounts
	invalidSeries atomic.Uint64
	// tenantsFullAt is when a tenant last found no room, in Unix nanoseconds.
	tenantsFullAt atomic.Int64
}

type loadedRules struct {
	rules  *policy.Rules
	status report.RulesStatus
}

type sampleCounts struct{ forwarded, dropped, merged, failed atomic.Uint64 }

// Open returns a guard with the state in opts.StoragePath, which it keeps locked until Close.
func Open(opts Options) (*Guard, error) {
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	opts.Deployment = cmp.Or(opts.Deployment, stage.Alone())
	if opts.Answers == nil {
		opts.Answers = func(string) report.Answers { return report.Answers{} }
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
		memory:   memory.NewBudget(opts.MemoryLimit),
		log:      throttle.NewLog(opts.Logger),
		flushDue: make(chan *tenant, 64),
	}
	g.tenants.byName, g.folder.guard = map[string]*tenant{}, g
	g.storeRules(opts.Rules)
	if err := g.start(); err != nil {
		return nil, errors.Join(err, g.release())
	}
	return g, nil
}

func (g *Guard) start() error {
	own, err := g.folder.open(rand.Uint64())
	if err != nil {
		return err
	}
	seed, err := g.opts.Deployment.Join(own)
	if err != nil {
		return err
	}
	if err := g.openHistory(); err != nil {
		return err
	}
	g.hasher = series.NewHasher(seed)
	if err := g.folder.replay(seed); err != nil {
		return err
	}
	if !g.clusterDown() {
		// It knows the series that flow through the other guards before it is ready.
		g.meetTenants()
		g.step(0)
	}
	return nil
}

// Hasher returns the hasher that requests must be decoded with.
func (g *Guard) Hasher() series.Hasher { return g.hasher }

// Memory returns the budget that all parts of the guard borrow from.
func (g *Guard) Memory() *memory.Budget { return g.memory }

func (g *Guard) tickLength() time.Duration { return window.Tick(g.opts.Window) }

func (g *Guard) currentRules() *policy.Rules { return g.rules.Load().rules }

func (g *Guard) storeRules(rules *policy.Rules) {
	g.rules.Store(&loadedRules{rules, report.RulesStatus{Files: rules.Files(), LoadedAt: g.opts.Now()}})
}

// SetRules puts new rules in place. It and RejectRules are called one at a time.
func (g *Guard) SetRules(rules *policy.Rules) {
	old := g.currentRules()
	g.storeRules(rules)
	defer g.history.SetRules(rules)
	if rules.Digest() == old.Digest() {
		return
	}
	for _, t := range g.tenants.allOnceOpen() {
		t.applyRules()
		t.redactor.setRewrites(rules.RewritesDigest())
	}
	if rules.RewritesDigest() != old.RewritesDigest() {
		g.folder.purge.Store(true)
	}
}

// RejectRules notes why a reload left the old rules in place.
func (g *Guard) RejectRules(err error) {
	loaded := *g.rules.Load()
	loaded.status.Error = err.Error()
	g.rules.Store(&loaded)
	g.history.RejectRules(err)
}

// Close sends what is merged and saves the state. Writes and Run must have ended.
func (g *Guard) Close(ctx context.Context) error {
	var stopping sync.WaitGroup
	for _, t := range g.tenants.all() {
		stopping.Go(func() {
			t.Aggregator.Drain(ctx)
			t.Peers.HandOver()
		})
	}
	stopping.Wait()
	g.history.Flush()
	return errors.Join(g.folder.snapshot(true), g.release())
}

func (g *Guard) release() error {
	g.opts.Deployment.Leave()
	return g.folder.close()
}
