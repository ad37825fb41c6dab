package ingest

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/zstd"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pmetric/pmetricotlp"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/remotewrite"
)

const protobufType, jsonType = "application/x-protobuf", "application/json"

// sums returns an export with a sum of each temporality, and n points in each.
func sums(n int, temporalities ...pmetric.AggregationTemporality) pmetricotlp.ExportRequest {
	export := pmetricotlp.NewExportRequest()
	metrics := export.Metrics().ResourceMetrics().AppendEmpty().ScopeMetrics().AppendEmpty().Metrics()
	for _, temporality := range temporalities {
		m := metrics.AppendEmpty()
		m.SetName(strings.ToLower(temporality.String()))
		m.SetEmptySum().SetAggregationTemporality(temporality)
		m.Sum().SetIsMonotonic(true)
		for i := range n {
			p := m.Sum().DataPoints().AppendEmpty()
			p.SetTimestamp(1.8e18)
			p.Attributes().PutInt("user.id", int64(i))
		}
	}
	return export
}

const cumulative, delta, unspecified = pmetric.AggregationTemporalityCumulative, pmetric.AggregationTemporalityDelta, pmetric.AggregationTemporalityUnspecified

func encoded(export pmetricotlp.ExportRequest, contentType string) []byte {
	body, _ := export.MarshalProto()
	if contentType == jsonType {
		body, _ = export.MarshalJSON()
	}
	return body
}

// compressed streams, so that a zstd body doesn't say its size.
func compressed(body []byte, encoding string) []byte {
	var out bytes.Buffer
	switch encoding {
	case "gzip":
		w := gzip.NewWriter(&out)
		_, _ = w.Write(body)
		_ = w.Close()
	case "zstd":
		w, _ := zstd.NewWriter(&out)
		_, _ = w.Write(body)
		_ = w.Flush()
		_ = w.Close()
	default:
		return body
	}
	return out.Bytes()
}

func exportRequest(body []byte, contentType, encoding string) *http.Request {
	r := request(bytes.NewReader(body), "Content-Type", contentType, "Content-Encoding", encoding)
	r.URL.Path = "/v1/metrics"
	return r
}

// messageOf reads a google.rpc.Status.
func messageOf(t *testing.T, w *httptest.ResponseRecorder) string {
	t.Helper()
	if w.Header().Get("Content-Type") == jsonType {
		var status struct{ Message string }
		if err := json.Unmarshal(w.Body.Bytes(), &status); err != nil {
			t.Fatal(err)
		}
		return status.Message
	}
	field, isMessage := bytes.CutPrefix(w.Body.Bytes(), protowire.AppendTag(nil, 2, protowire.BytesType))
	message, size := protowire.ConsumeString(field)
	if !isMessage || size != len(field) || w.Header().Get("Content-Type") != protobufType {
		t.Fatalf("the answer is no Status: %d %q", w.Code, w.Body)
	}
	return message
}

func TestOTLPReachesTheWriterInEveryFormat(t *testing.T) {
	want := []string{`team-a cumulative_total{user_id="0"} counter false`, `team-a delta_total{user_id="0"} counter true`}
	for i, contentType := range []string{protobufType, jsonType, protobufType, jsonType} {
		for _, encoding := range []string{"", "gzip", "zstd"} {
			var got []string
			h := New(options(func(req *remotewrite.Request, from upstream.Sender) remotewrite.Answer {
				batch := req.Batch()
				for i, e := range batch.Entries {
					ls, _ := batch.Labels(nil, i)
					got = append(got, fmt.Sprint(from.Tenant, " ", ls, " ", batch.Type(i), " ", e.Delta))
				}
				return accept(req, from)
			}))
			body := encoded(sums(1, cumulative, unspecified, delta), contentType)
			r := exportRequest(compressed(body, encoding), contentType+"; charset=utf-8", encoding)
			r.URL.Path = otlpPaths[i]
			r.Header.Set("X-Scope-OrgID", "team-a")
			w := answerTo(h, r)

			response := pmetricotlp.NewExportResponse()
			read := map[string]func([]byte) error{protobufType: response.UnmarshalProto, jsonType: response.UnmarshalJSON}[contentType]
			if err := read(w.Body.Bytes()); err != nil || w.Code != 200 || w.Header().Get("Content-Type") != contentType || !slices.Equal(got, want) {
				t.Fatalf("%s %s: got %d %q, %v, and wrote %q", contentType, encoding, w.Code, w.Body, err, got)
			}
			if partial := response.PartialSuccess(); partial.RejectedDataPoints() != 1 || !strings.Contains(partial.ErrorMessage(), `"unspecified"`) {
				t.Errorf("%s %s: got %q", contentType, encoding, w.Body)
			}
			expectEmpty(t, h.gate)
		}
	}
}

func TestAFullSuccessSaysNothing(t *testing.T) {
	for contentType, want := range map[string]string{protobufType: "", jsonType: "{}"} {
		for _, export := range []pmetricotlp.ExportRequest{sums(1, cumulative), pmetricotlp.NewExportRequest()} {
			if w := answerTo(New(options(accept)), exportRequest(encoded(export, contentType), contentType, "")); w.Code != 200 || w.Body.String() != want {
				t.Errorf("%s: got %d %q", contentType, w.Code, w.Body)
			}
		}
	}
}

func TestAnExporterRetriesWhenARemoteWriteSenderWould(t *testing.T) {
	for storage, want := range map[int]int{400: 400, 401: 401, 403: 403, 413: 413, 429: 429, 500: 503, 502: 502, 503: 503, 504: 504, 507: 503} {
		h := New(options(func(*remotewrite.Request, upstream.Sender) remotewrite.Answer {
			return remotewrite.Answer{Status: storage, Body: []byte("because\n"), RetryAfter: "7"}
		}))
		w := answerTo(h, exportRequest(encoded(sums(1, cumulative), protobufType), protobufType, ""))
		if w.Code != want || messageOf(t, w) != "because" || w.Header().Get("Retry-After") != "7" {
			t.Errorf("for %d got %d %q", storage, w.Code, w.Body)
		}
	}
}

func TestBadExports(t *testing.T) {
	sound := encoded(sums(100, cumulative), protobufType)
	bomb := make([]byte, 3<<20)
	for name, c := range map[string]struct {
		request *http.Request
		status  int
		says    string
	}{
		"text":          {exportRequest(sound, "text/plain", ""), 415, "application/x-protobuf or application/json"},
		"snappy":        {exportRequest(sound, jsonType, "snappy"), 415, "gzip, zstd or none"},
		"cut short":     {exportRequest(sound[:len(sound)-1], protobufType, ""), 400, "cut short"},
		"JSON as such":  {exportRequest([]byte(`{"resourceMetrics":[]}`), protobufType, ""), 400, "not an OTLP export in protobuf"},
		"not JSON":      {exportRequest(sound, jsonType, ""), 400, "not valid JSON"},
		"not gzip":      {exportRequest(sound, protobufType, "gzip"), 400, "not valid gzip"},
		"not zstd":      {exportRequest(sound, protobufType, "zstd"), 400, "not valid zstd"},
		"gzip, cut":     {exportRequest(compressed(sound, "gzip")[:200], protobufType, "gzip"), 400, "not valid gzip"},
		"large":         {exportRequest(bomb, protobufType, ""), 400, "--write.max-request-size"},
		"gzip bomb":     {exportRequest(compressed(bomb, "gzip"), protobufType, "gzip"), 400, "2097152 bytes once decompressed"},
		"zstd bomb":     {exportRequest(compressed(bomb, "zstd"), jsonType, "zstd"), 400, "2097152 bytes once decompressed"},
		"empty objects": {exportRequest([]byte(`{"resourceMetrics":[`+strings.Repeat("{},", 600_000)+"{}]}"), jsonType, ""), 400, "--memory.limit"},
	} {
		t.Run(name, func(t *testing.T) {
			o := options(func(*remotewrite.Request, upstream.Sender) remotewrite.Answer { panic("it was written") })
			o.MaxBodyBytes = 2 << 20
			h := New(o)
			if w := answerTo(h, c.request); w.Code != c.status || !strings.Contains(messageOf(t, w), c.says) {
				t.Errorf("got %d %q", w.Code, w.Body)
			}
			expectEmpty(t, h.gate)
		})
	}
}

func TestALargeExportIsWrittenInParts(t *testing.T) {
	const points = 50_000
	body := compressed(encoded(sums(points, cumulative), protobufType), "zstd")
	for _, c := range []struct{ second, status, writes int }{{204, 200, 4}, {400, 400, 4}, {500, 503, 2}, {401, 401, 2}} {
		writes, entries := 0, 0
		h := New(options(func(req *remotewrite.Request, from upstream.Sender) remotewrite.Answer {
			if writes, entries = writes+1, entries+len(req.Entries); writes == 2 {
				return remotewrite.Answer{Status: c.second}
			}
			return accept(req, from)
		}))
		w := answerTo(h, exportRequest(body, protobufType, "zstd"))
		if w.Code != c.status || writes != c.writes || writes == 4 && entries != points {
			t.Errorf("with %d for the second write: got %d after %d writes of %d series", c.second, w.Code, writes, entries)
		}
		expectEmpty(t, h.gate)
	}
}

func TestAnyRequestSizeLimitTakesTheExportsWithinIt(t *testing.T) {
	for _, limit := range []int{1 << 10, 20 << 10, 300 << 10} {
		o := options(accept)
		o.MaxBodyBytes, o.Decoder = limit, remotewrite.NewDecoder(remotewrite.Options{MaxDecodedBytes: limit})
		if w := answerTo(New(o), exportRequest(encoded(sums(limit/32, cumulative), protobufType), protobufType, "")); w.Code != 200 || w.Body.Len() > 0 {
			t.Errorf("under a limit of %d got %d %q", limit, w.Code, w.Body)
		}
	}
}

func TestAWaitingExportHoldsLittleMemory(t *testing.T) {
	var h *Handler
	held := 0
	h = New(options(func(req *remotewrite.Request, from upstream.Sender) remotewrite.Answer {
		req.Encode(remotewrite.V1)
		held = h.gate.workUsed
		return accept(req, from)
	}))
	answerTo(h, exportRequest(compressed(encoded(sums(500, cumulative), jsonType), "gzip"), jsonType, "gzip"))
	if held == 0 || held > 1<<20 {
		t.Errorf("it held %d bytes", held)
	}
}

// Each of these learns only as it is decompressed that it needs most of the memory.
func TestExportsThatGrowDoNotKeepEachOtherOut(t *testing.T) {
	body := compressed(encoded(sums(12_000, cumulative), jsonType), "gzip")
	synctest.Test(t, func(t *testing.T) {
		h := New(options(func(req *remotewrite.Request, from upstream.Sender) remotewrite.Answer {
			time.Sleep(10 * time.Millisecond)
			return accept(req, from)
		}))
		// All wait for this one at first, and are then let in together.
		blocker := newTicket("")
		expectTake(t, h.gate, blocker, claim{work: h.gate.workSize}, nil, 0)
		var senders sync.WaitGroup
		for range 6 {
			senders.Go(func() {
				if w := answerTo(h, exportRequest(body, jsonType, "gzip")); w.Code != 200 {
					t.Errorf("got %d %q", w.Code, w.Body)
				}
			})
		}
		synctest.Wait()
		h.gate.leave(blocker)
		senders.Wait()
		expectEmpty(t, h.gate)
	})
}

func TestOnlyADeltaHasAStartWhichAlsoReachesAPeer(t *testing.T) {
	export := sums(1, cumulative, delta)
	metrics := export.Metrics().ResourceMetrics().At(0).ScopeMetrics().At(0).Metrics()
	for _, m := range metrics.All() {
		m.Sum().DataPoints().At(0).SetStartTimestamp(1.7e18)
	}
	m := metrics.AppendEmpty()
	m.SetName("latency")
	m.SetEmptyExponentialHistogram().SetAggregationTemporality(delta)
	point := m.ExponentialHistogram().DataPoints().AppendEmpty()
	point.SetStartTimestamp(1.6e18)
	point.SetTimestamp(1.8e18)

	var got []int64
	o := options(nil)
	note := func(req *remotewrite.Request) {
		last, _ := req.Last(1)
		got = append(got, req.StartTimestamp(0), req.StartTimestamp(1), req.StartTimestamp(2), last.Timestamp)
	}
	New(options(func(req *remotewrite.Request, from upstream.Sender) remotewrite.Answer {
		note(req)
		for _, v := range []remotewrite.Version{remotewrite.V1, remotewrite.V2} {
			peer, err := o.Decoder.Decode(req.Only([]int{0, 1, 2}).Encode(v).Snappy, remotewrite.Format{Version: v, Relayed: true})
			if err != nil {
				t.Fatal(err)
			}
			note(peer)
		}
		return accept(req, from)
	})).ServeHTTP(httptest.NewRecorder(), exportRequest(encoded(export, protobufType), protobufType, ""))
	if want := slices.Repeat([]int64{0, 1.7e12, 1.6e12, 1.8e12}, 3); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
