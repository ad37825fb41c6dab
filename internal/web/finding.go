package web

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/web/display"
	"github.com/cardguard/cardguard/internal/web/plot"
)

// A findingCard is a finding with what a page knows of it.
type findingCard struct {
	report.PastFinding
	Link  string
	Trend plot.Lines
	// Loaded is the finding's rule at work, once somebody has put it among the rules files.
	Loaded *report.Rule
	// IsOld is true if its figures were not counted just now.
	IsOld bool
}

// Tone is the style of its state.
func (c findingCard) Tone() string {
	return cmp.Or(map[report.FindingState]string{report.Contained: "good", report.Resolved: "past"}[c.State], "bad")
}

// Lasted is for a resolved finding.
func (c findingCard) Lasted() time.Duration { return c.ResolvedAt.Sub(c.Since) }

func (f *frame) card(found report.PastFinding) findingCard {
	c := findingCard{PastFinding: found, Link: f.Link("finding", "id", found.ID)}
	if found.State == report.Resolved {
		return c
	}
	c.IsOld = !found.AsOf.IsZero() && time.Since(found.AsOf) > max(5*time.Second, seconds(f.report.WindowSeconds)/10)
	for _, rule := range f.report.Rules {
		if strings.Contains(found.Rule+"\n", "- name: "+rule.Name+"\n") {
			c.Loaded = &rule
		}
	}
	return c
}

func findingCards(f *frame, findings []report.Finding, h report.History) []findingCard {
	return each(findings, func(found report.Finding) findingCard {
		c := f.card(report.PastFinding{Finding: found})
		c.Trend = trend(h, h.Findings, found.ID)
		return c
	})
}

func pastCards(f *frame, findings []report.PastFinding) []findingCard { return each(findings, f.card) }

// findFinding prefers the report, which can be a tick ahead of the history.
func findFinding(source report.Source, r report.Report, id string) (report.PastFinding, bool) {
	found, ok := source.PastFinding(r.Tenant, id)
	if i := slices.IndexFunc(r.Findings, func(f report.Finding) bool { return f.ID == id }); i >= 0 {
		found.Finding, ok = r.Findings[i], true
	}
	return found, ok
}

// tenantOfFinding serves a link that names no tenant, which must not depend on which is the largest today.
func tenantOfFinding(q question) string {
	for _, tenant := range append([]report.Tenant{{Tenant: q.query.Tenant}, {}}, first(q.tenants(), lookupLimit)...) {
		if _, ok := q.source.PastFinding(tenant.Tenant, q.params.Get("id")); ok {
			return tenant.Tenant
		}
	}
	return q.query.Tenant
}

type findingView struct {
	findingCard
	Plot *plot.Plot
	// Saved is what the rule is expected to keep from the storage.
	Saved  int
	Events []report.Event
	// Around is the time of a resolved finding, with a margin.
	Around struct{ Start, End string }
}

// viewFinding returns nil for a finding that the guard doesn't know.
func viewFinding(q question, f *frame) *findingView {
	found, ok := findFinding(q.source, f.readReport(q, lookupLimit), q.params.Get("id"))
	if !ok {
		f.Title, f.Status = "Finding not found", http.StatusNotFound
		return nil
	}
	f.Finding, f.Title = found.ID, "Explosion in "+display.Subject(found.Metrics)
	v := &findingView{findingCard: f.card(found), Plot: plot.New(found.Plot, found.Plot.Total), Saved: max(0, found.SeriesNow-found.SeriesAfter)}
	v.Plot.Mark(found.Since, plot.Mark{Tone: "bad", Label: "began"})

	// The rules that were loaded meanwhile are part of its story.
	during := report.Query{Tenant: f.Tenant, Limit: lookupLimit, Start: found.Since}
	if found.State == report.Resolved {
		margin := max(v.Lasted()/2, min(3*time.Hour, time.Since(found.Since)/16))
		v.Around.Start, v.Around.End = found.Since.Add(-margin).UTC().Format(fieldLayout), found.ResolvedAt.Add(margin).UTC().Format(fieldLayout)
		during.End = found.ResolvedAt.Add(seconds(f.report.WindowSeconds))
	}
	for _, e := range q.events(during) {
		meanwhile := e.IsAboutRules() && (found.ResolvedAt.IsZero() || e.Time.Before(found.ResolvedAt))
		if e.Finding == found.ID || meanwhile && len(v.Events) < pageLimit {
			v.Events = append(v.Events, e)
		}
		if e.Finding == found.ID && e.Kind == report.FindingContained {
			v.Plot.Mark(e.Time, plot.Mark{Tone: "good", Title: e.Summary})
		}
	}
	return v
}
