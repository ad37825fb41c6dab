package guard

import (
	"log/slog"
	"net/http/httptest"
	"testing"

	"github.com/cardguard/cardguard/e2e/harness"
	"github.com/cardguard/cardguard/internal/cluster"
	incluster "github.com/cardguard/cardguard/internal/cluster/clustered"
	"github.com/cardguard/cardguard/internal/ingest"
	"github.com/cardguard/cardguard/internal/state"
	"github.com/cardguard/cardguard/remotewrite"
)

// clustered is three guards on a real Valkey.
var clustered = deployment{name: "clustered", guards: 3, start: func(t testing.TB) opener {
	return joining(t, harness.StartValkey(t).URL)
}}

// joining opens guards that meet at a Valkey, each with its listener for the others.
func joining(t testing.TB, url string) opener {
	return func(options Options) (*Guard, error) {
		logger := slog.New(slog.DiscardHandler)
		peers := httptest.NewUnstartedServer(nil)
		t.Cleanup(peers.Close)
		c, err := cluster.New(cluster.Options{
			URL: url, ListenAddress: peers.Listener.Addr().String(), Window: options.Window, Format: state.FormatVersion, Logger: logger,
		})
		if err != nil {
			return nil, err
		}
		options.Deployment = incluster.New(c, logger)
		g, err := Open(options)
		if err != nil {
			return nil, err
		}
		peers.TLS = c.TLSConfig()
		peers.Config.Handler = c.Handler(ingest.New(ingest.Options{
			Writer: Relayed{g}, Memory: 256 << 20, MaxBodyBytes: 1 << 20, TenantHeaders: []string{"X-Scope-OrgID"}, Logger: logger,
			Decoder: remotewrite.NewDecoder(remotewrite.Options{Hasher: g.Hasher(), ReplicaLabels: replicaLabels}),
		}))
		peers.StartTLS()
		return g, nil
	}
}
