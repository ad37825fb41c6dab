package history

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/window"
)

// tenants holds those of which something is in memory.
type tenants struct {
	archive *archive

	mu     sync.Mutex
	byName map[string]*tenant
}

// tenant is what is held in memory of one tenant. Its events and findings go to the archive.
type tenant struct {
	name    string
	archive *archive

	mu       sync.Mutex
	recent   *recent
	findings map[string]*storedFinding
	// full has the time at which each full budget was last seen so.
	full map[uint64]time.Time
	// detailsDue and writeDue pace the work to the number of metrics and teams.
	detailsDue, writeDue time.Time
	// detailsAt is the point of the last details, and detailsOf the total then.
	detailsAt int
	detailsOf count
	// unwritten is the first point that is not on disk yet.
	unwritten int
	gone      bool
}

const (
	tenantBytes = 1 << 10
	// fileBytesPerTenant is the least in which a small tenant's history is of use.
	fileBytesPerTenant = 128 << 10
	// largeTenant is so many series that a flood of such tenants meets the memory limit first.
	largeTenant = 5000
)

// hasRoomFor keeps a flood of small tenants from taking the memory and the file.
func (ts *tenants) hasRoomFor(name string, total count) bool {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	o := &ts.archive.opts
	return ts.byName[name] != nil || total.forwarded >= largeTenant ||
		int64(len(ts.byName)) < o.MaxBytes/fileBytesPerTenant && o.Memory.Ample() > o.Memory.Limit()/5
}

// lock returns a tenant, which may be new, with its lock held.
func (ts *tenants) lock(name string) *tenant {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.byName[name]
	if t == nil {
		t = &tenant{
			name: name, archive: ts.archive, recent: newRecent(ts.archive.opts.Memory.NewAccount(memory.Cache)),
			findings: map[string]*storedFinding{}, full: map[uint64]time.Time{}, detailsAt: -window.TicksPerSlice,
		}
		ts.byName[name] = t
		t.recent.account.Force(tenantBytes)
	}
	t.mu.Lock()
	t.gone = false
	return t
}

// visit calls do under a tenant's lock, if there is such a tenant.
func (ts *tenants) visit(name string, do func(*tenant)) {
	ts.mu.Lock()
	t := ts.byName[name]
	ts.mu.Unlock()
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		do(t)
	}
}

func (ts *tenants) all() []*tenant {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	return slices.Collect(maps.Values(ts.byName))
}

// dropGone removes those among the written ones that have gone.
func (ts *tenants) dropGone(written []*tenant) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for _, t := range written {
		t.mu.Lock()
		if t.gone {
			delete(ts.byName, t.name)
			t.recent.account.Close()
		}
		t.mu.Unlock()
	}
}
