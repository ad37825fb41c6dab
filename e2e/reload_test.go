package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cardguard/cardguard/e2e/harness"
)

const misspelledRules = "limits:\n  - name: sessions\n    max_serise: 5\n"

func sessionLimit(maxSeries int) string {
	return fmt.Sprintf("limits: [{name: sessions, match: sessions, max_series: %d}]\n", maxSeries)
}

func TestReload(t *testing.T) {
	t.Parallel()
	storage := harness.StartStorage(t)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: storage.WriteURL, Rules: sessionLimit(10)})
	var clock scrapeClock
	// The admitted users come last, so that they don't pass merely by order of arrival.
	passing := func(want int) error {
		at := clock.next()
		for first := 90; first >= 0; first -= 10 {
			harness.Write(t, guard.WriteURL, nil, perUser(at, 1, "sessions", first, first+10)...)
		}
		stored := storage.Read("sessions")
		if passed := len(stored.Between(at, at)); passed != len(stored) {
			t.Fatalf("only %d of %d flowing series passed", passed, len(stored))
		}
		return equal("series that passed", len(stored), want)
	}
	reloadSuccessful := func() float64 { return guard.OwnMetric("cardguard_config_last_reload_successful") }
	harness.Write(t, guard.WriteURL, nil, perUser(clock.next(), 1, "sessions", 0, 10)...)
	harness.Check(t, passing(10))

	guard.SetRules(sessionLimit(20))
	harness.Check(t, passing(20))

	guard.WriteRules(sessionLimit(30))
	harness.Eventually(t, "a changed file is loaded", func() error { return passing(30) })

	guard.WriteRules(sessionLimit(40))
	guard.Signal(syscall.SIGHUP)
	harness.Eventually(t, "the file is loaded after SIGHUP", func() error { return passing(40) })

	for rules, cause := range map[string]string{misspelledRules: guard.RulesFile + ":3:", "": guard.RulesFile} {
		guard.WriteRules(rules)
		answer, err := harness.Do(http.MethodPost, guard.URL+"/-/reload", nil, nil)
		harness.Check(t, err)
		if answer.Status < 400 || !strings.Contains(answer.Body, cause) {
			t.Errorf("reloading %q got status %d and %q, want an error with %q", rules, answer.Status, answer.Body, cause)
		}
		expect(t, equal("the reload metric after a mistake", reloadSuccessful(), 0))
		harness.Check(t, passing(40))
	}

	for _, lowered := range []string{sessionLimit(5), "limits: [{name: another, max_series: 1}]"} {
		guard.SetRules(lowered)
		expect(t, equal("the reload metric", reloadSuccessful(), 1))
		harness.Check(t, passing(40))
	}

	guard.SetRules("rewrites: [{name: no-sessions, match: sessions, drop: true}]")
	at := clock.next()
	harness.Write(t, guard.WriteURL, nil, perUser(at, 1, "sessions", 0, 100)...)
	expect(t, equal("series that a rewrite let pass", len(storage.Read("sessions").Between(at, at)), 0))
}

func TestAMergeBeginsAndEndsWhileSeriesFlow(t *testing.T) {
	t.Parallel()
	const noRules, merged = "rewrites: []", `downloads_total{user_id=""}`
	storage := harness.StartStorage(t)
	upstream := harness.StartProxy(t, storage.WriteURL)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: upstream.WriteURL, Window: 12 * time.Second, Rules: noRules})
	target := harness.StartTarget(t, nil)
	sender := harness.StartSender(t, harness.SenderOptions{
		Jobs:   []harness.Job{harness.JobOf("shop", target)},
		Writes: []harness.RemoteWrite{{URL: guard.WriteURL}},
	})
	launch(t, downloadsApp, []*harness.Target{target}, storage)
	awaitSeries(t, storage, "downloads_total", 30)

	guard.SetRules("rewrites: [{name: no-user-id, drop_labels: [user_id]}]")
	target.AwaitScrapes(4)
	from := time.Now()
	target.AwaitScrapes(6)
	to := time.Now()
	awaitNewer(t, storage, merged, to)
	expectSameRise(t, storage.Read(merged), sender.Read("downloads_total"), from, to)
	expect(t, equal("series during the merge", len(storage.Read("downloads_total").Between(from, to)), 1))

	guard.SetRules(noRules)
	target.AwaitScrapes(6)
	awaitNewer(t, storage, "downloads_total", time.Now())
	expectNoSpike(t, storage.Read(merged), sender.Read("downloads_total"))
	expectNoneRefused(t, upstream)
	expectNoneFailed(t, sender)
}

func TestAMistakeInTheRulesStopsAStart(t *testing.T) {
	t.Parallel()
	file := harness.WriteFile(t, "rules.yaml", misspelledRules)
	if message := failToStart(t, "--rules.file="+file); !strings.Contains(message, file+":3:") || !strings.Contains(message, "max_serise") {
		t.Errorf("the message lacks the file, the line or the key: %s", message)
	}
}
