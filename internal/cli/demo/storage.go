package demo

import (
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// maxBody is no less than the guard takes, for a user may point a sender at the demo.
const maxBody = 64 << 20

// storage stands in for a real one. It keeps no samples, only which series came lately.
type storage struct {
	url     string
	server  *http.Server
	decoder *remotewrite.Decoder

	mu       sync.Mutex
	lastSeen map[storedSeries]time.Time
}

type storedSeries struct {
	tenant string
	id     series.ID
}

func startStorage() (*storage, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("starting the stand-in storage: %w", err)
	}
	s := &storage{
		url:      "http://" + listener.Addr().String() + "/api/v1/write",
		decoder:  remotewrite.NewDecoder(remotewrite.Options{Hasher: series.NewHasher(1), MaxDecodedBytes: maxBody}),
		lastSeen: map[storedSeries]time.Time{},
	}
	s.server = &http.Server{Handler: s, ReadTimeout: window}
	go s.server.Serve(listener) //nolint:errcheck // it ends with close; any other end shows as failed writes
	return s, nil
}

func (s *storage) close() { s.server.Close() }

func (s *storage) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	format, err := remotewrite.FormatOf(r.Header)
	if err != nil || format.Version != remotewrite.V1 {
		http.Error(w, "the stand-in storage takes remote write 1.0", http.StatusUnsupportedMediaType)
		return
	}
	if err := s.store(r.Header.Get("X-Scope-OrgID"), http.MaxBytesReader(w, r.Body, maxBody), format); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func (s *storage) store(tenant string, body io.Reader, format remotewrite.Format) error {
	compressed, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	request, err := s.decoder.Decode(compressed, format)
	if err != nil {
		return err
	}
	defer request.Release()

	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, entry := range request.Entries {
		s.lastSeen[storedSeries{tenant, entry.ID}] = now
	}
	return nil
}

// active forgets the series that have been silent for a window, and counts the rest by tenant.
func (s *storage) active(now time.Time) map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.lastSeen, func(_ storedSeries, seen time.Time) bool { return now.Sub(seen) > window })
	counts := map[string]int{}
	for stored := range s.lastSeen {
		counts[stored.tenant]++
	}
	return counts
}
