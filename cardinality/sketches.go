package cardinality

import (
	"slices"
	"strings"
	"unsafe"

	"github.com/cardguard/cardguard/series"
)

// spread mixes the lower half of an id, or of a term, for a sketch.
func spread(key uint32) uint64 { return series.ID(key).Mixed() }

const maxLayouts = 16

// sketches estimates the figures of a metric that is too large to be held whole.
type sketches struct {
	// lean sketches count only series, for lack of memory or of time.
	lean bool
	// isFlooded is true while a lean metric's refused series are beyond the budget of work.
	isFlooded bool
	// pending has entries for series. A flood over many metrics would else miss the CPU's cache with each.
	pending []uint32
	// isMet is false for [MeetingTicks], in which every value is taken to be steady.
	isMet bool
	// count is series.Count(), or 0 if that may have changed.
	count   int
	labels  []labelSketch // in order of name
	layouts []layout
	series  Window
	// coarse counts the series at the labels' precision. To a label that turns up
	// late, they are the series without it.
	coarse Window
	// offered counts this slice's series, repeats too, and expected the distinct ones of the last slice.
	offered, expected int
}

// layout has the place among the sketches of each label in a [labelList].
type layout struct {
	key    uint64
	places []uint8
}

// sketchTable returns the sketches that the series of a whole table would have made.
func sketchTable(t *table, tick uint64, lean bool) *sketches {
	at := tick - min(tick, (liveSlices-1)*TicksPerSlice)
	s := &sketches{series: NewWindow(DefaultPrecision, at), coarse: NewWindow(labelPrecision, at), lean: lean}
	var columns []column
	if !lean {
		columns = t.columns()
	}
	for i := range columns {
		c := &columns[i]
		l := &s.labels[s.label(c.name, tick)]
		for _, g := range c.tally(tick)[1:] {
			l.met = min(l.met, tick-min(uint64(g.age), tick))
		}
		l.top.seed(c, at)
	}
	var b block
	b.reset(len(columns), blockSize)
	flush := func() {
		s.add(&b)
		s.addToTop(&b, 0, nil, nil)
		b.reset(len(columns), blockSize)
	}
	for done := false; !done; at = min(at+TicksPerSlice, tick) {
		s.startSlice(at)
		s.expected, done = len(t.rows), at == tick
		for row, r := range t.rows {
			if r.silentSlices(at) != 0 {
				continue
			}
			place := b.add(t.ids.keys[row])
			for i := range columns {
				b.terms[i][place] = columns[i].terms[columns[i].codes[row]]
			}
			if len(b.ids) == blockSize {
				flush()
			}
		}
		flush()
	}
	for i := range columns {
		l, c := &s.labels[i], &columns[i]
		l.countGains()
		_, l.gains = c.values(tick)
		l.unranked, l.hidden = c.unranked, c.hidden
	}
	return s
}

func (s *sketches) find(name string) (at int, found bool) {
	for at < len(s.labels) && s.labels[at].name < name {
		at++
	}
	return at, at < len(s.labels) && s.labels[at].name == name
}

// label finds or adds a label. It returns -1 if there is no room for it.
func (s *sketches) label(name string, tick uint64) int {
	at, found := s.find(name)
	if !found {
		if s.lean || len(s.labels) >= MaxLabels || len(name) > maxNameLength {
			return -1
		}
		s.layouts, s.labels = nil, slices.Insert(withRoom(s.labels, 1), at, labelSketch{
			name:    strings.Clone(name),
			met:     tick,
			without: s.coarse.clone(),
			values:  NewWindow(labelPrecision, s.coarse.slice*TicksPerSlice),
		})
	}
	return at
}

// placesOf returns where each of a series' labels is among the sketches, which it adds as needed. noPlace is for one without room.
func (s *sketches) placesOf(labels *labelList, tick uint64) []uint8 {
	for i := range s.layouts {
		if l := &s.layouts[i]; l.key == labels.layout && len(l.places) == len(labels.terms) {
			return l.places
		}
	}
	// Labels come in order of name, so adding one moves none of those before it.
	at, places := -1, labels.places[:0]
	for n, term := range labels.checked().terms {
		// A term depends on the name, so an equal one saves comparing names.
		if at++; at == len(s.labels) || s.labels[at].lastTerm != termOf(term) && s.labels[at].name != labels.get(n).Name {
			at = s.label(labels.get(n).Name, tick)
		}
		places = append(places, uint8(at))
	}
	if labels.places = places; labels.layout != 0 && len(places) > 0 && len(places) <= MaxLabels {
		s.layouts = append(s.layouts[max(len(s.layouts)+1-maxLayouts, 0):], layout{labels.layout, slices.Clone(places)})
	}
	return places
}

const noPlace = 0xff

func (s *sketches) add(b *block) {
	var buffer [blockSize]uint32
	entries := buffer[:len(b.ids)]
	for i := range b.terms {
		l, terms := &s.labels[i], b.terms[i][:len(b.ids)]
		for at, id := range b.ids {
			entries[at] = entryOf(spread(id - terms[at]))
		}
		l.without.now.addAll(entries)
		values, last := 0, l.lastTerm
		for _, term := range terms {
			if term != last && term != 0 {
				entries[values], values, last = entryOf(spread(term)), values+1, term
			}
		}
		l.values.now.addAll(entries[:values])
		l.lastTerm, l.changed = last, l.changed || values > 0
	}
	if s.series.now.addAll(b.entries[:len(b.ids)]); !s.lean {
		s.coarse.now.addAll(b.entries[:len(b.ids)])
	}
	s.count = 0
}

// addLean counts series that may be pending until the next flush.
func (s *sketches) addLean(run []Observation) {
	const maxPending = 512
	if len(s.pending)+len(run) > maxPending {
		s.flush()
	}
	s.pending = withRoom(s.pending, len(run))
	for i := range run {
		s.pending = append(s.pending, entryOf(spread(uint32(run[i].ID))))
	}
}

func (s *sketches) flush() {
	if len(s.pending) > 0 {
		s.series.now.addAll(s.pending)
		s.pending, s.count = s.pending[:0], 0
	}
}

func (s *sketches) seriesCount() int {
	if s.count == 0 {
		s.count = s.series.Count()
	}
	return s.count
}

func (s *sketches) advance(from, to uint64) {
	for i := range s.labels {
		s.labels[i].ageGains(to - from)
	}
	if from/TicksPerSlice == to/TicksPerSlice {
		return
	}
	s.expected = s.series.now.Count()
	s.startSlice(to)
	s.labels = slices.DeleteFunc(s.labels, func(l labelSketch) bool { return l.values.isEmpty() })
	for i := range s.labels {
		s.labels[i].counted = s.labels[i].values.Count()
	}
}

func (s *sketches) startSlice(tick uint64) {
	s.series.Advance(tick)
	s.coarse.Advance(tick)
	s.layouts, s.pending, s.offered, s.count = nil, nil, 0, 0
	for i := range s.labels {
		l := &s.labels[i]
		l.lastTerm = 0
		l.values.Advance(tick)
		l.without.Advance(tick)
		l.top.startSlice(tick)
	}
}

func (s *sketches) makeLean() {
	s.lean, s.labels, s.layouts = true, nil, nil
	s.coarse = NewWindow(labelPrecision, s.coarse.slice*TicksPerSlice)
}

func (s *sketches) bytes() int {
	bytes := int(unsafe.Sizeof(*s)) + s.series.Bytes() + s.coarse.Bytes() + 4*cap(s.pending)
	bytes += cap(s.layouts)*(int(unsafe.Sizeof(layout{}))+len(s.labels)) + cap(s.labels)*int(unsafe.Sizeof(labelSketch{}))
	for i := range s.labels {
		l := &s.labels[i]
		bytes += len(l.name) + l.without.Bytes() + l.values.Bytes() + l.top.bytes()
	}
	return bytes
}
