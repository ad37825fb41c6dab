package merge_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/common/model"
)

func (r *rig) gauges(name string, values ...float64) (entries []entry) {
	for user, v := range values {
		entries = append(entries, r.at(v, `%s{user="%d"}`, name, user))
	}
	return entries
}

func TestThreeGauges(t *testing.T) {
	for name, want := range map[string]float64{"sessions": 18, "fill_ratio": 9, "up": 3, "oldest": 9} {
		r := newRig(t)
		r.setRules("merges: [{match: oldest, as: max}]")
		r.scrapes(3, func(float64) []entry { return r.gauges(name, 3, 6, 9) })
		r.wantValues(name, want, want, want)
	}
}

func TestGaugesSentOnceInSeparateRequests(t *testing.T) {
	r := newRig(t)
	for _, e := range r.gauges("sessions", 3, 6, 9) {
		r.write(e)
	}
	r.wait(testWindow / 4)
	r.wantValues("sessions", 3, 18)
}

func TestGaugeSourceLivesUntilItsStaleMarkerOrAQuarterWindow(t *testing.T) {
	r := newRig(t)
	r.scrapes(2, func(float64) []entry { return r.gauges("sessions", 3, 6, 9) })
	r.scrapes(1, func(float64) []entry { return r.gauges("sessions", 3, 6, stale) })
	r.scrapes(22, func(float64) []entry { return r.gauges("sessions", 3) })
	r.scrapes(4, func(float64) []entry { return r.gauges("sessions", stale) })
	r.wantValues("sessions", slices.Concat([]float64{18, 18}, slices.Repeat([]float64{9}, 21), []float64{3, 3})...)
	if samples := r.storage.series["sessions"]; len(samples) != 26 || !samples[25].isStale() {
		t.Errorf("want one stale marker at the end of %v", samples)
	}
}

func TestGaugeRecoversFromNaN(t *testing.T) {
	r := newRig(t)
	for _, v := range []float64{math.NaN(), 1e300, 1} {
		r.write(append(r.gauges("sessions", v, 2), r.gauges("fill_ratio", v, 2)...)...)
		r.wait(scrape)
	}
	r.wait(3 * scrape)
	r.wantValues("fill_ratio", 2, 1e300, 2)
	if got := r.values("sessions"); !math.IsNaN(got[0]) || got[2] != 3 {
		t.Errorf("sessions is %v", got)
	}
}

func TestMetadataCorrectsAGuess(t *testing.T) {
	r := newRig(t)
	r.scrapes(3, func(i float64) []entry { return append(r.gauges("keys_total", 30, 60), r.gauges("sent", i, 100+i)...) })
	r.types.Learn("keys_total", model.MetricTypeGauge)
	r.types.Learn("sent", model.MetricTypeCounter)
	r.scrapes(2, func(i float64) []entry { return append(r.gauges("keys_total", 20, 60), r.gauges("sent", 3+i, 1+i)...) })
	r.wantValues("keys_total", 0, 0, 0, 80, 80)
	r.wantValues("sent", 0, 2, 4, 6, 8)
}

func TestGaugeSentOnceIsVisibleForAWhile(t *testing.T) {
	r := newRig(t)
	r.write(r.gauges("sessions", 3, 6, 9)...)
	r.wait(testWindow / 2)
	if samples := r.storage.series["sessions"]; len(samples) != 2 || !samples[1].isStale() || samples[1].at-samples[0].at < scrape.Milliseconds() {
		t.Errorf("want a sample, and a stale marker a scrape or more later: %v", samples)
	}
}

func TestAStopWithinTheFirstScrapeWithholdsASumAndSaysSo(t *testing.T) {
	r := newRig(t)
	r.restart()
	r.write(r.at(3, `queue_depth{user="a"}`))
	r.wait(5 * time.Second)
	r.write(r.at(4, `queue_depth{user="b"}`))
	if r.drain(); r.incomplete != 1 {
		t.Errorf("%d series are reported as incomplete, want 1", r.incomplete)
	}
	r.wantValues("queue_depth")
}
