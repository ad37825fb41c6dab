package guard

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golang/snappy"
	writev2 "github.com/prometheus/prometheus/prompb/io/prometheus/write/v2"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/remotewrite"
)

const dropUser = "rewrites: [{name: no-user, match: '{__name__=~\"requests|queue\"}', drop_labels: [user]}]\n"

// lastValue scrapes the same points for a few minutes, and returns where a stored series ends.
func (r *rig) lastValue(name string, points ...point) float64 {
	r.Helper()
	for range 4 {
		r.wait(30 * time.Second)
		for _, p := range points {
			if answer := r.write(p); !answer.OK() {
				r.Fatalf("write got %d: %s", answer.Status, answer.Body)
			}
		}
	}
	r.wait(time.Minute)
	samples := r.storage.of(name)
	for i := 1; i < len(samples); i++ {
		if samples[i].Timestamp <= samples[i-1].Timestamp {
			r.Fatalf("the timestamps of %s don't rise: %v", name, samples)
		}
	}
	if len(samples) == 0 {
		r.Fatalf("the storage has no %s", name)
	}
	return samples[len(samples)-1].Value
}

func TestSeriesThatCoincideAreMerged(t *testing.T) {
	eachDeployment(t, dropUser, func(r *rig) {
		if got := r.lastValue("queue", point{`queue{user="a"}`, 3}, point{`queue{user="b"}`, 6}, point{`queue{user="c"}`, 9}); got != 18 {
			r.Errorf("the merged gauge is %v, want 18", got)
		}
		if got := r.rule("no-user"); got.SeriesSaved != 2 || got.MergedSamples == 0 {
			r.Errorf("the rule saved %d series and merged %d samples", got.SeriesSaved, got.MergedSamples)
		}
	})
}

func TestARewrittenSeriesMergesWithAnUntouchedOne(t *testing.T) {
	eachDeployment(t, dropUser, func(r *rig) {
		r.lastValue("queue", point{"queue", 5})
		if got := r.lastValue("queue", point{`queue{user="a"}`, 3}, point{"queue", 5}); got != 8 {
			r.Errorf("the merged gauge is %v, want 8", got)
		}
	})
}

func TestNoBucketOfAnUntouchedHistogramPassesBesideMergedOnes(t *testing.T) {
	r := newRig(t, alone, `rewrites: [{name: no-user, drop_labels: [user]}]`)
	untouched := histogramOf(1, 4)
	var rewritten []string
	for _, name := range histogramOf(1, 2) {
		rewritten = append(rewritten, strings.Replace(name, "}", `,user="a"}`, 1))
	}
	r.wantSeries(r.scrape(untouched), untouched)
	r.scrape(rewritten)
	for range 30 {
		r.wait(time.Minute)
		if got := r.scrape(untouched, rewritten); slices.Contains(got, `latency_bucket{id="1",le="3"}`) {
			t.Fatalf("the storage got %v", got)
		}
	}
}

func TestAFoldKeepsTheSum(t *testing.T) {
	eachDeployment(t, `limits: [{name: fold, labels: [user], max_values: 1, overflow: fold}]`, func(r *rig) {
		points := []point{{`queue{user="a"}`, 3}, {`queue{user="b"}`, 6}, {`queue{user="c"}`, 9}}
		if got := r.lastValue(`queue{user="__overflow__"}`, points...); got != 15 {
			r.Errorf("the overflow is %v, want 15", got)
		}
		// Once a has gone, b gets its place.
		for range 10 {
			r.lastValue(`queue{user="a"}`, points[1:]...)
		}
		b, overflow := r.lastValue(`queue{user="b"}`, points[1:]...), r.lastValue(`queue{user="__overflow__"}`, points[1:]...)
		if b != 6 || overflow != 9 {
			r.Errorf("b is %v and the overflow %v, want 6 and 9", b, overflow)
		}
	})
}

func TestALimitCountsRewrittenSeries(t *testing.T) {
	eachDeployment(t, dropUser+limitOf(2), func(r *rig) {
		r.scrape(numbered(`requests{path="a",user="%d"}`, 1, 50), numbered(`requests{path="%d",user="1"}`, 1, 3))
		if got := r.report(); got.ForwardedSeries != 2 || got.OfferedSeries != 53 {
			r.Errorf("offered %d and forwarded %d, want 53 and 2", got.OfferedSeries, got.ForwardedSeries)
		}
	})
}

func TestRemovingARewriteLetsNoFloodPastALimit(t *testing.T) {
	eachDeployment(t, dropUser+limitOf(5), func(r *rig) {
		r.scrape(users(1, 50))
		r.reload(limitOf(5))
		r.wantSeries(r.scrape(users(1, 50)), users(1, 5))
	})
}

func TestRemovedValuesAppearNowhere(t *testing.T) {
	r := newRig(t, alone, "")
	secrets := numbered(`requests{path="/",user="secret-%d"}`, 1, 30)
	r.scrape(secrets)
	r.restart()
	r.reload(dropUser)
	r.scrape(secrets[10:])
	r.wait(testWindow / 4)
	r.scrape(secrets[20:])

	g, q := r.guards[0], report.Query{Limit: 100}
	detail := g.Metric(q, "requests")
	if i := slices.IndexFunc(detail.Labels, func(l report.Label) bool { return l.Name == "user" }); i < 0 || detail.Labels[i].Values != 30 {
		t.Errorf("the values are not counted: %+v", detail.Labels)
	}
	shown, err := json.Marshal(struct {
		Report report.Report
		Detail report.MetricDetail
	}{g.Report(q), detail})
	r.check(err)
	r.restart()
	files, err := filepath.Glob(filepath.Join(r.folders[0], "*"))
	r.check(err)
	for _, name := range files {
		content, err := os.ReadFile(name)
		r.check(err)
		shown = append(shown, content...)
	}
	if bytes.Contains(shown, []byte("secret")) {
		t.Error("a removed value is in a report or a file")
	}
}

func TestExplain(t *testing.T) {
	r := newRig(t, alone, `
rewrites:
  - {name: no-debug, match: debug, drop: true}
  - {name: no-user, match: queue, drop_labels: [user]}
limits:
  - {name: cap, match: requests, by: [__name__], max_series: 1}
  - {name: fold, match: pages, labels: [path], max_values: 1, overflow: fold}`)
	r.scrape(users(1, 2), []string{"debug", `queue{user="1"}`, `queue{user="2"}`, `queue{n="1",user="1"}`}, numbered(`pages{path="%d"}`, 1, 3))
	for selector, want := range map[string]report.Explanation{
		`requests{user="1"}`:                 {Verdict: report.Forwarded, As: `requests{user="1"}`, Seen: true},
		`requests{user="1",__replica__="b"}`: {Verdict: report.Forwarded, As: `requests{user="1"}`, Seen: true},
		`requests{user="2"}`:                 {Verdict: report.Dropped, Rule: "cap", Seen: true, Reason: "holds 1 of 1 series"},
		`requests{usr="1"}`:                  {Verdict: report.Dropped, Rule: "cap", Reason: "usually have the labels user"},
		`debug`:                              {Verdict: report.Dropped, Rule: "no-debug", Seen: true},
		`queue{user="1"}`:                    {Verdict: report.Merged, Rule: "no-user", As: "queue", Seen: true},
		`queue{n="1",user="1"}`:              {Verdict: report.Forwarded, Rule: "no-user", As: `queue{n="1"}`, Seen: true},
		`pages{path="3"}`:                    {Verdict: report.Merged, Rule: "fold", As: `pages{path="__overflow__"}`, Seen: true},
		`new`:                                {Verdict: report.Forwarded, As: "new", Reason: "no record"},
	} {
		got, err := r.guards[0].Explain("", selector)
		r.check(err)
		if got.Verdict != want.Verdict || got.Rule != want.Rule || got.As != want.As || got.Seen != want.Seen || !strings.Contains(got.Reason, want.Reason) {
			t.Errorf("%s:\n got %+v\nwant %+v", selector, got, want)
		}
	}
	if got := r.report().ForwardedSeries; got != 5 {
		t.Errorf("%d series are forwarded after the questions, want 5", got)
	}
}

func TestAnAnswerInVersion2CountsWhatRulesTookOut(t *testing.T) {
	r := newRig(t, alone, limitOf(1))
	sample := []writev2.Sample{{Value: 1, Timestamp: r.timestamp()}}
	req := writev2.Request{
		Symbols: []string{"", "__name__", "requests", "user", "1", "2"},
		Timeseries: []writev2.TimeSeries{
			{LabelsRefs: []uint32{1, 2, 3, 4}, Samples: sample},
			{LabelsRefs: []uint32{1, 2, 3, 5}, Samples: sample},
			{LabelsRefs: []uint32{3, 5}, Samples: sample}, // no name
		},
	}
	for invalid, wantStatus := range []int{http.StatusNoContent, http.StatusBadRequest} {
		part := writev2.Request{Symbols: req.Symbols, Timeseries: req.Timeseries[:2+invalid]}
		plain, err := part.Marshal()
		r.check(err)
		if got := r.send(r.guards[0], snappy.Encode(nil, plain), remotewrite.V2); got.Status != wantStatus || got.Written.Samples != 2 {
			t.Errorf("got %d with %d samples written, want %d with 2", got.Status, got.Written.Samples, wantStatus)
		}
	}
}

// explode adds 100 users at each scrape, and returns the number of the last.
func (r *rig) explode(first int, d time.Duration) (last int) {
	for last = first - 1; d > 0; d -= 30 * time.Second {
		r.wait(29 * time.Second)
		last += 100
		r.scrape(numbered(`requests_total{path="/",user="%d"}`, last-99, last), numbered(`requests_total{path="/%d"}`, 1, 50))
	}
	return last
}

func TestAutopilotAppliesAFindingsRuleAndWithdrawsIt(t *testing.T) {
	steady := numbered(`requests_total{path="/%d"}`, 1, 50)
	eachDeployment(t, "autopilot: {}", func(r *rig) {
		r.scrape(steady)
		r.keep(2*testWindow, steady)
		last := r.explode(1, testWindow/2)
		open := r.report().Findings
		if len(open) != 1 || !open[0].Autopilot || !slices.Equal(open[0].Labels, []string{"user"}) {
			r.Fatalf("the findings are %+v", open)
		}
		forwarded := r.report().ForwardedSeries

		r.crash()
		r.explode(last+1, testWindow/4)
		if got := r.report(); got.ForwardedSeries > forwarded+1 || len(got.Findings) != 1 || got.Findings[0].ID != open[0].ID {
			r.Fatalf("after a crash %d series are forwarded, up from %d, with the findings %+v", got.ForwardedSeries, forwarded, got.Findings)
		}

		for waited := time.Duration(0); len(r.report().Findings) > 0; waited += 3 * time.Minute {
			if r.keep(2*time.Minute, steady); waited > 3*testWindow {
				r.Fatal("the finding doesn't close")
			}
		}
		r.keep(testWindow*3/4, steady)
		r.rule("autopilot:" + open[0].ID)
		r.keep(testWindow/4, steady)
		if rules := r.report().Rules; len(rules) > 0 {
			r.Errorf("a window after the finding closed, the rules are %+v", rules)
		}
	})
}

func TestAnIdleTenantIsForgottenAndStartsAnew(t *testing.T) {
	r := newRig(t, alone, limitOf(1))
	r.scrape(users(1, 2))
	r.wait(2 * testWindow)
	if g := r.guards[0]; len(g.Tenants()) != 0 || slices.ContainsFunc(g.Stats().Memory, func(s report.MemoryShare) bool { return s.Used != 0 }) {
		t.Fatalf("tenants %+v, memory %+v", g.Tenants(), g.Stats().Memory)
	}
	r.scrape(users(2, 2))
	r.crash()
	r.wantSeries(r.scrape(users(1, 2)), users(2, 2))
}

func TestARuleForTheUnnamedTenantSparesTheOthers(t *testing.T) {
	r := newRig(t, alone, "")
	r.explode(1, testWindow)
	r.tenant = "named"
	r.scrape(users(1, 1))
	r.tenant = ""
	if open := r.report().Findings; len(open) != 1 || !strings.Contains(open[0].Rule, `tenants: [""]`) {
		t.Errorf("the findings are %+v", open)
	}
}

func TestAnUntouchedSeriesAndASourceInOneScrapeShareNoTimestamp(t *testing.T) {
	eachDeployment(t, `rewrites: [{name: w, drop_labels: [user]}]`, func(r *rig) {
		r.scrape([]string{"up"})
		if got := r.lastValue("hits_total", point{"hits_total", 1000}, point{`hits_total{user="1"}`, 5}); got != 1000 {
			t.Errorf("the merged counter is %v, want it to go on from 1000", got)
		}
	})
}
