package guard

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/stage"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/internal/usage/inventory"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// write is one request on its way through a tenant.
type write struct {
	stage.Write
	tenant       *tenant
	generation   generation
	observations observations
	offers       []inventory.Offer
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
	t := g.tenants.acquire(from.Tenant, g.openTenant)
	if t == nil {
		return g.writeWithoutTenant(ctx, req, from)
	}
	defer t.release()
	w := writes.Get().(*write)
	defer w.release()
	w.Request, w.From, w.WasRelayed, w.tenant, w.generation = req, from, wasRelayed, t, t.redactor.generation()

	if samplesIn(req.Offered()) > 0 {
		t.lastSample.Store(g.opts.Now().UnixMilli())
	}

	if g.opts.AwaitsShards {
		w.Admitted.Patience = min(from.ShardLag(), g.tickLength())
	}
	if failure, ok := t.Admitter.Admit(ctx, &w.Write); !ok {
		return g.turnAway(req, from, failure)
	}
	w.edit()
	return w.commit(w.forward(ctx))
}

// A write that held an unusually large request is left to the collector.
const maxPooledEntries = 16 << 10

func (w *write) release() {
	if len(w.Admitted.Classes) > maxPooledEntries {
		return
	}
	if len(w.Admitted.Misses) > 0 {
		w.observations.clear()
	}
	w.Clear()
	w.tenant = nil
	writes.Put(w)
}

// edit takes the dropped series out of the request, and lists those for the aggregator.
func (w *write) edit() {
	for i, class := range w.Admitted.Classes {
		switch {
		case class.Action == admission.Drop:
			w.Request.Drop(i)
		case class.Action == admission.Merge, w.Request.Entries[i].Delta:
			w.Sources = append(w.Sources, i)
		}
	}
}

// forward gives the sources to the aggregator, and what is then left to the upstream.
func (w *write) forward(ctx context.Context) remotewrite.Answer {
	t := w.tenant
	if w.Request.IsEmpty() && w.RelayedSamples == 0 {
		return remotewrite.Answer{Status: http.StatusNoContent} // dropped series say nothing about the upstream
	}
	t.clock.Waiting(1)
	defer t.clock.Waiting(-1)
	if len(w.Sources) > 0 {
		if failure, ok := t.Aggregator.Route(ctx, &w.Write); !ok {
			t.clock.Answered(failure.Retryable())
			return failure
		}
	}
	answer := w.send(ctx)
	if (answer.Status == http.StatusBadRequest || answer.Status == http.StatusConflict) && w.dropTargetInfoOfDeltas() {
		answer = w.send(ctx)
	}
	t.clock.Answered(answer.Retryable())
	return answer
}

func (w *write) send(ctx context.Context) remotewrite.Answer {
	if w.Request.IsEmpty() {
		return remotewrite.Answer{Status: http.StatusNoContent}
	}
	return w.tenant.guard.opts.Storage.Send(ctx, w.Request, w.From)
}

// dropTargetInfoOfDeltas reports whether there was any. It spans the points of an OTLP export, so
// for one that is repeated or late it is out of order, which must not cost the other series. A storage
// that adds up deltas itself leaves such points out before it makes target_info.
func (w *write) dropTargetInfoOfDeltas() bool {
	req, before := w.Request, w.Request.Kept()
	if slices.ContainsFunc(req.Entries, isDelta) {
		for i := range req.Entries {
			if req.Metric(i) == "target_info" {
				req.Drop(i)
			}
		}
	}
	return req.Kept() != before
}

func isDelta(e series.Entry) bool { return e.Delta }

// commit does what had to wait for the upstream's answer, and completes that answer.
func (w *write) commit(answer remotewrite.Answer) remotewrite.Answer {
	t := w.tenant
	if answer.Unauthorized() {
		t.Admitter.Withdraw(&w.Write)
		return w.abort(answer)
	}
	// Series count as offered even while the upstream fails, or an explosion that made it fail would go unseen.
	t.counts.observe(w, &t.redactor)
	t.redactor.keep(w.generation, func() { t.leftOut.Observe(&w.Admitted) })
	w.takeInventory()
	if answer.Retryable() {
		if slices.ContainsFunc(w.Admitted.Misses, func(m admission.Miss) bool { return !m.Counted }) {
			t.clock.FailedWithNewSeries()
		}
		t.admission.Retry(&w.Admitted)
		return w.abort(answer)
	}
	t.Aggregator.Commit(&w.Write)
	w.countSamples(answer.OK())
	return w.completeAnswer(answer)
}

func (w *write) abort(answer remotewrite.Answer) remotewrite.Answer {
	w.tenant.Aggregator.Abort(&w.Write)
	w.tenant.guard.samples.failed.Add(samplesIn(w.Request.Offered()))
	return answer
}

// countSamples puts each sample of a request under one outcome.
func (w *write) countSamples(accepted bool) {
	w.tenant.admission.Commit(&w.Admitted)
	counts, kept := &w.tenant.guard.samples, samplesIn(w.Request.Kept())
	if accepted {
		counts.forwarded.Add(kept)
	} else {
		counts.failed.Add(kept)
	}
	counts.merged.Add(w.MergedSamples)
	counts.dropped.Add(samplesIn(w.Request.Removed()) - w.MergedSamples - w.RelayedSamples)
}

// completeAnswer counts as written what rules took out, or the sender would log a
// loss. Invalid series are not written, and in 2.0 they make the answer a 400.
func (w *write) completeAnswer(answer remotewrite.Answer) remotewrite.Answer {
	g, b := w.tenant.guard, &w.Admitted
	removed := w.Request.Removed()
	for _, i := range b.Invalid {
		entry := &w.Request.Entries[i]
		removed.Samples -= int(entry.Samples)
		removed.Histograms -= int(entry.Histograms)
		removed.Exemplars -= int(entry.Exemplars)
	}
	answer.Written = answer.Written.Plus(removed)
	if refusal := w.RelayRefusal; answer.OK() && refusal.Status != 0 {
		answer.Status, answer.Body = refusal.Status, refusal.Body
	}
	if len(b.Invalid) == 0 {
		return answer
	}
	g.invalidSeries.Add(uint64(len(b.Invalid)))
	g.log.Warn(time.Now(), "Left out an invalid series", "err", b.FirstInvalid)
	if w.Request.Version == remotewrite.V2 && answer.OK() {
		answer.Status = http.StatusBadRequest
		answer.Body = fmt.Appendf(nil, "%d invalid series left out, and the rest written: %v\n", len(b.Invalid), b.FirstInvalid)
	}
	return answer
}

// turnAway answers a request of which nothing was forwarded.
func (g *Guard) turnAway(req *remotewrite.Request, from upstream.Sender, answer remotewrite.Answer) remotewrite.Answer {
	g.samples.failed.Add(samplesIn(req.Offered()))
	if t := g.tenants.get(from.Tenant); t != nil && answer.Retryable() {
		t.clock.Answered(true)
	}
	return answer
}

// writeWithoutTenant serves a tenant that there is no memory for. Its request
// passes untracked unless a rule is enforced on it or it has deltas, and must wait otherwise.
func (g *Guard) writeWithoutTenant(ctx context.Context, req *remotewrite.Request, from upstream.Sender) remotewrite.Answer {
	g.tenantsFullAt.Store(g.opts.Now().UnixNano())
	if slices.ContainsFunc(g.currentRules().For(from.Tenant).Rules(), func(r *policy.Rule) bool { return !r.DryRun }) ||
		slices.ContainsFunc(req.Entries, isDelta) {
		return g.turnAway(req, from, stage.Unavailable("no room for a new tenant under --memory.limit"))
	}
	answer := g.opts.Storage.Send(ctx, req, from)
	if !answer.OK() {
		return g.turnAway(req, from, answer)
	}
	g.samples.forwarded.Add(samplesIn(req.Kept()))
	g.samples.dropped.Add(samplesIn(req.Removed()))
	return answer
}

func samplesIn(c remotewrite.Counts) uint64 { return uint64(c.Samples + c.Histograms) }
