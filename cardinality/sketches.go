package cardinality

import (
	"slices"
	"sort"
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
	// isMet is false for [MeetingTicks], in which every value is taken to be steady.
	isMet bool
	// count is series.Count(), or 0 if that may have changed.
	count   int
	series  Window
	labels  []labelSketch // in order of name
	layouts []layout
	// nameTerm is the term of the metric's own name, once a layout was learnt.
	nameTerm uint64
	// offered counts this slice's series, repeats too, and expected the distinct ones of the last slice.
	offered, expected int

	// coarse counts the series at the labels' precision. To a label that turns up
	// late, they are the series without it.
	coarse Window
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
	for i := 0; i < len(t.columns) && !lean; i++ {
		s.label(t.columns[i].name)
		s.labels[i].top.seed(t, &t.columns[i], at)
	}
	var labels series.Labels
	us := new(updates)
	for ; ; at += TicksPerSlice {
		at = min(at, tick)
		s.startSlice(at)
		for i, r := range t.rows {
			if r.silentSlices(at) == 0 {
				labels = t.labelsOf(labels[:0], i)
				s.add(us, t.ids.keys[i], labels)
				s.expected = len(t.rows)
				s.addToTop(us, t.ids.keys[i], labels, 0, nil)
			}
		}
		if us.flush(); at == tick {
			break
		}
	}
	for i := range s.labels {
		l, c := &s.labels[i], &t.columns[i]
		l.countGains()
		_, l.gains = t.values(c, tick)
		l.unranked, l.hidden = c.unranked, c.hidden
	}
	return s
}

func (s *sketches) find(name string) (at int, found bool) {
	at = sort.Search(len(s.labels), func(i int) bool { return s.labels[i].name >= name })
	return at, at < len(s.labels) && s.labels[at].name == name
}

// place returns where a label is, looking first at position from, or -1.
func (s *sketches) place(l *series.Label, from int) int {
	// A term depends on the name, so an equal one saves comparing names.
	if from < len(s.labels) && (s.labels[from].lastTerm == termOf(l) || s.labels[from].name == l.Name) {
		return from
	}
	if at, found := s.find(l.Name); found {
		return at
	}
	return -1
}

// label finds or adds a label. It returns -1 if there is no room for it.
func (s *sketches) label(name string) int {
	at, found := s.find(name)
	if !found {
		if s.lean || len(s.labels) >= MaxLabels || len(name) > maxNameLength {
			return -1
		}
		s.layouts, s.labels = nil, slices.Insert(withRoom(s.labels, 1), at, labelSketch{
			name:    strings.Clone(name),
			without: s.coarse.clone(),
			values:  NewWindow(labelPrecision, s.coarse.slice*TicksPerSlice),
		})
	}
	return at
}

func (s *sketches) addID(us *updates, id uint32) {
	entry := entryOf(spread(id))
	if us.add(&s.series.now, entry); !s.lean {
		us.add(&s.coarse.now, entry)
	}
	s.count = 0
}

// add counts a series, and reports whether all its labels had room.
func (s *sketches) add(us *updates, id uint32, labels series.Labels) (whole bool) {
	whole = !s.lean
	next := 0
	for i := 0; i < len(labels) && !s.lean; i++ {
		at := s.place(&labels[i], next)
		if at < 0 {
			us.flush()
			at = s.label(labels[i].Name)
		}
		if at < 0 {
			whole = false
			continue
		}
		for ; next < at; next++ {
			s.labels[next].add(us, id, 0)
		}
		s.labels[at].add(us, id, termOf(&labels[i]))
		next = at + 1
	}
	for ; next < len(s.labels); next++ {
		s.labels[next].add(us, id, 0)
	}
	s.addID(us, id)
	return whole
}

// layoutKey sets apart the series that were renamed, since their old name counts as a label.
func (s *sketches) layoutKey(layout uint64, terms []uint64) uint64 {
	return layout + uint64(slices.Index(terms, s.nameTerm))
}

// addTerms counts a series, unless its layout is still to be learnt.
func (s *sketches) addTerms(us *updates, id uint32, terms []uint64, key uint64) (added bool) {
	key = s.layoutKey(key, terms)
	at := slices.IndexFunc(s.layouts, func(l layout) bool { return l.key == key })
	if at < 0 {
		return false
	}
	for i, position := range s.layouts[at].positions {
		var term uint32
		if uint(position) < uint(len(terms)) {
			term = max(uint32(terms[position]), 1)
		}
		s.labels[i].add(us, id, term)
	}
	s.addID(us, id)
	return true
}

// learnLayout matches a series' terms with its labels, which have been added.
func (s *sketches) learnLayout(key uint64, terms []uint64, labels series.Labels, nameTerm uint64) {
	s.nameTerm = nameTerm
	l := layout{s.layoutKey(key, terms), slices.Repeat([]int16{-1}, len(s.labels))}
	for i := range labels {
		if at := s.place(&labels[i], i); at >= 0 {
			l.positions[at] = int16(slices.Index(terms, labels[i].Term))
		}
	}
	s.layouts = append(s.layouts[max(len(s.layouts)+1-maxLayouts, 0):], l)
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
