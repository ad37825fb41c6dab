package timelines

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestAClockThatStepsCausesNoSpikeAndLosesNoSource(t *testing.T) {
	for _, step := range []time.Duration{-time.Hour, -3 * time.Minute, -20 * time.Second, 20 * time.Second, 40 * time.Second, 3 * time.Minute} {
		for _, scrapes := range []float64{1, 20, 90} {
			t.Run(fmt.Sprint(step, " for ", scrapes), func(t *testing.T) {
				c := newCompared(t, dropUser)
				c.rig.scrapes(0, 120, func(i float64) []point {
					counters, gauges := c.truly(c.counters(5)), c.truly(c.users("queue_depth", 5, 5, 5))
					if i >= 30 && i < 30+scrapes {
						shifted(step, counters[:1]...)
						shifted(step, gauges[:1]...)
					}
					return append(counters, gauges...)
				})
				c.wantSame("sum(queue_depth)", time.Minute, 0)
				c.wantBetween(rate, time.Minute, 3, 8)
				// A late rise may still be being spread.
				c.wantSameIncrease("hits_total", 10*15)
			})
		}
	}
}

func TestATargetThatMovesToAnotherSenderCountsOnce(t *testing.T) {
	c := newCompared(t, dropUser)
	for i := range 80 {
		for user := range 6 {
			c.from = token(fmt.Sprint(user < 3 && (user > 0 || i < 30)))
			c.write(c.truly([]point{c.at(5, `queue_depth{user="%d"}`, user), c.at(1e6+15*float64(i), `hits_total{user="%d"}`, user)})...)
		}
		c.wait(interval)
	}
	c.wantSame("sum(queue_depth)", time.Minute, 0)
	c.wantSameIncrease("hits_total", 3*15)
}

func TestASourceThatFollowsAnotherAfterAWindowIsNoJump(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		c := newCompared(t, "rewrites: [{name: a, match: hits_total, drop_labels: [instance]}]")
		c.scrapes(0, 30, func(i float64) []point { return []point{c.at(i, `hits_total{instance="a"}`)} })
		c.write(c.at(stale, `hits_total{instance="a"}`))
		c.scrapes(0, float64(2*window/interval), func(float64) []point { return []point{c.at(1, "up")} })
		if restarts {
			c.restart()
		}
		c.scrapes(0, 30, func(i float64) []point { return []point{c.at(1e6+i, `hits_total{instance="b"}`)} })
		c.wantSameIncrease("hits_total", 0)
	}
}

func TestASourceThatFollowsAnotherDuringACrashIsNoJump(t *testing.T) {
	for _, before := range []float64{4, 50} {
		c := newCompared(t, "rewrites: [{name: a, drop_labels: [instance]}]")
		scrape := func(instance string, from float64) func(float64) []point {
			return func(i float64) []point {
				return []point{c.at(from+i, `hits_total{instance=%q}`, instance), c.at(7, `healthy_total{instance="a"}`)}
			}
		}
		c.scrapes(0, before, scrape("a", 0))
		c.crash()
		c.scrapes(0, 30, scrape("b", 1e6))
		c.wantSameIncrease("hits_total", 0)
		c.wantValues("healthy_total", slices.Repeat([]float64{7}, int(before)+30)...)
	}
}

func TestSourcesThatHaveEndedHoldBackNoSamplesThatComeEarly(t *testing.T) {
	c := newCompared(t, dropUser)
	for i := range 30 {
		values := slices.Repeat([]float64{15 * float64(i)}, 4)
		if i == 1 {
			values = append(values[:1], stale, stale, stale)
		} else if i > 1 {
			values = values[:1]
		}
		c.write(c.truly(shifted(time.Duration(i)*interval-c.now.Sub(epoch), c.users("hits_total", values...)...))...)
		c.wait(30 * time.Millisecond)
	}
	c.wait(time.Minute)
	c.wantSameIncrease("hits_total", 0)
}
