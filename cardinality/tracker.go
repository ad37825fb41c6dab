package cardinality

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cardguard/cardguard/series"
)

const (
	// MaxMetrics is how many metric names a tracker lists.
	MaxMetrics = 50_000

	totalPrecision = 15 // 0.57%
	unlistedRows   = 512
)

// TrackerOptions configures a [Tracker].
type TrackerOptions struct {
	// Hasher is the one that made the ids.
	Hasher series.Hasher
	// Memory bounds the tracker; nil is no bound. The total, and a small sample of
	// what found no room, are kept even if it refuses: about 150 KiB under a flood.
	Memory Allowance
	// Yield, if set, is called between the steps of Advance, with no lock held.
	Yield func()
}

// Tracker counts the series that one tenant offered within a window: in all, by
// metric and by label. A small metric is counted exactly. A large one is estimated
// in memory that doesn't follow its size: its series with a standard error of
// 0.81%, and the figures of its labels with 2.3%. When memory runs out, large
// metrics lose their label figures and new names go unlisted, but the total stays
// right. It is safe for concurrent use.
type Tracker struct {
	hasher series.Hasher
	memory Allowance
	yield  func()
	tick   atomic.Uint64
	// started is the tick of the first series plus one, or 0.
	started         atomic.Uint64
	incompleteUntil atomic.Uint64
	closed          atomic.Bool

	mu      sync.RWMutex // never held while waiting for a metric
	metrics map[string]*metric
	// removed counts the deletions from metrics, which never shrinks by itself.
	removed int
	// unlisted samples the series whose names found no room.
	unlisted *metric

	totalMu      sync.Mutex
	total        Window
	totalCharged int
}

// NewTracker returns an empty tracker at tick 0.
func NewTracker(o TrackerOptions) *Tracker {
	t := &Tracker{hasher: o.Hasher, memory: o.Memory, yield: o.Yield, unlisted: newMetric("", 0), total: newWindow(totalPrecision, 0)}
	if t.memory == nil {
		t.memory = unlimited{}
	}
	t.unlisted.maxRows = unlistedRows
	return t
}

// Observation is one offered series. Nothing that it points to is kept.
type Observation struct {
	ID series.ID
	// Labels are those that were offered.
	Labels series.Labels
	// Metric is the name to list it under: the new one, if a rewrite renames it.
	Metric string
	// Hidden names the labels whose values are counted but not kept.
	Hidden []string
	// AllHidden hides every value.
	AllHidden bool
}

// Observe counts series. Each must be observed at least once in every slice in
// which it is offered. It is fastest where the series of a metric are adjacent.
func (t *Tracker) Observe(batch []Observation) {
	if len(batch) == 0 || t.closed.Load() {
		return
	}
	t.started.CompareAndSwap(0, t.tick.Load()+1)
	// Locks are taken for a chunk at a time: rarely, and never for long.
	const chunkSize = 128
	var metrics [chunkSize]*metric
	var buffer [32]label
	var us updates
	for chunk := range slices.Chunk(batch, chunkSize) {
		t.addToTotal(chunk)
		t.lookUp(chunk, metrics[:])
		for start := 0; start < len(chunk); {
			end := start + 1
			for end < len(chunk) && metrics[end] == metrics[start] && (metrics[end] != nil || chunk[end].Metric == chunk[start].Metric) {
				end++
			}
			t.observeRun(&us, metrics[start], chunk[start:end], buffer[:0])
			start = end
		}
	}
}

func (t *Tracker) addToTotal(chunk []Observation) {
	t.totalMu.Lock()
	defer t.totalMu.Unlock()
	t.total.Advance(t.tick.Load())
	for i := range chunk {
		t.total.Add(chunk[i].ID.Mixed())
	}
	t.chargeTotalLocked()
}

func (t *Tracker) chargeTotalLocked() {
	if t.closed.Load() {
		t.total = newWindow(totalPrecision, t.tick.Load())
	}
	t.charge(&t.totalCharged, t.total.Bytes())
}

func (t *Tracker) lookUp(chunk []Observation, metrics []*metric) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for i := range chunk {
		if i > 0 && chunk[i].Metric == chunk[i-1].Metric {
			metrics[i] = metrics[i-1]
		} else {
			metrics[i] = t.metrics[chunk[i].Metric]
		}
	}
}

// observeRun counts series of one metric, which is nil if it was not found.
func (t *Tracker) observeRun(us *updates, m *metric, run []Observation, labels []label) {
	if m == nil || !t.lock(m) {
		m = t.lockNamed(run[0].Metric, m)
	}
	for i := range run {
		if o := &run[i]; !m.touch(uint32(o.ID)) {
			if m == t.unlisted {
				labels = t.unlistedLabels(labels, o)
			} else {
				labels = t.labelsOf(labels, o)
			}
			m.observe(us, uint32(o.ID), labels)
		}
	}
	us.flush()
	t.unlock(m)
}

// lockNamed finds or lists a metric, and locks it. If there is no room it locks
// the unlisted ones. gone is a metric of that name that was found removed.
func (t *Tracker) lockNamed(name string, gone *metric) *metric {
	for {
		t.mu.Lock()
		m := t.metrics[name]
		if m == nil || m == gone {
			if m = t.unlisted; t.hasRoomForNameLocked(name) {
				m = newMetric(strings.Clone(name), t.tick.Load())
				if t.metrics == nil {
					t.metrics = map[string]*metric{}
				}
				t.metrics[m.name] = m
			} else {
				raise(&t.incompleteUntil, expiry(t.tick.Load()))
			}
		}
		t.mu.Unlock()
		if t.lock(m) {
			return m
		}
		gone = m
	}
}

// labelsOf writes the labels to count over dst. The name is one only if a rewrite changes it.
func (t *Tracker) labelsOf(dst []label, o *Observation) []label {
	dst = slices.Grow(dst[:0], len(o.Labels))
	for i := range o.Labels {
		if l := &o.Labels[i]; l.Name != series.NameLabel || l.Value != o.Metric {
			// Filled in place, which is much faster here than append.
			dst = dst[:len(dst)+1]
			to := &dst[len(dst)-1]
			to.name, to.text, to.term = l.Name, l.Value, uint32(t.hasher.TermOf(l))
		}
	}
	if o.AllHidden || len(o.Hidden) > 0 {
		for i := range dst {
			if o.AllHidden || slices.Contains(o.Hidden, dst[i].name) {
				dst[i].text = ""
			}
		}
	}
	return dst
}

// unlistedLabels keeps just enough to tell which names multiply, and where.
func (t *Tracker) unlistedLabels(dst []label, o *Observation) []label {
	dst = slices.DeleteFunc(t.labelsOf(dst, o), func(l label) bool { return l.name != "job" && l.name != "namespace" })
	return slices.Insert(dst, 0, label{name: series.NameLabel, text: o.Metric, term: uint32(t.hasher.Text(o.Metric))})
}

// raise sets a to n, if that is greater.
func raise(a *atomic.Uint64, n uint64) {
	for old := a.Load(); old < n && !a.CompareAndSwap(old, n); {
		old = a.Load()
	}
}

// all returns every metric, the unlisted ones last.
func (t *Tracker) all() []*metric {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return append(slices.AppendSeq(make([]*metric, 0, len(t.metrics)+1), maps.Values(t.metrics)), t.unlisted)
}

// visit calls f with a metric locked, unless it was removed.
func (t *Tracker) visit(m *metric, f func(*metric)) {
	if m != nil && t.lock(m) {
		f(m)
		t.unlock(m)
	}
}

func (t *Tracker) visitAll(f func(*metric)) {
	for _, m := range t.all() {
		t.visit(m, f)
	}
}

// Advance moves the clock to a tick, and at the start of a slice lets the oldest one expire. It never moves back.
func (t *Tracker) Advance(tick uint64) {
	from := t.tick.Load()
	raise(&t.tick, tick)
	if tick/TicksPerSlice > from/TicksPerSlice {
		t.addToTotal(nil)
		for _, m := range t.all() {
			if t.visit(m, func(*metric) {}); t.yield != nil {
				t.yield()
			}
		}
	}
}

// ForgetValues drops the text of every label value. The counts stay, and the text
// returns as series are observed again without being hidden.
func (t *Tracker) ForgetValues() { t.visitAll((*metric).forgetText) }

// Close gives back all memory. The tracker counts nothing afterwards.
func (t *Tracker) Close() {
	t.closed.Store(true)
	t.clear()
}

func (t *Tracker) clear() {
	t.visitAll(func(m *metric) { m.table, m.sketches, m.unmeasured = table{}, nil, measureEvery })
	t.totalMu.Lock()
	defer t.totalMu.Unlock()
	t.total = newWindow(totalPrecision, t.tick.Load())
	t.chargeTotalLocked()
}
