package guard

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/cluster"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// join takes the cluster's seed. It comes before the state is read, which means
// nothing under another seed.
func (g *Guard) join() error {
	own := g.hasher.Seed()
	seed, err := g.opts.Cluster.Join(own)
	if err != nil || seed == own {
		return err
	}
	g.hasher = series.NewHasher(seed)
	if g.store == nil {
		return nil
	}
	return g.store.AdoptSeed(seed)
}

func (g *Guard) keepHeartbeat(ctx context.Context) {
	var extending sync.WaitGroup
	defer extending.Wait()
	// Apart from the heartbeat, which a Valkey that hangs holds up for seconds.
	extending.Go(func() { every(ctx, g.stepLength(), g.extendLeases) })
	every(ctx, g.stepLength(), g.heartbeat)
}

// extendLeases keeps this guard's leases without Valkey, for as long as no other guard can take them.
func (g *Guard) extendLeases() {
	if asked := time.Now(); g.opts.Cluster.AllCutOff() {
		for _, t := range g.allTenants() {
			t.link.Extend(asked)
		}
	}
}

// heartbeat makes every guard's tenants this guard's too.
func (g *Guard) heartbeat() {
	var mine []string
	for _, t := range g.allTenants() {
		if !t.ledger.IsEmpty() {
			mine = append(mine, t.name)
		}
	}
	for _, name := range g.opts.Cluster.Heartbeat(mine) {
		if t := g.acquire(name); t != nil {
			t.writers.Add(-1)
		}
	}
}

// eachTenant runs do for every tenant. In a cluster, where it waits for Valkey, several at a time.
func (g *Guard) eachTenant(do func(*tenant)) {
	var group errgroup.Group
	group.SetLimit(16)
	for _, t := range g.allTenants() {
		if t.link == nil {
			do(t)
			continue
		}
		group.Go(func() error {
			do(t)
			return nil
		})
	}
	_ = group.Wait()
}

// decide gives each of a write's misses its class. In a cluster, only a series that
// is not flowing costs a call to Valkey, and only a new place in a budget the lock.
func (t *tenant) decide(ctx context.Context, w *write, from upstream.Sender, appliedAtLookUp uint64) (failure remotewrite.Answer, ok bool) {
	b := &w.admitted
	if t.link == nil {
		t.ledger.Decide(b)
		return failure, true
	}
	if b.NeedsLatest() {
		if t.link.CatchUp(); t.link.Applied() != appliedAtLookUp {
			t.ledger.ReviewRefusals(b)
		}
		if failure, ok = t.relayToArbiter(ctx, w, from); !ok {
			return failure, false
		}
	}
	if !t.ledger.DecideWithoutAdmitting(b) {
		if err := t.link.Exclusively(func() { t.ledger.Decide(b) }); err != nil {
			return unavailable(err.Error()), false
		}
	} else if b.Urgent {
		t.link.Push()
	}
	return failure, true
}

func (t *tenant) applied() uint64 {
	if t.link == nil {
		return 0
	}
	return t.link.Applied()
}

// share journals a record, and in a cluster sends it to the other guards.
func (t *tenant) share(kind uint8, data []byte) {
	if t.link == nil {
		t.append(kind, data)
	} else {
		t.link.Append(cluster.Record{Kind: kind, Data: data})
	}
}

// replica is a tenant, as its link to the cluster sees it.
type replica struct{ *tenant }

func (t replica) Clock() (ticks float64, slice uint64) {
	now := t.ledger.Now()
	return now, uint64(now) / window.TicksPerSlice
}

func (t replica) MoveClock(ticks float64) { t.moveClock(ticks) }

func (t replica) Keep(r cluster.Record) { t.append(r.Kind, r.Data) }

func (t replica) Apply(r cluster.Record) {
	var err error
	switch r.Kind {
	case recordAdmission:
		if now, err := admission.ClockOf(r.Data); err == nil {
			t.moveClock(now)
		}
		err = t.ledger.Apply(r.Data)
	case recordTypes:
		err = t.types.Load(r.Data)
	default:
		return
	}
	if err != nil {
		t.guard.log.Warn(time.Now(), "Skipped a record of another guard", "tenant", t.name, "err", err)
		return
	}
	t.Keep(r)
}

func (t replica) Save(emit func(cluster.Record)) {
	t.ledger.Save(true, func(data []byte) { emit(cluster.Record{Kind: recordAdmission, Data: data}) })
	t.types.Save(func(data []byte) { emit(cluster.Record{Kind: recordTypes, Data: data}) })
}
