package ingest

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/cardguard/cardguard/internal/otlp"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

const contentTypeV2 = "application/x-protobuf;proto=io.prometheus.write.v2.Request"

var emptyWrite = []byte{0}

type writerFunc func(*remotewrite.Request, upstream.Sender) remotewrite.Answer

func (f writerFunc) Write(_ context.Context, req *remotewrite.Request, from upstream.Sender) remotewrite.Answer {
	return f(req, from)
}

func accept(*remotewrite.Request, upstream.Sender) remotewrite.Answer {
	return remotewrite.Answer{Status: http.StatusNoContent}
}

// options are those of a guard with --memory.limit=256MiB.
func options(write writerFunc) Options {
	return Options{
		Writer:        write,
		Decoder:       remotewrite.NewDecoder(remotewrite.Options{Hasher: series.NewHasher(1)}),
		OTLP:          otlp.DefaultConfig(),
		Memory:        48 << 20,
		MaxBodyBytes:  remotewrite.DefaultMaxDecodedBytes,
		TenantHeaders: []string{"X-Scope-OrgID", "THANOS-TENANT"},
		Logger:        slog.New(slog.DiscardHandler),
	}
}

// bodyOf returns a request of n series that barely compresses.
func bodyOf(n int) []byte {
	random := rand.New(rand.NewPCG(1, 2))
	var b remotewrite.Builder
	for range n {
		b.Add(series.Labels{{Name: "__name__", Value: "m"}, {Name: "id", Value: fmt.Sprintf("%x%x", random.Uint64(), random.Uint64())}},
			[]series.Sample{{Timestamp: 1.8e12, Value: random.Float64()}}, nil, nil)
	}
	return b.Encode(remotewrite.V1).Snappy
}

func request(body io.Reader, header ...string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/api/v1/write", body)
	for i := 0; i < len(header); i += 2 {
		r.Header.Add(header[i], header[i+1])
	}
	return r
}

func answerTo(h *Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func TestStatuses(t *testing.T) {
	to := func(method, path string) *http.Request {
		return httptest.NewRequest(method, path, bytes.NewReader(emptyWrite))
	}
	promising := func(length int64) *http.Request {
		r := request(iotest.ErrReader(io.ErrUnexpectedEOF))
		r.ContentLength = length
		return r
	}
	claiming := func(decoded uint64) *http.Request {
		return request(bytes.NewReader(append(binary.AppendUvarint(nil, decoded), make([]byte, decoded/16)...)))
	}
	for name, c := range map[string]struct {
		request *http.Request
		status  int
		says    string
	}{
		"write":             {to("POST", "/api/v1/write"), 204, ""},
		"push":              {to("POST", "/api/v1/push"), 204, ""},
		"receive":           {to("POST", "/api/v1/receive?x=1"), 204, ""},
		"no redirect":       {to("POST", "//api/v1/write"), 404, "/api/v1/write"},
		"no report":         {to("GET", "/api/v1/report"), 404, "--web.listen-address"},
		"GET":               {to("GET", "/api/v1/write"), 405, "/-/ready"},
		"gzip":              {request(nil, "Content-Encoding", "gzip"), 415, "gzip"},
		"JSON":              {request(nil, "Content-Type", "application/json"), 415, "application/json"},
		"not snappy":        {request(strings.NewReader("up 1\n")), 400, "snappy"},
		"broken off":        {promising(100), 503, "broke off"},
		"broken chunks":     {promising(-1), 503, "broke off"},
		"promises too much": {promising(1 << 40), 400, "1099511627776 bytes, and the limit is 6291456: send smaller requests, or raise --memory.limit"},
		"never ends":        {request(rand.NewChaCha8([32]byte{})), 400, "at least 6291457 bytes"},
		"bomb":              {claiming(33 << 20), 400, "--write.max-request-size"},
		"could never fit":   {claiming(20 << 20), 400, "the limit is 37748736: send smaller requests, or raise --memory.limit"},
	} {
		t.Run(name, func(t *testing.T) {
			h := New(options(accept))
			if w := answerTo(h, c.request); w.Code != c.status || !strings.Contains(w.Body.String(), c.says) {
				t.Errorf("got %d %q", w.Code, w.Body)
			}
			expectEmpty(t, h.gate)
		})
	}
}

func TestABodyMayBeExactlyAsLargeAsTheLimit(t *testing.T) {
	body := bodyOf(1000)
	for slack, want := range map[int]int{0: 204, -1: 400} {
		o := options(accept)
		o.MaxBodyBytes = len(body) + slack
		for _, reader := range []io.Reader{bytes.NewReader(body), iotest.HalfReader(bytes.NewReader(body))} {
			if w := answerTo(New(o), request(reader)); w.Code != want || strings.Contains(w.Body.String(), "--write.max-request-size") != (want == 400) {
				t.Errorf("a limit of %+d gives %d %s", slack, w.Code, w.Body)
			}
		}
	}
}

func TestBodiesArriveWholeAtEveryBufferBoundary(t *testing.T) {
	content := make([]byte, 3*largestPooled/2)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	o := options(accept)
	o.Memory = 8 * int64(len(content)) // the least that takes all of it
	h := New(o)
	sizes := []int{0, 1, 3 * bufferStep, len(content)}
	for size := firstBuffer; size <= largestPooled; size *= 2 {
		sizes = append(sizes, size-1, size, size+1)
	}
	for _, size := range sizes {
		want := content[:size]
		for _, reader := range []io.Reader{bytes.NewReader(want), iotest.HalfReader(bytes.NewReader(want)), iotest.DataErrReader(bytes.NewReader(want))} {
			tk := newTicket("")
			body, refused := h.readBody(request(reader), tk)
			if refused != nil || !bytes.Equal(body.bytes, want) || tk.upload != cap(body.bytes) {
				t.Fatalf("%d bytes: refusal %v, %d read, %d claimed for a buffer of %d", size, refused, len(body.bytes), tk.upload, cap(body.bytes))
			}
			h.buffers.put(body)
			h.gate.leave(tk)
		}
	}
}

func TestTheAnswerIsRelayed(t *testing.T) {
	h := New(options(func(*remotewrite.Request, upstream.Sender) remotewrite.Answer {
		return remotewrite.Answer{Status: 429, Body: []byte("<b>slow down"), RetryAfter: "7", Written: remotewrite.Counts{Samples: 3, Histograms: 2, Exemplars: 1}}
	}))
	for contentType, want := range map[string]string{"": "", contentTypeV2: "321"} {
		w := answerTo(h, request(bytes.NewReader(emptyWrite), "Content-Type", contentType))
		written := ""
		for _, kind := range []string{"Samples", "Histograms", "Exemplars"} {
			written += w.Header().Get("X-Prometheus-Remote-Write-" + kind + "-Written")
		}
		if w.Code != 429 || w.Body.String() != "<b>slow down" || w.Header().Get("Retry-After") != "7" || written != want ||
			!strings.HasPrefix(w.Header().Get("Content-Type"), "text/plain") {
			t.Errorf("%q gives %d %v %s", contentType, w.Code, w.Header(), w.Body)
		}
	}
}

func TestTenants(t *testing.T) {
	const alice = "Basic YWxpY2U6aHVudGVyMg=="
	for name, c := range map[string]struct {
		header          []string
		checksPasswords bool
		tenant, refusal string
	}{
		"none":              {},
		"Mimir":             {header: []string{"x-scope-orgid", "a"}, tenant: "a"},
		"Thanos":            {header: []string{"THANOS-TENANT", "a"}, tenant: "a"},
		"agreeing":          {header: []string{"X-Scope-OrgID", "a", "X-Scope-OrgID", "a", "THANOS-TENANT", "a"}, tenant: "a"},
		"one is empty":      {header: []string{"X-Scope-OrgID", "", "THANOS-TENANT", "a"}, tenant: "a"},
		"basic auth":        {header: []string{"Authorization", alice}, tenant: "alice"},
		"header wins":       {header: []string{"Authorization", alice, "X-Scope-OrgID", "a"}, tenant: "a"},
		"token":             {header: []string{"Authorization", "Bearer x"}},
		"guard's own users": {header: []string{"Authorization", alice}, checksPasswords: true},
		"not passed on":     {header: []string{"X-Scope-OrgID", "a", "Connection", "X-Scope-OrgID"}},
		"repeated":          {header: []string{"X-Scope-OrgID", "a", "X-Scope-OrgID", "b"}, refusal: "more than one tenant"},
		"conflicting":       {header: []string{"X-Scope-OrgID", "a", "THANOS-TENANT", "b"}, refusal: "more than one tenant"},
		"long":              {header: []string{"X-Scope-OrgID", strings.Repeat("a", 257)}, refusal: "257 bytes, over the fixed limit of 256"},
		"not UTF-8":         {header: []string{"X-Scope-OrgID", "\xff"}, refusal: "UTF-8"},
	} {
		t.Run(name, func(t *testing.T) {
			var got upstream.Sender
			o := options(func(req *remotewrite.Request, from upstream.Sender) remotewrite.Answer {
				got = from
				return accept(req, from)
			})
			o.ChecksPasswords = func() bool { return c.checksPasswords }
			w := answerTo(New(o), request(bytes.NewReader(emptyWrite), c.header...))
			if got.Tenant != c.tenant || (w.Code == 400) != (c.refusal != "") || !strings.Contains(w.Body.String(), c.refusal) {
				t.Errorf("tenant %q, answer %d %s", got.Tenant, w.Code, w.Body)
			}
		})
	}
}

func TestStalledUploadsDoNotKeepHealthySendersOut(t *testing.T) {
	h := New(options(accept))
	server := httptest.NewServer(h)
	defer server.Close()

	// Each promises 4 MiB and sends 200 KiB: together, several times the room for uploads.
	var uploads sync.WaitGroup
	defer uploads.Wait()
	partial := append([]byte("POST /api/v1/write HTTP/1.1\r\nHost: guard\r\nContent-Length: 4194304\r\n\r\n"), make([]byte, 200<<10)...)
	for range 200 {
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		uploads.Go(func() { _, _ = conn.Write(partial) })
	}
	time.Sleep(grace / 2)

	body := bodyOf(5000)
	for range 20 {
		response, err := server.Client().Post(server.URL+"/api/v1/write", "", bytes.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
		if response.StatusCode != http.StatusNoContent {
			t.Fatalf("a healthy sender got %d", response.StatusCode)
		}
	}
}

func TestARequestThatAwaitsTheUpstreamKeepsOnlyWhatItNeeds(t *testing.T) {
	var h *Handler
	var decoded, encoded int
	h = New(options(func(req *remotewrite.Request, from upstream.Sender) remotewrite.Answer {
		decoded = h.gate.workByTenant[from.Tenant]
		req.Encode(remotewrite.V1)
		encoded = h.gate.workUsed
		return accept(req, from)
	}))
	const entries = 100
	answerTo(h, request(bytes.NewReader(bodyOf(entries))))
	if least := requestCost + entries*entryCost; encoded < least || encoded > least+128<<10 || decoded <= encoded {
		t.Errorf("it held %d bytes when decoded, and %d when encoded", decoded, encoded)
	}
	expectEmpty(t, h.gate)
}

func TestAPanicReturnsItsMemory(t *testing.T) {
	h := New(options(func(*remotewrite.Request, upstream.Sender) remotewrite.Answer { panic("bug") }))
	defer func() {
		if recover() == nil {
			t.Error("the panic was swallowed")
		}
		expectEmpty(t, h.gate)
	}()
	answerTo(h, request(bytes.NewReader(emptyWrite)))
}

// BenchmarkOverhead is the handler's own cost: the body is empty, and nothing is forwarded.
func BenchmarkOverhead(b *testing.B) {
	h := New(options(accept))
	body := bytes.NewReader(emptyWrite)
	r := request(body, "Content-Type", "application/x-protobuf", "Content-Encoding", "snappy", "User-Agent", "Prometheus", "X-Prometheus-Remote-Write-Version", "0.1.0")
	w := httptest.NewRecorder()
	b.ReportAllocs()
	for b.Loop() {
		body.Reset(emptyWrite)
		h.ServeHTTP(w, r)
	}
}

func TestARequestThatNeedsAllTheMemoryIsTaken(t *testing.T) {
	body := bodyOf(20_000)
	o := options(accept)
	footprint, err := o.Decoder.Footprint(body, remotewrite.Format{})
	if err != nil {
		t.Fatal(err)
	}
	need := requestCost + capacityFor(len(body)) + footprint
	for short, want := range map[int]int{0: http.StatusNoContent, overdraft: http.StatusNoContent, overdraft + 1: http.StatusBadRequest} {
		h := New(o)
		h.gate.workSize = need - short
		if w := answerTo(h, request(bytes.NewReader(body))); w.Code != want {
			t.Errorf("%d bytes short: got %d %s", short, w.Code, w.Body)
		}
		expectEmpty(t, h.gate)
	}
}
