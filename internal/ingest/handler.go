// Package ingest is the HTTP side of a write: it finds the sender, reads and decodes
// the body within a memory limit, hands it to a Writer, and relays the answer.
package ingest

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/otlp"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/internal/util/connlimit"
	"github.com/cardguard/cardguard/internal/util/throttle"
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

var (
	remoteWritePaths = []string{"/api/v1/write", "/api/v1/push", "/api/v1/receive"}
	// Those of Prometheus, Mimir, the collector and vmagent.
	otlpPaths = []string{"/api/v1/otlp/v1/metrics", "/otlp/v1/metrics", "/v1/metrics", "/opentelemetry/v1/metrics"}
)

// Writer decides on a request and forwards it. It must not use req after it returns.
type Writer interface {
	Write(ctx context.Context, req *remotewrite.Request, from upstream.Sender) remotewrite.Answer
}

// Options configures a Handler.
type Options struct {
	Writer  Writer
	Decoder *remotewrite.Decoder
	OTLP    otlp.Config
	// Memory is the bytes for all requests in flight.
	Memory int64
	// Budget, if set, lowers that while memory is scarce.
	Budget *memory.Budget
	// MaxBodyBytes bounds a body as it is sent, and an OTLP body decompressed too.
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

// Handler serves remote write and OTLP.
type Handler struct {
	writer              Writer
	decoder             *remotewrite.Decoder
	translator          *otlp.Translator
	maxBody, maxDecoded int
	tenantHeaders       []string
	filter              upstream.HeaderFilter
	checksPasswords     func() bool

	gate     *gate
	buffers  bufferPools
	draining atomic.Bool

	requests       *prometheus.CounterVec
	rejectedPoints prometheus.Counter
	log            *throttle.Log
}

// New returns a Handler.
func New(o Options) *Handler {
	h := &Handler{
		writer:          o.Writer,
		decoder:         o.Decoder,
		translator:      otlp.NewTranslator(o.OTLP),
		maxDecoded:      o.MaxBodyBytes,
		filter:          o.Filter,
		checksPasswords: o.ChecksPasswords,
		gate:            newGate(o.Memory),
		log:             throttle.NewLog(o.Logger),
		requests: promauto.With(o.Registerer).NewCounterVec(prometheus.CounterOpts{
			Name: "cardguard_write_requests_total",
			Help: "Write requests, by the status of the answer.",
		}, []string{"code"}),
		rejectedPoints: promauto.With(o.Registerer).NewCounter(prometheus.CounterOpts{
			Name: "cardguard_otlp_rejected_points_total",
			Help: "OTLP data points left out because they are invalid.",
		}),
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

// ServeHTTP compares paths itself, since a ServeMux redirects, and a sender follows a
// redirect with a GET.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	isOTLP := slices.Contains(otlpPaths, r.URL.Path)
	switch {
	case !isOTLP && !slices.Contains(remoteWritePaths, r.URL.Path):
		h.refuse(w, r, unknownPath)
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		h.refuse(w, r, notAPost)
	case isOTLP:
		h.serveOTLP(w, r)
	default:
		h.serveRemoteWrite(h.writer, false, w, r)
	}
}

// Relayed returns a handler for the writes that other guards hand to this one.
// It shares this one's memory, and is drained with it.
func (h *Handler) Relayed(writer Writer) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { h.serveRemoteWrite(writer, true, w, r) })
}

func (h *Handler) serveRemoteWrite(writer Writer, relayed bool, w http.ResponseWriter, r *http.Request) {
	format, err := remotewrite.FormatOf(r.Header)
	if err != nil {
		h.refuse(w, r, unsupported(err))
		return
	}
	format.Relayed = relayed

	var answer remotewrite.Answer
	refused := h.receive(w, r, func(a arrival) *refusal {
		footprint, err := h.decoder.Footprint(a.body.bytes, format)
		if err != nil {
			return undecodable(err)
		}
		if refused := h.reserve(a, footprint); refused != nil {
			return refused
		}
		conn := connlimit.From(a.ctx)
		conn.Hold()
		defer conn.Release()
		req, err := h.decoder.Decode(a.body.bytes, format)
		if err != nil {
			return undecodable(err)
		}
		defer req.Release()
		h.trimAsItShrinks(a, req)
		answer = writer.Write(a.ctx, req, a.from)
		return nil
	})
	if format.Version == remotewrite.V2 {
		answer.Written.SetHeaders(w.Header())
	}
	if refused != nil {
		h.refuse(w, r, refused)
		return
	}
	h.relay(w, answer)
}

// arrival is a request whose body has been read.
type arrival struct {
	ctx    context.Context
	from   upstream.Sender
	ticket *ticket
	body   *buffer
}

// receive reads a request and has it dealt with. It returns all its memory before
// the answer is sent, which a sender can delay.
func (h *Handler) receive(w http.ResponseWriter, r *http.Request, deal func(arrival) *refusal) *refusal {
	if h.draining.Load() {
		return stopping
	}
	from, err := h.senderOf(r)
	if err != nil {
		return malformed(err)
	}
	t := &ticket{tenant: from.Tenant, arrived: time.Now(), interrupt: func() {
		// A connection without deadlines can't be interrupted, and keeps its place.
		_ = http.NewResponseController(w).SetReadDeadline(time.Unix(1, 0))
	}}
	defer h.gate.leave(t)
	body, refused := h.readBody(r, t)
	defer h.buffers.put(body)
	if refused != nil {
		return refused
	}
	return deal(arrival{r.Context(), from, t, body})
}

// reserve claims so much work memory in all, beside what every request and its body need.
func (h *Handler) reserve(a arrival, bytes int) *refusal {
	need := requestCost + cap(a.body.bytes) + bytes
	if need > h.gate.workSize+overdraft {
		return workTooLarge(need, h.gate.workSize)
	}
	return h.gate.take(a.ctx, a.ticket, claim{work: min(need, h.gate.workSize)})
}

// trimAsItShrinks gives back the part of a footprint that was for what the body might have been.
// Kept during the wait for a slow upstream, it would turn away the shards of a healthy sender.
func (h *Handler) trimAsItShrinks(a arrival, req *remotewrite.Request) {
	req.Watch(func(footprint int) {
		h.gate.trim(a.ticket, requestCost+cap(a.body.bytes)+footprint+len(req.Entries)*entryCost)
	})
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
	h.noteRefusal(w, r, refused)
	http.Error(w, "cardguard: "+refused.reason, refused.status)
}

func (h *Handler) noteRefusal(w http.ResponseWriter, r *http.Request, refused *refusal) {
	h.count(refused.status)
	h.log.Warn(time.Now(), refused.kind, "status", refused.status, "reason", refused.reason, "sender", r.RemoteAddr)
	// Otherwise net/http waits for the rest of the body before it answers.
	w.Header().Set("Connection", "close")
}

func (h *Handler) count(status int) { h.requests.WithLabelValues(strconv.Itoa(status)).Inc() }
