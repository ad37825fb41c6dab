package clustered

import (
	"context"

	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/cluster"
	"github.com/cardguard/cardguard/internal/stage"
	"github.com/cardguard/cardguard/remotewrite"
)

// admitter implements [stage.Admitter]. Only a series that is not flowing costs a
// call to Valkey, and only a new place in a budget the lock.
type admitter struct{ *tenant }

func (a admitter) Admit(ctx context.Context, w *stage.Write) (failure remotewrite.Answer, ok bool) {
	b, applied := &w.Admitted, a.link.Applied()
	a.Admission.LookUp(b, w.Request.Batch())
	if b.NeedsLatest() {
		a.link.CatchUp()
		if a.link.Applied() != applied {
			a.Admission.ReviewRefusals(b)
		}
		if failure, ok = a.relayWithoutValkey(ctx, w); !ok {
			return failure, false
		}
	}
	for {
		if !a.Admission.DecideWithoutAdmitting(b) {
			if err := a.link.Exclusively(func() { a.Admission.Decide(b) }); err != nil {
				return stage.Unavailable(err.Error()), false
			}
		} else if b.Urgent {
			a.link.Push()
		}
		if !b.Await() {
			return failure, true
		}
		a.link.CatchUp()
	}
}

func (a admitter) Withdraw(w *stage.Write) {
	a.Admission.Withdraw(&w.Admitted)
	a.link.Push()
}

// relayWithoutValkey has one guard decide on all series that are not flowing, while Valkey
// is down. Otherwise each would fill a budget with its own, and refuse the others'.
func (a admitter) relayWithoutValkey(ctx context.Context, w *stage.Write) (failure remotewrite.Answer, ok bool) {
	owner := a.link.OwnerDuringOutage()
	if owner == nil || w.WasRelayed {
		return failure, true
	}
	entries := w.Admitted.NotFlowing()
	if len(entries) == 0 {
		return failure, true
	}
	failure, ok = relay(ctx, w, owner, entries)
	// If the owner is gone too, this guard decides by itself.
	return failure, ok || failure.Retryable() && !owner.Answers()
}

// relay has another guard deal with some entries. If that fails, they are as before.
func relay(ctx context.Context, w *stage.Write, other *cluster.Member, entries []int) (failure remotewrite.Answer, ok bool) {
	answer := other.Relay(ctx, w.Request.Only(entries), w.From.Header)
	if answer.Retryable() || answer.Unauthorized() {
		return answer, false
	}
	if !answer.OK() {
		w.RelayRefusal = answer
	}
	for _, i := range entries {
		w.Admitted.Classes[i] = admission.Relayed
		w.RelayedSamples += uint64(w.Request.Entries[i].Samples + w.Request.Entries[i].Histograms)
		w.Request.Drop(i)
	}
	return failure, true
}
