package merge

import (
	"cmp"
	"log/slog"
	"sync"
	"time"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// Options configures a [Merger].
type Options struct {
	Hasher series.Hasher
	Window time.Duration
	// Memory may be shared. Close gives back what the merger took.
	Memory  *memory.Account
	Storage upstream.Storage
	Types   *Types
	// Journal gets records for [Merger.Load], and must have written each when it
	// returns. It is called without the merger's lock, and may be nil.
	Journal func(record []byte)
	Logger  *slog.Logger
	// Now tells the time between two ticks. Nil means [time.Now].
	Now func() time.Time
}

// Merger merges the series of one tenant. It is safe for concurrent use.
type Merger struct {
	hasher  series.Hasher
	storage upstream.Storage
	types   *Types
	journal func(record []byte)
	log     *slog.Logger
	due     chan struct{}

	// Jobs that let go of mu between their steps exclude each other with these, taken before mu.
	sweeping, flushing, journalling sync.Mutex

	mu      sync.Mutex
	clock   clock
	memory  purse
	rules   *policy.Rules
	reloads uint32
	index   index
	groups  groups
	recent  *recentLabels
	novelty novelty
	lanes   map[laneKey]*lane
	// blockedLanes counts the lanes whose sources get a 503.
	blockedLanes int
	// senders holds the credentials, and replicas the replicas, that brought a source lately.
	senders  map[uint64]*sender
	replicas map[uint64]*replica
	past     past
	// batches numbers the calls of Route. passing lists, in order, those whose lone samples are under way.
	batches uint64
	passing []uint64
	spare   spareItems
	tally   tally
	scratch scratch
}

// New returns an empty merger.
func New(o Options) *Merger {
	m := &Merger{
		hasher:   o.Hasher,
		storage:  o.Storage,
		types:    o.Types,
		journal:  o.Journal,
		log:      cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
		due:      make(chan struct{}, 1),
		clock:    newClock(o.Window, o.Now),
		memory:   purse{account: o.Memory},
		lanes:    map[laneKey]*lane{},
		senders:  map[uint64]*sender{},
		replicas: map[uint64]*replica{},
	}
	m.novelty.memory = &m.memory
	return m
}

// SetRules takes new rules, and the names of the tenant's live ones. A rule with a new name
// has not been watched yet, and after a change to the files' rewrites none has.
func (m *Merger) SetRules(r *policy.Rules, active []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	rewritten := m.rules == nil || r == nil || m.rules.RewritesDigest() != r.RewritesDigest()
	m.novelty.setRules(active, rewritten, m.clock.tick)
	m.rules = r
	m.reloads++
}

// IsEmpty reports whether the merger has nothing to send, and knows of no merged counter
// that a source passing alone would make jump. Only then can it be replaced by a new one.
func (m *Merger) IsEmpty() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, l := range m.lanes {
		if l.queued > 0 {
			return false
		}
	}
	return len(m.groups.families) == 0 && len(m.past.former) == 0
}

// Close gives back the merger's memory.
func (m *Merger) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.memory.add(-m.memory.held)
	m.memory.account = memory.NewBudget(0).NewAccount(memory.Series) // for a request that is still under way
}

// purse is the merger's part of an account.
type purse struct {
	account *memory.Account
	held    int
}

// add claims n bytes whether there is room or not, or returns them if n is negative.
func (p *purse) add(n int) {
	p.account.Force(n)
	p.held += n
}

func (p *purse) hasRoom(n int) bool { return p.account.HasRoom(n) }

// set changes what one owner holds.
func (p *purse) set(held *int, n int) {
	if n != *held {
		p.add(n - *held)
		*held = n
	}
}
