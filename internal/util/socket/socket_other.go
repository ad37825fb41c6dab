//go:build !linux

package socket

import "net"

// Quiet returns c, since only Linux has stable system calls.
func Quiet(c *net.TCPConn) Conn { return c }
