package harness

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"testing"
)

// Fault is how a Proxy treats requests.
type Fault int

// The faults.
const (
	// Healthy passes requests on.
	Healthy Fault = iota
	// Fail answers 503.
	Fail
	// Hang holds requests until the fault changes, and then cuts their connections.
	Hang
	// LoseAnswers passes requests on, and cuts the connection instead of answering.
	LoseAnswers
)

// Exchange is a request that a Proxy passed on, with the answer's status and body.
type Exchange struct {
	Header http.Header
	Status int
	Body   string
}

// Proxy stands in front of one write URL, or deals requests to several in
// turn as a load balancer does. It answers 502 for one that is down.
type Proxy struct {
	WriteURL string
	backends []*url.URL

	mu        sync.Mutex
	fault     Fault
	changed   chan struct{}
	requests  int
	exchanges []Exchange
}

// StartProxy starts a healthy proxy.
func StartProxy(t testing.TB, writeURLs ...string) *Proxy {
	t.Helper()
	p := &Proxy{changed: make(chan struct{})}
	for _, writeURL := range writeURLs {
		backend, err := url.Parse(writeURL)
		Check(t, err)
		p.backends = append(p.backends, backend)
	}
	server := httptest.NewServer(http.HandlerFunc(p.serve))
	t.Cleanup(func() {
		p.Set(Fail)
		server.Close()
	})
	p.WriteURL = server.URL + "/api/v1/write"
	return p
}

// Set changes the fault.
func (p *Proxy) Set(fault Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.changed)
	p.fault, p.changed = fault, make(chan struct{})
}

// Requests counts the requests that have arrived, whatever became of them.
func (p *Proxy) Requests() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.requests
}

// Exchanges returns the requests that a backend has answered.
func (p *Proxy) Exchanges() []Exchange {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.exchanges)
}

// Refusals returns the exchanges that ended in a 4xx.
func (p *Proxy) Refusals() []Exchange {
	return slices.DeleteFunc(p.Exchanges(), func(e Exchange) bool { return e.Status/100 != 4 })
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	fault, changed, backend := p.fault, p.changed, p.backends[p.requests%len(p.backends)]
	p.requests++
	p.mu.Unlock()

	switch fault {
	case Healthy:
		p.pass(w, r, backend)
	case Fail:
		http.Error(w, "injected failure", http.StatusServiceUnavailable)
	case Hang:
		<-changed
		panic(http.ErrAbortHandler)
	case LoseAnswers:
		p.pass(httptest.NewRecorder(), r, backend)
		panic(http.ErrAbortHandler)
	}
}

func (p *Proxy) pass(w http.ResponseWriter, r *http.Request, backend *url.URL) {
	proxy := httputil.ReverseProxy{
		Transport: client.Transport,
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL, r.Out.Host = backend, "" },
		ModifyResponse: func(response *http.Response) error {
			body, err := io.ReadAll(response.Body)
			response.Body.Close()
			response.Body = io.NopCloser(bytes.NewReader(body))
			p.mu.Lock()
			defer p.mu.Unlock()
			p.exchanges = append(p.exchanges, Exchange{Header: r.Header, Status: response.StatusCode, Body: string(body)})
			return err
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, err.Error(), http.StatusBadGateway)
		},
	}
	proxy.ServeHTTP(w, r)
}

// StartGate starts an upstream that passes on to a storage only the requests
// that have a header with this value, and answers the others with a status.
func StartGate(t testing.TB, storageURL, header, value string, status int) (writeURL string) {
	t.Helper()
	storage, err := url.Parse(storageURL)
	Check(t, err)
	proxy := httputil.NewSingleHostReverseProxy(storage)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(header) == value {
			proxy.ServeHTTP(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body) // else the connection can't be used again
		w.WriteHeader(status)
	}))
	t.Cleanup(server.Close)
	return server.URL + "/api/v1/write"
}
