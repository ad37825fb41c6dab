package guard

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cardguard/cardguard/internal/window"
)

// clock tells whether time passes for a tenant. It doesn't while the upstream
// fails or hangs, since the sender's series are held up then, not silent.
type clock struct {
	failing atomic.Bool
	answers atomic.Uint64
	// waiting counts the requests that wait for the upstream, or for another guard.
	waiting atomic.Int64

	// moving keeps the sketches and the ledger in order.
	moving sync.Mutex

	// The rest belongs to the steps. base is the clock, in ticks, after the last one.
	base             float64
	lastTick         uint64
	stalledElsewhere bool
	lastAnswers      uint64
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

// runs reports whether the last step counts.
func (c *clock) runs(step, tick time.Duration) bool {
	if answers := c.answers.Load(); answers != c.lastAnswers {
		c.lastAnswers, c.waited, c.quiet = answers, 0, 0
	} else if c.quiet += step; c.waiting.Load() > 0 {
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
	if g.opts.Cluster != nil {
		work.Go(func() { g.keepHeartbeat(ctx) })
		work.Go(func() { g.keepExchanging(ctx) })
	}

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
		if g.opts.Cluster != nil {
			g.heartbeat()
		}
		g.step(min(d, g.tickLength()))
		g.eachTenant(func(t *tenant) { t.flush(context.Background()) })
		if g.opts.Cluster != nil && d >= g.tickLength() {
			g.exchange()
		}
	}
}

func (g *Guard) step(elapsed time.Duration) { g.eachTenant(func(t *tenant) { t.step(elapsed) }) }

func (t *tenant) step(elapsed time.Duration) {
	c, tickLength := &t.clock, t.guard.tickLength()
	runs := c.runs(elapsed, tickLength)
	// Another guard's trouble with the upstream holds nothing up while senders get through here.
	getsThrough := c.quiet == 0 && elapsed > 0
	// Counting from base, time that another guard has passed on since is not added twice.
	if runs && (getsThrough || !c.stalledElsewhere) {
		t.moveClock(c.base + float64(elapsed)/float64(tickLength))
	}
	if t.link != nil {
		// Without Valkey the clock is this guard's alone.
		c.stalledElsewhere, _ = t.link.Step(!runs)
	}
	c.base = t.ledger.Now()
	tick := uint64(c.base)
	newSlice := tick/window.TicksPerSlice > c.lastTick/window.TicksPerSlice
	if t.link != nil {
		t.tendOwnership(newSlice)
	}
	if tick > c.lastTick {
		c.lastTick = tick
		t.tick(tick, newSlice)
	}
}

func (t *tenant) moveClock(now float64) {
	t.clock.moving.Lock()
	defer t.clock.moving.Unlock()
	if uint64(now) > uint64(t.ledger.Now()) {
		// The sketches go first: a series that the ledger renews must land in their new slice.
		t.tracker.Advance(uint64(now))
	}
	t.ledger.Advance(now)
}

// tick is the work that comes forty times a window.
func (t *tenant) tick(tick uint64, newSlice bool) {
	g := t.guard
	if t.isOwner() {
		t.merger().Advance(tick)
		t.detector.Step(t.tracker, tick, g.opts.Now())
		t.steer(t.detector.Findings(), tick)
	}
	if tick >= t.countsWholeAt {
		t.countsAreNew.Store(false)
	}
	t.noteFindings(t.detector.Findings(), newSlice)
	t.history.add(g.opts.Now(), t.total(), t.metrics)
	if newSlice {
		g.removeIfIdle(t)
	}
}
