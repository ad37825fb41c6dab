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
	t.clock.waiting.Add(1)
	defer t.clock.waiting.Add(-1)
	owner, found := t.findOwner(!w.wasRelayed)
	if owner == nil {
		return unavailable("no guard of the cluster merges this tenant's series at the moment"), found
	}
	if failure, ok = w.handTo(ctx, owner, entries, from); failure.Retryable() && ctx.Err() == nil {
		// It may have stopped, and another guard may have taken over.
		t.link.AskForOwner()
		if next, found := t.findOwner(true); found && next != owner {
			return t.relay(ctx, w, from)
		}
	}
	return failure, ok
}

// relayToArbiter has one guard decide on all series that are not flowing, while Valkey
// is down. Otherwise each would fill a budget with its own, and refuse the others'.
func (t *tenant) relayToArbiter(ctx context.Context, w *write, from upstream.Sender) (failure remotewrite.Answer, ok bool) {
	arbiter := t.link.Arbiter()
	if arbiter == nil || w.wasRelayed {
		return failure, true
	}
	entries := w.admitted.NotFlowing()
	if len(entries) == 0 {
		return failure, true
	}
	failure, ok = w.handTo(ctx, arbiter, entries, from)
	return failure, ok || failure.Retryable() && !arbiter.Answers()
}

// handTo has another guard deal with some entries. If that fails, they are as before.
func (w *write) handTo(ctx context.Context, other *cluster.Member, entries []int, from upstream.Sender) (failure remotewrite.Answer, ok bool) {
	b := &w.admitted
	answer := other.Relay(ctx, b.Request.Only(entries), from.Header)
	if answer.Retryable() || answer.Unauthorized() {
		return answer, false
	}
	if !answer.OK() {
		w.ownersAnswer = answer
	}
	for _, i := range entries {
		b.Classes[i] = admission.Relayed
		w.relayedSamples += uint64(b.Request.Entries[i].Samples + b.Request.Entries[i].Histograms)
	}
	return failure, true
}
