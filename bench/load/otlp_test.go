package load

import (
	"bytes"
	"compress/gzip"
	"io"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/prometheus/model/labels"
	"go.opentelemetry.io/collector/pdata/pmetric"
)

func TestOTLPHasTheSameSamplesAsRemoteWrite(t *testing.T) {
	f, start := smallFleet(), time.Unix(1_800_000_000, 0)
	want, _ := decoded(t, Live(f, Shape{}, start, time.Second), 0)
	got := map[string][]int64{}
	for sender := range Senders {
		for r := range Live(f, Shape{OTLP: true, Batch: 100}, start, time.Second)(0, sender) {
			unzipped, err := gzip.NewReader(bytes.NewReader(r.Body))
			if err != nil {
				t.Fatal(err)
			}
			plain, _ := io.ReadAll(unzipped)
			export, err := new(pmetric.ProtoUnmarshaler).UnmarshalMetrics(plain)
			if err != nil || export.DataPointCount() != r.Samples {
				t.Fatalf("%v, for a request of %d samples", err, r.Samples)
			}
			for _, resource := range export.ResourceMetrics().All() {
				target := resource.Resource().Attributes().AsRaw()
				for _, m := range resource.ScopeMetrics().At(0).Metrics().All() {
					for _, p := range m.Sum().DataPoints().All() {
						ls := map[string]string{"__name__": m.Name(), "job": target["service.name"].(string), "instance": target["service.instance.id"].(string)}
						for key, value := range p.Attributes().All() {
							ls[key] = value.Str()
						}
						key := labels.FromMap(ls).String()
						got[key] = append(got[key], p.Timestamp().AsTime().UnixMilli())
					}
				}
			}
		}
	}
	if !maps.EqualFunc(got, want, slices.Equal) {
		t.Errorf("the %d series differ from the %d of remote write", len(got), len(want))
	}
}
