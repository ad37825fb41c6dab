package e2e

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/e2e/harness"
	"github.com/cardguard/cardguard/internal/report"
)

func TestALaterRewriteLeavesNoValueOnAPageOrInTheFolder(t *testing.T) {
	t.Parallel()
	const limit = "limits: [{name: teams, by: [namespace], max_series: 1500}]\n"
	guard := harness.StartGuard(t, harness.GuardOptions{Rules: limit, Window: 4 * time.Second})
	var clock scrapeClock
	users := 20
	scrape := func() {
		var points []prompb.TimeSeries
		for at, i := clock.next(), 0; i < users; i++ {
			points = append(points, harness.Point(at, 1, "visits_total", "job", "app", "namespace", "private-team", "user", userID(i)))
		}
		harness.Write(t, guard.WriteURL, nil, points...)
	}
	harness.Eventually(t, "it has learned", func() error {
		scrape()
		return equal("learning", guard.Report().LearningUntil.IsZero(), true)
	})
	var found []report.Finding
	harness.Eventually(t, "an explosion fills the budget", func() error {
		users += 150
		scrape()
		found = guard.Report().Findings
		return equal("found and full", len(found) > 0 && users > 2000, true)
	})
	everything := func() string {
		var all strings.Builder
		for _, path := range []string{
			"/", "/teams", "/team?team=", "/history", "/finding?id=" + found[0].ID, "/metrics",
			"/api/v1/teams.csv", "/api/v1/events", "/api/v1/findings", "/api/v1/history?start=0", "/api/v1/report?team=",
		} {
			answer, err := harness.Do(http.MethodGet, guard.URL+path, nil, nil)
			harness.Check(t, err)
			fmt.Fprintf(&all, "\n%s: %s", path, answer.Body)
		}
		harness.Check(t, filepath.WalkDir(guard.Dir(), func(path string, _ fs.DirEntry, _ error) error {
			data, _ := os.ReadFile(path) // it may be a folder, or just have been replaced
			fmt.Fprintf(&all, "\n%s: %s", path, data)
			return nil
		}))
		return all.String()
	}
	for _, step := range []struct{ labels, value string }{{"user", "customer-"}, {"user, namespace", "private-team"}} {
		expect(t, equal("there is something to remove", strings.Contains(everything(), step.value), true))
		guard.SetRules(limit + "rewrites: [{name: r, drop_labels: [" + step.labels + "]}]")
		gone := func() error {
			scrape()
			if before, after, ok := strings.Cut(everything(), step.value); ok {
				return fmt.Errorf("%q", before[max(0, len(before)-200):]+step.value+after[:min(len(after), 100)])
			}
			return nil
		}
		harness.Eventually(t, step.value+" is gone", gone)
		guard.Kill()
		guard.Start()
		expect(t, gone())
	}
}
