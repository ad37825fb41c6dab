package merge_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/prometheus/model/histogram"

	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/series"
)

// classic makes a histogram that has had n observations in each bucket.
func (r *rig) classic(user string, n float64, bounds ...string) []entry {
	var entries []entry
	for i, bound := range append(bounds, "+Inf") {
		entries = append(entries, r.at(n*float64(i+1), `work_bucket{le=%q,user=%q}`, bound, user))
	}
	return append(entries, r.at(n*float64(len(bounds)+1), `work_count{user=%q}`, user))
}

func (r *rig) native(user string, h *histogram.FloatHistogram) entry {
	return entry{
		labels:     series.FromStrings(series.NameLabel, "work", "user", user),
		histograms: []series.Histogram{{Timestamp: r.now.UnixMilli(), Value: h}},
	}
}

func (r *rig) wantWarning(metric, about string) {
	r.t.Helper()
	if warnings := r.Status().Warnings[metric]; !strings.Contains(strings.Join(warnings, " "), about) {
		r.t.Errorf("the warnings of %s don't mention %q: %q", metric, about, warnings)
	}
}

func TestResetOfAHistogramIsEveryPartsReset(t *testing.T) {
	r := newRig(t)
	for _, source := range [][2]float64{{1, 100}, {1, 100}, {4, 5}} {
		r.write(append(r.classic("a", 0, "1"),
			r.at(source[0], `work_bucket{le="1",user="b"}`), r.at(source[1], `work_bucket{le="+Inf",user="b"}`), r.at(source[1], `work_count{user="b"}`))...)
		r.wait(scrape)
	}
	r.wantValues(`work_bucket{le="1"}`, 0, 0, 4)
	r.wantValues(`work_count`, 0, 0, 5)
}

func TestOnlyCommonBucketsAreForwarded(t *testing.T) {
	r := newRig(t)
	old := func(n float64) []entry { return r.classic("old", n, "1", "5") }
	renewed := func(n float64) []entry { return r.classic("new", n, "1", "2") }
	r.scrapes(2, old)
	r.scrapes(30, func(i float64) []entry { return append(old(2+i), renewed(i)...) })
	r.wantWarning("work_bucket", "different buckets")
	r.wantValues(`work_bucket{le="2"}`)
	r.wantValues(`work_bucket{le="5"}`, 0, 2)
	if !r.last(`work_bucket{le="5"}`).isStale() {
		t.Error("a bucket that one source lacks has no stale marker")
	}
	r.wantRises(`work_bucket{le="1"}`, 60, 60, 2)
	r.wantRises(`work_bucket{le="+Inf"}`, 180, 180, 6)

	r.scrapes(30, func(i float64) []entry { return renewed(30 + i) })
	low, middle, high := r.last(`work_bucket{le="1"}`), r.last(`work_bucket{le="2"}`), r.last(`work_bucket{le="+Inf"}`)
	if middle.at != high.at || !slices.IsSorted([]float64{low.value, middle.value, high.value}) {
		t.Errorf("after the rollout the buckets are %v, %v and %v", low, middle, high)
	}
	if warnings := r.Status().Warnings; len(warnings) > 0 {
		t.Errorf("warnings stay: %v", warnings)
	}
}

func TestHistogramGoesOnWithoutAPart(t *testing.T) {
	r := newRig(t)
	r.scrapes(3, func(i float64) []entry { return append(r.classic("a", i, "1"), r.classic("b", i, "1")...) })
	r.scrapes(40, func(i float64) []entry { return append(r.classic("a", 3+i, "1")[1:], r.classic("b", 3+i, "1")[1:]...) })
	r.wantRises("work_count", 168, 168, 4)
	if !r.last(`work_bucket{le="1"}`).isStale() {
		t.Error("the bucket that ended has no stale marker")
	}
}

func TestQuantilesThatCoincideAreDropped(t *testing.T) {
	r := newRig(t)
	summary := func(user string, n float64) []entry {
		return []entry{r.at(0.3, `rpc{quantile="0.5",user=%q}`, user), r.at(n, `rpc_count{user=%q}`, user)}
	}
	r.wantRoutes(r.write(summary("a", 0)...), merge.Pass, merge.Pass)
	r.wait(scrape)
	for i := 1.0; i < 6; i++ {
		r.wantRoutes(r.write(append(summary("a", i), summary("b", i)...)...), merge.Drop, merge.Merge, merge.Drop, merge.Merge)
		r.wait(scrape)
	}
	r.wantValues(`rpc{quantile="0.5"}`, 0.3)
	r.wantValues("rpc_count", 0, 1, 3, 5, 7, 9)
	r.wantWarning("rpc", "Quantiles")
	if !r.last(`rpc{quantile="0.5"}`).isStale() {
		t.Error("the quantile has no stale marker")
	}
}

func TestPassthroughNativeHistogramIsContinued(t *testing.T) {
	r := newRig(t)
	fine := func(n float64) entry { return r.native("a", counts{100 + n, 100, 100}.native(3)) }
	r.scrapes(2, func(i float64) []entry { return []entry{fine(i)} })
	r.scrapes(4, func(i float64) []entry { return []entry{fine(2 + i), r.native("b", counts{7, 7, 7 + i}.native(0))} })
	want := counts{105, 100, 103}.native(0)
	if got := r.last("work").histogram; !got.Compact(0).Equals(want.Compact(0)) {
		t.Errorf("got %v, want %v", got, want)
	}
	r.wantRises("work", 5+3*64, 5+3*64, 2+64)
}

func TestGaugeHistogramsAreSummed(t *testing.T) {
	r := newRig(t)
	gauge := func(user string, n float64) entry {
		h := counts{n, 0, 0}.native(0)
		h.CounterResetHint = histogram.GaugeType
		return r.native(user, h)
	}
	r.scrapes(3, func(i float64) []entry { return []entry{gauge("a", 10-i), gauge("b", 5)} })
	r.wantValues("work", 15, 14, 13)
}

func TestCustomBuckets(t *testing.T) {
	r := newRig(t)
	custom := func(user string, n float64, bounds ...float64) entry {
		return r.native(user, &histogram.FloatHistogram{
			Schema: histogram.CustomBucketsSchema, CustomValues: bounds, Count: 3 * n,
			PositiveSpans: []histogram.Span{{Length: 3}}, PositiveBuckets: []float64{n, n, n},
		})
	}
	r.scrapes(6, func(i float64) []entry {
		return []entry{custom("a", i, 1, 2), custom("b", i, 2, 5), r.native("c", counts{i}.native(0))}
	})
	// This storage takes remote write 1.0, in which they are classic buckets.
	if r.last(`work_bucket{le="2.0"}`).value != 15 || r.last(`work_bucket{le="+Inf"}`).value != 30 || len(r.storage.series) != 4 {
		t.Errorf("got %v", r.storage.series)
	}
	r.wantWarning("work", "different buckets")
	r.wantWarning("work", "left out")
}

func TestAFewExemplarsAreKeptWithoutTheRemovedLabel(t *testing.T) {
	r := newRig(t)
	r.scrapes(5, func(i float64) []entry {
		entries := r.counters(i, i, i)
		for _, e := range entries {
			labels := series.FromStrings("trace_id", "abc", "user", e.labels.Get("user"))
			entries = append(entries, entry{labels: e.labels, exemplars: []series.Exemplar{{Labels: labels, Timestamp: r.now.UnixMilli(), Value: 1}}})
		}
		return entries
	})
	if n := len(r.storage.exemplars); n < 3 || n > 5 {
		t.Errorf("%d exemplars for 5 merged samples", n)
	}
	for _, e := range r.storage.exemplars {
		if len(e.Labels) != 1 || e.Labels[0].Name != "trace_id" {
			t.Errorf("an exemplar has the labels %v", e.Labels)
		}
	}
}
