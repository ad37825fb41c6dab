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

	folded series.Labels
}

// Over is a dry-run limit that has no room, with the counts of its budget if it has any.
type Over struct {
	Rule   *policy.Rule
	Budget *Dropped
}

// TryDryRuns fills in what each dry run would do to a series, if it were the only one.
func (s *Stats) TryDryRuns(f *Forwarded) {
	for _, dry := range f.Plan.DryRuns {
		if dry.Dropped {
			f.Effects = append(f.Effects, Effect{Rule: s.Of(dry.Rule), Kind: wouldDrop})
		} else {
			s.tryChange(f, dry.Rule, dry.Labels)
		}
	}
	for _, over := range f.Over {
		if !over.Rule.Fold {
			f.Effects = append(f.Effects, Effect{s.Of(over.Rule), wouldDrop, over.Budget})
			continue
		}
		f.folded = append(f.folded[:0], f.Plan.Labels...)
		for i, l := range f.folded {
			if slices.Contains(over.Rule.Labels, l.Name) {
				f.folded[i] = series.Label{Name: l.Name, Value: policy.Overflow}
			}
		}
		s.tryChange(f, over.Rule, f.folded)
	}
}

// TryTogether fills in that all dry runs together would give a series other labels, or with nil leave it out.
func (s *Stats) TryTogether(f *Forwarded, labels series.Labels) {
	if labels == nil {
		f.Effects = append(f.Effects, Effect{Rule: s.Of(allDryRuns), Kind: wouldDrop})
	} else {
		s.tryChange(f, allDryRuns, labels)
	}
}

// WaitsIn is the effect on a refused series that a budget would take in, if all dry runs together made room there.
func (s *Stats) WaitsIn(budget *Dropped) Effect { return Effect{s.Of(allDryRuns), Drops, budget} }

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
