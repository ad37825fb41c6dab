package analyze

import (
	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// tally is what one rule did. A body holds one sample for each series.
type tally struct {
	rule                            *policy.Rule
	place                           uint32
	matched, saved, dropped, merged int
	budgets                         []*budget
	// exceeded is true once a budget of this limit had no room.
	exceeded bool

	// For a dry run: the series that it would change, and those that they would become.
	before map[series.ID]bool
	after  map[series.ID]imagined
}

// imagined is a series that a dry run would make.
type imagined struct {
	sources    int
	isQuantile bool
}

func (t *tally) imagine(id series.ID, part series.Part) {
	t.after[id] = imagined{sources: t.after[id].sources + 1, isQuantile: part.Kind == series.Quantile}
}

// tallies follows series to the storage, and credits each one that doesn't get there to a rule.
type tallies struct {
	list []*tally
	of   map[*policy.Rule]*tally
	// outputs maps each forwarded series to its state.
	outputs idtable.Table
	// rewritten holds the series after live rewrites, if a dry run needs them.
	rewritten *idtable.Table
}

// The state of an output is some of these bits and, above them, the place of a
// rule that changed one of its sources.
const (
	present uint32 = 1 << iota
	hasSeveralSources
	placeShift = iota
)

// output is a series on its way to the storage.
type output struct {
	id         series.ID
	metric     *metric
	changedBy  *tally // the last rewrite or fold, or nil
	isQuantile bool
}

func newTallies(rules []*policy.Rule) tallies {
	ts := tallies{of: map[*policy.Rule]*tally{}}
	for i, rule := range rules {
		t := &tally{rule: rule, place: uint32(i)}
		if rule.DryRun {
			t.before, t.after = map[series.ID]bool{}, map[series.ID]imagined{}
			ts.rewritten = new(idtable.Table)
		}
		ts.list, ts.of[rule] = append(ts.list, t), t
	}
	return ts
}

func (ts *tallies) noteRewrites(hasher series.Hasher, plan *policy.Plan) {
	for _, rule := range plan.Rewrites {
		ts.of[rule].matched++
	}
	if plan.DroppedBy != nil {
		t := ts.of[plan.DroppedBy]
		t.matched++
		t.saved++
		t.dropped++
		return
	}
	if ts.rewritten == nil {
		return
	}
	id := hasher.ID(plan.Labels)
	ts.rewritten.Put(id.Mixed(), 1)
	for _, dry := range plan.DryRuns {
		t := ts.of[dry.Rule]
		t.matched++
		t.before[id] = true
		if dry.Dropped {
			t.dropped++
		} else {
			t.imagine(hasher.ID(dry.Labels), series.PartOf(dry.Labels))
		}
	}
}

func (ts *tallies) isForwarded(id series.ID) bool { return ts.outputs.Get(id.Mixed()) != 0 }

func (ts *tallies) forward(out output) {
	previous := ts.outputs.Get(out.id.Mixed())
	place := previous >> placeShift
	if out.changedBy != nil {
		place = out.changedBy.place
	}
	if previous == 0 {
		ts.outputs.Put(out.id.Mixed(), place<<placeShift|present)
		out.metric.forwarded++
		return
	}
	ts.outputs.Put(out.id.Mixed(), place<<placeShift|present|hasSeveralSources)

	// Distinct series coincide only if a rule changed one of them.
	t, sources := ts.list[place], 1
	if previous&hasSeveralSources == 0 {
		sources = 2
	}
	if out.isQuantile { // quantiles can't be merged, so none of them arrives
		t.saved += sources
		t.dropped += sources
		out.metric.forwarded -= sources - 1
	} else {
		t.saved++
		t.merged += sources
	}
}

func (ts *tallies) finishDryRuns() {
	for _, t := range ts.list {
		t.saved += len(t.before)
		for id, out := range t.after {
			if ts.rewritten.Get(id.Mixed()) != 0 && !t.before[id] {
				out.sources++ // it joins a series that is there anyway
			} else {
				t.saved--
			}
			if out.sources > 1 && out.isQuantile {
				t.saved++
				t.dropped += out.sources
			} else if out.sources > 1 {
				t.merged += out.sources
			}
		}
	}
}
