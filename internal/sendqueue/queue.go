// Package sendqueue takes one tenant's merged samples to the storage: in parallel,
// in order for each series, and with backoff. When it falls behind, it makes the
// senders wait, so that their own logs keep what it can't.
package sendqueue

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/internal/util/throttle"
	"github.com/cardguard/cardguard/internal/window"
)

// Options configure a [Queue].
type Options struct {
	Tenant  string
	Storage upstream.Storage
	Memory  *memory.Budget
	Window  time.Duration
	Log     *throttle.Log
	Now     func() time.Time
}

// Queue is safe for concurrent use. It sends only within Flush, Drain and Wait.
type Queue struct {
	opts   Options
	memory *memory.Account

	// mu guards what follows, and the senders' queues. It is never held during a request.
	mu sync.Mutex
	// senders has a queue for each set of credentials, since a request goes with one sender's headers.
	senders map[uint64]*senderQueue
	// restored holds saved samples that wait for their sender's credentials.
	restored []*restoredQueue
	// released is the last [merge.Output.Released].
	released  uint64
	status    Status
	refusedAt time.Time
}

// Status is a queue's share of the reports.
type Status struct {
	// Pending counts the samples that wait.
	Pending int
	// Refused counts the samples that the storage has refused for good. RefusedWith is its status, if it has lately, and else 0.
	Refused     uint64
	RefusedWith int
	// Failing is true while the storage doesn't take them, and Behind while senders wait for a slow one.
	Failing, Behind bool
}

const sampleBytes, senderBytes = 32, 1024

// New returns an empty queue.
func New(opts Options) *Queue {
	return &Queue{opts: opts, memory: opts.Memory.NewAccount(memory.Merging), senders: map[uint64]*senderQueue{}}
}

// Close drops what waits, and gives back the queue's memory.
func (q *Queue) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, s := range q.senders {
		s.samples, s.failed, s.pending, s.closed = nil, nil, 0, true
	}
	q.restored = nil
	q.memory.Close()
}

// NoteSender keeps the headers with which a sender's merged samples go. Call it before its sources are merged.
func (q *Queue) NoteSender(from upstream.Sender) {
	q.mu.Lock()
	defer q.mu.Unlock()
	s := q.senderOf(from.Credentials)
	s.from, s.heard = from, q.opts.Now()
	if s.bytes == 0 {
		s.bytes = senderBytes
		for name, values := range from.Header {
			s.bytes += len(name) + len(strings.Join(values, ""))
		}
		q.memory.Force(s.bytes)
	}
}

func (q *Queue) senderOf(credentials uint64) *senderQueue {
	s := q.senders[credentials]
	if s == nil {
		s = &senderQueue{heard: q.opts.Now(), refusals: newRefusals(q.opts.Now())}
		q.senders[credentials] = s
	}
	return s
}

// Add appends what the aggregator has emitted.
func (q *Queue) Add(out merge.Output) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now, hasHeld := q.opts.Now(), out.Released != q.released
	q.released = out.Released
	q.adoptRestored(out.Samples, now)
	for rest := out.Samples; len(rest) > 0; {
		credentials := rest[0].Series.Credentials
		end := slices.IndexFunc(rest, func(s merge.Sample) bool { return s.Series.Credentials != credentials })
		if end < 0 {
			end = len(rest)
		}
		s := q.senderOf(credentials)
		s.add(rest[:end], now)
		if hasHeld {
			s.heldUpTo = s.done + uint64(s.pending)
		}
		if out.Interval > 0 {
			s.interval, s.series = time.Duration(out.Interval)*time.Millisecond, out.Series
		}
		rest = rest[end:]
	}
	q.memory.Force(len(out.Samples) * sampleBytes)
}

// Released returns the last [merge.Output.Released] that was added.
func (q *Queue) Released() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.released
}

// Flush sends what waits now, unless the storage fails. It passes over the senders for whom another call is sending.
func (q *Queue) Flush(ctx context.Context) {
	var sending sync.WaitGroup
	defer sending.Wait()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.expire()
	for _, s := range q.senders {
		if left := s.pending; left > 0 {
			sending.Go(func() {
				for sent := 1; left > 0 && sent > 0 && ctx.Err() == nil; left -= sent {
					sent, _ = q.sendRound(ctx, s)
				}
			})
		}
	}
}

// Drain is Flush for a clean stop. It tries again until ctx's deadline, if that has one.
func (q *Queue) Drain(ctx context.Context) {
	q.mu.Lock()
	for _, s := range q.senders {
		if !s.wasToldToWait {
			s.notBefore, s.failures = time.Time{}, min(s.failures, 2)
		}
	}
	q.mu.Unlock()
	_, mayWait := ctx.Deadline()
	for q.Flush(ctx); mayWait && ctx.Err() == nil && q.hasUnsent(); q.Flush(ctx) {
		time.Sleep(minBackoff)
	}
}

func (q *Queue) hasUnsent() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, s := range q.senders {
		if s.pending > 0 {
			return true
		}
	}
	return false
}

// sendRound sends a sender's next round, if one is due, and returns how many samples have left the queue.
// If a round is under way already, it returns a channel that its end closes.
func (q *Queue) sendRound(ctx context.Context, s *senderQueue) (done int, underWay <-chan struct{}) {
	q.mu.Lock()
	if s.round != nil || s.pending == 0 || !s.isDue(q.opts.Now()) {
		defer q.mu.Unlock()
		return 0, s.round
	}
	r := round{storage: q.opts.Storage, from: s.from, refusals: s.refusals, now: q.opts.Now, began: q.opts.Now()}
	shards, samples := s.take()
	s.round = make(chan struct{})
	q.mu.Unlock()

	s.refusals.refill(q.opts.Now())
	done = len(samples) + len(samplesOf(shards))
	fresh, buffer := shardsOf(samples, s.refusals)
	merge.Recycle(samples)
	if r.send(ctx, append(shards, fresh...)); r.failed == nil {
		merge.Recycle(buffer)
	}
	done -= len(samplesOf(r.failed))
	if r.refused > 0 {
		q.opts.Log.Warn(q.opts.Now(), "The upstream refused merged samples", "tenant", q.opts.Tenant, "samples", r.refused, "status", r.refusal.Status)
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	close(s.round)
	s.round = nil
	if !s.closed {
		if r.refused > 0 {
			q.status.Refused, q.status.RefusedWith, q.refusedAt = q.status.Refused+uint64(r.refused), r.refusal.Status, q.opts.Now()
		}
		q.memory.Give(done * sampleBytes)
		s.finish(done, &r, q.opts.Now())
	}
	return done, nil
}

func (q *Queue) expire() {
	now := q.opts.Now()
	isOld := func(at time.Time) bool { return now.Sub(at) > 3*q.opts.Window }
	for credentials, s := range q.senders {
		if s.pending == 0 && isOld(s.heard) {
			delete(q.senders, credentials)
			q.memory.Give(s.bytes)
		}
	}
	q.restored = slices.DeleteFunc(q.restored, func(r *restoredQueue) bool {
		if isOld(r.loaded) {
			q.opts.Log.Warn(now, "Dropped saved merged samples, since their sender has not returned", "tenant", q.opts.Tenant, "samples", len(r.samples))
			q.status.Refused += uint64(len(r.samples))
			q.memory.Give(len(r.samples) * sampleBytes)
		}
		return isOld(r.loaded)
	})
}

// Status returns the present figures.
func (q *Queue) Status() Status {
	q.mu.Lock()
	defer q.mu.Unlock()
	status, now := q.status, q.opts.Now()
	if now.Sub(q.refusedAt) > window.Slice(q.opts.Window) {
		status.RefusedWith = 0
	}
	for _, s := range q.senders {
		status.Pending += s.pending
		status.Failing = status.Failing || s.isFailing()
		// It is behind by turns, and a reader must not miss that.
		status.Behind = status.Behind || !s.isFailing() && (s.isBehind(now) || now.Sub(s.blockedAt) < 2*s.maxLag())
	}
	for _, r := range q.restored {
		status.Pending += len(r.samples)
	}
	return status
}
