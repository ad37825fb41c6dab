package merge

import (
	"slices"

	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

const (
	// never is before any timestamp that is merged, and far from overflow.
	never = -1 << 54
	// maxColumns is far more than the buckets of a real histogram.
	maxColumns = 2048
	// Up to so many rows are searched without a map.
	fewRows = 16
	// groupBytes is about what a group costs at first.
	groupBytes = 1024
)

// group is one merged series, or all the parts of one merged histogram or summary.
type group struct {
	// lane is nil for a group that was loaded, until a sender takes it up.
	lane    *lane
	columns []*column
	rows    []row
	// pending holds the samples of the open slots. Each cell's are in order.
	pending []point
	// checkAt is the length of pending at which a slot is likely to close, and lastSlot that of the last one.
	checkAt, lastSlot int32
	// cursor is the newest timestamp that the storage has or may have.
	cursor int64
	// floor is the time up to which rises may have been counted before a crash.
	floor int64
	// interval is the scrape interval in milliseconds, or 0 while it is unknown.
	interval int32
	number   uint32
	// born and heard are beats.
	born, heard uint32
	// typed is the version of the rules and types that the columns follow.
	typed uint32
	// lineage is the same for replicas whose totals began alike. It is 0 for all that were loaded.
	lineage  uint32
	unsorted bool
	queued   bool // it is among groups.waiting
	started  bool // a slot has closed
	buckets  bool // a column is a bucket
	// returning says that the storage has an earlier merged series under these labels.
	returning bool
	// heir says that it may be an older group's sources under renewed credentials.
	heir bool
	// shared says that an untouched series had these labels first.
	shared bool
	mixed  mixture

	family  series.ID
	replica uint64
	// origin is the row whose own samples the storage has under these labels, or 0.
	origin uint64
	// after is the last batch that may hold one of those samples.
	after uint64
	saved *savedAs
	// expected is the number of parts that the origin has.
	expected int
	// next is a sibling: the same family in another replica, or with other credentials.
	next     *group
	rowIndex map[uint64]uint32
	bytes    int
}

// row is one source, or the parts of one source histogram.
type row struct {
	member uint64
	// newest is its newest timestamp, and slot that of the last slot that it entered.
	newest, slot int64
	interval     int32
	// born and heard are beats.
	born, heard uint32
	rule        ruleNumber
	flags       rowFlags
}

type rowFlags uint8

const (
	rowCounts  rowFlags = 1 << iota // its first values count
	rowBased                        // all of its parts have a value to rise from
	rowApplied                      // it has entered a slot
	rowEnded                        // its newest sample is a stale marker
	rowSteady                       // its interval predicts its next sample
)

func (r *row) is(flags rowFlags) bool { return r.flags&flags != 0 }

// column is one output series.
type column struct {
	cells []cell
	// total is the last value that was emitted, or is about to be.
	total  float64
	labels sharedLabels
	group  *group
	output series.ID
	extra  *columnExtra
	// labelBytes is what the labels may cost.
	labelBytes int32
	kind       series.PartKind
	as         policy.MergeAs
	// guessed says that as comes from the name alone.
	guessed     bool
	unmergeable bool
	// shown says that the storage has it, with no stale marker after.
	shown bool
	// rose says that it has had a rise since it was last emitted.
	rose bool
	// awaited says that it must go on from a sample that has yet to come.
	awaited bool
	// interrupted says that it is a bucket which some source has lacked.
	interrupted bool
	// suspect says that the upstream refused its last sample. It is guarded by Merger.flushing.
	suspect bool
}

// cell is one source series.
type cell struct {
	// newest is its newest timestamp, and value that of its last sample that entered a slot.
	newest      int64
	value       float64
	fingerprint uint32
	flags       cellFlags
}

type cellFlags uint8

const (
	cellTaken     cellFlags = 1 << iota // it has a fingerprint
	cellPresent                         // the row's scrapes have this part
	cellBased                           // it has a value
	cellEnded                           // the last that entered a slot was a stale marker
	cellCounts                          // its first value counts
	cellContinues                       // its next sample is the one that the column awaits
	cellNative                          // its value is in the column's natives
)

func (c *cell) is(flags cellFlags) bool { return c.flags&flags != 0 }

// point is a sample that waits for its slot to close.
type point struct {
	timestamp int64
	value     float64
	row       uint32
	column    uint16
	// arrived is a beat, cut short.
	arrived uint16
}

func (g *group) rowOf(member uint64) (uint32, bool) {
	if g.rowIndex != nil {
		n, found := g.rowIndex[member]
		return n, found
	}
	n := slices.IndexFunc(g.rows, func(r row) bool { return r.member == member })
	return uint32(n), n >= 0
}

func (g *group) addRow(member uint64, beat uint32) uint32 {
	n := uint32(len(g.rows))
	g.rows = appendSnugly(g.rows, row{member: member, newest: never, slot: never, born: beat, heard: beat})
	for _, c := range g.columns {
		c.cells = appendSnugly(c.cells, cell{newest: never})
	}
	if g.rowIndex != nil {
		g.rowIndex[member] = n
	} else {
		g.indexRows()
	}
	return n
}

// appendSnugly grows a slice by a quarter, where append would double the small ones that most groups have.
func appendSnugly[T any](s []T, item T) []T {
	if len(s) == cap(s) {
		s = withRoom(s, len(s)+len(s)/4+1)
	}
	return append(s, item)
}

// withRoom returns a copy with a capacity of n, and whatever the allocator rounds that up by.
func withRoom[T any](s []T, n int) []T { return append(slices.Grow([]T(nil), n), s...) }

func (g *group) indexRows() {
	g.rowIndex = nil
	if len(g.rows) > fewRows {
		g.rowIndex = make(map[uint64]uint32, len(g.rows))
		for n := range g.rows {
			g.rowIndex[g.rows[n].member] = uint32(n)
		}
	}
}

// columnOf returns -1 if the group lacks the output.
func (g *group) columnOf(output series.ID) int {
	return slices.IndexFunc(g.columns, func(c *column) bool { return c.output == output })
}

func (m *Merger) addColumn(g *group, output series.ID, ls series.Labels, kind series.PartKind) *column {
	labels, bytes := m.share(ls)
	c := &column{group: g, output: output, labels: labels, labelBytes: int32(bytes), kind: kind, cells: make([]cell, len(g.rows))}
	for n := range c.cells {
		c.cells[n].newest = never
	}
	g.columns = append(g.columns, c)
	g.buckets = g.buckets || kind == series.Bucket
	return c
}

const (
	// mapEntryBytes is what a map of small keys and values needs for each, on average.
	mapEntryBytes = 32
	columnBytes   = 96 + 8 + mapEntryBytes
)

func (g *group) size() int {
	n := sizeOf[group]() + mapEntryBytes*(1+len(g.rowIndex)) + cap(g.rows)*sizeOf[row]() + cap(g.pending)*sizeOf[point]()
	for _, c := range g.columns {
		n += columnBytes + int(c.labelBytes) + cap(c.cells)*sizeOf[cell]() + c.extra.size()
	}
	return n
}

func (m *Merger) recharge(g *group) { m.memory.set(&g.bytes, g.size()) }
