package rulestats

import (
	"slices"
	"sync/atomic"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// trial counts, exactly, the series that a dry-run rewrite or fold would leave.
// A saving is a difference of two counts, which estimates would drown in their errors.
type trial struct {
	// outputs holds a fingerprint of the one series that would lead to an output, or coincides, or joins.
	outputs idtable.Expiring
	// changed counts the series that the rule would change, alone those that would coincide with none.
	// joined counts the outputs that flow anyway.
	changed, alone, joined int
	// samples counts the samples of changed series since the last tick.
	samples atomic.Uint64
}

const (
	joins = iota + 1
	coincides
)

func (t *trial) count(e idtable.Entry, change int) {
	if e.Payload() > coincides {
		t.alone += change
	} else if e.Payload() == joins {
		t.joined += change
	}
}

func (t *trial) forget(e idtable.Entry) { t.count(e, -1) }

// coinciding returns the share of so many samples that belongs to series that would coincide.
func (t *trial) coinciding(samples uint64) uint64 {
	if t.changed <= t.alone {
		return 0
	}
	return uint64(float64(samples)*float64(t.changed-t.alone+t.joined)/float64(t.changed) + 0.5)
}

func (r *Rule) trialOf(kind Kind) *trial {
	if kind == wouldChangeQuantile {
		return &r.quantiles
	}
	return &r.merges
}

// Forwarded is a series that the live rules forward, and that dry runs may not.
type Forwarded struct {
	ID   series.ID
	Plan *policy.Plan
	// Over lists the dry-run limits that have no room for it.
	Over []Over
	// Others holds all forwarded series.
	Others *idtable.Expiring
	// Effects gets what the dry runs would do. Uncounted is set if there was no memory for one.
	Effects   []Effect
	Uncounted bool

	labels [2]series.Labels
	edit   series.Edit
}

// Over is a dry-run limit that has no room, with the counts of its budget if it has any.
type Over struct {
	Rule   *policy.Rule
	Budget *Dropped
}

// TryDryRuns fills in what each dry run would do to a series, and all of them together.
func (s *Stats) TryDryRuns(f *Forwarded) {
	plan := f.Plan
	together, changed, dropped, refused := plan.Labels, false, false, false
	change := func(rule *policy.Rule, to series.Labels) {
		s.tryChange(f, rule, to)
		if changed {
			f.edit.Diff(plan.Labels, to)
			to = f.edit.Apply(nil, together)
		}
		f.labels[0] = append(f.labels[0][:0], to...)
		together, changed = f.labels[0], true
	}
	for _, dry := range plan.DryRuns {
		if dry.Dropped {
			f.Effects, dropped = append(f.Effects, Effect{Rule: s.Of(dry.Rule), Kind: wouldDrop}), true
		} else {
			change(dry.Rule, dry.Labels)
		}
	}
	for _, over := range f.Over {
		if !over.Rule.Fold {
			f.Effects, refused = append(f.Effects, Effect{s.Of(over.Rule), wouldDrop, over.Budget}), true
			continue
		}
		f.labels[1] = append(f.labels[1][:0], plan.Labels...)
		for i, l := range f.labels[1] {
			if slices.Contains(over.Rule.Labels, l.Name) {
				f.labels[1][i] = series.Label{Name: l.Name, Value: policy.Overflow}
			}
		}
		change(over.Rule, f.labels[1])
	}
	// Merging makes room in a limit, so a series that would be changed is not taken for refused.
	switch {
	case s.dryRuns < 2:
	case dropped || refused && !changed:
		f.Effects = append(f.Effects, Effect{Rule: s.Of(allDryRuns), Kind: wouldDrop})
	case changed:
		s.tryChange(f, allDryRuns, together)
	}
}

func (s *Stats) tryChange(f *Forwarded, rule *policy.Rule, labels series.Labels) {
	effect := Effect{Rule: s.Of(rule), Kind: wouldChange}
	if f.Plan.Part.Kind == series.Quantile {
		effect.Kind = wouldChangeQuantile
	}
	trial, to := effect.Rule.trialOf(effect.Kind), uint64(s.hasher.ID(labels))
	old := trial.outputs.Get(to)
	if old == 0 && !s.account.HasRoom(idtable.BytesPerEntry) {
		f.Uncounted = true // so the saving errs on the low side
		return
	}
	f.Effects = append(f.Effects, effect)
	payload := coincides + 1 + uint32(f.ID.Mixed()%(idtable.MaxPayload-coincides))
	if f.Others.Get(to) != 0 {
		payload = joins
	} else if old.Payload() > joins && old.Payload() != payload {
		payload = coincides
	}
	e := idtable.NewEntry(payload, s.tick/window.TicksPerSlice)
	trial.forget(trial.outputs.Put(to, e))
	trial.count(e, 1)
}
