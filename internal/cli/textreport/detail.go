package textreport

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/internal/cli/terminal"
	"github.com/cardguard/cardguard/internal/report"
)

// shownValues is how many of a label's top values fit on its line.
const shownValues = 3

// Metric prints one metric with its labels.
func Metric(p *terminal.Printer, m report.MetricDetail) {
	p.Line(terminal.Bold, "%s: %s", m.Name, totals(m.OfferedSeries, m.ForwardedSeries))
	switch {
	case m.RenamedTo != "":
		p.Line(terminal.Plain, "A rewrite renames it to %s.", m.RenamedTo)
	case m.OfferedSeries == 0:
		p.Line(terminal.Plain, "No series has this name. A histogram's series end in _bucket, _sum and _count.")
	case m.Type != "":
		p.Line(terminal.Faint, "Would be merged as %s, going by %s.", m.Type, m.TypeSource)
	}
	warnings(p, m.Warnings)
	var rows []terminal.Row
	for _, l := range m.Labels {
		var top []string
		for _, v := range l.TopValues[:min(shownValues, len(l.TopValues))] {
			top = append(top, fmt.Sprintf("%s (%s)", value(v.Value), count(v.Series)))
		}
		if l.Hidden && len(top) == 0 {
			top = []string{"hidden, since a rewrite removes them"}
		}
		without := count(l.SeriesWithout)
		if m.IsBound(l.Name) {
			without = "can't be dropped"
		}
		rows = append(rows, terminal.Row{Cells: []string{name(l.Name), count(l.Values), without, strings.Join(top, ", ")}})
	}
	p.Table([]terminal.Column{text("LABEL"), number("VALUES"), number("SERIES WITHOUT IT"), text("TOP VALUES (SERIES)")}, rows)
}

var verdictStyles = map[report.Verdict]terminal.Style{
	report.Forwarded: terminal.Good,
	report.Merged:    terminal.Warning,
	report.Dropped:   terminal.Bad,
}

// Explanation prints what becomes of a series.
func Explanation(p *terminal.Printer, e report.Explanation) {
	p.Line(verdictStyles[e.Verdict], "Verdict:       %s", e.Verdict)
	seen := "yes"
	if !e.Seen {
		seen = "no"
	}
	for _, row := range [][2]string{
		{"Rule:", e.Rule}, {"Reason:", e.Reason}, {"Stored as:", e.As}, {"Seen:", seen}, {"Usual labels:", strings.Join(e.UsualLabels, ", ")},
	} {
		if row[1] != "" {
			p.Line(terminal.Plain, "%-14s %s", row[0], row[1])
		}
	}
	var rows []terminal.Row
	for _, fit := range e.Fits {
		rows = append(rows, terminal.Row{Style: verdictStyles[fit.Verdict], Cells: []string{string(fit.Verdict), fit.Rule, fit.Series}})
	}
	p.Table([]terminal.Column{text("VERDICT"), text("RULE"), text("SERIES THAT FIT")}, rows)
}

func rate(perSecond float64) string {
	if perSecond < 10 {
		return fmt.Sprintf("%.1f", perSecond)
	}
	return count(int(math.Round(perSecond)))
}

func window(seconds float64) string {
	return model.Duration(seconds * float64(time.Second)).String()
}

func clock(t time.Time) string { return t.UTC().Format("15:04:05 UTC") }
