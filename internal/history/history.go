// Package history remembers weeks of counts, findings and events.
//
// The guard shows it each tenant once a tick. It keeps the last three windows in memory,
// works out events from what has changed, and writes to a bbolt file in the background.
// No request waits for it, and what can't be written is tried again.
package history

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/util/throttle"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
)

// DefaultRetention is five weeks, so that a month can be compared with the one before.
const DefaultRetention = 35 * 24 * time.Hour

// Options configure a Store. Only Dir, Retention and Missed may be left out.
type Options struct {
	// Dir is the state folder. Without one, nothing outlives the store.
	Dir       string
	Window    time.Duration
	Retention time.Duration
	// MaxBytes bounds the file.
	MaxBytes  int64
	TeamLabel string
	Rules     *policy.Rules
	Memory    *memory.Budget
	Logger    *slog.Logger
	Now       func() time.Time
	// Missed returns what another guard exports of the time since this one last wrote, or nil.
	Missed func(since time.Time) io.ReadCloser
}

// Subject is a tenant as it is now.
type Subject interface {
	Total() report.Metric
	// Findings includes those that were resolved lately.
	Findings() []report.Finding
	Details() Details
}

// Details is what costs more to gather. Lists come largest first.
type Details struct {
	Metrics []report.Metric
	Teams   []report.Team
	// TeamMetrics holds a few metrics of the largest teams.
	TeamMetrics map[string][]report.Metric
	Rules       []report.Rule
}

// Store is safe for concurrent use.
type Store struct {
	opts     Options
	openedAt time.Time
	tiers    []tier
	db       database
	queue    queue
	log      *throttle.Log

	// recording is held for writing while the rules change, so that no value which
	// was read under the old rules is kept after they have been erased.
	recording sync.RWMutex
	rules     atomic.Pointer[policy.Rules]
	loads     rulesLog
	// unerased is true while the file may hold values that the rules remove.
	unerased atomic.Bool

	mu      sync.Mutex
	tenants map[string]*tenant

	writer writer
}

// tenant is what is held in memory of one tenant.
type tenant struct {
	name string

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

// Open reads what the last guard left unfinished. It fails only for a file of a later format.
func Open(opts Options) (*Store, error) {
	if opts.Retention == 0 {
		opts.Retention = DefaultRetention
	}
	s := &Store{
		opts: opts, openedAt: opts.Now(), tiers: tiersFor(window.Tick(opts.Window), opts.Retention), log: throttle.NewLog(opts.Logger),
		tenants: map[string]*tenant{}, queue: queue{rows: map[place][]byte{}},
	}
	if opts.Dir != "" {
		s.db.path = filepath.Join(opts.Dir, FileName)
	}
	s.rules.Store(opts.Rules)
	if opts.Missed != nil && s.db.path != "" {
		if err := s.catchUp(); err != nil {
			opts.Logger.Warn("Could not copy from another guard the history that this one missed", "err", err)
		}
	}
	if err := s.db.view(s.restore); errors.Is(err, errNewer) {
		return nil, fmt.Errorf("%s: %w", s.db.path, err)
	} else if err != nil {
		s.unerased.Store(true)
		s.noteOutcome(err)
	}
	s.logLoad(opts.Rules)
	return s, nil
}

func (s *Store) restore(tx *bolt.Tx) error {
	meta := tx.Bucket(metaBucket)
	s.unerased.Store(string(meta.Get(rewritesKey)) != rewritesOf(s.opts.Rules))
	s.loads.restore(meta.Get(rulesKey))
	for _, sc := range scopes(tx) {
		if err := errors.Join(s.restoreFindings(tx, sc), s.restoreBudgets(tx, sc)); err != nil {
			return err
		}
	}
	return nil
}

// tenant returns nil for a tenant of which nothing is in memory.
func (s *Store) tenant(name string) *tenant {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tenants[name]
}

const (
	tenantBytes = 1 << 10
	// fileBytesPerTenant is the least in which a small tenant's history is of use.
	fileBytesPerTenant = 128 << 10
	// largeTenant is so many series that a flood of such tenants meets the memory limit first.
	largeTenant = 5000
)

// hasRoomFor keeps a flood of small tenants from taking the memory and the file.
func (s *Store) hasRoomFor(name string, total count) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tenants[name] != nil || total.forwarded >= largeTenant ||
		int64(len(s.tenants)) < s.opts.MaxBytes/fileBytesPerTenant && s.opts.Memory.Ample() > s.opts.Memory.Limit()/5
}

// lockTenant returns a tenant, which may be new, with its lock held.
func (s *Store) lockTenant(name string) *tenant {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tenants[name]
	if t == nil {
		t = &tenant{
			name: name, recent: newRecent(s.opts.Memory.NewAccount(memory.Cache)),
			findings: map[string]*storedFinding{}, full: map[uint64]time.Time{}, detailsAt: -window.TicksPerSlice,
		}
		s.tenants[name] = t
		t.recent.account.Force(tenantBytes)
	}
	t.mu.Lock()
	t.gone = false
	return t
}

// timePerRow keeps the history's share of a core near a hundredth, however short the window.
const timePerRow = 200 * time.Microsecond

// Record takes a tenant's point of this tick. Calls for one tenant must not overlap.
func (s *Store) Record(name string, subject Subject) {
	s.recording.RLock()
	defer s.recording.RUnlock()
	now, total, findings := s.opts.Now(), countOf(subject.Total()), subject.Findings()

	if len(findings) == 0 && !s.hasRoomFor(name, total) {
		return
	}
	t := s.lockTenant(name)
	defer t.mu.Unlock()
	// While the totals stand still, the details are read only once a slice.
	changed := total != t.detailsOf || t.recent.lastPoint()+1-t.detailsAt >= window.TicksPerSlice
	var details *Details
	if changed && isDue(t.detailsDue, now) {
		t.mu.Unlock()
		details = new(subject.Details())
		t.mu.Lock()
	}

	t.recent.addPoint(moment{now, window.Tick(s.opts.Window)})
	t.recent.set(key{}, total)
	if details != nil {
		t.detailsAt, t.detailsOf = t.recent.lastPoint(), total
		t.detailsDue = now.Add(timePerRow * time.Duration(len(details.Metrics)+len(details.Teams)))
		t.recent.setDetails(*details, eraser{s.rules.Load(), name, s.opts.TeamLabel}.renamed())
		s.watchBudgets(t, details.Rules, now)
	}
	s.watchFindings(t, findings, now)
}

// isDue is also true after the time of day was set back.
func isDue(due, now time.Time) bool { return !now.Before(due) || due.Sub(now) > time.Hour }

// Forget frees the memory of a tenant that has gone, once its points are written.
func (s *Store) Forget(name string) {
	if t := s.tenant(name); t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.gone = true
	}
}

// LoadFormat1 takes over a tenant's plots from a state folder of format 1.
func (s *Store) LoadFormat1(name string, data []byte) error {
	t := s.lockTenant(name)
	defer t.mu.Unlock()
	err := t.recent.loadFormat1(data, window.Tick(s.opts.Window))
	t.recent.erase(eraser{s.rules.Load(), name, s.opts.TeamLabel})
	return err
}

// SetGrowth gives each team the offered series that it has gained within three windows.
func (s *Store) SetGrowth(tenant string, teams []report.Team) {
	if t := s.tenant(tenant); t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		for i := range teams {
			teams[i].Growth = t.recent.growth(teamKey(teams[i].Team))
		}
	}
}
