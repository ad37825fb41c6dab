package e2e

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/e2e/harness"
	"github.com/cardguard/cardguard/internal/report"
)

// visits writes visits_total until the test ends, for a hundred regulars and for
// newcomers that come once. Unlike a scrape, it can't time out on a busy machine.
type visits struct {
	newcomers atomic.Int64

	mu sync.Mutex
	// totals holds, for each scrape, all newcomers' visits so far. Autopilot leaves the regulars alone.
	totals []harness.Sample
}

func (v *visits) count(at time.Time, total int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.totals = append(v.totals, harness.Sample{Timestamp: at.UnixMilli(), Value: float64(total)})
}

func (v *visits) written() harness.Stored {
	v.mu.Lock()
	defer v.mu.Unlock()
	return harness.Stored{"visits": {Samples: slices.Clone(v.totals)}}
}

func startVisits(t *testing.T, url string) *visits {
	const regulars = 100
	v := new(visits)
	write := func(points []prompb.TimeSeries) {
		for t.Context().Err() == nil {
			if answer, err := harness.TryWrite(url, nil, points...); err == nil && answer.Status < 500 {
				expect(t, equal("the class of a write's status", answer.Status/100, 2))
				return
			}
			time.Sleep(30 * time.Millisecond)
		}
	}
	var writing sync.WaitGroup
	t.Cleanup(writing.Wait)
	writing.Go(func() {
		var clock scrapeClock
		for scrape, users := 1.0, regulars; t.Context().Err() == nil; scrape++ {
			at, first := clock.next(), users
			users += int(v.newcomers.Load())
			v.count(at, users-regulars)
			write(perUser(at, scrape, "visits_total", 0, regulars))
			write(perUser(at, 1, "visits_total", first, users))
		}
	})
	return v
}

func TestClusterHasOneFindingOneAlertAndOneAutopilotRule(t *testing.T) {
	t.Parallel()
	const window = 12 * time.Second
	alertmanager, storage := harness.StartAlertmanager(t), harness.StartStorage(t)
	guards := startFleet(t, 3, harness.StartValkey(t).URL, harness.GuardOptions{
		Upstream: storage.WriteURL, Window: window, Rules: "autopilot: {}",
		Flags: []string{"--alertmanager.url=" + alertmanager.URL},
	})
	visits := startVisits(t, guards.startBalancer(t).WriteURL)
	for _, guard := range guards {
		awaitLearned(t, guard)
	}
	visits.newcomers.Store(100)
	finding := awaitFinding(t, guards[0])

	const merged = `visits_total{user_id=""}`
	awaitAgreement := func() {
		t.Helper()
		awaitNewer(t, storage, merged, time.Now().Add(time.Second))
		guards.await(t, "shows the finding and its rule", func(g *harness.Guard) error {
			r := g.Report()
			if len(r.Findings) != 1 || len(r.Rules) != 1 {
				return fmt.Errorf("findings %+v and rules %+v, want one of each", r.Findings, r.Rules)
			}
			return errors.Join(
				equal("the finding", r.Findings[0].ID, finding.ID),
				equal("the rule", r.Rules[0].Name, "autopilot:"+finding.ID),
				equal("it has merged", r.Rules[0].MergedSamples > 0, true))
		})
	}
	awaitAgreement()
	awaitState(t, guards[0], report.Contained)
	stored := len(storage.Read("visits_total"))
	for range 2 {
		guards.owner(t).Restart()
		awaitAgreement()
	}
	// A newcomer's first value counts once the owner has watched for a quarter window.
	from := time.Now().Add(window / 2)
	to := from.Add(2 * window)
	time.Sleep(time.Until(to))
	awaitNewer(t, storage, merged, to)
	expectSameRise(t, storage.Read(merged), visits.written(), from, to)
	expect(t, equal("stored series", len(storage.Read("visits_total")), stored))
	awaitAlert(t, alertmanager, "resolved")
	if notified := alertmanager.Notified(); len(notified) != 2 || notified[0].Status != "firing" {
		t.Errorf("want one alert that fires and ends, got %+v", notified)
	}
}
