package admission

import (
	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// Two series are alike if no rewrite can apply to their metric, and they agree in the
// labels that limits read. They then have the same plan and the same budgets. So the
// class that one was given is remembered, and the next is neither listed nor planned.

// minAlike is how many classes are remembered so, unless the tenant has more.
const minAlike = 64 << 10

// mayHaveAlike reports whether the plan of a series holds for all that are like it.
func (d *decider) mayHaveAlike(o *offer) bool {
	return len(o.plan.Rewrites)+len(d.index.formerHashers) == 0 && !d.batch.Whole && !d.rules.MayRewrite(&o.plan)
}

func (d *decider) rememberAlike(o *offer, slot uint32) {
	x := &d.index
	d.lastAlike, d.lastSlot = o.alike, slot
	if x.alike.Len() < max(minAlike, len(x.classes.bySlot)) && d.env.Cache.HasSpareRoom(idtable.BytesPerEntry) && x.alike.Put(o.alike, slot) == 0 {
		d.env.Cache.Force(idtable.BytesPerEntry)
	}
}

// isUsual reports whether a class of forwarded series follows from their plan alone, and tells all their demands.
func (d *decider) isUsual(c Class) bool {
	g := c.group
	return c.Action == Forward && len(c.effects) == 0 && g.ending == nil && g.team != otherTeams &&
		!d.rules.triesRewrites && len(d.budgets.countingUntil) == 0 && d.env.slice >= d.groups.inexactUntil
}

// findAlike returns the class of the last series that was like a new one, or the zero Class.
func (d *decider) findAlike(o *offer) (Class, uint32) {
	x, id := &d.index, uint64(o.id)
	if o.alike != d.lastAlike {
		d.lastAlike, d.lastSlot = o.alike, x.alike.Get(o.alike)
	}
	slot := d.lastSlot
	// Since LookUp the series may have been admitted, or been given other series to join.
	if c := x.classes.bySlot[slot]; slot != 0 && d.rules.holds(c.Decision) && (x.added == d.batch.addedAtLookUp || x.outputs.Get(id)|x.sources.Get(id) == 0) {
		return c, slot
	}
	return Class{}, 0
}

// refusesAlike reports whether a refusal holds for a series that is alike.
func (d *decider) refusesAlike(o *offer, refusal Class) bool {
	s := refusal.shape
	if s == nil {
		return true
	}
	// It may be a part of a family that has room already.
	f := family{id: familyID(o.id, &o.terms, s.name), budgetsKey: s.budgetsKey, timestamp: d.timestampOf(o)}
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
			o.demands = append(o.demands, demand{Budget: policy.Budget{Rule: b.limit, Max: b.max}, key: b.key, value: ch.value, budget: b})
		}
	}
	o.verdict, o.former.id = verdict{output: o.id, slot: slot}, o.id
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
