package guard

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cardguard/cardguard/internal/admission"
)

// clock tells whether time passes for a tenant. It doesn't while the upstream
// fails or hangs, since the sender's series are held up then, not silent.
type clock struct {
	failing atomic.Bool
	answers atomic.Uint64

	lastAnswers uint64
	// waited is how long requests have been in progress with no answer, quiet how
	// long there has been no answer at all.
	waited, quiet time.Duration
}

func (c *clock) answered(failed bool) {
	c.failing.Store(failed)
	c.answers.Add(1)
}

// Senders retry at least once a minute. One that has not for this long is gone.
const senderGoneAfter = 5 * time.Minute

// runs reports whether the last step counts, given whether a request is in progress.
func (c *clock) runs(step, tick time.Duration, inProgress bool) bool {
	if answers := c.answers.Load(); answers != c.lastAnswers {
		c.lastAnswers, c.waited, c.quiet = answers, 0, 0
	} else if c.quiet += step; inProgress {
		c.waited += step
	} else {
		c.waited = 0
	}
	hung := c.waited > 2*tick
	return !hung && (!c.failing.Load() || c.quiet > senderGoneAfter)
}

// Run moves the clocks and does the work that comes with time, until ctx ends.
func (g *Guard) Run(ctx context.Context) {
	var work sync.WaitGroup
	defer work.Wait()
	work.Go(func() { g.keepSnapshots(ctx) })
	work.Go(func() { g.keepFlushing(ctx) })

	// Steps follow the monotonic clock, whatever happens to the time of day.
	last := time.Now()
	every(ctx, g.stepLength(), func() {
		now := time.Now()
		// A process that was frozen was down, and that is not silence either.
		g.step(min(now.Sub(last), max(g.opts.Window/8, 2*g.stepLength())))
		last = now
	})
}

func (g *Guard) stepLength() time.Duration { return min(g.tickLength(), time.Second) }

func every(ctx context.Context, period time.Duration, do func()) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			do()
		}
	}
}

// Advance is for a guard that doesn't Run: it does what d would bring, and waits for it.
func (g *Guard) Advance(d time.Duration) {
	for ; d > 0; d -= g.tickLength() {
		g.step(min(d, g.tickLength()))
		for _, t := range g.allTenants() {
			t.merger.Flush(context.Background())
		}
	}
}

func (g *Guard) step(elapsed time.Duration) {
	for _, t := range g.allTenants() {
		if !t.clock.runs(elapsed, g.tickLength(), t.writers.Load() > 0) {
			continue
		}
		before := t.ledger.Now()
		now := before + float64(elapsed)/float64(g.tickLength())
		if tick := uint64(now); tick == uint64(before) {
			t.ledger.Advance(now)
		} else {
			t.tick(now, tick/admission.TicksPerSlice > uint64(before)/admission.TicksPerSlice)
		}
	}
}

// tick is the work that comes forty times a window.
func (t *tenant) tick(now float64, newSlice bool) {
	g, tick := t.guard, uint64(now)
	// The sketches go first: a series that the ledger renews must land in their new slice.
	t.tracker.Advance(tick)
	t.ledger.Advance(now)
	t.merger.Advance(tick)
	t.detector.Step(t.tracker, tick, g.opts.Now())
	open := t.detector.Findings()
	t.noteFindings(open, newSlice)
	t.steer(open, tick)
	t.history.add(g.opts.Now(), t.total(), t.metrics())
	if newSlice {
		g.removeIfIdle(t)
	}
}
