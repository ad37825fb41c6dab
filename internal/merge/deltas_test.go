package merge_test

import (
	"testing"
	"time"

	"github.com/cardguard/cardguard/internal/merge"
)

func (r *rig) delta(v float64, ago time.Duration) entry {
	e := r.at(v, "sent_total")
	e.delta, e.samples[0].Timestamp = true, e.samples[0].Timestamp-ago.Milliseconds()
	return e
}

func TestTheZeroBeforeAFirstDeltaMakesNoPeak(t *testing.T) {
	r := newRig(t)
	r.wait(testWindow)
	e := r.delta(5, 0)
	e.start = e.samples[0].Timestamp - 1 // which tells nothing
	r.write(e)
	r.wait(testWindow / 4)
	got := r.storage.series["sent_total"]
	if len(got) != 2 || got[0].value != 0 || got[1].at-got[0].at < scrape.Milliseconds() {
		t.Errorf("want a 0 a scrape before the 5, got %+v", got)
	}
}

func TestAFirstDeltaMakesNoPeakInAGuardWithoutState(t *testing.T) {
	// A series that no other leads to has its 0 at the delta's start, and any other only after the guard's.
	for selector, steepest := range map[string]float64{"sent_total": 1, `sent_total{user="a"}`: 2} {
		r := newRig(t)
		r.restart()
		started := r.now.UnixMilli()
		for range 4 {
			e := r.at(60, "%s", selector)
			e.delta, e.start = true, r.now.Add(-time.Minute).UnixMilli()
			r.write(e)
			r.wait(time.Minute)
		}
		r.wantRises("sent_total", 240, 240, 60)
		got := r.storage.series["sent_total"]
		if earliest := started - map[float64]int64{1: 59_999, 2: 1}[steepest]; got[0].at != earliest {
			t.Errorf("the 0 of %s is at %d, want %d", selector, got[0].at, earliest)
		}
		for i := 1; i < len(got); i++ {
			if irate := 1000 * (got[i].value - got[i-1].value) / float64(got[i].at-got[i-1].at); irate > steepest+0.001 {
				t.Errorf("%s has an irate of %v, want at most %v: %+v", selector, irate, steepest, got)
			}
		}
	}
}

func TestDeltasAddUpAndARepeatedOneCountsOnce(t *testing.T) {
	r := newRig(t)
	r.wait(scrape)
	r.scrapes(3, func(float64) []entry { return []entry{r.delta(5, 0)} })
	r.write(r.delta(5, scrape))
	r.wait(scrape)
	r.write(r.delta(7, 0))
	r.wait(time.Second)
	r.write(r.delta(100, scrape+time.Second)) // it was overtaken
	r.wait(testWindow / 2)
	r.wantRises("sent_total", 122, 122, 100)
	if r.last("sent_total").isStale() {
		t.Error("an idle series of deltas has a stale marker")
	}

	r.wait(2 * testWindow)
	r.write(r.delta(200, 0))
	r.wait(scrape)
	r.wantRises("sent_total", 322, 322, 200)
}

func TestADeltaThatMayBeAForgottenRepeatIsReportedAsDropped(t *testing.T) {
	r := newRig(t)
	r.scrapes(40, func(float64) []entry { return []entry{r.delta(5, 0)} })
	r.wantRoutes(r.write(r.delta(100, 7*time.Minute+time.Second)), merge.Drop)
	r.wait(tick)
	r.wantRises("sent_total", 200, 200, 5)
	if got := r.Status().Warnings["sent_total"]; len(got) != 1 {
		t.Errorf("the warnings are %q, want one", got)
	}
}
