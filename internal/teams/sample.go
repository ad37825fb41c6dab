package teams

import (
	"math/bits"

	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

// A sample is all the series whose hash begins with level zeros. Each stands for 2^level.
type sample struct {
	level   int
	ids     map[series.ID]entry
	reasons map[reason]*tally
	// halvedTo is how many series the last rise of the level left.
	halvedTo int
}

type reason struct {
	metric, rule string
	refused      bool
}

type tally struct {
	reason
	series int
}

type entry struct {
	tally *tally
	slice uint32
}

func newSample() *sample { return &sample{ids: map[series.ID]entry{}, reasons: map[reason]*tally{}} }

func (s *sample) len() int {
	if s == nil {
		return 0
	}
	return len(s.ids)
}

func (s *sample) bytes() int {
	if s == nil {
		return 0
	}
	return entryBytes*len(s.ids) + reasonBytes*len(s.reasons)
}

// takes mixes an id first: as sums of terms, the ids of related series are not independent.
func (s *sample) takes(id series.ID) bool {
	if s == nil {
		return false
	}
	high, low := bits.Mul64(uint64(id)^0x9e3779b97f4a7c15, 0xd6e8feb86659fd93)
	return bits.LeadingZeros64((high^low)*0xbf58476d1ce4e5b9) >= s.level
}

func (s *sample) add(id series.ID, why reason, slice uint32) {
	old, had := s.ids[id]
	switch {
	case had && slice < old.slice:
	case had && old.tally.reason == why:
		s.ids[id] = entry{old.tally, slice}
	default:
		if had {
			s.remove(id)
		}
		t := s.reasons[why]
		if t == nil {
			t = &tally{reason: why}
			s.reasons[why] = t
		}
		t.series++
		s.ids[id] = entry{t, slice}
	}
}

func (s *sample) remove(id series.ID) {
	if e, ok := s.ids[id]; ok {
		delete(s.ids, id)
		if e.tally.series--; e.tally.series == 0 {
			delete(s.reasons, e.tally.reason)
		}
	}
}

// keep builds the maps anew, since a map never shrinks.
func (s *sample) keep(stays func(series.ID, entry) bool) {
	old := s.ids
	s.ids, s.reasons = map[series.ID]entry{}, map[reason]*tally{}
	for id, e := range old {
		if stays(id, e) {
			s.add(id, e.tally.reason, e.slice)
		}
	}
}

func (s *sample) raiseTo(level int) {
	s.level = level
	for id := range s.ids {
		if !s.takes(id) {
			s.remove(id) // and the map keeps its size, since the flood will fill it again
		}
	}
	s.halvedTo = max(1, len(s.ids))
}

// expire returns how many series came in the slice before this one.
func (s *sample) expire(slice uint32) (lately int) {
	anyOld := false
	for _, e := range s.ids {
		if anyOld = anyOld || isOld(e.slice, slice); e.slice+1 >= slice {
			lately++
		}
	}
	if anyOld {
		s.keep(func(_ series.ID, e entry) bool { return !isOld(e.slice, slice) })
	}
	return lately
}

func isOld(seen, now uint32) bool { return seen+window.SlicesPerWindow < now }

func (s *sample) count(t *tally) Count {
	if t.refused {
		return Count{Refused: t.series << s.level}
	}
	return Count{Dropped: t.series << s.level}
}
