package main

import (
	"errors"
	"net/url"
	"strconv"
	"strings"

	"github.com/alecthomas/kingpin/v2"

	"github.com/cardguard/cardguard/internal/cli/fetch"
	"github.com/cardguard/cardguard/internal/cli/terminal"
	"github.com/cardguard/cardguard/internal/cli/textreport"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/teams"
)

const topHelp = `Show a running guard's findings and largest metrics, its teams, or one metric's labels.`

const topExamples = `Examples:

  cardguard top
  cardguard top http_requests_total
  cardguard top --teams --sort=growth
  cardguard top --team=checkout
  cardguard top --url=http://cardguard:9202 --tenant=search --output=json`

type topCommand struct {
	guard          guardFlags
	output         outputFlags
	metric         string
	teams, hasTeam bool
	team, sort     string
}

func addTopCommand(app *kingpin.Application) {
	var c topCommand
	cmd := app.Command("top", topHelp).HelpLong(topExamples)
	cmd.Arg("metric", "The metric whose labels to show.").StringVar(&c.metric)
	cmd.Flag("teams", "Rank the teams.").BoolVar(&c.teams)
	cmd.Flag("sort", "With --teams, rank by "+strings.Join(teams.Orders, ", ")+".").PlaceHolder(teams.Orders[0]).EnumVar(&c.sort, teams.Orders...)
	cmd.Flag("team", "Show only what is one team's.").IsSetByUser(&c.hasTeam).StringVar(&c.team)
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
	if c.hasTeam {
		params.Set("team", c.team)
	}
	switch {
	case c.metric != "" && (c.teams || c.hasTeam):
		return errors.New("a metric's labels are shown for all teams together; leave out --teams and --team")
	case c.sort != "" && !c.teams:
		return errors.New("--sort needs --teams")
	case c.teams:
		return c.printTeams(guard, params)
	case c.metric != "":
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
	if !c.guard.hasTenant && !c.hasTeam && !c.output.isJSON() {
		if tenants, err = fetch.Ask[[]report.Tenant](guard, "tenants", params); err != nil {
			return err
		}
	}
	return printReport(&c.output, overview, func(p *terminal.Printer, r report.Report) {
		textreport.Report(p, r, nil)
		textreport.Tenants(p, tenants)
	})
}

func (c *topCommand) printTeams(guard fetch.Guard, params url.Values) error {
	// The report has the tenant's warnings, and says which tenant is the largest.
	overview, err := fetch.Ask[report.Report](guard, "report", params)
	if err != nil {
		return err
	}
	params.Set("tenant", overview.Tenant)
	params.Set("sort", c.sort)
	if c.output.limit == 0 {
		params.Set("limit", strconv.Itoa(report.DefaultLimit))
	}
	all, err := fetch.Ask[[]report.Team](guard, "teams", params)
	if err != nil {
		return err
	}
	return printReport(&c.output, all, func(p *terminal.Printer, all []report.Team) {
		textreport.Headline(p, overview)
		textreport.Teams(p, all)
	})
}
