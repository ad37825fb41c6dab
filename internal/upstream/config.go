package upstream

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/prometheus/common/config"
	"github.com/prometheus/common/model"
	"github.com/prometheus/sigv4"
	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/cardguard/cardguard/internal/util/safeyaml"
)

// fileConfig is --upstream.config.file. Keys and defaults are those of a remote_write block.
type fileConfig struct {
	BasicAuth          *config.BasicAuth     `yaml:"basic_auth"`
	Authorization      *config.Authorization `yaml:"authorization"`
	OAuth2             *config.OAuth2        `yaml:"oauth2"`
	SigV4              *sigv4.SigV4Config    `yaml:"sigv4"`
	TLS                config.TLSConfig      `yaml:"tls_config"`
	config.ProxyConfig `yaml:",inline"`
	Headers            map[string]string `yaml:"headers"`
	RemoteTimeout      model.Duration    `yaml:"remote_timeout"`
	EnableHTTP2        bool              `yaml:"enable_http2"`
}

// loadConfig reads the file at path; "" gives the defaults.
func loadConfig(path string) (*fileConfig, error) {
	c := &fileConfig{RemoteTimeout: model.Duration(30 * time.Second)}
	if path == "" {
		return c, nil
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	keys, err := parseKeys(content)
	if err != nil {
		return nil, safeyaml.Error(path, 0, err)
	}

	decoder := yaml.NewDecoder(bytes.NewReader(content))
	decoder.KnownFields(true)
	if err := decoder.Decode(c); err != nil && !errors.Is(err, io.EOF) {
		return nil, safeyaml.Error(path, lineOfUndecodable(keys), err)
	}
	c.setDirectory(filepath.Dir(path))

	authKey := ""
	for _, k := range keys {
		err := c.check(k.name.Value)
		if isAuthKey(k.name.Value) {
			switch {
			case k.value.Tag == "!!null":
				err = errors.New("has nothing under it: check the indentation")
			case authKey != "":
				err = fmt.Errorf("can't be used together with %s", authKey)
			}
			authKey = k.name.Value
		}
		if err != nil {
			return nil, safeyaml.Error(path, k.name.Line, fmt.Errorf("%s: %w", k.name.Value, err))
		}
	}
	return c, nil
}

// topKey is a top-level key of the file. The libraries' errors have no line, so they get its line.
type topKey struct{ name, value *yaml.Node }

func parseKeys(content []byte) ([]topKey, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	var document, second yaml.Node
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if err := decoder.Decode(&second); !errors.Is(err, io.EOF) && (err != nil || second.Content[0].Tag != "!!null") {
		return nil, errors.New("holds more than one YAML document")
	}
	root := document.Content[0]
	if root.Kind != yaml.MappingNode {
		return nil, nil
	}
	var keys []topKey
	for i := 0; i < len(root.Content); i += 2 {
		keys = append(keys, topKey{root.Content[i], root.Content[i+1]})
	}
	return keys, nil
}

func lineOfUndecodable(keys []topKey) int {
	for _, k := range keys {
		alone := yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{k.name, k.value}}
		if alone.Decode(new(fileConfig)) != nil {
			return k.name.Line
		}
	}
	return 0
}

func isAuthKey(key string) bool {
	return key == "basic_auth" || key == "authorization" || key == "oauth2" || key == "sigv4"
}

func (c *fileConfig) authenticates() bool {
	return c.BasicAuth != nil || c.Authorization != nil || c.OAuth2 != nil || c.SigV4 != nil
}

func (c *fileConfig) setDirectory(dir string) {
	c.BasicAuth.SetDirectory(dir)
	c.Authorization.SetDirectory(dir)
	c.TLS.SetDirectory(dir)
	if c.OAuth2 != nil {
		c.OAuth2.SetDirectory(dir)
		c.OAuth2.ClientCertificateKeyFile = config.JoinDir(dir, c.OAuth2.ClientCertificateKeyFile)
	}
}

// check validates one top-level key, so that a mistake stops the start and not every write.
func (c *fileConfig) check(key string) error {
	switch {
	case key == "basic_auth" && c.BasicAuth != nil:
		return checkAuth(config.HTTPClientConfig{BasicAuth: c.BasicAuth}, c.BasicAuth.UsernameFile, c.BasicAuth.PasswordFile)
	case key == "authorization" && c.Authorization != nil:
		if c.Authorization.Credentials == "" && c.Authorization.CredentialsFile == "" {
			return errors.New("needs credentials or credentials_file")
		}
		return checkAuth(config.HTTPClientConfig{Authorization: c.Authorization}, c.Authorization.CredentialsFile)
	case key == "oauth2" && c.OAuth2 != nil:
		return checkAuth(config.HTTPClientConfig{OAuth2: c.OAuth2}, c.OAuth2.ClientSecretFile, c.OAuth2.ClientCertificateKeyFile)
	case key == "tls_config":
		_, err := config.NewTLSConfig(&c.TLS)
		return err
	case key == "proxy_url" || key == "no_proxy" || key == "proxy_from_environment" || key == "proxy_connect_header":
		if c.ProxyURL.URL != nil && c.ProxyURL.String() != "" && c.ProxyURL.Host == "" {
			return errors.New("needs a scheme and a host, as in http://proxy:3128")
		}
		return c.Validate()
	case key == "headers":
		return checkHeaders(c.Headers)
	case key == "remote_timeout" && c.RemoteTimeout <= 0:
		return errors.New("must be more than 0")
	}
	return nil
}

func checkAuth(auth config.HTTPClientConfig, secretFiles ...string) error {
	for _, name := range secretFiles {
		if name == "" {
			continue
		}
		if _, err := os.ReadFile(name); err != nil {
			return err
		}
	}
	return auth.Validate()
}

func checkHeaders(headers map[string]string) error {
	for name, value := range headers {
		if !httpguts.ValidHeaderFieldName(name) {
			return errors.New("a header's name is not valid: check the space after each colon")
		}
		if _, reserved := config.ReservedHeaders[http.CanonicalHeaderKey(name)]; reserved {
			return fmt.Errorf("%s can't be set here", name)
		}
		if !httpguts.ValidHeaderFieldValue(value) {
			return fmt.Errorf("the value of %s holds a line break or control character", name)
		}
	}
	return nil
}
