package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/version"

	"github.com/cardguard/cardguard/internal/alerts"
	"github.com/cardguard/cardguard/internal/cluster"
	"github.com/cardguard/cardguard/internal/delivery"
	"github.com/cardguard/cardguard/internal/guard"
	"github.com/cardguard/cardguard/internal/ingest"
	"github.com/cardguard/cardguard/internal/otlp"
	"github.com/cardguard/cardguard/internal/stage"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/internal/usage/advisor"
	"github.com/cardguard/cardguard/internal/web"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/remotewrite"
)

// A stop fits in the 30 seconds that Kubernetes allows.
const (
	drainTimeout = 12 * time.Second
	abortTimeout = time.Second
	flushTimeout = 8 * time.Second
)

const webConnections = 128

// server is the parts of a running guard.
type server struct {
	Config
	shares   trafficShares
	registry *prometheus.Registry

	filter          upstream.HeaderFilter
	delivery        *delivery.Watch
	otlp            otlp.Config
	writes, readers *listener
	// cluster, peers and deployment are nil for a guard that works alone.
	cluster    *cluster.Cluster
	peers      *listener
	deployment stage.Deployment
	reloader   *reloader
	guard      *guard.Guard
	advisor    *advisor.Advisor
	notifier   *alerts.Notifier
	ready      atomic.Bool
}

// Run serves until ctx ends. It then fails readiness, drains, flushes and saves.
func Run(ctx context.Context, c Config) error {
	if err := c.validate(); err != nil {
		return err
	}
	for {
		if err := run(ctx, c); !errors.Is(err, cluster.ErrOutvoted) {
			return err
		}
		c.Logger.Warn("Starting again with the cluster's state: this guard had started with its own while Valkey was down or empty")
	}
}

func run(ctx context.Context, c Config) error {
	s := &server{Config: c, shares: shareTraffic(c.MemoryLimit), registry: prometheus.NewRegistry()}
	defer s.closeListeners()
	// The state is opened last, so that a mistake in a flag leaves it untouched.
	for _, step := range []func() error{s.connectUpstream, s.loadRules, s.loadOTLP, s.checkAlerts, s.bind, s.bindCluster, s.openGuard} {
		if err := step(); err != nil {
			return err
		}
	}
	return s.serve(ctx)
}

func (s *server) connectUpstream() error {
	if s.Storage != nil {
		return nil
	}
	remote, err := upstream.New(upstream.Options{
		URL:             s.UpstreamURL,
		ConfigFile:      s.UpstreamConfigFile,
		IdleConnections: s.shares.connections / 2,
		Registerer:      s.registry,
		Logger:          s.Logger,
	})
	if err != nil {
		return err
	}
	s.Storage, s.filter = remote, remote.HeaderFilter()
	s.Logger.Info("Forwarding to the upstream", "url", remote.Address())
	return nil
}

func (s *server) loadRules() (err error) {
	if len(s.RulesFiles) > 0 {
		s.reloader = &reloader{patterns: s.RulesFiles, replicaLabels: s.ReplicaLabels, clusterLabel: s.ClusterLabel, now: time.Now, logger: s.Logger}
		s.Rules, err = s.reloader.loadAtStart()
	} else if s.Rules == nil {
		s.Rules, err = policy.Parse()
	}
	return err
}

func (s *server) loadOTLP() (err error) {
	if s.otlp, err = otlp.LoadConfig(s.OTLPConfigFile); err != nil {
		return fmt.Errorf("--otlp.config.file: %w", err)
	}
	return nil
}

// checkAlerts finds a mistake in the alerts' flags before there is a guard to watch.
func (s *server) checkAlerts() error {
	_, err := s.newNotifier()
	return err
}

func (s *server) newNotifier() (*alerts.Notifier, error) {
	return alerts.New(alerts.Options{
		URLs: s.AlertmanagerURLs, Source: s.guard, Conflicts: s.advisor.Conflicts, Window: s.Window, ExternalURL: s.ExternalURL, Logger: s.Logger,
	})
}

func (s *server) bind() (err error) {
	if s.writes, err = listen("write", s.Write, s.shares.connections, s.Logger); err != nil {
		return err
	}
	if err := s.writes.file.validateForWrites(); err != nil {
		return fmt.Errorf("--write.config.file: %w", err)
	}
	if s.readers, err = listen("web", s.Web, webConnections, s.Logger); err != nil {
		return err
	}
	if err := s.readers.file.validate(); err != nil {
		return fmt.Errorf("--web.config.file: %w", err)
	}
	return nil
}

func (s *server) closeListeners() {
	for _, l := range []*listener{s.writes, s.readers, s.peers} {
		if l != nil {
			l.stop()
		}
	}
}

func (s *server) openGuard() (err error) {
	s.advisor = s.newAdvisor()
	s.delivery = delivery.NewWatch(s.Storage, s.Window, s.Logger, time.Now)
	s.guard, err = guard.Open(guard.Options{
		Window:           s.Window,
		AwaitsShards:     true,
		MemoryLimit:      s.MemoryLimit,
		StoragePath:      s.StoragePath,
		Storage:          s.delivery,
		Rules:            s.Rules,
		Deployment:       s.deployment,
		Logger:           s.Logger,
		ReplicaLabels:    s.ReplicaLabels,
		HasQueries:       s.advisor.HasQueries(),
		ChangedQueries:   s.advisor.ChangedQueries,
		Answers:          s.delivery.Answers,
		MissedHistory:    s.missedHistory,
		HistoryRetention: s.HistoryRetention,
		TeamLabel:        s.TeamLabel,
	})
	if err != nil {
		return err
	}
	s.advisor.Watch(s.guard)
	if s.Process != nil {
		s.Process.Calibrate(s.guard.Memory())
	}
	if s.reloader != nil {
		s.reloader.target = s.guard
	}
	s.notifier, err = s.newNotifier()
	return err
}

func (s *server) newAdvisor() *advisor.Advisor {
	options := advisor.Options{ReplicaLabels: s.ReplicaLabels, Window: s.Window, MemoryLimit: s.MemoryLimit, Logger: s.Logger}
	if len(s.Queries.Sources) > 0 {
		options.Read = s.Queries.Read
	}
	return advisor.New(options)
}

func (s *server) writeHandler() *ingest.Handler {
	return ingest.New(ingest.Options{
		Writer: s.guard,
		OTLP:   s.otlp,
		Decoder: remotewrite.NewDecoder(remotewrite.Options{
			Hasher:          s.guard.Hasher(),
			ReplicaLabels:   s.ReplicaLabels,
			MaxDecodedBytes: int(s.MaxRequestSize),
		}),
		Memory:          s.shares.requests,
		Budget:          s.guard.Memory(),
		MaxBodyBytes:    int(s.MaxRequestSize),
		TenantHeaders:   s.TenantHeaders,
		Filter:          s.filter,
		ChecksPasswords: s.writes.file.checksPasswords,
		Registerer:      s.registry,
		Logger:          s.Logger,
	})
}

func (s *server) webHandler() http.Handler {
	options := web.Options{
		Source: s.delivery.Source(s.guard), LatestTenant: s.delivery.LatestTenant, TenantHeaders: s.TenantHeaders,
		TeamLabel: s.TeamLabel, Price: s.Price, Advisor: s.advisor, Gatherer: s.registry, Logger: s.Logger,
	}
	if s.reloader != nil {
		options.Reload = s.reloader.reload
	}
	if s.EnablePprof {
		return withProfiles(web.New(options), s.TenantHeaders)
	}
	return web.New(options)
}

func (s *server) serve(ctx context.Context) error {
	// Requests and background work outlive ctx, for as long as the drain takes.
	running, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	var background sync.WaitGroup
	background.Go(func() { s.guard.Run(running) })
	background.Go(func() { s.advisor.Run(running) })
	background.Go(func() { s.notifier.Run(running) })
	if s.reloader != nil {
		background.Go(func() { s.reloader.watch(running, pollInterval(s.Window), s.Reload) })
	}

	writes := s.writeHandler()
	failed := make(chan error, 4)
	s.ready.Store(true)
	go func() { failed <- s.writes.serve(running, writes, &s.ready) }()
	go func() { failed <- s.readers.serve(running, s.webHandler(), &s.ready) }()
	s.servePeers(running, writes, failed)
	s.announce()

	var err error
	select {
	case <-ctx.Done():
	case err = <-failed:
	}

	s.Logger.Info("Stopping")
	s.ready.Store(false)
	if !within(drainTimeout, writes.Drain) {
		s.Logger.Warn("Gave up on writes that the upstream has not answered; their senders will retry", "waited", drainTimeout)
	}
	abort()
	within(abortTimeout, writes.Drain)
	background.Wait()
	if closeErr := within(flushTimeout, s.guard.Close); closeErr != nil {
		return errors.Join(err, fmt.Errorf("flushing and saving: %w", closeErr))
	}
	s.Logger.Info("Stopped")
	return err
}

func (s *server) announce() {
	addresses := Addresses{Write: s.writes.address(), Web: s.readers.address()}
	s.Logger.Info("Ready", "write_address", addresses.Write, "web_address", addresses.Web, "version", version.Version,
		"window", s.Window, "memory_limit_bytes", s.MemoryLimit, "rules_files", s.Rules.Files())
	if s.OnReady != nil {
		s.OnReady(addresses)
	}
}

func within[T any](timeout time.Duration, f func(context.Context) T) T {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return f(ctx)
}
