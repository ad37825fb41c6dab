// Package fetch gets what the commands work on: scrape bodies, and the answers
// of a running guard.
package fetch

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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

// send gets a URL, or posts a question to it as JSON.
func send(client *http.Client, u *url.URL, accept string, question any) (*http.Response, error) {
	request := &http.Request{Method: http.MethodGet, URL: u, Header: http.Header{"Accept": {accept}}}
	if question != nil {
		body, err := json.Marshal(question)
		if err != nil {
			return nil, err
		}
		request.Method, request.Body, request.ContentLength = http.MethodPost, io.NopCloser(bytes.NewReader(body)), int64(len(body))
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := client.Do(request)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	return response, err
}
