package guard

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// tenants finds a tenant by its name.
type tenants struct {
	// opening lets one tenant be made at a time. Writes to the others don't need it.
	opening sync.Mutex
	// anyNamed is true once a tenant with a name has been seen.
	anyNamed atomic.Bool

	// mu is held only to read or change the map.
	mu     sync.RWMutex
	byName map[string]*tenant
}

func (ts *tenants) get(name string) *tenant {
	ts.mu.RLock()
	defer ts.mu.RUnlock()
	return ts.byName[name]
}

func (ts *tenants) all() []*tenant {
	ts.mu.RLock()
	defer ts.mu.RUnlock()
	return slices.Collect(maps.Values(ts.byName))
}

// allOnceOpen is all, with a tenant that is being made.
func (ts *tenants) allOnceOpen() []*tenant {
	ts.opening.Lock()
	defer ts.opening.Unlock()
	return ts.all()
}

func (ts *tenants) add(t *tenant) {
	if t.name != "" {
		ts.anyNamed.Store(true)
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.byName[t.name] = t
}

func (ts *tenants) remove(t *tenant) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	delete(ts.byName, t.name)
}

// acquire returns a tenant that is not removed until the caller releases it. For a
// new name it calls open, and returns nil if that does.
func (ts *tenants) acquire(name string, open func(name string) *tenant) *tenant {
	for {
		t := ts.get(name)
		if t == nil {
			if t = ts.getOrOpen(name, open); t == nil {
				return nil
			}
		}
		t.inUse.RLock()
		if !t.removed {
			return t
		}
		t.release()
	}
}

func (ts *tenants) getOrOpen(name string, open func(name string) *tenant) *tenant {
	ts.opening.Lock()
	defer ts.opening.Unlock()
	t := ts.get(name)
	if t == nil {
		if t = open(name); t != nil {
			ts.add(t)
		}
	}
	return t
}
