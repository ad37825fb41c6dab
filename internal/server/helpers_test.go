package server

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gogo/protobuf/proto"
	"github.com/golang/snappy"
	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

// transcript collects text from several goroutines.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (tr *transcript) Write(p []byte) (int, error) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.text.Write(p)
}

func (tr *transcript) String() string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.text.String()
}

// newStorage starts a storage that notes "METRIC[AUTHORIZATION] " for each series.
// If answer is set, it gives the status of each write.
func newStorage(t *testing.T, answer func(r *http.Request, series int) int) (url string, stored *transcript) {
	stored = new(transcript)
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		compressed, _ := io.ReadAll(r.Body)
		body, err := snappy.Decode(nil, compressed)
		var req prompb.WriteRequest
		if err != nil || proto.Unmarshal(body, &req) != nil {
			t.Errorf("the storage got a malformed body: %q", compressed)
		}
		status := http.StatusNoContent
		if answer != nil {
			status = answer(r, len(req.Timeseries))
		}
		for _, s := range req.Timeseries {
			if status == http.StatusNoContent {
				_, _ = io.WriteString(stored, s.Labels[0].Value+"["+r.Header.Get("Authorization")+"] ")
			}
		}
		w.WriteHeader(status)
	}))
	t.Cleanup(storage.Close)
	return storage.URL, stored
}

func testConfig(t *testing.T, upstreamURL string) Config {
	c := DefaultConfig()
	c.UpstreamURL, c.StoragePath, c.MemoryLimit = upstreamURL, t.TempDir(), memory.MinLimit
	c.Write.Address, c.Web.Address = "127.0.0.1:0", "127.0.0.1:0"
	return c
}

// running is a server under test.
type running struct {
	t *testing.T
	Addresses
	scheme string
	client *http.Client
	log    *transcript
	// signal begins the stop, and wait waits for its end.
	signal func()
	wait   func()
}

func start(t *testing.T, c Config) *running {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	g := &running{t: t, scheme: "http://", client: &http.Client{Transport: &http.Transport{}}, log: new(transcript), signal: cancel}
	ready, ended := make(chan Addresses, 1), make(chan error, 1)
	c.Logger = slog.New(slog.NewTextHandler(g.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	c.OnReady = func(a Addresses) { ready <- a }
	go func() { ended <- Run(ctx, c) }()
	select {
	case g.Addresses = <-ready:
	case err := <-ended:
		t.Fatal(err)
	}
	g.wait = sync.OnceFunc(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(g.stop)
	return g
}

func (g *running) stop() {
	g.client.CloseIdleConnections()
	g.signal()
	g.wait()
}

// do returns status 0 and the error if there is no answer. The header is names and values in turn.
func (g *running) do(method, target string, body []byte, header ...string) (status int, text string) {
	req, err := http.NewRequest(method, g.scheme+target, bytes.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	response, err := g.client.Do(req)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(answer)
}

func (g *running) expectGet(target string, want int, header ...string) string {
	g.t.Helper()
	status, text := g.do(http.MethodGet, target, nil, header...)
	if status != want {
		g.t.Errorf("GET %s gives %d %.200q, want %d", target, status, text, want)
	}
	return text
}

func (g *running) write(metric string, header ...string) (status int, text string) {
	var b remotewrite.Builder
	b.Add(series.Labels{{Name: "__name__", Value: metric}}, []series.Sample{{Timestamp: time.Now().UnixMilli(), Value: 1}}, nil, nil)
	return g.do(http.MethodPost, g.Write+"/api/v1/write", b.Encode(remotewrite.V1).Snappy, header...)
}

func (g *running) expectWrite(metric string, want int, header ...string) {
	g.t.Helper()
	if status, text := g.write(metric, header...); status != want {
		g.t.Errorf("writing %s gives %d %q, want %d", metric, status, text, want)
	}
}

func expectStored(t *testing.T, stored *transcript, want string) {
	t.Helper()
	if got := strings.TrimSpace(stored.String()); got != want {
		t.Errorf("the storage has %q, want %q", got, want)
	}
}

// newCertificate writes cert.pem and key.pem, and returns the settings of a client that trusts them.
func newCertificate(t *testing.T, dir string) *tls.Config {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	writeFile(t, filepath.Join(dir, "cert.pem"), string(certPEM))
	writeFile(t, filepath.Join(dir, "key.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certPEM)
	return &tls.Config{RootCAs: roots}
}
