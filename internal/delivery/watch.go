// Package delivery tells readers whether a tenant's samples still reach the storage.
//
// The storage's refusals go to the sender, whose log is often another team's, and the
// figures of a silent tenant stay for a window. Without this both would look healthy.
package delivery

import (
	"context"
	"log/slog"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/internal/util/throttle"
	"github.com/cardguard/cardguard/remotewrite"
)

// maxTenants bounds the watch, since anybody can name a tenant.
const maxTenants = 10_000

// Watch is a storage that remembers its answers. It is safe for concurrent use.
type Watch struct {
	storage   upstream.Storage
	window    time.Duration
	now       func() time.Time
	startedAt time.Time
	log       *throttle.Log

	mu      sync.Mutex
	tenants map[string]report.Answers
	latest  string
	sweptAt time.Time
}

// NewWatch returns a watch on a storage, for a guard with this window.
func NewWatch(storage upstream.Storage, window time.Duration, logger *slog.Logger, now func() time.Time) *Watch {
	return &Watch{storage: storage, window: window, now: now, startedAt: now(), log: throttle.NewLog(logger), tenants: map[string]report.Answers{}}
}

// Send implements upstream.Storage.
func (w *Watch) Send(ctx context.Context, p remotewrite.Payload, from upstream.Sender) remotewrite.Answer {
	answer := w.storage.Send(ctx, p, from)
	w.note(from.Tenant, answer)
	return answer
}

// Authorize implements upstream.Storage.
func (w *Watch) Authorize(ctx context.Context, from upstream.Sender) (remotewrite.Answer, bool) {
	refusal, ok := w.storage.Authorize(ctx, from)
	if !ok {
		w.note(from.Tenant, refusal)
	}
	return refusal, ok
}

func (w *Watch) note(tenant string, answer remotewrite.Answer) {
	now := w.now()
	if !answer.OK() && answer.Status != http.StatusServiceUnavailable { // the client logs the 503s that it makes
		// The storage's text stays out, since it may quote the sender's credentials.
		w.log.Warn(now, "The upstream refused a write", "status", answer.Status, "advice", adviceFor(answer.Status))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	a, known := w.tenants[tenant]
	if !known && !w.hasRoomLocked(now) {
		return
	}
	if a.Failures <<= 1; answer.OK() {
		a.AcceptedAt = now
	} else {
		a.Failures, a.FailedAt, a.Status = a.Failures|1, now, answer.Status
	}
	if tenant != w.latest {
		w.latest = strings.Clone(tenant)
	}
	w.tenants[w.latest] = a
}

// hasRoomLocked makes room by forgetting the tenants that were not accepted within a window.
func (w *Watch) hasRoomLocked(now time.Time) bool {
	if len(w.tenants) >= maxTenants && now.Sub(w.sweptAt) > time.Second {
		w.sweptAt = now
		maps.DeleteFunc(w.tenants, func(_ string, a report.Answers) bool { return now.Sub(a.AcceptedAt) > w.window })
	}
	return len(w.tenants) < maxTenants
}

// Answers returns a tenant's, for the other guards.
func (w *Watch) Answers(tenant string) report.Answers {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.tenants[tenant]
}

// LatestTenant returns the tenant that wrote last, for a reader of a guard that has none left.
func (w *Watch) LatestTenant() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.latest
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
