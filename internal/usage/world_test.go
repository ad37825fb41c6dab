package usage_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/golang/snappy"
	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/internal/guard"
	"github.com/cardguard/cardguard/internal/promtest"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// With a scrape every 16 seconds, a rate over 80 is exact in binary, whatever the order of a sum.
const (
	interval = 16 * time.Second
	scrapes  = 18
)

var (
	start      = time.Unix(1_800_000_000, 0)
	labelNames = []string{"job", "instance", "pod", "container", "code", "zone"}
	gauges     = []string{"queue_length", "memory_bytes", "build_info", "target_info", "pause"}
)

// family is a metric with the names of its parts.
type family struct {
	name  string
	typ   prompb.MetricMetadata_MetricType
	parts []part
}

type part struct{ suffix, label, bound string }

var families = []family{
	{"requests_total", prompb.MetricMetadata_COUNTER, []part{{}}},
	{"errors_total", prompb.MetricMetadata_COUNTER, []part{{}}},
	{"page_faults", prompb.MetricMetadata_COUNTER, []part{{}}},
	{"queue_length", prompb.MetricMetadata_GAUGE, []part{{}}},
	{"memory_bytes", prompb.MetricMetadata_GAUGE, []part{{}}},
	{"build_info", prompb.MetricMetadata_GAUGE, []part{{}}},
	{"target_info", prompb.MetricMetadata_GAUGE, []part{{}}},
	{"native", prompb.MetricMetadata_HISTOGRAM, []part{{}}},
	{"latency", prompb.MetricMetadata_HISTOGRAM, []part{{"_bucket", "le", "1"}, {"_bucket", "le", "4"}, {"_bucket", "le", "+Inf"}, {suffix: "_count"}, {suffix: "_sum"}}},
	{"pause", prompb.MetricMetadata_SUMMARY, []part{{"", "quantile", "0.5"}, {"", "quantile", "0.9"}, {suffix: "_count"}, {suffix: "_sum"}}},
}

// world is a few metrics, with all their samples.
type world struct {
	metrics  []string
	metadata []prompb.MetricMetadata
	scrapes  [scrapes][]prompb.TimeSeries
}

func newWorld(r *rand.Rand) *world {
	w := &world{}
	hasMetadata := r.IntN(3) > 0
	for _, i := range r.Perm(len(families))[:3] {
		f := families[i]
		if hasMetadata {
			w.metadata = append(w.metadata, prompb.MetricMetadata{MetricFamilyName: f.name, Type: f.typ})
		}
		for _, p := range f.parts {
			w.metrics = append(w.metrics, f.name+p.suffix)
		}
		seen := map[string]bool{}
		for range 4 + r.IntN(14) {
			var pairs []string
			for _, name := range labelNames {
				values := []string{"a", "a", "a", "b", "b", "c", ""}
				if name == "job" {
					values = values[:4]
				}
				pairs = append(pairs, name, values[r.IntN(len(values))])
			}
			if key := series.FromStrings(pairs...).String(); !seen[key] {
				seen[key] = true
				w.add(r, f, pairs)
			}
		}
	}
	w.metrics = slices.Compact(w.metrics)
	return w
}

// add gives the parts of one source their samples. A counter may start again, though not so near zero that rate extrapolates less.
func (w *world) add(r *rand.Rand, f family, pairs []string) {
	counts, reset := make([]float64, len(f.parts)), r.IntN(4*scrapes)
	for s := range scrapes {
		at, rise := start.Add(time.Duration(s)*interval).UnixMilli(), 0.0
		for i, p := range f.parts {
			// Each bucket holds those before it, and _count is the last.
			if p.suffix != "_count" || i == 0 {
				rise += float64(100 + r.IntN(100))
			}
			if counts[i] += rise; s == 0 {
				counts[i] = 100_000 * rise
			} else if s == reset {
				counts[i] = 4 * rise
			}
			ts := prompb.TimeSeries{Samples: []prompb.Sample{{Timestamp: at, Value: counts[i]}}}
			switch name := f.name + p.suffix; {
			case slices.Contains(gauges, name):
				ts.Samples[0].Value = float64(r.IntN(1_000_000) - 100_000)
			case name == "native":
				n := counts[i]
				ts.Samples, ts.Histograms = nil, []prompb.Histogram{prompb.FromFloatHistogram(at, &histogram.FloatHistogram{
					Count: 3 * n, Sum: 5 * n, PositiveSpans: []histogram.Span{{Offset: int32(len(pairs[3])), Length: 2}}, PositiveBuckets: []float64{n, 2 * n},
				})}
			}
			for _, l := range series.FromStrings(slices.Concat(pairs, []string{series.NameLabel, f.name + p.suffix, p.label, p.bound})...) {
				ts.Labels = append(ts.Labels, prompb.Label{Name: l.Name, Value: l.Value})
			}
			w.scrapes[s] = append(w.scrapes[s], ts)
		}
	}
}

// pipeline is a guard before a storage, on a clock that moves by hand.
type pipeline struct {
	*testing.T
	guard   *guard.Guard
	storage *promtest.Storage
	now     time.Time
	// pace is how much time passes for the guard between scrapes. It is short in a backlog.
	pace time.Duration
}

func newPipeline(t *testing.T, rules *policy.Rules) *pipeline {
	p := &pipeline{T: t, storage: &promtest.Storage{}, now: start, pace: interval}
	var err error
	p.guard, err = guard.Open(guard.Options{
		Window: 20 * time.Minute, MemoryLimit: 1 << 30, Storage: p.storage, Rules: rules, TeamLabel: "namespace", Now: func() time.Time { return p.now },
	})
	p.check(err)
	return p
}

func (p *pipeline) check(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p *pipeline) close() { p.check(p.guard.Close(context.Background())) }

func (p *pipeline) write(request *prompb.WriteRequest) {
	body, err := request.Marshal()
	p.check(err)
	req, err := remotewrite.NewDecoder(remotewrite.Options{Hasher: p.guard.Hasher()}).Decode(snappy.Encode(nil, body), remotewrite.Format{Version: remotewrite.V1})
	p.check(err)
	defer req.Release()
	if answer := p.guard.Write(context.Background(), req, upstream.Sender{}); !answer.OK() {
		p.Fatalf("%d %s", answer.Status, answer.Body)
	}
}

func (p *pipeline) scrape(all []prompb.TimeSeries) {
	p.write(&prompb.WriteRequest{Timeseries: all})
	p.now = p.now.Add(interval)
	p.guard.Advance(p.pace)
}

func parseRules(t *testing.T, text string) *policy.Rules {
	t.Helper()
	rules, err := policy.Parse(policy.File{Name: "rules.yaml", Content: []byte(text)})
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return rules
}
