package timelines

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/internal/guard"
	"github.com/cardguard/cardguard/internal/promtest"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

const (
	window   = 20 * time.Minute
	interval = 15 * time.Second
	dropUser = "rewrites: [{name: a, drop_labels: [user]}]\n"
	noRules  = "# none\n"
)

var epoch, stale = promtest.Epoch, promtest.Stale

// point is one sample of a series.
type point struct {
	labels series.Labels
	series.Sample
}

// rig is a guard in front of a storage that behaves like Prometheus.
type rig struct {
	*testing.T
	guard    *guard.Guard
	folder   string
	rules    string
	memory   int64
	link     *link
	listener promtest.Listener
	stored   promtest.Storage
	from     upstream.Sender

	mu  sync.Mutex
	now time.Time
	// fault may answer in place of the storage, and may take series out of the request. It is called under mu.
	fault    func(request *prompb.WriteRequest) (answer remotewrite.Answer, store bool)
	requests int
}

// link is one guard's connection to the storage.
type link struct {
	*rig
	isCut bool
}

func (*link) Authorize(context.Context, upstream.Sender) (remotewrite.Answer, bool) {
	return remotewrite.Answer{}, true
}

func (l *link) Send(_ context.Context, p remotewrite.Payload, _ upstream.Sender) remotewrite.Answer {
	l.mu.Lock()
	defer l.mu.Unlock()
	request, err := promtest.Decode(p)
	if l.isCut || err != nil {
		return remotewrite.Answer{Status: http.StatusServiceUnavailable}
	}
	l.requests++
	answer, store := remotewrite.Answer{Status: http.StatusNoContent}, true
	if l.fault != nil {
		answer, store = l.fault(request)
	}
	// Prometheus leaves out what is over ten minutes ahead, and says so.
	sent := len(request.Timeseries)
	request.Timeseries = slices.DeleteFunc(request.Timeseries, func(ts prompb.TimeSeries) bool {
		return len(ts.Samples) > 0 && ts.Samples[0].Timestamp > l.now.Add(10*time.Minute).UnixMilli()
	})
	if store && (l.stored.Write(request.Timeseries) != nil || len(request.Timeseries) < sent) && answer.OK() {
		answer.Status = http.StatusBadRequest
	}
	return answer
}

func newRig(t *testing.T, rules string) *rig { return newRigWithin(t, rules, 1<<30) }

func newRigWithin(t *testing.T, rules string, memory int64) *rig {
	r := &rig{T: t, now: epoch, rules: rules, memory: memory}
	r.open(t.TempDir())
	t.Cleanup(r.kill)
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

func (r *rig) open(folder string) {
	var err error
	r.folder, r.link = folder, &link{rig: r}
	r.guard, err = guard.Open(guard.Options{
		Window: window, MemoryLimit: r.memory, StoragePath: folder, Storage: r.link, Rules: promtest.Rules(r, r.rules),
		ReplicaLabels: promtest.ReplicaLabels, Now: r.clock, TeamLabel: "namespace",
	})
	r.check(err)
	r.listener = promtest.Listen(r.guard)
}

func (r *rig) reload(rules string) {
	r.rules = rules
	r.guard.SetRules(promtest.Rules(r, rules))
}

func (r *rig) stop() { r.check(r.guard.Close(context.Background())) }

func (r *rig) restart() {
	r.stop()
	r.open(r.folder)
}

func (r *rig) kill() {
	r.link.isCut = true
	r.stop()
}

func (r *rig) crash() {
	left := promtest.LeftByCrash(r, r.folder)
	r.kill()
	r.open(left)
}

func (r *rig) loseFolder() {
	r.kill()
	r.open(r.TempDir())
}

func (r *rig) wait(d time.Duration) {
	for ; d > 0; d -= time.Second {
		r.mu.Lock()
		r.now = r.now.Add(min(d, time.Second))
		r.mu.Unlock()
		r.guard.Advance(min(d, time.Second))
	}
}

// at makes a point that is stamped now.
func (r *rig) at(v float64, format string, args ...any) point {
	ls, err := policy.ParseSeries(fmt.Sprintf(format, args...))
	r.check(err)
	return point{ls, series.Sample{Timestamp: r.now.UnixMilli(), Value: v}}
}

func shifted(by time.Duration, points ...point) []point {
	for i := range points {
		points[i].Timestamp += by.Milliseconds()
	}
	return points
}

func (r *rig) send(b *remotewrite.Builder, from upstream.Sender) remotewrite.Answer {
	return r.listener.Post(r, b.Encode(remotewrite.V1).Snappy, remotewrite.V1, from)
}

func (r *rig) try(from upstream.Sender, points []point) remotewrite.Answer {
	var b remotewrite.Builder
	for _, p := range points {
		b.Add(p.labels, []series.Sample{p.Sample}, nil, nil)
	}
	return r.send(&b, from)
}

func (r *rig) write(points ...point) {
	r.Helper()
	if answer := r.try(r.from, points); answer.Retryable() {
		r.Fatalf("at %v a write got %d: %s", r.now.Sub(epoch), answer.Status, answer.Body)
	}
}

func (r *rig) declare(from upstream.Sender, types map[string]model.MetricType) {
	var b remotewrite.Builder
	for family, typ := range types {
		b.AddMetadata(family, typ)
	}
	r.send(&b, from)
}

// scrapes writes what each returns, for i from first up to end, an interval apart.
func (r *rig) scrapes(first, end float64, each func(i float64) []point) {
	r.Helper()
	for i := first; i < end; i++ {
		r.write(each(i)...)
		r.wait(interval)
	}
}

// users makes a scrape of one metric, with a source for each value.
func (r *rig) users(metric string, values ...float64) (points []point) {
	for user, v := range values {
		points = append(points, r.at(v, `%s{user="%d"}`, metric, user))
	}
	return points
}

// counters makes a scrape of n sources of hits_total that rise by 1 a second.
func (r *rig) counters(n int) []point {
	return r.users("hits_total", slices.Repeat([]float64{r.now.Sub(epoch).Seconds()}, n)...)
}

func (r *rig) report() report.Report { return r.guard.Report(report.Query{Limit: 100}) }

// values returns the one stored series of a selector, without its stale markers.
func (r *rig) values(selector string) (values []float64) {
	r.Helper()
	all := r.stored.Select(r, selector)
	if len(all) != 1 {
		r.Fatalf("the storage has %d series of %s", len(all), selector)
	}
	for _, s := range all[0].Samples {
		if !s.IsStale() {
			values = append(values, s.Value)
		}
	}
	return values
}

// increaseOf adds up the rises of all the series of a selector, as PromQL reads them.
func increaseOf(t testing.TB, s *promtest.Storage, selector string) (total float64) {
	for _, stored := range s.Select(t, selector) {
		samples := slices.DeleteFunc(stored.Samples, promtest.Sample.IsStale)
		for i := 1; i < len(samples); i++ {
			if total += samples[i].Value; samples[i].Value >= samples[i-1].Value {
				total -= samples[i-1].Value
			}
		}
	}
	return total
}

func (r *rig) wantValues(selector string, want ...float64) {
	r.Helper()
	if got := r.values(selector); !slices.Equal(got, want) {
		r.Errorf("%s is %v, want %v", selector, got, want)
	}
}

func (r *rig) wantIncrease(selector string, least, most float64) {
	r.Helper()
	if got := increaseOf(r, &r.stored, selector); got < least || got > most {
		r.Errorf("%s rose by %v, want %v to %v: %v", selector, got, least, most, r.stored.Select(r, selector))
	}
}

// wantBetween evaluates a query every second from then until now, less the time that a merged sample may take.
func (r *rig) wantBetween(query string, from time.Duration, least, most float64) {
	r.Helper()
	for i, got := range r.stored.Values(r, query, epoch.Add(from), r.now.Add(-2*interval), time.Second) {
		if !(got >= least-1e-9 && got <= most+1e-9) {
			r.Fatalf("at %v %s is %v, want %v to %v", from+time.Duration(i)*time.Second, query, got, least, most)
		}
	}
}
