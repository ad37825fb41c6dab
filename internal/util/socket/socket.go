// Package socket spares the write path the Go runtime's watch over system calls.
//
// An ordinary read or write wakes the runtime's monitor thread, which then looks
// every 20 µs whether the call blocks. A socket's calls never do, and in a virtual
// machine that looking takes a tenth of the guard's CPU.
package socket

import "net"

// Conn is a TCP connection. net/http closes the sending half first, so that a refusal isn't lost to a reset.
type Conn interface {
	net.Conn
	CloseWrite() error
}
