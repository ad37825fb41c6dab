package main

import (
	"github.com/alecthomas/kingpin/v2"

	"github.com/cardguard/cardguard/internal/cli/fetch"
	"github.com/cardguard/cardguard/internal/cli/textreport"
	"github.com/cardguard/cardguard/internal/report"
)

const explainHelp = `Ask a running guard what becomes of one series, and why.`

const explainExamples = `Give a selector, a line of a scrape or of /federate, or a row of a table. If it lacks labels, such as
external ones, the series that fit it are listed.

Example:

  cardguard explain 'http_requests_total{job="api",instance="10.0.0.7:8080",path="/cart"}'`

type explainCommand struct {
	guard  guardFlags
	output outputFlags
	series string
}

func addExplainCommand(app *kingpin.Application) {
	var c explainCommand
	cmd := app.Command("explain", explainHelp).HelpLong(explainExamples)
	cmd.Arg("series", "One series, in single quotes.").Required().StringVar(&c.series)
	c.guard.add(cmd)
	c.output.addFormat(cmd)
	cmd.Action(func(*kingpin.ParseContext) error { return fail(1, c.run()) })
}

func (c *explainCommand) run() error {
	guard, params, err := c.guard.connect(0)
	if err != nil {
		return err
	}
	params.Set("series", c.series)
	explanation, err := fetch.Ask[report.Explanation](guard, "explain", params)
	if err != nil {
		return err
	}
	return printReport(&c.output, explanation, textreport.Explanation)
}
