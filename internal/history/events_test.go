package history

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cardguard/cardguard/internal/report"
)

func TestAFindingsStory(t *testing.T) {
	r := newRig(t)
	r.metrics["requests_total"] = 900
	r.play(30*time.Minute, tick)
	f := r.explode("ann")
	r.play(2*time.Minute, tick)
	f.State, f.HeldBy, f.Autopilot, f.SeriesNow, f.ForwardedNow = report.Contained, []string{"autopilot:f1"}, true, 61000, 950
	r.play(2*time.Minute, tick)
	r.kill() // which repeats no event
	r.play(2*time.Minute, tick)
	r.resolve()
	r.play(time.Minute, tick)
	r.kill()
	r.play(time.Minute, tick)
	r.findings = nil
	r.play(20*day, time.Hour)
	r.kill()

	events := r.wantEvents(report.FindingOpened, report.AutopilotApplied, report.FindingContained, report.FindingResolved, report.AutopilotWithdrew)
	if want := "The explosion of user in requests_total is over, after a peak of 61,000 series. Its series are gone."; events[3].Summary != want {
		t.Errorf("it ends with %q", events[3].Summary)
	}
	got, _ := r.PastFinding("t", "f1")
	if got.State != report.Resolved || got.PeakSeries != 61000 || !slices.Equal(got.HeldBy, []string{"autopilot:f1"}) || got.Examples["user"][0] != "ann" {
		t.Errorf("its page has %+v", got)
	}
	if curve := got.Plot.Total.Offered; slices.Min(curve) != 900 || slices.Max(curve) != 61000 {
		t.Errorf("its plot is %v", curve)
	}
	if !strings.Contains(r.logged.String(), "kind=finding_contained") {
		t.Errorf("the log is:\n%s", &r.logged)
	}

	for _, c := range []struct {
		q                report.Query
		events, findings int
	}{
		{report.Query{Tenant: "t", Limit: 2}, 2, 1},
		{report.Query{Tenant: "t", Limit: 9, Team: new("shop")}, 5, 1},
		{report.Query{Tenant: "t", Limit: 9, Team: new("")}, 0, 0},
		{report.Query{Tenant: "u", Limit: 9}, 0, 0},
		{report.Query{Tenant: "t", Limit: 9, Start: events[0].Time.Add(time.Second), End: events[2].Time}, 2, 1},
		{report.Query{Tenant: "t", Limit: 9, End: epoch.Add(time.Minute)}, 0, 0},
		{report.Query{Tenant: "t", Limit: 9, Start: epoch.Add(day)}, 0, 0},
	} {
		if e, f := len(r.Events(c.q)), len(r.PastFindings(c.q)); e != c.events || f != c.findings {
			t.Errorf("%+v finds %d events and %d findings, want %d and %d", c.q, e, f, c.events, c.findings)
		}
	}
}

func TestAFindingThatTheGuardHasLostDoesNotStayOpen(t *testing.T) {
	r := newRig(t)
	r.explode("")
	r.play(time.Minute, tick)
	r.findings = nil
	r.kill()
	r.play(10*time.Minute, tick)
	r.wantEvents(report.FindingOpened, report.FindingResolved)
}

func TestABudgetIsLoggedOnceEachTimeThatItFills(t *testing.T) {
	r := newRig(t)
	budget := []report.Budget{{By: map[string]string{"namespace": "shop"}, Team: new("shop"), Used: 1000, Max: 1000}}
	r.limits = []report.Rule{{Name: "teams", Budgets: budget}, {Name: "trial", DryRun: true, Budgets: budget}}
	for _, step := range []struct {
		used int
		time time.Duration
	}{{1000, 10 * time.Minute}, {999, 10 * time.Minute}, {1000, 10 * time.Minute}, {400, 30 * time.Minute}, {1000, 10 * time.Minute}} {
		budget[0].Used = step.used
		r.play(step.time, tick)
		r.kill()
	}
	e := r.wantEvents(report.BudgetFull, report.BudgetFull)[0]
	if e.Summary != `The limit teams is full for namespace="shop", at 1,000 series.` || *e.Team != "shop" {
		t.Errorf("the event is %+v", e)
	}
}

func TestChangesOfRules(t *testing.T) {
	r := newRig(t)
	r.load(`{limits: [{name: a, max_series: 100, dry_run: true}, {name: b, max_series: 5}]}`)
	r.load(`{limits: [{name: a, max_series: 100, dry_run: true}, {name: b, max_series: 5}]} # the same`)
	r.play(tick, tick)
	r.kill()
	r.RejectRules(errors.New("rules.yaml:3: unknown key"))
	r.RejectRules(errors.New("rules.yaml:3: unknown key"))
	r.play(tick, tick)
	r.options.Rules = r.parse(`{limits: [{name: a, max_series: 2000}], autopilot: {}}`)
	r.kill()

	events := r.wantEvents(report.RulesLoaded, report.RulesFailed, report.RulesLoaded)
	want := []string{"Changed limit a: its maximum from 100 to 2,000, and now enforced.", "Added autopilot.", "Removed limit b."}
	if last := events[2]; !slices.Equal(last.Changes, want) || last.Hash == "" || last.Hash == events[0].Hash {
		t.Errorf("the last load is %+v", last)
	}
}

func TestALaterRewriteErasesItsValues(t *testing.T) {
	for name, c := range map[string]struct {
		rewrite     string
		goes, stays []string
	}{
		"of the blamed label": {`drop_labels: [user]`, []string{"SECRET-user", "SECRET-budget"}, []string{"SECRET-team", "SECRET_name", `job=\"api\"`}},
		"of the scope":        {`drop_labels: [job]`, []string{`job=\"api\"`}, []string{"SECRET-team", "SECRET-budget"}},
		"of the team":         {`keep_labels: [job]`, []string{"SECRET-team", "SECRET-user", "SECRET-budget"}, []string{"SECRET_name"}},
		"that drops a team":   {`match: '{namespace=~"SECRET.*"}', drop: true`, []string{"SECRET-team"}, []string{"SECRET_name"}},
		"of a name": {
			`relabel_configs: [{source_labels: [__name__], regex: 'SECRET_.*', target_label: __name__, replacement: plain}]`,
			[]string{"SECRET_name"}, []string{"SECRET-team"},
		},
	} {
		for _, across := range []string{"a reload", "a restart"} {
			t.Run(name+" across "+across, func(t *testing.T) {
				r := newRig(t)
				r.teams["SECRET-team"], r.metrics["SECRET_name"] = 10, 10
				r.limits = []report.Rule{{Name: "cap", Budgets: []report.Budget{
					{By: map[string]string{"user": "SECRET-budget"}}, {By: map[string]string{"namespace": "SECRET-team"}, Team: new("SECRET-team")},
				}}}
				r.explode("SECRET-user").Team = new("SECRET-team")
				r.play(10*time.Minute, tick)
				r.resolve()
				r.play(tick, tick)

				if rules := "rewrites: [{name: r, " + c.rewrite + "}]"; across == "a reload" {
					r.load(rules)
				} else {
					r.options.Rules = r.parse(rules)
					r.kill()
				}
				history := r.History(r.since(epoch))
				f, _ := r.PastFinding("t", "f1")
				served, err := json.Marshal([]any{history, f, r.Events(r.since(epoch)), r.PastFindings(r.since(epoch))})
				r.check(err)
				r.Flush()
				for _, value := range c.goes {
					if strings.Contains(string(served), value) || strings.Contains(r.file(), value) {
						t.Errorf("%s is served or stored: %s", value, served)
					}
				}
				for _, value := range c.stays {
					if !strings.Contains(string(served), value) {
						t.Errorf("%s is lost: %s", value, served)
					}
				}
				if f.PeakSeries != 52000 || f.Labels[0] != "user" {
					t.Errorf("the finding lost its peak or cause: %+v", f)
				}
			})
		}
	}
}

func TestATeamThatStillArrivesGetsItsPastBack(t *testing.T) {
	r := newRig(t)
	r.play(3*day, time.Hour)
	r.load(`rewrites: [{name: r, match: '{job="other"}', drop_labels: [namespace]}]`)
	r.play(10*time.Minute, tick)
	r.kill()
	if teams := r.History(r.since(epoch)).Teams; len(teams) != 1 || teams[0].Name != "shop" || slices.Min(teams[0].Offered) != 100 {
		t.Errorf("the teams are %v", teams)
	}
}
