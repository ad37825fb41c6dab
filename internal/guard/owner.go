package guard

import (
	"context"
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cardguard/cardguard/internal/cluster"
	"github.com/cardguard/cardguard/internal/merge"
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
	// term is that in which the estate was last written whole, or copied.
	term       string
	incomplete atomic.Bool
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

// estate is what the owners of a tenant leave in Valkey for the next.
type estate struct {
	// merges say which series are merged. totals are there only after a clean stop.
	merges, totals [][]byte
	others         []cluster.Record
	// rewrites is the digest of the rewrites under which the findings kept their values.
	rewrites uint64
}

func (t *tenant) readEstate() (e estate, err error) {
	err = t.link.Inherit(func(r cluster.Record) {
		switch r.Kind {
		case recordMerge:
			e.merges = append(e.merges, r.Data)
		case recordMergeTotals:
			e.totals = append(e.totals, r.Data)
		case recordRewrites:
			e.rewrites, _ = binary.Uvarint(r.Data)
		default:
			e.others = append(e.others, r)
		}
	})
	return e, err
}

// mergesKnown returns what the merger knows, without its totals.
func (t *tenant) mergesKnown() (records [][]byte) {
	t.merger().Save(false, func(data []byte) { records = append(records, slices.Clone(data)) })
	return records
}

func (t *tenant) takeOver(tenure uint64) (ok bool) {
	o := &t.owned
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.tenure.Load() == tenure {
		return true
	}
	e, err := t.readEstate()
	if err != nil {
		return false
	}
	for _, r := range e.others {
		t.loadOwnersRecord(r, e.rewrites)
	}
	if len(e.totals) == 0 {
		// The last owner ended without warning, and Valkey may have lost part of what it left.
		e.merges = append(e.merges, t.mergesKnown()...)
	}
	t.startMerger(append(e.merges, e.totals...))
	// The totals of a clean stop are good for one heir only.
	if !t.bequeathLocked(false) {
		return false
	}
	o.tenure.Store(tenure)
	return true
}

// tendOwnership runs at every step in a cluster.
func (t *tenant) tendOwnership(newSlice bool) {
	o, isOwner := &t.owned, t.isOwner()
	o.mu.Lock()
	defer o.mu.Unlock()
	due := newSlice || o.term != t.link.Term()
	switch {
	case isOwner && (due || o.incomplete.Load()):
		t.bequeathLocked(false)
	case !isOwner && t.link.Owner() != nil && (due || o.tenure.Load() != 0):
		t.standByLocked()
	}
}

// standByLocked keeps a copy of which series are merged. Should Valkey and the owner
// be lost together, an heir without it would pass the first source as the merged series.
func (t *tenant) standByLocked() {
	term := t.link.Term()
	if e, err := t.readEstate(); err == nil && len(e.merges) > 0 {
		t.startMerger(e.merges)
		t.owned.term = term
	} else if t.owned.tenure.Load() != 0 {
		t.startMerger(t.mergesKnown())
	} else if err == nil {
		t.owned.term = term
	}
	t.owned.tenure.Store(0)
}

func (t *tenant) bequeathLocked(clean bool) (ok bool) {
	o := &t.owned
	o.incomplete.Store(false)
	o.term = t.link.Term()
	ok = t.link.BequeathAll(func(to func(cluster.Record)) {
		emit := emitter(func(kind uint8, data []byte) { to(cluster.Record{Kind: kind, Data: data}) })
		emit(recordRewrites, binary.AppendUvarint(nil, t.keptUnder(func() { t.saveOwned(emit) })))
		t.merger().Save(false, emit.as(recordMerge))
		if clean {
			t.merger().Save(true, emit.as(recordMergeTotals))
		}
	}) == nil
	if !ok {
		o.incomplete.Store(true)
	}
	return ok
}

// whileOwner runs do, which sends merged samples, until another guard may be sending them.
func (t *tenant) whileOwner(ctx context.Context, do func(*merge.Merger, context.Context)) {
	if !t.hasSources.Load() || !t.isOwner() {
		return
	}
	if t.link != nil {
		var cancel context.CancelFunc
		ctx, cancel = t.link.WhileOwner(ctx)
		defer cancel()
	}
	do(t.merger(), ctx)
}

// stop sends what is merged, and hands the tenant to the next owner.
func (t *tenant) stop(ctx context.Context) {
	t.whileOwner(ctx, (*merge.Merger).Drain)
	if t.link == nil {
		return
	}
	if t.isOwner() {
		t.owned.mu.Lock()
		t.bequeathLocked(true)
		t.owned.mu.Unlock()
	}
	t.link.Close()
	// The next owner moves the totals on, so they must not reach this guard's disk.
	t.startMerger(t.mergesKnown())
}
