package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cardguard/cardguard/e2e/harness"
	"github.com/cardguard/cardguard/internal/report"
)

// explosion is a shop whose http_requests_total is exploding, and has become a finding.
type explosion struct {
	shop    *shop
	target  *harness.Target
	sender  *harness.Prometheus
	guard   *harness.Guard
	storage *harness.Prometheus
	finding report.Finding
}

func startExplosion(t *testing.T, options harness.GuardOptions) explosion {
	t.Helper()
	e := explosion{shop: &shop{regulars: 100}, target: harness.StartTarget(t, nil), storage: harness.StartStorage(t)}
	options.Upstream, options.Window = e.storage.WriteURL, 8*time.Second
	e.guard = harness.StartGuard(t, options)
	e.sender = harness.StartSender(t, harness.SenderOptions{
		Jobs:   []harness.Job{harness.JobOf("shop", e.target)},
		Writes: []harness.RemoteWrite{{URL: e.guard.WriteURL}},
	})
	launch(t, e.shop.app, []*harness.Target{e.target}, e.storage)
	awaitLearned(t, e.guard)
	expect(t, equal("findings before the explosion", len(e.guard.Report().Findings), 0))
	e.shop.newcomers.Store(100)
	e.finding = awaitFinding(t, e.guard)
	return e
}

// awaitAlert waits until the last notification has a status.
func awaitAlert(t *testing.T, alertmanager *harness.Alertmanager, status string) (alert harness.Alert) {
	t.Helper()
	harness.Eventually(t, "an alert is "+status, func() error {
		notified := alertmanager.Notified()
		if len(notified) == 0 {
			return fmt.Errorf("there is none")
		}
		alert = notified[len(notified)-1]
		return equal("the last notification", alert.Status, status)
	})
	return alert
}

func TestAnExplosionAlertsSurvivesRestartsAndResolves(t *testing.T) {
	t.Parallel()
	alertmanager := harness.StartAlertmanager(t)
	e := startExplosion(t, harness.GuardOptions{Flags: []string{"--alertmanager.url=" + alertmanager.URL}})

	firing := awaitAlert(t, alertmanager, "firing")
	summary := firing.Annotations["summary"]
	if !strings.Contains(summary, "http_requests_total") || !strings.Contains(summary, "user_id") {
		t.Errorf("the summary %q lacks the metric or the label", summary)
	}
	expect(t, equal("the alert's rule", firing.Annotations["rule"], e.finding.Rule))
	expect(t, equal("cardguard_finding",
		e.guard.OwnMetric("cardguard_finding", "id", e.finding.ID, "metric", "http_requests_total", "label", "user_id", "source_job", "shop"), 1))

	for _, stop := range []func(){e.guard.Stop, e.guard.Kill} {
		stop()
		e.guard.Start()
		for range 2 { // at once, and when the explosion has gone on for a while
			finding := awaitFinding(t, e.guard)
			expect(t, equal("the finding's id after a restart", finding.ID, e.finding.ID))
			expect(t, equal("its start", finding.Since.Unix(), e.finding.Since.Unix()))
			e.target.AwaitScrapes(3)
		}
	}
	if slices.ContainsFunc(alertmanager.Notified(), func(a harness.Alert) bool { return a.Status == "resolved" }) {
		t.Error("the alert was resolved while the explosion went on")
	}

	e.target.Run((&shop{regulars: 100}).app) // the fix is deployed
	awaitAlert(t, alertmanager, "resolved")
	expect(t, equal("findings afterwards", len(e.guard.Report().Findings), 0))
	for _, alert := range alertmanager.Notified() {
		expect(t, equal("the labels of every notification", fmt.Sprint(alert.Labels), fmt.Sprint(firing.Labels)))
	}
}

func TestAutopilotStopsTheGrowthAndKeepsTheRate(t *testing.T) {
	t.Parallel()
	e := startExplosion(t, harness.GuardOptions{Rules: "autopilot: {}"})
	awaitSeries(t, e.storage, `http_requests_total{user_id=""}`, 1)
	awaitState(t, e.guard, report.Contained)
	e.target.AwaitScrapes(8) // over a quarter window, after which a new source is surely new

	from := time.Now()
	awaitNewer(t, e.storage, "shop_requests_total", from)
	before := len(e.storage.Read("http_requests_total"))
	e.target.AwaitScrapes(24) // over a window, so the finding must outlast its own cure
	to := time.Now()
	awaitNewer(t, e.storage, `{__name__=~"(http|shop)_requests_total",user_id=""}`, to)

	expect(t, equal("stored series", len(e.storage.Read("http_requests_total")), before))
	expect(t, near("the request rate",
		e.storage.Value("sum(rate(http_requests_total"+rangeOf(from, to)+"))", to),
		e.storage.Value("rate(shop_requests_total"+rangeOf(from, to)+")", to), 0.01))
	expect(t, equal("the finding", awaitFinding(t, e.guard).ID, e.finding.ID))
	if rule := ruleNamed(t, e.guard.Report(), "autopilot:"+e.finding.ID); rule.MergedSamples == 0 || rule.DroppedSamples > 0 {
		t.Errorf("autopilot's rule should merge and drop nothing: %+v", rule)
	}
	awaitSame(t, e.storage, e.sender, `{__name__=~"shop_.*"}`)
	expectNoneFailed(t, e.sender)
}

func awaitState(t *testing.T, guard *harness.Guard, want report.FindingState) {
	t.Helper()
	harness.Eventually(t, "the finding is "+string(want), func() error { return equal("its state", awaitFinding(t, guard).State, want) })
}

func TestALoadedRuleEndsTheAlertAndTheFindingStays(t *testing.T) {
	t.Parallel()
	alertmanager := harness.StartAlertmanager(t)
	e := startExplosion(t, harness.GuardOptions{Rules: "# none", Flags: []string{"--alertmanager.url=" + alertmanager.URL}})
	contained := func() float64 { return e.guard.OwnMetric("cardguard_finding_contained", "id", e.finding.ID) }
	awaitAlert(t, alertmanager, "firing")
	expect(t, equal("cardguard_finding_contained", contained(), 0))

	e.guard.SetRules(strings.ReplaceAll(e.finding.Rule, "finding-"+e.finding.ID, "mine"))
	awaitState(t, e.guard, report.Contained)
	awaitAlert(t, alertmanager, "resolved")
	expect(t, equal("cardguard_finding_contained", contained(), 1))
	expect(t, equal("what holds it", fmt.Sprint(awaitFinding(t, e.guard).HeldBy), "[mine]"))

	e.guard.SetRules("# none")
	awaitState(t, e.guard, report.Open)
	awaitAlert(t, alertmanager, "firing")
}
