package admission

import (
	"slices"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/rulestats"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// assign is index.assign for a change that Withdraw can take back.
func (d *decider) assign(t *table, id series.ID, slot uint32, mark idtable.Entry, borrowed bool) {
	word, bit := d.batch.ahead.bitOf(id)
	*word |= bit
	if old := d.index.assign(t, id, slot, mark); old.Payload() != slot {
		d.batch.undo = append(d.batch.undo, undo{t, id, old, d.index.classes.of(old), borrowed})
	}
}

func (d *decider) remove(t *table, id series.ID) {
	if old := d.index.remove(t, id); old != 0 {
		d.batch.undo = append(d.batch.undo, undo{table: t, id: id, entry: old, class: d.index.classes.of(old)})
	}
}

// leaveFormer lists a series whose forwarded labels change, and frees the places of the old ones.
func (d *decider) leaveFormer(o *offer) {
	x, f := &d.index, &o.former
	if len(x.unsent) > 0 {
		if change, ok := x.takeUnsent(o.id); ok {
			change.Entry = o.entry
			d.batch.Changes = append(d.batch.Changes, change)
		}
	}
	forwarded := o.outcome == admitted || o.outcome == passedUntracked
	if !f.exists() || f.id == o.output && o.outcome != dropped {
		return
	}
	change := Change{Entry: o.entry, FormerID: f.id, WasMerged: !f.alone}
	if f.source.exists() {
		change.Former, change.source = f.source.Edit, f.source.Decision
	}
	if isKnown(change.Former) && (!f.output.exists() || !f.output.hasEnded()) {
		d.batch.Changes = append(d.batch.Changes, change)
	}
	if f.alone || (forwarded || o.dropsAllSources()) && d.mayTakeOver(o) {
		d.histograms.end(d.formerFamily(o))
		d.remove(&x.outputs, f.id)
	}
	d.remove(&x.sources, o.id)
}

// admit gives a series' output its places, and returns the class of the series.
func (d *decider) admit(o *offer, mark idtable.Entry) Class {
	x, f, old := &d.index, &o.family, o.held
	if !old.exists() {
		old = o.lost
	}
	slot := o.slot
	if slot == 0 {
		slot = d.classOfOutput(o, old)
	}
	output := x.classes.bySlot[slot]
	g := output.group

	borrowed := o.borrows()
	if o.target != nil {
		d.noteRollout(o, old.group, g)
	}
	if d.batch.partsLeft != nil {
		d.notePlaced(o, o.held.group, g)
	}
	awaitsCount := output.budget != nil && slices.ContainsFunc(o.demands, func(d demand) bool { return d.uncounted > 0 })
	if o.isPart() && d.admitPart(o, g, borrowed) || g.ending != nil || awaitsCount {
		mark = idtable.Unsettled
	}
	d.assign(&x.outputs, o.output, slot, mark, borrowed && !f.opens)
	if !o.held.exists() {
		x.forgetRefusal(o.id, o.output)
	}
	g.notePeaks()
	if len(x.formerHashers) > 0 && !o.former.exists() {
		d.claimInherited(o)
	}
	// The other guards must know at once which places a rollout frees, and which series to merge.
	if old.exists() && (old.Action != output.Action || d.rules.rollouts && old.group.ending != g.ending) {
		d.env.journal.urgent = true
	}
	if output.Action == Forward {
		return output
	}
	return d.admitSource(o, output, mark)
}

// classOfOutput returns the slot for a forwarded series, which had the class old, if any.
func (d *decider) classOfOutput(o *offer, old Class) uint32 {
	g := d.groupOfOutput(o, old)
	slot := d.index.classes.intern(d.decideOutput(o, old, g), g)
	if d.isUsual(d.index.classes.bySlot[slot]) {
		d.rememberAlike(o, slot)
	}
	return slot
}

// noteRollout gives a series that moves between two groups the places that it borrows, and counts those of a new target.
func (d *decider) noteRollout(o *offer, from, to *group) {
	isNew := !o.held.exists() && !o.keepsPlace
	if to.isOver() && isNew {
		o.target.over++
	} else if from.isOver() && !to.isOver() {
		o.target.over = max(0, o.target.over-1)
	}
	for i := range o.demands {
		limit, b := &o.demands[i], o.demands[i].budget
		if limit.borrows > 0 && (isNew || limit.Rule.DryRun) {
			o.borrower.target = o.target // it is remembered by now
			d.targets.borrow(o.borrower, limit)
		}
		switch {
		case !isNew || b == nil || limit.Rule.Rollouts == 0 || limit.countsValues() && b.values[limit.value].series > 0:
		case b.series == 0:
			b.firstAt = o.target.born
		case o.target.born > b.firstAt && (o.target.isStarting(d.timestampOf(o)) || limit.borrows > 0 || o.family.promised && b.lent > 0):
			b.addSurge(1)
			d.env.journal.noteSurge(b)
		}
	}
}

// groupOfOutput returns the group of a forwarded series, which had the class old, if any.
func (d *decider) groupOfOutput(o *offer, old Class) *group {
	draft, dry := &o.group, &o.dryRuns
	d.groups.name(draft, o.plan.Labels)
	draft.charges, draft.limits, draft.dropped = draft.charges[:0], d.rules.limitsDigest, false
	// A flowing series can't be refused, so new rules may ask for more memory than there is.
	isMemoryFull := (old.exists() || o.keepsPlace) && !d.env.Series.HasRoom(0)
	dry.Over = dry.Over[:0]
	for i := range o.demands {
		limit := &o.demands[i]
		if isMemoryFull && limit.budget == nil {
			d.groups.noteUncounted()
			continue
		}
		ch := charge{value: limit.value, flags: limit.flags()}
		if limit.Rule.DryRun && d.wouldRefuse(o, limit) {
			ch.flags |= chargeOver
			dry.Over = append(dry.Over, rulestats.Over{Rule: limit.Rule, Budget: d.budgets.open(limit).refusals(d.stats)})
		}
		ch.budget = d.budgets.open(limit)
		draft.charges = append(draft.charges, ch)
	}
	if d.rules.twins != nil {
		d.chargeTwins(o)
	}
	draft.ending = d.endingOf(o, old)
	if isMemoryFull && d.groups.find(draft) == nil {
		d.groups.noteUncounted()
		if old.exists() {
			return old.group
		}
		draft.charges = draft.charges[:0]
	}
	return d.groups.intern(draft)
}

// endingOf returns the ending of a forwarded series, which had the class old, if any. It is nil while the series flows.
func (d *decider) endingOf(o *offer, old Class) *ending {
	if o.live && !o.stale {
		return nil
	}
	// One stale source doesn't end a merged series that other targets may feed.
	isMerged, mayBeMerged := old.exists() && old.sources == severalSources, !old.exists() && o.output != o.id
	if (isMerged || mayBeMerged) && !d.keepsTarget(o) || isMerged && !o.target.hasUp {
		return nil
	}
	if old.exists() && !o.live && (old.group.ending != nil || !o.stale) {
		return old.group.ending
	}
	// Where no place can pass, an ending only serves a later limit.
	lends := slices.ContainsFunc(o.demands, func(d demand) bool { return d.Rule.Rollouts > 0 })
	if !o.stale || o.isUp || o.target == nil || !o.target.kept || !lends && !d.env.Series.HasSpareRoom(newGroupBytes) {
		return nil
	}
	return d.targets.endingOf(o.target, d.timestampOf(o))
}

// keepsTarget reports whether the output is still named for the offer's target: by its pod, or by its job and instance.
func (d *decider) keepsTarget(o *offer) bool {
	if o.target == nil {
		return false
	}
	var t terms
	t.add(d.env.Hasher, o.plan.Labels)
	address, pod := o.terms[jobLabel]+o.terms[instanceLabel], o.terms[podLabel]
	keepsPod := pod != 0 && t[podLabel] == pod && o.target.key == address+pod
	// A later pod at the same address feeds the same series.
	last := d.targets.byAddress[address]
	return keepsPod || t[instanceLabel] != 0 && t[jobLabel]+t[instanceLabel] == address && (last == nil || last == o.target)
}

// decideOutput returns the decision for a forwarded series, which had the class old, if any.
func (d *decider) decideOutput(o *offer, old Class, g *group) *Decision {
	h, out := &d.histograms, &o.decision
	*out = Decision{epoch: d.rules.epoch, isOutput: true, part: o.family.kind, effects: out.effects[:0], Foldable: o.mayFold()}
	rewritten := o.output != o.id
	mixed := !rewritten && o.isPart() && h.mixed.Get(uint64(o.family.id)) != 0
	// An untouched series stays with the aggregator: its own value after a total would be a spike.
	if rewritten || mixed || old.exists() && old.Action == Merge {
		out.Action, out.sources = Merge, oneSource
		if old.exists() {
			out.Shared = old.Shared || old.Action == Forward || !rewritten
		} else {
			out.Shared = d.env.slice < g.metric.untrackedUntil // an untracked series may have these labels
		}
		if o.isMergedIn(old) {
			out.sources = severalSources
		}
		if o.isPart() && (!rewritten || out.Shared) {
			if h.mixed.Get(uint64(o.family.id)) == 0 {
				d.groups.recheckFamily(o.plan.Part.Family)
			}
			d.env.stamp(&h.mixed, uint64(o.family.id), 1)
		}
	}
	if d.stats.HasDryRuns() {
		d.tryDryRuns(o, g, out)
	}
	return out
}

// tryDryRuns adds what they would do to the decision for a forwarded series.
func (d *decider) tryDryRuns(o *offer, g *group, out *Decision) {
	if out.budget = d.budgets.refusingIn(g); out.budget != nil {
		out.version = out.budget.version
	}
	dry := &o.dryRuns
	dry.ID, dry.Plan, dry.Others, dry.Effects, dry.Uncounted = o.output, &o.plan, &d.index.outputs.Expiring, out.effects, false
	d.stats.TryDryRuns(dry)
	if t := &o.together; d.rules.twins != nil && t.output == 0 {
		d.stats.TryTogether(dry, nil)
	} else if d.rules.twins != nil && t.output != o.output {
		d.stats.TryTogether(dry, t.plan.Labels)
	}
	if out.effects = dry.Effects; dry.Uncounted {
		d.groups.inexactUntil = d.env.slice + idtable.Lifetime
	}
}

// admitPart reports whether the part's next sample is wanted.
func (d *decider) admitPart(o *offer, g *group, borrowed bool) (wantsNext bool) {
	h, f := &d.histograms, &o.family
	if !o.held.exists() && !f.promised && h.births.Get(uint64(f.id)) == 0 && d.env.Cache.HasSpareRoom(idtable.BytesPerEntry) {
		d.env.stamp(&h.births, uint64(f.id), bornUnder(&d.rules, f.timestamp))
	}
	if f.budgetsKey == 0 {
		return false
	}
	if f.shape == nil {
		f.flowing = o.held.exists()
		h.learn(f)
	}
	if g.ending != nil {
		h.end(f.key())
		return false
	}
	if f.opens {
		d.batch.undo = append(d.batch.undo, undo{table: &h.families, id: series.ID(f.key())})
	}
	if o.target != nil && !o.target.kept {
		return h.admit(f, g, nil, borrowed)
	}
	return h.admit(f, g, o.target, borrowed)
}

// admitSource returns the class of a series that goes through the aggregator, and remembers it.
// output is the zero Class if the output is untracked.
func (d *decider) admitSource(o *offer, output Class, mark idtable.Entry) Class {
	x, f, source := &d.index, &o.former, &o.decision
	o.edit.Diff(o.labels, o.plan.Labels)
	*source = Decision{
		Action: Merge, epoch: d.rules.epoch, effects: source.effects[:0], Folded: len(o.folds) > 0,
		Edit: &o.edit, EditID: d.env.Hasher.EditID(&o.edit), Hidden: o.plan.Hidden,
	}
	source.copies = slices.ContainsFunc(o.edit.Set, func(l series.Label) bool {
		return l.Name != series.NameLabel && !slices.ContainsFunc(o.plan.Rewrites, func(r *policy.Rule) bool { return r.Spells(l.Value) })
	})
	for _, rule := range o.plan.Rewrites {
		source.effects = append(source.effects, rulestats.Effect{Rule: d.stats.Of(rule), Kind: rulestats.Changes})
	}
	if len(o.plan.Rewrites) > 0 {
		credited := d.stats.Credit(o.labels, &o.plan)
		source.Rule, source.counts = credited.Name, d.stats.Of(credited)
	}
	for i := range o.folds {
		if o.isPart() && o.folds[i].budget != nil {
			d.batch.raise(o.folds[i].budget.barriers.raisedBy(o, &o.folds[i]), o.timestamp)
		}
	}
	if !output.exists() {
		o.group = groupDraft{charges: o.group.charges[:0]}
		d.groups.name(&o.group, o.plan.Labels)
		c, _ := x.classes.internIfRoom(source, d.groups.internIfRoom(&o.group))
		d.groups.noteAltered(c.group)
		return c
	}

	stays := f.source.exists() && f.id == o.output
	source.Shared = output.Shared || stays && f.source.Shared || !stays && output.sources == severalSources
	source.effects, source.budget, source.version = append(source.effects, output.effects...), output.budget, output.version
	d.groups.noteAltered(output.group)
	// Only the source of an output that has no other must be remembered: it would be taken for a second.
	if !stays && output.sources == severalSources && !d.env.Series.HasSpareRoom(idtable.BytesPerEntry) {
		c, _ := x.classes.internIfRoom(source, output.group)
		return c
	}
	slot := x.classes.intern(source, output.group)
	if d.assign(&x.sources, o.id, slot, mark, false); !f.exists() && source.Shared && o.output != o.id && !d.rules.triesRewrites {
		d.rememberAlike(o, slot)
	}
	return x.classes.bySlot[slot]
}

func (d *decider) passUntracked(o *offer) Class {
	if o.live {
		d.groups.noteUntracked(o.plan.Labels.Metric())
	}
	if o.output != o.id {
		return d.admitSource(o, Class{}, 0)
	}
	return untracked
}
