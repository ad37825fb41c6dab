package shapes

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cardguard/cardguard/internal/report"
)

const (
	mergesOnly = "autopilot: {}"
	// storedIDs counts the exploding series that the storage got in the last scrape.
	storedIDs = `count(last_over_time({path=~"/item/[0-9a-f]+"}[1m])) or vector(0)`
)

// timeline is a trial that is scraped once a minute, and counts the alerts.
type timeline struct {
	*trial
	states map[string]report.FindingState
	alerts int
}

func newTimeline(t *testing.T, rules string, traffic func(*scene)) *timeline {
	t.Parallel()
	tr := newTrial(t, shape{traffic: traffic}, plain, scene{random: rand.New(rand.NewPCG(1, uint64(*shapeSeed))), perWindow: 20})
	tr.load("rules", rules)
	return &timeline{trial: tr, states: map[string]report.FindingState{}}
}

// until plays up to a minute, and stores its last few scrapes.
func (tl *timeline) until(minute float64) {
	for tl.minute() < minute {
		tl.tap.open = tl.minute() > minute-4
		for _, f := range tl.next() {
			if f.State == report.Open && tl.states[f.ID] != report.Open {
				tl.alerts++
			}
			tl.states[f.ID] = f.State
		}
	}
}

func (tl *timeline) want(query string, want float64) {
	tl.Helper()
	if got := tl.valueNow(query); got != want {
		tl.Errorf("at minute %.0f, %s is %v, want %v, with %+v", tl.minute(), query, got, want, tl.report().Findings)
	}
}

// wantHealthy wants every series outside the explosion stored as it was sent, after so many alerts.
func (tl *timeline) wantHealthy(alerts int) {
	tl.Helper()
	if tl.alerts != alerts {
		tl.Errorf("%d alerts by minute %.0f, want %d, with %+v", tl.alerts, tl.minute(), alerts, tl.report().Findings)
	}
	result, stored := tl.query(`last_over_time({__name__=~".+"}[1m])`, tl.now.Add(-tl.interval()), tl.now.Add(-tl.interval())), map[string]float64{}
	for _, s := range result {
		stored[nameOf(s.Metric)] = s.Floats[0].F
	}
	for _, s := range tl.sent {
		if got := stored[s.labels.String()]; s.isOutside && got != s.samples[len(s.samples)-1].Value {
			tl.Fatalf("at minute %.0f, %s is %v, with %+v", tl.minute(), s.labels, got, tl.report().Findings)
		}
	}
}

// wantHeld wants one alert so far, the finding contained, no exploding series stored and no other changed.
func (tl *timeline) wantHeld() {
	tl.Helper()
	tl.want(storedIDs, 0)
	tl.wantHealthy(1)
	if f := tl.only(); f.State != report.Contained {
		tl.Errorf("at minute %.0f: %+v", tl.minute(), f)
	}
}

func (s *scene) minute() float64 { return s.age * 20 }

// rising counts what comes at a pace, from one minute to another.
func (s *scene) rising(from, to, perMinute float64) int {
	return int(max(min(s.minute(), to)-from, 0) * perMinute)
}

// release names the version that runs, after deploys at some minutes.
func (s *scene) release(deploys ...float64) string {
	return "v" + num(len(slices.DeleteFunc(deploys, func(at float64) bool { return at > s.minute() })))
}

// service is a job whose pods have 10 healthy routes, unless it says otherwise, and some ids in path each.
type service struct {
	team, job, release string
	pods, routes, ids  int
	labels             []string
}

func (s *scene) serve(v service) {
	for pod := range v.pods {
		name := v.job + v.release + "-" + num(pod)
		target := slices.Clip(append([]string{"namespace", cmp.Or(v.team, "shop"), "job", v.job, "instance", name + ":80", "pod", name}, v.labels...))
		s.outside("up", target...)
		for i := range cmp.Or(v.routes, 10) {
			for _, status := range []string{"200", "500"} {
				s.outside("http_total", append(target, "status", status, "path", "/"+v.job+word(i))...)
			}
		}
		for i := range v.ids {
			s.inside("http_total", append(target, "status", "200", "path", item(i*v.pods+pod))...)
		}
	}
}
