package delivery

import (
	"fmt"
	"math/bits"
	"net/http"
	"slices"
	"time"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/remotewrite"
)

// Source returns the guard's reports with what the watch knows.
func (w *Watch) Source(guard report.Source) report.Source { return source{guard, w} }

type source struct {
	report.Source
	watch *Watch
}

// Tenants still lists a tenant whose series have expired because the storage now turns it away.
func (s source) Tenants() []report.Tenant {
	w, all := s.watch, slices.Clip(s.Source.Tenants())
	var turnedAway []string
	w.mu.Lock()
	for name, a := range w.tenants {
		if a.FailsNow() && !a.AcceptedAt.IsZero() && w.now().Sub(a.FailedAt) < w.window {
			turnedAway = append(turnedAway, name)
		}
	}
	w.mu.Unlock()
	if len(turnedAway) == 0 {
		return all
	}
	listed := make(map[string]bool, len(all))
	for _, t := range all {
		listed[t.Tenant] = true
	}
	slices.Sort(turnedAway)
	for _, name := range turnedAway {
		if !listed[name] {
			all = append(all, report.Tenant{Tenant: name})
		}
	}
	return all
}

func (s source) Report(q report.Query) report.Report {
	w, r := s.watch, s.Source.Report(q)
	// In a cluster the tenant's senders may write to another guard, or have moved on to one.
	fails := func(a report.Answers) bool { return a.FailsNow() && r.LastSample.Sub(a.FailedAt) < w.silence() }
	a, now := w.Answers(q.Tenant), w.now()
	if i := slices.IndexFunc(r.Elsewhere, fails); i >= 0 && !fails(a) {
		a = r.Elsewhere[i]
	}
	failing := fails(a)
	if r.LastSample.IsZero() {
		r.LastSample = a.AcceptedAt.UTC()
	}

	var warning string
	switch hasFigures := r.OfferedSeries+r.ForwardedSeries > 0; {
	case failing:
		r.Delivery, warning = report.Refused, w.failure(a, now)
	case r.LastSample.IsZero() && hasFigures:
		r.Delivery = report.Silent
		warning = fmt.Sprintf("No samples since the guard started at %s. The figures are from before.", clock(w.startedAt, now))
	case !r.LastSample.IsZero() && now.Sub(r.LastSample) > w.silence():
		r.Delivery, warning = report.Silent, fmt.Sprintf("No samples since %s.", clock(r.LastSample, now))
		if hasFigures {
			warning += " The figures are from then, less the series that have expired."
		}
	// Each run of failures has one bit that a success follows.
	case bits.OnesCount64(a.Failures&^(a.Failures<<1)) >= 3 && now.Sub(a.FailedAt) < window.Slice(w.window) && !isRetryable(a.Status):
		warning = fmt.Sprintf("The upstream refused %d of the latest writes, the last with %s. %s",
			bits.OnesCount64(a.Failures), statusText(a.Status), adviceFor(a.Status))
	default:
		return r
	}
	r.Warnings = slices.Concat([]string{warning}, r.Warnings)
	return r
}

// silence is how long no sample may come: 2.5 minutes by default, which allows for a scrape every two.
func (w *Watch) silence() time.Duration { return max(w.window/8, 2*time.Second) }

func (w *Watch) failure(a report.Answers, now time.Time) string {
	since := "Writes arrive, but the upstream has accepted none yet."
	if !a.AcceptedAt.IsZero() {
		since = fmt.Sprintf("No samples since %s have reached the storage.", clock(a.AcceptedAt, now))
	}
	if isRetryable(a.Status) {
		return fmt.Sprintf("%s The last write got %s; the guard's log or the sender's has the cause.", since, statusText(a.Status))
	}
	return fmt.Sprintf("The upstream refuses writes with %s, on which Prometheus drops its samples. %s %s",
		statusText(a.Status), refusedSince(a, now), adviceFor(a.Status))
}

// refusedSince claims no more than is known: with a 400 a storage may keep part of a write.
func refusedSince(a report.Answers, now time.Time) string {
	if a.AcceptedAt.IsZero() {
		return "It has accepted none yet."
	}
	return fmt.Sprintf("It has accepted none since %s.", clock(a.AcceptedAt, now))
}

func isRetryable(status int) bool { return remotewrite.Answer{Status: status}.Retryable() }

func statusText(status int) string { return fmt.Sprintf("%d %s", status, http.StatusText(status)) }

func clock(t, now time.Time) string {
	if now.Sub(t) > 12*time.Hour {
		return t.UTC().Format("Jan 2, 15:04 UTC")
	}
	return t.UTC().Format("15:04:05 UTC")
}
