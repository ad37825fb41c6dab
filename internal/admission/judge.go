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
	// batch is nil when the question comes from Explain.
	batch *Batch
}

type outcome uint8

const (
	admitted outcome = iota
	// passedUntracked is for a series that need not be refused, when it can't or needn't be remembered.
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

// verdict is what is to become of an offer.
type verdict struct {
	outcome outcome
	output  series.ID
	// held is the output's class if it has its places, and lost if they have passed to a new target.
	held, lost Class
	// keepsPlace is true if the output takes over from the series' former one, and so asks no limit for room.
	keepsPlace bool
	family     family
	borrower   *borrower
	// by is the demand that was refused. It may be nil unless the cause is noRoom or barred.
	by    *demand
	cause cause
}

func (o *offer) refuse(by *demand, why cause) { o.outcome, o.by, o.cause = refused, by, why }

func (o *offer) isPart() bool { return o.plan.Part.Kind != series.NotAPart }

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

func (o *offer) firstLiveDemand() *demand {
	for i := range o.demands {
		if !o.demands[i].Rule.DryRun {
			return &o.demands[i]
		}
	}
	return nil
}

func (o *offer) borrows() bool {
	return slices.ContainsFunc(o.demands, func(d demand) bool { return d.borrows > 0 && !d.Rule.DryRun })
}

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
	o.verdict, o.folds, o.demands = verdict{output: o.id}, o.folds[:0], o.demands[:0]
	j.rules.PlanWithReplica(o.labels, o.replica, &o.plan)
	return o.plan.DroppedBy == nil
}

// findBudgets works out the output, its demands and its family from the plan.
func (j *judge) findBudgets(o *offer) {
	if len(o.plan.Rewrites) > 0 {
		o.output = j.outputID(o, o.plan.Labels)
	}
	o.demands = j.budgets.demands(o.demands[:0], &o.plan, j.stats)
	if !o.isPart() {
		return
	}
	o.family = family{id: j.env.Hasher.FamilyID(o.output, o.plan.Labels, o.plan.Part), part: o.plan.Part, timestamp: j.timestampOf(o)}
	for i := range o.demands {
		o.family.budgetsKey += bit(o.demands[i].reserves() && (j.batch == nil || !j.batch.Whole), o.demands[i].key)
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
			j.judgeRoom(o)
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
	o.borrower = nil
	if o.target != nil && slices.ContainsFunc(o.demands, func(d demand) bool { return d.budget != nil && d.budget.ended > 0 }) {
		o.borrower = &borrower{target: o.target, slice: j.env.slice, returns: o.lost.exists()}
	}
	// The end of a series that never flowed is no reason to merge one that does.
	onlyEnds := !o.live && !o.former.exists() && o.output != o.former.id
	if onlyEnds && o.held.exists() && (c.Action == Forward || c.sources == oneSource) {
		o.refuse(nil, noLiveSample)
	}
	return o.held.exists()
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
	return e != nil && slices.ContainsFunc(c.group.charges, func(ch charge) bool {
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
		return j.index.inheritedID(o.labels) != 0
	case f.id == o.output:
		return true // a source that left it has taken the place along
	case f.folded():
		return f.alone && len(o.folds) == 0 && !o.mayFold()
	default:
		return f.alone || f.id == o.id
	}
}

func (o *offer) mayFold() bool {
	return slices.ContainsFunc(o.demands, func(d demand) bool { return d.Rule.Fold && !d.Rule.DryRun })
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

// formerFamily returns the key of the family that the series has left.
func (j *judge) formerFamily(o *offer) uint64 {
	labels := o.labels
	if o.former.source.exists() {
		labels = o.formerLabels
	}
	return uint64(j.env.Hasher.FamilyID(o.former.id, labels, series.PartOf(labels))) + budgetsKeyOf(o.former.output.group.charges)
}

// fullValueLimit returns the index of the first live limit on values that has no room, or -1.
func (j *judge) fullValueLimit(o *offer, staysFolded bool) (int, cause) {
	for i := range o.demands {
		limit := &o.demands[i]
		switch {
		case !limit.countsValues() || limit.Rule.DryRun:
		case !limit.hasRoom(1, o.borrower):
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
	if !o.live {
		o.outcome = passedUntracked
		if o.firstLiveDemand() != nil {
			o.refuse(o.firstLiveDemand(), noLiveSample)
		}
		return
	}
	f, need := &o.family, 1
	o.keepsPlace = j.mayTakeOver(o)
	if f.budgetsKey != 0 {
		need = j.judgePart(o)
	}
	if o.keepsPlace {
		need = 0
	}
	for i := range o.demands {
		if limit := &o.demands[i]; limit.reserves() && !limit.hasRoom(need*j.partsLeft(limit), o.borrower) {
			o.refuse(limit, noRoom)
			return
		}
	}
	if need > 1 && f.shape != nil && f.shape.barriers.bar(f.timestamp, o.borrows()) {
		o.refuse(&o.demands[slices.IndexFunc(o.demands, func(d demand) bool { return d.reserves() })], barred)
		return
	}
	j.checkMemory(o)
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
	if j.batch == nil {
		return h.shapes[h.shapeKey(f.part, f.budgetsKey)].size()
	}
	// While there is no room at all the size doesn't matter, and learning it would slow an explosion down.
	if f.isFull = slices.ContainsFunc(o.demands, func(d demand) bool { return d.reserves() && !d.hasRoom(1, o.borrower) }); f.isFull {
		f.shape = h.pauseLearning(f)
	} else {
		f.shape = h.learn(f)
		j.surveyParts()
	}
	f.size = f.shape.size()
	return f.size
}

// surveyParts learns from all the new families of a request before the first is admitted.
func (j *judge) surveyParts() {
	b, h, o := j.batch, &j.histograms, j.batch.ahead
	if b.surveyed {
		return
	}
	b.surveyed = true
	var parts []partSeen
	for i := range b.Misses {
		m := &b.Misses[i]
		if m.kind == notLive || b.Classes[m.Entry].exists() || j.read(o, m) != nil || series.PartOf(o.labels).Kind == series.NotAPart || !j.plan(o) {
			continue
		}
		j.findBudgets(o)
		if o.family.budgetsKey == 0 || h.families.Get(o.family.key()) != 0 {
			continue
		}
		if s := h.learn(&o.family); s != nil {
			parts = append(parts, partSeen{s, o.family.key(), h.partKey(o.plan.Part), traitsOf(o.plan.Part)})
		}
	}
	h.estimate(survey(parts))
}

// countParts counts what a Whole batch asks of each limit.
func (j *judge) countParts() {
	b, o, outputs := j.batch, j.batch.ahead, map[series.ID]bool{}
	b.partsLeft = map[uint64]int{}
	for i := range b.Misses {
		if j.read(o, &b.Misses[i]) != nil || !j.plan(o) {
			continue
		}
		j.findBudgets(o)
		if !outputs[o.output] {
			outputs[o.output] = true
			for _, limit := range o.demands {
				b.partsLeft[limit.definition]++
			}
		}
	}
}

func (j *judge) partsLeft(limit *demand) int {
	if j.batch == nil {
		return 1
	}
	return max(1, j.batch.partsLeft[limit.definition])
}

// checkMemory admits a new output if there is memory for it. Budgets in use admit the longest.
func (j *judge) checkMemory(o *offer) {
	const newGroup = 512 // about what a group and its classes cost
	account, limited, rewritten := j.env.Series, o.firstLiveDemand() != nil, o.output != o.id
	// A flowing series, or a part of a flowing histogram, must pass either way.
	mustPass := o.family.promised || o.keepsPlace
	o.outcome = admitted
	if account.HasRoom(newGroup + len(o.plan.Part.Family)) {
		return
	}
	inUse, held := false, 0
	if m := j.groups.metricNamed(o.plan.Labels.Metric()); m != nil {
		inUse = !slices.ContainsFunc(o.demands, func(d demand) bool { return d.budget == nil })
		held = m.groups*newGroup + 2*m.forwarded*idtable.BytesPerEntry
	}
	switch {
	case (limited || rewritten) && account.HasRoomFor(held, newGroup):
		// It would be refused, and another metric has filled the memory.
	case (mustPass || limited && !rewritten) && inUse && account.HasPromisedRoom(idtable.BytesPerEntry):
		// It needs only an entry, and gets that from the reserve.
	case mustPass || !limited && !rewritten:
		o.outcome = passedUntracked
	default:
		o.refuse(o.firstLiveDemand(), noMemory)
	}
}

// wouldRefuse reports whether a dry run, had it been enforced all along, would now have no room for the series.
func (j *judge) wouldRefuse(o *offer, limit *demand) bool {
	before := o.held
	if o.keepsPlace {
		before = o.former.output
	}
	if ch, _ := before.group.chargeIn(limit.budget); (o.held.exists() || o.keepsPlace) && !ch.is(chargeOver) {
		return false
	}
	if limit.hasRoom(j.partsLeft(limit), o.borrower) {
		return false
	}
	limit.borrows = 0
	return true
}
