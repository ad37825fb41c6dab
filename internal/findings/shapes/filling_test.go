package shapes

import (
	"math"
	"testing"
)

// startUp emits the histogram of pods that started at some minute. Each exports a route only
// from its first request, which comes after a wait of some minutes on average.
func (s *scene) startUp(release string, pods, routes int, at, wait float64) {
	for pod := range pods {
		target := []string{"namespace", "shop", "job", "cart", "instance", "cart" + release + num(pod)}
		s.outside("up", target...)
		for route := range routes {
			chance, rarity := math.Mod(float64(route*37+pod*11+1)*math.Phi, 1), 0.2+1.6*float64(route)/float64(routes)
			if s.minute()-at < -wait*rarity*math.Log(1-0.999*chance) {
				continue
			}
			for _, le := range []string{"0.01", "0.025", "0.05", "0.1", "0.25", "0.5", "1", "2.5", "5", "10", "+Inf"} {
				s.outside("cart_seconds_bucket", append(target, "route", "/"+word(route), "le", le)...)
			}
		}
	}
}

// slowDeploys has some pods for long, and others from each of some minutes.
func slowDeploys(before, after int, wait float64, deploys ...float64) func(*scene) {
	return func(s *scene) {
		pods, at := before, -500.0
		for _, deploy := range deploys {
			if deploy <= s.minute() {
				pods, at = after, deploy
			}
		}
		s.startUp(s.release(append([]float64{}, deploys...)...), pods, 60, at, wait)
	}
}

func TestPodsThatShowTheirSeriesSlowlyAreLeftAlone(t *testing.T) {
	newService := func(pods, routes int, wait float64) func(*scene) {
		return func(s *scene) {
			if s.serve(service{job: "api", pods: 2}); s.minute() >= 0 {
				s.startUp("", pods, routes, 0, wait)
			}
		}
	}
	for name, traffic := range map[string]func(*scene){
		"three deploys":                  slowDeploys(6, 6, 3, 0, 15, 30),
		"three deploys, further apart":   slowDeploys(6, 6, 6, 0, 20, 40),
		"a deploy to thrice the pods":    slowDeploys(3, 9, 6, 0),
		"a new service":                  newService(6, 40, 3),
		"a new service with many routes": newService(2, 90, 6),
	} {
		t.Run(name, func(t *testing.T) {
			tl := newTimeline(t, withDrops, traffic)
			tl.until(55)
			tl.wantHealthy(0)
		})
	}
}

func TestWordsThatKeepComingAreAnExplosionInANewService(t *testing.T) {
	tl := newTimeline(t, withDrops, func(s *scene) {
		if s.serve(service{job: "api", pods: 2}); s.minute() >= 0 {
			s.startUp("", 3, s.rising(0, 40, 8), 0, 0)
		}
	})
	if tl.until(10); tl.only().Labels[0] != "route" {
		t.Errorf("got %+v", tl.only())
	}
}

func TestTheHistogramsOfHealthyPodsAreNotFoldedForGoodAfterACrashLoop(t *testing.T) {
	tl := newTimeline(t, withDrops, func(s *scene) { s.startUp(num(s.rising(0, 16, 1))+"-", 10+s.rising(15, 16, 8), 6, -500, 1) })
	if tl.until(15); !tl.only().Autopilot {
		t.Fatalf("got %+v", tl.only())
	}
	tl.until(65)
	tl.wantHealthy(1)
}

func TestAnExplosionInManyJobsLeavesTheOthersAloneAndTellsWhatItsRuleLeaves(t *testing.T) {
	tl := newTimeline(t, withDrops, func(s *scene) {
		for _, job := range []string{"api", "web", "cart", "auth", "feed"} {
			s.serve(service{job: job, pods: 1, ids: s.rising(0, 12, 60)})
		}
		s.serve(service{job: "calm", pods: 2, routes: 10 + s.rising(25, 26, 3)})
		s.serve(service{job: "new", pods: s.rising(22, 23, 8)})
	})
	for _, minute := range []float64{18, 40} {
		tl.until(minute)
		tl.wantHeld()
		if got, want := float64(tl.only().SeriesAfter), tl.valueNow("count(last_over_time(http_total[1m]))"); math.Abs(got-want) > want/20 {
			t.Errorf("at minute %v the rule is said to leave %v series, and leaves %v", minute, got, want)
		}
	}
}
