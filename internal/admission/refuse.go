package admission

import (
	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/series"
)

// maxRefusalsCached keeps an explosion from filling memory, and the CPU's caches,
// with series that never come again. A large tenant gets half its forwarded series.
const maxRefusalsCached = 256 << 10

// refuseLocked returns the class of a series that is dropped or refused, and
// caches it. The verdict mostly holds until a budget gains room.
func (l *Ledger) refuseLocked(o *offer, r *ruling, wasCached bool) *Class {
	k, id := &l.key, uint64(o.id)
	labels, rule := r.plan.Labels, l.blameLocked(r)
	if r.outcome == dropped {
		labels = o.labels
	}
	k.reset(Drop, l.refusalEpoch, l.metricIfRoomLocked(labels))
	k.Rule, k.Hidden, k.AllHidden = rule.name, r.plan.Hidden, r.outcome == dropped
	k.effects = append(k.effects, effect{rule, drops})
	if !o.fleeting {
		rule.dropped.Add(r.output.Mixed())
		l.noteAlteredLocked(k.metric)
	}
	if r.outcome == refused && !l.noteRefusalLocked(o, r) {
		k.validFor = 0 // its next sample asks again
	}
	c := l.internIfRoomLocked()

	l.releaseLocked(l.sources.delete(id))
	if !o.fleeting && c.slot != 0 && (wasCached || l.canCacheRefusalLocked()) {
		l.assignLocked(&l.refusals, id, c)
	}
	return c
}

// blameLocked returns the rule behind a drop or refusal. For lack of memory, that
// is the one that needed the series tracked.
func (l *Ledger) blameLocked(r *ruling) *tally {
	switch {
	case r.outcome == dropped:
		return l.tallyLocked(r.plan.DroppedBy)
	case r.by != nil:
		return r.by.tally
	case len(r.folds) > 0:
		return r.folds[len(r.folds)-1].tally
	default:
		return l.tallyLocked(r.plan.Rewrites[len(r.plan.Rewrites)-1])
	}
}

// forgetRefusalLocked takes a series that is now admitted out of what a rule has saved.
func (l *Ledger) forgetRefusalLocked(id uint64, output series.ID) {
	e := l.refusals.delete(id)
	if c := l.classes.of(e); c != nil {
		c.effects[0].tally.readmitted.Add(output.Mixed())
		l.releaseLocked(e)
	}
}

func (l *Ledger) canCacheRefusalLocked() bool {
	return l.refusals.ids.Len() < max(maxRefusalsCached, l.outputs.ids.Len()/2) &&
		l.Cache.HasSpareRoom(idtable.BytesPerEntry)
}

// noteRefusalLocked tells the budget that refused a series, and reports whether
// only room in it would change the verdict.
func (l *Ledger) noteRefusalLocked(o *offer, r *ruling) (lasting bool) {
	if r.cause == noMemory {
		l.fullUntil = l.slice + shortLifetime
	}
	if r.cause != noRoom {
		return false
	}
	b := r.by.budget
	if b != nil {
		b.refusedAt = b.taken()
	}
	if r.part.shape != nil {
		l.key.barrier = &r.part.shape.barrier
	} else if b != nil && r.by.countsValues() && r.plan.Part.Kind != series.NotAPart {
		l.key.barrier = &b.barrier
	}
	if l.key.barrier != nil {
		l.raise(o.batch, l.key.barrier, o.timestamp())
	}
	return r.part.shape == nil || r.part.shape.known
}
