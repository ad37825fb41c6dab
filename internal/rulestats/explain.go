package rulestats

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// Verdict is what admission would do with the next sample of a series.
type Verdict struct {
	// Seen is false if it has no record of the series.
	Seen bool
	Plan *policy.Plan
	// Rule is the one that drops, refuses or changes the series, if any does.
	Rule *policy.Rule
	// Refusal is nil unless the series is refused.
	Refusal *Refusal
	// Merged is true if other series have the labels that it gets.
	Merged bool
	// Over lists the dry-run limits that have no room for it.
	Over []Over
}

// Refusal is why a series is refused.
type Refusal struct {
	// Budget is nil if the cause is a lack of memory.
	Budget *policy.Budget
	// Taken counts the places that are not free, among them Reserved ones and those of Ended targets.
	Taken, Reserved, Ended int
	// Uncounted flowing series may belong to the budget too.
	Uncounted int
}

// Explain puts a verdict into words.
func (v *Verdict) Explain() report.Explanation {
	e := report.Explanation{Verdict: report.Dropped, Seen: v.Seen}
	if v.Rule != nil {
		e.Rule = v.Rule.Name
	}
	unseen := "The guard has no record of this series, and remembers those that it drops only briefly. "
	switch {
	case v.Plan.DroppedBy != nil:
		e.Reason = fmt.Sprintf("The rewrite %q drops it.", e.Rule)
	case v.Refusal != nil:
		e.Reason = v.Refusal.explain()
	default:
		unseen = "The guard has no record of this series within the window, so this is what it would do now. "
		e.Verdict, e.As, e.Reason = report.Forwarded, v.Plan.Labels.String(), v.explainForwarded()
		if v.Merged {
			e.Verdict = report.Merged
		}
	}
	if !v.Seen {
		e.Reason = unseen + e.Reason
	}
	return e
}

func (r *Refusal) explain() string {
	b := r.Budget
	if b == nil {
		return "The guard is at --memory.limit, and has no room to keep track of it."
	}
	what, scope := "series", ""
	if b.Rule.Kind == policy.ValueLimit {
		what = "values of " + strings.Join(b.Rule.Labels, ", ")
	}
	if len(b.By) > 0 {
		pairs := make([]string, len(b.By))
		for i, value := range b.By {
			pairs[i] = fmt.Sprintf("%s=%q", series.QuoteName(b.Rule.By[i]), value)
		}
		scope = " for {" + strings.Join(pairs, ",") + "}"
	}
	reason := fmt.Sprintf("The limit %q refuses it: its budget%s holds %d of %d %s", b.Rule.Name, scope, r.Taken, b.Max, what)
	switch {
	case r.Uncounted > 0 && r.Taken < b.Max:
		reason += fmt.Sprintf(", and up to %d flowing series have yet to be counted, as the limit is new or a guard has joined", r.Uncounted)
	case r.Ended > 0:
		reason += fmt.Sprintf(", %d of them of ended targets. Those places pass only to new targets, at most %d times in a window", r.Ended, b.Rule.Rollouts)
	case r.Reserved > 0:
		reason += fmt.Sprintf(", %d of them reserved for histograms until their next scrape", r.Reserved)
	case b.Rule.Kind == policy.SeriesLimit && r.Taken < b.Max:
		reason += ", too full for all the parts of a histogram or summary"
	}
	return reason + "."
}

func (v *Verdict) explainForwarded() string {
	var steps []string
	say := func(format string, args ...any) { steps = append(steps, fmt.Sprintf(format, args...)) }
	for _, rule := range v.Plan.Rewrites {
		if rule.Fold {
			say("The limit %q has no room for its value, and folds it.", rule.Name)
		} else {
			say("The rewrite %q changes its labels.", rule.Name)
		}
	}
	switch {
	case v.Merged && len(steps) == 0:
		say("A rule has given other series its labels, so it is merged with them until it ends.")
	case v.Merged:
		say("It is merged with the other series that have the same labels.")
	case len(steps) > 0:
		say("No other series has the new labels, so its samples pass as they are.")
	case slices.ContainsFunc(v.Plan.Budgets, func(b policy.Budget) bool { return !b.Rule.DryRun }):
		say("No rewrite changes it, and it has room in every limit that matches.")
	default:
		say("No rule changes or limits it.")
	}
	for _, dry := range v.Plan.DryRuns {
		if dry.Dropped {
			say("The dry run %q would drop it.", dry.Rule.Name)
		} else {
			say("The dry run %q would change it to %s.", dry.Rule.Name, dry.Labels)
		}
	}
	for _, over := range v.Over {
		say("The dry run %q would have no room for it.", over.Rule.Name)
	}
	return strings.Join(steps, " ")
}
