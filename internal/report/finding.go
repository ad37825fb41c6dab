package report

import "time"

// FindingState says whether an explosion still reaches the storage.
type FindingState string

// The states of a finding. A report lists the first two.
const (
	Open      FindingState = "open"
	Contained FindingState = "contained"
	Resolved  FindingState = "resolved"
)

// Finding is one explosion, with its cause and its fix.
type Finding struct {
	ID    string       `json:"id"`
	State FindingState `json:"state"`
	// Team is nil if the explosion is not one team's.
	Team    *string   `json:"team,omitempty"`
	Metrics []string  `json:"metrics"`
	Labels  []string  `json:"labels"`
	Scope   string    `json:"scope"`
	Since   time.Time `json:"since"`

	// SeriesNow and ForwardedNow were counted at AsOf. That is the last tick, except after a crash.
	SeriesBefore int       `json:"series_before"`
	SeriesNow    int       `json:"series_now"`
	ForwardedNow int       `json:"forwarded_now"`
	AsOf         time.Time `json:"as_of,omitzero"`
	// HeldBy names the rules that contain it or, once it is resolved, that did.
	HeldBy []string `json:"held_by,omitempty"`
	// ResolvedAt and Reason, a sentence, are set once it is resolved.
	ResolvedAt time.Time `json:"resolved_at,omitzero"`
	Reason     string    `json:"reason,omitempty"`

	Examples map[string][]string `json:"examples"`
	Summary  string              `json:"summary"`

	// Rule is a rules file, and SeriesAfter how many series it is expected to leave.
	Rule        string `json:"rule"`
	SeriesAfter int    `json:"series_after"`
	// Lossless is true if rates, quantiles and every known query stay right under Rule.
	Lossless bool `json:"lossless"`
	// Effect says in a few sentences what Rule does, and what that costs.
	Effect string `json:"effect,omitempty"`
	// ChangedQueries names the known queries whose answers Rule would change.
	ChangedQueries []string      `json:"changed_queries,omitempty"`
	Alternatives   []Alternative `json:"alternatives,omitempty"`
	// Autopilot is true while autopilot applies AutopilotRule, which can be a part of Rule or an alternative.
	Autopilot     bool   `json:"autopilot"`
	AutopilotRule string `json:"autopilot_rule,omitempty"`

	// SourceJob and SourceNamespace are set where the new series shared one when the
	// finding opened. Like FirstMetric and FirstLabels they never change, so alerts use them as labels.
	SourceJob       string   `json:"source_job,omitempty"`
	SourceNamespace string   `json:"source_namespace,omitempty"`
	FirstMetric     string   `json:"-"`
	FirstLabels     []string `json:"-"`
}

// Alternative is a rule that a person may choose in place of a finding's own.
type Alternative struct {
	// Name is "sum", "max" or "counter" for a rule that merges that way, or "limit".
	Name        string `json:"name"`
	Effect      string `json:"effect"`
	Rule        string `json:"rule"`
	SeriesAfter int    `json:"series_after"`
}
