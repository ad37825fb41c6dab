package savings

import (
	"strings"

	"github.com/cardguard/cardguard/internal/cli/terminal"
	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/usage"
	"github.com/cardguard/cardguard/policy"
)

// exprLength is how much of a query is printed.
const exprLength = 200

func oneLine(expr string) string {
	return terminal.Shorten(strings.Join(strings.Fields(expr), " "), exprLength)
}

// PrintSummary says what the rules save, and which queries were in doubt.
func PrintSummary(p *terminal.Printer, r report.Recommendations) {
	for _, doubt := range r.Doubts {
		p.Line(terminal.Warning, "Kept whole all that %s might read, since %s", doubt.Name, doubt.Reason)
		p.Line(terminal.Plain, "  %s: %s", doubt.Source, oneLine(doubt.Expr))
	}
	for _, warning := range r.Warnings {
		p.Line(terminal.Warning, "%s", warning)
	}
	saved := map[string]int{}
	for _, proposal := range r.Proposals {
		saved[proposal.Action] += proposal.SeriesSaved
	}
	about := "about "
	if r.Exact {
		about = ""
	}
	p.Line(terminal.Good, "Saves %s%s of %s series (%d%%), and leaves %s: %s dropped, %s merged away.", about, terminal.Count(r.SeriesSaved),
		terminal.Count(r.Series), 100*r.SeriesSaved/max(r.Series, 1), terminal.Count(r.Series-r.SeriesSaved), terminal.Count(saved["drop"]), terminal.Count(saved["merge"]))
	if r.AlreadySaved > 0 {
		p.Line(terminal.Plain, "The guard already enforces rules for %s of them. This file replaces those.", terminal.Count(r.AlreadySaved))
	}
	p.Line(terminal.Plain, "rules: %s, queries: %s, in doubt among them: %s", terminal.Count(len(r.Proposals)), terminal.Count(r.Queries), terminal.Count(len(r.Doubts)))
}

// PrintConflicts names the queries whose answers the rules may change, and returns how many a live
// rewrite does. Dry runs and folds, which change nothing yet, only get a warning.
func PrintConflicts(p *terminal.Printer, queries *usage.Set, rules *policy.Rules) (broken int) {
	doubts := map[*usage.Query]string{}
	for _, doubt := range queries.Doubts {
		doubts[doubt.Query] = doubt.Reason
	}
	type pair struct {
		rule  *policy.Rule
		query *usage.Query
	}
	printed, changed := map[pair]bool{}, map[*usage.Query]bool{}
	for _, c := range queries.Conflicts(rules.All(), usage.TypesIn(metrictype.NewTable(unlimited())), rules) {
		q := c.Read.Query
		if printed[pair{c.Rule, q}] || c.Rule.Kind != policy.Rewrite && !c.Rule.Fold {
			continue
		}
		switch printed[pair{c.Rule, q}] = true; {
		case c.Rule.DryRun:
			p.Line(terminal.Warning, "%s: warning: %s: once enforced, the dry run %q %s", q.Source, q.Name, c.Rule.Name, c.Reason)
		case c.Rule.Fold:
			p.Line(terminal.Warning, "%s: warning: %s: once full, the limit %q %s", q.Source, q.Name, c.Rule.Name, c.Reason)
		default:
			changed[q] = true
			p.Line(terminal.Bad, "%s: %s: the rule %q %s", q.Source, q.Name, c.Rule.Name, c.Reason)
		}
		if p.Line(terminal.Plain, "  %s", oneLine(q.Expr)); doubts[q] != "" {
			p.Line(terminal.Plain, "  It is taken to need all that it might read, since %s", doubts[q])
		}
	}
	return len(changed)
}
