package idtable

import (
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/window"
)

// Lifetimes, in slices. An entry with the long one outlives a whole window of
// silence, and at most a quarter more.
const (
	Lifetime      = window.SlicesPerWindow + 1
	ShortLifetime = 2
)

// Entry is what an [Expiring] table holds for an id: a payload other than 0, and
// the low bits of the slice in which the id was last seen. Zero is no entry.
type Entry uint32

const (
	stampMask = 1<<4 - 1
	// Unsettled is a mark that makes an entry not current, whatever its stamp.
	Unsettled    Entry = 1 << 4
	payloadShift       = 5
	// MaxPayload is the largest payload.
	MaxPayload = 1<<(32-payloadShift) - 1
)

// NewEntry returns an entry that is stamped with a slice.
func NewEntry(payload uint32, slice uint64) Entry {
	return Entry(payload<<payloadShift | uint32(slice&stampMask))
}

// Payload is 0 for no entry.
func (e Entry) Payload() uint32 { return uint32(e >> payloadShift) }

// IsCurrent reports whether the entry was stamped in that slice, and is not [Unsettled].
func (e Entry) IsCurrent(slice uint64) bool {
	return e != 0 && e&(Unsettled|stampMask) == Entry(slice&stampMask)
}

// Age is how many slices ago the entry was stamped.
func (e Entry) Age(slice uint64) uint64 { return (slice - uint64(e)) & stampMask }

// Expiring is a table whose entries end after a silence, and that pays for its memory.
type Expiring struct {
	IDs      Table
	Account  *memory.Account
	Lifetime uint64
	// paid is how many entries the account has been charged for.
	paid int
}

// Len returns the number of entries.
func (t *Expiring) Len() int { return t.IDs.Len() }

// Get returns the entry of id, or 0.
func (t *Expiring) Get(id uint64) Entry { return Entry(t.IDs.Get(id)) }

// Put sets the entry of id, whether or not the account has room.
func (t *Expiring) Put(id uint64, e Entry) (old Entry) {
	if old = Entry(t.IDs.Put(id, uint32(e))); t.Len() > t.paid {
		t.payFor(t.Len() + min(t.Len()/256, 64)) // a little ahead, since the account is shared between cores
	}
	return old
}

func (t *Expiring) payFor(entries int) {
	if entries != t.paid {
		t.Account.Force((entries - t.paid) * BytesPerEntry)
		t.paid = entries
	}
}

// Delete removes id. Its memory comes back with the next Expire.
func (t *Expiring) Delete(id uint64) (old Entry) { return Entry(t.IDs.Delete(id)) }

// Clear removes all entries.
func (t *Expiring) Clear() {
	t.payFor(0)
	t.IDs = Table{Dense: t.IDs.Dense}
}

// Expire removes the entries of one shard that have outlived their time, and passes
// each to gone, which may be nil. Call it for every shard in every slice: stamps wrap around.
func (t *Expiring) Expire(shard int, slice uint64, gone func(Entry)) {
	t.IDs.DeleteFunc(shard, func(_ uint64, value uint32) bool {
		expired := Entry(value).Age(slice) >= t.Lifetime
		if expired && gone != nil {
			gone(Entry(value))
		}
		return expired
	})
	t.payFor(t.Len())
}
