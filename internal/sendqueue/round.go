package sendqueue

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"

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

// round sends the oldest samples of one sender. It deals them to shards by series, so the
// shards can go in parallel. The next round begins when all have ended, which keeps each series in order.
type round struct {
	storage upstream.Storage
	from    upstream.Sender
	search  *search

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
	replica  uint64
	standing standing
}

// deal cuts samples into shards of about one batch each.
func deal(samples []merge.Sample, search *search) (all []*shard) {
	keys := make([]shardKey, len(samples))
	search.classify(samples, keys)
	sizes := map[shardKey]int{}
	for _, key := range keys {
		sizes[key]++
	}
	dealt := map[shardKey][][]merge.Sample{}
	for key, size := range sizes {
		dealt[key] = make([][]merge.Sample, (size+batchSamples-1)/batchSamples)
	}
	var shards [][]merge.Sample
	for i, s := range samples {
		if i == 0 || keys[i] != keys[i-1] {
			shards = dealt[keys[i]]
		}
		n := s.Series.ID % uint64(len(shards))
		if shards[n] == nil {
			shards[n] = make([]merge.Sample, 0, min(sizes[keys[i]], batchSamples*9/8))
		}
		shards[n] = append(shards[n], s)
	}
	for key, shards := range dealt {
		for _, samples := range shards {
			// One series' backlog can make a shard longer than a batch.
			all = append(all, &shard{standing: key.standing, batches: slices.Collect(slices.Chunk(samples, batchSamples*9/8))})
		}
	}
	slices.SortFunc(all, func(a, b *shard) int { return cmp.Compare(a.standing, b.standing) })
	return all
}

func (r *round) send(ctx context.Context, shards []*shard) {
	var sending errgroup.Group
	sending.SetLimit(maxShards)
	for _, s := range shards {
		sending.Go(func() error {
			a := attempt{round: r, ctx: ctx, standing: s.standing}
			for i, batch := range s.batches {
				a.send(batch, s.isRetry && i == 0)
			}
			if r.mu.Lock(); len(a.unsent) > 0 {
				r.failed = append(r.failed, &shard{standing: s.standing, batches: a.unsent, isRetry: true})
			}
			r.mu.Unlock()
			return nil
		})
	}
	_ = sending.Wait()
}

// shard is batches that go one after the other.
type shard struct {
	standing standing
	batches  [][]merge.Sample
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
	ctx      context.Context
	standing standing
	unsent   [][]merge.Sample
}

func (s *attempt) send(batch []merge.Sample, isRetry bool) {
	answer, refused := s.post(batch)
	if refused && isRetry {
		// Prometheus refuses a batch that it has stored, if a series has two samples in it.
		if newest := newestOfEach(batch); len(newest) < len(batch) {
			answer, refused = s.post(newest)
		}
	}
	switch {
	case !refused:
	case isAboutSeries(answer) && s.search.mayBegin(s.standing):
		slices.SortStableFunc(batch, func(a, b merge.Sample) int { return cmp.Compare(a.Series.ID, b.Series.ID) })
		s.split(batch, answer)
	default:
		s.giveUp(batch, answer, true)
	}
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

// isAboutSeries reports whether some of a refused request might be taken by itself. Mimir, and a
// receiver of 2.0 that says so, has kept the good samples already.
func isAboutSeries(answer remotewrite.Answer) bool {
	statuses := []int{http.StatusBadRequest, http.StatusConflict, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity}
	keptTheRest := answer.Status == http.StatusBadRequest && bytes.Contains(answer.Body, []byte("err-mimir-")) || answer.Written != remotewrite.Counts{}
	return slices.Contains(statuses, answer.Status) && !keptTheRest
}

// split looks for the bad samples of a batch that is known to have some, while there are spare requests.
func (s *attempt) split(batch []merge.Sample, refusal remotewrite.Answer) {
	if len(batch) == 1 || s.unsent == nil && !s.search.take() {
		s.giveUp(batch, refusal, true)
		return
	}
	left, right := batch[:len(batch)/2], batch[len(batch)/2:]
	if answer, refused := s.post(left); refused {
		s.split(left, answer)
		if s.unsent == nil && !s.search.take() {
			s.giveUp(right, refusal, false)
		} else if answer, refused = s.post(right); refused {
			s.split(right, answer)
		}
	} else if len(right) > 1 && s.unsent == nil {
		s.split(right, refusal)
	} else if answer, refused = s.post(right); refused {
		s.giveUp(right, answer, true)
	}
}

// giveUp drops a batch, which with isBad is known to have a bad sample.
func (s *attempt) giveUp(batch []merge.Sample, refusal remotewrite.Answer, isBad bool) {
	if isAboutSeries(refusal) {
		s.search.suspect(batch, isBad && len(batch) == 1)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refused, s.refusal = s.refused+max(len(batch)-refusal.Written.Samples-refusal.Written.Histograms, 0), refusal
}

var builders = sync.Pool{New: func() any { return new(remotewrite.Builder) }}

// post makes one request. If that may succeed later, its samples are kept.
func (s *attempt) post(batch []merge.Sample) (answer remotewrite.Answer, refused bool) {
	if s.unsent == nil {
		b := builders.Get().(*remotewrite.Builder)
		build(b, batch)
		answer = s.storage.Send(s.ctx, b, s.from)
		b.Reset()
		builders.Put(b)
	}
	if s.unsent != nil || answer.Retryable() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.unsent = append(s.unsent, batch); answer.RetryIn >= s.failure.RetryIn {
			s.failure = answer
		}
		return answer, false
	}
	if answer.OK() {
		s.search.clear(batch)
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
