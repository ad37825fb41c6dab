// Package report defines what the guard tells its readers. The API, the pages,
// the commands and the guard's own metrics all show these types.
package report

import (
	"iter"
	"time"

	"github.com/cardguard/cardguard/series"
)

// DefaultLimit is the length of a list when the reader names none.
const DefaultLimit = 50

// Source is a running guard, as its readers see it. Every method is cheap, safe
// for concurrent use, and changes nothing. An unknown tenant gets empty answers.
type Source interface {
	// Tenants lists every tenant, largest first.
	Tenants() []Tenant
	Teams(q Query) []Team
	Report(q Query) Report
	Metric(q Query, name string) MetricDetail
	Past
	// Explain fails only if selector can't be read as one series.
	Explain(tenant, selector string) (Explanation, error)
	// Demands says what some series would need of the tenant's budgets.
	Demands(tenant string, offered iter.Seq[series.Labels]) []Demand
	RulesStatus() RulesStatus
	Stats() Stats
}

// Query selects what a reader sees.
type Query struct {
	Tenant string
	// Limit is the greatest length of each list.
	Limit int
	// Search keeps the metrics that it finds: see [Searcher].
	Search string
	// BusyRules lists every rule that has matched a series, however many, and no other.
	// It is for metrics and alerts, so it leaves out the drivers and the doubts about types, which only people read.
	BusyRules bool
	// FullBudgets leaves out the budgets that have room and refuse nothing.
	FullBudgets bool
	// Team, if set, keeps only what is that team's.
	Team *string
	// Start and End bound a history or a list of events. Either may be zero.
	Start, End time.Time
}

// Tenant is one tenant's totals.
type Tenant struct {
	Tenant           string  `json:"tenant"`
	OfferedSeries    int     `json:"offered_series"`
	ForwardedSeries  int     `json:"forwarded_series"`
	SamplesPerSecond float64 `json:"samples_per_second"`
	// Findings counts those that are open, and Contained the others.
	Findings  int `json:"findings"`
	Contained int `json:"contained"`
	// LastSample is when the last one came to any guard. It is zero if none has since they started.
	LastSample time.Time `json:"last_sample,omitzero"`
}

// Report is the state of one tenant. Lists come largest, or fullest, first.
type Report struct {
	Tenant          string  `json:"tenant"`
	WindowSeconds   float64 `json:"window_seconds"`
	OfferedSeries   int     `json:"offered_series"`
	ForwardedSeries int     `json:"forwarded_series"`
	// Team is set in the report of one team, and so are RefusedSeries and Refusals.
	Team             *string   `json:"team,omitempty"`
	RefusedSeries    int       `json:"refused_series,omitempty"`
	Refusals         []Refusal `json:"refused,omitempty"`
	SamplesPerSecond float64   `json:"samples_per_second,omitempty"`
	LastSample       time.Time `json:"last_sample,omitzero"`
	Delivery         Delivery  `json:"delivery,omitempty"`
	// Elsewhere holds what the storage has said of the tenant's writes to the other guards.
	Elsewhere []Answers `json:"-"`
	// Sections names what is loaded beside rewrites and limits: "merges", and "autopilot" or "autopilot_dry_run".
	Sections []string `json:"sections,omitempty"`
	// Exact is false while some series pass untracked.
	Exact         bool      `json:"exact"`
	LearningUntil time.Time `json:"learning_until,omitzero"`
	// Warnings are sentences about whatever weakens the guard right now.
	Warnings []string  `json:"warnings,omitempty"`
	Metrics  []Metric  `json:"metrics"`
	Drivers  []Driver  `json:"drivers"`
	Rules    []Rule    `json:"rules"`
	Findings []Finding `json:"findings"`
	// SavedByDryRuns is the series that all dry runs would save together.
	SavedByDryRuns int `json:"dry_runs_series_saved"`
}

// Delivery says why a tenant's samples don't reach the storage, and is "" while they do.
type Delivery string

// The failures of delivery.
const (
	Silent  Delivery = "silent"
	Refused Delivery = "refused"
)

// Answers is what the storage has said to one tenant's writes.
type Answers struct {
	AcceptedAt time.Time `json:"accepted_at,omitzero"`
	FailedAt   time.Time `json:"failed_at,omitzero"`
	// Status is that of the last failure.
	Status int `json:"status"`
	// Failures has a bit for each of the last answers, the latest lowest.
	Failures uint64 `json:"failures"`
}

// FailsNow reports whether the last write failed.
func (a Answers) FailsNow() bool { return a.Failures&1 == 1 }

// Metric is one metric name's totals.
type Metric struct {
	Name             string  `json:"name"`
	OfferedSeries    int     `json:"offered_series"`
	ForwardedSeries  int     `json:"forwarded_series"`
	SamplesPerSecond float64 `json:"samples_per_second"`
}

// Driver is a label that gained values within the window.
type Driver struct {
	Metric    string `json:"metric"`
	Label     string `json:"label"`
	NewValues int    `json:"new_values"`
}

// RuleKind says what a rule does.
type RuleKind string

// The kinds of rule.
const (
	Rewrite     RuleKind = "rewrite"
	SeriesLimit RuleKind = "series_limit"
	ValueLimit  RuleKind = "value_limit"
)

// Rule is what one rule has done or, in a dry run, would have done.
type Rule struct {
	Name   string   `json:"name"`
	Kind   RuleKind `json:"kind"`
	DryRun bool     `json:"dry_run"`
	Notes
	// MatchedSeries counts the offered series that a rewrite changes or drops,
	// or the forwarded series that a limit covers.
	MatchedSeries  int      `json:"matched_series"`
	SeriesSaved    int      `json:"series_saved"`
	DroppedSamples uint64   `json:"dropped_samples"`
	MergedSamples  uint64   `json:"merged_samples"`
	Budgets        []Budget `json:"budgets"`
	// Of the metrics that it merges, SummedGauges are added up though no `merges` entry
	// says so, and GuessedTypes have a type that neither such an entry nor metadata states.
	SummedGauges []string `json:"summed_gauges,omitempty"`
	GuessedTypes []string `json:"guessed_types,omitempty"`
}

// Budget is how full one budget of a limit is.
type Budget struct {
	By map[string]string `json:"by"`
	// Team is set if all its series are one team's.
	Team *string `json:"team,omitempty"`
	// Used leaves out the series of ended targets. Peak is the most that it has been.
	Used int `json:"used"`
	Peak int `json:"peak"`
	Max  int `json:"max"`
	// Ended counts the places that ended targets have left for new ones.
	Ended int `json:"ended,omitempty"`
	// Starting counts the used places that new targets have just taken, and that a rollout would give back.
	Starting int `json:"starting,omitempty"`
	// Refused counts the series that it has had no room for within the window, and RefusedSamples
	// all their samples so far. In a dry run, they are those that enforcing would have refused.
	Refused        int    `json:"refused"`
	RefusedSamples uint64 `json:"refused_samples"`
	Notes
}

// Notes are what a rule or override says about itself.
type Notes struct {
	Owner       string    `json:"owner,omitempty"`
	Description string    `json:"description,omitempty"`
	Expires     time.Time `json:"expires,omitzero"`
}

// MetricDetail is one metric with its labels.
type MetricDetail struct {
	Metric
	// Type is how the metric would be merged, and TypeSource is "merges", "metadata", "values" or "name".
	Type       string   `json:"type,omitempty"`
	TypeSource string   `json:"type_source,omitempty"`
	Warnings   []string `json:"warnings,omitempty"`
	Labels     []Label  `json:"labels"`
	// RenamedTo is the name under which its series are listed, if a rewrite gives them one.
	RenamedTo string `json:"renamed_to,omitempty"`
}

// IsBound reports whether a label tells the metric's buckets or quantiles apart, so that it can't be dropped.
func (m MetricDetail) IsBound(label string) bool {
	return series.PartOf(series.FromStrings(series.NameLabel, m.Name, label, "1")).BoundLabel == label
}

// Label is one label of a metric.
type Label struct {
	Name   string `json:"name"`
	Values int    `json:"values"`
	// SeriesWithout is how many series would be left if the label were dropped.
	SeriesWithout int `json:"series_without"`
	// Hidden is true if a rewrite removes values of this label, which are then not shown.
	Hidden    bool    `json:"hidden,omitempty"`
	TopValues []Value `json:"top_values"`
}

// Value is a label value and the series that have it.
type Value struct {
	Value  string `json:"value"`
	Series int    `json:"series"`
}

// Verdict is what becomes of a series.
type Verdict string

// The verdicts.
const (
	Forwarded Verdict = "forwarded"
	Dropped   Verdict = "dropped"
	Merged    Verdict = "merged"
)

// Explanation answers "where did my series go?".
type Explanation struct {
	// Series is what was read from the question.
	Series  string  `json:"series,omitempty"`
	Verdict Verdict `json:"verdict"`
	Rule    string  `json:"rule"`
	Reason  string  `json:"reason"`
	// As is the series that reaches the storage, if any does.
	As   string `json:"as"`
	Seen bool   `json:"seen"`
	// UsualLabels names the labels of this metric's series, when this one was not seen.
	UsualLabels []string `json:"usual_labels,omitempty"`
	// Fits holds the series that were seen and that differ only in labels that the question left out, or in spelling.
	Fits []Explanation `json:"fits,omitempty"`
}

// RulesStatus is the outcome of the last load of the rules files.
type RulesStatus struct {
	Files    []string  `json:"files"`
	LoadedAt time.Time `json:"loaded_at,omitzero"`
	// Error is why the last reload left the old rules in place.
	Error string `json:"error,omitempty"`
}

// Stats is the health of the whole guard, across tenants.
type Stats struct {
	Samples Samples
	// InvalidSeries counts entries left out for their labels; their samples are among the dropped.
	InvalidSeries uint64
	// MemoryFull is true while the memory limit makes the guard leave something untracked.
	MemoryFull bool
	Memory     []MemoryShare
	// StateFailing is true while the state folder can't be written.
	StateFailing bool
	// HistoryFailing is true while the history can't be written.
	HistoryFailing bool
	// MergedPending counts merged samples that wait for the upstream.
	MergedPending int
	// MergedRefused counts those that it has refused for good.
	MergedRefused uint64
	// Cluster is nil for a guard that works alone.
	Cluster *Cluster
}

// Samples counts each sample received once, by what became of it.
type Samples struct{ Forwarded, Dropped, Merged, Failed uint64 }

// MemoryShare is one share of the memory limit.
type MemoryShare struct {
	Name       string
	Used, Size int64
}

// Cluster is a guard's view of the guards that share its Valkey.
type Cluster struct {
	Up      bool
	Members int
}
