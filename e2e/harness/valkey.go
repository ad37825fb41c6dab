package harness

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"
)

// Valkey is a running Valkey or Redis. It saves nothing, so it comes back empty.
type Valkey struct {
	*Process
	Address, URL string
}

// StartValkey starts a server, with further arguments such as "--requirepass", "secret".
func StartValkey(t testing.TB, args ...string) *Valkey {
	t.Helper()
	address := FreeAddress(t)
	host, port, _ := strings.Cut(address, ":")
	v := &Valkey{Address: address, URL: "redis://" + address}
	v.Process = Run(t, v.ping, Tool(t, "valkey-server"),
		append([]string{"--bind", host, "--port", port, "--save", ""}, args...)...)
	return v
}

func (v *Valkey) ping() error {
	conn, err := net.Dial("tcp", v.Address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	fmt.Fprint(conn, "PING\r\n")
	// A demand for the password is a sign of life too.
	_, err = bufio.NewReader(conn).ReadString('\n')
	return err
}
