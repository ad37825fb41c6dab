package guard

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/internal/promtest"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/remotewrite"
)

// These tests change the rules, or the traffic, under series that flow.

func (r *rig) last(name string) float64 {
	r.Helper()
	samples := r.storage.of(name)
	if len(samples) == 0 {
		r.Fatalf("the storage has no %s", name)
	}
	return samples[len(samples)-1].Value
}

// repeat offers each group of series as a request every 30 seconds.
func (r *rig) repeat(times int, requests ...[]string) {
	for range times {
		r.wait(29 * time.Second)
		r.scrape(requests...)
	}
}

func TestANewLimitCountsFlowingSeriesAtOnce(t *testing.T) {
	for _, restart := range []bool{false, true} {
		eachDeployment(t, limitOf(5), func(r *rig) {
			r.scrape(users(1, 20))
			const renamed = `limits: [{name: renamed, match: requests, max_series: 6}]`
			if r.options.Rules = promtest.Rules(r, renamed); restart {
				r.restart()
			} else {
				r.reload(renamed)
			}
			r.wantSeries(r.scrape(users(6, 20), users(1, 5)), users(1, 6))
		})
	}
}

func TestAnEditedRewriteTakesOverItsPlaces(t *testing.T) {
	r := newRig(t, alone, `rewrites: [{name: w, drop_labels: [user]}]`+"\n"+limitOf(3))
	all := slices.Concat(numbered(`queue{pod="%d",user="1"}`, 1, 3), numbered(`queue{pod="%d",user="2"}`, 1, 3))
	r.repeat(4, all)
	r.reload(`rewrites: [{name: w, drop_labels: [user, pod]}]` + "\n" + limitOf(3))
	r.repeat(4, all)
	if got := r.last("queue"); got != 6 {
		t.Errorf("the merged gauge is %v, want 6", got)
	}
}

func TestRefusedSeriesJoinANewRewritesOutput(t *testing.T) {
	r := newRig(t, alone, limitOf(2))
	r.scrape(users(1, 10))
	r.reload(limitOf(2) + "\n" + dropUser)
	r.repeat(5, users(3, 10), users(1, 2))
	if got := r.last("requests"); got != 10 {
		t.Errorf("the merged gauge is %v, want 10", got)
	}
}

func TestAFoldedSeriesWithoutRoomStaysFolded(t *testing.T) {
	const rules = `limits: [{name: fold, labels: [user], max_values: %d, overflow: fold}, {name: cap, max_series: 2}]`
	r := newRig(t, alone, fmt.Sprintf(rules, 1))
	want := r.scrape(users(1, 2))
	r.reload(fmt.Sprintf(rules, 2))
	r.wantSeries(r.scrape(users(1, 2)), want)
}

func TestAHistogramWhoseValueHasAPlaceIsNotFolded(t *testing.T) {
	r := newRig(t, alone, `limits: [{name: fold, labels: [id], max_values: 1, overflow: fold}]`)
	r.wait(time.Minute)
	r.scrape(histograms(1, 2, 3))
	var earlier []string
	for _, name := range histogramOf(1, 3) {
		earlier = append(earlier, strings.Replace(name, "}", `,pod="2"}`, 1))
	}
	r.wantSeries(r.writeAt(r.clock().Add(-2*time.Second), earlier), earlier)
}

func TestAnOldCounterThatEntersAFoldCausesNoSpike(t *testing.T) {
	const fold = `{name: fold, labels: [path], max_values: 1, overflow: fold}`
	for name, test := range map[string]struct {
		before  string
		offered func(scrape int) bool
	}{
		"was refused": {`{name: none, match: '{path="old"}', max_series: 0}, ` + fold, func(int) bool { return true }},
		"was silent":  {fold, func(scrape int) bool { return scrape < 20 || scrape > 100 }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, alone, "limits: ["+test.before+"]")
			for scrape := range 120 {
				if scrape == 40 {
					r.reload("limits: [" + fold + "]")
				}
				if test.offered(scrape) {
					r.write(point{`hits_total{path="old"}`, 1e6})
				}
				for _, name := range numbered(`hits_total{path="%d"}`, 1, 3) {
					r.write(point{name, float64(scrape)})
				}
				r.wait(30 * time.Second)
			}
			if got := r.last(`hits_total{path="__overflow__"}`); got > 400 {
				t.Errorf("the overflow has risen to %v", got)
			}
		})
	}
}

func TestATypeFollowsARenamedMetric(t *testing.T) {
	r := newRig(t, alone, `rewrites: [{name: w, relabel_configs: [{target_label: __name__, replacement: keys_total}, {regex: pod, action: labeldrop}]}]`)
	var metadata remotewrite.Builder
	metadata.AddMetadata("etcd_keys_total", model.MetricTypeGauge)
	r.send(r.guards[0], metadata.Encode(remotewrite.V1).Snappy, remotewrite.V1)
	for _, keys := range []float64{100, 81} {
		if got := r.lastValue("keys_total", point{`etcd_keys_total{pod="1"}`, keys}, point{`etcd_keys_total{pod="2"}`, keys}); got != 2*keys {
			t.Errorf("two gauges of %v merge to %v", keys, got)
		}
	}
}

func TestOnlyALiveAndAuthorisedSourceStartsAMerge(t *testing.T) {
	r := newRig(t, alone, dropUser)
	r.scrape([]string{"queue"})
	r.write(point{`queue{user="1"}`, stale})
	r.storage.answer(http.StatusUnauthorized)
	r.write(point{`queue{user="2"}`, 1}, point{"other", 1})
	r.storage.answer(0)
	for range 30 {
		r.wait(29 * time.Second)
		r.wantSeries(r.scrape([]string{"queue"}), []string{"queue"})
	}
	if got := len(r.storage.of("queue")); got != 31 {
		t.Errorf("the storage has %d samples, want the 31 that were sent", got)
	}
}

func TestAWhollyRefusedRequestDoesNotEndAnOutage(t *testing.T) {
	r := newRig(t, alone, limitOf(2))
	r.scrape(users(1, 2))
	r.storage.answer(http.StatusServiceUnavailable)
	for range 60 {
		r.write(point{users(1, 1)[0], 1})
		r.write(point{users(3, 3)[0], 1})
		r.wait(30 * time.Second)
	}
	r.storage.answer(0)
	r.wantSeries(r.scrape(users(3, 3), users(1, 2)), users(1, 2))
}

// reloading changes the rules while the first write waits for its answer.
type reloading struct {
	upstream.Storage
	reload func()
}

func (s *reloading) Send(ctx context.Context, p remotewrite.Payload, from upstream.Sender) remotewrite.Answer {
	if reload := s.reload; reload != nil {
		s.reload = nil
		reload()
	}
	return s.Storage.Send(ctx, p, from)
}

func TestANewRewriteHidesValuesInFlightAndInBudgets(t *testing.T) {
	const limit = "limits: [{name: cap, by: [user], max_series: 5}]\n"
	slow := &reloading{}
	r := newRig(t, alone, limit, func(o *Options) { slow.Storage, o.Storage = o.Storage, slow })
	slow.reload = func() { r.reload(limit + dropUser) }
	r.offer(numbered(`requests{user="secret-%d"}`, 1, 2)...)
	r.scrape(numbered(`requests{user="secret-%d"}`, 2, 3))
	r.restart()
	for _, shown := range []func() ([]byte, error){
		func() ([]byte, error) { return json.Marshal(r.report()) },
		func() ([]byte, error) { return json.Marshal(r.guards[0].Metric(report.Query{Limit: 10}, "requests")) },
	} {
		if text, err := shown(); err != nil || strings.Contains(string(text), "secret") {
			t.Errorf("a report shows %s (%v)", text, err)
		}
	}
}

func TestQuantilesThatCoincideAreReportedAsDropped(t *testing.T) {
	r := newRig(t, alone, `rewrites: [{name: w, drop_labels: [pod]}]`)
	quantiles := numbered(`pause{pod="%d",quantile="0.5"}`, 1, 2)
	r.repeat(4, quantiles, numbered(`pause_count{pod="%d"}`, 1, 2))
	explained, err := r.guards[0].Explain("", quantiles[0])
	if forwarded := r.report().ForwardedSeries; err != nil || explained.Verdict != report.Dropped || forwarded != 1 {
		t.Errorf("%d series are forwarded, and a quantile is %+v (%v)", forwarded, explained, err)
	}
}

func TestAfterACrashNoMoreIsForwardedThanOffered(t *testing.T) {
	r := newRig(t, alone, "")
	r.scrape(users(1, 500))
	r.crash()
	r.scrape(users(501, 600))
	if got := r.report(); got.OfferedSeries != 600 || got.ForwardedSeries != 600 {
		t.Errorf("offered %d, forwarded %d", got.OfferedSeries, got.ForwardedSeries)
	}
}

func TestADryRunOnSummariesAgreesWithTheLiveRule(t *testing.T) {
	var summaries []string
	for _, format := range []string{`pause{pod="%d",quantile="0.5"}`, `pause{pod="%d",quantile="0.9"}`, `pause_count{pod="%d"}`} {
		summaries = append(summaries, numbered(format, 1, 2)...)
	}
	var got [2][3]uint64
	for i, dryRun := range []bool{true, false} {
		r := newRig(t, alone, fmt.Sprintf(`rewrites: [{name: w, drop_labels: [pod], dry_run: %v}]`, dryRun))
		r.repeat(4, summaries)
		rule := r.rule("w")
		got[i] = [3]uint64{uint64(rule.SeriesSaved), rule.DroppedSamples, rule.MergedSamples}
	}
	if got[0] != got[1] || got[0][0] != 5 {
		t.Errorf("series saved, samples dropped and merged are %v in a dry run and %v live", got[0], got[1])
	}
}

func TestASourceThatReturnsToAnIdleTenantCausesNoSpike(t *testing.T) {
	r := newRig(t, alone, `rewrites: [{name: w, drop_labels: [user]}]`)
	r.lastValue("hits_total", point{`hits_total{user="1"}`, 3000}, point{`hits_total{user="2"}`, 3000})
	r.wait(3 * testWindow)
	if got := r.lastValue("hits_total", point{`hits_total{user="1"}`, 3004}); got > 4 {
		t.Errorf("the merged counter jumped to %v", got)
	}
}
