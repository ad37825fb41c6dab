package cluster

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Without Valkey a lease can't be renewed, and a lapse would hold up every request
// with a source. But nobody can take it either, so its holder keeps it for as long
// as all the other guards say that they are cut off too.

// Both paths answer 204 if the guard is cut off from Valkey, and else 200.
const (
	cutOffPath = "/cluster/cut-off"
	// greetingPath also says that the caller has just joined.
	greetingPath = "/cluster/greeting"
)

func (c *Cluster) answerWhetherCutOff(w http.ResponseWriter, r *http.Request) {
	if c.Up() {
		return
	}
	if r.URL.Path == greetingPath {
		c.leftBehind.Store(true)
	} else {
		c.holdOffLeases()
	}
	w.WriteHeader(http.StatusNoContent)
}

// askAll counts the guards that say that they are cut off, and those that have ended.
func askAll(members []*Member, path string) (cutOff, ended int) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout/2)
	defer cancel()
	var (
		asking       sync.WaitGroup
		said, absent atomic.Int32
	)
	for _, m := range members {
		asking.Go(func() {
			answer, err := m.get(ctx, path)
			m.silent.Store(err != nil)
			if err == nil {
				_ = answer.Body.Close()
				if answer.StatusCode == http.StatusNoContent {
					said.Add(1)
				}
			} else if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, errNotThatGuard) {
				absent.Add(1)
			}
		})
	}
	asking.Wait()
	return int(said.Load()), int(absent.Load())
}

// Answers reports whether the guard is still there.
func (m *Member) Answers() bool {
	askAll([]*Member{m}, cutOffPath)
	return !m.silent.Load()
}

// OwnerDuringOutage returns the guard that decides on new series in this one's place, or nil.
// The owner does from the loss of Valkey until it has had time to tell Valkey what it admitted.
func (t *Tenant) OwnerDuringOutage() *Member {
	if !t.cluster.isRecovering() {
		return nil
	}
	if owner := t.Owner(); owner != nil && !owner.silent.Load() {
		return owner
	}
	return nil
}

// AllCutOff reports whether no guard reaches Valkey. None of them then takes a
// lease for a lease's time, so this guard may extend those that it holds.
func (c *Cluster) AllCutOff() bool {
	if c.Up() {
		return false
	}
	peers := c.peers()
	cutOff, ended := askAll(peers, cutOffPath)
	return cutOff+ended == len(peers) && !c.leftBehind.Load()
}

// greet ends the extensions of guards that are cut off, and so can't know of this one.
func (c *Cluster) greet(absent []*Member) {
	for _, m := range absent {
		m.connect(c.log)
		defer m.disconnect()
	}
	if cutOff, _ := askAll(append(c.peers(), absent...), greetingPath); cutOff > 0 {
		c.holdOffLeases()
	}
}

func (c *Cluster) holdOffLeases() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.downAt = time.Now()
}

// isRecovering is true during an outage and for a while after it. The owners have
// extended their leases, and what Valkey says of them and of the members may be incomplete.
func (c *Cluster) isRecovering() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.Up() || time.Since(c.downAt) <= c.leaseTime()
}
