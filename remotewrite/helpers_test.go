package remotewrite

import (
	"testing"

	"github.com/gogo/protobuf/proto"
	"github.com/golang/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/prompb"
	writev2 "github.com/prometheus/prometheus/prompb/io/prometheus/write/v2"

	"github.com/cardguard/cardguard/series"
)

const someTime = 1_800_000_000_000

var (
	hasher        = series.NewHasher(7)
	replicaLabels = []string{"__replica__", "prometheus_replica"}
	versions      = []Version{V1, V2}
)

func newDecoder(maxBytes int) *Decoder {
	return NewDecoder(Options{Hasher: hasher, ReplicaLabels: replicaLabels, MaxDecodedBytes: maxBytes})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var zstdEncoder = must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1)))

func compress(raw []byte, e Encoding) []byte {
	if e == Zstd {
		return zstdEncoder.EncodeAll(raw, nil)
	}
	return snappy.Encode(nil, raw)
}

// sampled returns a series with one sample, whose labels are names and values in turn.
func sampled(namesAndValues ...string) prompb.TimeSeries {
	return prompb.TimeSeries{Labels: pairs(namesAndValues...), Samples: []prompb.Sample{{Value: 1, Timestamp: someTime}}}
}

func pairs(namesAndValues ...string) (ls []prompb.Label) {
	for i := 0; i < len(namesAndValues); i += 2 {
		ls = append(ls, prompb.Label{Name: namesAndValues[i], Value: namesAndValues[i+1]})
	}
	return ls
}

// marshal writes series with Prometheus's own code. In 2.0 each is a counter with a help text.
func marshal(v Version, all ...prompb.TimeSeries) []byte {
	if v == V1 {
		return must(proto.Marshal(&prompb.WriteRequest{Timeseries: all}))
	}
	table := writev2.NewSymbolTable()
	refs := func(ls []prompb.Label) (out []uint32) {
		for _, l := range ls {
			out = append(out, table.Symbolize(l.Name), table.Symbolize(l.Value))
		}
		return out
	}
	var request writev2.Request
	for _, in := range all {
		out := writev2.TimeSeries{LabelsRefs: refs(in.Labels)}
		out.Metadata.Type = writev2.Metadata_METRIC_TYPE_COUNTER
		if len(in.Labels) > 0 {
			out.Metadata.HelpRef = table.Symbolize("Help for " + in.Labels[0].Value[:min(60, len(in.Labels[0].Value))])
		}
		for _, s := range in.Samples {
			out.Samples = append(out.Samples, writev2.Sample{Value: s.Value, Timestamp: s.Timestamp})
		}
		for _, e := range in.Exemplars {
			out.Exemplars = append(out.Exemplars, writev2.Exemplar{LabelsRefs: refs(e.Labels), Value: e.Value, Timestamp: e.Timestamp})
		}
		for _, h := range in.Histograms {
			var same writev2.Histogram
			must(0, same.Unmarshal(must(h.Marshal())))
			out.Histograms = append(out.Histograms, same)
		}
		request.Timeseries = append(request.Timeseries, out)
	}
	request.Symbols = table.Symbols()
	return must(proto.Marshal(&request))
}

// decodeRaw decodes an uncompressed body, and releases it when the test ends.
func decodeRaw(t testing.TB, v Version, raw []byte) *Request {
	t.Helper()
	r, err := newDecoder(0).Decode(compress(raw, Snappy), Format{Version: v})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Release)
	return r
}

func decodeSeries(t testing.TB, v Version, all ...prompb.TimeSeries) *Request {
	t.Helper()
	return decodeRaw(t, v, marshal(v, all...))
}

// rawOf decompresses with another library than the one that compressed.
func rawOf(b Body) []byte { return must(snappy.Decode(nil, must(b.Snappy, b.Err))) }

func someHistogram() *histogram.Histogram {
	return &histogram.Histogram{
		Schema: 1, Count: 310, Sum: 18.5, ZeroCount: 2, ZeroThreshold: 0.001,
		PositiveSpans: []histogram.Span{{Offset: -1, Length: 2}, {Offset: 3, Length: 1}}, PositiveBuckets: []int64{1, 299, -296},
		NegativeSpans: []histogram.Span{{Length: 1}}, NegativeBuckets: []int64{3},
	}
}
