package guard

import (
	"fmt"
	"testing"
	"time"
)

func TestFirstValuesStillCountWhenTheOwnerChanges(t *testing.T) {
	r := newClusterRig(t, mergeDownloads)
	// Each event is a new source, which is then exposed for good.
	points := []point{{`downloads_total{user="old"}`, 1e6}}
	events := func(n int) (increase float64) {
		for range n {
			r.wait(15 * time.Second)
			points = append(points, point{fmt.Sprintf(`downloads_total{user="%d"}`, len(points)), 1})
			if answer := r.write(points...); !answer.OK() {
				r.Fatalf("write got %d: %s", answer.Status, answer.Body)
			}
		}
		r.wait(2 * time.Second)
		return increaseOf(r.storedValues("downloads_total"))
	}
	before := events(40)
	r.stopGuard(r.ownerIndex())
	// The change may cost the rise of a scrape or two.
	if rise := events(16) - before; rise < 14 || rise > 16 {
		t.Errorf("16 events in the first quarter window of a new owner add %v", rise)
	}
}

func TestOldCountersUnderNewLabelsAreNoRiseWhicheverGuardGetsTheirUp(t *testing.T) {
	r := newClusterRig(t, "rewrites: [{name: a, match: downloads_total, keep_labels: [job]}]")
	for i := range 60 {
		// The labels change three times, and the guards take the requests in turn.
		target := fmt.Sprintf(`job="j",instance="a",role="%d"`, max(i-25, 0)/10)
		var points []point
		for user := range 20 {
			points = append(points, point{fmt.Sprintf(`downloads_total{%s,user="%d"}`, target, user), 1})
		}
		for _, request := range [][]point{points, {{"up{" + target + "}", 1}}} {
			if answer := r.write(request...); !answer.OK() {
				r.Fatalf("write got %d: %s", answer.Status, answer.Body)
			}
		}
		r.wait(15 * time.Second)
	}
	if rise := increaseOf(r.storedValues(`downloads_total{job="j"}`)); rise != 0 {
		t.Errorf("counters that stand still rose by %v", rise)
	}
}
