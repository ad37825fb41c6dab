package demo

import (
	"cmp"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/cardguard/cardguard/internal/history"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// The demo has only just begun, so it makes up the week before: a daily swing, a team that
// keeps growing, and an explosion that was fixed four days ago.
const (
	day      = 24 * time.Hour
	pastStep = 5 * time.Minute

	incidentAgo  = 4*day + 5*time.Hour
	incidentHeld = 70 * time.Minute
	incidentOver = 4 * time.Hour
	incidentRule = "no-session-id"
)

// past is a tenant as it was some time ago.
type past struct {
	// steady counts today's series by team and metric.
	steady  map[[2]string]int
	now     time.Time
	ago     time.Duration
	details history.Details
	total   report.Metric
	finding []report.Finding
}

// writePast leaves a week of history in a state folder.
func writePast(dir string, t tenant, teamLabel string, end time.Time) error {
	usual, err := policy.Parse(policy.File{Name: "rules.yaml", Content: rules})
	if err != nil {
		return err
	}
	fix := fmt.Sprintf("rewrites: [{name: %s, match: checkout_steps_total, drop_labels: [session_id]}]", incidentRule)
	fixed, err := policy.Parse(policy.File{Name: "rules.yaml", Content: rules}, policy.File{Name: "fix.yaml", Content: []byte(fix)})
	if err != nil {
		return err
	}
	p := &past{steady: map[[2]string]int{}, now: end.Add(-7 * day)}
	count := func(ls series.Labels) { p.steady[[2]string{ls.Get(teamLabel), ls.Metric()}]++ }
	for _, s := range t.fleet.series {
		count(s.labels)
	}
	for _, s := range t.churn {
		for ls := range s.alive(0) {
			count(ls)
		}
	}
	store, err := history.Open(history.Options{
		Dir: dir, Window: 40 * pastStep, MaxBytes: 64 << 20, TeamLabel: teamLabel, Rules: usual,
		Memory: memory.NewBudget(1 << 30), Logger: slog.New(slog.DiscardHandler), Now: func() time.Time { return p.now },
	})
	if err != nil {
		return err
	}
	for i := 1; p.now.Before(end); i, p.now = i+1, p.now.Add(pastStep) {
		p.ago = end.Sub(p.now)
		switch incidentAgo - p.ago {
		case incidentHeld:
			store.SetRules(fixed)
		case day:
			store.SetRules(usual)
		}
		p.count()
		if store.Record(t.name, p); i%100 == 0 {
			store.Flush()
		}
	}
	store.Flush()
	return nil
}

func (p *past) count() {
	teams, metrics := map[string]*report.Team{}, map[string]*report.Metric{}
	p.total, p.details = report.Metric{}, history.Details{TeamMetrics: map[string][]report.Metric{}}
	for of, today := range p.steady {
		team, m := of[0], p.size(of[0], of[1], today)
		teams[team], metrics[m.Name] = cmp.Or(teams[team], &report.Team{Team: team}), cmp.Or(metrics[m.Name], &report.Metric{Name: m.Name})
		teams[team].OfferedSeries += m.OfferedSeries
		teams[team].ForwardedSeries += m.ForwardedSeries
		for _, sum := range []*report.Metric{metrics[m.Name], &p.total} {
			sum.OfferedSeries += m.OfferedSeries
			sum.ForwardedSeries += m.ForwardedSeries
		}
		p.details.TeamMetrics[team] = append(p.details.TeamMetrics[team], m)
	}
	for _, t := range teams {
		p.details.Teams = append(p.details.Teams, *t)
	}
	for _, m := range metrics {
		p.details.Metrics = append(p.details.Metrics, *m)
	}
	slices.SortFunc(p.details.Metrics, func(a, b report.Metric) int { return b.OfferedSeries - a.OfferedSeries })
}

func (p *past) size(team, metric string, today int) report.Metric {
	days := float64(p.ago) / float64(day)
	scale := 1 + 0.06*math.Sin(2*math.Pi*days)
	if team == overBudget {
		scale = 1 - days/9
	}
	offered := int(math.Round(scale * float64(today)))
	m := report.Metric{Name: metric, OfferedSeries: offered, ForwardedSeries: offered}
	switch metric {
	case "debug_cache_shard_entries":
		m.ForwardedSeries = 0
	case "checkout_steps_total":
		m.ForwardedSeries = offered / customers
		p.explode(&m, team)
	case "report_rows_total":
		m.ForwardedSeries = min(offered, overBudgetMax)
	}
	return m
}

func (p *past) explode(m *report.Metric, team string) {
	since := incidentAgo - p.ago
	if p.finding = nil; since <= 0 || since > incidentOver {
		return
	}
	f := report.Finding{
		ID: "5e5510a1", State: report.Open, Team: &team, Metrics: []string{m.Name}, Labels: []string{"session_id"},
		Scope: m.Name + `{job="checkout"}`, SourceJob: "checkout", Since: p.now.Add(-since), SeriesBefore: m.OfferedSeries,
	}
	extra := int(24_000 * min(1, since.Hours()/2, 2*(incidentOver-since).Hours()))
	if m.OfferedSeries += extra; since <= incidentHeld {
		m.ForwardedSeries += extra
	} else {
		f.State, f.HeldBy = report.Contained, []string{incidentRule}
	}
	if since == incidentOver {
		f.State, f.ResolvedAt, f.Reason = report.Resolved, p.now, "Its series have stopped coming."
	}
	f.SeriesNow, f.ForwardedNow = m.OfferedSeries, m.ForwardedSeries
	f.Summary = m.Name + ` grew because of session_id, only where job="checkout".`
	p.finding = []report.Finding{f}
}

func (p *past) Total() report.Metric       { return p.total }
func (p *past) Findings() []report.Finding { return p.finding }
func (p *past) Details() history.Details   { return p.details }
