package cluster

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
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
	// created is when Valkey first took it, in milliseconds, or 0. If Valkey has
	// lost it and two turn up, the older wins.
	created int64
}

// MismatchError says that running guards have other settings.
type MismatchError struct{ Ours, Theirs string }

func (e *MismatchError) Error() string {
	return fmt.Sprintf("can't join the cluster: this guard has %s, and a running one has %s", e.Ours, e.Theirs)
}

// ErrOutvoted says that the cluster has another seed than this guard, which can happen
// to one that started while Valkey was down or empty. It must then start again.
var ErrOutvoted = errors.New("the cluster has another seed")

// Join offers a seed, and returns the cluster's. If Valkey is out of reach the guard
// starts with its own, and joins at a later heartbeat. An error must stop the start.
func (c *Cluster) Join(own uint64) (seed uint64, err error) {
	c.heartbeatMu.Lock()
	defer c.heartbeatMu.Unlock()
	c.setSeed(Seed{Value: own})
	reply, err := c.sendHeartbeatLocked(nil)
	if _, mismatch := errors.AsType[*MismatchError](err); mismatch {
		return 0, err
	}
	if refusal, ok := errors.AsType[*valkey.ValkeyError](err); ok && isAboutCredentials(refusal) {
		return 0, fmt.Errorf("--cluster.url: Valkey refuses the credentials: %w", err)
	}
	if err != nil {
		c.markDown(err)
		return own, nil
	}
	c.markUpLocked(reply)
	return reply.seed.Value, nil
}

func (c *Cluster) setSeed(seed Seed) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seed = seed
}

func (c *Cluster) currentSeed() Seed {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.seed
}

func isAboutCredentials(err *valkey.ValkeyError) bool {
	text := err.Error()
	return len(text) >= 6 && slices.Contains([]string{"NOAUTH", "WRONGP", "NOPERM"}, text[:6])
}

// Heartbeat keeps this guard a member and its tenants listed, and returns the
// tenants of all guards. It is also what finds out that Valkey is back.
func (c *Cluster) Heartbeat(tenants []string) (all []string) {
	c.heartbeatMu.Lock()
	defer c.heartbeatMu.Unlock()
	return c.heartbeatLocked(tenants)
}

func (c *Cluster) heartbeatLocked(tenants []string) (all []string) {
	reply, err := c.sendHeartbeatLocked(tenants)
	switch _, mismatch := errors.AsType[*MismatchError](err); {
	case mismatch && !c.hasJoined:
		c.expel(err)
	case err != nil:
		c.markDown(err)
	case reply.seed.Value != c.currentSeed().Value:
		c.expel(ErrOutvoted)
	case c.isSlow():
		c.markDown(errSlow)
	default:
		c.markUpLocked(reply)
		return reply.tenants
	}
	return nil
}

// refreshMembers learns of the guards that joined before it was called.
func (c *Cluster) refreshMembers() {
	called := time.Now()
	// A heartbeat that finds Valkey down can take long.
	for !c.heartbeatMu.TryLock() {
		time.Sleep(time.Millisecond)
		if !c.Up() {
			return
		}
	}
	defer c.heartbeatMu.Unlock()
	if c.Up() && c.heartbeatAt.Before(called) {
		c.heartbeatLocked(nil)
	}
}

// Expelled yields ErrOutvoted, or a *MismatchError that Join would have returned had Valkey been up.
func (c *Cluster) Expelled() <-chan error { return c.expelled }

func (c *Cluster) expel(why error) {
	c.up.Store(false)
	c.leftBehind.Store(true)
	select {
	case c.expelled <- why:
	default:
	}
}

type heartbeatReply struct {
	seed    Seed
	members []*Member
	// absent are the guards that lately fell silent without leaving.
	absent  []*Member
	tenants []string
}

func millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

func (c *Cluster) sendHeartbeatLocked(tenants []string) (reply heartbeatReply, err error) {
	c.heartbeatAt = time.Now()
	if err := c.connect(); err != nil {
		return reply, err
	}
	self, err := json.Marshal(&Member{ID: c.id, Address: c.advertised(), Token: c.identity.token, Certificate: c.identity.certificate.Certificate[0]})
	if err != nil {
		return reply, err
	}
	seed := c.currentSeed()
	settings := fmt.Sprintf("--window=%s and state format %d", c.opts.Window, c.opts.Format)
	args := append([]string{
		c.id, string(self), settings, strconv.FormatUint(seed.Value, 10), strconv.FormatInt(seed.created, 10),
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
	if err != nil {
		// The name may lead to another server by now, as after a provider's failover.
		c.up.Store(false)
		c.disconnect()
	}
	return reply, err
}

// parse reads the seed, when it was created, the numbers of members and of absent
// guards, both of those, and the tenants.
func (r *heartbeatReply) parse(raw []string) error {
	const head = 4
	var members, absent int
	if len(raw) < head {
		return errors.New("the heartbeat's reply is too short")
	}
	if _, err := fmt.Sscan(strings.Join(raw[:head], " "), &r.seed.Value, &r.seed.created, &members, &absent); err != nil {
		return fmt.Errorf("%s holds no seed", seedKey)
	}
	guards := make([]*Member, members+absent)
	for i := range guards {
		if guards[i] = new(Member); json.Unmarshal([]byte(raw[head+i]), guards[i]) != nil {
			return fmt.Errorf("%s holds something that is no guard", membersKey)
		}
	}
	r.members, r.absent, r.tenants = guards[:members], guards[members:], raw[head+len(guards):]
	return nil
}

func (c *Cluster) markUpLocked(reply heartbeatReply) {
	c.setSeed(reply.seed)
	c.setMembers(reply.members)
	if !c.hasJoined {
		c.hasJoined = true
		c.greet(reply.absent)
	}
	c.leftBehind.Store(false)
	if !c.up.Swap(true) {
		c.opts.Logger.Info("In the cluster", "guards", len(reply.members), "address", c.advertised())
	}
}

func (c *Cluster) setMembers(members []*Member) {
	recovering := c.isRecovering()
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.members
	c.members = make(map[string]*Member, len(members))
	for _, m := range members {
		if known := old[m.ID]; known != nil && known.Address == m.Address {
			m = known
			m.silent.Store(false)
			delete(old, m.ID)
		} else {
			m.connect(c.log)
		}
		c.members[m.ID] = m
	}
	for id, m := range old {
		if recovering && c.members[id] == nil && !m.silent.Load() {
			c.members[id] = m // it may not be back yet
		} else {
			m.disconnect()
		}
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

// Peers returns the ids of the other guards.
func (c *Cluster) Peers() (ids []string) {
	for _, m := range c.peers() {
		ids = append(ids, m.ID)
	}
	return ids
}
