package main

import (
	"github.com/alecthomas/kingpin/v2"

	"github.com/cardguard/cardguard/internal/cli/fetch"
	"github.com/cardguard/cardguard/internal/cli/terminal"
	"github.com/cardguard/cardguard/internal/cli/textreport"
	"github.com/cardguard/cardguard/internal/report"
)

const topHelp = `Show a running guard's findings and largest metrics, or one metric's labels.`

const topExamples = `Examples:

  cardguard top
  cardguard top http_requests_total
  cardguard top --url=http://cardguard:9202 --tenant=search --output=json`

type topCommand struct {
	guard  guardFlags
	output outputFlags
	metric string
}

func addTopCommand(app *kingpin.Application) {
	var c topCommand
	cmd := app.Command("top", topHelp).HelpLong(topExamples)
	cmd.Arg("metric", "The metric whose labels to show.").StringVar(&c.metric)
	c.guard.add(cmd)
	c.output.addFormat(cmd)
	c.output.addLimit(cmd)
	cmd.Action(func(*kingpin.ParseContext) error { return fail(1, c.run()) })
}

func (c *topCommand) run() error {
	guard, params, err := c.guard.connect(c.output.listLength())
	if err != nil {
		return err
	}
	if c.metric != "" {
		params.Set("name", c.metric)
		metric, err := fetch.Ask[report.MetricDetail](guard, "report/metric", params)
		if err != nil {
			return err
		}
		return printReport(&c.output, metric, textreport.Metric)
	}

	overview, err := fetch.Ask[report.Report](guard, "report", params)
	if err != nil {
		return err
	}
	// The report is of the largest tenant, and the trouble may be in another.
	var tenants []report.Tenant
	if !c.guard.hasTenant && !c.output.isJSON() {
		if tenants, err = fetch.Ask[[]report.Tenant](guard, "tenants", params); err != nil {
			return err
		}
	}
	return printReport(&c.output, overview, func(p *terminal.Printer, r report.Report) {
		textreport.Report(p, r, nil)
		textreport.Tenants(p, tenants)
	})
}
