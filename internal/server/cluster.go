package server

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/cardguard/cardguard/internal/cluster"
	"github.com/cardguard/cardguard/internal/cluster/clustered"
	"github.com/cardguard/cardguard/internal/guard"
	"github.com/cardguard/cardguard/internal/ingest"
	"github.com/cardguard/cardguard/internal/state"
)

// bindCluster opens the listener for the other guards. It is apart from the
// senders', so that it needs neither their certificates nor their passwords.
func (s *server) bindCluster() (err error) {
	c := s.Cluster
	if c.URL == "" {
		return nil
	}
	if c.ListenAddress == "" {
		host, _, _ := net.SplitHostPort(s.writes.address())
		c.ListenAddress = net.JoinHostPort(host, "0")
	}
	if s.peers, err = listen("cluster", Listener{Address: c.ListenAddress}, s.shares.connections/2, s.Logger); err != nil {
		return err
	}
	s.cluster, err = cluster.New(cluster.Options{
		URL: c.URL, ListenAddress: s.peers.address(), AdvertiseAddress: c.AdvertiseAddress,
		Window: s.Window, Format: state.FormatVersion, Logger: s.Logger,
	})
	if err == nil {
		s.peers.socket = tls.NewListener(s.peers.socket, s.cluster.TLSConfig())
		s.deployment = clustered.New(s.cluster, s.Logger)
	}
	return err
}

func (s *server) servePeers(ctx context.Context, writes *ingest.Handler, failed chan<- error) {
	if s.cluster == nil {
		return
	}
	mux := http.NewServeMux()
	mux.Handle("/", writes.Relayed(guard.Relayed{Guard: s.guard}))
	mux.HandleFunc("GET "+historyPath, s.exportHistory)
	go func() { failed <- s.peers.serve(ctx, s.cluster.Handler(mux), &s.ready) }()
	go func() {
		select {
		case err := <-s.cluster.Expelled():
			failed <- err
		case <-ctx.Done():
		}
	}()
}

const (
	historyPath = "/history"
	// historyTimeout bounds how long one guard's start waits, and the other's history.
	historyTimeout = 30 * time.Second
)

func (s *server) missedHistory(since time.Time) io.ReadCloser {
	if s.cluster == nil {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	time.AfterFunc(historyTimeout, cancel)
	return s.cluster.AskAny(ctx, historyPath+"?since="+strconv.FormatInt(since.UnixMicro(), 10))
}

func (s *server) exportHistory(w http.ResponseWriter, r *http.Request) {
	since, _ := strconv.ParseInt(r.URL.Query().Get("since"), 10, 64) // without it, all
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(historyTimeout))
	if err := s.guard.ExportHistory(w, time.UnixMicro(since)); err != nil {
		panic(http.ErrAbortHandler) // so that a part is not taken for the whole
	}
}
