package guard

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/cardguard/cardguard/internal/rulestats"
	"github.com/cardguard/cardguard/internal/stage"
	"github.com/cardguard/cardguard/internal/state"
	"github.com/cardguard/cardguard/internal/teams"
)

// codec saves and loads one kind of a tenant's records. When it does is up to the
// kind's traits, in package state. The aggregator sees to its own kinds.
type codec struct {
	kind state.Kind
	// save is nil for a kind that no snapshot holds.
	save func(t *tenant, emit func([]byte)) error
	load func(t *tenant, data []byte) error
	// export and merge are for other guards. Where they are nil, save and load serve.
	export func(t *tenant, emit func([]byte)) error
	merge  func(t *tenant, data []byte, withValues bool) error
}

// codecs is in the order in which records are saved.
var codecs = []codec{{
	kind:   state.Admission,
	save:   func(t *tenant, emit func([]byte)) error { t.admission.Save(false, emit); return nil },
	load:   func(t *tenant, data []byte) error { return t.admission.Load(data) },
	export: func(t *tenant, emit func([]byte)) error { t.admission.Save(true, emit); return nil },
	merge:  func(t *tenant, data []byte, _ bool) error { return t.admission.Apply(data) },
}, {
	kind: state.ClockLead,
	save: func(t *tenant, emit func([]byte)) error { t.clock.SaveLead(emit); return nil },
	load: func(t *tenant, data []byte) error { return t.clock.LoadLead(data) },
}, {
	kind: state.Types,
	save: func(t *tenant, emit func([]byte)) error { t.merging.Types().Save(emit); return nil },
	load: func(t *tenant, data []byte) error { return t.merging.Types().Load(data) },
}, {
	kind: state.EndedSources, // they matter only for a moment
	load: func(t *tenant, data []byte) error { return t.merging.EndSources(data) },
}, {
	kind: state.FirstScrapes, // likewise
	load: func(t *tenant, data []byte) error { return t.merging.NoteFirstScrapes(data) },
}, {
	kind:  state.Findings,
	save:  single(func(t *tenant) ([]byte, error) { return t.detection.detector.MarshalBinary() }),
	load:  func(t *tenant, data []byte) error { return t.detection.loadFindings(data, true) },
	merge: func(t *tenant, data []byte, withValues bool) error { return t.detection.loadFindings(data, withValues) },
}, {
	kind: state.Autopilot,
	save: single(func(t *tenant) ([]byte, error) { return t.detection.autopilot.MarshalBinary() }),
	load: func(t *tenant, data []byte) error { return t.detection.loadAutopilot(data) },
}, {
	kind:  state.Sketches,
	save:  saveSketches,
	load:  func(t *tenant, data []byte) error { return t.counts.tracker.UnmarshalBinary(data) },
	merge: addSketches,
}, {
	kind:  state.LeftOut,
	save:  func(t *tenant, emit func([]byte)) error { t.leftOut.Save(emit); return nil },
	load:  func(t *tenant, data []byte) error { return t.leftOut.Merge(data, true) },
	merge: func(t *tenant, data []byte, withValues bool) error { return t.leftOut.Merge(data, withValues) },
}, {
	kind: state.History, // only format 1 has these
	load: func(t *tenant, data []byte) error { return t.guard.history.LoadFormat1(t.name, data) },
}, {
	kind: state.RuleTotals,
	save: single(func(t *tenant) ([]byte, error) { return json.Marshal(t.admission.RuleTotals()) }),
	load: loadRuleTotals,
}}

// single makes the save of a kind that has one record.
func single(marshal func(*tenant) ([]byte, error)) func(*tenant, func([]byte)) error {
	return func(t *tenant, emit func([]byte)) error {
		data, err := marshal(t)
		if err == nil {
			emit(data)
		}
		return err
	}
}

func loadRuleTotals(t *tenant, data []byte) error {
	var totals []*rulestats.Totals
	err := json.Unmarshal(data, &totals)
	t.admission.AddRuleTotals(totals)
	return err
}

func codecOf(kind state.Kind) (codec, error) {
	if i := slices.IndexFunc(codecs, func(c codec) bool { return c.kind == kind }); i >= 0 {
		return codecs[i], nil
	}
	return codec{}, fmt.Errorf("unknown kind of record %d", kind)
}

// tenantRecords is a tenant as records: for the state folder, and as a [stage.Records] for the other guards.
type tenantRecords struct{ t *tenant }

// save emits the records that outlive a crash, and with clean the others too.
func (r tenantRecords) save(clean bool, emit state.Emit) {
	for _, c := range codecs {
		if c.save != nil && (clean || c.kind.Is(state.OutlivesCrash)) {
			r.logFailure(c.kind, c.save(r.t, emit.As(c.kind)))
		}
	}
	r.t.merging.Save(clean, emit)
}

// logFailure is for the error of a save. Only a fault in the guard makes one fail.
func (r tenantRecords) logFailure(kind state.Kind, err error) {
	if err != nil {
		r.t.guard.opts.Logger.Error("Part of the state can't be saved", "tenant", r.t.name, "kind", kind, "err", err)
	}
}

func (r tenantRecords) load(kind state.Kind, data []byte) error {
	if kind.Is(state.OfAggregator) {
		r.t.unloaded = append(r.t.unloaded, state.Record{Kind: kind, Data: slices.Clone(data)})
		return nil
	}
	c, err := codecOf(kind)
	if err != nil {
		return err
	}
	return c.load(r.t, data)
}

func (r tenantRecords) Keep(kind state.Kind, data []byte) {
	r.t.guard.folder.append(state.Record{Kind: kind, Tenant: r.t.name, Data: data})
}

func (r tenantRecords) Export(with state.Trait, emit state.Emit) (rewrites uint64) {
	rewrites, _ = r.t.redactor.export(func() {
		for _, c := range codecs {
			if c.export != nil {
				c.save = c.export
			}
			if c.save != nil && c.kind.Is(with) {
				r.logFailure(c.kind, c.save(r.t, emit.As(c.kind)))
			}
		}
	})
	return rewrites
}

func (r tenantRecords) Import(kind state.Kind, data []byte, rewrites uint64) error {
	switch c, err := codecOf(kind); {
	case err != nil:
		return err
	case c.merge == nil:
		return c.load(r.t, data)
	case kind.Is(state.Replicated):
		// Writes wait for these, so they must not wait for a reload.
		return c.merge(r.t, data, false)
	default:
		return r.t.redactor.load(rewrites, func(mayShow bool) error { return c.merge(r.t, data, mayShow) })
	}
}

func (r tenantRecords) MoveClock(now float64) { r.t.moveClock(now) }

func (r tenantRecords) Summary() stage.Summary {
	a := r.t.admission
	return stage.Summary{
		Exact: a.Health().Exact, Total: a.Total(), Metrics: a.Metrics(), Teams: teams.RatesOf(a),
		Rules: a.RuleTotals(), LastSample: r.t.lastSample.Load(), Answers: r.t.guard.opts.Answers(r.t.name),
	}
}
