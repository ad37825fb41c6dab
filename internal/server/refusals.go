package server

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/throttle"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/remotewrite"
)

// refusalWatch tells the guard's operator of the storage's refusals. They are
// relayed to the sender, whose log is often another team's, and a guard with a
// wrong URL would otherwise look like one that nobody writes to.
type refusalWatch struct {
	upstream.Storage
	log *throttle.Log

	lastStatus  atomic.Int32
	hasAccepted atomic.Bool
}

func (w *refusalWatch) Send(ctx context.Context, p remotewrite.Payload, from upstream.Sender) remotewrite.Answer {
	answer := w.Storage.Send(ctx, p, from)
	w.note(answer)
	return answer
}

func (w *refusalWatch) Authorize(ctx context.Context, from upstream.Sender) (remotewrite.Answer, bool) {
	refusal, ok := w.Storage.Authorize(ctx, from)
	if !ok {
		w.note(refusal)
	}
	return refusal, ok
}

func (w *refusalWatch) note(answer remotewrite.Answer) {
	w.lastStatus.Store(int32(answer.Status))
	switch {
	case answer.OK():
		w.hasAccepted.Store(true)
	case answer.Status != http.StatusServiceUnavailable: // the client logs the 503s that it makes
		// The storage's text stays out, since it may quote the sender's credentials.
		w.log.Warn(time.Now(), "The upstream refused a write", "status", answer.Status, "advice", adviceFor(answer.Status))
	}
}

// warning is "" where the refusal may concern one sender only, since every tenant reads it.
// The guard itself warns of an outage, but only once the tenant has series.
func (w *refusalWatch) warning(hasSeries bool) string {
	status := int(w.lastStatus.Load())
	switch {
	case status == 0 || status/100 == 2 || w.hasAccepted.Load() && !isWrongURL(status):
		return ""
	case !remotewrite.Answer{Status: status}.Retryable():
		return fmt.Sprintf("The upstream refuses writes with %d %s, on which Prometheus drops its samples. %s",
			status, http.StatusText(status), adviceFor(status))
	case !hasSeries:
		return "Writes arrive, but the upstream has accepted none yet. The guard's log or the sender's has the cause."
	}
	return ""
}

func isWrongURL(status int) bool {
	return status == http.StatusNotFound || status == http.StatusMethodNotAllowed
}

func adviceFor(status int) string {
	switch {
	case isWrongURL(status):
		return "Check the path in --upstream.url; a Prometheus also needs --web.enable-remote-write-receiver."
	case remotewrite.Answer{Status: status}.Unauthorized():
		return "Check the sender's credentials and tenant header, or give the guard its own in --upstream.config.file."
	}
	return "The sender's log has the storage's reason."
}

// warnedSource adds the watch's warning to reports.
type warnedSource struct {
	report.Source
	watch *refusalWatch
}

func (s warnedSource) Report(q report.Query) report.Report {
	r := s.Source.Report(q)
	if warning := s.watch.warning(r.OfferedSeries+r.ForwardedSeries > 0); warning != "" {
		r.Warnings = slices.Concat([]string{warning}, r.Warnings)
	}
	return r
}
