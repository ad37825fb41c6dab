package history

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/cardguard/cardguard/internal/report"
)

// Whatever is thinned out, killed or asked for, each point is what was recorded at its time.
func TestEveryPointIsWhatWasRecorded(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		r, recorded := newRig(t), map[time.Time]map[string]int{}
		for range rapid.IntRange(1, 4).Draw(rt, "runs") {
			step := rapid.SampledFrom([]time.Duration{tick, 7 * time.Minute, 2 * time.Hour}).Draw(rt, "step")
			for range rapid.IntRange(1, 110).Draw(rt, "points") {
				// Details are read when the total moves.
				r.metrics["clock"] = len(recorded) + 1
				r.metrics[rapid.SampledFrom([]string{"a", "b", "c"}).Draw(rt, "metric")] = 1000 * rapid.IntRange(0, 2).Draw(rt, "series")
				r.now = r.now.Add(step)
				r.Record("t", r)
				recorded[r.now] = maps.Clone(r.metrics)
			}
			if r.Flush(); rapid.Bool().Draw(rt, "kill") {
				r.kill()
			}
		}
		q := r.since(epoch.Add(r.now.Sub(epoch) / 10 * time.Duration(rapid.IntRange(0, 5).Draw(rt, "start"))))
		h := r.History(q)
		if len(h.Times) > maxPoints || len(h.Times) == 0 || !slices.IsSortedFunc(h.Times, time.Time.Compare) || h.Times[0].Before(q.Start) {
			rt.Fatalf("the times are %v", h.Times)
		}
		for i, at := range h.Times {
			sum := 0
			for _, c := range h.Metrics {
				if sum += c.Offered[i]; c.Offered[i] != recorded[at][c.Name] {
					rt.Fatalf("%s at %s is %d, and was %d", c.Name, at, c.Offered[i], recorded[at][c.Name])
				}
			}
			if sum != h.Total.Offered[i] {
				rt.Fatalf("the total at %s is %d, and its metrics add up to %d", at, h.Total.Offered[i], sum)
			}
		}
	})
}

func TestAShortSpikeShowsWeeksLater(t *testing.T) {
	r := newRig(t)
	r.play(day, 10*time.Minute)
	r.metrics["spike"], r.teams["ci"] = 70000, 70000
	r.play(5*time.Minute, tick)
	spike := r.now
	r.metrics["spike"], r.teams["ci"] = 500, 500
	r.play(30*day, 30*time.Minute)
	r.kill()

	if h := r.History(r.since(epoch)); slices.Max(h.Total.Offered) != 70100 || len(h.Gaps) > 0 || h.Teams[0].Name != "ci" {
		t.Errorf("over a month: %+v", h)
	}
	q := r.since(epoch)
	q.End = spike
	h := r.History(q)
	if fmt.Sprint(h.GrownMetrics, h.GrownTeams) != "[{spike 0 70000 false}] [{ci 0 70000 false}]" {
		t.Errorf("up to the spike, these grew: %v, %v", h.GrownMetrics, h.GrownTeams)
	}
	q.Team = new("ci")
	if h := r.History(q); h.Total.Offered[len(h.Times)-1] != 70000 || h.Total.Offered[0] != 0 {
		t.Errorf("the team's curve is %v", h.Total)
	}
	if h := r.History(report.Query{Tenant: "other", Limit: 10, Start: epoch}); len(h.Times) > 0 {
		t.Errorf("another tenant has %v", h)
	}
}

func TestAMetricTooSmallToBeStoredIsNotTakenForNew(t *testing.T) {
	r := newRig(t)
	for i := range 400 {
		r.metrics[fmt.Sprint("m", i)] = 1000 + i
	}
	r.play(time.Hour, 10*time.Minute)
	r.metrics["m0"] = 5000
	r.play(time.Hour, 10*time.Minute)
	r.kill()
	if got := r.History(r.since(epoch)).GrownMetrics; fmt.Sprint(got) != "[{m0 1099 5000 true}]" {
		t.Errorf("these grew: %v", got)
	}
}

func TestDowntimeIsAGap(t *testing.T) {
	r := newRig(t)
	r.play(10*time.Minute, tick)
	r.now = r.now.Add(20 * time.Minute)
	r.kill()
	r.play(10*time.Minute, tick)
	if h := r.History(report.Query{Tenant: "t", Limit: 10}); len(h.Times) != 40 || !slices.Equal(h.Gaps, []int{19}) {
		t.Errorf("%d points, with gaps after %v", len(h.Times), h.Gaps)
	}
}

func TestNothingOutlivesTheRetention(t *testing.T) {
	r := newRig(t, func(o *Options) { o.Retention = 3 * day })
	r.explode("")
	r.play(time.Hour, 10*time.Minute)
	r.resolve()
	r.play(tick, tick)
	r.findings = nil
	r.play(2*day, time.Hour)
	if _, ok := r.PastFinding("t", "f1"); !ok {
		t.Fatal("the finding went early")
	}
	r.play(10*day, time.Hour)

	// A longer retention shows that it has left the file, and is not just hidden.
	r.options.Retention = 100 * day
	r.kill()
	r.wantEvents()
	if _, ok := r.PastFinding("t", "f1"); ok {
		t.Error("the finding is still there")
	}
	if age := r.now.Sub(r.History(r.since(epoch)).Times[0]); age > 3*day || age < 3*day-time.Hour {
		t.Errorf("the oldest point is %s old", age)
	}
}
