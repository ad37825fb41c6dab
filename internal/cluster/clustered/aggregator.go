package clustered

import (
	"context"

	"github.com/cardguard/cardguard/internal/cluster"
	"github.com/cardguard/cardguard/internal/stage"
	"github.com/cardguard/cardguard/remotewrite"
)

// aggregator implements [stage.Aggregator] by sending all of a tenant's sources to its owner.
type aggregator struct {
	*tenant
	owner    *ownership
	exchange *exchange
}

func (a aggregator) Route(ctx context.Context, w *stage.Write) (failure remotewrite.Answer, ok bool) {
	owner, found := a.findOwner(!w.WasRelayed)
	if !found {
		return stage.Unavailable("no guard of the cluster merges this tenant's series at the moment"), false
	}
	if owner == nil {
		return a.Merging.Route(ctx, w)
	}
	if failure, ok = relay(ctx, w, owner, w.Sources); failure.Retryable() && ctx.Err() == nil {
		// It may have stopped, and another guard may have taken over.
		a.link.AskForOwner()
		if next, found := a.findOwner(true); found && next != owner {
			return a.Route(ctx, w)
		}
	}
	return failure, ok
}

// findOwner returns the other guard that owns the tenant, or nil if this one does.
func (a aggregator) findOwner(mayRelay bool) (owner *cluster.Member, found bool) {
	// A lease that was given up takes two turns: one to see that, and one to take it.
	for turn := 0; ; turn++ {
		if a.owner.isOwner() {
			return nil, true
		}
		if owner = a.link.Owner(); owner != nil && mayRelay {
			return owner, true
		}
		if turn == 2 {
			return nil, false
		}
		a.link.AskForOwner()
	}
}

func (a aggregator) Commit(w *stage.Write)     { a.Merging.Commit(w) }
func (a aggregator) Abort(w *stage.Write)      { a.Merging.Abort(w) }
func (a aggregator) Drain(ctx context.Context) { a.whileOwner(ctx, a.Merging.Drain) }

func (a aggregator) Flush(ctx context.Context) {
	if a.Merging.IsStandingBy() {
		a.Merging.Flush(ctx) // it has only stale markers
	}
	a.whileOwner(ctx, a.Merging.Flush)
}

func (a aggregator) Advance() {
	if a.owner.isOwner() {
		a.Merging.Advance()
	}
}

// whileOwner runs send until another guard may be sending the same merged series.
func (a aggregator) whileOwner(ctx context.Context, send func(context.Context)) {
	if a.owner.isOwner() {
		ctx, cancel := a.link.WhileOwner(ctx)
		defer cancel()
		send(ctx)
	}
}

func (a aggregator) Status() stage.MergingStatus {
	if owners := a.exchange.heard().merging; owners != nil {
		return *owners
	}
	return a.Merging.Status()
}
