package findings

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/promql/parser"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// verdict is how the detector did on one run.
type verdict struct {
	// blame is set if findings are missing, wrong, split or uncalled for; other is any other fault.
	blame, other error
	// delays are the ticks from the thresholds being passed until each finding.
	delays []float64
}

func (in *incident) metrics() (names []string) {
	for _, l := range in.lives {
		names = append(names, l.Metric)
	}
	return union(names, nil)
}

// passesThresholds returns when the incident has doubled its metrics and added 1,000 series.
func (w *world) passesThresholds(in *incident) float64 {
	var births []float64
	before := 0
	for _, l := range in.lives {
		if at := w.nextScrape(l.phase, l.from); at < l.until && l.from > 0 {
			births = append(births, at)
		} else if at < l.until {
			before++
		}
	}
	slices.Sort(births)
	if needed := max(before, 1000); needed <= len(births) {
		return births[needed-1]
	}
	return forever
}

func (w *world) judge(timeline [][]report.Finding) (v verdict) {
	first, last := map[string]int{}, map[string]int{}
	at := func(id string, tick int) report.Finding {
		return timeline[tick][slices.IndexFunc(timeline[tick], func(f report.Finding) bool { return f.ID == id })]
	}
	for tick, open := range timeline {
		for _, f := range open {
			if _, known := first[f.ID]; !known {
				first[f.ID] = tick
			}
			last[f.ID] = tick
		}
	}
	for _, in := range w.incidents {
		metrics, id := in.metrics(), ""
		for other, tick := range first {
			if overlap(at(other, tick).Metrics, metrics) && (id == "" || tick < first[id]) {
				id = other
			}
		}
		if id == "" {
			v.blame = errors.Join(v.blame, fmt.Errorf("%v was not found", in.labels))
			continue
		}
		for tick := first[id]; tick <= last[id]; tick++ {
			if f := at(id, tick); !slices.Equal(f.Labels, in.labels) {
				v.blame = errors.Join(v.blame, fmt.Errorf("at %d, want %v: %s", tick, in.labels, f.Summary))
				break
			}
		}
		passed := w.passesThresholds(in)
		due := min(passed+slice, w.end)
		if in.due != 0 {
			passed, due = w.start, in.due
		} else if w.start == 0 {
			passed, due = 0, max(window, due+slice)
		}
		v.delays = append(v.delays, float64(first[id])-passed)
		if float64(first[id]) > due || last[id] < int(w.end) || last[id] == len(timeline)-1 {
			v.other = errors.Join(v.other, fmt.Errorf("open from %d to %d; due at %.1f, over at %.1f", first[id], last[id], due, w.end))
		}
		for _, tick := range []int{first[id], min(int(w.end), last[id])} {
			v.other = errors.Join(v.other, w.checkFinding(in, at(id, tick), tick))
		}
		delete(first, id)
	}
	for id, tick := range first {
		v.blame = errors.Join(v.blame, fmt.Errorf("at %d, uncalled for: %s", tick, at(id, tick).Summary))
	}
	return v
}

func (w *world) checkFinding(in *incident, f report.Finding, tick int) error {
	for _, text := range in.scope {
		if !strings.Contains(f.Scope, text) {
			return fmt.Errorf("the scope %s lacks %s", f.Scope, text)
		}
	}
	byName := slices.Equal(in.labels, []string{series.NameLabel})
	if !byName && !slices.Equal(f.Metrics, in.metrics()) || f.Lossless == in.lossy || len(f.Examples) != len(in.labels) {
		return fmt.Errorf("at %d, got %+v", tick, f)
	}
	if err := w.checkRule(in, f, byName, tick); err != nil {
		return fmt.Errorf("at %d, %w\n%s\n%s", tick, err, f.Summary, f.Rule)
	}
	return nil
}

// checkRule loads a finding's rule, and applies it to what was offered in the last window.
func (w *world) checkRule(in *incident, f report.Finding, byName bool, tick int) error {
	rules, err := policy.Parse(policy.File{Name: "rule.yaml", Content: []byte(f.Rule)})
	if err != nil {
		return err
	}
	scope, err := parser.NewParser(parser.Options{}).ParseMetricSelector(f.Scope)
	if err != nil {
		return err
	}
	planner := rules.For("")
	var plan policy.Plan
	isTouched := func(l *life) bool {
		planner.Plan(l.Labels, &plan)
		return plan.DroppedBy != nil || len(plan.Rewrites) > 0 || len(plan.Budgets) > 0
	}
	for _, l := range w.lives {
		inScope := (byName || slices.Contains(f.Metrics, l.Metric)) &&
			!slices.ContainsFunc(scope, func(m *labels.Matcher) bool { return !m.Matches(l.Labels.Get(m.Name)) })
		if !inScope && isTouched(l) {
			return fmt.Errorf("the rule touches %s, outside the scope", l.Labels)
		}
	}
	if i := slices.IndexFunc(in.spared, isTouched); i >= 0 {
		return fmt.Errorf("the rule touches %s", in.spared[i].Labels)
	}
	left, lasting := map[series.ID]bool{}, func(l *life) bool { return l.until >= min(float64(tick), w.end) }
	for _, l := range in.lives {
		if l.from > float64(tick) || l.until < float64(tick-window) {
			continue
		}
		// A limit lets the flowing series stay, and series that nothing touches leave once they have ended.
		if touched := isTouched(l); plan.DroppedBy == nil && (lasting(l) || touched && len(plan.Budgets) == 0) {
			left[w.hasher.ID(plan.Labels)] = true
		}
	}
	before := 0
	for _, l := range in.lives {
		if l.from == 0 {
			before++
		}
	}
	// That series end shows only after a quarter window or two, so at first a limit is expected to leave more.
	isLimit := strings.HasPrefix(f.Rule, "limits:")
	if after := len(left); after > 2*max(before, f.SeriesBefore) && !isLimit || after > 2*f.SeriesAfter || 2*after < f.SeriesAfter && (!isLimit || tick > int(w.start)+window) {
		return fmt.Errorf("the rule leaves %d series; before %d, expected %d", after, f.SeriesBefore, f.SeriesAfter)
	}
	return nil
}

// largestMetric returns the most series that one has in the whole run.
func (w *world) largestMetric() (most int) {
	sizes := map[string]int{}
	for _, l := range w.lives {
		sizes[l.Metric]++
		most = max(most, sizes[l.Metric])
	}
	return most
}

// TestScenarios logs the rows of the table in docs/findings.md.
func TestScenarios(t *testing.T) {
	for first, s := range slices.Concat(explosions, quietCases) {
		t.Run(s.name, func(t *testing.T) {
			var right, sound int
			var delays []float64
			for seed := first; seed < first+*seeds; seed++ {
				w := newWorld(seed)
				s.build(w)
				w.addBackground(t)
				v := w.judge(w.play(w.newGuard()))
				// What holds for a metric that is held whole must also hold for a sample of it.
				if w.lacksSpareRoom = true; v.blame == nil && v.other == nil && w.largestMetric() > 8192 {
					sampled := w.judge(w.play(w.newGuard()))
					v.blame, v.other = sampled.blame, sampled.other
				}
				if delays = append(delays, v.delays...); v.blame == nil {
					right++
				}
				if err := errors.Join(v.blame, v.other); err != nil {
					t.Errorf("seed %d, scraped every %.1f ticks: %.900s", seed, w.interval, err)
				} else {
					sound++
				}
			}
			if slices.Sort(delays); len(delays) == 0 {
				t.Logf("| %s | %d of %d |", s.name, right, *seeds)
			} else {
				t.Logf("| %s | %d | %d | %.2f | %.2f |", s.name, right, sound, delays[len(delays)/2]/window, delays[len(delays)-1]/window)
			}
		})
	}
}

// Scraped every two minutes, these crash loops have pauses, and few pods.
func TestACrashLoopIsNoDeployAndDoesNotFillUp(t *testing.T) {
	for _, seed := range []int{75, 110} {
		w := newWorld(seed)
		crashLoop(w)
		w.addBackground(t)
		if v := w.judge(w.play(w.newGuard())); v.blame != nil || v.other != nil {
			t.Errorf("seed %d: %v", seed, errors.Join(v.blame, v.other))
		}
	}
}
