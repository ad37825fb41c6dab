package metrictype

import (
	"slices"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// MaxDoubted is how many of a rule's metrics are looked at.
const MaxDoubted = 50_000

// Doubts sorts out, among the metrics that a rule merges, those that a person should look at:
// gauges that are added up on no one's word, and types that are guesses. Both lists are sorted.
func (t *Table) Doubts(rules *policy.Rules, metrics []string) (summedGauges, guessedTypes []string) {
	metrics = slices.Sorted(slices.Values(metrics))
	has := func(name string) bool {
		_, found := slices.BinarySearch(metrics, name)
		return found
	}
	for _, name := range metrics {
		ls, part := series.FromStrings(series.NameLabel, name), series.PartOfName(name)
		inFamily := has(part.Family+"_bucket") || has(part.Family+"_sum") && has(part.Family+"_count")
		if part.Kind == series.Bucket {
			ls = series.FromStrings(series.NameLabel, name, series.BucketLabel, "+Inf")
		} else if part.Kind == series.NotAPart && inFamily && !has(name+"_bucket") && t.Declared(name) != model.MetricTypeGauge {
			continue // a summary's quantiles
		}
		typ := t.Of(rules, ls)
		if inFamily && part.Kind != series.NotAPart {
			typ = typ.InFamily()
		}
		if typ.AddsUpGauges() {
			summedGauges = append(summedGauges, name)
		}
		if typ.IsGuess() {
			guessedTypes = append(guessedTypes, name)
		}
	}
	return summedGauges, guessedTypes
}
