package merge

import (
	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/series"
)

// index finds a source without reading its labels. An expired record counts as absent,
// so records are freed by their age alone, whatever refers to them.
type index struct {
	// tables is nil until the first source comes.
	*tables
	lones slab[lone]
	links slab[link]
	bytes int
}

type tables struct {
	// sources leads to each link, and to the lones that [index.predict] has missed.
	// outputs leads to the lone that has claimed a series or a family.
	sources, outputs idtable.Table
}

// ref is the number of a lone or a link, as the tables hold it. Zero is neither.
type ref uint32

func loneRef(n uint32) ref { return ref(n<<1) + 2 }
func linkRef(n uint32) ref { return ref(n<<1) + 3 }

func (r ref) isLink() bool   { return r&1 == 1 }
func (r ref) number() uint32 { return uint32(r>>1) - 1 }

// lone is a source that coincides with no other. The parts of a histogram also
// have one for their family, with the newest timestamp and, as value, their number.
type lone struct {
	// source is the key of the source.
	source    uint64
	timestamp int64
	value     float64
	// member is [arrival.member] plus the replica. For a part it is the number of
	// the family's lone, and above that the part's fingerprint.
	member uint64
	target uint32
	seen   stamp
	flags  loneFlags
}

// noFamily is the family of a part that was loaded. It serves only to start a column from.
const noFamily = 1<<32 - 1

// The flags of lones, rows and cells are saved, so their values must not change.
type loneFlags uint8

const (
	loneIsPart     loneFlags = 1 << iota
	loneIsNew                // it was surely new
	lonePassed               // the storage may have its timestamp
	loneHasValue             // something other than a stale marker has passed
	loneEnded                // the last to pass was a stale marker
	loneNative               // its values are native histograms, which are not kept
	loneSuperseded           // its output was merged
	lonePrivate              // its keys depend on credentials
)

func (l *lone) is(flags loneFlags) bool { return l.flags&flags != 0 }
func (l *lone) family() uint32          { return uint32(l.member) }
func (l *lone) fingerprint() uint32     { return uint32(l.member >> 32) }

// link is a cache of where a merged source belongs.
type link struct {
	source uint64
	place
	target uint32
	seen   stamp
}

// place is a cell of a group. It is void once the group has another epoch.
type place struct {
	group, epoch, row uint32
	column            uint16
	unmergeable       bool
}

const (
	loneBytes = 40 + idtable.BytesPerEntry
	linkBytes = 32 + idtable.BytesPerEntry
)

// key makes a table key of an id and of what keeps equal ids apart.
func key(id series.ID, replica, credentials uint64) uint64 {
	return (id + series.ID(replica+credentials)).Mixed()
}

func (m *Merger) openIndex() {
	if m.index.tables == nil {
		m.index.tables = new(tables)
		m.chargeIndex(sizeOf[tables]())
	}
}

func (m *Merger) chargeIndex(n int) { m.memory.set(&m.index.bytes, m.index.bytes+n) }

func (x *index) size() int {
	if x.tables == nil {
		return 0
	}
	entries := x.sources.Len() + x.outputs.Len()
	return sizeOf[tables]() + entries*idtable.BytesPerEntry + x.lones.bytes() + x.links.bytes()
}

func (x *index) seen(r ref) stamp {
	if r.isLink() {
		return x.links.at(r.number()).seen
	}
	return x.lones.at(r.number()).seen
}

// run predicts a source's record from those before it. Records lie in the order in which
// their sources first came, which every scrape repeats, and a table would be a cache miss.
type run struct{ nextLone, nextLink uint32 }

// predict returns 0 if the source is not among the next.
func (x *index) predict(at run, key uint64) ref {
	if l := x.lones.peek(at.nextLone); l != nil && l.source == key {
		return loneRef(at.nextLone)
	}
	if l := x.links.peek(at.nextLink); l != nil && l.source == key {
		return linkRef(at.nextLink)
	}
	if l := x.lones.peek(at.nextLone + 1); l != nil && l.source == key {
		return loneRef(at.nextLone + 1) // past the record of a family
	}
	return 0
}

func (at *run) follow(r ref) {
	if r.isLink() {
		at.nextLink = r.number() + 1
	} else if r != 0 {
		at.nextLone = r.number() + 1
	}
}

// lookUp finds or makes the record of each source, and reports whether any had to be resolved.
func (m *Merger) lookUp(b *Batch) (resolved bool) {
	const stride = 16
	var at run
	fetched := 0
	for i, key := range b.keys {
		r := m.index.predict(at, key)
		if r == 0 {
			if i >= fetched {
				fetched = min(i+stride, len(b.keys))
				m.index.sources.GetAll(b.keys[i:fetched], b.refs[i:fetched])
			}
			r = ref(b.refs[i])
		}
		if !m.isCurrent(r) {
			r, resolved = m.resolve(b, i), true
		}
		b.refs[i] = uint32(r)
		at.follow(r)
	}
	return resolved
}

// isCurrent reports whether a source's record still says where it goes.
func (m *Merger) isCurrent(r ref) bool {
	if r == 0 {
		return false
	}
	if r.isLink() {
		l := m.index.links.at(r.number())
		return !m.clock.expired(l.seen) && m.groups.holds(l.place)
	}
	l := m.index.lones.at(r.number())
	if m.clock.expired(l.seen) || l.is(loneSuperseded) {
		return false
	}
	return !l.is(loneIsPart) || !m.index.lones.at(l.family()).is(loneSuperseded)
}

// claimant returns the lone that has claimed an output or a family, or nil.
func (m *Merger) claimant(outputKey uint64) (*lone, ref) {
	r := ref(m.index.outputs.Get(outputKey))
	if r == 0 {
		return nil, 0
	}
	if l := m.index.lones.at(r.number()); !m.clock.expired(l.seen) && !l.is(loneSuperseded) {
		return l, r
	}
	return nil, 0
}

func (m *Merger) claim(outputKey uint64, l lone) ref {
	l.seen = m.clock.stamp()
	r := loneRef(m.index.lones.add(l))
	m.index.outputs.Put(outputKey, uint32(r))
	m.chargeIndex(loneBytes)
	return r
}
