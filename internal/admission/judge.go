package admission

import (
	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// offer is a series that asks for a verdict.
type offer struct {
	id     series.ID
	labels series.Labels
	// fleeting is true if the entry has no live sample, and so takes no place.
	fleeting bool
	// notForwarded is true if outputs is known to lack its id.
	notForwarded bool
	// newest is its timestamp, once that has been read.
	newest int64
	// batch is nil when the question comes from Explain.
	batch *Batch
	entry int
}

func (o *offer) timestamp() int64 {
	if o.batch == nil {
		return maxTimestamp
	}
	if o.newest == 0 {
		o.newest = o.batch.Request.Timestamp(o.entry)
	}
	return o.newest
}

const maxTimestamp = 1<<63 - 1

type outcome uint8

const (
	admitted outcome = iota
	// passedUntracked is for a series that no limit covers, when it can't or needn't be remembered.
	passedUntracked
	dropped
	refused
)

// cause is why a series is refused.
type cause uint8

const (
	noRoom cause = iota
	// barred means that there is room, but not for this scrape.
	barred
	noLiveSample
	noMemory
)

// ruling is a verdict with all that it takes to carry it out.
type ruling struct {
	outcome outcome
	plan    policy.Plan
	output  series.ID
	demands []demand
	// held is the output's entry, if it has one.
	held entry
	// folds are the value limits that had no room.
	folds []demand
	// by is the demand that was refused, unless the cause is noMemory.
	by    *demand
	cause cause
	part  partRuling
	// heirTo is the family of the merged series whose place the output takes over, or 0.
	heirTo series.ID
}

// judgeLocked works out the verdict on a series, and changes no budget. The
// ruling is valid until the next call.
func (l *Ledger) judgeLocked(o *offer) *ruling {
	r := l.judgeOutputLocked(o, false)
	// A folded series whose value has gained room, but which itself finds none, stays folded.
	if c := l.sourceLocked(o); r.outcome == refused && c != nil && c.folded {
		return l.judgeOutputLocked(o, true)
	}
	return r
}

func (l *Ledger) sourceLocked(o *offer) *Class { return l.classes.of(l.sources.get(uint64(o.id))) }

func (l *Ledger) judgeOutputLocked(o *offer, alwaysFold bool) *ruling {
	r := &l.ruling
	r.folds, r.by, r.part, r.output, r.heirTo = r.folds[:0], nil, partRuling{}, o.id, 0
	l.planner.Plan(o.labels, &r.plan)
	if r.plan.DroppedBy != nil {
		r.outcome = dropped
		return r
	}
	for {
		if len(r.plan.Rewrites)+len(r.folds) > 0 {
			r.output = l.outputID(o, r.plan.Labels)
		}
		r.demands = l.demandsLocked(r.demands[:0], &r.plan)
		r.held = 0
		if r.output != o.id || !o.notForwarded {
			r.held = l.outputs.get(uint64(r.output))
		}
		if r.held != 0 {
			// The end of a series that never flowed is no reason to merge one that does.
			if o.fleeting && r.output != o.id && l.classes.of(r.held).Action == Forward {
				return r.refuse(nil, noLiveSample)
			}
			r.outcome = admitted
			return r
		}
		if l.wasFlowingLocked(o, r) {
			return l.checkMemoryLocked(o, r)
		}
		full := r.fullValueLimit(o, alwaysFold)
		if full < 0 {
			return l.judgeRoomLocked(o, r)
		}
		if d := &r.demands[full]; !d.Rule.Fold {
			return r.refuse(d, causeOf(d.hasRoom(1)))
		}
		r.folds = append(r.folds, r.demands[full])
		r.folds[len(r.folds)-1].Budget = nil // Fold overwrites it
		l.planner.Fold(&r.plan, full)
	}
}

func causeOf(hasRoom bool) cause {
	if hasRoom {
		return barred
	}
	return noRoom
}

func (r *ruling) refuse(by *demand, why cause) *ruling {
	r.outcome, r.by, r.cause = refused, by, why
	return r
}

// wasFlowingLocked reports whether the series was forwarded, as itself or alone
// under other labels, before the rules changed. Limits then don't ask.
func (l *Ledger) wasFlowingLocked(o *offer, r *ruling) bool {
	if c := l.sourceLocked(o); c != nil {
		return !c.folded && !l.IsMerged(o.id, c.EditID)
	}
	if r.output == o.id {
		return false
	}
	c := l.classes.of(l.outputs.get(uint64(o.id)))
	return c != nil && c.Action == Forward
}

// inheritanceLocked returns the family of the merged series that a source fed under
// the old rules, if its new output may take that one's place without asking. Each
// has one heir, so editing a rule neither cuts a metric off nor lets a flood in.
func (l *Ledger) inheritanceLocked(o *offer, r *ruling) series.ID {
	c := l.sourceLocked(o)
	if c == nil || c.validFor == l.generation || c.folded && len(r.folds) == 0 {
		return 0
	}
	l.labels = c.Edit.Apply(l.labels[:0], o.labels)
	former := l.Hasher.FamilyID(l.outputID(o, l.labels), l.labels, series.PartOf(l.labels))
	if heir := l.heirs.get(uint64(former)); heir != 0 && heir.payload() != l.heirPayload(r) {
		return 0
	}
	return former
}

func (l *Ledger) heirPayload(r *ruling) uint32 {
	return 1 + uint32(l.Hasher.FamilyID(r.output, r.plan.Labels, r.plan.Part).Mixed()%maxPayload)
}

// fullValueLimit returns the index of the first live limit on values that has no room, or -1.
func (r *ruling) fullValueLimit(o *offer, alwaysFold bool) int {
	for i := range r.demands {
		d := &r.demands[i]
		if d.countsValues() && !d.Rule.DryRun && (alwaysFold && d.Rule.Fold || !d.hasRoom(1) || d.isBarred(o)) {
			return i
		}
	}
	return -1
}

// judgeRoomLocked asks the limits on series about a new output.
func (l *Ledger) judgeRoomLocked(o *offer, r *ruling) *ruling {
	first := r.firstLiveDemand()
	if o.fleeting {
		if first != nil {
			return r.refuse(first, noLiveSample)
		}
		r.outcome = passedUntracked
		return r
	}
	if r.heirTo = l.inheritanceLocked(o, r); r.heirTo != 0 {
		return l.checkMemoryLocked(o, r)
	}
	need := 1
	if r.plan.Part.Kind != series.NotAPart {
		need = l.judgePartLocked(o, r)
	}
	for i := range r.demands {
		if d := &r.demands[i]; d.reserves() && (r.part.barred || !d.hasRoom(need)) {
			return r.refuse(d, causeOf(r.part.barred && r.allHaveRoom(need)))
		}
	}
	return l.checkMemoryLocked(o, r)
}

func (r *ruling) firstLiveDemand() *demand {
	for i := range r.demands {
		if !r.demands[i].Rule.DryRun {
			return &r.demands[i]
		}
	}
	return nil
}

func (r *ruling) allHaveRoom(need int) bool {
	for i := range r.demands {
		if d := &r.demands[i]; d.reserves() && !d.hasRoom(need) {
			return false
		}
	}
	return true
}

// checkMemoryLocked admits a new output if there is memory for it. Series that
// can pass untracked give way first, then new budgets, and budgets in use last.
func (l *Ledger) checkMemoryLocked(o *offer, r *ruling) *ruling {
	// A flowing series, or a part of a flowing histogram, must pass either way.
	mustPass := r.part.promised || l.wasFlowingLocked(o, r)
	limited, rewritten := r.firstLiveDemand() != nil, r.output != o.id
	need := idtable.BytesPerEntry
	if l.metricLocked(r.plan.Labels) == nil {
		need += metricBytes(r.plan.Labels.Metric())
	}
	for i := range r.demands {
		if d := &r.demands[i]; d.budget == nil {
			need += budgetBytes(d.By)
		}
	}
	switch {
	case l.Series.HasSpareRoom(need), (limited || rewritten || mustPass) && l.Series.HasRoom(need),
		(limited || mustPass) && !rewritten && need == idtable.BytesPerEntry && l.Series.HasPromisedRoom(need):
		r.outcome = admitted
	case mustPass || !limited && !rewritten:
		r.outcome, r.cause = passedUntracked, noMemory
	default:
		r.refuse(r.firstLiveDemand(), noMemory)
	}
	return r
}
