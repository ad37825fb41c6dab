package admission

import (
	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/series"
)

// renew stamps a flowing series for another slice, without planning it again.
// It returns the zero Class if more than the stamps might change.
func (d *decider) renew(o *offer) Class {
	x, f := &d.index, &o.former
	if !o.live || o.stale || !d.stillHolds(f) {
		return Class{}
	}
	o.verdict = verdict{output: f.id, held: f.output}
	class, g := f.output, f.output.group
	if kind := class.part; kind != series.NotAPart {
		t := d.formerTerms(o)
		d.histograms.describe(&o.family, f.id, &t, kind, g.metric.family)
		o.family.budgetsKey, o.family.timestamp = budgetsKeyOf(g.charges), d.timestampOf(o)
		if f.output.Shared || f.output.Action == Forward && d.histograms.mixed.Get(uint64(o.family.id)) != 0 {
			return Class{}
		}
	}
	var mark idtable.Entry
	targetWantsNext := d.noteTarget(o)
	partWantsNext := o.isPart() && d.admitPart(o, g, false)
	if targetWantsNext || partWantsNext {
		mark = idtable.Unsettled
	}
	x.assign(&x.outputs, f.id, f.outputSlot, mark)
	if f.source.exists() {
		class = f.source
		d.assign(&x.sources, o.id, f.sourceSlot, mark, false)
		d.groups.noteAltered(g)
	}
	return class
}

// stillHolds reports whether a series would get the classes that it has.
func (d *decider) stillHolds(f *former) bool {
	source, output := f.source, f.output
	switch {
	case !output.exists() || !d.rules.holds(output.Decision) || output.group.ending != nil || len(d.index.unsent) > 0:
		return false
	case len(output.effects) > 0 || len(d.budgets.countingUntil) > 0:
		return false // these count the series anew
	case d.env.slice < d.groups.inexactUntil || output.group.team == otherTeams:
		return false // there may be memory for its own group by now
	case !source.exists():
		return output.Action == Forward
	}
	return d.rules.holds(source.Decision) && output.Action == Merge && source.group == output.group && (source.Shared || !output.Shared) &&
		!source.Folded && source.counts != nil && !source.counts.SharesCredit()
}
