package admission

import (
	"slices"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/rulestats"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// An explosion would fill memory, and the CPU's caches, with series that never come again. So the cache
// of refusals has room for minRefusalsCached, and for as many as a sample shows to come again.
const minRefusalsCached, sampleEvery = 64 << 10, 32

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
	servesAlike := !o.former.exists()
	if o.outcome == refused {
		lasting = d.noteRefusal(o, refusal)
		if d.rules.twins != nil && (o.cause == noRoom || o.cause == barred) && !d.waitInTwin(o, refusal) {
			servesAlike = false
		}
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
	if lasting && servesAlike && (o.outcome == dropped || o.isRefusedWithAllAlike()) {
		d.rememberAlike(o, slot)
	}
	return c
}

// isRefusedWithAllAlike reports whether a refusal depends neither on the target, nor on the series or values that have a place.
func (o *offer) isRefusedWithAllAlike() bool {
	return o.output == o.id && !o.by.countsValues() && o.by.budget.ended == o.by.budget.lent && (o.family.budgetsKey == 0 || o.family.shape != nil)
}

func (d *decider) countRefusal(m *Miss, output series.ID, c Class, slot uint32) {
	x := &d.index
	for _, e := range c.effects {
		e.CountDropped(output)
	}
	room, mark := minRefusalsCached+max(x.returning[0], x.returning[1]), idtable.Entry(0)
	if isSample := m.ID%sampleEvery == 0; isSample && m.wasRefused {
		x.returning[0] += sampleEvery
	} else if isSample && x.refusals.Len() >= minRefusalsCached/2 {
		room, mark = room+minRefusalsCached, idtable.Unsettled // so that its return shows
	}
	if slot != 0 && (m.wasRefused || x.refusals.Len() < room && d.env.Cache.HasSpareRoom(idtable.BytesPerEntry)) {
		x.assign(&x.refusals, m.ID, slot, mark)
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
