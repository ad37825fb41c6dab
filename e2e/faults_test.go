package e2e

import (
	"flag"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/cardguard/cardguard/e2e/harness"
)

var faultSeed = flag.Uint64("fault-seed", 1, "picks the moments at which the guard is killed")

func TestKillsAndUpstreamFaultsLoseNothing(t *testing.T) {
	t.Parallel()
	const kills, limit = 20, 200
	storage := harness.StartStorage(t)
	upstream := harness.StartProxy(t, storage.WriteURL)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: upstream.WriteURL, Window: 12 * time.Second, Rules: `
rewrites:
  - {name: no-user-id, match: downloads_total, drop_labels: [user_id]}
limits:
  - {name: requests, match: http_requests_total, max_series: 200}
`})
	target := harness.StartTarget(t, nil)
	sender := harness.StartSender(t, harness.SenderOptions{
		Jobs:   []harness.Job{harness.JobOf("shop", target)},
		Writes: []harness.RemoteWrite{{URL: guard.WriteURL}},
	})
	shop := &shop{regulars: 20}
	launch(t, func(metrics promauto.Factory) func() {
		sell, download := shop.app(metrics), downloadsApp(metrics)
		return func() {
			sell()
			download()
		}
	}, []*harness.Target{target}, storage)
	awaitSeries(t, storage, "downloads_total", 1)

	shop.newcomers.Store(6) // the budget fills about halfway through the kills
	random := rand.New(rand.NewPCG(*faultSeed, 0))
	pause := func() { time.Sleep(time.Duration(100+random.IntN(1400)) * time.Millisecond) }
	faults := []harness.Fault{harness.Fail, harness.Hang, harness.LoseAnswers}
	for kill := range kills {
		pause()
		switch kill % 4 {
		case 1: // the guard dies during a fault
			upstream.Set(faults[kill/4%len(faults)])
			pause()
		case 3: // the guard lives through a fault
			upstream.Set(faults[kill/4%len(faults)])
			pause()
			upstream.Set(harness.Healthy)
			pause()
		}
		if kill == 6 || kill == 14 {
			storage.Restart()
			pause()
		}
		guard.Kill()
		upstream.Set(harness.Healthy)
		guard.Start()
	}

	awaitAdmitted(t, storage, sender, "http_requests_total", limit)
	awaitSame(t, storage, sender, `{__name__=~"shop_.*"}`)
	target.AwaitScrapes(3)
	from := time.Now()
	target.AwaitScrapes(8)
	to := time.Now()
	awaitNewer(t, storage, "downloads_total", to)

	merged, sources := storage.Read("downloads_total"), sender.Read("downloads_total")
	expectNoSpike(t, merged, sources)
	expectSameRise(t, merged, sources, from, to)
	got, truth := totalRise(merged), totalRise(sources)
	t.Logf("the merged counter kept %.0f%% of its sources' rise", 100*got/truth)
	// A crash may lose two scrapes before it, and the one at which the sources are seen again.
	if least := truth - kills*3*downloadsPerScrape; got > truth || got < least {
		t.Errorf("the merged counter rose by %v, want from %v to %v", got, least, truth)
	}
	awaitAdmitted(t, storage, sender, "http_requests_total", limit)
}

func TestAnOutageIsNotSilence(t *testing.T) {
	t.Parallel()
	const window = 4 * time.Second
	storage := harness.StartStorage(t)
	upstream := harness.StartProxy(t, storage.WriteURL)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: upstream.WriteURL, Window: window, Rules: `
limits:
  - {name: sessions, match: sessions, max_series: 10}
`})
	var clock scrapeClock
	expectOldOnesKeepTheirPlaces := func() {
		t.Helper()
		at := clock.next()
		harness.Write(t, guard.WriteURL, nil, append(perUser(at, 1, "sessions", 10, 20), perUser(at, 1, "sessions", 0, 10)...)...)
		harness.Check(t, equal("stored series", len(storage.Read("sessions")), 10))
		harness.Check(t, equal("series in the last write", len(storage.Read("sessions").Between(at, at)), 10))
	}
	harness.Write(t, guard.WriteURL, nil, perUser(clock.next(), 1, "sessions", 0, 10)...)

	upstream.Set(harness.Fail)
	for end := time.Now().Add(3 * window / 2); time.Now().Before(end); {
		answer, err := harness.TryWrite(guard.WriteURL, nil, harness.Point(clock.next(), 1, "up"))
		harness.Check(t, err)
		harness.Check(t, equal("status during the outage", answer.Status, http.StatusServiceUnavailable))
	}
	upstream.Set(harness.Healthy)
	expectOldOnesKeepTheirPlaces()

	guard.Kill()
	time.Sleep(3 * window / 2)
	guard.Start()
	expectOldOnesKeepTheirPlaces()
}

func TestAnUnauthorisedSenderTakesNoPlace(t *testing.T) {
	t.Parallel()
	storage := harness.StartStorage(t)
	upstream := harness.StartGate(t, storage.URL, "Authorization", "Bearer right", http.StatusUnauthorized)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: upstream, Rules: sessionLimit(10)})
	var clock scrapeClock
	for _, stranger := range []http.Header{nil, {"Authorization": {"Bearer wrong"}}} {
		answer, err := harness.TryWrite(guard.WriteURL, stranger, perUser(clock.next(), 1, "sessions", 100, 200)...)
		harness.Check(t, err)
		expect(t, equal("a stranger's status", answer.Status, http.StatusUnauthorized))
	}
	harness.Write(t, guard.WriteURL, http.Header{"Authorization": {"Bearer right"}}, perUser(clock.next(), 1, "sessions", 0, 10)...)
	expect(t, equal("stored series", len(storage.Read("sessions")), 10))
	if strings.Contains(guard.Log(), "Bearer") {
		t.Error("the log shows a sender's credentials")
	}
}
