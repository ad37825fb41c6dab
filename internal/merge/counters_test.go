package merge_test

import (
	"math"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/series"
)

func TestPassthroughSourcePassesAtOnce(t *testing.T) {
	r := newRig(t)
	for _, v := range []float64{7, math.Copysign(0, -1), stale} {
		r.wantRoutes(r.write(r.counters(v)...), merge.Pass)
		if got := r.last("hits_total"); got.at != r.now.UnixMilli() || v != 0 && math.Float64bits(got.value) != math.Float64bits(v) {
			t.Errorf("stored %v, want %v now", got, v)
		}
		r.wait(scrape)
	}
	if !r.IsEmpty() || len(r.journal) != 1 {
		t.Errorf("a passthrough source is merged, or has %d records in the journal and not one", len(r.journal))
	}
}

func TestSecondSourceContinuesTheFirst(t *testing.T) {
	r := newRig(t)
	r.scrapes(2, func(i float64) []entry { return r.counters(1000 + i) })
	r.scrapes(4, func(i float64) []entry { return r.counters(1002+i, 500+10*i) })
	r.wantValues("hits_total", 1000, 1001, 1002, 1013, 1024, 1035)
	if r.write(r.counters(1006)...)[0] != merge.Merge {
		t.Error("the first source is not merged")
	}
	if saved := r.Status().Saved[rule]; saved != 1 {
		t.Errorf("saved %d series, want 1", saved)
	}
}

func TestMergedSamplesFollowWithinAScrape(t *testing.T) {
	for _, interval := range []time.Duration{1500 * time.Millisecond, 6 * time.Second, scrape, testWindow / 10} {
		r := newRig(t)
		for i := range 10 {
			for user := range 3 {
				r.write(r.at(float64(i), `hits_total{user="%d"}`, user))
				r.wait(interval / 3)
			}
			if i < 2 {
				continue
			}
			if age := r.now.Sub(time.UnixMilli(r.last("hits_total").at)); age > interval {
				t.Errorf("with scrapes %v apart the newest merged sample is %v old", interval, age)
			}
		}
	}
}

func TestConcurrentSourcesNeverBothPass(t *testing.T) {
	r := newRig(t)
	r.wantRoutes(r.write(r.at(1, `a{user="1"}`), r.at(1, `a{user="2"}`)), merge.Merge, merge.Merge)
	var passed atomic.Int32
	var writers sync.WaitGroup
	for user := range 16 {
		writers.Go(func() {
			if r.write(r.at(1, `b{user="%d"}`, user))[0] == merge.Pass {
				passed.Add(1)
			}
			r.flush()
		})
	}
	writers.Wait()
	if passed.Load() != 1 {
		t.Errorf("%d sources passed, want 1", passed.Load())
	}
}

func TestMergedSamplesWaitForAPassthroughOneUnderWay(t *testing.T) {
	r := newRig(t)
	slow := r.route(r.counters(100)...)
	r.wait(scrape)
	r.scrapes(30, func(i float64) []entry { return []entry{r.at(i, `hits_total{user="1"}`)} })
	r.wantValues("hits_total")
	r.forward(slow)
	r.wait(scrape)
	r.wantRises("hits_total", 29, 29, 1)
}

func TestWhichFirstValuesCount(t *testing.T) {
	newcomer := `hits_total{job="api",user="new"}`
	for name, c := range map[string]struct {
		watched time.Duration
		before  func(r *rig)
		want    float64
	}{
		"a new source":              {watched: testWindow / 4, want: 50},
		"a target not watched long": {watched: testWindow/4 - tick},
		"a series once refused":     {watched: testWindow, before: func(r *rig) { r.watch(newcomer, true) }},
		"after a change of rewrites": {watched: testWindow, before: func(r *rig) {
			r.setRules("rewrites: [{name: no-user, drop_labels: [user]}]")
		}},
		"after a reload that changes nothing": {watched: testWindow, before: func(r *rig) { r.setRules("") }, want: 50},
		"a rule that is new": {watched: testWindow, before: func(r *rig) {
			r.SetRules(r.rules, nil)
			r.setRules("")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			old := func(float64) []entry {
				return []entry{r.at(9, `hits_total{job="api",user="a"}`), r.at(9, `hits_total{job="api",user="b"}`)}
			}
			r.scrapes(int(c.watched/scrape), old)
			if c.before != nil {
				c.before(r)
			}
			r.scrapes(4, func(i float64) []entry { return append(old(i), r.at(50, "%s", newcomer)) })
			r.wantRises(`hits_total{job="api"}`, c.want, c.want, c.want)
		})
	}
}

func TestTargetIsWatchedBeforeItsFirstSource(t *testing.T) {
	r := newRig(t)
	for range 2 {
		r.watch(`up{job="api"}`, false)
		r.wait(testWindow / 4)
	}
	r.scrapes(4, func(float64) []entry {
		return []entry{r.at(2, `hits_total{job="api",user="a"}`), r.at(3, `hits_total{job="api",user="b"}`)}
	})
	r.wantValues(`hits_total{job="api"}`, 5, 5, 5, 5)
}

func TestSourceThatReturnsAfterLongCausesNoSpike(t *testing.T) {
	r := newRig(t)
	r.scrapes(3, func(i float64) []entry { return r.counters(i, i, 1e6) })
	r.scrapes(3*80, func(i float64) []entry { return r.counters(3+i, 3+i) })
	r.scrapes(3, func(i float64) []entry { return r.counters(243+i, 243+i, 2e6) })
	r.wantRises("hits_total", 490, 490, 2)
}

func TestGroupThatExpiresAndReturnsCausesNoSpike(t *testing.T) {
	r := newRig(t)
	r.scrapes(5, func(i float64) []entry { return r.counters(1e6+i, 5+i) })
	r.wait(3 * testWindow)
	if !r.last("hits_total").isStale() {
		t.Error("a silent group has no stale marker")
	}
	r.scrapes(5, func(i float64) []entry { return r.counters(2e6 + i) })
	r.wantRises("hits_total", 12, 12, 2)
}

func TestLastSourceOfAGroupCausesNoSpike(t *testing.T) {
	r := newRig(t)
	r.scrapes(5, func(i float64) []entry { return r.counters(1e6+i, 5+i) })
	r.scrapes(3*80, func(i float64) []entry { return r.counters(1e6 + 5 + i) })
	r.wantRises("hits_total", 248, 248, 2)
}

func TestValuesThatAreNoNumbersDontSpoilACounter(t *testing.T) {
	r := newRig(t)
	for i, v := range []float64{1, 2, math.NaN(), math.Inf(1), 5} {
		r.write(r.counters(v, float64(i))...)
		r.wait(scrape)
	}
	r.wantValues("hits_total", 0, 2, 3, 4, 8)
}

func TestSampleFromTheFutureDoesntMoveTheGroup(t *testing.T) {
	r := newRig(t)
	r.scrapes(3, func(i float64) []entry { return r.counters(i, i) })
	wrong := r.at(1, `hits_total{user="wrong"}`)
	wrong.samples[0].Timestamp += (1000 * time.Hour).Milliseconds()
	r.write(wrong)
	r.scrapes(40, func(i float64) []entry { return r.counters(3+i, 3+i) })
	if last := r.last("hits_total"); last.at != r.now.Add(-scrape).UnixMilli() || last.value != 84 {
		t.Errorf("the series ends with %v", last)
	}
}

func TestBacklogIsMergedAtItsOwnTimes(t *testing.T) {
	r := newRig(t)
	r.scrapes(3, func(i float64) []entry { return r.counters(i, i) })
	backlog := r.counters(3, 3)
	for i := range backlog {
		for n := int64(1); n < 80; n++ {
			first := backlog[i].samples[0]
			backlog[i].samples = append(backlog[i].samples, series.Sample{Timestamp: first.Timestamp + n*scrape.Milliseconds(), Value: float64(3 + n)})
		}
	}
	r.wait(80 * scrape)
	r.write(backlog[0])
	r.wait(4 * scrape)
	r.write(backlog[1])
	r.wait(time.Second)
	r.wantRises("hits_total", 164, 164, 2)
	if n := len(r.values("hits_total")); n != 83 {
		t.Errorf("%d samples for 83 scrapes", n)
	}
}

func TestUntouchedSeriesIsContinued(t *testing.T) {
	r := newRig(t)
	untouched := func(v float64) entry { return r.at(v, "hits_total") }
	direct := untouched(1000)
	r.storage.Send(t.Context(), requestOf(t, []entry{direct}), r.from)
	r.shared = true
	r.wantRoutes(r.write(r.counters(70)...), merge.Merge)
	r.wait(scrape / 2)
	r.write(direct) // a retry
	r.wait(scrape / 2)
	r.scrapes(3, func(i float64) []entry { return append(r.counters(80+10*i), untouched(1001+i)) })
	r.wantValues("hits_total", 1000, 1011, 1022, 1033)
}

func TestUntouchedSeriesThatHasEndedIsNotAwaitedForEver(t *testing.T) {
	r := newRig(t)
	r.shared = true
	r.scrapes(20, func(i float64) []entry { return r.counters(1e6 + i) })
	r.scrapes(5, func(i float64) []entry { return append(r.counters(1e6+20+i), r.at(5e6, "hits_total")) })
	r.wantRises("hits_total", 24, 24, 1)
}

func TestReloadThatChangesAnEditKeepsTheSource(t *testing.T) {
	r := newRig(t)
	wider := &series.Edit{Remove: []string{"session", "user"}}
	for i := range 6 {
		b := r.batchOf(r.at(3, `queue{user="a"}`), r.at(6, `queue{user="b"}`), r.at(1, `alone{user="a"}`))
		for k := range b.Sources {
			if i >= 3 {
				b.Sources[k].Edit, b.Sources[k].EditID = wider, hasher.EditID(wider)
			}
		}
		if err := r.admit(b); err != nil || b.Sources[2].Route != merge.Pass {
			t.Fatalf("the passthrough source has route %v, error %v", b.Sources[2].Route, err)
		}
		r.forward(b)
		r.wait(scrape)
	}
	r.wantValues("queue", 9, 9, 9, 9, 9, 9)
}

func TestFirstValuesCountAfterAMonthOfUptime(t *testing.T) {
	r := newRig(t)
	scrapes := func(n int, extra ...string) {
		r.scrapes(n, func(float64) (entries []entry) {
			r.from = token("", 2)
			r.write(r.at(1, `other{user="a"}`))
			r.from = token("", 1)
			for _, selector := range append([]string{`hits_total{user="a"}`, `hits_total{user="b"}`}, extra...) {
				entries = append(entries, r.at(50, "%s", selector))
			}
			return entries
		})
	}
	for range 26 * 24 * 4 {
		scrapes(1)
		r.now = r.now.Add(15*time.Minute - scrape)
	}
	scrapes(40)
	scrapes(4, `hits_total{user="new"}`)
	r.wantRises("hits_total", 50, 50, 50)
}

func TestAbortedRequestCountsOnlyWhenItComesAgain(t *testing.T) {
	r := newRig(t)
	r.scrapes(3, func(i float64) []entry { return r.counters(i, i) })
	r.storage.fault = func(upstream.Sender, *prompb.WriteRequest) (int, bool) { return http.StatusUnauthorized, false }
	r.forward(r.route(append(r.counters(1e6, 1e6), r.at(1, "other"))...))
	r.storage.fault = nil
	r.scrapes(2, func(i float64) []entry { return r.counters(3+i, 3+i) })
	r.wantValues("hits_total", 0, 2, 4, 6, 8)
}
