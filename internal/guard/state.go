package guard

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/state"
	"github.com/cardguard/cardguard/internal/window"
)

// The kinds of stored record. Their numbers and contents are part of state.FormatVersion.
const (
	recordRewrites uint8 = iota + 1 // the digest of the rewrites under which values were kept
	recordTenantGone
	recordAdmission
	recordMerge
	recordTypes
	recordFindings
	recordAutopilot

	// These hold only after a clean stop.
	recordMergeTotals
	recordSketches
	recordRuleTotals
	recordHistory
)

func (g *Guard) replay() error {
	clean, sameRewrites := g.store.Clean(), false
	_, err := g.store.Replay(func(r state.Record) error {
		switch {
		case r.Kind == recordRewrites:
			sameRewrites = string(r.Data) == string(g.rewritesRecord().Data)
			return nil
		case r.Kind >= recordMergeTotals && !clean:
			return nil
		default:
			return g.load(r)
		}
	})
	if err != nil {
		return err
	}
	for _, t := range g.tenants {
		t.open()
		t.countsAreNew.Store(!clean)
		t.countsWholeAt = t.clock.lastTick + window.TicksPerWindow + window.TicksPerSlice
		if !sameRewrites {
			t.forgetValues()
		}
	}
	g.purge.Store(!sameRewrites)
	return nil
}

func (g *Guard) rewritesRecord() state.Record {
	return state.Record{Kind: recordRewrites, Data: binary.LittleEndian.AppendUint64(nil, g.currentRules().RewritesDigest())}
}

func (g *Guard) load(r state.Record) error {
	t := g.tenants[r.Tenant]
	if t == nil {
		t = g.newTenant(r.Tenant)
		g.tenants[t.name] = t
	}
	if r.Kind == recordTenantGone {
		g.removeLocked(t)
		return nil
	}
	return t.load(r.Kind, r.Data)
}

func (t *tenant) load(kind uint8, data []byte) error {
	switch kind {
	case recordAdmission:
		return t.ledger.Load(data)
	case recordMerge, recordMergeTotals:
		t.owned.fromDisk = append(t.owned.fromDisk, slices.Clone(data))
		return nil
	case recordTypes:
		return t.types.Load(data)
	case recordFindings:
		return t.detector.UnmarshalBinary(data)
	case recordAutopilot:
		return t.loadAutopilot(data)
	case recordSketches:
		return t.tracker.UnmarshalBinary(data)
	case recordRuleTotals:
		var totals []admission.RuleTotals
		err := json.Unmarshal(data, &totals)
		t.ledger.AddRuleTotals(totals)
		return err
	case recordHistory:
		return t.history.load(data)
	default:
		return fmt.Errorf("unknown kind of record %d", kind)
	}
}

// emitter takes one of a tenant's records, and doesn't keep data.
type emitter func(kind uint8, data []byte)

func (emit emitter) as(kind uint8) func([]byte) { return func(data []byte) { emit(kind, data) } }

func (t *tenant) append(kind uint8, data []byte) {
	if store := t.guard.store; store != nil {
		store.Append(state.Record{Kind: kind, Tenant: t.name, Data: data})
	}
}

// emitMarshalled emits the results of a Marshal. Only a fault in the guard makes one fail.
func (t *tenant) emitMarshalled(emit emitter, kind uint8, data []byte, err error) {
	if err != nil {
		t.guard.opts.Logger.Error("Part of the state can't be saved", "tenant", t.name, "kind", kind, "err", err)
		return
	}
	emit(kind, data)
}

// noteFindings logs new findings, and journals the detector when they change and once a slice.
func (t *tenant) noteFindings(open []report.Finding, newSlice bool) {
	ids := make([]string, len(open))
	for i, f := range open {
		if ids[i] = f.ID; !slices.Contains(t.savedFindings, f.ID) {
			t.guard.opts.Logger.Warn("Found an explosion", "tenant", t.name, "id", f.ID, "summary", f.Summary)
		}
	}
	if slices.Sort(ids); newSlice || !slices.Equal(ids, t.savedFindings) {
		t.saveFindings(t.keepAsOwner)
	}
	t.savedFindings = ids
}

func (t *tenant) saveFindings(emit emitter) {
	data, err := t.detector.MarshalBinary()
	t.emitMarshalled(emit, recordFindings, data, err)
	t.saveAutopilot(emit)
}

// saveOwned emits what an owner needs, beside the merger's records.
func (t *tenant) saveOwned(emit emitter) {
	t.types.Save(emit.as(recordTypes))
	t.saveFindings(emit)
}

func (t *tenant) save(clean bool, emit emitter) {
	t.ledger.Save(false, emit.as(recordAdmission))
	t.saveOwned(emit)
	if t.hasSources.Load() {
		t.merger().Save(false, emit.as(recordMerge))
	}
	if !clean {
		return
	}
	if t.hasSources.Load() {
		t.merger().Save(true, emit.as(recordMergeTotals))
	}
	data, err := t.tracker.MarshalBinary()
	t.emitMarshalled(emit, recordSketches, data, err)
	data, err = t.history.marshal()
	t.emitMarshalled(emit, recordHistory, data, err)
	totals, err := t.ledger.RuleTotals()
	if err == nil {
		data, err = json.Marshal(totals)
	}
	t.emitMarshalled(emit, recordRuleTotals, data, err)
}

func (g *Guard) snapshot(clean bool) error {
	g.snapshotMu.Lock()
	defer g.snapshotMu.Unlock()
	return g.store.Snapshot(clean, func(emit func(state.Record)) {
		emit(g.rewritesRecord())
		for _, t := range g.allTenants() {
			t.save(clean, func(kind uint8, data []byte) { emit(state.Record{Kind: kind, Tenant: t.name, Data: data}) })
		}
	})
}

// keepSnapshots cuts the journal short when it has grown. The store logs its own trouble.
func (g *Guard) keepSnapshots(ctx context.Context) {
	if g.store == nil {
		return
	}
	every(ctx, g.tickLength(), func() {
		if purge := g.purge.Swap(false); purge || g.store.WantsSnapshot() {
			if err := g.snapshot(false); err != nil && purge {
				g.purge.Store(true)
			}
		}
	})
}
