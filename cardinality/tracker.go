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
	// totalCount is total.Count(), or 0 if that may have changed.
	totalCount int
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
	var buffer [32]series.Label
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
	t.totalChangedLocked()
}

func (t *Tracker) totalChangedLocked() {
	if t.closed.Load() {
		t.total = newWindow(totalPrecision, t.tick.Load())
	}
	t.totalCount = 0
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
func (t *Tracker) observeRun(us *updates, m *metric, run []Observation, buffer series.Labels) {
	if m == nil || !t.lock(m) {
		m = t.lockNamed(run[0].Metric, m)
	}
	m.warm(run)
	for i := range run {
		if o := &run[i]; !m.touch(uint32(o.ID)) {
			buffer = slices.Grow(buffer, len(o.Labels))
			labels := t.labelsOf(buffer, o)
			if m == t.unlisted {
				labels = t.unlistedLabels(buffer, labels, o.Metric)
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

// labelsOf returns the labels to count, in dst unless the observation has them as
// they are needed. The name is one only if a rewrite changes it.
func (t *Tracker) labelsOf(dst series.Labels, o *Observation) series.Labels {
	isListed := func(l *series.Label) bool { return l.Name == series.NameLabel && l.Value == o.Metric }
	lacksTerm := func(l series.Label) bool { return l.Term == 0 }
	if ls := o.Labels; len(ls) > 0 && isListed(&ls[0]) && !o.AllHidden && len(o.Hidden) == 0 && !slices.ContainsFunc(ls, lacksTerm) {
		return ls[1:]
	}
	for i := range o.Labels {
		if l := &o.Labels[i]; !isListed(l) {
			dst = append(dst, series.Label{Name: l.Name, Value: l.Value, Term: t.hasher.TermOf(l)})
			if o.AllHidden || slices.Contains(o.Hidden, l.Name) {
				dst[len(dst)-1].Value = ""
			}
		}
	}
	return dst
}

// unlistedLabels keeps just enough to tell which names multiply, and where. The labels may lie in dst.
func (t *Tracker) unlistedLabels(dst, labels series.Labels, metric string) series.Labels {
	for _, l := range labels {
		if l.Name == "job" || l.Name == "namespace" {
			dst = append(dst, l)
		}
	}
	return slices.Insert(dst, 0, series.Label{Name: series.NameLabel, Value: metric, Term: t.hasher.Text(metric)})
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
	t.totalChangedLocked()
}
