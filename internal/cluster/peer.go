package cluster

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cardguard/cardguard/remotewrite"
)

const (
	tokenHeader = "X-Cardguard-Token"
	// valkeyPath answers 200 if the guard reaches Valkey, and else 204.
	valkeyPath = "/cluster/valkey"
	// relayTimeout outlasts the default time that the owner gives its upstream.
	relayTimeout = 45 * time.Second
)

// identity lasts as long as the process, and is published only in Valkey. Whoever
// can read it there can call this guard, and can tell that it is this guard.
type identity struct {
	token       string
	certificate tls.Certificate
}

func newIdentity() (identity, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return identity{}, err
	}
	template := &x509.Certificate{}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	return identity{token: rand.Text(), certificate: tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}}, err
}

// TLSConfig is for the listener that the other guards call.
func (c *Cluster) TLSConfig() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{c.identity.certificate}, MinVersion: tls.VersionTLS13}
}

// Handler serves the other guards, and hands the writes that they relay to relayed.
func (c *Cluster) Handler(relayed http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get(tokenHeader)), []byte(c.identity.token)) != 1 {
			http.Error(w, "cardguard: this listener serves only the other guards of the cluster", http.StatusForbidden)
			return
		}
		r.Header.Del(tokenHeader)
		if r.URL.Path != valkeyPath {
			relayed.ServeHTTP(w, r)
		} else if !c.Up() {
			c.holdOffLeases()
			w.WriteHeader(http.StatusNoContent)
		}
	})
}

// Member is a guard of the cluster.
type Member struct {
	ID          string `json:"id"`
	Address     string `json:"address"`
	Token       string `json:"token"`
	Certificate []byte `json:"certificate"`

	transport *http.Transport
	client    *remotewrite.Client
}

func (m *Member) connect(logger *slog.Logger) {
	m.transport = &http.Transport{
		DialContext:         (&net.Dialer{Timeout: callTimeout}).DialContext,
		TLSHandshakeTimeout: 2 * callTimeout,
		MaxIdleConnsPerHost: 64,
		IdleConnTimeout:     time.Minute,
		TLSClientConfig: &tls.Config{
			MinVersion: tls.VersionTLS13,
			// No authority signs it: the certificate must be the very one in Valkey.
			InsecureSkipVerify: true,
			VerifyConnection: func(state tls.ConnectionState) error {
				if !bytes.Equal(state.PeerCertificates[0].Raw, m.Certificate) {
					return errNotThatGuard
				}
				return nil
			},
		},
	}
	m.client = remotewrite.NewClient(remotewrite.ClientOptions{
		URL:     &url.URL{Scheme: "https", Host: m.Address, Path: "/api/v1/write"},
		HTTP:    &http.Client{Transport: m},
		Timeout: relayTimeout,
		Logger:  logger.With("guard", m.Address),
	})
}

var errNotThatGuard = errors.New("another program answers at that guard's address")

// RoundTrip calls the guard, with its token.
func (m *Member) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set(tokenHeader, m.Token)
	return m.transport.RoundTrip(r)
}

// Relay hands a write to the guard, with the headers that its sender's storage should get.
func (m *Member) Relay(ctx context.Context, p remotewrite.Payload, header http.Header) remotewrite.Answer {
	return m.client.Send(ctx, p, header)
}

// isCutOff reports whether the guard can't take a lease: it has no Valkey either, or has ended.
func (m *Member) isCutOff(ctx context.Context) bool {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+m.Address+valkeyPath, nil)
	if err != nil {
		return false
	}
	response, err := m.RoundTrip(r)
	if err != nil {
		return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, errNotThatGuard)
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusNoContent
}

// AllCutOff reports whether no other guard reaches Valkey either. None of them then
// takes a lease for a lease's time, so this guard may extend those that it holds.
func (c *Cluster) AllCutOff() bool {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout/2)
	defer cancel()
	var (
		asking  sync.WaitGroup
		reached atomic.Bool
	)
	for _, m := range c.peers() {
		asking.Go(func() {
			if !m.isCutOff(ctx) {
				reached.Store(true)
			}
		})
	}
	asking.Wait()
	return !reached.Load()
}

func (c *Cluster) holdOffLeases() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.downAt = time.Now()
}

// mayTakeLease is false for a while after an outage, during which the holders extended theirs.
func (c *Cluster) mayTakeLease() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.downAt) > c.leaseTime()
}
