package nhcb

import (
	"testing"
	"time"

	"github.com/prometheus/prometheus/model/histogram"

	"github.com/cardguard/cardguard/series"
)

func observed(pod string) Series {
	h := &histogram.FloatHistogram{Schema: histogram.CustomBucketsSchema, CustomValues: []float64{1}}
	return Series{Labels: series.FromStrings("__name__", "wait", "pod", pod), Histograms: []series.Histogram{{Timestamp: 1, Value: h}}}
}

func isKnown(c *Converter, pod string) bool {
	return c.Convert("", Series{Labels: observed(pod).Labels, Samples: []series.Sample{{Timestamp: 2, Value: stale}}}) != nil
}

func TestOnlyBoundsInUseAreRemembered(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	c := NewConverter(func() time.Time { return now })
	c.Convert("", observed("silent"))
	for range 30 {
		now = now.Add(time.Minute)
		c.Convert("", observed("flowing"))
	}
	if isKnown(c, "silent") || !isKnown(c, "flowing") {
		t.Error("after 30 minutes, just the flowing series should be known")
	}
	for range 30 {
		now = now.Add(time.Minute)
		isKnown(c, "other")
	}
	if c.InUse() {
		t.Error("it is still in use after 30 minutes without a histogram")
	}
}

func TestAFloodOfSeriesIsBounded(t *testing.T) {
	c := NewConverter(time.Now)
	const most = 2 * generationBytes / entryBytes
	for key := range uint64(most + 1000) {
		c.set(key, layout{bounds: []float64{1}})
	}
	c.Convert("", observed("last"))
	if n := len(c.current.layouts) + len(c.previous.layouts); n > most || !isKnown(c, "last") {
		t.Errorf("%d series are remembered", n)
	}
}
