package admission

import (
	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

// histograms keeps classic histograms and summaries, here both called families,
// whole. The first part to arrive reserves room for all, and the other parts of
// that scrape then pass without asking.
type histograms struct {
	*env
	// families holds the flowing families under limits, with the timestamp of their first scrape.
	families table
	// births holds the same for families just admitted, under any rules, with a few
	// bits of the rules' digest. A limit added in the middle of that scrape lets the rest in.
	births table
	// mixed holds the families of which an untouched part coincides with a rewritten
	// one. Their other parts go through the aggregator too, or quantiles would be wrong.
	mixed        table
	shapes       map[uint64]*shape
	reservations map[uint64]*reservation
	// surveyed has the unsettled shapes that the present request has shown parts of.
	surveyed []*shape
	// undecided and compared have the families whose parts are compared once that request has been seen.
	undecided map[uint64]partSet
	compared  []*reservation
	// request numbers the present one.
	request uint32
	// lastBucket is the term of le="+Inf".
	lastBucket uint64
}

func newHistograms(e *env) histograms {
	return histograms{
		env: e, families: e.newTable(familiesTable), births: e.newCache(birthsTable), mixed: e.newTable(mixedTable),
		shapes: map[uint64]*shape{}, reservations: map[uint64]*reservation{}, lastBucket: e.Hasher.Term(series.BucketLabel, "+Inf"),
	}
}

// family is the histogram or summary of a series that is being decided.
type family struct {
	id series.ID
	// name and job are terms. part is the same for this part of every family.
	name, job, part uint64
	kind            series.PartKind
	traits          traits
	// budgetsKey tells apart the reservations of one family in different budgets. It is 0 if no budget needs one.
	budgetsKey uint64
	timestamp  int64
	// flowing is true if the part has its place already.
	flowing bool

	// promised is true for a new part of the scrape at which its family was admitted.
	promised bool
	// opens is true for the first part of a new family, which needs room for size parts.
	opens bool
	size  int
	// isWhole is true if size is that of its own parts, and not that of its shape.
	isWhole bool
	// isFull is true if a budget has no room even for one.
	isFull bool
	shape  *shape
}

// familyID is the id of a part under its family's name, and without its bound.
func familyID(part series.ID, t *terms, name uint64) series.ID {
	return part + series.ID(name-t[nameLabel]-t[boundLabel])
}

// describe fills in what follows from the id and the terms of a part.
func (h *histograms) describe(f *family, id series.ID, t *terms, kind series.PartKind, name uint64) {
	f.id, f.name, f.job = familyID(id, t, name), name, t[jobLabel]
	f.kind, f.part, f.traits = kind, t[boundLabel]+uint64(kind), traitsOf[kind]
	if kind == series.Bucket && t[boundLabel] == h.lastBucket {
		f.traits |= hasLastBucket
	}
}

func (f *family) key() uint64 { return uint64(f.id) + f.budgetsKey }

func budgetsKeyOf(charges []charge) (budgetsKey uint64) {
	for _, ch := range charges {
		budgetsKey += bit(ch.is(chargeReserves), ch.budget.key)
	}
	return budgetsKey
}

// A family's payload is the low bits of a timestamp, with the top bit set if they are known.
const (
	bornLongAgo   = 1
	birthKnownBit = (idtable.MaxPayload + 1) >> 1
	digestMask    = 0xff
)

func bornAt(timestamp int64) uint32 { return birthKnownBit | uint32(timestamp)&(birthKnownBit-1) }

func bornUnder(rules *ruleSet, timestamp int64) uint32 {
	return bornAt(timestamp<<8) | uint32(rules.digest)&digestMask
}

// birthsUntil returns the slice in which the last of the present births has expired.
func (h *histograms) birthsUntil() uint64 {
	return bit(h.births.Len() > 0, h.slice+idtable.ShortLifetime)
}

// place works out whether a new part is promised room, joins a flowing family, or opens a new one.
func (h *histograms) place(f *family, rules *ruleSet) {
	var r *reservation
	born := h.families.Get(f.key())
	if born != 0 {
		r = h.reservations[f.key()]
	}
	sameScrape := born.Payload() == bornAt(f.timestamp)
	if !sameScrape && (h.slice < rules.newUntil || h.clustered) {
		birth, now := h.births.Get(uint64(f.id)).Payload(), bornUnder(rules, f.timestamp)
		sameScrape = birth != now && birth&^digestMask == now&^digestMask
	}
	hasRoomLeft, isTooLarge := r != nil && r.left > 0, r != nil && r.parts >= maxParts
	f.promised = hasRoomLeft || sameScrape && !isTooLarge
	f.opens = !f.promised && born == 0
}

// reservation is the room held for the parts of a family that have yet to arrive.
// It lasts until they have, or a scrape and a tick have passed, and at most for two slices.
type reservation struct {
	family uint64
	// group is that of the first part, and names the budgets.
	group   *group
	shape   *shape
	target  *target // or nil
	scrapes scrapes
	// sum is that of the terms of its parts.
	sum uint64
	// These are small since a first scrape makes a reservation for every family at once.
	parts, left     int16
	borrowed        bool
	noted, compared bool
	tick            uint32
}

const reservationBytes = 160

// isSpent reports whether all parts have come. Until that is sure, their count is kept.
func (r *reservation) isSpent() bool {
	return r.left == 0 && (r.shape == nil || r.shape.isSettled() && !r.shape.isWorthAWait())
}

// admit notes that a part has its places in a group. It reports whether the
// part's next sample is wanted, to give back the room that is still reserved.
func (h *histograms) admit(f *family, g *group, t *target, borrowed bool) (wantsNext bool) {
	key, born := f.key(), h.families.Get(f.key())
	if f.opens {
		h.stamp(&h.families, key, bornAt(f.timestamp))
	} else if born == 0 || born.Age(h.slice) > 0 {
		h.stamp(&h.families, key, max(born.Payload(), bornLongAgo))
	}
	r := h.reservations[key]
	// A family that seemed complete may turn out to have more parts.
	isFirst := f.opens || f.promised && r == nil
	if isFirst {
		s := f.shape
		if f.isWhole {
			s = nil
		}
		r = h.reserve(key, s, g, t, f.timestamp, f.size)
		if r.borrowed = borrowed; !f.opens && s != nil {
			r.parts, r.sum = int16(s.formerSize), key // those have their places, and which they are is not known
		}
	}
	if r == nil {
		return false
	}
	if f.opens || f.promised {
		r.parts, r.sum, r.scrapes.seen = min(r.parts+1, maxParts), r.sum+f.part, r.scrapes.seen|f.traits
		h.journal.noteReservation(r)
		h.setRoom(r, max(0, int(r.left)-1))
	}
	hasEnded := r.scrapes.hasEnded(f.timestamp, h.request)
	if hasEnded {
		h.shapeIsKnown(r.shape, true)
	}
	// Parts that other families have may be in a shard that is still working off a backlog.
	if r.isSpent() || hasEnded && (r.shape == nil || uint32(h.now) > r.tick+1) {
		h.close(key)
		return false
	}
	if f.opens || hasEnded {
		h.compare(r)
	}
	return isFirst || !f.promised
}

// reserve holds room for size parts in the budgets of a group.
func (h *histograms) reserve(family uint64, s *shape, g *group, t *target, timestamp int64, size int) *reservation {
	h.close(family)
	r := &reservation{family: family, group: g, shape: s, target: t, scrapes: scrapes{newest: timestamp, request: h.request}, tick: uint32(h.now)}
	h.reservations[family] = r
	h.Series.Force(reservationBytes)
	g.users++
	if s != nil {
		s.open[r] = struct{}{}
	}
	h.setRoom(r, size)
	return r
}

func (h *histograms) setRoom(r *reservation, left int) {
	if left == int(r.left) {
		return
	}
	for _, ch := range r.group.charges {
		if b := ch.budget; ch.is(chargeReserves) {
			b.reserved += left - int(r.left)
			b.guessed = b.reserved > 0 && (b.guessed || left > int(r.left) && r.shape != nil && !r.shape.isSettled() && r.shape.isWorthAWait())
			b.changed()
		}
	}
	if r.target != nil {
		r.target.reserved += left - int(r.left)
	}
	r.left = int16(left)
	h.journal.noteReservation(r)
}

// shrink gives back what a reservation holds beyond keep, to those that it came from.
func (h *histograms) shrink(r *reservation, keep int) {
	if keep >= int(r.left) {
		return
	}
	for _, ch := range r.group.charges {
		if r.borrowed && ch.is(chargeReserves) {
			h.repay(ch.budget, int(r.left)-keep)
		}
	}
	h.setRoom(r, keep)
}

// fit brings a shape's reservations in line with what has been learned of it.
func (h *histograms) fit(s *shape) {
	for r := range s.open {
		left := max(0, s.size()-int(r.parts))
		h.shrink(r, left)
		if h.setRoom(r, left); r.isSpent() {
			h.close(r.family)
		}
	}
}

func (h *histograms) close(family uint64) {
	if r := h.reservations[family]; r != nil {
		h.shrink(r, 0)
		delete(h.reservations, family)
		h.Series.Give(reservationBytes)
		r.group.users--
		if r.shape != nil {
			delete(r.shape.open, r)
		}
	}
}

// end forgets a family, so that it needs room for all its parts if it comes back.
func (h *histograms) end(key uint64) {
	if h.families.Delete(key) != 0 {
		h.journal.delete(familiesTable, key)
	}
	h.close(key)
}

func (h *histograms) beginSlice() {
	for family, r := range h.reservations {
		if uint32(h.slice)-r.tick/window.TicksPerSlice >= idtable.ShortLifetime {
			h.close(family)
		}
	}
	h.ageShapes()
}

func (h *histograms) expire(shard int) {
	for _, t := range [...]*table{&h.families, &h.births, &h.mixed} {
		t.Expire(shard, h.slice, nil)
	}
}
