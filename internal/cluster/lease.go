package cluster

import (
	"cmp"
	"context"
	"sync"
	"time"
)

// lease is this guard's view of who owns a tenant: merges its series, and raises its findings.
type lease struct {
	mu     sync.Mutex
	holder string
	// lastHolder stays when Valkey names none.
	lastHolder string
	// term is Valkey's name for the present holder's time as owner.
	term string
	// until is how long this guard may act as the owner, by its own clock.
	until time.Time
	// epoch counts the times that this guard became the owner after another may have been.
	epoch    uint64
	resigned bool
}

// wish returns what the next turn asks of the lease: see sync.lua.
func (l *lease) wish(c *Cluster) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.resigned:
		return "return"
	case time.Now().Before(l.until):
		return "keep"
	case (l.holder == "" || l.holder == c.id) && !c.isRecovering():
		return "take"
	default:
		return "wait"
	}
}

// update takes in what Valkey said in a call that began at that time.
func (l *lease) update(c *Cluster, holder, term string, began time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if term == "" && l.term != "" {
		// Valkey came back empty, perhaps unnoticed, and the owner has yet to say so.
		c.holdOffLeases()
	}
	l.lastHolder = cmp.Or(holder, l.lastHolder)
	if holder != c.id {
		l.holder, l.term, l.until = holder, term, time.Time{}
		return
	}
	// A new term of a lease that never lapsed only means that Valkey came back empty.
	if term != l.term && !began.Before(l.until) {
		l.epoch++
	}
	l.holder, l.term, l.until = holder, term, c.leaseEnd(began)
}

// leaseEnd leaves a margin for merged samples that are on their way when the time is up.
func (c *Cluster) leaseEnd(renewed time.Time) time.Time { return renewed.Add(c.leaseTime() * 5 / 6) }

func (l *lease) resign() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.resigned, l.until = true, time.Time{}
}

// Epoch returns 0 unless this guard owns the tenant. The number changes if another
// guard may have owned it in between.
func (t *Tenant) Epoch() uint64 {
	l := &t.lease
	l.mu.Lock()
	defer l.mu.Unlock()
	if !time.Now().Before(l.until) {
		return 0
	}
	return l.epoch
}

// WhileOwner returns a context that ends once this guard's present epoch has.
func (t *Tenant) WhileOwner(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	epoch := t.Epoch()
	go func() {
		defer cancel()
		for epoch != 0 && t.Epoch() == epoch {
			select {
			case <-ctx.Done():
				return
			case <-time.After(100 * time.Millisecond):
			}
		}
	}()
	return ctx, cancel
}

// Term changes when the lease changes hands, and when Valkey has lost it.
func (t *Tenant) Term() string {
	t.lease.mu.Lock()
	defer t.lease.mu.Unlock()
	return t.lease.term
}

// Owner returns the other guard that owns the tenant, or nil if none is known.
func (t *Tenant) Owner() *Member {
	holder := t.holder()
	if holder == t.cluster.id {
		return nil
	}
	return t.cluster.member(holder)
}

func (t *Tenant) holder() string {
	t.lease.mu.Lock()
	defer t.lease.mu.Unlock()
	if t.lease.holder == "" && t.cluster.isRecovering() {
		return t.lease.lastHolder
	}
	return t.lease.holder
}

// AskForOwner renews what this guard knows of the lease, and takes it if it may.
// Requests that wait together share one call.
func (t *Tenant) AskForOwner() {
	if !t.cluster.Up() {
		return
	}
	called := time.Now()
	t.turn.Lock()
	if t.turnAt.Before(called) {
		_, _ = t.takeTurnLocked(turn{})
	}
	t.turn.Unlock()
	if holder := t.holder(); holder != "" && t.cluster.member(holder) == nil {
		t.cluster.refreshMembers()
	}
}

// Extend renews this guard's lease without Valkey, if it still held it at the
// time asked, just before [Cluster.AllCutOff] said yes.
func (t *Tenant) Extend(asked time.Time) {
	l := &t.lease
	l.mu.Lock()
	defer l.mu.Unlock()
	if asked.Before(l.until) {
		l.until = t.cluster.leaseEnd(asked)
	}
}
