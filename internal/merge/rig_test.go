package merge_test

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/golang/snappy"
	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/model/value"
	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/internal/sendqueue"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/internal/util/throttle"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

const (
	testWindow = 20 * time.Minute
	tick       = testWindow / 40
	scrape     = 15 * time.Second
	rule       = "no-user"
)

var (
	hasher  = series.NewHasher(1)
	decoder = remotewrite.NewDecoder(remotewrite.Options{Hasher: hasher, ReplicaLabels: []string{"__replica__"}})
	epoch   = time.UnixMilli(1_800_000_000_000)
	stale   = math.Float64frombits(value.StaleNaN)
	noUser  = &series.Edit{Remove: []string{"user"}}
)

// stored is a sample in the storage.
type stored struct {
	at        int64
	value     float64
	histogram *histogram.FloatHistogram
}

func (s stored) isStale() bool { return value.IsStaleNaN(s.value) }

// storage behaves like Prometheus: one sample that is older than its series'
// newest, or differs from it at the same time, makes it refuse the whole request.
type storage struct {
	mu        sync.Mutex
	series    map[string][]stored
	exemplars []prompb.Exemplar
	// fault may answer in place of the storage, which then stores only if told to.
	fault               func(from upstream.Sender, request *prompb.WriteRequest) (status int, store bool)
	requests, conflicts int
}

func (s *storage) Authorize(context.Context, upstream.Sender) (remotewrite.Answer, bool) {
	return remotewrite.Answer{}, true
}

func (s *storage) Send(_ context.Context, p remotewrite.Payload, from upstream.Sender) remotewrite.Answer {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	var request prompb.WriteRequest
	body, err := snappy.Decode(nil, p.Encode(remotewrite.V1).Snappy)
	if err != nil || request.Unmarshal(body) != nil {
		panic("a request is malformed")
	}
	status, store := 0, true
	if s.fault != nil {
		status, store = s.fault(from, &request)
	}
	if store && !s.append(&request, from) {
		s.conflicts++
		status = max(status, http.StatusBadRequest)
	}
	return remotewrite.Answer{Status: max(status, http.StatusNoContent)}
}

func nameOf(ts prompb.TimeSeries) string {
	var ls series.Labels
	for _, l := range ts.Labels {
		if len(ls) > 0 && ls[len(ls)-1].Name >= l.Name {
			panic("labels are out of order")
		}
		ls = append(ls, series.Label{Name: l.Name, Value: l.Value})
	}
	return ls.String()
}

// append files a series under the sender's tenant, as a storage that reads it from a token does.
func (s *storage) append(request *prompb.WriteRequest, from upstream.Sender) bool {
	changed := map[string][]stored{}
	for _, ts := range request.Timeseries {
		name := from.Tenant + nameOf(ts)
		var samples []stored
		for _, sample := range ts.Samples {
			samples = append(samples, stored{at: sample.Timestamp, value: sample.Value})
		}
		for _, h := range ts.Histograms {
			samples = append(samples, stored{h.Timestamp, h.Sum, h.ToFloatHistogram()})
		}
		all, known := changed[name]
		if !known {
			all = s.series[name]
		}
		for _, sample := range samples {
			switch n := len(all); {
			case sample.histogram != nil && sample.histogram.Validate() != nil:
				return false
			case n == 0 || sample.at > all[n-1].at:
				all = append(all, sample)
			case sample.at < all[n-1].at || math.Float64bits(sample.value) != math.Float64bits(all[n-1].value):
				return false
			}
		}
		changed[name] = all
	}
	for name, all := range changed {
		s.series[name] = all
	}
	for _, ts := range request.Timeseries {
		s.exemplars = append(s.exemplars, ts.Exemplars...)
	}
	return true
}

// entry is what a sender writes of one series.
type entry struct {
	labels     series.Labels
	samples    []series.Sample
	histograms []series.Histogram
	exemplars  []series.Exemplar
	delta      bool
	// start is that of a delta.
	start int64
}

// rig stands in for the guard, with one rule that drops the label user.
type rig struct {
	*merge.Aggregator
	t       testing.TB
	queue   *sendqueue.Queue
	storage *storage
	types   *metrictype.Table
	memory  *memory.Budget
	clock   *window.Clock
	now     time.Time
	rules   *policy.Rules
	from    upstream.Sender
	// shared is what the sources say.
	shared  bool
	journal [][]byte
	// incomplete sums that of every Output.
	incomplete int
}

func newRig(t testing.TB) *rig { return newRigWithin(t, 1<<30) }

// newRigWithin returns a rig that has run before, and so holds no first samples.
func newRigWithin(t testing.TB, bytes int64) *rig {
	r := &rig{t: t, storage: &storage{series: map[string][]stored{}}, memory: memory.NewBudget(bytes), now: epoch, clock: window.NewClock(testWindow)}
	r.types = metrictype.NewTable(memory.NewBudget(1 << 30).NewAccount(memory.Cache))
	r.restart()
	r.restart(r.save(false)...)
	return r
}

// restart replaces the aggregator and its queue with ones that have loaded these records.
func (r *rig) restart(records ...[]byte) {
	if r.Aggregator != nil {
		r.close()
	}
	now := func() time.Time { return r.now }
	r.Aggregator = merge.New(merge.Options{Hasher: hasher, Window: testWindow, Clock: r.clock, Now: now, Memory: r.memory, Types: r.types})
	r.queue = sendqueue.New(sendqueue.Options{
		Storage: r.storage, Memory: r.memory, Window: testWindow, Log: throttle.NewLog(slog.New(slog.DiscardHandler)), Now: now,
	})
	r.setRules("")
	if err := r.Load(records); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) close() {
	r.Close()
	r.queue.Close()
}

func (r *rig) setRules(text string) {
	var files []policy.File
	if text != "" {
		files = append(files, policy.File{Name: "rules.yaml", Content: []byte(text)})
	}
	var err error
	if r.rules, err = policy.Parse(files...); err != nil {
		r.t.Fatal(err)
	}
	r.SetRules(r.rules, []string{rule})
}

func (r *rig) save(clean bool) (records [][]byte) {
	keep := func(record []byte) { records = append(records, slices.Clone(record)) }
	if r.SaveOutputs(keep); clean {
		r.SaveTotals(keep)
	}
	return records
}

func (r *rig) collect() {
	r.storage.mu.Lock()
	defer r.storage.mu.Unlock()
	out := r.Collect()
	for _, data := range out.Journal {
		r.journal = append(r.journal, slices.Clone(data))
	}
	r.incomplete += out.Incomplete
	r.queue.Add(out)
}

func (r *rig) flush() {
	r.Flush()
	r.collect()
	r.queue.Flush(context.Background())
}

func (r *rig) drain() {
	r.Drain()
	r.flush()
}

// wait lets time pass as the guard does: a flush every second, and a tick when it is due.
func (r *rig) wait(d time.Duration) {
	for ; d > 0; d -= time.Second {
		r.now = r.now.Add(min(d, time.Second))
		before := r.clock.Tick()
		if r.clock.MoveTo(float64(r.now.Sub(epoch)) / float64(tick)); r.clock.Tick() > before {
			r.Advance()
		}
		r.flush()
	}
}

// watch tells the aggregator of a series that is no source.
func (r *rig) watch(selector string, isKnown bool) {
	request, entries := requestOf(r.t, []entry{r.at(1, "%s", selector)}), []int{0}
	if isKnown {
		r.Watch(new(request.Batch()), nil, entries)
	} else {
		r.Watch(new(request.Batch()), entries, nil)
	}
}

func labelsOf(selector string) series.Labels {
	ls, err := policy.ParseSeries(selector)
	if err != nil {
		panic(err)
	}
	return ls
}

// at makes an entry with one sample, taken now.
func (r *rig) at(v float64, selector string, args ...any) entry {
	return entry{labels: labelsOf(fmt.Sprintf(selector, args...)), samples: []series.Sample{{Timestamp: r.now.UnixMilli(), Value: v}}}
}

func requestOf(t testing.TB, entries []entry) *remotewrite.Request {
	var b remotewrite.Builder
	for _, e := range entries {
		b.Add(e.labels, e.samples, e.histograms, e.exemplars)
	}
	request, err := decoder.Decode(b.Encode(remotewrite.V2).Snappy, remotewrite.Format{Version: remotewrite.V2})
	if err != nil {
		t.Fatal(err)
	}
	return request
}

// write is a request on its way.
type write struct {
	merge.Batch
	request *remotewrite.Request
	from    upstream.Sender
}

type withStarts struct {
	series.Reader
	entries []entry
}

func (r withStarts) StartTimestamp(i int) int64 { return r.entries[i].start }

func (r *rig) batchOf(entries ...entry) *write {
	w := &write{request: requestOf(r.t, entries), from: r.from}
	w.Batch = merge.Batch{Batch: w.request.Batch(), Credentials: r.from.Credentials}
	w.Reader = withStarts{w.Reader, entries}
	for i, e := range entries {
		source := merge.Source{Entry: i, Class: &merge.Class{Metric: e.labels.Metric(), Shared: r.shared}}
		if e.labels.Get("user") != "" {
			source.Edit, source.EditID, source.Rule = noUser, hasher.EditID(noUser), rule
		}
		w.Entries[i].Delta, w.Sources = e.delta, append(w.Sources, source)
	}
	return w
}

// admit routes a write, and returns an error if it is turned away.
func (r *rig) admit(w *write) error {
	if r.Route(&w.Batch); w.Merges {
		r.queue.NoteSender(w.from)
	}
	if w.Released > r.queue.Released() {
		r.collect()
	}
	err := r.queue.Wait(context.Background(), w.Credentials, w.Merges)
	if err != nil {
		r.Abort(&w.Batch)
	}
	return err
}

// route returns nil for a request that is turned away.
func (r *rig) route(entries ...entry) *write {
	w := r.batchOf(entries...)
	if r.admit(w) != nil {
		return nil
	}
	return w
}

// forward finishes a request, and reports whether its sender is done with it.
func (r *rig) forward(w *write) bool {
	if w == nil {
		return false
	}
	defer w.request.Release()
	var all []int
	for _, source := range w.Sources {
		if all = append(all, source.Entry); source.Route != merge.Pass {
			w.request.Drop(source.Entry)
		} else if source.Edit != nil {
			w.request.Edit(source.Entry, source.Edit)
		}
	}
	r.Watch(&w.Batch.Batch, all, nil)
	if !w.request.IsEmpty() {
		if answer := r.storage.Send(context.Background(), w.request, w.from); answer.Retryable() || answer.Unauthorized() {
			r.Abort(&w.Batch)
			return false
		}
	}
	r.Commit(&w.Batch)
	return true
}

// write sends one request, and returns the routes.
func (r *rig) write(entries ...entry) (routes []merge.Route) {
	r.t.Helper()
	b := r.route(entries...)
	if !r.forward(b) {
		r.t.Fatal("a write failed")
	}
	for _, source := range b.Sources {
		routes = append(routes, source.Route)
	}
	return routes
}

// scrapes writes what each returns, n times, a scrape interval apart.
func (r *rig) scrapes(n int, each func(i float64) []entry) {
	r.t.Helper()
	for i := range n {
		r.write(each(float64(i))...)
		r.wait(scrape)
	}
}

// counters makes a scrape of hits_total, with a source for each value.
func (r *rig) counters(values ...float64) (entries []entry) {
	for user, v := range values {
		entries = append(entries, r.at(v, `hits_total{user="%d"}`, user))
	}
	return entries
}

// values returns a stored series without its stale markers.
func (r *rig) values(name string) (values []float64) {
	for _, s := range r.storage.series[name] {
		if !s.isStale() {
			values = append(values, s.value)
		}
	}
	return values
}

func (r *rig) last(name string) stored {
	r.t.Helper()
	samples := r.storage.series[name]
	if len(samples) == 0 {
		r.t.Fatalf("the storage has no %s", name)
	}
	return samples[len(samples)-1]
}

// rises returns the steps of a counter as PromQL sees them: after a fall, the whole value.
func rises(values []float64) (steps []float64) {
	for i := 1; i < len(values); i++ {
		if step := values[i] - values[i-1]; step >= 0 {
			steps = append(steps, step)
		} else {
			steps = append(steps, values[i])
		}
	}
	return steps
}

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}

func (r *rig) wantValues(name string, want ...float64) {
	r.t.Helper()
	if got := r.values(name); !slices.Equal(got, want) {
		r.t.Errorf("%s is %v, want %v", name, got, want)
	}
	r.wantNoConflict()
}

// wantRises checks a counter's increase, and that no step is larger than steepest.
func (r *rig) wantRises(name string, least, most, steepest float64) {
	r.t.Helper()
	steps := rises(r.values(name))
	if total := sum(steps); total < least || total > most || slices.Max(append(steps, 0)) > steepest {
		r.t.Errorf("%s rose by %v, want %v to %v in steps of at most %v: %v", name, total, least, most, steepest, r.values(name))
	}
	r.wantNoConflict()
}

func (r *rig) wantNoConflict() {
	r.t.Helper()
	if r.storage.conflicts > 0 {
		r.t.Errorf("the storage refused %d requests", r.storage.conflicts)
	}
}

func (r *rig) wantRoutes(got []merge.Route, want ...merge.Route) {
	r.t.Helper()
	if !slices.Equal(got, want) {
		r.t.Errorf("routes are %v, want %v", got, want)
	}
}
