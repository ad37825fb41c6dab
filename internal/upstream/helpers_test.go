package upstream

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// recorder is a storage that keeps the requests that it gets.
type recorder struct {
	mu       sync.Mutex
	status   int
	requests []*http.Request
}

func (s *recorder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, r)
	w.WriteHeader(s.status)
}

func (s *recorder) answerWith(status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status = status
}

// take returns the requests since the last call.
func (s *recorder) take() []*http.Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests := s.requests
	s.requests = nil
	return requests
}

func serve(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func newRecorder(t *testing.T) (*recorder, string) {
	s := &recorder{status: http.StatusNoContent}
	return s, serve(t, s)
}

// writeConfig writes upstream.yaml and the files beside it, and returns its path.
func writeConfig(t testing.TB, content string, beside map[string]string) string {
	dir := t.TempDir()
	write := func(name, content string) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for name, content := range beside {
		write(name, content)
	}
	write("upstream.yaml", content)
	return filepath.Join(dir, "upstream.yaml")
}

func newRemote(t *testing.T, o Options) *Remote {
	t.Helper()
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler)
	}
	r, err := New(o)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func oneSample() remotewrite.Payload {
	b := new(remotewrite.Builder)
	b.Add(series.Labels{{Name: "__name__", Value: "up"}}, []series.Sample{{Timestamp: 1, Value: 1}}, nil, nil)
	return b
}

func sender(tenant, token string) Sender {
	from := HeaderFilter{}.Pass(http.Header{"Authorization": {"Bearer " + token}, "X-Scope-Orgid": {tenant}}, false)
	from.Tenant = tenant
	return from
}
