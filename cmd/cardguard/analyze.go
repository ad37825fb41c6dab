package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/alecthomas/kingpin/v2"

	"github.com/cardguard/cardguard/internal/cli/analyze"
	"github.com/cardguard/cardguard/internal/cli/fetch"
	"github.com/cardguard/cardguard/internal/cli/review"
	"github.com/cardguard/cardguard/internal/cli/terminal"
	"github.com/cardguard/cardguard/internal/cli/textreport"
	"github.com/cardguard/cardguard/internal/report"
)

const analyzeHelp = `Count the series in scrape bodies exactly, and try rules on them.`

const analyzeExamples = `Reads the Prometheus text format and OpenMetrics. Exits 1 where a limit is exceeded or
the series grew too much, and 2 on bad or empty input.

Examples:

  # Which metrics are large, and because of which labels?
  cardguard analyze http://localhost:9100/metrics

  # What would these rules do to this target?
  cardguard analyze --rules.file=rules.yaml --label=job=api metrics.txt

  # In CI: fail when a change adds more than 5% of series.
  curl -s localhost:8080/metrics | cardguard analyze --baseline=main.txt --max-growth=5% -

  # Will twelve replicas of this build fit in their team's budget?
  cardguard analyze --url=http://cardguard:9202 --label=namespace=checkout --replicas=12 --baseline=main.txt new.txt`

const (
	exitExceeded = 1
	// labelsPerMetric is how many labels fit beside a metric in the table.
	labelsPerMetric = 3
)

type analyzeCommand struct {
	rules  rulesFlags
	http   httpFlags
	output outputFlags
	review reviewFlags

	sources, labels                     []string
	tenant, metric, baseline, maxGrowth string
	hasBaseline, hasMaxGrowth           bool
	maxSize                             size
}

// analyzed is what the command has to show. growth is nil without a baseline.
type analyzed struct {
	*analyze.Analysis
	growth *analyze.Comparison
}

func addAnalyzeCommand(app *kingpin.Application) {
	var c analyzeCommand
	cmd := app.Command("analyze", analyzeHelp).HelpLong(analyzeExamples)
	cmd.Arg("source", "Files, URLs, or - for standard input.").StringsVar(&c.sources)
	cmd.Flag("rules.file", "Rules to apply. Repeatable, and may be a glob.").PlaceHolder("FILE").StringsVar(&c.rules.patterns)
	cmd.Flag("label", "A label that Prometheus would add to this target. Repeatable.").PlaceHolder("NAME=VALUE").StringsVar(&c.labels)
	cmd.Flag("tenant", "The tenant whose rules apply. At a guard, the default is the largest.").IsSetByUser(&c.review.hasTenant).StringVar(&c.tenant)
	cmd.Flag("metric", "Show the labels of this metric, instead of the overview.").StringVar(&c.metric)
	cmd.Flag("baseline", "An earlier scrape body, or an earlier --output=json, to compare with.").
		PlaceHolder("FILE").IsSetByUser(&c.hasBaseline).StringVar(&c.baseline)
	cmd.Flag("max-growth", "How far the offered series may exceed the baseline's.").Default("10%").IsSetByUser(&c.hasMaxGrowth).StringVar(&c.maxGrowth)
	c.review.add(cmd)
	c.output.addFormat(cmd)
	c.output.addLimit(cmd)
	cmd.Flag("max-size", "The largest body to read into memory.").Default("2GiB").SetValue(&c.maxSize)
	c.rules.addReplicaLabels(cmd)
	c.http.add(cmd)
	cmd.Action(func(*kingpin.ParseContext) error {
		exceeded, err := c.run()
		if err == nil && len(exceeded) > 0 {
			return fail(exitExceeded, errors.New(strings.Join(exceeded, "; ")))
		}
		return fail(exitBadInput, err)
	})
}

// run prints the report, and returns a sentence for each bound that was exceeded.
func (c *analyzeCommand) run() (exceeded []string, err error) {
	switch {
	case len(c.sources) == 0:
		return nil, errors.New("name a file or URL to analyze, or - for standard input")
	case c.hasBaseline && c.baseline == "":
		return nil, errors.New("--baseline needs a file's name")
	case c.hasMaxGrowth && !c.hasBaseline:
		return nil, errors.New("--max-growth needs a --baseline to compare with")
	}
	maxGrowth, err := analyze.ParseGrowth(c.maxGrowth)
	if err != nil {
		return nil, fmt.Errorf("--max-growth: %w", err)
	}
	limit := c.output.listLength()
	result, err := c.analyze(limit)
	if err != nil {
		return nil, err
	}

	for _, name := range result.Exceeded() {
		exceeded = append(exceeded, fmt.Sprintf("the limit %q is exceeded", name))
	}
	if g := result.growth; g != nil && g.Total.Exceeds(maxGrowth) {
		exceeded = append(exceeded, fmt.Sprintf("series grew from %s to %s (%s), past --max-growth=%s",
			terminal.Count(g.Total.Before), terminal.Count(g.Total.Now), g.Total.Percent(), c.maxGrowth))
	}
	return append(exceeded, c.review.exceeded()...), c.print(result, limit)
}

func (c *analyzeCommand) analyze(limit int) (result analyzed, err error) {
	progress := terminal.NewProgress(os.Stderr, time.Now)
	defer progress.Clear()
	opts := analyze.Options{
		Tenant: c.tenant, Metric: c.metric, ReplicaLabels: c.rules.replicaLabels,
		Progress: func(work string, percent int) { progress.Show("%3d%% %s", percent, work) },
	}
	reader := fetch.Reader{
		Stdin: os.Stdin, MaxBytes: int64(c.maxSize),
		Progress: func(name string, bytes int) { progress.Show("%d MiB read from %s", bytes>>20, name) },
	}
	if opts.Labels, err = analyze.ParseLabels(c.labels); err != nil {
		return result, fmt.Errorf("--label: %w", err)
	}
	if opts.Rules, err = c.rules.load(); err != nil {
		return result, err
	}
	if reader.Client, err = c.http.client(); err != nil {
		return result, err
	}

	opts = c.review.begin(opts)
	read := func(source string, isBaseline bool) (fetch.Body, error) {
		body, err := reader.Read(source)
		if err != nil {
			return body, err
		}
		return c.review.deploy(body, isBaseline, reader.MaxBytes)
	}

	var baseline *analyze.Baseline
	if c.baseline != "" {
		body, err := read(c.baseline, true)
		if err == nil {
			baseline, err = analyze.ReadBaseline(opts, body)
		}
		if err != nil {
			return result, fmt.Errorf("--baseline: %w", err)
		}
	}
	bodies := make([]fetch.Body, len(c.sources))
	for i, source := range c.sources {
		// kingpin hands a lone "-" over as "".
		if bodies[i], err = read(cmp.Or(source, "-"), false); err != nil {
			return result, err
		}
	}
	if result.Analysis, err = analyze.Run(opts, bodies...); err != nil {
		return result, err
	}
	if baseline != nil {
		result.growth = new(result.Compare(baseline, limit))
	}
	return result, c.review.judge(opts, fetch.Guard{Client: reader.Client}, result.growth)
}

func (c *analyzeCommand) print(result analyzed, limit int) error {
	if c.metric != "" {
		return printReport(&c.output, result.Metric(limit), textreport.Metric)
	}
	overview := result.Report(limit)
	if result.growth != nil {
		overview.Drivers = result.growth.Drivers
	}
	overview.Warnings = append(overview.Warnings, c.review.warnings...)
	type reviewed struct {
		report.Report
		AtTheGuard []review.Verdict `json:"guard_budgets,omitempty"`
	}
	verdicts := c.review.verdicts[:min(limit, len(c.review.verdicts))]
	return printReport(&c.output, reviewed{overview, verdicts}, func(p *terminal.Printer, r reviewed) {
		textreport.Report(p, r.Report, result.WidestLabels(r.Metrics, labelsPerMetric))
		if result.growth != nil {
			textreport.Growth(p, *result.growth)
		}
		review.Print(p, r.AtTheGuard)
	})
}
