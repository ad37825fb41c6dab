package cardinality

import (
	"encoding/binary"
	"fmt"
	"slices"
)

const trackerFormat = 1

// MarshalBinary serialises the tracker, one metric at a time, while it goes on counting.
func (t *Tracker) MarshalBinary() ([]byte, error) {
	// The seed is a secret of sorts, so only a hash made with it is written.
	b := binary.LittleEndian.AppendUint64([]byte{trackerFormat}, t.seedCheck())
	b = appendInt(appendInt(b, t.started.Load()), t.incompleteUntil.Load())
	t.totalMu.Lock()
	b = t.total.append(b)
	t.totalMu.Unlock()
	// Growing one large buffer would stall whoever waits for the metric at hand.
	parts := [][]byte{b}
	var scratch []byte
	for _, m := range t.all() {
		scratch = scratch[:0]
		t.visit(m, func(m *metric) { scratch = m.append(appendBool(scratch, true)) })
		parts = append(parts, slices.Clone(scratch))
	}
	return slices.Concat(append(parts, appendInt(appendBool(nil, false), t.tick.Load()))...), nil
}

func (t *Tracker) seedCheck() uint64 { return t.hasher.Text("cardinality.Tracker") }

// UnmarshalBinary replaces the counts with serialised ones of the same seed, as
// far as memory allows. The clock moves forward to theirs. After an error nothing has changed.
func (t *Tracker) UnmarshalBinary(data []byte) error {
	const header = 9
	if len(data) < header || data[0] != trackerFormat {
		return fmt.Errorf("%w: not a tracker of format %d", ErrCorrupt, trackerFormat)
	}
	if binary.LittleEndian.Uint64(data[1:]) != t.seedCheck() {
		return fmt.Errorf("%w: another seed", ErrMismatch)
	}
	var saved savedTracker
	if err := unmarshal(&saved, data[header:], readTracker); err != nil {
		return err
	}
	t.clear()
	t.started.Store(0)
	t.incompleteUntil.Store(0)
	t.Advance(saved.tick)
	t.mergeTotals(&saved)
	for _, m := range saved.metrics {
		t.mergeMetric(m)
	}
	return nil
}

type savedTracker struct {
	started, incompleteUntil, tick uint64
	total                          Window
	metrics                        []*metric
}

func readTracker(r *reader) savedTracker {
	s := savedTracker{started: r.uint64(), incompleteUntil: r.uint64(), total: readWindow(r)}
	for r.bool() {
		s.metrics = append(s.metrics, readMetric(r))
	}
	s.tick = r.uint64()
	r.check(s.total.now.precision == totalPrecision && s.total.slice <= s.tick/TicksPerSlice)
	for _, m := range s.metrics {
		r.check(m.tick <= s.tick)
	}
	return s
}

// Merge adds the series of a tracker with the same seed, and moves to the later
// of the two ticks. A series that both have counts once. In a large metric, the
// series of a value that only one had among its top values are extrapolated.
func (t *Tracker) Merge(other *Tracker) error {
	if t.hasher != other.hasher {
		return fmt.Errorf("%w: another seed", ErrMismatch)
	}
	other.totalMu.Lock()
	totals := savedTracker{started: other.started.Load(), incompleteUntil: other.incompleteUntil.Load(), total: other.total.clone()}
	other.totalMu.Unlock()
	t.Advance(other.tick.Load())
	t.mergeTotals(&totals)
	for _, m := range other.all() {
		if m = other.snapshot(m); m != nil {
			t.Advance(m.tick)
			t.mergeMetric(m)
		}
	}
	return nil
}

func (t *Tracker) mergeTotals(other *savedTracker) {
	t.totalMu.Lock()
	defer t.totalMu.Unlock()
	if started := t.started.Load(); other.started != 0 && (started == 0 || other.started < started) {
		t.started.Store(other.started)
	}
	raise(&t.incompleteUntil, other.incompleteUntil)
	t.total.merge(&other.total)
	t.chargeTotalLocked()
}

// mergeMetric adds a metric that nobody else holds, and takes it apart.
func (t *Tracker) mergeMetric(other *metric) {
	if other.isEmpty() {
		return
	}
	m := t.unlisted
	if other.name == Unlisted {
		t.lock(m)
	} else {
		m = t.lockNamed(other.name, nil)
	}
	if m.name == other.name {
		other.advance(m.tick)
		m.merge(other)
	}
	t.unlock(m)
}

// snapshot returns a copy of a metric, to be read without its lock, or nil.
func (t *Tracker) snapshot(m *metric) (snapshot *metric) {
	t.visit(m, func(m *metric) {
		snapshot = &metric{name: m.name}
		snapshot.adopt(m)
		snapshot.table = m.table.clone()
		if m.sketches != nil {
			snapshot.sketches = m.sketches.clone()
		}
	})
	return snapshot
}

// adopt makes m share all that other has counted.
func (m *metric) adopt(other *metric) {
	m.table, m.sketches = other.table, other.sketches
	m.tick, m.met, m.describeUntil = other.tick, other.met, other.describeUntil
	m.level, m.formerLevel, m.maxRows = other.level, other.formerLevel, other.maxRows
	m.wholeAt, m.incompleteUntil = other.wholeAt, other.incompleteUntil
	m.lastBirth.Store(other.lastBirth.Load())
}

func (m *metric) append(b []byte) []byte {
	b = appendBytes(b, m.name)
	for _, tick := range []uint64{m.tick, m.met, m.lastBirth.Load(), m.describeUntil, m.wholeAt, m.incompleteUntil} {
		b = appendInt(b, tick)
	}
	b = appendBool(m.table.append(appendInt(appendInt(appendInt(b, m.level), m.formerLevel), m.maxRows)), m.sketches != nil)
	if m.sketches != nil {
		b = m.sketches.append(b)
	}
	return b
}

func readMetric(r *reader) *metric {
	m := &metric{name: string(r.bytes()), tick: r.uint64(), met: r.uint64()}
	m.lastBirth.Store(r.uint64())
	m.describeUntil, m.wholeAt, m.incompleteUntil = r.uint64(), r.uint64(), r.uint64()
	m.level, m.formerLevel, m.maxRows = uint8(r.int(maxLevel)), uint8(r.int(maxLevel)), r.int(maxExactRows)
	r.check(m.met <= m.tick && m.maxRows >= minSampleRows)
	if m.table = readTable(r); r.bool() {
		m.sketches = readSketches(r, m.tick)
	}
	return m
}
