package shapes

import (
	"slices"
	"strings"
	"testing"

	"github.com/cardguard/cardguard/internal/report"
)

func TestAHealthyNeighbourStaysOutOfTheScope(t *testing.T) {
	arrives := func(minute float64, routes func(*scene) int) func(*scene) {
		return func(s *scene) {
			if s.minute() >= minute {
				s.serve(service{job: "web", pods: 4, routes: routes(s)})
			}
		}
	}
	for name, neighbour := range map[string]func(*scene){
		"it is deployed":                    func(s *scene) { s.serve(service{job: "web", release: s.release(15), pods: 4, routes: 25}) },
		"it is new":                         arrives(20, func(*scene) int { return 25 }),
		"it comes before the finding":       arrives(5, func(*scene) int { return 25 }),
		"its routes fill up":                arrives(20, func(s *scene) int { return 1 + s.rising(20, 28, 4) }),
		"they fill up as the finding opens": arrives(4, func(s *scene) int { return 1 + s.rising(4, 12, 4) }),
	} {
		t.Run(name, func(t *testing.T) {
			tl := newTimeline(t, withDrops, func(s *scene) {
				s.serve(service{job: "api", pods: 2, ids: s.rising(0, 50, 70)})
				neighbour(s)
			})
			tl.until(48)
			if tl.wantHeld(); strings.Contains(tl.only().Scope, "web") {
				t.Errorf("the scope is %s", tl.only().Scope)
			}
		})
	}
}

func TestARuleOutlastsADeployThatChangesATargetLabel(t *testing.T) {
	for _, label := range []string{"commit", "podName", "build"} {
		t.Run(label, func(t *testing.T) {
			tl := newTimeline(t, withDrops, func(s *scene) {
				s.serve(service{job: "api", release: s.release(20), pods: 2, ids: s.rising(0, 12, 100), labels: []string{label, s.release(20)}})
				s.serve(service{job: "api", release: "old", pods: 1, labels: []string{label, "old"}})
				s.serve(service{job: "web", pods: 2, labels: []string{label, "web"}})
			})
			tl.until(22)
			tl.wantHeld()
		})
	}
}

func TestAScopeNamesTheAppWithinASharedJob(t *testing.T) {
	tl := newTimeline(t, withDrops, func(s *scene) {
		s.serve(service{job: "pods", release: "api", pods: 2, ids: s.rising(0, 12, 100), labels: []string{"app", "api"}})
		s.serve(service{job: "pods", release: "web", pods: 2, routes: 10 + s.rising(15, 16, 5), labels: []string{"app", "web"}})
	})
	tl.until(20)
	tl.wantHeld()
}

func TestHealthySeriesDoNotReopenAFinding(t *testing.T) {
	changes := map[string]service{
		"another team arrives":  {team: "pay", job: "web", pods: 30},
		"another job arrives":   {job: "web", pods: 30},
		"the job is scaled out": {job: "api", release: "more", pods: 30},
	}
	for name, change := range changes {
		for holder, rules := range map[string]string{"autopilot": withDrops, "a drop": "#"} {
			t.Run(name+" under "+holder, func(t *testing.T) {
				tl := newTimeline(t, rules, func(s *scene) {
					if s.serve(service{job: "api", pods: 4, ids: s.rising(0, 12, 40)}); s.minute() > 25 {
						s.serve(change)
					}
				})
				if tl.until(14); rules != withDrops {
					tl.load("fix", `rewrites: [{name: mine, match: '{path=~"/item/.*"}', drop: true}]`)
				}
				tl.until(32)
				tl.wantHeld()
			})
		}
	}
}

func TestADeployUnderALimitDoesNotReopenAFinding(t *testing.T) {
	tl := newTimeline(t, withDrops, func(s *scene) {
		s.serve(service{job: "api", release: s.release(25), pods: 1, routes: 300, ids: s.rising(0, 16, 150)})
	})
	tl.until(20)
	flowing := tl.valueNow(storedIDs)
	tl.until(55)
	tl.want(storedIDs, flowing)
	if tl.wantHealthy(1); tl.only().State != report.Contained || !strings.HasPrefix(tl.only().AutopilotRule, "limits:") {
		t.Errorf("got %+v", tl.only())
	}
}

func TestARuleThatNoLongerHoldsEveryPodReopensItsFinding(t *testing.T) {
	for _, pod := range []string{"shop0", "shop1"} {
		t.Run(pod, func(t *testing.T) {
			tr := begin(t, plain, "", users)
			rule := tr.only().Rule
			tr.load("fix", rule)
			tr.wantState(report.Contained, 0.3, 0.5)
			tr.load("fix", strings.ReplaceAll(rule, `code="404"`, `code="404",pod="`+pod+`"`))
			tr.wantState(report.Open, 0.3, 0.3)
		})
	}
}

func TestAutopilotFollowsAnExplosionThatSpreadsAfterItLevelsOff(t *testing.T) {
	for name, second := range map[string]service{
		"from a canary to the rest": {job: "api", pods: 3, labels: []string{"track", "stable"}},
		"to another app":            {job: "api", pods: 3, labels: []string{"app", "other"}},
		"to another job":            {job: "web", pods: 3},
	} {
		t.Run(name, func(t *testing.T) {
			tl := newTimeline(t, withDrops, func(s *scene) {
				s.serve(service{job: "api", release: "canary", pods: 1, ids: s.rising(0, 14, 200), labels: []string{"track", "canary", "app", "api"}})
				second.release, second.ids = s.release(25), s.rising(25, 45, 40)
				s.serve(second)
			})
			tl.until(36)
			tl.wantHeld()
		})
	}
}

func TestASpreadReopensAFindingWhoseRuleIsTooNarrow(t *testing.T) {
	tl := newTimeline(t, "#", func(s *scene) {
		s.serve(service{job: "api", pods: 2, ids: s.rising(0, 12, 100)})
		s.serve(service{job: "web", pods: 2, ids: s.rising(25, 45, 60)})
	})
	tl.until(14)
	tl.load("fix", tl.only().Rule)
	if tl.until(36); tl.only().State != report.Open {
		t.Fatalf("got %+v", tl.only())
	}
	tl.load("fix", tl.only().Rule)
	tl.until(42)
	tl.want(storedIDs, 0)
	tl.wantHealthy(2)
}

func TestASecondCauseInAMetricGetsItsOwnFinding(t *testing.T) {
	for _, job := range []string{"api", "web"} {
		t.Run("in "+job, func(t *testing.T) {
			tl := newTimeline(t, withDrops, func(s *scene) {
				s.serve(service{job: "api", pods: 2, ids: s.rising(0, 14, 150)})
				s.serve(service{job: "web", pods: 2})
				for i := range s.rising(25, 45, 150) {
					s.inside("http_total", "namespace", "shop", "job", job, "status", "200", "path", "/"+job+word(0), "user", hex(i))
				}
			})
			tl.until(42)
			tl.want(`count(last_over_time({user!=""}[1m])) or vector(0)`, 0)
			tl.wantHealthy(2)
			if listed := tl.report().Findings; slices.ContainsFunc(listed, func(f report.Finding) bool { return f.State != report.Contained || len(f.Labels) != 1 }) {
				t.Errorf("got %+v", listed)
			}
		})
	}
}

func TestARuleTakesOnALabelThatJoinsTheExplosion(t *testing.T) {
	tl := newTimeline(t, withDrops, func(s *scene) {
		s.serve(service{job: "api", pods: 2})
		for i := range s.rising(0, 50, 140) {
			labels := []string{"namespace", "shop", "job", "api", "status", "200", "path", item(i)}
			if i > 2800 {
				labels = append(labels, "user", hex(i))
			}
			s.inside("http_total", labels...)
		}
	})
	tl.until(32)
	tl.want(`count(last_over_time({user!=""}[1m])) or vector(0)`, 0)
	tl.wantHeld()
}

func TestALimitContainsAnExplosionThatHasLevelledOff(t *testing.T) {
	tr := begin(t, restarted, "", users)
	tr.load("fix", "limits: [{name: mine, labels: [user], max_values: 10}]")
	// The restart keeps the detector from seeing the last series arrive.
	tr.restart()
	tr.next()
	tr.repeated = tr.sent
	tr.wantState(report.Contained, 0.3, 2.5)
}
