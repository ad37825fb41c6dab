package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/alecthomas/kingpin/v2"

	"github.com/cardguard/cardguard/internal/cli/terminal"
	"github.com/cardguard/cardguard/internal/server"
	"github.com/cardguard/cardguard/internal/usage/sources"
	"github.com/cardguard/cardguard/policy"
)

const checkHelp = `Validate rules files, together as a guard would load them.`

const checkExamples = `A mistake is printed as FILE:LINE: cause, and the exit code is then 1.

Examples:

  cardguard check rules.yaml
  cardguard check rules.yaml 'rules.d/*.yaml'

  # In CI: fail when a rule breaks a panel or an alert.
  cardguard check --queries=dashboards/ --queries=alerts/ rules.yaml`

// rulesFlags say which rules to load, for the commands that work without a guard.
type rulesFlags struct {
	patterns, replicaLabels []string
	clusterLabel            string
}

func addCheckCommand(app *kingpin.Application) {
	var flags rulesFlags
	cmd := app.Command("check", checkHelp).HelpLong(checkExamples)
	cmd.Arg("file", "Rules files, or globs.").Required().StringsVar(&flags.patterns)
	var queries sources.Config
	addQueriesFlags(cmd, &queries, "Fail if a rule changes what one of these queries returns.")
	flags.addReplicaLabels(cmd)
	cmd.Action(func(*kingpin.ParseContext) error {
		rules, err := flags.load()
		if err != nil {
			// With no prefix, so that editors and CI can link to the line.
			fmt.Fprintln(os.Stderr, terminal.Escape(err.Error()))
			return exitError{code: 1}
		}
		if len(queries.Sources) > 0 {
			if err := checkQueries(queries, rules, flags.replicaLabels); err != nil {
				return fail(1, err)
			}
		}
		return printChecked(rules)
	})
}

func (f *rulesFlags) addReplicaLabels(cmd *kingpin.CmdClause) {
	cmd.Flag("ha.replica-label", "As for serve: a label that tells replicas apart, which rules can't use. Repeatable.").
		Default(server.DefaultConfig().ReplicaLabels...).StringsVar(&f.replicaLabels)
	cmd.Flag("ha.cluster-label", "As for serve: the label that names an HA pair, which rules leave on its series.").PlaceHolder("cluster").StringVar(&f.clusterLabel)
}

// load reads the rules as a starting guard would, except that finding no file
// at all is a mistake: the command would succeed without having checked anything.
func (f *rulesFlags) load() (*policy.Rules, error) {
	rules, empty, err := policy.LoadAtStart(f.patterns...)
	if err != nil {
		return nil, err
	}
	if len(f.patterns) > 0 && len(rules.Files()) == 0 {
		return nil, fmt.Errorf("%s: no file matches", strings.Join(f.patterns, ", "))
	}
	for _, name := range empty {
		fmt.Fprintf(os.Stderr, "%s: warning: a guard starts with a file of no bytes, but refuses to reload; put a comment in it\n", terminal.Escape(name))
	}
	rules, now := rules.WithClusterLabel(f.clusterLabel), time.Now()
	for _, warning := range rules.Warnings(now) {
		fmt.Fprintln(os.Stderr, terminal.Escape(warning.String()))
	}
	return rules.At(now).WithReplicaLabels(f.replicaLabels...)
}

func printChecked(rules *policy.Rules) error {
	rewrites, dryRuns := 0, 0
	for _, rule := range rules.All() {
		if rule.Kind == policy.Rewrite {
			rewrites++
		}
		if rule.DryRun {
			dryRuns++
		}
	}
	p := stdoutPrinter()
	for _, file := range rules.Files() {
		p.Line(terminal.Good, "%s: OK", file)
	}
	p.Line(terminal.Plain, "rewrites: %d, limits: %d, dry runs among them: %d", rewrites, len(rules.All())-rewrites, dryRuns)
	return p.Flush()
}
