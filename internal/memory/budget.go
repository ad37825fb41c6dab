// Package memory keeps the things that senders can make grow within --memory.limit.
//
// There is one budget, and every part of the guard borrows from it. Below four fifths
// of the limit every claim is granted. Above that, a claimant may hold only a multiple
// of what is still free, so whatever filled the memory is the first to go without.
//
// Accounts are estimates. A [Process] keeps their sum true to what is measured.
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

// Percentages of the limit. The rest is room for the collector, and for error.
const (
	sparePercent    = 60
	ampleUpTo       = 80
	fullAt          = 84
	requestsUpTo    = 94
	loneRequestUpTo = 98
)

// The reserve lies past fullAt. These say how much of it each kind of claim may reach, in thousandths of the limit.
const (
	tenantFloorsReach = 5
	partFloorsReach   = 10
	promisedReach     = 20
)

// Floors, as fractions of the limit.
const (
	tenantFloor   = 4096
	partFloor     = 100
	requestsFloor = 32
)

// timesFree is how much a claimant may hold of scarce memory, as a multiple of what is free.
const timesFree = 4

// Budget is the memory limit, and how much of it is in use. It is safe for concurrent use.
type Budget struct {
	limit  int64
	used   atomic.Int64
	byPart [Parts]atomic.Int64
	// unaccounted is what is measured beyond the accounts: the program, connections, requests
	// in flight, and the error of the estimates. It is negative if those are too high.
	unaccounted atomic.Int64
	// reserveFrom is the sum of the accounts at which the reserve begins. So a burst of
	// requests or connections, which is only measured, doesn't use the reserve up.
	reserveFrom atomic.Int64
}

// NewBudget returns a budget of limit bytes.
func NewBudget(limit int64) *Budget {
	b := &Budget{limit: limit}
	b.calibrate(0, 0)
	return b
}

// calibrate takes in that so much was in use when the accounts held so much.
func (b *Budget) calibrate(used, accounts int64) {
	b.unaccounted.Store(used - accounts)
	if free := b.limit/100*fullAt - used; free >= 0 {
		b.reserveFrom.Store(accounts + free)
	} else {
		b.reserveFrom.Store(min(accounts, b.reserveFrom.Load()))
	}
}

func (b *Budget) reserveHas(n, reach int64) bool {
	return b.used.Load()+n <= b.reserveFrom.Load()+b.limit/1000*reach
}

// Limit returns the budget's bytes in all.
func (b *Budget) Limit() int64 { return b.limit }

// Used returns the bytes in use, with those that no account holds.
func (b *Budget) Used() int64 { return b.used.Load() + b.unaccounted.Load() }

// Unaccounted returns the bytes in use that no account holds.
func (b *Budget) Unaccounted() int64 { return max(0, b.unaccounted.Load()) }

// Ample returns the bytes that any one claimant could still have.
func (b *Budget) Ample() int64 { return max(0, b.freeUpTo(ampleUpTo)) }

// RoomForRequests returns the bytes that requests in flight may hold together. They can
// wait, so they give way to what stays, but never so far that flowing series stop.
func (b *Budget) RoomForRequests(alone bool) int64 {
	if alone {
		return max(b.freeUpTo(loneRequestUpTo), b.limit/requestsFloor)
	}
	return max(b.freeUpTo(requestsUpTo), b.limit/requestsFloor)
}

// UsedBy returns the bytes that the accounts of one part hold.
func (b *Budget) UsedBy(p Part) int64 { return b.byPart[p].Load() }

// freeUpTo returns what is left below a percentage of the limit. It may be negative.
func (b *Budget) freeUpTo(percent int64) int64 { return b.limit/100*percent - b.Used() }

// HasRoomForTenant reports whether a new tenant may have n bytes. All tenants are one claimant.
func (b *Budget) HasRoomForTenant(n int) bool {
	all := Account{budget: b, part: Tenants}
	all.used.Store(b.UsedBy(Tenants))
	return all.HasRoom(n)
}

// Account is what one part of one tenant holds. It is safe for concurrent use.
type Account struct {
	budget *Budget
	part   Part
	used   atomic.Int64
}

// NewAccount opens an empty account.
func (b *Budget) NewAccount(p Part) *Account { return &Account{budget: b, part: p} }

// HasRoom reports whether the account may have n more bytes.
func (a *Account) HasRoom(n int) bool { return a.hasRoom(int(a.Used()), n) }

// HasRoomFor is HasRoom for one of several claimants within the account, such as a
// metric, that holds so many bytes. The small ones still find room when the large ones don't.
func (a *Account) HasRoomFor(held, n int) bool {
	return a.hasRoom(held, n) || int64(held+n) <= a.budget.limit/partFloor && a.budget.reserveHas(int64(n), partFloorsReach)
}

func (a *Account) hasRoom(held, n int) bool {
	b, more := a.budget, int64(n)
	switch {
	case b.freeUpTo(ampleUpTo) > 0 && b.freeUpTo(fullAt) >= more:
		return true
	case int64(held+n) <= timesFree*(b.freeUpTo(fullAt)-more):
		return true
	case a.Used()+more <= b.limit/tenantFloor && b.reserveHas(more, tenantFloorsReach):
		return true
	default:
		return b.UsedBy(a.part)+more <= b.limit/partFloor && b.reserveHas(more, partFloorsReach)
	}
}

// HasPromisedRoom is HasRoom for what a rule has promised: one more series in a budget that
// is in use. That is the last thing to go without.
func (a *Account) HasPromisedRoom(n int) bool { return a.budget.reserveHas(int64(n), promisedReach) }

// HasSpareRoom is HasRoom for what only saves time or adds detail to a report. That
// gives way early, so that it never costs a series.
func (a *Account) HasSpareRoom(n int) bool {
	return a.budget.freeUpTo(sparePercent) >= int64(n) || (a.Used()+int64(n))*timesFree <= a.budget.freeUpTo(ampleUpTo)
}

// MaxListed returns how many metrics or teams a report may copy. A report is not
// charged to any account, so it must fit in what the accounts leave free.
func (a *Account) MaxListed() int { return int(max(a.budget.limit/(16<<10), 1000)) }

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
