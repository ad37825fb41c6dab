package admission

import (
	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// histograms keeps classic histograms and summaries, here both called families,
// whole. The first part to arrive reserves room for all, and the other parts of
// that scrape then pass without asking.
type histograms struct {
	// families holds the flowing families under limits, with the timestamp of their first scrape.
	families table
	// births holds the same for families just admitted, under any rules, with a few
	// bits of the rules' digest. A limit added in the middle of that scrape lets the rest in.
	births table
	// mixed holds the families in which an untouched bucket coincides with a rewritten
	// one. Their other buckets go through the merger too, or quantiles would be wrong.
	mixed        table
	shapes       map[uint64]*shape
	reservations map[uint64]*reservation
}

func (h *histograms) init() {
	h.shapes, h.reservations = map[uint64]*shape{}, map[uint64]*reservation{}
}

// A family's payload is the low bits of a timestamp, with the top bit set if they are known.
const (
	bornLongAgo   = 1
	birthKnownBit = (maxPayload + 1) >> 1
)

func bornAt(timestamp int64) uint32 { return birthKnownBit | uint32(timestamp)&(birthKnownBit-1) }

const rulesMask = 0xff

func (l *Ledger) birthPayload(timestamp int64) uint32 {
	return bornAt(timestamp<<8) | uint32(l.rulesDigest)&rulesMask
}

// familySalt tells apart the reservations of one histogram in different budgets.
// It is 0 if no budget needs one.
func (c *Class) familySalt() (salt uint64) {
	for _, ch := range c.charges {
		if ch.reserves {
			salt += ch.budget.key
		}
	}
	return salt
}

// partRuling is what a ruling on a new part adds.
type partRuling struct {
	// promised is true for a part of the scrape at which its family was admitted.
	promised bool
	// shape is set for the first part of a family, which needs room for size parts.
	shape  *shape
	size   int
	barred bool
}

// familyKeysLocked returns the id of a part's family, and the salt of its budgets.
func (l *Ledger) familyKeysLocked(r *ruling) (family series.ID, salt uint64) {
	for i := range r.demands {
		if r.demands[i].reserves() {
			salt += r.demands[i].key
		}
	}
	return l.Hasher.FamilyID(r.output, r.plan.Labels, r.plan.Part), salt
}

// judgePartLocked returns how much room a new part needs.
func (l *Ledger) judgePartLocked(o *offer, r *ruling) int {
	h := &l.histograms
	family, salt := l.familyKeysLocked(r)
	if salt == 0 {
		return 1
	}
	key, timestamp := uint64(family)+salt, o.timestamp()
	born, reserved := h.families.get(key), h.reservations[key]
	sameScrape := born.payload() == bornAt(timestamp) || l.wasBornUnderOtherRulesLocked(family, timestamp)
	if sameScrape && (reserved == nil || reserved.parts < maxParts) || reserved != nil && reserved.left > 0 {
		r.part.promised = true
		return 0
	}
	if born != 0 {
		return 1
	}
	if o.batch == nil {
		return h.shapes[l.shapeKey(r.plan.Part, salt)].size()
	}
	s := l.learnLocked(r.plan.Part, salt, key, timestamp)
	if r.allHaveRoom(s.size()) {
		l.lookAheadLocked(o.batch)
	}
	r.part.shape, r.part.size = s, s.size()
	r.part.barred = s != nil && r.part.size > 1 && s.barrier.bars(timestamp)
	return r.part.size
}

func (l *Ledger) wasBornUnderOtherRulesLocked(family series.ID, timestamp int64) bool {
	if l.slice >= l.rulesNewUntil && !l.Shared {
		return false
	}
	birth, now := l.histograms.births.get(uint64(family)).payload(), l.birthPayload(timestamp)
	return birth != now && birth&^rulesMask == now&^rulesMask
}

// lookAheadLocked learns from all the new parts of a request before the first is admitted.
func (l *Ledger) lookAheadLocked(b *Batch) {
	if b.lookedAhead {
		return
	}
	b.lookedAhead = true
	r := &l.lookAhead
	for i := range b.Misses {
		m := &b.Misses[i]
		if m.kind != unknown || b.Classes[m.Entry] != nil {
			continue
		}
		if l.labels = b.Labels(l.labels[:0], m); series.PartOf(l.labels).Kind == series.NotAPart {
			continue
		}
		o := offer{id: m.ID, labels: l.labels, batch: b, entry: m.Entry}
		if l.planner.Plan(o.labels, &r.plan); !isForwardedPart(&r.plan) {
			continue
		}
		r.output, r.demands = l.outputID(&o, r.plan.Labels), l.demandsLocked(r.demands[:0], &r.plan)
		if family, salt := l.familyKeysLocked(r); salt != 0 && l.histograms.families.get(uint64(family)+salt) == 0 {
			l.learnLocked(r.plan.Part, salt, uint64(family)+salt, o.timestamp())
		}
	}
}

func isForwardedPart(plan *policy.Plan) bool {
	return plan.DroppedBy == nil && plan.Part.Kind != series.NotAPart
}

// admitPartLocked notes that a part has its place in class c.
func (l *Ledger) admitPartLocked(o *offer, r *ruling, c *Class) {
	h := &l.histograms
	family, timestamp := l.Hasher.FamilyID(r.output, r.plan.Labels, r.plan.Part), o.timestamp()
	isNew := r.held == 0
	if isNew && h.births.get(uint64(family)) == 0 && l.Cache.HasSpareRoom(idtable.BytesPerEntry) {
		l.setLocked(&h.births, uint64(family), l.birthPayload(timestamp))
	}
	salt := c.familySalt()
	if salt == 0 {
		return
	}
	key := uint64(family) + salt
	switch {
	case r.part.size > 0:
		l.setLocked(&h.families, key, bornAt(timestamp))
		o.batch.added = append(o.batch.added, addition{table: &h.families, id: key})
		l.reserveLocked(key, r.part.shape, c, timestamp, r.part.size)
	case r.part.promised && h.reservations[key] == nil:
		l.reserveLocked(key, l.ensureShapeLocked(l.shapeKey(r.plan.Part, salt)), c, timestamp, 0)
	}
	if r.part.size > 0 || r.part.promised {
		l.useReservationLocked(key, r.plan.Part)
	}
	l.stampFamilyLocked(key, timestamp)
}

// renewFamilyLocked keeps a flowing part's family flowing.
func (l *Ledger) renewFamilyLocked(o *offer, output series.ID, labels series.Labels, salt uint64) {
	if part := series.PartOf(labels); part.Kind != series.NotAPart {
		l.stampFamilyLocked(uint64(l.Hasher.FamilyID(output, labels, part))+salt, o.timestamp())
	}
}

func (l *Ledger) stampFamilyLocked(key uint64, timestamp int64) {
	h := &l.histograms
	if e := h.families.get(key); e == 0 || e.age(l.slice) > 0 {
		l.setLocked(&h.families, key, max(e.payload(), bornLongAgo))
	}
	if reserved := h.reservations[key]; reserved != nil && reserved.left > 0 && reserved.scrapes.hasEnded(timestamp) {
		l.returnRoomLocked(reserved, 0)
		l.shapeIsKnownLocked(reserved.shape)
	}
}

func (l *Ledger) isMixedLocked(id series.ID, labels series.Labels) bool {
	if l.histograms.mixed.ids.Len() == 0 {
		return false
	}
	part := series.PartOf(labels)
	return part.Kind == series.Bucket && l.histograms.mixed.get(uint64(l.Hasher.FamilyID(id, labels, part))) != 0
}

func (l *Ledger) markMixedLocked(r *ruling, m *metric) {
	family := uint64(l.Hasher.FamilyID(r.output, r.plan.Labels, r.plan.Part))
	if l.histograms.mixed.get(family) == 0 {
		m.mixedUntil = l.slice + shortLifetime
	}
	l.setLocked(&l.histograms.mixed, family, 1)
}
