package server

import (
	"bytes"
	"errors"
	"os"
	"sync"

	toolkit "github.com/prometheus/exporter-toolkit/web"
	"go.yaml.in/yaml/v3"

	"github.com/cardguard/cardguard/internal/util/safeyaml"
)

// listenerFile is a listener's TLS and basic-auth file. The toolkit reads it anew
// for every request, so users can appear in it at any time.
type listenerFile struct {
	path string

	mu       sync.Mutex
	content  []byte
	hadUsers bool
}

// listenerSettings is the part of the toolkit's format that the guard must know about.
type listenerSettings struct {
	Users     map[string]yaml.Node `yaml:"basic_auth_users"`
	RateLimit yaml.Node            `yaml:"rate_limit"`
}

func (f *listenerFile) validate() error {
	if err := toolkit.Validate(f.path); err != nil {
		return safeyaml.Error(f.path, 0, err)
	}
	return nil
}

// validateForWrites refuses the toolkit's rate limit, which would lose samples.
func (f *listenerFile) validateForWrites() error {
	if err := f.validate(); err != nil || f.path == "" {
		return err
	}
	content, err := os.ReadFile(f.path)
	if err != nil {
		return err
	}
	var settings listenerSettings
	if err := yaml.Unmarshal(content, &settings); err != nil {
		return safeyaml.Error(f.path, 0, err)
	}
	if !settings.RateLimit.IsZero() {
		return safeyaml.Error(f.path, settings.RateLimit.Line, errors.New("rate_limit answers 429, on which Prometheus drops its samples: remove it"))
	}
	return nil
}

// checksPasswords reports whether the file has, or has ever had, users. Senders go on
// sending the guard's password after it is no longer asked for, and it must not travel on.
func (f *listenerFile) checksPasswords() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.path == "" || f.hadUsers {
		return f.hadUsers
	}
	content, err := os.ReadFile(f.path)
	if err != nil {
		return true
	}
	if bytes.Equal(content, f.content) {
		return false
	}
	var settings listenerSettings
	if yaml.Unmarshal(content, &settings) != nil {
		return true
	}
	f.content, f.hadUsers = content, len(settings.Users) > 0
	return f.hadUsers
}
