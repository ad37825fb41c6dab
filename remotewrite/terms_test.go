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
		first, layout := r.AllTerms(nil, 0)
		if want := []uint64{hasher.Term("job", "a"), hasher.Term("__name__", "up"), hasher.Term("__replica__", "1")}; !slices.Equal(first, want) {
			t.Errorf("%v: got the terms %v, want %v", v, first, want)
		}
		if _, second := r.AllTerms(nil, 1); second != layout || r.Metric(1) != "down" {
			t.Errorf("%v: the second series has the layout %d, not %d, or the name %q", v, second, layout, r.Metric(1))
		}
		if terms, third := r.AllTerms(nil, 2); third == layout || !slices.Equal(terms, []uint64{0, first[1], first[2]}) {
			t.Errorf("%v: without a job, got %v in the layout %d", v, terms, third)
		}
	}
}
