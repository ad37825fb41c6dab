// Package usage works out what queries need: which series they read, which of
// those series' labels, and how the series may be merged without changing an answer.
// Wherever it is in doubt, a query needs more.
//
// Package sources finds the queries, inventory samples the series, recommend writes
// rules from the two, and advisor does all that for a running guard.
package usage

import (
	"cmp"
	"slices"

	"github.com/cardguard/cardguard/series"
)

// Query is one query, and where it was found.
type Query struct {
	// Name says whose query it is, as in `panel "Errors" of dashboard "Shop"`.
	Name string `json:"name"`
	// Source is the file or URL.
	Source string `json:"source"`
	// Expr is PromQL, or one of Grafana's variable queries such as label_values. It may hold variables.
	Expr string `json:"expr"`
	// Missing says why Expr is not known, for a query that is known to exist.
	Missing string `json:"missing,omitempty"`
	// Numbers names the variables that stand for numbers.
	Numbers []string `json:"numbers,omitempty"`
	// Filters names the labels by which a dashboard filters or groups all its queries.
	Filters []string `json:"filters,omitempty"`
	// Shown names the labels in legends and links.
	Shown []string `json:"shown,omitempty"`
}

// Read is one selector of a query.
type Read struct {
	Query *Query
	// Selector lacks the matchers that hold a variable. Their labels are in Need. Those of matchers
	// that accept a missing label are not, but a series that fails such a matcher must keep the label.
	Selector Selector
	Need
	// Named holds the labels that the query asks for by name, even if it needs all.
	Named LabelSet
	// ListsTargets is true for label_values(job) and label_values(instance), which
	// read every metric, but learn nothing that "up" doesn't tell them.
	ListsTargets bool
}

// Doubt is a query that keeps whole all that it might read.
type Doubt struct {
	Query  *Query
	Reason string
	// Everything is true if it might read any series at all.
	Everything bool
}

// Set is what some queries need. It never changes once made.
type Set struct {
	Queries []Query
	Doubts  []Doubt

	reads  []*Read
	byName map[string][]*Read
	// byPattern holds the reads whose metrics can't be listed, with those that have the same matchers of the name together.
	byPattern map[string][]*Read
}

// Analyze works out what the queries need. Rules neither see nor change
// replicaLabels, so a matcher of one is taken to accept every series.
func Analyze(queries []Query, replicaLabels []string) *Set {
	s := &Set{Queries: queries, byName: map[string][]*Read{}, byPattern: map[string][]*Read{}}
	replicas := LabelsNamed(replicaLabels...)
	for i := range queries {
		q := &queries[i]
		reads, reason := readsOf(q)
		if reason != "" {
			everything := slices.ContainsFunc(reads, func(r Read) bool { return len(r.Selector) == 0 })
			s.Doubts = append(s.Doubts, Doubt{Query: q, Reason: reason, Everything: everything})
		}
		for _, read := range reads {
			read.Query, read.Selector, read.Need = q, read.Selector.Without(replicas), read.with(LabelsNamed(q.Filters...))
			s.add(&read)
		}
	}
	return s
}

func (s *Set) add(read *Read) {
	s.reads = append(s.reads, read)
	names, ok := read.Selector.Values(series.NameLabel)
	if !ok {
		pattern := read.Selector.Without(LabelsNamed(series.NameLabel).Complement()).String()
		s.byPattern[pattern] = append(s.byPattern[pattern], read)
	}
	for _, name := range names {
		s.byName[name] = append(s.byName[name], read)
	}
}

// Names reports whether a query asks for the metric by its very name.
func (s *Set) Names(metric string) bool { return len(s.byName[metric]) > 0 }

// Reads returns the selectors that may match series of a metric, in order of their queries' names.
func (s *Set) Reads(metric string) []*Read {
	reads := slices.Clone(s.byName[metric])
	for _, alike := range s.byPattern {
		if alike[0].Selector.Accepts(series.NameLabel, metric) {
			reads = append(reads, alike...)
		}
	}
	slices.SortStableFunc(reads, func(a, b *Read) int {
		return cmp.Or(cmp.Compare(a.Query.Name, b.Query.Name), cmp.Compare(a.Query.Source, b.Query.Source), cmp.Compare(a.Query.Expr, b.Query.Expr))
	})
	return reads
}
