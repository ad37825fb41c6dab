// Package fetch gets what the commands work on: scrape bodies, and the answers
// of a running guard.
package fetch

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/prometheus/common/config"
)

// NewClient returns an HTTP client. configFile, unless "", holds TLS and
// credentials in the format of promtool's --http.config.file.
func NewClient(configFile string, timeout time.Duration) (*http.Client, error) {
	settings := config.DefaultHTTPClientConfig
	if configFile != "" {
		loaded, _, err := config.LoadHTTPConfigFile(configFile)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", configFile, err)
		}
		settings = *loaded
	}
	client, err := config.NewClientFromConfig(settings, "cardguard")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", configFile, err)
	}
	client.Timeout = timeout
	return client, nil
}

// parseURL never quotes the text, which may hold a password.
func parseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("not a URL such as http://host:port/path; percent-encode special characters in a password")
	}
	return u, nil
}

// public returns a URL without the parts that may hold a secret.
func public(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

func get(client *http.Client, u *url.URL, accept string) (*http.Response, error) {
	response, err := client.Do(&http.Request{Method: http.MethodGet, URL: u, Header: http.Header{"Accept": {accept}}})
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	return response, err
}
