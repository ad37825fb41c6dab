package server

import (
	"context"
	"crypto/tls"
	"net"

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
	go func() {
		failed <- s.peers.serve(ctx, s.cluster.Handler(writes.Relayed(guard.Relayed{Guard: s.guard})), &s.ready)
	}()
	go func() {
		select {
		case err := <-s.cluster.Expelled():
			failed <- err
		case <-ctx.Done():
		}
	}()
}
