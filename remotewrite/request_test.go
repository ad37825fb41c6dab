package remotewrite

import (
	"bytes"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/model/value"
	"github.com/prometheus/prometheus/prompb"
	writev2 "github.com/prometheus/prometheus/prompb/io/prometheus/write/v2"

	"github.com/cardguard/cardguard/series"
)

func TestFormatOf(t *testing.T) {
	for _, c := range []struct {
		contentType, encoding string
		want                  Format
		refusal               string
	}{
		{"", "", Format{Version: V1, Encoding: Snappy}, ""},
		{"application/x-protobuf", "zstd", Format{Version: V1, Encoding: Zstd}, ""},
		{"application/x-protobuf;proto=prometheus.WriteRequest", "Snappy", Format{Version: V1, Encoding: Snappy}, ""},
		{"application/x-protobuf;proto=io.prometheus.write.v2.Request", "snappy", Format{Version: V2, Encoding: Snappy}, ""},
		{`Application/X-Protobuf; charset=utf-8; Proto="io.prometheus.write.v2.Request"`, "ZSTD", Format{Version: V2, Encoding: Zstd}, ""},
		{"application/x-protobuf;proto=io.prometheus.write.v3.Request", "", Format{}, "v3.Request"},
		{"application/json", "", Format{}, "application/json"},
		{"", "gzip", Format{}, "gzip"},
	} {
		got, err := FormatOf(http.Header{"Content-Type": {c.contentType}, "Content-Encoding": {c.encoding}})
		if got != c.want || (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%q, %q: got %v, %v", c.contentType, c.encoding, got, err)
		}
	}
}

func TestASeriesIsTheSameInEveryVersionOrderAndReplica(t *testing.T) {
	want := hasher.ID(series.FromStrings("__name__", "up", "job", "api"))
	for _, v := range versions {
		r := decodeSeries(t, v,
			sampled("__name__", "up", "job", "api"),
			sampled("job", "api", "zone", "", "__name__", "up"),
			sampled("__name__", "up", "__replica__", "a", "job", "api"),
			sampled("__name__", "up", "job", "api", "prometheus_replica", "b"))
		for _, e := range r.Entries {
			same(t, "id", e.ID, want)
		}
		same(t, "replica", r.Entries[2].Replica, hasher.Term("__replica__", "a"))
	}
}

func TestAnUnchangedBodyGoesOutAsItCame(t *testing.T) {
	for _, v := range versions {
		body := compress(marshal(v, fleet(10)...), Snappy)
		r := must(newDecoder(0).Decode(body, Format{Version: v}))
		r.Edit(0, &series.Edit{})
		if out := r.Encode(v).Snappy; &out[0] != &body[0] || len(out) != len(body) {
			t.Errorf("%s was encoded anew", v)
		}
	}
}

func TestWhatIsRemovedLeavesNoTrace(t *testing.T) {
	s := sampled("__name__", "logins", "__replica__", "r1", "email", "ann@example.com", "path", "/users/8831")
	s.Exemplars = []prompb.Exemplar{{Labels: pairs("trace_id", "abc", "email", "bob@example.com", "who", "ann@example.com", "url", "/users/8831")}}
	edit := &series.Edit{Remove: []string{"__replica__", "email"}, Set: series.FromStrings("path", "/users/:id")}
	for _, v := range versions {
		r := decodeSeries(t, v, s, sampled("__name__", "logins", "phone", "5550100"))
		r.Edit(0, edit)
		r.Drop(1)
		same(t, "exemplar", r.Exemplars(nil, 0, edit)[0].Labels.String(), `{trace_id="abc"}`)
		for _, out := range versions {
			raw := string(rawOf(r.Encode(out)))
			for text, want := range map[string]bool{"example.com": false, "email": false, "8831": false, "5550100": false, "r1": true, "abc": true, ":id": true} {
				if strings.Contains(raw, text) != want {
					t.Errorf("%s to %s: %q in %q", v, out, text, raw)
				}
			}
		}
	}
}

func TestSymbolsComeFirstAndOnce(t *testing.T) {
	r := decodeSeries(t, V2, sampled("__name__", "up", "job", "api"), sampled("__name__", "up", "team", "db"))
	r.Edit(0, &series.Edit{Set: series.FromStrings("team", "db")})
	r.Edit(1, &series.Edit{Set: series.FromStrings("job", "api")})
	raw := rawOf(r.Encode(V2))
	var request writev2.Request
	must(0, request.Unmarshal(raw))
	same(t, "symbols", request.Symbols, []string{"", "__name__", "up", "job", "api", "team", "db", "Help for up"})
	same(t, "body", raw, must(request.Marshal()))
}

func TestAReferenceOutOfRangeCostsTheOthersNothing(t *testing.T) {
	samples := []writev2.Sample{{Value: 1, Timestamp: someTime}}
	request := writev2.Request{Symbols: []string{"", "__name__", "up"}, Timeseries: []writev2.TimeSeries{
		{LabelsRefs: []uint32{1, 2, 1, 9}, Samples: samples},
		{LabelsRefs: []uint32{1, 2, 1}, Samples: samples},
		{LabelsRefs: []uint32{1, 2}, Samples: samples, Metadata: writev2.Metadata{HelpRef: 9}},
		{LabelsRefs: []uint32{1, 2}, Samples: samples, Exemplars: []writev2.Exemplar{{LabelsRefs: []uint32{9, 9}}}},
	}}
	raw := must(request.Marshal())
	same(t, "kept", decodeRaw(t, V2, raw).Kept(), Counts{Samples: 1})
	for seed := range uint64(10) {
		checkAgreement(t, Format{Version: V2}, raw, seed)
	}
}

// In protobuf the last value of a field counts, also across repeated messages.
func TestOverriddenMetadataReferencesAreIgnored(t *testing.T) {
	const symbols, labels = "\x22\x00\x22\x08__name__\x22\x02up\x22\x03old\x22\x03new", "\x0a\x02\x01\x02"
	raw := []byte(symbols)
	for _, metadata := range []string{
		"\x2a\x04\x18\x63\x18\x04", "\x2a\x02\x18\x63\x2a\x02\x18\x04", "\x2a\x02\x18\x04\x2a\x02\x18\x63",
		"\x2a\x04\x18\x03\x18\x04", "\x2a\x02\x18\x03\x2a\x02\x18\x02", "\x2a\x02\x18\x02", "\x2a\x02\x18\x02\x2a\x02\x18\x04",
	} {
		raw = append(appendHead(raw, v2RequestSeries, len(labels+metadata)), labels+metadata...)
	}
	decodeRaw(t, V2, raw)
	for seed := range uint64(20) {
		checkAgreement(t, Format{Version: V2}, raw, seed)
	}
}

func TestOnlyEncodesSomeEntriesAndLeavesTheRequestWhole(t *testing.T) {
	for _, v := range versions {
		raw := marshal(v, fleet(4)...)
		r, all := decodeRaw(t, v, raw), must(parseModel(v, raw)).Series
		same(t, "subset", must(parseModel(v, rawOf(r.Only([]int{1, 2}).Encode(v)))).Series, all[1:3])
		same(t, "whole", must(parseModel(v, rawOf(r.Encode(v)))).Series, all)
	}
}

func TestDeclarationsReachAPeerAndNoStorage(t *testing.T) {
	raw := marshal(V1, fleet(3)...)
	all := must(parseModel(V1, raw))
	r := must(newDecoder(0).Decode(raw, Format{Encoding: Uncompressed}))
	scribble(raw)
	r.Declare(1, model.MetricTypeCounter, true)
	r.Declare(2, model.MetricTypeGauge, false)

	for _, v := range versions {
		body := bytes.Clone(r.Only([]int{1, 2}).Encode(v).Snappy)
		stranger := must(newDecoder(0).Decode(body, Format{Version: v}))
		same(t, "a sender's delta", stranger.Entries[0].Delta, false)

		peer := must(newDecoder(0).Decode(body, Format{Version: v, Relayed: true}))
		batch := peer.Batch()
		same(t, "declarations", []any{batch.Type(0), batch.Entries[0].Delta, batch.Type(1), batch.Entries[1].Delta}, []any{"counter", true, "gauge", false})
		same(t, "the peer's output", must(parseModel(V1, rawOf(peer.Encode(V1)))).Series, all.Series[2:])
		same(t, "unknown fields", must(parseModel(v, rawOf(peer.Encode(v)))).Unknown, "")
	}
	all.Series = slices.Delete(all.Series, 1, 2)
	same(t, "output", must(parseModel(V1, rawOf(r.Encode(V1)))), all)
}

func TestABuilderWritesBothVersions(t *testing.T) {
	var b Builder
	samples := []series.Sample{{Timestamp: someTime, Value: 1}}
	for _, name := range []string{"wait_bucket", "wait_count", "threads", "threads_count"} {
		b.Add(series.FromStrings("__name__", name, "job", "api"), samples, nil, nil)
	}
	b.AddMetadata("wait", model.MetricTypeHistogram)
	b.AddMetadata("threads", model.MetricTypeGauge)
	v1 := must(parseModel(V1, rawOf(b.Encode(V1))))
	checkTranslationToV2(t, must(parseModel(V2, rawOf(b.Encode(V2)))), v1)
	r := decodeRaw(t, V2, rawOf(b.Encode(V2)))
	same(t, "types", fmt.Sprint(r.Type(0), ",", r.Type(1), ",", r.Type(2), ",", r.Type(3)), "histogram,histogram,gauge,unknown")
}

func TestTranslationDescribesEachFamilyOnce(t *testing.T) {
	entry := func(name uint32, kind writev2.Metadata_MetricType, help uint32) writev2.TimeSeries {
		return writev2.TimeSeries{LabelsRefs: []uint32{1, name}, Metadata: writev2.Metadata{Type: kind, HelpRef: help, UnitRef: help / 6 * 7}}
	}
	request := writev2.Request{
		Symbols: []string{"", "__name__", "wait_bucket", "wait_sum", "threads_count", "bare", "Time waited.", "seconds"},
		Timeseries: []writev2.TimeSeries{
			entry(2, writev2.Metadata_METRIC_TYPE_HISTOGRAM, 6), entry(4, writev2.Metadata_METRIC_TYPE_GAUGE, 0),
			entry(3, writev2.Metadata_METRIC_TYPE_HISTOGRAM, 6), entry(5, writev2.Metadata_METRIC_TYPE_UNSPECIFIED, 0),
		},
	}
	got := must(parseModel(V1, rawOf(decodeRaw(t, V2, must(request.Marshal())).Encode(V1))))
	same(t, "metadata", got.Metadata, []prompb.MetricMetadata{
		{Type: prompb.MetricMetadata_HISTOGRAM, MetricFamilyName: "wait", Help: "Time waited.", Unit: "seconds"},
		{Type: prompb.MetricMetadata_GAUGE, MetricFamilyName: "threads_count"},
	})
}

var minusZero = math.Copysign(0, -1)

func TestMinusZeroAndStartTimestampsSurviveAnEdit(t *testing.T) {
	request := writev2.Request{Symbols: []string{"", "__name__", "up"}, Timeseries: []writev2.TimeSeries{
		{LabelsRefs: []uint32{1, 2}, Samples: []writev2.Sample{{Value: -2, Timestamp: someTime, StartTimestamp: 5}}},
	}}
	// Generated code can't write −0, so it takes the place of −2.
	raw := bytes.Replace(must(request.Marshal()), []byte("\x00\xc0\x10"), []byte("\x00\x80\x10"), 1)
	r := decodeRaw(t, V2, raw)
	r.Edit(0, &series.Edit{Set: series.FromStrings("job", "api")})
	for v, start := range map[Version]int64{V1: 0, V2: 5} {
		got := must(parseModel(v, rawOf(r.Encode(v))))
		same(t, "sample", got.Series[0].Samples, []modelPoint{{Bits: math.Float64bits(minusZero), Timestamp: someTime, Start: start}})
	}
}

func TestHistograms(t *testing.T) {
	fine := someHistogram()
	fine.Schema = 12
	torn := someHistogram()
	torn.PositiveBuckets = torn.PositiveBuckets[:1]
	holding := func(hs ...prompb.Histogram) prompb.TimeSeries {
		return prompb.TimeSeries{Labels: pairs("__name__", "wait"), Histograms: hs}
	}
	sound := prompb.FromIntHistogram(someTime, someHistogram())
	for _, v := range versions {
		r := decodeSeries(t, v,
			holding(sound, prompb.FromIntHistogram(someTime, fine)),
			holding(prompb.Histogram{Sum: math.Float64frombits(value.StaleNaN)}),
			holding(sound, prompb.FromIntHistogram(someTime, torn)),
			holding(prompb.Histogram{PositiveDeltas: make([]int64, maxHistogramBytes)}))
		hs := must(r.Histograms(nil, 0))
		if !hs[0].Value.Equals(someHistogram().ToFloat(nil)) || hs[1].Value.Schema != histogram.ExponentialSchemaMax {
			t.Errorf("%s: got %v and %v", v, hs[0].Value, hs[1].Value)
		}
		if stale := must(r.Histograms(nil, 1)); !value.IsStaleNaN(stale[0].Value.Sum) || !r.OnlyStale(1) {
			t.Errorf("%s: the stale marker became %v", v, stale[0].Value)
		}
		for i, want := range map[int]string{2: "invalid native histogram", 3: "the fixed limit is 4194304"} {
			if got, err := r.Histograms(hs, i); len(got) != len(hs) || err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %d histograms and %v, want %q", v, len(got), err, want)
			}
		}
	}
}

func TestBuilder(t *testing.T) {
	var b Builder
	same(t, "the empty write", b.Encode(V1), Body{Version: V1, Snappy: []byte{0}})

	ls := series.FromStrings("__name__", "wait", "text", noise(1000))
	samples := []series.Sample{{Timestamp: someTime, Value: minusZero}, {Timestamp: -1, Value: 2.5}}
	hs := []series.Histogram{{Timestamp: someTime, Value: someHistogram().ToFloat(nil)}}
	exemplars := []series.Exemplar{{Labels: series.FromStrings("trace_id", "abc"), Timestamp: someTime, Value: 3}}
	for _, count := range []int{300, 2} {
		b.Reset()
		for i := range count {
			if b.Add(ls, samples, hs, exemplars); i == 1 {
				b.Encode(V1)
			}
		}
		b.AddMetadata("wait", model.MetricTypeHistogram)
		body := b.Encode(V1)
		same(t, "counts", body.Counts, Counts{2 * count, count, b.Len()})
		checkAgreement(t, Format{}, rawOf(body), 0)

		r := decodeRaw(t, V1, rawOf(body))
		last := len(r.Entries) - 1
		same(t, "entries", last+1, count)
		same(t, "labels", must(r.Labels(nil, last)).String(), ls.String())
		same(t, "samples", r.Samples(nil, last), samples)
		same(t, "exemplars", r.Exemplars(nil, last, nil), exemplars)
		same(t, "histogram", must(r.Histograms(nil, last))[0].Value.Equals(hs[0].Value), true)
		same(t, "metadata", must(parseModel(V1, rawOf(body))).Metadata, []prompb.MetricMetadata{{Type: prompb.MetricMetadata_HISTOGRAM, MetricFamilyName: "wait"}})
	}
}

func TestDecodersAreForConcurrentUse(t *testing.T) {
	for worker := range 4 {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(10) {
				v := versions[worker%2]
				checkAgreement(t, Format{Version: v, Encoding: Encoding(seed % 2)}, marshal(v, slices.Concat(fleet(20), []prompb.TimeSeries{sampled("b", "1", "a", "2")})...), seed)
			}
		})
	}
}
