package timelines

import (
	"math"
	"testing"
	"time"

	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/model/labels"

	"github.com/cardguard/cardguard/internal/promtest"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// compared is a rig with a second storage, which gets the sources themselves.
type compared struct {
	*rig
	direct promtest.Storage
}

func newCompared(t *testing.T, rules string) *compared { return &compared{rig: newRig(t, rules)} }

func (c *compared) storeDirectly(ls series.Labels, s promtest.Sample) {
	var b labels.ScratchBuilder
	for _, l := range ls {
		b.Add(l.Name, l.Value)
	}
	c.check(c.direct.Append(promtest.Series{Labels: b.Labels(), Samples: []promtest.Sample{s}}))
}

// truly gives points to the second storage alone, and returns them for the guard.
func (c *compared) truly(points []point) []point {
	for _, p := range points {
		c.storeDirectly(p.labels, promtest.Sample{Timestamp: p.Timestamp, Value: p.Value})
	}
	return points
}

func (c *compared) scrapes(first, end float64, each func(i float64) []point) {
	c.Helper()
	c.rig.scrapes(first, end, func(i float64) []point { return c.truly(each(i)) })
}

func (c *compared) writeNative(user string, h *histogram.FloatHistogram) {
	var b remotewrite.Builder
	ls := series.FromStrings(series.NameLabel, "latency", "user", user)
	b.Add(ls, nil, []series.Histogram{{Timestamp: c.now.UnixMilli(), Value: h}}, nil)
	c.listener.Post(c, b.Encode(remotewrite.V2).Snappy, remotewrite.V2, c.from)
	c.storeDirectly(ls, promtest.Sample{Timestamp: c.now.UnixMilli(), Value: h.Sum, Histogram: h})
}

// wantSame compares the storages' answers, from then until the last merged samples are due.
func (c *compared) wantSame(query string, from time.Duration, tolerance float64) {
	c.Helper()
	const step = 5 * time.Second
	start, end := epoch.Add(from), c.now.Add(-3*interval)
	want := c.direct.Values(c, query, start, end, step)
	for i, got := range c.stored.Values(c, query, start, end, step) {
		if !(math.Abs(got-want[i]) <= tolerance*want[i]) {
			c.Fatalf("at %v %s is %v, and %v without the guard", from+time.Duration(i)*step, query, got, want[i])
		}
	}
}

func (c *compared) wantSameIncrease(selector string, slack float64) {
	c.Helper()
	want := increaseOf(c, &c.direct, selector)
	c.wantIncrease(selector, want-slack, want+slack)
}
