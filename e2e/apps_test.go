package e2e

import (
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/e2e/harness"
)

// shop is an app whose http_requests_total can explode by user_id. Its other
// metrics, named shop_*, are innocent. shop_requests_total is the true count of requests.
type shop struct {
	// regulars is how many users make a request before every scrape.
	regulars int
	// newcomers is how many further users make their only request before each scrape.
	newcomers atomic.Int64
}

func (s *shop) app(metrics promauto.Factory) func() {
	requests := metrics.NewCounterVec(prometheus.CounterOpts{Name: "http_requests_total"}, []string{"method", "user_id"})
	total := metrics.NewCounter(prometheus.CounterOpts{Name: "shop_requests_total"})
	stock := metrics.NewGaugeVec(prometheus.GaugeOpts{Name: "shop_stock"}, []string{"item"})
	latency := metrics.NewHistogram(prometheus.HistogramOpts{Name: "shop_latency_seconds", Buckets: prometheus.DefBuckets})
	request := func(user int) {
		requests.WithLabelValues([]string{"GET", "POST"}[user%2], userID(user)).Inc()
		total.Inc()
		latency.Observe(float64(user%64) / 32)
	}
	users := s.regulars
	return func() {
		for user := range s.regulars {
			request(user)
		}
		for range s.newcomers.Load() {
			request(users)
			users++
		}
		for item := range 20 {
			stock.WithLabelValues(strconv.Itoa(item)).Add(float64(item) / 7)
		}
	}
}

// downloadsPerScrape is how much all the counters of downloadsApp rise together.
const downloadsPerScrape = 30 * 10

// downloadsApp has counters so old that counting one's whole value would be a
// spike. The first has no user_id, so it coincides with the others once theirs is dropped.
func downloadsApp(metrics promauto.Factory) func() {
	downloads := metrics.NewCounterVec(prometheus.CounterOpts{Name: "downloads_total"}, []string{"user_id"})
	counters := []prometheus.Counter{downloads.WithLabelValues("")}
	for user := 1; user < 30; user++ {
		counters = append(counters, downloads.WithLabelValues(userID(user)))
	}
	for i, counter := range counters {
		counter.Add(1e6 * float64(1+i))
	}
	return func() {
		for _, counter := range counters {
			counter.Add(10)
		}
	}
}

func userID(n int) string { return fmt.Sprintf("customer-%05d", n) }

// perUser returns one sample for each user from first up to, but not including, end.
func perUser(at time.Time, value float64, metric string, first, end int) []prompb.TimeSeries {
	var points []prompb.TimeSeries
	for user := first; user < end; user++ {
		points = append(points, harness.Point(at, value, metric, "user_id", userID(user)))
	}
	return points
}

// scrapeClock gives the times of scrapes that a test writes by itself.
type scrapeClock struct{ last time.Time }

// next waits for the next scrape.
func (c *scrapeClock) next() time.Time {
	time.Sleep(time.Until(c.last.Add(250 * time.Millisecond)))
	c.last = time.Now()
	return c.last
}
