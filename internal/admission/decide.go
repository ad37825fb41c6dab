package admission

import (
	"github.com/cardguard/cardguard/internal/idtable"
)

// Decide gives a class to each of b's misses, charges the budgets of those that
// it admits, and journals that before it returns.
func (c *Controller) Decide(b *Batch) { c.decide(b, true) }

// decide reports whether it has left no miss undecided.
func (c *Controller) decide(b *Batch, mayAdmit bool) (done bool) {
	if len(b.Misses) == 0 && (len(b.raised) == 0 || !c.env.clustered) {
		return true
	}
	if b.offer == nil {
		b.offer, b.ahead = new(offer), new(offer)
	}
	c.change(func() {
		d := decider{judge{c, b}, mayAdmit}
		if b.Whole {
			d.countParts()
		}
		done = d.decideAll(knownSeries)
		d.refuseAllAlike()
		done = d.decideAll(newSeries) && done && d.decideAll(notLive)
		for _, raised := range b.raised {
			if c.env.clustered {
				c.env.journal.barrier(raised)
			}
		}
		b.raised, b.Urgent = nil, b.Urgent || c.env.journal.urgent
	})
	c.records.flush()
	return done
}

// decider carries out the verdicts on one batch, under the controller's lock.
type decider struct {
	judge
	// mayAdmit is false while a new place in a budget must wait.
	mayAdmit bool
}

// decideAll reports whether it has left no miss of a kind undecided.
func (d *decider) decideAll(kind missKind) (done bool) {
	const atOnce = 32
	b, done := d.batch, true
	for rest := b.Misses; len(rest) > 0; {
		misses, ids := make([]*Miss, 0, atOnce), make([]uint64, 0, atOnce)
		for ; len(rest) > 0 && len(ids) < atOnce; rest = rest[1:] {
			if m := &rest[0]; m.kind == kind && !b.Classes[m.Entry].exists() {
				misses, ids = append(misses, m), append(ids, uint64(m.ID))
			}
		}
		d.index.sources.IDs.Prefetch(ids)
		d.index.outputs.IDs.Prefetch(ids)
		for _, m := range misses {
			b.Classes[m.Entry] = d.decideMiss(m)
			done = done && b.Classes[m.Entry].exists()
		}
	}
	return done
}

func (d *decider) decideMiss(m *Miss) Class {
	if c := d.refuseAlike(m); c.exists() {
		return c
	}
	b, o := d.batch, d.batch.offer
	if err := d.read(o, m); err != nil {
		b.Invalid, m.Counted = append(b.Invalid, m.Entry), true
		if b.FirstInvalid == nil {
			b.FirstInvalid = err
		}
		return invalid
	}
	d.recall(o)
	if d.rules.rollouts {
		d.findTarget(o)
	}
	if c := d.renew(o); c.exists() {
		m.Counted = o.former.settled
		return c
	}
	d.findVerdict(o)
	if !d.mayAdmit && o.outcome == admitted && !o.held.exists() && (o.firstLiveDemand() != nil || d.rules.mayCoincide) {
		return Class{} // another guard may be giving out the same place, or the same labels
	}
	m.Counted = o.former.settled || !o.live && !o.former.exists()
	d.leaveFormer(o)

	var mark idtable.Entry
	if d.noteTarget(o) {
		mark = idtable.Unsettled
	}
	switch o.outcome {
	case admitted:
		return d.admit(o, mark)
	case passedUntracked:
		return d.passUntracked(o)
	default:
		return d.refuse(o, m)
	}
}

func (d *decider) findTarget(o *offer) {
	o.isUp = o.labels.Metric() == upMetric
	if o.target = d.targets.find(o.labels, o.isUp, &o.unknownTarget); o.target == nil || !o.live {
		return
	}
	if t := o.target; t.born != longAgo {
		d.targets.noteSample(t, d.timestampOf(o), o.former.exists())
	}
}

// noteTarget remembers the target of a series that is forwarded, and reports whether its next sample is wanted.
func (d *decider) noteTarget(o *offer) (wantsNext bool) {
	if o.target == nil || o.outcome != admitted && !o.isUp {
		return false
	}
	if o.target = d.targets.keep(o.target); o.target == nil {
		return false
	}
	t := o.target
	if !o.held.exists() && !o.former.exists() && len(o.demands) > 0 && t.born != longAgo && d.env.slice < t.bornIn+idtable.Lifetime {
		t.size++
		d.env.journal.noteTarget(t)
	}
	return o.isUp && d.targets.noteUp(t, d.timestampOf(o), o.stale)
}
