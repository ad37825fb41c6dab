package remotewrite

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"

	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/model/value"
	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/series"
)

// customBuckets returns a histogram with one observation in each bucket.
func customBuckets(bounds ...float64) *histogram.FloatHistogram {
	n := len(bounds) + 1
	return &histogram.FloatHistogram{
		Schema: histogram.CustomBucketsSchema, CustomValues: bounds, Count: float64(n), Sum: 7,
		PositiveSpans: []histogram.Span{{Length: uint32(n)}}, PositiveBuckets: slices.Repeat([]float64{1}, n),
	}
}

// lines writes what a body holds, one sample, histogram or exemplar to a line.
func lines(bodies ...modelRequest) (out []string) {
	for _, body := range bodies {
		for _, s := range body.Series {
			var ls series.Labels
			for _, l := range s.Labels {
				ls = append(ls, series.Label{Name: l.Name, Value: l.Value})
			}
			for _, p := range s.Samples {
				if p.Bits == value.StaleNaN {
					out = append(out, fmt.Sprint(ls, " stale"))
				} else {
					out = append(out, fmt.Sprint(ls, " ", math.Float64frombits(p.Bits)))
				}
			}
			out = append(out, slices.Repeat([]string{fmt.Sprint(ls, " native")}, len(s.Histograms))...)
			out = append(out, slices.Repeat([]string{fmt.Sprint(ls, " exemplar")}, len(s.Exemplars))...)
		}
	}
	return out
}

func TestCustomBucketsBecomeWhatPrometheusMakesOfThem(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 3))
		bounds := slices.DeleteFunc([]float64{-2, 0, 1e-7, 0.25, 1, 10, 2.5e6, 1e21}, func(float64) bool { return random.IntN(3) == 0 })
		h := customBuckets(bounds...)
		h.PositiveBuckets[random.IntN(len(h.PositiveBuckets))] = 0
		h.Count--
		h.Compact(0)

		var want []string
		own := labels.FromStrings("__name__", "wait", "__replica__", "a", "job", "api", "zone", "z")
		must(0, histogram.ConvertNHCBToClassic(h, own, labels.NewBuilder(own), func(ls labels.Labels, v float64) error {
			var out series.Labels
			ls.Range(func(l labels.Label) { out = append(out, series.Label{Name: l.Name, Value: l.Value}) })
			want = append(want, fmt.Sprint(out, " ", v))
			return nil
		}))

		r := decodeSeries(t, V2, prompb.TimeSeries{
			Labels:     pairs("zone", "z", "__name__", "wait", "user", "ann", "__replica__", "a"),
			Histograms: []prompb.Histogram{prompb.FromFloatHistogram(someTime, h)},
		})
		r.Edit(0, &series.Edit{Remove: []string{"user"}, Set: series.FromStrings("job", "api")})
		var b Builder
		b.Add(series.FromStrings("__name__", "wait", "__replica__", "a", "job", "api", "zone", "z"), nil, []series.Histogram{{Timestamp: someTime, Value: h}}, nil)
		for _, p := range []Payload{r, &b} {
			same(t, "classic", lines(must(parseModel(V1, rawOf(p.Encode(V1))))), want)
			same(t, "native", lines(must(parseModel(V2, rawOf(p.Encode(p.Native()))))), []string{`wait{__replica__="a",job="api",zone="z"} native`})
		}
	}
}

func TestClassicSeriesEndWithTheirNativeHistogram(t *testing.T) {
	staleNaN := math.Float64frombits(value.StaleNaN)
	native := func(at int64, h *histogram.FloatHistogram) prompb.TimeSeries {
		return prompb.TimeSeries{Histograms: []prompb.Histogram{prompb.FromFloatHistogram(someTime+at, h)}}
	}
	torn := customBuckets(2, 1)
	const ended = `[w_bucket{le="2.0"} stale w_bucket{le="+Inf"} stale w_count stale w_sum stale`
	const second = `w_bucket{le="2.0"} 1 w_bucket{le="+Inf"} 2 w_count 2 w_sum 7]`
	timeline := []struct {
		tenant string
		s      prompb.TimeSeries
		want   string
	}{
		{"a", native(1, customBuckets(1)), `[w_bucket{le="1.0"} 1 w_bucket{le="+Inf"} 2 w_count 2 w_sum 7]`},
		{"a", prompb.TimeSeries{Exemplars: []prompb.Exemplar{{Value: 1}, {Value: 3}}}, `[w_bucket{le="1.0"} exemplar w_bucket{le="+Inf"} exemplar]`},
		{"b", native(1, &histogram.FloatHistogram{Sum: staleNaN}), `[w native]`},
		{"a", native(2, customBuckets(2)), `[w_bucket{le="1.0"} stale ` + second},
		{"a", native(3, &histogram.FloatHistogram{Sum: staleNaN}), ended + "]"},
		{"a", native(4, customBuckets(2)), "[" + second},
		{"a", prompb.TimeSeries{Samples: []prompb.Sample{{Timestamp: someTime + 5, Value: staleNaN}}}, ended + "]"},
		{"a", native(6, customBuckets(2)), "[" + second},
		{"a", native(7, someHistogram().ToFloat(nil)), ended + " w native]"},
		{"a", native(8, someHistogram().ToFloat(nil)), "[w native]"},
	}
	for _, built := range []bool{false, true} {
		g := newRig(t, nil, answering(http.StatusNoContent))
		g.send(t, V2)
		for i, step := range timeline {
			step.s.Labels = pairs("__name__", "w")
			r := decodeSeries(t, V2, step.s)
			p := Payload(r)
			if built {
				b := &Builder{}
				b.Add(must(r.Labels(nil, 0)), r.Samples(nil, 0), must(r.Histograms(nil, 0)), r.Exemplars(nil, 0, nil))
				p = b
			}
			// The second time is a retry.
			for range 2 {
				g.bodies = nil
				same(t, "written", g.SendFor(t.Context(), step.tenant, p, nil).Written, r.Offered())
				same(t, fmt.Sprint("step ", i), fmt.Sprint(lines(g.bodies...)), step.want)
			}
		}
		invalid := native(9, torn)
		invalid.Labels, g.bodies = pairs("__name__", "w"), nil
		same(t, "written of an invalid one", g.Send(t.Context(), decodeSeries(t, V2, invalid), nil).Written, Counts{})
		same(t, "an invalid one", lines(g.bodies...), nil)
	}
}

func TestManyHistogramsGoInSeveralBodies(t *testing.T) {
	var bounds []float64
	for i := range 40 {
		bounds = append(bounds, float64(i))
	}
	all := fleet(150)
	for i := range all {
		if i%5 > 0 {
			all[i].Samples, all[i].Histograms = nil, []prompb.Histogram{prompb.FromFloatHistogram(someTime, customBuckets(bounds...))}
		}
	}
	for _, f := range []Format{{Version: V2, Encoding: Uncompressed}, {Version: V1, Encoding: Uncompressed}} {
		g := newRig(t, nil, answering(http.StatusNoContent))
		g.send(t, V2)
		g.bodies = nil
		r := must(newDecoder(256<<10).Decode(marshal(f.Version, all...), f))
		same(t, "answer", g.Send(t.Context(), r, nil), Answer{Status: http.StatusNoContent, Written: Counts{Samples: 30, Histograms: 120}})
		want := lines(must(parseModel(V1, rawOf(decodeSeries(t, V2, all...).Encode(V1)))))
		if got := lines(g.bodies...); len(g.bodies) < 2 || len(got) != 30+120*43 || !slices.Equal(got, want) {
			t.Errorf("from %s: %d samples in %d bodies", f.Version, len(got), len(g.bodies))
		}
	}
}
