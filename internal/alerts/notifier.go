// Package alerts sends open findings and nearly full budgets to Alertmanager.
//
// Each round sends all that is firing, so a round that fails is retried by the
// next, and a restarted Alertmanager is soon complete again. An alert that is not
// sent again ends by itself, which covers the death of the guard.
package alerts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"sync"
	"time"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/internal/report"
)

// Options configures a Notifier.
type Options struct {
	// URLs are the base addresses of Alertmanagers; each gets every alert. A user
	// and password in one are sent as basic auth.
	URLs   []string
	Source report.Source
	// Conflicts gives the queries that a tenant's rules break. It may be nil.
	Conflicts func(tenant string) []report.QueryConflict
	Window    time.Duration
	// ExternalURL is where people reach the web listener. Without it, alerts have no link.
	ExternalURL string
	Logger      *slog.Logger
}

// Notifier keeps Alertmanagers up to date with a guard.
type Notifier struct {
	source    report.Source
	conflicts func(tenant string) []report.QueryConflict
	pages     *url.URL
	receivers []*receiver
	interval  time.Duration
	// lifetime is how long an alert fires unless it is sent again: long enough for
	// a restart of the guard, and for a few rounds that a hung receiver delays.
	lifetime time.Duration
	// lag is how long the guards of a cluster may disagree.
	lag time.Duration
}

// New checks the addresses. Its errors never quote one, as it may hold a secret.
func New(opts Options) (*Notifier, error) {
	n := &Notifier{
		source:    opts.Source,
		conflicts: opts.Conflicts,
		interval:  min(max(opts.Window/40, 250*time.Millisecond), 15*time.Second),
		lifetime:  min(max(opts.Window/4, 4*sendTimeout), 5*time.Minute),
	}
	n.lag = min(max(opts.Window/8, 6*n.interval), n.lifetime/2)
	log := cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	for i, address := range opts.URLs {
		u, err := parseURL(address)
		if err != nil {
			return nil, fmt.Errorf("--alertmanager.url number %d: %w, such as http://alertmanager:9093", i+1, err)
		}
		n.receivers = append(n.receivers, newReceiver(u, log))
	}
	if opts.ExternalURL != "" {
		u, err := parseURL(opts.ExternalURL)
		if err != nil {
			return nil, fmt.Errorf("--web.external-url: %w", err)
		}
		n.pages = &url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}
	}
	return n, nil
}

func parseURL(address string) (*url.URL, error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return nil, errors.New("want an http:// or https:// URL")
	}
	return u, nil
}

// Run sends alerts until ctx ends. It resolves nothing then, since an explosion
// outlasts a restart.
func (n *Notifier) Run(ctx context.Context) {
	if len(n.receivers) == 0 {
		return
	}
	ticker := time.NewTicker(n.interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			n.round(ctx, time.Now())
		}
	}
}

func (n *Notifier) round(ctx context.Context, now time.Time) {
	firing := n.gather(now)
	inCluster := n.source.Stats().Cluster != nil
	// An end that came before another guard's last refresh would make the alert fire again.
	mustWait := func(_ model.Fingerprint, a model.Alert) bool {
		lastSent := a.EndsAt.Add(-n.lifetime)
		return inCluster && now.Sub(lastSent).Abs() < n.lag
	}
	var sends sync.WaitGroup
	for _, r := range n.receivers {
		sends.Go(func() { r.update(ctx, firing, now, mustWait) })
	}
	sends.Wait()
}
