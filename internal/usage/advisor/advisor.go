// Package advisor answers for a running guard: it keeps the queries of --queries up
// to date, and holds them against the guard's series and rules.
package advisor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/usage"
	"github.com/cardguard/cardguard/internal/usage/recommend"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
)

// Why there is no answer.
var (
	ErrNoQueries  = errors.New("this guard has no --queries; start it with some, or give them to \"cardguard recommend\"")
	ErrUnreadable = errors.New("the queries could not be read")
)

// Guard is what the advisor needs of one.
type Guard interface {
	// Inventory returns a tenant's series and rules. An unknown tenant has no series.
	Inventory(tenant string) recommend.Tenant
}

// Options configure an Advisor.
type Options struct {
	// Read returns the guard's own queries. It is nil if there are none.
	Read          func(context.Context) ([]usage.Query, error)
	ReplicaLabels []string
	Window        time.Duration
	MemoryLimit   int64
	Logger        *slog.Logger
}

// Advisor is safe for concurrent use.
type Advisor struct {
	opts  Options
	guard Guard

	reading atomic.Pointer[reading]
	// tried is closed once the first reading has ended, for better or worse.
	tried chan struct{}
	// turn lets one piece of advice be worked out at a time, which bounds its CPU and memory.
	turn chan struct{}

	advice    cache[report.Recommendations]
	conflicts cache[[]report.QueryConflict]
}

// reading is the last queries that were read, and why the last try failed.
type reading struct {
	queries *usage.Set
	at      time.Time
	err     error
}

// New returns an advisor that has read nothing yet.
func New(opts Options) *Advisor {
	a := &Advisor{opts: opts, tried: make(chan struct{}), turn: make(chan struct{}, 1)}
	a.reading.Store(&reading{})
	a.advice.lifetime, a.conflicts.lifetime = window.Tick(opts.Window), window.Tick(opts.Window)
	return a
}

// Watch names the guard. It must be called before any question.
func (a *Advisor) Watch(guard Guard) { a.guard = guard }

// HasQueries reports whether the guard has queries of its own.
func (a *Advisor) HasQueries() bool { return a.opts.Read != nil }

// MaxQueryBytes is how much text of queries the guard takes at once. Once parsed they are some ten times as large.
func (a *Advisor) MaxQueryBytes() int64 { return max(a.opts.MemoryLimit/64, 1<<20) }

// IsCurrent reports whether the last try to read the queries, if there was one, succeeded.
func (a *Advisor) IsCurrent() bool { return a.reading.Load().err == nil }

// Run reads the queries now, then once a slice and sooner after a failure, until ctx ends.
func (a *Advisor) Run(ctx context.Context) {
	if !a.HasQueries() {
		return
	}
	for tried := sync.OnceFunc(func() { close(a.tried) }); ctx.Err() == nil; {
		wait := window.Slice(a.opts.Window)
		if !a.read(ctx) {
			wait /= 4
		}
		tried()
		select {
		case <-ctx.Done():
		case <-time.After(wait):
		}
	}
}

func (a *Advisor) read(ctx context.Context) (ok bool) {
	next := *a.reading.Load()
	queries, err := a.opts.Read(ctx)
	size := 0
	for _, q := range queries {
		size += len(q.Name) + len(q.Expr)
	}
	if int64(size) > a.MaxQueryBytes() {
		err = fmt.Errorf("the %d queries have %d KiB, which is more than a 64th of --memory.limit", len(queries), size>>10)
	}
	switch {
	case err != nil && ctx.Err() == nil && (next.err == nil || next.err.Error() != err.Error()):
		a.opts.Logger.Error("Failed to read the queries; there is no advice until that works", "err", err)
	case err != nil:
	case next.queries == nil || next.err != nil || !reflect.DeepEqual(queries, next.queries.Queries):
		next.queries = usage.Analyze(queries, a.opts.ReplicaLabels)
		a.opts.Logger.Info("Read the queries", "queries", len(queries), "in_doubt", len(next.queries.Doubts))
	}
	if next.err = err; err == nil {
		next.at = time.Now()
	}
	a.reading.Store(&next)
	return err == nil
}

// current returns the queries, unless the last try to read them failed. A reader who is confined to a tenant isn't told where they are kept.
func (a *Advisor) current(ctx context.Context, confined bool) (*reading, error) {
	if !a.HasQueries() {
		return nil, ErrNoQueries
	}
	select {
	case <-a.tried:
	case <-ctx.Done():
		return nil, fmt.Errorf("%w yet", ErrUnreadable)
	}
	switch r := a.reading.Load(); {
	case r.err == nil:
		return r, nil
	case confined:
		return nil, ErrUnreadable
	default:
		return nil, fmt.Errorf("%w: %w", ErrUnreadable, r.err)
	}
}

// Question asks for recommendations. Without Queries it is about the guard's own.
type Question struct {
	recommend.Options
	Queries []usage.Query `json:"queries,omitempty"`
}

// Recommend answers a question about a tenant. A reader who is confined to it sees only the queries that read its metrics.
func (a *Advisor) Recommend(ctx context.Context, tenant string, confined bool, q Question) (report.Recommendations, error) {
	if len(q.Queries) > 0 {
		return a.inTurn(ctx, func() (report.Recommendations, error) {
			t := a.guard.Inventory(tenant)
			t.Secret = true
			return recommend.Advise(usage.Analyze(q.Queries, a.opts.ReplicaLabels), t, q.Options)
		})
	}
	r, err := a.current(ctx, confined)
	if err != nil {
		return report.Recommendations{}, err
	}
	t := a.guard.Inventory(tenant)
	t.Secret = len(q.Keep) > 0
	advice, err := a.inTurn(ctx, func() (report.Recommendations, error) {
		advise := func() (report.Recommendations, error) { return recommend.Advise(r.queries, t, q.Options) }
		if !reflect.ValueOf(q.Options).IsZero() {
			return advise()
		}
		return a.advice.get(tenant, basis{r.queries, t.Rules}, advise)
	})
	if err != nil {
		return advice, err
	}
	advice.QueriesReadAt, advice.Conflicts = r.at, a.Conflicts(tenant)
	if confined {
		advice.Doubts = doubtsOf(advice.Doubts, r.queries, t)
	}
	return advice, nil
}

func (a *Advisor) inTurn(ctx context.Context, work func() (report.Recommendations, error)) (report.Recommendations, error) {
	select {
	case a.turn <- struct{}{}:
		defer func() { <-a.turn }()
		return work()
	case <-ctx.Done():
		return report.Recommendations{}, ctx.Err()
	}
}

// doubtsOf leaves out the queries that read no metric of a tenant.
func doubtsOf(doubts []report.QueryNote, queries *usage.Set, t recommend.Tenant) []report.QueryNote {
	reading := map[*usage.Query]bool{}
	for _, m := range t.Metrics {
		for _, read := range queries.Reads(m.Name) {
			reading[read.Query] = true
		}
	}
	own := []report.QueryNote{}
	for i, doubt := range queries.Doubts {
		if reading[doubt.Query] {
			own = append(own, doubts[i])
		}
	}
	return own
}

// Usage says which queries read a metric. A reader who is confined to a tenant learns that only of its metrics.
func (a *Advisor) Usage(ctx context.Context, tenant string, confined bool, metric string) (report.Usage, error) {
	u := report.Usage{Metric: metric, LabelNeed: labelNeed(usage.LabelSet{}, usage.LabelSet{}), Readers: []report.Reader{}}
	r, err := a.current(ctx, confined)
	if err != nil {
		return u, err
	}
	if confined {
		if _, ok := sampleOf(a.guard.Inventory(tenant), metric); !ok {
			return u, nil
		}
	}
	var allNamed, allNeeded usage.LabelSet
	var named, needed usage.LabelSet
	reads := r.queries.Reads(metric)
	for i, read := range reads {
		q := read.Query
		named = named.Union(read.Named).Union(usage.LabelsNamed(q.Shown...))
		needed = needed.Union(read.Labels)
		if i+1 < len(reads) && reads[i+1].Query == q {
			continue
		}
		u.Readers = append(u.Readers, report.Reader{Name: q.Name, Source: q.Source, Expr: q.Expr, LabelNeed: labelNeed(named, needed)})
		allNamed, allNeeded = allNamed.Union(named), allNeeded.Union(needed)
		named, needed = usage.LabelSet{}, usage.LabelSet{}
	}
	u.LabelNeed = labelNeed(allNamed, allNeeded)
	return u, nil
}

func labelNeed(named, needed usage.LabelSet) report.LabelNeed {
	if needed.AllBut {
		return report.LabelNeed{Labels: append([]string{}, named.Names...), AllLabels: true, Except: needed.Union(named).Names}
	}
	return report.LabelNeed{Labels: append([]string{}, needed.Union(named).Names...)}
}

const notYetRead = "any of the queries, which have not been read yet"

// ChangedQueries names the queries whose answers a finding's rule may change.
func (a *Advisor) ChangedQueries(t recommend.Tenant, suggested *policy.Rules) (names []string) {
	r := a.reading.Load()
	if r.queries == nil && a.HasQueries() {
		return []string{notYetRead}
	} else if r.queries == nil {
		return nil
	}
	for _, c := range confirmed(r.queries.Conflicts(suggested.All(), t.TypeOf, t.Rules, suggested), t, false) {
		names = append(names, c.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
