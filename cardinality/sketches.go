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

// sketches estimates the figures of a metric that is too large to be held whole. It
// takes a series as its id and its terms: one for each of labels, or 0 if it lacks that.
type sketches struct {
	// lean sketches count only series, for lack of memory or of time.
	lean bool
	// isMet is false for [MeetingTicks], in which every value is taken to be steady.
	isMet bool
	// count is series.Count(), or 0 if that may have changed.
	count   int
	labels  []labelSketch // in order of name
	layouts []layout
	// nameTerm is the term of the metric's own name, once a layout was learnt.
	nameTerm uint64
	series   Window
	// coarse counts the series at the labels' precision. To a label that turns up
	// late, they are the series without it.
	coarse Window
	// offered counts this slice's series, repeats too, and expected the distinct ones of the last slice.
	offered, expected int
}

// layout says where a source has the term of each label, or has -1.
type layout struct {
	key       uint64
	positions []int16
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
	terms := make([]uint32, len(columns))
	for done := false; !done; at = min(at+TicksPerSlice, tick) {
		s.startSlice(at)
		s.expected, done = len(t.rows), at == tick
		for row, r := range t.rows {
			if r.silentSlices(at) != 0 {
				continue
			}
			for i := range columns {
				terms[i] = columns[i].terms[columns[i].codes[row]]
			}
			s.add(t.ids.keys[row], terms)
			s.addToTop(t.ids.keys[row], terms, 0, nil, nil)
		}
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

// termsOfLabels writes a series' terms over dst, and reports whether all its labels had room.
func (s *sketches) termsOfLabels(dst []uint32, labels series.Labels, tick uint64) (terms []uint32, whole bool) {
	terms, whole = slices.Grow(dst[:0], len(s.labels))[:len(s.labels)], true
	clear(terms)
	at := -1
	for i := range labels {
		l := &labels[i]
		// A term depends on the name, so an equal one saves comparing names.
		if at++; at == len(terms) || s.labels[at].lastTerm != termOf(l) && s.labels[at].name != l.Name {
			if at = s.label(l.Name, tick); at < 0 {
				whole = false
				continue
			} else if len(terms) < len(s.labels) {
				terms = slices.Insert(terms, at, 0)
			}
		}
		terms[at] = termOf(l)
	}
	return terms, whole
}

// layoutKey sets apart the series that were renamed, since their old name counts as a label.
func (s *sketches) layoutKey(layout uint64, all []uint64) uint64 {
	return layout + uint64(slices.Index(all, s.nameTerm))
}

// termsOfLayout is termsOfLabels for what [Source.AllTerms] returns. It is not ok if the layout is still to be learnt.
func (s *sketches) termsOfLayout(dst []uint32, all []uint64, key uint64) (terms []uint32, ok bool) {
	key = s.layoutKey(key, all)
	for at := range s.layouts {
		if l := &s.layouts[at]; l.key == key {
			terms = slices.Grow(dst[:0], len(l.positions))[:len(l.positions)]
			for i, position := range l.positions {
				if terms[i] = 0; uint(position) < uint(len(all)) {
					terms[i] = uint32(all[position])
				}
			}
			return terms, true
		}
	}
	return dst, false
}

// learnLayout matches a series' terms with what [Source.AllTerms] returned for it.
func (s *sketches) learnLayout(key uint64, all []uint64, terms []uint32, nameTerm uint64) {
	s.nameTerm = nameTerm
	l := layout{s.layoutKey(key, all), make([]int16, len(terms))}
	for i, term := range terms {
		l.positions[i] = int16(slices.IndexFunc(all, func(whole uint64) bool { return term != 0 && uint32(whole) == term }))
	}
	s.layouts = append(s.layouts[max(len(s.layouts)+1-maxLayouts, 0):], l)
}

func (s *sketches) add(id uint32, terms []uint32) {
	labels := s.labels[:len(terms)]
	for i, term := range terms {
		l := &labels[i]
		l.without.now.add(entryOf(spread(id - term)))
		if term != l.lastTerm && term != 0 {
			l.values.now.add(entryOf(spread(term)))
			l.lastTerm, l.changed = term, true
		}
	}
	entry := entryOf(spread(id))
	if s.series.now.add(entry); !s.lean {
		s.coarse.now.add(entry)
	}
	s.count = 0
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
	s.layouts, s.offered, s.count = nil, 0, 0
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
	bytes := int(unsafe.Sizeof(*s)) + s.series.Bytes() + s.coarse.Bytes()
	bytes += cap(s.layouts)*(int(unsafe.Sizeof(layout{}))+2*len(s.labels)) + cap(s.labels)*int(unsafe.Sizeof(labelSketch{}))
	for i := range s.labels {
		l := &s.labels[i]
		bytes += len(l.name) + l.without.Bytes() + l.values.Bytes() + l.top.bytes()
	}
	return bytes
}
