package history

import (
	"bytes"
	"maps"
	"slices"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"
)

// maxQueuedBytes bounds the queue while the disk is full, or where there is no file.
const maxQueuedBytes = 2 << 20

// A place is where a value is stored.
type place struct {
	scope       scope
	bucket, key string
}

// queue holds the events, findings and budgets that are not on disk yet. Readers see them too.
// When it is full, the older half goes.
type queue struct {
	mu sync.Mutex
	// rows holds nil for what is to be deleted.
	rows  map[place][]byte
	bytes int
	// lastEvent keeps the times of events, which are their keys, apart.
	lastEvent time.Time
}

func rowSize(value []byte) int { return 100 + len(value) }

func (q *queue) put(s scope, bucket, key, value []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	at := place{s, string(bucket), string(key)}
	q.deleteLocked(at)
	q.rows[at] = value
	if q.bytes += rowSize(value); q.bytes > maxQueuedBytes {
		// A value begins with its time.
		byAge := slices.SortedFunc(maps.Keys(q.rows), func(a, b place) int { return bytes.Compare(q.rows[a], q.rows[b]) })
		for _, old := range byAge[:len(byAge)/2] {
			q.deleteLocked(old)
		}
	}
}

func (q *queue) deleteLocked(at place) {
	if value, ok := q.rows[at]; ok {
		q.bytes -= rowSize(value)
		delete(q.rows, at)
	}
}

// eventTime returns now, or the next nanosecond that no event has.
func (q *queue) eventTime(now time.Time) time.Time {
	q.mu.Lock()
	defer q.mu.Unlock()
	if now = now.Round(0).UTC(); !now.After(q.lastEvent) && q.lastEvent.Sub(now) < time.Second {
		now = q.lastEvent.Add(1)
	}
	q.lastEvent = now
	return now
}

func (q *queue) all() map[place][]byte {
	q.mu.Lock()
	defer q.mu.Unlock()
	return maps.Clone(q.rows)
}

// done drops the rows that were written, unless they have changed since.
func (q *queue) done(written map[place][]byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for at, value := range written {
		if bytes.Equal(q.rows[at], value) {
			q.deleteLocked(at)
		}
	}
}

// edit replaces each value with what change makes of it.
func (q *queue) edit(change func(place, []byte) []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for at, value := range q.rows {
		q.rows[at] = change(at, value)
		q.bytes += len(q.rows[at]) - len(value)
	}
}

// settled returns the archive once its queue is written, since what a reader has seen must outlive a crash.
func (s *Store) settled() *archive {
	if s.archive.db.path != "" && !s.Failing() && len(s.archive.queue.all()) > 0 {
		s.Write()
	}
	return s.archive
}

// read visits the values of a bucket, queued or on disk, that are within the retention
// and that wanted, which sees them as stored, picks. do may not keep a value.
func (a *archive) read(sc scope, bucket []byte, wanted func(key, value []byte) bool, do func(value []byte)) {
	horizon, queued, unerased := a.opts.Now().Add(-a.opts.Retention), a.queue.all(), a.unerased.Load()
	visit := func(at place, value []byte) {
		if t, _ := undated(value); t.Before(horizon) || !wanted([]byte(at.key), value) {
			return
		}
		if unerased {
			value = a.erased(at, value)
		}
		do(value)
	}
	a.noteReadError(a.db.view(func(tx *bolt.Tx) error {
		return forEach(tx, sc, bucket, func(key, value []byte) error {
			at := place{sc, string(bucket), string(key)}
			if _, isQueued := queued[at]; !isQueued {
				visit(at, value)
			}
			return nil
		})
	}))
	for at, value := range queued {
		if at.scope == sc && at.bucket == string(bucket) {
			visit(at, value)
		}
	}
}
