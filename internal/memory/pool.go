// Package memory divides --memory.limit among the things that senders can make grow.
package memory

import "sync/atomic"

// Pool is one share of the memory limit, from which tenants draw.
type Pool struct {
	size int64
	used atomic.Int64
}

// NewPool returns a pool of size bytes.
func NewPool(size int64) *Pool { return &Pool{size: size} }

// Size returns the pool's bytes in all.
func (p *Pool) Size() int64 { return p.size }

// Used returns the bytes that are taken.
func (p *Pool) Used() int64 { return p.used.Load() }

// Account is what one tenant holds of a pool. It is safe for concurrent use.
type Account struct {
	pool *Pool
	used atomic.Int64
}

// NewAccount opens an empty account.
func (p *Pool) NewAccount() *Account { return &Account{pool: p} }

// Priority says how much of a pool a claim may use up. An account may hold only
// a multiple of what is still free, so a flood stops the tenant that sends it
// first, and whoever comes after still finds room.
type Priority struct {
	timesFree       int64
	heldBackPercent int64
}

// The priorities. One tenant alone gets two thirds, four fifths and seven eighths of a pool.
var (
	Low    = Priority{timesFree: 2, heldBackPercent: 10}
	Medium = Priority{timesFree: 4, heldBackPercent: 5}
	High   = Priority{timesFree: 7}
)

// AtMost returns the lower of two priorities.
func (p Priority) AtMost(other Priority) Priority {
	if other.timesFree < p.timesFree {
		return other
	}
	return p
}

// Take claims n bytes at High priority, or reports that there is no room for them.
func (a *Account) Take(n int) bool {
	if !a.HasRoom(n) {
		return false
	}
	a.Force(n)
	return true
}

// HasRoom reports whether Take(n) would succeed.
func (a *Account) HasRoom(n int) bool { return a.HasRoomAt(High, n) }

// HasRoomAt reports whether a claim of that priority may have n bytes.
func (a *Account) HasRoomAt(p Priority, n int) bool {
	free := a.pool.size - a.pool.used.Load() - int64(n)
	return a.used.Load()+int64(n) <= p.timesFree*free && free*100 >= p.heldBackPercent*a.pool.size
}

// Force claims n bytes for something that can't be turned away.
func (a *Account) Force(n int) {
	a.used.Add(int64(n))
	a.pool.used.Add(int64(n))
}

// Give returns n bytes.
func (a *Account) Give(n int) { a.Force(-n) }

// Used returns the bytes that the account holds.
func (a *Account) Used() int64 { return a.used.Load() }

// Close returns all that the account holds.
func (a *Account) Close() { a.pool.used.Add(-a.used.Swap(0)) }
