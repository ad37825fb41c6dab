package ingest

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cardguard/cardguard/internal/memory"
)

const (
	// patience is how long a request waits for memory before it gets a 503.
	patience = 2 * time.Second
	// grace is how long a request is safe from eviction: a healthy upload takes less.
	grace        = 250 * time.Millisecond
	pollInterval = 25 * time.Millisecond
	// greed is how many times the free work memory one tenant may hold: alone, three quarters.
	greed = 3
)

// gate bounds the memory of requests in flight, in two stages.
//
// A request is first an upload, while its body arrives. Then it holds memory only for
// the bytes that have come, and when uploads have used up their share, whoever has held the most for
// the longest is evicted. So stalled senders can't keep healthy ones out.
//
// It then trades that for work memory, enough to be decoded and forwarded, and keeps
// what it turns out to need until the upstream answers. No tenant gets all of it, so
// one whose writes hang leaves room for the others.
type gate struct {
	// uploadSize and workSize are the most. They shrink as other parts fill the budget, if there is one.
	uploadSize, workSize int
	budget               *memory.Budget

	mu         sync.Mutex
	uploads    map[*ticket]struct{}
	uploadUsed int
	// uploadLeaving is the part of uploadUsed that evicted requests are about to return.
	uploadLeaving int
	workUsed      int
	workByTenant  map[string]int
	waiting       []*ticket
	// closed is set once no more requests may start work.
	closed bool
}

// ticket is one request's place in a gate. The gate's lock guards its fields.
type ticket struct {
	tenant  string
	arrived time.Time
	// interrupt makes a blocked read of the body fail.
	interrupt func()

	upload, work int
	evicted      bool

	want claim
	// wake is set while the ticket waits.
	wake chan struct{}
}

// claim asks for bytes of one stage.
type claim struct{ upload, work int }

func newGate(size int64) *gate {
	return &gate{
		uploadSize:   int(size / 4),
		workSize:     int(size - size/4),
		uploads:      map[*ticket]struct{}{},
		workByTenant: map[string]int{},
	}
}

// maxBody is the largest body that can arrive. A growing buffer briefly exists twice.
func (g *gate) maxBody() int { return g.uploadSize / 2 }

// roomLocked returns the size of each stage at the moment, for t.
func (g *gate) roomLocked(t *ticket) claim {
	if g.budget == nil {
		return claim{g.uploadSize, g.workSize}
	}
	room := int(g.budget.RoomForRequests(g.workUsed == t.work))
	// What an upload holds is in use, and has left the room already.
	return claim{min(g.uploadSize, room/2+t.upload), min(g.workSize, room)}
}

// take gives t what it claims, after a short wait if need be. A claim for work is
// for so much in all, and ends t's upload. The result is nil, or the reason for a 503.
func (g *gate) take(ctx context.Context, t *ticket, c claim) *refusal {
	g.mu.Lock()
	defer g.mu.Unlock()
	t.want = c
	if !g.grantLocked(t) {
		return g.waitLocked(ctx, t)
	}
	if c.work > 0 {
		g.wakeLocked()
	}
	return nil
}

func (g *gate) waitLocked(ctx context.Context, t *ticket) *refusal {
	t.wake = make(chan struct{}, 1)
	g.waiting = append(g.waiting, t)
	defer func() { g.waiting = slices.DeleteFunc(g.waiting, func(w *ticket) bool { return w == t }) }()
	// Polling notices an upload that has become old enough to evict.
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()

	for start := time.Now(); t.want != (claim{}) && !g.grantLocked(t); {
		now := time.Now()
		switch {
		case g.closed:
			return stopping
		case t.evicted || ctx.Err() != nil || now.Sub(start) >= patience:
			return overloaded
		case t.want.upload > 0:
			g.makeRoomLocked(t, now)
		}
		g.mu.Unlock()
		select {
		case <-t.wake:
		case <-poll.C:
		}
		g.mu.Lock()
	}
	return nil
}

// grantLocked gives t what it wants, if there is room.
func (g *gate) grantLocked(t *ticket) bool {
	switch {
	case t.evicted || g.closed || t.want == (claim{}):
		return false
	case t.want.upload > 0:
		if g.uploadUsed+t.want.upload > g.roomLocked(t).upload {
			return false
		}
		g.uploads[t] = struct{}{}
		g.uploadUsed += t.want.upload
		t.upload += t.want.upload
	default:
		more := max(0, t.want.work-t.work)
		held, free := g.workByTenant[t.tenant], g.roomLocked(t).work-g.workUsed-more
		if more > 0 && (free < 0 || held > t.work && held+more > greed*free) {
			return false
		}
		g.workByTenant[t.tenant] += more
		g.workUsed += more
		t.work += more
		g.shrinkLocked(t, t.upload)
	}
	t.want = claim{}
	return true
}

// wakeLocked serves those who wait and now fit, in order of arrival.
func (g *gate) wakeLocked() {
	for _, t := range g.waiting {
		if g.grantLocked(t) {
			t.signal()
		}
	}
}

func (t *ticket) signal() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// makeRoomLocked evicts others until what t wants will fit, or all that are left are young.
func (g *gate) makeRoomLocked(t *ticket, now time.Time) {
	for g.uploadUsed-g.uploadLeaving+t.want.upload > g.roomLocked(t).upload {
		var worst *ticket
		var worstCost float64
		for other := range g.uploads {
			age := now.Sub(other.arrived)
			if cost := float64(other.upload) * age.Seconds(); other != t && !other.evicted && age >= grace && cost > worstCost {
				worst, worstCost = other, cost
			}
		}
		if worst == nil {
			return
		}
		worst.evicted = true
		g.uploadLeaving += worst.upload
		worst.interrupt()
		worst.signal()
	}
}

// shrink returns n bytes of t's upload memory.
func (g *gate) shrink(t *ticket, n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.shrinkLocked(t, n)
	g.wakeLocked()
}

func (g *gate) shrinkLocked(t *ticket, n int) {
	t.upload -= n
	g.uploadUsed -= n
	if t.evicted {
		g.uploadLeaving -= n
	}
	if t.upload == 0 {
		delete(g.uploads, t)
	}
}

// trim returns the work memory that t holds beyond n bytes.
func (g *gate) trim(t *ticket, n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.trimLocked(t, n)
	g.wakeLocked()
}

func (g *gate) trimLocked(t *ticket, n int) {
	surplus := t.work - n
	if surplus <= 0 {
		return
	}
	t.work = n
	g.workUsed -= surplus
	if g.workByTenant[t.tenant] -= surplus; g.workByTenant[t.tenant] == 0 {
		delete(g.workByTenant, t.tenant)
	}
}

// leave returns all that t holds.
func (g *gate) leave(t *ticket) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.shrinkLocked(t, t.upload)
	g.trimLocked(t, 0)
	g.wakeLocked()
}

// drain gives uploads a moment to end, then lets no more work start, and waits
// for the work in progress. It reports whether that ended before ctx did.
func (g *gate) drain(ctx context.Context) bool {
	for start := time.Now(); ; time.Sleep(pollInterval) {
		g.mu.Lock()
		g.closed = g.closed || len(g.uploads) == 0 || time.Since(start) >= patience || ctx.Err() != nil
		done := g.closed && g.workUsed == 0
		g.mu.Unlock()
		if done || ctx.Err() != nil {
			return done
		}
	}
}
