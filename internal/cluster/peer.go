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
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cardguard/cardguard/internal/util/throttle"
	"github.com/cardguard/cardguard/remotewrite"
)

const (
	tokenHeader = "X-Cardguard-Token"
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
		if r.URL.Path == cutOffPath || r.URL.Path == greetingPath {
			c.answerWhetherCutOff(w, r)
		} else {
			relayed.ServeHTTP(w, r)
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
	log       *throttle.Log
	// silent is true if it did not answer the last question.
	silent atomic.Bool
	// membership ends when the guard is no longer listed.
	membership context.Context
	end        context.CancelFunc
}

func (m *Member) connect(log *throttle.Log) {
	m.log = log
	m.membership, m.end = context.WithCancel(context.Background())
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
	})
}

func (m *Member) disconnect() {
	m.end()
	m.transport.CloseIdleConnections()
}

var errNotThatGuard = errors.New("another program answers at that guard's address")

// RoundTrip carries a relayed write. It answers for a guard that can't be reached,
// or the sender would be told that the upstream is at fault.
func (m *Member) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := m.call(r)
	if err == nil {
		return response, nil
	}
	m.log.Warn(time.Now(), "Could not relay to another guard, and senders are told to retry", "address", m.Address, "err", err)
	text := fmt.Sprintf("cardguard: the guard that owns this tenant can't be reached at %s: %v\n", m.Address, err)
	return &http.Response{StatusCode: http.StatusServiceUnavailable, Body: io.NopCloser(strings.NewReader(text))}, nil
}

func (m *Member) call(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set(tokenHeader, m.Token)
	return m.transport.RoundTrip(r)
}

// Relay hands a write to the guard, with the headers that its sender's storage should get.
func (m *Member) Relay(ctx context.Context, p remotewrite.Payload, header http.Header) remotewrite.Answer {
	// A guard whose machine is lost closes no connection.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.membership, cancel)()
	return m.client.Send(ctx, p, header)
}

func (m *Member) get(ctx context.Context, path string) (*http.Response, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+m.Address+path, nil)
	if err != nil {
		return nil, err
	}
	return m.call(r)
}
