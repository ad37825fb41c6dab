package merge_test

import (
	"testing"

	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/internal/util/record"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

func TestACountThatRoseUnderTheReleaseStaysACounterWhileItIsQuiet(t *testing.T) {
	for total, want := range map[float64]policy.MergeAs{8: policy.AsCounter, 0: policy.AsSum} {
		var w record.Writer
		w.Byte(2) // a group
		for _, word := range []uint64{0, 1, 0, uint64(epoch.UnixMilli()), 15_000, 0} {
			w.Word(word)
		}
		w.Number(0) // rows
		w.Number(1) // columns
		w.Number(1) // labels
		w.Text(series.NameLabel)
		w.Text("orders_count")
		w.Float(total)
		w.Byte(1)
		w.Number(0) // no histogram

		r := newRig(t)
		r.restart(w.Data())
		r.types.LearnValues("orders_count", metrictype.Constant)
		if got := r.types.Of(nil, series.FromStrings(series.NameLabel, "orders_count")).As; got != want {
			t.Errorf("with a total of %v it merges as %v, want %v", total, got, want)
		}
	}
}
