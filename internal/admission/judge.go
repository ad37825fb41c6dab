package admission

import (
	"slices"
	"strings"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// judge works out verdicts, under the controller's lock. It gives out no place, so Explain can ask it too.
type judge struct {
	*Controller
	batch *Batch
	// explaining is true if the question comes from Explain, and so must change nothing.
	explaining bool
	// surveying is true until all of the batch has been seen once.
	surveying bool
	// hasWaited is true once the batch's wait is over.
	hasWaited bool
	// demandsOf is the group from which the offer's demands were taken, or nil if they come from a plan.
	demandsOf *group
}

type outcome uint8

const (
	admitted outcome = iota
	// passedUntracked is for a series that need not be refused, when it can't or needn't be remembered.
	passedUntracked
	dropped
	refused
	// inDoubt is for a verdict that is put off, since it would rest on a guess at the size of a histogram.
	inDoubt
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

// verdict is what is to become of an offer.
type verdict struct {
	outcome outcome
	output  series.ID
	// slot is that of the output's class, if a series that is alike has shown it.
	slot uint32
	// held is the output's class if it has its places, and lost if it had them until its target ended. Without places
	// it needs room, unless keepsPlace: it then takes over those of the series' former output.
	held, lost Class
	keepsPlace bool
	family     family
	borrower   *borrower
	// by is the demand that was refused. It may be nil unless the cause is noRoom or barred.
	by    *demand
	cause cause
}

func (o *offer) refuse(by *demand, why cause) { o.outcome, o.by, o.cause = refused, by, why }

// findVerdict works out what is to become of a series.
func (j *judge) findVerdict(o *offer) {
	// The parts of a histogram would leave a fold at different scrapes, so it stays until the rules change.
	staysFolded := o.former.folded() && o.former.source.epoch >= j.rules.since && series.PartOf(o.labels).Kind != series.NotAPart
	// So does a series whose value has gained room, but which itself finds none.
	j.judgeFolding(o, staysFolded)
	if o.outcome == refused && o.former.folded() && !staysFolded {
		j.judgeFolding(o, true)
	}
}

// plan runs the rewrites, and reports whether they keep the series.
func (j *judge) plan(o *offer) (kept bool) {
	o.verdict, o.folds, o.demands, j.demandsOf = verdict{output: o.id}, o.folds[:0], o.demands[:0], nil
	j.rules.PlanWithReplica(o.labels, o.replica, &o.plan)
	return o.plan.DroppedBy == nil
}

// findBudgets works out the output, its demands and its family from the plan.
func (j *judge) findBudgets(o *offer) {
	if len(o.plan.Rewrites) > 0 {
		o.output = j.outputID(o, o.plan.Labels)
	}
	o.demands, o.family = j.budgets.demands(o.demands[:0], &o.plan, j.stats), family{}
	if part := &o.plan.Part; part.Kind != series.NotAPart {
		var t terms
		t.add(j.env.Hasher, o.plan.Labels)
		j.findFamily(o, &t, part.Kind, j.env.Hasher.Term(series.NameLabel, part.Family))
	}
}

// findFamily is for an output with these terms, whose demands are known.
func (j *judge) findFamily(o *offer, t *terms, kind series.PartKind, name uint64) {
	j.histograms.describe(&o.family, o.output, t, kind, name)
	o.family.timestamp = j.timestampOf(o)
	for i := range o.demands {
		o.family.budgetsKey += bit(o.demands[i].reserves() && !j.batch.Whole, o.demands[i].key)
	}
}

func (j *judge) judgeFolding(o *offer, staysFolded bool) {
	if !j.plan(o) {
		o.outcome = dropped
		return
	}
	for {
		j.findBudgets(o)
		if j.findOutput(o) {
			return
		}
		if o.keepsPlace = j.wasFlowing(o); o.keepsPlace {
			j.checkMemory(o)
			return
		}
		full, why := j.fullValueLimit(o, staysFolded)
		if full < 0 {
			if j.judgeRoom(o); o.outcome == admitted {
				j.checkMemory(o)
			}
			return
		}
		limit := o.demands[full].Rule
		if !limit.Fold {
			o.refuse(&o.demands[full], why)
			return
		}
		o.folds = append(o.folds, o.demands[full])
		j.rules.Fold(&o.plan, full)
		o.plan.Rewrites, o.plan.Results = append(o.plan.Rewrites, limit), append(o.plan.Results, o.plan.Labels)
	}
}

// findOutput reports whether the output has its places already, which settles the verdict.
func (j *judge) findOutput(o *offer) bool {
	c := o.former.output
	if o.output != o.former.id || !c.exists() {
		c = j.index.classOf(&j.index.outputs, o.output)
	}
	o.held, o.lost = c, (Class{})
	if c.exists() && o.live && o.hasLostPlace(c) {
		o.held, o.lost = Class{}, c
	}
	j.findBorrower(o)
	// The end of a series that never flowed is no reason to merge one that does.
	onlyEnds := !o.live && !o.former.exists() && o.output != o.former.id
	if onlyEnds && o.held.exists() && (c.Action == Forward || c.sources == oneSource) {
		o.refuse(nil, noLiveSample)
	}
	return o.held.exists()
}

func (j *judge) findBorrower(o *offer) {
	o.borrower = nil
	for i := range o.demands {
		if b := o.demands[i].budget; b != nil && b.ended > 0 && o.target != nil {
			t := o.target
			o.borrower = &borrower{
				target: t, holds: t.size + t.reserved, wouldHold: t.size - t.over, asksAt: j.timestampOf(o), slice: j.env.slice, returns: o.lost.exists(),
			}
			return
		}
	}
}

// fullValueLimit returns the index of the first live limit on values that has no room, or -1.
func (j *judge) fullValueLimit(o *offer, staysFolded bool) (int, cause) {
	for i := range o.demands {
		limit := &o.demands[i]
		switch {
		case !limit.countsValues() || limit.Rule.DryRun:
		case !limit.findRoom(1, o.borrower):
			return i, noRoom
		case staysFolded && foldedBy(o.former.source.Edit, limit.Rule), j.isBarred(o, limit):
			return i, barred
		}
	}
	return -1, 0
}

func foldedBy(edit *series.Edit, limit *policy.Rule) bool {
	return limit.Fold && slices.ContainsFunc(limit.Labels, func(name string) bool { return strings.HasPrefix(edit.Set.Get(name), policy.Overflow) })
}

// isBarred reports whether a value had no room when other parts of the offer's scrape came.
func (j *judge) isBarred(o *offer, limit *demand) bool {
	if limit.budget == nil || !limit.budget.barriers.bar(j.timestampOf(o), limit.borrows > 0) {
		return false
	}
	value, held := limit.budget.values[limit.value]
	return !held || o.timestamp <= value.barredUpTo
}

// judgeRoom asks the limits on series about a new output.
func (j *judge) judgeRoom(o *offer) {
	if o.keepsPlace = j.mayTakeOver(o); !o.live {
		if o.keepsPlace {
			return // so that the place can pass on with its target's others
		}
		o.outcome = passedUntracked
		if o.firstLiveDemand() != nil {
			o.refuse(o.firstLiveDemand(), noLiveSample)
		}
		return
	}
	f, need := &o.family, 1
	if f.budgetsKey != 0 {
		need = j.judgePart(o)
	}
	if o.keepsPlace {
		need = 0
	}
	if f.size > 0 && !f.isFull && !f.isWhole && j.mustSeeMore(o) {
		if o.outcome = inDoubt; j.surveying {
			j.histograms.putOff(f)
		}
		return
	}
	for i := range o.demands {
		if limit := &o.demands[i]; limit.reserves() && !limit.findRoom(need*j.partsLeft(o, limit), o.borrower) {
			if o.refuse(limit, noRoom); limit.budget.holdsGuess() && j.mayWait() {
				o.outcome = inDoubt
			}
			return
		}
	}
	if need > 1 && f.shape != nil && f.shape.barriers.bar(f.timestamp, o.borrows()) {
		o.refuse(&o.demands[slices.IndexFunc(o.demands, func(d demand) bool { return d.reserves() })], barred)
	}
}

// mustSeeMore reports whether the verdict on the first part of a family is put off until more parts have come.
func (j *judge) mustSeeMore(o *offer) bool {
	s := o.family.shape
	lacksRoom := func(n int) bool {
		return slices.ContainsFunc(o.demands, func(d demand) bool { return d.reserves() && !d.findRoom(s.size()+n, o.borrower) })
	}
	switch {
	case s == nil:
		return false
	case j.surveying && (!s.isSettled() || lacksRoom(len(j.batch.Misses))):
		return true // the request may show other buckets than those of the flowing families
	default:
		return s.isWorthAWait() && lacksRoom(maxParts) && j.mayWait()
	}
}

// judgePart returns how much room a new part needs.
func (j *judge) judgePart(o *offer) int {
	h, f := &j.histograms, &o.family
	h.place(f, &j.rules)
	// A family takes over whole: the first part for all, and then only if no other has.
	o.keepsPlace = o.keepsPlace && (!f.opens || h.families.Get(j.formerFamily(o)) != 0)
	if f.promised {
		return 0
	}
	if !f.opens || o.keepsPlace {
		return 1
	}
	if j.explaining {
		return h.shapes[f.shapeKey()].size()
	}
	// While there is no room at all the size doesn't matter, and learning it would slow an explosion down.
	for i := range o.demands {
		limit := &o.demands[i]
		f.isFull = f.isFull || limit.reserves() && !limit.findRoom(1, o.borrower) && !limit.budget.holdsGuess()
	}
	if f.isFull {
		h.pauseLearning(f)
	} else {
		h.learn(f)
	}
	if f.size = f.shape.size(); !j.surveying {
		if own, isWhole := h.undecided[f.key()]; isWhole {
			f.size, f.isWhole = own.size, true
		}
	}
	return f.size
}

// newGroupBytes is about what a group and its classes cost.
const newGroupBytes = 512

// checkMemory admits a new output if there is memory for it. Budgets in use admit the longest.
func (j *judge) checkMemory(o *offer) {
	account, limited, rewritten := j.env.Series, o.firstLiveDemand() != nil, o.output != o.id
	// A flowing series, or a part of a flowing histogram, must pass either way.
	mustPass := o.family.promised || o.keepsPlace
	o.outcome = admitted
	if account.HasRoom(newGroupBytes + len(o.plan.Part.Family)) {
		return
	}
	inUse, held := false, 0
	if m := j.groups.metricNamed(o.plan.Labels.Metric()); m != nil {
		inUse = !slices.ContainsFunc(o.demands, func(d demand) bool { return d.budget == nil })
		held = m.groups*newGroupBytes + 2*m.forwarded*idtable.BytesPerEntry
	} else if rewritten {
		// In a flood of names each is small, so those under one rule claim together.
		held = min(len(j.groups.metrics), j.stats.Of(o.plan.Rewrites[0]).Changed()) * newGroupBytes
	}
	switch {
	case (limited || rewritten) && account.HasRoomFor(held, newGroupBytes):
		// It would be refused, and another metric has filled the memory.
	case (mustPass || limited && !rewritten) && inUse && account.HasPromisedRoom(idtable.BytesPerEntry):
		// It needs only an entry, and gets that from the reserve.
	case mustPass || !limited && !rewritten:
		o.outcome = passedUntracked
	default:
		o.refuse(o.firstLiveDemand(), noMemory)
	}
}
