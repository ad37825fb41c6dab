package harness

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"net/url"
	"strings"
	"testing"

	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/model/value"
)

// VictoriaMetrics is a running single-node VictoriaMetrics.
type VictoriaMetrics struct {
	*Process
	URL, WriteURL string
}

// StartVictoriaMetrics starts a storage that speaks only remote write 1.0.
func StartVictoriaMetrics(t testing.TB) *VictoriaMetrics {
	t.Helper()
	address := FreeAddress(t)
	v := &VictoriaMetrics{URL: "http://" + address, WriteURL: "http://" + address + "/api/v1/write"}
	v.Process = Run(t, Answers(v.URL+"/health"), Tool(t, "victoria-metrics"),
		"-httpListenAddr="+address, "-memory.allowedBytes=256MiB", "-loggerLevel=WARN")
	return v
}

// Read implements Storage. VictoriaMetrics holds a native histogram as float series.
func (v *VictoriaMetrics) Read(selector string) Stored {
	v.t.Helper()
	Get(v.t, v.URL+"/internal/force_flush", nil)
	lines := json.NewDecoder(bytes.NewReader(Get(v.t, v.URL+"/api/v1/export?match[]="+url.QueryEscape(selector), nil)))
	stored := Stored{}
	for lines.More() {
		var line struct {
			Metric     map[string]string
			Values     []*float64 // null is a stale marker
			Timestamps []int64
		}
		Check(v.t, lines.Decode(&line))
		samples := make([]Sample, len(line.Values))
		for i, number := range line.Values {
			samples[i] = Sample{Timestamp: line.Timestamps[i], Value: math.Float64frombits(value.StaleNaN)}
			if number != nil {
				samples[i].Value = *number
			}
		}
		stored.add(labels.FromMap(line.Metric), samples)
	}
	return stored
}

// StartVMAgent starts a vmagent that scrapes one job and writes all of it to each URL.
func StartVMAgent(t testing.TB, job Job, writeURLs ...string) *Process {
	t.Helper()
	config := fmt.Sprintf("scrape_configs: [{job_name: %s, scrape_interval: %v, static_configs: [{targets: ['%s']}]}]",
		job.Name, DefaultScrapeInterval, strings.Join(job.Targets, "', '"))
	address := FreeAddress(t)
	args := []string{
		"-httpListenAddr=" + address,
		"-promscrape.config=" + WriteFile(t, "scrape.yaml", config),
		"-memory.allowedBytes=256MiB",
		"-remoteWrite.flushInterval=100ms",
		// With more queues, samples overtake each other, which Prometheus refuses.
		"-remoteWrite.queues=1",
	}
	for _, writeURL := range writeURLs {
		args = append(args, "-remoteWrite.url="+writeURL)
	}
	return Run(t, Answers("http://"+address+"/health"), Tool(t, "vmagent"), args...)
}
