package teams

import (
	"errors"

	"github.com/cardguard/cardguard/internal/util/record"
	"github.com/cardguard/cardguard/series"
)

// recordBytes is about how long a record grows.
const recordBytes = 256 << 10

// Save emits the samples, for a restart or for the other guards. emit may not keep data.
func (l *LeftOut) Save(emit func(data []byte)) {
	var w record.Writer
	for _, key := range l.keys() {
		l.mu.Lock()
		if t := l.teams[key]; t != nil {
			w.Word(key)
			t.write(&w)
		}
		l.mu.Unlock()
		if w.Len() > recordBytes {
			emit(w.Data())
			w.Reset()
		}
	}
	if w.Len() > 0 {
		emit(w.Data())
	}
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

func (t *team) write(w *record.Writer) {
	w.Byte(flag(t.named))
	w.Text(t.name)
	w.Byte(byte(t.sample.level))
	places := map[*tally]uint64{}
	w.Number(uint64(len(t.sample.reasons)))
	for why, tally := range t.sample.reasons {
		places[tally] = uint64(len(places))
		w.Text(why.metric)
		w.Text(why.rule)
		w.Byte(flag(why.refused))
	}
	w.Number(uint64(len(t.sample.ids)))
	for id, e := range t.sample.ids {
		w.Word(uint64(id))
		w.Number(places[e.tally])
		w.Number(uint64(e.slice))
	}
	w.Number(uint64(len(t.examples)))
	for _, e := range t.examples {
		w.Word(uint64(e.id))
		w.Number(uint64(e.slice))
		w.Text(e.metric)
		w.Text(e.Series)
		w.Text(e.Rule)
	}
}

// Merge adds a saved record. A series that both have counts once. Names of teams, and
// examples, are taken only withValues.
func (l *LeftOut) Merge(data []byte, withValues bool) error {
	for r := record.NewReader(data); ; {
		if !r.More() {
			return r.Err()
		}
		l.mergeTeam(r, withValues)
	}
}

func (l *LeftOut) mergeTeam(r *record.Reader, withValues bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	key, named, name, level := r.Word(), r.Byte() == 1, r.Text(), int(r.Byte())
	reasons := make([]reason, r.Count(3))
	for i := range reasons {
		reasons[i] = reason{r.Text(), r.Text(), r.Byte() == 1}
	}
	if level > maxLevel {
		r.Fail(errors.New("a team's sample has an impossible level"))
	}
	if r.Err() != nil {
		return
	}
	t := l.teamOf(key)
	if named && withValues && !t.named && hash(name) == key {
		t.name, t.named = name, true
	}
	if level > t.sample.level {
		l.resize(t, func() { t.sample.raiseTo(level) })
	}
	for range r.Count(10) {
		id, place, slice := series.ID(r.Word()), r.Number(), uint32(r.Number())
		if place >= uint64(len(reasons)) {
			r.Fail(errors.New("a team's series has no reason"))
		}
		if r.Err() == nil && !isOld(slice, l.slice) {
			l.add(t, id, reasons[place], slice)
		}
	}
	for range r.Count(12) {
		e := example{id: series.ID(r.Word()), slice: uint32(r.Number()), metric: r.Text()}
		if e.Series, e.Rule = r.Text(), r.Text(); r.Err() == nil && withValues && !isOld(e.slice, l.slice) {
			l.resize(t, func() { t.addExample(e) })
		}
	}
}
