package window

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cardguard/cardguard/internal/util/record"
)

// Senders retry at least once a minute. One that has not for this long is gone.
const senderGoneAfter = 5 * time.Minute

// countOnTicks is how long counting goes on after a failed request has brought new series.
const countOnTicks = 4

// Clock is a tenant's time, in ticks. Series expire by [Clock.Now], which stands still
// while the upstream fails or hangs, since the sender's series are held up then, not silent.
//
// But a sender that drops what fails goes on offering series, and those may be the
// explosion that makes the upstream fail. So series are counted by [Clock.Counting],
// which gains a lead then. Afterwards it slows down until the slices of the two begin together.
//
// Only Step must be called by one goroutine at a time.
type Clock struct {
	tick time.Duration

	mu        sync.Mutex
	now, lead float64
	// stalledAt is now, as of the last step that stalled.
	stalledAt float64

	newSeries atomic.Bool
	failing   atomic.Bool
	answers   atomic.Uint64
	waiting   atomic.Int64

	lastAnswers uint64
	// waited is how long requests have been in progress with no answer, quiet how
	// long there has been no answer at all.
	waited, quiet time.Duration
	// countOnFor is the ticks for which counting still goes on.
	countOnFor float64
}

// NewClock returns a clock at 0 for a window of that length.
func NewClock(window time.Duration) *Clock { return &Clock{tick: Tick(window)} }

// Now returns the time by which series expire.
func (c *Clock) Now() float64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

// Tick returns the number of the tick that Now is in.
func (c *Clock) Tick() uint64 { return uint64(c.Now()) }

// Counting returns the tick in which offered series are counted when Now is at now.
func (c *Clock) Counting(now float64) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	now = max(now, c.now)
	return uint64(now + c.leadAtLocked(now))
}

// MoveTo moves the clock forward, and never back.
func (c *Clock) MoveTo(now float64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now > c.now {
		c.now, c.lead = now, c.leadAtLocked(now)
	}
}

// leadAtLocked gives back half of the time that passes, once nothing has stalled for a slice.
func (c *Clock) leadAtLocked(now float64) float64 {
	calm := max(0, now-max(c.now, c.stalledAt+TicksPerSlice))
	return max(wholeSlices(c.lead), c.lead-calm/2)
}

func wholeSlices(ticks float64) float64 { return math.Floor(ticks/TicksPerSlice) * TicksPerSlice }

// SaveLead emits a record for LoadLead, if counting is ahead.
func (c *Clock) SaveLead(emit func([]byte)) {
	c.mu.Lock()
	now, lead := c.now, c.lead
	c.mu.Unlock()
	if lead > 0 {
		var w record.Writer
		w.Float(now)
		w.Float(lead)
		emit(w.Data())
	}
}

// LoadLead makes counting as far ahead as it was before a restart, or is at another guard.
func (c *Clock) LoadLead(data []byte) error {
	r := record.NewReader(data)
	then, lead := r.Float(), r.Float()
	c.mu.Lock()
	defer c.mu.Unlock()
	if lead > c.lead && r.Err() == nil {
		c.lead = max(c.lead, wholeSlices(lead), lead-max(0, c.now-then))
	}
	return r.Err()
}

// FailedWithNewSeries notes that a request that failed had series that were not yet counted.
func (c *Clock) FailedWithNewSeries() { c.newSeries.Store(true) }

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
	if c.newSeries.Swap(false) {
		c.countOnFor = countOnTicks
	}
	gain := min(ticks, c.countOnFor)
	c.countOnFor -= gain
	switch {
	case c.waited > 2*c.tick, c.failing.Load() && c.quiet <= senderGoneAfter:
		c.mu.Lock()
		defer c.mu.Unlock()
		// Where another guard moves the clock on, counting needs no lead.
		c.stalledAt, c.lead = c.now, c.lead+max(0, gain-(c.now-c.stalledAt))
		return Stalled, ticks
	case c.quiet == 0 && elapsed > 0:
		return Flowing, ticks
	default:
		return Idle, ticks
	}
}
