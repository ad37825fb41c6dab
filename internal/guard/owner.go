package guard

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/cluster"
	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/remotewrite"
)

// ownership is what a guard keeps as the owner of a tenant: the one guard that
// merges its series and raises its findings. A guard that is alone owns every tenant.
type ownership struct {
	merger atomic.Pointer[merge.Merger]
	// tenure is that of the lease for which merger was started, or 0.
	tenure atomic.Uint64

	mu sync.Mutex
	// fromDisk holds the merger's records of the last run, until it is started.
	fromDisk [][]byte
	// bequeathedIn is the term in which Valkey last got all that the next owner needs.
	bequeathedIn string
	incomplete   atomic.Bool
}

func (t *tenant) merger() *merge.Merger { return t.owned.merger.Load() }

// startMerger replaces the merger with one that has watched nothing, and knows only records.
func (t *tenant) startMerger(records [][]byte) {
	g := t.guard
	m := merge.New(merge.Options{
		Hasher: g.hasher, Window: g.opts.Window, Memory: t.merging, Storage: g.opts.Storage, Types: t.types,
		Journal: func(data []byte) { t.keepAsOwner(recordMerge, data) },
		Logger:  g.opts.Logger.With("tenant", t.name), Now: g.opts.Now,
	})
	m.Advance(uint64(t.ledger.Now()))
	t.mu.Lock()
	defer t.mu.Unlock()
	m.SetRules(t.rules, t.changingRules)
	for _, record := range records {
		if err := m.Load(record); err != nil {
			g.log.Warn(time.Now(), "Skipped a record of the merger", "tenant", t.name, "err", err)
		}
	}
	t.hasSources.Store(len(records) > 0)
	if old := t.owned.merger.Swap(m); old != nil {
		old.Close()
	}
}

// keepAsOwner journals a record, and in a cluster leaves it for the next owner.
func (t *tenant) keepAsOwner(kind uint8, data []byte) {
	t.append(kind, data)
	if t.link != nil && t.link.Tenure() != 0 && t.link.Bequeath(cluster.Record{Kind: kind, Data: data}) != nil {
		t.owned.incomplete.Store(true)
	}
}

// isOwner reports whether this guard owns the tenant, and takes over if it just became its owner.
func (t *tenant) isOwner() bool {
	if t.link == nil {
		return true
	}
	tenure := t.link.Tenure()
	return tenure != 0 && (tenure == t.owned.tenure.Load() || t.takeOver(tenure))
}

func (t *tenant) takeOver(tenure uint64) (ok bool) {
	o := &t.owned
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.tenure.Load() == tenure {
		return true
	}
	var records [][]byte
	if t.link.Inherit(func(r cluster.Record) {
		if r.Kind == recordMerge {
			records = append(records, r.Data)
		} else if err := t.load(r.Kind, r.Data); err != nil {
			t.guard.log.Warn(time.Now(), "Skipped a record of the last owner", "tenant", t.name, "err", err)
		}
	}) != nil {
		return false
	}
	if len(records) == 0 {
		records = o.fromDisk
	}
	t.startMerger(records)
	o.fromDisk = nil
	// The totals of a clean stop are good for one heir only.
	t.bequeathLocked(false)
	o.tenure.Store(tenure)
	return true
}

// tendOwnership runs at every step in a cluster.
func (t *tenant) tendOwnership(newSlice bool) {
	o, isOwner := &t.owned, t.isOwner()
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case isOwner && (newSlice || o.incomplete.Load() || o.bequeathedIn != t.link.Term()):
		t.bequeathLocked(false)
	case !isOwner && t.link.Owner() != nil && (o.tenure.Load() != 0 || o.fromDisk != nil):
		o.tenure.Store(0)
		o.fromDisk = nil
		t.startMerger(nil)
		t.guard.purge.Store(true)
	}
}

func (t *tenant) bequeathLocked(clean bool) {
	o := &t.owned
	o.incomplete.Store(false)
	o.bequeathedIn = t.link.Term()
	if t.link.BequeathAll(func(emit func(cluster.Record)) {
		as := func(kind uint8, data []byte) { emit(cluster.Record{Kind: kind, Data: data}) }
		t.saveOwned(as)
		t.merger().Save(clean, func(data []byte) { as(recordMerge, data) })
	}) != nil {
		o.incomplete.Store(true)
	}
}

// stop sends what is merged, and hands the tenant to the next owner.
func (t *tenant) stop(ctx context.Context) {
	isOwner := t.isOwner()
	if isOwner && t.hasSources.Load() {
		t.merger().Drain(ctx)
	}
	if t.link == nil {
		return
	}
	if isOwner {
		t.owned.mu.Lock()
		t.bequeathLocked(true)
		t.owned.mu.Unlock()
	}
	t.link.Close()
}

// findOwner returns the other guard that owns the tenant, or nil if this one does.
func (t *tenant) findOwner(mayRelay bool) (owner *cluster.Member, found bool) {
	// A lease that was given up takes two turns: one to see that, and one to take it.
	for turn := 0; ; turn++ {
		if t.isOwner() {
			return nil, true
		}
		if owner = t.link.Owner(); owner != nil && mayRelay {
			return owner, true
		}
		if turn == 2 {
			return nil, false
		}
		t.link.Push()
		if t.link.Tenure() == 0 && t.link.Owner() == nil {
			t.guard.heartbeat() // the owner may have joined a moment ago
		}
	}
}

// relay hands the series that may need merging to the tenant's owner, if that is another guard.
func (t *tenant) relay(ctx context.Context, w *write, from upstream.Sender) (failure remotewrite.Answer, ok bool) {
	if t.link == nil {
		return failure, true
	}
	b := &w.admitted
	var entries []int
	for i, class := range b.Classes {
		if class.Action == admission.Route {
			entries = append(entries, i)
		}
	}
	if len(entries) == 0 {
		return failure, true
	}
	owner, found := t.findOwner(!w.wasRelayed)
	if owner != nil {
		if w.ownersAnswer = owner.Relay(ctx, b.Request.Only(entries), from.Header); w.ownersAnswer.Retryable() {
			// It may have stopped, and another guard may have taken over.
			t.link.Push()
			if next, ok := t.findOwner(true); ok && next != owner {
				return t.relay(ctx, w, from)
			}
		}
		if w.ownersAnswer.Retryable() || w.ownersAnswer.Unauthorized() {
			return w.ownersAnswer, false
		}
		for _, i := range entries {
			b.Classes[i] = admission.Relayed
			w.relayedSamples += uint64(b.Request.Entries[i].Samples + b.Request.Entries[i].Histograms)
		}
		return failure, true
	}
	w.ownersAnswer = remotewrite.Answer{}
	return unavailable("no guard of the cluster merges this tenant's series at the moment"), found
}
