package analyze

import (
	"slices"

	"github.com/cardguard/cardguard/internal/cli/scrape"
	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// limiter admits units in order of arrival. A unit is one series or all the
// parts of a histogram or summary, with every source that is merged into them.
// A running guard has to reserve room for parts that are still to come; here all
// are known before any is decided.
type limiter struct {
	units [][]waiting
	// unitOf maps the id that a unit's series share to its place in units, plus 1.
	unitOf  idtable.Table
	budgets map[uint64]*budget
	// values holds the values that have a place, for all budgets together.
	values idtable.Table
	// claimed maps an output to the last unit that asked for it, by its place plus 1.
	claimed idtable.Table

	// For the unit being decided.
	members []member
	asked   []*budget
}

// waiting is an offered series that a limit covers.
type waiting struct {
	line   scrape.Line
	metric *metric
}

type member struct {
	output
	// isNew is false if the output is already forwarded, or asked for by another member.
	isNew bool
}

type budget struct {
	limit     *tally
	by        []string
	used, max int

	// What the unit being decided asks for: room for its new series or, in a
	// value limit, for the one value that they share.
	isAsked   bool
	sources   int
	newSeries int
	value     uint64
}

func (l *limiter) enqueue(familyID series.ID, part series.Part, w waiting) {
	key := familyID.Mixed()
	if part.Kind == series.NotAPart {
		key++ // a plain series is no part of a summary of the same name
	}
	place := l.unitOf.Get(key)
	if place == 0 {
		l.units = append(l.units, nil)
		place = uint32(len(l.units))
		l.unitOf.Put(key, place)
	}
	l.units[place-1] = append(l.units[place-1], w)
}

func (a *Analysis) applyLimits() error {
	l := &a.limiter
	l.budgets = map[uint64]*budget{}
	for i, unit := range l.units {
		l.members, l.asked = l.members[:0], l.asked[:0]
		for _, w := range unit {
			if err := a.read(w.line); err != nil {
				return err
			}
			a.ask(uint32(i+1), w.metric)
		}
		a.decide()
		if i%progressEvery == 0 {
			a.opts.Progress("applying limits", 100*i/len(l.units))
		}
	}
	l.units = nil
	return nil
}

// ask plans the series in a.labels, folds it where it must be, and notes the room that it needs.
func (a *Analysis) ask(unit uint32, m *metric) {
	l, plan := &a.limiter, &a.plan
	a.planner.PlanWithReplica(a.labels, a.replica, plan)
	var foldedBy *tally
	for i := 0; i < len(plan.Budgets); i++ {
		if rule := plan.Budgets[i].Rule; rule.Fold && !rule.DryRun {
			if b := a.budgetOf(&plan.Budgets[i]); !l.hasRoom(b) {
				foldedBy, b.limit.exceeded = b.limit, true
				a.planner.Fold(plan, i)
				i--
			}
		}
	}

	out := a.outputOf(m, foldedBy)
	isNew := !a.tallies.isForwarded(out.id) && l.claimed.Put(out.id.Mixed(), unit) != unit
	l.members = append(l.members, member{output: out, isNew: isNew})
	for i := range plan.Budgets {
		b := a.budgetOf(&plan.Budgets[i])
		if !b.isAsked {
			b.isAsked, b.sources, b.newSeries = true, 0, 0
			l.asked = append(l.asked, b)
		}
		b.sources++
		if isNew {
			b.newSeries++
		}
		if rule := b.limit.rule; rule.Fold && rule.DryRun && !l.hasRoom(b) {
			b.limit.imagine(a.foldedID(rule.Labels), plan.Part)
		}
	}
}

// budgetOf finds a planned budget, and sets the value that is asked of it.
func (a *Analysis) budgetOf(planned *policy.Budget) *budget {
	limit := a.tallies.of[planned.Rule]
	key := a.chain(uint64(limit.place), planned.By)
	b := a.limiter.budgets[key]
	if b == nil {
		b = &budget{limit: limit, by: slices.Clone(planned.By), max: planned.Max}
		a.limiter.budgets[key], limit.budgets = b, append(limit.budgets, b)
	}
	b.value = a.chain(key, planned.Values)
	return b
}

func (a *Analysis) chain(key uint64, texts []string) uint64 {
	for _, text := range texts {
		key = a.hasher.Pair(key, a.hasher.Text(text))
	}
	return key
}

// foldedID tells apart the series that a fold of these labels would leave.
func (a *Analysis) foldedID(names []string) series.ID {
	id := series.ID(a.plan.Part.Kind)
	for _, l := range a.plan.Labels {
		if slices.Contains(names, l.Name) {
			l = series.Label{Name: l.Name, Value: policy.Overflow}
		}
		id += series.ID(a.hasher.TermOf(&l))
	}
	return id
}

// need returns how many places the unit would take in a budget.
func (l *limiter) need(b *budget) int {
	switch {
	case b.limit.rule.Kind == policy.SeriesLimit:
		return b.newSeries
	case l.values.Get(b.value) == 0:
		return 1
	}
	return 0
}

func (l *limiter) hasRoom(b *budget) bool { return b.used+l.need(b) <= b.max }

// decide admits the unit if every live budget has room for all of it.
func (a *Analysis) decide() {
	l := &a.limiter
	for _, b := range l.asked {
		b.isAsked = false
	}
	if i := slices.IndexFunc(l.asked, func(b *budget) bool { return !b.limit.rule.DryRun && !l.hasRoom(b) }); i >= 0 {
		l.refuse(l.asked[i].limit)
		return
	}
	for _, b := range l.asked {
		b.limit.matched += b.newSeries
		if l.hasRoom(b) {
			b.used += l.need(b)
			if b.limit.rule.Kind == policy.ValueLimit {
				l.values.Put(b.value, 1)
			}
			continue
		}
		b.limit.exceeded = true
		b.limit.saved += b.newSeries
		if !b.limit.rule.Fold {
			b.limit.dropped += b.sources
		}
	}
	for _, m := range l.members {
		a.tallies.forward(m.output)
	}
}

func (l *limiter) refuse(limit *tally) {
	limit.exceeded = true
	limit.dropped += len(l.members)
	for _, m := range l.members {
		if m.isNew || m.changedBy == nil {
			limit.saved++
		} else {
			m.changedBy.saved++
		}
	}
}
