package timelines

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/prometheus/model/histogram"
)

func TestARenewedTokenCostsNoRise(t *testing.T) {
	for _, renewal := range []int{300, 302, 307, 313} {
		for _, targets := range []int{3, 15} {
			r := newRig(t, "rewrites: [{name: a, drop_labels: [instance]}]")
			for second := range 600 {
				r.from = token(fmt.Sprint(second >= renewal))
				if target := second % 15; second%(15/targets) == 0 {
					r.write(r.at(1e6+float64(second), `hits_total{job="j",instance="%d"}`, target), r.at(5, `sessions{job="j",instance="%d"}`, target))
				}
				r.wait(time.Second)
			}
			all := float64(targets)
			r.wantBetween("sum(rate(hits_total[2m]))", 3*time.Minute, 0.9*all, 1.1*all)
			r.wantBetween("sum(sessions)", 2*time.Minute, 5*all, 5*all)
			r.wait(time.Minute)
			r.wantIncrease("hits_total", 585*all, 585*all)
			r.wantNoRefusals()
		}
	}
}

func TestAHistogramGoesOnThoughItsTokenIsRenewedWithinAScrape(t *testing.T) {
	for split := range 11 {
		r := newRig(t, dropUser)
		for i := range 30 {
			points := slices.Concat(r.histogram("a", float64(i), "5", "50", "100"), r.histogram("b", float64(i), "5", "50", "100"))
			for n, p := range points {
				r.from = token(fmt.Sprint(i > 15 || i == 15 && n >= split))
				r.write(p)
			}
			r.wait(interval)
		}
		r.wantNoRefusals()
		r.wantIncrease("work_count", 580, 580)
		r.wantBetween("histogram_quantile(0.5, rate(work_bucket[1m]))", time.Minute, 62.5, 62.5)
	}
}

func TestANativeHistogramGoesOnUnderARenewedToken(t *testing.T) {
	c := newCompared(t, dropUser)
	for i := 1.0; i < 40; i++ {
		c.from = token(fmt.Sprint(i > 20))
		for _, user := range []string{"a", "b"} {
			c.writeNative(user, &histogram.FloatHistogram{Count: 100 + i, Sum: 17 * i, PositiveSpans: []histogram.Span{{Offset: 5, Length: 1}}, PositiveBuckets: []float64{100 + i}})
		}
		c.wait(interval)
	}
	c.wantSame("histogram_count(sum(rate(latency[1m])))", 2*time.Minute, 1e-9)
}
