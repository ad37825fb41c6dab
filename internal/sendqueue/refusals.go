package sendqueue

import (
	"cmp"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/cardguard/cardguard/internal/merge"
)

// lastAnswer is how the storage answered the last request that had a series.
type lastAnswer uint8

const (
	accepted lastAnswer = iota
	// suspected series were in a request that was refused, and refused ones were alone in one.
	suspected
	refused
)

const (
	// maxSpareRequests finds eight or more bad series in full batches, and one more is earned each second.
	maxSpareRequests = 112
	// requestsToTwoSeries are saved up before a search among suspected series, so that it gets somewhere.
	requestsToTwoSeries = 24
	// A series that has not been refused for this long is forgotten.
	refusalLifetime  = 10 * time.Minute
	maxRefusedSeries = 1 << 18
)

// refusals remembers the series that a storage refuses, since Prometheus refuses a whole request for
// one of them. They then go in requests of their own. It looks for them only with spare
// requests, so that a storage which refuses much is not flooded. It is safe for concurrent use.
type refusals struct {
	mu       sync.Mutex
	now      time.Time
	spare    float64
	byFamily map[uint32]lastRefusal
	// tooLarge is the size of the smallest batch that the storage has found too large, or 0.
	tooLarge int
}

type lastRefusal struct {
	lastAnswer lastAnswer
	at         int64 // in Unix seconds
}

func newRefusals(now time.Time) *refusals { return &refusals{now: now, spare: maxSpareRequests} }

// noteTooLarge reports whether a batch was too large by its number of samples. In a small one a single series is to blame.
func (r *refusals) noteTooLarge(samples int) bool {
	const least = 64
	r.mu.Lock()
	defer r.mu.Unlock()
	if samples >= least {
		r.tooLarge = min(cmp.Or(r.tooLarge, samples), samples)
	}
	return samples >= least
}

// tooManySamples is below the size that was too large, since batches differ a little.
func (r *refusals) tooManySamples() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return cmp.Or(r.tooLarge*7/8, math.MaxInt)
}

func (r *refusals) refill(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now.Truncate(time.Minute) != r.now.Truncate(time.Minute) {
		oldest := now.Add(-refusalLifetime).Unix()
		maps.DeleteFunc(r.byFamily, func(_ uint32, last lastRefusal) bool { return last.at < oldest })
	}
	r.spare, r.now = min(r.spare+now.Sub(r.now).Abs().Seconds(), maxSpareRequests), now
}

// maySearch saves the spare requests up until they are enough to find a bad series. It asks
// for most where the series are known to be refused, since that search gains least.
func (r *refusals) maySearch(in lastAnswer) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.spare >= [...]float64{accepted: 1, suspected: requestsToTwoSeries, refused: maxSpareRequests}[in]
}

// spend uses up a spare request, if there is one.
func (r *refusals) spend() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.spare < 1 {
		return false
	}
	r.spare--
	return true
}

// classify cuts samples wherever the replica or the lastAnswer changes.
func (r *refusals) classify(samples []merge.Sample) (runs []run) {
	r.mu.Lock()
	defer r.mu.Unlock()
	first := 0
	for i, sample := range samples {
		key := shardKey{replica: sample.Series.Replica, lastAnswer: r.byFamily[sample.Series.Family()].lastAnswer}
		if i == 0 || key != runs[len(runs)-1].key {
			first, runs = i, append(runs, run{key: key})
		}
		runs[len(runs)-1].samples = samples[first : i+1]
	}
	return runs
}

func (r *refusals) suspect(batch []merge.Sample, surely bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byFamily == nil {
		r.byFamily = map[uint32]lastRefusal{}
	}
	verdict := suspected
	if surely {
		verdict = refused
	}
	for _, sample := range batch {
		if was, known := r.byFamily[sample.Series.Family()]; known || len(r.byFamily) < maxRefusedSeries {
			r.byFamily[sample.Series.Family()] = lastRefusal{max(was.lastAnswer, verdict), r.now.Unix()}
		}
	}
}

func (r *refusals) clear(batch []merge.Sample) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := 0; i < len(batch) && len(r.byFamily) > 0; i++ {
		delete(r.byFamily, batch[i].Series.Family())
	}
}
