package sendqueue

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/internal/upstream"
)

const (
	minBackoff, maxBackoff = 100 * time.Millisecond, 5 * time.Second
	maxRetryAfter          = 10 * time.Minute
	// maxWait is well below the 30 seconds after which Prometheus gives a request up.
	maxWait = 10 * time.Second
)

// Errors of [Queue.Wait].
var (
	ErrFailing = errors.New("the upstream is not taking merged samples")
	ErrBehind  = errors.New("the upstream takes merged samples too slowly, and they are two scrapes behind")
)

// senderQueue is the samples that go with one sender's credentials, oldest first.
type senderQueue struct {
	from    upstream.Sender
	heard   time.Time
	samples []merge.Sample
	// failed holds what is left of the last round. It goes again as it is, before anything else.
	failed []*shard
	// pending also counts those of the round that is under way, and done all that have left the queue.
	pending int
	done    uint64
	// sent is done as of the last round that left nothing behind.
	sent uint64
	// arrivals says when the pending samples came.
	arrivals []arrival
	// heldUpTo is the value of sent at which the storage has all that the aggregator held back of
	// series that now pass. Their sender must wait until then, or its newer samples would overtake those.
	heldUpTo uint64
	// round is closed at the end of the round that is under way, and is nil without one.
	round    chan struct{}
	refusals *refusals

	failures      int
	notBefore     time.Time
	wasToldToWait bool
	// interval and series are those of the last [merge.Output].
	interval time.Duration
	series   int
	// blockedAt is when a sender last had to wait.
	blockedAt time.Time
	bytes     int
	closed    bool
}

type arrival struct {
	at time.Time
	// upTo is the value of done at which its samples have left.
	upTo uint64
}

func (s *senderQueue) add(samples []merge.Sample, now time.Time) {
	s.samples, s.pending = append(merge.Grow(s.samples, len(samples)), samples...), s.pending+len(samples)
	if n := len(s.arrivals); n > 0 && s.arrivals[n-1].at.Equal(now) {
		s.arrivals = s.arrivals[:n-1]
	}
	s.arrivals = append(s.arrivals, arrival{now, s.done + uint64(s.pending)})
}

// isDue allows for a time of day that has jumped back.
func (s *senderQueue) isDue(now time.Time) bool {
	return !s.notBefore.After(now) || s.notBefore.Sub(now) > maxRetryAfter
}

// take returns the next round: the shards that have failed, or else new samples.
func (s *senderQueue) take() (shards []*shard, samples []merge.Sample) {
	if shards, s.failed = s.failed, nil; shards == nil {
		n := min(len(s.samples), roundSamples)
		if samples, s.samples = s.samples, nil; n < len(samples) {
			samples, s.samples = samples[:n:n], samples[n:]
		}
	}
	return shards, samples
}

func (s *senderQueue) finish(done int, r *round, now time.Time) {
	s.pending, s.done, s.failed = s.pending-done, s.done+uint64(done), r.failed
	if s.failed == nil {
		s.sent = s.done
		s.arrivals = slices.DeleteFunc(s.arrivals, func(a arrival) bool { return a.upTo <= s.done })
		s.failures = 0
		return
	}
	retryAfter := r.failure.RetryIn
	pause := min(minBackoff<<min(s.failures, 10), maxBackoff)
	s.failures, s.wasToldToWait = s.failures+1, retryAfter > pause
	s.notBefore = now.Add(max(pause, min(retryAfter, maxRetryAfter)))
}

// isFailing lets one failure pass, since the next attempt comes at once.
func (s *senderQueue) isFailing() bool { return s.failures > 1 || s.failures > 0 && s.wasToldToWait }

// maxLag is two scrapes, and at least as long as two flushes.
func (s *senderQueue) maxLag() time.Duration { return 2 * max(s.interval, time.Second) }

// isBehind goes by the clock and by the count, since a backlog brings many scrapes in a moment.
func (s *senderQueue) isBehind(now time.Time) bool {
	return s.pending > max(2*s.series, roundSamples) || len(s.arrivals) > 0 && now.Sub(s.arrivals[0].at) > s.maxLag()
}

// Wait returns when a write may go on: its sender's held samples are in the storage and, if it
// brings more to merge, the queue is less than two scrapes behind. It sends meanwhile, if no one else does.
func (q *Queue) Wait(ctx context.Context, credentials uint64, merges bool) error {
	var timeout <-chan time.Time
	for {
		q.mu.Lock()
		s, now := q.senders[credentials], q.opts.Now()
		if s == nil {
			q.mu.Unlock()
			return nil
		}
		isBehind := merges && (s.isBehind(now) || s.pending > roundSamples && !q.memory.HasRoom(0))
		mustWait, isFailing := !s.closed && (isBehind || s.sent < s.heldUpTo), s.isFailing()
		if isBehind {
			s.blockedAt = now
		}
		q.mu.Unlock()
		if !mustWait && (!merges || !isFailing) {
			return nil
		}
		if timeout == nil {
			timeout = time.After(maxWait)
		}
		sent, underWay := q.sendRound(ctx, s)
		switch {
		case sent > 0:
			underWay = ended
		case isFailing || underWay == nil:
			return ErrFailing
		}
		select {
		case <-timeout:
			return ErrBehind
		case <-ctx.Done():
			return ErrBehind
		case <-underWay:
		}
	}
}

var ended = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()
