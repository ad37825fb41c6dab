package review

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/internal/cli/fetch"
	"github.com/cardguard/cardguard/internal/cli/terminal"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/series"
)

// Verdict is what a change does to one budget of a running guard.
type Verdict struct {
	report.Demand
	// After is what the budget would hold.
	After int `json:"after"`
}

// Exceeds is false for a change that adds nothing, even to a budget that is over its maximum.
func (v Verdict) Exceeds() bool { return v.After > v.Max && v.After > v.Used }

// String says so in a sentence.
func (v Verdict) String() string {
	return fmt.Sprintf("the guard's limit %q%s would need %s of %s, and holds %s now",
		v.Rule, strings.TrimSuffix(" for "+v.by(), " for "), terminal.Count(v.After), terminal.Count(v.Max), terminal.Count(v.Used))
}

func (v Verdict) by() string {
	var pairs []string
	for _, label := range slices.Sorted(maps.Keys(v.By)) {
		pairs = append(pairs, fmt.Sprintf("%s=%q", series.QuoteName(label), v.By[label]))
	}
	return strings.Join(pairs, ", ")
}

// Change is a service's new scrape bodies, and what they replace.
type Change struct {
	Service
	Bodies []fetch.Body
	// Baseline is nil for a new service, or where only Added is known.
	Baseline *fetch.Body
	// Added, if known, is how many more series are offered than before.
	Added *int
}

// Judge asks a guard what the change needs of its budgets. The fullest come first.
func (c Change) Judge(guard fetch.Guard, params url.Values) ([]Verdict, error) {
	demands, err := c.demands(guard, params, c.Bodies)
	if err != nil {
		return nil, err
	}
	before := map[string]int{}
	if c.Baseline != nil {
		old, err := c.demands(guard, params, []fetch.Body{*c.Baseline})
		if err != nil {
			return nil, err
		}
		for _, d := range old {
			before[d.Budget()] = d.Needed
		}
	}
	verdicts := make([]Verdict, len(demands))
	for i, d := range demands {
		added := d.Needed - before[d.Budget()]
		switch {
		case c.Baseline != nil:
		case d.Kind == report.ValueLimit: // the budget may hold these very values
			added = max(0, d.Needed-d.Used)
		case c.Added != nil:
			added = min(added, max(0, *c.Added))
		}
		verdicts[i] = Verdict{d, max(d.Used+added, d.Needed)}
	}
	fullness := func(v Verdict) float64 { return float64(v.After) / float64(max(1, v.Max)) }
	slices.SortStableFunc(verdicts, func(a, b Verdict) int { return cmp.Compare(fullness(b), fullness(a)) })
	return verdicts, nil
}

// demands sends two replicas at most: each further one needs what the second adds.
func (c Change) demands(guard fetch.Guard, params url.Values, bodies []fetch.Body) ([]report.Demand, error) {
	ask := func(replicas int) ([]report.Demand, error) {
		selectors, err := c.selectors(bodies, replicas)
		if err != nil {
			return nil, err
		}
		return fetch.Post[[]report.Demand](guard, "demand", params, selectors)
	}
	one, err := ask(1)
	if err != nil || c.Replicas <= 1 {
		return one, err
	}
	two, err := ask(2)
	ofTwo := map[string]int{}
	for _, d := range two {
		ofTwo[d.Budget()] = d.Needed
	}
	for i := range one {
		d := &one[i]
		d.Needed += (c.Replicas - 1) * max(0, ofTwo[d.Budget()]-d.Needed)
	}
	return one, err
}

// Warnings says where the verdicts may not be what was asked for.
func (c Change) Warnings(verdicts []Verdict) (warnings []string) {
	if len(verdicts) == 0 {
		return []string{"None of the guard's budgets applies to these series. Check --tenant, and give the target's labels with --label."}
	}
	missing := map[string]bool{}
	for _, v := range verdicts {
		for label, value := range v.By {
			if value == "" {
				missing[label] = true
			}
		}
		if v.DryRun && v.Exceeds() {
			warnings = append(warnings, "As a dry run, "+v.String()+".")
		}
	}
	for _, label := range slices.Sorted(maps.Keys(missing)) {
		warnings = append(warnings, fmt.Sprintf("The guard has a budget for each %s, which some of these series lack. Give it with --label=%[1]s=VALUE.", label))
	}
	return warnings
}

// Print lists verdicts.
func Print(p *terminal.Printer, verdicts []Verdict) {
	var rows []terminal.Row
	for _, v := range verdicts {
		row := terminal.Row{Cells: []string{
			v.Rule, terminal.Abridge(v.by(), 120), terminal.Count(v.Used), terminal.Signed(v.After - v.Used), terminal.Count(v.After), terminal.Count(v.Max), "fits",
		}}
		if v.Exceeds() && v.DryRun {
			row.Style, row.Cells[6] = terminal.Warning, "over, but a dry run"
		} else if v.Exceeds() {
			row.Style, row.Cells[6] = terminal.Bad, "over"
		}
		rows = append(rows, row)
	}
	p.Table([]terminal.Column{
		{Title: "LIMIT AT THE GUARD"}, {Title: "BUDGET"}, {Title: "NOW", Number: true}, {Title: "CHANGE", Number: true},
		{Title: "AFTER", Number: true}, {Title: "MAX", Number: true}, {Title: "VERDICT"},
	}, rows)
}
