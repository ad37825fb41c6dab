package guard

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// job is work that comes with time. Each runs on a goroutine of its own, so that
// a slow disk, Valkey or upstream holds up no other, and never twice at once.
type job struct {
	// everyTick is false for a job of every step: a tick, but at most a second.
	everyTick bool
	do        func(elapsed time.Duration)
}

// jobs lists the guard's own. What one tenant does at a tick is in [tenant.tick].
func (g *Guard) jobs() []job {
	deployment := g.opts.Deployment
	return []job{
		{do: func(time.Duration) { g.meetTenants() }},
		{do: func(time.Duration) { deployment.KeepLeases() }},
		{do: g.step},
		{do: func(time.Duration) { g.history.Write() }},
		{everyTick: true, do: func(time.Duration) { deployment.Exchange(g.opts.Now()) }},
		{everyTick: true, do: func(time.Duration) { g.folder.snapshotIfDue() }},
	}
}

// Run moves the clocks and does the work that comes with time, until ctx ends.
func (g *Guard) Run(ctx context.Context) {
	var work sync.WaitGroup
	defer work.Wait()
	start := func(running *atomic.Bool, do func()) (started bool) {
		if started = running.CompareAndSwap(false, true); started {
			work.Go(func() {
				defer running.Store(false)
				do()
			})
		}
		return started
	}
	flush := func(t *tenant) {
		if t.merging.HasSources() {
			start(&t.flushing, func() { t.flush(ctx) })
		}
	}

	jobs, step, began := g.jobs(), min(g.tickLength(), time.Second), time.Now()
	running, last := make([]atomic.Bool, len(jobs)), make([]time.Duration, len(jobs))
	ticker := time.NewTicker(step)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case t := <-g.flushDue:
			flush(t)
		case <-ticker.C:
			// This is the monotonic clock, whatever happens to the time of day.
			now := time.Since(began)
			for i, j := range jobs {
				// A process that was frozen was down, and that is not silence either.
				elapsed := min(now-last[i], max(g.opts.Window/8, 2*step))
				due := !j.everyTick || elapsed > g.tickLength()-step/2
				if due && start(&running[i], func() { j.do(elapsed) }) {
					last[i] = now
				}
			}
			for _, t := range g.tenants.all() {
				flush(t)
			}
		}
	}
}

// Advance is for a guard that doesn't Run: it does what d would bring, and waits for it.
func (g *Guard) Advance(d time.Duration) {
	for ; d > 0; d -= g.tickLength() {
		g.runJobs(false, min(d, g.tickLength()))
		for _, t := range g.tenants.all() {
			if t.merging.HasSources() {
				t.flush(context.Background())
			}
		}
		if d >= g.tickLength() {
			g.runJobs(true, g.tickLength())
		}
	}
}

func (g *Guard) runJobs(everyTick bool, elapsed time.Duration) {
	for _, j := range g.jobs() {
		if j.everyTick == everyTick {
			j.do(elapsed)
		}
	}
}

func (g *Guard) step(elapsed time.Duration) {
	var group errgroup.Group
	group.SetLimit(g.opts.Deployment.Parallelism())
	for _, t := range g.tenants.all() {
		group.Go(func() error {
			t.step(elapsed)
			return nil
		})
	}
	_ = group.Wait()
}

// meetTenants makes every guard's tenants this guard's too.
func (g *Guard) meetTenants() {
	var own []string
	for _, t := range g.tenants.all() {
		if !t.admission.IsEmpty() {
			own = append(own, t.name)
		}
	}
	for _, name := range g.opts.Deployment.Tenants(own) {
		g.tenants.getOrOpen(name, g.openTenant)
	}
}

func (t *tenant) flush(ctx context.Context) {
	t.inUse.RLock()
	defer t.release()
	if !t.removed {
		t.Aggregator.Flush(ctx)
	}
}

func (t *tenant) flushSoon() {
	select {
	case t.guard.flushDue <- t:
	default:
	}
}
