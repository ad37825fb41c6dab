// Package cluster lets guards that share a Valkey act as one.
//
// For each tenant Valkey holds a log of admissions, which every guard applies to
// its own ledger; a lock, held while a guard gives out new places; a lease, whose
// holder merges and raises findings; and what each guard has counted. The package
// moves those records and doesn't know what they mean.
package cluster

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"
)

// callTimeout is how long a write can wait for a slow Valkey. After that the
// guard works alone until a heartbeat gets through.
const callTimeout = 2 * time.Second

// ErrDown is the result of every call while Valkey is taken for down.
var ErrDown = errors.New("the cluster's Valkey is not answering")

// Options configure a Cluster.
type Options struct {
	// URL is --cluster.url.
	URL string
	// ListenAddress is where this guard listens for the others. AdvertiseAddress is
	// HOST or HOST:PORT under which they reach it, or "" to work that out.
	ListenAddress, AdvertiseAddress string
	Window                          time.Duration
	// Format is the version of the records. Guards must agree on it, and on the window.
	Format int
	Logger *slog.Logger
}

// Cluster is one guard's connection to the others. It is safe for concurrent use.
type Cluster struct {
	opts     Options
	dialing  valkey.ClientOption
	id       string
	identity identity

	client atomic.Pointer[valkey.Client]
	up     atomic.Bool
	// localHost is this machine's address as Valkey sees it.
	localHost atomic.Pointer[string]
	// queued counts the bytes that all tenants have yet to send.
	queued atomic.Int64

	mu      sync.Mutex
	seed    Seed
	members map[string]*Member
	// downAt is when Valkey was last known to be out of reach.
	downAt     time.Time
	outvoted   chan struct{}
	complained bool
}

// New checks the options, and connects to nothing yet. Its errors hold no password.
func New(opts Options) (*Cluster, error) {
	c := &Cluster{opts: opts, id: rand.Text()[:12], outvoted: make(chan struct{})}
	var err error
	if c.dialing, err = parseURL(opts.URL); err != nil {
		return nil, fmt.Errorf("--cluster.url: %w", err)
	}
	c.dialing.DialCtxFn = c.dial
	c.identity, err = newIdentity()
	return c, err
}

func parseURL(text string) (valkey.ClientOption, error) {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || u.Scheme != "redis" && u.Scheme != "rediss" {
		return valkey.ClientOption{}, errors.New("want redis://[USER:PASSWORD@]HOST:PORT or rediss://…, with special characters in the password percent-encoded")
	}
	dialing, err := valkey.ParseURL(text)
	if err != nil {
		return dialing, err
	}
	query := u.Query()
	if path := query.Get("ca_file"); path != "" && dialing.TLSConfig != nil {
		pem, err := os.ReadFile(path)
		if err != nil {
			return dialing, err
		}
		dialing.TLSConfig.RootCAs = x509.NewCertPool()
		if !dialing.TLSConfig.RootCAs.AppendCertsFromPEM(pem) {
			return dialing, fmt.Errorf("ca_file %s holds no certificate", path)
		}
	}
	dialing.Sentinel.Username, dialing.Sentinel.Password = query.Get("sentinel_username"), query.Get("sentinel_password")
	dialing.Sentinel.TLSConfig = dialing.TLSConfig
	dialing.Dialer.Timeout, dialing.Sentinel.Dialer.Timeout = callTimeout, callTimeout
	// One connection to each server carries everything, and retrying is the guard's business.
	dialing.DisableCache, dialing.DisableRetry, dialing.PipelineMultiplex = true, true, -1
	return dialing, nil
}

func (c *Cluster) connect() error {
	if c.client.Load() != nil {
		return nil
	}
	client, err := valkey.NewClient(c.dialing)
	if err != nil {
		if client != nil {
			client.Close()
		}
		return err
	}
	c.client.Store(&client)
	return nil
}

// call runs commands within the time limit, and takes Valkey for down if they fail.
func (c *Cluster) call(do func(context.Context, valkey.Client) error) error {
	if !c.up.Load() {
		return ErrDown
	}
	return c.try(do)
}

func (c *Cluster) try(do func(context.Context, valkey.Client) error) error {
	// A sender that hangs up must not cut a call short: the lock would stay taken.
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	err := do(ctx, *c.client.Load())
	if err != nil {
		c.markDown(err)
	}
	return err
}

func (c *Cluster) markDown(err error) {
	c.up.Store(false)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.downAt = time.Now()
	if !c.complained {
		c.complained = true
		c.opts.Logger.Warn("Lost the cluster's Valkey: flowing series pass, and limits hold at each guard alone", "err", err)
	}
}

// Up reports whether Valkey answers.
func (c *Cluster) Up() bool { return c.up.Load() }

// leaseTime is how long a guard that has died holds up the merging of its tenants.
func (c *Cluster) leaseTime() time.Duration {
	return min(max(c.opts.Window/4, 5*time.Second), 10*time.Second)
}

// keyTime is how long a key outlives its last use: long enough for every guard to be restarted.
func (c *Cluster) keyTime() time.Duration { return max(3*c.opts.Window, time.Hour) }

// Close leaves the cluster.
func (c *Cluster) Close() {
	// Should this fail, the others notice within a lease.
	_ = c.call(func(ctx context.Context, v valkey.Client) error {
		return v.Do(ctx, v.B().Hdel().Key(membersKey).Field(c.id).Build()).Error()
	})
	c.up.Store(false)
	if client := c.client.Load(); client != nil {
		(*client).Close()
	}
	for _, m := range c.peers() {
		m.transport.CloseIdleConnections()
	}
}

// advertised returns where the other guards reach this one.
func (c *Cluster) advertised() string {
	if _, _, err := net.SplitHostPort(c.opts.AdvertiseAddress); err == nil {
		return c.opts.AdvertiseAddress
	}
	host, port, _ := net.SplitHostPort(c.opts.ListenAddress)
	if c.opts.AdvertiseAddress != "" {
		host = c.opts.AdvertiseAddress
	} else if local := c.localHost.Load(); local != nil && net.ParseIP(host).IsUnspecified() {
		host = *local
	}
	return net.JoinHostPort(host, port)
}
