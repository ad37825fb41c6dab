package admission

import (
	"slices"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/series"
)

// admitLocked gives a series' output its places, and returns the class of the series.
func (l *Ledger) admitLocked(o *offer, r *ruling) *Class {
	old := l.classes.of(r.held)
	action := Forward
	if r.output != o.id || old != nil && old.Action == Route || l.isMixedLocked(r.output, r.plan.Labels) {
		action = Route
	}
	output := old
	if old == nil || old.validFor != l.generation || old.Action != action || old.recheck && !r.held.isCurrent(l.slice) {
		output = l.outputClassLocked(r, action, old)
	}
	l.assignLocked(&l.outputs, uint64(r.output), output)
	if old == nil {
		o.batch.added = append(o.batch.added, addition{table: &l.outputs, id: uint64(r.output)})
		l.forgetRefusalLocked(uint64(o.id), r.output)
		if r.heirTo != 0 {
			l.setLocked(&l.heirs, uint64(r.heirTo), l.heirPayload(r))
		}
	}
	if old != nil && old.Action != action {
		l.journal.urgent = true
		o.batch.added = append(o.batch.added, addition{table: &l.outputs, id: uint64(r.output), was: old})
	}
	if r.plan.Part.Kind != series.NotAPart {
		l.admitPartLocked(o, r, output)
	}
	if action == Forward {
		l.releaseLocked(l.sources.delete(uint64(o.id)))
		return output
	}
	if r.plan.Part.Kind == series.Bucket && (r.output == o.id || output.Shared) {
		l.markMixedLocked(r, output.metric)
	}
	return l.sourceClassLocked(o, r, output)
}

// outputClassLocked returns the class of a forwarded series, which had class old, if any.
func (l *Ledger) outputClassLocked(r *ruling, action Action, old *Class) *Class {
	k := &l.key
	k.reset(action, l.generation, l.ensureMetricLocked(r.plan.Labels, l.Series))
	k.isOutput = true
	k.Shared = action == Route && (old != nil && (old.Shared || old.Action == Forward) || old == nil && l.slice < k.metric.untrackedUntil)
	// A flowing series can't be refused, so new rules may ask for more memory than there is.
	frugal := old != nil && !l.Series.HasRoom(0)
	for i := range r.demands {
		k.Foldable = k.Foldable || r.demands[i].Rule.Fold
		switch d := &r.demands[i]; {
		case d.Rule.DryRun && !d.hasRoom(1) && !old.isChargedTo(d.budget):
			l.tryLimitLocked(r, d)
		case frugal && d.budget == nil:
			k.recheck = true
		default:
			k.charges = append(k.charges, l.chargeLocked(d))
		}
	}
	uncounted := k.recheck
	l.tryRewritesLocked(r)
	k.recheck = k.recheck || len(k.effects) > 0
	if frugal && l.findClassLocked() == nil && !l.Series.HasRoom(k.bytes()) {
		k.charges, k.recheck, uncounted = k.charges[:0], true, true
	}
	if uncounted {
		l.noteUntrackedLocked()
	}
	return l.internLocked()
}

func (c *Class) isChargedTo(b *budget) bool {
	return c != nil && b != nil && b.values == nil &&
		slices.ContainsFunc(c.charges, func(ch charge) bool { return ch.budget == b })
}

// sourceClassLocked returns the class of a series that goes through the merger,
// and remembers it if there is room. output is nil if the output is untracked.
func (l *Ledger) sourceClassLocked(o *offer, r *ruling, output *Class) *Class {
	k := &l.key
	k.reset(Route, l.generation, l.metricIfRoomLocked(r.plan.Labels))
	l.noteAlteredLocked(k.metric)
	l.edit.Diff(o.labels, r.plan.Labels)
	k.Edit, k.EditID, k.Hidden = &l.edit, l.Hasher.EditID(&l.edit), r.plan.Hidden
	for _, rule := range r.plan.Rewrites {
		k.effects, k.Rule = append(k.effects, effect{l.tallyLocked(rule), changes}), rule.Name
	}
	for i := range r.folds {
		d := &r.folds[i]
		k.effects, k.Rule = append(k.effects, effect{d.tally, changes}), d.tally.name
		if r.plan.Part.Kind != series.NotAPart && d.budget != nil {
			l.raise(o.batch, &d.budget.barrier, o.timestamp())
		}
	}
	k.folded = len(r.folds) > 0
	// A histogram stays folded: its parts would leave the fold at different scrapes.
	k.recheck = k.folded && r.plan.Part.Kind == series.NotAPart
	// An untouched bucket keeps its family marked as mixed.
	k.recheck = k.recheck || k.EditID == 0 && r.plan.Part.Kind == series.Bucket
	if output == nil {
		return l.internIfRoomLocked()
	}
	k.Shared, k.recheck = output.Shared, k.recheck || output.recheck
	k.effects = append(k.effects, output.effects...)

	c, id := l.internIfRoomLocked(), uint64(o.id)
	isNew := l.sources.get(id) == 0
	if c.slot == 0 || isNew && !l.Series.HasSpareRoom(idtable.BytesPerEntry) {
		l.releaseLocked(l.sources.delete(id))
		return c
	}
	l.assignLocked(&l.sources, id, c)
	if isNew {
		o.batch.added = append(o.batch.added, addition{table: &l.sources, id: id})
	}
	return c
}

func (l *Ledger) noteUntrackedLocked() {
	l.inexactUntil, l.fullUntil = l.slice+lifetime, l.slice+shortLifetime
}

func (l *Ledger) passUntrackedLocked(o *offer, r *ruling) *Class {
	if !o.fleeting {
		l.noteUntrackedLocked()
		l.total.untrackedUntil = l.slice + shortLifetime
		if m := l.metricLocked(r.plan.Labels); m != nil {
			m.untrackedUntil = l.total.untrackedUntil
		}
	}
	if r.output != o.id {
		return l.sourceClassLocked(o, r, nil)
	}
	return untracked
}
