package admission

import (
	"sync"
	"sync/atomic"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/util/pace"
)

// outbox keeps records in the order in which they were made, so that they can be
// written without the lock that known series need.
type outbox struct {
	// writing is held while records are written. It comes before mu.
	writing sync.Mutex
	write   func(record []byte)
	// unwritten counts the records that are queued or being written.
	unwritten atomic.Int64

	mu    sync.Mutex
	queue []*page
}

func (o *outbox) add(record *page) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue = append(o.queue, record)
	o.unwritten.Add(1)
}

// flush returns once all that was added before has been written.
func (o *outbox) flush() {
	if o.unwritten.Load() == 0 {
		return
	}
	o.writing.Lock()
	o.writeQueued()
}

// flushUnlessBusy leaves the records to the next flush if others are being written.
func (o *outbox) flushUnlessBusy() {
	if o.unwritten.Load() > 0 && o.writing.TryLock() {
		o.writeQueued()
	}
}

func (o *outbox) writeQueued() {
	defer o.writing.Unlock()
	o.mu.Lock()
	queue := o.queue
	o.queue = nil
	o.mu.Unlock()
	for _, record := range queue {
		o.write(record.Data())
		record.release()
		o.unwritten.Add(-1)
	}
}

// snapshot builds records a piece at a time, under the read lock, and emits them outside it.
type snapshot struct {
	*Controller
	encoder
	standAlone bool
	emit       func(record []byte)
	// data has the records of a piece, and ends where each ends.
	data []byte
	ends []int
	// collections is how often slots had been freed when the last piece was built.
	collections uint64
}

// maxRecordBytes is about where a snapshot begins a new record.
const maxRecordBytes = 64 << 10

// piece runs fill under the read lock. fill calls cut where a record may end.
func (s *snapshot) piece(fill func(cut func())) {
	s.data, s.ends = s.data[:0], s.ends[:0]
	end := func() {
		if !s.complete(s.env.now) {
			return
		}
		s.data = append(s.data, s.Data()...)
		s.ends = append(s.ends, len(s.data))
		s.Reset()
		if s.standAlone {
			s.forgetDefinitions()
		}
	}
	pace.Yield()
	s.mu.RLock()
	s.hasher, s.valuesSince = s.env.Hasher, s.env.journal.valuesSince
	if now := s.index.classes.collections; now != s.collections && s.page != nil {
		s.forgetDefinitions()
	}
	s.collections = s.index.classes.collections
	fill(func() {
		if s.page != nil && s.Len() >= maxRecordBytes {
			end()
		}
	})
	end()
	s.mu.RUnlock()
	start := 0
	for _, end := range s.ends {
		s.emit(s.data[start:end])
		start = end
	}
}

// Save emits records from which Load rebuilds the controller, if the journal's records
// since the start of Save follow them. Writes go on meanwhile. Records that
// standAlone are larger, but may be mixed with those of other guards. emit must not keep the record.
func (c *Controller) Save(standAlone bool, emit func(record []byte)) {
	s, x, h := snapshot{Controller: c, standAlone: standAlone, emit: emit}, &c.index, &c.histograms
	defer s.releasePage()
	s.piece(func(cut func()) {
		s.counted(c.budgets.countedLimits(&c.rules))
		for _, hasher := range x.formerHashers {
			s.op(opFormerSeed, hasher.Seed())
		}
		for key, places := range c.budgets.inherited {
			s.inherited(key, places, c.budgets.inheritedUntil)
			cut()
		}
		for _, e := range c.targets.endings {
			if e.open {
				s.ending(e)
				cut()
			}
		}
	})
	for shard := range idtable.Shards {
		s.piece(func(cut func()) {
			for _, t := range [...]*table{&x.outputs, &x.sources, &x.replicas, &x.inherited, &h.families, &h.mixed} {
				for id, value := range t.IDs.Shard(shard) {
					if e := idtable.Entry(value); t == &x.outputs || t == &x.sources {
						s.putClass(t.kind, id, e, &x.classes)
					} else {
						s.put(t.kind, id, e)
					}
					cut()
				}
			}
		})
	}
	s.piece(func(cut func()) {
		for _, r := range h.reservations {
			if r.left > 0 {
				s.reservation(r)
				cut()
			}
		}
		for id, u := range x.unsent {
			s.unsent(id, u.Change)
			cut()
		}
	})
	s.piece(func(cut func()) {
		for _, t := range c.targets.byKey {
			s.target(t)
			cut()
		}
		for _, e := range c.targets.endings {
			for _, l := range e.loans {
				if l.lent > 0 {
					s.loan(l)
				}
			}
			cut()
		}
	})
}
