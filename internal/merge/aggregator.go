package merge

import (
	"slices"
	"sync"
	"time"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/internal/util/pace"
	"github.com/cardguard/cardguard/internal/util/record"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// Options configure an [Aggregator].
type Options struct {
	Hasher series.Hasher
	Window time.Duration
	Clock  *window.Clock
	// Now tells the time of day.
	Now    func() time.Time
	Memory *memory.Budget
	Types  *metrictype.Table
	// TeamLabel is the label whose value is a series' team.
	TeamLabel string
}

// Aggregator merges the series of one tenant. It is safe for concurrent use, and never waits for anything but its lock.
//
// A write goes through Route, and then Commit or Abort. What is emitted waits for Collect.
type Aggregator struct {
	opts Options
	// sweeping is taken before mu by the jobs that let go of mu between their steps.
	sweeping sync.Mutex

	// mu guards all that follows.
	mu sync.Mutex
	*tables
	router  router
	filler  filler
	closer  closer
	status  Status
	sweptAt uint32
	// collected holds the last record of outputs that Collect returned.
	collected record.Writer
}

// tables are what the parts of an aggregator share.
type tables struct {
	hasher       series.Hasher
	clock        clock
	types        *metrictype.Table
	memory       *memory.Account
	index        index
	passthroughs passthroughs
	senders      senders
	metrics      metrics
	rules        ruleTable
	newSources   newSources
	deltas       deltas
	labels       labelCache
	out          outbox
	// passing lists, in order, the batches whose passthrough samples are on their way. batches numbers them.
	passing []uint64
	batches uint64
	// rewrites is the digest of those in rulesFiles.
	rewrites   uint64
	rulesFiles *policy.Rules
	// reloads counts the changes of rules.
	reloads uint32
	// startedAt is the time of day at which the aggregator began.
	startedAt int64
	// seenJobs has the jobs of which a whole scrape has been seen, in the first slice.
	seenJobs map[uint32]bool
	// otherBytes is what the tables that don't pay for themselves were last charged.
	otherBytes int
	closed     bool
}

// New returns an aggregator that knows nothing. Call SetRules before anything else.
func New(opts Options) *Aggregator {
	account := opts.Memory.NewAccount(memory.Merging)
	t := &tables{
		hasher: opts.Hasher, clock: newClock(opts.Window), memory: account, types: opts.Types,
		index:        index{memory: account, byKey: map[uint64]*group{}, outputs: map[uint64]*output{}},
		passthroughs: passthroughs{memory: account},
		senders:      senders{memory: account, byCredentials: map[uint64]*sender{}},
		metrics:      metrics{memory: account, byName: map[string]*metric{}, claims: map[string]int{}},
		rules:        ruleTable{list: []ruleEntry{{}}, numbers: map[string]ruleNumber{"": 0}},
		seenJobs:     map[uint32]bool{},
		newSources:   newSources{targets: map[uint64]watch{}},
	}
	t.clock.set(opts.Clock.Now(), opts.Now())
	t.startedAt, t.deltas = t.clock.wall, deltas{since: t.clock.wall, currentSince: t.clock.wall}
	return &Aggregator{
		opts: opts, tables: t, sweptAt: t.clock.ticks,
		router: router{tables: t, startTick: t.clock.ticks}, filler: filler{tables: t}, closer: closer{tables: t},
	}
}

func (a *Aggregator) lock() {
	a.mu.Lock()
	a.clock.set(a.opts.Clock.Now(), a.opts.Now())
}

func (a *Aggregator) unlock() {
	bytes := a.newSources.size() + a.deltas.size() + len(a.senders.byCredentials)*senderBytes
	if a.closed {
		a.memory.Close() // a write may still have been under way
	} else if bytes != a.otherBytes {
		a.memory.Force(bytes - a.otherBytes)
		a.otherBytes = bytes
	}
	a.mu.Unlock()
}

// Close gives back the aggregator's memory.
func (a *Aggregator) Close() {
	a.lock()
	defer a.unlock()
	a.closed = true
}

// SetRules takes the rules files, and the names of the tenant's live rules that change labels.
func (a *Aggregator) SetRules(rules *policy.Rules, names []string) {
	a.lock()
	defer a.unlock()
	a.newSources.setRules(names, a.rewrites != rules.RewritesDigest(), a.clock.ticks)
	a.rulesFiles, a.rewrites = rules, rules.RewritesDigest()
	a.reloads++
}

// IsEmpty reports whether nothing is merged, or has been so lately that a source passing alone would make it jump.
func (a *Aggregator) IsEmpty() bool {
	a.lock()
	defer a.unlock()
	return len(a.index.outputs) == 0 && len(a.out.Samples) == 0
}

// Route sets the Route of each source.
func (a *Aggregator) Route(b *Batch) {
	for i := range b.Sources {
		b.identify(a.hasher, &b.Sources[i])
	}
	a.lock()
	defer a.unlock()
	a.router.routeAll(b)
	b.Released = a.out.Released
}

// Commit takes in the samples of a batch that its sender will not send again. It
// reports whether so many have been emitted that they should be collected now.
func (a *Aggregator) Commit(b *Batch) (isDue bool) {
	for i := range b.Ended {
		b.identify(a.hasher, &b.Ended[i])
	}
	a.lock()
	defer a.unlock()
	a.endBatch(b)
	due := b.due[:0]
	for i := range b.Sources {
		if i%sourcesAhead == 0 {
			prefetch(b.Sources[i:min(i+sourcesAhead, len(b.Sources))])
		}
		s := &b.Sources[i]
		if g := s.group; g != nil {
			s.Route = a.filler.take(b, s)
			if g.taken >= g.checkAt && g.checkAt >= 0 {
				g.checkAt, due = -1, append(due, g)
			}
		}
	}
	for i := range b.Sources {
		if s := &b.Sources[i]; s.group != nil && s.group.is(groupHeld) {
			s.Route = Hold
		}
	}
	for i := range b.Ended {
		a.filler.end(b, &b.Ended[i], a.router.findGroup(b, &b.Ended[i]))
	}
	for _, g := range due {
		a.closer.closeSlots(g, false)
	}
	clear(due)
	b.due = due
	return len(a.out.Samples) >= collectAt
}

// collectAt is as many samples as fill a few requests.
const collectAt = 16_000

// Abort ends a batch that its sender may send again.
func (a *Aggregator) Abort(b *Batch) {
	a.lock()
	defer a.unlock()
	a.endBatch(b)
}

// endBatch notes that a batch is no longer on its way.
func (t *tables) endBatch(b *Batch) {
	if i, found := slices.BinarySearch(t.passing, b.number); found {
		t.passing = slices.Delete(t.passing, i, i+1)
	}
	for i := range b.Sources {
		if g := b.Sources[i].group; g != nil {
			g.inFlight--
		}
	}
}

// Flush closes the slots that have waited long enough. Call it at least every second.
func (a *Aggregator) Flush() { a.flush(false) }

// Drain closes every slot, for a clean stop. It leaves out the groups that began too lately for their first value to be known.
func (a *Aggregator) Drain() {
	a.flush(true)
	a.lock()
	defer a.unlock()
	for _, w := range a.index.waiting {
		if !w.is(groupStarted) && w.rows.pending > 0 {
			a.out.Incomplete++
		}
	}
}

func (a *Aggregator) flush(draining bool) {
	a.sweeping.Lock()
	defer a.sweeping.Unlock()
	next, kept := 0, 0
	a.inSteps(func() (work int) {
		x := &a.index
		if next == len(x.waiting) {
			clear(x.waiting[kept:])
			x.waiting = x.waiting[:kept]
			return 0
		}
		w := x.waiting[next]
		next, work = next+1, 1
		if draining || a.clock.hasReached(w.due) {
			work += len(w.rows.list)
			a.closer.closeSlots(w.group, draining)
			if !w.hasWork() {
				w.flags &^= groupWaiting
				return work
			}
			w.due = recheckAt(w.group, &a.clock)
		}
		x.waiting[kept] = w
		kept++
		return work
	}, nil)
}

// inSteps calls step under the lock until it returns 0, and lets writes in after every so much work.
// between, if not nil, runs then, and at the end.
func (a *Aggregator) inSteps(step func() (work int), between func()) {
	for more := true; more; {
		a.lock()
		for done := 0; more && done < 4096; {
			work := step()
			done, more = done+work, work > 0
		}
		a.unlock()
		if between != nil {
			between()
		}
		if more {
			pace.Yield()
		}
	}
}

// Collect returns what has been emitted since the last call.
func (a *Aggregator) Collect() Output {
	a.lock()
	defer a.unlock()
	out := a.out.Output
	out.Series = max(len(a.index.byKey), a.status.Series)
	if a.out.Output = (Output{Released: out.Released}); a.out.journal.Len() > 0 {
		out.Journal = append(out.Journal, a.out.journal.Data())
		a.collected.Reset()
		a.collected, a.out.journal = a.out.journal.Writer, outputWriter{Writer: a.collected}
	}
	if a.out.alone.Len() > 0 {
		out.Journal, a.out.alone = append(out.Journal, a.out.alone.Data()), record.Writer{}
	}
	return out
}
