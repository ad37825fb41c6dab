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
	archive *archive
	tenants tenants
	// recording is held for writing while the rules change, so that no value which
	// was read under the old rules is kept after they have been erased.
	recording sync.RWMutex
}

// Open reads what the last guard left unfinished. It fails only for a file of a later format.
func Open(opts Options) (*Store, error) {
	if opts.Retention == 0 {
		opts.Retention = DefaultRetention
	}
	a := &archive{
		opts: opts, openedAt: opts.Now(), tiers: tiersFor(window.Tick(opts.Window), opts.Retention), log: throttle.NewLog(opts.Logger),
		queue: queue{rows: map[place][]byte{}},
	}
	if opts.Dir != "" {
		a.db.path = filepath.Join(opts.Dir, FileName)
	}
	a.rules.Store(opts.Rules)
	if opts.Missed != nil && a.db.path != "" {
		if err := a.catchUp(); err != nil {
			opts.Logger.Warn("Could not copy from another guard the history that this one missed", "err", err)
		}
	}
	s := &Store{archive: a, tenants: tenants{archive: a, byName: map[string]*tenant{}}}
	if err := a.db.view(s.restore); errors.Is(err, errNewer) {
		return nil, fmt.Errorf("%s: %w", a.db.path, err)
	} else if err != nil {
		a.unerased.Store(true)
		a.noteOutcome(err)
	}
	a.logLoad(opts.Rules)
	return s, nil
}

func (s *Store) restore(tx *bolt.Tx) error {
	meta := tx.Bucket(metaBucket)
	s.archive.unerased.Store(string(meta.Get(rewritesKey)) != rewritesOf(s.archive.opts.Rules))
	s.archive.loads.restore(meta.Get(rulesKey))
	for _, sc := range scopes(tx) {
		if err := errors.Join(s.restoreFindings(tx, sc), s.restoreBudgets(tx, sc)); err != nil {
			return err
		}
	}
	return nil
}

// timePerRow keeps the history's share of a core near a hundredth, however short the window.
const timePerRow = 200 * time.Microsecond

// Record takes a tenant's point of this tick. Calls for one tenant must not overlap.
func (s *Store) Record(name string, subject Subject) {
	s.recording.RLock()
	defer s.recording.RUnlock()
	now, total, findings := s.archive.opts.Now(), countOf(subject.Total()), subject.Findings()

	if len(findings) == 0 && !s.tenants.hasRoomFor(name, total) {
		return
	}
	t := s.tenants.lock(name)
	defer t.mu.Unlock()
	// While the totals stand still, the details are read only once a slice.
	changed := total != t.detailsOf || t.recent.lastPoint()+1-t.detailsAt >= window.TicksPerSlice
	var details *Details
	if changed && isDue(t.detailsDue, now) {
		t.mu.Unlock()
		details = new(subject.Details())
		t.mu.Lock()
	}

	t.recent.addPoint(moment{now, window.Tick(s.archive.opts.Window)})
	t.recent.set(key{}, total)
	if details != nil {
		t.detailsAt, t.detailsOf = t.recent.lastPoint(), total
		t.detailsDue = now.Add(timePerRow * time.Duration(len(details.Metrics)+len(details.Teams)))
		t.recent.setDetails(*details, s.archive.eraserFor(name).renamed())
		t.watchBudgets(details.Rules, now)
	}
	t.watchFindings(findings, now)
}

// isDue is also true after the time of day was set back.
func isDue(due, now time.Time) bool { return !now.Before(due) || due.Sub(now) > time.Hour }

// Forget frees the memory of a tenant that has gone, once its points are written.
func (s *Store) Forget(name string) {
	s.tenants.visit(name, func(t *tenant) { t.gone = true })
}

// LoadFormat1 takes over a tenant's plots from a state folder of format 1.
func (s *Store) LoadFormat1(name string, data []byte) error {
	t := s.tenants.lock(name)
	defer t.mu.Unlock()
	err := t.recent.loadFormat1(data, window.Tick(s.archive.opts.Window))
	t.recent.erase(s.archive.eraserFor(name))
	return err
}

// SetGrowth gives each team the offered series that it has gained within three windows.
func (s *Store) SetGrowth(name string, teams []report.Team) {
	s.tenants.visit(name, func(t *tenant) {
		for i := range teams {
			teams[i].Growth = t.recent.growth(teamKey(teams[i].Team))
		}
	})
}
