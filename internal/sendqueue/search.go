package sendqueue

import (
	"maps"
	"sync"
	"time"

	"github.com/cardguard/cardguard/internal/merge"
)

// standing is what is known of how the storage treats a series.
type standing uint8

const (
	welcome standing = iota
	// suspected series were in a request that was refused, and refused ones were alone in one.
	suspected
	refused
)

const (
	// maxSpareRequests finds about three bad series in full batches, and one more is earned each second.
	maxSpareRequests = 48
	// A series that has not been refused for this long is forgotten.
	standingLifetime = 10 * time.Minute
	maxStandings     = 1 << 18
)

// search remembers the series that a storage refuses, since Prometheus refuses a whole request for
// one of them. They then go in requests of their own. It looks for them only with spare
// requests, so that a storage which refuses much is not flooded. It is safe for concurrent use.
type search struct {
	mu        sync.Mutex
	now       time.Time
	spare     float64
	standings map[uint64]lastRefusal
}

type lastRefusal struct {
	standing standing
	at       int64 // in Unix seconds
}

func newSearch(now time.Time) *search { return &search{now: now, spare: maxSpareRequests} }

func (s *search) refill(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Truncate(time.Minute) != s.now.Truncate(time.Minute) {
		oldest := now.Add(-standingLifetime).Unix()
		maps.DeleteFunc(s.standings, func(_ uint64, r lastRefusal) bool { return r.at < oldest })
	}
	s.spare, s.now = min(s.spare+now.Sub(s.now).Abs().Seconds(), maxSpareRequests), now
}

// mayBegin saves the spare requests up until they are enough to get somewhere, and longest for series that are known to be refused.
func (s *search) mayBegin(in standing) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.spare >= [...]float64{welcome: 1, suspected: maxSpareRequests / 2, refused: maxSpareRequests}[in]
}

func (s *search) take() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.spare < 1 {
		return false
	}
	s.spare--
	return true
}

// classify fills in the replica and the standing of each sample.
func (s *search) classify(samples []merge.Sample, keys []shardKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, sample := range samples {
		keys[i] = shardKey{replica: sample.Series.Replica, standing: s.standings[sample.Series.ID].standing}
	}
}

func (s *search) suspect(batch []merge.Sample, surely bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.standings == nil {
		s.standings = map[uint64]lastRefusal{}
	}
	verdict := suspected
	if surely {
		verdict = refused
	}
	for _, sample := range batch {
		if was, known := s.standings[sample.Series.ID]; known || len(s.standings) < maxStandings {
			s.standings[sample.Series.ID] = lastRefusal{max(was.standing, verdict), s.now.Unix()}
		}
	}
}

func (s *search) clear(batch []merge.Sample) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := 0; i < len(batch) && len(s.standings) > 0; i++ {
		delete(s.standings, batch[i].Series.ID)
	}
}
