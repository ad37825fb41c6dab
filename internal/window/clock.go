package window

import (
	"math"
	"sync/atomic"
	"time"
)

// Senders retry at least once a minute. One that has not for this long is gone.
const senderGoneAfter = 5 * time.Minute

// Clock is a tenant's time, in ticks. It stands still while the upstream fails or
// hangs, since the sender's series are held up then, not silent.
//
// Only Step must be called by one goroutine at a time.
type Clock struct {
	tick time.Duration
	now  atomic.Uint64 // the bits of a float64

	failing atomic.Bool
	answers atomic.Uint64
	waiting atomic.Int64

	lastAnswers uint64
	// waited is how long requests have been in progress with no answer, quiet how
	// long there has been no answer at all.
	waited, quiet time.Duration
}

// NewClock returns a clock at 0 for a window of that length.
func NewClock(window time.Duration) *Clock { return &Clock{tick: Tick(window)} }

// Now returns the time in ticks.
func (c *Clock) Now() float64 { return math.Float64frombits(c.now.Load()) }

// Tick returns the number of the present tick.
func (c *Clock) Tick() uint64 { return uint64(c.Now()) }

// MoveTo moves the clock forward, and never back.
func (c *Clock) MoveTo(now float64) {
	for old := c.now.Load(); now > math.Float64frombits(old); old = c.now.Load() {
		c.now.CompareAndSwap(old, math.Float64bits(now))
	}
}

// Waiting adds n to the requests that wait for the upstream, or for another guard.
func (c *Clock) Waiting(n int64) { c.waiting.Add(n) }

// Answered notes an answer to a sender, and whether it must send the request again.
func (c *Clock) Answered(failed bool) {
	c.failing.Store(failed)
	c.answers.Add(1)
}

// Failing reports whether the last answer was a failure.
func (c *Clock) Failing() bool { return c.failing.Load() }

// Progress is what became of the senders' requests during a step.
type Progress uint8

const (
	// Stalled means that they fail or hang, so the step doesn't count.
	Stalled Progress = iota
	// Idle means that none was answered, and that none seems held up.
	Idle
	// Flowing means that they get through.
	Flowing
)

// Step tells what became of requests since the last step, and how many ticks ago that was.
func (c *Clock) Step(elapsed time.Duration) (p Progress, ticks float64) {
	if answers := c.answers.Load(); answers != c.lastAnswers {
		c.lastAnswers, c.waited, c.quiet = answers, 0, 0
	} else if c.quiet += elapsed; c.waiting.Load() > 0 {
		c.waited += elapsed
	} else {
		c.waited = 0
	}
	ticks = float64(elapsed) / float64(c.tick)
	switch {
	case c.waited > 2*c.tick, c.failing.Load() && c.quiet <= senderGoneAfter:
		return Stalled, ticks
	case c.quiet == 0 && elapsed > 0:
		return Flowing, ticks
	default:
		return Idle, ticks
	}
}
