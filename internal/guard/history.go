package guard

import (
	"io"
	"slices"
	"time"

	"github.com/cardguard/cardguard/internal/history"
	"github.com/cardguard/cardguard/internal/report"
)

// How much of a tenant the history looks at, beside its metrics and teams.
const recordedBudgets, teamsWithMetrics, metricsOfATeam = 200, 50, 8

// openHistory bounds the file by the memory limit, since its pages are resident while they are read.
func (g *Guard) openHistory() (err error) {
	g.history, err = history.Open(history.Options{
		Dir: g.opts.StoragePath, Window: g.opts.Window, Retention: g.opts.HistoryRetention, MaxBytes: min(256<<20, g.opts.MemoryLimit/8),
		TeamLabel: g.opts.TeamLabel, Rules: g.currentRules(), Memory: g.memory, Logger: g.opts.Logger, Now: g.opts.Now,
		Missed: g.opts.MissedHistory,
	})
	g.Past = g.history
	return err
}

// ExportHistory writes the history since a time, for a guard that has missed it.
func (g *Guard) ExportHistory(to io.Writer, since time.Time) error {
	return g.history.Export(to, since)
}

// historyView is a tenant as the history sees it.
type historyView struct{ view }

func (s historyView) Total() report.Metric { return s.total() }

func (s historyView) Findings() []report.Finding {
	return slices.Concat(s.t.detection.findings(), s.t.detection.detector.Resolved())
}

func (s historyView) Details() history.Details {
	teams := s.teams()
	d := history.Details{Metrics: s.metrics(), Teams: teams.All()}
	d.Rules, _ = s.rules(report.Query{Limit: recordedBudgets, BusyRules: true, FullBudgets: true})
	d.TeamMetrics = teams.Metrics(head(d.Teams, teamsWithMetrics))
	for team, metrics := range d.TeamMetrics {
		d.TeamMetrics[team] = head(metrics, metricsOfATeam)
	}
	return d
}
