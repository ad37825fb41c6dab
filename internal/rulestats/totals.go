package rulestats

import (
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/policy"
)

// Totals is a copy of what a rule has counted at one guard, for a report, for the
// other guards, and to outlive a clean stop.
type Totals struct {
	Name          string `json:"name"`
	Definition    uint64 `json:"definition"`
	DryRun        bool   `json:"dry_run"`
	MergedSamples uint64 `json:"merged_samples"`
	DroppedTotals
	// Budgets has those that matter most. Admission fills it in.
	Budgets []BudgetTotals `json:"budgets,omitempty"`

	// Matched and Saved count the series that are remembered: all but those in DroppedTotals.
	Matched int `json:"matched_series,omitempty"`
	Saved   int `json:"saved_series,omitempty"`
}

// BudgetTotals is the same for one budget.
type BudgetTotals struct {
	Key  uint64 `json:"key"`
	Peak int    `json:"peak"`
	DroppedTotals
}

// Totals returns those of the rules that have met a series, by name.
func (s *Stats) Totals() map[string]*Totals {
	all := make(map[string]*Totals, len(s.rules))
	for name, r := range s.rules {
		t := &Totals{
			Name: name, Definition: r.Definition, DryRun: r.rule.DryRun, DroppedTotals: r.Dropped.Totals(),
			MergedSamples: r.mergedSamples.Load() + r.merges.coinciding(r.merges.samples.Load()),
			Matched:       r.wouldDrop + r.changed + r.merges.changed + r.quantiles.changed,
			Saved:         r.wouldDrop + max(0, r.merges.changed-r.merges.outputs.Len()+r.merges.joined) + max(0, r.quantiles.changed-r.quantiles.alone+r.quantiles.joined),
		}
		t.Samples += r.quantiles.coinciding(r.quantiles.samples.Load())
		all[name] = t
	}
	return all
}

// Add takes in the totals of an earlier run.
func (r *Rule) Add(t *Totals) {
	r.Dropped.Add(t.DroppedTotals)
	r.mergedSamples.Add(t.MergedSamples)
}

var ruleKinds = map[policy.Kind]report.RuleKind{
	policy.Rewrite: report.Rewrite, policy.SeriesLimit: report.SeriesLimit, policy.ValueLimit: report.ValueLimit,
}

// Describe reports on a rule, from its totals at each guard.
func Describe(rule *policy.Rule, definition uint64, all []*Totals) report.Rule {
	r := report.Rule{Name: rule.Name, Kind: ruleKinds[rule.Kind], DryRun: rule.DryRun, Notes: report.Notes(rule.Notes), Budgets: []report.Budget{}}
	var dropped []DroppedTotals
	matched, saved := 0, 0
	for _, t := range all {
		if t.Definition != definition || t.DryRun != rule.DryRun {
			continue // that guard has other rules
		}
		dropped = append(dropped, t.DroppedTotals)
		r.MergedSamples += t.MergedSamples
		// Requests go to any guard, so each comes to know most series.
		matched, saved = max(matched, t.Matched), max(saved, t.Saved)
	}
	r.SeriesSaved, r.DroppedSamples = SumDropped(dropped)
	if rule.Kind == policy.Rewrite {
		r.MatchedSeries = r.SeriesSaved + matched
	}
	r.SeriesSaved += saved
	return r
}

// Together names the totals of all dry runs together.
const Together = ""

// SavedByDryRuns returns the series that all dry runs would save together. Unless
// they were tried together, there is only one, and no limit whose room it could change.
func SavedByDryRuns(totals map[string][]*Totals, rules []report.Rule, triedTogether bool) (saved int) {
	for _, together := range totals[Together] {
		saved = max(saved, together.Saved)
	}
	for _, r := range rules {
		if r.DryRun && !triedTogether {
			return r.SeriesSaved
		}
	}
	return saved
}
