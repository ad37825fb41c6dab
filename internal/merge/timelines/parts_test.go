package timelines

import (
	"slices"
	"testing"
	"time"

	"github.com/cardguard/cardguard/internal/report"

	"github.com/cardguard/cardguard/series"
)

func (r *rig) summary(user string, median, n float64) []point {
	return []point{r.at(n, `rpc_sum{user=%q}`, user), r.at(n, `rpc_count{user=%q}`, user), r.at(median, `rpc{quantile="0.5",user=%q}`, user)}
}

// untouched takes the label user off points, so that no rule changes them.
func untouched(points []point) []point {
	for i := range points {
		points[i].labels = slices.DeleteFunc(points[i].labels, func(l series.Label) bool { return l.Name == "user" })
	}
	return points
}

func (r *rig) wantNoRefusals() {
	r.Helper()
	if refusals := r.stored.Refusals(); len(refusals) > 0 {
		r.Errorf("the storage has refused %v", refusals)
	}
}

func TestQuantilesReturnAfterARollout(t *testing.T) {
	r := newRig(t, dropUser)
	// Each part comes in a request of its own, as from a sender's shards.
	scrapes := func(first, end float64, each func(i float64) []point) {
		for i := first; i < end; i++ {
			for _, p := range each(i) {
				r.write(p)
				r.wait(time.Second)
			}
			r.wait(interval - time.Duration(len(each(i)))*time.Second)
		}
	}
	scrapes(0, 8, func(i float64) []point { return r.summary("old", 0.3, i) })
	scrapes(8, 16, func(i float64) []point { return append(r.summary("old", 0.3, i), r.summary("new", 0.4, i)...) })
	scrapes(16, 17, func(i float64) []point { return append(r.summary("old", stale, stale), r.summary("new", 0.4, i)...) })
	scrapes(17, 24, func(i float64) []point { return r.summary("new", 0.4, i) })
	r.wantValues("rpc", slices.Concat(slices.Repeat([]float64{0.3}, 9), slices.Repeat([]float64{0.4}, 8))...)
	if m := r.report(); m.ForwardedSeries != 3 {
		t.Errorf("%d series are reported as forwarded, want 3", m.ForwardedSeries)
	}
}

func TestAnUntouchedSummaryKeepsItsQuantiles(t *testing.T) {
	for name, rules := range map[string][2]string{
		"beside another's sum": {"rewrites: [{name: a, match: rpc_sum, drop_labels: [user]}]", "rewrites: [{name: a, match: rpc_sum, drop_labels: [user]}]"},
		"when the rule ends":   {dropUser, noRules},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, rules[0])
			both := func(i float64) []point { return append(untouched(r.summary("", 0.3, i)), r.summary("a", 0.4, i)...) }
			r.scrapes(0, 8, both)
			r.reload(rules[1])
			r.scrapes(8, 20, both)
			r.wantBetween(`rpc{user=""}`, 10*interval, 0.3, 0.3)
			r.wantNoRefusals()
		})
	}
}

func TestACountThatJoinsAnUntouchedHistogramLeavesItsBucketsAlone(t *testing.T) {
	for before := range 7 {
		r := newRig(t, "rewrites: [{name: a, match: work_count, drop_labels: [user]}]")
		r.scrapes(0, 8, func(i float64) []point {
			return slices.Insert(untouched(r.histogram("", 1000+i, "1", "2", "3")), before, r.histogram("a", 50+i, "1", "2", "3")...)
		})
		r.wantIncrease(`work_bucket{le="3",user=""}`, 6*8, 7*8)
		r.wantNoRefusals()
	}
}

func TestASourceInTheMiddleOfAnUntouchedHistogramsScrapeCausesNoSpike(t *testing.T) {
	for _, flowed := range []float64{0, 3} {
		// The bits of early are the parts that come before the source.
		for _, early := range []int{0b000001, 0b000010, 0b000100, 0b010110, 0b101001, 0b111110} {
			r := newRig(t, dropUser)
			r.scrapes(0, 4, func(float64) []point { return r.counters(2) })
			r.scrapes(-flowed, 0, func(i float64) []point { return untouched(r.histogram("", 1000+i, "1", "2", "3")) })
			for i := range 8 {
				var halves [2][]point
				for n, p := range untouched(r.histogram("", 1000+float64(i), "1", "2", "3")) {
					halves[early>>n&1] = append(halves[early>>n&1], p)
				}
				r.write(halves[1]...)
				r.write(r.histogram("a", 50+float64(i), "1", "2", "3")...)
				r.write(halves[0]...)
				r.wait(interval)
			}
			for selector, share := range map[string]float64{`{le="1"}`: 1, `{le="2"}`: 4, `{le="3"}`: 8, "work_count": 10} {
				r.wantIncrease(selector, (flowed+11)*share, (flowed+14)*share)
			}
		}
	}
}

func TestAHistogramThatIsAloneKeepsItsValuesWhenItsRuleComesAndGoes(t *testing.T) {
	r := newRig(t, dropUser)
	for n, rules := range []string{dropUser, noRules, dropUser} {
		r.reload(rules)
		r.scrapes(float64(8*n), float64(8*n+8), func(i float64) []point { return r.histogram("a", 100+i, "1", "2", "3") })
	}
	r.wantBetween("sum(work_count)", 0, 1000, 1230)
}

func TestATeamsCountLeavesOutTheQuantilesThatAreDropped(t *testing.T) {
	r := newRig(t, dropUser)
	r.scrapes(0, 10, func(i float64) (points []point) {
		for _, labels := range []string{`namespace="shop",user="a"`, `namespace="shop",user="b"`, `user="a"`, `user="b"`} {
			points = append(points, r.at(1, `wait{%s,quantile="0.5"}`, labels), r.at(i, `wait_sum{%s}`, labels), r.at(i, `wait_count{%s}`, labels))
		}
		return points
	})
	for _, team := range []string{"shop", ""} {
		got, stored := r.guard.Report(report.Query{Limit: 10, Team: &team}), len(r.stored.Select(r, `{__name__=~"wait.*",namespace="`+team+`"}`))
		var ofMetrics int
		for _, m := range got.Metrics {
			ofMetrics += m.ForwardedSeries
		}
		if stored != 2 || got.ForwardedSeries != 2 || ofMetrics != 2 {
			t.Errorf("team %q has %d series in the storage, %d in the report and %d in its metrics, want 2", team, stored, got.ForwardedSeries, ofMetrics)
		}
	}
}
