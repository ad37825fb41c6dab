package merge

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/series"
)

const (
	savedRowBytes  = 4*8 + 1
	savedCellBytes = 3*8 + 1 + 1
	// maxSavedCells keeps a record under about 16 MiB. The other sources of a larger group lose one rise.
	maxSavedCells = 1 << 18
)

// appendGroup writes the words family, replica, cursor, interval and origin, and then
//
//	a count of rows:    the words member, newest, slot and interval, and a byte of flags
//	a count of columns: a count of labels, each two texts; the word total; a byte, 1 if shown; a histogram;
//	                    and for each row the words newest, value and fingerprint, a byte of flags, and a histogram
//
// A histogram is a text: empty, or remote write 1.0's message.
func appendGroup(record []byte, g *group) []byte {
	record = appendWords(record, uint64(g.family), g.replica, uint64(g.cursor), uint64(g.interval), g.origin)
	rows := g.rowsToSave()
	record = binary.AppendUvarint(record, uint64(len(rows)))
	for _, n := range rows {
		r := &g.rows[n]
		record = appendWords(record, r.member, uint64(r.newest), uint64(r.slot), uint64(r.interval))
		record = append(record, byte(r.flags))
	}
	record = binary.AppendUvarint(record, uint64(len(g.columns)))
	for _, c := range g.columns {
		record = append(binary.AppendUvarint(record, uint64(len(c.labels))), pack(c.labels.unpack(nil))...)
		record = append(appendWords(record, math.Float64bits(c.total)), 0)
		if c.shown {
			record[len(record)-1] = 1
		}
		ns := c.natives()
		if ns == nil {
			ns = &natives{}
		}
		record = appendHistogram(record, ns.total)
		for _, n := range rows {
			at := &c.cells[n]
			record = appendWords(record, uint64(at.newest), math.Float64bits(at.value), uint64(at.fingerprint))
			record = appendHistogram(append(record, byte(at.flags)), ns.last[g.rows[n].member])
		}
	}
	return record
}

// rowsToSave prefers the sources with the newest samples.
func (g *group) rowsToSave() []int {
	rows := make([]int, len(g.rows))
	for n := range rows {
		rows[n] = n
	}
	if most := maxSavedCells / len(g.columns); len(rows) > most {
		slices.SortFunc(rows, func(a, b int) int { return cmp.Compare(g.rows[b].newest, g.rows[a].newest) })
		return rows[:most]
	}
	return rows
}

func appendHistogram(record []byte, h *histogram.FloatHistogram) []byte {
	var message []byte
	if h != nil {
		wire := prompb.FromFloatHistogram(0, h)
		message, _ = wire.Marshal() // It has no field that can fail.
	}
	return appendText(record, string(message))
}

func (r *reader) histogram() *histogram.FloatHistogram {
	message := r.take(r.count(1))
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
		r.fail(fmt.Errorf("a native histogram is invalid: %w", err))
		return nil
	}
	return h
}

func (r *reader) interval() int32 {
	millis := r.word()
	if millis > math.MaxInt32 {
		r.fail(errors.New("a scrape interval is out of range"))
	}
	return int32(millis)
}

// loadGroup makes a group without a lane, which an heir may take up.
func (m *Merger) loadGroup(r *reader, saved savedAs) {
	beat := m.clock.beat
	g := &group{
		family: series.ID(r.word()), replica: r.word(), cursor: r.time(), interval: r.interval(), origin: r.word(),
		floor: never, born: beat, heard: beat, started: true, saved: &saved,
	}
	for range r.count(savedRowBytes) {
		at := &g.rows[g.addRow(r.word(), beat)]
		at.newest, at.slot, at.interval, at.flags = r.time(), r.time(), r.interval(), rowFlags(r.byte())&^rowCounts
	}
	columns := r.count(max(len(g.rows)*savedCellBytes, 1))
	if columns == 0 || columns > 2*maxColumns {
		r.fail(fmt.Errorf("a group has %d series", columns))
	}
	for ; columns > 0 && r.err == nil; columns-- {
		m.loadColumn(r, g)
	}
	if r.more() {
		r.fail(errors.New("bytes follow the group"))
	}
	isTwin := func(other *group) bool { return other.saved != nil && *other.saved == saved }
	if r.err != nil || slices.ContainsFunc(slices.Collect(m.groups.siblings(g.family)), isTwin) {
		return
	}
	m.groups.add(g)
	m.recharge(g)
	m.past.remember(formerKey(g.family), m.clock.tick, &m.memory)
	m.past.restored = true
}

func (m *Merger) loadColumn(r *reader, g *group) {
	var ls series.Labels
	for range r.count(2) {
		ls = append(ls, series.Label{Name: r.text(), Value: r.text()})
	}
	c := m.addColumn(g, m.hasher.ID(ls), ls, series.PartOf(ls).Kind)
	c.total, c.shown = r.float(), r.byte() == 1
	if total := r.histogram(); total != nil {
		c.openNatives().total = total
		c.natives().gauge = total.CounterResetHint == histogram.GaugeType
	}
	for n := range c.cells {
		c.cells[n] = cell{r.time(), r.float(), uint32(r.word()), cellFlags(r.byte()) &^ (cellCounts | cellContinues)}
		if last := r.histogram(); last != nil {
			c.openNatives().setLast(g.rows[n].member, last)
		}
	}
}
