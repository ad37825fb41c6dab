package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cardguard/cardguard/e2e/harness"
)

func TestAnExplosionIsFoundWhileTheStorageAnswers429(t *testing.T) {
	t.Parallel()
	const window, steady = 8 * time.Second, 100
	guard := harness.StartGuard(t, harness.GuardOptions{
		Upstream: harness.StartGate(t, harness.StartStorage(t).URL, "X-Keep", "1", http.StatusTooManyRequests),
		Window:   window,
	})
	var clock scrapeClock
	for start := time.Now(); time.Since(start) < window; time.Sleep(window / 40) {
		harness.Write(t, guard.WriteURL, http.Header{"X-Keep": {"1"}}, perUser(clock.next(), 1, "visits_total", 0, steady)...)
	}

	// Like Prometheus, this sender drops what is refused and goes on.
	users := steady
	harness.Eventually(t, "the explosion is found", func() error {
		time.Sleep(window / 40)
		users += 100
		answer, err := harness.TryWrite(guard.WriteURL, nil, perUser(clock.next(), 1, "visits_total", 0, users)...)
		harness.Check(t, err)
		harness.Check(t, equal("the status", answer.Status, http.StatusTooManyRequests))
		findings := guard.Report().Findings
		if len(findings) == 1 {
			return equal("the labels", strings.Join(findings[0].Labels, ","), "user_id")
		}
		return equal("findings", len(findings), 1)
	})
}
