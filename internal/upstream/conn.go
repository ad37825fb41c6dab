package upstream

import (
	"context"
	"io"
	"net"
	"sync"

	"github.com/cardguard/cardguard/internal/util/socket"
)

// SendBufferBytes is what a request holds while its body leaves: enough for one of
// usual size to take one system call.
const SendBufferBytes = 128 << 10

var sendBuffers = sync.Pool{New: func() any { return new([SendBufferBytes]byte) }}

// conn sends bodies through a pooled buffer. Left to itself, net/http allocates
// 32 KiB for each, which would be most of the guard's garbage.
type conn struct{ net.Conn }

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	c, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	if tcp, ok := c.(*net.TCPConn); ok {
		c = socket.Quiet(tcp)
	}
	return conn{c}, nil
}

// ReadFrom implements io.ReaderFrom.
func (c conn) ReadFrom(body io.Reader) (int64, error) {
	buffer := sendBuffers.Get().(*[SendBufferBytes]byte)
	defer sendBuffers.Put(buffer)
	// The struct hides the socket's own ReadFrom, which would ignore the buffer.
	return io.CopyBuffer(struct{ io.Writer }{c.Conn}, body, buffer[:])
}
