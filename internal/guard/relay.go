package guard

import (
	"context"

	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/cluster"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/remotewrite"
)

// findOwner returns the other guard that owns the tenant, or nil if this one does.
func (t *tenant) findOwner(mayRelay bool) (owner *cluster.Member, found bool) {
	// A lease that was given up takes two turns: one to see that, and one to take it.
	for turn := 0; ; turn++ {
		if t.isOwner() {
			return nil, true
		}
		if owner = t.link.Owner(); owner != nil && mayRelay {
			return owner, true
		}
		if turn == 2 {
			return nil, false
		}
		t.link.AskForOwner()
	}
}

// relay hands the series that may need merging to the tenant's owner, if that is another guard.
func (t *tenant) relay(ctx context.Context, w *write, from upstream.Sender) (failure remotewrite.Answer, ok bool) {
	if t.link == nil {
		return failure, true
	}
	b := &w.admitted
	var entries []int
	for i, class := range b.Classes {
		if class.Action == admission.Route {
			entries = append(entries, i)
		}
	}
	if len(entries) == 0 {
		return failure, true
	}
	owner, found := t.findOwner(!w.wasRelayed)
	if owner != nil {
		if w.ownersAnswer = owner.Relay(ctx, b.Request.Only(entries), from.Header); w.ownersAnswer.Retryable() {
			// It may have stopped, and another guard may have taken over.
			t.link.AskForOwner()
			if next, ok := t.findOwner(true); ok && next != owner && ctx.Err() == nil {
				return t.relay(ctx, w, from)
			}
		}
		if w.ownersAnswer.Retryable() || w.ownersAnswer.Unauthorized() {
			return w.ownersAnswer, false
		}
		for _, i := range entries {
			b.Classes[i] = admission.Relayed
			w.relayedSamples += uint64(b.Request.Entries[i].Samples + b.Request.Entries[i].Histograms)
		}
		return failure, true
	}
	w.ownersAnswer = remotewrite.Answer{}
	return unavailable("no guard of the cluster merges this tenant's series at the moment"), found
}
