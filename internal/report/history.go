package report

import "time"

// Past is what a guard remembers.
type Past interface {
	// History covers the last three windows unless the query has a start.
	History(q Query) History
	// Events lists what happened, newest first.
	Events(q Query) []Event
	// PastFindings lists the findings that were open at some time in the range, newest first.
	PastFindings(q Query) []PastFinding
	// PastFinding returns one finding with its plot, whatever its state.
	PastFinding(tenant, id string) (PastFinding, bool)
}

// History is the past of a tenant or team, oldest first. Every curve has one point for each time.
type History struct {
	Times []time.Time `json:"times"`
	// Gaps holds the indexes of the times after which nothing was recorded for a while.
	Gaps  []int `json:"gaps"`
	Total Curve `json:"total"`
	// Metrics and Teams hold the largest and the fastest-growing.
	Metrics []Curve `json:"metrics"`
	Teams   []Curve `json:"teams"`
	// Findings holds the series of each open finding, named by its id.
	Findings []Curve `json:"findings"`
	// GrownMetrics and GrownTeams say what gained the most from the first time to the last.
	GrownMetrics []Change `json:"grown_metrics"`
	GrownTeams   []Change `json:"grown_teams"`
}

// Curve is offered and forwarded series over time.
type Curve struct {
	Name      string `json:"name"`
	Offered   []int  `json:"offered"`
	Forwarded []int  `json:"forwarded"`
}

// Change is the offered series of a metric or team at two times.
type Change struct {
	Name   string `json:"name"`
	Before int    `json:"before"`
	After  int    `json:"after"`
	// AtMost is true if it was too small to be recorded at first, so that Before is an upper bound.
	AtMost bool `json:"before_at_most,omitempty"`
}

// Gain is how many series were added.
func (c Change) Gain() int { return c.After - c.Before }

// PastFinding is a finding as it was last seen.
type PastFinding struct {
	Finding
	PeakSeries int       `json:"peak_series"`
	PeakAt     time.Time `json:"peak_at"`
	// Plot has the finding's series as its total. Lists leave it out.
	Plot History `json:"plot,omitzero"`
}

// EventKind says what sort of thing happened.
type EventKind string

// The kinds of event.
const (
	RulesLoaded       EventKind = "rules_loaded"
	RulesFailed       EventKind = "rules_failed"
	BudgetFull        EventKind = "budget_full"
	FindingOpened     EventKind = "finding_opened"
	FindingContained  EventKind = "finding_contained"
	FindingReopened   EventKind = "finding_reopened"
	FindingResolved   EventKind = "finding_resolved"
	AutopilotApplied  EventKind = "autopilot_applied"
	AutopilotWithdrew EventKind = "autopilot_withdrew"
)

// Event is one line of the event log.
type Event struct {
	Time    time.Time `json:"time"`
	Kind    EventKind `json:"kind"`
	Summary string    `json:"summary"`
	Team    *string   `json:"team,omitempty"`
	Finding string    `json:"finding,omitempty"`
	Rule    string    `json:"rule,omitempty"`
	// Hash identifies the rules that were loaded, and Changes says how they differ from those before.
	Hash    string   `json:"hash,omitempty"`
	Changes []string `json:"changes,omitempty"`
}

// IsAboutRules reports whether it is a load of the rules files, which are all tenants'.
func (e Event) IsAboutRules() bool { return e.Kind == RulesLoaded || e.Kind == RulesFailed }
