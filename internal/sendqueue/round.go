package sendqueue

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

const (
	// batchSamples is Prometheus's max_samples_per_send.
	batchSamples = 2000
	maxShards    = 32
	roundSamples = maxShards * batchSamples
)

// round sends the oldest samples of one sender. It divides them into shards by series, so the
// shards can go in parallel. The next round begins when all have ended, which keeps each series in order.
type round struct {
	storage  upstream.Storage
	from     upstream.Sender
	refusals *refusals
	now      func() time.Time
	began    time.Time
	splits   atomic.Int32

	mu sync.Mutex
	// failed holds the shards that have batches left, because of failure.
	failed  []*shard
	failure remotewrite.Answer
	// refused counts the samples that are given up, and refusal is an answer to some.
	refused int
	refusal remotewrite.Answer
}

// shardKey keeps apart what must not share a request: a storage judges one by its first
// series' replica, and may refuse all of it for one series.
type shardKey struct {
	replica    uint64
	lastAnswer lastAnswer
}

// run is samples in a row that have one key.
type run struct {
	key     shardKey
	samples []merge.Sample
}

func shardOf(s merge.Sample, shards int) int {
	return int(uint64(s.Series.Family()) * uint64(shards) >> 32)
}

// shardsOf cuts samples into shards of about one batch each, which lie in the buffer.
func shardsOf(samples []merge.Sample, refusals *refusals) (all []*shard, buffer []merge.Sample) {
	// places says for each shard first how many samples it has, and then where its next one goes.
	runs, sizes, places := refusals.classify(samples), map[shardKey]int{}, map[shardKey][]int{}
	for _, run := range runs {
		sizes[run.key] += len(run.samples)
	}
	for key, size := range sizes {
		places[key] = make([]int, (size+batchSamples-1)/batchSamples)
	}
	for _, run := range runs {
		counts := places[run.key]
		for _, s := range run.samples {
			counts[shardOf(s, len(counts))]++
		}
	}
	buffer = merge.Grow(nil, len(samples))
	for key, counts := range places {
		for n, count := range counts {
			counts[n], buffer = len(buffer), buffer[:len(buffer)+count]
			// One series' backlog can make a shard longer than a batch.
			all = append(all, &shard{lastAnswer: key.lastAnswer, batches: slices.Collect(slices.Chunk(buffer[counts[n]:], batchSamples*9/8))})
		}
	}
	for _, run := range runs {
		next := places[run.key]
		for _, s := range run.samples {
			n := shardOf(s, len(next))
			buffer[next[n]] = s
			next[n]++
		}
	}
	slices.SortFunc(all, func(a, b *shard) int { return cmp.Compare(a.lastAnswer, b.lastAnswer) })
	return all, buffer
}

func (r *round) send(ctx context.Context, shards []*shard) {
	var sending errgroup.Group
	sending.SetLimit(maxShards)
	for _, s := range shards {
		sending.Go(func() error {
			a := attempt{round: r, ctx: ctx, lastAnswer: s.lastAnswer}
			for i, batch := range s.batches {
				a.send(batch, s.isRetry && i == 0)
			}
			r.mu.Lock()
			defer r.mu.Unlock()
			if len(a.unsent) > 0 {
				r.failed = append(r.failed, &shard{lastAnswer: s.lastAnswer, batches: a.unsent, isRetry: true})
			}
			return nil
		})
	}
	_ = sending.Wait()
}

// shard is batches that go one after the other.
type shard struct {
	lastAnswer lastAnswer
	batches    [][]merge.Sample
	// isRetry is true if the storage may have the first, though it has not said so.
	isRetry bool
}

func samplesOf(shards []*shard) (all []merge.Sample) {
	for _, s := range shards {
		all = append(all, slices.Concat(s.batches...)...)
	}
	return all
}

// attempt sends a shard. After a failure it sends nothing more, and keeps the rest.
type attempt struct {
	*round
	ctx        context.Context
	lastAnswer lastAnswer
	unsent     [][]merge.Sample
	// earned is the requests that it may make before it needs spare ones.
	earned int
}

func (a *attempt) send(batch []merge.Sample, isRetry bool) {
	if len(batch) >= a.refusals.tooManySamples() && a.sendHalves(batch, isRetry) {
		return
	}
	answer, refused := a.post(batch)
	if answer.Status == http.StatusRequestEntityTooLarge && a.refusals.noteTooLarge(len(batch)) && a.sendHalves(batch, isRetry) {
		return
	}
	if refused && isRetry {
		// Prometheus refuses a batch that it has stored, if a series has two samples in it.
		if newest := newestOfEach(batch); len(newest) < len(batch) {
			answer, refused = a.post(newest)
		}
	}
	if refused && a.lastAnswer == accepted && hasKeptNothing(answer) {
		a.earned += requestsToOneSeries
	}
	switch {
	case !refused:
	case isAboutSeries(answer) && (a.earned > 0 || a.refusals.maySearch(a.lastAnswer)):
		slices.SortStableFunc(batch, func(x, y merge.Sample) int { return cmp.Compare(x.Series.Family(), y.Series.Family()) })
		a.search(batch, answer)
	default:
		a.giveUp(batch, answer, true)
	}
}

// sendHalves reports false for a batch that can't be cut.
func (a *attempt) sendHalves(batch []merge.Sample, isRetry bool) bool {
	left, right := halve(batch)
	if left != nil {
		a.send(left, isRetry)
		a.send(right, isRetry)
	}
	return left != nil
}

func newestOfEach(batch []merge.Sample) (newest []merge.Sample) {
	seen := map[uint64]bool{}
	for _, s := range slices.Backward(batch) {
		if !seen[s.Series.ID] {
			seen[s.Series.ID], newest = true, append(newest, s)
		}
	}
	return newest
}

func halve(batch []merge.Sample) (left, right []merge.Sample) { return cutNear(batch, len(batch)/2) }

// cutNear never cuts between the parts of a histogram's scrape. left is nil if the batch has only those.
func cutNear(batch []merge.Sample, place int) (left, right []merge.Sample) {
	for distance := range max(place, len(batch)-place) + 1 {
		for _, at := range [...]int{place - distance, place + distance} {
			if at > 0 && at < len(batch) && !isOneScrape(batch[at-1:at+1]) {
				return batch[:at], batch[at:]
			}
		}
	}
	return nil, batch
}

func isOneScrape(batch []merge.Sample) bool {
	return !slices.ContainsFunc(batch, func(s merge.Sample) bool {
		return s.Series.Family() != batch[0].Series.Family() || s.Timestamp != batch[0].Timestamp
	})
}

// giveUp drops a batch, which with isBad is known to have a bad sample.
func (a *attempt) giveUp(batch []merge.Sample, refusal remotewrite.Answer, isBad bool) {
	if isAboutSeries(refusal) {
		a.refusals.suspect(batch, isBad && isOneScrape(batch))
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.refused, a.refusal = a.refused+max(len(batch)-refusal.Written.Samples-refusal.Written.Histograms, 0), refusal
}

var builders = sync.Pool{New: func() any { return new(remotewrite.Builder) }}

// post makes one request. If that may succeed later, its samples are kept.
func (a *attempt) post(batch []merge.Sample) (answer remotewrite.Answer, refused bool) {
	if a.unsent == nil {
		b := builders.Get().(*remotewrite.Builder)
		build(b, batch)
		answer = a.storage.Send(a.ctx, b, a.from)
		b.Reset()
		builders.Put(b)
	}
	if a.unsent != nil || answer.Retryable() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.unsent = append(a.unsent, batch)
		if answer.RetryIn >= a.failure.RetryIn {
			a.failure = answer
		}
		return answer, false
	}
	if answer.OK() {
		a.refusals.clear(batch)
	}
	return answer, !answer.OK()
}

func build(b *remotewrite.Builder, batch []merge.Sample) {
	var (
		labels series.Labels
		point  [1]series.Sample
	)
	for _, s := range batch {
		labels, point[0] = s.Series.AppendLabels(labels[:0]), series.Sample{Timestamp: s.Timestamp, Value: s.Value}
		switch {
		case s.Extra == nil:
			b.Add(labels, point[:], nil, nil)
		case s.Extra.Histogram == nil:
			b.Add(labels, point[:], nil, s.Extra.Exemplars)
		default:
			b.Add(labels, nil, []series.Histogram{{Timestamp: s.Timestamp, Value: s.Extra.Histogram}}, s.Extra.Exemplars)
		}
	}
}
