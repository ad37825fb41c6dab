package cardinality

import (
	"cmp"
	"slices"
	"sort"
	"strings"
	"unsafe"

	"github.com/cardguard/cardguard/series"
)

// spread mixes the lower half of an id, or of a term, for a sketch.
func spread(key uint32) uint64 { return series.ID(key).Mixed() }

// sketches estimates the figures of a metric that is too large to be held whole.
type sketches struct {
	series Window
	// coarse counts the series at the labels' precision. To a label that turns up
	// late, they are the series without it.
	coarse Window
	labels []labelSketch // in order of name
	// lean sketches count only series, for lack of memory.
	lean bool
	// count is series.Count(), or 0 if that may have changed.
	count int
}

func newSketches(tick uint64, lean bool) *sketches {
	return &sketches{series: newWindow(DefaultPrecision, tick), coarse: newWindow(labelPrecision, tick), lean: lean}
}

// sketchTable returns the sketches that the series of a whole table would have made.
func sketchTable(t *table, tick uint64, lean bool) *sketches {
	at := tick - min(tick, (liveSlices-1)*TicksPerSlice)
	s, us := newSketches(at, lean), new(updates)
	if !lean {
		for i := range t.columns {
			s.label(t.columns[i].name, i)
			s.labels[i].seedTop(t, &t.columns[i])
		}
	}
	var labels series.Labels
	for ; ; at += TicksPerSlice {
		at = min(at, tick)
		s.replayAt(at)
		for i, r := range t.rows {
			if r.silentSlices(at) == 0 {
				labels = t.labelsOf(labels[:0], i)
				s.add(us, t.ids.keys[i], labels)
			}
		}
		if us.flush(); at == tick {
			break
		}
	}
	for i := range s.labels {
		s.labels[i].countGains()
		s.labels[i].gains, s.labels[i].hidden = t.gains(&t.columns[i], tick), t.columns[i].hidden
	}
	return s
}

// replayAt moves every window, and unlike advance drops nothing that is still empty.
func (s *sketches) replayAt(tick uint64) {
	s.series.Advance(tick)
	s.coarse.Advance(tick)
	for i := range s.labels {
		l := &s.labels[i]
		l.lastTerm = 0
		l.values.Advance(tick)
		l.without.Advance(tick)
		for j := range l.top {
			l.top[j].series.Advance(tick)
		}
	}
}

func (s *labelSketch) seedTop(t *table, c *column) {
	for _, v := range t.heaviest(c, MaxTopValues, c.hidden) {
		s.topOf(c.term(v.code), c.textOf(v.code))
	}
}

type codeCount struct{ code, series int }

// heaviest returns the values of a column that have the most series.
func (t *table) heaviest(c *column, limit int, hiddenToo bool) []codeCount {
	_, series := t.tally(c)
	counts := make([]codeCount, 0, c.values())
	for code := 1; code < len(series); code++ {
		if hiddenToo || c.textOf(code) != "" {
			counts = append(counts, codeCount{code, series[code]})
		}
	}
	slices.SortFunc(counts, func(a, b codeCount) int {
		if a.series != b.series {
			return b.series - a.series
		}
		// Values without text go last.
		return strings.Compare(cmp.Or(c.textOf(a.code), "\xff"), cmp.Or(c.textOf(b.code), "\xff"))
	})
	return counts[:min(limit, len(counts))]
}

func (s *sketches) find(name string) (at int, found bool) {
	at = sort.Search(len(s.labels), func(i int) bool { return s.labels[i].name >= name })
	return at, at < len(s.labels) && s.labels[at].name == name
}

// label finds or adds a label, looking first at position from. It returns -1 if
// there is no room for it.
func (s *sketches) label(name string, from int) int {
	if from < len(s.labels) && s.labels[from].name == name {
		return from
	}
	at, found := s.find(name)
	if !found {
		if len(s.labels) >= MaxLabels || len(name) > maxNameLength {
			return -1
		}
		s.labels = slices.Insert(withRoom(s.labels, 1), at, labelSketch{
			name:    strings.Clone(name),
			without: s.coarse.clone(),
			values:  newWindow(labelPrecision, s.coarse.slice*TicksPerSlice),
		})
	}
	return at
}

// add counts a series, and reports whether all its labels had room.
func (s *sketches) add(us *updates, id uint32, labels series.Labels) (whole bool) {
	entry := entryOf(spread(id))
	us.add(&s.series.now, entry)
	s.count = 0
	if s.lean {
		return false
	}
	whole = true
	next := 0
	for i := range labels {
		l := &labels[i]
		// A term depends on the name, so an equal one saves comparing names.
		if next == len(s.labels) || s.labels[next].lastTerm != termOf(l) {
			at := s.label(l.Name, next)
			if at < 0 {
				whole = false
				continue
			}
			s.addLacking(us, next, at, entry)
			next = at
		}
		s.labels[next].add(us, l, id, entry)
		next++
	}
	s.addLacking(us, next, len(s.labels), entry)
	us.add(&s.coarse.now, entry)
	return whole
}

// addLacking counts a series for a run of labels that it lacks.
func (s *sketches) addLacking(us *updates, from, to int, entry uint32) {
	for i := from; i < to; i++ {
		us.add(&s.labels[i].without.now, entry)
	}
}

func (s *sketches) seriesCount() int {
	if s.count == 0 {
		s.count = s.series.Count()
	}
	return s.count
}

func (s *sketches) promote(t *table) {
	for i := range t.columns {
		if at, found := s.find(t.columns[i].name); found {
			s.labels[at].promote(t, &t.columns[i])
		}
	}
}

func (s *sketches) advance(from, to uint64) {
	for i := range s.labels {
		s.labels[i].advance(from, to)
	}
	if from/TicksPerSlice != to/TicksPerSlice {
		s.series.Advance(to)
		s.coarse.Advance(to)
		s.labels = slices.DeleteFunc(s.labels, func(l labelSketch) bool { return l.values.isEmpty() })
		s.count = 0
	}
}

func (s *sketches) makeLean() {
	s.lean, s.labels, s.coarse = true, nil, newWindow(labelPrecision, s.coarse.slice*TicksPerSlice)
}

func (s *sketches) clone() *sketches {
	out := *s
	out.series, out.coarse, out.labels = s.series.clone(), s.coarse.clone(), slices.Clone(s.labels)
	for i := range out.labels {
		l := &out.labels[i]
		l.without, l.values, l.top = l.without.clone(), l.values.clone(), slices.Clone(l.top)
		for j := range l.top {
			l.top[j].series = l.top[j].series.clone()
		}
	}
	return &out
}

func (s *sketches) bytes() int {
	bytes := int(unsafe.Sizeof(*s)) + s.series.Bytes() + s.coarse.Bytes() + cap(s.labels)*int(unsafe.Sizeof(labelSketch{}))
	for i := range s.labels {
		bytes += s.labels[i].bytes()
	}
	return bytes
}

func (s *sketches) append(b []byte) []byte {
	b = appendInt(appendBool(s.coarse.append(s.series.append(b)), s.lean), len(s.labels))
	for i := range s.labels {
		b = s.labels[i].append(b)
	}
	return b
}

func readSketches(r *reader, tick uint64) *sketches {
	s := &sketches{series: readWindowAt(r, DefaultPrecision, tick), coarse: readWindowAt(r, labelPrecision, tick), lean: r.bool()}
	s.labels = make([]labelSketch, r.int(MaxLabels))
	for i := range s.labels {
		s.labels[i] = readLabelSketch(r, tick)
		r.check(i == 0 || s.labels[i-1].name < s.labels[i].name)
	}
	return s
}
