package load

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/golang/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/prompb"
	writev2 "github.com/prometheus/prometheus/prompb/io/prometheus/write/v2"

	"github.com/cardguard/cardguard/bench/fleet"
	"github.com/cardguard/cardguard/series"
)

func smallFleet() *fleet.Fleet {
	job := fleet.Generated()[1]
	job.Exposed = job.Exposed[:600]
	return fleet.New([]fleet.Job{job}, 1800)
}

// decoded reads a scrape with Prometheus's own types, and returns each series' timestamps.
func decoded(t *testing.T, source Source, scrape int) (stamps map[string][]int64, tenants map[string]bool) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	stamps, tenants = map[string][]int64{}, map[string]bool{}
	var scratch labels.ScratchBuilder
	for sender := range Senders {
		for r := range source(scrape, sender) {
			tenants[r.Header.Get("X-Scope-OrgID")] = true
			decompress := snappy.Decode
			if r.Header.Get("Content-Encoding") == "zstd" {
				decompress = zstd.DecodeTo
			}
			plain, err := decompress(nil, r.Body)
			must(err)
			var v1 prompb.WriteRequest
			var v2 writev2.Request
			if r.Header.Get("Content-Type") == contentTypeV2 {
				must(v2.Unmarshal(plain))
			} else {
				must(v1.Unmarshal(plain))
			}
			for _, ts := range v1.Timeseries {
				key := ts.ToLabels(&scratch, nil).String()
				for _, s := range ts.Samples {
					stamps[key] = append(stamps[key], s.Timestamp)
				}
			}
			for _, ts := range v2.Timeseries {
				ls, err := ts.ToLabels(&scratch, v2.Symbols)
				must(err)
				stamps[ls.String()] = append(stamps[ls.String()], ts.Samples[0].Timestamp)
			}
		}
	}
	return stamps, tenants
}

func TestEveryShapeSendsEachSeriesOnce(t *testing.T) {
	f, start := smallFleet(), time.Unix(1_800_000_000, 0)
	plain, _ := decoded(t, Live(f, Shape{}, start, time.Second), 0)
	if len(plain) != f.Len() {
		t.Fatalf("sent %d of %d series", len(plain), f.Len())
	}
	for name, shape := range map[string]Shape{
		"2.0": {V2: true, Batch: 100}, "vmagent": {Zstd: true, Unsorted: true},
		"shuffled": {Shuffled: true}, "backlog": {Backlog: 9}, "tenants": {Tenants: 10},
	} {
		// The first scrape comes from the tape, and the second doesn't fit on it.
		source := Record(Live(f, shape, start, time.Second), []int{0, 1}, 1)
		first, tenants := decoded(t, source, 0)
		second, _ := decoded(t, source, 1)
		follows := func(a, b []int64) bool { return len(a) == 1+shape.Backlog && len(b) == len(a) && b[0] > a[len(a)-1] }
		if !maps.EqualFunc(plain, first, func(_, _ []int64) bool { return true }) || !maps.EqualFunc(first, second, follows) {
			t.Errorf("%s: the series or their timestamps are wrong", name)
		}
		if len(tenants) != max(shape.Tenants, 1) {
			t.Errorf("%s: %d tenants", name, len(tenants))
		}
	}
}

func TestFreshSeriesNeverReturn(t *testing.T) {
	f := smallFleet()
	source := Live(f, Shape{Fresh: func(int) int { return 4000 }}, time.Now(), time.Second)
	all, _ := decoded(t, source, 0)
	second, _ := decoded(t, source, 1)
	if maps.Copy(all, second); len(all) != f.Len()+8000 {
		t.Errorf("two scrapes hold %d series, want %d", len(all), f.Len()+8000)
	}
}

func TestTargetsAreReplacedInTurn(t *testing.T) {
	const lifetime = 10
	f := smallFleet()
	source := Live(f, Shape{Lifetime: lifetime}, time.Now(), time.Second)
	all, _ := decoded(t, source, 0)
	for scrape := 1; scrape <= lifetime; scrape++ {
		next, _ := decoded(t, source, scrape)
		if maps.Copy(all, next); len(next) != f.Len() || scrape == 1 && len(all) == 2*f.Len() || scrape == lifetime && len(all) != 2*f.Len() {
			t.Errorf("scrape %d has %d of %d series, and %d have come in all", scrape, len(next), f.Len(), len(all))
		}
	}
}

func TestSinkCountsWhatIsPlayed(t *testing.T) {
	f := smallFleet()
	marked := Shape{Backlog: 1, Extra: func(s fleet.Series) series.Labels {
		return series.FromStrings("mark", []string{"yes", "no", "no"}[s.Target])
	}}
	for want, shape := range map[Delivered]Shape{{Plain: 2400, Marked: 1200}: marked, {Plain: 1800}: {V2: true}} {
		sink := &Sink{Mark: AppendLabel(nil, "mark", "yes")}
		server := httptest.NewServer(sink)
		defer server.Close()
		played, err := Play(t.Context(), http.DefaultTransport, server.URL, Live(f, shape, time.Now(), time.Second), 0)
		if got, _ := sink.Delivered(); err != nil || got != want || played.Samples != want.Plain+want.Marked {
			t.Errorf("played %d with error %v and delivered %+v, want %+v", played.Samples, err, got, want)
		}

		_, err = Play(t.Context(), http.DefaultTransport, server.URL, Live(f, Shape{Zstd: true}, time.Now(), time.Second), 0)
		if _, sinkErr := sink.Delivered(); err == nil || sinkErr == nil {
			t.Errorf("a body that is not snappy gave %v and %v", err, sinkErr)
		}
	}
}
