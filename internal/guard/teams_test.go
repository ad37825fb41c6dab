package guard

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cardguard/cardguard/internal/report"
)

func withTeams(o *Options) { o.TeamLabel = "namespace" }

func (r *rig) teams() map[string]report.Team {
	teams := map[string]report.Team{}
	for _, team := range r.reader().Teams(report.Query{Tenant: r.tenant, Limit: 100}) {
		teams[team.Team] = team
	}
	return teams
}

func (r *rig) teamReport(team string) report.Report {
	return r.reader().Report(report.Query{Tenant: r.tenant, Limit: 10, Team: &team})
}

func TestEachOfFortyTeamsHasItsOwnFigures(t *testing.T) {
	const rules = `
rewrites:
  - {name: no-debug, match: debug, drop: true}
  - {name: no-user, match: logins_total, drop_labels: [user]}
limits: [{name: teams, by: [namespace], max_series: %d}]`
	for _, d := range []deployment{alone, clustered} {
		r := newRig(t, d, fmt.Sprintf(rules, 1000), withTeams)
		offered, want := numbered(`unowned{n="%d"}`, 1, 7), map[string]report.Team{"": {OfferedSeries: 7, ForwardedSeries: 7}}
		for i := range 40 {
			team, rows := fmt.Sprint("team", i), 10+3*i
			if i == 7 {
				rows = 1890
			}
			of := func(format string) string { return fmt.Sprintf(format, team) }
			offered = slices.Concat(offered, numbered(of(`logins_total{namespace="%s",user="secret-%%d"}`), 1, 5),
				numbered(of(`rows{namespace="%s",n="%%d"}`), 1, rows), numbered(of(`debug{namespace="%s",n="%%d"}`), 1, 3))
			want[team] = report.Team{OfferedSeries: rows + 8, ForwardedSeries: min(1000, rows+1), RefusedSeries: max(0, rows+1-1000)}
		}
		play := func(scrapes int) {
			for range scrapes {
				r.offer(offered[:len(offered)/2]...)
				r.offer(offered[len(offered)/2:]...)
				r.wait(time.Minute)
			}
		}
		check := func(when string) {
			got := r.teams()
			for name, w := range want {
				g := got[name]
				if g.OfferedSeries != w.OfferedSeries || g.ForwardedSeries != w.ForwardedSeries || g.RefusedSeries != w.RefusedSeries ||
					math.Abs(g.SamplesPerSecond*60/float64(w.OfferedSeries)-1) > 0.15 {
					t.Errorf("%v, %s: %q has %+v, want %+v", d, when, name, g, w)
				}
			}
		}
		// A dropped series counts for its team once the team is known by another.
		r.offer(slices.DeleteFunc(slices.Clone(offered), func(name string) bool { return strings.HasPrefix(name, "debug") })...)
		r.wait(time.Minute)
		play(11)
		check("at first")

		got := r.teamReport("team7")
		if fmt.Sprint(got.Metrics[0].Name, got.Metrics[0].OfferedSeries, got.Metrics[0].ForwardedSeries, len(got.Metrics), len(got.Rules)) != "rows1890 999 3 1" ||
			len(got.Rules[0].Budgets) != 1 || len(got.Refusals) == 0 || got.Refusals[0].Rule != "teams" || !strings.Contains(got.Refusals[0].Series, `namespace="team7"`) {
			t.Errorf("%v: the team's report is %+v", d, got)
		}
		if other := r.teamReport("team8"); len(other.Refusals) > 0 || other.Rules[0].Budgets[0].Used != 35 {
			t.Errorf("%v: another team's report is %+v", d, other)
		}

		r.reload(fmt.Sprintf(rules, 5000))
		play(2)
		want["team7"] = report.Team{OfferedSeries: 1898, ForwardedSeries: 1891}
		check("with a larger budget")
	}
}

func TestATeamsPagesHoldNoValueThatARewriteRemoves(t *testing.T) {
	const limit = `limits: [{name: teams, by: [namespace], max_series: 2}]`
	r := newRig(t, alone, limit, withTeams)
	play := func() {
		for range 3 {
			r.offer(numbered(`logins_total{namespace="private",user="secret-%[1]d",n="%[1]d"}`, 1, 9)...)
			r.wait(time.Minute)
		}
	}
	served := func() string {
		g, q := r.guards[0], report.Query{Tenant: r.tenant, Limit: 100, Start: epoch}
		refused := slices.Concat(r.teamReport("private").Refusals, r.teamReport("").Refusals)
		text, err := json.Marshal([]any{g.Teams(q), g.History(q), g.Events(q), refused})
		r.check(err)
		return string(text)
	}
	play()
	r.restart()
	for _, step := range []struct{ label, value string }{{"user", "secret"}, {"user, namespace", "private"}} {
		if !strings.Contains(served(), step.value) {
			t.Fatalf("there is no %s to remove in %s", step.value, served())
		}
		r.reload(fmt.Sprintf("%s\nrewrites: [{name: r, drop_labels: [%s]}]", limit, step.label))
		atOnce := served()
		if play(); strings.Contains(atOnce+served(), step.value) || !strings.Contains(served(), `n=\"9\"`) && !strings.Contains(served(), `n=\"5\"`) {
			t.Errorf("without %s, it serves %s and then %s", step.label, atOnce, served())
		}
	}
}

func TestAPastedSeriesIsCompleted(t *testing.T) {
	r := newRig(t, alone, `
rewrites:
  - {name: no-eu, match: 'wait_bucket{cluster="eu"}', drop: true}
  - {name: rename, match: '{job="api"}', relabel_configs: [{source_labels: [__name__], regex: old, target_label: __name__, replacement: new}]}`)
	r.offer(`up{cluster="eu",job="api"}`, `wait_bucket{cluster="eu",job="api",le="5.0"}`, `old{cluster="eu",job="api"}`,
		`plain{cluster="eu",job="api"}`, `plain{cluster="us",job="api"}`, `plain{cluster="us",job="web"}`)
	r.wait(time.Minute)
	for pasted, want := range map[string]string{
		`wait_bucket{job="api",le="5"} 17`:            `dropped [dropped wait_bucket{cluster="eu",job="api",le="5.0"}]`,
		`plain{job="api"}`:                            `forwarded [forwarded plain{cluster="eu",job="api"} forwarded plain{cluster="us",job="api"}]`,
		`plain{cluster="us",job="web",tenant_id="a"}`: `forwarded [forwarded plain{cluster="us",job="web"}]`,
		`plain{job="typo"}`:                           `forwarded []`,
		`old`:                                         `forwarded [forwarded old{cluster="eu",job="api"}]`,
	} {
		e, err := r.guards[0].Explain(r.tenant, pasted)
		r.check(err)
		var fits []string
		for _, fit := range e.Fits {
			fits = append(fits, string(fit.Verdict), fit.Series)
		}
		if got := fmt.Sprint(e.Verdict, " ", fits); got != want {
			t.Errorf("%s: %s, want %s", pasted, got, want)
		}
	}
	if got := r.guards[0].Metric(report.Query{Tenant: r.tenant, Limit: 10}, "old").RenamedTo; got != "new" {
		t.Errorf("old is renamed to %q", got)
	}
}
