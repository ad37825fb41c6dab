package ingest

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/cardguard/cardguard/remotewrite"
)

// A refusal is an answer that the guard gives without asking the upstream: 503 for
// what may pass when sent again, and 4xx, which senders don't retry, for what never will.
type refusal struct {
	status int
	// kind is a constant, by which the log is throttled.
	kind string
	// reason is for the sender.
	reason string
}

var (
	overloaded = &refusal{http.StatusServiceUnavailable, "Refused a write for lack of memory",
		"too many requests are in flight: the upstream is slow, or --memory.limit is too low for this traffic"}
	stopping = &refusal{http.StatusServiceUnavailable, "Refused a write while stopping", "stopping"}
	notAPost = &refusal{http.StatusMethodNotAllowed, "Refused a write that is not a POST",
		"a write takes a POST; for a health check, use /-/ready"}
	unknownPath = &refusal{http.StatusNotFound, "Refused a request for an unknown path",
		"writes go to /api/v1/write, and OTLP metrics to /v1/metrics; reports and /metrics are at --web.listen-address"}
)

func incompleteBody(received int) *refusal {
	return &refusal{http.StatusServiceUnavailable, "Gave up on a slow or broken request",
		fmt.Sprintf("the body came too slowly, or broke off, after %d bytes", received)}
}

func unsupported(err error) *refusal {
	return &refusal{http.StatusUnsupportedMediaType, "Refused a write in an unknown format", err.Error()}
}

func malformed(err error) *refusal {
	return &refusal{http.StatusBadRequest, "Refused a malformed write", err.Error()}
}

func tooLarge(reason string) *refusal {
	return &refusal{http.StatusBadRequest, "Refused a write that is too large", reason}
}

func undecodable(err error) *refusal {
	if _, ok := errors.AsType[*remotewrite.LimitError](err); ok {
		return tooLarge(err.Error())
	}
	return malformed(err)
}

func (h *Handler) bodyTooLarge(size int64, qualifier string) *refusal {
	flag := "--write.max-request-size"
	if h.maxBody == h.gate.maxBody() {
		flag = "--memory.limit"
	}
	return tooLarge(fmt.Sprintf("the body has %s%d bytes, and the limit is %d: send smaller requests, or raise %s", qualifier, size, h.maxBody, flag))
}

func workTooLarge(size, limit int) *refusal {
	return tooLarge(fmt.Sprintf("the request needs %d bytes of memory, and the limit is %d: send smaller requests, or raise --memory.limit", size, limit))
}
