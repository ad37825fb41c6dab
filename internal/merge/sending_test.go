package merge_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/internal/sendqueue"
	"github.com/cardguard/cardguard/internal/upstream"
)

func (r *rig) answer(status int, store bool) {
	r.storage.fault = func(upstream.Sender, *prompb.WriteRequest) (int, bool) { return status, store }
}

// groups makes a scrape of n merged counters.
func (r *rig) groups(n int, v float64) (entries []entry) {
	for i := range n {
		entries = append(entries, r.at(v, `m%d_total{user="a"}`, i), r.at(v, `m%d_total{user="b"}`, i))
	}
	return entries
}

func TestMergedSamplesOutlastAnOutage(t *testing.T) {
	for _, answerIsLost := range []bool{false, true} {
		r := newRig(t)
		r.scrapes(3, func(i float64) []entry { return r.groups(3, i) })
		r.answer(http.StatusServiceUnavailable, answerIsLost)
		r.write(r.groups(3, 3)...)
		r.now = r.now.Add(scrape)
		r.scrapes(1, func(float64) []entry { return r.groups(3, 4) })

		waiting := r.groups(3, 5)
		if err := r.admit(r.batchOf(waiting...)); !errors.Is(err, sendqueue.ErrFailing) {
			t.Errorf("a merged source gets %v during the outage", err)
		}
		if status := r.queue.Status(); !status.Failing || status.Pending != 6 {
			t.Errorf("status is %+v", status)
		}
		r.storage.fault = nil
		r.wait(scrape)
		r.write(waiting...)
		r.wait(scrape)
		r.storage.conflicts = 0
		r.wantValues("m2_total", 0, 2, 4, 6, 8, 10)
		if status := r.queue.Status(); status.Failing || status.Pending+int(status.Refused) > 0 {
			t.Errorf("afterwards status is %+v", status)
		}
	}
}

func TestRefusedSampleTakesNoOtherWithIt(t *testing.T) {
	r := newRig(t)
	r.storage.fault = func(_ upstream.Sender, request *prompb.WriteRequest) (int, bool) {
		if len(request.Timeseries) > 2000 {
			t.Errorf("a request has %d entries", len(request.Timeseries))
		}
		if slices.ContainsFunc(request.Timeseries, func(ts prompb.TimeSeries) bool { return strings.HasSuffix(nameOf(ts), "777_total") }) {
			return http.StatusBadRequest, false
		}
		return 0, true
	}
	r.scrapes(3, func(i float64) []entry { return r.groups(2500, i) })
	before := r.storage.requests
	r.scrapes(1, func(float64) []entry { return r.groups(2500, 3) })
	if n := r.storage.requests - before; n > 5 {
		t.Errorf("series that were refused before cost %d requests", n)
	}
	for name := range r.storage.series {
		r.wantValues(name, 0, 2, 4, 6)
	}
	if n, refused := len(r.storage.series), r.queue.Status().Refused; n != 2498 || refused != 8 {
		t.Errorf("%d series are stored, and %d samples refused", n, refused)
	}
}

func TestStorageThatRefusesEverythingIsNotFlooded(t *testing.T) {
	r := newRig(t)
	r.answer(http.StatusBadRequest, false)
	r.scrapes(2, func(i float64) []entry { return r.groups(1000, i) })
	r.wait(scrape)
	if status := r.queue.Status(); r.storage.requests > 300 || status.Pending > 0 || status.Refused != 2000 {
		t.Errorf("after %d requests status is %+v", r.storage.requests, status)
	}
}

func TestPastItsMemoryNewSourcesAreDropped(t *testing.T) {
	const limit = 256 << 10
	r := newRigWithin(t, limit)
	r.scrapes(3, func(i float64) []entry { return r.counters(i, i) })
	r.scrapes(10, func(i float64) []entry {
		entries := r.counters(3+i, 3+i)
		for n := range 600 {
			entries = append(entries, r.at(1, `flood{user="%v-%d"}`, i, n), r.at(1, `lone{n="%v-%d",user="a"}`, i, n))
		}
		if used := r.memory.Used(); used > limit {
			t.Errorf("%d bytes are used", used)
		}
		return entries
	})
	r.wantRises("hits_total", 24, 24, 2)
	if status := r.Status(); status.OutOfMemory["flood"] == 0 || status.OutOfMemory["hits_total"] > 0 {
		t.Errorf("status is %+v", status)
	}

	r.wait(2 * testWindow)
	if used := r.memory.Used(); used > limit/4 || len(r.Status().OutOfMemory) > 0 {
		t.Errorf("%d bytes are still used after everything has expired", used)
	}
	r.wantRoutes(r.write(r.at(1, `later{user="a"}`)), merge.Pass)
	if r.close(); r.memory.Used() != 0 {
		t.Errorf("%d bytes are used after Close", r.memory.Used())
	}
}

func TestCounterSurvivesTheChurnOfItsSources(t *testing.T) {
	r := newRig(t)
	r.watch("up", false)
	r.wait(testWindow / 4)
	var settled int64
	r.scrapes(6*80, func(i float64) (entries []entry) {
		for n := range 5 {
			entries = append(entries, r.at(1, `hits_total{user="%v-%d"}`, i, n))
		}
		if i == 3*80 {
			settled = r.memory.Used()
		}
		return entries
	})
	if used := r.memory.Used(); used > settled*3/2 {
		t.Errorf("memory grew from %d to %d bytes", settled, used)
	}
	r.wait(testWindow / 4)
	if values := r.values("hits_total"); values[len(values)-1] != 6*80*5 {
		t.Errorf("the counter ends at %v, want %d", values[len(values)-1], 6*80*5)
	}
}

func TestFloodOfCredentialsStaysWithinMemory(t *testing.T) {
	const limit = 256 << 10
	r := newRigWithin(t, limit)
	dropped := 0
	for n := range uint64(1000) {
		r.from = token("", n+1)
		r.from.Header.Set("Authorization", strings.Repeat("x", 4096))
		if r.write(r.counters(1, 1)...)[1] == merge.Drop {
			dropped++
		}
	}
	if used := r.memory.Used(); used > limit || dropped < 900 {
		t.Errorf("%d bytes are used, and %d sources dropped", used, dropped)
	}
}

// refuse makes the storage refuse any request with one of these merged counters.
func (r *rig) refuse(isBad func(group int) bool) {
	r.storage.fault = func(_ upstream.Sender, request *prompb.WriteRequest) (int, bool) {
		for _, ts := range request.Timeseries {
			name := strings.TrimSuffix(strings.TrimPrefix(ts.Labels[0].Value, "m"), "_total")
			if group, err := strconv.Atoi(name); err != nil || isBad(group) {
				return http.StatusBadRequest, false
			}
		}
		return 0, true
	}
}

func TestManyRefusedSeriesAreFoundWithSpareRequests(t *testing.T) {
	r := newRig(t)
	r.refuse(func(group int) bool { return group%5 == 0 })
	const scrapes = 120
	r.scrapes(scrapes, func(i float64) []entry { return r.groups(1000, i) })
	for name := range r.storage.series {
		if last := r.last(name); last.value != 2*(scrapes-1) {
			t.Errorf("%s ends with %v", name, last)
		}
	}
	if n := len(r.storage.series); n != 800 || r.storage.requests > 20*scrapes {
		t.Errorf("%d series are stored, want 800, after %d requests", n, r.storage.requests)
	}
}

func TestSeriesThatIsWelcomeAgainLeavesTheRefusedOnes(t *testing.T) {
	r := newRig(t)
	r.refuse(func(group int) bool { return group%2 == 0 })
	r.scrapes(3, func(i float64) []entry { return r.groups(100, i) })
	r.refuse(func(group int) bool { return group%2 == 0 && group != 70 })
	r.scrapes(20, func(i float64) []entry { return r.groups(100, 3+i) })
	if got := r.last("m70_total").value; got != 44 {
		t.Errorf("it ends at %v, want 44", got)
	}
}

func TestPassthroughSourcesPassInAnyOrderWhenMemoryIsFull(t *testing.T) {
	r := newRigWithin(t, 256<<10)
	random := rand.New(rand.NewPCG(1, 1))
	const lones = 500
	r.scrapes(6, func(i float64) (entries []entry) {
		for n := range lones {
			entries = append(entries, r.at(i, `m%d{user="a"}`, n), r.at(i, `m%d_count{user="a"}`, n))
		}
		if i > 1 {
			random.Shuffle(len(entries), func(a, b int) { entries[a], entries[b] = entries[b], entries[a] })
		}
		for n := range 3000 {
			entries = append(entries, r.at(1, `flood{n="%v-%d",user="a"}`, i, n))
		}
		return entries
	})
	for n := range lones {
		r.wantValues(fmt.Sprintf("m%d", n), 0, 1, 2, 3, 4, 5)
		r.wantValues(fmt.Sprintf("m%d_count", n), 0, 1, 2, 3, 4, 5)
	}
	if len(r.Status().OutOfMemory) == 0 {
		t.Error("memory is not full")
	}
}
