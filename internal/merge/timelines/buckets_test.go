package timelines

import (
	"slices"
	"testing"
	"time"

	"github.com/prometheus/prometheus/model/histogram"
)

func TestANativeHistogramRegainsItsBucketsWhenOtherSourcesLeave(t *testing.T) {
	custom := func(n float64, bounds ...float64) *histogram.FloatHistogram {
		return &histogram.FloatHistogram{
			Schema: histogram.CustomBucketsSchema, CustomValues: bounds, Count: 10 * n, Sum: 100 * n,
			PositiveSpans: []histogram.Span{{Length: 4}}, PositiveBuckets: []float64{n, 3 * n, 5 * n, n},
		}
	}
	exponential := func(n float64, schema, bucket int32) *histogram.FloatHistogram {
		return &histogram.FloatHistogram{Schema: schema, Count: n, Sum: 17 * n, PositiveSpans: []histogram.Span{{Offset: bucket, Length: 1}}, PositiveBuckets: []float64{n}}
	}
	const median = "histogram_quantile(0.5, sum(rate(latency[2m])))"
	bounds, schemas := newCompared(t, dropUser), newCompared(t, dropUser)
	for i := 1.0; i < 80; i++ {
		if i < 24 {
			bounds.writeNative("old", custom(i, 1, 10, 100))
			schemas.writeNative("old", exponential(i, -2, 2))
		}
		for _, user := range []string{"a", "b"} {
			bounds.writeNative(user, custom(i, 1, 20, 50))
			schemas.writeNative(user, exponential(i, 3, 33))
		}
		bounds.wait(interval)
		schemas.wait(interval)
	}
	schemas.wantSame(median, 15*time.Minute, 1e-9)
	// Remote write 1.0 has no custom bounds, so they are sent as classic buckets.
	want := bounds.direct.Value(t, median, bounds.now)
	bounds.wantBetween("histogram_quantile(0.5, rate(latency_bucket[2m]))", 15*time.Minute, want, want)
}

func TestABoundGoesOnWhenItsOldSpellingEnds(t *testing.T) {
	for _, endsFirst := range []bool{true, false} {
		r := newRig(t, dropUser)
		r.scrapes(0, 50, func(i float64) []point {
			before, after, other := r.histogram("a", i, "5", "50", "100"), r.histogram("a", i, "5.0", "50.0", "100.0"), r.histogram("b", i, "5", "50", "100")
			if i < 30 {
				return append(other, before...)
			}
			var ends []point
			for n := 0; i == 30 && n < 3; n++ {
				before[n].Value = stale
				ends = append(ends, before[n])
			}
			if endsFirst {
				return slices.Concat(other, ends, after)
			}
			return slices.Concat(other, after, ends)
		})
		r.wantBetween("histogram_quantile(0.5, rate(work_bucket[1m]))", time.Minute, 62.5, 62.5)
	}
}

// ranges makes a scrape of a vmrange histogram. An empty range is left out, and the slow one is last.
func (r *rig) ranges(user string, fast, slow float64) []point {
	points := []point{r.at(fast, `work_bucket{vmrange="1...2",user=%q}`, user), r.at(fast+slow, `work_count{user=%q}`, user), r.at(fast, `work_sum{user=%q}`, user)}
	if slow > 0 {
		points = append(points, r.at(slow, `work_bucket{vmrange="8...9",user=%q}`, user))
	}
	return points
}

func TestANewRangeInALaterShardKeepsItsFirstObservations(t *testing.T) {
	c := newCompared(t, dropUser)
	for i := 0.0; i < 60; i++ {
		slow := 100 * min(max(i-29, 0), 2)
		a, b := c.truly(c.ranges("a", i, slow)), c.truly(c.ranges("b", i, slow))
		c.write(slices.Concat(a[:3], b[:3])...)
		c.wait(time.Second)
		c.write(slices.Concat(a[3:], b[3:])...)
		c.wait(interval - time.Second)
	}
	c.wantSameIncrease(`work_bucket{vmrange="8...9"}`, 0)
}

func TestTheRangesThatARestartEmptiesAreNotWaitedFor(t *testing.T) {
	c := newCompared(t, dropUser)
	c.scrapes(0, 30, func(i float64) []point { return append(c.ranges("a", 15*i, 1), c.ranges("b", 15*i, 1)...) })
	c.scrapes(30, 60, func(i float64) []point { return append(c.ranges("a", 15*(i-29), 0), c.ranges("b", 15*i, 1)...) })
	c.wantSame("sum(rate(work_count[1m]))", 2*time.Minute, 0.15)
}
