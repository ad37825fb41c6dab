package guard

import (
	"iter"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/teams"
	"github.com/cardguard/cardguard/series"
)

func (v view) teams() teams.Tenant {
	all := teams.Tenant{Admitted: v.t.admission, LeftOut: v.t.leftOut, Tick: v.t.guard.tickLength()}
	all.Withheld = func(team string) map[string]int {
		if team == "" {
			return v.merging.WithheldOfTeam[0]
		}
		return v.merging.WithheldOfTeam[v.t.guard.hasher.Term(v.t.guard.opts.TeamLabel, team)]
	}
	for _, other := range v.others {
		all.Elsewhere = append(all.Elsewhere, other.Teams)
	}
	return all
}

// Teams implements report.Source.
func (g *Guard) Teams(q report.Query) []report.Team {
	t := g.tenants.get(q.Tenant)
	if t == nil {
		return nil
	}
	all := redacted(t, func(v view) []report.Team { return head(v.teams().All(), q.Limit) })
	g.history.SetGrowth(q.Tenant, all)
	return all
}

// teamReport leaves out the drivers, which are counted for whole metrics.
func (v view) teamReport(q report.Query) report.Report {
	r := v.summary(q)
	r.Rules, _ = v.rules(report.Query{Limit: q.Limit, Team: q.Team, BusyRules: true})
	v.teams().Narrow(&r, q)
	r.Metrics, r.Rules, r.Findings, r.Refusals = head(r.Metrics, q.Limit), head(r.Rules, q.Limit), head(r.Findings, q.Limit), head(r.Refusals, q.Limit)
	return r
}

// Demands implements report.Source.
func (g *Guard) Demands(tenant string, offered iter.Seq[series.Labels]) []report.Demand {
	trial := teams.Trial{Planner: g.currentRules().For(tenant), Hasher: g.hasher, Flows: func(series.ID) bool { return false }}
	if t := g.tenants.get(tenant); t != nil {
		trial.Flows = t.admission.Holds
		trial.Rules = redacted(t, func(v view) []report.Rule {
			rules, _ := v.rules(report.Query{Limit: 10_000, BusyRules: true})
			return rules
		})
	}
	return trial.Demands(offered)
}
