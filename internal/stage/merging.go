package stage

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/internal/sendqueue"
	"github.com/cardguard/cardguard/internal/state"
	"github.com/cardguard/cardguard/internal/util/record"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// MergingOptions configure a [Merging].
type MergingOptions struct {
	Aggregator merge.Options
	Queue      sendqueue.Options
	Journal    state.Emit
	// FlushSoon asks for a Flush before the next step.
	FlushSoon func()
}

// Merging is the [Aggregator] of one guard. It joins a tenant's aggregator to its send queue and its table of types.
type Merging struct {
	opts    MergingOptions
	current atomic.Pointer[merger]
	// mayMerge is true if a rule can change labels, hasSources once there has been a source.
	mayMerge, hasSources atomic.Bool
	// standby is true while another guard merges.
	standby atomic.Bool

	mu    sync.Mutex
	rules *policy.Rules
	// changingRules names the live rules that can change labels.
	changingRules []string
}

// merger is an aggregator with its queue. They are replaced together.
type merger struct {
	*merge.Aggregator
	queue *sendqueue.Queue
	// collecting keeps the samples in order on their way from one to the other.
	collecting sync.Mutex
}

// MergingStatus is merging's share of the reports.
type MergingStatus struct {
	merge.Status
	Queue sendqueue.Status
}

// routing is what Route leaves in a write for Commit or Abort.
type routing struct {
	batch   merge.Batch
	classes []merge.Class
	merger  *merger
	// Working space. labels borrows from the request.
	labels         series.Labels
	watched, known []int
}

func (r *routing) clear() {
	clear(r.labels[:cap(r.labels)])
	r.batch.Clear()
	clear(r.classes)
	r.merger, r.classes = nil, r.classes[:0]
}

// NewMerging returns one that knows nothing.
func NewMerging(opts MergingOptions) *Merging {
	m := &Merging{opts: opts}
	m.current.Store(m.newMerger())
	return m
}

func (m *Merging) newMerger() *merger {
	return &merger{Aggregator: merge.New(m.opts.Aggregator), queue: sendqueue.New(m.opts.Queue)}
}

func (r *merger) close() {
	r.Close()
	r.queue.Close()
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
	m.current.Load().SetRules(rules, m.changingRules)
}

// Restart begins again with only what the records of [Merging.Save] and of the journal hold.
func (m *Merging) Restart(records []state.Record) (skipped error) {
	next := m.newMerger()
	var own [][]byte
	for _, r := range records {
		if r.Kind == state.UnsentSamples {
			skipped = errors.Join(skipped, next.queue.Load(r.Data))
		} else {
			own = append(own, r.Data)
		}
	}
	skipped = errors.Join(skipped, next.Load(own))
	m.mu.Lock()
	defer m.mu.Unlock()
	next.SetRules(m.rules, m.changingRules)
	m.hasSources.Store(len(records) > 0)
	m.current.Swap(next).close()
	return skipped
}

// StandBy says whether another guard merges the tenant's series.
func (m *Merging) StandBy(standby bool) { m.standby.Store(standby) }

// IsStandingBy reports what StandBy last said.
func (m *Merging) IsStandingBy() bool { return m.standby.Load() }

// Save emits the records that outlive a crash. With clean, after Drain, it adds the totals and what was not sent.
func (m *Merging) Save(clean bool, emit state.Emit) {
	if !m.hasSources.Load() {
		return
	}
	r := m.current.Load()
	r.SaveOutputs(emit.As(state.Merge))
	if !clean {
		return
	}
	r.SaveTotals(emit.As(state.MergeTotals))
	m.mu.Lock()
	rewrites := m.rules.RewritesDigest()
	m.mu.Unlock()
	if _, lost := r.queue.Save(rewrites, emit.As(state.UnsentSamples)); lost > 0 {
		m.warn("Dropped unsent merged samples of earlier rewrites, since their labels may hold a value that is now removed", "samples", lost)
	}
}

func (m *Merging) warn(message string, attrs ...any) {
	q := &m.opts.Queue
	q.Log.Warn(q.Now(), message, append([]any{"tenant", q.Tenant}, attrs...)...)
}

// Known returns the records that outlive a crash.
func (m *Merging) Known() (records []state.Record) {
	m.Save(false, func(kind state.Kind, data []byte) {
		records = append(records, state.Record{Kind: kind, Data: slices.Clone(data)})
	})
	return records
}

// Types returns the types of the tenant's metrics.
func (m *Merging) Types() *metrictype.Table { return m.opts.Aggregator.Types }

// MayHave reports whether a series is a source that has its memory. A guard that stands by can't tell.
func (m *Merging) MayHave(offered, forwarded series.Labels) bool {
	return m.standby.Load() || m.current.Load().Has(offered, forwarded)
}

// IsEmpty reports whether nothing would be lost with the tenant.
func (m *Merging) IsEmpty() bool {
	r := m.current.Load()
	return m.standby.Load() || r.IsEmpty() && r.queue.Status().Pending == 0
}

// Close gives back the memory.
func (m *Merging) Close() { m.current.Load().close() }

// Route implements [Aggregator].
func (m *Merging) Route(ctx context.Context, w *Write) (failure remotewrite.Answer, ok bool) {
	b, r := &w.routing.batch, m.current.Load()
	b.Batch, b.Credentials = w.Request.Batch(), w.From.Credentials
	var last admission.Class
	b.Sources = slices.Grow(b.Sources, len(w.Sources))[:len(w.Sources)]
	for n, i := range w.Sources {
		if class := w.Admitted.Classes[i]; class != last {
			last, w.routing.classes = class, append(w.routing.classes, merge.Class{
				Edit: class.Edit, EditID: class.EditID, Metric: class.Metric(), Rule: class.Rule, Shared: class.Shared,
			})
		}
		b.Sources[n].Entry, b.Sources[n].Class = i, &w.routing.classes[len(w.routing.classes)-1]
	}
	for _, change := range w.Admitted.Changes {
		if i, found := slices.BinarySearch(w.Sources, change.Entry); found {
			b.Sources[i].Moved, b.Sources[i].WasMerged = true, change.WasMerged
		}
	}
	m.hasSources.Store(true)
	r.Route(b)
	if b.Merges {
		r.queue.NoteSender(w.From)
	}
	w.routing.merger = r
	if b.Released > r.queue.Released() {
		m.collect(r)
	}
	if err := r.queue.Wait(ctx, b.Credentials, b.Merges); err != nil {
		return Unavailable(err.Error()), false
	}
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
	m.watch(w)
	if w.routing.merger != nil {
		w.routing.merger.Abort(&w.routing.batch)
	}
}

// Commit implements [Aggregator].
func (m *Merging) Commit(w *Write) {
	learnTypes(w, m.Types(), m.opts.Journal.As(state.Types))
	m.watch(w)
	m.endFormerLabels(w)
	b, r := &w.routing.batch, w.routing.merger
	if r == nil {
		return
	}
	if r.Commit(b) {
		if r.collecting.TryLock() {
			m.collectLocked(r)
			r.collecting.Unlock()
		}
		m.opts.FlushSoon()
	}
	for i := range b.Sources {
		source := &b.Sources[i]
		if source.Route == merge.Pass {
			continue
		}
		entry, class := &b.Entries[source.Entry], w.Admitted.Classes[source.Entry]
		switch samples := int(entry.Samples + entry.Histograms); source.Route {
		case merge.Merge:
			w.MergedSamples += uint64(samples)
			class.CountMerged(samples, 0)
		case merge.Hold:
			w.MergedSamples += uint64(samples)
		default:
			class.CountMerged(0, samples)
		}
	}
}

// endFormerLabels lists the series whose labels have changed, so that they get a stale marker under the old ones.
// A guard that stands by sends those itself, except for the sources of merged series, which it tells the owner of.
func (m *Merging) endFormerLabels(w *Write) {
	if len(w.Admitted.Changes) == 0 {
		return
	}
	b, isStandby := &w.routing.batch, m.standby.Load()
	if w.routing.merger == nil {
		w.routing.merger, b.Batch, b.Credentials = m.current.Load(), w.Request.Batch(), w.From.Credentials
	}
	var merged []merge.Source
	for _, change := range w.Admitted.Changes {
		if source := (merge.Source{Entry: change.Entry, Class: &merge.Class{Edit: change.Former}}); isStandby && change.WasMerged {
			merged = append(merged, source)
		} else {
			b.Ended = append(b.Ended, source)
		}
	}
	if len(merged) > 0 {
		m.opts.Journal(state.EndedSources, w.routing.merger.RecordEnds(b, merged))
	}
	m.hasSources.Store(true)
	w.routing.merger.queue.NoteSender(w.From)
}

// EndSources applies another guard's record of the kind [state.EndedSources].
func (m *Merging) EndSources(data []byte) error { return m.current.Load().ApplyEnds(data) }

// NoteFirstScrapes applies a record of the kind [state.FirstScrapes].
func (m *Merging) NoteFirstScrapes(data []byte) error {
	return m.current.Load().ApplyFirstScrapes(data)
}

// watch tells the aggregator, once a slice, of the targets that send and of the series that may become sources.
func (m *Merging) watch(w *Write) {
	b, r := &w.Admitted, &w.routing
	if !m.mayMerge.Load() || len(b.Misses) == 0 {
		return
	}
	var firstScrapes record.Writer
	r.watched, r.known = r.watched[:0], r.known[:0]
	for i := range b.Misses {
		miss := &b.Misses[i]
		class := b.Classes[miss.Entry]
		if miss.Counted {
			continue
		}
		if name := class.Metric(); name == "up" || name == "" && w.Request.Metric(miss.Entry) == "up" {
			merge.RecordFirstScrape(&firstScrapes, &b.Batch, miss.Entry, miss.IsNew())
		}
		if class.Foldable || class.Refused {
			r.known = append(r.known, miss.Entry)
		}
		if class.Action != admission.Drop {
			r.watched = append(r.watched, miss.Entry)
		}
	}
	switch data := firstScrapes.Data(); {
	case !m.standby.Load():
		m.current.Load().Watch(&b.Batch, r.watched, r.known)
		_ = m.NoteFirstScrapes(data) // it is whole
	case len(data) > 0:
		m.opts.Journal(state.FirstScrapes, data)
	}
}

func (m *Merging) collect(r *merger) {
	r.collecting.Lock()
	defer r.collecting.Unlock()
	m.collectLocked(r)
}

// collectLocked journals first, so that after a crash nothing older than a sent sample is sent.
func (m *Merging) collectLocked(r *merger) {
	out := r.Collect()
	for _, data := range out.Types {
		m.opts.Journal(state.Types, data)
	}
	for _, data := range out.Journal {
		m.opts.Journal(state.Merge, data)
	}
	if out.Incomplete > 0 {
		m.warn("Left out the first scrape or a late rise of some merged series, at a stop or a change of credentials", "series", out.Incomplete)
	}
	r.queue.Add(out)
	merge.Recycle(out.Samples)
}

// HasSources reports whether there may be something to flush.
func (m *Merging) HasSources() bool { return m.hasSources.Load() }

// Advance implements [Aggregator].
func (m *Merging) Advance() {
	r := m.current.Load()
	r.Advance()
	if starved := r.Status().OutOfMemory; len(starved) > 0 {
		names := slices.Sorted(maps.Keys(starved))
		m.warn("Merging has filled --memory.limit, so new sources of these metrics are dropped", "metrics", names[:min(len(names), 10)])
	}
}

// Flush implements [Aggregator].
func (m *Merging) Flush(ctx context.Context) {
	r := m.current.Load()
	r.Flush()
	m.collect(r)
	r.queue.Flush(ctx)
}

// Drain implements [Aggregator].
func (m *Merging) Drain(ctx context.Context) {
	r := m.current.Load()
	r.Drain()
	m.collect(r)
	r.queue.Drain(ctx)
	if r.queue.Status().Pending > 0 {
		m.warn("The upstream has not taken all merged samples. They are saved with the state, and sent after the next start", "samples", r.queue.Status().Pending)
	}
}

// Status implements [Aggregator].
func (m *Merging) Status() MergingStatus {
	r := m.current.Load()
	return MergingStatus{r.Status(), r.queue.Status()}
}
