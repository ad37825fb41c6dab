// Package metrictype says how the series of a metric are combined when they are
// merged, and on whose word: a `merges` entry, else metadata, else the values
// that were seen, else the name.
package metrictype

import (
	"github.com/cardguard/cardguard/policy"
)

// Source is where a type came from.
type Source string

// The sources, most trusted first.
const (
	FromMerges   Source = "merges"
	FromMetadata Source = "metadata"
	FromValues   Source = "values"
	FromName     Source = "name"
)

// Type is how a series is merged.
type Type struct {
	As     policy.MergeAs
	Source Source
	// Unmergeable is true for a summary's quantile, which nothing can combine.
	Unmergeable bool
	// conventional is true for a counter that is named as only counters are.
	conventional bool
	keepsFalling bool
}

// IsGuess reports whether nobody has stated the type, and the name is not one that only counters have.
func (t Type) IsGuess() bool {
	return (t.Source == FromName || t.Source == FromValues) && !t.conventional
}

// AddsUpGauges reports whether gauges would be summed though no `merges` entry says so.
func (t Type) AddsUpGauges() bool {
	return t.As == policy.AsSum && t.Source != FromMerges && !t.Unmergeable
}

// InFamily returns the type of a _sum or _count that is known to have sibling parts.
// By itself such a name says little: many gauges end in _count.
func (t Type) InFamily() Type {
	if t.IsGuess() && !t.keepsFalling {
		return Type{As: policy.AsCounter, Source: FromName, conventional: true}
	}
	return t
}
