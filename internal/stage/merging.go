package stage

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/internal/state"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// MergingOptions configure a [Merging].
type MergingOptions struct {
	// Merger lacks only Types and Journal.
	Merger  merge.Options
	Cache   *memory.Account
	Clock   *window.Clock
	Journal state.Emit
	// FlushSoon asks for a Flush before the next step.
	FlushSoon func()
}

// Merging is the [Aggregator] of one guard: a tenant's merger and the types of its metrics.
type Merging struct {
	opts   MergingOptions
	types  *merge.Types
	merger atomic.Pointer[merge.Merger]
	// mayMerge is true if a rule can change labels, hasSources once one has.
	mayMerge, hasSources atomic.Bool
	// standby is true while another guard merges.
	standby atomic.Bool

	mu    sync.Mutex
	rules *policy.Rules
	// changingRules names the live rules that can change labels.
	changingRules []string
}

// routing is what Route leaves in a write for Commit or Abort.
type routing struct {
	batch  merge.Batch
	merger *merge.Merger
	labels series.Labels // borrows from the request
}

func (r *routing) clear() {
	clear(r.labels[:cap(r.labels)])
	r.batch.Request, r.batch.From, r.batch.Sources, r.merger = nil, upstream.Sender{}, r.batch.Sources[:0], nil
}

// NewMerging returns one that knows nothing.
func NewMerging(opts MergingOptions) *Merging {
	m := &Merging{opts: opts, types: merge.NewTypes(opts.Cache)}
	m.opts.Merger.Types, m.opts.Merger.Journal = m.types, opts.Journal.As(state.Merge)
	m.merger.Store(merge.New(m.opts.Merger))
	return m
}

// SetRules takes the rules files, and the tenant's plan under them.
func (m *Merging) SetRules(rules *policy.Rules, planner *policy.Planner) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.rules, m.changingRules = rules, nil
	for _, rule := range planner.Rules() {
		if rule.ChangesLabels() {
			m.changingRules = append(m.changingRules, rule.Name)
		}
	}
	m.mayMerge.Store(len(m.changingRules) > 0)
	m.merger.Load().SetRules(rules, m.changingRules)
}

// Restart replaces the merger with one that knows only records of [Merging.Save] and of the journal.
func (m *Merging) Restart(records []state.Record) (skipped error) {
	merger := merge.New(m.opts.Merger)
	merger.Advance(m.opts.Clock.Tick())
	m.mu.Lock()
	defer m.mu.Unlock()
	merger.SetRules(m.rules, m.changingRules)
	for _, r := range records {
		skipped = errors.Join(skipped, merger.Load(r.Data))
	}
	m.hasSources.Store(len(records) > 0)
	m.merger.Swap(merger).Close()
	return skipped
}

// StandBy says whether another guard merges the tenant's series.
func (m *Merging) StandBy(standby bool) { m.standby.Store(standby) }

// Save emits the records that outlive a crash. With clean, after Drain, it adds the totals.
func (m *Merging) Save(clean bool, emit state.Emit) {
	if !m.hasSources.Load() {
		return
	}
	m.merger.Load().Save(false, emit.As(state.Merge))
	if clean {
		m.merger.Load().Save(true, emit.As(state.MergeTotals))
	}
}

// Known returns the records that outlive a crash.
func (m *Merging) Known() (records []state.Record) {
	m.Save(false, func(kind state.Kind, data []byte) {
		records = append(records, state.Record{Kind: kind, Data: slices.Clone(data)})
	})
	return records
}

// Types returns the types of the tenant's metrics.
func (m *Merging) Types() *merge.Types { return m.types }

// IsEmpty reports whether nothing would be lost with the tenant.
func (m *Merging) IsEmpty() bool { return m.standby.Load() || m.merger.Load().IsEmpty() }

// Close gives back the merger's memory.
func (m *Merging) Close() { m.merger.Load().Close() }

// Route implements [Aggregator].
func (m *Merging) Route(_ context.Context, w *Write) (failure remotewrite.Answer, ok bool) {
	b := &w.routing.batch
	b.Request, b.From = w.Request, w.From
	for _, i := range w.Sources {
		class := w.Admitted.Classes[i]
		b.Sources = append(b.Sources, merge.Source{Entry: i, Edit: class.Edit, EditID: class.EditID, Rule: class.Rule, Shared: class.Shared})
	}
	m.hasSources.Store(true)
	m.learnTypes(w)
	merger := m.merger.Load()
	if err := merger.Route(b); err != nil {
		return Unavailable(err.Error()), false
	}
	w.routing.merger = merger
	for i := range b.Sources {
		if source := &b.Sources[i]; source.Route != merge.Pass {
			w.Request.Drop(source.Entry)
		} else if source.EditID != 0 {
			w.Request.Edit(source.Entry, source.Edit)
		}
	}
	return failure, true
}

// Abort implements [Aggregator].
func (m *Merging) Abort(w *Write) {
	m.noteOthers(w)
	if r := &w.routing; r.merger != nil {
		r.merger.Abort(&r.batch)
	}
}

// Commit implements [Aggregator].
func (m *Merging) Commit(w *Write) {
	m.noteOthers(w)
	for family, typ := range w.Request.Metadata() {
		m.learnType(family, typ)
	}
	r := &w.routing
	if r.merger == nil {
		if w.Request.Version == remotewrite.V2 {
			m.learnTypes(w)
		}
		return
	}
	r.merger.Commit(&r.batch)
	for i := range r.batch.Sources {
		source := &r.batch.Sources[i]
		entry, class := &w.Request.Entries[source.Entry], w.Admitted.Classes[source.Entry]
		if samples := int(entry.Samples + entry.Histograms); source.Route == merge.Merge {
			w.MergedSamples += uint64(samples)
			class.CountMerged(samples, 0)
		} else if source.Route != merge.Pass {
			class.CountMerged(0, samples)
		}
	}
	select {
	case <-r.merger.Due():
		m.opts.FlushSoon()
	default:
	}
}

// noteOthers tells the merger of the series that may become its sources, and of their targets.
func (m *Merging) noteOthers(w *Write) {
	if !m.mayMerge.Load() || m.standby.Load() {
		return
	}
	b, merger := &w.Admitted, m.merger.Load()
	for i := range b.Misses {
		miss := &b.Misses[i]
		class := b.Classes[miss.Entry]
		if miss.Counted || class == admission.Relayed {
			continue
		}
		if class.Foldable || class.Refused {
			merger.NoteVeteran(miss.ID)
		}
		if class.Action == admission.Forward {
			w.routing.labels, _ = b.Labels(w.routing.labels[:0], miss.Entry)
			merger.NoteTarget(w.routing.labels, w.Request.Entries[miss.Entry].Replica)
		}
	}
}

// learnTypes gives each metric, under the name that it is forwarded with, the type
// that a 2.0 request states or that its offered name has. It runs once a slice.
func (m *Merging) learnTypes(w *Write) {
	var last admission.Class
	for i := range w.Admitted.Misses {
		miss := &w.Admitted.Misses[i]
		class := w.Admitted.Classes[miss.Entry]
		if class == last || class.Action == admission.Drop || class.Metric() == "" {
			continue
		}
		last = class
		typ, family := w.Request.Type(miss.Entry), class.Metric()
		w.routing.labels, _ = w.Admitted.Labels(w.routing.labels[:0], miss.Entry)
		if offered := w.routing.labels.Metric(); typ == model.MetricTypeUnknown && offered != family {
			typ = m.types.Declared(offered)
		}
		if typ == model.MetricTypeHistogram || typ == model.MetricTypeGaugeHistogram || typ == model.MetricTypeSummary {
			renamed := (&series.Edit{Set: series.FromStrings(series.NameLabel, family)}).Apply(nil, w.routing.labels)
			family = series.PartOf(renamed).Family
		}
		m.learnType(family, typ)
	}
}

func (m *Merging) learnType(family string, typ model.MetricType) {
	if typ != model.MetricTypeUnknown && m.types.Learn(family, typ) {
		m.opts.Journal(state.Types, merge.TypeRecord(family, typ))
	}
}

// HasSources reports whether there may be something to flush.
func (m *Merging) HasSources() bool { return m.hasSources.Load() }

// Advance implements [Aggregator].
func (m *Merging) Advance(tick uint64) { m.merger.Load().Advance(tick) }

// Flush implements [Aggregator].
func (m *Merging) Flush(ctx context.Context) { m.merger.Load().Flush(ctx) }

// Drain implements [Aggregator].
func (m *Merging) Drain(ctx context.Context) { m.merger.Load().Drain(ctx) }

// Status implements [Aggregator].
func (m *Merging) Status() merge.Status { return m.merger.Load().Status() }
