package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/e2e/harness"
)

func TestAnalyzeJudgesAChangeAgainstItsTeamsBudget(t *testing.T) {
	t.Parallel()
	guard := harness.StartGuard(t, harness.GuardOptions{Rules: `
rewrites: [{name: summed, match: summed_total, drop_labels: [instance]}]
limits:
  - {name: teams, by: [namespace], max_series: 1000, overrides: [{match: '{namespace="new"}', max_series: 100}]}
  - {name: trial, by: [namespace], max_series: 10, dry_run: true}`})
	var flowing []prompb.TimeSeries
	for i := range 900 {
		flowing = append(flowing, harness.Point(time.Now(), 1, "rows", "instance", "a", "n", fmt.Sprint(i), "namespace", "checkout"))
	}
	harness.Write(t, guard.WriteURL, nil, flowing...)
	body := func(metric string, series int) string {
		var text strings.Builder
		for i := range series {
			fmt.Fprintf(&text, "%s{n=\"%d\"} 1\n", metric, i)
		}
		return harness.WriteFile(t, "scrape.txt", text.String())
	}

	const checkout = "--label=namespace=checkout"
	for _, c := range []struct {
		args []string
		code int
		says string
	}{
		{[]string{checkout, body("rows", 60)}, 0, "+60 960 1,000 fits"},
		{[]string{checkout, "--replicas=3", body("rows", 60)}, 1, `"teams" for namespace="checkout" would need 1,080 of 1,000`},
		{[]string{checkout, "--replicas=3", body("rows", 60)}, 1, "180 series offered"},
		{[]string{checkout, "--replicas=10", "--max-growth=50%", "--baseline=" + body("rows", 50), body("rows", 60)}, 0, "+100 1,000 1,000 fits"},
		{[]string{checkout, "--replicas=11", "--max-growth=50%", "--baseline=" + body("rows", 50), body("rows", 60)}, 1, "1,010 of 1,000"},
		{[]string{checkout, "--replicas=50", body("summed_total", 60)}, 0, "+60 960 1,000 fits"},
		{[]string{checkout, "--label=instance=a", body("rows", 950)}, 0, "+50 950 1,000 fits"},
		{[]string{"--label=namespace=new", body("rows", 101)}, 1, "101 of 100"},
		{[]string{body("rows", 11)}, 0, "--label=namespace=VALUE"},
		{[]string{checkout, "--output=json", body("rows", 60)}, 0, `"after": 960`},
		{[]string{checkout, harness.WriteFile(t, "ids.txt", `m{user_id="7"} 1`)}, 0, "user_id of m looks like an id"},
	} {
		command := exec.Command(harness.Binary(t), append([]string{"analyze", "--url=" + guard.URL}, c.args...)...)
		out, _ := command.CombinedOutput() // the exit code is checked
		if command.ProcessState.ExitCode() != c.code || !strings.Contains(strings.Join(strings.Fields(string(out)), " "), c.says) {
			t.Errorf("%v: want exit %d and %q, got %d:\n%s", c.args, c.code, c.says, command.ProcessState.ExitCode(), out)
		}
	}
}
