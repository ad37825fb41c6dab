package guard

import (
	"context"
	"fmt"
	"net/http"
	"sync"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// write is one request on its way through the guard.
type write struct {
	admitted admission.Batch
	routed   merge.Batch
	merger   *merge.Merger
	// hidings is the tenant's count when the write began.
	hidings uint64

	// wasRelayed is true if it came from another guard. Otherwise part of it may go to one.
	wasRelayed     bool
	relayedSamples uint64
	ownersAnswer   remotewrite.Answer

	// Working space, which borrows from the request.
	observations []cardinality.Observation
	labels       series.Labels
}

var writes = sync.Pool{New: func() any { return new(write) }}

// Write takes one request to the upstream, and returns the answer for its sender.
func (g *Guard) Write(ctx context.Context, req *remotewrite.Request, from upstream.Sender) remotewrite.Answer {
	return g.write(ctx, req, from, false)
}

// Relayed takes the writes that other guards of the cluster hand to this one.
type Relayed struct{ *Guard }

// Write is like [Guard.Write], but hands nothing on.
func (r Relayed) Write(ctx context.Context, req *remotewrite.Request, from upstream.Sender) remotewrite.Answer {
	return r.write(ctx, req, from, true)
}

func (g *Guard) write(ctx context.Context, req *remotewrite.Request, from upstream.Sender, wasRelayed bool) remotewrite.Answer {
	if refusal, ok := g.opts.Storage.Authorize(ctx, from); !ok {
		return g.turnAway(req, from, refusal)
	}
	t := g.acquire(from.Tenant)
	if t == nil {
		return g.writeWithoutTenant(ctx, req, from)
	}
	defer t.writers.Add(-1)
	w := writes.Get().(*write)
	defer w.release()
	w.wasRelayed, w.hidings = wasRelayed, t.hidings.Load()

	applied := t.applied()
	t.ledger.LookUp(&w.admitted, req)
	if failure, ok := t.decide(ctx, w, from, applied); !ok {
		return g.turnAway(req, from, failure)
	}
	if failure, ok := t.relay(ctx, w, from); !ok {
		t.clock.answered(failure.Retryable())
		return t.commit(w, failure)
	}
	if err := t.edit(w, from); err != nil {
		t.observe(w)
		return g.turnAway(req, from, unavailable(err.Error()))
	}
	return t.commit(w, t.forward(ctx, w, from))
}

// A write that held an unusually large request is left to the collector.
const maxPooledEntries = 16 << 10

func (w *write) release() {
	if len(w.admitted.Classes) > maxPooledEntries {
		return
	}
	if len(w.admitted.Misses) > 0 {
		clear(w.observations[:cap(w.observations)])
		clear(w.labels[:cap(w.labels)])
	}
	w.admitted.Clear()
	w.routed.Request, w.routed.From, w.routed.Sources = nil, upstream.Sender{}, w.routed.Sources[:0]
	*w = write{admitted: w.admitted, routed: w.routed, observations: w.observations[:0], labels: w.labels[:0]}
	writes.Put(w)
}

// edit leaves in the request what is forwarded at once, under its new labels.
func (t *tenant) edit(w *write, from upstream.Sender) error {
	req := w.admitted.Request
	for i, class := range w.admitted.Classes {
		switch class.Action {
		case admission.Forward:
		case admission.Drop:
			req.Drop(i)
		case admission.Route:
			w.routed.Sources = append(w.routed.Sources, merge.Source{
				Entry: i, Edit: class.Edit, EditID: class.EditID, Rule: class.Rule, Shared: class.Shared,
			})
		}
	}
	if len(w.routed.Sources) == 0 {
		return nil
	}

	t.hasSources.Store(true)
	t.learnTypes(w)
	w.routed.Request, w.routed.From, w.merger = req, from, t.merger()
	if err := w.merger.Route(&w.routed); err != nil {
		return err
	}
	for i := range w.routed.Sources {
		if source := &w.routed.Sources[i]; source.Route != merge.Pass {
			req.Drop(source.Entry)
		} else if source.EditID != 0 {
			req.Edit(source.Entry, source.Edit)
		}
	}
	return nil
}

func (t *tenant) forward(ctx context.Context, w *write, from upstream.Sender) remotewrite.Answer {
	req := w.admitted.Request
	if req.IsEmpty() {
		// Dropped series say nothing about the upstream. A merger takes none while that fails.
		if len(w.routed.Sources) > 0 || w.relayedSamples > 0 {
			t.clock.answered(false)
		}
		return remotewrite.Answer{Status: http.StatusNoContent}
	}
	t.clock.waiting.Add(1)
	defer t.clock.waiting.Add(-1)
	answer := t.guard.opts.Storage.Send(ctx, req, from)
	t.clock.answered(answer.Retryable())
	return answer
}

// turnAway answers a request of which nothing was forwarded.
func (g *Guard) turnAway(req *remotewrite.Request, from upstream.Sender, answer remotewrite.Answer) remotewrite.Answer {
	g.samples.failed.Add(samplesIn(req.Offered()))
	if t := g.tenant(from.Tenant); t != nil && answer.Retryable() {
		t.clock.answered(true)
	}
	return answer
}

// writeWithoutTenant serves a tenant that there is no memory for. Its request
// passes untracked if no rule applies to it, and must wait otherwise.
func (g *Guard) writeWithoutTenant(ctx context.Context, req *remotewrite.Request, from upstream.Sender) remotewrite.Answer {
	g.tenantsFullAt.Store(g.opts.Now().UnixNano())
	if len(g.currentRules().For(from.Tenant).Rules()) > 0 {
		return g.turnAway(req, from, unavailable(fmt.Sprintf(
			"no room for a new tenant: the guard holds %d, the most that --memory.limit allows",
			g.memory.Limit()/25/tenantBytes)))
	}
	answer := g.opts.Storage.Send(ctx, req, from)
	if !answer.OK() {
		return g.turnAway(req, from, answer)
	}
	g.samples.forwarded.Add(samplesIn(req.Kept()))
	g.samples.dropped.Add(samplesIn(req.Removed()))
	return answer
}

func unavailable(reason string) remotewrite.Answer {
	return remotewrite.Answer{Status: http.StatusServiceUnavailable, Body: []byte(reason + "\n")}
}

func samplesIn(c remotewrite.Counts) uint64 { return uint64(c.Samples + c.Histograms) }
