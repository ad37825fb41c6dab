// Package ingest is the HTTP side of a write: it finds the sender, reads and decodes
// the body within a memory limit, hands it to a Writer, and relays the answer.
package ingest

import (
	"context"
	"log/slog"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/cardguard/cardguard/internal/connlimit"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/throttle"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/remotewrite"
)

const (
	// requestCost is what a request in flight needs beside its body: stacks, headers,
	// a Writer's working space, and a connection to the upstream.
	requestCost = 128<<10 + upstream.SendBufferBytes
	// entryCost is about what a Writer holds for a series that it must look into.
	entryCost = 250
	// overdraft is what a request that has all the memory to itself may need beyond that, so
	// that none is turned away for what only saves time: its kept labels, and a pooled body's spare room.
	overdraft = 2<<20 + 128<<10
)

// Writer decides on a request and forwards it. It must not use req after it returns.
type Writer interface {
	Write(ctx context.Context, req *remotewrite.Request, from upstream.Sender) remotewrite.Answer
}

// Options configures a Handler.
type Options struct {
	Writer  Writer
	Decoder *remotewrite.Decoder
	// Memory is the bytes for all requests in flight.
	Memory int64
	// Budget, if set, lowers that while memory is scarce.
	Budget *memory.Budget
	// MaxBodyBytes bounds a body as it is sent.
	MaxBodyBytes  int
	TenantHeaders []string
	Filter        upstream.HeaderFilter
	// ChecksPasswords, if set, reports whether the listener asks for basic auth,
	// which is then not passed on.
	ChecksPasswords func() bool
	// Registerer may be nil.
	Registerer prometheus.Registerer
	Logger     *slog.Logger
}

// Handler serves remote write.
type Handler struct {
	writer          Writer
	decoder         *remotewrite.Decoder
	maxBody         int
	tenantHeaders   []string
	filter          upstream.HeaderFilter
	checksPasswords func() bool

	gate     *gate
	buffers  bufferPools
	draining atomic.Bool

	requests *prometheus.CounterVec
	log      *throttle.Log
}

// New returns a Handler.
func New(o Options) *Handler {
	h := &Handler{
		writer:          o.Writer,
		decoder:         o.Decoder,
		filter:          o.Filter,
		checksPasswords: o.ChecksPasswords,
		gate:            newGate(o.Memory),
		log:             throttle.NewLog(o.Logger),
		requests: promauto.With(o.Registerer).NewCounterVec(prometheus.CounterOpts{
			Name: "cardguard_write_requests_total",
			Help: "Write requests, by the status of the answer.",
		}, []string{"code"}),
	}
	h.gate.budget = o.Budget
	h.maxBody = min(o.MaxBodyBytes, h.gate.maxBody())
	for _, name := range o.TenantHeaders {
		h.tenantHeaders = append(h.tenantHeaders, http.CanonicalHeaderKey(name))
	}
	// An alert on a rate misses the first failures unless the series exists before them.
	for _, code := range []string{"204", "400", "503"} {
		h.requests.WithLabelValues(code)
	}
	return h
}

// Drain refuses new writes and waits for those under way. It reports whether they ended before ctx did.
func (h *Handler) Drain(ctx context.Context) bool {
	h.draining.Store(true)
	return h.gate.drain(ctx)
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) { h.serve(h.writer, w, r) }

// With returns a handler for another writer, which shares this one's memory and is drained with it.
func (h *Handler) With(writer Writer) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { h.serve(writer, w, r) })
}

// serve compares paths itself, since a ServeMux redirects, and a sender follows a
// redirect with a GET.
func (h *Handler) serve(writer Writer, w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/api/v1/write", "/api/v1/push", "/api/v1/receive":
	default:
		h.refuse(w, r, unknownPath)
		return
	}
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		h.refuse(w, r, notAPost)
		return
	}
	format, err := remotewrite.FormatOf(r.Header)
	if err != nil {
		h.refuse(w, r, unsupported(err))
		return
	}

	answer, refused := h.write(writer, w, r, format)
	if format.Version == remotewrite.V2 {
		answer.Written.SetHeaders(w.Header())
	}
	if refused != nil {
		h.refuse(w, r, refused)
		return
	}
	h.relay(w, answer)
}

// write returns all its memory before the answer is sent, which a sender can delay.
func (h *Handler) write(writer Writer, w http.ResponseWriter, r *http.Request, format remotewrite.Format) (none remotewrite.Answer, _ *refusal) {
	if h.draining.Load() {
		return none, stopping
	}
	from, err := h.senderOf(r)
	if err != nil {
		return none, malformed(err)
	}

	t := &ticket{tenant: from.Tenant, arrived: time.Now(), interrupt: func() {
		// A connection without deadlines can't be interrupted, and keeps its place.
		_ = http.NewResponseController(w).SetReadDeadline(time.Unix(1, 0))
	}}
	defer h.gate.leave(t)
	body, refused := h.readBody(r, t)
	defer h.buffers.put(body)
	if refused != nil {
		return none, refused
	}

	footprint, err := h.decoder.Footprint(body.bytes, format)
	if err != nil {
		return none, undecodable(err)
	}
	need := requestCost + cap(body.bytes) + footprint
	if need > h.gate.workSize+overdraft {
		return none, workTooLarge(need, h.gate.workSize)
	}
	if refused := h.gate.take(r.Context(), t, claim{work: min(need, h.gate.workSize)}); refused != nil {
		return none, refused
	}
	conn := connlimit.From(r.Context())
	conn.Hold()
	defer conn.Release()

	req, err := h.decoder.Decode(body.bytes, format)
	if err != nil {
		return none, undecodable(err)
	}
	defer req.Release()
	// Most of the footprint is for what the body might have been. Kept during the
	// wait for a slow upstream, it would turn away the shards of a healthy sender.
	req.Watch(func(footprint int) {
		h.gate.trim(t, requestCost+cap(body.bytes)+footprint+len(req.Entries)*entryCost)
	})
	return writer.Write(r.Context(), req, from), nil
}

func (h *Handler) relay(w http.ResponseWriter, answer remotewrite.Answer) {
	h.count(answer.Status)
	if answer.RetryAfter != "" {
		w.Header().Set("Retry-After", answer.RetryAfter)
	}
	if len(answer.Body) > 0 {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
	}
	w.WriteHeader(answer.Status)
	if len(answer.Body) > 0 {
		// A sender that has left needs no answer.
		_, _ = w.Write(answer.Body)
	}
}

func (h *Handler) refuse(w http.ResponseWriter, r *http.Request, refused *refusal) {
	h.count(refused.status)
	h.log.Warn(time.Now(), refused.kind, "status", refused.status, "reason", refused.reason, "sender", r.RemoteAddr)
	// Otherwise net/http waits for the rest of the body before it answers.
	w.Header().Set("Connection", "close")
	http.Error(w, "cardguard: "+refused.reason, refused.status)
}

func (h *Handler) count(status int) { h.requests.WithLabelValues(strconv.Itoa(status)).Inc() }
