package merge

import (
	"slices"

	"github.com/prometheus/prometheus/model/histogram"

	"github.com/cardguard/cardguard/series"
)

// columnExtra is what few columns have: native histograms and exemplars.
// Prometheus's arithmetic brings two histograms to the coarser schema, the wider
// zero bucket, or the custom bounds that they share.
type columnExtra struct {
	// total and owed are as in a column.
	total, owed *histogram.FloatHistogram
	// hasNatives says that its sources have sent some, and gaugeHint that the last was no counter.
	hasNatives, gaugeHint bool
	// exemplar is the newest that has not been emitted. The storage takes none before exemplarAt.
	exemplar   *series.Exemplar
	exemplarAt int64
}

func (c *column) openExtra() *columnExtra {
	if c.extra == nil {
		c.extra = &columnExtra{exemplarAt: never}
	}
	return c.extra
}

func (x *columnExtra) noteExemplar(e series.Exemplar) {
	if e.Timestamp > x.exemplarAt {
		e.Labels = e.Labels.Clone()
		x.exemplar, x.exemplarAt = &e, e.Timestamp
	}
}

// forSample returns what a sample with that histogram, which may be nil, has beside its value.
func (x *columnExtra) forSample(h *histogram.FloatHistogram) *Extra {
	if x == nil || h == nil && x.exemplar == nil {
		return nil
	}
	extra := &Extra{Histogram: h}
	if x.exemplar != nil {
		extra.Exemplars, x.exemplar = []series.Exemplar{*x.exemplar}, nil
	}
	return extra
}

// addNative is [columns.add] for a native histogram. before is nil for a source's first.
func (c *column) addNative(before, after *histogram.FloatHistogram, s *step) (mixed groupFlags) {
	if !c.isCounter() && !s.isDelta {
		return 0
	}
	x, rise := c.openExtra(), after.Copy()
	switch {
	case !s.counts || before == nil && s.before != nil && !s.isDelta:
		rise = emptyLike(after)
	case before != nil && !s.isDelta && !after.DetectReset(before):
		if _, _, _, err := rise.Sub(before); err != nil {
			rise = after.Copy()
		}
	}
	c.rose = true
	if !isFinite(rise.Sum) {
		rise.Sum = 0
	}
	if s.isLate {
		return addTo(&x.total, emptyLike(rise)) | addTo(&x.owed, rise)
	}
	return addTo(&x.total, rise)
}

func emptyLike(h *histogram.FloatHistogram) *histogram.FloatHistogram {
	return &histogram.FloatHistogram{Schema: h.Schema, ZeroThreshold: h.ZeroThreshold, CustomValues: h.CustomValues}
}

// addTo leaves out a histogram with custom buckets where the sum has exponential ones, and the reverse.
func addTo(sum **histogram.FloatHistogram, h *histogram.FloatHistogram) (mixed groupFlags) {
	if *sum == nil {
		*sum = h.Copy()
	} else if _, _, reconciled, err := (*sum).Add(h); err != nil {
		return mixedKinds
	} else if reconciled {
		return mixedBuckets
	}
	return 0
}

func sumOfDeltas(sum, h *histogram.FloatHistogram) *histogram.FloatHistogram {
	if h != nil {
		addTo(&sum, h)
	}
	return sum
}

func (x *columnExtra) pay(share float64) {
	if x.owed == nil {
		return
	}
	paid := x.owed
	if share < 1 {
		paid = x.owed.Copy()
		paid.Count, paid.ZeroCount, paid.Sum = shareOf(paid.Count, share), shareOf(paid.ZeroCount, share), shareOf(paid.Sum, share)
		for _, buckets := range [][]float64{paid.PositiveBuckets, paid.NegativeBuckets} {
			for i, count := range buckets {
				buckets[i] = shareOf(count, share)
			}
		}
	}
	addTo(&x.total, paid)
	if _, _, _, err := x.owed.Sub(paid.Copy()); err != nil || share >= 1 {
		x.owed = nil
	}
}

func (x *columnExtra) hasKindOf(h *histogram.FloatHistogram) bool {
	return x.total != nil && x.total.UsesCustomBuckets() == h.UsesCustomBuckets()
}

// hasBucketsOf reports whether the total is as fine as h. Adding may have widened its zero bucket to a bound, so that is left out.
func (x *columnExtra) hasBucketsOf(h *histogram.FloatHistogram) bool {
	return x.hasKindOf(h) && x.total.Schema >= h.Schema && slices.Equal(x.total.CustomValues, h.CustomValues)
}

// evaluate returns the histogram to emit, given the last ones of the live sources. It is nil if they are floats.
func (x *columnExtra) evaluate(live []*histogram.FloatHistogram, isCounter bool) (_ *histogram.FloatHistogram, mixed groupFlags) {
	hint := histogram.UnknownCounterReset
	switch {
	case !isCounter:
		x.total, hint = nil, histogram.GaugeType
		for _, h := range live {
			mixed |= addTo(&x.total, h)
		}
	case len(live) > 0 && !slices.ContainsFunc(live, x.hasBucketsOf):
		// Those that made it coarse may have gone. It then starts again, with the buckets that the others share.
		var shared *histogram.FloatHistogram
		if i := slices.IndexFunc(live, x.hasKindOf); i >= 0 {
			shared = emptyLike(live[i])
		}
		for _, h := range live {
			addTo(&shared, emptyLike(h))
		}
		if !x.hasBucketsOf(shared) {
			x.total, x.owed = shared, nil
		}
	}
	if x.total == nil {
		return nil, mixed
	}
	x.total.CounterResetHint = hint
	return x.total.Compact(2).Copy(), mixed
}
