package cluster

import (
	"context"
	"crypto/tls"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	seedKey    = "cardguard:{cluster}:seed"
	membersKey = "cardguard:{cluster}:members"
	tenantsKey = "cardguard:{cluster}:tenants"
)

var (
	//go:embed heartbeat.lua
	heartbeatSource string
	heartbeatScript = valkey.NewLuaScript(heartbeatSource)
)

// Seed is what the guards of a cluster make ids from.
type Seed struct {
	Value uint64
	// founded is when Valkey first took it, in milliseconds, or 0. If Valkey has
	// lost it and two turn up, the older wins.
	founded int64
}

// MismatchError says that running guards have other settings.
type MismatchError struct{ Ours, Theirs string }

func (e *MismatchError) Error() string {
	return fmt.Sprintf("can't join the cluster: this guard has %s, and a running one has %s", e.Ours, e.Theirs)
}

// Join offers a seed, and returns the cluster's. If Valkey is out of reach the guard
// starts with its own, and joins at a later heartbeat. An error must stop the start.
func (c *Cluster) Join(own uint64) (seed uint64, err error) {
	c.seed = Seed{Value: own}
	reply, err := c.beat(nil)
	var mismatch *MismatchError
	if errors.As(err, &mismatch) {
		return 0, err
	}
	if refusal := new(valkey.ValkeyError); errors.As(err, &refusal) && isAboutCredentials(refusal) {
		return 0, fmt.Errorf("--cluster.url: Valkey refuses the credentials: %w", err)
	}
	if err == nil {
		c.seed = reply.seed
		c.markUp(reply)
	}
	return c.seed.Value, nil
}

func isAboutCredentials(err *valkey.ValkeyError) bool {
	text := err.Error()
	return len(text) >= 6 && slices.Contains([]string{"NOAUTH", "WRONGP", "NOPERM"}, text[:6])
}

// Heartbeat keeps this guard a member and its tenants listed, and returns the
// tenants of all guards. It is also what finds out that Valkey is back.
func (c *Cluster) Heartbeat(tenants []string) (all []string, err error) {
	reply, err := c.beat(tenants)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	same := reply.seed.Value == c.seed.Value
	if same {
		c.seed = reply.seed
	} else if !c.isOutvotedLocked() {
		close(c.outvoted)
	}
	c.mu.Unlock()
	if !same {
		c.up.Store(false)
		return nil, ErrDown
	}
	c.markUp(reply)
	return reply.tenants, nil
}

// Outvoted is closed if the cluster turns out to have another seed than this guard,
// which can happen to one that started while Valkey was down or empty. It must then start again.
func (c *Cluster) Outvoted() <-chan struct{} { return c.outvoted }

func (c *Cluster) isOutvotedLocked() bool {
	select {
	case <-c.outvoted:
		return true
	default:
		return false
	}
}

type heartbeatReply struct {
	seed    Seed
	members []*Member
	tenants []string
}

func millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

func (c *Cluster) beat(tenants []string) (reply heartbeatReply, err error) {
	if err := c.connect(); err != nil {
		c.markDown(err)
		return reply, err
	}
	self, err := json.Marshal(&Member{ID: c.id, Address: c.advertised(), Token: c.identity.token, Certificate: c.identity.certificate.Certificate[0]})
	if err != nil {
		return reply, err
	}
	c.mu.Lock()
	seed := c.seed
	c.mu.Unlock()
	settings := fmt.Sprintf("--window=%s and state format %d", c.opts.Window, c.opts.Format)
	args := append([]string{
		c.id, string(self), settings, strconv.FormatUint(seed.Value, 10), strconv.FormatInt(seed.founded, 10),
		millis(c.leaseTime()), millis(c.keyTime()),
	}, tenants...)

	err = c.try(func(ctx context.Context, v valkey.Client) error {
		raw, err := heartbeatScript.Exec(ctx, v, []string{seedKey, membersKey, tenantsKey}, args).AsStrSlice()
		if err != nil {
			return err
		}
		if len(raw) == 1 {
			return &MismatchError{Ours: settings, Theirs: raw[0]}
		}
		return reply.parse(raw)
	})
	return reply, err
}

// parse reads the seed, when it was founded, the number of members, those, and the tenants.
func (r *heartbeatReply) parse(raw []string) error {
	var members int
	if len(raw) < 3 {
		return errors.New("the heartbeat's reply is too short")
	}
	if _, err := fmt.Sscan(raw[0]+" "+raw[1]+" "+raw[2], &r.seed.Value, &r.seed.founded, &members); err != nil {
		return fmt.Errorf("%s holds no seed", seedKey)
	}
	for _, text := range raw[3 : 3+members] {
		m := new(Member)
		if json.Unmarshal([]byte(text), m) != nil {
			return fmt.Errorf("%s holds something that is no guard", membersKey)
		}
		r.members = append(r.members, m)
	}
	r.tenants = raw[3+members:]
	return nil
}

func (c *Cluster) markUp(reply heartbeatReply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.members
	c.members = make(map[string]*Member, len(reply.members))
	for _, m := range reply.members {
		if known := old[m.ID]; known != nil && known.Address == m.Address {
			m = known
			delete(old, m.ID)
		} else {
			m.connect(c.opts.Logger)
		}
		c.members[m.ID] = m
	}
	for _, gone := range old {
		gone.transport.CloseIdleConnections()
	}
	if !c.up.Swap(true) {
		c.complained = false
		c.opts.Logger.Info("In the cluster", "guards", len(c.members), "address", c.advertised())
	}
}

// Members returns the number of guards, as of the last heartbeat.
func (c *Cluster) Members() int { return len(c.peers()) + 1 }

func (c *Cluster) peers() []*Member {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(c.members)), func(m *Member) bool { return m.ID == c.id })
}

func (c *Cluster) member(id string) *Member {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.members[id]
}

func (c *Cluster) dial(ctx context.Context, address string, dialer *net.Dialer, config *tls.Config) (conn net.Conn, err error) {
	if config != nil {
		conn, err = (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, "tcp", address)
	} else {
		conn, err = dialer.DialContext(ctx, "tcp", address)
	}
	if err == nil {
		host, _, _ := net.SplitHostPort(conn.LocalAddr().String())
		c.localHost.Store(&host)
	}
	return conn, err
}
