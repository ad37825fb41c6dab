// Package memory keeps the things that senders can make grow within --memory.limit.
//
// There is one budget, and every part of the guard borrows from it. Below four fifths
// of the limit every claim is granted. Above that, a claimant may hold only a multiple
// of what is still free, so whatever filled the memory is the first to go without.
package memory

import "sync/atomic"

// Part names what an account is for.
type Part uint8

// The parts.
const (
	Series Part = iota
	Merging
	Sketches
	Cache
	Tenants
	Parts // their number
)

func (p Part) String() string {
	return [Parts]string{"series", "merging", "sketches", "cache", "tenants"}[p]
}

// Percentages of the limit. The rest is room for the collector.
const (
	sparePercent = 60
	ampleUpTo    = 80
	fullAt       = 88
)

// timesFree is how much a claimant may hold of scarce memory, as a multiple of what is free.
const timesFree = 4

// Budget is the memory limit, and how much of it is in use. It is safe for concurrent use.
type Budget struct {
	limit  int64
	used   atomic.Int64
	byPart [Parts]atomic.Int64
}

// NewBudget returns a budget of limit bytes.
func NewBudget(limit int64) *Budget { return &Budget{limit: limit} }

// Limit returns the budget's bytes in all.
func (b *Budget) Limit() int64 { return b.limit }

// Used returns the bytes that all accounts hold.
func (b *Budget) Used() int64 { return b.used.Load() }

// UsedBy returns the bytes that the accounts of one part hold.
func (b *Budget) UsedBy(p Part) int64 { return b.byPart[p].Load() }

// freeUpTo returns what is left below a percentage of the limit. It may be negative.
func (b *Budget) freeUpTo(percent int64) int64 { return b.limit/100*percent - b.used.Load() }

// Account is what one part of one tenant holds. It is safe for concurrent use.
type Account struct {
	budget *Budget
	part   Part
	used   atomic.Int64
}

// NewAccount opens an empty account.
func (b *Budget) NewAccount(p Part) *Account { return &Account{budget: b, part: p} }

// HasRoom reports whether the account may have n more bytes.
func (a *Account) HasRoom(n int) bool { return a.HasRoomFor(int(a.Used()), n) }

// HasRoomFor is HasRoom for one of several claimants within the account, such as a
// metric, that holds so many bytes. The small ones still find room when the large ones don't.
func (a *Account) HasRoomFor(held, n int) bool {
	return a.budget.freeUpTo(ampleUpTo) >= int64(n) || int64(held+n) <= timesFree*(a.budget.freeUpTo(fullAt)-int64(n))
}

// HasSpareRoom is HasRoom for what only saves time or adds detail to a report. That
// gives way early, so that it never costs a series.
func (a *Account) HasSpareRoom(n int) bool {
	return a.budget.freeUpTo(sparePercent) >= int64(n) || (a.Used()+int64(n))*timesFree <= a.budget.freeUpTo(ampleUpTo)
}

// Take claims n bytes if the account has room for them.
func (a *Account) Take(n int) bool {
	if !a.HasRoom(n) {
		return false
	}
	a.Force(n)
	return true
}

// Force claims n bytes for something that can't be turned away.
func (a *Account) Force(n int) {
	a.used.Add(int64(n))
	a.budget.byPart[a.part].Add(int64(n))
	a.budget.used.Add(int64(n))
}

// Give returns n bytes.
func (a *Account) Give(n int) { a.Force(-n) }

// Used returns the bytes that the account holds.
func (a *Account) Used() int64 { return a.used.Load() }

// Close returns all that the account holds.
func (a *Account) Close() { a.Give(int(a.Used())) }
