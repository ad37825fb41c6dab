package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
)

// These ports lie below those that the kernel gives to outgoing connections,
// so that none is taken while its program restarts.
const firstPort, lastPort = 12000, 32000

var handedOut sync.Map

// FreeAddress returns a loopback host:port on which nothing listens.
func FreeAddress(t testing.TB) string {
	t.Helper()
	for range 100 {
		address := fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(lastPort-firstPort))
		if _, taken := handedOut.LoadOrStore(address, true); taken {
			continue
		}
		if listener, err := net.Listen("tcp", address); err == nil {
			Check(t, listener.Close())
			return address
		}
	}
	t.Fatal("found no free loopback port")
	return ""
}
