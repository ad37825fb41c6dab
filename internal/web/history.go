package web

import (
	"cmp"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/web/plot"
)

// fieldLayout is that of a browser's datetime-local field. The pages' times are all UTC.
const fieldLayout = "2006-01-02T15:04:05"

// parseTime reads a time as Prometheus's API does, or as a form sends it.
func parseTime(params url.Values, name string) (time.Time, error) {
	text := strings.TrimSpace(params.Get(name))
	if text == "" {
		return time.Time{}, nil
	}
	if unix, err := strconv.ParseFloat(text, 64); err == nil && unix >= 0 && unix < 1e11 {
		return time.UnixMilli(int64(math.Round(unix * 1000))).UTC(), nil
	}
	for _, layout := range []string{time.RFC3339Nano, fieldLayout, "2006-01-02T15:04", time.DateOnly} {
		// A plus that was not encoded arrives as a space.
		if t, err := time.Parse(layout, strings.ReplaceAll(text, " ", "+")); err == nil {
			return t.UTC(), nil
		}
	}
	return time.Time{}, fmt.Errorf("%s is %.40q, but must be an RFC 3339 time, such as 2027-01-05T09:30:00Z, or Unix seconds", name, text)
}

var (
	// presets ends with all that is kept.
	presets = []string{"1h", "6h", "24h", "7d", ""}
	// eventTones are for the events that are worth a mark on the plot.
	eventTones = map[report.EventKind]string{
		report.FindingOpened: "bad", report.FindingReopened: "bad", report.RulesFailed: "bad", report.BudgetFull: "warn",
		report.FindingContained: "good", report.FindingResolved: "good", report.RulesLoaded: "info",
	}
)

type preset struct {
	Name, Link string
	IsChosen   bool
}

type historyView struct {
	Team *string
	// IsCustom is true if times were chosen, and no preset.
	IsCustom bool
	Presets  []preset
	// Start and End fill the form.
	Start, End     string
	Plot           *plot.Plot
	Metrics, Teams []withTrend[report.Change]
	Findings       []findingCard
	Events         []report.Event
	More           string
}

func viewHistory(q question, f *frame) historyView {
	f.Title = "History"
	query, limit := q.query, q.query.Limit
	v := historyView{Team: query.Team, IsCustom: !query.Start.IsZero() || !query.End.IsZero()}
	if last, err := model.ParseDuration(q.params.Get("last")); err == nil && !v.IsCustom {
		query.Start = time.Now().Add(-time.Duration(last))
	}
	for _, last := range presets {
		p := preset{cmp.Or(last, "All"), f.Link("history", "last", last), !v.IsCustom && last == q.params.Get("last")}
		if v.Team != nil {
			p.Link = f.TeamLink("history", *v.Team, "last", last)
		}
		v.Presets = append(v.Presets, p)
	}
	query.Start = cmp.Or(query.Start, time.Unix(0, 0))
	f.readReport(q, 1)

	h := q.source.History(report.Query{Tenant: f.Tenant, Team: query.Team, Limit: limit * 2 / 3, Start: query.Start, End: query.End})
	trends := func(changes []report.Change, curves []report.Curve) []withTrend[report.Change] {
		return each(changes, func(c report.Change) withTrend[report.Change] {
			return withTrend[report.Change]{c, trend(h, curves, c.Name)}
		})
	}
	v.Metrics, v.Teams = trends(h.GrownMetrics, h.Metrics), trends(h.GrownTeams, h.Teams)
	v.Findings = pastCards(f, q.source.PastFindings(query))
	query.Limit = 2 * limit
	v.Events = q.events(query)
	if len(v.Events) == query.Limit || len(v.Findings) == limit {
		more := url.Values{"limit": {strconv.Itoa(4 * limit)}}
		for _, name := range []string{"team", "last", "start", "end"} {
			if q.params.Has(name) {
				more.Set(name, q.params.Get(name))
			}
		}
		v.More = f.address("history", more)
	}

	start, end := q.query.Start, q.query.End
	if v.Plot = plot.New(h, h.Total); v.Plot != nil {
		start, end = cmp.Or(start, v.Plot.Start), cmp.Or(end, v.Plot.End.Add(time.Second))
		f.Refresh = max(f.Refresh, min(time.Minute, v.Plot.End.Sub(v.Plot.Start)/500))
	}
	if !start.IsZero() && !end.IsZero() {
		v.Start, v.End = start.UTC().Format(fieldLayout), end.UTC().Format(fieldLayout)
	}
	for _, e := range slices.Backward(v.Events) {
		if e.Finding == "" {
			v.Plot.Mark(e.Time, plot.Mark{Tone: eventTones[e.Kind], Title: e.Summary})
		}
	}
	for _, c := range v.Findings {
		v.Plot.Mark(c.Since, plot.Mark{Tone: "bad", Title: c.Summary, Link: c.Link})
	}
	return v
}
