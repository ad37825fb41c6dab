package merge_test

import (
	"flag"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/series"
)

var seeds = flag.Uint64("seeds", 12, "how many seeds the simulation runs")

// counts is how many observations of 1, 8 and 64 a source has had.
type counts [3]float64

func (c counts) total() float64 { return c[0] + c[1] + c[2] }
func (c counts) sum() float64   { return c[0] + 8*c[1] + 64*c[2] }

// parts returns what the classic histogram exposes, in the order of partNames.
func (c counts) parts() []float64 { return []float64{c[0], c[0] + c[1], c.total(), c.total(), c.sum()} }

var partNames = []string{`work_bucket{le="1"}`, `work_bucket{le="8"}`, `work_bucket{le="+Inf"}`, `work_count`, `work_sum`}

// native puts 1, 8 and 64 into their buckets at a schema from 0 up.
func (c counts) native(schema int32) *histogram.FloatHistogram {
	gap := int32(3)<<schema - 1
	return &histogram.FloatHistogram{
		Schema: schema, Count: c.total(), Sum: c.sum(), PositiveBuckets: c[:],
		PositiveSpans: []histogram.Span{{Length: 1}, {Offset: gap, Length: 1}, {Offset: gap, Length: 1}},
	}
}

// simulated is one user, who has a counter, a gauge and both kinds of histogram.
type simulated struct {
	user                  string
	offset                time.Duration
	born                  int // scrape
	isNew, stays, present bool
	counts                counts
	// scraped is what the model knows: every value that was sent.
	scraped []counts
}

// rise is the model: what a source has counted, given how a reset shows.
func (s *simulated) rise(countFirst bool, fell func(before, after counts) bool) (total counts) {
	for i, now := range s.scraped {
		var before counts
		if i > 0 && !fell(s.scraped[i-1], now) {
			before = s.scraped[i-1]
		}
		for k := range total {
			if i > 0 || countFirst {
				total[k] += now[k] - before[k]
			}
		}
	}
	return total
}

// shard sends its queue in order, one request at a time, and repeats what fails.
type shard struct {
	queue    []entry
	length   int // of the request that is being sent
	inFlight *write
	pausedTo time.Time
}

type simulation struct {
	*rig
	random   *rand.Rand
	interval time.Duration
	sources  []*simulated
	shards   [4]shard
	// passed names the user whose own values each output had at first, and lastPass is the newest of those.
	passed   map[string]string
	lastPass int64
	faulty   bool
}

func TestTotalsAreExactThroughShardsAndRetries(t *testing.T) {
	for seed := range *seeds {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			s := newSimulation(t, seed)
			s.run()
			s.checkTotals()
			s.checkParts()
			s.checkCadence()
		})
	}
}

const (
	simulatedTime = 2 * testWindow
	classic       = "the parts of work"
)

func newSimulation(t *testing.T, seed uint64) *simulation {
	s := &simulation{rig: newRig(t), random: rand.New(rand.NewPCG(seed, 0)), passed: map[string]string{}, faulty: true}
	s.interval = testWindow / time.Duration([]int{10, 20, 40, 80}[seed%4])
	for user := range 4 + s.random.IntN(20) {
		source := &simulated{user: strconv.Itoa(user), stays: user < 3, offset: time.Duration(s.random.Int64N(int64(s.interval))).Truncate(time.Second)}
		if source.isNew = !source.stays && s.random.IntN(3) > 0; source.isNew {
			source.born = int((testWindow/2 + time.Duration(s.random.Int64N(int64(testWindow)))) / s.interval)
		} else {
			source.counts = counts{float64(s.random.IntN(1e6)), float64(s.random.IntN(1e6)), float64(s.random.IntN(1e6))}
		}
		s.sources = append(s.sources, source)
	}
	s.storage.fault = func(upstream.Sender, *prompb.WriteRequest) (int, bool) {
		if s.faulty && s.random.IntN(8) == 0 {
			return http.StatusServiceUnavailable, s.random.IntN(2) == 0
		}
		return 0, true
	}
	return s
}

func (s *simulation) run() {
	const step = time.Second
	for elapsed := time.Duration(0); elapsed < simulatedTime+testWindow/2; elapsed += step {
		s.faulty = elapsed < simulatedTime
		for _, source := range s.sources {
			if since := elapsed - source.offset; s.faulty && since >= 0 && since%s.interval == 0 {
				s.scrape(source, int(since/s.interval))
			}
		}
		for i := range s.shards {
			s.send(&s.shards[i])
		}
		s.wait(step)
	}
}

func (s *simulation) scrape(source *simulated, n int) {
	if n < source.born {
		return
	}
	settled := time.Duration(n)*s.interval > testWindow/2
	absent := settled && !source.stays && n > source.born && s.random.IntN(10) == 0
	if settled && s.random.IntN(15) == 0 {
		source.counts = counts{}
	}
	for k := range source.counts {
		source.counts[k] += float64(s.random.IntN(4))
	}
	if absent && (!source.present || s.random.IntN(2) == 0) {
		return
	}
	if source.present = !absent; source.present {
		source.scraped = append(source.scraped, source.counts)
	}

	at := s.now.UnixMilli() + s.random.Int64N(20)
	enqueue := func(name string, v float64, h *histogram.FloatHistogram) {
		e := entry{labels: (&series.Edit{Set: series.FromStrings("user", source.user)}).Apply(nil, labelsOf(name))}
		if absent {
			v, h = stale, nil
		}
		if e.samples = []series.Sample{{Timestamp: at, Value: v}}; h != nil {
			e.samples, e.histograms = nil, []series.Histogram{{Timestamp: at, Value: h}}
		}
		to := &s.shards[hasher.ID(e.labels).Mixed()%uint64(len(s.shards))]
		to.queue = append(to.queue, e)
	}
	enqueue("hits_total", source.counts.total(), nil)
	enqueue("sessions", 1, nil)
	enqueue("work", 0, source.counts.native(int32(len(source.user)+int(source.user[0]))%3))
	for i, v := range source.counts.parts() {
		enqueue(partNames[i], v, nil)
	}
}

func (s *simulation) send(sh *shard) {
	switch {
	case s.now.Before(sh.pausedTo):
	case sh.inFlight != nil:
		// Now and then the answer is lost, and the sender repeats a request that was committed.
		if s.forward(sh.inFlight) && s.random.IntN(10) > 0 {
			sh.queue, sh.length = sh.queue[sh.length:], 0
		}
		sh.inFlight = nil
	case len(sh.queue) > 0:
		if sh.length == 0 {
			sh.length = max(1+s.random.IntN(len(sh.queue)), len(sh.queue)-8)
		}
		b := s.batchOf(sh.queue[:sh.length]...)
		if s.admit(b) == nil {
			sh.inFlight = b
		}
		for i, source := range b.Sources {
			if e := sh.queue[i]; source.Route == merge.Pass {
				output := e.labels.Metric()
				if series.PartOf(e.labels).Kind != series.NotAPart {
					output = classic
				}
				s.passed[output] = e.labels.Get("user")
				s.lastPass = max(s.lastPass, b.Timestamp(i))
			}
		}
		if s.random.IntN(25) == 0 && len(sh.queue) < 100 {
			sh.pausedTo = s.now.Add(time.Duration(s.random.Int64N(int64(testWindow / 20))))
		}
	}
}

// want adds up the model. The series starts from the values of the source that passed first.
func (s *simulation) want(output string, fell func(before, after counts) bool) (total counts) {
	for _, source := range s.sources {
		for k, v := range source.rise(source.isNew || s.passed[output] == source.user, fell) {
			total[k] += v
		}
	}
	return total
}

func (s *simulation) final(name string) stored {
	samples := s.storage.series[name]
	if len(samples) < 2 || !samples[len(samples)-1].isStale() {
		s.t.Fatalf("%s doesn't end with a stale marker", name)
	}
	return samples[len(samples)-2]
}

func (s *simulation) checkTotals() {
	want := s.want("hits_total", func(before, after counts) bool { return after.total() < before.total() })
	if got := s.final("hits_total").value; got != want.total() {
		s.t.Errorf("hits_total ends at %v, want %v", got, want.total())
	}
	bucketFell := func(before, after counts) bool {
		return after[0] < before[0] || after[0]+after[1] < before[0]+before[1] || after.total() < before.total()
	}
	parts := s.want(classic, bucketFell).parts()
	parts[4] = s.want(classic, func(before, after counts) bool { return bucketFell(before, after) || after.sum() < before.sum() }).sum()
	for i, name := range partNames {
		if got := s.final(name).value; got != parts[i] {
			s.t.Errorf("%s ends at %v, want %v", name, got, parts[i])
		}
	}
	want = s.want("work", func(before, after counts) bool {
		return after[0] < before[0] || after[1] < before[1] || after[2] < before[2]
	})
	got := s.final("work").histogram
	if reduced, err := got.CopyToSchema(0); err != nil || !reduced.Compact(0).Equals(want.native(0).Compact(0)) {
		s.t.Errorf("work ends at %v, want %v", got, want.native(0))
	}
	for _, name := range append([]string{"hits_total"}, partNames...) {
		if values := s.values(name); !slices.IsSorted(values) {
			s.t.Errorf("%s falls: %v", name, values)
		}
	}
	if status := s.queue.Status(); status.Pending > 0 || status.Refused > 0 {
		s.t.Errorf("%d merged samples are pending, and %d were refused", status.Pending, status.Refused)
	}
}

// checkParts looks at every merged timestamp of the classic histogram.
func (s *simulation) checkParts() {
	byTime := map[int64][]float64{}
	for _, name := range partNames {
		for _, sample := range s.storage.series[name] {
			if sample.at > s.lastPass && !sample.isStale() {
				byTime[sample.at] = append(byTime[sample.at], sample.value)
			}
		}
	}
	for at, p := range byTime {
		if len(p) < len(partNames) {
			s.t.Errorf("at %v a part is missing: %v", time.UnixMilli(at).Sub(epoch), p)
		} else if c := (counts{p[0], p[1] - p[0], p[2] - p[1]}); p[2] != p[3] || slices.Min(c[:]) < 0 {
			s.t.Errorf("at %v the parts disagree: %v", time.UnixMilli(at).Sub(epoch), p)
		}
	}
}

func (s *simulation) checkCadence() {
	scrapes := int(simulatedTime / s.interval)
	for _, name := range []string{"hits_total", "sessions", "work", "work_count"} {
		if n := len(s.values(name)); n < scrapes*3/4 || n > scrapes*4/3 {
			s.t.Errorf("%s has %d samples for %d scrapes", name, n, scrapes)
		}
	}
	for _, sample := range s.storage.series["sessions"] {
		settled := sample.at > epoch.Add(testWindow/4).UnixMilli() && !sample.isStale()
		if settled && (sample.value < 3 || sample.value > float64(len(s.sources))) {
			s.t.Errorf("at %v sessions is %v, with %d sources of 1", time.UnixMilli(sample.at).Sub(epoch), sample.value, len(s.sources))
		}
	}
}
