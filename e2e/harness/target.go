package harness

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// App is an instrumented program. It registers its metrics, and returns the
// work that it does before each scrape. Work that follows scrapes instead of a
// clock gives the same data however busy the machine is.
type App func(promauto.Factory) (work func())

// Target serves an App's metrics through client_golang.
type Target struct {
	// Address is the host:port to scrape, and the series' instance label.
	Address string
	t       testing.TB
	scrapes atomic.Int64

	mu      sync.Mutex
	handler http.Handler // nil while down
	work    func()
}

// StartTarget serves app. With a nil app the target is down until Run.
func StartTarget(t testing.TB, app App) *Target {
	target := &Target{t: t}
	target.Run(app)
	server := httptest.NewServer(http.HandlerFunc(target.serve))
	t.Cleanup(server.Close)
	target.Address = server.Listener.Addr().String()
	return target
}

// Run replaces the running app as a restart does, so that its metrics begin
// anew. With a nil app, scrapes fail.
func (target *Target) Run(app App) {
	target.mu.Lock()
	defer target.mu.Unlock()
	target.handler = nil
	if app != nil {
		registry := prometheus.NewRegistry()
		target.work = app(promauto.With(registry))
		target.handler = promhttp.HandlerFor(registry, promhttp.HandlerOpts{EnableOpenMetrics: true, DisableCompression: true})
	}
}

// Do runs change between two scrapes.
func (target *Target) Do(change func()) {
	target.mu.Lock()
	defer target.mu.Unlock()
	change()
}

// AwaitScrapes returns after n more scrapes, failed ones included.
func (target *Target) AwaitScrapes(n int) {
	target.t.Helper()
	want := target.scrapes.Load() + int64(n)
	Eventually(target.t, fmt.Sprintf("the target is scraped %d times", n), func() error {
		if left := want - target.scrapes.Load(); left > 0 {
			return fmt.Errorf("%d scrapes to go", left)
		}
		return nil
	})
}

func (target *Target) serve(w http.ResponseWriter, r *http.Request) {
	target.mu.Lock()
	defer target.mu.Unlock()
	defer target.scrapes.Add(1)
	if target.handler == nil {
		http.Error(w, "down", http.StatusServiceUnavailable)
		return
	}
	target.work()
	target.handler.ServeHTTP(w, r)
}

// JobOf returns a job that scrapes the targets.
func JobOf(name string, targets ...*Target) Job {
	job := Job{Name: name}
	for _, target := range targets {
		job.Targets = append(job.Targets, target.Address)
	}
	return job
}
