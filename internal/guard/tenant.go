package guard

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/internal/sendqueue"
	"github.com/cardguard/cardguard/internal/stage"
	"github.com/cardguard/cardguard/internal/state"
	"github.com/cardguard/cardguard/internal/teams"
	"github.com/cardguard/cardguard/internal/usage/inventory"
	"github.com/cardguard/cardguard/internal/util/pace"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

// tenant assembles the parts that count, limit and merge one tenant's series.
// Each part owns its state and its locks.
type tenant struct {
	guard *Guard
	name  string
	stage.Stages

	clock     *window.Clock
	admission *admission.Controller
	merging   *stage.Merging
	counts    counts
	leftOut   *teams.LeftOut
	inventory *inventory.Inventory
	detection *detection
	redactor  redactor
	accounts  []*memory.Account

	// inUse is shared by writes and flushes. Whoever removes the tenant holds it, and never waits for it.
	inUse   sync.RWMutex
	removed bool
	// planning is held while the rules change, and moving while the clock moves.
	planning, moving sync.Mutex
	// countingTick is where the sketches are. moving guards it.
	countingTick uint64
	flushing     atomic.Bool
	steps        steps
	// lastSample is when the last write came, in Unix milliseconds.
	lastSample atomic.Int64
	// unloaded holds the aggregator's records of the last run, until open.
	unloaded []state.Record
}

// steps is what one step of a tenant leaves for the next.
type steps struct {
	// from is the clock after the last step. Counting from there, time that another
	// guard has passed on since is not added twice.
	from float64
	// counted is the last tick of counting whose work was done.
	counted          uint64
	stalledElsewhere bool
}

// tenantBytes is what a tenant costs before it has any series.
const tenantBytes = 8 << 10

// newTenant returns a tenant that is ready to load records, and then to be opened.
func (g *Guard) newTenant(name string) *tenant {
	t := &tenant{guard: g, name: strings.Clone(name), clock: window.NewClock(g.opts.Window)}
	t.newAccount(memory.Tenants).Force(tenantBytes)
	cache, logger := t.newAccount(memory.Cache), g.opts.Logger.With("tenant", t.name)

	t.counts.account = t.newAccount(memory.Sketches)
	t.counts.tracker = cardinality.NewTracker(cardinality.TrackerOptions{
		Hasher: g.hasher, Memory: t.counts.account, Yield: pace.Yield, Now: g.opts.Now,
		HasSpareRoom: func() bool { return t.counts.account.HasSpareRoom(0) },
	})
	t.leftOut = teams.NewLeftOut(t.newAccount(memory.Sketches))
	t.inventory = t.newInventory()
	t.detection = newDetection(t, logger)
	t.merging = stage.NewMerging(stage.MergingOptions{
		Aggregator: merge.Options{
			Hasher: g.hasher, Window: g.opts.Window, Clock: t.clock, Now: g.opts.Now, Memory: g.memory, Types: metrictype.NewTable(cache),
			TeamLabel: g.opts.TeamLabel,
		},
		Queue: sendqueue.Options{
			Tenant: t.name, Storage: g.opts.Storage, Memory: g.memory, Window: g.opts.Window, Log: g.log, Now: g.opts.Now,
		},
		Journal: t.journal, FlushSoon: t.flushSoon,
	})
	t.admission = admission.New(admission.Options{
		Hasher: g.hasher, Series: t.newAccount(memory.Series), Cache: cache, TeamLabel: g.opts.TeamLabel,
	})
	t.Stages = g.opts.Deployment.Stages(stage.Local{Name: t.name, Clock: t.clock, Admission: t.admission, Merging: t.merging, Records: tenantRecords{t}})

	// Whatever keeps label values is listed here, each before those that copy from it.
	t.redactor.init(g.currentRules().RewritesDigest(),
		t.admission.ForgetValues, t.counts.tracker.ForgetValues, t.leftOut.ForgetValues, t.detection.forgetValues, t.Peers.Purge)
	t.applyRules()
	return t
}

// emptyAdmission returns one with a tenant's rules, that belongs to no tenant and journals nothing.
func (g *Guard) emptyAdmission(tenant string, hasher series.Hasher, account *memory.Account) *admission.Controller {
	c, rules := admission.New(admission.Options{Hasher: hasher, Series: account, Cache: account}), g.currentRules()
	c.SetRules(rules.For(tenant), rules.Digest())
	return c
}

func (t *tenant) newAccount(part memory.Part) *memory.Account {
	account := t.guard.memory.NewAccount(part)
	t.accounts = append(t.accounts, account)
	return account
}

// open ends the loading of a tenant.
func (t *tenant) open() {
	t.admission.Loaded(state.Emit(t.journal).As(state.Admission))
	t.steps.from = t.admission.Now()
	t.steps.counted = t.moveClock(t.steps.from)
	if err := t.merging.Restart(t.unloaded); err != nil {
		t.guard.opts.Logger.Warn("Skipped saved records of merged series", "tenant", t.name, "err", err)
	}
	t.unloaded = nil
}

// openTenant returns a new tenant, or nil if there is no memory for one.
func (g *Guard) openTenant(name string) *tenant {
	if !g.memory.HasRoomForTenant(tenantBytes) {
		return nil
	}
	t := g.newTenant(name)
	t.open()
	return t
}

func (t *tenant) release() { t.inUse.RUnlock() }

// journal writes a record to disk, and sends it to the other guards if its kind says so.
func (t *tenant) journal(kind state.Kind, data []byte) { t.Peers.Journal(kind, data) }

// applyRules gives the tenant the guard's present rules, with its own autopilot's.
func (t *tenant) applyRules() {
	t.planning.Lock()
	defer t.planning.Unlock()
	rules := t.guard.currentRules()
	planner := rules.For(t.name, t.detection.suggestions()...)
	t.merging.SetRules(rules, planner)
	t.admission.SetRules(planner, rules.Digest())
}

// step lets time pass, unless the tenant's senders are held up.
func (t *tenant) step(elapsed time.Duration) {
	s := &t.steps
	progress, ticks := t.clock.Step(elapsed)
	// Another guard's trouble with the upstream holds nothing up while senders get through here.
	if progress == window.Stalled || progress == window.Idle && s.stalledElsewhere {
		ticks = 0
	}
	t.moveClock(s.from + ticks)
	s.stalledElsewhere = t.Peers.Sync(progress == window.Stalled)

	last := *s
	s.from = t.clock.Now()
	s.counted = max(s.counted, t.moveClock(s.from))
	if uint64(s.from) > uint64(last.from) {
		t.merging.Types().Advance(uint64(s.from))
		t.Aggregator.Advance()
	}
	if s.counted > last.counted {
		if progress == window.Stalled {
			t.clock.SaveLead(state.Emit(t.journal).As(state.ClockLead))
		}
		t.tick(s.counted, beginsSlice(last.counted, s.counted))
	}
}

func beginsSlice(from, to uint64) bool { return window.SliceOf(to) > window.SliceOf(from) }

// moveClock moves the clock, and what expires by it. It returns the tick of counting, by which sketches
// and detection go. That runs ahead of the clock once they have gone on through a failure of the upstream.
func (t *tenant) moveClock(now float64) (counting uint64) {
	t.moving.Lock()
	defer t.moving.Unlock()
	counting = max(t.countingTick, t.clock.Counting(now))
	// The sketches go first: a series that admission renews must land in their new slice.
	t.counts.tracker.Advance(counting)
	t.leftOut.MoveTo(counting)
	t.admission.Advance(now)
	if beginsSlice(t.countingTick, counting) && !beginsSlice(t.clock.Tick(), uint64(now)) {
		t.admission.Recount() // admission renews nothing, and the sketches must still see every series once
	}
	t.clock.MoveTo(now)
	t.countingTick = counting
	return counting
}

// tick is the work that comes forty times a window, by the clock of counting.
func (t *tenant) tick(tick uint64, newSlice bool) {
	t.detection.tick(tick, newSlice)
	t.leftOut.Prune(t.admission.Holds)
	t.guard.history.Record(t.name, historyView{t.view()})
	if newSlice {
		t.inventory.NextSlice()
		t.removeIfIdle()
	}
}

// removeIfIdle forgets a tenant of which nothing is left. The aggregator remembers its
// counters for long, since a source that returned alone would look like a jump.
func (t *tenant) removeIfIdle() {
	isIdle := t.admission.IsEmpty() && t.counts.tracker.Total() == 0 && len(t.detection.findings()) == 0 && t.merging.IsEmpty()
	if !isIdle || !t.inUse.TryLock() {
		return
	}
	defer t.inUse.Unlock()
	if t.admission.IsEmpty() { // a write may have come in between
		t.journal(state.TenantGone, nil)
		t.remove()
	}
}

func (t *tenant) remove() {
	t.removed = true
	t.guard.tenants.remove(t)
	t.Peers.Forget()
	t.guard.history.Forget(t.name)
	t.counts.tracker.Close()
	t.merging.Close()
	for _, account := range t.accounts {
		account.Close()
	}
}
