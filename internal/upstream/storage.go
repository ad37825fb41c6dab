// Package upstream is the storage behind the guard: how to reach it, which
// headers and credentials it gets, and whether it accepts a sender.
package upstream

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/cardguard/cardguard/remotewrite"
)

// Sender is who a write came from. It borrows nothing from the request, so it may be kept.
type Sender struct {
	Tenant string
	// Header holds the headers to pass on. It is read-only.
	Header http.Header
	// Credentials is a keyed hash of the credentials in Header, or 0 if there are
	// none. The key lasts as long as the process.
	Credentials uint64
}

// ShardLag is how long to wait for the other requests of a scrape. Each of Prometheus's shards may
// sit on a batch for 5 seconds, and it waits 30 for an answer. Some other senders give up after 5.
func (s Sender) ShardLag() time.Duration {
	if agents := s.Header["User-Agent"]; len(agents) > 0 {
		if product, _, _ := strings.Cut(agents[0], "/"); product == "Prometheus" || product == "Alloy" || product == "GrafanaAgent" {
			return 6 * time.Second
		}
	}
	return 3 * time.Second
}

// Storage is where forwarded samples go. It is safe for concurrent use.
type Storage interface {
	// Send writes p on behalf of from.
	Send(ctx context.Context, p remotewrite.Payload, from Sender) remotewrite.Answer
	// Authorize reports whether from may change the guard's state. It is cheap if the
	// storage has lately accepted these credentials for this tenant, and else costs
	// an empty write. The refusal is the answer for the sender.
	Authorize(ctx context.Context, from Sender) (refusal remotewrite.Answer, ok bool)
}

// Discard is the Storage of --upstream.none: it accepts everything and keeps nothing.
var Discard Storage = discard{}

type discard struct{}

func (discard) Send(_ context.Context, p remotewrite.Payload, _ Sender) remotewrite.Answer {
	answer := remotewrite.Answer{Status: http.StatusNoContent}
	if req, ok := p.(*remotewrite.Request); ok {
		answer.Written = req.Kept()
	}
	return answer
}

func (discard) Authorize(context.Context, Sender) (remotewrite.Answer, bool) {
	return remotewrite.Answer{}, true
}
