package admission

import (
	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/window"
)

// Lifetimes, in slices. An entry stamped at any time in a slice outlives a whole
// window of silence, and at most a quarter more.
const (
	lifetime      = window.SlicesPerWindow + 1
	shortLifetime = 2
)

// entry is what a table holds for an id: a payload, usually the slot of a class,
// and the low bits of the slice in which the id was last seen. Zero is no entry.
type entry uint32

const (
	stampBits = 4
	stampMask = 1<<stampBits - 1
	// seenElsewhere marks a stamp that another guard made. The series has its
	// place, but this guard has yet to count it in that slice.
	seenElsewhere entry = 1 << stampBits
	payloadShift        = stampBits + 1
	maxPayload          = 1<<(32-payloadShift) - 1
)

func newEntry(payload uint32, slice uint64) entry {
	return entry(payload<<payloadShift | uint32(slice&stampMask))
}

func (e entry) payload() uint32 { return uint32(e >> payloadShift) }

// isCurrent reports whether this guard stamped the entry in that slice.
func (e entry) isCurrent(slice uint64) bool {
	return e != 0 && e&(seenElsewhere|stampMask) == entry(slice&stampMask)
}

// age is how many slices ago the entry was stamped.
func (e entry) age(slice uint64) uint64 { return (slice - uint64(e)) & stampMask }

// tableKind names a table in stored records. Tables of kind 0 are not stored.
type tableKind uint8

const (
	outputsTable tableKind = iota + 1
	familiesTable
	replicasTable
	birthsTable
)

// table is a set of ids that expire, and pays for its memory.
type table struct {
	ids      idtable.Table
	kind     tableKind
	account  *memory.Account
	lifetime uint64
	// added counts the ids that have ever been put in.
	added uint64
}

func (t *table) get(id uint64) entry { return entry(t.ids.Get(id)) }

func (t *table) put(id uint64, e entry) (old entry) {
	if old = entry(t.ids.Put(id, uint32(e))); old == 0 {
		t.added++
		t.account.Force(idtable.BytesPerEntry)
	}
	return old
}

func (t *table) delete(id uint64) (old entry) {
	if old = entry(t.ids.Delete(id)); old != 0 {
		t.account.Give(idtable.BytesPerEntry)
	}
	return old
}

func (t *table) clear() {
	t.account.Give(t.ids.Len() * idtable.BytesPerEntry)
	t.ids = idtable.Table{}
}

// expire removes the entries of one shard that have outlived their time, and passes each to gone.
func (t *table) expire(shard int, slice uint64, gone func(entry)) {
	t.ids.DeleteFunc(shard, func(_ uint64, value uint32) bool {
		if entry(value).age(slice) < t.lifetime {
			return false
		}
		t.account.Give(idtable.BytesPerEntry)
		gone(entry(value))
		return true
	})
}

// setLocked stamps id in a table whose payloads are plain numbers, and journals that.
func (l *Ledger) setLocked(t *table, id uint64, payload uint32) {
	e := newEntry(payload, l.slice)
	if t.put(id, e) != e && t.kind != 0 {
		l.journal.put(t.kind, id, e)
	}
}

// assignLocked stamps id in a table of classes, and moves its places to class c.
func (l *Ledger) assignLocked(t *table, id uint64, c *Class) {
	e := newEntry(c.slot, l.slice)
	if l.placeLocked(t, id, e)&^seenElsewhere != e && t.kind != 0 {
		l.journal.putOutput(id, e, c)
	}
}

func (l *Ledger) placeLocked(t *table, id uint64, e entry) (old entry) {
	if old = t.put(id, e); old.payload() != e.payload() {
		l.holdLocked(l.classes.of(e))
		l.releaseLocked(old)
	}
	return old
}
