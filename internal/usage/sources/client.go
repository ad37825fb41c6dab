package sources

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/prometheus/common/config"
	"go.yaml.in/yaml/v3"

	"github.com/cardguard/cardguard/internal/util/safeyaml"
)

const requestTimeout = time.Minute

// client asks one server.
type client struct {
	*http.Client
	base *url.URL
}

// newClient reads the configuration anew each time, so that a guard follows a renewed token.
func newClient(rawURL, configFile string) (*client, error) {
	base, err := url.Parse(rawURL)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New("--queries: not a URL such as http://host:port/path; percent-encode special characters in a password")
	}
	if base.Path == "" {
		base.Path = "/"
	}
	settings, err := loadHTTPConfig(configFile)
	if err != nil {
		return nil, err
	}
	c := &client{base: base}
	if c.Client, err = config.NewClientFromConfig(*settings, "cardguard"); err != nil {
		return nil, fmt.Errorf("%s: %w", configFile, err)
	}
	c.Timeout = requestTimeout
	c.CheckRedirect = func(next *http.Request, earlier []*http.Request) error {
		// Credentials are for this server only.
		if !settings.FollowRedirects || next.URL.Host != base.Host || next.URL.Scheme != base.Scheme || len(earlier) >= 5 {
			return http.ErrUseLastResponse
		}
		return nil
	}
	return c, nil
}

// loadHTTPConfig reads Prometheus's HTTP client settings, and also "headers" as a remote_write block has them.
func loadHTTPConfig(path string) (*config.HTTPClientConfig, error) {
	if path == "" {
		return new(config.DefaultHTTPClientConfig), nil
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var file struct {
		Headers map[string]config.Secret `yaml:"headers"`
		Rest    map[string]any           `yaml:",inline"`
	}
	if err := yaml.Unmarshal(content, &file); err != nil {
		return nil, safeyaml.Error(path, 0, err)
	}
	if content, err = yaml.Marshal(file.Rest); err != nil {
		return nil, safeyaml.Error(path, 0, err)
	}
	settings, err := config.LoadHTTPConfig(string(content))
	if err != nil {
		return nil, safeyaml.Error(path, 0, err)
	}
	settings.SetDirectory(filepath.Dir(path))
	if settings.HTTPHeaders == nil || settings.HTTPHeaders.Headers == nil {
		settings.HTTPHeaders = &config.Headers{Headers: map[string]config.Header{}}
	}
	for name, value := range file.Headers {
		settings.HTTPHeaders.Headers[name] = config.Header{Secrets: []config.Secret{value}}
	}
	return settings, nil
}

// public returns a URL without the parts that may hold a secret.
func public(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

// errNotThere is for a server that lacks an endpoint.
var errNotThere = errors.New("not found")

// get returns the body of a path below the base URL.
func (c *client) get(ctx context.Context, path string, params url.Values) ([]byte, error) {
	u := c.base.JoinPath(path)
	query := u.Query()
	for name, values := range params {
		query[name] = values
	}
	u.RawQuery = query.Encode()
	request := &http.Request{Method: http.MethodGet, URL: u, Header: http.Header{"Accept": {"application/json"}}}
	response, err := c.Do(request.WithContext(ctx))
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("%s: %w", public(u), withURL.Err)
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
	case http.StatusNotFound:
		return nil, fmt.Errorf("%s: %w", public(u), errNotThere)
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, fmt.Errorf("%s answered %s; give credentials with --queries.config.file", public(u), response.Status)
	default:
		return nil, fmt.Errorf("%s answered %s", public(u), response.Status)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxDocumentBytes+1))
	if err == nil && len(body) > maxDocumentBytes {
		err = errTooLarge
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", public(u), err)
	}
	return body, nil
}

// errNotTheAPI is for an answer such as a login page.
var errNotTheAPI = errors.New("the answer is not what this API gives")

func (c *client) getJSON(ctx context.Context, path string, params url.Values, into any) error {
	body, err := c.get(ctx, path, params)
	if err == nil && json.Unmarshal(body, into) != nil {
		return fmt.Errorf("%s: %w", public(c.base.JoinPath(path)), errNotTheAPI)
	}
	return err
}
