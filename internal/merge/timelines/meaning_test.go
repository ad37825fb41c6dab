package timelines

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/common/model"
)

// histogram has had n times one observation up to 5, four more up to 50, four up to 100 and one above: a median of 50.
func (r *rig) histogram(user string, n float64, bounds ...string) (points []point) {
	for i, share := range []float64{1, 4, 8, 10} {
		points = append(points, r.at(n*share, `work_bucket{le=%q,user=%q}`, append(bounds, "+Inf")[i], user))
	}
	return append(points, r.at(n*10, `work_count{user=%q}`, user), r.at(n*700, `work_sum{user=%q}`, user))
}

func TestBoundsAreNumbers(t *testing.T) {
	r := newRig(t, dropUser)
	r.scrapes(0, 20, func(i float64) []point {
		return append(r.histogram("prometheus", i, "5.0", "50.0", "100.0"), r.histogram("vmagent", i, "5", "50", "1e2")...)
	})
	r.wantBetween(`histogram_quantile(0.5, rate(work_bucket[1m]))`, time.Minute, 62.5, 62.5)
	r.wantBetween(`count(work_bucket)`, 0, 4, 4)
	r.wantIncrease(`work_bucket{le="5.0"}`, 38, 38)
	if got := r.report().ForwardedSeries; got != 6 {
		t.Errorf("%d series are reported as forwarded, want 6", got)
	}
}

func TestValuesThatFallAndRiseAreAGauge(t *testing.T) {
	for _, name := range []string{"jvm_thread_count", "pool_connections_total", "worker_queue_Sum"} {
		r := newRig(t, dropUser)
		r.scrapes(0, 9, func(i float64) []point {
			v := []float64{10, 14}[int(i)%2]
			return r.users(name, v, v)
		})
		r.wantValues(name, 20, 28, 20, 28, 20, 28, 20, 28, 20)
	}
}

func TestACountThatNeverChangesIsAGauge(t *testing.T) {
	r := newRig(t, dropUser)
	r.scrapes(0, 3, func(float64) []point { return r.users("cpu_count", 8, 16) })
	r.scrapes(0, 2, func(float64) []point { return r.users("cpu_count", 8, stale) })
	r.wantValues("cpu_count", 24, 24, 24, 8, 8)
}

func TestValuesThatOnlyRiseAreACounter(t *testing.T) {
	r := newRig(t, dropUser)
	r.scrapes(0, 4, func(i float64) []point { return r.users("node_vmstat_pgfault", 1e6+10*i, 1e6+10*i) })
	r.scrapes(4, 8, func(i float64) []point { return r.users("node_vmstat_pgfault", 1e6+10*i, 10*(i-3)) })
	r.wantIncrease("node_vmstat_pgfault", 140, 140)

	r.crash()
	r.scrapes(8, 12, func(i float64) []point { return r.users("node_vmstat_pgfault", 1e6+10*i, 10*(i-3)) })
	r.wantIncrease("node_vmstat_pgfault", 200, 220)
}

func TestARestartShowsACounterWhateverItsNameOrItsNewValue(t *testing.T) {
	for name, after := range map[string]float64{"node_netstat_Tcp_ActiveOpens": 10, "container_memory_failcnt": 10, "node_vmstat_pgfault": 2e5} {
		c := newCompared(t, dropUser)
		c.scrapes(0, 40, func(i float64) []point { return c.users(name, 1e6+10*i, 1e6+10*i) })
		c.scrapes(40, 60, func(i float64) []point { return c.users(name, 1e6+10*i, after+10*(i-40)) })
		c.wantSameIncrease(name, 40)
	}
}

func TestACounterOfEventsDoesNotDipAtAFailedScrape(t *testing.T) {
	for name, slope := range map[string]float64{"node_netstat_Tcp_ActiveOpens": 10, "node_netstat_Tcp_InErrs": 0, "errors_count": 0} {
		c := newCompared(t, dropUser)
		c.scrapes(0, 40, func(i float64) []point {
			return c.users(name, 1e6+slope*i, map[bool]float64{true: stale, false: 1e6 + slope*i}[i == 20])
		})
		c.wantSameIncrease(name, 0)
	}
}

func TestACounterThatRestartsFromWhatItsStartCountsStaysOne(t *testing.T) {
	c := newCompared(t, dropUser)
	c.scrapes(0, 100, func(i float64) []point {
		return c.users("request_seconds_sum", 5e7+100*i, 20_000+100*float64(int(i)%70))
	})
	c.wantSameIncrease("request_seconds_sum", 0)
}

func TestAGaugeThatCreepsUpIsAddedUp(t *testing.T) {
	r := newRig(t, dropUser)
	r.scrapes(0, 20, func(i float64) []point { return r.users("redis_db_keys", 10_000+i, 10_000+i) })
	r.wantBetween("redis_db_keys", 0, 20_000, 20_040)

	// This name says nothing, so it takes one fall.
	r.scrapes(0, 80, func(i float64) []point { return r.users("accounts", 10_000+i, 10_000+i) })
	r.scrapes(80, 90, func(i float64) []point { return r.users("accounts", 10_000+i, 9_990+i) })
	r.wantBetween("accounts", 101*interval, 20_150, 20_170)
}

func TestAFewOddValuesAmongTimestampsAreNotAddedUp(t *testing.T) {
	r, now := newRig(t, dropUser), float64(epoch.Unix())
	r.scrapes(0, 3, func(float64) []point { return r.users("backup_finished", now-60, now-3600, now-1e8, -1) })
	r.wantValues("backup_finished", now-60, now-60, now-60)
}

func TestWhatCantBeAddedUpIsNot(t *testing.T) {
	started := float64(epoch.Unix() - 3600)
	for name, want := range map[string]float64{
		"client_seconds_max": 0.25, "pool_min_ready": 0.25, "oldest_job_age_seconds": 0.25, "disk_used_percent": 0.25,
		"room_temperature": 0.25, "backup_finished": started, "seconds_since_backup": 0.25, "DCGM_FI_DEV_GPU_UTIL": 0.25,
		"threads_peak_count": 0.25, "x509_cert_not_after": 0.25,
	} {
		for _, hasMetadata := range []bool{false, true} {
			r := newRig(t, dropUser)
			if hasMetadata {
				r.declare(r.from, map[string]model.MetricType{name: model.MetricTypeGauge})
			}
			r.scrapes(0, 3, func(float64) []point { return r.users(name, slices.Repeat([]float64{want}, 256)...) })
			r.wantValues(name, want, want, want)
		}
	}
}

func TestVmrangeIsABucketLabel(t *testing.T) {
	scrape := func(r *rig, i float64) (points []point) {
		for _, user := range []string{"a", "b"} {
			points = append(points, r.at(i, `work_bucket{vmrange="1...2",user=%q}`, user), r.at(i+max(i-5, 0), `work_count{user=%q}`, user))
			if i > 5 {
				points = append(points, r.at(i-5, `work_bucket{vmrange="8...9",user=%q}`, user))
			}
		}
		return points
	}
	r := newRig(t, dropUser)
	r.scrapes(0, 10, func(i float64) []point { return scrape(r, i) })
	r.wantValues(`work_bucket{vmrange="8...9"}`, 2, 4, 6, 8)
	r.wantIncrease(`work_bucket{vmrange="1...2"}`, 18, 18)

	r = newRig(t, "rewrites: [{name: a, drop_labels: [vmrange]}]")
	r.scrapes(0, 10, func(i float64) []point { return scrape(r, i) })
	if buckets := r.stored.Select(t, "work_bucket"); len(buckets) > 0 {
		t.Errorf("buckets without a range are stored: %v", buckets)
	}
	r.wantIncrease("work_count", 26, 26)
}

func TestRulesNameTheGaugesThatTheyAddUpAndTheTypesThatAreGuesses(t *testing.T) {
	for _, dryRun := range []string{"true", "false"} {
		r := newRig(t, "rewrites: [{name: a, drop_labels: [user], dry_run: "+dryRun+"}]\nmerges: [{match: stated, as: sum}]")
		r.declare(r.from, map[string]model.MetricType{"sessions": model.MetricTypeGauge, "sent": model.MetricTypeCounter})
		r.scrapes(0, 3, func(i float64) (points []point) {
			for _, name := range []string{"sessions", "sent", "stated", "hits_total", "queue", "worker_inputBytes_Count"} {
				points = append(points, r.users(name, i, i)...)
			}
			return slices.Concat(points, r.histogram("a", i, "1", "2", "3"), r.histogram("b", i, "1", "2", "3"))
		})
		rule := r.report().Rules[0]
		if !slices.Equal(rule.SummedGauges, []string{"queue", "sessions"}) || !slices.Equal(rule.GuessedTypes, []string{"queue", "worker_inputBytes_Count"}) {
			t.Errorf("with dry_run: %s it adds up %v, and guesses %v", dryRun, rule.SummedGauges, rule.GuessedTypes)
		}
	}
}

func TestABoundKeepsItsSpellingWhenItsSourceIsGone(t *testing.T) {
	prometheus, goClient := []string{"5.0", "50.0", "1e+07"}, []string{"5", "50", "1e+07"}
	otlp, java := []string{"5", "50", "10000000"}, []string{"5.0", "50.0", "1.0E7"}
	// The first has the labels alone for a while, if it is early.
	for _, c := range []struct {
		first, second, want []string
		isEarly             bool
	}{{goClient, prometheus, prometheus, false}, {prometheus, otlp, prometheus, false}, {otlp, java, prometheus, false}, {java, otlp, java, true}, {otlp, prometheus, otlp, true}} {
		for _, happen := range []func(*rig){(*rig).restart, (*rig).crash} {
			r := newRig(t, dropUser)
			r.scrapes(0, 40, func(i float64) (points []point) {
				if i == 20 {
					happen(r)
				}
				if i < 20 {
					points = r.histogram("first", i, c.first...)
				}
				if i >= 10 || !c.isEarly {
					points = append(points, r.histogram("second", i, c.second...)...)
				}
				return points
			})
			var got []string
			for _, stored := range r.stored.Select(r, `work_bucket{le!="+Inf"}`) {
				got = append(got, stored.Labels.Get("le"))
			}
			if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(c.want))) {
				t.Errorf("%v and %v are stored as %v, want %v", c.first, c.second, got, c.want)
			}
		}
	}
}

func TestEditsOfOneRequestAreKeptApart(t *testing.T) {
	r := newRig(t, `rewrites: [{name: a, match: by_user, drop_labels: [user]}, {name: b, match: by_zone, drop_labels: [zone]}]`)
	r.scrapes(0, 10, func(float64) (points []point) {
		for _, metric := range []string{"by_user", "by_zone"} {
			points = append(points, r.at(1, `%s{user="a",zone="a"}`, metric), r.at(2, `%s{user="b",zone="a"}`, metric), r.at(4, `%s{user="a",zone="b"}`, metric))
		}
		return points
	})
	r.wantBetween(`by_user{zone="a"}`, time.Minute, 3, 3)
	r.wantBetween(`by_zone{user="a"}`, time.Minute, 5, 5)
}

func TestAGaugeThatIsNamedLikeAHistogramIsNamedToo(t *testing.T) {
	r := newRig(t, dropUser)
	r.scrapes(0, 3, func(i float64) []point {
		return slices.Concat(r.users("work", 1, 1), r.histogram("a", i, "1", "2", "3"), r.histogram("b", i, "1", "2", "3"))
	})
	if got := r.report().Rules[0].SummedGauges; !slices.Equal(got, []string{"work"}) {
		t.Errorf("it adds up %v", got)
	}
}

func TestARuleOverThousandsOfMetricsNamesEveryGauge(t *testing.T) {
	r := newRig(t, dropUser)
	r.scrapes(0, 2, func(i float64) (points []point) {
		for n := range 2200 {
			points = append(points, r.users(fmt.Sprintf("hits_%d_total", n), i, i)...)
		}
		return append(points, r.users("sessions", 1, 1)...)
	})
	if got := r.report().Rules[0].SummedGauges; !slices.Equal(got, []string{"sessions"}) {
		t.Errorf("it adds up %v", got)
	}
}
