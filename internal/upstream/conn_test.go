package upstream

import (
	"bytes"
	"io"
	"net"
	"testing"
)

type recordingConn struct {
	net.Conn
	writes [][]byte
}

func (c *recordingConn) Write(p []byte) (int, error) {
	c.writes = append(c.writes, bytes.Clone(p))
	return len(p), nil
}

func TestABodyLeavesWholeInFewWrites(t *testing.T) {
	for size, writes := range map[int]int{1: 1, SendBufferBytes: 1, 2*SendBufferBytes + 1: 3} {
		body, socket := bytes.Repeat([]byte("1234567"), size)[:size], &recordingConn{}
		// net/http copies a body in just this way.
		n, err := io.Copy(conn{socket}, io.LimitReader(bytes.NewReader(body), int64(size)))
		if err != nil || n != int64(size) || len(socket.writes) != writes || !bytes.Equal(bytes.Join(socket.writes, nil), body) {
			t.Errorf("of %d bytes, %d left in %d writes: %v", size, n, len(socket.writes), err)
		}
	}
}
