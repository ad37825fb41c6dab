package socket

import (
	"errors"
	"io"
	"net"
	"syscall"
	"testing"

	"golang.org/x/net/nettest"
)

func pair() (dialled, accepted *net.TCPConn, err error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	if dialled, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr)); err == nil {
		accepted, err = listener.AcceptTCP()
	}
	return dialled, accepted, err
}

func mustPair(t *testing.T) (dialled, accepted *net.TCPConn) {
	dialled, accepted, err := pair()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { dialled.Close(); accepted.Close() })
	return dialled, accepted
}

func TestKeepsTheContractOfAConn(t *testing.T) {
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		a, b, err := pair()
		if err != nil {
			return nil, nil, nil, err
		}
		return Quiet(a), Quiet(b), func() { a.Close(); b.Close() }, nil
	})
}

func TestAWriteLargerThanTheSocketsBuffersArrivesWhole(t *testing.T) {
	a, b := mustPair(t)
	sent := make([]byte, 16<<20)
	for i := range sent {
		sent[i] = byte(i % 251)
	}
	go func() {
		defer a.Close()
		if n, err := Quiet(a).Write(sent); n != len(sent) || err != nil {
			t.Errorf("wrote %d bytes: %v", n, err)
		}
	}()
	if got, err := io.ReadAll(Quiet(b)); err != nil || string(got) != string(sent) {
		t.Errorf("read %d bytes: %v", len(got), err)
	}
}

func TestErrorsAreThoseOfPackageNet(t *testing.T) {
	a, b := mustPair(t)
	if err := errors.Join(b.SetLinger(0), b.Close()); err != nil {
		t.Fatal(err)
	}
	c, buffer := Quiet(a), make([]byte, 1)
	expect := func(op string, cause error, call func([]byte) (int, error)) {
		t.Helper()
		n, err := call(buffer)
		if described, ok := errors.AsType[*net.OpError](err); n != 0 || !ok || described.Op != op || !errors.Is(err, cause) {
			t.Errorf("%s: got %d bytes and %v, want %v", op, n, err, cause)
		}
	}
	expect("read", syscall.ECONNRESET, c.Read)
	expect("write", syscall.EPIPE, c.Write)
	c.Close()
	expect("read", net.ErrClosed, c.Read)
	expect("write", net.ErrClosed, c.Write)
}
