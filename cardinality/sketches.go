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

const (
	pendingWords  = 1024
	pendingSeries = 128
	maxLayouts    = 16
)

// sketches estimates the figures of a metric that is too large to be held whole.
type sketches struct {
	// pending holds series that wait for flush, each as its id and then a term, or 0,
	// for every label. Updating one sketch for many series keeps it in the CPU's cache.
	pending []uint32
	layouts []layout
	labels  []labelSketch // in order of name
	// lean sketches count only series, for lack of memory.
	lean bool
	// nameTerm is the term of the metric's own name, once a layout was learnt.
	nameTerm uint64
	// offered counts this slice's series, repeats too, and expected the distinct ones of the last slice.
	offered, expected int

	series Window
	// coarse counts the series at the labels' precision. To a label that turns up
	// late, they are the series without it.
	coarse Window
	// count is series.Count(), or 0 if that may have changed.
	count int
}

// layout says where a source's terms go in a pending series. Place 0 is for terms that aren't counted.
type layout struct {
	key    uint64
	places []uint8
}

// sketchTable returns the sketches that the series of a whole table would have made.
func sketchTable(t *table, tick uint64, lean bool) *sketches {
	at := tick - min(tick, (liveSlices-1)*TicksPerSlice)
	s := &sketches{series: newWindow(DefaultPrecision, at), coarse: newWindow(labelPrecision, at), lean: lean}
	for i := 0; i < len(t.columns) && !lean; i++ {
		s.label(t.columns[i].name)
		s.labels[i].top.seed(t, &t.columns[i], at)
	}
	var labels series.Labels
	for ; ; at += TicksPerSlice {
		at = min(at, tick)
		s.startSlice(at)
		for i, r := range t.rows {
			if r.silentSlices(at) == 0 {
				labels = t.labelsOf(labels[:0], i)
				s.add(t.ids.keys[i], labels)
				s.expected = len(t.rows)
				s.addToTop(t.ids.keys[i], labels, 0, nil)
			}
		}
		if s.flush(); at == tick {
			break
		}
	}
	for i := range s.labels {
		l, c := &s.labels[i], &t.columns[i]
		l.countGains()
		l.gains, l.unranked, l.hidden = t.gains(c, tick), c.unranked, c.hidden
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
	if from < len(s.labels) && (s.labels[from].top.lastTerm == termOf(l) || s.labels[from].name == l.Name) {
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
		s.flush()
		s.layouts, s.labels = nil, slices.Insert(withRoom(s.labels, 1), at, labelSketch{
			name:    strings.Clone(name),
			without: s.coarse.clone(),
			values:  newWindow(labelPrecision, s.coarse.slice*TicksPerSlice),
		})
	}
	return at
}

// nextPending returns the cleared place of one more pending series.
func (s *sketches) nextPending() []uint32 {
	width := 1 + len(s.labels)
	if len(s.pending)+width > cap(s.pending) {
		if s.flush(); cap(s.pending) < min(pendingWords, width*pendingSeries) {
			s.pending = make([]uint32, 0, min(pendingWords, width*pendingSeries))
		}
	}
	s.pending = s.pending[:len(s.pending)+width]
	return s.pending[len(s.pending)-width:]
}

// add counts a series, and reports whether all its labels had room.
func (s *sketches) add(id uint32, labels series.Labels) (whole bool) {
	pending, next := s.nextPending(), 0
	pending[0], whole = id, !s.lean
	for i := 0; i < len(labels) && !s.lean; i++ {
		if at := s.place(&labels[i], next); at >= 0 {
			pending[1+at], next = termOf(&labels[i]), at+1
		} else if whole = false; len(s.labels) < MaxLabels && len(labels[i].Name) <= maxNameLength {
			// A new label changes the width, so the series is taken back and added again.
			clear(pending)
			s.pending = s.pending[:len(s.pending)-len(pending)]
			s.label(labels[i].Name)
			return s.add(id, labels)
		}
	}
	return whole
}

// layoutKey sets apart the series that were renamed, since their old name counts as a label.
func (s *sketches) layoutKey(layout uint64, terms []uint64) uint64 {
	return layout + uint64(slices.Index(terms, s.nameTerm))
}

// addTerms counts a series, unless its layout is still to be learnt.
func (s *sketches) addTerms(id uint32, terms []uint64, layout uint64) (added bool) {
	key := s.layoutKey(layout, terms)
	for i := range s.layouts {
		if l := &s.layouts[i]; l.key == key && len(l.places) == len(terms) {
			pending := s.nextPending()
			for position, place := range l.places {
				pending[place] = max(uint32(terms[position]), 1)
			}
			pending[0] = id
			return true
		}
	}
	return false
}

// learnLayout matches a series' terms with its labels, which have been added.
func (s *sketches) learnLayout(key uint64, terms []uint64, labels series.Labels, nameTerm uint64) {
	s.nameTerm = nameTerm
	l := layout{s.layoutKey(key, terms), make([]uint8, len(terms))}
	for i := range labels {
		if position := slices.Index(terms, labels[i].Term); position >= 0 {
			l.places[position] = uint8(1 + s.place(&labels[i], i))
		}
	}
	s.layouts = append(s.layouts[max(len(s.layouts)+1-maxLayouts, 0):], l)
}

// flush puts the pending series into the sketches.
func (s *sketches) flush() {
	if len(s.pending) == 0 {
		return
	}
	var values, without [pendingWords]uint32
	pending, width := s.pending, 1+len(s.labels)
	for i := range s.labels {
		count, changes, last := 0, 0, uint32(0)
		for at := 0; at < len(pending); at += width {
			term := pending[at+1+i]
			without[count], values[changes] = pending[at]-term, term
			if count++; term != last && term != 0 {
				changes++
			}
			last = term
		}
		s.labels[i].add(values[:changes], without[:count])
	}
	ids := without[:0]
	for at := 0; at < len(pending); at += width {
		ids = append(ids, pending[at])
	}
	if s.series.now.addKeys(ids); !s.lean {
		s.coarse.now.addKeys(ids)
	}
	clear(s.pending)
	s.pending, s.count = s.pending[:0], 0
}

func (s *sketches) seriesCount() int {
	if s.flush(); s.count == 0 {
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
	s.pending, s.layouts, s.offered, s.count = nil, nil, 0, 0
	for i := range s.labels {
		l := &s.labels[i]
		l.values.Advance(tick)
		l.without.Advance(tick)
		l.top.startSlice(tick)
	}
}

func (s *sketches) makeLean() {
	s.flush()
	s.lean, s.labels, s.layouts, s.pending = true, nil, nil, nil
	s.coarse = newWindow(labelPrecision, s.coarse.slice*TicksPerSlice)
}

func (s *sketches) clone() *sketches {
	out := *s
	out.pending, out.layouts = nil, nil
	out.series, out.coarse, out.labels = s.series.clone(), s.coarse.clone(), slices.Clone(s.labels)
	for i := range out.labels {
		l := &out.labels[i]
		l.without, l.values, l.top = l.without.clone(), l.values.clone(), l.top.clone()
	}
	return &out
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
