package timelines

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// firstStalls holds back one in so many of the first sender's targets for some seconds.
func firstStalls(from, seconds, oneIn int) func(j job, at int) int {
	return func(j job, at int) int {
		if j.sender == 0 && j.user%oneIn == 0 && at >= from {
			return max(from+seconds-at, 0)
		}
		return 0
	}
}

func TestTargetsMoveThoughBothShardsGoOnScrapingOne(t *testing.T) {
	const targets = 30
	for _, c := range []struct {
		isNew   bool
		overlap int
	}{{false, 0}, {true, 0}, {false, 15}, {true, 15}} {
		var jobs []job
		for user, j := range slices.Collect(slices.Chunk(sameTargets(targets, 0), 2)) {
			switch {
			case user == 1:
				jobs = append(jobs, j...)
			case user%3 == 0:
				j[0].until, j[1].from = eventAt+c.overlap, eventAt
				jobs = append(jobs, j...)
			case user%3 == 1 && !c.isNew:
				jobs = append(jobs, j[1])
			default:
				jobs = append(jobs, j[0])
			}
		}
		if off := (senders{jobs: jobs}).play(t).offFor("sum(sessions)", targets+1); off > 30+c.overlap {
			t.Errorf("%+v: the sum is off for %d seconds", c, off)
		}
	}
}

func TestTenantsWithAFewOfTheSameSeriesAreNotTakenForShards(t *testing.T) {
	const own, common = 20, 4
	for name, c := range map[string]struct {
		joining int
		lag     func(j job, at int) int
	}{
		"one begins to scrape more of the other's targets": {joining: 6},
		"one shard of one stalls":                          {lag: firstStalls(eventAt, 28, 2)},
	} {
		var jobs []job
		for user, j := range slices.Collect(slices.Chunk(sameTargets(own+common, 0), 2)) {
			if jobs = append(jobs, j[0]); user >= own {
				jobs = append(jobs, j[1])
			} else if j[1].from = eventAt; user < c.joining {
				jobs = append(jobs, j[1])
			}
		}
		if off := (senders{jobs: jobs, lag: c.lag}).play(t).offFor("max(sessions)", own+common); off > 0 {
			t.Errorf("%s: the first tenant's gauge is off for %d seconds", name, off)
		}
	}
}

func TestAShardLosesAllItsOwnTargets(t *testing.T) {
	const targets = 30
	for n := range 2 * 3 {
		common, gap := n%2, []int{-15, 0, 60}[n/2]
		var jobs []job
		for user, j := range slices.Collect(slices.Chunk(sameTargets(targets, 0), 2)) {
			switch {
			case user < common:
				jobs = append(jobs, j...)
			case user%2 == 0:
				j[0].until, j[1].from = eventAt-gap, eventAt
				jobs = append(jobs, j...)
			default:
				jobs = append(jobs, j[1])
			}
		}
		if off := (senders{jobs: jobs}).play(t).offFor("sum(sessions)", float64(targets+common)); off > 30+max(-gap, 0) {
			t.Errorf("the sum is off for %d seconds, with %d common targets and a gap of %d seconds", off, common, gap)
		}
	}
}

func TestATenantBeginsToScrapeAnothersTargets(t *testing.T) {
	const targets = 20
	jobs := append(sameTargets(targets, eventAt), job{sender: 1, user: targets}, job{sender: 1, user: targets + 1})
	r := senders{jobs: jobs}.play(t)
	if off := r.offFor(fmt.Sprint("count(sessions == ", targets, ") > bool 0 or vector(0)"), 1); off > 0 {
		t.Errorf("the first tenant's gauge is off for %d seconds", off)
	}
}

func TestTheGuardRestartsJustAfterAMove(t *testing.T) {
	for _, after := range []int{0, 1, 2} {
		r := newRig(t, dropUser)
		for i := range 55 {
			for sender, pause := range []time.Duration{3 * time.Second, 12 * time.Second} {
				r.from = token(fmt.Sprint(sender))
				users := [][]int{{0, 1}, {3, 4}}[sender]
				if (sender == 1) == (i >= 27) {
					users = append(users, 2)
				}
				var points []point
				for _, user := range users {
					points = append(points, r.at(5, `sessions{user="%d"}`, user))
				}
				if r.write(points...); sender == 1 && i == 27+after {
					r.wait(time.Second)
					r.restart()
					pause -= time.Second
				}
				r.wait(pause)
			}
		}
		if off := r.offFor("sum(sessions)", 25); off > 0 {
			t.Errorf("the sum is off for %d seconds, with a restart %d scrapes after the move", off, after)
		}
	}
}

func TestALateTenantLosesNothingToAnother(t *testing.T) {
	const targets = 30
	// The second has had the first so many targets all along, and gains those up to gainsUpTo.
	for _, c := range []struct{ common, gainsUpTo, from, seconds, oneIn int }{
		{20, 30, eventAt + 30, 20, 1},
		{20, 30, eventAt + 30, 120, 1},
		{20, 30, eventAt - 30, 120, 1},
		{8, 0, eventAt, 90, 2},
		{30, 0, eventAt, 90, 2},
	} {
		var jobs []job
		for user, j := range slices.Collect(slices.Chunk(sameTargets(targets, 0), 2)) {
			if jobs = append(jobs, j[0]); user < c.common {
				jobs = append(jobs, j[1])
			} else if j[1].from = eventAt; user < c.gainsUpTo {
				jobs = append(jobs, j[1])
			}
		}
		calm, r := senders{jobs: jobs}.play(t), senders{jobs: jobs, lag: firstStalls(c.from, c.seconds, c.oneIn)}.play(t)
		lost := increaseOf(t, &calm.stored, "hits_total") - increaseOf(t, &r.stored, "hits_total")
		if off := r.offFor("max(sessions)", targets); off > 0 || lost != 0 {
			t.Errorf("%+v: the gauge is off for %d seconds, and a rise of %v is lost", c, off, lost)
		}
	}
}

func TestAFastClockThatGainsAnothersTargetsDoesItNoHarm(t *testing.T) {
	for _, common := range []int{2, 18} {
		r := newRig(t, dropUser)
		for i := range 70 {
			var first, second []point
			for user := range 20 {
				if first = append(first, r.at(1, `sessions{user="%d"}`, user)); user < common || user >= 18 && i >= 27 {
					second = append(second, r.at(100, `sessions{user="%d"}`, user))
				}
			}
			if r.from = token("first"); i < 35 || i > 36 {
				r.write(first...)
			}
			r.wait(3 * time.Second)
			r.from = token("second")
			r.write(shifted(4*time.Minute, second...)...)
			r.wait(12 * time.Second)
		}
		if off := r.offFor("min(sessions)", 20); off > 0 {
			t.Errorf("the gauge is off for %d seconds, with %d common targets", off, common)
		}
	}
}

func TestTenantsThatAreHeldUpTogetherLoseNothing(t *testing.T) {
	const targets = 20
	jobs := sameTargets(targets, eventAt)
	jobs[1].from, jobs[3].from = 0, 0
	stall := func(_ job, at int) int {
		if at < eventAt+30 {
			return 0
		}
		return max(eventAt+150-at, 0)
	}
	calm, r := senders{jobs: jobs}.play(t), senders{jobs: jobs, lag: stall}.play(t)
	if lost := increaseOf(t, &calm.stored, "hits_total") - increaseOf(t, &r.stored, "hits_total"); lost != 0 {
		t.Errorf("a rise of %v is lost", lost)
	}
}
