package upstream

import (
	"hash/maphash"
	"sync"
	"time"
)

const (
	generationAge  = 5 * time.Minute
	generationSize = 32 << 10
)

// senderKey stands for one pair of tenant and credentials.
type senderKey uint64

func keyOf(from Sender) senderKey {
	return senderKey(maphash.String(credentialsSeed, from.Tenant) + from.Credentials)
}

// accepted remembers the senders that the storage has accepted lately, in two
// generations. One that is forgotten too early costs only an empty write.
type accepted struct {
	mu       sync.Mutex
	started  time.Time
	current  map[senderKey]struct{}
	previous map[senderKey]struct{}
}

func (a *accepted) has(key senderKey, now time.Time) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.rotateLocked(now)
	_, ok := a.current[key]
	if !ok {
		_, ok = a.previous[key]
	}
	return ok
}

func (a *accepted) add(key senderKey, now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.rotateLocked(now)
	a.current[key] = struct{}{}
}

func (a *accepted) forget(key senderKey) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.current, key)
	delete(a.previous, key)
}

func (a *accepted) rotateLocked(now time.Time) {
	age := now.Sub(a.started)
	if age < generationAge && len(a.current) < generationSize {
		return
	}
	a.previous, a.current, a.started = a.current, map[senderKey]struct{}{}, now
	if age >= 2*generationAge {
		a.previous = nil
	}
}
