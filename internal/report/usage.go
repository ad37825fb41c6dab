package report

import "time"

// Recommendations is what can be dropped or merged without changing what a known query returns.
type Recommendations struct {
	Tenant  string `json:"tenant"`
	Queries int    `json:"queries"`
	// QueriesReadAt is when a guard last read its --queries.
	QueriesReadAt time.Time `json:"queries_read_at,omitzero"`
	// Series counts those that the storage gets without any recommended rule.
	Series int `json:"series"`
	// SeriesSaved is what all proposals save, and AlreadySaved the part of that by those which are enforced.
	SeriesSaved  int `json:"series_saved"`
	AlreadySaved int `json:"already_saved"`
	// Exact is false if some figures come from a sample.
	Exact     bool       `json:"exact"`
	Warnings  []string   `json:"warnings,omitempty"`
	Proposals []Proposal `json:"proposals"`
	// Doubts lists the queries that keep whole all that they might read.
	Doubts []QueryNote `json:"doubts"`
	// Conflicts lists the queries whose answers the guard's rules change.
	Conflicts []QueryConflict `json:"conflicts,omitempty"`
	// Rules is a rules file with all proposals.
	Rules string `json:"rules"`
	// SavedByTeam shares out what is not yet saved.
	SavedByTeam map[string]int `json:"-"`
}

// Proposal is one recommended rule.
type Proposal struct {
	Name string `json:"name"`
	// Action is "drop" or "merge".
	Action  string   `json:"action"`
	Metrics []string `json:"metrics"`
	// Series counts those that the rule matches.
	Series      int    `json:"series"`
	SeriesSaved int    `json:"series_saved"`
	Reason      string `json:"reason"`
	// Readers names some of the queries that read the metric, and Queries counts them all.
	Readers []string `json:"readers"`
	Queries int      `json:"queries"`
	// Enforced is true if the guard already applies a rule of this name.
	Enforced bool `json:"enforced"`
	// Rule is a rules file with this rule alone.
	Rule string `json:"rule"`
}

// QueryNote is a query, and something to be said about it.
type QueryNote struct {
	Name   string `json:"name"`
	Source string `json:"source"`
	Expr   string `json:"expr"`
	Reason string `json:"reason"`
}

// QueryConflict is a query that needs what a rule removes.
type QueryConflict struct {
	Rule   string `json:"rule"`
	Metric string `json:"metric"`
	QueryNote
}

// Usage says who reads a metric, and what they need of it.
type Usage struct {
	Metric string `json:"metric"`
	LabelNeed
	Readers []Reader `json:"readers"`
}

// Reader is one query that reads a metric.
type Reader struct {
	Name   string `json:"name"`
	Source string `json:"source"`
	Expr   string `json:"expr"`
	LabelNeed
}

// LabelNeed says which labels are needed.
type LabelNeed struct {
	// Labels are those that are asked for by name.
	Labels []string `json:"labels"`
	// AllLabels is true if all others are needed too, apart from Except.
	AllLabels bool     `json:"all_labels"`
	Except    []string `json:"except,omitempty"`
}
