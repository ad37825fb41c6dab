package web

import (
	"cmp"
	"math"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/teams"
	"github.com/cardguard/cardguard/internal/web/plot"
)

const teamsPageLimit = 50

// teams returns every team that the question's search finds, in its order.
func (q question) teams() ([]report.Team, error) {
	finds := report.Searcher(q.query.Search)
	all := slices.DeleteFunc(slices.Clone(q.source.Teams(report.Query{Tenant: q.query.Tenant, Limit: math.MaxInt})),
		func(t report.Team) bool { return !finds(t.Team) || q.query.Team != nil && t.Team != *q.query.Team })
	return all, teams.Sort(all, q.params.Get("sort"))
}

func getTeams(q question) ([]report.Team, error) {
	all, err := q.teams()
	return q.price.Of(first(all, q.query.Limit)), err
}

// serveTeamsCSV lists every team, unless there is a limit.
func (s *server) serveTeamsCSV(w http.ResponseWriter, r *http.Request) {
	var all []report.Team
	q, err := s.apiQuestionOf(r, teamsParams)
	if err == nil {
		all, err = q.teams()
	}
	if err != nil {
		writeError(w, http.StatusBadRequest, "bad_data", err.Error())
		return
	}
	if q.params.Has("limit") {
		all = first(all, q.query.Limit)
	}
	w.Header().Set("Content-Type", "text/csv; charset=utf-8")
	w.Header().Set("Content-Disposition", `attachment; filename="teams.csv"`)
	_, _ = w.Write(teams.CSV(all, s.Price)) // fails only if the reader has left
}

type teamsView struct {
	report.Report
	Rows         []withTrend[report.Team]
	Count        int
	Largest      int
	Search, Sort string
	// Since is what growth is measured over.
	Since time.Duration
	// Exploding holds the teams that have an open finding.
	Exploding map[string]bool
	More      string
}

func viewTeams(q question, f *frame) teamsView {
	f.Title = "Teams"
	limit := max(q.query.Limit, teamsPageLimit)
	all, _ := q.teams() // an unknown order is the usual one
	history := q.source.History(report.Query{Tenant: f.Tenant, Limit: limit})
	v := teamsView{
		Report: f.readReport(q, report.DefaultLimit), Count: len(all), Search: q.query.Search,
		Sort: cmp.Or(q.params.Get("sort"), "series"), Exploding: map[string]bool{},
	}
	v.Since = 3 * seconds(v.WindowSeconds)
	for _, t := range first(all, limit) {
		v.Rows, v.Largest = append(v.Rows, withTrend[report.Team]{t, trend(history, history.Teams, t.Team)}), max(v.Largest, t.OfferedSeries)
	}
	for _, found := range v.Findings {
		if found.Team != nil && found.State == report.Open {
			v.Exploding[*found.Team] = true
		}
	}
	if len(all) > limit {
		v.More = f.Link("teams", "search", v.Search, "sort", q.params.Get("sort"), "limit", strconv.Itoa(4*limit))
	}
	return v
}

type teamView struct {
	report.Report
	Name    string
	Cards   []findingCard
	Budgets []ruleBudget
	Plot    *plot.Plot
	Largest []withTrend[report.Metric]
	Events  []report.Event
	// Saving is what the recommended rules would save.
	Saving int
	More   string
}

func viewTeam(q question, f *frame) teamView {
	name, limit := q.params.Get("team"), q.query.Limit
	q.query.Team, f.Title = &name, "Team "+cmp.Or(name, "without a name")
	r, history := f.readReport(q, limit), q.source.History(q.query)
	v := teamView{
		Report: r, Name: name, Cards: findingCards(f, r.Findings, history), Budgets: first(budgetsOf(r.Rules), limit),
		Plot: plot.New(history, history.Total), Largest: metricTrends(r.Metrics, history), Saving: q.teamSaving(name),
	}
	events := q.events(report.Query{Tenant: f.Tenant, Team: &name, Limit: lookupLimit})
	v.Events = first(slices.DeleteFunc(events, report.Event.IsAboutRules), shortList)
	if len(r.Metrics) == limit {
		v.More = f.TeamLink("team", name, "limit", strconv.Itoa(4*limit))
	}
	if r.OfferedSeries+r.ForwardedSeries == 0 && len(v.Events)+len(v.Cards) == 0 {
		f.Status = http.StatusNotFound
	}
	return v
}
