package shapes

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/prometheus/promql"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/series"
)

// Autopilot takes on an explosion, which levels off, outlasts a deploy and is fixed at last.
func TestAutopilotHoldsEveryExplosionAndHarmsNothing(t *testing.T) {
	runTrials(t, slices.Concat(explodingShapes, reportedShapes), []circumstance{unattended}, func(tr *trial) {
		tr.generation = "-1"
		tr.awaitFindings()
		tr.tap.open = true
		applied := tr.now
		tr.watchFor(0.5)
		held := make([]report.Finding, len(tr.truths))
		for i, c := range tr.truths {
			if held[i] = c.found; c.found.State != report.Contained || !c.found.Autopilot || len(c.found.HeldBy) == 0 {
				tr.Fatalf("half a window after it opened, the finding is %+v", c.found)
			}
		}

		tr.repeated = tr.sent
		tr.watchFor(0.5)
		deployed := tr.now
		tr.generation = "-2"
		tr.repeat(0.5)
		level := tr.now.Add(-tr.interval())
		tr.repeat(1.3)
		tr.mend()
		end := tr.now.Add(-tr.interval())

		stored := tr.query(`{__name__=~".+"}`, applied, end)
		for i, c := range tr.truths {
			tr.wantNoReturn(c, held[i], applied, end)
			tr.wantRightRates(c, stored, held[i], level)
		}
		tr.wantUnchanged(stored, applied, deployed, slices.ContainsFunc(held, refusesNewPods))
		tr.wait(testWindow + tick)
		if rules := tr.report().Rules; len(rules) > 0 {
			tr.Errorf("a window after the source was fixed, the rules are %+v", rules)
		}
	})
}

func (tr *trial) interval() time.Duration { return testWindow / time.Duration(tr.perWindow) }

// repeat plays on, and wants each finding contained, unless its series are back at their old number.
func (tr *trial) repeat(windows float64) {
	for end := tr.age + windows; tr.age < end; {
		listed := tr.next()
		for _, c := range tr.truths {
			i := slices.IndexFunc(listed, func(f report.Finding) bool { return f.ID == c.found.ID })
			if i < 0 && c.within(tr.age, 0.15) > 2*c.found.SeriesBefore {
				tr.fail("vanished", "%s", c.found.Summary)
			}
		}
		if i := slices.IndexFunc(listed, func(f report.Finding) bool { return f.State != report.Contained }); i >= 0 {
			tr.fail("fired again", "%s", listed[i].Summary)
		}
	}
}

// refusesNewPods is true for a limit on series or on pods, which can't tell a deploy from the explosion.
func refusesNewPods(f report.Finding) bool {
	return strings.HasPrefix(f.AutopilotRule, "limits:") && (len(f.Labels) == 0 || slices.Contains(f.Labels, "pod"))
}

// query evaluates PromQL at every scrape.
func (tr *trial) query(query string, from, to time.Time) promql.Matrix {
	result, err := tr.tap.QueryRange(query, from.Add(time.Second), to.Add(time.Second), tr.interval())
	tr.check(err)
	return result
}

func (c *truth) selector() string {
	return fmt.Sprintf(`{__name__=~"%s.*"}`, regexp.QuoteMeta(strings.TrimRight(c.prefix, "_")))
}

func (tr *trial) wantNoReturn(c *truth, held report.Finding, from, to time.Time) {
	most := mostLeft(held, held.AutopilotRule)
	if strings.HasPrefix(held.AutopilotRule, "limits:") {
		most = max(most, held.ForwardedNow)
	}
	for _, count := range tr.query(fmt.Sprintf("count(last_over_time(%s[%dms]))", c.selector(), tr.interval().Milliseconds()), from, to) {
		for _, p := range count.Floats {
			if int(p.F) > most {
				tr.fail("returned", "%v series at %v, want at most %d under\n%s", p.F, time.UnixMilli(p.T).UTC(), most, held.AutopilotRule)
			}
		}
	}
}

// wantRightRates looks at three scrapes in which the same series were sent. A merged
// metric must rise as its sources did, and no other by more.
func (tr *trial) wantRightRates(c *truth, stored promql.Matrix, held report.Finding, at time.Time) {
	var want, got float64
	for _, s := range c.series {
		if s.isCounter && slices.ContainsFunc(s.samples, func(sample series.Sample) bool { return at.Sub(time.UnixMilli(sample.Timestamp)).Abs() < time.Second }) {
			want++
		}
	}
	// One metric at a time, since a rate has no name.
	for _, name := range namesIn(stored, c) {
		if rate := tr.tap.Value(tr, fmt.Sprintf("sum(irate({%q}[%dms]))", name, 3*tr.interval().Milliseconds()), at.Add(time.Second)); !math.IsNaN(rate) {
			got += rate * tr.interval().Seconds()
		}
	}
	if got > want*1.001 || held.Lossless && got < want*0.999 {
		tr.fail("rate", "%v a scrape, want %v under\n%s", got, want, held.AutopilotRule)
	}
}

func namesIn(stored promql.Matrix, c *truth) (names []string) {
	for _, s := range stored {
		if name := s.Metric.Get(series.NameLabel); isCounter(name) && strings.HasPrefix(name+"_", c.prefix) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// wantUnchanged compares what PromQL returns with what was sent. Whatever is stored under
// a series' own labels has its own values, and nothing outside the explosion is missing.
func (tr *trial) wantUnchanged(stored promql.Matrix, from, deployed time.Time, newPodsMayWait bool) {
	results := map[string][]promql.FPoint{}
	for _, s := range stored {
		results[nameOf(s.Metric)] = s.Floats
	}
	for _, s := range tr.known {
		name := s.labels.String()
		points, isStored := results[name]
		delete(results, name)
		mayWait := newPodsMayWait && s.samples[0].Timestamp >= deployed.UnixMilli()
		isProtected := s.isOutside || s.isOld && !mayWait
		if !isStored && !isProtected {
			continue
		}
		for _, sample := range s.samples {
			i := slices.IndexFunc(points, func(p promql.FPoint) bool { return p.T >= sample.Timestamp })
			isRight := i >= 0 && points[i].F == sample.Value
			if !isRight && sample.Timestamp >= from.UnixMilli() && isProtected {
				tr.fail("changed", "%s at %v, under\n%s", name, time.UnixMilli(sample.Timestamp).UTC(), tr.truths[0].found.AutopilotRule)
			}
		}
		for _, p := range points {
			if !slices.ContainsFunc(s.samples, func(sample series.Sample) bool { return sample.Value == p.F && sample.Timestamp <= p.T }) {
				tr.fail("wrong", "%s is %v", name, p)
			}
		}
	}
	for name, points := range results {
		if metric, _, _ := strings.Cut(name, "{"); !isCounter(metric) {
			tr.fail("wrong", "a gauge was merged: %s is %v", name, points)
		}
	}
}
