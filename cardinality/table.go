package cardinality

import (
	"encoding/binary"
	"iter"
	"math/bits"
	"unsafe"

	"github.com/cardguard/cardguard/series"
)

const (
	// MaxLabels is how many label names are tracked for one metric.
	MaxLabels = 128
	// MaxAge is the age, in ticks, from which a series is simply old.
	MaxAge = 10 * TicksPerWindow

	maxNameLength = 1024
	maxLevel      = 24
)

// row is what a table knows of a series besides its labels. Times wrap around,
// which is harmless since every slice moves those of old rows forward.
type row struct {
	born uint16 // the tick of its first sample
	seen uint8  // the slice of its last sample
	// level says that the row stands for 2^level series.
	level uint8
}

func (r row) age(tick uint64) int { return min(int(uint16(tick)-r.born), MaxAge) }

func (r row) silentSlices(tick uint64) int { return int(uint8(tick/TicksPerSlice) - r.seen) }

// hasReturned is true if the series came in a later slice than its first.
func (r row) hasReturned(tick uint64) bool {
	return r.age(tick) > int(tick%TicksPerSlice)+TicksPerSlice*r.silentSlices(tick)
}

func (r row) weight() int { return 1 << r.level }

// table holds series of one metric, by the lower half of their ids, in about 20 bytes
// each. It is made for adding a row quickly; readers have [table.columns] built.
type table struct {
	ids  keySet
	rows []row
	// unindexed is how many of the newest rows ids can't find yet. They may repeat a series.
	unindexed int
	// hadRepeats is true if some did in this slice. Removing them takes a copy of the table.
	hadRepeats bool
	// log has the label values of the rows, by their numbers, as varints. Most are those of the row before, so a
	// row is a mask of those that differ, and these. The mask's lowest bit says that a new count of labels comes first.
	log []byte
	// lastRow has the values of the newest row.
	lastRow []cell
	valueSet
}

// The labels beyond maskedLabels are always written.
const maskedLabels = 63

// cell is one label of a row. Its term is 0 unless the value is known to have its text.
type cell struct {
	term   uint32
	number uint16
}

// add appends a series, and reports whether all its labels had room.
func (t *table) add(id uint32, r row, labels *labelList, pool *textPool, withText int) (whole bool) {
	if t.names == nil {
		room := min(len(labels.terms), MaxLabels)
		t.names, t.texts = withRoom(t.names, room), withRoom(t.texts, room)
		t.reserve(room)
	}
	before, count, changed := len(t.lastRow), 0, uint64(0)
	for i, term := range labels.terms {
		if count < before && t.lastRow[count].term == termOf(term) && !labels.isHidden(i) {
			count++
		} else if c, ok := t.cellFor(labels, i, pool, withText); ok && count < MaxLabels {
			changed |= t.setCell(count, c)
			count++
		}
	}
	t.endRow(id, r, before, count, changed)
	return count == len(labels.terms)
}

// cellFor numbers a label's value, unless there is no room for it. Past the table's first
// withText values, few keep their text before their second row.
func (t *table) cellFor(labels *labelList, i int, pool *textPool, withText int) (c cell, ok bool) {
	const examplesOneIn = 16
	term := termOf(labels.terms[i])
	number := t.terms.find(term)
	if number >= 0 && t.values[number].text != 0 && !labels.isHidden(i) {
		return cell{term, uint16(number)}, true
	}
	l, wantsText := labels.get(i), true
	if number < 0 {
		if number = t.valueSet.add(term, labelName{name: l.Name}, pool); number < 0 {
			return cell{}, false
		}
		t.names[t.values[number].name].unranked++
		wantsText = number < withText || term%examplesOneIn == 0 || l.Name == series.NameLabel
	}
	if wantsText || l.Value == "" {
		t.valueSet.describe(number, l.Value, pool)
	}
	if !wantsText || l.Value == "" {
		term = 0
	}
	return cell{term, uint16(number)}, true
}

// prefetchForAdd reads the start or the end of each slice that add needs.
func (t *table) prefetchForAdd() (unused uint32) {
	if len(t.rows) == 0 || len(t.values) == 0 || len(t.lastRow) == 0 {
		return 0
	}
	if len(t.terms.slots) > 0 {
		unused = uint32(t.terms.slots[0])
	}
	return unused + t.ids.keys[len(t.rows)-1] + uint32(t.rows[len(t.rows)-1].born) + uint32(t.log[len(t.log)-1]) +
		t.lastRow[0].term + t.terms.keys[0] + uint32(t.values[0].text)
}

func (t *table) addRow(id uint32, r row, cells []cell) {
	before, changed := len(t.lastRow), uint64(0)
	for at, c := range cells {
		changed |= t.setCell(at, c)
	}
	t.endRow(id, r, before, len(cells), changed)
}

// setCell writes a row over the last, label by label. It returns the label's bit if its value differs.
func (t *table) setCell(at int, c cell) (changed uint64) {
	if at == len(t.lastRow) {
		t.lastRow = append(t.lastRow, cell{number: ^c.number})
	}
	if t.lastRow[at].number != c.number && at < maskedLabels {
		changed = 1 << at
	}
	t.lastRow[at] = c
	return changed
}

// endRow appends the row whose labels have been set, of which the one before had so many.
func (t *table) endRow(id uint32, r row, before, count int, changed uint64) {
	if len(t.rows) == cap(t.rows) || len(t.ids.keys) == cap(t.ids.keys) || cap(t.log)-len(t.log) < 4+count {
		t.ids.keys, t.rows, t.log = withRoom(t.ids.keys, 1), withRoom(t.rows, 1), withRoom(t.log, 4+count)
	}
	t.ids.keys = append(t.ids.keys, id)
	t.rows = append(t.rows, r)
	t.lastRow = t.lastRow[:count]
	t.unindexed++
	log := t.log
	if count == before {
		log = binary.AppendUvarint(log, changed<<1)
	} else {
		log = binary.AppendUvarint(binary.AppendUvarint(log, changed<<1|1), uint64(count))
	}
	for ; changed != 0; changed &= changed - 1 {
		log = binary.AppendUvarint(log, uint64(t.lastRow[bits.TrailingZeros64(changed)].number))
	}
	for at := maskedLabels; at < count; at++ {
		log = binary.AppendUvarint(log, uint64(t.lastRow[at].number))
	}
	t.log = log
}

// indexNewRows must come before they are read, and removes those that repeat a series. Entering many ids at once takes a fraction of the time.
func (t *table) indexNewRows() {
	if t.unindexed == 0 {
		return
	}
	repeats := false
	t.ids.placeDistinct(len(t.rows)-t.unindexed, func(number, first int) {
		kept, again := &t.rows[first], &t.rows[number]
		kept.seen, kept.level = again.seen, min(kept.level, again.level)
		again.level, repeats = dropped, true
	})
	if t.unindexed = 0; repeats {
		t.keep(func(r row) bool { return r.level != dropped })
		t.hadRepeats = true
	}
}

// numbers yields each row with the numbers of its values, which are valid until the next.
func (t *table) numbers() iter.Seq2[int, []uint16] {
	return func(yield func(int, []uint16) bool) {
		var numbers [MaxLabels]uint16
		log, count := t.log, 0
		next := func() uint64 {
			n, size := binary.Uvarint(log)
			log = log[size:]
			return n
		}
		for row := range t.rows {
			mask := next()
			if mask&1 != 0 {
				count = int(next())
			}
			for mask >>= 1; mask != 0; mask &= mask - 1 {
				numbers[bits.TrailingZeros64(mask)] = uint16(next())
			}
			for i := maskedLabels; i < count; i++ {
				numbers[i] = uint16(next())
			}
			if !yield(row, numbers[:count]) {
				return
			}
		}
	}
}

// describe restores the text of a known series' values, apart from those that it shares with the one described before.
func (t *table) describe(labels *labelList, before []uint64, pool *textPool) {
	for i, term := range labels.terms {
		if i < len(before) && before[i] == term {
			continue
		}
		if number := t.terms.find(termOf(term)); number >= 0 {
			t.valueSet.describe(number, labels.get(i).Value, pool)
		}
	}
}

func (t *table) forgetText() {
	t.valueSet.forgetText()
	for i := range t.lastRow {
		t.lastRow[i].term = 0
	}
}

// copyRows appends those rows of another table that pass a test, and that this one lacks.
func (t *table) copyRows(from *table, test func(row int) bool) (whole bool) {
	whole = true
	renumbered := make([]uint16, len(from.values)) // plus one
	var cells []cell
	for row, theirs := range from.numbers() {
		if !test(row) {
			continue
		}
		cells = cells[:0]
		for _, old := range theirs {
			if renumbered[old] == 0 {
				renumbered[old] = uint16(t.copyValue(&from.valueSet, int(old)) + 1)
			}
			if whole = whole && renumbered[old] > 0; renumbered[old] > 0 {
				cells = append(cells, cell{number: renumbered[old] - 1})
			}
		}
		t.addRow(from.ids.keys[row], from.rows[row], cells)
	}
	t.indexNewRows()
	return whole
}

// keep drops the rows that fail a test, with the values and labels that only they had.
func (t *table) keep(test func(row) bool) {
	kept := 0
	for _, r := range t.rows {
		if test(r) {
			kept++
		}
	}
	if kept < len(t.rows) {
		old := *t
		*t = table{rows: make([]row, 0, kept), log: make([]byte, 0, len(old.log)*kept/len(old.rows))}
		t.ids.reserve(kept)
		t.reserve(len(old.values) * kept / len(old.rows))
		t.copyRows(&old, func(i int) bool { return test(old.rows[i]) })
	}
}

// trim gives back the room that the table was left to grow in.
func (t *table) trim() {
	t.ids.keys, t.rows, t.log = trimmed(t.ids.keys), trimmed(t.rows), trimmed(t.log)
}

// weight returns the series that the rows which pass a test stand for.
func (t *table) weight(test func(row) bool) (series int) {
	for _, r := range t.rows {
		if test(r) {
			series += r.weight()
		}
	}
	return series
}

func (t *table) bytes() int {
	return t.ids.bytes() + cap(t.rows)*int(unsafe.Sizeof(row{})) + cap(t.log) + 8*cap(t.lastRow) + t.valueSet.bytes()
}
