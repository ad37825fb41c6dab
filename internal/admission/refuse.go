package admission

import (
	"slices"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/rulestats"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// These keep an explosion from filling memory, and the CPU's caches, with series that
// never come again. A large tenant caches refusals for half its forwarded series.
const (
	maxRefusalsCached = 256 << 10
	maxRefusedAlike   = 64 << 10
)

// blame returns the rule behind a drop or refusal. For lack of memory, that is the one that needed the series tracked.
func (o *offer) blame() *policy.Rule {
	switch {
	case o.outcome == dropped:
		return o.plan.DroppedBy
	case o.by != nil:
		return o.by.Rule
	default:
		return o.plan.Rewrites[len(o.plan.Rewrites)-1]
	}
}

// refuse returns the class of a series that is dropped or refused, and caches it.
func (d *decider) refuse(o *offer, m *Miss) Class {
	rule, refusal, draft := o.blame(), &o.decision, &o.group
	*refusal = Decision{
		Action: Drop, Rule: rule.Name, Refused: o.outcome == refused, AllHidden: o.outcome == dropped, Hidden: o.plan.Hidden,
		epoch: d.rules.epoch, effects: append(refusal.effects[:0], rulestats.Effect{Rule: d.stats.Of(rule), Kind: rulestats.Drops}),
	}
	*draft = groupDraft{charges: draft.charges[:0], dropped: true}
	lasting := o.outcome == dropped && o.live && !o.isUp
	if o.outcome == refused {
		lasting = d.noteRefusal(o, refusal)
		d.groups.name(draft, o.plan.Labels)
	} else if d.groups.name(draft, o.labels); d.groups.teams[draft.team.Term] == nil || slices.Contains(o.plan.Hidden, d.env.TeamLabel) {
		draft.team = series.Label{} // no report may learn a value from a series that a rewrite drops
	} else {
		draft.team.Value = ""
	}
	if !lasting {
		refusal.epoch = 0 // its next sample asks again
	}
	c, slot := d.index.classes.internIfRoom(refusal, d.groups.internIfRoom(draft))
	if !o.live {
		return c
	}
	d.groups.noteAltered(c.group)
	d.countRefusal(m, o.output, c, slot)
	if lasting && slot != 0 && d.dependsOnlyOnReads(o) {
		d.rememberAlike(m, slot)
	}
	return c
}

func (d *decider) countRefusal(m *Miss, output series.ID, c Class, slot uint32) {
	x := &d.index
	c.effects[0].CountDropped(output)
	if slot != 0 && (m.wasRefused || x.refusals.Len() < max(maxRefusalsCached, x.outputs.Len()/2) && d.env.Cache.HasSpareRoom(idtable.BytesPerEntry)) {
		x.assign(&x.refusals, m.ID, slot, 0)
	}
}

// noteRefusal tells the budget that refused a series, and reports whether only a change in it would change the verdict.
func (d *decider) noteRefusal(o *offer, refusal *Decision) (lasting bool) {
	if o.cause == noMemory {
		d.groups.fullUntil = d.env.slice + idtable.ShortLifetime
	}
	if o.cause != noRoom && o.cause != barred || o.by.budget == nil && !d.env.Series.HasSpareRoom(budgetBytes(o.by.By)) {
		return false
	}
	b, shape := d.budgets.open(o.by), o.family.shape
	refusal.effects[0].Budget = b.refusals(d.stats)
	if o.cause == barred {
		return false
	}
	b.refusing, refusal.budget, refusal.version, refusal.shape = true, b, b.version, shape
	if shape != nil {
		refusal.barrier = shape.barriers.raisedBy(o, o.by)
	} else if o.by.countsValues() && o.isPart() {
		refusal.barrier = b.barriers.raisedBy(o, o.by)
	}
	if refusal.barrier != nil {
		d.batch.raise(refusal.barrier, o.timestamp)
	}
	return o.by.uncounted == 0 && !d.batch.Whole && (shape == nil || shape.isSettled() || o.family.isFull)
}

// raisedBy returns the barrier that a part raises when it finds no room.
func (b *barriers) raisedBy(o *offer, limit *demand) *barrier {
	if limit.budget.ended > limit.budget.lent && (o.borrower == nil || o.borrower.canBorrow(limit, 1) == 0) {
		return &b.established
	}
	return &b.all
}

// In an explosion nearly every series is refused by the same few budgets. A refusal that
// depends only on the labels that limits read is remembered by the sum of their terms,
// and the next series with that sum is refused without listing its labels or planning it.

func (d *decider) dependsOnlyOnReads(o *offer) bool {
	return o.outcome == refused && !o.by.countsValues() && len(o.plan.Rewrites) == 0 && o.by.budget.ended == o.by.budget.lent &&
		(o.family.budgetsKey == 0 || o.family.shape != nil) && len(d.index.formerHashers) == 0 && !d.rules.MayRewrite(&o.plan)
}

func (d *decider) alikeKey(m *Miss) uint64 {
	return series.ID(d.batch.Terms(m.Entry, d.rules.reads)).Mixed()
}

func (d *decider) rememberAlike(m *Miss, slot uint32) {
	x := &d.index
	if x.refusedAlike.Len() < maxRefusedAlike && x.refusedAlike.Put(d.alikeKey(m), slot) == 0 {
		d.env.Cache.Force(idtable.BytesPerEntry)
	}
}

// refuseAllAlike comes before any new series is planned, which may survey all that are undecided.
func (d *decider) refuseAllAlike() {
	b := d.batch
	for i := 0; i < len(b.Misses) && d.index.refusedAlike.Len() > 0; i++ {
		if m := &b.Misses[i]; !b.Classes[m.Entry].exists() {
			b.Classes[m.Entry] = d.refuseAlike(m)
		}
	}
}

// refuseAlike returns the class of a new series that is like one refused before, or none.
func (d *decider) refuseAlike(m *Miss) Class {
	x := &d.index
	if x.refusedAlike.Len() == 0 || m.kind != newSeries {
		return Class{}
	}
	slot := x.refusedAlike.Get(d.alikeKey(m))
	c := x.classes.bySlot[slot]
	// Since LookUp it may have been admitted, or been given other series to join.
	if slot == 0 || !d.rules.holds(c.Decision) || x.added != d.batch.addedAtLookUp && x.outputs.Get(uint64(m.ID)) != 0 {
		return Class{}
	}
	if c.shape != nil {
		// It may be a part of a family that has room already.
		timestamp := d.batch.Timestamp(m.Entry)
		if len(c.shape.open) > 0 && c.budget.reserved > 0 || timestamp <= max(c.shape.admittedAt, d.rules.formerBirth) {
			return Class{}
		}
		d.batch.raise(c.barrier, timestamp)
	}
	d.countRefusal(m, m.ID, c, slot)
	return c
}
