package guard

import (
	"bytes"
	"encoding/binary"
	"sync/atomic"

	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/state"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

// folder keeps the tenants' records in --storage.path. Without one it does nothing.
type folder struct {
	guard *Guard
	store *state.Store
	// purge asks for a snapshot, so that values that rewrites now hide leave the folder.
	purge atomic.Bool
}

// open returns the seed of the folder's ids, or fallback if there is no folder.
func (f *folder) open(fallback uint64) (seed uint64, err error) {
	opts := f.guard.opts
	if opts.StoragePath == "" {
		return fallback, nil
	}
	if f.store, err = state.Open(opts.StoragePath, opts.Logger); err != nil {
		return 0, err
	}
	return f.store.Seed(), nil
}

// replayForCluster is replay for a folder that was made outside the cluster. Its ids mean
// nothing under the cluster's seed, so all that stays of it is which series were flowing.
func (f *folder) replayForCluster(seed uint64) error {
	g, former := f.guard, map[string]*admission.Controller{}
	account := g.memory.NewAccount(memory.Series)
	defer account.Close()
	err := f.store.Replay(func(r state.Record) error {
		if r.Kind == state.TenantGone {
			delete(former, r.Tenant)
		}
		if r.Kind != state.Admission {
			return nil
		}
		if former[r.Tenant] == nil {
			former[r.Tenant] = g.emptyAdmission(r.Tenant, series.NewHasher(f.store.Seed()), account)
		}
		return former[r.Tenant].Load(r.Data)
	})
	if err == nil {
		err = f.store.AdoptSeed(seed)
	}
	if err != nil {
		return err
	}
	for name, old := range former {
		if t := g.tenants.getOrOpen(name, g.openTenant); t != nil {
			g.opts.Logger.Info("Joined a cluster: flowing series keep their places, and the other saved state is dropped", "tenant", name)
			t.Peers.Sync(false) // its clock becomes the cluster's first, or what it inherits would expire at once
			t.admission.Inherit(old)
			t.Peers.Sync(false)
		}
	}
	return nil
}

// replay opens the saved tenants.
func (f *folder) replay(seed uint64) error {
	if f.store == nil {
		return nil
	}
	if seed != f.store.Seed() {
		return f.replayForCluster(seed)
	}
	g, clean, sameRewrites := f.guard, f.store.Clean(), false
	err := f.store.Replay(func(r state.Record) error {
		switch {
		case r.Kind == state.Rewrites:
			sameRewrites = bytes.Equal(r.Data, f.rewritesRecord().Data)
		case clean || r.Kind.Is(state.OutlivesCrash):
			return f.load(r)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, t := range g.tenants.all() {
		t.open()
		if t.counts.tracker.Total() == 0 {
			t.counts.wholeAt = t.clock.Tick() + window.TicksPerWindow + window.TicksPerSlice
		}
		if !sameRewrites {
			t.redactor.forgetValues(g.currentRules().RewritesDigest())
		}
	}
	f.purge.Store(!sameRewrites)
	return nil
}

func (f *folder) load(r state.Record) error {
	t := f.guard.tenants.getOrOpen(r.Tenant, f.guard.newTenant)
	if r.Kind == state.TenantGone {
		t.remove()
		return nil
	}
	return tenantRecords{t}.load(r.Kind, r.Data)
}

func (f *folder) rewritesRecord() state.Record {
	return state.Record{Kind: state.Rewrites, Data: binary.LittleEndian.AppendUint64(nil, f.guard.currentRules().RewritesDigest())}
}

func (f *folder) append(r state.Record) {
	if f.store != nil {
		f.store.Append(r)
	}
}

func (f *folder) snapshot(clean bool) error {
	if f.store == nil {
		return nil
	}
	return f.store.Snapshot(clean, func(emit func(state.Record)) {
		rewrites := f.rewritesRecord()
		for _, t := range f.guard.tenants.all() {
			keptUnder, _ := t.redactor.export(func() {
				tenantRecords{t}.save(clean, func(kind state.Kind, data []byte) { emit(state.Record{Kind: kind, Tenant: t.name, Data: data}) })
			})
			if len(rewrites.Data) > 0 && keptUnder != binary.LittleEndian.Uint64(rewrites.Data) {
				// A reload is under way. A start from this snapshot must forget its values.
				rewrites.Data = nil
				f.purge.Store(true)
			}
		}
		emit(rewrites)
	})
}

// snapshotIfDue cuts the journal short when it has grown. The store logs its own trouble.
func (f *folder) snapshotIfDue() {
	if purge := f.purge.Swap(false); f.store != nil && (purge || f.store.WantsSnapshot()) {
		if err := f.snapshot(false); err != nil && purge {
			f.purge.Store(true)
		}
	}
}

func (f *folder) failing() bool { return f.store != nil && f.store.Failing() }

func (f *folder) close() error {
	if f.store == nil {
		return nil
	}
	return f.store.Close()
}
