package admission

import (
	"slices"

	"github.com/cardguard/cardguard/series"
)

// former is how a series has been forwarded so far.
type former struct {
	id series.ID
	// source is its entry among the sources, if any. output is that of id, unless another series has taken it over.
	source, output         Class
	sourceSlot, outputSlot uint32
	// alone is true if it was the only series under those labels.
	alone bool
	// settled is true if it has been decided in this slice already.
	settled bool
}

func (f *former) exists() bool { return f.source.exists() || f.output.exists() }

func (f *former) folded() bool { return f.source.exists() && f.source.Folded }

// recall fills in how the series has been forwarded so far.
func (j *judge) recall(o *offer) {
	x, f := &j.index, &o.former
	if e := x.sources.Get(uint64(o.id)); e != 0 {
		j.recallSource(o, e.Payload())
		f.alone, f.settled = f.output.exists() && f.output.sources == oneSource, e.IsCurrent(x.slice) && j.rules.holds(f.source.Decision)
		return
	}
	// Without a source's entry, the output is the series' own only if it flowed untouched.
	e := x.outputs.Get(uint64(o.id))
	if c := x.classes.of(e); c.exists() && (c.Action == Forward || c.Shared) {
		f.output, f.outputSlot = c, e.Payload()
		f.alone, f.settled = c.Action == Forward, e.IsCurrent(x.slice) && j.rules.holds(c.Decision)
	}
}

// recallSource finds the output to which a source's class leads the series.
func (j *judge) recallSource(o *offer, slot uint32) {
	x, f := &j.index, &o.former
	f.source, f.sourceSlot = x.classes.bySlot[slot], slot
	f.id = o.id + f.source.putsIn - series.ID(j.batch.Terms(o.entry, f.source.takesOut))
	f.outputSlot = x.outputs.Get(uint64(f.id)).Payload()
	f.output = x.classes.bySlot[f.outputSlot]
}

// formerTerms returns the terms of the labels under which the series has been forwarded.
func (j *judge) formerTerms(o *offer) terms {
	t := o.terms
	if source := o.former.source; source.exists() {
		for _, name := range source.takesOut {
			if r := roleOf(name); r == boundLabel {
				t[r] -= j.batch.Terms(o.entry, []string{name})
			} else {
				t[r] = 0
			}
		}
		t.add(j.env.Hasher, source.Edit.Set)
	}
	return t
}

// isMergedIn reports whether another series leads to the offer's output, which has this class, if any.
func (o *offer) isMergedIn(output Class) bool {
	switch {
	case !output.exists():
		return false
	case o.former.exists() && o.former.id == o.output:
		return output.sources == severalSources // the offer is one of them
	default:
		return output.sources != unknownSources || output.Action == Forward
	}
}

// hasEnded reports whether a series is stale. One stale source ends a merged series only once its target has ended.
func (c Class) hasEnded() bool {
	e := c.group.ending
	return e != nil && (e.open || c.sources != severalSources)
}

func (o *offer) hasLostPlace(c Class) bool {
	if f := &o.former; c.sources == severalSources && c == f.output && f.source.exists() && f.source.group.ending == nil {
		return false // this source has flowed on while the others ended
	}
	e := c.group.ending
	if e == nil {
		return false
	}
	// A limit that came after its target's end has given it no place.
	cameLater := func(d demand) bool {
		return d.Rule.Rollouts > 0 && !d.Rule.DryRun && !hasChargeOf(c.group.charges, d.definition)
	}
	return e.open && slices.ContainsFunc(o.demands, cameLater) || slices.ContainsFunc(c.group.charges, func(ch charge) bool {
		if ch.is(chargeOfTwin) {
			return false
		}
		if ch.is(chargeOfValue) {
			return ch.budget.values[ch.value].lender().hasLent(ch.budget, false)
		}
		return e.hasLent(ch.budget, o.isPart())
	})
}

// wasFlowing reports whether no limit may refuse or fold the series: its output has flowed
// before, or it has flowed by itself under other labels.
func (j *judge) wasFlowing(o *offer) bool {
	switch f := &o.former; {
	case o.lost.exists(), f.output.exists() && o.hasLostPlace(f.output):
		return false
	case !f.exists():
		return j.wasInherited(o)
	case f.id == o.output:
		return true // a source that left it has taken the place along
	case f.folded():
		return f.alone && len(o.folds) == 0 && !o.mayFold()
	default:
		return f.alone || f.id == o.id
	}
}

// mayTakeOver reports whether a source is the first to leave a merged series of earlier
// rules. Each has one such, so editing a rule neither cuts a metric off nor lets a flood in.
func (j *judge) mayTakeOver(o *offer) bool {
	switch f := &o.former; {
	case !f.source.exists(), !f.output.exists(), f.id == o.output:
		return false
	case f.output.epoch >= j.rules.since, f.output.hasEnded():
		return false // its old labels still flow under these rules, or have ended
	case f.output.Shared:
		return false // the place is an untouched series', which must stay with the aggregator
	default:
		return !f.folded() || len(o.folds) > 0 || !o.mayFold()
	}
}

// dropsAllSources reports whether a rewrite drops the series by labels that all sources of its former output share.
func (o *offer) dropsAllSources() bool {
	return o.outcome == dropped && o.former.source.exists() && !slices.ContainsFunc(o.former.source.takesOut, o.plan.DroppedBy.DependsOn)
}

// formerFamily returns the key of the family that the series has left.
func (j *judge) formerFamily(o *offer) uint64 {
	t := j.formerTerms(o)
	return uint64(familyID(o.former.id, &t, o.former.output.group.metric.family)) + budgetsKeyOf(o.former.output.group.charges)
}
