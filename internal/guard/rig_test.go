package guard

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/internal/promtest"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

const testWindow = 20 * time.Minute

var epoch, stale, replicaLabels = promtest.Epoch, promtest.Stale, promtest.ReplicaLabels

// storage keeps what it is sent, by tenant and series.
type storage struct {
	mu      sync.Mutex
	status  int // 0 accepts
	samples map[string][]prompb.Sample
}

func (s *storage) Authorize(context.Context, upstream.Sender) (remotewrite.Answer, bool) {
	return remotewrite.Answer{}, true
}

func (s *storage) Send(_ context.Context, p remotewrite.Payload, from upstream.Sender) remotewrite.Answer {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.status != 0 {
		return remotewrite.Answer{Status: s.status}
	}
	req, err := promtest.Decode(p)
	if err != nil {
		return remotewrite.Answer{Status: http.StatusBadRequest, Body: []byte(err.Error())}
	}
	for _, ts := range req.Timeseries {
		var ls series.Labels
		for _, l := range ts.Labels {
			ls = append(ls, series.Label{Name: l.Name, Value: l.Value})
		}
		key := from.Tenant + ls.String()
		s.samples[key] = append(s.samples[key], ts.Samples...)
	}
	return remotewrite.Answer{Status: http.StatusNoContent, Written: p.Encode(remotewrite.V1).Counts}
}

func (s *storage) answer(status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status = status
}

// at lists the series that have a sample with that timestamp.
func (s *storage) at(timestamp int64) (names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.samples)) {
		if slices.ContainsFunc(s.samples[name], func(sample prompb.Sample) bool { return sample.Timestamp == timestamp }) {
			names = append(names, name)
		}
	}
	return names
}

func (s *storage) of(name string) []prompb.Sample {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.samples[name])
}

// A deployment is how many guards a rig has, and how they are opened.
type deployment struct {
	name   string
	guards int
	start  func(t testing.TB) opener
}

type opener func(Options) (*Guard, error)

var alone = deployment{name: "alone", guards: 1, start: func(testing.TB) opener { return Open }}

// rig is guards on a clock that moves by hand, which take requests in turn.
type rig struct {
	testing.TB
	options Options
	opener  opener
	guards  []*Guard
	folders []string
	storage *storage
	tenant  string
	turn    int

	mu  sync.Mutex
	now time.Time
}

func newRig(t testing.TB, d deployment, rules string, configure ...func(*Options)) *rig {
	r := &rig{TB: t, storage: &storage{samples: map[string][]prompb.Sample{}}, now: epoch, opener: d.start(t)}
	r.options = Options{
		Window: testWindow, MemoryLimit: 1 << 30, Storage: r.storage, Rules: promtest.Rules(t, rules),
		ReplicaLabels: replicaLabels, Now: r.clock,
	}
	for _, change := range configure {
		change(&r.options)
	}
	for range d.guards {
		r.folders = append(r.folders, t.TempDir())
		r.guards = append(r.guards, r.open(r.folders[len(r.folders)-1]))
	}
	t.Cleanup(func() {
		for _, g := range r.guards {
			r.check(g.Close(context.Background()))
		}
	})
	return r
}

func (r *rig) check(err error) {
	r.Helper()
	promtest.Check(r, err)
}

func (r *rig) clock() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.now
}

func (r *rig) open(folder string) *Guard {
	r.Helper()
	options := r.options
	options.StoragePath = folder
	g, err := r.opener(options)
	r.check(err)
	return g
}

// restart stops each guard cleanly and starts it again.
func (r *rig) restart() {
	for i, g := range r.guards {
		r.check(g.Close(context.Background()))
		r.guards[i] = r.open(r.folders[i])
	}
}

// crash starts each guard again from what its folder holds at this moment.
func (r *rig) crash() {
	for i, g := range r.guards {
		left := promtest.LeftByCrash(r, r.folders[i])
		r.storage.answer(http.StatusServiceUnavailable)
		gone, cancel := context.WithCancel(context.Background())
		cancel()
		r.check(g.Close(gone))
		r.storage.answer(0)
		r.folders[i], r.guards[i] = left, r.open(left)
	}
}

func (r *rig) reload(rules string) {
	r.options.Rules = promtest.Rules(r, rules)
	for _, g := range r.guards {
		g.SetRules(r.options.Rules)
	}
}

// wait lets time pass, a tick at a time.
func (r *rig) wait(d time.Duration) {
	for tick := r.guards[0].tickLength(); d > 0; d -= tick {
		r.mu.Lock()
		r.now = r.now.Add(min(d, tick))
		r.mu.Unlock()
		for _, g := range r.guards {
			g.Advance(min(d, tick))
		}
	}
}

func (r *rig) timestamp() int64 { return r.clock().UnixMilli() }

type point struct {
	series string
	value  float64
}

// write sends one request with the present time as its timestamp.
func (r *rig) write(points ...point) remotewrite.Answer {
	r.Helper()
	var b remotewrite.Builder
	for _, p := range points {
		ls, err := policy.ParseSeries(p.series)
		r.check(err)
		b.Add(ls, []series.Sample{{Timestamp: r.timestamp(), Value: p.value}}, nil, nil)
	}
	r.turn++
	return r.send(r.guards[r.turn%len(r.guards)], b.Encode(remotewrite.V1).Snappy, remotewrite.V1)
}

func (r *rig) send(g *Guard, body []byte, version remotewrite.Version) remotewrite.Answer {
	r.Helper()
	return promtest.Listen(g).Post(r, body, version, upstream.Sender{Tenant: r.tenant, Header: http.Header{"X-Scope-Orgid": {r.tenant}}})
}

// offer writes series with the value 1, and wants the write accepted.
func (r *rig) offer(names ...string) {
	r.Helper()
	points := make([]point, len(names))
	for i, name := range names {
		points[i] = point{name, 1}
	}
	if answer := r.write(points...); !answer.OK() {
		r.Fatalf("write got %d: %s", answer.Status, answer.Body)
	}
}

// scrape lets a second pass, offers each group of series as a request, and
// returns those that the storage got at once.
func (r *rig) scrape(requests ...[]string) []string {
	r.Helper()
	r.wait(time.Second)
	for _, names := range requests {
		r.offer(names...)
	}
	return r.storage.at(r.timestamp())
}

func (r *rig) wantSeries(got []string, want ...[]string) {
	r.Helper()
	if all := slices.Sorted(slices.Values(slices.Concat(want...))); !slices.Equal(got, all) {
		r.Fatalf("at %v the storage got %d series:\n  %s\nwant %d:\n  %s",
			r.clock().Sub(epoch), len(got), strings.Join(head(got, 40), "\n  "), len(all), strings.Join(head(all, 40), "\n  "))
	}
}

// report lets a tick pass, and returns the report of the guard whose turn it is not.
func (r *rig) report() report.Report {
	r.wait(2 * r.guards[0].tickLength())
	return r.reader().Report(report.Query{Tenant: r.tenant, Limit: report.DefaultLimit})
}

func (r *rig) reader() *Guard { return r.guards[(r.turn+1)%len(r.guards)] }

func (r *rig) rule(name string) report.Rule {
	r.Helper()
	rules := r.report().Rules
	i := slices.IndexFunc(rules, func(rule report.Rule) bool { return rule.Name == name })
	if i < 0 {
		r.Fatalf("the report has no rule %q", name)
	}
	return rules[i]
}

// numbered returns format with each number from first to last.
func numbered(format string, first, last int) (names []string) {
	for n := first; n <= last; n++ {
		names = append(names, fmt.Sprintf(format, n))
	}
	return names
}

// histogramOf returns the parts of a classic histogram with so many buckets.
func histogramOf(id, buckets int) []string {
	parts := numbered(fmt.Sprintf(`latency_bucket{id="%d",le="%%d"}`, id), 1, buckets-1)
	for _, format := range []string{`latency_bucket{id="%d",le="+Inf"}`, `latency_sum{id="%d"}`, `latency_count{id="%d"}`} {
		parts = append(parts, fmt.Sprintf(format, id))
	}
	return parts
}

// deal spreads series over requests in turn, as Prometheus's shards do.
func deal(names []string, shards int) [][]string {
	requests := make([][]string, shards)
	for i, name := range names {
		requests[i%shards] = append(requests[i%shards], name)
	}
	return requests
}
