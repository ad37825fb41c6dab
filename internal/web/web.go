// Package web serves the web listener: the JSON API, the pages, the guard's own
// metrics and the reload endpoint. It only reads from a [report.Source].
package web

import (
	"cmp"
	"log/slog"
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/cardguard/cardguard/internal/ownmetrics"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/teams"
	"github.com/cardguard/cardguard/internal/usage/advisor"
)

// Options configures the handler. Only Source is required.
type Options struct {
	Source report.Source
	// TenantHeaders name the request headers that confine a reader to one tenant.
	TenantHeaders []string
	TeamLabel     string
	Price         teams.Price
	// Advisor answers for the queries.
	Advisor *advisor.Advisor
	// LatestTenant names the tenant to show while the guard has none.
	LatestTenant func() string
	// Gatherer adds to /metrics. It must not hold the Go, process or build
	// collectors, which are served anyway.
	Gatherer prometheus.Gatherer
	// Reload reads the rules files again.
	Reload func() error
	Logger *slog.Logger
}

type server struct {
	Options
	allMetrics prometheus.Gatherer
	demanding  sync.Mutex
	// posting is held while a question with queries is read and answered.
	posting chan struct{}
}

// New returns the handler of everything on the web listener but health.
func New(opts Options) http.Handler {
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	opts.Advisor = cmp.Or(opts.Advisor, advisor.New(advisor.Options{}))
	gatherers := prometheus.Gatherers{ownmetrics.ForGuard(opts.Source), ownmetrics.ForQueries(opts.Advisor, opts.Source.Tenants)}
	if opts.Gatherer != nil {
		gatherers = append(gatherers, opts.Gatherer)
	}
	s := &server{Options: opts, allMetrics: gatherers, posting: make(chan struct{}, 1)}

	mux := http.NewServeMux()
	s.routeAPI(mux)
	s.routePages(mux)
	s.routeSavings(mux)
	mux.HandleFunc("GET /metrics", s.serveMetrics)
	mux.HandleFunc("POST /-/reload", s.serveReload)
	mux.HandleFunc("PUT /-/reload", s.serveReload)
	return withSafeHeaders(http.NewCrossOriginProtection().Handler(mux))
}

func withSafeHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "no-referrer")
		// A shared cache would hand one tenant's answer to another.
		h.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

func (s *server) serveMetrics(w http.ResponseWriter, r *http.Request) {
	rd, err := s.readerOf(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	gatherer := s.allMetrics
	if rd.confined {
		gatherer = prometheus.Gatherers{ownmetrics.ForTenant(s.Source, rd.tenant), ownmetrics.ForQueries(s.Advisor, rd.tenants)}
	}
	promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError,
		ErrorLog:      slog.NewLogLogger(s.Logger.Handler(), slog.LevelWarn),
	}).ServeHTTP(w, r)
}

func (s *server) serveReload(w http.ResponseWriter, r *http.Request) {
	rd, err := s.readerOf(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if s.Reload == nil {
		http.Error(w, "nothing to reload: this guard has no --rules.file", http.StatusOK)
		return
	}
	if err := s.Reload(); err != nil {
		http.Error(w, "the old rules stay in place: "+rd.reloadError(err.Error()), http.StatusInternalServerError)
	}
}
