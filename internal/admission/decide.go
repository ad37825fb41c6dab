package admission

import (
	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/rulestats"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// Decide gives a class to each of b's misses, charges the budgets of those that
// it admits, and journals that before it returns.
func (c *Controller) Decide(b *Batch) { c.decide(b, true) }

// decide reports whether it has left no miss undecided.
func (c *Controller) decide(b *Batch, mayAdmit bool) (done bool) {
	if len(b.Misses) == 0 && (len(b.raised) == 0 || !c.env.Clustered) {
		return true
	}
	if b.offer == nil {
		b.offer, b.ahead = new(offer), new(offer)
	}
	c.change(func() {
		d := decider{Controller: c, batch: b, mayAdmit: mayAdmit}
		if b.Whole {
			d.countParts()
		}
		done = d.decideAll(known)
		d.refuseAllAlike()
		done = d.decideAll(unknown) && done && d.decideAll(lifeless)
		for _, raised := range b.raised {
			if c.env.Clustered {
				c.env.journal.barrier(raised)
			}
		}
		b.raised, b.Urgent = nil, b.Urgent || c.env.journal.urgent
	})
	c.records.flush()
	return done
}

// decider works on one batch, under the controller's lock.
type decider struct {
	*Controller
	// batch is nil when the question comes from Explain.
	batch *Batch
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

// offer is a series that asks for a verdict. It borrows from the request.
type offer struct {
	sample
	verdict
	buffers
}

// sample is what is offered, and what the index has of it.
type sample struct {
	id    series.ID
	entry int
	// live is false if the entry has no sample but stale markers, and stale true if it ends in one.
	live, stale, isUp bool
	timestamp         int64
	former            former
	// target is nil unless a limit has rollouts, and the series names one.
	target *target
}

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

// buffers are kept from one offer to the next.
type buffers struct {
	labels, replica, formerLabels series.Labels
	plan                          policy.Plan
	demands, folds                []demand
	edit                          series.Edit
	decision                      Decision
	group                         groupDraft
	dryRuns                       rulestats.Forwarded
	unknownTarget                 target
}

// clear lets go of the request, whose buffer any text would keep alive.
func (o *offer) clear() {
	if o != nil {
		clear(o.labels[:cap(o.labels)])
		*o = offer{buffers: buffers{labels: o.labels[:0]}}
	}
}

// read fills o from a miss, and fails if that is no valid series.
func (d *decider) read(o *offer, m *Miss) (err error) {
	b := d.batch
	if o.labels, err = b.Labels(o.labels[:0], m.Entry); err != nil {
		return err
	}
	e := &b.Entries[m.Entry]
	if o.replica = o.replica[:0]; e.Replica != 0 {
		o.replica = b.ReplicaLabels(o.replica, m.Entry)
	}
	o.sample = sample{id: m.ID, entry: m.Entry, stale: e.Stale, live: m.kind == unknown || m.kind == known && b.hasLiveSample(m.Entry)}
	return nil
}

// timestampOf reads the timestamp only where it is needed.
func (d *decider) timestampOf(o *offer) int64 {
	if o.timestamp == 0 {
		o.timestamp = d.batch.Timestamp(o.entry)
	}
	return o.timestamp
}

// outputID is the id of an offered series under new labels. It is worked out as a
// difference, since a replica label past the cap is in the id but not in the labels.
func (d *decider) outputID(o *offer, labels series.Labels) series.ID {
	return o.id + d.env.Hasher.ID(labels) - d.env.Hasher.ID(o.labels)
}

// recall fills in how the series has been forwarded so far.
func (d *decider) recall(o *offer) {
	x, f := &d.index, &o.former
	e := x.sources.Get(uint64(o.id))
	if f.id = o.id; e != 0 {
		f.source, f.sourceSlot = x.classes.of(e), e.Payload()
		o.formerLabels = f.source.Edit.Apply(o.formerLabels[:0], o.labels)
		f.id = d.outputID(o, o.formerLabels)
		f.outputSlot = x.outputs.Get(uint64(f.id)).Payload()
		f.output = x.classes.bySlot[f.outputSlot]
		f.alone, f.settled = f.output.exists() && f.output.sources == oneSource, e.IsCurrent(x.slice) && d.holds(f.source.Decision)
		return
	}
	// Without a source's entry, the output is the series' own only if it flowed untouched.
	e = x.outputs.Get(uint64(o.id))
	if c := x.classes.of(e); c.exists() && (c.Action == Forward || c.Shared) {
		f.output, f.outputSlot = c, e.Payload()
		f.alone, f.settled = c.Action == Forward, e.IsCurrent(x.slice) && d.holds(c.Decision)
	}
}

func (d *decider) decideMiss(m *Miss) Class {
	if c := d.refuseAlike(m); c.exists() {
		return c
	}
	b, o := d.batch, d.batch.offer
	if err := d.read(o, m); err != nil {
		if b.Invalid, m.Counted = append(b.Invalid, m.Entry), true; b.FirstInvalid == nil {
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
	d.judge(o)
	if o.outcome == admitted && !d.mayAdmit && !o.held.exists() && (o.firstLiveDemand() != nil || d.rules.mayCoincide) {
		return Class{}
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
