package timelines

import (
	"slices"
	"testing"
	"time"

	"github.com/prometheus/common/model"
)

const keepJob = "rewrites: [{name: a, match: hits_total, keep_labels: [job]}]"

// pod makes a scrape of a target with so many counters of one value.
func (r *rig) pod(instance int, role string, counters int, value float64) (points []point) {
	for user := range counters {
		points = append(points, r.at(value, `hits_total{job="j",instance="%d",role=%q,user="%d"}`, instance, role, user))
	}
	return append(points, r.at(1, `up{job="j",instance="%d",role=%q}`, instance, role))
}

func TestAnOldCounterThatOnlyLooksNewIsNoRise(t *testing.T) {
	for name, each := range map[string]func(r *rig, counters int, i, value float64) []point{
		"a target's label changes": func(r *rig, counters int, i, value float64) []point {
			return r.pod(2, map[bool]string{true: "canary", false: "stable"}[i < 40], counters, value)
		},
		"that of one target after another": func(r *rig, counters int, i, value float64) (points []point) {
			for n := 2; n < 6; n++ {
				points = append(points, r.pod(n, map[bool]string{true: "canary", false: "stable"}[i < float64(34+3*n)], counters, value)...)
			}
			return points
		},
		"a target can't be scraped at first": func(r *rig, counters int, i, value float64) []point {
			if i < 40 {
				return []point{r.at(0, `up{job="j",instance="2",role="stable"}`)}
			}
			return r.pod(2, "stable", counters, value)
		},
		"the first scrapes under new labels fail": func(r *rig, counters int, i, value float64) []point {
			if i >= 40 && i < 43 {
				return []point{r.at(0, `up{job="j",instance="2",role="stable"}`)}
			}
			return r.pod(2, map[bool]string{true: "canary", false: "stable"}[i < 40], counters, value)
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, size := range []struct {
				counters     int
				value, slope float64
			}{{2, 1e6, 1}, {100, 300, 1}, {100, 1, 0}} {
				c := newCompared(t, keepJob)
				c.scrapes(0, 70, func(i float64) []point {
					return slices.Concat(c.pod(1, "stable", 1, 1e6+i), each(c.rig, size.counters, i, size.value+size.slope*i))
				})
				c.wait(time.Minute)
				c.wantSameIncrease("hits_total", 0)
			}
		})
	}
}

func TestOldCountersAmongNewOnesAreNoRiseThoughTheirUpComesLater(t *testing.T) {
	r := newRig(t, "rewrites: [{name: a, match: hits_total, keep_labels: [role]}]")
	for i := range 70 {
		points := slices.Concat(r.pod(1, "stable", 1, 0), r.pod(2, map[bool]string{true: "canary", false: "stable"}[i < 50], 500, 1))
		if i >= 30 && i < 60 {
			points = slices.Insert(points, 0, r.at(1, `hits_total{job="j",instance="1",role="stable",user="new%d"}`, i), r.at(stale, `hits_total{job="j",instance="1",role="stable",user="new%d"}`, i-1))
		}
		if i >= 55 {
			points = slices.Concat(r.pod(3, "stable", 500, 1), points) // it has run for long, and is scraped from now on
		}
		last := len(points) - 1
		r.write(points[:last]...)
		r.wait(5 * time.Second)
		r.write(points[last:]...)
		r.wait(interval - 5*time.Second)
	}
	r.wantIncrease(`hits_total{role="stable"}`, 30, 30)
}

func TestOldCountersThatNoUpGivesAwayAddLittle(t *testing.T) {
	for name, each := range map[string]func(r *rig, counters int, i, value float64) []point{
		"the label of a target without up changes": func(r *rig, counters int, i, value float64) []point {
			return r.pod(2, map[bool]string{true: "canary", false: "stable"}[i < 40], counters, value)[:counters]
		},
		"a target begins to send the metric": func(r *rig, counters int, i, value float64) []point {
			if i < 40 {
				counters = 0
			}
			return r.pod(2, "stable", counters, value)
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, size := range []struct {
				counters     int
				value, slack float64
			}{{2, 1e6, 20}, {100, 300, 1000}} {
				c := newCompared(t, keepJob)
				c.scrapes(0, 70, func(i float64) []point {
					return slices.Concat(c.pod(1, "stable", 1, 1e6+i), each(c.rig, size.counters, i, size.value+i))
				})
				c.wantSameIncrease("hits_total", size.slack)
			}
		})
	}
}

func TestTheFirstEventsOfWatchedTargetsCount(t *testing.T) {
	r := newRig(t, keepJob)
	r.scrapes(0, 70, func(i float64) []point {
		points := r.pod(0, "stable", 2, 0)
		for n := 1; n <= 20; n++ {
			points = append(points, r.pod(n, "stable", map[bool]int{true: 3}[i > float64(30+n)], 1)...)
		}
		return points
	})
	r.wantIncrease("hits_total", 60, 60)
}

func TestTheFirstEventsAfterAFailedScrapeCount(t *testing.T) {
	for failed := 50.0; failed < 70; failed++ { // each place in a slice
		r := newRig(t, keepJob)
		r.scrapes(0, 80, func(i float64) []point {
			other := r.pod(1, "stable", 2, 0)
			if i == failed || i < 2 {
				return append(other, r.at(0, `up{job="j",instance="2",role="stable"}`))
			}
			return append(other, r.pod(2, "stable", map[bool]int{false: 1, true: 4}[i > failed], 1)...)
		})
		r.wantIncrease("hits_total", 3, 3)
	}
}

func TestATargetThatWasNeverUpHasOldCountersThoughItsSenderPaused(t *testing.T) {
	for _, pause := range []time.Duration{6 * time.Minute, 10 * time.Minute, 12 * time.Minute, 14 * time.Minute, 17 * time.Minute} {
		for before := 42.0; before < 60; before += 4 {
			r := newRig(t, keepJob)
			down := func(float64) []point {
				return append(r.pod(1, "stable", 2, 0), r.at(0, `up{job="j",instance="2",role="stable"}`))
			}
			r.scrapes(0, before, down)
			r.wait(pause)
			r.scrapes(0, max(before-50, 0), down)
			r.scrapes(0, 10, func(float64) []point { return append(r.pod(1, "stable", 2, 0), r.pod(2, "stable", 100, 10)...) })
			r.wantIncrease("hits_total", 0, 0)
		}
	}
}

func TestATargetThatWasNeverUpHasOldCountersAtSlowScrapes(t *testing.T) {
	for failures := 4; failures < 9; failures++ {
		r := newRig(t, keepJob)
		for i := range failures + 5 {
			target := r.pod(2, "stable", 100, 10)
			if i < failures {
				target = []point{r.at(0, `up{job="j",instance="2",role="stable"}`)}
			}
			r.write(append(target, r.pod(1, "stable", 2, 0)...)...)
			r.wait(5 * time.Minute)
		}
		r.wantIncrease("hits_total", 0, 0)
	}
}

func TestARuleThatBeginsWhileATargetIsDownTakesNoOldCounterForNew(t *testing.T) {
	for _, down := range []float64{22, 30, 38, 60} {
		for from := 50.0; from < 70; from += 4 {
			r := newRig(t, "rewrites: [{name: other, match: other, drop_labels: [user]}]")
			r.scrapes(0, from+down+10, func(i float64) []point {
				if i == from+1 {
					r.reload(keepJob)
				}
				other := r.pod(1, "stable", 2, 0)
				if i >= from && i < from+down {
					return append(other, r.at(0, `up{job="j",instance="2",role="stable"}`))
				}
				return append(other, r.pod(2, "stable", 100, 1)...)
			})
			r.wantIncrease(`hits_total{instance=""}`, 0, 0)
		}
	}
}

func TestLargeFirstValuesCountOnceTheyKeepComing(t *testing.T) {
	r := newRig(t, keepJob)
	r.scrapes(0, 70, func(i float64) []point {
		points := slices.Concat(r.pod(1, "stable", 1, 0), r.pod(2, "stable", 1, 0))
		if i >= 30 && i < 60 {
			points = append(points, r.at(50_000, `hits_total{job="j",instance="1",request="%v"}`, i), r.at(200_000, `hits_total{job="j",instance="2",request="%v"}`, i))
		}
		return points
	})
	r.wantIncrease("hits_total", 28*250_000, 30*250_000)
}

func TestOneLargeFirstValueLetsNoOldCounterIn(t *testing.T) {
	c := newCompared(t, keepJob)
	c.scrapes(0, 70, func(i float64) []point {
		points := c.pod(1, "stable", 2, 1e6)
		if i >= 30 {
			points = append(points, c.at(500, `hits_total{job="j",instance="1",user="new"}`))
		}
		if i >= 50 {
			points = append(points, c.pod(2, "stable", 2, 400)...)
		}
		return points
	})
	c.wantIncrease("hits_total", 500, 500)
}

func TestACounterThatIsNamedLikeATimestampAddsUp(t *testing.T) {
	const name = "mysql_global_status_threads_created"
	for _, typ := range []model.MetricType{model.MetricTypeCounter, model.MetricTypeUnknown} {
		r := newRig(t, dropUser)
		r.declare(r.from, map[string]model.MetricType{name: typ})
		r.scrapes(0, 16, func(i float64) []point { return r.users(name, 100+i, 5000+100*i) })
		if values := r.values(name); values[len(values)-1]-values[len(values)-2] != 101 || values[1]-values[0] != 101 {
			t.Errorf("as %s: got %v, want a rise of 101 in each scrape", typ, values)
		}
	}
}

func TestMemoryOfAboutAsManyBytesAsTheClockHasSecondsAddsUp(t *testing.T) {
	r, size := newRig(t, dropUser), float64(epoch.Unix())
	r.declare(r.from, map[string]model.MetricType{"container_memory_rss": model.MetricTypeGauge})
	r.scrapes(0, 12, func(i float64) []point { return r.users("container_memory_rss", size+i, size-i) })
	r.wantBetween("container_memory_rss", 4*interval, 2*size, 2*size)
}

func TestAGaugeBesideACounterFamilyOfItsNameStaysAGauge(t *testing.T) {
	const name = "jvm_classes_loaded"
	r := newRig(t, dropUser)
	r.scrapes(0, 60, func(i float64) []point {
		if typ, ok := map[int]model.MetricType{0: model.MetricTypeGauge, 1: model.MetricTypeCounter}[int(i)%4]; ok {
			r.declare(r.from, map[string]model.MetricType{name: typ})
		}
		loaded := 9000 + 10*float64(int(i)%2)
		return append(r.users(name, loaded, loaded), r.users(name+"_total", 100+i, 100+i)...)
	})
	r.wantBetween(name, 8*interval, 18_000, 18_020)
	r.wantIncrease(name+"_total", 114, 118)
}
