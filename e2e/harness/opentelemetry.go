package harness

import (
	"fmt"
	"net"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/metric"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/resource"
)

// OTLPURL is where the guard takes OTLP, at the path that exporters use by default.
func (g *Guard) OTLPURL() string { return "http://" + g.WriteAddress + "/v1/metrics" }

// OTLPURL is where a Prometheus with --web.enable-otlp-receiver takes OTLP.
func (p *Prometheus) OTLPURL() string { return p.URL + "/api/v1/otlp/v1/metrics" }

// StartCollector starts an OpenTelemetry Collector that sends all that it receives to two
// URLs, with the named exporter. The settings are YAML, in which %q stands for the URL.
// It returns where the collector takes OTLP.
func StartCollector(t testing.TB, exporter, settings, firstURL, secondURL string) (otlpURL string) {
	t.Helper()
	address := FreeAddress(t)
	config := fmt.Sprintf(`
receivers:
  otlp: {protocols: {http: {endpoint: %[1]q}}}
exporters:
  %[2]s/first: %[3]s
  %[2]s/second: %[4]s
service:
  pipelines:
    metrics: {receivers: [otlp], exporters: [%[2]s/first, %[2]s/second]}
`, address, exporter, fmt.Sprintf(settings, firstURL), fmt.Sprintf(settings, secondURL))
	listens := func() error {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	Run(t, listens, Tool(t, "otelcol"), "--config="+WriteFile(t, "collector.yaml", config))
	return "http://" + address + "/v1/metrics"
}

// Service is a program on the OpenTelemetry SDK, which exports when it is told to.
type Service struct {
	metric.Meter
	t         testing.TB
	reader    *sdk.ManualReader
	exporters []*otlpmetrichttp.Exporter
}

// StartService starts one that exports to each of the URLs, in gzip. Its
// histograms whose names end in ".exponential" have exponential buckets.
func StartService(t testing.TB, name string, temporality sdk.TemporalitySelector, urls ...string) *Service {
	t.Helper()
	s := &Service{t: t, reader: sdk.NewManualReader(sdk.WithTemporalitySelector(temporality))}
	s.Meter = sdk.NewMeterProvider(
		sdk.WithReader(s.reader),
		sdk.WithCardinalityLimit(0),
		sdk.WithResource(resource.NewSchemaless(attribute.String("service.name", name), attribute.String("service.instance.id", "one"),
			attribute.String("k8s.namespace.name", "store"), attribute.StringSlice("process.command_args", []string{"shop", "-v"}))),
		sdk.WithView(sdk.NewView(sdk.Instrument{Name: "*.exponential"},
			sdk.Stream{Aggregation: sdk.AggregationBase2ExponentialHistogram{MaxSize: 160, MaxScale: 20}})),
	).Meter("shop")
	for _, url := range urls {
		exporter, err := otlpmetrichttp.New(t.Context(), otlpmetrichttp.WithEndpointURL(url),
			otlpmetrichttp.WithCompression(otlpmetrichttp.GzipCompression), otlpmetrichttp.WithTimeout(patience))
		Check(t, err)
		s.exporters = append(s.exporters, exporter)
	}
	return s
}

// Export collects once, and sends that to each URL in turn. A partial success fails the test.
func (s *Service) Export() {
	s.t.Helper()
	var collected metricdata.ResourceMetrics
	Check(s.t, s.reader.Collect(s.t.Context(), &collected))
	for _, exporter := range s.exporters {
		Check(s.t, exporter.Export(s.t.Context(), &collected))
	}
}
