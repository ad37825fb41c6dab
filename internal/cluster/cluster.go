// Package cluster lets guards that share a Valkey act as one.
//
// For each tenant Valkey holds a log of admissions, which every guard applies to
// its own index of series; a lock, held while a guard gives out new places; a lease, whose
// holder merges and raises findings; and what each guard has counted. The package
// moves those records and doesn't know what they mean.
package cluster

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/cardguard/cardguard/internal/util/throttle"
)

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
	log      *throttle.Log

	// client is nil from a failed heartbeat until the next connects.
	client atomic.Pointer[valkey.Client]
	up     atomic.Bool
	// slowCalls counts the slow calls in a row.
	slowCalls atomic.Int32
	// localHost is this machine's address as Valkey sees it.
	localHost atomic.Pointer[string]
	// queued counts the bytes that all tenants have yet to send.
	queued atomic.Int64
	// leftBehind is true if a guard has joined since this one lost Valkey.
	leftBehind atomic.Bool
	expelled   chan error

	// heartbeatMu lets one heartbeat run at a time, and guards the fields below it.
	heartbeatMu sync.Mutex
	heartbeatAt time.Time
	hasJoined   bool

	mu      sync.Mutex
	seed    Seed
	members map[string]*Member
	// downAt is when Valkey was last known to be out of reach.
	downAt time.Time
}

// New checks the options, and connects to nothing yet. Its errors hold no password.
func New(opts Options) (*Cluster, error) {
	c := &Cluster{opts: opts, id: rand.Text()[:12], log: throttle.NewLog(opts.Logger), expelled: make(chan error, 1)}
	var err error
	if c.dialing, err = parseURL(opts.URL); err != nil {
		return nil, fmt.Errorf("--cluster.url: %w", err)
	}
	if err := checkAdvertised(opts.AdvertiseAddress); err != nil {
		return nil, fmt.Errorf("--cluster.advertise-address: %w", err)
	}
	c.dialing.DialCtxFn = c.dial
	c.identity, err = newIdentity()
	return c, err
}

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
	c.disconnect()
	for _, m := range c.peers() {
		m.disconnect()
	}
}
