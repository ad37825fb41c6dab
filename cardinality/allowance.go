package cardinality

import "maps"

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

// A metric's memory is measured after this many series went into its sketches, a
// sixteenth as many into its sample, or one into a table that holds it whole.
const measureEvery = 256

// charge brings what is charged to what is used, unless the allowance refuses.
func (t *Tracker) charge(charged *int, used int) bool {
	if used > *charged && !t.memory.Take(used-*charged) {
		return false
	}
	if used < *charged {
		t.memory.Give(*charged - used)
	}
	*charged = used
	return true
}

func (t *Tracker) hasRoom(bytes int) bool {
	if !t.memory.Take(bytes) {
		return false
	}
	t.memory.Give(bytes)
	return true
}

// hasRoomForNameLocked keeps some room free, so that a flood of names leaves the known metrics able to grow.
func (t *Tracker) hasRoomForNameLocked(name string) bool {
	const reserve, reservePerMetric = 16 << 10, 512
	return len(t.metrics) < MaxMetrics && len(name) <= maxNameLength && !t.closed.Load() &&
		t.hasRoom(reserve+reservePerMetric*len(t.metrics))
}

// lock locks a metric and moves it to the tracker's tick. It returns false, and
// holds no lock, if the metric was removed.
func (t *Tracker) lock(m *metric) bool {
	m.mu.Lock()
	if m.removed {
		m.mu.Unlock()
		return false
	}
	const roomToRestore = 1 << 20
	if tick := t.tick.Load(); tick != m.tick && m.advance(tick) && m.isLean() && m != t.unlisted && t.hasRoom(roomToRestore) {
		m.restore()
	}
	return true
}

func (t *Tracker) unlock(m *metric) {
	if m.unmeasured >= measureEvery {
		t.settle(m)
	}
	raise(&t.incompleteUntil, m.incompleteUntil)
	removed := m.removed
	m.mu.Unlock()
	if removed {
		t.unlist(m)
	}
}

// settle charges a metric's memory. If the allowance refuses, the metric gives up
// detail and, failing that, its place.
func (t *Tracker) settle(m *metric) {
	m.unmeasured = 0
	if !m.isEmpty() && !t.closed.Load() {
		for ok := true; ok; ok = m.shed() {
			if t.charge(&m.charged, m.bytes()) {
				return
			}
		}
		if m.noteWhole(false); m == t.unlisted {
			return
		}
	}
	m.table, m.sketches, m.level, m.lowest, m.wholeAt = table{}, nil, 0, 0, 0
	m.removed, m.maxRows = m != t.unlisted, unlistedRows
	t.charge(&m.charged, 0)
}

func (t *Tracker) unlist(m *metric) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.metrics[m.name] == m {
		delete(t.metrics, m.name)
		t.removed++
	}
	if t.removed > len(t.metrics) {
		t.metrics, t.removed = maps.Collect(maps.All(t.metrics)), 0
	}
}
