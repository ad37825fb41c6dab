package timelines

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/common/model"
)

const rate = "sum(rate(hits_total[1m]))"

func TestASampleFromTheFutureOfASourceThatIsAloneSilencesNoOther(t *testing.T) {
	for _, ahead := range []time.Duration{5 * time.Minute, time.Hour} {
		for _, hasRun := range []time.Duration{0, window} {
			t.Run(fmt.Sprint(ahead, " after ", hasRun), func(t *testing.T) {
				r := newRig(t, dropUser)
				r.scrapes(0, float64(hasRun/interval), func(float64) []point { return r.counters(1) })
				r.write(shifted(ahead, r.counters(1)...)...)
				r.wait(interval)
				r.scrapes(0, 12, func(float64) []point { return r.counters(10) })
				r.restart()
				r.scrapes(0, 12, func(float64) []point { return r.counters(10) })
				r.wantBetween("count_over_time(hits_total[1m])", hasRun+2*time.Minute, 4, 4)
				r.wantBetween(rate, hasRun+2*time.Minute, 10, 10)
			})
		}
	}
}

func TestASampleFromTheFutureCausesNoHoleAndNoSpike(t *testing.T) {
	for _, wrong := range []int{1, 10} {
		r := newRig(t, dropUser)
		r.scrapes(0, 80, func(i float64) []point {
			points := r.counters(10)
			if i == 20 {
				shifted(9*time.Minute, points[:wrong]...)
			}
			return points
		})
		r.wantBetween(rate, time.Minute, 10-1.5*float64(wrong)/3, 10+1.5*float64(wrong)/3)
		r.wantIncrease("hits_total", 79*150, 79*150)
	}
}

func TestAGroupFollowsMostOfItsSources(t *testing.T) {
	for _, skew := range []time.Duration{-5 * time.Minute, -40 * time.Second, 40 * time.Second, 5 * time.Minute, time.Hour} {
		t.Run(skew.String(), func(t *testing.T) {
			r := newRig(t, dropUser)
			r.scrapes(0, 80, func(float64) []point {
				points := append(r.counters(10), r.users("sessions", 3, 3, 3)...)
				shifted(skew, points[9:11]...)
				return points
			})
			r.now = r.now.Add(-interval)
			r.wantBetween(rate, 3*time.Minute, 9.9, 10.1)
			r.wantBetween("sessions", 2*time.Minute, 9, 9)
		})
	}
}

func TestAFastClocksRisesCountWhileTheTypeIsWatched(t *testing.T) {
	r := newRig(t, dropUser)
	r.scrapes(0, 40, func(i float64) []point {
		points := r.users("errors", 10*i, 10*i, 10*i)
		shifted(5*time.Minute, points[2:]...)
		return points
	})
	r.wantIncrease("errors", 39*30, 39*30)
}

func TestAGaugesFirstSumHasTheSourceWithAFastClock(t *testing.T) {
	for _, declared := range []map[string]model.MetricType{{"queue_depth": model.MetricTypeGauge}, nil} {
		// In seconds. The fast source's first scrape, and its first after the crash, come late.
		for _, c := range []struct{ every, offset, late int }{{15, 12, 5}, {15, 14, 2}, {60, 57, 0}} {
			r, due := newRig(t, dropUser), map[int][]point{}
			for second := range 20 * c.every {
				if second == 10*c.every {
					r.crash()
				}
				if second%(10*c.every) == 0 && declared != nil {
					r.declare(r.from, declared)
				}
				switch at := second; second % c.every {
				case 0:
					due[at] = append(due[at], r.users("queue_depth", 10, 10)...)
				case c.offset:
					if second/c.every%10 == 0 {
						at += c.late
					}
					due[at] = append(due[at], shifted(5*time.Minute, r.at(10, `queue_depth{user="fast"}`))...)
				}
				if len(due[second]) > 0 {
					r.write(due[second]...)
				}
				r.wait(time.Second)
			}
			if values := r.values("queue_depth"); slices.Min(values) != 30 || slices.Max(values) != 30 {
				t.Errorf("%+v, metadata %v: got %v, want 30 throughout", c, declared, values)
			}
		}
	}
}

func TestAfterACrashNoJobWaitsForAnothersClock(t *testing.T) {
	r := newRig(t, dropUser)
	both := func(i float64) []point {
		return append(r.counters(2), shifted(5*time.Minute, r.users("fast_total", i, i)...)...)
	}
	r.scrapes(0, 20, both)
	r.crash()
	r.scrapes(20, 40, both)
	r.wantBetween("count_over_time(hits_total[1m])", time.Minute, 4, 4)
	r.wantIncrease("hits_total", 38*30, 39*30)
	r.wantIncrease("fast_total", 38*2, 39*2)
}

func TestAfterACrashTheBacklogOfASenderThatLagsIsStored(t *testing.T) {
	r := newRig(t, dropUser)
	both := func(i float64) []point {
		return append(r.counters(2), shifted(-10*time.Minute, r.users("late_total", i, i)...)...)
	}
	r.scrapes(0, 20, both)
	r.crash()
	r.scrapes(20, 40, both)
	if n := len(r.values("late_total")); n != 40 {
		t.Errorf("%d of 40 scrapes are stored", n)
	}
	r.wantIncrease("late_total", 38*2, 39*2)
}

func TestAReplayOfSomeSourcesIsSpreadOverAsLongAsItTook(t *testing.T) {
	r := newRig(t, dropUser)
	var backlog []point
	r.scrapes(0, 200, func(i float64) []point {
		points := r.counters(10)
		if i >= 20 {
			points, backlog = points[:5], append(backlog, points[5:]...)
		}
		for i >= 100 && len(backlog) > 0 && len(points) < 200 {
			points, backlog = append(points, backlog[:5]...), backlog[5:]
		}
		return points
	})
	r.wantIncrease("hits_total", 199*150, 199*150)
	r.wantBetween(rate, time.Minute, 5, 16)
}

func TestASourceThatReturnsFromAnAbsenceCausesNoSpike(t *testing.T) {
	r := newRig(t, dropUser)
	r.scrapes(0, 160, func(i float64) []point {
		if i >= 20 && i < 80 {
			return r.counters(1)
		}
		return r.counters(2)
	})
	r.wantIncrease("hits_total", 159*30, 159*30)
	r.wantBetween(rate, time.Minute, 1, 3.2)
}

func TestAGuardWithAnEmptyFolderCausesNoSpike(t *testing.T) {
	for _, apart := range []time.Duration{0, 7 * time.Second, 14 * time.Second} {
		r := newRig(t, dropUser)
		for i := range 31 {
			if i == 15 {
				r.loseFolder()
			}
			r.write(r.at(1e6+float64(i), `hits_total{user="a"}`), r.at(5, `sessions{user="a"}`), r.at(float64(i), `alone_total{user="a"}`))
			r.wait(apart)
			r.write(r.at(float64(i), `hits_total{user="b"}`), r.at(5, `sessions{user="b"}`))
			r.wait(interval - apart)
		}
		r.wantIncrease("hits_total", 56, 58)
		r.wantBetween("sessions", interval, 10, 10)
		if n := len(r.values("alone_total")); n != 31 {
			t.Errorf("the series that coincides with none has %d of its 31 samples", n)
		}
	}
}

func TestASecondSourceThatComesDuringACrashCausesNoSpike(t *testing.T) {
	r := newRig(t, dropUser)
	r.scrapes(0, 8, func(i float64) []point { return []point{r.at(i, `hits_total{user="a"}`)} })
	r.crash()
	r.scrapes(8, 16, func(i float64) []point { return []point{r.at(1e6+i, `hits_total{user="b"}`)} })
	r.wantIncrease("hits_total", 14, 14)
}

func TestASumStaysRightWhenARuleBeginsChangesAndEnds(t *testing.T) {
	const tagged = "rewrites: [{name: a, drop_labels: [user]}, {name: b, relabel_configs: [{target_label: env, replacement: prod}]}]"
	for _, apart := range []time.Duration{0, 4 * time.Second} {
		for _, acrossARestart := range []bool{false, true} {
			r := newRig(t, noRules)
			for _, rules := range []string{noRules, dropUser, tagged, noRules} {
				if r.reload(rules); acrossARestart {
					r.restart()
				}
				for range 8 {
					for _, p := range []string{`sessions{user="a"}`, `sessions{user="b"}`, `sessions{user="c"}`} {
						r.write(r.at(5, "%s", p), r.at(1, `alone{user="a"}`))
						r.wait(apart)
					}
					r.wait(interval - 3*apart)
				}
			}
			r.wantBetween("sum(sessions)", interval, 15, 15)
			r.wantBetween("sum(alone)", 0, 1, 1)
		}
	}
}

func TestFirstValuesStillCountAfterARestart(t *testing.T) {
	for name, restart := range map[string]func(*rig){"clean": (*rig).restart, "crash": (*rig).crash} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, dropUser)
			// Each event is a new source, which is then exposed for good.
			events := func(i float64) []point {
				return append(r.users("hits_total", slices.Repeat([]float64{1}, 3*int(i))...), r.at(1e6, `hits_total{user="old"}`))
			}
			r.scrapes(0, 40, events)
			restart(r)
			r.scrapes(40, 70, events)
			r.wantBetween("sum(rate(hits_total[1m]))", 11*time.Minute+30*time.Second, 0.2, 0.2)
			r.wantBetween("sum(rate(hits_total[1m]))", 7*time.Minute, 0, 0.2)
		})
	}
}

func TestAnUntouchedSeriesStaysMergedWhenTheRuleEnds(t *testing.T) {
	for _, flowed := range []float64{4, 0} {
		r := newRig(t, noRules)
		own := func(i float64) point { return r.at(1e6+i, `hits_total`) }
		sources := func(i float64) []point {
			return []point{r.at(2e6+i, `hits_total{user="a"}`), r.at(3e6+i, `hits_total{user="b"}`)}
		}
		r.scrapes(-flowed, 0, func(i float64) []point { return []point{own(i)} })
		r.reload(dropUser)
		r.scrapes(0, 4, sources)
		// A source comes first, and might take the merged series' place along.
		both := func(i float64) []point { return append(sources(i), own(i)) }
		r.scrapes(4, 10, both)
		r.reload(noRules)
		r.scrapes(10, 20, both)
		r.wantIncrease(`hits_total{user=""}`, 25, 45)
		r.wantNoRefusals()
	}
}

func TestAfterACrashAGaugeWaitsForItsSlowSources(t *testing.T) {
	for _, fastEvery := range []int{1, 16} {
		r := newRig(t, dropUser)
		scrape := func(i float64) (points []point) {
			if int(i)%fastEvery == 0 {
				points = r.users("sessions", 3, 4)
			}
			if int(i)%16 == 14 {
				points = append(points, r.at(100, `sessions{user="slow"}`))
			}
			return points
		}
		r.scrapes(0, 63, scrape)
		r.crash()
		r.scrapes(63, 120, scrape)
		r.wantBetween("last_over_time(sessions[15m])", 12*time.Minute, 107, 107)
		r.wantBetween("sessions", 26*time.Minute, 107, 107)
	}
}
