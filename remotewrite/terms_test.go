package remotewrite

import (
	"slices"
	"testing"
)

func TestTermsAndMetricWithoutListingLabels(t *testing.T) {
	for _, v := range versions {
		r := decodeSeries(t, v,
			sampled("job", "a", "__name__", "up", "__replica__", "1"),
			sampled("job", "b", "__name__", "down", "__replica__", "2"),
			sampled("job", "", "__name__", "up", "__replica__", "1"))
		first, layout := r.LabelTerms(0)
		want := []uint64{hasher.Term("__name__", "up"), hasher.Term("job", "a")}
		if !slices.Equal(first, want) {
			t.Errorf("%v: got the terms %v, want %v", v, first, want)
		}
		if _, second := r.LabelTerms(1); second != layout || r.Metric(1) != "down" || r.Label(1, 1).Value != "b" {
			t.Errorf("%v: the second series has the layout %d, not %d, the name %q and the label %v", v, second, layout, r.Metric(1), r.Label(1, 1))
		}
		if terms, third := r.LabelTerms(2); third == layout || !slices.Equal(terms, want[:1]) {
			t.Errorf("%v: without a job, got %v in the layout %d", v, terms, third)
		}
	}
}
