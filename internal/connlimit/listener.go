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
)

// Listener keeps at most a fixed number of connections open.
type Listener struct {
	*net.TCPListener
	limit   int
	onEvict func()
	// clock orders the connections' activity, more cheaply than the time would.
	clock atomic.Uint64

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
		conn := &Conn{TCPConn: tcp, listener: l}
		conn.touch()
		evicted := l.add(conn)
		if evicted != nil {
			evicted.Close()
			l.onEvict()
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
	evicted = conn
	for c := range l.conns {
		if !c.held.Load() && c.active.Load() < evicted.active.Load() {
			evicted = c
		}
	}
	return evicted
}

// Conn is a connection of a Listener.
type Conn struct {
	*net.TCPConn
	listener *Listener
	active   atomic.Uint64
	held     atomic.Bool
}

// Close implements net.Conn.
func (c *Conn) Close() error {
	c.listener.mu.Lock()
	delete(c.listener.conns, c)
	c.listener.mu.Unlock()
	return c.TCPConn.Close()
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
		if conn := unwrap(c); conn != nil && state == http.StateActive {
			conn.touch()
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
