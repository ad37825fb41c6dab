package remotewrite

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/model/value"
	"github.com/prometheus/prometheus/prompb"
	"google.golang.org/protobuf/encoding/protowire"
)

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// randomSeries draws from few strings, so that names, values and exemplars coincide.
func randomSeries(random *rand.Rand) (s prompb.TimeSeries) {
	labels := func(most int) (ls []prompb.Label) {
		names := []string{"a", "ab", "job", "le", "zone", "Upper", "größe", "__replica__", "prometheus_replica", strings.Repeat("n", 130)}
		for _, i := range random.Perm(len(names))[:random.IntN(most)] {
			l := prompb.Label{Name: names[i], Value: oneOf(random, "bc", "c", "job", "1", "ü", "", strings.Repeat("v", 126), strings.Repeat("w", 300))}
			if random.IntN(40) == 0 {
				l = oneOf(random, pairs("", "x", "a", "twice", "__replica__", "\xff", "__replica__", "twice", "\xc3", "x", "z", "\xc3")...)
			}
			ls = append(ls, l)
		}
		return ls
	}
	if s.Labels = labels(7); random.IntN(20) > 0 {
		s.Labels = append(s.Labels, pairs("__name__", oneOf(random, "up", "d_bucket", "d_sum"))...)
	}
	if random.IntN(3) > 0 {
		sortPairs(s.Labels)
	}
	number := func() float64 { return oneOf(random, 0, 1.5, math.NaN(), math.Float64frombits(value.StaleNaN)) }
	time := func() int64 { return oneOf[int64](random, someTime, someTime+1, 0, 5, -5) }
	for range oneOf(random, 0, 1, 1, 3) {
		s.Samples = append(s.Samples, prompb.Sample{Value: number(), Timestamp: time()})
	}
	for range oneOf(random, 0, 0, 1, 2) {
		s.Exemplars = append(s.Exemplars, prompb.Exemplar{Labels: labels(4), Value: number(), Timestamp: time()})
	}
	for range oneOf(random, 0, 0, 0, 2) {
		s.Histograms = append(s.Histograms, oneOf(random,
			prompb.FromIntHistogram(time(), someHistogram()),
			prompb.FromFloatHistogram(time(), &histogram.FloatHistogram{
				Schema: histogram.CustomBucketsSchema, Count: 3, Sum: 2, CustomValues: []float64{0.5, 1},
				PositiveSpans: []histogram.Span{{Length: 2}}, PositiveBuckets: []float64{1, 2},
			}),
			prompb.Histogram{Sum: number(), Timestamp: time()}))
	}
	return s
}

// respell writes a message in other ways that protobuf allows: with fields in
// another order, unknown fields, padded tags and lengths, and numbers unpacked.
func respell(random *rand.Rand, message []byte, g grammar) []byte {
	var parts [][]byte
	for len(message) > 0 {
		number, wire, size := protowire.ConsumeField(message)
		part := message[:size]
		if message = message[size:]; wire == protowire.BytesType {
			_, _, head := protowire.ConsumeTag(part)
			content, _ := protowire.ConsumeBytes(part[head:])
			if inner, ok := g.messages[number]; ok {
				content = respell(random, content, inner)
			}
			part = slices.Concat(padded(random, protowire.EncodeTag(number, wire)), padded(random, uint64(len(content))), content)
			if slices.Contains(g.varints, number) && random.IntN(4) == 0 {
				for part = nil; len(content) > 0; {
					_, n := protowire.ConsumeVarint(content)
					part, content = append(protowire.AppendTag(part, number, protowire.VarintType), content[:n]...), content[n:]
				}
			}
		}
		parts = append(parts, part)
	}
	if random.IntN(6) == 0 {
		parts = slices.Insert(parts, random.IntN(len(parts)+1), oneOf(random, []byte("\xa0\x06\x07"), []byte("\xa2\x06\x02hi"), []byte("\xa5\x06four")))
	}
	if len(parts) > 1 && random.IntN(6) == 0 {
		parts = append(parts[len(parts)-1:], parts[:len(parts)-1]...)
	}
	return slices.Concat(parts...)
}

func padded(random *rand.Rand, number uint64) []byte {
	b := protowire.AppendVarint(nil, number)
	if random.IntN(12) == 0 {
		b[len(b)-1] |= 0x80
		b = append(b, 0)
	}
	return b
}

func randomBody(random *rand.Rand, v Version, most int) []byte {
	all := make([]prompb.TimeSeries, random.IntN(most+1))
	for i := range all {
		all[i] = randomSeries(random)
	}
	raw := marshal(v, all...)
	if v == V1 && random.IntN(4) == 0 {
		metadata := prompb.WriteRequest{Metadata: []prompb.MetricMetadata{{Type: prompb.MetricMetadata_MetricType(random.IntN(9)), MetricFamilyName: "d", Help: "Help."}}}
		raw = append(raw, must(metadata.Marshal())...)
	}
	if random.IntN(2) == 0 {
		raw = respell(random, raw, grammars[v])
	}
	return raw
}

func TestAgreesWithPrometheus(t *testing.T) {
	for _, v := range versions {
		t.Run(v.String(), func(t *testing.T) {
			for seed := range uint64(250) {
				random := rand.New(rand.NewPCG(seed, 1))
				raw := randomBody(random, v, 6)
				format := Format{Version: v, Encoding: oneOf(random, Snappy, Snappy, Zstd)}
				if len(raw) == 0 {
					format.Encoding = Snappy
				}
				checkAgreement(t, format, raw, seed)
				if len(raw) > 0 {
					checkAgreement(t, format, raw[:1+random.IntN(len(raw))], seed)
					raw[random.IntN(len(raw))] = byte(random.Uint32())
					checkAgreement(t, format, raw, seed)
				}
			}
		})
	}
}

// Large bodies span chunks, and have references and lengths of several bytes.
func TestAgreesWithPrometheusOnLargeBodies(t *testing.T) {
	all := fleet(500)
	all[3].Labels = append(all[3].Labels, pairs("text", strings.Repeat("large", chunkBytes/2))...)
	for i := range 3 * usualLabels {
		all[5].Labels = append(all[5].Labels, pairs("wide"+strings.Repeat("r", i), "x")...)
	}
	all[7].Samples = slices.Repeat(all[7].Samples, 8000)
	for _, v := range versions {
		for seed := range uint64(2) {
			checkAgreement(t, Format{Version: v, Encoding: Encoding(seed)}, marshal(v, all...), seed)
		}
	}
}

func fuzzVersion(f *testing.F, v Version) {
	for seed := range uint64(40) {
		f.Add(randomBody(rand.New(rand.NewPCG(seed, 2)), v, 2), seed)
	}
	f.Fuzz(func(t *testing.T, raw []byte, seed uint64) { checkAgreement(t, Format{Version: v}, raw, seed) })
}

func FuzzV1(f *testing.F) { fuzzVersion(f, V1) }
func FuzzV2(f *testing.F) { fuzzVersion(f, V2) }

// FuzzCompressed checks that the size read from a body's headers holds.
func FuzzCompressed(f *testing.F) {
	raw := marshal(V1, fleet(3)...)
	f.Add(compress(raw, Snappy), false)
	f.Add(compress(raw, Zstd), true)
	f.Add(streamedZstd(raw), true)
	const limit = 1 << 20
	f.Fuzz(func(t *testing.T, body []byte, isZstd bool) {
		encoding := Snappy
		if isZstd {
			encoding = Zstd
		}
		size, err := decodedSize(body, encoding, limit)
		if err != nil {
			return
		}
		if out, _ := decompress(make([]byte, limit), body, encoding, limit); len(out) > size || size > limit {
			t.Fatalf("%d bytes came out of a body said to hold at most %d", len(out), size)
		}
	})
}
