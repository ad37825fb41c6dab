package guard

import (
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// commit does what had to wait for the upstream's answer, and completes that answer.
func (t *tenant) commit(w *write, answer remotewrite.Answer) remotewrite.Answer {
	g, req, hasSources := t.guard, w.admitted.Request, len(w.routed.Sources) > 0
	if answer.Unauthorized() {
		t.ledger.Withdraw(&w.admitted)
		if t.link != nil {
			t.link.Push()
		}
	} else {
		t.observe(w)
	}
	if answer.Unauthorized() || answer.Retryable() {
		if hasSources {
			w.merger.Abort(&w.routed)
		}
		g.samples.failed.Add(samplesIn(req.Offered()))
		return answer
	}

	for family, typ := range req.Metadata() {
		t.learnType(family, typ)
	}
	if !hasSources {
		t.learnTypes(w)
	} else {
		w.merger.Commit(&w.routed)
		t.flushIfDue()
	}
	t.countSamples(w, answer.OK())
	return g.completeAnswer(w, answer)
}

// learnTypes gives each metric, under the name that it is forwarded with, the type
// that a 2.0 request states or that its offered name has. It runs once a slice.
func (t *tenant) learnTypes(w *write) {
	req := w.admitted.Request
	if req.Version != remotewrite.V2 && len(w.routed.Sources) == 0 {
		return
	}
	var last *admission.Class
	for i := range w.admitted.Misses {
		m := &w.admitted.Misses[i]
		class := w.admitted.Classes[m.Entry]
		if class == last || class.Action == admission.Drop || class.Metric() == "" {
			continue
		}
		last = class
		typ, family := req.Type(m.Entry), class.Metric()
		w.labels = w.admitted.Labels(w.labels[:0], m)
		if offered := w.labels.Metric(); typ == model.MetricTypeUnknown && offered != family {
			typ = t.types.Declared(offered)
		}
		if typ == model.MetricTypeHistogram || typ == model.MetricTypeGaugeHistogram || typ == model.MetricTypeSummary {
			renamed := (&series.Edit{Set: series.FromStrings(series.NameLabel, family)}).Apply(nil, w.labels)
			family = series.PartOf(renamed).Family
		}
		t.learnType(family, typ)
	}
}

func (t *tenant) learnType(family string, typ model.MetricType) {
	if typ != model.MetricTypeUnknown && t.types.Learn(family, typ) {
		t.share(recordTypes, merge.TypeRecord(family, typ))
	}
}

// countSamples puts each sample of a request under one outcome.
func (t *tenant) countSamples(w *write, accepted bool) {
	req, counts := w.admitted.Request, &t.guard.samples
	t.ledger.CountSamples(&w.admitted)
	var merged uint64
	for i := range w.routed.Sources {
		source := &w.routed.Sources[i]
		if source.Route == merge.Pass {
			continue
		}
		entry, class := &req.Entries[source.Entry], w.admitted.Classes[source.Entry]
		if samples := int(entry.Samples + entry.Histograms); source.Route == merge.Merge {
			merged += uint64(samples)
			class.CountMerged(samples)
		} else {
			class.CountDropped(samples)
		}
	}
	kept := samplesIn(req.Kept())
	if accepted {
		counts.forwarded.Add(kept)
	} else {
		counts.failed.Add(kept)
	}
	counts.merged.Add(merged)
	counts.dropped.Add(samplesIn(req.Removed()) - merged - w.relayedSamples)
}

// completeAnswer counts as written what rules took out, or the sender would log a
// loss. Invalid series are not written, and in 2.0 they make the answer a 400.
func (g *Guard) completeAnswer(w *write, answer remotewrite.Answer) remotewrite.Answer {
	b := &w.admitted
	removed := b.Request.Removed()
	for _, i := range b.Invalid {
		entry := &b.Request.Entries[i]
		removed.Samples -= int(entry.Samples)
		removed.Histograms -= int(entry.Histograms)
		removed.Exemplars -= int(entry.Exemplars)
	}
	answer.Written = answer.Written.Plus(removed)
	if refusal := w.ownersAnswer; answer.OK() && refusal.Status != 0 && !refusal.OK() {
		answer.Status, answer.Body = refusal.Status, refusal.Body
	}
	if len(b.Invalid) == 0 {
		return answer
	}
	g.invalidSeries.Add(uint64(len(b.Invalid)))
	g.log.Warn(time.Now(), "Left out an invalid series", "err", b.FirstInvalid)
	if b.Request.Version == remotewrite.V2 && answer.OK() {
		answer.Status = http.StatusBadRequest
		answer.Body = fmt.Appendf(nil, "%d invalid series left out, and the rest written: %v\n", len(b.Invalid), b.FirstInvalid)
	}
	return answer
}
