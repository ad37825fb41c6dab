package cardinality

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"unicode/utf8"
)

// Format 1 lacks what came with the count-min top-K, and is still read.
const trackerFormat = 2

// MarshalBinary serialises the tracker, one metric at a time, while it goes on counting.
func (t *Tracker) MarshalBinary() ([]byte, error) {
	// Growing one large buffer would stall whoever waits for the lock.
	var parts [][]byte
	var w writer
	endPart := func() {
		parts = append(parts, slices.Clone(w.Data()))
		w.Reset()
	}
	t.mu.Lock()
	w.Byte(trackerFormat)
	w.Word(t.seedCheck())
	w.Number(t.started)
	w.Number(t.incompleteUntil)
	t.total.write(&w)
	t.mu.Unlock()
	for _, m := range t.all() {
		endPart()
		t.visit(m, func(m *metric) {
			w.bool(true)
			m.write(&w)
		})
	}
	w.bool(false)
	t.mu.Lock()
	w.Number(t.tick)
	t.mu.Unlock()
	endPart()
	return slices.Concat(parts...), nil
}

// The seed is a secret of sorts, so only a hash made with it is written.
func (t *Tracker) seedCheck() uint64 { return t.hasher.Text("cardinality.Tracker") }

// UnmarshalBinary replaces the counts with serialised ones of the same seed, as
// far as memory allows. The clock moves forward to theirs. After an error nothing has changed.
func (t *Tracker) UnmarshalBinary(data []byte) error {
	saved, err := t.read(data)
	if err == nil {
		t.clear(false)
		t.merge(&saved, true)
	}
	return err
}

type savedTracker struct {
	seedCheck, started, incompleteUntil, tick uint64
	total                                     Window
	metrics                                   []*metric
}

func (t *Tracker) read(data []byte) (saved savedTracker, err error) {
	if err = unmarshal(&saved, data, readTracker); err != nil {
		err = fmt.Errorf("%w: not a tracker of format 1 to %d", err, trackerFormat)
	} else if saved.seedCheck != t.seedCheck() {
		err = fmt.Errorf("%w: another seed", ErrMismatch)
	}
	return saved, err
}

func readTracker(r *reader) (s savedTracker) {
	r.format = r.Byte()
	r.check(r.format >= 1 && r.format <= trackerFormat)
	s.seedCheck, s.started, s.incompleteUntil, s.total = r.Word(), r.Number(), r.Number(), readWindow(r)
	for r.bool() {
		s.metrics = append(s.metrics, readMetric(r))
	}
	s.tick = r.Number()
	r.check(s.total.now.precision == totalPrecision && s.total.slice <= s.tick/TicksPerSlice)
	for _, m := range s.metrics {
		r.check(m.tick <= s.tick)
	}
	return s
}

// snapshot returns a copy of a metric, to be read without the lock, or nil.
func (t *Tracker) snapshot(m *metric) (snapshot *metric) {
	var w writer
	t.visit(m, func(m *metric) { m.write(&w) })
	_ = unmarshal(&snapshot, w.Data(), readMetric) // It fails only if the metric is gone.
	return snapshot
}

func (m *metric) write(w *writer) {
	w.Text(m.name)
	for _, tick := range []uint64{m.tick, m.met, m.lastBirth, m.describeUntil, m.wholeAt, m.incompleteUntil} {
		w.Number(tick)
	}
	w.ints(int(m.level), int(m.formerLevel), m.maxRows)
	m.table.write(w)
	if w.bool(m.sketches != nil); m.sketches != nil {
		m.sketches.reviewTop(&m.table, m.tick)
		m.sketches.write(w)
	}
}

func readMetric(r *reader) *metric {
	m := &metric{name: r.Text(), tick: r.Number(), met: r.Number(), lastBirth: r.Number()}
	m.describeUntil, m.wholeAt, m.incompleteUntil = r.Number(), r.Number(), r.Number()
	m.level, m.formerLevel, m.maxRows = uint8(r.int(maxLevel)), uint8(r.int(maxLevel)), r.int(maxExactRows)
	r.check(m.met <= m.tick && m.maxRows >= minSampleRows)
	if m.table = readTable(r); r.bool() {
		m.sketches = readSketches(r, m.tick)
		m.sketches.isMet = m.tick-m.met > MeetingTicks
	}
	return m
}

// Rows that arrived together are alike, so they are written as runs.
func (t *table) write(w *writer) {
	w.uint32s(t.ids.keys)
	for rows := t.rows; len(rows) > 0; {
		run := 1
		for run < len(rows) && rows[run] == rows[0] {
			run++
		}
		w.ints(run, int(rows[0].born), int(rows[0].seen), int(rows[0].level))
		rows = rows[run:]
	}
	w.ints(len(t.names))
	for _, c := range t.columns() {
		c.write(w)
	}
}

func readTable(r *reader) table {
	ids := r.uint32s()
	if !r.check(len(ids) <= maxExactRows) {
		return table{}
	}
	rows := make([]row, 0, len(ids))
	for len(rows) < len(ids) && r.Err() == nil {
		run := r.int(len(ids) - len(rows))
		next := row{born: uint16(r.int(0xffff)), seen: uint8(r.int(0xff)), level: uint8(r.int(maxLevel))}
		for range run {
			rows = append(rows, next)
		}
	}
	t := table{rows: make([]row, 0, len(rows))}
	t.ids.reserve(len(rows))
	columns := make([][]uint16, r.int(MaxLabels))
	for i := range columns {
		columns[i] = t.readColumn(r, len(rows))
	}
	var cells []cell
	for i := 0; i < len(rows) && r.Err() == nil; i++ {
		cells = cells[:0]
		for _, c := range columns {
			if i < len(c) && c[i] > 0 {
				cells = append(cells, cell{number: c[i] - 1})
			}
		}
		t.addRow(ids[i], rows[i], cells)
	}
	t.indexNewRows()
	return t
}

// A column's codes take one or two bytes each, or none if they are all 1.
func (c *column) write(w *writer) {
	w.Text(c.name)
	w.bool(c.hidden)
	w.uint32s(c.terms[1:])
	for _, text := range c.texts[1:] {
		w.Text(text)
	}
	width := 0
	if len(c.terms) > 2 || slices.Contains(c.codes, 0) {
		width = (bits.Len(uint(len(c.terms)-1)) + 7) / 8
	}
	codes := make([]byte, 0, width*len(c.codes)+2)
	for _, code := range c.codes {
		codes = binary.LittleEndian.AppendUint16(codes, code)[:len(codes)+width]
	}
	w.ints(len(c.codes), width)
	w.Bytes(codes)
}

// readColumn adds a label and its values. It returns, for the first rows, the number of their value plus one, or 0.
func (t *table) readColumn(r *reader, rows int) []uint16 {
	label, terms := labelName{name: r.Text(), hidden: r.bool()}, r.uint32s()
	if !r.check(len(terms) > 0 && len(terms) <= maxExactRows) {
		return nil
	}
	byCode := make([]uint16, len(terms)+1)
	for i, term := range terms {
		number, text := t.terms.find(term), r.Text()
		if number < 0 {
			number = t.valueSet.add(term, label, &r.texts)
		}
		if byCode[i+1] = uint16(number + 1); r.check(len(text) <= MaxText+utf8.UTFMax) && number >= 0 && text != "" {
			t.valueSet.describe(number, text, &r.texts)
		}
	}
	numbers, width, codes := make([]uint16, r.int(rows)), r.int(2), r.Bytes()
	if !r.check(len(codes) == len(numbers)*width) {
		return nil
	}
	for i := range numbers {
		code := 1
		if width > 0 {
			code = int(codes[i*width]) | int(codes[i*width+width-1])<<8*(width-1)
		}
		if code > len(terms) {
			r.check(false)
			return nil
		}
		numbers[i] = byCode[code]
	}
	return numbers
}

func (s *sketches) write(w *writer) {
	s.series.write(w)
	s.coarse.write(w)
	w.bool(s.lean)
	w.ints(len(s.labels))
	for i := range s.labels {
		s.labels[i].write(w)
	}
	w.ints(s.offered, s.expected)
}

func readSketches(r *reader, tick uint64) *sketches {
	s := &sketches{series: readWindowAt(r, DefaultPrecision, tick), coarse: readWindowAt(r, labelPrecision, tick), lean: r.bool()}
	s.labels = make([]labelSketch, r.int(MaxLabels))
	for i := range s.labels {
		s.labels[i] = readLabelSketch(r, tick)
		r.check(i == 0 || s.labels[i-1].name < s.labels[i].name)
	}
	if r.format > 1 {
		s.offered, s.expected = r.int(math.MaxInt), r.int(math.MaxInt)
	}
	return s
}

func (l *labelSketch) write(w *writer) {
	l.countGains()
	w.Text(l.name)
	w.bool(l.hidden)
	l.without.write(w)
	l.values.write(w)
	for _, n := range l.gains {
		w.ints(int(n))
	}
	w.ints(len(l.top.values))
	for i, term := range l.top.terms.keys {
		v := &l.top.values[i]
		w.Number(uint64(term))
		v.series.write(w)
		w.Text(v.text)
		w.ints(v.missed, v.floor, v.offered, int(v.since))
	}
	w.ints(l.counted, int(l.met))
}

func readLabelSketch(r *reader, tick uint64) labelSketch {
	l := labelSketch{name: r.Text(), hidden: r.bool()}
	l.without, l.values = readWindowAt(r, labelPrecision, tick), readWindowAt(r, labelPrecision, tick)
	for age := range l.gains {
		l.gains[age] = int32(r.int(math.MaxInt32))
	}
	for range r.int(maxTopValues) {
		term := uint32(r.Number())
		v := topValue{series: readWindowAt(r, labelPrecision, tick), text: r.Text(), missed: r.int(math.MaxInt), floor: r.int(math.MaxInt)}
		if r.format > 1 {
			v.offered, v.since = r.int(math.MaxInt), r.Number()
		} else if r.Err() == nil {
			v.floor, v.missed = max(v.floor, v.series.Count()+v.missed), 0
		}
		l.top.values[l.top.admit(term, 0, 0)] = v
	}
	if l.counted = r.int(math.MaxInt32); r.format > 1 {
		l.met = min(r.Number(), tick)
	}
	return l
}
