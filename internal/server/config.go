// Package server wires the guard to its listeners, its upstream and its rules files.
package server

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"
	"golang.org/x/net/http/httpguts"

	"github.com/cardguard/cardguard/internal/history"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/teams"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/internal/usage/sources"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// MinWindow is the shortest --window.
const MinWindow = 2 * time.Second

// Config is what the flags of "cardguard serve" say. Start from DefaultConfig.
type Config struct {
	// Give either UpstreamURL or Storage.
	UpstreamURL        string
	UpstreamConfigFile string
	Storage            upstream.Storage

	Write, Web Listener
	// OTLPConfigFile "" means Prometheus's defaults.
	OTLPConfigFile string
	// ExternalURL is where people reach the web listener, for links in alerts.
	ExternalURL string
	EnablePprof bool

	// RulesFiles holds names and globs. Without any, Rules applies, if it is set.
	RulesFiles []string
	Rules      *policy.Rules

	// Queries says where the dashboards and rules are whose answers must not change.
	Queries sources.Config

	Window           time.Duration
	HistoryRetention time.Duration
	// Price is what series cost. It may be left out.
	Price teams.Price
	// StoragePath "" keeps no state.
	StoragePath string
	MemoryLimit int64
	// MaxRequestSize bounds a request's body, both as sent and decompressed.
	MaxRequestSize   int64
	TenantHeaders    []string
	ReplicaLabels    []string
	ClusterLabel     string
	TeamLabel        string
	AlertmanagerURLs []string
	Cluster          Cluster

	// Process, if set, makes the memory budget follow what is measured. A guard that shares its process has none.
	Process *memory.Process
	Logger  *slog.Logger
	// Reload, if set, reloads the rules files at each signal.
	Reload <-chan os.Signal
	// OnReady, if set, is called once both listeners serve.
	OnReady func(Addresses)
}

// Listener is where to listen, and how.
type Listener struct {
	// Address is HOST:PORT. Port 0 picks a free one.
	Address string
	// ConfigFile is a file in exporter-toolkit's format, or "".
	ConfigFile string
}

// Cluster is how a guard meets the others. Without a URL it works alone.
type Cluster struct {
	URL string
	// ListenAddress "" is a free port on the write listener's host.
	ListenAddress    string
	AdvertiseAddress string
}

// Addresses are the HOST:PORT that the listeners really have.
type Addresses struct{ Write, Web string }

// DefaultConfig returns the flags' defaults. It lacks an upstream, and logs nothing.
func DefaultConfig() Config {
	return Config{
		Write:            Listener{Address: "127.0.0.1:9201"},
		Web:              Listener{Address: "127.0.0.1:9202"},
		Window:           20 * time.Minute,
		StoragePath:      "cardguard-data",
		MemoryLimit:      defaultMemoryLimit(),
		MaxRequestSize:   remotewrite.DefaultMaxDecodedBytes,
		TenantHeaders:    []string{"X-Scope-OrgID", "THANOS-TENANT"},
		ReplicaLabels:    []string{"__replica__", "prometheus_replica"},
		HistoryRetention: history.DefaultRetention,
		TeamLabel:        "namespace",
		Logger:           slog.New(slog.DiscardHandler),
	}
}

func (c *Config) validate() error {
	switch {
	case c.UpstreamURL == "" && c.Storage == nil:
		return errors.New(`give --upstream.url, the storage's remote-write URL, or --upstream.none to only analyse; or try "cardguard demo"`)
	case c.UpstreamURL != "" && c.Storage != nil:
		return errors.New("give either --upstream.url or --upstream.none, not both")
	case c.UpstreamURL == "" && c.UpstreamConfigFile != "":
		return errors.New("--upstream.config.file needs --upstream.url")
	case c.Cluster.URL == "" && c.Cluster != Cluster{}:
		return errors.New("--cluster.listen-address and --cluster.advertise-address need --cluster.url")
	case len(c.Queries.Sources) == 0 && (c.Queries.HTTPFile != "" || c.Queries.Exclude != nil):
		return errors.New("--queries.config.file and --queries.exclude need --queries")
	case c.Window < MinWindow:
		return fmt.Errorf("--window is %s, and must be at least %s", c.Window, MinWindow)
	case c.HistoryRetention <= 0:
		return errors.New("--history.retention must be above 0, such as 35d")
	case c.MemoryLimit < memory.MinLimit:
		return fmt.Errorf("--memory.limit, which defaults to the container's limit, is %d bytes and must be at least %dMiB", c.MemoryLimit, memory.MinLimit>>20)
	case c.ClusterLabel != "" && (!isOrdinaryLabel(c.ClusterLabel) || slices.Contains(c.ReplicaLabels, c.ClusterLabel)):
		return fmt.Errorf("--ha.cluster-label: %q can't name an HA pair; give one label that is no replica label, such as cluster", c.ClusterLabel)
	case !isOrdinaryLabel(c.TeamLabel) || slices.Contains(c.ReplicaLabels, c.TeamLabel):
		return fmt.Errorf("--team.label: %q can't name a team; give one label, such as namespace", c.TeamLabel)
	case c.MaxRequestSize < 1<<10 || c.MaxRequestSize > 1<<30:
		return fmt.Errorf("--write.max-request-size is %d bytes, and must be between 1KiB and 1GiB", c.MaxRequestSize)
	}
	for _, name := range c.TenantHeaders {
		if !httpguts.ValidHeaderFieldName(name) {
			return fmt.Errorf("--tenant.header: %q is not a header's name; repeat the flag to give several", name)
		}
		if strings.EqualFold(name, "Authorization") {
			return fmt.Errorf("--tenant.header: %s holds a secret, and tenants are shown in reports", name)
		}
	}
	for _, name := range c.ReplicaLabels {
		if !isOrdinaryLabel(name) {
			return fmt.Errorf("--ha.replica-label: %q can't name a replica; repeat the flag to give several labels", name)
		}
	}
	return nil
}

func isOrdinaryLabel(name string) bool {
	return model.UTF8Validation.IsValidLabelName(name) && !strings.ContainsAny(name, ", ") && name != series.NameLabel && !series.IsBoundLabel(name)
}
