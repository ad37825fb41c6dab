package cluster

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/cardguard/cardguard/e2e/harness"
)

// set is a replica whose records are its members.
type set struct {
	mu      sync.Mutex
	members map[string]bool
}

func (s *set) Clock() (float64, uint64) { return 0, 0 }
func (s *set) MoveClock(float64)        {}
func (s *set) Keep(Record)              {}

func (s *set) Apply(r Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.members[string(r.Data)] = true
}

func (s *set) Save(emit func(Record)) {
	for _, member := range s.all() {
		emit(recordOf(member))
	}
}

func (s *set) all() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.members))
}

func recordOf(member string) Record { return Record{Kind: 1, Data: []byte(member)} }

// wire leads to a Valkey, and can be slow or cut.
type wire struct {
	url string
	// target is where new connections go. While it is "", all are cut.
	target atomic.Value
	delay  atomic.Int64
}

func startWire(t *testing.T, target string) *wire {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	w := &wire{url: "redis://" + listener.Addr().String()}
	w.target.Store(target)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go w.carry(conn)
		}
	}()
	return w
}

func (w *wire) carry(guard net.Conn) {
	defer guard.Close()
	target := w.target.Load().(string)
	if target == "" {
		return
	}
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	go func() { _, _ = io.Copy(guard, server) }()
	for buffer := make([]byte, 1<<20); ; {
		n, err := guard.Read(buffer)
		if err != nil || w.target.Load() == "" {
			return
		}
		time.Sleep(time.Duration(w.delay.Load()))
		_, _ = server.Write(buffer[:n]) // the guard notices
	}
}

// guard is a member with one tenant.
type guard struct {
	*Cluster
	*testing.T
	link *Tenant
	set  *set
}

// join starts a guard, which hangs on every write that is relayed to it.
func join(t *testing.T, url string, window time.Duration) *guard {
	t.Helper()
	peers := httptest.NewUnstartedServer(nil)
	c, err := New(Options{URL: url, ListenAddress: peers.Listener.Addr().String(), Window: window, Logger: slog.New(slog.DiscardHandler)})
	harness.Check(t, err)
	peers.TLS = c.TLSConfig()
	peers.Config.Handler = c.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-t.Context().Done() }))
	peers.StartTLS()
	t.Cleanup(peers.Close)
	t.Cleanup(c.Close)
	_, err = c.Join(1)
	harness.Check(t, err)
	g := &guard{Cluster: c, T: t, set: &set{members: map[string]bool{}}}
	g.link = c.Tenant("", g.set)
	return g
}

func (g *guard) add(member string) {
	g.set.Apply(recordOf(member))
	g.link.Append(recordOf(member))
}

func (g *guard) step() {
	g.Helper()
	g.Heartbeat(nil)
	_, err := g.link.Step(false)
	harness.Check(g.T, err)
}

func (g *guard) want(members ...string) {
	g.Helper()
	if g.step(); !slices.Equal(g.set.all(), members) {
		g.Fatalf("the guard has %q, want %q", g.set.all(), members)
	}
}

// do runs a command, as an operator would.
func (g *guard) do(words ...string) {
	g.Helper()
	harness.Check(g.T, g.try(func(ctx context.Context, v valkey.Client) error {
		return v.Do(ctx, v.B().Arbitrary(words...).Build()).Error()
	}))
}

// outlastMembership makes Valkey take another guard for one that fell silent.
func (g *guard) outlastMembership(other *guard) {
	g.Helper()
	g.do("EVAL", `local m = cjson.decode(redis.call('HGET', KEYS[1], ARGV[1]))
		m.expires = m.expires - 60000
		return redis.call('HSET', KEYS[1], ARGV[1], cjson.encode(m))`, "1", membersKey, other.id)
}
