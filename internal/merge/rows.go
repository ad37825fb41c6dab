package merge

import (
	"math"
	"slices"

	"github.com/prometheus/prometheus/model/histogram"
)

// row is one source, or all the parts of one source histogram.
type row struct {
	member uint64
	// address is that of its target, while it may be new.
	address uint64
	// last is the scrape that was last added to the columns. Those from first to tail wait, in order.
	last, first, tail scrapeID
	heard             instant
	// interval is its scrape interval, or 0 while that is unknown.
	interval int32
	// idle is how far the group's time has moved since last was added.
	idle int32
	// owed is the time over which its late rises are still to be spread.
	owed  int32
	rule  ruleNumber
	flags rowFlags
	// leap is the gap before its newest scrape, in intervals, or math.MaxUint8 if that is longer or unknown.
	leap uint8
}

type rowFlags uint8

// Their values are stored.
const (
	rowEnded     rowFlags = 1 << iota // its last scrape was stale markers
	rowUnnamed                        // it was a passthrough series, and member has only the low half so far
	rowDelta                          // its samples are rises
	rowNew                            // its first values count
	rowMaybeNew                       // they count if they are as small as first values have been
	rowLeft                           // it has gone on under other labels, where its rises count
	rowContinued                      // the storage has its own values, so the group goes on from its next scrape
	rowBehind                         // its last sample was older than those before
)

func (r *row) is(flags rowFlags) bool { return r.flags&flags != 0 }

// scrape is one row's values at one time.
type scrape struct {
	timestamp int64
	arrived   instant
	next      scrapeID
}

// scrapeID is 1 plus a place in [rows.scrapes], or 0 for none.
type scrapeID int32

// absentBits is the NaN that marks a part which a scrape lacks.
const absentBits = 0x7ff00000_0000ab5e

var absent = math.Float64frombits(absentBits)

func isAbsent(v float64) bool { return math.Float64bits(v) == absentBits }

// rows holds a group's sources and their scrapes, in a few flat slices that cost the collector nothing.
type rows struct {
	list []row
	// index is nil while there are few rows. next is the row that is likely to be asked for next.
	index hashIndex
	next  int32
	// hasUnnamed is true if the first row may be a [rowUnnamed].
	hasUnnamed bool

	scrapes []scrape
	// values has one for each column of each scrape, and natives, if it is not nil, one for each scrape.
	values      []float64
	natives     []*histogram.FloatHistogram
	nativeBytes int
	columns     int32
	free        scrapeID
	// pending counts the scrapes that wait.
	pending int32
}

const (
	fewRows          = 16
	rowBytes         = 48
	indexBytesPerRow = 10
	scrapeBytes      = 16
	mapEntryBytes    = 32
	histogramBytes   = 64
)

func (t *rows) size() int {
	return cap(t.list)*rowBytes + 4*len(t.index) + cap(t.scrapes)*scrapeBytes + 8*(cap(t.values)+cap(t.natives)) + t.nativeBytes
}

// growth is what one more row may cost.
func (t *rows) growth() int {
	each := rowBytes + indexBytesPerRow + 2*(scrapeBytes+8*int(t.columns))
	if len(t.list) == cap(t.list) {
		return each * (1 + spare(len(t.list)))
	}
	return each
}

// find returns the row of a source, or nil. It is valid until the next add.
func (t *rows) find(member uint64) *row {
	n, found := int(t.next), true
	switch {
	case n < len(t.list) && t.list[n].member == member:
	case n > 0 && n <= len(t.list) && t.list[n-1].member == member:
		n--
	case t.index != nil:
		n, found = t.index.find(member, len(t.index), func(n int) uint64 { return t.list[n].member })
	default:
		n = slices.IndexFunc(t.list, func(r row) bool { return r.member == member })
		found = n >= 0
	}
	if found {
		t.next = int32(n + 1)
		return &t.list[n]
	}
	if t.hasUnnamed && t.list[0].is(rowUnnamed) && uint32(t.list[0].member) == uint32(member) {
		t.list[0].member, t.list[0].flags = member, t.list[0].flags&^rowUnnamed
		t.reindex()
		return &t.list[0]
	}
	return nil
}

func (t *rows) add(r row) *row {
	t.list, t.hasUnnamed = append(grown(t.list, 1), r), t.hasUnnamed || r.is(rowUnnamed)
	t.next = int32(len(t.list))
	if placesFor(len(t.list)) <= len(t.index) {
		t.index.add(r.member, len(t.index), len(t.list)-1)
	} else {
		t.reindex()
	}
	return &t.list[len(t.list)-1]
}

// spare is how much room a slice gets beyond its length. append would double the small
// slices that most groups have. A long one is likely to grow on, and would be copied too often.
func spare(length int) int {
	if length <= fewRows {
		return length / 4
	}
	return length / 2
}

// grown makes room for n more.
func grown[T any](s []T, n int) []T {
	if len(s)+n <= cap(s) {
		return s
	}
	return append(slices.Grow([]T(nil), len(s)+spare(len(s)/n)*n+n), s...)
}

func (t *rows) reindex() {
	if t.index = nil; len(t.list) > fewRows {
		t.index = make(hashIndex, placesFor(2*len(t.list)))
		for n := range t.list {
			t.index.add(t.list[n].member, len(t.index), n)
		}
	}
}

func (t *rows) at(id scrapeID) *scrape { return &t.scrapes[id-1] }

func (t *rows) valuesOf(id scrapeID) []float64 {
	return t.values[int(id-1)*int(t.columns) : int(id)*int(t.columns)]
}

func (t *rows) nativeOf(id scrapeID) *histogram.FloatHistogram {
	if id == 0 || int(id) > len(t.natives) {
		return nil
	}
	return t.natives[id-1]
}

func (t *rows) setNative(id scrapeID, h *histogram.FloatHistogram) {
	if old := t.nativeOf(id); old != nil {
		t.nativeBytes -= old.Size() + histogramBytes
		t.natives[id-1] = nil
	}
	if h != nil {
		t.natives = append(t.natives, make([]*histogram.FloatHistogram, max(int(id)-len(t.natives), 0))...)
		t.natives[id-1] = h
		t.nativeBytes += h.Size() + histogramBytes
	}
}

// newest returns the timestamp of a row's newest scrape.
func (t *rows) newest(r *row) int64 {
	if id := r.newest(); id != 0 {
		return t.at(id).timestamp
	}
	return never
}

func (r *row) newest() scrapeID {
	if r.tail != 0 {
		return r.tail
	}
	return r.last
}

// newScrape returns one that has no values, and is in no row.
func (t *rows) newScrape(s scrape) scrapeID {
	id := t.free
	if id != 0 {
		t.free, *t.at(id) = t.at(id).next, s
	} else {
		t.scrapes = append(grown(t.scrapes, 1), s)
		t.values = grown(t.values, int(t.columns))[:len(t.values)+int(t.columns)]
		id = scrapeID(len(t.scrapes))
	}
	for i, values := 0, t.valuesOf(id); i < len(values); i++ {
		values[i] = absent
	}
	return id
}

func (t *rows) freeScrape(id scrapeID) {
	if id != 0 {
		t.setNative(id, nil)
		t.at(id).next, t.free = t.free, id
	}
}

// scrapeAt finds or makes a row's waiting scrape of a time, and also returns the one before
// it. It returns 0 for a time that has been added to the columns already.
func (t *rows) scrapeAt(r *row, timestamp int64, now instant) (id, before scrapeID) {
	before, link := r.last, &r.first
	if r.tail != 0 && t.at(r.tail).timestamp < timestamp {
		before, link = r.tail, &t.at(r.tail).next
	} else if r.last != 0 && t.at(r.last).timestamp >= timestamp {
		return 0, 0
	}
	for *link != 0 && t.at(*link).timestamp < timestamp {
		before, link = *link, &t.at(*link).next
	}
	next := *link
	if next != 0 && t.at(next).timestamp == timestamp {
		return next, before
	}
	// This may move the scrapes, and link with them.
	id = t.newScrape(scrape{timestamp, now, next})
	if before == r.last {
		r.first = id
	} else {
		t.at(before).next = id
	}
	t.pending++
	if next == 0 {
		r.tail = id
	}
	return id, before
}

// advance makes a waiting scrape the row's last, and drops those before it.
func (t *rows) advance(r *row, id scrapeID) {
	for t.pending--; r.first != id; t.pending-- {
		skipped := r.first
		r.first = t.at(skipped).next
		t.freeScrape(skipped)
	}
	t.freeScrape(r.last)
	if r.last, r.first = id, t.at(id).next; r.first == 0 {
		r.tail = 0
	}
}

// isWaiting reports whether a row has a waiting scrape of a time.
func (t *rows) isWaiting(r *row, timestamp int64) bool {
	id := r.first
	for id != 0 && t.at(id).timestamp < timestamp {
		id = t.at(id).next
	}
	return id != 0 && t.at(id).timestamp == timestamp
}

// turnBack undoes a jump of a row's clock. The scrapes that wait from after a time are dropped,
// since the next has their rises, and one that was added is taken as of a moment before.
func (t *rows) turnBack(r *row, to int64, c *clock) {
	if first := r.first; r.last == 0 && t.columns == 1 {
		// A gauge has no value before this one.
		t.at(first).timestamp = min(t.at(first).timestamp, to-max(c.since(t.at(first).arrived), 1))
	}
	r.tail, r.leap, r.flags = 0, 1, r.flags&^rowBehind
	for link := &r.first; *link != 0; {
		if id := *link; t.at(id).timestamp <= to {
			r.tail, link = id, &t.at(id).next
		} else {
			*link = t.at(id).next
			t.freeScrape(id)
			t.pending--
		}
	}
	if r.last != 0 && t.at(r.last).timestamp >= to {
		t.at(r.last).timestamp = to - max(int64(r.interval), 1)
	}
}

func (t *rows) insertColumn(at int) {
	old, width := t.values, int(t.columns)
	t.columns++
	t.values = make([]float64, 0, cap(t.scrapes)*int(t.columns))
	for n := range t.scrapes {
		values := old[n*width : (n+1)*width]
		t.values = append(append(append(t.values, values[:at]...), absent), values[at:]...)
	}
}

// compact removes the rows that expire says to, and gives back the room that a backlog or a flood took.
func (t *rows) compact(expire func(*row) bool) {
	kept := t.list[:0]
	for i := range t.list {
		if r := &t.list[i]; r.first != 0 || !expire(r) {
			kept = append(kept, *r)
		} else {
			t.freeScrape(r.last)
		}
	}
	if len(kept) < len(t.list) {
		t.list, t.hasUnnamed = slices.Clone(kept), t.hasUnnamed && len(kept) > 0
		t.reindex()
	}
	if used := len(t.list) + int(t.pending); len(t.scrapes) <= 4*used {
		return
	}
	old := *t
	t.scrapes, t.values, t.natives, t.nativeBytes, t.free = nil, nil, nil, 0, 0
	move := func(from scrapeID) scrapeID {
		id := t.newScrape(scrape{old.at(from).timestamp, old.at(from).arrived, 0})
		copy(t.valuesOf(id), old.valuesOf(from))
		t.setNative(id, old.nativeOf(from))
		return id
	}
	for i := range t.list {
		r := &t.list[i]
		if r.last != 0 {
			r.last = move(r.last)
		}
		from := r.first
		for r.first, r.tail = 0, 0; from != 0; from = old.at(from).next {
			id := move(from)
			if r.tail == 0 {
				r.first = id
			} else {
				t.at(r.tail).next = id
			}
			r.tail = id
		}
	}
}

// hasEnded reports whether a row's newest scrape is a stale marker.
func (t *rows) hasEnded(r *row) bool {
	return r.first == 0 && r.is(rowEnded) || r.tail != 0 && isStale(t.valuesOf(r.tail)[0])
}

// hasValues reports whether a row has any to rise from.
func (t *rows) hasValues(r *row) bool {
	return r.last != 0 && slices.ContainsFunc(t.valuesOf(r.last), func(v float64) bool { return !isAbsent(v) })
}

func (t *rows) hasPart(r *row, column int) bool {
	return r.last != 0 && !isAbsent(t.valuesOf(r.last)[column]) || r.first != 0 && !isAbsent(t.valuesOf(r.first)[column])
}

// isDelta goes by the last row, since the first may be one that is only waited for.
func (t *rows) isDelta() bool {
	return len(t.list) > 0 && t.list[len(t.list)-1].is(rowDelta)
}

// lacksPartOf reports whether a scrape lacks a part that another has.
func (t *rows) lacksPartOf(id, other scrapeID) bool {
	values := t.valuesOf(id)
	for i, v := range t.valuesOf(other) {
		if isAbsent(values[i]) && !isAbsent(v) {
			return true
		}
	}
	return false
}
