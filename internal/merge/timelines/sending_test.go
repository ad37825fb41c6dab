package timelines

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/internal/promtest"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

func (r *rig) answerAll(answer remotewrite.Answer) {
	r.fault = func(*prompb.WriteRequest) (remotewrite.Answer, bool) { return answer, false }
}

// outputs makes a scrape of n merged counters.
func (r *rig) outputs(n int, v float64) (points []point) {
	for i := range 2 * n {
		ls := series.FromStrings(series.NameLabel, "hits_total", "n", fmt.Sprint(i/2), "user", fmt.Sprint(i%2))
		points = append(points, point{ls, series.Sample{Timestamp: r.now.UnixMilli(), Value: v}})
	}
	return points
}

func labelOf(ts prompb.TimeSeries, name string) string {
	for _, l := range ts.Labels {
		if l.Name == name {
			return l.Value
		}
	}
	return ""
}

func token(secret string) upstream.Sender {
	return upstream.Sender{Credentials: series.NewHasher(1).Text(secret), Header: http.Header{"Authorization": {secret}}}
}

func (r *rig) wantWarning(about string) {
	r.Helper()
	if warnings := r.report().Warnings; !strings.Contains(strings.Join(warnings, " "), about) {
		r.Errorf("the warnings don't mention %q: %q", about, warnings)
	}
}

func (r *rig) wantNotOnDisk(secret string) {
	r.Helper()
	files, err := filepath.Glob(filepath.Join(r.folder, "*"))
	r.check(err)
	for _, file := range files {
		if data, _ := os.ReadFile(file); bytes.Contains(data, []byte(secret)) {
			r.Errorf("%s holds %q", filepath.Base(file), secret)
		}
	}
}

func TestWhatACleanStopCantSendIsSentAfterTheStart(t *testing.T) {
	for _, from := range []upstream.Sender{{}, token("top-secret")} {
		r := newRig(t, dropUser)
		r.from = from
		r.scrapes(0, 4, func(i float64) []point { return r.outputs(3, i) })
		r.answerAll(remotewrite.Answer{Status: http.StatusServiceUnavailable})
		r.write(r.outputs(3, 4)...)
		r.stop()
		r.wantNotOnDisk("top-secret")

		r.fault = nil
		r.open(r.folder)
		if r.wait(interval); from.Credentials == 0 {
			r.wantValues(`hits_total{n="2"}`, 0, 2, 4, 6, 8)
		}
		r.scrapes(5, 7, func(i float64) []point { return r.outputs(3, i) })
		r.wantValues(`hits_total{n="2"}`, 0, 2, 4, 6, 8, 10, 12)
	}
}

func TestAFewRefusedSeriesHoldUpNoOthers(t *testing.T) {
	isRefused := func(ts prompb.TimeSeries) bool { return strings.HasSuffix(labelOf(ts, "n"), "77") }
	for says, mostRequests := range map[string]int{"per-user series limit exceeded (err-mimir-max-series-per-user)": 21, "over the limit": 160} {
		r := newRig(t, dropUser)
		r.fault = func(request *prompb.WriteRequest) (remotewrite.Answer, bool) {
			sent := len(request.Timeseries)
			if request.Timeseries = slices.DeleteFunc(request.Timeseries, isRefused); len(request.Timeseries) < sent {
				return remotewrite.Answer{Status: http.StatusBadRequest, Body: []byte(says)}, true
			}
			return remotewrite.Answer{Status: http.StatusNoContent}, true
		}
		for i := range 10 {
			r.write(r.outputs(4000, float64(i))...)
			r.wait(2 * time.Second)
		}
		if fresh := r.stored.Value(t, "count(hits_total == 18)", r.now); fresh != 3960 || r.requests > mostRequests {
			t.Errorf("%v series are fresh after %d requests, where the storage says %q", fresh, r.requests, says)
		}
		r.wantWarning("refuses merged samples")
	}
}

// refuseWhole answers a request with any refused series as Prometheus does, or in other words.
func (r *rig) refuseWhole(says string, isRefused func(n int) bool, takes time.Duration) {
	r.fault = func(request *prompb.WriteRequest) (remotewrite.Answer, bool) {
		r.now = r.now.Add(takes)
		for _, ts := range request.Timeseries {
			if n, _ := strconv.Atoi(labelOf(ts, "n")); isRefused(n) {
				return remotewrite.Answer{Status: http.StatusBadRequest, Body: []byte(says)}, false
			}
		}
		return remotewrite.Answer{Status: http.StatusNoContent}, true
	}
}

func TestAStorageThatRefusesWholeRequestsGetsEverySampleOfTheOthers(t *testing.T) {
	const outputs, scrapes = 4000, 10
	for _, c := range []struct {
		says    string
		refused int
	}{{"no", 8}, {"out of order sample\n", 10}, {"too old sample\n", 40}, {"out of bounds\n", 200}} {
		r := newRig(t, dropUser)
		r.scrapes(0, 5, func(i float64) []point { return r.outputs(outputs, i) })
		r.refuseWhole(c.says, func(n int) bool { return n%(outputs/c.refused) == 0 }, 0)
		r.scrapes(5, scrapes, func(i float64) []point { return r.outputs(outputs, i) })
		if whole := r.stored.Value(t, fmt.Sprint("count(count_over_time(hits_total[1h]) == ", scrapes, ")"), r.now); int(whole) != outputs-c.refused {
			t.Errorf("%v series have all their samples, where %d are refused with %q", whole, c.refused, c.says)
		}
	}
}

func TestTheSearchForRefusedSeriesNeitherFloodsNorHoldsUpTheQueue(t *testing.T) {
	for name, c := range map[string]struct {
		every, mostRequests int
		takes               time.Duration
	}{"all are refused": {1, 150, 0}, "a slow storage": {100, 70, 200 * time.Millisecond}} {
		r := newRig(t, dropUser)
		r.scrapes(0, 5, func(i float64) []point { return r.outputs(4000, i) })
		r.refuseWhole("out of order sample\n", func(n int) bool { return n%c.every == 0 }, c.takes)
		before := r.requests
		r.scrapes(5, 6, func(i float64) []point { return r.outputs(4000, i) })
		if n := r.requests - before; n > c.mostRequests {
			t.Errorf("%s: one scrape took %d requests", name, n)
		}
	}
}

func TestAStorageThatTakesOnlySmallRequestsGetsEverySample(t *testing.T) {
	r := newRig(t, dropUser)
	r.fault = func(q *prompb.WriteRequest) (remotewrite.Answer, bool) {
		if len(q.Timeseries) > 100 {
			return remotewrite.Answer{Status: http.StatusRequestEntityTooLarge}, false
		}
		return remotewrite.Answer{Status: http.StatusNoContent}, true
	}
	r.scrapes(0, 5, func(i float64) []point { return r.outputs(4000, i) })
	if n := r.stored.Value(t, "sum(count_over_time(hits_total[1h]))", r.now); n != 5*4000 {
		t.Errorf("%v samples of %d are stored", n, 5*4000)
	}
}

func TestRetryAfterIsObeyed(t *testing.T) {
	r := newRig(t, dropUser)
	r.scrapes(0, 4, func(i float64) []point { return r.outputs(3, i) })
	r.answerAll(remotewrite.Answer{Status: http.StatusTooManyRequests, RetryIn: 30 * time.Second})
	r.write(r.outputs(3, 4)...)
	r.requests = 0
	r.wait(29 * time.Second)
	if answer := r.try(r.from, r.outputs(3, 5)); r.requests != 1 || answer.Status != http.StatusServiceUnavailable {
		t.Errorf("the storage got %d requests, and a sender %d", r.requests, answer.Status)
	}
	r.wantWarning("upstream is failing")
	r.fault = nil
	r.wait(3 * time.Second)
	r.wantValues(`hits_total{n="2"}`, 0, 2, 4, 6, 8)
}

func TestSendersWaitWhenTheQueueIsTwoScrapesBehind(t *testing.T) {
	r := newRig(t, dropUser)
	r.scrapes(0, 4, func(i float64) []point { return r.outputs(100, i) })
	// A backlog comes faster than a flush, so only the senders' waiting lets the queue catch up.
	for i := range 1500 {
		r.write(shifted(time.Duration(i)*time.Millisecond*100, r.outputs(100, float64(4+i))...)...)
		if pending := r.guard.Stats().MergedPending; pending > 100_000 {
			t.Fatalf("%d samples wait", pending)
		}
	}
	r.wantWarning("two scrapes behind")
	r.wait(3 * time.Minute)
	r.wantIncrease(`hits_total{n="7"}`, 2*1503, 2*1503)
}

func TestSendersWithTheirOwnTokensNeverWriteOverEachOther(t *testing.T) {
	for _, sourcesOfB := range []int{1, 2} {
		r := newRig(t, dropUser)
		scrape := func(withA bool) {
			seconds := r.now.Sub(epoch).Seconds()
			if r.from = token("a"); withA {
				r.write(r.at(1e6+seconds, `hits_total{user="a1"}`), r.at(seconds, `hits_total{user="a2"}`))
			}
			r.wait(interval / 3)
			r.from = token("b")
			r.write([]point{r.at(10*seconds, `hits_total{user="b1"}`), r.at(5e6+10*seconds, `hits_total{user="b2"}`)}[:sourcesOfB]...)
			r.wait(interval * 2 / 3)
		}
		for range 20 {
			scrape(true)
		}
		want := 2 + 10*float64(sourcesOfB)
		r.wantBetween(rate, 90*time.Second, want, want)

		for range 120 {
			scrape(false)
		}
		r.wantBetween(`count(hits_total{cardguard_sender=""}) == count(hits_total)`, 30*time.Minute, 1, 1)
		r.wantBetween(rate, 90*time.Second, 0, want*1.1)
		if refusals := r.stored.Refusals(); len(refusals) > 0 {
			t.Errorf("the storage has refused %v", refusals)
		}
	}
}

func TestARequestHoldsOneHAPair(t *testing.T) {
	r := newRig(t, dropUser)
	r.guard.SetRules(promtest.Rules(r, dropUser).WithClusterLabel("prometheus"))
	r.fault = func(request *prompb.WriteRequest) (remotewrite.Answer, bool) {
		for _, ts := range request.Timeseries {
			for _, name := range []string{"prometheus", "__replica__"} {
				if labelOf(ts, name) != labelOf(request.Timeseries[0], name) {
					t.Errorf("a request has two values of %s", name)
				}
			}
		}
		return remotewrite.Answer{Status: http.StatusNoContent}, true
	}
	for i := range 6 {
		for n := range 4 {
			const format = `hits_total{prometheus="%d",__replica__="%d",user="%d"}`
			r.write(r.at(float64(i), format, n/2, n%2, 0), r.at(float64(i), format, n/2, n%2, 1))
		}
		r.wait(interval)
	}
	r.wantIncrease("hits_total", 4*10, 4*10)
}

func TestARuleThatAddsALabelCostsNoSeries(t *testing.T) {
	const n = 50_000
	r := newRigWithin(t, noRules, 256<<20*n/500_000)
	scrape := func() {
		for batch := range slices.Chunk(r.outputs(n/2, 1), 2000) {
			r.write(batch...)
		}
		r.wait(interval)
	}
	scrape()
	before := r.guard.Memory().Used()
	r.reload("rewrites: [{name: a, relabel_configs: [{target_label: env, replacement: prod}]}]")
	scrape()
	if got := r.stored.Value(t, `count(hits_total{env="prod"})`, r.now); got != n {
		t.Errorf("%v of %d series flow", got, n)
	}
	t.Logf("each is charged %d bytes more", (r.guard.Memory().Used()-before)/n)
}

func TestTheMetricThatFillsTheMemoryGoesWithout(t *testing.T) {
	r := newRigWithin(t, dropUser, 4<<20)
	flood := func(i float64) (points []point) {
		for n := range 4000 {
			points = append(points, r.at(1, `flood_total{user="%v-%d"}`, i, n))
		}
		return points
	}
	r.scrapes(0, 14, flood)
	r.scrapes(14, 18, func(i float64) []point { return append(flood(i), r.outputs(25, i)...) })
	r.wantIncrease("hits_total", 25*6, 25*6)

	r.wantWarning("flood_total")
	for selector, want := range map[string]report.Verdict{`flood_total{user="17-3999"}`: report.Dropped, `flood_total{user="0-1"}`: report.Merged} {
		if e, err := r.guard.Explain("", selector); err != nil || e.Verdict != want || strings.Contains(e.Reason, "--memory.limit") != (want == report.Dropped) {
			t.Errorf("%s is explained as %+v (%v)", selector, e, err)
		}
	}
}

func TestASmallMetricMergesBesideOneWhoseOutputsFillTheMemory(t *testing.T) {
	r := newRigWithin(t, dropUser, 16<<20)
	r.scrapes(0, 24, func(i float64) (points []point) {
		for n := range 8000 {
			points = append(points, r.at(1, `flood_total{query="%v-%d",user="%d"}`, i, n/2, n%2))
		}
		if i < 20 {
			return points
		}
		return append(points, r.outputs(50, i)...)
	})
	r.wantWarning("flood_total")
	r.wantIncrease("hits_total", 50*6, 50*6)
}

func TestAFloodOfNamesLeavesRoomForANewMetricUnderAnotherRule(t *testing.T) {
	r := newRigWithin(t, `rewrites: [{name: a, match: '{job="flood"}', drop_labels: [user]}, {name: b, match: hits_total, drop_labels: [user]}]`, 16<<20)
	r.scrapes(0, 24, func(i float64) (points []point) {
		for n := range 4000 {
			points = append(points, r.at(1, `flood_%v_%d_total{job="flood",user="%d"}`, i, n/2, n%2))
		}
		if i < 20 {
			return points
		}
		return append(points, r.outputs(50, i)...)
	})
	r.wantIncrease("hits_total", 50*6, 50*6)
	if stored := r.stored.Select(t, "flood_19_1999_total"); len(stored) > 0 {
		t.Error("the flood has not filled the memory")
	}
}

func TestValuesThatALaterRuleRemovesAreNotSaved(t *testing.T) {
	r := newRig(t, "rewrites: [{name: a, drop_labels: [pod]}]")
	scrape := func(i float64) []point {
		return []point{r.at(i, `hits_total{pod="a",user="jane-doe"}`), r.at(i, `hits_total{pod="b",user="jane-doe"}`)}
	}
	r.scrapes(0, 4, scrape)
	r.reload("rewrites: [{name: a, drop_labels: [pod, user]}]")
	r.answerAll(remotewrite.Answer{Status: http.StatusServiceUnavailable})
	r.write(scrape(4)...)
	r.restart()
	r.wantNotOnDisk("jane-doe")
}

func TestAFewSeriesThatASlowStorageRefusesCostTheOthersNothing(t *testing.T) {
	const outputs, scrapes = 1500, 12
	r := newRig(t, dropUser)
	r.scrapes(0, 5, func(i float64) []point { return r.outputs(outputs, i) })
	r.refuseWhole("out of order sample\n", func(n int) bool { return n%500 == 7 }, time.Second)
	r.scrapes(5, scrapes, func(i float64) []point { return r.outputs(outputs, i) })
	if whole := r.stored.Value(t, fmt.Sprint("count(count_over_time(hits_total[1h]) == ", scrapes, ")"), r.now); whole != outputs-3 {
		t.Errorf("%v series have all their samples", whole)
	}
}

func TestARefusedSeriesInABacklogCostsTheOthersNothing(t *testing.T) {
	const outputs = 60
	for _, c := range []struct {
		says    string
		backlog int
		takes   time.Duration
	}{{"no", 30, 0}, {"out of order sample\n", 15, 200 * time.Millisecond}} {
		for bad := range 6 {
			r := newRig(t, dropUser)
			r.scrapes(0, 5, func(i float64) []point { return r.outputs(outputs, i) })
			var points []point
			for i := range c.backlog {
				points = append(points, r.outputs(outputs, float64(5+i))...)
				r.wait(interval)
			}
			r.refuseWhole(c.says, func(n int) bool { return n == bad }, c.takes)
			r.write(points...)
			r.wait(time.Minute)
			got := r.stored.Value(t, fmt.Sprintf(`sum(count_over_time(hits_total{n!="%d"}[1h]))`, bad), r.now)
			if want := (outputs - 1) * (5 + c.backlog); int(got) != want {
				t.Errorf("%v of %d samples are stored, where the storage says %q", got, want, c.says)
			}
		}
	}
}

func TestABacklogLosesOnlyItsSamplesThatAreTooOld(t *testing.T) {
	const outputs, backlog = 60, 30
	for _, c := range []struct {
		says            string
		series, samples int
	}{{"no", 4, 1}, {"no", 2, 5}, {"too old sample\n", outputs, 1}, {"too old sample\n", outputs, 5}} {
		r := newRig(t, dropUser)
		r.scrapes(0, 5, func(i float64) []point { return r.outputs(outputs, i) })
		from := r.now.Add(-interval / 2).UnixMilli()
		until := from + int64(c.samples)*interval.Milliseconds()
		var points []point
		for i := range backlog {
			points = append(points, r.outputs(outputs, float64(5+i))...)
			r.wait(interval)
		}
		r.fault = func(request *prompb.WriteRequest) (remotewrite.Answer, bool) {
			for _, ts := range request.Timeseries {
				if n, _ := strconv.Atoi(labelOf(ts, "n")); n < c.series && ts.Samples[0].Timestamp > from && ts.Samples[0].Timestamp <= until {
					return remotewrite.Answer{Status: http.StatusBadRequest, Body: []byte(c.says)}, false
				}
			}
			return remotewrite.Answer{Status: http.StatusNoContent}, true
		}
		r.write(points...)
		r.wait(time.Minute)
		if got, want := r.stored.Value(t, "sum(count_over_time(hits_total[1h]))", r.now), outputs*(5+backlog)-c.series*c.samples; int(got) != want {
			t.Errorf("%+v: %v of %d samples are stored", c, got, want)
		}
	}
}
