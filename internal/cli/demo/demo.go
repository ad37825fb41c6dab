// Package demo runs a real guard between made-up senders and a stand-in storage,
// all over loopback, and tells on the terminal what happens.
package demo

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cardguard/cardguard/internal/cli/terminal"
	"github.com/cardguard/cardguard/internal/server"
)

const (
	// window is short, so that what takes an hour in production takes seconds.
	window         = 12 * time.Second
	scrapeInterval = window / 24
)

//go:embed rules.yaml
var rules []byte

//go:embed queries
var queries embed.FS

// Run plays the demo until ctx ends. It takes the listeners and the logger from config.
func Run(ctx context.Context, config server.Config, out *terminal.Printer) error {
	rulesDir, err := os.MkdirTemp("", "cardguard-demo-")
	if err != nil {
		return fmt.Errorf("making a folder for the demo's rules: %w", err)
	}
	defer os.RemoveAll(rulesDir)
	if err := os.WriteFile(filepath.Join(rulesDir, "rules.yaml"), rules, 0o600); err != nil {
		return err
	}

	if err := os.CopyFS(rulesDir, queries); err != nil {
		return err
	}

	// The storage outlasts the guard, which flushes to it while stopping.
	store, err := startStorage()
	if err != nil {
		return err
	}
	defer store.close()

	// The guard outlasts the senders, lest they see it go and complain.
	guardCtx, stopGuard := context.WithCancel(context.WithoutCancel(ctx))
	defer stopGuard()
	ready := make(chan server.Addresses, 1)
	config.UpstreamURL = store.url
	config.RulesFiles = []string{filepath.Join(rulesDir, "*.yaml")}
	config.Queries.Sources = []string{filepath.Join(rulesDir, "queries")}
	config.Window = window
	config.StoragePath = filepath.Join(rulesDir, "data")
	config.OnReady = func(a server.Addresses) { ready <- a }

	if err := errors.Join(config.Price.Set("$6.50"), os.Mkdir(config.StoragePath, 0o700)); err != nil {
		return err
	}
	if err := writePast(config.StoragePath, shop(), config.TeamLabel, time.Now()); err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return server.Run(guardCtx, config) })
	select {
	case <-ctx.Done():
	case addresses := <-ready:
		start, tenants := time.Now(), []tenant{shop(), ci()}
		for _, t := range tenants {
			s := newSender(t, reach(addresses.Write).JoinPath("/api/v1/write"), config.Logger)
			group.Go(func() error {
				every(ctx, scrapeInterval, func() { s.scrape(ctx, start, time.Now()) })
				return nil
			})
		}
		n := narrator{out: out, web: reach(addresses.Web), rulesDir: rulesDir, tenants: tenants, storage: store, start: start}
		n.run(ctx)
	}
	stopGuard()
	return group.Wait()
}

func every(ctx context.Context, interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		do()
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

// reach turns a listener's address into one that can be opened.
func reach(address string) *url.URL {
	if host, port, err := net.SplitHostPort(address); err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		address = net.JoinHostPort("127.0.0.1", port)
	}
	return &url.URL{Scheme: "http", Host: address, Path: "/"}
}
