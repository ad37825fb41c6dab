package shapes

import (
	"testing"

	"github.com/cardguard/cardguard/internal/report"
)

func TestARuleStaysWhileItSaves(t *testing.T) {
	for name, traffic := range map[string]func(*scene){
		"the job is down for 37 minutes": func(s *scene) {
			if s.minute() < 25 || s.minute() > 62 {
				s.serve(service{job: "api", pods: 2, ids: s.rising(0, 12, 100)})
			}
			s.serve(service{job: "web", pods: 2})
		},
		"it levels off lower after a deploy, beside a large job": func(s *scene) {
			ids := s.rising(0, 14, 100)
			if s.minute() >= 20 {
				ids = s.rising(20, 22, 100)
			}
			s.serve(service{job: "api", release: s.release(20), pods: 2, ids: ids})
			s.serve(service{job: "web", pods: 85})
		},
		"a large job leaves": func(s *scene) {
			if s.serve(service{job: "api", pods: 2, ids: s.rising(0, 14, 90)}); s.minute() < 20 {
				s.serve(service{job: "web", pods: 70})
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			tl := newTimeline(t, withDrops, traffic)
			tl.until(80)
			tl.wantHeld()
		})
	}
}

func TestARuleStaysForAFloodOfNamesThatWasDown(t *testing.T) {
	tl := newTimeline(t, withDrops, func(s *scene) {
		for i := 0; i < s.rising(0, 14, 120) && (s.minute() < 25 || s.minute() > 62); i++ {
			s.inside("run_"+num(i)+"_total", "job", "etl")
		}
	})
	tl.until(80)
	tl.want(`count({job="etl"})`, 1)
	tl.wantHeld()
}

func TestTheFirstFewNamesOfAFloodAreNotSpared(t *testing.T) {
	tl := newTimeline(t, withDrops, func(s *scene) {
		for i := range s.rising(-1, 0, 3) + s.rising(1, 14, 120) {
			s.inside("run_"+num(i)+"_total", "job", "etl")
		}
	})
	tl.until(25)
	tl.want(`count({job="etl"})`, 1)
	tl.wantHeld()
}

func TestARuleGoesOnceTheSourceSendsTemplates(t *testing.T) {
	for name, c := range map[string]struct {
		metric          string
		pods, templates int
	}{
		"a gauge":                {"inflight", 2, 1},
		"a gauge of many pods":   {"inflight", 20, 10},
		"a counter of many pods": {"calls_total", 20, 10},
	} {
		t.Run(name, func(t *testing.T) {
			tl := newTimeline(t, withDrops, func(s *scene) {
				for pod := range c.pods {
					emit := func(emit emitSeries, n int, path func(int) string) {
						for i := range n {
							emit(c.metric, "job", "api", "pod", s.release(20)+num(pod), "path", path(i))
						}
					}
					if emit(s.outside, 3, word); s.minute() < 20 {
						emit(s.inside, s.rising(0, 14, 160)/c.pods, item)
					} else {
						emit(s.outside, c.templates, func(i int) string { return word(i) + "/:id" })
					}
				}
			})
			tl.until(84)
			if tl.wantHealthy(1); len(tl.report().Findings)+len(tl.report().Rules) > 0 {
				t.Errorf("the findings are %+v", tl.report().Findings)
			}
		})
	}
}

func TestAutopilotStopsMergingACounterThatTurnsOutToBeAGauge(t *testing.T) {
	for rules, c := range map[string]struct {
		left  float64
		state report.FindingState
	}{mergesOnly: {1800, report.Open}, withDrops: {0, report.Contained}} {
		t.Run(rules, func(t *testing.T) {
			tl := newTimeline(t, rules, func(s *scene) {
				for i := range 20 {
					s.outside("connections_total", "job", "db", "path", word(i))
				}
				for i := range s.rising(0, 12, 150) {
					s.inside("connections_total", "job", "db", "path", item(i))
				}
			})
			tl.gauge = "connections_total"
			tl.until(20)
			tl.want(`count(last_over_time(connections_total{path=""}[1m])) or vector(0)`, 0)
			tl.want(storedIDs, c.left)
			tl.want(`count(connections_total{path!~"|/item/.*"})`, 20)
			if tl.only().Lossless || tl.only().State != c.state {
				t.Errorf("got %+v", tl.only())
			}
		})
	}
}
