package upstream

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/prometheus/common/config"
	"github.com/prometheus/sigv4"
)

const (
	// idleTimeout is below the minute after which many storages and load balancers
	// hang up, so that a write rarely meets a connection that is being closed.
	idleTimeout = 50 * time.Second
	// writeBufferSize lets a small request leave in one system call.
	writeBufferSize = 20 << 10
)

// parseURL never quotes raw, which may hold a password or a token.
func parseURL(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	if strings.Contains(raw, "://") && (err != nil || u.Fragment != "") {
		return nil, errors.New("not a valid URL: special characters in a password need percent-encoding")
	}
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		return nil, errors.New("needs http:// or https:// and a host, as in http://mimir:8080/api/v1/push")
	}
	return u, nil
}

// newTransport returns what authenticates and carries each request.
func newTransport(c *fileConfig, idleConnections int) (http.RoundTripper, error) {
	transport, err := config.NewRoundTripperFromConfig(config.HTTPClientConfig{
		BasicAuth:     c.BasicAuth,
		Authorization: c.Authorization,
		TLSConfig:     c.TLS,
		ProxyConfig:   c.ProxyConfig,
		EnableHTTP2:   c.EnableHTTP2,
	}, "upstream", config.WithIdleConnTimeout(idleTimeout), config.WithDialContextFunc(dial))
	if err != nil {
		return nil, err
	}
	// The library hides its transport once it adds credentials or reloads certificates, and then keeps up to 1,000 connections.
	if plain, ok := transport.(*http.Transport); ok {
		// It also wraps the connections that it dials, which hides their ReadFrom.
		plain.WriteBufferSize, plain.DialContext = writeBufferSize, dial
		if idleConnections > 0 {
			plain.MaxIdleConnsPerHost = idleConnections
		}
	}
	if c.OAuth2 != nil {
		transport = withOAuth2(c.OAuth2, time.Duration(c.RemoteTimeout), transport)
	}
	if c.SigV4 != nil {
		if transport, err = sigv4.NewSigV4RoundTripper(c.SigV4, transport); err != nil {
			return nil, fmt.Errorf("sigv4: %w", err)
		}
	}
	if len(c.Headers) == 0 {
		return transport, nil
	}
	setter := &headerSetter{next: transport, header: http.Header{}}
	for name, value := range c.Headers {
		setter.header.Set(name, value)
	}
	return setter, nil
}

// headerSetter sets the configured headers, in place of the sender's.
type headerSetter struct {
	next   http.RoundTripper
	header http.Header
}

func (s *headerSetter) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	maps.Copy(req.Header, s.header)
	return s.next.RoundTrip(req)
}
