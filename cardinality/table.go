package cardinality

import (
	"slices"
	"sort"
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

// termOf returns the half of a label's term that is counted. It is never 0, which stands for none.
// Within this package every label has its term, and one whose value is hidden has an empty Value.
func termOf(l *series.Label) uint32 { return max(uint32(l.Term), 1) }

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

// table holds series of one metric, by the lower half of their ids, in about 20
// bytes each and with no pointer for any of them.
type table struct {
	ids     keySet
	rows    []row
	columns []column // in order of name
}

// find returns where a column is or belongs, looking first at position from.
func (t *table) find(name string, from int) (at int, found bool) {
	if from < len(t.columns) && t.columns[from].name == name {
		return from, true
	}
	at = sort.Search(len(t.columns), func(i int) bool { return t.columns[i].name >= name })
	return at, at < len(t.columns) && t.columns[at].name == name
}

// column finds or adds a column. It returns -1 if there is no room for it.
func (t *table) column(name string, from int) int {
	i, found := t.find(name, from)
	if !found {
		if len(t.columns) >= MaxLabels || len(name) > maxNameLength {
			return -1
		}
		t.columns = slices.Insert(withRoom(t.columns, 1), i, column{name: sharedCopy(name)})
	}
	return i
}

// add appends a series that the table lacks, and reports whether all its labels had room.
func (t *table) add(id uint32, r row, labels series.Labels) (whole bool) {
	t.rows = append(withRoom(t.rows, 1), r)
	n := t.ids.add(id)
	if t.columns == nil {
		t.columns = make([]column, 0, min(len(labels), MaxLabels))
	}
	whole = true
	at := -1
	for i := range labels {
		l := &labels[i]
		// A term depends on the name, so an equal one saves comparing names.
		if at++; at == len(t.columns) || t.columns[at].lastTerm != termOf(l) {
			if at = t.column(l.Name, at); at < 0 {
				whole = false
				continue
			}
		}
		c := &t.columns[at]
		c.put(n, c.codeOf(termOf(l), l.Value))
	}
	return whole
}

// describe restores the text of a known series' values.
func (t *table) describe(labels series.Labels) {
	next := 0
	for i := range labels {
		l := &labels[i]
		if next < len(t.columns) && t.columns[next].isLast(termOf(l), l.Value) {
			next++
		} else if at, found := t.find(l.Name, next); found {
			c := &t.columns[at]
			if code := c.find(termOf(l)); code > 0 {
				c.offerText(code, l.Value)
			}
			next = at + 1
		}
	}
}

// copyRows appends rows of another table, which this one lacks.
func (t *table) copyRows(from *table, rows []int) (whole bool) {
	first := len(t.rows)
	t.rows, t.ids.keys = withRoom(t.rows, len(rows)), withRoom(t.ids.keys, len(rows))
	for _, i := range rows {
		t.rows, t.ids.keys = append(t.rows, from.rows[i]), append(t.ids.keys, from.ids.keys[i])
	}
	if len(rows) > 0 {
		t.ids.index()
	}
	whole = true
	for i := range from.columns {
		source := &from.columns[i]
		if !slices.ContainsFunc(rows, func(row int) bool { return source.code(row) != 0 }) {
			continue
		}
		if at := t.column(source.name, i); at >= 0 {
			t.columns[at].copyCodes(source, rows, first)
		} else {
			whole = false
		}
	}
	return whole
}

func (c *column) copyCodes(from *column, rows []int, first int) {
	c.hidden, c.unranked = c.hidden || from.hidden, c.unranked+from.unranked
	recoded := make([]uint16, from.values()+1)
	for n, row := range rows {
		code := from.code(row)
		if code == 0 {
			continue
		}
		if recoded[code] == 0 {
			recoded[code] = uint16(c.intern(from.term(code)))
			c.keepText(int(recoded[code]), from.textOf(code))
		}
		c.put(first+n, int(recoded[code]))
	}
}

// keep drops the rows that fail a test, with the values and labels that only they
// had. It reports whether there were any.
func (t *table) keep(test func(row) bool) (shrank bool) {
	if !slices.ContainsFunc(t.rows, func(r row) bool { return !test(r) }) {
		return false
	}
	kept := make([]int, 0, len(t.rows))
	for i, r := range t.rows {
		if test(r) {
			kept = append(kept, i)
		}
	}
	old := *t
	*t = table{}
	t.copyRows(&old, kept)
	return true
}

// labelsOf appends the labels of a row to dst.
func (t *table) labelsOf(dst series.Labels, row int) series.Labels {
	for i := range t.columns {
		c := &t.columns[i]
		if code := c.code(row); code != 0 {
			dst = append(dst, series.Label{Name: c.name, Value: c.textOf(code), Term: uint64(c.term(code))})
		}
	}
	return dst
}

// lacksHeavyText is true if a value that was too light to keep its text has become heavy.
func (t *table) lacksHeavyText() bool {
	for i := range t.columns {
		if c := &t.columns[i]; !c.hidden && c.lacksText() {
			for code, g := range t.tally(c, 0)[1:] {
				if isHeavy(g.rows, len(t.rows)) && c.textOf(code+1) == "" {
					return true
				}
			}
		}
	}
	return false
}

func (t *table) mostValues() (most int) {
	for i := range t.columns {
		most = max(most, t.columns[i].values())
	}
	return most
}

func (t *table) bytes() int {
	bytes := t.ids.bytes() + cap(t.rows)*int(unsafe.Sizeof(row{})) + cap(t.columns)*int(unsafe.Sizeof(column{}))
	for i := range t.columns {
		bytes += t.columns[i].bytes()
	}
	return bytes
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
	w.ints(len(t.columns))
	for i := range t.columns {
		t.columns[i].write(w)
	}
}

func readTable(r *reader) table {
	t := table{ids: keySet{keys: r.uint32s()}}
	size := len(t.ids.keys)
	if !r.check(size <= maxExactRows) {
		return table{}
	}
	t.ids.index()
	t.rows = make([]row, 0, size)
	for len(t.rows) < size && r.Err() == nil {
		run := r.int(size - len(t.rows))
		next := row{born: uint16(r.int(0xffff)), seen: uint8(r.int(0xff)), level: uint8(r.int(maxLevel))}
		for range run {
			t.rows = append(t.rows, next)
		}
	}
	t.columns = make([]column, r.int(MaxLabels))
	for i := range t.columns {
		t.columns[i] = readColumn(r, size)
		r.check(i == 0 || t.columns[i-1].name < t.columns[i].name)
	}
	return t
}
