package guard

import (
	"slices"
	"testing"
	"time"

	"github.com/cardguard/cardguard/internal/report"
)

func TestNamesThatMultiplyHaveADriverAndAPlotThatRises(t *testing.T) {
	const perScrape, names = 67, 3015
	r := newRig(t, alone, "")
	steady := numbered(`up{job="batch",instance="%d"}`, 1, 10)
	for range 30 {
		r.offer(steady...)
		r.wait(time.Minute)
	}
	for first := 1; first < names; first += perScrape {
		r.offer(slices.Concat(steady, numbered(`task_run_%d_seconds{job="batch"}`, first, first+perScrape-1))...)
		r.wait(20 * time.Second)
	}
	r.wait(time.Minute)
	if got, want := r.report().Drivers, (report.Driver{Metric: "task_run_*_seconds", Label: "__name__", NewValues: names}); len(got) != 1 || got[0] != want {
		t.Errorf("the drivers are %v, want %v", got, want)
	}
	plots := r.reader().History(report.Query{Limit: 10}).Findings
	if len(plots) != 1 || slices.Max(plots[0].Offered) != names {
		t.Errorf("the findings' plots are %v, and one should rise to %d", plots, names)
	}
}

func TestTheLargestRouteIsListedThoughALimitRefusesIt(t *testing.T) {
	r := newRig(t, alone, "limits: [{name: cap, max_series: 9000}]")
	for _, route := range numbered("/%d", 1, 100) {
		r.offer(numbered(`requests_total{route="`+route+`",id="%d"}`, 1, 90)...)
	}
	r.offer(numbered(`requests_total{route="/large",id="%d"}`, 1, 400)...)
	r.offer(numbered(`requests_total{route="/largest",id="%d"}`, 1, 800)...)
	labels := r.reader().Metric(report.Query{Limit: 10}, "requests_total").Labels
	top := labels[slices.IndexFunc(labels, func(l report.Label) bool { return l.Name == "route" })].TopValues
	if top[0].Value != "/largest" || top[0].Series < 720 || top[0].Series > 880 || top[1].Value != "/large" {
		t.Errorf("the top routes are %v", top)
	}
}
