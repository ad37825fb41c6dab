// Package connlimit bounds the connections of an HTTP server. A plain limit would let
// stalled connections lock everyone else out, so at the limit a newcomer takes the
// place of the connection that has gone longest without a request.
package connlimit

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/cardguard/cardguard/internal/util/socket"
)

// headAllowance is the average that connections may have sent of unfinished headers.
// net/http parses them as they come, and short lines take fifteen times their size.
const headAllowance = 4 << 10

// Listener keeps at most a fixed number of connections open.
type Listener struct {
	*net.TCPListener
	limit   int
	onEvict func()
	// clock orders the connections' activity, more cheaply than the time would.
	clock atomic.Uint64
	// heads is the sum of the connections' head.
	heads atomic.Int64

	mu    sync.Mutex
	conns map[*Conn]struct{}
}

// New limits l. It calls onEvict for each connection that it closes to make room.
func New(l *net.TCPListener, limit int, onEvict func()) *Listener {
	return &Listener{TCPListener: l, limit: limit, onEvict: onEvict, conns: map[*Conn]struct{}{}}
}

// Accept implements net.Listener.
func (l *Listener) Accept() (net.Conn, error) {
	for {
		tcp, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		conn := &Conn{Conn: socket.Quiet(tcp), listener: l}
		conn.touch()
		evicted := l.add(conn)
		if evicted != nil {
			l.evict(evicted)
		}
		if evicted != conn {
			return conn, nil
		}
	}
}

// add returns the connection that must go, if any: conn itself if all others are held.
func (l *Listener) add(conn *Conn) (evicted *Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conns[conn] = struct{}{}
	if len(l.conns) <= l.limit {
		return nil
	}
	return l.oldestLocked(func(c *Conn) bool { return !c.held.Load() })
}

// trimHeads evicts connections with unfinished headers until the rest are within the allowance.
func (l *Listener) trimHeads() {
	for l.heads.Load() > int64(l.limit)*headAllowance {
		l.mu.Lock()
		oldest := l.oldestLocked(func(c *Conn) bool { return c.head.Load() > 0 })
		l.mu.Unlock()
		if oldest == nil {
			return
		}
		l.evict(oldest)
	}
}

func (l *Listener) oldestLocked(eligible func(*Conn) bool) (oldest *Conn) {
	for c := range l.conns {
		if eligible(c) && (oldest == nil || c.active.Load() < oldest.active.Load()) {
			oldest = c
		}
	}
	return oldest
}

func (l *Listener) evict(c *Conn) {
	c.Close()
	l.onEvict()
}

// Conn is a connection of a Listener.
type Conn struct {
	socket.Conn
	listener *Listener
	active   atomic.Uint64
	held     atomic.Bool
	// serving is true from the end of a request's headers to the end of its answer.
	// At other times, head counts the bytes that arrive.
	serving atomic.Bool
	head    atomic.Int64
}

// Read implements net.Conn.
func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && !c.serving.Load() {
		if c.head.Add(int64(n)) == int64(n) {
			c.touch()
		}
		c.listener.heads.Add(int64(n))
		c.listener.trimHeads()
	}
	return n, err
}

func (c *Conn) forgetHead() { c.listener.heads.Add(-c.head.Swap(0)) }

// Close implements net.Conn.
func (c *Conn) Close() error {
	c.listener.mu.Lock()
	delete(c.listener.conns, c)
	c.listener.mu.Unlock()
	c.forgetHead()
	return c.Conn.Close()
}

func (c *Conn) touch() { c.active.Store(c.listener.clock.Add(1)) }

// Hold protects the connection from eviction until Release. A nil Conn does nothing.
func (c *Conn) Hold() {
	if c != nil {
		c.held.Store(true)
	}
}

// Release ends a Hold.
func (c *Conn) Release() {
	if c != nil {
		c.touch()
		c.held.Store(false)
	}
}

type contextKey struct{}

// Attach makes server report its requests, and lets its handlers call From.
func Attach(server *http.Server) {
	server.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
		return context.WithValue(ctx, contextKey{}, unwrap(c))
	}
	server.ConnState = func(c net.Conn, state http.ConnState) {
		if conn := unwrap(c); conn != nil {
			conn.serving.Store(state == http.StateActive)
			conn.forgetHead()
		}
	}
}

// From returns the connection of a request's context, or nil if it is of no Listener.
func From(ctx context.Context) *Conn {
	conn, _ := ctx.Value(contextKey{}).(*Conn)
	return conn
}

func unwrap(c net.Conn) *Conn {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	conn, _ := c.(*Conn)
	return conn
}
