package connlimit

import (
	"errors"
	"io"
	"net"
	"testing"
	"time"
)

type pair struct {
	client net.Conn
	server *Conn
}

func listen(t *testing.T, limit int) *Listener {
	tcp, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tcp.Close() })
	return New(tcp, limit, func() {})
}

func dial(t *testing.T, l *Listener) net.Conn {
	client, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return client
}

func connect(t *testing.T, l *Listener) pair {
	client := dial(t, l)
	server, err := l.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Close() })
	return pair{client, server.(*Conn)}
}

func (p pair) open() bool {
	_, err := p.server.Write([]byte{0})
	return err == nil
}

func TestANewcomerReplacesTheConnectionUnusedLongest(t *testing.T) {
	l := listen(t, 3)
	held, used, stalled := connect(t, l), connect(t, l), connect(t, l)
	held.server.Hold()
	used.server.touch()

	newcomer := connect(t, l)
	if !held.open() || !used.open() || stalled.open() || !newcomer.open() {
		t.Errorf("open: held %t, used %t, stalled %t, newcomer %t", held.open(), used.open(), stalled.open(), newcomer.open())
	}
}

func TestAClosedConnectionFreesItsPlace(t *testing.T) {
	l := listen(t, 2)
	first := connect(t, l)
	connect(t, l).server.Close()
	connect(t, l)
	if !first.open() {
		t.Error("a connection was evicted though there was room")
	}
}

func TestANewcomerIsTurnedAwayWhenAllAreHeld(t *testing.T) {
	l := listen(t, 1)
	held := connect(t, l)
	held.server.Hold()
	go func() { _, _ = l.Accept() }()

	newcomer := dial(t, l)
	_ = newcomer.SetReadDeadline(time.Now().Add(10 * time.Second))
	if _, err := newcomer.Read(make([]byte, 1)); !errors.Is(err, io.EOF) || !held.open() {
		t.Errorf("the newcomer read %v, and the held connection is open: %t", err, held.open())
	}
}

func TestUnfinishedHeadersAreBoundedTogether(t *testing.T) {
	l := listen(t, 4)
	idle, uploading, first, second := connect(t, l), connect(t, l), connect(t, l), connect(t, l)
	uploading.server.serving.Store(true)
	for _, p := range []pair{uploading, first, second} {
		data := make([]byte, 3*headAllowance)
		if _, err := p.client.Write(data); err != nil {
			t.Fatal(err)
		}
		if _, err := io.ReadFull(p.server, data); err != nil {
			t.Fatal(err)
		}
	}
	if !idle.open() || !uploading.open() || first.open() || !second.open() {
		t.Errorf("open: idle %t, uploading %t, first %t, second %t", idle.open(), uploading.open(), first.open(), second.open())
	}
	if second.server.Close(); l.heads.Load() != 0 {
		t.Errorf("%d bytes are still counted", l.heads.Load())
	}
}
