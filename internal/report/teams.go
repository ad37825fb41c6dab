package report

import "fmt"

// Team is the series of a tenant that have one value of --team.label.
type Team struct {
	Team            string `json:"team"`
	OfferedSeries   int    `json:"offered_series"`
	ForwardedSeries int    `json:"forwarded_series"`
	// RefusedSeries counts those that a limit has no room for.
	RefusedSeries    int     `json:"refused_series"`
	SamplesPerSecond float64 `json:"samples_per_second"`
	// Growth is the offered series gained within the last three windows.
	Growth int `json:"growth"`
	// Cost is what the forwarded series cost in a month, given --price.
	Cost     *float64 `json:"cost,omitempty"`
	CostText string   `json:"cost_text,omitempty"`
}

// Refusal is one series that a limit refused.
type Refusal struct {
	Series string `json:"series"`
	Rule   string `json:"rule"`
}

// Demand is the room that some series would need in one budget. Those that flow already need none.
type Demand struct {
	Rule   string            `json:"rule"`
	Kind   RuleKind          `json:"kind"`
	DryRun bool              `json:"dry_run"`
	By     map[string]string `json:"by"`
	Used   int               `json:"used"`
	Max    int               `json:"max"`
	// Needed counts series or, in a value limit, values, of which the budget may hold some already.
	Needed int `json:"needed"`
}

// Budget names the budget.
func (d Demand) Budget() string { return fmt.Sprintf("%q %q", d.Rule, d.By) }
