package cluster

import (
	"errors"
	"sync"
	"time"
)

// lockTime is how long a guard that dies with the lock holds up new series.
const lockTime = 3 * time.Second

// ErrBusy says that the lock could not be had in time.
var ErrBusy = errors.New("the other guards of the cluster are busy admitting series")

// admissions are the requests that wait for the lock. They share one holding of it,
// or each would wait for the round trips of all before it.
type admissions struct {
	mu  sync.Mutex
	all []*admission
}

type admission struct {
	admit func()
	// done and err are guarded by Tenant.turn.
	done bool
	err  error
}

func (w *admissions) add(a *admission) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.all = append(w.all, a)
}

func (w *admissions) take() (all []*admission) {
	w.mu.Lock()
	defer w.mu.Unlock()
	all, w.all = w.all, nil
	return all
}

// Exclusively runs admit, perhaps on another goroutine, while no other guard runs
// one and after the replica has taken in all their records. It sends what admit
// appends before it returns. If Valkey is down it just runs admit.
func (t *Tenant) Exclusively(admit func()) error {
	if !t.cluster.Up() {
		admit()
		return nil
	}
	mine := &admission{admit: admit}
	t.waiting.add(mine)
	t.turn.Lock()
	defer t.turn.Unlock()
	if mine.done {
		return mine.err
	}
	err := ErrBusy
	if t.takeLockLocked() {
		err = nil
		// A place that only this guard's disk knew of would put the budget above its maximum.
		t.outbox.holdBack()
		defer t.outbox.release(t.replica)
	}
	for _, a := range t.waiting.take() {
		a.done, a.err = true, err
		if err == nil {
			a.admit()
		}
	}
	_, _ = t.takeTurnLocked(turn{lock: "return"})
	return err
}

// takeLockLocked also succeeds if Valkey goes down.
func (t *Tenant) takeLockLocked() (ok bool) {
	for began, pause := time.Now(), 200*time.Microsecond; time.Since(began) < 2*lockTime; pause = min(2*pause, 5*time.Millisecond) {
		reply, err := t.syncLocked(turn{lock: "take"})
		// A long reading of the log may have used the lock's time up.
		if err != nil || reply.hasLock && time.Since(t.turnAt) < lockTime/2 {
			return true
		}
		time.Sleep(pause)
	}
	return false
}
