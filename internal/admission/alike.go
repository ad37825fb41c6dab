package admission

import (
	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// Two series are alike if they agree in the labels that limits read. If a rewrite can apply to their
// metric, they must also have the same label names, and agree in those that it selects by. They then
// have the same plan. So the class that one was given is remembered, and the next is not planned.

// minAlike is how many classes are remembered so, unless the tenant has more.
const minAlike = 64 << 10

// keyUnderRewrites is [labelTerms.alike] for a series that a rewrite can apply to.
func (d *decider) keyUnderRewrites(entry int, of *labelTerms) uint64 {
	return series.Mix(of.layout, series.Mix(of.alike, d.batch.Terms(entry, d.rules.selects)))
}

// rememberAlike takes the class of a series that has been planned.
func (d *decider) rememberAlike(o *offer, slot uint32) {
	x, key := &d.index, o.alike
	switch {
	case slot == 0 || len(o.folds)+len(x.formerHashers) > 0 || d.batch.Whole:
		return
	case len(o.plan.Rewrites) == 0 && o.plan.DroppedBy == nil && !d.rules.MayRewrite(&o.plan):
		d.lastAlike, d.lastSlot = key, slot
	case d.rules.MayRelabel(&o.plan):
		return
	default:
		key = d.keyUnderRewrites(o.entry, o.labelTerms)
	}
	if x.alike.Len() < max(minAlike, len(x.classes.bySlot)) && d.env.Cache.HasSpareRoom(idtable.BytesPerEntry) && x.alike.Put(key, slot) == 0 {
		d.env.Cache.Force(idtable.BytesPerEntry)
	}
}

// findAlike returns the slot for the class of the last series that was like this one, or 0.
func (d *decider) findAlike(entry int, of *labelTerms) uint32 {
	x, slot := &d.index, of.alikeSlot
	if of.alike == d.lastAlike {
		slot = d.lastSlot
	}
	if (d.rules.rewrites || d.rules.triesRewrites) && (slot == 0 || x.classes.bySlot[slot].epoch != d.rules.epoch) {
		slot = x.alike.Get(d.keyUnderRewrites(entry, of))
	}
	if slot == 0 || !d.rules.holds(x.classes.bySlot[slot].Decision) {
		return 0
	}
	return slot
}

// isStillNew is false for a series that has been admitted since LookUp, or been given other series to join.
func (d *decider) isStillNew(m *Miss) bool {
	x, id := &d.index, uint64(m.ID)
	if len(x.unsent) > 0 {
		if _, hasChanged := x.unsent[m.ID]; hasChanged {
			return false // it only looks new, and must not be taken for another
		}
	}
	word, bit := d.batch.ahead.bitOf(m.ID)
	return m.kind == newSeries && (*word&bit == 0 && !d.othersHaveAdded || x.outputs.Get(id)|x.sources.Get(id) == 0)
}

// updateAlike spares an untouched series its plan after a reload or restart, if one that is alike has kept its places.
func (d *decider) updateAlike(o *offer) {
	if f := &o.former; !f.source.exists() && f.output.exists() && f.output.Action == Forward && !d.rules.holds(f.output.Decision) {
		slot := d.findAlike(o.entry, o.labelTerms)
		if c := d.index.classes.bySlot[slot]; c.group == f.output.group && c.Action == Forward {
			f.output, f.outputSlot = c, slot
		}
	}
}

// joinAlike makes a new series one more source of a merged series, if that is all that a source's class would do.
func (d *decider) joinAlike(o *offer, slot uint32) (joined bool) {
	d.recallSource(o, slot)
	joined = o.former.output.exists() && o.former.output.sources == severalSources &&
		d.env.Series.HasSpareRoom(idtable.BytesPerEntry) && d.batch.Check(o.entry) == nil && d.renew(o).exists()
	o.former = former{id: o.id}
	return joined
}

// isUsual reports whether a class of forwarded series follows from their plan alone, and tells all their demands.
func (d *decider) isUsual(c Class) bool {
	g := c.group
	return c.Action == Forward && len(c.effects) == 0 && g.ending == nil && g.team != otherTeams &&
		!d.rules.triesRewrites && len(d.budgets.countingUntil) == 0 && d.env.slice >= d.groups.inexactUntil
}

// opensFamily reports whether the refusal of a histogram's part holds for one that is alike. Its family may have room already.
func (d *decider) opensFamily(m *Miss, of *labelTerms, refusal Class) bool {
	s := refusal.shape
	f := family{id: familyID(m.ID, &of.terms, s.name), budgetsKey: s.budgetsKey, timestamp: d.batch.Timestamp(m.Entry)}
	if d.histograms.place(&f, &d.rules); f.opens {
		d.batch.raise(refusal.barrier, f.timestamp)
	}
	return f.opens
}

// judgeAlike asks the budgets of a class for room. It reports whether the verdict needs no plan.
func (d *decider) judgeAlike(o *offer, c Class, slot uint32) bool {
	if d.demandsOf != c.group {
		d.demandsOf, o.demands = c.group, o.demands[:0]
		for _, ch := range c.group.charges {
			b := ch.budget
			o.demands = append(o.demands, demand{Budget: policy.Budget{Rule: b.limit, Max: b.max}, definition: b.definition, key: b.key, value: ch.value, budget: b})
		}
	}
	o.verdict = verdict{output: o.id, slot: slot}
	if c.part != series.NotAPart {
		if d.findFamily(o, &o.terms, c.part, c.group.metric.family); d.histograms.mixed.Get(uint64(o.family.id)) != 0 {
			return false
		}
	}
	d.findBorrower(o)
	if full, _ := d.fullValueLimit(o, false); full >= 0 || !d.env.Series.HasRoom(newGroupBytes) || d.batch.Check(o.entry) != nil {
		return false
	}
	d.judgeRoom(o)
	for i := range o.demands {
		if limit := &o.demands[i]; limit.Rule.DryRun && d.wouldRefuse(o, limit) {
			return false
		}
	}
	return o.outcome != refused
}
