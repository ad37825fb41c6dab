// Package nhcb turns native histograms with custom buckets into classic ones, for
// remote write 1.0, which can't carry them. The series are named as Prometheus's
// own conversion names them.
package nhcb

import (
	"iter"
	"maps"
	"math"
	"slices"

	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/model/value"

	"github.com/cardguard/cardguard/series"
)

// Series is a label set and what is written for it.
type Series struct {
	Labels     series.Labels
	Samples    []series.Sample
	Histograms []series.Histogram
	Exemplars  []series.Exemplar
}

var stale = math.Float64frombits(value.StaleNaN)

// Convert returns the classic series for one whose histograms are valid, followed by
// whatever else it holds. Each is valid until the next. The result is nil if the
// series has no custom buckets, and had none lately. A nil Converter remembers nothing.
func (c *Converter) Convert(tenant string, in Series) iter.Seq[Series] {
	key := keyOf(tenant, in.Labels)
	h := histogramOut{buckets: map[float64]*Series{}, layout: c.get(key)}
	for _, s := range in.Histograms {
		h.addHistogram(s)
	}
	for _, s := range in.Samples {
		if !h.end(s.Timestamp, s.Value) {
			h.rest.Samples = append(h.rest.Samples, s)
		}
	}
	for _, e := range in.Exemplars {
		to := &h.rest
		if bounds := h.layout.bounds; bounds != nil {
			i, _ := slices.BinarySearch(bounds, e.Value)
			to = h.bucket(bounds[min(i, len(bounds)-1)])
		}
		to.Exemplars = append(to.Exemplars, e)
	}
	if len(h.buckets) == 0 {
		return nil
	}
	c.set(key, h.layout)
	return h.all(in.Labels)
}

// histogramOut collects the classic series of one native series.
type histogramOut struct {
	layout           layout
	buckets          map[float64]*Series
	count, sum, rest Series
}

func (h *histogramOut) bucket(bound float64) *Series {
	if h.buckets[bound] == nil {
		h.buckets[bound] = &Series{}
	}
	return h.buckets[bound]
}

func (s *Series) add(timestamp int64, v float64) {
	s.Samples = append(s.Samples, series.Sample{Timestamp: timestamp, Value: v})
}

func (h *histogramOut) addHistogram(s series.Histogram) {
	if !s.Value.UsesCustomBuckets() {
		if !h.end(s.Timestamp, s.Value.Sum) {
			h.rest.Histograms = append(h.rest.Histograms, s)
		}
		return
	}
	counts, count, sum, err := histogram.ClassicBucketCounts(s.Value, nil)
	if err != nil {
		return
	}
	bounds := append(slices.Clip(s.Value.CustomValues), math.Inf(1))
	h.changeTo(bounds, s.Timestamp)
	for i, bound := range bounds {
		h.bucket(bound).add(s.Timestamp, counts[i])
	}
	h.count.add(s.Timestamp, count)
	h.sum.add(s.Timestamp, sum)
}

// end is for a sample without custom buckets, which ends the classic series if there
// are any. It reports whether that was all that the sample had to say.
func (h *histogramOut) end(timestamp int64, v float64) (wasTheirStaleMarker bool) {
	if !h.changeTo(nil, timestamp) {
		return false
	}
	h.count.add(timestamp, stale)
	h.sum.add(timestamp, stale)
	return value.IsStaleNaN(v)
}

// changeTo gives a stale marker to each bucket that ends at this time, and reports
// whether any does. A request that is sent again gets the same markers.
func (h *histogramOut) changeTo(bounds []float64, timestamp int64) (ended bool) {
	l := &h.layout
	if timestamp >= l.since && !slices.Equal(bounds, l.bounds) || l.bounds == nil && l.before == nil {
		*l = layout{bounds: bounds, before: l.bounds, since: timestamp}
	}
	if timestamp != l.since {
		return false
	}
	for _, bound := range l.before {
		if _, stays := slices.BinarySearch(bounds, bound); !stays {
			h.bucket(bound).add(timestamp, stale)
			ended = true
		}
	}
	return ended
}

func (h *histogramOut) all(native series.Labels) iter.Seq[Series] {
	return func(yield func(Series) bool) {
		var ls series.Labels
		emit := func(s Series, set ...series.Label) bool {
			ls = (&series.Edit{Set: set}).Apply(ls[:0], native)
			s.Labels = ls
			return len(s.Samples)+len(s.Histograms)+len(s.Exemplars) == 0 || yield(s)
		}
		named := func(kind series.PartKind) series.Label {
			return series.Label{Name: series.NameLabel, Value: kind.Name(native.Metric())}
		}
		bucket := named(series.Bucket)
		for _, bound := range slices.Sorted(maps.Keys(h.buckets)) {
			if !emit(*h.buckets[bound], bucket, series.Label{Name: series.BucketLabel, Value: labels.FormatOpenMetricsFloat(bound)}) {
				return
			}
		}
		_ = emit(h.count, named(series.Count)) && emit(h.sum, named(series.Sum)) && emit(h.rest)
	}
}
