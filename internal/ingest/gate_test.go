package ingest

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func newTicket(tenant string) *ticket {
	return &ticket{tenant: tenant, arrived: time.Now(), interrupt: func() {}}
}

// expectTake checks the outcome of a claim, and how long it takes on the test's clock.
func expectTake(t *testing.T, g *gate, tk *ticket, c claim, want *refusal, wait time.Duration) {
	t.Helper()
	start := time.Now()
	if got := g.take(t.Context(), tk, c); got != want || time.Since(start) != wait {
		t.Fatalf("claim %+v gave %v after %s, want %v after %s", c, got, time.Since(start), want, wait)
	}
}

func expectEmpty(t *testing.T, g *gate) {
	t.Helper()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.uploadUsed != 0 || g.uploadLeaving != 0 || g.workUsed != 0 || len(g.uploads)+len(g.workByTenant)+len(g.waiting) != 0 {
		t.Errorf("the gate still holds: upload %d, leaving %d, work %d, tenants %v", g.uploadUsed, g.uploadLeaving, g.workUsed, g.workByTenant)
	}
}

func TestAHungTenantLeavesRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(1600) // 1,200 for work
		var hung []*ticket
		for range 9 {
			hung = append(hung, newTicket("hung"))
			expectTake(t, g, hung[len(hung)-1], claim{work: 100}, nil, 0)
		}
		expectTake(t, g, newTicket("hung"), claim{work: 100}, overloaded, patience)

		healthy := newTicket("healthy")
		expectTake(t, g, healthy, claim{work: 300}, nil, 0)
		g.leave(healthy)

		// Memory that comes free goes to a waiter at once, not at the next poll.
		time.AfterFunc(time.Millisecond, func() { g.leave(hung[0]) })
		next := newTicket("hung")
		expectTake(t, g, next, claim{work: 100}, nil, time.Millisecond)

		for _, tk := range append(hung[1:], next) {
			g.leave(tk)
		}
		expectEmpty(t, g)
	})
}

func TestAnUploadWithoutRoomEvictsWhoeverHasHeldMostForLongest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(1600) // 400 for uploads
		small, large, healthy := newTicket(""), newTicket(""), newTicket("")
		large.interrupt = func() { go g.leave(large) }
		expectTake(t, g, small, claim{upload: 50}, nil, 0)
		expectTake(t, g, large, claim{upload: 350}, nil, 0)

		expectTake(t, g, healthy, claim{upload: 100}, nil, grace)
		if small.evicted || !large.evicted {
			t.Errorf("evicted: small %t, large %t", small.evicted, large.evicted)
		}
		expectTake(t, g, large, claim{work: 1}, overloaded, 0)

		g.leave(small)
		g.leave(healthy)
		expectEmpty(t, g)
	})
}

func TestDrainLetsUploadsAndWorkFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(1600)
		uploading, stalled := newTicket(""), newTicket("")
		expectTake(t, g, uploading, claim{upload: 10}, nil, 0)
		expectTake(t, g, stalled, claim{upload: 10}, nil, 0)
		drained := make(chan bool, 1)
		go func() { drained <- g.drain(t.Context()) }()

		time.Sleep(patience / 2)
		expectTake(t, g, uploading, claim{work: 10}, nil, 0)
		time.Sleep(patience)
		expectTake(t, g, stalled, claim{work: 10}, stopping, 0)

		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if g.drain(impatient) || len(drained) > 0 {
			t.Error("the drain ended with work in progress")
		}
		g.leave(uploading)
		if !<-drained {
			t.Error("the drain failed")
		}
	})
}
