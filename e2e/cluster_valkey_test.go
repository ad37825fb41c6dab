package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/valkey-io/valkey-go"

	"github.com/cardguard/cardguard/e2e/harness"
)

// command runs one command on the server at an address, and returns the reply as JSON.
func command(t *testing.T, address string, words ...string) (string, error) {
	client, err := valkey.NewClient(valkey.ClientOption{InitAddress: []string{address}, ForceSingleClient: true, DisableCache: true})
	if err != nil {
		return "", err
	}
	defer client.Close()
	reply, err := client.Do(t.Context(), client.B().Arbitrary(words...).Build()).ToMessage()
	return reply.String(), err
}

func awaitReply(t *testing.T, address, part string, words ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%q yields %q", words, part), func() error {
		reply, err := command(t, address, words...)
		if err == nil && !strings.Contains(reply, part) {
			err = fmt.Errorf("it yields %s", reply)
		}
		return err
	})
}

func expectEveryKeyExpires(t *testing.T, server *harness.Valkey) {
	t.Helper()
	reply, err := command(t, server.Address, "INFO", "keyspace")
	harness.Check(t, err)
	_, counts, _ := strings.Cut(reply, "db0:")
	var keys, expiring int
	_, err = fmt.Sscanf(counts, "keys=%d,expires=%d", &keys, &expiring)
	harness.Check(t, err)
	expect(t, equal("keys that expire", expiring, keys))
}

func portOf(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}

// writeCertificate returns the files of a certificate for 127.0.0.1, which is its own authority.
func writeCertificate(t *testing.T) (certificateFile, keyFile string) {
	t.Helper()
	server := httptest.NewTLSServer(nil)
	server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	harness.Check(t, err)
	write := func(kind string, der []byte) string {
		return harness.WriteFile(t, "file.pem", string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	return write("CERTIFICATE", server.Certificate().Raw), write("PRIVATE KEY", key)
}

func TestClusterWithAPasswordAndTLS(t *testing.T) {
	t.Parallel()
	const password = "hunter2/@?#"
	s, address := startSessions(t), harness.FreeAddress(t)
	certificate, key := writeCertificate(t)
	harness.StartValkey(t, "--requirepass", password, "--tls-port", portOf(address),
		"--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no")
	urlWith := func(password string) string {
		return "rediss://:" + url.QueryEscape(password) + "@" + address + "?ca_file=" + url.QueryEscape(certificate)
	}
	guards := startFleet(t, 2, urlWith(password), s.options(10))
	s.expectOneBudget(guards)

	refused := failToStart(t, "--cluster.url="+urlWith("hunter2-old"))
	expectMention(t, refused, "refuses the credentials")
	distrustful := startFleet(t, 1, strings.Split(urlWith(password), "?")[0], s.options(10))
	distrustful.awaitCutOff(t)
	expectMention(t, distrustful[0].Log(), "certificate")
	for _, output := range []string{refused, guards[0].Log(), distrustful[0].Log()} {
		if strings.Contains(output, "hunter2") {
			t.Errorf("the password is in:\n%s", output)
		}
	}
}

func TestClusterFollowsASentinelsFailover(t *testing.T) {
	t.Parallel()
	s, primary := startSessions(t), harness.StartValkey(t, "--repl-diskless-sync-delay", "0")
	replica := harness.StartValkey(t, "--replicaof", "127.0.0.1", portOf(primary.Address))
	awaitReply(t, primary.Address, "state=online", "INFO", "replication")
	sentinel := harness.FreeAddress(t)
	config := fmt.Sprintf("bind 127.0.0.1\nport %s\nsentinel monitor guards 127.0.0.1 %s 1\nsentinel down-after-milliseconds guards 2000\n",
		portOf(sentinel), portOf(primary.Address))
	harness.Run(t, func() error {
		_, err := command(t, sentinel, "PING")
		return err
	}, harness.Tool(t, "valkey-server"), harness.WriteFile(t, "sentinel.conf", config), "--sentinel")
	awaitReply(t, sentinel, portOf(replica.Address), "SENTINEL", "REPLICAS", "guards")

	guards := startFleet(t, 2, "redis://"+sentinel+"?master_set=guards", s.options(12))
	s.expectPassing(guards[0], 0, 6, 6)
	// Budgets are exact through an outage only for what the guards had shared before it.
	guards.await(t, "knows the admitted series", func(g *harness.Guard) error {
		return equal("forwarded series", g.Report().ForwardedSeries, 6)
	})
	primary.Kill()
	guards.awaitCutOff(t)
	s.expectPassing(guards[0], 0, 6, 6)
	awaitReply(t, replica.Address, "role:master", "INFO", "replication")
	guards.awaitWhole(t)
	s.expectPassing(guards[1], 6, 12, 12)
	for _, guard := range guards {
		s.expectPassing(guard, 0, 20, 12)
	}
}

func TestClusterOnAValkeyCluster(t *testing.T) {
	t.Parallel()
	const slots, tenants = 16384, 24
	var nodes [2]*harness.Valkey
	for i := range nodes {
		bus := portOf(harness.FreeAddress(t))
		nodes[i] = harness.StartValkey(t, "--cluster-enabled", "yes", "--cluster-port", bus)
		awaitReply(t, nodes[i].Address, "OK", "CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i*slots/2), strconv.Itoa((i+1)*slots/2-1))
		if i > 0 {
			awaitReply(t, nodes[0].Address, "OK", "CLUSTER", "MEET", "127.0.0.1", portOf(nodes[i].Address), bus)
		}
	}
	for _, node := range nodes {
		awaitReply(t, node.Address, "cluster_state:ok", "CLUSTER", "INFO")
	}
	s := startSessions(t)
	options := s.options(10)
	options.Rules += "\nrewrites: [{name: no-user-id, match: downloads_total, drop_labels: [user_id]}]"
	guards := startFleet(t, 2, nodes[0].URL, options)
	s.expectOneBudget(guards)

	at := s.clock.next()
	for tenant := range tenants {
		name := fmt.Sprintf("{team}-%d", tenant)
		for i, guard := range guards {
			points := perUser(at, 1, "sessions", 100*tenant+10*i, 100*tenant+10*i+10)
			harness.Write(t, guard.WriteURL, harness.TenantHeader(name),
				append(points, harness.Point(at, 1, "downloads_total", "tenant", name, "user_id", userID(i)))...)
		}
	}
	expect(t, equal("the tenants' series", len(s.storage.Read("sessions").Between(at, at)), 10*tenants))
	for _, node := range nodes {
		expectEveryKeyExpires(t, node)
	}
	for _, guard := range guards {
		if strings.Contains(guard.Log(), "level=WARN") {
			t.Errorf("a guard complained:\n%s", guard.Log())
		}
	}
}
