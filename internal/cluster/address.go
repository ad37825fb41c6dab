package cluster

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/valkey-io/valkey-go"
)

var urlParameters = []string{"addr", "ca_file", "master_set", "sentinel_username", "sentinel_password"}

// parseURL quotes nothing of the URL: a password that is not escaped can end up in any part of it.
func parseURL(text string) (dialing valkey.ClientOption, err error) {
	malformed := errors.New("want redis://[USER:PASSWORD@]HOST:PORT[/DATABASE] or rediss://…, with special characters in a password percent-encoded")
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.Scheme != "redis" && u.Scheme != "rediss" || strings.Contains(text, "#") {
		return dialing, malformed
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil || strings.Contains(u.RawQuery, "@") {
		return dialing, malformed
	}
	for name := range query {
		if !slices.Contains(urlParameters, name) {
			return dialing, fmt.Errorf("a parameter is not one of %s", strings.Join(urlParameters, ", "))
		}
	}
	if dialing, err = valkey.ParseURL(text); err != nil {
		return dialing, malformed
	}
	if query.Has("ca_file") {
		if dialing.TLSConfig == nil {
			return dialing, errors.New("ca_file needs TLS, which is rediss://")
		}
		if dialing.TLSConfig.RootCAs, err = readAuthorities(query.Get("ca_file")); err != nil {
			return dialing, fmt.Errorf("ca_file: %w", err)
		}
	}
	dialing.Sentinel.Username, dialing.Sentinel.Password = query.Get("sentinel_username"), query.Get("sentinel_password")
	dialing.Sentinel.TLSConfig = dialing.TLSConfig
	dialing.Dialer.Timeout, dialing.Sentinel.Dialer.Timeout = callTimeout, callTimeout
	// One connection to each server carries everything, and retrying is the guard's business.
	dialing.DisableCache, dialing.DisableRetry, dialing.PipelineMultiplex = true, true, -1
	return dialing, nil
}

func readAuthorities(path string) (*x509.CertPool, error) {
	pem, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no certificate", path)
	}
	return pool, nil
}

var hostAndPort = regexp.MustCompile(`^([\w.-]+|\[[[:xdigit:]:.]+\])(:[1-9]\d{0,4})?$`)

func checkAdvertised(address string) error {
	if address == "" || net.ParseIP(address) != nil || hostAndPort.MatchString(address) {
		return nil
	}
	return fmt.Errorf("%q is not HOST or HOST:PORT", address)
}

// advertised returns where the other guards reach this one.
func (c *Cluster) advertised() string {
	if _, _, err := net.SplitHostPort(c.opts.AdvertiseAddress); err == nil {
		return c.opts.AdvertiseAddress
	}
	host, port, _ := net.SplitHostPort(c.opts.ListenAddress)
	if c.opts.AdvertiseAddress != "" {
		host = strings.Trim(c.opts.AdvertiseAddress, "[]")
	} else if local := c.localHost.Load(); local != nil && net.ParseIP(host).IsUnspecified() {
		host = *local
	}
	return net.JoinHostPort(host, port)
}
