package merge

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/internal/util/record"
	"github.com/cardguard/cardguard/series"
)

// A record begins with its kind. None holds a label, or anything about credentials.
// Kinds 1 to 3 are those of state format 1.
const (
	// recordOutputs is written by [outputWriter].
	recordOutputs byte = 4 + iota
	// recordGroup is a group without its rows, which follow in any number of recordRows.
	recordGroup
	recordRows
	// recordPassthroughs has for each a key, a value, the low halves of a member and a timestamp, and flags.
	recordPassthroughs
	// recordKnown is one filter of [newSources].
	recordKnown
	// recordAlone has the key and the fingerprint of each passthrough series that has lost labels.
	recordAlone
)

// recordBytes is the size at which a record that lists many things is ended.
const recordBytes = 256 << 10

// SaveOutputs emits the records that outlive a crash: which outputs are merged, up to when,
// which source has had the others to itself, and which series have been here.
func (a *Aggregator) SaveOutputs(emit func(data []byte)) {
	a.lock()
	keys, known := slices.Collect(maps.Keys(a.index.outputs)), a.newSources.records()
	a.unlock()
	for _, data := range known {
		emit(data)
	}
	var w outputWriter
	w.begin()
	a.inSteps(func() (work int) {
		if len(keys) == 0 {
			return 0
		}
		if o := a.index.outputs[keys[0]]; o != nil && o.merged {
			newest := o.floor
			for g := range o.all() {
				newest = max(newest, g.cursor)
			}
			w.add(keys[0], o, newest)
		}
		keys = keys[1:]
		return 1
	}, func() {
		if w.Len() > 0 {
			emit(w.Data())
			w = outputWriter{}
		}
	})
	a.saveAlone(emit)
}

// saveAlone begins at the end, since a compaction between its steps moves entries towards the start.
func (a *Aggregator) saveAlone(emit func(data []byte)) {
	var w record.Writer
	next := math.MaxInt
	a.inSteps(func() (work int) {
		if next = min(next, a.passthroughs.length) - 1; next < 0 {
			return 0
		}
		if p := a.passthroughs.at(next); p.is(lostLabels) {
			writeAlone(&w, p)
		}
		return 1
	}, func() {
		if w.Len() > 0 {
			emit(w.Data())
			w.Reset()
		}
	})
}

func writeAlone(w *record.Writer, p *passthrough) {
	if w.Len() == 0 {
		w.Byte(recordAlone)
	}
	w.Word(p.id())
	w.Number(uint64(p.fingerprint()))
}

// SaveTotals emits the records with which the next aggregator goes on exactly. They
// hold only if nothing is emitted after them, so it is for a clean stop, after Drain.
func (a *Aggregator) SaveTotals(emit func(data []byte)) {
	a.sweeping.Lock()
	defer a.sweeping.Unlock()
	a.lock()
	defer a.unlock()
	var w record.Writer
	flush := func(next byte) {
		if w.Len() > 1 {
			emit(w.Data())
		}
		w.Reset()
		w.Byte(next)
	}
	for _, g := range a.index.list {
		if !g.is(groupStarted) {
			continue
		}
		flush(recordGroup)
		writeGroup(&w, g)
		flush(recordRows)
		for i := range g.rows.list {
			writeRow(&w, g, &g.rows.list[i])
			if w.Len() > recordBytes {
				flush(recordRows)
			}
		}
	}
	flush(recordPassthroughs)
	for n := range a.passthroughs.length {
		if p := a.passthroughs.at(n); p.is(hasPassed) {
			w.Word(p.id())
			w.Float(p.lastValue())
			w.Word(uint64(p.fingerprint())<<32 | uint64(binary.LittleEndian.Uint32(p.time[:])))
			w.Byte(byte(p.flags & (1<<seenShift - 1)))
			if w.Len() > recordBytes {
				flush(recordPassthroughs)
			}
		}
	}
	flush(0)
}

func writeGroup(w *record.Writer, g *group) {
	w.Word(uint64(g.key.output))
	w.Word(g.key.replica)
	w.Word(uint64(g.cursor))
	w.Number(uint64(g.interval))
	w.Number(uint64(g.number))
	w.Number(uint64(len(g.columns.list)))
	for i := range g.columns.list {
		c, extra := &g.columns.list[i], cmp.Or(g.columns.list[i].extra, new(columnExtra))
		w.Word(c.part)
		w.Float(c.bound)
		w.Float(c.total)
		w.Float(c.owed)
		w.Byte(byte(c.kind))
		if c.shown {
			w.Byte(1)
		} else {
			w.Byte(0)
		}
		WriteHistogram(w, extra.total)
		WriteHistogram(w, extra.owed)
	}
}

// writeRow leaves out the scrapes that are not whole. The next whole one has their rises.
func writeRow(w *record.Writer, g *group, r *row) {
	if r.last == 0 {
		return
	}
	w.Word(r.member)
	w.Word(uint64(g.rows.at(r.last).timestamp))
	for _, n := range [...]int32{r.interval, r.idle, r.owed} {
		w.Number(uint64(n))
	}
	w.Byte(byte(r.flags & (rowEnded | rowUnnamed | rowDelta)))
	for _, v := range g.rows.valuesOf(r.last) {
		w.Float(v)
	}
	WriteHistogram(w, g.rows.nativeOf(r.last))
}

// WriteHistogram writes a native histogram as a text: remote write 1.0's message, or nothing for nil.
func WriteHistogram(w *record.Writer, h *histogram.FloatHistogram) {
	var message []byte
	if h != nil {
		wire := prompb.FromFloatHistogram(0, h)
		message, _ = wire.Marshal() // it has no field that can fail
	}
	w.Bytes(message)
}

// ReadHistogram reads what WriteHistogram wrote.
func ReadHistogram(r *record.Reader) *histogram.FloatHistogram {
	message := r.Bytes()
	if len(message) == 0 {
		return nil
	}
	var wire prompb.Histogram
	err := wire.Unmarshal(message)
	h := wire.ToFloatHistogram()
	if err == nil {
		err = h.Validate()
	}
	if err != nil {
		r.Fail(fmt.Errorf("a native histogram is invalid: %w", err))
		return nil
	}
	return h
}

// loader reads records into the tables.
type loader struct {
	*tables
	*record.Reader
	// group is that of the last recordGroup.
	group *group
}

// Load applies the records of the saves and of the journal, before the aggregator is used. It skips those that it can't read.
func (a *Aggregator) Load(records [][]byte) (skipped error) {
	a.lock()
	defer a.unlock()
	l := loader{tables: a.tables}
	for _, data := range records {
		l.Reader, a.router.knowsPast = record.NewReader(data), true
		switch kind := l.Byte(); kind {
		case recordOutputs:
			l.readOutputs()
		case recordGroup:
			l.readGroup()
		case recordRows:
			l.readRows()
		case recordPassthroughs:
			l.readPassthroughs()
		case recordAlone:
			l.readAlone()
		case recordKnown:
			l.newSources.read(l.Reader)
		default:
			l.readFormat1(kind)
		}
		if l.Err() != nil {
			skipped, l.group = errors.Join(skipped, fmt.Errorf("a merge record of %d bytes: %w", len(data), l.Err())), nil
		}
	}
	return skipped
}

func (l *loader) checkTime(timestamp int64) int64 {
	if timestamp < never || timestamp > -2*never {
		l.Fail(errors.New("a timestamp is out of range"))
	}
	return timestamp
}

func (l *loader) period() int32 { return int32(min(l.Number(), math.MaxInt32)) }

func (l *loader) noteMerged(key uint64, newest int64) *output {
	o := l.index.ensureOutput(key, &l.clock)
	o.merged, o.floor = true, max(o.floor, newest)
	return o
}

func (l *loader) readOutputs() {
	for newest := int64(0); l.More(); {
		key, step, firstValues, spelled, slowest := l.Word(), l.Number(), l.Byte(), spelling(l.Byte()), l.Byte()
		newest = l.checkTime(newest + (int64(step>>1) ^ -int64(step&1)))
		if l.Err() == nil {
			o := l.noteMerged(key, newest)
			o.firstValues, o.spelling, o.slowest = firstValues, spelled, slowest
		}
	}
}

// addGroup makes a group that waits for its sender, unless the record was at fault.
func (l *loader) addGroup(key groupKey, cursor int64, interval int32, list []column) *group {
	if len(list) == 0 || len(list) > maxColumns {
		l.Fail(fmt.Errorf("a group has %d series", len(list)))
	}
	if l.Err() != nil {
		return nil
	}
	l.noteMerged(key.output.Mixed(), never)
	g := l.index.add(key, &l.metrics.unlisted, groupLoaded|groupStarted, &l.clock)
	g.cursor, g.floor, g.bornAt, g.interval = cursor, never, never, interval
	g.columns.list, g.rows.columns = list, int32(len(list))
	return g
}

func (l *loader) readGroup() {
	key := groupKey{output: series.ID(l.Word()), replica: l.Word()}
	cursor, interval, number := l.checkTime(int64(l.Word())), l.period(), uint16(l.Number())
	list := make([]column, l.Count(4*8+4))
	for i := range list {
		list[i] = column{part: l.Word(), bound: l.Float(), total: l.Float(), owed: l.Float(), kind: series.PartKind(l.Byte()), shown: l.Byte() == 1}
		list[i].setNatives(ReadHistogram(l.Reader), ReadHistogram(l.Reader))
	}
	if l.group = l.addGroup(key, cursor, interval, list); l.group != nil {
		l.group.number = number
	}
}

func (c *column) setNatives(total, owed *histogram.FloatHistogram) {
	if total != nil {
		x := c.openExtra()
		x.total, x.owed, x.hasNatives, x.gaugeHint = total, owed, true, total.CounterResetHint == histogram.GaugeType
	}
}

func (l *loader) readRows() {
	g := l.group
	if g == nil {
		l.Fail(errors.New("it has rows, and follows no group"))
		return
	}
	for l.More() {
		member, timestamp := l.Word(), l.checkTime(int64(l.Word()))
		r := row{member: member, heard: l.clock.now, interval: l.period(), idle: l.period(), owed: l.period(), flags: rowFlags(l.Byte())}
		r.last = g.rows.newScrape(scrape{timestamp: timestamp})
		for i := range g.columns.list {
			g.rows.valuesOf(r.last)[i] = l.Float()
		}
		if h := ReadHistogram(l.Reader); l.Err() == nil {
			g.rows.setNative(r.last, h)
			g.rows.add(r)
		}
	}
	l.index.recharge(g)
}

func (l *loader) readPassthroughs() {
	for l.More() {
		key, v, halves, flags := l.Word(), l.Word(), l.Word(), passthroughFlags(l.Byte())
		l.addPassthrough(key, uint32(halves>>32), uint32(halves), v, flags)
	}
}

func (l *loader) readAlone() {
	for l.More() {
		key, fingerprint := l.Word(), l.Number()
		l.addPassthrough(key, uint32(fingerprint), 0, 0, lostLabels|hasEnded)
	}
}

// addPassthrough replaces an entry of which only the source is known.
func (l *loader) addPassthrough(key uint64, fingerprint, timestamp uint32, valueBits uint64, flags passthroughFlags) {
	if p := l.passthroughs.get(key | 1); l.Err() == nil && (p == nil || p.isFromBeforeACrash()) {
		if p == nil {
			p = l.passthroughs.add(key|1, fingerprint, &l.clock)
		}
		binary.LittleEndian.PutUint32(p.member[:], fingerprint)
		binary.LittleEndian.PutUint64(p.value[:], valueBits)
		binary.LittleEndian.PutUint32(p.time[:], timestamp)
		p.sender, p.flags = unknownSender, seenStamp(&l.clock)|flags&(1<<seenShift-1)
	}
}
