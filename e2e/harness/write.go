package harness

import (
	"net/http"
	"testing"
	"time"

	"github.com/golang/snappy"
	"github.com/prometheus/prometheus/prompb"
)

// Point returns one sample of a metric with labels (name, value, name, value…), sorted by name.
func Point(at time.Time, value float64, metric string, labels ...string) prompb.TimeSeries {
	series := prompb.TimeSeries{
		Labels:  []prompb.Label{{Name: "__name__", Value: metric}},
		Samples: []prompb.Sample{{Timestamp: at.UnixMilli(), Value: value}},
	}
	for i := 0; i < len(labels); i += 2 {
		series.Labels = append(series.Labels, prompb.Label{Name: labels[i], Value: labels[i+1]})
	}
	return series
}

// TenantHeader returns the header that names a tenant.
func TenantHeader(tenant string) http.Header {
	header := http.Header{}
	header.Set("X-Scope-OrgID", tenant)
	return header
}

// TryWrite sends a remote write 1.0 request, for traffic that no scraper would make.
func TryWrite(url string, header http.Header, series ...prompb.TimeSeries) (Answer, error) {
	body, err := (&prompb.WriteRequest{Timeseries: series}).Marshal()
	if err != nil {
		return Answer{}, err
	}
	if header = header.Clone(); header == nil {
		header = http.Header{}
	}
	header.Set("Content-Type", "application/x-protobuf")
	header.Set("Content-Encoding", "snappy")
	return Do(http.MethodPost, url, header, snappy.Encode(nil, body))
}

// Write is TryWrite for a request that must succeed.
func Write(t testing.TB, url string, header http.Header, series ...prompb.TimeSeries) {
	t.Helper()
	answer, err := TryWrite(url, header, series...)
	Check(t, err)
	if answer.Status/100 != 2 {
		t.Fatalf("a write got status %d: %s", answer.Status, answer.Body)
	}
}
