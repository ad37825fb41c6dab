package admission

import (
	"slices"
	"sync/atomic"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// trial counts, exactly, the series that a dry-run rewrite or fold would leave.
// A saving is a difference of two counts, which estimates would drown in their errors.
type trial struct {
	// outputs holds a fingerprint of the one series that would lead to an output, or coincides.
	outputs table
	// changed counts the series that the rule would change, lone those that would coincide with none.
	changed, lone int
	// samples counts the samples of changed series since the last tick.
	samples atomic.Uint64
}

const coincides = 1

func (t *trial) forget(e entry) {
	if e.payload() > coincides {
		t.lone--
	}
}

// coinciding returns the share of so many samples that belongs to series that would coincide.
func (t *trial) coinciding(samples uint64) uint64 {
	if t.changed <= t.lone {
		return 0
	}
	return uint64(float64(samples)*float64(t.changed-t.lone)/float64(t.changed) + 0.5)
}

// trialOf returns the trial that a kind of effect counts in, or nil.
func (t *tally) trialOf(kind effectKind) *trial {
	switch kind {
	case wouldChange:
		return &t.merges
	case wouldChangeQuantile:
		return &t.quantiles
	default:
		return nil
	}
}

// tryRewritesLocked adds to l.key what the dry-run rewrites would do.
func (l *Ledger) tryRewritesLocked(r *ruling) {
	for _, dry := range r.plan.DryRuns {
		if t := l.tallyLocked(dry.Rule); dry.Dropped {
			l.key.effects = append(l.key.effects, effect{t, wouldDrop})
		} else {
			l.tryChangeLocked(t, r, l.Hasher.ID(dry.Labels))
		}
	}
}

// tryLimitLocked adds to l.key what a dry-run limit that has no room would do.
func (l *Ledger) tryLimitLocked(r *ruling, d *demand) {
	if !d.Rule.Fold {
		l.key.effects = append(l.key.effects, effect{d.tally, wouldDrop})
		return
	}
	folded := r.output
	for i := range r.plan.Labels {
		if label := &r.plan.Labels[i]; slices.Contains(d.Rule.Labels, label.Name) {
			folded += series.ID(l.Hasher.Term(label.Name, policy.Overflow) - l.Hasher.TermOf(label))
		}
	}
	l.tryChangeLocked(d.tally, r, folded)
}

func (l *Ledger) tryChangeLocked(t *tally, r *ruling, to series.ID) {
	kind := wouldChange
	if r.plan.Part.Kind == series.Quantile {
		kind = wouldChangeQuantile
	}
	trial := t.trialOf(kind)
	old := trial.outputs.get(uint64(to))
	if old == 0 && !l.Cache.HasRoom(idtable.BytesPerEntry) {
		// Counted as unchanged, so that the saving errs on the low side.
		l.inexactUntil = l.slice + lifetime
		return
	}
	l.key.effects = append(l.key.effects, effect{t, kind})
	if l.outputs.get(uint64(to)) != 0 {
		trial.forget(trial.outputs.delete(uint64(to)))
		return // it would join a series that flows anyway
	}
	payload := coincides + 1 + uint32(r.output.Mixed()%(maxPayload-coincides))
	switch old.payload() {
	case 0:
		trial.lone++
	case payload:
	case coincides:
		payload = coincides
	default:
		trial.lone--
		payload = coincides
	}
	l.setLocked(&trial.outputs, uint64(to), payload)
}
