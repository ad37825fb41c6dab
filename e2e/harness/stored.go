package harness

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/model/value"
	"github.com/prometheus/prometheus/promql/parser"
)

// Storage is a program whose raw samples can be read back.
type Storage interface {
	// Read returns every sample of the series that match, stale markers included.
	Read(selector string) Stored
}

// Stored holds series by the text of their labels.
type Stored map[string]Series

// Series is a stored series, oldest sample first.
type Series struct {
	Labels  labels.Labels
	Samples []Sample
}

// Sample is a float, or a native histogram with its sum as Value.
type Sample struct {
	Timestamp int64
	Value     float64
	Histogram *histogram.FloatHistogram
}

// IsStale says whether s is a stale marker.
func (s Sample) IsStale() bool { return value.IsStaleNaN(s.Value) }

// Last returns the newest sample.
func (s Series) Last() Sample { return s.Samples[len(s.Samples)-1] }

func (s Sample) equals(other Sample) bool {
	if s.Timestamp != other.Timestamp || math.Float64bits(s.Value) != math.Float64bits(other.Value) {
		return false
	}
	if s.IsStale() || s.Histogram == nil && other.Histogram == nil {
		return true
	}
	// A storage pads a histogram with the empty buckets of its neighbours.
	return s.Histogram != nil && other.Histogram != nil &&
		s.Histogram.Copy().Compact(0).Equals(other.Histogram.Copy().Compact(0))
}

func (s Stored) add(ls labels.Labels, samples []Sample) {
	key := ls.String()
	samples = append(s[key].Samples, samples...)
	slices.SortStableFunc(samples, func(a, b Sample) int { return cmp.Compare(a.Timestamp, b.Timestamp) })
	if len(samples) > 0 {
		s[key] = Series{Labels: ls, Samples: samples}
	}
}

// Between keeps the samples from one time to another, and the series that have any.
func (s Stored) Between(from, to time.Time) Stored {
	kept := Stored{}
	for _, series := range s {
		kept.add(series.Labels, slices.DeleteFunc(slices.Clone(series.Samples), func(sample Sample) bool {
			return sample.Timestamp < from.UnixMilli() || sample.Timestamp > to.UnixMilli()
		}))
	}
	return kept
}

// Among keeps the series that other has too.
func (s Stored) Among(other Stored) Stored {
	kept := maps.Clone(s)
	maps.DeleteFunc(kept, func(key string, _ Series) bool { return other[key].Samples == nil })
	return kept
}

// Count returns the number of samples for which match is true.
func (s Stored) Count(match func(Sample) bool) int {
	n := 0
	for _, series := range s {
		for _, sample := range series.Samples {
			if match(sample) {
				n++
			}
		}
	}
	return n
}

// Diff describes the first difference from want, bit for bit, or returns nil.
// An empty want is an error too, since it would prove nothing.
func (s Stored) Diff(want Stored) error {
	if len(want) == 0 {
		return fmt.Errorf("nothing to compare %d series with", len(s))
	}
	for key := range s {
		if want[key].Samples == nil {
			return fmt.Errorf("unexpected series %s", key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(want)) {
		got, wanted := s[key].Samples, want[key].Samples
		for i := range min(len(got), len(wanted)) {
			if !got[i].equals(wanted[i]) {
				return fmt.Errorf("%s: sample %d is %+v, want %+v", key, i, got[i], wanted[i])
			}
		}
		if len(got) != len(wanted) {
			return fmt.Errorf("%s has %d samples, want %d", key, len(got), len(wanted))
		}
	}
	return nil
}

func parseSelector(t testing.TB, selector string) []*labels.Matcher {
	t.Helper()
	matchers, err := parser.NewParser(parser.Options{}).ParseMetricSelector(selector)
	Check(t, err)
	return matchers
}
