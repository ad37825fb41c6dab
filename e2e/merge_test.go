package e2e

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/prometheus/model/value"
	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/e2e/harness"
)

// forum is an app with every type of metric that can be merged.
type forum struct {
	open    atomic.Bool // new users sign up
	signups atomic.Int64
}

// app has sessions for the given number of users.
func (f *forum) app(online int) harness.App {
	return func(metrics promauto.Factory) func() {
		perUser := []string{"user_id"}
		posts := metrics.NewCounterVec(prometheus.CounterOpts{Name: "forum_posts_total"}, perUser)
		sessions := metrics.NewGaugeVec(prometheus.GaugeOpts{Name: "forum_session_bytes"}, perUser)
		latency := metrics.NewHistogramVec(prometheus.HistogramOpts{
			Name: "forum_latency_seconds", Buckets: prometheus.DefBuckets, NativeHistogramBucketFactor: 1.1,
		}, perUser)
		views := metrics.NewCounterVec(prometheus.CounterOpts{Name: "views_total"}, []string{"path"})
		signups := metrics.NewCounterVec(prometheus.CounterOpts{Name: "signups_total"}, perUser)
		signups.WithLabelValues("admin")
		return func() {
			for user := range 20 {
				posts.WithLabelValues(userID(user)).Add(float64(1 + user))
				views.WithLabelValues("/topics/" + strconv.Itoa(user)).Add(float64(1 + user))
				for i := range 1 + user%5 {
					latency.WithLabelValues(userID(user)).Observe(0.013 * float64((1+user)*(1+i)))
				}
			}
			for user := range online {
				sessions.WithLabelValues(userID(user)).Set(float64(1000 + 50*user))
			}
			if f.open.Load() {
				signups.WithLabelValues(userID(int(f.signups.Add(1)))).Inc()
			}
		}
	}
}

func TestMergedQueriesAgreeWithDirectOnes(t *testing.T) {
	t.Parallel()
	direct, merged := harness.StartStorage(t), harness.StartStorage(t)
	upstream := harness.StartProxy(t, merged.WriteURL)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: upstream.WriteURL, Window: 12 * time.Second, Rules: `
rewrites:
  - {name: no-user-id, match: '{__name__=~"forum_.*"}', drop_labels: [user_id]}
  - {name: across-targets, match: signups_total, drop_labels: [user_id, instance]}
limits:
  - {name: paths, match: views_total, labels: [path], max_values: 5, overflow: fold}
`})
	steady, restarted := harness.StartTarget(t, nil), harness.StartTarget(t, nil)
	sender := harness.StartSender(t, harness.SenderOptions{
		Jobs:   []harness.Job{harness.JobOf("forum", steady, restarted)},
		Writes: []harness.RemoteWrite{{URL: direct.WriteURL}, {URL: guard.WriteURL}},
	})
	var forum forum
	launch(t, forum.app(20), []*harness.Target{steady, restarted}, direct, merged)
	steady.AwaitScrapes(10) // over a quarter window, after which a new source is surely new

	from := time.Now()
	forum.open.Store(true)
	moments := map[string]time.Time{}
	pass := func(moment string) {
		steady.AwaitScrapes(8)
		moments[moment] = time.Now()
		steady.AwaitScrapes(4)
	}
	pass("before the restart")
	restarted.Run(nil)
	restarted.AwaitScrapes(2)
	restarted.Run(forum.app(10))
	pass("after the restart")
	upstream.Set(harness.Fail)
	pass("during the outage")
	upstream.Set(harness.Healthy)
	pass("after the outage")
	forum.open.Store(false)
	steady.AwaitScrapes(4)
	to := time.Now()
	for _, storage := range []harness.Storage{direct, merged} {
		awaitNewer(t, storage, `{job="forum"}`, to)
	}

	for _, query := range []string{
		`sum(rate(forum_posts_total[run]))`,
		`sum(rate(views_total[run]))`,
		`sum(rate(forum_latency_seconds_count[run]))`,
		`sum(rate(forum_latency_seconds_sum[run]))`,
		`histogram_quantile(0.5, sum by (le) (rate(forum_latency_seconds_bucket[run])))`,
		`histogram_quantile(0.9, sum by (le) (rate(forum_latency_seconds_bucket[run])))`,
		`histogram_count(sum(rate(forum_latency_seconds[run])))`,
		`histogram_sum(sum(rate(forum_latency_seconds[run])))`,
		`histogram_quantile(0.5, sum(rate(forum_latency_seconds[run])))`,
		`histogram_quantile(0.9, sum(rate(forum_latency_seconds[run])))`,
	} {
		query = strings.ReplaceAll(query, "[run]", rangeOf(from, to))
		expect(t, near(query, merged.Value(query, to), direct.Value(query, to), 0.01))
	}
	for moment, at := range moments {
		const query = `sum(forum_session_bytes)`
		at = lastGoodMoment(direct, at)
		expect(t, near(query+" "+moment, merged.Value(query, at), direct.Value(query, at), 0.01))
	}
	// PromQL misses the first value of a series, so here the direct storage is no measure.
	expect(t, near("signups", totalRise(merged.Read("signups_total")), float64(forum.signups.Load()), 0.01))

	expect(t, equal("series with a user_id", len(merged.Read(`{user_id!=""}`)), 0))
	expect(t, equal("merged counters", len(merged.Read("forum_posts_total")), 2))
	expect(t, equal("folded series", len(merged.Read(`views_total{path="__overflow__"}`)), 2))
	expect(t, equal("series with room", len(merged.Read(`views_total{path!="__overflow__"}`)), 2*5))
	expectNoneRefused(t, upstream)
	expectNoneFailed(t, sender)
}

// lastGoodMoment steps back from at until no scrape has failed for a second on
// either side. A busy machine can fail one, and gauges then end and return.
func lastGoodMoment(storage *harness.Prometheus, at time.Time) time.Time {
	for storage.Value("count(min_over_time(up[2s]) == 0)", at.Add(time.Second)) > 0 {
		at = at.Add(-harness.DefaultScrapeInterval)
	}
	return at
}

func TestGaugesAddUpAndALoneSeriesPassesUntouched(t *testing.T) {
	t.Parallel()
	storage := harness.StartStorage(t)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: storage.WriteURL, Window: 20 * time.Second, Rules: `
rewrites:
  - {name: no-pod, drop_labels: [pod]}
`})
	var clock scrapeClock
	queues := func(a, b, c float64) []prompb.TimeSeries {
		at := clock.next()
		return []prompb.TimeSeries{
			harness.Point(at, a, "queue_length", "pod", "a"),
			harness.Point(at, b, "queue_length", "pod", "b"),
			harness.Point(at, c, "queue_length", "pod", "c"),
		}
	}
	harness.Eventually(t, "the gauges are merged", func() error {
		harness.Write(t, guard.WriteURL, nil, queues(3, 6, 9)...)
		return equal("queue_length", storage.Value("queue_length", time.Now()), 18)
	})
	stale := math.Float64frombits(value.StaleNaN)
	harness.Write(t, guard.WriteURL, nil, queues(stale, stale, stale)...)
	harness.Eventually(t, "the merged gauge ends with its sources", func() error {
		return equal("series", len(storage.Query("queue_length")), 0)
	})

	const lone = `{__name__="temperature"}`
	var want []harness.Sample
	for _, reading := range []float64{math.Pi, -1e300, math.SmallestNonzeroFloat64, math.Inf(1), math.Float64frombits(0x7ff8000000000abc), stale} {
		at := clock.next()
		harness.Write(t, guard.WriteURL, nil, harness.Point(at, reading, "temperature", "pod", "a"))
		want = append(want, harness.Sample{Timestamp: at.UnixMilli(), Value: reading})
		// No waiting: the answer means that it is stored.
		harness.Check(t, storage.Read(lone).Diff(harness.Stored{lone: {Samples: want}}))
	}
}

func TestDryRunPredictsTheSaving(t *testing.T) {
	t.Parallel()
	const rules = `
rewrites:
  - {name: dropped, match: dropped, drop: true, dry_run: DRY}
  - {name: merged, match: merged, drop_labels: [user_id], dry_run: DRY}
limits:
  - {name: limited, match: limited, max_series: 400, dry_run: DRY}
  - {name: folded, match: folded, labels: [user_id], max_values: 300, overflow: fold, dry_run: DRY}
`
	names := []string{"dropped", "merged", "limited", "folded"}
	const users, scrapes = 1500, 30
	start := func(dryRun string) (*harness.Guard, *harness.Prometheus) {
		storage := harness.StartStorage(t)
		return harness.StartGuard(t, harness.GuardOptions{
			Upstream: storage.WriteURL, Window: time.Minute, Rules: strings.ReplaceAll(rules, "DRY", dryRun),
		}), storage
	}
	dry, dryStorage := start("true")
	live, liveStorage := start("false")
	var clock scrapeClock
	for range scrapes {
		at := clock.next()
		for _, name := range names {
			for _, guard := range []*harness.Guard{dry, live} {
				harness.Write(t, guard.WriteURL, nil, perUser(at, 1, name, 0, users)...)
			}
		}
	}

	always := func(harness.Sample) bool { return true }
	for _, name := range names {
		expect(t, equal("samples of "+name+" after a dry run", dryStorage.Read(name).Count(always), users*scrapes))
		kept := liveStorage.Read(name)
		savedSeries, savedSamples := users-len(kept), uint64(users*scrapes-kept.Count(always))
		harness.Eventually(t, fmt.Sprintf("both reports of %q match what the storage was spared", name), func() error {
			predicted, reported := ruleNamed(t, dry.Report(), name), ruleNamed(t, live.Report(), name)
			return errors.Join(
				equal("dry_run", predicted.DryRun && !reported.DryRun, true),
				near("predicted series", predicted.SeriesSaved, savedSeries, 0.05),
				near("predicted samples", predicted.DroppedSamples+predicted.MergedSamples, savedSamples, 0.05),
				near("reported series", reported.SeriesSaved, savedSeries, 0.05),
				near("reported samples", reported.DroppedSamples+reported.MergedSamples, savedSamples, 0.05),
			)
		})
	}
}

func TestSeriesThatPrometheusRefusesCostTheOthersNoSample(t *testing.T) {
	t.Parallel()
	const queues, scrapes = 2000, 6
	storage := harness.StartStorage(t)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: storage.WriteURL, Rules: `
rewrites: [{name: no-pod, drop_labels: [pod]}]
merges: [{match: queue_length, as: sum}]
`})
	began := time.Now().Add(-scrapes * time.Second)
	var ahead []prompb.TimeSeries
	for queue := 0; queue < queues; queue += 50 {
		ahead = append(ahead, harness.Point(began.Add(5*time.Minute), 1, "queue_length", "queue", strconv.Itoa(queue)))
	}
	harness.Write(t, storage.WriteURL, nil, ahead...)
	for scrape := range scrapes {
		var points []prompb.TimeSeries
		for n := range 2 * queues {
			at := began.Add(time.Duration(scrape) * time.Second)
			points = append(points, harness.Point(at, 1, "queue_length", "pod", strconv.Itoa(n%2), "queue", strconv.Itoa(n/2)))
		}
		harness.Write(t, guard.WriteURL, nil, points...)
	}
	harness.Eventually(t, "the others have every sample", func() error {
		whole := fmt.Sprint("count(count_over_time(queue_length[1m]) == ", scrapes, ")")
		return equal(whole, storage.Value(whole, began.Add(scrapes*time.Second)), float64(queues-len(ahead)))
	})
}
