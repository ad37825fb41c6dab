package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	toolkit "github.com/prometheus/exporter-toolkit/web"

	"github.com/cardguard/cardguard/internal/util/connlimit"
	"github.com/cardguard/cardguard/internal/util/safeyaml"
	"github.com/cardguard/cardguard/internal/util/throttle"
)

const (
	// net/http allows 4 KiB more than it is told.
	maxHeaderBytes    = 32<<10 - 4<<10
	maxHeaderLines    = 100
	readHeaderTimeout = 10 * time.Second
	readTimeout       = time.Minute
	// idleTimeout outlasts Prometheus's five minutes, so that the sender hangs up first.
	idleTimeout = 6 * time.Minute
)

// listener is one bound address and its HTTP server.
type listener struct {
	// name is "write" or "web", as in the flags.
	name   string
	file   *listenerFile
	socket net.Listener
	server *http.Server
	log    *throttle.Log
}

func listen(name string, c Listener, connections int, logger *slog.Logger) (*listener, error) {
	if c.Address == "" {
		return nil, fmt.Errorf("--%s.listen-address is empty: give HOST:PORT", name)
	}
	socket, err := net.Listen("tcp", c.Address)
	if err != nil {
		return nil, fmt.Errorf("--%s.listen-address: %w", name, err)
	}
	l := &listener{name: name, file: &listenerFile{path: c.ConfigFile}, log: throttle.NewLog(logger.With("listener", name))}
	l.socket = connlimit.New(socket.(*net.TCPListener), connections, func() {
		l.log.Warn(time.Now(), "Too many connections, or unfinished headers: closed the connection that was unused the longest", "limit", connections)
	})
	l.server = &http.Server{
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: readHeaderTimeout,
		ReadTimeout:       readTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          log.New(complaints{l.log}, "", 0),
		// HTTP/2 buffers a megabyte for each connection, outside the memory limit's shares.
		Protocols: new(http.Protocols),
	}
	l.server.Protocols.SetHTTP1(true)
	connlimit.Attach(l.server)
	return l, nil
}

func (l *listener) address() string { return l.socket.Addr().String() }

// serve returns nil once the listener is stopped. Ending ctx aborts the requests.
func (l *listener) serve(ctx context.Context, handler http.Handler, ready *atomic.Bool) error {
	l.server.Handler = handler
	// Health must be outside the basic auth that the toolkit wraps around the handler,
	// since probes have no password. This hook runs after that, and before any request.
	l.server.BaseContext = func(net.Listener) context.Context {
		l.server.Handler = withHeaderLimit(withHealth(l.server.Handler, ready))
		return ctx
	}
	toolkitLog := slog.New(slog.NewTextHandler(complaints{l.log}, &slog.HandlerOptions{Level: slog.LevelWarn}))
	err := toolkit.Serve(l.socket, l.server, &toolkit.FlagConfig{WebConfigFile: &l.file.path}, toolkitLog)
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return fmt.Errorf("the %s listener failed: %s", l.name, safeyaml.Redact(err.Error()))
}

// stop gives the last answers a moment to leave, and closes every connection.
func (l *listener) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if l.server.Shutdown(ctx) != nil {
		l.server.Close()
	}
	l.socket.Close()
}

// withHeaderLimit ends a request whose headers, once parsed, are many times their size.
func withHeaderLimit(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		lines := len(r.Trailer)
		for _, values := range r.Header {
			lines += len(values)
		}
		if lines <= maxHeaderLines {
			next.ServeHTTP(w, r)
			return
		}
		// Or net/http would keep the headers while it waits for the body.
		_ = http.NewResponseController(w).SetReadDeadline(time.Unix(1, 0))
		w.Header().Set("Connection", "close")
		http.Error(w, fmt.Sprintf("cardguard: the request has %d headers, over the fixed limit of %d", lines, maxHeaderLines),
			http.StatusRequestHeaderFieldsTooLarge)
	})
}

func withHealth(next http.Handler, ready *atomic.Bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case path != "/-/healthy" && path != "/-/ready":
			next.ServeHTTP(w, r)
		case r.Method != http.MethodGet && r.Method != http.MethodHead:
			// A sender that writes here by mistake must not be told that it succeeded.
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "health takes a GET", http.StatusMethodNotAllowed)
		case path == "/-/healthy":
			_, _ = io.WriteString(w, "cardguard is healthy.\n")
		case ready.Load():
			_, _ = io.WriteString(w, "cardguard is ready.\n")
		default:
			http.Error(w, "cardguard is stopping.", http.StatusServiceUnavailable)
		}
	})
}

// complaints takes the log lines of net/http and the toolkit. Any stranger can cause
// them, and they may quote the listener's file.
type complaints struct{ log *throttle.Log }

func (c complaints) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	message := "Could not serve a connection"
	if strings.HasPrefix(text, "http: panic") {
		message = "A request failed on a bug in cardguard"
	}
	c.log.Warn(time.Now(), message, "err", safeyaml.Redact(text))
	return len(line), nil
}
