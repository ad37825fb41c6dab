package harness

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"text/template"
	"time"

	"github.com/golang/snappy"
	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/prompb"
)

// DefaultScrapeInterval is also the timeout of a scrape, so a shorter one would fail on a busy machine.
const DefaultScrapeInterval = 500 * time.Millisecond

// Job is one scrape job.
type Job struct {
	Name string
	// Targets are host:port addresses.
	Targets []string
}

// RemoteWrite is one destination of a sender.
type RemoteWrite struct {
	URL string
	// V2 picks remote write 2.0.
	V2 bool
	// Exemplars sends exemplars too.
	Exemplars bool
	Tenant    string
}

// SenderOptions says what a Prometheus scrapes and where it writes.
type SenderOptions struct {
	ScrapeInterval time.Duration
	ExternalLabels map[string]string
	Jobs           []Job
	Writes         []RemoteWrite
}

// Several shards and small batches spread a scrape over requests, as a large fleet does.
var senderConfig = template.Must(template.New("").Parse(`
global:
  scrape_interval: {{.ScrapeInterval.Milliseconds}}ms
  scrape_native_histograms: true
  external_labels: { {{range $name, $value := .ExternalLabels}}{{$name}}: "{{$value}}", {{end}} }
scrape_configs:
{{- range .Jobs}}
  - job_name: {{.Name}}
    always_scrape_classic_histograms: true
    static_configs: [{targets: [{{range .Targets}}"{{.}}", {{end}}]}]
{{- end}}
remote_write:
{{- range .Writes}}
  - url: {{.URL}}
    protobuf_message: {{if .V2}}io.prometheus.write.v2.Request{{else}}prometheus.WriteRequest{{end}}
    send_native_histograms: true
    send_exemplars: {{.Exemplars}}
    headers: { {{with .Tenant}}X-Scope-OrgID: "{{.}}"{{end}} }
    metadata_config: {send_interval: 1s}
    queue_config:
      min_shards: 3
      max_shards: 3
      max_samples_per_send: 500
      batch_send_deadline: 100ms
      max_backoff: 200ms
{{- end}}
`))

// Prometheus is a running Prometheus: a sender, which also keeps all that it
// scrapes, or a storage.
type Prometheus struct {
	*Process
	URL, WriteURL string
}

// StartSender starts a Prometheus that scrapes and writes.
func StartSender(t testing.TB, options SenderOptions) *Prometheus {
	t.Helper()
	if options.ScrapeInterval == 0 {
		options.ScrapeInterval = DefaultScrapeInterval
	}
	var config strings.Builder
	Check(t, senderConfig.Execute(&config, options))
	return StartPrometheus(t, config.String(), "--enable-feature=metadata-wal-records")
}

// StartStorage starts a Prometheus that receives remote writes. It refuses samples out of order.
func StartStorage(t testing.TB) *Prometheus {
	t.Helper()
	return StartPrometheus(t, "{}", "--web.enable-remote-write-receiver")
}

// StartPrometheus starts a Prometheus with the given configuration.
func StartPrometheus(t testing.TB, config string, flags ...string) *Prometheus {
	t.Helper()
	address := FreeAddress(t)
	p := &Prometheus{URL: "http://" + address, WriteURL: "http://" + address + "/api/v1/write"}
	p.Process = Run(t, Answers(p.URL+"/-/ready"), Tool(t, "prometheus"), append([]string{
		"--config.file=" + WriteFile(t, "prometheus.yaml", config),
		"--web.listen-address=" + address,
		"--scrape.discovery-reload-interval=10ms",
		"--enable-feature=exemplar-storage",
	}, flags...)...)
	return p
}

// OwnMetric is like Guard.OwnMetric.
func (p *Prometheus) OwnMetric(name string, labels ...string) float64 {
	p.t.Helper()
	return sumOfMetric(p.t, p.URL+"/metrics", name, labels)
}

// Query evaluates PromQL that yields a vector, at the present time.
func (p *Prometheus) Query(query string) model.Vector {
	p.t.Helper()
	return p.QueryAt(query, time.Now())
}

// QueryAt evaluates PromQL that yields a vector.
func (p *Prometheus) QueryAt(query string, at time.Time) model.Vector {
	p.t.Helper()
	values := url.Values{"query": {query}, "time": {at.Format(time.RFC3339Nano)}}
	return GetData[struct{ Result model.Vector }](p.t, p.URL+"/api/v1/query?"+values.Encode(), nil).Result
}

// Value evaluates PromQL that yields at most one number. No number reads as 0.
func (p *Prometheus) Value(query string, at time.Time) float64 {
	p.t.Helper()
	vector := p.QueryAt(query, at)
	if len(vector) > 1 {
		p.t.Fatalf("%s yields %d series, want one", query, len(vector))
	}
	if len(vector) == 0 {
		return 0
	}
	return float64(vector[0].Value)
}

// Exemplar is a stored exemplar.
type Exemplar struct {
	Labels    model.LabelSet
	Value     model.SampleValue
	Timestamp model.Time
}

// Exemplars returns the exemplars of the series that match, by series.
func (p *Prometheus) Exemplars(selector string) map[string][]Exemplar {
	p.t.Helper()
	exemplars := map[string][]Exemplar{}
	for _, series := range GetData[[]struct {
		SeriesLabels model.Metric
		Exemplars    []Exemplar
	}](p.t, p.URL+"/api/v1/query_exemplars?query="+url.QueryEscape(selector), nil) {
		exemplars[series.SeriesLabels.String()] = series.Exemplars
	}
	return exemplars
}

// Read implements Storage. It uses remote read, since PromQL hides stale markers.
func (p *Prometheus) Read(selector string) Stored {
	p.t.Helper()
	query := &prompb.Query{EndTimestampMs: time.Now().Add(time.Hour).UnixMilli()}
	for _, m := range parseSelector(p.t, selector) {
		query.Matchers = append(query.Matchers,
			&prompb.LabelMatcher{Type: prompb.LabelMatcher_Type(m.Type), Name: m.Name, Value: m.Value})
	}
	request, err := (&prompb.ReadRequest{Queries: []*prompb.Query{query}}).Marshal()
	Check(p.t, err)
	compressed, err := fetch(http.MethodPost, p.URL+"/api/v1/read", nil, snappy.Encode(nil, request))
	Check(p.t, err)
	body, err := snappy.Decode(nil, compressed)
	Check(p.t, err)
	var response prompb.ReadResponse
	Check(p.t, response.Unmarshal(body))

	stored := Stored{}
	var scratch labels.ScratchBuilder
	for _, series := range response.Results[0].Timeseries {
		var samples []Sample
		for _, s := range series.Samples {
			samples = append(samples, Sample{Timestamp: s.Timestamp, Value: s.Value})
		}
		for _, h := range series.Histograms {
			samples = append(samples, Sample{Timestamp: h.Timestamp, Value: h.Sum, Histogram: h.ToFloatHistogram()})
		}
		stored.add(series.ToLabels(&scratch, nil), samples)
	}
	return stored
}
