package cardinality

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/cardguard/cardguard/series"
)

const (
	// MaxMetrics is how many metric names a tracker lists.
	MaxMetrics = 50_000

	totalPrecision = 15 // 0.57%
	unlistedRows   = 512
)

// Allowance grants memory. It must be safe for concurrent use.
type Allowance interface {
	// Take claims bytes, or reports that there is no room for them.
	Take(bytes int) bool
	// Give returns bytes.
	Give(bytes int)
}

type unlimited struct{}

func (unlimited) Take(int) bool { return true }
func (unlimited) Give(int)      {}

// allowance adds to an [Allowance] what a tracker needs.
type allowance struct{ Allowance }

// charge brings what is charged to what is used, unless the allowance refuses.
func (a allowance) charge(charged *int, used int) bool {
	if used > *charged && !a.Take(used-*charged) {
		return false
	}
	if used < *charged {
		a.Give(*charged - used)
	}
	*charged = used
	return true
}

func (a allowance) hasRoom(bytes int) bool {
	charged := 0
	return a.charge(&charged, bytes) && a.charge(&charged, 0)
}

// TrackerOptions configures a [Tracker].
type TrackerOptions struct {
	// Hasher is the one that made the ids.
	Hasher series.Hasher
	// Memory bounds the tracker; nil is no bound. The total, and a small sample of
	// what found no room, are kept even if it refuses: about 150 KiB under a flood.
	Memory Allowance
	// HasSpareRoom says whether a metric may take more memory than its sketches would, to be exact
	// at up to 32,768 series instead of 8,192. If nil, it may where Memory is nil.
	HasSpareRoom func() bool
	// Yield, if set, is called between the steps of Advance and Drivers, with no lock held.
	Yield func()
	// Now paces the work when hundreds of metrics explode at once. If nil, it is [time.Now].
	Now func() time.Time
}

// Tracker counts the series that one tenant offered within a window: in all, by
// metric and by label. A small metric is counted exactly. A large one is estimated
// in memory that doesn't follow its size: its series with a standard error of
// 0.81%, and the figures of its labels with 2.3%. When memory runs out, large
// metrics lose their label figures and new names go unlisted, but the total stays
// right. It is safe for concurrent use.
type Tracker struct {
	hasher       series.Hasher
	memory       allowance
	yield        func()
	now          func() time.Time
	hasSpareRoom func() bool

	// mu guards all that follows, and every metric. It is held for one metric, or a few hundred series, at a time.
	mu   sync.Mutex
	tick uint64
	// started is the tick of the first series plus one, or 0.
	started         uint64
	incompleteUntil uint64
	closed          bool

	total Window
	// totalCount is total.Count(), or 0 if that may have changed.
	totalCount, totalCharged int

	// metrics is by the term of the name.
	metrics map[uint64]*metric
	// removed counts the deletions from metrics, which never shrinks by itself.
	removed int
	// unlisted samples the series whose names found no room.
	unlisted *metric
	budget   workBudget
	drivers  driverRanking
}

// NewTracker returns an empty tracker at tick 0.
func NewTracker(o TrackerOptions) *Tracker {
	t := &Tracker{hasher: o.Hasher, memory: allowance{o.Memory}, yield: o.Yield, now: o.Now, metrics: map[uint64]*metric{}}
	if o.Memory == nil {
		t.memory.Allowance = unlimited{}
	}
	if o.Yield == nil {
		t.yield = func() {}
	}
	if o.Now == nil {
		t.now = time.Now
	}
	if t.hasSpareRoom = o.HasSpareRoom; o.HasSpareRoom == nil {
		t.hasSpareRoom = func() bool { return o.Memory == nil }
	}
	t.drivers.seed = o.Hasher.Text("drivers")
	t.total, t.unlisted = NewWindow(totalPrecision, 0), t.newMetric(Unlisted)
	return t
}

func (t *Tracker) termOf(name string) uint64 { return t.hasher.Term(series.NameLabel, name) }

func (t *Tracker) newMetric(name string) *metric {
	m := &metric{name: strings.Clone(name), nameTerm: t.termOf(name), tick: t.tick, met: t.tick, lastBirth: t.tick, maxRows: maxExactRows}
	if name == Unlisted {
		m.maxRows = unlistedRows
	}
	return m
}

// findOrList returns the metric of a name, or the unlisted ones if there is no room for it.
func (t *Tracker) findOrList(name string) *metric {
	if m := t.metrics[t.termOf(name)]; m != nil {
		return m
	}
	// Some room stays free, so that a flood of names leaves the known metrics able to grow.
	const reserve, reservePerMetric = 16 << 10, 512
	if name == Unlisted || !utf8.ValidString(name) {
		return t.unlisted
	}
	if len(t.metrics) >= MaxMetrics || len(name) > maxNameLength || !t.memory.hasRoom(reserve+reservePerMetric*len(t.metrics)) {
		t.incompleteUntil = max(t.incompleteUntil, expiry(t.tick))
		return t.unlisted
	}
	m := t.newMetric(name)
	t.metrics[m.nameTerm] = m
	return m
}

// catchUp moves a metric to the tracker's tick, and gives it back the detail that it can have. Every
// use of a metric lies between this and settle.
func (t *Tracker) catchUp(m *metric) {
	const roomToRestore = 1 << 20
	if m.tick == t.tick || !m.advance(t.tick) {
		return
	}
	if floods := t.budget.endSlice(m); m.sketches != nil && !floods {
		if m.sketches.lean && m != t.unlisted && t.memory.hasRoom(roomToRestore) {
			m.restore()
		}
		m.relax()
	}
	if m.isLean() && m != t.unlisted && !m.isEmpty() {
		m.incompleteUntil = max(m.incompleteUntil, m.tick-m.tick%TicksPerSlice+TicksPerSlice)
	}
}

// settle charges a metric's memory, if it has changed enough to be measured again.
// If the allowance refuses, the metric gives up detail and, failing that, its place.
func (t *Tracker) settle(m *metric) {
	if m.untilMeasured <= 0 {
		if m.isLargeAndWhole() && !t.hasSpareRoom() {
			m.shed()
		}
		m.untilMeasured = m.measureEvery()
		fits := false
		for more := !m.isEmpty(); more; more = !fits && m.shed() {
			fits = t.memory.charge(&m.charged, m.bytes())
		}
		if !fits && !m.isEmpty() {
			m.noteWhole(false)
		}
		if m.isEmpty() || !fits && m != t.unlisted {
			t.remove(m)
		}
	}
	t.incompleteUntil = max(t.incompleteUntil, m.incompleteUntil)
}

func (t *Tracker) remove(m *metric) {
	t.memory.charge(&m.charged, 0)
	if m == t.unlisted {
		*m = *t.newMetric(Unlisted)
		return
	}
	m.removed = true
	delete(t.metrics, m.nameTerm)
	if t.removed++; t.removed > len(t.metrics) {
		t.metrics, t.removed = maps.Collect(maps.All(t.metrics)), 0
	}
}

func (t *Tracker) totalChanged() {
	t.totalCount = 0
	t.memory.charge(&t.totalCharged, t.total.Bytes())
}

// all returns every metric, the unlisted ones last.
func (t *Tracker) all() []*metric {
	t.mu.Lock()
	defer t.mu.Unlock()
	return append(slices.AppendSeq(make([]*metric, 0, len(t.metrics)+1), maps.Values(t.metrics)), t.unlisted)
}

func (t *Tracker) named(name string) *metric {
	t.mu.Lock()
	defer t.mu.Unlock()
	if name == Unlisted {
		return t.unlisted
	}
	return t.metrics[t.termOf(name)]
}

// visit calls f under the lock, with the metric up to date, unless it is nil or was removed.
func (t *Tracker) visit(m *metric, f func(*metric)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if m != nil && !m.removed {
		t.catchUp(m)
		m.flush()
		f(m)
		t.settle(m)
	}
}

func (t *Tracker) visitAll(f func(*metric)) {
	for _, m := range t.all() {
		t.visit(m, f)
	}
}

// Advance moves the clock to a tick, and at the start of a slice lets the oldest one expire. It never moves back.
func (t *Tracker) Advance(tick uint64) {
	t.mu.Lock()
	newSlice := tick/TicksPerSlice > t.tick/TicksPerSlice
	if t.tick = max(t.tick, tick); newSlice {
		t.total.Advance(tick)
		t.totalChanged()
		t.budget.startSlice()
		t.drivers.startSlice(t.tick, t.memory)
	}
	t.mu.Unlock()
	if !newSlice {
		return
	}
	for _, m := range t.all() {
		t.visit(m, t.drivers.update)
		t.yield()
	}
}

// ForgetValues drops the text of every label value. The counts stay, and the text
// returns as series are observed again without being hidden.
func (t *Tracker) ForgetValues() { t.visitAll((*metric).forgetText) }

// Close gives back all memory. The tracker counts nothing afterwards.
func (t *Tracker) Close() { t.clear(true) }

func (t *Tracker) clear(closing bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, m := range append(slices.Collect(maps.Values(t.metrics)), t.unlisted) {
		t.remove(m)
	}
	t.total, t.started, t.incompleteUntil, t.closed = NewWindow(totalPrecision, t.tick), 0, 0, t.closed || closing
	t.totalChanged()
	t.drivers.until = 0
	t.drivers.startSlice(t.tick, t.memory)
}
