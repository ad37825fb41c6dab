package admission

import (
	"time"

	"github.com/cardguard/cardguard/internal/idtable"
)

// Decide gives a class to each of b's misses, charges the budgets of those that it admits, and
// journals that before it returns. Call it again for as long as [Batch.Await] says so.
func (c *Controller) Decide(b *Batch) { c.decide(b, true) }

// decide reports whether no miss has had to wait for a new place.
func (c *Controller) decide(b *Batch, mayAdmit bool) (done bool) {
	if len(b.Misses) == 0 && (len(b.raised) == 0 || !c.env.clustered) {
		return true
	}
	if b.offer == nil {
		b.offer, b.ahead = new(offer), new(lookahead)
	}
	onlyRenewed := false
	c.change(func() {
		d := decider{judge: judge{Controller: c, batch: b, surveying: true}, mayAdmit: mayAdmit, othersHaveAdded: c.index.added != b.addedAtLookUp}
		clear(b.ahead.added[:])
		d.hasWaited = !b.waitsUntil.IsZero() && !time.Now().Before(b.waitsUntil)
		c.histograms.request++
		if b.partsLeft = nil; b.Whole {
			d.countParts()
		}
		// What depends on the size of a new histogram is decided once the whole request has been seen.
		d.decideRest()
		if d.hasWaited {
			c.histograms.endWait(len(b.Entries) >= manyFamilies)
		}
		c.histograms.findWhole()
		if c.histograms.estimate(); b.inDoubt {
			d.surveying = false
			d.decideRest()
			c.histograms.undecided = nil
			c.histograms.findWhole()
			c.histograms.estimate()
		}
		if !d.needsPlace && !b.inDoubt {
			d.decideAll(notLive)
		}
		done = !d.needsPlace
		for _, raised := range b.raised {
			if c.env.clustered {
				c.env.journal.barrier(raised)
			}
		}
		onlyRenewed = d.renewed == len(b.Misses) && !c.env.clustered
		b.raised, b.Urgent = nil, b.Urgent || c.env.journal.urgent
	})
	// A crash may cost a flowing series its newest stamp, but not its place.
	if onlyRenewed {
		c.records.flushUnlessBusy()
	} else {
		c.records.flush()
	}
	return done
}

// decider carries out the verdicts on one batch, under the controller's lock.
type decider struct {
	judge
	// mayAdmit is false while a new place in a budget must wait. needsPlace is set if one does.
	mayAdmit, needsPlace bool
	// othersHaveAdded is true if the index gained a series between LookUp and this call.
	othersHaveAdded bool
	// renewed counts the misses that only needed a new stamp.
	renewed int
	// lastSlot is the newest class for series that are alike, those with the key lastAlike.
	lastAlike uint64
	lastSlot  uint32
	// lastTarget is the last that was found among the known ones, by these terms.
	lastTarget      *target
	lastTargetTerms [2]uint64
}

func (d *decider) decideRest() {
	d.batch.inDoubt = false
	d.decideAll(knownSeries)
	d.decideAll(newSeries)
}

func (d *decider) decideAll(kind missKind) {
	b, a := d.batch, d.batch.ahead
	for next := 0; next < len(b.Misses) && b.hasKind[kind]; {
		next = a.take(b, next, kind)
		a.read(&d.judge, kind)
		for i, at := range a.misses {
			m := &b.Misses[at]
			b.Classes[m.Entry] = d.decideMiss(m, &a.terms[i])
		}
	}
}

// decideMiss returns the zero Class for a miss that must wait.
func (d *decider) decideMiss(m *Miss, terms *labelTerms) Class {
	if !terms.hasNames {
		return d.reject(m, d.batch.Check(m.Entry))
	}
	var slot uint32
	if d.isStillNew(m) {
		slot = d.findAlike(m.Entry, terms)
	}
	if alike := d.index.classes.bySlot[slot]; slot != 0 && alike.Action == Drop && (alike.shape == nil || d.opensFamily(m, terms, alike)) {
		d.countRefusal(m, m.ID, alike, slot)
		return alike
	}
	return d.decideOffer(m, terms, slot)
}

// decideOffer takes the slot for the class of a series that is alike, or 0.
func (d *decider) decideOffer(m *Miss, terms *labelTerms, slot uint32) Class {
	o, alike := d.batch.offer, d.index.classes.bySlot[slot]
	if d.begin(o, m, terms); slot == 0 {
		d.recall(o)
		d.updateAlike(o)
	}
	// A limit that is added later must know which targets have ended.
	if o.isUp = o.terms[nameLabel] == d.targets.up; d.rules.rollouts || o.isUp || o.stale {
		d.findTarget(o)
	}
	switch {
	case slot == 0:
		if c := d.renew(o); c.exists() {
			m.Counted = o.former.settled
			d.renewed++
			return c
		}
	case alike.Action == Merge && d.joinAlike(o, slot):
		return alike
	case alike.Action == Forward && d.judgeAlike(o, alike, slot):
		return d.carryOut(o, m)
	}
	if err := d.readLabels(o); err != nil {
		return d.reject(m, err)
	}
	d.findVerdict(o)
	return d.carryOut(o, m)
}

func (d *decider) reject(m *Miss, err error) Class {
	b := d.batch
	b.Invalid, m.Counted = append(b.Invalid, m.Entry), true
	if b.FirstInvalid == nil {
		b.FirstInvalid = err
	}
	return invalid
}

func (d *decider) carryOut(o *offer, m *Miss) Class {
	if o.outcome == inDoubt {
		// Its class is made now, so that neither it nor its siblings need be planned again.
		if d.batch.inDoubt = true; o.slot == 0 && o.output == o.id && !o.former.exists() && !d.stats.HasDryRuns() && d.env.Series.HasSpareRoom(newGroupBytes) {
			d.classOfOutput(o, Class{})
		}
		return Class{}
	}
	if !d.mayAdmit && o.outcome == admitted && !o.held.exists() && (o.firstLiveDemand() != nil || d.rules.mayCoincide) {
		d.needsPlace = true // another guard may be giving out the same place, or the same labels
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
	t := &o.terms
	o.target = d.lastTarget
	if key := [...]uint64{t[jobLabel] + t[instanceLabel], t[podLabel] + bit(o.stale, 1)}; o.isUp || o.target == nil || key != d.lastTargetTerms {
		o.target = d.targets.find(&o.sample, &o.unknownTarget)
		if d.lastTarget, d.lastTargetTerms = o.target, key; o.isUp || o.target == &o.unknownTarget {
			d.lastTarget = nil
		}
	}
	if o.target != nil && o.live && o.target.born == notRunning {
		d.targets.noteSample(o.target, d.timestampOf(o), o.former.exists())
	}
}

// noteTarget remembers the target of a series that is forwarded, and reports whether its next sample is wanted.
func (d *decider) noteTarget(o *offer) (wantsNext bool) {
	if o.target == nil || o.outcome != admitted && !o.isUp {
		return false
	}
	t := d.targets.keep(o.target)
	if t == nil {
		return false
	}
	o.target = t
	if !o.held.exists() && !o.former.exists() && len(o.demands) > 0 && t.born != longAgo && d.env.slice < t.bornIn+idtable.Lifetime {
		t.size++
		d.env.journal.noteTarget(t)
	}
	if !o.isUp {
		return false
	}
	d.timestampOf(o)
	return d.targets.noteUp(t, &o.sample, d.batch.Entries[o.entry].Replica)
}
