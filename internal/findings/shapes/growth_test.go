package shapes

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cardguard/cardguard/internal/report"
)

// rollouts replaces 40 pods at each of some minutes, which takes 5.
func rollouts(deploys ...float64) func(*scene) {
	return func(s *scene) {
		for pod := range 40 {
			var turns []float64
			for _, at := range deploys {
				turns = append(turns, at+float64(pod)/8)
			}
			s.serve(service{job: "api", release: s.release(turns...) + "-" + num(pod), pods: 1, routes: 15})
		}
	}
}

// senders has some more values of a label come in each minute, each with the same series.
func senders(label string, first int, perMinute float64, metrics, series int) func(*scene) {
	return func(s *scene) {
		for sender := range first + s.rising(0, 30, perMinute) {
			for i := range metrics * series {
				s.outside("sent_"+string(rune('a'+i%metrics))+"_total", label, "web"+num(sender), "kind", num(i/metrics))
			}
		}
	}
}

func TestGrowthIsLeftAlone(t *testing.T) {
	for name, traffic := range map[string]func(*scene){
		"hosts without up":                  senders("host", 20, 5, 1, 16),
		"hosts with one series in a metric": senders("host", 20, 5, 16, 1),
		"clusters without up":               senders("cluster", 1, 0.5, 1, 200),
		"senders with a label of their own": senders("rack", 5, 2, 2, 20),
		"targets behind a collector":        senders("exported_instance", 5, 2, 2, 20),
		"a deploy and its rollback":         rollouts(0, 8),
		"three deploys":                     rollouts(0, 9, 18),
		"a deploy every 9 minutes":          func(s *scene) { s.serve(service{job: "api", release: num(s.steps(0.45)), pods: 40}) },
		"a wave of pods every 8 minutes":    func(s *scene) { s.serve(service{job: "api", pods: 5 + 30*s.steps(0.4)}) },
	} {
		t.Run(name, func(t *testing.T) {
			tl := newTimeline(t, withDrops, traffic)
			tl.until(30)
			tl.wantHealthy(0)
		})
	}
}

func TestAutopilotFoldsNoPodsOfARollbackThatFollowsAtOnce(t *testing.T) {
	tl := newTimeline(t, withDrops, rollouts(0, 5))
	for _, minute := range []float64{11, 15, 30} {
		tl.until(minute)
		tl.wantHealthy(min(tl.alerts, 1))
	}
}

// inTurn replaces 40 pods in turn, some times over and without a pause. Each time takes some minutes.
func inTurn(times int, minutes float64, name func(turn, pod int) string) func(*scene) {
	return func(s *scene) {
		for pod := range 40 {
			turn := min(max(int(math.Floor(s.minute()/minutes-float64(pod)/40))+1, 0), times)
			target := []string{"namespace", "shop", "job", "api", "instance", "10.0." + num(turn) + "." + num(pod), "pod", name(turn, pod)}
			s.outside("up", target...)
			for i := range 30 {
				s.outside("http_total", append(target, "path", word(i))...)
			}
		}
	}
}

// ofReleases names pods as a Deployment does, which runs some releases one after another, and then stays at the last.
func ofReleases(releases ...int) func(turn, pod int) string {
	return func(turn, pod int) string {
		return "api-" + hex(releases[min(turn, len(releases)-1)]) + "-" + hex(100+40*turn+pod)
	}
}

func TestRolloutsWithoutAPauseAreLeftAlone(t *testing.T) {
	for name, traffic := range map[string]func(*scene){
		"two":                      rollouts(0, 5),
		"three":                    rollouts(0, 5, 10),
		"a rollback":               inTurn(2, 5, ofReleases(0, 1, 0)),
		"a slow rollback":          inTurn(2, 12, ofReleases(0, 1, 0)),
		"a rollback and a retry":   inTurn(3, 4, ofReleases(0, 1, 0, 1)),
		"three that are very fast": inTurn(3, 2, ofReleases(0, 1, 2, 3)),
		"three that are slow":      inTurn(3, 9, ofReleases(0, 1, 2, 3)),
	} {
		t.Run(name, func(t *testing.T) {
			tl := newTimeline(t, withDrops, traffic)
			for _, minute := range []float64{11, 16, 30, 45} {
				tl.until(minute)
				tl.wantHealthy(0)
			}
		})
	}
}

func TestAutopilotFoldsNoPodsOfThreeRolloutsWhateverTheirNames(t *testing.T) {
	for _, minutes := range []float64{3, 5, 9, 12} {
		t.Run(fmt.Sprint(minutes, " minutes each"), func(t *testing.T) {
			tl := newTimeline(t, withDrops, inTurn(3, minutes, func(turn, pod int) string { return "api-" + hex(40*turn+pod) }))
			for _, minute := range []float64{3*minutes + 1, 3*minutes + 15} {
				tl.until(minute)
				tl.wantHealthy(min(tl.alerts, 1))
			}
		})
	}
}

func TestAutopilotFoldsNoPodsOfThreeRolloutsThatAddSeries(t *testing.T) {
	tl := newTimeline(t, withDrops, func(s *scene) {
		for pod := range 40 {
			at := float64(pod) / 8
			release, routes := s.release(at, at+5, at+10), 15
			if s.minute() >= at {
				routes = 22
			}
			s.serve(service{job: "api", release: num(pod) + release, pods: 1, routes: routes})
		}
	})
	for _, minute := range []float64{16, 30} {
		tl.until(minute)
		tl.wantHealthy(min(tl.alerts, 1))
	}
}

func TestPodsOfOneReleaseThatKeepBeingReplacedAreFoundAndHeld(t *testing.T) {
	for name, c := range map[string]struct {
		traffic   func(*scene)
		due, held float64
	}{
		"the old release": {inTurn(100, 5, ofReleases(0)), 11, 23},
		"a new release":   {inTurn(100, 5, ofReleases(0, 1)), 11, 23},
		"slowly":          {inTurn(100, 12, ofReleases(0)), 18, 55},
	} {
		t.Run(name, func(t *testing.T) {
			tl := newTimeline(t, withDrops, c.traffic)
			if tl.until(c.due); tl.alerts != 1 {
				t.Fatalf("%d alerts", tl.alerts)
			}
			if tl.until(c.held); tl.only().State != report.Contained || tl.alerts != 1 {
				t.Errorf("%d alerts, and %+v", tl.alerts, tl.only())
			}
		})
	}
}

// The finding must not open so early that autopilot, which waits out a rollback, leaves it open for long.
func TestPodsReplacedInTurnAreHeldWithinTenMinutesOfTheAlert(t *testing.T) {
	i := slices.IndexFunc(explodingShapes, func(s shape) bool { return s.name == "pods replaced over and over in turn" })
	for seed := range uint64(24) {
		tr := newTrial(t, explodingShapes[i], unattended, scene{random: rand.New(rand.NewPCG(1, seed)), perWindow: 12})
		tr.awaitFindings()
		if tr.watchFor(0.5); tr.only().State != report.Contained {
			t.Errorf("seed %d: %+v", seed, tr.only())
		}
	}
}

func TestExplosionsThatLookLikeGrowthAreFound(t *testing.T) {
	idIn := func(label string, old int) func(*scene) {
		return func(s *scene) {
			s.serve(service{job: "api", pods: 1})
			for i := range old + s.rising(0, 40, 200) {
				s.inside("http_total", "namespace", "shop", "job", "api", "instance", "api-0:80", label, hex(i))
			}
		}
	}
	for name, c := range map[string]struct {
		traffic func(*scene)
		label   string
		due     float64
	}{
		"an id in instance_id":       {idIn("instance_id", 0), "instance_id", 11},
		"an id in exported_instance": {idIn("exported_instance", 50), "exported_instance", 11},
		"an id in exported_pod":      {idIn("exported_pod", 0), "exported_pod", 11},
		"an id in exported_pod that begins with a few": {func(s *scene) {
			if idIn("exported_pod", 0)(s); s.minute() >= -1 {
				s.inside("http_total", "namespace", "shop", "job", "api", "instance", "api-0:80", "exported_pod", hex(0))
			}
		}, "exported_pod", 11},
		"an id in host":                    {idIn("host", 50), "host", 11},
		"users who bring the usual series": {senders("user", 20, 40, 1, 10), "user", 9},
		"a new service beside a large target": {func(s *scene) {
			if s.serve(service{job: "gateway", pods: 1, routes: 750}); s.minute() >= 0 {
				s.serve(service{job: "api", pods: 8, ids: s.rising(0, 40, 25)})
			}
		}, "path", 14},
		"pods that keep coming beside a large target": {func(s *scene) {
			s.serve(service{job: "gateway", pods: 1, routes: 750})
			for pod := range s.rising(0, 40, 1) {
				s.serve(service{job: "api", release: num(pod), pods: 1, ids: s.rising(float64(pod), 40, 25)})
			}
		}, "path", 17},
		"bursts every 8 minutes": {func(s *scene) { s.serve(service{job: "api", pods: 2, ids: 300 * s.steps(0.4)}) }, "path", 19},
		"pods that all crash every 6 minutes": {func(s *scene) {
			s.serve(service{job: "api", release: num(s.steps(0.3)), pods: 40})
		}, "pod", 21},
	} {
		t.Run(name, func(t *testing.T) {
			tl := newTimeline(t, withDrops, c.traffic)
			if tl.until(c.due); !slices.Contains(tl.only().Labels, c.label) {
				t.Fatalf("got %+v", tl.only())
			}
			tl.until(c.due + 6)
			query := `count(count by (` + c.label + `) (last_over_time({__name__=~"http_total|sent_a_total"}[1m])))`
			held := tl.valueNow(query)
			if tl.until(c.due + 16); tl.valueNow(query) > held || tl.alerts != 1 {
				t.Errorf("%v values became %v after %d alerts: %+v", held, tl.valueNow(query), tl.alerts, tl.only())
			}
		})
	}
}
