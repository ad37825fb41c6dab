package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/alecthomas/kingpin/v2"

	"github.com/cardguard/cardguard/internal/cli/analyze"
	"github.com/cardguard/cardguard/internal/cli/fetch"
	"github.com/cardguard/cardguard/internal/cli/savings"
	"github.com/cardguard/cardguard/internal/cli/terminal"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/usage"
	"github.com/cardguard/cardguard/internal/usage/advisor"
	"github.com/cardguard/cardguard/internal/usage/recommend"
	"github.com/cardguard/cardguard/internal/usage/sources"
	"github.com/cardguard/cardguard/policy"
)

const recommendHelp = `Write the rules that drop and merge what no query needs.`

const recommendExamples = `Prints a rules file on standard output, and a summary on standard error. If a source of
queries fails or is empty, it prints no rules and exits 1.

Examples:

  # From the series that a running guard sees.
  cardguard recommend --url=http://cardguard:9202 --queries=dashboards/ --queries=alerts/ > savings.yaml

  # From a Grafana and a ruler, as dry runs.
  cardguard recommend --url=http://cardguard:9202 --dry-run \
    --queries=https://grafana.example.com --queries=http://mimir:8080/prometheus --queries.config.file=token.yaml

  # From a scrape, without a guard.
  cardguard recommend --queries=dashboards/ --label=job=api http://api:8080/metrics`

type recommendCommand struct {
	queries sources.Config
	options recommend.Options
	guard   guardFlags
	rules   rulesFlags

	sources, labels []string
	format          string
	maxSize         size
}

func addQueriesFlags(cmd *kingpin.CmdClause, c *sources.Config, purpose string) {
	cmd.Flag("queries", purpose+" A file, folder or glob, or the URL of a Grafana or of a rules API. Repeatable.").
		PlaceHolder("PATH|URL").StringsVar(&c.Sources)
	cmd.Flag("queries.config.file", "TLS settings, credentials and headers for the URLs of --queries.").PlaceHolder("FILE").StringVar(&c.HTTPFile)
	cmd.Flag("queries.exclude", `Leave out the queries whose names, such as 'panel "CPU" of dashboard "Nodes"', contain a match.`).
		PlaceHolder("REGEX").RegexpVar(&c.Exclude)
}

func addRecommendCommand(app *kingpin.Application) {
	var c recommendCommand
	cmd := app.Command("recommend", recommendHelp).HelpLong(recommendExamples)
	cmd.Arg("source", "Scrape bodies, in place of --url: files, URLs, or - for standard input.").StringsVar(&c.sources)
	addQueriesFlags(cmd, &c.queries, "The queries whose answers must stay the same (default: the guard's own).")
	cmd.Flag("dry-run", "Make every rule a dry run.").BoolVar(&c.options.DryRun)
	cmd.Flag("min-saving", "The fewest series that a rule must save.").Default("1").PlaceHolder("N").SetValue((*listLength)(&c.options.MinSaving))
	cmd.Flag("keep", "Series to leave alone. Repeatable.").PlaceHolder("SELECTOR").StringsVar(&c.options.Keep)
	cmd.Flag("keep-label", "A label never to merge away, besides job and cluster. Repeatable.").PlaceHolder("NAME").StringsVar(&c.options.KeepLabels)
	cmd.Flag("output", "yaml, or json for what the API answers.").Short('o').Default("yaml").EnumVar(&c.format, "yaml", "json")
	c.guard.add(cmd)
	cmd.Flag("label", "With scrape bodies: a label that Prometheus would add to the target. Repeatable.").PlaceHolder("NAME=VALUE").StringsVar(&c.labels)
	cmd.Flag("rules.file", "With scrape bodies: the rules that already apply. Repeatable, and may be a glob.").PlaceHolder("FILE").StringsVar(&c.rules.patterns)
	cmd.Flag("max-size", "The largest scrape body to read into memory.").Default("2GiB").SetValue(&c.maxSize)
	c.rules.addReplicaLabels(cmd)
	cmd.Action(func(parsed *kingpin.ParseContext) error {
		if err := c.validate(isGiven(parsed, "url")); err != nil {
			return fail(exitBadInput, err)
		}
		return fail(1, c.run())
	})
}

func isGiven(parsed *kingpin.ParseContext, name string) bool {
	for _, element := range parsed.Elements {
		if flag, ok := element.Clause.(*kingpin.FlagClause); ok && flag.Model().Name == name {
			return true
		}
	}
	return false
}

func (c *recommendCommand) validate(hasURL bool) error {
	switch offline := len(c.sources) > 0; {
	case offline && hasURL:
		return errors.New("give either --url or scrape bodies, not both")
	case offline && len(c.queries.Sources) == 0:
		return errors.New("give --queries: the dashboards, rules and other queries whose answers must stay the same")
	case !offline && len(c.labels)+len(c.rules.patterns) > 0:
		return errors.New("--label and --rules.file are for scrape bodies; a guard knows its own series and rules")
	}
	return c.options.Validate()
}

func (c *recommendCommand) run() (err error) {
	question := advisor.Question{Options: c.options}
	if len(c.queries.Sources) > 0 {
		if question.Queries, err = c.queries.Read(context.Background()); err != nil {
			return err
		}
	}
	advise := c.askGuard
	if len(c.sources) > 0 {
		advise = c.fromScrapes
	}
	advice, err := advise(question)
	if err != nil {
		return err
	}
	if c.format == "json" {
		err = printReport(&outputFlags{format: c.format}, advice, nil)
	} else {
		_, err = os.Stdout.WriteString(advice.Rules)
	}
	summary := terminal.NewPrinter(os.Stderr, terminal.WantsColor(os.Stderr))
	savings.PrintSummary(summary, advice)
	return errors.Join(err, summary.Flush())
}

func (c *recommendCommand) askGuard(question advisor.Question) (report.Recommendations, error) {
	guard, params, err := c.guard.connect(0)
	if err != nil {
		return report.Recommendations{}, err
	}
	advice, err := fetch.Post[report.Recommendations](guard, "recommendations", params, question)
	if err == nil && advice.Series == 0 {
		err = fmt.Errorf("the guard has seen no series of the tenant %q, so there is nothing to advise on", advice.Tenant)
	}
	return advice, err
}

func (c *recommendCommand) fromScrapes(question advisor.Question) (advice report.Recommendations, err error) {
	tenant := recommend.Tenant{Name: c.guard.tenant, Scoped: c.guard.hasTenant, ReplicaLabels: c.rules.replicaLabels}
	if tenant.Rules, err = c.rules.load(); err != nil {
		return advice, err
	}
	target, err := analyze.ParseLabels(c.labels)
	if err != nil {
		return advice, fmt.Errorf("--label: %w", err)
	}
	reader := fetch.Reader{Stdin: os.Stdin, MaxBytes: int64(c.maxSize), Progress: func(string, int) {}}
	if reader.Client, err = c.guard.client(); err != nil {
		return advice, err
	}
	scrapes := savings.NewScrapes(target, c.rules.replicaLabels)
	for _, source := range c.sources {
		// kingpin hands a lone "-" over as "".
		body, err := reader.Read(cmp.Or(source, "-"))
		if err == nil {
			err = scrapes.Add(body)
		}
		if err != nil {
			return advice, err
		}
	}
	return scrapes.Advise(usage.Analyze(question.Queries, c.rules.replicaLabels), tenant, question.Options)
}

// checkQueries is "check --queries".
func checkQueries(from sources.Config, rules *policy.Rules, replicaLabels []string) error {
	queries, err := from.Read(context.Background())
	if err != nil {
		return err
	}
	p := terminal.NewPrinter(os.Stderr, terminal.WantsColor(os.Stderr))
	broken := savings.PrintConflicts(p, usage.Analyze(queries, replicaLabels), rules)
	if err := p.Flush(); err != nil {
		return err
	}
	if broken > 0 {
		return fmt.Errorf("the rules change %s of %s queries", terminal.Count(broken), terminal.Count(len(queries)))
	}
	_, err = fmt.Printf("queries: %s, and no rewrite changes one\n", terminal.Count(len(queries)))
	return err
}
