package teams

import (
	"slices"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/series"
)

// team is what was left out of one team.
type team struct {
	name  string
	named bool
	// sample answers. Once a flood has passed it is too thin, and a finer one, which began
	// at the slice nextSince, is filled beside it until that has seen a whole window.
	sample, next *sample
	nextSince    uint32
	examples     []example
}

type example struct {
	report.Refusal
	id     series.ID
	metric string
	slice  uint32
}

func (t *team) len() int { return t.sample.len() + t.next.len() }

func (t *team) bytes() int {
	n := teamBytes + t.sample.bytes() + t.next.bytes()
	for i := range t.examples {
		n += reasonBytes + len(t.examples[i].Series)
	}
	return n
}

func (t *team) total() (c Count) {
	for _, tally := range t.sample.reasons {
		c = c.plus(t.sample.count(tally))
	}
	return c
}

func (t *team) expire(slice uint32) {
	t.examples = slices.DeleteFunc(t.examples, func(e example) bool { return isOld(e.slice, slice) })
	lately := t.sample.expire(slice)
	switch {
	case t.next != nil && isOld(t.nextSince, slice+1):
		t.sample, t.next = t.next, nil
	case t.next == nil && t.sample.level > 0 && lately*8 < t.sample.halvedTo:
		t.next, t.nextSince = newSample(), slice
	}
}

func (t *team) remove(ids []series.ID) {
	for _, id := range ids {
		if t.sample.remove(id); t.next != nil {
			t.next.remove(id)
		}
		t.examples = slices.DeleteFunc(t.examples, func(e example) bool { return e.id == id })
	}
}

func (t *team) appendIDs(ids []series.ID) []series.ID {
	for _, s := range []*sample{t.sample, t.next} {
		if s != nil {
			for id := range s.ids {
				ids = append(ids, id)
			}
		}
	}
	for _, e := range t.examples {
		ids = append(ids, e.id)
	}
	return ids
}

// placeFor returns where an example belongs, or -1. Examples are of this slice, and of as many metrics as can be.
func (t *team) placeFor(id series.ID, metric string, slice uint32) int {
	place, isNewMetric := -1, true
	for i := range t.examples {
		switch e := &t.examples[i]; {
		case e.id == id:
			e.slice = slice
			return -1
		case e.slice+1 < slice:
			place = i
		case e.metric == metric:
			isNewMetric = false
		}
	}
	if len(t.examples) < maxExamples {
		return len(t.examples)
	}
	for i := 1; i < maxExamples && place < 0 && isNewMetric; i++ {
		if slices.ContainsFunc(t.examples[:i], func(e example) bool { return e.metric == t.examples[i].metric }) {
			place = i
		}
	}
	return place
}

func (t *team) addExample(e example) {
	if place := t.placeFor(e.id, e.metric, e.slice); place == len(t.examples) {
		t.examples = append(t.examples, e)
	} else if place >= 0 {
		t.examples[place] = e
	}
}
