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
