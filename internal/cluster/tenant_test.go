package cluster

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cardguard/cardguard/e2e/harness"
)

const window = 20 * time.Minute

func TestConcurrentAdmissionsAreExact(t *testing.T) {
	const room = 200
	url := harness.StartValkey(t).URL
	guards := []*guard{join(t, url, window), join(t, url, window), join(t, url, window)}
	var requests sync.WaitGroup
	for i := range 24 {
		requests.Go(func() {
			for n := range 20 {
				g := guards[(i+n)%len(guards)]
				if err := g.link.Exclusively(func() {
					if len(g.set.all()) < room {
						g.add(fmt.Sprint(i, " ", n))
					}
				}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	requests.Wait()
	for _, g := range guards {
		if g.step(); len(g.set.all()) != room {
			t.Errorf("a guard has %d members, want %d", len(g.set.all()), room)
		}
	}
}

func TestRequestsThatWaitShareTheLock(t *testing.T) {
	const waiting = 20
	g := join(t, harness.StartValkey(t).URL, window)
	turns := map[time.Time]int{}
	var requests sync.WaitGroup
	g.link.turn.Lock()
	for range waiting {
		requests.Go(func() { _ = g.link.Exclusively(func() { turns[g.link.turnAt]++ }) })
	}
	harness.Eventually(t, "all wait", func() error {
		g.link.waiting.mu.Lock()
		defer g.link.waiting.mu.Unlock()
		if len(g.link.waiting.all) < waiting {
			return errors.New("some don't")
		}
		return nil
	})
	g.link.turn.Unlock()
	requests.Wait()
	for _, admitted := range turns {
		if admitted != waiting {
			t.Errorf("a turn admitted %d requests, want %d", admitted, waiting)
		}
	}
}

func TestRecordsThatValkeyLosesAreSentAgain(t *testing.T) {
	url := harness.StartValkey(t).URL
	a, b := join(t, url, window), join(t, url, window)
	a.step()
	b.add("b")
	b.step()
	// A replica that takes over lacks the last record, which lies after its author's cursor.
	a.add("a")
	a.link.Push()
	a.do("XDEL", a.link.prefix+"log", a.link.awaited)
	a.want("a", "b")
	b.want("a", "b")

	a.do("FLUSHALL")
	a.step()
	join(t, url, window).want("a", "b")
}

func TestWhatAGuardHasFromItsDiskReachesValkey(t *testing.T) {
	server := harness.StartValkey(t)
	wire := startWire(t, "")
	first, late := join(t, server.URL, window), join(t, wire.url, window)
	first.set.Apply(recordOf("on the first disk"))
	first.add("new")
	first.step()
	late.set.Apply(recordOf("on the late disk"))
	wire.target.Store(server.Address)
	late.step()
	join(t, server.URL, window).want("new", "on the first disk", "on the late disk")
}

func TestAnOutageQueuesLittleAndLosesNothing(t *testing.T) {
	const records, size = 40, maxQueuedBytes / 16
	server := harness.StartValkey(t)
	wire := startWire(t, server.Address)
	a, b := join(t, wire.url, window), join(t, server.URL, window)
	a.add("")
	a.step()
	wire.target.Store("")
	a.Heartbeat(nil)
	for n := range records {
		a.add(fmt.Sprint(n, strings.Repeat(" ", size)))
	}
	if queued := a.queued.Load(); queued > maxQueuedBytes+2*size {
		t.Errorf("%d bytes are queued", queued)
	}
	wire.target.Store(server.Address)
	a.step()
	if b.step(); len(b.set.all()) != 1+records || a.queued.Load() != 0 {
		t.Errorf("%d records arrived, and %d bytes are still queued", len(b.set.all()), a.queued.Load())
	}
}

func TestASlowValkeyIsTakenForDown(t *testing.T) {
	t.Parallel()
	wire := startWire(t, harness.StartValkey(t).Address)
	g := join(t, wire.url, window)
	g.step()
	wire.delay.Store(int64(slowCall))
	for range slowCallsAllowed {
		g.link.CatchUp()
	}
	if g.Heartbeat(nil); g.Up() {
		t.Fatal("it is still up")
	}
	wire.delay.Store(0)
	g.step()
}

func TestAFullValkeyIsTakenForDown(t *testing.T) {
	url := harness.StartValkey(t).URL
	g, operator := join(t, url, window), join(t, url, window)
	operator.do("CONFIG", "SET", "maxmemory", "1")
	harness.Check(t, g.link.Exclusively(func() { g.add("a") }))
	if g.Heartbeat(nil); g.Up() {
		t.Fatal("it is still up")
	}
	operator.do("CONFIG", "SET", "maxmemory", "0")
	g.step()
	operator.want("a")
}

func TestAGuardLeavesAServerThatBecameAReplica(t *testing.T) {
	old, promoted := harness.StartValkey(t), harness.StartValkey(t)
	wire := startWire(t, old.Address)
	g := join(t, wire.url, window)
	g.add("a")
	g.step()
	g.do(append([]string{"REPLICAOF"}, strings.Split(promoted.Address, ":")...)...)
	wire.target.Store(promoted.Address)
	g.Heartbeat(nil)
	g.step()
	join(t, promoted.URL, window).want("a")
}
