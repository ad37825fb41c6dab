package guard

import (
	"github.com/cardguard/cardguard/internal/history"
	"github.com/cardguard/cardguard/internal/report"
)

// recordedBudgets is how many budgets of each limit the history looks at.
const recordedBudgets = 200

// openHistory bounds the file by the memory limit, since its pages are resident while they are read.
func (g *Guard) openHistory() (err error) {
	g.history, err = history.Open(history.Options{
		Dir: g.opts.StoragePath, Window: g.opts.Window, Retention: g.opts.HistoryRetention, MaxBytes: min(256<<20, g.opts.MemoryLimit/8),
		TeamLabel: g.opts.TeamLabel, Rules: g.currentRules(), Memory: g.memory, Logger: g.opts.Logger, Now: g.opts.Now,
	})
	g.Past = g.history
	return err
}

// subject is a tenant as the history sees it.
type subject struct{ view }

func (s subject) Total() report.Metric { return s.total() }

func (s subject) Findings() []report.Finding {
	return append(s.t.detection.findings(), s.t.detection.detector.Resolved()...)
}

func (s subject) Details() history.Details {
	rules, _ := s.rules(report.Query{Limit: recordedBudgets, BusyRules: true})
	return history.Details{Metrics: s.metrics(), Rules: rules}
}
