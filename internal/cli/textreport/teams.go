package textreport

import (
	"github.com/cardguard/cardguard/internal/cli/terminal"
	"github.com/cardguard/cardguard/internal/report"
)

// Teams prints a list of teams.
func Teams(p *terminal.Printer, teams []report.Team) {
	var rows []terminal.Row
	for _, t := range teams {
		row := terminal.Row{Cells: []string{
			teamName(t.Team), count(t.OfferedSeries), count(t.ForwardedSeries), count(t.RefusedSeries),
			terminal.Signed(t.Growth), rate(t.SamplesPerSecond), t.CostText,
		}}
		if t.RefusedSeries > 0 {
			row.Style = terminal.Bad
		}
		rows = append(rows, row)
	}
	p.Table([]terminal.Column{
		text("TEAM"), number("OFFERED"), number("FORWARDED"), number("REFUSED"), number("GROWTH"), number("SAMPLES/S"), number("A MONTH"),
	}, rows)
}

// teamName quotes a name that is empty, or whose ends would not show.
func teamName(team string) string {
	if team == "" || team[0] == ' ' || team[len(team)-1] == ' ' {
		return value(team)
	}
	return name(team)
}

func refusals(p *terminal.Printer, all []report.Refusal) {
	var rows []terminal.Row
	for _, r := range all {
		rows = append(rows, terminal.Row{Cells: []string{r.Rule, r.Series}})
	}
	p.Table([]terminal.Column{text("REFUSED BY"), text("SOME REFUSED SERIES")}, rows)
}
