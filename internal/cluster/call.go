package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/valkey-io/valkey-go"
)

// Writes with new series wait for Valkey. It is therefore taken for down after one
// call that takes callTimeout, or slowCallsAllowed in a row that take slowCall,
// and until a heartbeat is faster than that.
const (
	callTimeout      = 2 * time.Second
	slowCall         = 500 * time.Millisecond
	slowCallsAllowed = 4
)

var (
	// ErrDown is the result of every call while Valkey is taken for down.
	ErrDown = errors.New("the cluster's Valkey is not answering")
	errSlow = fmt.Errorf("its answers take over %s", slowCall)
)

// Up reports whether Valkey answers.
func (c *Cluster) Up() bool { return c.up.Load() }

// call runs commands within the time limit, and takes Valkey for down if they fail.
func (c *Cluster) call(do func(context.Context, valkey.Client) error) error {
	if !c.up.Load() {
		return ErrDown
	}
	err := c.try(do)
	if err != nil {
		c.markDown(err)
	} else if c.isSlow() {
		c.markDown(errSlow)
	}
	return err
}

func (c *Cluster) try(do func(context.Context, valkey.Client) error) error {
	client := c.client.Load()
	if client == nil {
		return ErrDown
	}
	// A sender that hangs up must not cut a call short: the lock would stay taken.
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	began := time.Now()
	err := do(ctx, *client)
	if time.Since(began) > slowCall {
		c.slowCalls.Add(1)
	} else {
		c.slowCalls.Store(0)
	}
	return err
}

func (c *Cluster) isSlow() bool { return c.slowCalls.Load() >= slowCallsAllowed }

func (c *Cluster) markDown(err error) {
	c.holdOffLeases()
	c.up.Store(false)
	c.log.Warn(time.Now(), "Working without the cluster's Valkey: flowing series pass, and limits hold at each guard", "err", err)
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

func (c *Cluster) disconnect() {
	if client := c.client.Swap(nil); client != nil {
		(*client).Close()
	}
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
