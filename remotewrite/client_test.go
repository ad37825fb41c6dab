package remotewrite

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/cardguard/cardguard/series"
)

// rig is a client, its clock and log, and what its receiver got.
type rig struct {
	*Client
	server   *httptest.Server
	now      time.Time
	log      bytes.Buffer
	versions []Version
	header   http.Header
	bodies   []modelRequest
}

func newRig(t *testing.T, configure func(*ClientOptions), answer func(w http.ResponseWriter, r *http.Request, v Version)) *rig {
	g := &rig{now: time.UnixMilli(someTime)}
	g.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		format := must(FormatOf(r.Header))
		body, err := parseModel(format.Version, rawOf(Body{Snappy: must(io.ReadAll(r.Body))}))
		if g.bodies = append(g.bodies, body); err != nil || r.Method != http.MethodPost {
			t.Errorf("got %s with %v", r.Method, err)
		}
		g.versions, g.header = append(g.versions, format.Version), r.Header
		answer(w, r, format.Version)
	}))
	t.Cleanup(g.server.Close)
	o := ClientOptions{URL: must(url.Parse(g.server.URL)), Logger: slog.New(slog.NewTextHandler(&g.log, nil)), Now: func() time.Time { return g.now }}
	if configure != nil {
		configure(&o)
	}
	g.Client = NewClient(o)
	return g
}

func (g *rig) send(t *testing.T, v Version) Answer {
	return g.Send(t.Context(), decodeSeries(t, v, fleet(3)...), nil)
}

func answering(status int) func(http.ResponseWriter, *http.Request, Version) {
	return func(w http.ResponseWriter, _ *http.Request, _ Version) { w.WriteHeader(status) }
}

func TestAnswersAreRelayed(t *testing.T) {
	for status, want := range map[int][3]bool{200: {true}, 400: {}, 409: {}, 429: {false, true}, 500: {false, true}, 401: {false, false, true}, 403: {false, false, true}} {
		g := newRig(t, nil, func(w http.ResponseWriter, _ *http.Request, _ Version) {
			w.Header().Set("Retry-After", "7")
			http.Error(w, "because", status)
		})
		got, written := g.send(t, V1), Counts{}
		if status == http.StatusOK {
			written.Samples = 3
		}
		same(t, "answer", got, Answer{status, []byte("because\n"), "7", 7 * time.Second, written})
		same(t, "kind", [3]bool{got.OK(), got.Retryable(), got.Unauthorized()}, want)
	}
}

func TestWrittenCountsAreTheReceivers(t *testing.T) {
	for _, status := range []int{http.StatusNoContent, http.StatusBadRequest} {
		g := newRig(t, nil, func(w http.ResponseWriter, _ *http.Request, _ Version) {
			Counts{2, 1, 0}.SetHeaders(w.Header())
			w.WriteHeader(status)
		})
		same(t, "answer", g.send(t, V2), Answer{Status: status, Written: Counts{2, 1, 0}})
		same(t, "attempts", g.versions, []Version{V2})
		same(t, "version", g.header.Get("X-Prometheus-Remote-Write-Version"), "2.0.0")
	}
}

func TestFallbackIsRememberedForAWhile(t *testing.T) {
	for _, toV2 := range []int{http.StatusNoContent, http.StatusUnsupportedMediaType} {
		g := newRig(t, nil, func(w http.ResponseWriter, _ *http.Request, v Version) {
			w.WriteHeader(map[Version]int{V1: http.StatusNoContent, V2: toV2}[v])
		})
		for _, step := range []struct {
			after time.Duration
			want  []Version
		}{{0, []Version{V2, V1}}, {9 * time.Minute, []Version{V1}}, {2 * time.Minute, []Version{V2, V1}}} {
			g.now, g.versions = g.now.Add(step.after), nil
			same(t, "answer", g.send(t, V2), Answer{Status: http.StatusNoContent, Written: Counts{Samples: 3}})
			same(t, "attempts", g.versions, step.want)
		}
	}
}

func TestNoFallbackOnAFailureOrAnEmptyWrite(t *testing.T) {
	failing := newRig(t, nil, answering(http.StatusInternalServerError))
	failing.send(t, V2)
	same(t, "attempts after a failure", failing.versions, []Version{V2})

	silent := newRig(t, nil, answering(http.StatusNoContent))
	silent.Send(t.Context(), decodeSeries(t, V2), nil)
	same(t, "attempts of an empty write", silent.versions, []Version{V2})
}

func oneSample() *Builder {
	var b Builder
	b.Add(series.FromStrings("__name__", "up"), []series.Sample{{Timestamp: someTime, Value: 1}}, nil, nil)
	return &b
}

// taking answers 2.0 as its specification says, and 1.0 with a status.
func taking(v1Status *int) func(http.ResponseWriter, *http.Request, Version) {
	return func(w http.ResponseWriter, _ *http.Request, v Version) {
		if v == V1 {
			w.WriteHeader(*v1Status)
			return
		}
		Counts{Samples: 1}.SetHeaders(w.Header())
		w.WriteHeader(http.StatusNoContent)
	}
}

func TestAReceiverThatTakesOnlyTheNewVersionGetsIt(t *testing.T) {
	for _, c := range []struct {
		status  int
		payload Payload
		first   []Version
	}{
		{http.StatusUnsupportedMediaType, oneSample(), []Version{V1, V2}},
		{http.StatusUnsupportedMediaType, &Builder{}, []Version{V1, V2}},
		{http.StatusUnsupportedMediaType, decodeSeries(t, V1, fleet(1)...), []Version{V1, V2}},
		{http.StatusBadRequest, oneSample(), []Version{V1, V1, V2}}, // the second is empty
		{http.StatusBadRequest, &Builder{}, []Version{V1, V2}},
	} {
		g := newRig(t, nil, taking(&c.status))
		for _, step := range []struct {
			after time.Duration
			want  []Version
		}{{0, c.first}, {9 * time.Minute, []Version{V2}}, {11 * time.Minute, c.first}} {
			g.now, g.versions = g.now.Add(step.after), nil
			same(t, "status", g.Send(t.Context(), c.payload, nil).Status, http.StatusNoContent)
			same(t, "attempts", g.versions, step.want)
		}
	}
}

func TestABuilderGoesInTheVersionThatIsKnownToBeStored(t *testing.T) {
	g := newRig(t, nil, taking(new(http.StatusNoContent)))
	g.Send(t.Context(), &Builder{}, nil)
	g.send(t, V2)
	g.Send(t.Context(), oneSample(), nil)
	g.send(t, V1)
	g.Send(t.Context(), oneSample(), nil)
	same(t, "attempts", g.versions, []Version{V1, V2, V2, V1, V1})
}

func TestSamplesThatAreRefusedAreNotSentAgain(t *testing.T) {
	g := newRig(t, nil, func(w http.ResponseWriter, r *http.Request, _ Version) {
		if r.ContentLength > 1 {
			http.Error(w, "out of order", http.StatusBadRequest)
		}
	})
	for range 3 {
		same(t, "answer", string(g.Send(t.Context(), oneSample(), nil).Body), "out of order\n")
	}
	same(t, "attempts, with one empty write", g.versions, []Version{V1, V1, V1, V1})
}

func TestARefusalIsRelayedIfTheOtherVersionIsNotStoredEither(t *testing.T) {
	for _, toV2 := range []int{http.StatusNoContent, http.StatusBadRequest, http.StatusUnsupportedMediaType} {
		g := newRig(t, nil, func(w http.ResponseWriter, _ *http.Request, v Version) {
			w.WriteHeader(map[Version]int{V1: http.StatusBadRequest, V2: toV2}[v])
		})
		same(t, "status", g.send(t, V1).Status, http.StatusBadRequest)
		g.versions = nil
		same(t, "status", g.send(t, V1).Status, http.StatusBadRequest)
		same(t, "attempts", g.versions, []Version{V1})
	}
}

func TestRetryAfterIsParsed(t *testing.T) {
	now := func() time.Time { return time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC) }
	for header, want := range map[[2]string]time.Duration{
		{"30"}: 30 * time.Second, {"0.5"}: time.Second / 2, {"-1"}: 0, {"soon"}: 0, {"NaN"}: 0, {""}: 0, {"1e99"}: 1e9 * time.Second,
		{"Tue, 01 Jan 2030 12:01:00 GMT"}:                                  time.Minute,
		{"Tue, 01 Jan 2030 11:00:00 GMT"}:                                  0,
		{"Tue, 01 Jan 2030 11:00:00 GMT", "Tue, 01 Jan 2030 10:59:50 GMT"}: 10 * time.Second,
	} {
		same(t, header[0], retryIn(header[0], header[1], now), want)
	}
}

func TestHeadersArePassedOnButThoseOfTheBody(t *testing.T) {
	g := newRig(t, nil, answering(http.StatusNoContent))
	passed := http.Header{}
	for name, value := range map[string]string{
		"Authorization": "Bearer token", "X-Scope-OrgID": "a", "Content-Encoding": "zstd", "Content-Length": "99",
		"Accept-Encoding": "br", "X-VictoriaMetrics-Remote-Write-Version": "1",
	} {
		passed.Set(name, value)
	}
	before := passed.Clone()
	g.Send(t.Context(), &Builder{}, passed)
	same(t, "the caller's headers", passed, before)
	same(t, "headers", g.header, http.Header{
		"Authorization": {"Bearer token"}, "X-Scope-Orgid": {"a"}, "Content-Encoding": {"snappy"}, "Content-Length": {"1"}, "Accept-Encoding": {"gzip"},
		"Content-Type": {"application/x-protobuf"}, "X-Prometheus-Remote-Write-Version": {"0.1.0"}, "User-Agent": {"cardguard"},
	})
}

func withSecrets(o *ClientOptions) {
	o.URL.User, o.URL.RawQuery = url.UserPassword("guard", "hunter2secret"), "v=1&token=query%2Fsecret"
}

func TestFaultsOfTheUpstreamBecome503(t *testing.T) {
	redirect := func(status int) func(http.ResponseWriter, *http.Request, Version) {
		return func(w http.ResponseWriter, r *http.Request, _ Version) {
			http.Redirect(w, r, "/login?next="+r.URL.RawQuery+"&session=another-secret", status)
		}
	}
	hang := func(_ http.ResponseWriter, r *http.Request, _ Version) { <-r.Context().Done() }
	for _, c := range []struct {
		want      string
		configure func(*ClientOptions)
		answer    func(http.ResponseWriter, *http.Request, Version)
	}{
		{"answered 302", withSecrets, redirect(http.StatusFound)},
		{"answered 307", withSecrets, redirect(http.StatusTemporaryRedirect)},
		{"own credentials with 401", withSecrets, answering(http.StatusUnauthorized)},
		{"own credentials with 403", func(o *ClientOptions) { o.OwnCredentials = true }, answering(http.StatusForbidden)},
		{"did not answer within 50ms", func(o *ClientOptions) { o.Timeout = 50 * time.Millisecond }, hang},
		{"can't be reached", withSecrets, func(http.ResponseWriter, *http.Request, Version) { panic(http.ErrAbortHandler) }},
	} {
		t.Run(c.want, func(t *testing.T) {
			g := newRig(t, c.configure, c.answer)
			got := g.send(t, V2)
			g.server.Close()
			for _, text := range []string{string(got.Body), g.log.String()} {
				if got.Status != http.StatusServiceUnavailable || !strings.Contains(text, c.want) || strings.Contains(text, "secret") {
					t.Errorf("got %d, %q", got.Status, text)
				}
			}
			if len(g.versions) > 1 {
				t.Errorf("it made %d requests", len(g.versions))
			}
		})
	}
}

func TestFailuresAreLoggedOnceInAWhile(t *testing.T) {
	g := newRig(t, nil, answering(http.StatusFound))
	for range 25 {
		g.send(t, V1)
		g.now = g.now.Add(time.Second)
	}
	same(t, "lines", strings.Count(g.log.String(), "\n"), 3)
}

func TestAnErrorPageShowsNoSecretOfTheURL(t *testing.T) {
	g := newRig(t, withSecrets, func(w http.ResponseWriter, r *http.Request, _ Version) {
		_, password, _ := r.BasicAuth()
		http.Error(w, fmt.Sprintf("1 error: %s %s %s", r.URL, r.URL.Query().Get("token"), password), http.StatusNotFound)
	})
	same(t, "body", string(g.send(t, V1).Body), "1 error: /?<secret> <secret> <secret>\n")
}

func TestAnEndlessAnswerIsCut(t *testing.T) {
	g := newRig(t, nil, func(w http.ResponseWriter, _ *http.Request, _ Version) {
		w.WriteHeader(http.StatusBadRequest)
		for err := error(nil); err == nil; {
			_, err = w.Write(make([]byte, 4096))
		}
	})
	same(t, "length", len(g.send(t, V1).Body), maxAnswerBytes)
}

func TestASenderThatGivesUpIsNotLogged(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	g := newRig(t, nil, func(_ http.ResponseWriter, r *http.Request, _ Version) { cancel(); <-r.Context().Done() })
	same(t, "status", g.Send(ctx, &Builder{}, nil).Status, http.StatusServiceUnavailable)
	same(t, "log", g.log.String(), "")
}

func TestAPayloadPastTheLimitIsNotSent(t *testing.T) {
	g := newRig(t, nil, answering(http.StatusNoContent))
	r := must(newDecoder(1000).Decode(compress(marshal(V1, fleet(1)...), Snappy), Format{}))
	r.Edit(0, &series.Edit{Set: series.FromStrings("text", noise(1000))})
	if got := g.Send(t.Context(), r, nil); got.Status != http.StatusBadRequest || !bytes.Contains(got.Body, []byte(sizeFlag)) || g.versions != nil {
		t.Errorf("got %d, %q", got.Status, got.Body)
	}
}

// hastyTransport answers before it has read the body, as net/http's may.
type hastyTransport struct{ unread io.Reader }

func (h *hastyTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	h.unread = r.Body
	return &http.Response{StatusCode: http.StatusRequestEntityTooLarge, Body: http.NoBody}, nil
}

func TestATransportNeverReadsAReusedBuffer(t *testing.T) {
	for _, size := range []int{100, 2 * maxCopiedBytes} {
		var b Builder
		b.Add(series.FromStrings("__name__", noise(size)), nil, nil, nil)
		buffer := b.Encode(V1).Snappy
		sent := bytes.Clone(buffer)

		g := newRig(t, nil, answering(http.StatusNoContent))
		same(t, "status", g.Send(t.Context(), &b, nil).Status, http.StatusNoContent)

		transport := &hastyTransport{}
		NewClient(ClientOptions{URL: must(url.Parse(g.server.URL)), HTTP: &http.Client{Transport: transport}}).Send(t.Context(), &b, nil)
		scribble(buffer)
		if late, _ := io.ReadAll(transport.unread); !bytes.HasPrefix(sent, late) {
			t.Errorf("the transport read %.20q from a body of %d bytes", late, len(sent))
		}
	}
}
