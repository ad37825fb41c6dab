package remotewrite

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/series"
)

// fleet returns the series of some scrapes as one of four shards sees them:
// histograms with few labels, and container metrics with many long ones.
func fleet(count int) (all []prompb.TimeSeries) {
	random := rand.New(rand.NewPCG(1, 2))
	for metric := 0; len(all) < count; metric++ {
		target := []string{"cluster", "eu-west-1", "instance", fmt.Sprintf("10.0.%d.7:9100", metric/40), "job", "kubelet", "prometheus", "monitoring/k8s"}
		for i := metric % 4; i < 200; i += 4 {
			own := []string{"le", fmt.Sprint(i % 20 * 5), "resource", fmt.Sprint("resource", i/40), "verb", []string{"GET", "LIST"}[i/20%2]}
			if pod := uint64(i/3+1) * 0x9e3779b97f4a7c15; metric%3 > 0 {
				own = []string{
					"container", fmt.Sprint("app", i%3), "id", fmt.Sprintf("/kubepods.slice/kubepods-burstable.slice/pod%x%x.slice/cri-%x.scope", pod, ^pod, pod*uint64(i)),
					"image", fmt.Sprint("registry.example/team/app:1.", i%7), "namespace", fmt.Sprint("team", i/50), "pod", fmt.Sprintf("app-%x", pod),
				}
			}
			s := sampled(slices.Concat([]string{"__name__", fmt.Sprintf("subsystem_%d_operations_seconds_total", metric%40)}, target, own)...)
			sortPairs(s.Labels)
			s.Samples[0].Value = float64(random.IntN(3) * random.IntN(1e6))
			all = append(all, s)
		}
	}
	return all[:count]
}

func sortPairs(ls []prompb.Label) {
	slices.SortStableFunc(ls, func(a, b prompb.Label) int { return strings.Compare(a.Name, b.Name) })
}

var benchSeries = func() []prompb.TimeSeries { return fleet(40_000) }

// shape is a kind of traffic: the fleet's, with a change to each series.
type shape struct {
	name     string
	encoding Encoding
	perBody  int
	change   func(s *prompb.TimeSeries)
}

var shapes = []shape{
	{name: "fleet", perBody: 2000},
	{name: "small", perBody: 100},
	{name: "shuffled", perBody: 2000},
	{name: "vmagent", perBody: 2000, encoding: Zstd, change: func(s *prompb.TimeSeries) {
		// It puts a target's labels after the metric's own.
		rank := func(l prompb.Label) int {
			return slices.Index([]string{"instance", "job", "cluster", "prometheus"}, l.Name)
		}
		slices.SortStableFunc(s.Labels, func(a, b prompb.Label) int { return rank(a) - rank(b) })
	}},
	{name: "wide", perBody: 2000, change: func(s *prompb.TimeSeries) {
		for i := len(s.Labels); i < 30; i++ {
			s.Labels = append(s.Labels, prompb.Label{Name: fmt.Sprint("x_", i+10), Value: s.Labels[i%3].Value})
		}
		sortPairs(s.Labels)
	}},
	{name: "long", perBody: 2000, change: func(s *prompb.TimeSeries) {
		s.Labels = append(s.Labels, prompb.Label{Name: "zone", Value: strings.Repeat(s.Labels[0].Value+s.Labels[2].Value, 20)})
		sortPairs(s.Labels)
	}},
	{name: "backlog", perBody: 2000, change: func(s *prompb.TimeSeries) { s.Samples = slices.Repeat(s.Samples, 20) }},
}

// benchmark reports the time for each sample to decode a body and do some work on it.
func benchmark(b *testing.B, shapes []shape, work func(r *Request)) {
	for _, shape := range shapes {
		for _, v := range versions {
			b.Run(shape.name+"/"+v.String(), func(b *testing.B) {
				all := benchSeries()
				if shape.name == "shuffled" {
					rand.New(rand.NewPCG(3, 4)).Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
				}
				for i := 0; shape.change != nil && i < len(all); i++ {
					shape.change(&all[i])
				}
				var bodies [][]byte
				for batch := range slices.Chunk(all, shape.perBody) {
					bodies = append(bodies, compress(marshal(v, batch...), shape.encoding))
				}
				d, samples := newDecoder(0), 0
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					r := must(d.Decode(bodies[i%len(bodies)], Format{Version: v, Encoding: shape.encoding}))
					samples += r.Kept().Samples
					work(r)
					r.Release()
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(samples), "ns/sample")
			})
		}
	}
}

func BenchmarkPass(b *testing.B) { benchmark(b, shapes, func(r *Request) { r.Encode(r.Version) }) }

func BenchmarkTranslate(b *testing.B) { benchmark(b, shapes[:1], func(r *Request) { r.Encode(V1) }) }

func BenchmarkDropATenth(b *testing.B) {
	benchmark(b, shapes[:1], func(r *Request) {
		for i := 0; i < len(r.Entries); i += 10 {
			r.Drop(i)
		}
		r.Encode(r.Version)
	})
}

func BenchmarkEditAll(b *testing.B) {
	edit := &series.Edit{Remove: []string{"prometheus"}, Set: series.FromStrings("host", "10.0.0.7")}
	benchmark(b, shapes[:1], func(r *Request) {
		for i := range r.Entries {
			r.Edit(i, edit)
		}
		r.Encode(r.Version)
	})
}

func BenchmarkLabels(b *testing.B) {
	var ls series.Labels
	benchmark(b, shapes[:1], func(r *Request) {
		for i := range r.Entries {
			ls = must(r.Labels(ls[:0], i))
		}
	})
}

// BenchmarkMergeInput does what the merger asks for each rewritten sample.
func BenchmarkMergeInput(b *testing.B) {
	var samples []series.Sample
	names := []string{"instance", "pod"}
	benchmark(b, shapes[:1], func(r *Request) {
		for i := range r.Entries {
			r.Terms(i, names)
			samples = r.Samples(samples[:0], i)
		}
	})
}

func BenchmarkBuild(b *testing.B) {
	r := decodeSeries(b, V1, fleet(2000)...)
	var all []series.Labels
	for i := range r.Entries {
		all = append(all, must(r.Labels(nil, i)))
	}
	for _, v := range versions {
		b.Run(v.String(), func(b *testing.B) {
			var builder Builder
			samples := r.Samples(nil, 0)
			for b.Loop() {
				builder.Reset()
				for _, ls := range all {
					builder.Add(ls, samples, nil, nil)
				}
				builder.Encode(v)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(all)), "ns/sample")
		})
	}
}

// BenchmarkSend includes the receiver, which runs in the same process.
func BenchmarkSend(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		must(io.Copy(io.Discard, r.Body))
		Counts{}.SetHeaders(w.Header())
		w.WriteHeader(http.StatusNoContent)
	}))
	defer server.Close()
	client := NewClient(ClientOptions{URL: must(url.Parse(server.URL))})
	benchmark(b, shapes[:2], func(r *Request) {
		if answer := client.Send(b.Context(), r, nil); !answer.OK() {
			b.Fatalf("%+v", answer)
		}
	})
}
