package guard

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/state"
	"github.com/cardguard/cardguard/series"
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

func (g *Guard) openState() (err error) {
	if g.store, err = state.Open(g.opts.StoragePath, g.opts.Logger); err != nil {
		return err
	}
	g.hasher = series.NewHasher(g.store.Seed())
	clean, sameRewrites := g.store.Clean(), false
	_, err = g.store.Replay(func(r state.Record) error {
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
		return errors.Join(err, g.store.Close())
	}
	for _, t := range g.tenants {
		t.ledger.Loaded(t.journal(recordAdmission))
		tick := uint64(t.ledger.Now())
		t.tracker.Advance(tick)
		t.merger.Advance(tick)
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
	switch r.Kind {
	case recordTenantGone:
		g.removeLocked(t)
		return nil
	case recordAdmission:
		return t.ledger.Load(r.Data)
	case recordMerge, recordMergeTotals:
		t.hasSources.Store(true)
		t.merger.Advance(uint64(t.ledger.Now()))
		return t.merger.Load(r.Data)
	case recordTypes:
		return t.types.Load(r.Data)
	case recordFindings:
		return t.detector.UnmarshalBinary(r.Data)
	case recordAutopilot:
		return t.loadAutopilot(r.Data)
	case recordSketches:
		return t.tracker.UnmarshalBinary(r.Data)
	case recordRuleTotals:
		var totals []admission.RuleTotals
		if err := json.Unmarshal(r.Data, &totals); err != nil {
			return err
		}
		t.ledger.AddRuleTotals(totals)
		return nil
	case recordHistory:
		return t.history.load(r.Data)
	default:
		return fmt.Errorf("unknown kind of record %d", r.Kind)
	}
}

func (t *tenant) loadAutopilot(data []byte) error {
	var stored map[string]appliedRule
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	applied := autopilot{}
	for id, rule := range stored {
		if err := rule.parse(id); err != nil {
			return err
		}
		applied[id] = &rule
	}
	t.mu.Lock()
	t.autopilot = applied
	t.mu.Unlock()
	t.applyRules()
	return nil
}

func (t *tenant) append(kind uint8, data []byte) {
	if store := t.guard.store; store != nil {
		store.Append(state.Record{Kind: kind, Tenant: t.name, Data: data})
	}
}

func (t *tenant) appendJSON(kind uint8, applied autopilot) {
	t.emitter(t.append)(kind)(json.Marshal(applied))
}

func (t *tenant) journal(kind uint8) func([]byte) {
	return func(data []byte) { t.append(kind, data) }
}

// emitter adapts emit to the results of a Marshal. Only a fault in the guard makes one fail.
func (t *tenant) emitter(emit func(kind uint8, data []byte)) func(kind uint8) func([]byte, error) {
	return func(kind uint8) func([]byte, error) {
		return func(data []byte, err error) {
			if err != nil {
				t.guard.opts.Logger.Error("Part of the state can't be saved", "tenant", t.name, "kind", kind, "err", err)
				return
			}
			emit(kind, data)
		}
	}
}

// noteFindings logs new findings, and journals the detector when they change and once a slice.
func (t *tenant) noteFindings(open []report.Finding, newSlice bool) {
	var ids strings.Builder
	for _, f := range open {
		if !strings.Contains(t.savedFindings, f.ID) {
			t.guard.opts.Logger.Warn("Found an explosion", "tenant", t.name, "id", f.ID, "summary", f.Summary)
		}
		ids.WriteString(f.ID + " ")
	}
	if t.guard.store != nil && (newSlice || ids.String() != t.savedFindings) {
		t.emitter(t.append)(recordFindings)(t.detector.MarshalBinary())
	}
	t.savedFindings = ids.String()
}

func (t *tenant) save(clean bool, emit func(kind uint8, data []byte)) {
	as := func(kind uint8) func([]byte) { return func(data []byte) { emit(kind, data) } }
	marshalled := t.emitter(emit)
	t.ledger.Save(false, as(recordAdmission))
	t.types.Save(as(recordTypes))
	marshalled(recordFindings)(t.detector.MarshalBinary())
	t.mu.Lock()
	applied, err := json.Marshal(t.autopilot)
	t.mu.Unlock()
	marshalled(recordAutopilot)(applied, err)
	if t.hasSources.Load() {
		t.merger.Save(false, as(recordMerge))
	}
	if !clean {
		return
	}
	if t.hasSources.Load() {
		t.merger.Save(true, as(recordMergeTotals))
	}
	marshalled(recordSketches)(t.tracker.MarshalBinary())
	marshalled(recordHistory)(t.history.marshal())
	totals, err := t.ledger.RuleTotals()
	if err == nil {
		applied, err = json.Marshal(totals)
	}
	marshalled(recordRuleTotals)(applied, err)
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

func (g *Guard) closeState() error {
	if g.store == nil {
		return nil
	}
	return errors.Join(g.snapshot(true), g.store.Close())
}
