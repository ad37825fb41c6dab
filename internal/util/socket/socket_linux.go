package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"
)

// Quiet returns c with reads and writes that the scheduler is not told of.
func Quiet(c *net.TCPConn) Conn {
	raw, err := c.SyscallConn()
	if err != nil {
		return c
	}
	q := &quiet{TCPConn: c, raw: raw}
	q.reading.attempt, q.writing.attempt = q.reading.read, q.writing.write
	return q
}

type quiet struct {
	*net.TCPConn
	raw              syscall.RawConn
	reading, writing transfer
}

// transfer is the read or write under way. A closure would cost an allocation for each.
type transfer struct {
	mu sync.Mutex
	// attempt reports false if it must wait for the socket.
	attempt func(fd uintptr) bool
	rest    []byte
	errno   syscall.Errno
}

func (t *transfer) call(trap, fd uintptr) {
	for t.errno = syscall.EINTR; t.errno == syscall.EINTR; {
		var n uintptr
		if n, _, t.errno = syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(&t.rest[0])), uintptr(len(t.rest))); t.errno == 0 {
			t.rest = t.rest[n:]
		}
	}
}

func (t *transfer) read(fd uintptr) bool {
	t.call(syscall.SYS_READ, fd)
	return t.errno != syscall.EAGAIN
}

func (t *transfer) write(fd uintptr) bool {
	for t.errno = 0; len(t.rest) > 0 && t.errno == 0; {
		t.call(syscall.SYS_WRITE, fd)
	}
	return t.errno != syscall.EAGAIN
}

func (q *quiet) Read(p []byte) (int, error) {
	n, err := q.run("read", &q.reading, q.raw.Read, p)
	if n == 0 && err == nil && len(p) > 0 {
		return 0, io.EOF
	}
	return n, err
}

func (q *quiet) Write(p []byte) (int, error) { return q.run("write", &q.writing, q.raw.Write, p) }

// run words its errors as package net does, since net/http tells them apart by that.
func (q *quiet) run(op string, t *transfer, until func(func(fd uintptr) bool) error, p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rest = p
	err := until(t.attempt)
	n := len(p) - len(t.rest)
	t.rest = nil
	if waiting, ok := errors.AsType[*net.OpError](err); ok {
		waiting.Op = op
	} else if err == nil && t.errno != 0 {
		err = &net.OpError{Op: op, Net: "tcp", Source: q.LocalAddr(), Addr: q.RemoteAddr(), Err: os.NewSyscallError(op, t.errno)}
	}
	return n, err
}
